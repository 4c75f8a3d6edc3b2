//! Arithmetic on shapes, in terms of named dimensions. What it says holds for all their sizes.

use raddle_ir::index::Facts;
use raddle_ir::limits::MAX_ELEMENTS;
use raddle_ir::{BinaryOp, Condition, DType, Expr, ExprKind, Extent, Graph, Index, TensorId};
use raddle_ir::{UnaryOp, Var};

use crate::error::{Error, Result};

/// Whether `a <= b`, if that is the same in every run.
fn compare(graph: &Graph, a: &Extent, b: &Extent) -> Option<bool> {
    if !a.is_dynamic() && !b.is_dynamic() {
        return Some(a.get() <= b.get());
    }
    let index = |extent: &Extent| match extent.is_dynamic() {
        true => extent.index(),
        false => extent.get().clamp(-2 * MAX_ELEMENTS, 2 * MAX_ELEMENTS).into(),
    };
    let facts = Facts::default().assuming(&graph.size_conditions());
    let goal = Condition::at_least(index(b), index(a));
    if facts.proves(&goal) { Some(true) } else { facts.proves(&goal.negated()).then_some(false) }
}

pub fn is_at_most(graph: &Graph, a: &Extent, b: &Extent) -> Result<bool> {
    compare(graph, a, b).ok_or_else(|| Error::UndecidedComparison(a.to_string(), b.to_string()))
}

/// The two in rising order.
pub fn ordered(graph: &Graph, a: &Extent, b: &Extent) -> Result<[Extent; 2]> {
    let rises = compare(graph, b, a) != Some(true) && is_at_most(graph, a, b)?;
    Ok(if rises || a.equals(b) { [a, b] } else { [b, a] }.map(Extent::clone))
}

/// The quotient, rounded down.
pub fn quotient(graph: &Graph, a: &Extent, b: &Extent) -> Option<Extent> {
    if b.is_dynamic() { a.without_factor(b, &graph.sizes) } else { a.checked_div(b) }
}

/// Evaluates a stage of integers at one point.
pub struct SymbolicEvaluator<'a> {
    pub graph: &'a Graph,
    /// An element of a tensor, by its row-major position.
    pub element: &'a dyn Fn(TensorId, usize) -> Extent,
    pub point: Vec<Index>,
}

impl SymbolicEvaluator<'_> {
    /// `None` where it cannot tell, as when an integer may wrap.
    pub fn value(&self, expr: &Expr) -> Option<Extent> {
        let at = |index: &Index| index.evaluate(&|var: Var| self.point[var.expect_axis()].offset());
        let truth = |holds: bool| Extent::from(i64::from(holds));
        let value = match expr.kind() {
            _ if expr.dtype().is_float() || expr.dtype() == DType::U64 => return None,
            ExprKind::Constant(value) => value.as_i64().into(),
            ExprKind::Index(index) => at(index).into(),
            ExprKind::Load(load) => {
                let flat = Index::flatten(&load.affine()?, &self.graph[load.tensor].shape());
                (self.element)(load.tensor, at(&flat) as usize)
            }
            ExprKind::Unary(UnaryOp::Not, a) => truth(self.value(a)?.get() == 0),
            ExprKind::Unary(UnaryOp::Neg, a) => Extent::from(0).checked_sub(&self.value(a)?)?,
            ExprKind::Unary(..) => return None,
            ExprKind::Binary(op, a, b) => self.binary(*op, self.value(a)?, self.value(b)?)?,
            ExprKind::Cast(a) if expr.dtype() == DType::Bool => {
                self.binary(BinaryOp::Ne, self.value(a)?, 0.into())?
            }
            ExprKind::Cast(a) => self.value(a)?,
            ExprKind::Select(test, a, b) => {
                self.value(if self.value(test)?.get() != 0 { a } else { b })?
            }
            ExprKind::If(tests, a, b) => {
                self.value(if tests.iter().all(|test| at(&test.0) >= 0) { a } else { b })?
            }
        };
        let [least, most] =
            [expr.dtype().lowest(), expr.dtype().highest()].map(|n| n.as_i64().into());
        (compare(self.graph, &least, &value)? && compare(self.graph, &value, &most)?)
            .then_some(value)
    }

    fn binary(&self, op: BinaryOp, a: Extent, b: Extent) -> Option<Extent> {
        let at_most = |a, b| compare(self.graph, a, b);
        let is_equal = || match (at_most(&a, &b), at_most(&b, &a)) {
            _ if a.equals(&b) => Some(true),
            (Some(false), _) | (_, Some(false)) => Some(false),
            _ => None,
        };
        let zero = Extent::from(0);
        let divided = || at_most(&zero, &a)?.then(|| quotient(self.graph, &a, &b))?;
        let holds = match op {
            BinaryOp::Add => return a.checked_add(&b),
            BinaryOp::Sub => return a.checked_sub(&b),
            BinaryOp::Mul | BinaryOp::And => return a.checked_mul(&b),
            BinaryOp::Div => return divided(),
            BinaryOp::Rem => return a.checked_sub(&divided()?.checked_mul(&b)?),
            BinaryOp::Min => return Some(ordered(self.graph, &a, &b).ok()?[0].clone()),
            BinaryOp::Max | BinaryOp::Or => {
                return Some(ordered(self.graph, &a, &b).ok()?[1].clone());
            }
            BinaryOp::Eq => is_equal()?,
            BinaryOp::Ne => !is_equal()?,
            BinaryOp::Le => at_most(&a, &b)?,
            BinaryOp::Lt => !at_most(&b, &a)?,
            _ => return None,
        };
        Some(i64::from(holds).into())
    }
}
