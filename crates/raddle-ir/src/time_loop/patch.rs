//! Stages that keep most of another tensor's values, and so cost little in its memory.

use crate::{BinaryOp, Condition, Expr, ExprKind, Extent, Graph, Index, Interval, Load, Ranges};
use crate::{Tensor, TensorId, Var};

type Region = Vec<(i64, Extent)>;

/// A stage, read as an update of `base`.
pub struct Patch {
    pub base: TensorId,
    pub region: Region,
    pub value: Expr,
    /// Whether it adds a scatter. It then has all the points, until that is inlined.
    pub is_sparse: bool,
}

impl Patch {
    pub fn of(graph: &Graph, id: TensorId) -> Option<Patch> {
        let tensor = &graph[id];
        let body =
            &tensor.stage().filter(|own| own.is_plain_map() && tensor.has_fixed_points())?.body;
        let in_place = |value: &Expr| {
            let load = value.as_load().filter(|own| graph[own.tensor].shape() == tensor.shape())?;
            let is_there = |(axis, at): (usize, Index)| {
                (at - Index::axis(axis)).simplified(&tensor.ranges()).as_constant() == Some(0)
            };
            load.affine()?.into_iter().enumerate().all(is_there).then_some(load.tensor)
        };
        let (conditions, value, kept) = match body.kind() {
            ExprKind::If(conditions, value, kept) => (&conditions[..], value, kept),
            ExprKind::Binary(BinaryOp::Add | BinaryOp::Sub, kept, added)
                if !graph[in_place(added)?].scattered_axes().is_empty() =>
            {
                (&[][..], body, kept)
            }
            _ => return None,
        };
        let (base, (sides, ranges)) = (in_place(kept)?, box_of(tensor, conditions)?);
        // No point may read a cell that another writes.
        let is_safe = |load: &&Load| {
            let Some(at) = load.affine() else { return false };
            let apart =
                |(axis, at): (usize, &Index)| (at.clone() - Index::axis(axis)).bounds(&ranges);
            let is_outside = |(at, side): (&Index, &Interval)| {
                at.bounds(&ranges).max < side.min || at.bounds(&ranges).min > side.max
            };
            at.iter().enumerate().map(apart).all(|own| (own.min, own.max) == (0, 0))
                || at.iter().zip(&sides).any(is_outside)
        };
        let region = region(&sides);
        value.loads().iter().filter(|load| load.tensor == base).all(is_safe).then(|| {
            let value = value.decide_conditions(&|own| own.decide(&ranges));
            Patch { base, region, value, is_sparse: conditions.is_empty() }
        })
    }
}

fn region(sides: &[Interval]) -> Region {
    sides.iter().map(|side| (side.min, side.count().into())).collect()
}

/// The points at which all the conditions hold, if they are a box.
fn box_of(tensor: &Tensor, conditions: &[Condition]) -> Option<(Vec<Interval>, Ranges)> {
    let (narrowed, mut ranges) = (tensor.ranges().assuming(conditions), tensor.ranges());
    let sides = Vec::from_iter((0..tensor.rank()).map(|axis| narrowed.get(Var::axis(axis))));
    sides.iter().enumerate().for_each(|(axis, side)| ranges.set(Var::axis(axis), *side));
    let is_box = sides.iter().all(|side| side.min <= side.max)
        && conditions.iter().all(|own| own.decide(&ranges) == Some(true));
    is_box.then_some((sides, ranges))
}

/// A stage with one value in a box of most of its points: the slabs around that, and then the box.
pub fn border_and_interior(tensor: &Tensor) -> Option<Vec<(Region, Expr)>> {
    let body = &tensor.stage().filter(|_| tensor.has_fixed_points())?.body;
    let ExprKind::If(conditions, inside, outside) = body.kind() else { return None };
    let (sides, _) = box_of(tensor, conditions)?;
    (2 * sides.iter().map(|side| side.count()).product::<i64>() > tensor.elements())
        .then_some(())?;
    let (mut left, mut parts) =
        (Vec::from_iter(tensor.shape().into_iter().map(Interval::below)), Vec::new());
    for (axis, side) in sides.iter().enumerate() {
        for slab in [Interval::new(0, side.min - 1), Interval::new(side.max + 1, left[axis].max)] {
            left[axis] = slab;
            parts.extend((slab.min <= slab.max).then(|| (region(&left), outside.clone())));
        }
        left[axis] = *side;
    }
    parts.push((region(&sides), inside.clone()));
    Some(parts)
}
