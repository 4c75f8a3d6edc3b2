//! Which applies of a chain need no pass over memory of their own.

use std::collections::BinaryHeap;

use raddle_ir::{Graph, TensorId};
use raddle_schedule::Action;
use rustc_hash::FxHashMap;

use super::footprint::Footprint;
use super::stages;
use crate::planner::Planner;

/// The most stages that are computed in the blocks of one sweep.
const MAX_GUESTS: usize = 32;

/// Inlines each stage that is read once, or is cheap enough to compute at each place that reads it.
pub fn inline_chains(planner: &mut Planner) {
    for id in stages(planner) {
        let is_once = planner.is_loop_invariant(id) && planner.graph()[id].loaded().len() > 1;
        if planner.is_movable(id) && !is_once && repeats(planner, id) <= planner.core.reload_cost {
            planner.rewrite(id, Action::Inline);
        }
    }
}

/// The operations for each point that inlining adds.
fn repeats(planner: &Planner, id: TensorId) -> i64 {
    let graph = planner.graph();
    let reads = |&reader: &TensorId| {
        let own = Footprint::all(graph, reader).into_iter().find(|each| each.tensor == id);
        (graph[reader].points() / graph[id].elements())
            .max(own.map_or(0, |own| own.offsets.len() as i64))
    };
    let reads: i64 = planner.readers(id).iter().map(reads).sum();
    (reads - 1).saturating_mul(graph[id].stage().expect("it is a stage").body.cost().into())
}

/// For each stage in a time loop, the number of the loop.
pub fn loop_numbers(graph: &Graph) -> FxHashMap<TensorId, usize> {
    let loops = graph.time_loops().iter().enumerate();
    loops
        .flat_map(|(number, each)| each.body(graph).into_iter().map(move |id| (id, number)))
        .collect()
}

/// The stages that only `host` needs, directly or through each other, and that can run beside it.
pub fn guests_of(
    planner: &Planner,
    host: TensorId,
    loop_of: &FxHashMap<TensorId, usize>,
) -> Vec<TensorId> {
    let (graph, mut family) = (planner.graph(), vec![host]);
    let mut candidates = BinaryHeap::from(graph[host].loaded());
    while let Some(id) = candidates.pop().filter(|_| family.len() <= MAX_GUESTS) {
        let is_guest = !family.contains(&id)
            && planner.is_movable(id)
            && loop_of.get(&id) == loop_of.get(&host)
            && !graph.is_kept(id)
            && !graph[id].is_reduction()
            && graph[id].recurrence().is_none()
            && graph[id].rank() == graph[host].rank()
            && planner.is_constant(id) == planner.is_constant(host)
            && planner.readers(id).iter().all(|&reader| {
                let loads = graph[reader].stage().expect("readers are stages").body.loads();
                family.contains(&reader)
                    && loads.iter().all(|load| load.tensor != id || load.affine().is_some())
            })
            && graph[id]
                .loaded()
                .iter()
                .all(|&field| graph.successor(field).is_none_or(|update| update > host));
        if is_guest {
            family.push(id);
            candidates.extend(graph[id].loaded());
        }
    }
    family.split_off(1)
}
