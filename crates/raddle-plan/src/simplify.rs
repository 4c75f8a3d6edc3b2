//! Rewrites that hold whatever the schedule: constants folded, and repeated stages read once.

use std::collections::hash_map::Entry;

use raddle_ir::numerics::pin_roundings;
use raddle_ir::{
    BinaryOp, DType, Definition, Expr, ExprKind, Graph, Index, Reducer, Scalar, Stage, Tensor,
    TensorId, UnaryOp,
};
use rustc_hash::FxHashMap;

/// Every tensor keeps its id, name and values. What nothing reads any more is left behind.
pub fn simplify(graph: &Graph) -> Graph {
    let mut graph = graph.clone();
    pin_roundings(&mut graph);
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
        let body = with_reciprocals(&graph, &stage.body.rewrite(&mut fold), false);
        let stage = Stage { body, ..stage.clone() };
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
    // A twin has passed on its readers, and a quotient has become a product.
    pin_roundings(&mut graph);
    graph
}

/// Makes products of quotients. That changes nothing if the divisor is a power of two. Otherwise it
/// costs about one rounding, and is done only for a square root or a softmax's sum: the reciprocal
/// of those is in range, and is shared by a whole row.
fn with_reciprocals(graph: &Graph, expr: &Expr, is_rounded: bool) -> Expr {
    let node = expr.map_operands(|each| with_reciprocals(graph, each, expr.as_rounded().is_some()));
    let ExprKind::Binary(BinaryOp::Div, dividend, divisor) = node.kind() else { return node };
    let is_power_of_two = |size: f64| size.to_bits() << 12 == 0 && (1e-6..1e6).contains(&size);
    let is_shared = |tensor: &Tensor| {
        let is_root = |body: &Expr| matches!(body.kind(), ExprKind::Unary(UnaryOp::Sqrt, _));
        map_body(tensor).is_some_and(is_root) || sums_shifted_powers(graph, tensor).is_some()
    };
    match (divisor.as_constant().map(Scalar::as_f64), divisor.as_load()) {
        _ if node.dtype() != DType::F32 || dividend.as_constant().is_some() => node,
        (Some(value), _) if is_power_of_two(value.abs()) => dividend.clone() * (1.0 / value),
        (_, Some(load)) if !is_rounded && is_shared(&graph[load.tensor]) => {
            dividend.clone() * (Expr::number(DType::F32, 1.0) / divisor.clone())
        }
        _ => node,
    }
}

fn map_body(tensor: &Tensor) -> Option<&Expr> {
    tensor.stage().filter(|stage| !stage.is_reduction()).map(|stage| &stage.body)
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
