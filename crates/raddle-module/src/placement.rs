//! Decides where each buffer lies, as offsets in one region.
//!
//! First come the weights, in order of first use, so that a run streams through them. Then comes
//! the arena, where buffers that are never live together share memory. With dynamic sizes, each
//! run lays its arenas out again, in the order that suited the typical sizes.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ops::{Range, RangeInclusive};

use raddle_ir::Index;

use crate::{ALIGNMENT, Module};

pub struct Placement {
    /// For the typical sizes. `None` for a buffer that no run uses.
    pub offsets: Vec<Option<usize>>,
    pub is_weight: Vec<bool>,
    pub weight_bytes: usize,
    pub bytes: usize,
    pub phases: Vec<Phase>,
}

/// Calls up to one that computes a size. The buffers that they are first to use have an arena.
#[derive(Default)]
pub struct Phase {
    pub calls: Range<usize>,
    /// From the start of the arena on.
    pub slots: Vec<Slot>,
    /// For each size, whether it is known.
    pub known: Vec<bool>,
    /// One buffer of each shape that its slots have, since layers repeat a few.
    shapes: Vec<usize>,
    /// The same of its calls' scratch.
    scratch: Vec<Index>,
}

pub struct Slot {
    pub buffer: usize,
    /// The positions of the slots that it must lie beyond.
    pub beyond: Vec<usize>,
}

impl Phase {
    pub fn knows(&self, index: &Index) -> bool {
        !index.any_var(|var| var.as_size().is_some_and(|size| !self.known[size]))
    }

    /// What each thread needs.
    pub fn scratch_bytes(&self, sizes: &[i64]) -> usize {
        padded(self.scratch.iter().map(|own| own.at_sizes(sizes)).fold(1, i64::max) as usize)
    }

    /// Sizes for which this is the same have one layout.
    pub fn layout_key(&self, module: &Module, sizes: &[i64]) -> Vec<usize> {
        self.shapes.iter().map(|&own| module.buffers[own].bytes_at(sizes)).collect()
    }

    /// The bytes of each slot within the arena.
    pub fn lay_out(&self, module: &Module, sizes: &[i64]) -> Vec<Range<usize>> {
        let mut places: Vec<Range<usize>> = Vec::with_capacity(self.slots.len());
        for Slot { buffer, beyond } in &self.slots {
            let start = beyond.iter().map(|&slot| places[slot].end).max().unwrap_or(0);
            places
                .push(start..start.saturating_add(padded(module.buffers[*buffer].bytes_at(sizes))));
        }
        places
    }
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
        let (mut bytes, mut phases) = (weight_bytes, phases(module));
        for phase in &mut phases {
            let is_last = phase.calls.end == module.calls.len() && phase.known.iter().all(|&is| is);
            let starts_here = |own: &&Life| {
                phase.calls.contains(own.1.start()) || is_last && *own.1.start() == phase.calls.end
            };
            let placed = packed(in_arena.iter().filter(starts_here), size);
            for (position, (place, (buffer, life))) in placed.iter().enumerate() {
                offsets[*buffer] = Some(bytes.saturating_add(place.start));
                let beyond = (0..position).filter(|&n| overlap(life, &placed[n].1.1)).collect();
                phase.slots.push(Slot { buffer: *buffer, beyond });
            }
            let shapes =
                phase.slots.iter().map(|own| (&module.buffers[own.buffer].extents, own.buffer));
            phase.shapes = HashMap::<_, _>::from_iter(shapes).into_values().collect();
            let scratch = module.calls[phase.calls.clone()].iter().flat_map(|own| &own.scratch);
            phase.scratch = HashSet::<_>::from_iter(scratch).into_iter().cloned().collect();
            bytes = bytes.saturating_add(placed.iter().map(|own| own.0.end).max().unwrap_or(0));
        }
        Placement { offsets, is_weight, weight_bytes, bytes, phases }
    }
}

type Life = (usize, RangeInclusive<usize>);

fn overlap(a: &RangeInclusive<usize>, b: &RangeInclusive<usize>) -> bool {
    a.start() <= b.end() && b.start() <= a.end()
}

/// Gives each buffer in turn the first gap that holds it. The result is sorted by start.
fn packed<'a>(
    buffers: impl Iterator<Item = &'a Life>,
    size: impl Fn(usize) -> usize,
) -> Vec<(Range<usize>, &'a Life)> {
    let mut placed: Vec<(Range<usize>, &Life)> = Vec::new();
    for own @ (buffer, life) in buffers {
        let mut start = 0usize;
        for (taken, other) in &placed {
            if start.saturating_add(size(*buffer)) <= taken.start {
                break;
            }
            if overlap(life, &other.1) {
                start = start.max(taken.end);
            }
        }
        let end = start.saturating_add(size(*buffer));
        placed.insert(placed.partition_point(|each| each.0.start < start), (start..end, own));
    }
    placed
}

fn phases(module: &Module) -> Vec<Phase> {
    let mut known = Vec::from_iter(module.sizes.ranges.iter().map(|size| size.stage().is_none()));
    let (mut phases, mut first) = (Vec::new(), 0);
    for (end, call) in (1..).zip(&module.calls) {
        if let Some((size, _)) = call.yields {
            phases.push(Phase { calls: first..end, known: known.clone(), ..Phase::default() });
            (first, known[size]) = (end, true);
        }
    }
    phases.push(Phase { calls: first..module.calls.len(), known, ..Phase::default() });
    phases
}

/// The calls during which each buffer that a run uses must be kept. Inputs last from run to run.
fn lifetimes(module: &Module) -> Vec<Life> {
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
