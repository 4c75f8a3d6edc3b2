//! Rewrites that hold whatever the schedule: constants folded, and repeated stages read once.

use std::collections::hash_map::Entry;

use raddle_ir::numerics::{exact_tensors, pin_roundings};
use raddle_ir::{
    Atom, BinaryOp, Condition, DType, Definition, Expr, ExprKind, Graph, Index, Reducer, Scalar,
    Stage, Subscript, Tensor, TensorId, UnaryOp, Var,
};
use rustc_hash::FxHashMap;

/// Every tensor keeps its id, name and values. What nothing reads any more is left behind.
pub fn simplify(graph: &Graph) -> Graph {
    let mut graph = graph.clone();
    pin_roundings(&mut graph);
    let (exact, mut factored) =
        (graph.may_round_products.then(|| exact_tensors(&graph)), Vec::new());
    let mut first_of = FxHashMap::default();
    let mut twins = FxHashMap::<TensorId, TensorId>::default();
    for id in graph.live() {
        let tensor = &graph[id];
        let Some(stage) = tensor.stage() else { continue };
        let mut fold = |node: Expr| match node
            .as_load()
            .and_then(|load| Some((load, twins.get(&load.tensor)?)))
        {
            Some((load, &twin)) => graph.load(twin, load.subscripts.clone()),
            None => folded(&node).unwrap_or(node),
        };
        let row = tensor.all_axes().count().checked_sub(1).map(Var::axis);
        let body = with_reciprocals(&graph, row, &stage.body.rewrite(&mut fold), false);
        let body = body.rewrite(&mut |node| unwrapped(&graph, tensor, &node).unwrap_or(node));
        // The points that count come first, which is the side that lowering makes fast.
        let body = match body.kind() {
            ExprKind::If(own, none, term)
                if stage.is_reduction()
                    && own.len() == 1
                    && none.as_constant().is_some()
                    && term.as_constant().is_none() =>
            {
                Expr::when(vec![own[0].negated()], term.clone(), none.clone())
            }
            _ => body,
        };
        let may_factor =
            !stage.is_reduction() && exact.as_ref().is_some_and(|all| !all[id.position()]);
        let shorter =
            may_factor.then(|| crate::coefficients::factored(&body)).filter(|own| *own != body);
        factored.extend(shorter.as_ref().map(|_| id));
        let stage = Stage { body: shorter.unwrap_or(body), ..stage.clone() };
        let extents: Vec<_> = tensor.all_axes().map(|axis| axis.extent.clone()).collect();
        // What is changed in place has no twin, nor is it one.
        let is_field = tensor.takes().or(graph.successor(id)).is_some()
            || graph.serves_loop(id)
            || graph.is_size(id);
        match first_of.entry((tensor.rank(), extents, stage.reducer, stage.body.clone())) {
            _ if is_field => {}
            Entry::Occupied(first) if !graph.is_output(id) => _ = twins.insert(id, *first.get()),
            entry => _ = entry.or_insert(id),
        }
        graph.redefine(id, Definition::Stage(stage));
    }
    graph.factored = factored;
    // A twin has passed on its readers, and a quotient has become a product.
    pin_roundings(&mut graph);
    graph
}

/// Makes products of quotients. That changes nothing if the divisor is a power of two. Otherwise it
/// costs about one rounding, and is done only for a square root or a softmax's sum: the reciprocal
/// of those is in range, and is shared by a whole row.
fn with_reciprocals(graph: &Graph, row: Option<Var>, expr: &Expr, is_rounded: bool) -> Expr {
    let node =
        expr.map_operands(|each| with_reciprocals(graph, row, each, expr.as_rounded().is_some()));
    let ExprKind::Binary(BinaryOp::Div, dividend, divisor) = node.kind() else { return node };
    let is_power_of_two = |size: f64| size.to_bits() << 12 == 0 && (1e-6..1e6).contains(&size);
    let is_root = |body: &Expr| matches!(body.kind(), ExprKind::Unary(UnaryOp::Sqrt, _));
    let is_shared = |tensor: &Tensor| {
        map_body(tensor).is_some_and(is_root) || sums_shifted_powers(graph, tensor).is_some()
    };
    match (divisor.as_constant().map(Scalar::as_f64), divisor.as_load()) {
        _ if node.dtype() != DType::F32 || dividend.as_constant().is_some() => node,
        (Some(value), _) if is_power_of_two(value.abs()) => dividend.clone() * (1.0 / value),
        // The last axis runs along a row.
        _ if !is_rounded && is_root(divisor) && row.is_some_and(|var| !divisor.uses(var)) => {
            dividend.clone() * (Expr::number(DType::F32, 1.0) / divisor.clone())
        }
        (_, Some(load)) if !is_rounded && is_shared(&graph[load.tensor]) => {
            dividend.clone() * (Expr::number(DType::F32, 1.0) / divisor.clone())
        }
        _ => node,
    }
}

/// A read round a periodic border, such as `u[(x + 1) % N]`, as a choice between plain ones.
fn unwrapped(graph: &Graph, reader: &Tensor, node: &Expr) -> Option<Expr> {
    let (load, ranges) = (node.as_load()?, reader.ranges());
    let wrapping = |(axis, subscript): (usize, &Subscript)| {
        let Atom::Mod(inner, period) = subscript.as_affine()?.as_atom()? else { return None };
        let values = inner.bounds(&ranges);
        let is_shift = *period == graph[load.tensor].axes[axis].size()
            && values.count() < 2 * period
            && values.count() >= *period;
        let is_plain = inner.terms().iter().all(|term| matches!(term, (Atom::Var(_), 1 | -1)));
        (is_shift && is_plain && Some(load.tensor) != reader.recurrence().map(|own| own.own))
            .then(|| (axis, (**inner).clone(), *period, values))
    };
    let (axis, inner, period, values) = load.subscripts.iter().enumerate().find_map(wrapping)?;
    // The period with most of the values is the usual case.
    let usual = inner - (values.min + values.max).div_euclid(2 * period) * period;
    let read = |turns: i64| {
        let mut subscripts = load.subscripts.clone();
        subscripts[axis] = (usual.clone() + turns * period).into();
        let own = Expr::load(load.tensor, node.dtype(), subscripts);
        unwrapped(graph, reader, &own).unwrap_or(own)
    };
    let sides = Condition::within(&usual, period).into_iter().zip([1, -1]);
    let undecided = sides.filter(|own| own.0.decide(&ranges) != Some(true));
    Some(
        undecided
            .fold(read(0), |inside, (holds, turns)| Expr::when(vec![holds], inside, read(turns))),
    )
}

fn map_body(tensor: &Tensor) -> Option<&Expr> {
    tensor
        .stage()
        .filter(|stage| !stage.is_reduction() && stage.recurrence.is_none())
        .map(|stage| &stage.body)
}

/// Whether it sums `exp(x - m)` over the points of which `m` is the maximum, and so is at least 1.
fn sums_shifted_powers(graph: &Graph, sum: &Tensor) -> Option<()> {
    let inlined = |expr: &Expr| {
        let load = expr.as_load()?;
        Some(map_body(&graph[load.tensor])?.at(&load.affine()?))
    };
    let power = inlined(&sum.stage().filter(|stage| stage.reducer == Reducer::Sum)?.body)?;
    let ExprKind::Unary(UnaryOp::Exp, exponent) = power.kind() else { return None };
    let exponent = inlined(exponent).unwrap_or(exponent.clone());
    let ExprKind::Binary(BinaryOp::Sub, _, largest) = exponent.kind() else { return None };
    let id = largest.as_load()?.tensor;
    let maximum = graph[id].stage().filter(|stage| stage.reducer == Reducer::Maximum)?;
    let shifted = maximum.body.clone() - graph.load(id, Index::axes(graph[id].rank()));
    let extents = |own: &Tensor| Vec::from_iter(own.all_axes().map(|axis| axis.extent.clone()));
    let is_alike = graph[id].rank() == sum.rank() && extents(&graph[id]) == extents(sum);
    (is_alike && exponent.simplified(&sum.ranges()) == shifted.simplified(&sum.ranges()))
        .then_some(())
}

fn folded(node: &Expr) -> Option<Expr> {
    let dtype = node.dtype();
    let number = |expr: &Expr| {
        expr.as_constant().filter(|_| matches!(dtype, DType::F32 | DType::F64)).map(Scalar::as_f64)
    };
    match node.kind() {
        ExprKind::Binary(op, a, b) => match (op, number(a), number(b)) {
            (BinaryOp::Add, Some(a), Some(b)) => Some(Expr::number(dtype, a + b)),
            (BinaryOp::Sub, Some(a), Some(b)) => Some(Expr::number(dtype, a - b)),
            (BinaryOp::Mul, Some(a), Some(b)) => Some(Expr::number(dtype, a * b)),
            (BinaryOp::Div, Some(a), Some(b)) => Some(Expr::number(dtype, a / b)),
            (BinaryOp::Mul | BinaryOp::Div, _, Some(1.0)) => Some(a.clone()),
            (BinaryOp::Pow, _, Some(2.0)) => Some(a.clone() * a.clone()),
            (BinaryOp::Mul, Some(1.0), _) => Some(b.clone()),
            _ => None,
        },
        ExprKind::Cast(a) if a.dtype() == dtype => number(a).map(|_| a.clone()),
        ExprKind::Unary(UnaryOp::Neg, a) => Some(Expr::number(dtype, -number(a)?)),
        ExprKind::Select(condition, a, b) => {
            Some(if condition.as_constant()?.as_i64() != 0 { a } else { b }.clone())
        }
        _ => None,
    }
}
