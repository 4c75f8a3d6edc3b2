//! Which of the program's nodes, and which steps, went into each kernel.

use std::collections::BTreeSet;

use raddle_driver::Source;
use raddle_ir::TensorId;
use raddle_module::Call;
use raddle_schedule::{Action, Schedule};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Origin<'a> {
    pub nodes: Vec<&'a str>,
    pub steps: Schedule,
}

pub fn of_calls<'a>(source: &'a Source, schedule: &Schedule, calls: &[Call]) -> Vec<Origin<'a>> {
    let graph = &source.graph;
    let mut steps_of = FxHashMap::<&str, Vec<usize>>::default();
    for (position, step) in schedule.steps.iter().enumerate() {
        steps_of.entry(&step.stage).or_default().push(position);
    }
    let nodes = source.nodes.iter().enumerate();
    let node_of: FxHashMap<_, _> =
        nodes.flat_map(|(node, (_, all))| all.iter().map(move |&id| (id, node))).collect();
    let members = merged_members(schedule);
    // A step names what it makes after the stage that it is for, with a suffix.
    let written = |name: &str| -> Vec<TensorId> {
        let mut stems = std::iter::successors(Some(name), |name| Some(name.rsplit_once('_')?.0));
        let find = |stem: &str| match members.get(stem) {
            Some(all) => Some(all.iter().filter_map(|name| graph.find(name)).collect()),
            None => graph.find(stem).map(|id| vec![id]),
        };
        stems.find_map(find).unwrap_or_default()
    };
    let stages = |call: &Call| Vec::from_iter(call.stages.iter().flat_map(|each| written(each)));
    let own: Vec<_> = calls.iter().map(stages).collect();
    let is_in_a_kernel: FxHashSet<_> = own.iter().flatten().copied().collect();

    let origin = |(call, own): (&Call, &Vec<TensorId>)| {
        // What no kernel holds was inlined or folded into its readers.
        let (mut absorbed, mut pending) = (FxHashSet::default(), own.clone());
        while let Some(id) = pending.pop() {
            let sources = graph[id].sources().into_iter();
            pending
                .extend(sources.filter(|id| !is_in_a_kernel.contains(id) && absorbed.insert(*id)));
        }
        let stages = own.iter().chain(&absorbed);
        let nodes = BTreeSet::from_iter(stages.clone().filter_map(|id| node_of.get(id)));
        let steps = |name: &String| steps_of.get(name.as_str()).into_iter().flatten().copied();
        let rewrites = stages.flat_map(|&id| steps(&graph[id].name)).filter(|&position| {
            let action = &schedule.steps[position].action;
            action.rewrites_graph() || *action == Action::Inline
        });
        let steps = BTreeSet::from_iter(call.stages.iter().flat_map(steps).chain(rewrites));
        Origin {
            nodes: nodes.into_iter().map(|&node| source.nodes[node].0.as_str()).collect(),
            steps: Schedule { steps: steps.iter().map(|&n| schedule.steps[n].clone()).collect() },
        }
    };
    calls.iter().zip(&own).map(origin).collect()
}

/// The products that each merged one stands for.
fn merged_members(schedule: &Schedule) -> FxHashMap<String, Vec<&String>> {
    let merges = schedule.steps.iter().filter_map(|step| match &step.action {
        Action::Merge { others, name } => {
            let name = name.clone().unwrap_or_else(|| format!("{}_merged", step.stage));
            Some((name, [&step.stage].into_iter().chain(others).collect()))
        }
        _ => None,
    });
    merges.collect()
}
