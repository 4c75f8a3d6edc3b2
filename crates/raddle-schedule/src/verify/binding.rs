//! What a set of loops, bound to axes under guards, makes of a box.

use raddle_ir::{Condition, Index, Ranges, Var};

use super::instance::{Instance, Known};
use crate::nest::Storage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Each point of the box, once.
    Exact,
    /// Each point of the box, and no proof that none comes twice.
    Repeats,
    /// There may be holes, or points outside the box.
    Unproved,
}

/// Judges `bindings` of `loops`, given with their extents, against a box of `shape`.
pub fn judge(
    loops: &[(Var, i64)],
    bindings: &[Index],
    guards: &[Condition],
    shape: &[i64],
) -> Verdict {
    let ranges: Ranges = loops.iter().copied().collect();
    let running = Known::new(&ranges, guards);
    let mut inside = bindings
        .iter()
        .zip(shape)
        .flat_map(|(binding, &extent)| Condition::within(binding, extent));
    let any = Instance::solve(bindings, guards, loops, &ranges, &Index::axes(shape.len()));
    let covers =
        Known::new(&Ranges::of_axes(shape.iter().copied()), &[]).proves_any(&[any.conditions]);
    if !covers || !inside.all(|goal| running.proves(&goal)) {
        return Verdict::Unproved;
    }
    if is_recoverable(&running, loops, &ranges, bindings) {
        Verdict::Exact
    } else {
        Verdict::Repeats
    }
}

/// Whether the values of `bindings` tell the values of `free`, so that none comes twice.
pub(super) fn is_recoverable(
    known: &Known,
    free: &[(Var, i64)],
    ranges: &Ranges,
    bindings: &[Index],
) -> bool {
    let own = Instance::solve(bindings, &[], free, ranges, bindings);
    free.iter().all(|&(var, _)| known.proves_equal(own.value(var), var))
}

/// Whether no two elements of a tensor of `shape` share a place in `storage`.
pub fn is_one_to_one(storage: &Storage, shape: &[i64]) -> bool {
    let axes: Vec<_> =
        shape.iter().enumerate().map(|(axis, &extent)| (Var::axis(axis), extent)).collect();
    let ranges: Ranges = axes.iter().copied().collect();
    let coordinates: Vec<_> =
        storage.dimensions.iter().map(|each| each.coordinate.clone()).collect();
    shape.contains(&0) || is_recoverable(&Known::new(&ranges, &[]), &axes, &ranges, &coordinates)
}
