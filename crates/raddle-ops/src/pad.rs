//! Operators that add elements around a tensor, or take some away.

use raddle_ir::builder::piecewise;
use raddle_ir::limits::MAX_ELEMENTS;
use raddle_ir::{Condition, Expr, Extent, Index};

use crate::lists::replaced;
use crate::shape::{check_limits, checked, fixed};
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
    margins: &[[Extent; 2]],
    mode: PadMode,
    fill: Expr,
) -> Result<Value> {
    let (shape, body) = padded(x, margins, fill.clone())?;
    if mode == PadMode::Constant {
        return b.map("", &shape, |_| body);
    }
    check_limits(&shape)?;
    let margins = margins.iter().map(|[early, late]| Ok([fixed(early)?, fixed(late)?]));
    let margins = margins.collect::<Result<Vec<_>>>()?;
    let crops = Vec::from_iter(margins.iter().map(|both| both.map(|margin| margin.min(0).into())));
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
    let size = x.shape[axis].clone();
    let reach = match mode {
        PadMode::Wrap => left[0].max(left[1]),
        PadMode::Reflect => left[0].max(left[1]) + 1,
        _ => 1,
    };
    ensure!(b.is_at_most(&1.into(), &size)?, "an empty axis has no elements to repeat");
    let is_long = size.is_dynamic() && b.is_at_most(&reach.into(), &size)?;
    let mirrors = mode == PadMode::Reflect && (is_long || fixed(&size)? > 1);
    while left != [0, 0] {
        let length = x.shape[axis].clone();
        let most = match mode {
            _ if is_long => length.index(),
            PadMode::Wrap => (length.get() / fixed(&size)? * size.get()).into(),
            _ if mirrors => ((length.get() - 1) / (size.get() - 1) * (size.get() - 1)).into(),
            _ => i64::MAX.into(),
        };
        let [before, after] = left.map(|margin| margin.min(most.as_constant().unwrap_or(margin)));
        left = [left[0] - before, left[1] - after];
        let total = checked(length.checked_add(&(before + after).into()))?;
        let (index, length) = (Index::axis(axis) - before, length.index());
        let [early, late] = match mode {
            PadMode::Wrap => [&index + &most, &index - &most],
            _ if mirrors => [-&index, -&index + (&length - 1) * 2],
            _ => [0.into(), &length - 1],
        };
        x = b.map("", &replaced(&x.shape, axis, &total), |at| {
            let pieces = [(before.into(), early), (length + before, index), (total.index(), late)];
            let pieces = pieces.map(|(end, index)| (end, x.at_except(at, axis, index)));
            piecewise(&at[axis], &pieces[usize::from(before == 0)..2 + usize::from(after > 0)])
        })?;
    }
    Ok(x)
}

/// The shape and the body of a stage that is `x` with `fill` in its margins.
pub fn padded(x: &Value, margins: &[[Extent; 2]], fill: Expr) -> Result<(Vec<Extent>, Expr)> {
    let (mut shape, mut indices, mut inside) = (Vec::new(), Vec::new(), Vec::new());
    for (axis, [before, after]) in margins.iter().enumerate() {
        let fits =
            [before, after].iter().all(|n| (-MAX_ELEMENTS..=MAX_ELEMENTS).contains(&n.get()));
        ensure!(fits, Limit, "the padding is too large");
        shape.push(checked(
            before.checked_add(after).and_then(|both| x.shape[axis].checked_add(&both)),
        )?);
        let index = Index::axis(axis) - before.index();
        inside.extend((before.get() > 0).then(|| Condition(index.clone())));
        inside.extend((after.get() > 0).then(|| Condition::less(&index, x.shape[axis].index())));
        indices.push(index);
    }
    let is_empty = x.sizes().contains(&0);
    Ok((shape, if is_empty { fill } else { Expr::when(inside, x.at(&indices), fill) }))
}
