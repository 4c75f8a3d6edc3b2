//! XTC's graph files and schedule descriptors, as `docs/xtc.md` describes them.

mod annotations;
mod attributes;
mod descriptor;
mod graph;
mod operators;
mod problems;
mod relation;
mod template;
mod translate;
mod write;
mod yaml;

use raddle_ir::{Graph, TensorId};
use raddle_schedule::Schedule;

use raddle_lang::diagnostic::{Diagnostic, Diagnostics, Error, Source, quoted};

pub use problems::{named_problems, problem};
pub use relation::Relation;
pub use template::{Domain, Template};
pub use write::write_graph;

/// Each node becomes one stage. The inputs are `arg0`, `arg1`, ... and the outputs `out0`, ...
pub fn read_graph(source: &Source) -> Result<Graph, Error> {
    let mut errors = Diagnostics::default();
    let document = errors.keep(yaml::parse(source.text()));
    let graph = document.and_then(|document| graph::build(&document, &mut errors));
    errors.finish(source, graph)
}

/// The steps that a descriptor stands for. It applies to the stage called `node`, or else to the
/// graph's one reduction, or else to its last stage.
pub fn read_descriptor(
    source: &Source,
    graph: &Graph,
    node: Option<&str>,
) -> Result<Schedule, Error> {
    translate_document(source, yaml::parse(source.text()), graph, node)
}

fn translate_document(
    source: &Source,
    document: yaml::Read<yaml::Node>,
    graph: &Graph,
    node: Option<&str>,
) -> Result<Schedule, Error> {
    let mut errors = Diagnostics::default();
    let stage = errors.keep(choose_node(graph, node));
    let document = errors.keep(document);
    let level = document.and_then(|document| descriptor::parse(&document, &mut errors));
    let sound = stage.zip(level).filter(|_| errors.is_empty());
    let steps = sound.map(|(stage, level)| translate::steps(graph, stage, &level, &mut errors));
    errors.finish(source, steps.map(|steps| Schedule { steps }))
}

fn choose_node(graph: &Graph, name: Option<&str>) -> Result<TensorId, Diagnostic> {
    const LISTED: usize = 100;
    let mut stages = graph.live();
    stages.retain(|&id| graph[id].stage().is_some());
    stages.sort();
    let find = |test: &dyn Fn(TensorId) -> bool| stages.iter().copied().find(|&id| test(id));
    let Some(name) = name else {
        let reductions: Vec<_> = stages.iter().filter(|&&id| graph[id].is_reduction()).collect();
        let chosen = if let [only] = reductions[..] { Some(only) } else { stages.last() };
        return chosen.copied().ok_or_else(|| Diagnostic::new("the graph has no node to schedule"));
    };
    let found = find(&|id| graph[id].name == name).or_else(|| find(&|id| graph[id].label == name));
    found.ok_or_else(|| {
        let names = Vec::from_iter(stages.iter().take(LISTED).map(|&id| quoted(&graph[id].name)));
        let more = if stages.len() > LISTED { ", ..." } else { "" };
        Diagnostic::new(format!("the graph has no node {}", quoted(name)))
            .help(format!("its nodes are {}{more}", names.join(", ")))
    })
}
