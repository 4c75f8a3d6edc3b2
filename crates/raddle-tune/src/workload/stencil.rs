//! A stencil program is one workload, whole: its stores and its time loop cannot be cut apart.

use raddle_driver::{Machine, Stencil};
use raddle_ir::Definition;
use raddle_lang::diagnostic::Source;
use raddle_schedule::Schedule;

use super::{Workload, canonical, digest};
use crate::Result;

/// The first line of such a workload. A JSON pair follows: the function's name or null, and whether
/// the time loop is unrolled.
const MARK: &str = "// stencil ";

impl Workload {
    pub fn of_stencil(stencil: &Stencil, machine: &Machine) -> Result<Workload> {
        let heading = serde_json::json!([machine.options.entry, machine.is_gpu()]);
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
        let (shown, ends) = (plain.to_string(), |c: char| !c.is_ascii_alphanumeric() && c != '_');
        let numbered = |piece: &str| {
            let word = piece.trim_end_matches(ends);
            let number = |id: raddle_ir::TensorId| format!("%{}{}", id.0, &piece[word.len()..]);
            graph.find(word).map_or_else(|| piece.to_owned(), number)
        };
        let hash = digest(&String::from_iter(shown.split_inclusive(ends).map(numbered)));
        let (constants, borders) = (Vec::new(), Schedule::default());
        Workload { text: text.to_owned(), hash, graph, constants, borders }
    }))
}
