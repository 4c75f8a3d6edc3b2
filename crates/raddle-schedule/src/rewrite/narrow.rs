//! `narrow`: the operands of an integer product get the types that a dot product takes. What does
//! not fit them, such as a zero point, moves out of the sum.

use raddle_ir::index::ceil_div;
use raddle_ir::{
    Axis, BinaryOp, Condition, DType, Dot, Expr, ExprKind, Graph, Index, Interval, Stage, Tensor,
    TensorId,
};

use super::Rewriter;
use super::excess::Excess;
use super::operand::{Operand, Parts, behind};
use crate::Refusal;

/// The largest expression that is looked through, and how many of them.
const MAX_SIZE: u32 = 16;
const MAX_STAGES: u32 = 6;

impl Rewriter {
    /// Adds a stage for each operand. With offsets, also `STAGE_sum` and `STAGE_total`.
    pub(super) fn narrow(
        &mut self,
        id: TensorId,
        dot: Dot,
        along: Option<&str>,
    ) -> Result<(), Refusal> {
        let mut reason = "what it adds would be too large".to_owned();
        let narrowed = |parts: &mut Parts| narrowed(parts, dot, along, &mut reason);
        self.redefine_by(id, narrowed).ok_or_else(|| Refusal::new(reason, "remove this step"))
    }

    /// Whether the step applies, and the product and all the stages that it adds pass `test`.
    pub fn would_narrow(
        &mut self,
        (id, dot, along): (TensorId, Dot, Option<&str>),
        test: impl Fn(&Tensor) -> bool,
    ) -> bool {
        let (before, program) = (self.graph.checkpoint(), self.program);
        let attempt = |graph: &mut Graph| {
            let sum = &graph[id].clone();
            let stage =
                narrowed(&mut Parts { graph, sum, program }, dot, along, &mut String::new())?;
            graph.ids().skip(before).all(|own| test(&graph[own])).then_some(stage)
        };
        self.would_redefine(id, attempt, &test)
    }
}

/// An operand that is `value` less `offset`, with a value that fits the instruction.
struct Fitted {
    value: Expr,
    offset: Expr,
}

fn narrowed(
    parts: &mut Parts,
    dot: Dot,
    along: Option<&str>,
    reason: &mut String,
) -> Option<Stage> {
    let mut refuse = |text: String| *reason = text;
    let (graph, sum) = (&*parts.graph, parts.sum);
    let Some((given, stage)) = parts.contraction(DType::I32) else {
        refuse("it is no sum of products of `i32`".into());
        return None;
    };
    let mut operands = given.map(|factor| {
        let own = Operand::of(graph, sum, factor);
        Operand { value: seen_through(graph, &own.value, MAX_STAGES), ..own }
    });
    let mut reduction = stage.reduction.clone();
    if let Some(name) = along
        && lengthen(&mut reduction, &mut operands, (sum.rank(), name), dot.terms()).is_none()
    {
        let terms = dot.terms();
        refuse(format!(
            "it sums over no axis `{name}` that can be made a multiple of {terms} long"
        ));
        return None;
    }
    // Weights do best as the second operand: any offset of the first then costs nothing in a run.
    let first = usize::from(operands[0].is_constant);
    let fit = |dot: Dot, first: usize| {
        let own = |n: usize| fitted(graph, sum, &operands[n], dot.values()[n ^ first]);
        Some(([own(0)?, own(1)?], first, None))
    };
    let with_excess = || {
        let axis = sum
            .all_axes()
            .position(|own| Some(&*own.name) == along)
            .filter(|_| dot == Dot::U8I7)?;
        let (sides, ..) = fit(Dot::U8I8, first)?;
        let excess = Excess::of(graph, sum, axis, &operands[1 - first], &sides[1 - first].value)?;
        Some((sides, first, Some(excess)))
    };
    let found = fit(dot, first).or_else(|| fit(dot, 1 - first)).or_else(with_excess);
    let Some((sides, first, excess)) = found else {
        refuse(format!("its factors are not known to fit `{}`", dot.name()));
        return None;
    };

    let (mut factors, mut offsets) = (Vec::new(), Vec::new());
    for (n, (operand, side)) in operands.into_iter().zip(sides).enumerate() {
        let stored = parts.operand(operand.axes, wrapped(&side.value, dot.types()[n ^ first]))?;
        offsets.push(side.offset.at(&operand.point).simplified(&sum.ranges()));
        factors.push(parts.graph.load(stored, operand.point).cast(DType::I32));
    }
    let (term, zero) = (&factors[0] * factors[1].clone(), factors[0].like(0.0));
    if excess.is_none() && offsets.iter().all(|own| *own == zero) {
        return Some(Stage { reduction, body: term, ..stage.clone() });
    }
    // (a - p) * (b - q) = a * b - p * (b - q) - q * a
    let mut whole = match excess {
        Some(own) => own.product(parts, &factors[first], &factors[1 - first])?,
        None => parts.product(&reduction, factors.clone().try_into().ok()?)?,
    };
    let centred = less(factors[1 - first].clone(), &offsets[1 - first]);
    for (offset, term) in
        [(&offsets[first], centred), (&offsets[1 - first], factors[first].clone())]
    {
        if *offset != zero {
            let is_folded = offset.as_constant().is_some();
            let total = parts.summed(
                "total",
                &reduction,
                if is_folded { term * offset.clone() } else { term },
            )?;
            whole = whole - if is_folded { total } else { total * offset.clone() };
        }
    }
    Some(Stage::map(whole))
}

/// Pads the operands with zeros, until the reduction's axis of this name is a multiple of `unit`.
fn lengthen(
    reduction: &mut [Axis],
    operands: &mut [Operand; 2],
    (rank, name): (usize, &str),
    unit: i64,
) -> Option<()> {
    let place = reduction.iter().position(|own| own.name == name)?;
    let length = reduction[place].extent.index().as_constant()?;
    if length % unit == 0 {
        return Some(());
    }
    let (var, longer) = (Index::axis(rank + place), ceil_div(length, unit) * unit);
    for Operand { axes, value, point, .. } in operands {
        let axis = point.iter().position(|own| *own == var)?;
        let uses = point.iter().filter(|own| own.vars().contains(&var.vars()[0])).count();
        (uses == 1).then_some(())?;
        let is_there = Condition::less(Index::axis(axis), length);
        *value = match value.kind() {
            ExprKind::If(own, inside, fill) if *fill == value.like(0.0) => {
                inside.clone().only_where(own.iter().cloned().chain([is_there]))
            }
            _ => value.clone().only_where([is_there]),
        };
        axes[axis].extent = longer.into();
    }
    reduction[place].extent = longer.into();
    Some(())
}

fn less(value: Expr, offset: &Expr) -> Expr {
    if *offset == value.like(0.0) { value } else { value - offset.clone() }
}

/// `value` in terms of the narrow tensors that it comes from, and with its constants known.
fn seen_through(graph: &Graph, value: &Expr, stages: u32) -> Expr {
    let is_simple = |body: &Expr| {
        let mut is_linear = body.size() <= MAX_SIZE && stages > 0;
        body.visit(&mut |node| {
            is_linear &= node.dtype().is_small_integer()
                && !matches!(node.kind(), ExprKind::Binary(op, ..) if *op != BinaryOp::Sub && *op != BinaryOp::Add)
        });
        is_linear
    };
    value.rewrite(&mut |node| match node.kind() {
        _ if !node.dtype().is_small_integer() => node,
        _ if let Interval { min, max } = graph.integer_values(&node)
            && min == max
            && node.loads().iter().all(|own| graph[own.tensor].rank() < 2) =>
        {
            node.like(min as f64)
        }
        ExprKind::Binary(BinaryOp::Sub, a, b) => less(a.clone(), b),
        _ => {
            match behind(graph, &node).filter(|body| node.dtype() == DType::I32 && is_simple(body))
            {
                Some(body) => seen_through(graph, &body, stages - 1),
                None => node,
            }
        }
    })
}

fn fitted(graph: &Graph, sum: &Tensor, operand: &Operand, room: Interval) -> Option<Fitted> {
    let whole = Fitted { value: operand.value.clone(), offset: operand.value.like(0.0) };
    if room.contains(graph.integer_values(&whole.value)) {
        return Some(whole);
    }
    let is_offset =
        |own: &Expr| !operand.varies(sum, own) && graph.reads_inside(sum, &own.at(&operand.point));
    let Fitted { value, offset } = split(&operand.value, &is_offset);
    let values = graph.integer_values(&value);
    let fits = |shift: &i64| room.contains(Interval::new(values.min + shift, values.max + shift));
    let shift = [0, 128, -128, room.min - values.min].into_iter().find(fits)?;
    Some(Fitted { value: plus(value, shift), offset: plus(offset, shift) })
}

fn plus(value: Expr, number: i64) -> Expr {
    match value.kind() {
        _ if number == 0 => value,
        ExprKind::Constant(own) => value.like((own.as_i64() + number) as f64),
        ExprKind::If(..) => value.map_operands(|side| plus(side.clone(), number)),
        _ => value + number as f64,
    }
}

/// Padding with zeros becomes padding with the offset.
fn split(value: &Expr, is_offset: &dyn Fn(&Expr) -> bool) -> Fitted {
    match value.kind() {
        ExprKind::Binary(BinaryOp::Sub, a, b) if is_offset(b) => {
            Fitted { value: a.clone(), offset: b.clone() }
        }
        ExprKind::If(conditions, inside, fill) if *fill == value.like(0.0) => {
            let Fitted { value, offset } = split(inside, is_offset);
            Fitted { value: Expr::when(conditions.clone(), value, offset.clone()), offset }
        }
        _ => Fitted { value: value.clone(), offset: value.like(0.0) },
    }
}

/// A cast to a narrower type, moved inwards so that vectors are full of that.
fn wrapped(value: &Expr, dtype: DType) -> Expr {
    let own = |operand: &Expr| wrapped(operand, dtype);
    match value.kind() {
        ExprKind::Constant(number) => Expr::constant(dtype, *number),
        _ if value.dtype().bytes() <= dtype.bytes() => value.clone().cast(dtype),
        ExprKind::Cast(from) if from.dtype().is_integer() => own(from),
        ExprKind::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) => own(a).binary(*op, own(b)),
        ExprKind::If(conditions, a, b) => Expr::when(conditions.clone(), own(a), own(b)),
        _ => value.clone().cast(dtype),
    }
}
