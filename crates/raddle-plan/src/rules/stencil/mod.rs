//! Stages that update fields, and those that they read: sweeps over a grid, often repeated.

mod chain;
mod footprint;
mod padding;
mod sweep;
mod time_tiles;
mod wavefront;

use raddle_ir::TensorId;
use raddle_schedule::Action;
use rustc_hash::FxHashSet;

use crate::planner::Planner;
pub use chain::inline_chains;
use padding::Padding;
pub use sweep::Sweep;

pub fn schedule(planner: &mut Planner) {
    for each in planner.graph().time_loops().to_vec() {
        for id in each.body(planner.graph()) {
            if planner.is_unscheduled(id) && !planner.graph()[id].is_reduction() {
                planner.rewrite(id, Action::Precompute);
            }
        }
    }
    let copies = padding::copy_fields(planner);
    let stages = stages(planner);
    let padding = Padding::choose(planner, &stages, &copies);
    time_tiles::schedule(planner);
    let loop_of = chain::loop_numbers(planner.graph());
    for id in stages {
        if planner.is_unscheduled(id) {
            let guests = chain::guests_of(planner, id, &loop_of);
            Sweep::of(planner, id).schedule_whole(planner, &guests);
        }
    }
    padding.write(planner);
}

/// The stages of this rule, each before those that it reads.
fn stages(planner: &Planner) -> Vec<TensorId> {
    let (graph, mut found) = (planner.graph(), FxHashSet::default());
    let is_stencil = |&id: &TensorId| {
        let (tensor, readers) = (&graph[id], planner.readers(id));
        let is_only_for_stencils =
            !readers.is_empty() && readers.iter().all(|reader| found.contains(reader));
        // What a loop has left in a working copy is copied back.
        let is_packed = |own: &TensorId| {
            graph
                .loop_of(*own)
                .is_some_and(|each| each.states.iter().any(|it| it.is_packed && it.last == *own))
        };
        tensor.stage().is_some()
            && tensor.rank() > 0
            && !tensor.is_reduction()
            && tensor.recurrence().is_none()
            && (tensor.takes().or(graph.successor(id)).is_some()
                || is_only_for_stencils
                || tensor.loaded().iter().any(is_packed))
            && found.insert(id)
    };
    graph.live().into_iter().rev().filter(is_stencil).collect()
}
