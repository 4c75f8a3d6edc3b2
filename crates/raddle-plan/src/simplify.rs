//! Rewrites that hold whatever the schedule: constants folded, and repeated stages read once.

use std::collections::hash_map::Entry;

use raddle_ir::{
    BinaryOp, DType, Definition, Expr, ExprKind, Graph, Reducer, Scalar, Stage, TensorId, UnaryOp,
};
use rustc_hash::FxHashMap;

/// Every tensor keeps its id, name and values. What nothing reads any more is left behind.
pub fn simplify(graph: &Graph) -> Graph {
    let mut graph = graph.clone();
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
            None => folded(&node).or_else(|| by_reciprocal(&graph, &node)).unwrap_or(node),
        };
        let stage = Stage { body: stage.body.rewrite(&mut fold), ..stage.clone() };
        let extents: Vec<_> = tensor.all_axes().map(|axis| axis.extent.clone()).collect();
        // What is changed in place has no twin, nor is it one.
        let is_field = tensor.takes().or(graph.successor(id)).is_some();
        match first_of.entry((tensor.rank(), extents, stage.reducer, stage.body.clone())) {
            _ if is_field => {}
            Entry::Occupied(first) if !graph.is_output(id) => _ = twins.insert(id, *first.get()),
            entry => _ = entry.or_insert(id),
        }
        graph.redefine(id, Definition::Stage(stage));
    }
    graph
}

/// A quotient as a product, which differs by about one rounding. It is done only where the divisor
/// is a constant that no exact result is expected of, a square root or a sum of exponentials: the
/// reciprocal of those is in range, and is shared by a whole row.
fn by_reciprocal(graph: &Graph, node: &Expr) -> Option<Expr> {
    let ExprKind::Binary(BinaryOp::Div, dividend, divisor) = node.kind() else { return None };
    let stage_of = |expr: &Expr| graph[expr.as_load()?.tensor].stage();
    let is =
        |op: UnaryOp, expr: &Expr| matches!(expr.kind(), ExprKind::Unary(own, _) if *own == op);
    let is_stored = |op: UnaryOp, expr: &Expr| {
        stage_of(expr).is_some_and(|stage| !stage.is_reduction() && is(op, &stage.body))
    };
    let one = Expr::number(node.dtype(), 1.0);
    if node.dtype() != DType::F32 || dividend.as_constant().is_some() {
        return None;
    }
    if let Some(value) = divisor.as_constant().map(Scalar::as_f64) {
        let is_power_of_two = value.abs().log2().fract() == 0.0;
        let is_irrational = (value * 1024.0).fract() != 0.0 && value.abs() > 1.0;
        return ((is_power_of_two || is_irrational) && (1e-6..1e6).contains(&value.abs()))
            .then(|| dividend.clone() * (1.0 / value));
    }
    let sums_powers = stage_of(divisor).is_some_and(|stage| {
        stage.reducer == Reducer::Sum
            && stage.is_reduction()
            && is_stored(UnaryOp::Exp, &stage.body)
    });
    (sums_powers || is_stored(UnaryOp::Sqrt, divisor))
        .then(|| dividend.clone() * (one / divisor.clone()))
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
            (BinaryOp::Mul, Some(1.0), _) => Some(b.clone()),
            _ => None,
        },
        ExprKind::Unary(UnaryOp::Neg, a) => Some(Expr::number(dtype, -number(a)?)),
        ExprKind::Select(condition, a, b) => {
            Some(if condition.as_constant()?.as_i64() != 0 { a } else { b }.clone())
        }
        _ => None,
    }
}
