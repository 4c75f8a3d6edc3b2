//! Operators that add elements around a tensor, or take some away.

use raddle_ir::builder::piecewise;
use raddle_ir::limits::MAX_ELEMENTS;
use raddle_ir::{Condition, Expr, Extent, Index};

use crate::lists::replaced;
use crate::shape::{check_limits, checked};
use crate::{Builder, Result, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PadMode {
    Constant,
    Edge,
    /// Mirrored about the last element, which is not repeated.
    Reflect,
    Wrap,
}

/// Adds elements before and after each axis. A negative margin crops.
pub fn pad(
    b: &mut Builder,
    x: &Value,
    margins: &[[i64; 2]],
    mode: PadMode,
    fill: Expr,
) -> Result<Value> {
    let (shape, body) = padded(x, margins, fill.clone())?;
    if mode == PadMode::Constant {
        return b.map("", &shape, |_| body);
    }
    check_limits(&shape)?;
    let crops = Vec::from_iter(margins.iter().map(|both| both.map(|margin| margin.min(0))));
    let (cropped, body) = padded(x, &crops, fill)?;
    let mut x = b.map("crop", &cropped, |_| body)?;
    for (axis, both) in margins.iter().enumerate().filter(|(_, [early, late])| *early.max(late) > 0)
    {
        x = repeat_along(b, x, axis, both.map(|margin| margin.max(0)), mode)?;
    }
    Ok(x)
}

/// Margins longer than the axis take several rounds, each of whole periods.
fn repeat_along(
    b: &mut Builder,
    mut x: Value,
    axis: usize,
    mut left: [i64; 2],
    mode: PadMode,
) -> Result<Value> {
    let size = x.fixed_size(axis)?;
    ensure!(size > 0, "an empty axis has no elements to repeat");
    while left != [0, 0] {
        let length = x.size(axis);
        let most = match mode {
            PadMode::Wrap => length / size * size,
            PadMode::Reflect if size > 1 => (length - 1) / (size - 1) * (size - 1),
            _ => i64::MAX,
        };
        let [before, after] = left.map(|margin| margin.min(most));
        left = [left[0] - before, left[1] - after];
        let (index, total) = (Index::axis(axis) - before, before + length + after);
        let [early, late] = match mode {
            PadMode::Wrap => [&index + most, &index - most],
            PadMode::Reflect if size > 1 => [-&index, -&index + 2 * (length - 1)],
            _ => [0.into(), (length - 1).into()],
        };
        x = b.map("", &replaced(&x.shape, axis, total), |at| {
            let pieces = [(before, early), (before + length, index), (total, late)];
            let pieces = pieces.map(|(end, index)| (end.into(), x.at_except(at, axis, index)));
            piecewise(&at[axis], &pieces[usize::from(before == 0)..2 + usize::from(after > 0)])
        })?;
    }
    Ok(x)
}

/// The shape and the body of a stage that is `x` with `fill` in its margins.
pub fn padded(x: &Value, margins: &[[i64; 2]], fill: Expr) -> Result<(Vec<Extent>, Expr)> {
    let (mut shape, mut indices, mut inside) = (Vec::new(), Vec::new(), Vec::new());
    for (axis, &[before, after]) in margins.iter().enumerate() {
        let fits = [before, after].iter().all(|n| (-MAX_ELEMENTS..=MAX_ELEMENTS).contains(n));
        ensure!(fits, Limit, "the padding is too large");
        shape.push(checked(x.shape[axis].checked_add(&(before + after).into()))?);
        let index = Index::axis(axis) - before;
        inside.extend((before > 0).then(|| Condition(index.clone())));
        inside.extend((after > 0).then(|| Condition::less(&index, x.shape[axis].index())));
        indices.push(index);
    }
    let is_empty = x.sizes().contains(&0);
    Ok((shape, if is_empty { fill } else { Expr::when(inside, x.at(&indices), fill) }))
}
