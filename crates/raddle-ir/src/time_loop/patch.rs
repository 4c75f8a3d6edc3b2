//! Stages that keep most of another tensor's values, and so cost little in its memory.

use crate::{BinaryOp, Expr, ExprKind, Extent, Graph, Index, Load, TensorId, Var};

/// A stage, read as an update of `base`.
pub struct Patch {
    pub base: TensorId,
    pub region: Vec<(i64, Extent)>,
    pub value: Expr,
    /// Whether it adds a scatter. It then has all the points, until that is inlined.
    pub is_sparse: bool,
}

impl Patch {
    pub fn of(graph: &Graph, id: TensorId) -> Option<Patch> {
        let tensor = &graph[id];
        let body = &tensor.stage().filter(|own| own.is_plain_map() && !tensor.is_dynamic())?.body;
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
        let (base, narrowed) = (in_place(kept)?, tensor.ranges().assuming(conditions));
        let sides = Vec::from_iter((0..tensor.rank()).map(|axis| narrowed.get(Var::axis(axis))));
        let mut ranges = tensor.ranges();
        sides.iter().enumerate().for_each(|(axis, side)| ranges.set(Var::axis(axis), *side));
        let is_box = sides.iter().all(|side| side.min <= side.max)
            && conditions.iter().all(|own| own.decide(&ranges) == Some(true));
        // No point may read a cell that another writes.
        let is_safe = |load: &&Load| {
            let Some(at) = load.affine() else { return false };
            let apart =
                |(axis, at): (usize, &Index)| (at.clone() - Index::axis(axis)).bounds(&ranges);
            let is_outside = |(at, side): (&Index, &crate::Interval)| {
                at.bounds(&ranges).max < side.min || at.bounds(&ranges).min > side.max
            };
            at.iter().enumerate().map(apart).all(|own| (own.min, own.max) == (0, 0))
                || at.iter().zip(&sides).any(is_outside)
        };
        let region = sides.iter().map(|side| (side.min, side.count().into())).collect();
        (is_box && value.loads().iter().filter(|load| load.tensor == base).all(is_safe)).then(
            || {
                let value = value.decide_conditions(&|own| own.decide(&ranges));
                Patch { base, region, value, is_sparse: conditions.is_empty() }
            },
        )
    }
}
