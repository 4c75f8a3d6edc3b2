//! `factor`: a product of dequantised tensors becomes one of integers, and its scales move out of the sum.

use raddle_ir::interpreter::Allowance;
use raddle_ir::{BinaryOp, DType, Expr, ExprKind, Graph, Index, Stage, Tensor, TensorId};

use super::Rewriter;
use super::operand::{Operand, Parts, behind};
use crate::Refusal;

/// How many stages may lie between the integers and the product.
const MAX_STAGES: u32 = 8;

impl Rewriter {
    /// Adds `STAGE_sum`, and a stage for each operand.
    pub(super) fn factor(&mut self, id: TensorId) -> Result<(), Refusal> {
        let reason = "it is no sum of `f32` products of scaled integers that surely fits an `i32`";
        self.redefine_by(id, factored).ok_or(Refusal::new(reason, "remove this step"))?;
        self.fold_divisor(id);
        Ok(())
    }

    fn only_reader(&self, id: TensorId) -> Option<(TensorId, Tensor)> {
        let &[reader] = self.readers(id).first_chunk().filter(|_| self.readers(id).len() == 1)?;
        let tensor = &self.graph[reader];
        let is_plain = tensor.stage().is_some_and(Stage::is_plain_map);
        let is_alike = tensor.extents() == self.graph[id].extents() && !self.graph.is_kept(id);
        (is_plain && is_alike && self.steps(id).is_empty()).then(|| (reader, tensor.clone()))
    }

    /// A sum with its bias may be rounded in many ways. So where it is only divided by a constant, as
    /// to be quantised again, that may go into the scale and the bias.
    fn fold_divisor(&mut self, id: TensorId) -> Option<()> {
        let whole = |graph: &Graph, id: TensorId| graph.load(id, Index::axes(graph[id].rank()));
        let product = self.graph[id].stage()?.body.as_rounded()?.clone();
        let ExprKind::Binary(BinaryOp::Mul, sum, scale) = product.kind() else { return None };
        let (mut last, (mut reader, mut tensor), mut bias) = (id, self.only_reader(id)?, None);
        if let ExprKind::Binary(BinaryOp::Add, a, b) = tensor.stage()?.body.clone().kind()
            && *a == whole(&self.graph, id)
        {
            (last, bias) = (reader, Some(b.clone()));
            (reader, tensor) = self.only_reader(last)?;
        }
        let (dividend, mut divisor) = (whole(&self.graph, last), None);
        let body = &tensor.stage()?.body;
        body.visit(&mut |node| match node.kind() {
            ExprKind::Binary(BinaryOp::Div, a, b) if *a == dividend => divisor = Some((node, b)),
            _ => {}
        });
        let (quotient, divisor) = divisor?;
        let size = divisor.as_constant()?.as_f64().abs();
        let are_constant = bias
            .iter()
            .chain([scale])
            .all(|own| Operand::spread(&self.graph, &tensor, own).is_constant);
        (are_constant && (1e-12..1e12).contains(&size)).then_some(())?;
        let named = Tensor { name: self.graph[id].name.clone(), ..tensor.clone() };
        let mut parts = Parts { graph: &mut self.graph, sum: &named, program: self.program };
        let mut divided = |suffix, own: &Expr| parts.stored(suffix, &(own / divisor.clone()));
        let mut value = sum * divided("step", scale)?;
        if let Some(bias) = bias {
            value = value + divided("start", &bias)?;
        }
        let body = body.rewrite(&mut |node| if node == *quotient { value.clone() } else { node });
        self.redefine(reader, Stage::map(body));
        self.allowances.insert(last, Allowance::Roundings(4.0));
        Some(())
    }
}

fn factored(parts: &mut Parts) -> Option<Stage> {
    let (graph, sum) = (&*parts.graph, parts.sum);
    let (given, Stage { reduction, .. }) = parts.contraction(DType::F32)?;
    let [a, b] = given.map(|factor| {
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
