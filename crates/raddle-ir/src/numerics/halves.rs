//! `f16` and `bf16` are storage types of inputs, outputs, constants and explicit casts. What lies
//! between is `f32`.

use rustc_hash::FxHashSet;

use super::half_products::{half_products, origins, read_narrow};
use crate::{
    BinaryOp, DType, Definition, Expr, ExprKind, Graph, GraphError, Index, Stage, TensorId, UnaryOp,
};

/// Leaves no arithmetic in either. A cast to one rounds only if a front end has marked it with
/// [`Expr::rounded`]. A stage that only moves such values stays narrow, and with `has_tensor_cores`
/// so do the operands of products.
pub fn widen_halves(graph: &mut Graph, has_tensor_cores: bool) -> Result<(), GraphError> {
    let (live, readers) = (graph.live(), graph.readers());
    let products = if has_tensor_cores { half_products(graph, &live) } else { Vec::new() };
    let operands = FxHashSet::from_iter(products.iter().flat_map(|own| origins(graph, own.0)));
    let outputs =
        Vec::from_iter(graph.outputs().iter().map(|own| (own.tensor, graph[own.tensor].dtype)));
    // What is passed from step to step, or from element to element, is wide before its readers are.
    let is_passed = |&id: &TensorId| {
        graph[id].recurrence().is_some() || graph.loop_of(id).is_some_and(|each| !each.is_in_place)
    };
    for id in Vec::from_iter(graph.ids().filter(|&id| graph[id].dtype.is_half()).filter(is_passed))
    {
        graph.retype(id, DType::F32);
    }
    for id in live {
        let Some(stage) = graph[id].stage().filter(|stage| has_halves(&stage.body)).cloned() else {
            continue;
        };
        let mut body = widened(graph, &stage.body);
        let is_field = graph[id].takes().or(graph.successor(id)).is_some();
        let is_final = graph.is_output(id) && readers[id.position()].is_empty();
        let dtype = graph[id].dtype;
        if dtype.is_half() && !stage.is_reduction() {
            let is_operand = operands.contains(&id);
            let rounded = (is_field || is_final || is_operand).then(|| body.clone().cast(dtype));
            body = exactly_narrowed(&body, dtype).or(rounded).unwrap_or(body);
        }
        graph.redefine(id, Definition::Stage(Stage { body, ..stage }));
    }
    read_narrow(graph, &products);
    for (id, dtype) in outputs {
        if graph[id].dtype != dtype && graph.is_output(id) {
            let narrow = add_cast(graph, id, dtype, "narrow")?;
            graph.replace_output(id, narrow);
        }
    }
    (0..graph.time_loops.len()).try_for_each(|number| widen_loop(graph, number))
}

fn add_cast(
    graph: &mut Graph,
    id: TensorId,
    to: DType,
    suffix: &str,
) -> Result<TensorId, GraphError> {
    let (tensor, label) = (&graph[id], format!("{}/{suffix}", graph[id].label));
    let value = graph.load(id, Index::axes(tensor.rank())).cast(to);
    graph.add_stage(&label, tensor.axes.clone(), Stage::map(value))
}

/// Gives a loop what it carries and collects in the types that it now holds.
fn widen_loop(graph: &mut Graph, number: usize) -> Result<(), GraphError> {
    let mut each = graph.time_loops[number].clone();
    let mut fit = |id: &mut TensorId, like: TensorId| {
        if graph[*id].dtype != graph[like].dtype {
            *id = add_cast(graph, *id, DType::F32, "wide")?;
        }
        Ok(())
    };
    for state in &mut each.states {
        fit(&mut state.first, state.current)?;
        fit(&mut state.next, state.current)?;
    }
    each.collected.iter_mut().try_for_each(|own| fit(&mut own.slice, own.last))?;
    if each != graph.time_loops[number] {
        graph.replace_loop(number, each);
    }
    Ok(())
}

fn has_halves(expr: &Expr) -> bool {
    let mut found = false;
    expr.visit(&mut |node| found |= node.dtype().is_half());
    found
}

/// The same value, with `f32` for the halves. The tensors that it reads have their final types.
fn widened(graph: &Graph, expr: &Expr) -> Expr {
    let dtype = if expr.dtype().is_half() { DType::F32 } else { expr.dtype() };
    let wide = |operand: &Expr| widened(graph, operand);
    match expr.kind() {
        ExprKind::Constant(value) => Expr::constant(dtype, *value),
        ExprKind::Load(_) => {
            let looked_up = expr.map_operands(wide);
            let load = looked_up.as_load().expect("it is still a load");
            graph.load(load.tensor, load.subscripts.clone()).cast(dtype)
        }
        _ if let Some(value) = expr.as_rounded().filter(|own| own.dtype().is_half()) => {
            // Through `f32`, an `f64` would be rounded twice.
            let value = match value.kind() {
                ExprKind::Cast(from) if !from.dtype().is_half() => wide(from),
                _ => wide(value),
            };
            exactly_narrowed(&value, expr.dtype())
                .unwrap_or_else(|| value.cast(expr.dtype()))
                .cast(dtype)
        }
        _ if let Some(value) = expr.as_rounded() => wide(value).rounded(),
        ExprKind::Cast(operand) => wide(operand).cast(dtype),
        ExprKind::Unary(op, a) => wide(a).unary(*op),
        ExprKind::Binary(op, a, b) => wide(a).binary(*op, wide(b)),
        ExprKind::Select(test, a, b) => Expr::select(wide(test), wide(a), wide(b)),
        ExprKind::If(conditions, a, b) => Expr::when(conditions.clone(), wide(a), wide(b)),
        ExprKind::Index(_) => expr.clone(),
    }
}

/// A widened value as a `half`, if that is sure to hold it.
fn exactly_narrowed(expr: &Expr, half: DType) -> Option<Expr> {
    let narrow = |operand| exactly_narrowed(operand, half);
    match expr.kind() {
        _ if expr.dtype() != DType::F32 => None,
        ExprKind::Cast(operand) if operand.dtype() == half => Some(operand.clone()),
        ExprKind::Constant(value) => {
            (value.fitted(half) == *value).then(|| Expr::constant(half, *value))
        }
        ExprKind::Select(test, a, b) => Some(Expr::select(test.clone(), narrow(a)?, narrow(b)?)),
        ExprKind::If(tests, a, b) => Some(Expr::when(tests.clone(), narrow(a)?, narrow(b)?)),
        ExprKind::Unary(UnaryOp::Neg | UnaryOp::Abs, _)
        | ExprKind::Binary(BinaryOp::Min | BinaryOp::Max, ..) => {
            let are_exact = expr.kind().operands().into_iter().all(|each| narrow(each).is_some());
            are_exact.then(|| expr.clone().cast(half))
        }
        _ => None,
    }
}
