//! `precompute`: the parts of a reduction's or a recurrence's value that many of its points share become stages.

use raddle_ir::{
    Axis, BinaryOp, Contraction, Definition, Expr, ExprKind, Extent, Graph, Index, Load, Reducer,
    Stage, Tensor, TensorId, UnaryOp, Var,
};

use super::invariants::hoisted;
use super::{Points, Rewriter};
use crate::Refusal;

/// How many points must share a value for it to be worth storing.
const MIN_REUSE: i64 = 8;
/// The same for a padded one, since a small window tests its borders for less.
const MIN_PADDED_REUSE: i64 = 64;

impl Rewriter {
    /// Adds `STAGE_operand`, `STAGE_operand_2` and so on.
    pub(super) fn precompute(&mut self, id: TensorId) -> Result<(), Refusal> {
        if let Some(points) = Points::of(&self.graph, id) {
            return self.list_cells(id, points);
        }
        let own = hoisted(&mut self.graph, id).or_else(|| precomputed(&mut self.graph, id));
        let own = own.map(|stage| vec![(id, stage)]);
        let changes = own.or_else(|| self.with_terms_stored(id)).ok_or_else(|| {
            Refusal::new("it has no part that many points or steps share", "remove this step")
        })?;
        changes.into_iter().for_each(|(id, stage)| self.redefine(id, stage));
        Ok(())
    }

    /// The reader of a reduction that computes its costly terms again, and the terms as it has them.
    pub fn repeater(&self, id: TensorId) -> Option<(TensorId, Expr, Vec<Index>)> {
        let (tensor, mut loads) = (&self.graph[id], Vec::new());
        let term =
            &tensor.stage().filter(|own| own.is_reduction() && has_function(&own.body))?.body;
        let axes = Index::axes(tensor.all_axes().count());
        let places = |load: &Load| {
            let at = load.affine()?;
            axes.iter()
                .map(|axis| at.iter().position(|own| own == axis))
                .collect::<Option<Vec<_>>>()
        };
        let (whole, places) =
            term.loads().into_iter().find_map(|load| Some((load, places(load)?)))?;
        for &reader in self.readers(whole.tensor).iter().filter(|&&reader| reader > id) {
            let body = &self.graph[reader].stage()?.body;
            loads.extend(
                body.loads()
                    .into_iter()
                    .filter(|own| own.tensor == whole.tensor)
                    .map(|own| (reader, body, own)),
            );
        }
        let is_whole = tensor.points() == self.graph[whole.tensor].elements();
        let is_steady = term.loads().iter().all(|own| self.graph.successor(own.tensor).is_none());
        (is_whole && is_steady && !term.has_lookup() && tensor.update().is_none()).then_some(())?;
        loads.into_iter().find_map(|(reader, body, load)| {
            let at = load.affine()?;
            let (again, mut is_there) =
                (term.at(&Vec::from_iter(places.iter().map(|&own| at[own].clone()))), false);
            body.visit(&mut |node| is_there |= *node == again);
            is_there.then_some((reader, again, places.iter().map(|&own| at[own].clone()).collect()))
        })
    }

    fn with_terms_stored(&mut self, id: TensorId) -> Option<Vec<(TensorId, Stage)>> {
        let ((reader, again, at), tensor) = (self.repeater(id)?, self.graph[id].clone());
        let (sum, other) = (tensor.stage()?.clone(), self.graph[reader].stage()?.clone());
        let (label, axes) =
            (format!("{}_terms", tensor.name), tensor.all_axes().cloned().collect());
        let terms = self.graph.add_stage(&label, axes, Stage::map(sum.body.clone())).ok()?;
        let own = self.graph.load(terms, Index::axes(at.len()));
        let read = self.graph.load(terms, at);
        let body = other.body.rewrite(&mut |node| if node == again { read.clone() } else { node });
        Some(vec![(id, Stage { body: own, ..sum }), (reader, Stage { body, ..other })])
    }

    /// Whether `precompute` applies, and leaves a tensor that passes `test`.
    pub fn would_precompute(&mut self, id: TensorId, test: impl Fn(&Tensor) -> bool) -> bool {
        self.would_redefine(id, |graph| precomputed(graph, id), test)
    }

    pub(super) fn would_redefine(
        &mut self,
        id: TensorId,
        attempt: impl FnOnce(&mut Graph) -> Option<Stage>,
        test: impl Fn(&Tensor) -> bool,
    ) -> bool {
        let checkpoint = self.graph.checkpoint();
        let definition = attempt(&mut self.graph).map(Definition::Stage);
        self.graph.roll_back(checkpoint);
        definition.is_some_and(|definition| test(&Tensor { definition, ..self.graph[id].clone() }))
    }
}

fn precomputed(graph: &mut Graph, id: TensorId) -> Option<Stage> {
    let (tensor, before) = (graph[id].clone(), graph.checkpoint());
    let stage = tensor.stage()?;
    let body = padded_product(graph, &tensor).unwrap_or(stage.body.clone());
    let stage = expanded_distance(graph, &tensor)
        .unwrap_or_else(|| with_operands_stored(graph, id, Stage { body, ..stage.clone() }));
    (graph.checkpoint() > before).then_some(stage)
}

/// `stage`, which is to define `id`, reading new stages for the parts that its points share.
fn with_operands_stored(graph: &mut Graph, id: TensorId, stage: Stage) -> Stage {
    let reader = Tensor { definition: Definition::Stage(stage.clone()), ..graph[id].clone() };
    Stage { body: outlined(graph, &reader, &stage.body, &mut Vec::new()), ..stage }
}

/// Integers are exact, so their squared distance is two norms less twice a product.
fn expanded_distance(graph: &mut Graph, sum: &Tensor) -> Option<Stage> {
    let [gap, same] = sum.contraction().filter(|_| sum.dtype.is_integer())?.factors;
    let ExprKind::Binary(BinaryOp::Sub, a, b) = gap.kind() else { return None };
    let is_shared = |side: &&Expr| footprint(graph, sum, side).is_some();
    (gap == same && sum.update().is_none() && [a, b].iter().all(is_shared)).then_some(())?;
    let (rank, reduction) = (sum.rank(), &sum.stage()?.reduction);
    let mut add = |suffix: &str, term: Expr| {
        let kept = Vec::from_iter((0..rank).filter(|&axis| term.uses(Var::axis(axis))));
        let place = |axis: usize| match axis.checked_sub(rank) {
            Some(reduced) => kept.len() + reduced,
            None => kept.iter().position(|&own| own == axis).unwrap_or(0),
        };
        let body =
            term.at(&Vec::from_iter((0..sum.all_axes().count()).map(place).map(Index::axis)));
        let axes = kept.iter().map(|&axis| sum.axes[axis].clone()).collect();
        let stage = Stage::reduce(Reducer::Sum, reduction.clone(), body);
        let id = graph.add_stage(&format!("{}_{suffix}", sum.name), axes, stage).ok()?;
        graph.relabel(id, &sum.label);
        Some(graph.load(id, kept.into_iter().map(Index::axis)))
    };
    let norms = add("norm", a.squared())? + add("norm", b.squared())?;
    let product = add("product", a.clone() * b.clone())?;
    Some(Stage::map(norms - product.clone() - product))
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
    // A plain stage reads each operand once anyway, so only its functions are worth a pass.
    let is_plain = !reader.is_reduction() && reader.recurrence().is_none();
    let is_cheap = !has_function(value) && (is_plain || value.loads().is_empty());
    if is_cheap || value.as_load().is_some() {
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

fn has_function(value: &Expr) -> bool {
    value.cost() > value.size()
}

fn axes_of(reader: &Tensor, value: &Expr) -> Vec<usize> {
    let long = reader.all_axes().enumerate().filter(|own| own.1.size() > 1);
    long.map(|own| own.0).filter(|&axis| value.uses(Var::axis(axis))).collect()
}

/// A product of several factors as one of two, each of which has the axes of one of them.
fn regrouped(graph: &Graph, reader: &Tensor, product: &Expr) -> Option<Expr> {
    /// Each with how it joins the others.
    fn factors(value: &Expr) -> Vec<(BinaryOp, Expr)> {
        match value.kind() {
            ExprKind::Binary(BinaryOp::Mul, a, b) => [factors(a), factors(b)].concat(),
            ExprKind::Binary(BinaryOp::Div, a, b) if a.dtype().is_float() => {
                [factors(a), vec![(BinaryOp::Div, b.clone())]].concat()
            }
            ExprKind::Unary(UnaryOp::Neg, a) if a.dtype().is_float() => {
                [factors(a), vec![(BinaryOp::Mul, a.like(-1.0))]].concat()
            }
            _ => vec![(BinaryOp::Mul, value.clone())],
        }
    }
    let (mut all, mut sides) = (factors(product), Vec::<(Vec<usize>, Expr)>::new());
    let is_term =
        reader.stage().is_some_and(|own| own.is_reduction() && own.reducer == Reducer::Sum);
    (is_term && all.len() > 2).then_some(())?;
    all.sort_by_key(|factor| std::cmp::Reverse(axes_of(reader, &factor.1).len()));
    let is_given = |value: &Expr| {
        value
            .loads()
            .iter()
            .all(|own| matches!(graph[own.tensor].definition, Definition::Constant(_)))
    };
    for (op, factor) in all {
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
            Some((_, side)) => *side = side.clone().binary(op, factor),
            None if op == BinaryOp::Mul => sides.push((own, factor)),
            None => return None,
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
    let is_window = by_subscripts.iter().any(|own| own.0.vars().len() > 1);
    let reuse = if is_padded && is_window { MIN_PADDED_REUSE } else { MIN_REUSE };
    let axes = if is_smaller { by_subscripts } else { by_axes };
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
