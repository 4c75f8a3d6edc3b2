//! Operators that cut, join and repeat tensors.

use raddle_ir::builder::piecewise;
use raddle_ir::{Extent, Index, Subscript};

use crate::lists::replaced;
use crate::shape::{broadcast_shape, checked, require_equal, shown, sizes, steps_between};
use crate::{Builder, Result, Value};

/// More parts are joined in groups, since the time to compile one stage grows faster than its parts.
const MAX_JOINED: usize = 48;

/// Broadcasts `x` together with `shape`.
pub fn expand(b: &mut Builder, x: &Value, shape: &[Extent]) -> Result<Value> {
    let shape = broadcast_shape([&x.shape, shape])?;
    b.map("", &shape, |at| x.broadcast(&shape, at))
}

pub fn tile(b: &mut Builder, x: &Value, repeats: &[Extent]) -> Result<Value> {
    let (counts, rank) = (sizes(repeats), x.rank());
    ensure!(counts.len() == rank, "repeats {counts:?} do not fit rank {rank}");
    let shape = x.shape.iter().zip(repeats).map(|(extent, count)| extent.checked_mul(count));
    let shape: Vec<_> = checked(shape.collect())?;
    let index = |axis: usize| match &x.shape[axis] {
        _ if repeats[axis].equals(&1.into()) => Index::axis(axis).into(),
        own if own.is_dynamic() => {
            Index::axis(axis).to_expr().remainder(own.index().to_expr()).checked()
        }
        own => Subscript::from(Index::axis(axis) % own.get().max(1)),
    };
    b.map("", &shape, |_| x.lookup((0..rank).map(index).collect()))
}

/// Python's `start:end:step` along one axis.
pub struct Slice {
    pub axis: usize,
    pub start: Extent,
    pub end: Extent,
    pub step: i64,
}

pub fn slice(b: &mut Builder, x: &Value, slices: impl IntoIterator<Item = Slice>) -> Result<Value> {
    let (mut shape, mut indices) = (x.shape.clone(), Index::axes(x.rank()));
    for Slice { axis, start, end, step } in slices {
        ensure!(step != 0, "a step is zero");
        let size = &x.shape[axis];
        let last = checked(size.checked_sub(&1.into()))?;
        let (least_end, most) = if step > 0 { (0, size) } else { (-1, &last) };
        let start = slice_bound(b, &start, size, [&0.into(), most])?;
        let end = slice_bound(b, &end, size, [&least_end.into(), most])?;
        let end = b.extreme(&end, &start, step > 0)?;
        shape[axis] = steps_between(&start, &end, step)?;
        let step = if shape[axis].get() > 1 { step } else { 1 };
        indices[axis] = Index::axis(axis) * step + start.index();
    }
    b.map("", &shape, |_| x.at(&indices))
}

fn slice_bound(
    b: &mut Builder,
    bound: &Extent,
    size: &Extent,
    ends: [&Extent; 2],
) -> Result<Extent> {
    // Bounds are often the extremes of `i64`, which no dynamic size can be added to.
    let bound = match bound.is_dynamic() || bound.get() >= -size.get() {
        true if b.is_at_most(bound, &(-1).into())? => checked(bound.checked_add(size))?,
        true => bound.clone(),
        false => (-1).into(),
    };
    let raised = b.extreme(&bound, ends[0], true)?;
    // A stream starts within a table of positions, however short that is.
    if !b.state_inputs.is_empty() && !size.is_dynamic() {
        b.assume_at_most(&raised, ends[1]).ok();
    }
    b.extreme(&raised, ends[1], false)
}

/// The sizes of `count` equal parts. If the last may be shorter, it is what the others leave.
pub fn equal_parts(total: &Extent, count: i64, last_may_be_short: bool) -> Result<Vec<Extent>> {
    let part = steps_between(&0.into(), total, count)?;
    let rest = checked(part.checked_mul(&(1 - count).into()).and_then(|n| total.checked_add(&n)))?;
    Ok(shape![vec![&part; count as usize - 1], if last_may_be_short { &rest } else { &part }])
}

/// Cuts `axis` into `count` parts of these sizes.
pub fn split(
    b: &mut Builder,
    x: &Value,
    axis: usize,
    count: usize,
    parts: Vec<Extent>,
) -> Result<Vec<Value>> {
    let refusal = || {
        let (total, parts) = (x.shape[axis].show_value(), shown(&parts));
        error!("a size of {total} cannot be split into {count} parts of sizes {parts}")
    };
    let sum = parts.iter().try_fold(Extent::from(0), |all, own| all.checked_add(own));
    let fits = parts.len() == count && parts.iter().all(|own| own.get() >= 0);
    if !b.assume_equal(&x.shape[axis], &sum.filter(|_| fits).ok_or_else(refusal)?) {
        return Err(refusal());
    }
    let mut end = Index::default();
    let piece = |(position, part): (usize, Extent)| {
        let index = Index::axis(axis) + &end;
        end = &end + part.index();
        let shape = replaced(&x.shape, axis, part);
        b.map(&format!("part{position}"), &shape, |at| x.at_except(at, axis, index))
    };
    parts.into_iter().enumerate().map(piece).collect()
}

pub fn concat(b: &mut Builder, role: &str, inputs: &[Value], axis: usize) -> Result<Value> {
    if inputs.len() > MAX_JOINED {
        let groups = inputs.chunks(MAX_JOINED).map(|group| concat(b, "group", group, axis));
        let groups = groups.collect::<Result<Vec<_>>>()?;
        return concat(b, role, &groups, axis);
    }
    let (first, mut total, mut pieces) = (&inputs[0], Extent::from(0), Vec::new());
    for x in inputs {
        let refusal = || {
            let [first, x] = [first, x].map(|own| shown(&own.shape));
            error!("shapes {first} and {x} cannot be joined along axis {axis}")
        };
        (x.rank() == first.rank() && axis < x.rank()).then_some(()).ok_or_else(refusal)?;
        require_equal(&replaced(&x.shape, axis, first.shape[axis].clone()), &first.shape, refusal)?;
        let element = x.at_except(&Index::axes(x.rank()), axis, Index::axis(axis) - total.index());
        total = checked(total.checked_add(&x.shape[axis]))?;
        pieces.extend((x.size(axis) > 0).then(|| (total.index(), element)));
    }
    b.map(role, &replaced(&first.shape, axis, total), |at| {
        if pieces.is_empty() { first.at(at) } else { piecewise(&at[axis], &pieces) }
    })
}
