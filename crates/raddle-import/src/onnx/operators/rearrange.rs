//! Operators that cut, join, repeat and pad tensors.

use raddle_ir::limits::MAX_ELEMENTS;
use raddle_ir::{Condition, Expr, Extent, Index};

use super::generate::steps_between;
use crate::onnx::node::{Node, required};
use crate::onnx::problem::{Result, checked, ensure};
use crate::onnx::value::{Value, broadcast_shape, replaced, resolve_axes, sizes};

/// A longer chain of choices is halved, to stay within the limit on an expression's depth.
const LONGEST_CHAIN: usize = 32;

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
        1 => Index::axis(axis),
        _ => Index::axis(axis) % x.size(axis).max(1),
    };
    node.map("", &shape, |_| x.at(&(0..x.rank()).map(index).collect::<Vec<_>>()))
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
        let start = slice_bound(&starts[n], size, 0, most)?;
        let end = slice_bound(&ends[n], size, least_end, most)?;
        shape[axis] = steps_between(&start, &end, step)?;
        let step = if shape[axis].get() > 1 { step } else { 1 };
        indices[axis] = Index::axis(axis) * step + start.get();
    }
    node.map("", &shape, |_| x.at(&indices))
}

fn slice_bound(bound: &Extent, size: &Extent, least: i64, most: &Extent) -> Result<Extent> {
    let bound = if bound.get() < 0 { checked(bound.checked_add(size))? } else { bound.clone() };
    let bound = if bound.get() < least { least.into() } else { bound };
    Ok(if bound.get() > most.get() { most.clone() } else { bound })
}

pub fn split(node: &mut Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let axis = x.axis(node.int("axis")?.unwrap_or(0))?;
    let (total, count) = (&x.shape[axis], node.output_count() as i64);
    let stated = node.int("num_outputs")?;
    ensure!(count > 0 && stated.is_none_or(|n| n == count), "num_outputs does not fit its outputs");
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
    let first = &inputs[0];
    let axis = first.axis(required("axis", node.int("axis")?)?)?;
    let mut total = Extent::from(0);
    let mut pieces = Vec::new();
    for x in &inputs {
        ensure!(
            x.rank() == first.rank()
                && replaced(&x.sizes(), axis, first.size(axis)) == first.sizes(),
            "shapes {:?} and {:?} cannot be joined along axis {axis}",
            first.sizes(),
            x.sizes()
        );
        let indices = replaced(&Index::axes(x.rank()), axis, Index::axis(axis) - total.get());
        total = checked(total.checked_add(&x.shape[axis]))?;
        pieces.extend((x.size(axis) > 0).then(|| (total.get(), x.at(&indices))));
    }
    let shape = replaced(&first.shape, axis, total);
    node.map(
        "",
        &shape,
        |at| if pieces.is_empty() { first.at(at) } else { choose(&at[axis], &pieces) },
    )
}

/// The first of `pieces` whose end lies beyond `index`.
fn choose(index: &Index, pieces: &[(i64, Expr)]) -> Expr {
    if let [(_, only)] = pieces {
        return only.clone();
    }
    let count = if pieces.len() > LONGEST_CHAIN { pieces.len() / 2 } else { 1 };
    let (before, after) = pieces.split_at(count);
    let within = Condition::less(index.clone(), before[count - 1].0);
    Expr::when(vec![within], choose(index, before), choose(index, after))
}

pub fn pad(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    node.choice("mode", &["constant"])?;
    let amounts = required("pads", node.operand_ints(1, "pads")?)?;
    let axes = node.operand_ints(3, "axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    ensure!(amounts.len() == 2 * axes.len(), "pads {amounts:?} do not fit {} axes", axes.len());
    let mut margins = vec![(0, 0); x.rank()];
    for (n, axis) in resolve_axes(&axes, x.rank())?.into_iter().enumerate() {
        margins[axis] = (amounts[n], amounts[axes.len() + n]);
    }
    let stated = Expr::number(x.dtype, node.float("value")?.unwrap_or(0.0));
    let fill = node.optional_scalar(2, x.dtype)?.unwrap_or(stated);
    let (shape, body) = padded(&x, &margins, fill)?;
    node.map("", &shape, |_| body)
}

/// The shape and the elements of `x` with `fill` before and after each axis. A negative margin
/// crops.
pub fn padded(x: &Value, margins: &[(i64, i64)], fill: Expr) -> Result<(Vec<Extent>, Expr)> {
    let (mut shape, mut indices, mut inside) = (Vec::new(), Vec::new(), Vec::new());
    for (axis, &(before, after)) in margins.iter().enumerate() {
        let allowed = -MAX_ELEMENTS..=MAX_ELEMENTS;
        ensure!(allowed.contains(&before) && allowed.contains(&after), "the padding is too large");
        shape.push(checked(x.shape[axis].checked_add(&(before + after).into()))?);
        let index = Index::axis(axis) - before;
        let [past_start, before_end] = Condition::within(&index, x.size(axis));
        inside.extend((before > 0).then_some(past_start));
        inside.extend((after > 0).then_some(before_end));
        indices.push(index);
    }
    Ok((
        shape,
        if x.sizes().contains(&0) { fill } else { Expr::when(inside, x.at(&indices), fill) },
    ))
}
