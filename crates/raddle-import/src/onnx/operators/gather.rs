//! Operators that read at positions given by another tensor.

use raddle_ir::{Array, DType, Index, Subscript};

use crate::onnx::node::Node;
use crate::onnx::problem::{Result, ensure};
use crate::onnx::value::{Value, replaced};

pub fn gather(node: &mut Node) -> Result<Value> {
    let (x, positions) = (node.input(0)?, node.index_input(1)?);
    let axis = x.axis(node.int("axis")?.unwrap_or(0))?;
    let shape = [&x.shape[..axis], &positions.shape, &x.shape[axis + 1..]].concat();
    let mut subscripts = plain(shape.len());
    let taken = axis..axis + positions.rank();
    let chosen = subscript(node, &positions, taken.start, None, x.size(axis))?;
    subscripts.splice(taken, [chosen]);
    node.map("", &shape, |_| x.lookup(subscripts))
}

pub fn gather_elements(node: &mut Node) -> Result<Value> {
    let (x, positions) = (node.input(0)?, node.index_input(1)?);
    let axis = x.axis(node.int("axis")?.unwrap_or(0))?;
    ensure!(
        positions.rank() == x.rank()
            && (0..x.rank()).all(|other| other == axis || positions.size(other) <= x.size(other)),
        "indices of shape {:?} do not fit data of shape {:?}",
        positions.sizes(),
        x.sizes()
    );
    let chosen = subscript(node, &positions, 0, None, x.size(axis))?;
    node.map("", &positions.shape, |_| x.lookup(replaced(&plain(x.rank()), axis, chosen)))
}

pub fn gather_nd(node: &mut Node) -> Result<Value> {
    let (x, positions) = (node.input(0)?, node.index_input(1)?);
    let batch = usize::try_from(node.int("batch_dims")?.unwrap_or(0)).unwrap_or(usize::MAX);
    ensure!(batch < positions.rank().min(x.rank()), "batch_dims must be less than both ranks");
    let outer = positions.rank() - 1;
    let depth = positions.size(outer) as usize;
    ensure!(
        batch + depth <= x.rank() && positions.sizes()[..batch] == x.sizes()[..batch],
        "indices of shape {:?} do not fit data of shape {:?}",
        positions.sizes(),
        x.sizes()
    );
    let shape = [&positions.shape[..outer], &x.shape[batch + depth..]].concat();
    let mut subscripts = plain(shape.len());
    let chosen = (0..depth).map(|n| subscript(node, &positions, 0, Some(n), x.size(batch + n)));
    subscripts.splice(batch..outer, chosen.collect::<Result<Vec<_>>>()?);
    node.map("", &shape, |_| x.lookup(subscripts))
}

fn plain(rank: usize) -> Vec<Subscript> {
    Index::axes(rank).into_iter().map(Subscript::from).collect()
}

/// The subscript that `positions` gives into an axis of `size`, when it is read along the stage's
/// axes from `first_axis` on. With a `component`, its last axis is read there instead.
fn subscript(
    node: &mut Node,
    positions: &Value,
    first_axis: usize,
    component: Option<usize>,
    size: i64,
) -> Result<Subscript> {
    let rank = positions.rank() - usize::from(component.is_some());
    let mut at: Vec<_> = (first_axis..first_axis + rank).map(Index::axis).collect();
    if let Some(array) = node.builder.peek(positions)? {
        let values = known_positions(&array, component, size)?;
        if let Some(index) = affine_fit(&values, &positions.sizes()[..rank], &at) {
            return Ok(index.into());
        }
    }
    at.extend(component.map(|n| Index::from(n as i64)));
    Ok(Subscript::Lookup { position: positions.at(&at).cast(DType::I64), wraps: true })
}

fn known_positions(array: &Array, component: Option<usize>, size: i64) -> Result<Vec<i64>> {
    let stride = component.and(array.shape().last().copied()).unwrap_or(1);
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
