//! A product may be fused into the sum that reads it, and a quotient may become a product. This
//! marks those that may not, since the difference would show as more than a rounding.

use crate::{
    BinaryOp, Definition, Expr, ExprKind, Function, Graph, Reducer, Stage, TensorId, UnaryOp,
};

/// Wraps in [`Expr::rounded`] each product or quotient that
///
/// - feeds a discontinuity, with no sum or approximated function in between;
/// - is added to something, and has another reader too;
/// - could cancel exactly against what it is added to.
pub fn pin_roundings(graph: &mut Graph) {
    for (id, stage) in survey(graph).1 {
        graph.redefine(id, Definition::Stage(stage));
    }
}

/// For each tensor, by position, whether it feeds a discontinuity in that way.
pub fn exact_tensors(graph: &Graph) -> Vec<bool> {
    survey(graph).0.iter().map(|need| need.is_exact).collect()
}

/// What is needed of each tensor, and the stages with their marks.
fn survey(graph: &Graph) -> (Vec<Need>, Vec<(TensorId, Stage)>) {
    let (live, count) = (graph.live(), graph.ids().len());
    let mut pins = Pins {
        uses: vec![0; count],
        forms: vec![Form::Other; count],
        needs: vec![Need::default(); count],
    };
    graph.outputs().iter().for_each(|output| pins.uses[output.tensor.position()] += 1);
    graph
        .time_loops()
        .iter()
        .flat_map(|each| &each.states)
        .filter(|state| graph[state.next].takes().is_none())
        .for_each(|state| pins.uses[state.next.position()] += 1);
    for (id, stage) in live.iter().filter_map(|&id| Some((id, graph[id].stage()?))) {
        stage.body.visit(&mut |node| {
            node.as_load().into_iter().for_each(|load| pins.uses[load.tensor.position()] += 1)
        });
        if !stage.is_reduction() && stage.recurrence.is_none() {
            pins.forms[id.position()] = pins.form(&stage.body);
        }
    }
    // What a step of a time loop or a recurrence needs, the step before must give.
    let has_cycles =
        !graph.time_loops().is_empty() || live.iter().any(|&id| graph[id].recurrence().is_some());
    loop {
        let before = pins.needs.clone();
        let stages = Vec::from_iter(live.iter().rev().filter_map(|&id| pins.stage(graph, id)));
        if !has_cycles || before == pins.needs {
            return (pins.needs, stages);
        }
    }
}

/// What a value is, whichever stages it is spread over.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// With the size of its constant factor, if it is a multiple of arbitrary data.
    Product(Option<f64>),
    Whole,
    Other,
}

/// What the readers of a value ask of it.
#[derive(Clone, Copy, Default, PartialEq)]
struct Need {
    is_exact: bool,
    role: Role,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    #[default]
    Other,
    /// Of a reduction, which may take it unrounded.
    Term,
    /// Of a sum or a difference that may take it unrounded.
    Addend,
    /// Of one that may not.
    Rounded,
}

/// By the position of a tensor.
struct Pins {
    uses: Vec<u32>,
    forms: Vec<Form>,
    needs: Vec<Need>,
}

impl Pins {
    fn stage(&mut self, graph: &Graph, id: TensorId) -> Option<(TensorId, Stage)> {
        let mut need = self.needs[id.position()];
        if need.role != Role::Other && self.uses[id.position()] > 1 {
            need.role = Role::Rounded;
        }
        let states = graph.loop_of(id).into_iter().flat_map(|owner| &owner.states);
        let earlier = states
            .filter(|own| [own.current, own.last].contains(&id))
            .flat_map(|own| [own.next, own.first]);
        let collected = graph.loop_of(id).into_iter().flat_map(|owner| &owner.collected);
        let earlier = earlier.chain(collected.filter(|own| own.last == id).map(|own| own.slice));
        for source in earlier.chain(graph[id].takes()) {
            self.needs[source.position()].is_exact |= need.is_exact;
        }
        let stage = graph[id].stage()?;
        let need = match stage.reducer {
            _ if !stage.is_reduction() => need,
            Reducer::Sum => Need { is_exact: false, role: Role::Term },
            Reducer::Prod => Need::default(),
            Reducer::Maximum | Reducer::Minimum => Need { role: Role::Other, ..need },
        };
        Some((id, Stage { body: self.pinned(&stage.body, need), ..stage.clone() }))
    }

    fn form(&self, expr: &Expr) -> Form {
        match expr.kind() {
            _ if !expr.dtype().is_float() => Form::Whole,
            ExprKind::Load(load) => self.forms[load.tensor.position()],
            ExprKind::Unary(UnaryOp::Neg, a) | ExprKind::Cast(a) => self.form(a),
            ExprKind::Unary(op, _) if is_stepped(*op) => Form::Whole,
            ExprKind::Binary(op @ (BinaryOp::Mul | BinaryOp::Div), a, b) => {
                let factor = |constant: &Expr, data: &Expr| {
                    let size = constant.as_constant()?.as_f64().abs();
                    // `x - floor(x / c) * c` is a remainder.
                    (*op == BinaryOp::Mul && self.form(data) != Form::Whole).then_some(size)
                };
                Form::Product(factor(b, a).or_else(|| factor(a, b)))
            }
            ExprKind::If(_, a, b) | ExprKind::Select(_, a, b) => {
                let is_product = |side: &&Expr| matches!(self.form(side), Form::Product(_));
                if [a, b].iter().any(is_product) { Form::Product(None) } else { Form::Other }
            }
            _ => Form::Other,
        }
    }

    fn pinned(&mut self, expr: &Expr, need: Need) -> Expr {
        let exact = Need { is_exact: true, role: Role::Other };
        let inherited = Need { role: Role::Other, ..need };
        let is_one = |factor: &Expr| factor.as_constant().is_some_and(|own| own.as_f64() == 1.0);
        let mut with = |need| expr.map_operands(|operand| self.pinned(operand, need));
        match expr.kind() {
            ExprKind::Load(load) => {
                let rebuilt = with(exact);
                let known = &mut self.needs[load.tensor.position()];
                (known.is_exact, known.role) =
                    (known.is_exact || need.is_exact, known.role.max(need.role));
                rebuilt
            }
            // An integer or a truth is a discontinuous function of any number that it comes from.
            _ if !expr.dtype().is_float() => with(exact),
            ExprKind::Binary(BinaryOp::Mul | BinaryOp::Div, _, b) if is_one(b) => with(need),
            ExprKind::Binary(BinaryOp::Mul, a, _) if is_one(a) => with(need),
            ExprKind::Binary(BinaryOp::Mul | BinaryOp::Div, ..) => {
                let product = with(inherited);
                if need.is_exact || need.role == Role::Rounded {
                    product.rounded()
                } else {
                    product
                }
            }
            ExprKind::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) => {
                let [a, b] = [(a, b), (b, a)].map(|(own, other)| {
                    let may_fuse = match (self.form(own), self.form(other)) {
                        (Form::Product(Some(own)), Form::Product(Some(other))) => own != other,
                        // The program itself says which of the two is rounded.
                        (_, Form::Product(_)) => other.as_rounded().is_some(),
                        (own, _) => *op == BinaryOp::Add || own != Form::Product(None),
                    };
                    let role = if may_fuse { Role::Addend } else { Role::Rounded };
                    self.pinned(own, Need { role, ..need })
                });
                a.binary(*op, b)
            }
            ExprKind::Binary(BinaryOp::Rem, ..) => with(exact),
            ExprKind::Binary(BinaryOp::Pow, a, b) => {
                self.pinned(a, Need::default()).binary(BinaryOp::Pow, self.pinned(b, exact))
            }
            ExprKind::Unary(op, _) if is_stepped(*op) => with(exact),
            ExprKind::Unary(UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Sqrt, _) => with(inherited),
            ExprKind::Unary(..) => with(Need::default()),
            _ if let Some(value) = expr.as_rounded() => self.pinned(value, inherited).rounded(),
            ExprKind::Select(test, a, b) if is_kink(test, a, b) => {
                let role = if need.role == Role::Addend { Role::Rounded } else { need.role };
                let [a, b] = [a, b].map(|side| self.pinned(side, Need { role, ..need }));
                Expr::select(test.map_operands(|each| self.pinned(each, inherited)), a, b)
            }
            // Lowering settles a choice in some copies of a statement and not in others.
            ExprKind::If(..) | ExprKind::Select(..) if need.role == Role::Addend => {
                with(Need { role: Role::Rounded, ..need })
            }
            ExprKind::If(..) | ExprKind::Select(..) => with(need),
            _ => with(inherited),
        }
    }
}

fn is_stepped(op: UnaryOp) -> bool {
    matches!(op, UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Library(Function::Rint))
}

/// Whether a choice by the sign of `x` is continuous, as a leaky ReLU is: both sides vanish with `x`.
fn is_kink(test: &Expr, a: &Expr, b: &Expr) -> bool {
    fn vanishes(side: &Expr, x: &Expr) -> bool {
        match side.kind() {
            _ if side == x => true,
            ExprKind::Binary(BinaryOp::Mul, a, b) => vanishes(a, x) || vanishes(b, x),
            ExprKind::Binary(BinaryOp::Div, a, _) => vanishes(a, x),
            ExprKind::Binary(BinaryOp::Sub, power, one) if *one == Expr::number(x.dtype(), 1.0) => {
                matches!(power.kind(), ExprKind::Unary(UnaryOp::Exp, own) if vanishes(own, x))
            }
            _ => is_zero(side) || side.as_rounded().is_some_and(|own| vanishes(own, x)),
        }
    }
    fn is_zero(expr: &Expr) -> bool {
        expr.as_constant().is_some_and(|value| value.as_f64() == 0.0)
    }
    let ExprKind::Binary(BinaryOp::Lt | BinaryOp::Le, left, right) = test.kind() else {
        return false;
    };
    let is_sign = |[x, zero]: [&Expr; 2]| is_zero(zero) && vanishes(a, x) && vanishes(b, x);
    [[left, right], [right, left]].into_iter().any(is_sign)
}
