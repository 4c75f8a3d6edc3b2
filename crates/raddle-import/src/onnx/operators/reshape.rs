//! Operators that keep every element and change only its indices.

use raddle_ir::{Extent, Index, Ranges};

use crate::onnx::node::{Node, required};
use crate::onnx::problem::{Result, ensure, problem};
use crate::onnx::value::{Value, check_shape, product, resolve_axes, sizes};

fn reshaped(node: &mut Node, x: &Value, shape: &[Extent]) -> Result<Value> {
    let new_sizes = sizes(shape);
    let ranges = Ranges::of_axes(new_sizes.iter().map(|&size| size.max(1)));
    node.map("", shape, |at| {
        let indices = Index::flatten(at, &new_sizes).unflatten(&x.sizes());
        x.at(&indices.iter().map(|index| index.simplified(&ranges)).collect::<Vec<_>>())
    })
}

pub fn reshape(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let mut shape = node.extents(1)?;
    let asked = sizes(&shape);
    let mismatch = || problem!("shape {:?} cannot be reshaped to {asked:?}", x.sizes());
    let zero_copies = !node.flag("allowzero", false)?;
    let inferred = asked.iter().position(|&size| size == -1);
    for (axis, extent) in shape.iter_mut().enumerate() {
        if inferred == Some(axis) {
            *extent = 1.into();
        } else if extent.get() == 0 && zero_copies {
            *extent = x.shape.get(axis).ok_or_else(mismatch)?.clone();
        }
    }
    check_shape(&shape)?;
    let total = product(&x.shape)?;
    if let Some(axis) = inferred {
        shape[axis] = total.checked_div(&product(&shape)?).ok_or_else(mismatch)?;
    }
    if product(&shape)?.get() != total.get() {
        return Err(mismatch());
    }
    reshaped(node, &x, &shape)
}

pub fn flatten(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let axis = match node.int("axis")?.unwrap_or(1) {
        end if end == x.rank() as i64 => x.rank(),
        axis => x.axis(axis)?,
    };
    let (rows, columns) = x.shape.split_at(axis);
    reshaped(node, &x, &[product(rows)?, product(columns)?])
}

pub fn squeeze(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let removed = match node.operand_ints(1, "axes")? {
        Some(axes) => resolve_axes(&axes, x.rank())?,
        None => (0..x.rank()).filter(|&axis| x.size(axis) == 1).collect(),
    };
    for &axis in &removed {
        ensure!(x.size(axis) == 1, "axis {axis} of shape {:?} does not have size 1", x.sizes());
    }
    let kept: Vec<_> = (0..x.rank()).filter(|axis| !removed.contains(axis)).collect();
    rearranged(node, &x, &kept)
}

pub fn unsqueeze(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let axes = required("axes", node.operand_ints(1, "axes")?)?;
    let mut shape = vec![Extent::from(1); x.rank() + axes.len()];
    check_shape(&shape)?;
    let added = resolve_axes(&axes, shape.len())?;
    let kept: Vec<_> = (0..shape.len()).filter(|axis| !added.contains(axis)).collect();
    for (&axis, extent) in kept.iter().zip(&x.shape) {
        shape[axis] = extent.clone();
    }
    node.map("", &shape, |_| x.at(&kept.iter().map(|&axis| Index::axis(axis)).collect::<Vec<_>>()))
}

pub fn transpose(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let order = node.ints("perm")?.unwrap_or_else(|| (0..x.rank() as i64).rev().collect());
    ensure!(order.len() == x.rank(), "perm {order:?} does not fit rank {}", x.rank());
    rearranged(node, &x, &resolve_axes(&order, x.rank())?)
}

/// The stage whose axes are those of `x` in `order`. Those left out have size 1.
fn rearranged(node: &mut Node, x: &Value, order: &[usize]) -> Result<Value> {
    let shape: Vec<_> = order.iter().map(|&axis| x.shape[axis].clone()).collect();
    let mut indices = vec![Index::from(0); x.rank()];
    for (position, &axis) in order.iter().enumerate() {
        indices[axis] = Index::axis(position);
    }
    node.map("", &shape, |_| x.at(&indices))
}
