//! Operators that add elements around a tensor, or take some away.

use raddle_ir::limits::MAX_ELEMENTS;
use raddle_ir::{Condition, Expr, Extent, Index};

use crate::onnx::expression::by_position;
use crate::onnx::node::{Node, required};
use crate::onnx::problem::{Result, checked, ensure};
use crate::onnx::value::{Value, check_shape, replaced, resolve_axes};

pub fn pad(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let mode = node.choice("mode", &["constant", "edge", "reflect", "wrap"])?;
    let amounts = required("pads", node.operand_ints(1, "pads")?)?;
    let axes = node.operand_ints(3, "axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    ensure!(amounts.len() == 2 * axes.len(), "pads {amounts:?} do not fit {} axes", axes.len());
    let mut margins = vec![(0, 0); x.rank()];
    for (n, axis) in resolve_axes(&axes, x.rank())?.into_iter().enumerate() {
        margins[axis] = (amounts[n], amounts[axes.len() + n]);
    }
    let stated = Expr::number(x.dtype, node.float_or("value", 0.0)?);
    let fill = node.optional_scalar(2, x.dtype)?.unwrap_or(stated);
    let (shape, body) = padded(&x, &margins, fill.clone())?;
    if mode == "constant" {
        return node.map("", &shape, |_| body);
    }
    check_shape(&shape)?;
    let crops: Vec<_> =
        margins.iter().map(|&(before, after)| (before.min(0), after.min(0))).collect();
    let (cropped, body) = padded(&x, &crops, fill)?;
    let mut x = node.map("crop", &cropped, |_| body)?;
    for axis in (0..shape.len()).filter(|&axis| margins[axis].0.max(margins[axis].1) > 0) {
        let size = x.fixed(axis)?;
        ensure!(size > 0, "an empty axis has no elements to repeat");
        let mut left = [margins[axis].0.max(0), margins[axis].1.max(0)];
        // Margins longer than the axis take several rounds, each of whole periods.
        while left != [0, 0] {
            let length = x.size(axis);
            let most = match mode {
                "wrap" => length / size * size,
                "reflect" if size > 1 => (length - 1) / (size - 1) * (size - 1),
                _ => i64::MAX,
            };
            let [before, after] = left.map(|margin| margin.min(most));
            left = [left[0] - before, left[1] - after];
            x =
                node.map("", &replaced(&x.shape, axis, (before + length + after).into()), |at| {
                    let index = at[axis].clone() - before;
                    let [early, late] = match mode {
                        "wrap" => [index.clone() + most, index.clone() - most],
                        "reflect" if size > 1 => {
                            [-index.clone(), -index.clone() + 2 * (length - 1)]
                        }
                        _ => [0.into(), (length - 1).into()],
                    };
                    let pieces = [
                        (before, early),
                        (before + length, index),
                        (before + length + after, late),
                    ];
                    let pieces =
                        pieces.map(|(end, index)| (end.into(), x.at(&replaced(at, axis, index))));
                    by_position(
                        &at[axis],
                        &pieces[usize::from(before == 0)..2 + usize::from(after > 0)],
                    )
                })?;
        }
    }
    Ok(x)
}

pub fn center_crop_pad(node: &mut Node) -> Result<Value> {
    let (x, wanted) = (node.input(0)?, node.extents(1)?);
    let axes = node.ints("axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    ensure!(wanted.len() == axes.len(), "the shape does not fit {} axes", axes.len());
    let mut margins = vec![(0, 0); x.rank()];
    for (axis, size) in resolve_axes(&axes, x.rank())?.into_iter().zip(wanted) {
        let growth = size.get().saturating_sub(x.size(axis));
        margins[axis] = (growth / 2, growth - growth / 2);
    }
    let (shape, body) = padded(&x, &margins, Expr::number(x.dtype, 0.0))?;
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
        inside.extend((before > 0).then(|| Condition(index.clone())));
        inside.extend((after > 0).then(|| Condition::less(index.clone(), x.shape[axis].index())));
        indices.push(index);
    }
    Ok((
        shape,
        if x.sizes().contains(&0) { fill } else { Expr::when(inside, x.at(&indices), fill) },
    ))
}
