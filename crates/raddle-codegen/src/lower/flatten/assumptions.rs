//! Special values that a stage need not handle, since the stages around it rule them out or hide them.

use raddle_ir::{
    BinaryOp, Expr, ExprKind, Graph, Index, Reducer, Stage, Tensor, TensorId, UnaryOp,
};
use raddle_schedule::Nest;

use crate::low::Assumptions;

/// `stages` are those of its kernel.
pub fn of(nest: &Nest, stages: &[TensorId], id: TensorId) -> Assumptions {
    Assumptions {
        has_no_positive_exponent: has_no_positive_exponent(&nest.graph, &nest.graph[id]),
        may_drop_nan: may_drop_nan(nest, stages, id).is_some(),
    }
}

/// Whether each `exp` in the stage is of `-abs(x)`, or of `x - m` where `m` is a maximum that has `x` among its points.
fn has_no_positive_exponent(graph: &Graph, tensor: &Tensor) -> bool {
    let mut holds = true;
    tensor.stage().expect("only stages are stored").body.visit(&mut |node| {
        if let ExprKind::Unary(UnaryOp::Exp, exponent) = node.kind() {
            let is_negated_size = matches!(exponent.kind(), ExprKind::Unary(UnaryOp::Neg, size)
                if matches!(size.kind(), ExprKind::Unary(UnaryOp::Abs, _)));
            holds &= is_negated_size || is_less_its_maximum(graph, tensor, exponent).is_some();
        }
    });
    holds
}

fn is_less_its_maximum(graph: &Graph, reader: &Tensor, exponent: &Expr) -> Option<()> {
    let ExprKind::Binary(BinaryOp::Sub, value, largest) = exponent.kind() else { return None };
    let (maximum, mut point) = (&graph[largest.as_load()?.tensor], largest.as_load()?.affine()?);
    let stage = maximum.stage().filter(|stage| stage.reducer == Reducer::Maximum)?;
    // Only a stored value is sure to have the same rounding in both stages.
    let (own, theirs) = (subscripts(value)?, subscripts(&stage.body)?);
    let facts = graph.facts_inside(reader);
    for (position, axis) in maximum.all_axes().enumerate().skip(maximum.rank()) {
        let place = theirs.iter().position(|index| *index == Index::axis(position));
        let index = place.map_or(Some(Index::default()), |place| own.get(place).cloned())?;
        axis.holds(&index).iter().all(|goal| facts.proves(goal)).then(|| point.push(index))?;
    }
    (stage.body.at(&point).simplified(&facts.ranges) == value.simplified(&facts.ranges))
        .then_some(())
}

/// Whether `id` is a maximum that only shifts exponentials, which are used only over their sum. A NaN
/// in the row then reaches every result through that sum.
fn may_drop_nan(nest: &Nest, stages: &[TensorId], id: TensorId) -> Option<()> {
    let (graph, maximum) = (&nest.graph, &nest.graph[id]);
    let stage = maximum.stage().filter(|stage| stage.reducer == Reducer::Maximum)?;
    let point = subscripts(&stage.body)?;
    let readers = |id: TensorId| {
        Vec::from_iter(stages.iter().copied().filter(|&each| graph[each].sources().contains(&id)))
    };
    let [powers] = readers(id)[..] else { return None };
    let ExprKind::Unary(UnaryOp::Exp, exponent) = graph[powers].stage()?.body.kind() else {
        return None;
    };
    let ExprKind::Binary(BinaryOp::Sub, value, largest) = exponent.kind() else { return None };
    let row = largest.as_load().filter(|load| load.tensor == id)?.affine()?;

    let normal = |expr: &Expr| expr.simplified(&maximum.ranges());
    let is_sum = |other: &&TensorId| {
        let extents =
            |tensor: &Tensor| Vec::from_iter(tensor.all_axes().map(|axis| axis.extent.clone()));
        let adds_row = |sum: &Stage| {
            sum.reducer == Reducer::Sum && sum.body == graph.load(powers, point.clone())
        };
        let other = &graph[**other];
        other.rank() == maximum.rank()
            && extents(other) == extents(maximum)
            && other.stage().is_some_and(adds_row)
    };
    let sum = *readers(powers).iter().find(is_sum)?;
    let is_own_row = normal(&value.at(&point)) == normal(&stage.body)
        && normal(&largest.at(&point)) == normal(&graph.load(id, Index::axes(maximum.rank())));
    let is_normalised = |&reader: &TensorId| {
        let ranges = graph[reader].ranges();
        let is_quotient = |node: &Expr| {
            let ExprKind::Binary(op, power, by) = node.kind() else { return None };
            let place = power.as_load().filter(|load| load.tensor == powers)?.affine()?;
            let total = graph.load(sum, row.iter().map(|index| index.at(&place)));
            let divisor = match op {
                BinaryOp::Div => total,
                BinaryOp::Mul => Expr::number(total.dtype(), 1.0) / total,
                _ => return None,
            };
            (by.simplified(&ranges) == divisor.simplified(&ranges)).then_some(())
        };
        let mut bare = 0;
        graph[reader].stage().expect("readers are stages").body.visit(&mut |node| {
            bare += i32::from(node.as_load().is_some_and(|load| load.tensor == powers));
            bare -= i32::from(is_quotient(node).is_some());
        });
        reader == sum || bare == 0
    };
    let is_hidden = !nest.buffers.contains_key(&id) && !nest.buffers.contains_key(&powers);
    (is_hidden
        && is_own_row
        && !graph[powers].is_reduction()
        && readers(powers).iter().all(is_normalised))
    .then_some(())
}

/// Of a load, or of the cast of one.
fn subscripts(expr: &Expr) -> Option<Vec<Index>> {
    match expr.kind() {
        ExprKind::Cast(operand) => operand.as_load()?.affine(),
        _ => expr.as_load()?.affine(),
    }
}
