//! `factor`: a product of dequantised tensors becomes one of integers, and its scales move out of the sum.

use raddle_ir::{BinaryOp, DType, Expr, ExprKind, Graph, Stage, TensorId};

use super::Rewriter;
use super::operand::{Operand, Parts, behind, is_steady};
use crate::Refusal;

/// How many stages may lie between the integers and the product.
const MAX_STAGES: u32 = 8;

impl Rewriter {
    /// Adds `STAGE_sum`, and a stage for each operand.
    pub(super) fn factor(&mut self, id: TensorId) -> Result<(), Refusal> {
        let reason = "it is no sum of `f32` products of scaled integers that surely fits an `i32`";
        self.redefine_by(id, factored).ok_or(Refusal::new(reason, "remove this step"))
    }
}

fn factored(parts: &mut Parts) -> Option<Stage> {
    let (graph, sum) = (&*parts.graph, parts.sum);
    let product = sum.contraction().filter(|_| sum.dtype == DType::F32 && sum.update().is_none())?;
    let reduction = &sum.stage().filter(|own| is_steady(graph, &own.body))?.reduction;
    let [a, b] = product.factors.map(|factor| {
        let mut scales = Vec::new();
        let operand = Operand::of(graph, sum, factor);
        let is_scale = |own: &Expr| {
            !operand.varies(sum, own) && graph.reads_inside(sum, &own.at(&operand.point))
        };
        let value = integers(graph, &operand.value, MAX_STAGES, &is_scale, &mut scales)?;
        Some((Operand { value, ..operand }, scales))
    });
    let sides = [a?, b?];
    // A dynamic length counts at its largest, also where the rules plan for its typical one.
    let lengths = reduction.iter().map(|own| own.extent.index().as_constant());
    let sizes = sides.iter().map(|side| graph.integer_values(&side.0.value));
    let mut largest = lengths.chain(sizes.map(|own| Some(own.max.max(-own.min))));
    largest.try_fold(1i32, |all, own| all.checked_mul(own?.try_into().ok()?))?;

    let (mut factors, mut scales) = (Vec::new(), Vec::new());
    for (Operand { axes, value, point, .. }, own) in sides {
        scales.extend(own.iter().map(|scale| scale.at(&point).simplified(&sum.ranges())));
        let stored = parts.operand(axes, value)?;
        factors.push(parts.graph.load(stored, point));
    }
    let whole = parts.product(reduction, factors.try_into().ok()?)?;
    let scale = match scales.into_iter().reduce(|a, b| (a * b).rounded()) {
        Some(scale) if scale.loads().is_empty() => scale,
        Some(scale) => parts.stored("scale", &scale)?,
        None => return Some(Stage::map(whole.cast(DType::F32))),
    };
    // Its readers were told that it is no product, and so must not fuse it.
    Some(Stage::map((whole.cast(DType::F32) * scale).rounded()))
}

/// The `i32` of which `value` is a multiple. What it is multiplied by is added to `scales`.
fn integers(
    graph: &Graph,
    value: &Expr,
    stages: u32,
    is_scale: &dyn Fn(&Expr) -> bool,
    scales: &mut Vec<Expr>,
) -> Option<Expr> {
    match value.kind() {
        _ if let Some(own) = value.as_rounded() => integers(graph, own, stages, is_scale, scales),
        ExprKind::Cast(own) if own.dtype().is_small_integer() && own.dtype() != DType::U32 => {
            Some(own.clone().cast(DType::I32))
        }
        ExprKind::Binary(BinaryOp::Mul, a, b) => {
            let (data, scale) = [(a, b), (b, a)].into_iter().find(|own| is_scale(own.1))?;
            scales.push(scale.clone());
            integers(graph, data, stages, is_scale, scales)
        }
        ExprKind::If(conditions, inside, fill) if *fill == value.like(0.0) => {
            Some(integers(graph, inside, stages, is_scale, scales)?.only_where(conditions.clone()))
        }
        _ => integers(graph, &behind(graph, value)?, stages.checked_sub(1)?, is_scale, scales),
    }
}
