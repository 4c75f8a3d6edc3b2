//! Operators that read at positions given by another tensor.

use raddle_ir::{Array, DType, Extent, Index, Subscript};

use super::reshape::reshaped;
use crate::onnx::expression::{Formula, position, subscripts};
use crate::onnx::node::Node;
use crate::onnx::problem::{Result, ensure};
use crate::onnx::value::{Value, product, replaced};

pub fn gather(node: &mut Node) -> Result<Value> {
    let (x, positions) = (node.input(0)?, node.index_input(1)?);
    let axis = node.axis(&x, 0)?;
    let shape = [&x.shape[..axis], &positions.shape, &x.shape[axis + 1..]].concat();
    let mut subscripts = plain(shape.len());
    let taken = axis..axis + positions.rank();
    let chosen = subscript(node, &positions, taken.start, None, &x.shape[axis])?;
    subscripts.splice(taken, [chosen]);
    node.map("", &shape, |_| x.lookup(subscripts))
}

pub fn gather_elements(node: &mut Node) -> Result<Value> {
    let (x, positions) = (node.input(0)?, node.index_input(1)?);
    let axis = node.axis(&x, 0)?;
    check_elements_fit(&x, &positions, axis)?;
    let chosen = subscript(node, &positions, 0, None, &x.shape[axis])?;
    node.map("", &positions.shape, |_| x.lookup(replaced(&plain(x.rank()), axis, chosen)))
}

pub fn check_elements_fit(x: &Value, positions: &Value, axis: usize) -> Result<()> {
    ensure!(
        positions.rank() == x.rank()
            && (0..x.rank()).all(|other| other == axis || positions.size(other) <= x.size(other)),
        "indices of shape {:?} do not fit data of shape {:?}",
        positions.sizes(),
        x.sizes()
    );
    Ok(())
}

pub fn reverse_sequence(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let (batch, time) = (
        x.axis(node.int("batch_axis")?.unwrap_or(1))?,
        x.axis(node.int("time_axis")?.unwrap_or(0))?,
    );
    let lengths = node.input_of(1, DType::I64)?.shaped("sequence_lens", &x.shape[batch..=batch])?;
    node.map("", &x.shape, |at| {
        let (step, length) = (position(&at[time]), lengths.at(&at[batch..=batch]));
        let source = step.below(&length).pick(length - step.clone() - 1.0, step);
        x.lookup(replaced(&subscripts(at), time, source.looked_up()))
    })
}

/// The row-major positions of the elements that are not zero, in an input that decides a shape.
fn nonzero_places(node: &mut Node, input: usize) -> Result<Vec<i64>> {
    Ok((0..).zip(node.numbers(input)?).filter(|each| each.1 != 0.0).map(|each| each.0).collect())
}

pub fn compress(node: &mut Node) -> Result<Value> {
    let mut x = node.input(0)?;
    if node.int("axis")?.is_none() {
        x = reshaped(node, "flat", &x, &[product(&x.shape)?])?;
    }
    node.input_of(1, DType::Bool)?.extents::<1>()?;
    let (axis, places) = (node.axis(&x, 0)?, nonzero_places(node, 1)?);
    let places =
        node.table("places", DType::I64, &[places.len() as i64], places.iter().map(|&n| n as f64))?;
    let chosen = subscript(node, &places, axis, None, &x.shape[axis])?;
    node.map("", &replaced(&x.shape, axis, places.shape[0].clone()), |at| {
        x.lookup(replaced(&subscripts(at), axis, chosen))
    })
}

pub fn nonzero(node: &mut Node) -> Result<Value> {
    let (sizes, places) = (node.input(0)?.sizes(), nonzero_places(node, 0)?);
    let along = |axis: usize| {
        let (stride, size) = (sizes[axis + 1..].iter().product::<i64>(), sizes[axis]);
        places.iter().map(move |place| (place / stride % size) as f64)
    };
    node.table(
        "",
        DType::I64,
        &[sizes.len() as i64, places.len() as i64],
        (0..sizes.len()).flat_map(along),
    )
}

pub fn gather_nd(node: &mut Node) -> Result<Value> {
    let (x, positions) = (node.input(0)?, node.index_input(1)?);
    let batch = usize::try_from(node.int("batch_dims")?.unwrap_or(0)).unwrap_or(usize::MAX);
    ensure!(batch < positions.rank().min(x.rank()), "batch_dims must be less than both ranks");
    let outer = positions.rank() - 1;
    let depth = positions.fixed(outer)? as usize;
    ensure!(
        batch + depth <= x.rank() && positions.sizes()[..batch] == x.sizes()[..batch],
        "indices of shape {:?} do not fit data of shape {:?}",
        positions.sizes(),
        x.sizes()
    );
    let shape = [&positions.shape[..outer], &x.shape[batch + depth..]].concat();
    let mut subscripts = plain(shape.len());
    let chosen = (0..depth).map(|n| subscript(node, &positions, 0, Some(n), &x.shape[batch + n]));
    subscripts.splice(batch..outer, chosen.collect::<Result<Vec<_>>>()?);
    node.map("", &shape, |_| x.lookup(subscripts))
}

fn plain(rank: usize) -> Vec<Subscript> {
    subscripts(&Index::axes(rank))
}

/// The subscript that `positions` gives into an axis of `size`, when it is read along the stage's
/// axes from `first_axis` on. With a `component`, its last axis is read there instead.
fn subscript(
    node: &mut Node,
    positions: &Value,
    first_axis: usize,
    component: Option<usize>,
    size: &Extent,
) -> Result<Subscript> {
    let rank = positions.rank() - usize::from(component.is_some());
    let mut at: Vec<_> = (first_axis..first_axis + rank).map(Index::axis).collect();
    if let Some(array) = node.builder.peek(positions)?.filter(|_| !size.is_dynamic()) {
        let values = known_positions(&array, component, size.get())?;
        if let Some(index) = affine_fit(&values, &positions.sizes()[..rank], &at) {
            return Ok(index.into());
        }
    }
    at.extend(component.map(|n| Index::from(n as i64)));
    Ok(positions.at(&at).looked_up())
}

pub fn known_positions(array: &Array, component: Option<usize>, size: i64) -> Result<Vec<i64>> {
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
        index = index + axis.clone() * slope;
        block = end;
    }
    Some(index)
}
