//! Operators that cut, join and repeat tensors.

use raddle_ir::builder::piecewise;
use raddle_ir::{Extent, Graph, Index};

use crate::lists::replaced;
use crate::shape::{all_fixed, are_equal, broadcast_shape, checked, sizes, steps_between};
use crate::symbolic::{is_at_most, ordered};
use crate::{Builder, Result, Value};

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
    let index = |axis: usize| match counts[axis] {
        1 => Ok(Index::axis(axis)),
        _ => x.fixed_size(axis).map(|size| Index::axis(axis) % size.max(1)),
    };
    let indices = (0..rank).map(index).collect::<Result<Vec<_>>>()?;
    b.map("", &shape, |_| x.at(&indices))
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
        let start = slice_bound(&b.graph, &start, size, [&0.into(), most])?;
        let end = slice_bound(&b.graph, &end, size, [&least_end.into(), most])?;
        shape[axis] = steps_between(&start, &end, step)?;
        let step = if shape[axis].get() > 1 { step } else { 1 };
        indices[axis] = Index::axis(axis) * step + start.index();
    }
    b.map("", &shape, |_| x.at(&indices))
}

fn slice_bound(graph: &Graph, bound: &Extent, size: &Extent, ends: [&Extent; 2]) -> Result<Extent> {
    // Bounds are often the extremes of `i64`, which no dynamic size can be added to.
    let bound = match bound.is_dynamic() || bound.get() >= -size.get() {
        true if is_at_most(graph, bound, &(-1).into())? => checked(bound.checked_add(size))?,
        true => bound.clone(),
        false => (-1).into(),
    };
    let [_, raised] = ordered(graph, &bound, ends[0])?;
    let [lowered, _] = ordered(graph, &raised, ends[1])?;
    Ok(lowered)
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
    let (total, lengths) = (x.fixed_size(axis)?, all_fixed(&parts)?);
    let sum: i128 = lengths.iter().map(|&length| i128::from(length)).sum();
    let fits = lengths.len() == count && lengths.iter().all(|&n| n >= 0) && sum == total.into();
    ensure!(fits, "a size of {total} cannot be split into {count} parts of sizes {lengths:?}");
    let mut end = 0;
    let piece = |(position, part): (usize, Extent)| {
        let index = Index::axis(axis) + end;
        end += part.get();
        let shape = replaced(&x.shape, axis, part);
        b.map(&format!("part{position}"), &shape, |at| x.at_except(at, axis, index))
    };
    parts.into_iter().enumerate().map(piece).collect()
}

pub fn concat(b: &mut Builder, role: &str, inputs: &[Value], axis: usize) -> Result<Value> {
    let (first, mut total, mut pieces) = (&inputs[0], Extent::from(0), Vec::new());
    for x in inputs {
        ensure!(
            x.rank() == first.rank()
                && axis < x.rank()
                && are_equal(&replaced(&x.shape, axis, first.shape[axis].clone()), &first.shape),
            "shapes {:?} and {:?} cannot be joined along axis {axis}",
            first.sizes(),
            x.sizes()
        );
        let element = x.at_except(&Index::axes(x.rank()), axis, Index::axis(axis) - total.index());
        total = checked(total.checked_add(&x.shape[axis]))?;
        pieces.extend((x.size(axis) > 0).then(|| (total.index(), element)));
    }
    b.map(role, &replaced(&first.shape, axis, total), |at| {
        if pieces.is_empty() { first.at(at) } else { piecewise(&at[axis], &pieces) }
    })
}
