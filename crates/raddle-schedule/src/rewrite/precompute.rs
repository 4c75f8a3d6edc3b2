//! `precompute`: the parts of a reduction's or a recurrence's value that many of its points share become stages.

use raddle_ir::{
    Axis, BinaryOp, Contraction, Definition, Expr, ExprKind, Extent, Graph, Index, Reducer, Stage,
    Tensor, TensorId, Var,
};

use super::Rewriter;
use crate::Refusal;

/// How many points must share a value for it to be worth storing.
const MIN_REUSE: i64 = 8;
/// The same for a padded one, since a small window tests its borders for less.
const MIN_PADDED_REUSE: i64 = 64;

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
    let stage = tensor.stage().filter(|own| own.is_reduction() || own.recurrence.is_some())?;
    let body = padded_product(graph, &tensor).unwrap_or(stage.body.clone());
    let body = outlined(graph, &tensor, &body, &mut Vec::new());
    (graph.checkpoint() > before).then(|| Stage { body, ..stage.clone() })
}

/// A product with finite weights under a condition, as one of a padded operand.
fn padded_product(graph: &Graph, sum: &Tensor) -> Option<Expr> {
    let stage = sum.stage().filter(|own| own.reducer == Reducer::Sum && own.is_reduction())?;
    let ExprKind::If(conditions, term, zero) = stage.body.kind() else { return None };
    let [a, b] = Contraction::with_term(term).filter(|_| *zero == term.like(0.0))?.factors;
    let is_finite = |factor: &Expr| {
        let Definition::Constant(weights) = &graph[factor.as_load()?.tensor].definition else {
            return None;
        };
        graph.reads_inside(sum, factor).then_some(())?;
        weights.load().ok()?.values().all(|own| own.as_f64().is_finite()).then_some(())
    };
    let (data, weights) = [(a, b), (b, a)].into_iter().find(|own| is_finite(own.1).is_some())?;
    let padded = Expr::when(conditions.clone(), data.clone(), zero.clone());
    footprint(graph, sum, &padded)?;
    Some(padded * weights.clone())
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
        let value = regrouped(graph, reader, value).unwrap_or(value.clone());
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
fn regrouped(graph: &Graph, reader: &Tensor, product: &Expr) -> Option<Expr> {
    fn factors(value: &Expr) -> Vec<Expr> {
        match value.kind() {
            ExprKind::Binary(BinaryOp::Mul, a, b) => [factors(a), factors(b)].concat(),
            _ => vec![value.clone()],
        }
    }
    let (mut all, mut sides) = (factors(product), Vec::<(Vec<usize>, Expr)>::new());
    (reader.is_reduction() && all.len() > 2).then_some(())?;
    all.sort_by_key(|factor| std::cmp::Reverse(axes_of(reader, factor).len()));
    let is_given = |value: &Expr| {
        value
            .loads()
            .iter()
            .all(|own| matches!(graph[own.tensor].definition, Definition::Constant(_)))
    };
    for factor in all {
        let own = axes_of(reader, &factor);
        // A side that has every axis is read once, and is worth no copy.
        let is_whole =
            |side: &[usize]| side.len() == reader.all_axes().filter(|own| own.size() > 1).count();
        let takers = sides.iter_mut().filter(|side| {
            own.iter().all(|axis| side.0.contains(axis)) && !(is_whole(&side.0) && own != side.0)
        });
        // Weights take a constant for free. Otherwise the rows do, since the columns are packed.
        let cost = |side: &&mut (Vec<usize>, Expr)| {
            (
                !is_given(&side.1) || !is_given(&factor),
                side.0.contains(&reader.rank().wrapping_sub(1)),
            )
        };
        match takers.min_by_key(cost) {
            Some((_, side)) => *side = side.clone() * factor,
            None => sides.push((own, factor)),
        }
    }
    let [(_, left), (_, right)] = <[_; 2]>::try_from(sides).ok()?;
    Some(left * right)
}

/// The fewest positions on which `value` depends, if they are few enough to store: each an index over
/// the reader's axes, with its extent.
fn footprint(graph: &Graph, reader: &Tensor, value: &Expr) -> Option<Vec<(Index, Extent)>> {
    let own = |axis: usize| {
        (Index::axis(axis), reader.all_axes().nth(axis).expect("it is an axis").extent.clone())
    };
    let by_axes = Vec::from_iter(axes_of(reader, value).into_iter().map(own));
    let elements = |axes: &[(Index, Extent)]| {
        axes.iter().fold(1i64, |all, own| all.saturating_mul(own.1.get()))
    };
    let (mut indices, mut is_padded) = (Vec::new(), false);
    value.visit(&mut |node| match node.kind() {
        ExprKind::If(conditions, ..) => {
            is_padded = true;
            indices.extend(conditions.iter().map(|own| own.0.clone()));
        }
        ExprKind::Index(index) => indices.push(index.clone()),
        _ => {}
    });
    // Overlapping windows share their elements, so there the subscripts themselves are fewer.
    let (mut by_subscripts, ranges) = (Vec::<(Index, Extent)>::new(), reader.ranges());
    for load in value.loads() {
        for (index, axis) in load.affine()?.into_iter().zip(&graph[load.tensor].axes) {
            let (values, whole) =
                (index.bounds(&ranges), index.as_var().and_then(Var::as_axis).map(own));
            let position = whole.unwrap_or_else(|| match axis.extent.is_dynamic() && !is_padded {
                true => (index.clone(), axis.extent.clone()),
                false => (index.clone() - values.min, values.count().into()),
            });
            let is_new = index.as_constant().is_none() && placed(&by_subscripts, &index).is_none();
            by_subscripts.extend(is_new.then_some(position));
        }
    }
    let is_smaller = indices.iter().all(|index| placed(&by_subscripts, index).is_some())
        && elements(&by_subscripts) <= elements(&by_axes);
    let axes = if is_smaller { by_subscripts } else { by_axes };
    let reuse = if is_padded { MIN_PADDED_REUSE } else { MIN_REUSE };
    (!value.has_lookup() && elements(&axes).saturating_mul(reuse) <= reader.visited_points())
        .then_some(axes)
}

/// `index` in terms of a new stage's axes, if it is one of these positions but for its sign and offset.
fn placed(positions: &[(Index, Extent)], index: &Index) -> Option<Index> {
    let signed = (0..positions.len()).flat_map(|axis| [(axis, 1), (axis, -1)]);
    signed.into_iter().find_map(|(axis, sign)| {
        let offset = (index.clone() - positions[axis].0.clone() * sign).as_constant()?;
        Some(Index::axis(axis) * sign + offset)
    })
}

/// A read of a new stage that holds `value`, if that is small enough.
fn stored(graph: &mut Graph, reader: &Tensor, value: &Expr) -> Option<Expr> {
    let axes = footprint(graph, reader, value)?;
    let by_axis = |var: Var| var.as_axis().map(|_| placed(&axes, &var.into()).unwrap_or_default());
    let body =
        value.map_indices(&|index| placed(&axes, index).unwrap_or(index.substitute(&by_axis)));
    let (point, extents): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
    let label = format!("{}_operand", reader.name);
    let id = graph.add_stage(&label, Axis::lettered(extents), Stage::map(body)).ok()?;
    graph.relabel(id, &reader.label);
    Some(graph.load(id, point))
}
