//! Operators that cut, join and repeat tensors.

use raddle_ir::{Extent, Graph, Index};

use super::generate::steps_between;
use crate::onnx::expression::by_position;
use crate::onnx::node::{Node, required};
use crate::onnx::problem::{Result, checked, ensure};
use crate::onnx::symbolic::{is_at_most, ordered};
use crate::onnx::value::{Value, are_equal, broadcast_shape, replaced, resolve_axes, sizes};

pub fn expand(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let shape = broadcast_shape([&x.shape[..], &node.extents(1)?])?;
    node.map("", &shape, |at| x.broadcast(&shape, at))
}

pub fn tile(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let repeats = node.extents(1)?;
    ensure!(
        repeats.len() == x.rank(),
        "repeats {:?} do not fit rank {}",
        sizes(&repeats),
        x.rank()
    );
    let shape = x.shape.iter().zip(&repeats).map(|(extent, count)| extent.checked_mul(count));
    let shape: Vec<_> = checked(shape.collect())?;
    let index = |axis: usize| match repeats[axis].get() {
        1 => Ok(Index::axis(axis)),
        _ => x.fixed(axis).map(|size| Index::axis(axis) % size.max(1)),
    };
    let indices = (0..x.rank()).map(index).collect::<Result<Vec<_>>>()?;
    node.map("", &shape, |_| x.at(&indices))
}

pub fn slice(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let starts = required("starts", node.operand_extents(1, "starts")?)?;
    let ends = required("ends", node.operand_extents(2, "ends")?)?;
    let count = starts.len();
    let axes = node.operand_ints(3, "axes")?.unwrap_or_else(|| (0..count as i64).collect());
    let steps = node.operand_ints(4, "steps")?.unwrap_or_else(|| vec![1; count]);
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [count; 3],
        "starts, ends, axes and steps differ in length"
    );
    let (mut shape, mut indices) = (x.shape.clone(), Index::axes(x.rank()));
    for (n, axis) in resolve_axes(&axes, x.rank())?.into_iter().enumerate() {
        let (size, step) = (&x.shape[axis], steps[n]);
        ensure!(step != 0, "a step is zero");
        let last = checked(size.checked_sub(&1.into()))?;
        let (least_end, most) = if step > 0 { (0, size) } else { (-1, &last) };
        let start = slice_bound(&node.builder.graph, &starts[n], size, 0, most)?;
        let end = slice_bound(&node.builder.graph, &ends[n], size, least_end, most)?;
        shape[axis] = steps_between(&start, &end, step)?;
        let step = if shape[axis].get() > 1 { step } else { 1 };
        indices[axis] = Index::axis(axis) * step + start.index();
    }
    node.map("", &shape, |_| x.at(&indices))
}

fn slice_bound(
    graph: &Graph,
    bound: &Extent,
    size: &Extent,
    least: i64,
    most: &Extent,
) -> Result<Extent> {
    // Bounds are often the extremes of `i64`, which no open size can be added to.
    let bound = match bound.is_dynamic() || bound.get() >= -size.get() {
        true if is_at_most(graph, bound, &(-1).into())? => checked(bound.checked_add(size))?,
        true => bound.clone(),
        false => (-1).into(),
    };
    let [_, raised] = ordered(graph, &bound, &least.into())?;
    let [lowered, _] = ordered(graph, &raised, most)?;
    Ok(lowered)
}

pub fn split(node: &mut Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let axis = node.axis(&x, 0)?;
    let (total, count) = (&x.shape[axis], node.output_count() as i64);
    let stated = x.fixed(axis).and(node.int("num_outputs"))?;
    ensure!(count > 0 && stated.is_none_or(|n| n == count), "num_outputs does not fit its outputs");
    node.takes_dynamic_shapes = false;
    let parts = match node.operand_extents(1, "split")? {
        Some(parts) => parts,
        None => {
            let part = steps_between(&0.into(), total, count)?;
            let mut parts = vec![part.clone(); count as usize];
            if stated.is_some() {
                let others = checked(part.checked_mul(&(count - 1).into()))?;
                parts[count as usize - 1] = checked(total.checked_sub(&others))?;
            }
            parts
        }
    };
    let lengths = sizes(&parts);
    ensure!(
        lengths.len() as i64 == count
            && lengths.iter().all(|&length| length >= 0)
            && lengths.iter().map(|&length| i128::from(length)).sum::<i128>() == total.get().into(),
        "a size of {} cannot be split into {count} parts of sizes {lengths:?}",
        total.get()
    );
    let mut start = 0;
    let piece = |(position, part): (usize, Extent)| {
        let indices = replaced(&Index::axes(x.rank()), axis, Index::axis(axis) + start);
        start += part.get();
        node.map(&format!("part{position}"), &replaced(&x.shape, axis, part), |_| x.at(&indices))
    };
    parts.into_iter().enumerate().map(piece).collect()
}

pub fn concat(node: &mut Node) -> Result<Value> {
    let inputs = node.all_inputs()?;
    let axis = inputs[0].axis(required("axis", node.int("axis")?)?)?;
    join(node, "", &inputs, axis)
}

pub fn join(node: &mut Node, role: &str, inputs: &[Value], axis: usize) -> Result<Value> {
    let first = &inputs[0];
    let mut total = Extent::from(0);
    let mut pieces = Vec::new();
    for x in inputs {
        ensure!(
            x.rank() == first.rank()
                && axis < x.rank()
                && are_equal(&replaced(&x.shape, axis, first.shape[axis].clone()), &first.shape),
            "shapes {:?} and {:?} cannot be joined along axis {axis}",
            first.sizes(),
            x.sizes()
        );
        let indices = replaced(&Index::axes(x.rank()), axis, Index::axis(axis) - total.index());
        total = checked(total.checked_add(&x.shape[axis]))?;
        pieces.extend((x.size(axis) > 0).then(|| (total.index(), x.at(&indices))));
    }
    let shape = replaced(&first.shape, axis, total);
    node.map(role, &shape, |at| {
        if pieces.is_empty() { first.at(at) } else { by_position(&at[axis], &pieces) }
    })
}
