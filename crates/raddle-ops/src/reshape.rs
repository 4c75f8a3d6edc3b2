//! Operators that keep every element and change only its indices.

use raddle_ir::{Expr, Extent, Index, Ranges, Subscript};

use crate::shape::{check_limits, checked, product, require_equal, resolve_axes, shown, sizes};
use crate::symbolic::quotient;
use crate::{Builder, Result, Value};

/// A size of -1 is what the others leave. With `zero_copies`, a size of 0 is that of `x`.
pub fn reshape(b: &mut Builder, x: &Value, wanted: &[Extent], zero_copies: bool) -> Result<Value> {
    let mismatch = || error!("shape {} cannot be reshaped to {}", shown(&x.shape), shown(wanted));
    let inferred = wanted.iter().position(|size| size.equals(&(-1).into()));
    let mut shape = wanted.to_vec();
    for (axis, extent) in shape.iter_mut().enumerate() {
        if inferred == Some(axis) {
            *extent = 1.into();
        } else if zero_copies
            && !x.shape.get(axis).is_some_and(|own| own.equals(extent))
            && b.is_zero(extent)?
        {
            *extent = x.shape.get(axis).ok_or_else(mismatch)?.clone();
        }
    }
    check_limits(&shape)?;
    // Axes that both have are left out, so that the counts stay simple.
    let (mut old, mut new) = (x.shape.clone(), Vec::new());
    for extent in &shape {
        match old.iter().position(|own| own.is_dynamic() && own.equals(extent)) {
            Some(shared) => _ = old.remove(shared),
            None => new.push(extent.clone()),
        }
    }
    let (total, mut count) = (product(&old)?, product(&new)?);
    let is_alike = |own: &&Extent, other: &Extent| {
        own.is_dynamic() && other.is_dynamic() && b.example(&(own.index() - other.index())) == 0
    };
    let pair =
        new.iter().find_map(|other| Some([old.iter().find(|own| is_alike(own, other))?, other]));
    if let Some([own, other]) = pair.filter(|_| !total.equals(&count)) {
        require_equal(&shape![own], &shape![other], mismatch)?;
    }
    if let Some(axis) = inferred {
        shape[axis] = match quotient(&b.graph, &total, &count) {
            None if count.is_dynamic() => {
                b.compute_size(total.index().to_expr() / count.index().to_expr().max(1.0), &total)?
            }
            exact => exact.ok_or_else(mismatch)?,
        };
        count = checked(count.checked_mul(&shape[axis]))?;
    }
    match b.assume_equal(&count, &total) {
        true => reshaped(b, "", x, &shape),
        false => Err(mismatch()),
    }
}

/// `shape` must hold as many elements as `x` has.
pub fn reshaped(b: &mut Builder, role: &str, x: &Value, shape: &[Extent]) -> Result<Value> {
    let ranges = Ranges::of_axes(shape.iter().map(|extent| extent.get().max(1)));
    let (at, mut source) = (Index::axes(shape.len()), Vec::new());
    let mut start = (0, 0);
    // Dynamic axes are matched in the smallest groups that hold the same elements.
    for end in group_ends(&x.shape, shape)? {
        let (old, new) = (start.0..end.0, start.1..end.1);
        source.extend(regrouped(&x.shape[old], &shape[new.clone()], &at[new], &ranges));
        start = end;
    }
    b.map(role, shape, |_| x.lookup(source))
}

fn group_ends(old: &[Extent], new: &[Extent]) -> Result<Vec<(usize, usize)>> {
    let mut ends = Vec::new();
    for end in (1..old.len()).filter(|_| old.iter().any(Extent::is_dynamic)) {
        let count = product(&old[..end])?;
        let rest = product(&old[end..])?;
        let is =
            |part: &[Extent], wanted: &Extent| product(part).is_ok_and(|own| own.equals(wanted));
        let matches = |&other: &usize| is(&new[..other], &count) || is(&new[other..], &rest);
        let first = ends.last().map_or(0, |last: &(usize, usize)| last.1);
        ends.extend((first..=new.len()).find(matches).map(|other| (end, other)));
    }
    ends.push((old.len(), new.len()));
    Ok(ends)
}

/// Where in `old` the element at `at` of `new` lies.
fn regrouped(old: &[Extent], new: &[Extent], at: &[Index], ranges: &Ranges) -> Vec<Subscript> {
    let has_fixed_strides = |shape: &[Extent]| {
        !shape.iter().skip_while(|own| own.get() == 1).skip(1).any(Extent::is_dynamic)
    };
    if has_fixed_strides(old) && has_fixed_strides(new) {
        let indices = Index::flatten(at, &sizes(new)).unflatten(&sizes(old));
        return indices.iter().map(|index| index.simplified(ranges).into()).collect();
    }
    // No index divides by a dynamic size, so these are worked out as data.
    let size = |extent: &Extent| extent.index().to_expr();
    let append = |flat, (index, extent): (&Index, _)| flat * size(extent) + index.to_expr();
    let mut rest: Expr = at.iter().zip(new).fold(Expr::index(0.into()), append);
    let mut digits = Vec::new();
    for extent in old.iter().skip(1).rev() {
        digits.insert(0, rest.remainder(size(extent)).checked());
        rest = rest / size(extent);
    }
    [vec![rest.checked()], digits].concat()
}

/// Removes axes of size 1.
pub fn squeeze(b: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    for &axis in axes {
        let refusal = || error!("axis {axis} of shape {} does not have size 1", shown(&x.shape));
        require_equal(&x.shape[axis..=axis], &shape![1], refusal)?;
    }
    transpose(b, x, &Vec::from_iter((0..x.rank()).filter(|axis| !axes.contains(axis))))
}

/// Adds axes of size 1, at these positions of the result. Negative ones count from its end.
pub fn unsqueeze(b: &mut Builder, x: &Value, axes: &[i64]) -> Result<Value> {
    let mut shape = vec![Extent::from(1); x.rank() + axes.len()];
    check_limits(&shape)?;
    let added = resolve_axes(axes, shape.len())?;
    let kept: Vec<_> = (0..shape.len()).filter(|axis| !added.contains(axis)).collect();
    for (&axis, extent) in kept.iter().zip(&x.shape) {
        shape[axis] = extent.clone();
    }
    b.map("", &shape, |_| x.at(&Vec::from_iter(kept.into_iter().map(Index::axis))))
}

/// The result's axes are those of `x` in `order`. Any that are left out must have size 1.
pub fn transpose(b: &mut Builder, x: &Value, order: &[usize]) -> Result<Value> {
    let (shape, body) = transposed(x, order);
    b.map("", &shape, |_| body)
}

/// The shape and the body of the stage that [`transpose`] adds.
pub fn transposed(x: &Value, order: &[usize]) -> (Vec<Extent>, Expr) {
    let mut indices = vec![Index::from(0); x.rank()];
    order.iter().enumerate().for_each(|(position, &axis)| indices[axis] = Index::axis(position));
    (order.iter().map(|&axis| x.shape[axis].clone()).collect(), x.at(&indices))
}

/// How square blocks of pixels lie among the channels of an image.
pub struct PixelBlocks {
    /// The length of a side.
    pub size: i64,
    /// Whether the pixels of a block are neighbours among the channels.
    pub are_innermost: bool,
}

impl PixelBlocks {
    pub fn depth_to_space(&self, b: &mut Builder, x: &Value) -> Result<Value> {
        let (block, [_, _, height, width]) = (self.size, x.extents()?);
        let depth = x.fixed_size(1)? / (block * block);
        let (middle, order) = match self.are_innermost {
            true => ([depth, block, block], [0, 1, 4, 2, 5, 3]),
            false => ([block, block, depth], [0, 3, 4, 1, 5, 2]),
        };
        let parts = shape![x.shape[0], middle[..], height, width];
        let [height, width] = [height, width].map(|own| checked(own.checked_mul(&block.into())));
        shuffle(b, x, &parts, order, &shape![depth, height?, width?])
    }

    pub fn space_to_depth(&self, b: &mut Builder, x: &Value) -> Result<Value> {
        let (block, [_, _, height, width]) = (self.size, x.extents()?);
        let [height, width] = [height, width].map(|own| checked(own.checked_div(&block.into())));
        let (channels, height, width) = (x.fixed_size(1)?, height?, width?);
        let order = if self.are_innermost { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
        let parts = shape![x.shape[0], channels, height, block, width, block];
        shuffle(
            b,
            x,
            &parts,
            order,
            &shape![(channels * block).saturating_mul(block), height, width],
        )
    }
}

/// Splits the axes of `x` into `parts`, puts those in `order`, and joins them as a batch of `image`.
fn shuffle(
    b: &mut Builder,
    x: &Value,
    parts: &[Extent],
    order: [usize; 6],
    image: &[Extent],
) -> Result<Value> {
    check_limits(parts)?;
    let divides = b.assume_equal(&product(&parts[1..])?, &product(&x.shape[1..])?);
    ensure!(divides, "blocksize does not divide shape {}", shown(&x.shape));
    let split = reshaped(b, "blocks", x, parts)?;
    let moved = transpose(b, &split, &order)?;
    reshaped(b, "", &moved, &shape![x.shape[0], image[..]])
}
