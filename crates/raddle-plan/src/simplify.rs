//! Rewrites that hold whatever the schedule: constants folded, and repeated stages read once.

use std::collections::hash_map::Entry;

use raddle_ir::{
    BinaryOp, DType, Definition, Expr, ExprKind, Graph, Scalar, Stage, TensorId, UnaryOp,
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
            None => folded(&node).unwrap_or(node),
        };
        let stage = Stage { body: stage.body.rewrite(&mut fold), ..stage.clone() };
        let extents: Vec<_> = tensor.all_axes().map(|axis| axis.extent.clone()).collect();
        match first_of.entry((tensor.rank(), extents, stage.reducer, stage.body.clone())) {
            Entry::Occupied(first) if !graph.is_output(id) => _ = twins.insert(id, *first.get()),
            entry => _ = entry.or_insert(id),
        }
        graph.redefine(id, Definition::Stage(stage));
    }
    graph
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
