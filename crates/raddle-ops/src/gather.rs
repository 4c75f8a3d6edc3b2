//! Operators that read at positions given by another tensor. -1 is the last position.

use raddle_ir::builder::one_of;
use raddle_ir::{Array, Condition, DType, Extent, Index, Reducer, Scalar, Subscript};

use crate::reshape::reshaped;
use crate::shape::{checked, product, require_equal, shown};
use crate::{Builder, Error, Result, Value};

/// The axes of `positions` take the place of `axis`.
pub fn gather(b: &mut Builder, x: &Value, positions: &Value, axis: usize) -> Result<Value> {
    let shape = shape![x.shape[..axis], positions.shape, x.shape[axis + 1..]];
    let chosen = subscript(b, positions, axis, None, &x.shape[axis])?;
    b.map("", &shape, |at| load!(x, at[..axis], chosen, at[axis + positions.rank()..]))
}

/// Each element has a position of its own along `axis`.
pub fn gather_elements(
    b: &mut Builder,
    x: &Value,
    positions: &Value,
    axis: usize,
) -> Result<Value> {
    check_elements_fit(b, x, positions, axis)?;
    let chosen = subscript(b, positions, 0, None, &x.shape[axis])?;
    b.map("", &positions.shape, |at| x.at_except(at, axis, chosen))
}

/// The last axis of `positions` indexes the axes of `x` that follow the `batch` which both share.
/// Both ranks must exceed that.
pub fn gather_slices(b: &mut Builder, x: &Value, positions: &Value, batch: usize) -> Result<Value> {
    let outer = positions.rank() - 1;
    let depth = positions.fixed_size(outer)? as usize;
    check_fit(batch + depth <= x.rank(), x, positions)?;
    require_equal(&positions.shape[..batch], &x.shape[..batch], || misfit(x, positions))?;
    let shape = shape![positions.shape[..outer], x.shape[batch + depth..]];
    let chosen = (0..depth).map(|n| subscript(b, positions, 0, Some(n), &x.shape[batch + n]));
    let chosen = chosen.collect::<Result<Vec<_>>>()?;
    b.map("", &shape, |at| load!(x, at[..batch], chosen, at[outer..]))
}

pub(crate) fn check_elements_fit(
    b: &mut Builder,
    x: &Value,
    positions: &Value,
    axis: usize,
) -> Result<()> {
    check_fit(positions.rank() == x.rank(), x, positions)?;
    (0..x.rank()).filter(|&other| other != axis).try_for_each(|other| {
        check_fit(b.assume_at_most(&positions.shape[other], &x.shape[other])?, x, positions)
    })
}

pub(crate) fn check_fit(fits: bool, x: &Value, positions: &Value) -> Result<()> {
    if fits { Ok(()) } else { Err(misfit(x, positions)) }
}

fn misfit(x: &Value, positions: &Value) -> Error {
    let [own, data] = [positions, x].map(|each| shown(&each.shape));
    error!("indices of shape {own} do not fit data of shape {data}")
}

/// Reverses the first steps along the axis `time`: for each item along `batch`, its `lengths`.
pub fn reverse_sequence(
    b: &mut Builder,
    x: &Value,
    lengths: &Value,
    [batch, time]: [usize; 2],
) -> Result<Value> {
    b.map("", &x.shape, |at| {
        let (step, length) = (at[time].to_expr(), load!(lengths, at[batch]));
        let source = step.below(&length).pick(length - step.clone() - 1.0, step);
        x.at_except(at, time, source.looked_up())
    })
}

/// The positions at which a vector of truths holds.
pub(crate) fn places_of(b: &mut Builder, is_kept: &Value) -> Result<Value> {
    let [length] = is_kept.extents()?;
    if !b.can_compute_sizes() || length.get() == 0 || b.try_evaluate(is_kept)?.is_some() {
        let numbered = (0..).zip(b.evaluate_numbers(is_kept)?);
        let places =
            Vec::from_iter(numbered.filter(|own| own.1 != 0.0).map(|own| f64::from(own.0)));
        return b.table("places", DType::I64, &[places.len() as i64], places);
    }
    let dtype = if length.get() < i32::MAX.into() { DType::I32 } else { DType::I64 };
    let before =
        b.recurrence("before", dtype, &[checked(length.checked_add(&1.into()))?], |own, at| {
            let last = &at[0] - 1;
            (load!(own, last) + load!(is_kept, last).cast(dtype)).only_where([Condition(last)])
        })?;
    let count = b.compute_size(load!(before, length.index()), &length)?;
    // Of the positions with so many before them, the last is the one that is kept.
    let room = [checked(count.checked_add(&1.into()))?];
    let all = b.reduce("last", &room, (Reducer::Maximum, &[length]), |at, r| {
        let is_there = before.at(r).equals(at[0].to_expr().cast(dtype));
        is_there.pick(r[0].to_expr(), Reducer::Maximum.identity(DType::I64))
    })?;
    b.map("places", &[count], |at| all.at(at))
}

/// The slices along `axis` for which the vector `is_kept` holds.
pub fn compress(b: &mut Builder, x: &Value, is_kept: &Value, axis: usize) -> Result<Value> {
    let places = places_of(b, is_kept)?;
    gather(b, x, &places, axis)
}

/// The indices of the elements that are not zero, with a row for each axis.
pub fn nonzero(b: &mut Builder, x: &Value) -> Result<Value> {
    let is_kept = b.cast("is_kept", x, DType::Bool)?;
    let flat = reshaped(b, "flat", &is_kept, &[product(&x.shape)?])?;
    let places = places_of(b, &flat)?;
    b.map("", &shape![x.rank() as i64, places.shape], |at| {
        let (mut rest, mut digits) = (load!(places, at[1]), Vec::new());
        for size in x.shape.iter().skip(1).rev().map(|own| own.index().to_expr()) {
            digits.insert(0, rest.remainder(&size));
            rest = rest / size;
        }
        one_of(&at[0], [rest].into_iter().chain(digits))
    })
}

/// The subscript that `positions` gives into an axis of `size`, when it is read along the stage's
/// axes from `first_axis` on. With a `component`, its last axis is read there instead.
fn subscript(
    b: &mut Builder,
    positions: &Value,
    first_axis: usize,
    component: Option<usize>,
    size: &Extent,
) -> Result<Subscript> {
    let rank = positions.rank() - usize::from(component.is_some());
    let at: Vec<_> = (first_axis..first_axis + rank).map(Index::axis).collect();
    if let Some(only) = positions.scalar.filter(|_| size.is_dynamic()).map(Scalar::as_i64) {
        let reach =
            Extent::from(if only < 0 { only.saturating_neg() } else { only.saturating_add(1) });
        if crate::symbolic::compare(&b.graph, &reach, size) == Some(true) {
            return Ok(if only < 0 { size.index() + only } else { only.into() }.into());
        }
    }
    if let Some(array) = b.read_constant(positions)?.filter(|_| !size.is_dynamic()) {
        let values = known_positions(&array, component, size.get())?;
        if let Some(index) = affine_fit(&values, &positions.sizes()[..rank], &at) {
            return Ok(index.into());
        }
    }
    Ok(load!(positions, at, component.map(|n| n as i64)).looked_up())
}

pub(crate) fn known_positions(
    array: &Array,
    component: Option<usize>,
    size: i64,
) -> Result<Vec<i64>> {
    let stride = component.and(array.shape().last().copied()).unwrap_or(1).max(1);
    let values = array.values().skip(component.unwrap_or(0)).step_by(stride);
    let resolve = |position: i64| {
        let inside = (-size..size).contains(&position);
        ensure!(inside, "index {position} is out of range for an axis of size {size}");
        Ok(position.rem_euclid(size))
    };
    values.map(|value| resolve(value.as_i64())).collect()
}

/// The index over `at` that gives `values`, a row-major array of `shape`, if they are evenly spaced.
fn affine_fit(values: &[i64], shape: &[i64], at: &[Index]) -> Option<Index> {
    let &first = values.first()?;
    let mut index = Index::from(first);
    let mut block = 1;
    for (&size, axis) in shape.iter().zip(at).rev().filter(|(size, _)| **size > 1) {
        // The first `block` values fit. Each later block must be the one before it, shifted.
        let (slope, end) = (values[block] - first, block * size as usize);
        if (block..end).any(|n| values[n] - values[n - block] != slope) {
            return None;
        }
        index = index + axis * slope;
        block = end;
    }
    Some(index)
}
