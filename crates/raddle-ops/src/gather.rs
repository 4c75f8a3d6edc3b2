//! Operators that read at positions given by another tensor. -1 is the last position.

use raddle_ir::{Array, DType, Extent, Index, Subscript};

use crate::lists::replaced;
use crate::{Builder, Result, Value};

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
    check_elements_fit(x, positions, axis)?;
    let chosen = subscript(b, positions, 0, None, &x.shape[axis])?;
    b.map("", &positions.shape, |at| x.at_except(at, axis, chosen))
}

/// The last axis of `positions` indexes the axes of `x` that follow the `batch` which both share.
/// Both ranks must exceed that.
pub fn gather_slices(b: &mut Builder, x: &Value, positions: &Value, batch: usize) -> Result<Value> {
    let outer = positions.rank() - 1;
    let depth = positions.fixed_size(outer)? as usize;
    let fits = batch + depth <= x.rank() && positions.sizes()[..batch] == x.sizes()[..batch];
    check_fit(fits, x, positions)?;
    let shape = shape![positions.shape[..outer], x.shape[batch + depth..]];
    let chosen = (0..depth).map(|n| subscript(b, positions, 0, Some(n), &x.shape[batch + n]));
    let chosen = chosen.collect::<Result<Vec<_>>>()?;
    b.map("", &shape, |at| load!(x, at[..batch], chosen, at[outer..]))
}

pub(crate) fn check_elements_fit(x: &Value, positions: &Value, axis: usize) -> Result<()> {
    let fits = |other| other == axis || positions.size(other) <= x.size(other);
    check_fit(positions.rank() == x.rank() && (0..x.rank()).all(fits), x, positions)
}

pub(crate) fn check_fit(fits: bool, x: &Value, positions: &Value) -> Result<()> {
    let (own, data) = (positions.sizes(), x.sizes());
    ensure!(fits, "indices of shape {own:?} do not fit data of shape {data:?}");
    Ok(())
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

/// The row-major positions of the elements that are not zero. They must be known when compiling.
fn nonzero_places(b: &mut Builder, x: &Value) -> Result<Vec<i64>> {
    let numbered = (0..).zip(b.evaluate_numbers(x)?);
    Ok(numbered.filter(|each| each.1 != 0.0).map(|each| each.0).collect())
}

/// The slices along `axis` for which the vector `is_kept` holds.
pub fn compress(b: &mut Builder, x: &Value, is_kept: &Value, axis: usize) -> Result<Value> {
    is_kept.extents::<1>()?;
    let places = nonzero_places(b, is_kept)?;
    let count = places.len() as i64;
    let places = b.table("places", DType::I64, &[count], places.iter().map(|&n| n as f64))?;
    let chosen = subscript(b, &places, axis, None, &x.shape[axis])?;
    b.map("", &replaced(&x.shape, axis, count), |at| x.at_except(at, axis, chosen))
}

/// The indices of the elements that are not zero, with a row for each axis.
pub fn nonzero(b: &mut Builder, x: &Value) -> Result<Value> {
    let (sizes, places) = (x.sizes(), nonzero_places(b, x)?);
    let along = |axis: usize| {
        let (stride, size) = (sizes[axis + 1..].iter().product::<i64>(), sizes[axis]);
        places.iter().map(move |place| (place / stride % size) as f64)
    };
    b.table("", DType::I64, &[x.rank() as i64, places.len() as i64], (0..x.rank()).flat_map(along))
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
