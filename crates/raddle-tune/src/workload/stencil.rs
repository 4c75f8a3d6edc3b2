//! A stencil program is one workload, whole: its stores and its time loop cannot be cut apart.

use raddle_driver::{Machine, Stencil};
use raddle_ir::{Axis, Definition, Graph, State, TensorId};
use raddle_lang::diagnostic::Source;
use raddle_schedule::Schedule;

use super::{Workload, canonical, digest};
use crate::Result;

/// The first line of such a workload. A JSON pair follows: the function's name or null, and whether
/// the time loop is unrolled, as in stored records for GPUs.
const MARK: &str = "// stencil ";

impl Workload {
    pub fn of_stencil(stencil: &Stencil, machine: &Machine) -> Result<Workload> {
        let heading = serde_json::json!([machine.options.entry, false]);
        Workload::read(&format!("{MARK}{heading}\n{}", stencil.text.text()))
    }

    pub fn is_stencil(&self) -> bool {
        self.text.starts_with(MARK)
    }

    /// The function of a stencil's file, if it was named.
    pub fn entry(&self) -> Option<String> {
        heading(&self.text)?.0
    }
}

fn heading(text: &str) -> Option<(Option<String>, bool)> {
    serde_json::from_str(text.strip_prefix(MARK)?.lines().next()?).ok()
}

/// `None` if the text is of another kind.
pub(super) fn read(text: &str) -> Option<Result<Workload>> {
    let ((entry, is_unrolled), source) = (heading(text)?, Source::new("workload", text));
    let imported = Stencil::read(source, entry.as_deref()).and_then(|own| own.graph(is_unrolled));
    Some(imported.map(|imported| {
        let mut graph = raddle_plan::simplify(&imported.graph);
        graph.name = "workload".into();
        let mut plain = graph.clone();
        for (id, stage) in graph.ids().filter_map(|id| Some((id, graph[id].stage()?))) {
            plain.redefine(id, Definition::Stage(canonical(stage)));
        }
        let (shown, ends) = (hashed_text(&plain), |c: char| !c.is_ascii_alphanumeric() && c != '_');
        let numbered = |piece: &str| {
            let word = piece.trim_end_matches(ends);
            let number = |id: TensorId| format!("%{}{}", id.0, &piece[word.len()..]);
            graph.find(word).map_or_else(|| piece.to_owned(), number)
        };
        let hash = digest(&String::from_iter(shown.split_inclusive(ends).map(numbered)));
        let (constants, borders) = (Vec::new(), Schedule::default());
        Workload { text: text.to_owned(), hash, graph, constants, borders }
    }))
}

/// Records are found by the hash of this text, so its form must never change.
fn hashed_text(graph: &Graph) -> String {
    let names = |ids: &mut dyn Iterator<Item = TensorId>| {
        Vec::from_iter(ids.map(|id| &*graph[id].name)).join(", ")
    };
    let bounded = |axes: &[Axis]| {
        Vec::from_iter(axes.iter().map(|a| format!("{} < {}", a.name, a.extent))).join(", ")
    };
    let stage = |indent: &str, id: TensorId| {
        let (tensor, stage) = (&graph[id], graph[id].stage()?);
        let reducer = stage
            .is_reduction()
            .then(|| format!("{}({}) ", stage.reducer.name(), bounded(&stage.reduction)));
        let body = graph.show_expr(&tensor.whole_body()?, &|var| graph.var_name(tensor, var));
        Some(format!(
            "{indent}{}[{}] = {}{body}\n",
            tensor.name,
            bounded(&tensor.axes),
            reducer.unwrap_or_default()
        ))
    };
    let (live, mut text) = (graph.live(), String::from("kernel workload(\n"));
    let constants =
        live.iter().filter(|&&id| matches!(graph[id].definition, Definition::Constant(_)));
    for (prefix, &id) in
        graph.inputs().iter().map(|id| ("", id)).chain(constants.map(|id| ("const ", id)))
    {
        text += &format!("  {prefix}{}: {},\n", graph[id].name, graph[id].show_type());
    }
    text += &format!(") -> {} {{\n", names(&mut graph.outputs().iter().map(|own| own.tensor)));
    let mut done = rustc_hash::FxHashSet::from_iter(
        graph.time_loops().iter().flat_map(|each| each.body(graph)),
    );
    for id in live {
        let Some(each) =
            graph.loop_of(id).filter(|each| graph.is_last(id) && done.insert(each.counter))
        else {
            text.extend(stage("  ", id).filter(|_| !done.contains(&id)));
            continue;
        };
        let all = |part: fn(&State) -> TensorId| names(&mut each.states.iter().map(part));
        let (counter, current) = (&graph[each.counter].name, all(|state| state.current));
        let (last, first) = (all(|state| state.last), all(|state| state.first));
        text += &format!("  {last} = for {counter} < {} with {current} = {first} {{\n", each.steps);
        text.extend(each.body(graph).into_iter().filter_map(|id| stage("    ", id)));
        text += &format!("    {current} = {}\n  }}\n", all(|state| state.next));
    }
    text + "}\n"
}
