//! Gaps in what only stencils use, so that rows start on a cache line and do not meet in the cache.

use std::collections::BTreeMap;

use raddle_ir::{TensorId, TimeLoop};
use raddle_schedule::Action;
use raddle_schedule::time_loop::ring_of;

use super::footprint::Footprint;
use crate::planner::Planner;

/// Shorter rows would grow by too large a share.
const MIN_ROW_LINES: i64 = 4;
/// Larger fields get no working copies, which double their memory.
const MAX_COPIED_BYTES: i64 = 1 << 30;

/// For each padded tensor and each of its axes, the gaps before and after.
#[derive(Default)]
pub struct Padding(BTreeMap<TensorId, Vec<[i64; 2]>>);

/// Gives the fields of long time loops working copies. Each comes with the subscript along its
/// last axis that should start a line.
pub fn copy_fields(planner: &mut Planner) -> Vec<(TensorId, i64)> {
    let mut copies = Vec::new();
    for each in planner.graph().time_loops().to_vec() {
        let (graph, body) = (planner.graph(), each.body(planner.graph()));
        if !body.iter().all(|&id| planner.is_unscheduled(id)) {
            continue;
        }
        let mut rings = BTreeMap::new();
        for &id in &body {
            let reads = Footprint::all(graph, id).into_iter();
            for read in reads.filter(|read| each.state_of(graph, read.tensor).is_some()) {
                let (last, ring) =
                    (graph[id].rank().max(1) - 1, ring_of(graph, &each, read.tensor));
                if graph[id].rank() > 1
                    && read.offsets.len() > 1
                    && has_long_rows(planner, ring)
                    && planner.choose_whether(id, "copies", pays(planner, &each, ring))
                {
                    let start =
                        graph[id].domain()[last].0 + read.ends(last).iter().sum::<i64>() / 2;
                    rings.entry(ring).or_insert((id, graph[read.tensor].name.clone(), start));
                }
            }
        }
        for (reader, tensor, start) in rings.into_values() {
            let added = planner.rewrite(reader, Action::Pack { tensor, at: None, name: None });
            let is_copy = |&id: &TensorId| planner.graph()[id].stage().is_some();
            copies.extend(added.into_iter().flatten().filter(is_copy).map(|id| (id, start)));
        }
        // A loop that may stop chooses between its copies as they are copied back.
        for id in each.lasts().filter(|_| each.may_stop()) {
            let is_chosen = |own: &TensorId| !planner.has_steps(*own);
            if planner.is_unscheduled(id)
                && is_chosen(&id)
                && planner.readers(id).iter().all(is_chosen)
            {
                planner.rewrite(id, Action::Inline);
            }
        }
    }
    copies
}

fn pays(planner: &Planner, each: &TimeLoop, field: TensorId) -> bool {
    let (graph, core) = (planner.graph(), planner.core);
    let (shape, size) = (graph[field].shape(), graph[field].dtype.bytes() as i64);
    let all: i64 = each.states.iter().map(|state| graph[state.current].bytes()).sum();
    let conflicts = shape[1..].iter().product::<i64>() * size % core.way_bytes == 0;
    all <= MAX_COPIED_BYTES
        && each.steps >= if conflicts { core.conflict_padding_steps } else { core.padding_steps }
}

fn has_long_rows(planner: &Planner, id: TensorId) -> bool {
    let (tensor, least) = (&planner.graph()[id], MIN_ROW_LINES * planner.core.line_bytes);
    matches!(tensor.shape()[..], [_, .., row] if row * tensor.dtype.bytes() as i64 >= least)
}

impl Padding {
    pub fn choose(planner: &Planner, stages: &[TensorId], copies: &[(TensorId, i64)]) -> Padding {
        let graph = planner.graph();
        let is_temp = |&&id: &&TensorId| {
            planner.is_movable(id) && !graph.is_kept(id) && has_long_rows(planner, id)
        };
        let temps = stages.iter().filter(is_temp).map(|&id| (id, 0));
        let gaps = |(id, start): (TensorId, i64)| {
            let (shape, line) =
                (graph[id].shape(), planner.core.line_bytes / graph[id].dtype.bytes() as i64);
            let (mut gaps, last) = (vec![[0; 2]; shape.len()], shape.len() - 1);
            // Odd numbers of lines and of rows spread neighbours over all the sets of a cache.
            let before = (-start).rem_euclid(line);
            let lines = ((before + shape[last] - 1) / line + 1) | 1;
            gaps[last] = [before, lines * line - before - shape[last]];
            (1..last).for_each(|axis| gaps[axis][1] = 1 - shape[axis] % 2);
            (id, gaps)
        };
        Padding(temps.chain(copies.iter().copied()).map(gaps).collect())
    }

    pub fn write(&self, planner: &mut Planner) {
        for (&id, gaps) in &self.0 {
            let axes = planner.graph()[id].axes.clone();
            for (axis, &[before, after]) in
                axes.into_iter().zip(gaps).filter(|own| *own.1 != [0; 2])
            {
                planner.edit(id).push(Action::Pad { axis: axis.name, before, after });
            }
        }
    }
}
