//! `precompute`: the parts of a reduction's term that many of its points share become stages.

use raddle_ir::{
    Axis, BinaryOp, Definition, Expr, ExprKind, Extent, Graph, Index, Stage, Tensor, TensorId, Var,
};

use super::Rewriter;
use crate::Refusal;

/// How many points must share a value for it to be worth storing.
const MIN_REUSE: i64 = 8;

impl Rewriter {
    /// Adds `STAGE_operand`, `STAGE_operand_2` and so on.
    pub(super) fn precompute(&mut self, id: TensorId) -> Result<(), Refusal> {
        let stage = precomputed(&mut self.graph, id).ok_or_else(|| {
            Refusal::new("it has no part that many points of a reduction share", "remove this step")
        })?;
        self.redefine(id, stage);
        Ok(())
    }

    /// Whether `precompute` applies, and leaves a tensor that passes `test`.
    pub fn would_precompute(&mut self, id: TensorId, test: impl Fn(&Tensor) -> bool) -> bool {
        let checkpoint = self.graph.checkpoint();
        let definition = precomputed(&mut self.graph, id).map(Definition::Stage);
        self.graph.roll_back(checkpoint);
        definition.is_some_and(|definition| test(&Tensor { definition, ..self.graph[id].clone() }))
    }
}

fn precomputed(graph: &mut Graph, id: TensorId) -> Option<Stage> {
    let (tensor, before) = (graph[id].clone(), graph.checkpoint());
    let stage = tensor.stage().filter(|stage| stage.is_reduction())?;
    let body = outlined(graph, &tensor, &stage.body, &mut Vec::new());
    (graph.checkpoint() > before).then(|| Stage { body, ..stage.clone() })
}

/// `done` holds the values that have been seen, each with what replaces it.
fn outlined(graph: &mut Graph, reader: &Tensor, value: &Expr, done: &mut Vec<[Expr; 2]>) -> Expr {
    if value.loads().is_empty() || value.as_load().is_some() {
        return value.clone();
    }
    if let Some([_, known]) = done.iter().find(|own| own[0] == *value) {
        return known.clone();
    }
    let result = stored(graph, reader, value).unwrap_or_else(|| {
        let value = regrouped(reader, value).unwrap_or(value.clone());
        value.map_operands(|operand| outlined(graph, reader, operand, done))
    });
    done.push([value.clone(), result.clone()]);
    result
}

fn axes_of(reader: &Tensor, value: &Expr) -> Vec<usize> {
    let long = reader.all_axes().enumerate().filter(|own| own.1.size() > 1);
    long.map(|own| own.0).filter(|&axis| value.uses(Var::axis(axis))).collect()
}

/// A product of several factors as one of two, each of which has the axes of one of them.
fn regrouped(reader: &Tensor, product: &Expr) -> Option<Expr> {
    fn factors(value: &Expr) -> Vec<Expr> {
        match value.kind() {
            ExprKind::Binary(BinaryOp::Mul, a, b) => [factors(a), factors(b)].concat(),
            _ => vec![value.clone()],
        }
    }
    let (mut all, mut sides) = (factors(product), Vec::<(Vec<usize>, Expr)>::new());
    all.sort_by_key(|factor| std::cmp::Reverse(axes_of(reader, factor).len()));
    for factor in all {
        let own = axes_of(reader, &factor);
        match sides.iter_mut().rfind(|side| own.iter().all(|axis| side.0.contains(axis))) {
            Some((_, side)) => *side = side.clone() * factor,
            None => sides.push((own, factor)),
        }
    }
    let [(_, left), (_, right)] = <[_; 2]>::try_from(sides).ok()?;
    Some(left * right)
}

/// A read of a new stage that holds `value`, if that is small enough.
fn stored(graph: &mut Graph, reader: &Tensor, value: &Expr) -> Option<Expr> {
    let own = |axis: usize| {
        (Index::axis(axis), reader.all_axes().nth(axis).expect("it is an axis").extent.clone())
    };
    let by_axes = Vec::from_iter(axes_of(reader, value).into_iter().map(own));
    // Overlapping windows share their elements, so there the subscripts themselves are fewer.
    let mut by_subscripts = Vec::<(Index, Extent)>::new();
    for load in value.loads() {
        for (index, axis) in load.affine()?.into_iter().zip(&graph[load.tensor].axes) {
            if index.as_constant().is_none() && by_subscripts.iter().all(|known| known.0 != index) {
                by_subscripts.push((index, axis.extent.clone()));
            }
        }
    }
    let mut is_plain = true;
    value.visit(&mut |node| {
        is_plain &= !matches!(node.kind(), ExprKind::If(..) | ExprKind::Index(_))
    });
    let elements = |axes: &[(Index, Extent)]| {
        axes.iter().fold(1i64, |all, own| all.saturating_mul(own.1.get()))
    };
    let is_by_subscripts = is_plain && elements(&by_subscripts) <= elements(&by_axes);
    let axes = if is_by_subscripts { by_subscripts } else { by_axes };
    if value.has_lookup() || elements(&axes).saturating_mul(MIN_REUSE) > reader.visited_points() {
        return None;
    }
    let place = |index: &Index| axes.iter().position(|own| own.0 == *index).map(Index::axis);
    let body = value.map_indices(&|index| match is_by_subscripts {
        true => place(index).unwrap_or(index.clone()),
        false => {
            index.substitute(&|var| var.as_axis().map(|_| place(&var.into()).unwrap_or_default()))
        }
    });
    let (point, extents): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
    let id = graph
        .add_stage(&format!("{}_operand", reader.name), Axis::lettered(extents), Stage::map(body))
        .ok()?;
    graph.relabel(id, &reader.label);
    Some(graph.load(id, point))
}
