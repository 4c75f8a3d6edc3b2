//! Decides where each buffer lies, as offsets in one region.
//!
//! First come the weights, in order of first use, so that a run streams through them. Then comes
//! the arena, where buffers that are never live together share memory.

use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};

use crate::{ALIGNMENT, Module};

pub struct Placement {
    /// `None` for a buffer that no run uses.
    pub offsets: Vec<Option<usize>>,
    pub is_weight: Vec<bool>,
    pub weight_bytes: usize,
    pub bytes: usize,
}

/// Sums of sizes saturate, so that an absurd module is refused as too large.
pub fn padded(bytes: usize) -> usize {
    bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
}

impl Placement {
    pub fn arena_bytes(&self) -> usize {
        self.bytes - self.weight_bytes
    }

    /// The `external` buffers get no place, unless they are weights.
    pub fn new(module: &Module, external: &[usize]) -> Placement {
        let mut is_weight: Vec<_> =
            module.buffers.iter().map(|each| each.constant.is_some()).collect();
        module.setup.iter().flat_map(|call| &call.writes).for_each(|&each| is_weight[each] = true);
        let size = |buffer: usize| padded(module.buffers[buffer].bytes);

        let mut offsets = vec![None; module.buffers.len()];
        let mut weight_bytes = 0usize;
        for &buffer in module.calls.iter().flat_map(|call| &call.arguments).chain(&module.outputs) {
            if is_weight[buffer] && offsets[buffer].is_none() {
                offsets[buffer] = Some(weight_bytes);
                weight_bytes = weight_bytes.saturating_add(size(buffer));
            }
        }

        let mut in_arena = lifetimes(module);
        in_arena.retain(|(buffer, _)| !is_weight[*buffer] && !external.contains(buffer));
        in_arena.sort_by_key(|(buffer, _)| Reverse(size(*buffer)));
        // Sorted by start.
        let mut placed: Vec<(Range<usize>, RangeInclusive<usize>)> = Vec::new();
        let mut bytes = weight_bytes;
        for (buffer, life) in in_arena {
            let mut start = weight_bytes;
            for (taken, other) in &placed {
                if start.saturating_add(size(buffer)) <= taken.start {
                    break;
                }
                if life.start() <= other.end() && other.start() <= life.end() {
                    start = start.max(taken.end);
                }
            }
            let end = start.saturating_add(size(buffer));
            placed.insert(placed.partition_point(|each| each.0.start < start), (start..end, life));
            offsets[buffer] = Some(start);
            bytes = bytes.max(end);
        }
        Placement { offsets, is_weight, weight_bytes, bytes }
    }
}

/// The calls during which each buffer that a run uses must be kept. Inputs last from run to run.
fn lifetimes(module: &Module) -> Vec<(usize, RangeInclusive<usize>)> {
    let end = module.calls.len();
    let calls = module.calls.iter().map(|call| &call.arguments).enumerate();
    let moments = [(0, &module.inputs)].into_iter().chain(calls);
    let mut lives: Vec<Option<RangeInclusive<usize>>> = vec![None; module.buffers.len()];
    for (time, buffers) in moments.chain([(end, &module.inputs), (end, &module.outputs)]) {
        for &buffer in buffers {
            lives[buffer] = Some(lives[buffer].as_ref().map_or(time, |life| *life.start())..=time);
        }
    }
    lives.into_iter().enumerate().filter_map(|(buffer, life)| Some((buffer, life?))).collect()
}
