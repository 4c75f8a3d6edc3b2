//! Operators that keep every element and change only its indices.

use raddle_ir::{Extent, Index, Ranges, Subscript};

use crate::onnx::expression::{Formula, position, subscripts};
use crate::onnx::node::{Node, required};
use crate::onnx::problem::{Result, ensure, problem};
use crate::onnx::symbolic::quotient;
use crate::onnx::value::{Value, check_shape, extents, product, resolve_axes, shown, sizes};

/// `shape` must hold as many elements as `x` has.
pub fn reshaped(node: &mut Node, role: &str, x: &Value, shape: &[Extent]) -> Result<Value> {
    let ranges = Ranges::of_axes(shape.iter().map(|extent| extent.get().max(1)));
    let (at, mut source) = (Index::axes(shape.len()), Vec::new());
    let (mut old, mut new) = (0, 0);
    // Open axes are matched in the smallest groups that hold the same elements.
    for (old_end, new_end) in group_ends(&x.shape, shape)? {
        source.extend(regrouped(
            &x.shape[old..old_end],
            &shape[new..new_end],
            &at[new..new_end],
            &ranges,
        ));
        (old, new) = (old_end, new_end);
    }
    node.map(role, shape, |_| x.lookup(source))
}

fn group_ends(old: &[Extent], new: &[Extent]) -> Result<Vec<(usize, usize)>> {
    let mut ends = Vec::new();
    for end in (1..old.len()).filter(|_| old.iter().any(Extent::is_dynamic)) {
        let count = product(&old[..end])?;
        let matches = |&other: &usize| product(&new[..other]).is_ok_and(|own| own.equals(&count));
        ends.extend((0..=new.len()).find(matches).map(|other| (end, other)));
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
        return subscripts(&Vec::from_iter(indices.iter().map(|index| index.simplified(ranges))));
    }
    // No index divides by an open size, so these are worked out as data.
    let size = |extent: &Extent| position(&extent.index());
    let mut rest = at
        .iter()
        .zip(new)
        .fold(position(&0.into()), |flat, (index, extent)| flat * size(extent) + position(index));
    let mut digits = Vec::new();
    for extent in old.iter().skip(1).rev() {
        digits.insert(0, rest.rem(size(extent)).looked_up());
        rest = rest / size(extent);
    }
    [vec![rest.looked_up()], digits].concat()
}

/// The view of `x` that splits its axes into `parts`, puts those in `order`, and joins them as `shape`.
fn shuffled(
    node: &mut Node,
    x: &Value,
    parts: &[Extent],
    order: &[usize],
    shape: &[Extent],
) -> Result<Value> {
    check_shape(parts)?;
    ensure!(
        product(parts)?.equals(&product(&x.shape)?),
        "blocksize does not divide shape {}",
        shown(&x.shape)
    );
    let split = reshaped(node, "blocks", x, parts)?;
    let moved = rearranged(node, &split, order)?;
    reshaped(node, "", &moved, shape)
}

pub fn depth_to_space(node: &mut Node) -> Result<Value> {
    let (x, block) = (node.input(0)?, required("blocksize", node.count("blocksize")?)?);
    let [batch, channels, height, width] = x.extents()?;
    let [depth, height, width] = [channels.get() / (block * block), height.get(), width.get()];
    let (middle, order) = match node.choice("mode", &["DCR", "CRD"])? {
        "DCR" => ([block, block, depth], [0, 3, 4, 1, 5, 2]),
        _ => ([depth, block, block], [0, 1, 4, 2, 5, 3]),
    };
    let parts = [vec![batch.clone()], extents(&middle), extents(&[height, width])].concat();
    shuffled(
        node,
        &x,
        &parts,
        &order,
        &[vec![batch], extents(&[depth, height * block, width * block])].concat(),
    )
}

pub fn space_to_depth(node: &mut Node) -> Result<Value> {
    let (x, block) = (node.input(0)?, required("blocksize", node.count("blocksize")?)?);
    let [batch, channels, height, width] = x.extents()?;
    let [channels, height, width] = [channels.get(), height.get() / block, width.get() / block];
    let is_depth_last = node.choice("mode", &["DCR", "CRD"])? == "DCR";
    let order = if is_depth_last { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    let parts = [vec![batch.clone()], extents(&[channels, height, block, width, block])].concat();
    let depth = (channels * block).saturating_mul(block);
    shuffled(node, &x, &parts, &order, &[vec![batch], extents(&[depth, height, width])].concat())
}

pub fn reshape(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let mut shape = node.extents(1)?;
    let asked =
        Vec::from_iter(shape.iter().map(|extent| (!extent.is_dynamic()).then(|| extent.get())));
    let wanted = shown(&shape);
    let mismatch = || problem!("shape {} cannot be reshaped to {wanted}", shown(&x.shape));
    let zero_copies = !node.flag("allowzero", false)?;
    let inferred = asked.iter().position(|&size| size == Some(-1));
    for (axis, extent) in shape.iter_mut().enumerate() {
        if inferred == Some(axis) {
            *extent = 1.into();
        } else if asked[axis] == Some(0) && zero_copies {
            *extent = x.shape.get(axis).ok_or_else(mismatch)?.clone();
        }
    }
    check_shape(&shape)?;
    let total = product(&x.shape)?;
    if let Some(axis) = inferred {
        shape[axis] =
            quotient(&node.builder.graph, &total, &product(&shape)?).ok_or_else(mismatch)?;
    }
    if !product(&shape)?.equals(&total) {
        return Err(mismatch());
    }
    reshaped(node, "", &x, &shape)
}

pub fn flatten(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let axis = match node.int("axis")?.unwrap_or(1) {
        end if end == x.rank() as i64 => x.rank(),
        axis => x.axis(axis)?,
    };
    let (rows, columns) = x.shape.split_at(axis);
    reshaped(node, "", &x, &[product(rows)?, product(columns)?])
}

pub fn squeeze(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let removed = match node.operand_ints(1, "axes")? {
        Some(axes) => resolve_axes(&axes, x.rank())?,
        None => {
            (0..x.rank()).try_for_each(|axis| x.fixed(axis).map(drop))?;
            (0..x.rank()).filter(|&axis| x.size(axis) == 1).collect()
        }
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
