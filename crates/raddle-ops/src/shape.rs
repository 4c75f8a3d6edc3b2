//! The rules of shapes: their limits, their axes, and broadcasting.

use raddle_ir::limits::{MAX_AXES, MAX_DYNAMIC_ELEMENTS, MAX_ELEMENTS};
use raddle_ir::{Extent, Index};

use crate::error::{Error, Result};

pub fn sizes(shape: &[Extent]) -> Vec<i64> {
    shape.iter().map(Extent::get).collect()
}

pub fn extents(sizes: &[i64]) -> Vec<Extent> {
    shape![sizes]
}

/// Refuses a dynamic size.
pub fn fixed(extent: &Extent) -> Result<i64> {
    match extent.is_dynamic() {
        true => Err(Error::NeedsFixedSize { size: extent.clone(), only: None }),
        false => Ok(extent.get()),
    }
}

pub fn all_fixed(shape: &[Extent]) -> Result<Vec<i64>> {
    shape.iter().map(fixed).collect()
}

fn unequal(a: &Extent, b: &Extent, may_stretch: bool, refusal: Error) -> Error {
    match a.is_dynamic() || b.is_dynamic() {
        true => Error::MayBeEqual {
            extents: [a.clone(), b.clone()].into(),
            may_stretch,
            refusal: refusal.into(),
        },
        false => refusal,
    }
}

pub fn require_equal(a: &[Extent], b: &[Extent], refusal: impl FnOnce() -> Error) -> Result<()> {
    match a.iter().zip(b).find(|(a, b)| !a.equals(b)) {
        _ if a.len() != b.len() => Err(refusal()),
        Some((a, b)) => Err(unequal(a, b, false, refusal())),
        None => Ok(()),
    }
}

pub(crate) fn shown(shape: &[Extent]) -> String {
    format!("[{}]", Vec::from_iter(shape.iter().map(Extent::show_value)).join(", "))
}

/// The result of checked arithmetic on sizes.
pub fn checked<T>(result: Option<T>) -> Result<T> {
    result.ok_or_else(|| error!(Limit, "a size overflows 64 bits"))
}

pub fn product(shape: &[Extent]) -> Result<Extent> {
    checked(shape.iter().try_fold(Extent::from(1), |product, next| product.checked_mul(next)))
}

/// How many of `start`, `start + step`, ... come before `end`.
pub(crate) fn steps_between(start: &Extent, end: &Extent, step: i64) -> Result<Extent> {
    let distance = checked(if step > 0 { end.checked_sub(start) } else { start.checked_sub(end) })?;
    if distance.get() <= 0 {
        return Ok(0.into());
    }
    let step = Extent::from(step.saturating_abs());
    let whole_steps = distance.checked_sub(&1.into()).and_then(|last| last.checked_div(&step));
    checked(whole_steps.and_then(|count| count.checked_add(&1.into())))
}

/// Refuses a shape past the limits. Index arithmetic over one within them cannot overflow.
pub fn check_limits(shape: &[Extent]) -> Result<()> {
    let limit =
        if shape.iter().any(Extent::is_dynamic) { MAX_DYNAMIC_ELEMENTS } else { MAX_ELEMENTS };
    let (rank, sizes, most) = (shape.len(), sizes(shape), limit.ilog2());
    ensure!(rank <= MAX_AXES, Limit, "a rank of {rank} is past the limit of {MAX_AXES}");
    ensure!(sizes.iter().all(|&size| size >= 0), "shape {sizes:?} has a negative size");
    let count = sizes.iter().fold(1i64, |count, &size| count.saturating_mul(size.max(1)));
    let fits = count <= limit;
    ensure!(fits, Limit, "shape {sizes:?} is too large: the limit is 2^{most} elements");
    Ok(())
}

/// The position of an axis that may be counted from the end.
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let count = rank as i64;
    ensure!((-count..count).contains(&axis), "axis {axis} does not exist at rank {rank}");
    Ok(axis.rem_euclid(count) as usize)
}

pub fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut resolved = Vec::new();
    for &axis in axes {
        let position = resolve_axis(axis, rank)?;
        ensure!(!resolved.contains(&position), "axis {axis} is listed twice");
        resolved.push(position);
    }
    Ok(resolved)
}

/// NumPy's rule: shapes are aligned at their ends, and a size of 1 stretches.
pub fn broadcast_shape<'a>(
    shapes: impl IntoIterator<Item = &'a [Extent]> + Clone,
) -> Result<Vec<Extent>> {
    let one = Extent::from(1);
    let rank = shapes.clone().into_iter().map(<[_]>::len).max().unwrap_or(0);
    let mut result = vec![one.clone(); rank];
    for shape in shapes.clone() {
        for (merged, extent) in result[rank - shape.len()..].iter_mut().zip(shape) {
            if *merged == one || (merged.equals(&one) && !extent.equals(&one)) {
                *merged = extent.clone();
            } else if !extent.equals(&one) && !extent.equals(merged) {
                let all: Vec<_> = shapes.into_iter().map(shown).collect();
                let refusal = error!("shapes {} do not broadcast", all.join(" and "));
                return Err(unequal(merged, extent, true, refusal));
            }
        }
    }
    Ok(result)
}

/// Where, in a tensor of shape `from`, the element at `indices` of its broadcast to `to` lies.
pub(crate) fn broadcast_indices(from: &[Extent], to: &[Extent], indices: &[Index]) -> Vec<Index> {
    let aligned = to.iter().zip(indices).skip(to.len() - from.len());
    let index = |(own, (extent, index)): (&Extent, (&Extent, &Index))| {
        if own.equals(extent) { index.clone() } else { Index::from(0) }
    };
    from.iter().zip(aligned).map(index).collect()
}
