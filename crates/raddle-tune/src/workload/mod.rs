//! A workload is a few stages of a program, written as a kernel of their own.
//!
//! A kernel's arguments and results are row-major. Where the program stores one otherwise, the
//! workload copies it from or to a tensor named `NAME_dense`, and those copies are not timed.

mod partition;
mod rename;
mod stencil;

use std::fmt::Write;

use raddle_ir::Bindings;
use raddle_ir::numerics::{pin_roundings, widen_halves};
use raddle_ir::{
    Array, Axis, BinaryOp, Constant, DType, Definition, ExprKind, Graph, Index, Scalar, Stage,
    TensorId,
};
use raddle_lang::diagnostic::Source;
use raddle_schedule::{Action, Schedule, Step};

use crate::Result;
pub use partition::{Part, Partition};
pub use rename::rename;

const DENSE: &str = "_dense";

#[derive(Clone)]
pub struct Workload {
    /// The kernel, and then a schedule that gives the layouts at its borders.
    pub text: String,
    /// The same for workloads that differ only in names. Their tensors then match by position.
    pub hash: String,
    /// With the constants as inputs.
    pub graph: Graph,
    pub constants: Vec<TensorId>,
    pub borders: Schedule,
}

pub fn is_storage(step: &Step) -> bool {
    matches!(step.action, Action::Layout { .. } | Action::Pad { .. })
}

pub fn digest(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..32].into()
}

pub fn read_schedule(text: &str) -> Result<Schedule> {
    let mut schedule = raddle_lang::read_schedule(&Source::new("schedule", text))?;
    schedule.steps.iter_mut().for_each(|step| step.span = None);
    Ok(schedule)
}

impl Workload {
    pub fn read(text: &str) -> Result<Workload> {
        if let Some(stencil) = stencil::read(text) {
            return stencil;
        }
        let raddle_lang::Kernel { graph, schedule: mut borders, unbound_constants } =
            raddle_lang::read_kernel(&Source::new("workload", text), &Bindings::default())?;
        borders.steps.iter_mut().for_each(|step| step.span = None);
        let constants = unbound_constants.iter().filter_map(|name| graph.find(name)).collect();
        let mut workload =
            Workload { text: text.to_owned(), hash: String::new(), graph, constants, borders };
        workload.hash = digest(&workload.canonical_text()?);
        // The operands of its products are narrow only if the program's were.
        widen_halves(&mut workload.graph, true)?;
        pin_roundings(&mut workload.graph);
        Ok(workload)
    }

    /// The text with tensors and axes named by position.
    fn canonical_text(&self) -> Result<String> {
        let mut plain = Graph::new("workload");
        for id in self.graph.ids() {
            let (tensor, name) = (&self.graph[id], format!("t{}", id.position()));
            let numbered = |(n, axis): (usize, &Axis)| Axis::new(format!("i{n}"), axis.size());
            let mut axes: Vec<_> = tensor.all_axes().enumerate().map(numbered).collect();
            match tensor.stage() {
                None => plain.add_input(&name, tensor.dtype, tensor.extents()),
                Some(stage) => {
                    let reduction = axes.split_off(tensor.rank());
                    plain.add_stage(&name, axes, Stage { reduction, ..canonical(stage) })
                }
            }?;
        }
        self.graph.outputs().iter().for_each(|output| plain.add_output("", output.tensor));
        let pairs = self.graph.ids().map(|id| (&self.graph[id], &plain[id]));
        Ok(write(&plain, &self.constants, &rename(&self.borders, pairs)?))
    }

    /// Whether the stage only copies an argument or a result to or from its layout.
    pub fn is_border_copy(&self, name: &str) -> bool {
        let is_laid_out = |name: &str| self.borders.steps.iter().any(|step| step.stage == name);
        let reads_dense = |id: TensorId| {
            self.graph[id].sources().iter().any(|&s| self.graph[s].name == format!("{name}{DENSE}"))
        };
        name.strip_suffix(DENSE).is_some_and(is_laid_out)
            || (is_laid_out(name) && self.graph.find(name).is_some_and(reads_dense))
    }

    /// The same tensors, with `output` of each output. An argument that is given a value becomes a
    /// constant.
    fn copied(
        &self,
        value: impl Fn(TensorId) -> Option<Array>,
        output: impl Fn(TensorId) -> TensorId,
    ) -> Graph {
        let mut graph = Graph::new("workload");
        for (id, tensor) in self.graph.ids().map(|id| (id, &self.graph[id])) {
            let name = &tensor.name;
            let added = match (tensor.stage(), value(id)) {
                (Some(stage), _) => graph.add_stage(name, tensor.axes.clone(), stage.clone()),
                (None, Some(array)) => graph.add_constant(name, Constant::Memory(array)),
                (None, None) => graph.add_input(name, tensor.dtype, tensor.extents()),
            };
            added.expect("it was in a graph before");
        }
        self.graph.outputs().iter().for_each(|own| graph.add_output(&own.name, output(own.tensor)));
        graph
    }

    /// The graph with a value for each constant. Tensors keep their ids.
    pub fn bound(&self, values: &[Array]) -> Graph {
        let value = |id| Some(values[self.constants.iter().position(|&own| own == id)?].clone());
        if self.constants.is_empty() { self.graph.clone() } else { self.copied(value, |id| id) }
    }

    /// The graph with constants that have no data, which is enough to verify a schedule.
    pub fn unbound(&self) -> Graph {
        let mut graph = self.graph.clone();
        for &id in &self.constants {
            let empty = Array::from_bytes(graph[id].dtype, vec![0], Vec::new());
            graph.redefine(id, Definition::Constant(Constant::Memory(empty)));
        }
        graph
    }

    /// The graph as the rules should see it, with no border copies.
    pub fn for_planning(&self) -> Graph {
        if self.is_stencil() {
            return self.graph.clone();
        }
        let (unbound, is_copy) = (self.unbound(), |id| self.is_border_copy(&self.graph[id].name));
        let result = |id| if is_copy(id) { unbound[id].sources()[0] } else { id };
        let mut graph = self.copied(|_| None, result);
        for id in unbound.ids() {
            let own = unbound[id].definition.clone();
            graph.redefine(id, if is_copy(id) { Definition::Input } else { own });
        }
        graph
    }

    /// A schedule of `other`, which has the same hash, in this one's names.
    pub fn adopt(&self, other: &Workload, schedule: &Schedule) -> Result<Schedule> {
        if other.text == self.text {
            return Ok(schedule.clone());
        }
        rename(schedule, self.graph.ids().map(|id| (&other.graph[id], &self.graph[id])))
    }

    /// The extension and text of a program that runs the workload under `schedule`, and of the
    /// schedule if the program cannot hold it.
    pub fn reproducer(&self, schedule: &str) -> Vec<(&'static str, String)> {
        match self.is_stencil() {
            true => vec![("mlir", self.text.clone()), ("rad", schedule.to_owned())],
            false => {
                vec![("rad", write(&self.graph, &self.constants, &Schedule::default()) + schedule)]
            }
        }
    }

    /// The name and extents of its costliest stage.
    pub fn summary(&self) -> String {
        let stages = self.graph.ids().map(|id| &self.graph[id]).filter(|own| own.stage().is_some());
        stages.max_by_key(|own| (own.is_reduction(), own.points())).map_or(String::new(), |main| {
            format!("{} {:?}", main.name, Vec::from_iter(main.all_axes().map(Axis::size)))
        })
    }
}

/// The stage as its hash sees it. A schedule suits it however it is rounded, so the marks of roundings
/// go, and most quotients by a constant count as products.
fn canonical(stage: &Stage) -> Stage {
    let body = stage.body.rewrite(&mut |node| match node.kind() {
        _ if let Some(value) = node.as_rounded() => value.clone(),
        ExprKind::Binary(BinaryOp::Div, a, b)
            if node.dtype() == DType::F32 && a.as_constant().is_none() =>
        {
            let is_product =
                |n: &f64| (n * 1024.0).fract() != 0.0 && n.abs() > 1.0 && n.abs() < 1e6;
            let divisor = b.as_constant().map(Scalar::as_f64).filter(is_product);
            divisor.map_or(node.clone(), |divisor| a.clone() * (1.0 / divisor))
        }
        _ => node,
    });
    Stage { body, ..stage.clone() }
}

/// Records are found by the hash of this text, so its form must never change.
fn write(graph: &Graph, constants: &[TensorId], borders: &Schedule) -> String {
    let list = |items: Vec<String>| items.join(", ");
    let bounded =
        |axes: &[Axis]| list(axes.iter().map(|a| format!("{} < {}", a.name, a.size())).collect());
    let argument = |&id: &TensorId| {
        let kind = if constants.contains(&id) { "const " } else { "" };
        format!("{kind}{}: {}{:?}", graph[id].name, graph[id].dtype, graph[id].shape())
    };
    let mut text = format!(
        "kernel workload({}) -> {} {{\n",
        list(graph.inputs().iter().map(argument).collect()),
        list(graph.outputs().iter().map(|output| graph[output.tensor].name.clone()).collect())
    );
    for tensor in graph.ids().map(|id| &graph[id]) {
        let Some(stage) = tensor.stage() else { continue };
        let reducer = match stage.is_reduction() {
            true => format!("{}({}) ", stage.reducer.name(), bounded(&stage.reduction)),
            false => String::new(),
        };
        let body = graph.show_expr(&stage.body, &|var| tensor.axis_name(var));
        writeln!(text, "  {}[{}] = {reducer}{body}", tensor.name, bounded(&tensor.axes)).ok();
    }
    text += "}\n";
    if borders.steps.is_empty() { text } else { text + &borders.to_string() }
}

/// Cuts `stages`, each listed after those that it reads, out of a program with these steps.
fn cut_out(
    program: &Graph,
    constant: &[bool],
    stages: &[TensorId],
    results: &[TensorId],
    steps: &Schedule,
) -> Result<Workload> {
    let (mut graph, mut constants, mut borders) = (Graph::default(), vec![], Schedule::default());
    let mut ids = rustc_hash::FxHashMap::default();
    let mut is_laid_out = |id: TensorId| {
        let before = borders.steps.len();
        let own = steps.steps.iter().filter(|s| is_storage(s) && s.stage == program[id].name);
        borders.steps.extend(own.filter(|_| !constant[id.position()]).cloned());
        borders.steps.len() > before
    };
    let fixed = |axes: &[Axis]| Vec::from_iter(axes.iter().map(|a| Axis::new(&a.name, a.size())));
    let copy = |graph: &mut Graph, name: &str, like: TensorId, source: TensorId| {
        let body = graph.load(source, Index::axes(program[like].rank()));
        graph.add_stage(name, fixed(&program[like].axes), Stage::map(body))
    };
    let mut copied = Vec::new();
    for id in stages.iter().flat_map(|&id| program[id].sources()) {
        if stages.contains(&id) || ids.contains_key(&id) {
            continue;
        }
        let (tensor, is_copied) = (&program[id], is_laid_out(id));
        let name = format!("{}{}", tensor.name, if is_copied { DENSE } else { "" });
        let shape = tensor.shape().into_iter().map(Into::into).collect();
        let argument = graph.add_input(&name, tensor.dtype, shape)?;
        constants.extend(constant[id.position()].then_some(argument));
        copied.extend(is_copied.then_some(id));
        ids.insert(id, argument);
    }
    for id in copied {
        ids.insert(id, copy(&mut graph, &program[id].name, id, ids[&id])?);
    }
    for &id in stages {
        let (tensor, stage) = (&program[id], program[id].stage().expect("parts hold stages"));
        let moved =
            |load: &raddle_ir::Load| Some(graph.load(ids[&load.tensor], load.subscripts.clone()));
        let (body, reduction) = (stage.body.replace_loads(moved), fixed(&stage.reduction));
        let stage = Stage { body, reduction, ..stage.clone() };
        ids.insert(id, graph.add_stage(&tensor.name, fixed(&tensor.axes), stage)?);
    }
    for &id in results {
        let output = match is_laid_out(id) {
            true => copy(&mut graph, &format!("{}{DENSE}", program[id].name), id, ids[&id])?,
            false => ids[&id],
        };
        graph.add_output("", output);
    }
    Workload::read(&write(&graph, &constants, &borders))
}
