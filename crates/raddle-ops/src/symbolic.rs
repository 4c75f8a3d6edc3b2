//! Arithmetic on shapes, in terms of named dimensions.

use raddle_ir::limits::MAX_DYNAMIC_ELEMENTS;
use raddle_ir::{BinaryOp, Condition, DType, Expr, ExprKind, Extent, Graph, Index, Load};
use raddle_ir::{Subscript, TensorId, UnaryOp, Var};

use crate::{Builder, Result};

/// The most terms of a reduction that is followed, such as the product of a shape.
const MAX_TERMS: i64 = 32;
/// The most elements that are visited to follow one.
const MAX_VISITS: usize = 4096;

/// Whether `a <= b`, if that is the same in every run.
pub fn compare(graph: &Graph, a: &Extent, b: &Extent) -> Option<bool> {
    if !a.is_dynamic() && !b.is_dynamic() {
        return Some(a.get() <= b.get());
    }
    let index = |extent: &Extent| match extent.is_dynamic() {
        true => extent.index(),
        false => extent.get().clamp(-2 * MAX_DYNAMIC_ELEMENTS, 2 * MAX_DYNAMIC_ELEMENTS).into(),
    };
    let goal = Condition::at_least(index(b), index(a));
    if graph.proves(&goal) { Some(true) } else { graph.proves(&goal.negated()).then_some(false) }
}

/// The quotient, rounded down.
pub fn quotient(graph: &Graph, a: &Extent, b: &Extent) -> Option<Extent> {
    if b.is_dynamic() { a.without_factor(b, &graph.sizes) } else { a.checked_div(b) }
}

/// Follows dimensions through stages of integers.
pub struct SymbolicEvaluator<'a> {
    builder: &'a mut Builder,
    /// Whether an operator needs the answer, which may then rest on guards.
    is_needed: bool,
    visits: usize,
}

impl SymbolicEvaluator<'_> {
    pub fn new(builder: &mut Builder, is_needed: bool) -> SymbolicEvaluator<'_> {
        SymbolicEvaluator { builder, is_needed, visits: 0 }
    }

    /// The body of a stage of integers, at a row-major position.
    fn definition(&self, id: TensorId, position: usize) -> Option<Expr> {
        let tensor = &self.builder.graph[id];
        let stage = tensor.stage().filter(|own| own.recurrence.is_none())?;
        tensor.axes.iter().all(|axis| !axis.extent.is_dynamic()).then_some(())?;
        let body = match stage.is_reduction() {
            true => stage.written_out(tensor.rank(), MAX_TERMS).filter(|_| self.is_needed)?,
            false => stage.body.clone(),
        };
        Some(body.at(&Index::from(position as i64).unflatten(&tensor.shape())))
    }

    /// An element as its stage defines it. `None` where it cannot tell, as when an integer may wrap.
    pub fn follow(&mut self, id: TensorId, position: usize) -> Option<Extent> {
        self.visits += 1;
        (self.visits <= MAX_VISITS).then_some(())?;
        self.value(&self.definition(id, position)?)
    }

    pub fn element(&mut self, id: TensorId, position: usize) -> Option<Extent> {
        let b = &*self.builder;
        let symbolic = b.symbolic.get(&id).map(|elements| &elements[position]);
        match symbolic.or(b.assumptions.computed.get(&(id, position))) {
            Some(own) => Some(b.canonical(own)),
            None if let Some(array) = b.known.get(&id) => Some(array.get(position).as_i64().into()),
            None if self.is_needed => self.follow(id, position),
            None => None,
        }
    }

    /// An element that may depend on data. The last stage that does more than move it becomes a size.
    pub fn size(&mut self, id: TensorId, position: usize) -> Result<Extent> {
        if let Some(extent) = self.element(id, position) {
            return Ok(extent);
        }
        let mut moved = self.definition(id, position);
        while let Some(expr) = moved.take() {
            match expr.kind() {
                ExprKind::Cast(a) if a.dtype().is_integer() && expr.dtype() == DType::I64 => {
                    moved = Some(a.clone())
                }
                ExprKind::If(..) | ExprKind::Select(..) => moved = self.chosen(&expr).cloned(),
                ExprKind::Load(load) if let Some(flat) = self.position(load) => {
                    return self.size(load.tensor, flat);
                }
                _ => {}
            }
        }
        let graph = &self.builder.graph;
        let value = graph.load(id, Index::from(position as i64).unflatten(&graph[id].shape()));
        let size = self.builder.compute_element(value)?;
        self.builder.assumptions.computed.insert((id, position), size.clone());
        Ok(size)
    }

    fn position(&mut self, load: &Load) -> Option<usize> {
        let mut flat = 0;
        for (subscript, extent) in
            load.subscripts.iter().zip(self.builder.graph[load.tensor].extents())
        {
            let size = extent.index().as_constant()?;
            let index = match subscript {
                Subscript::Affine(index) => index.as_constant()?,
                Subscript::Lookup { position, wraps } => {
                    let own = self.value(position)?.index().as_constant()?;
                    if *wraps && own < 0 { own + size } else { own }
                }
            };
            flat = flat * size + Some(index).filter(|own| (0..size).contains(own))?;
        }
        Some(flat as usize)
    }

    /// The side that a choice takes.
    fn chosen<'e>(&mut self, choice: &'e Expr) -> Option<&'e Expr> {
        let (holds, a, b) = match choice.kind() {
            ExprKind::Select(test, a, b) => (self.value(test)?.index().as_constant()? != 0, a, b),
            ExprKind::If(tests, a, b) => {
                let values = tests.iter().map(|test| test.0.as_constant());
                (values.collect::<Option<Vec<_>>>()?.iter().all(|&own| own >= 0), a, b)
            }
            _ => return None,
        };
        Some(if holds { a } else { b })
    }

    fn value(&mut self, expr: &Expr) -> Option<Extent> {
        let value = match expr.kind() {
            _ if expr.dtype().is_float() || expr.dtype() == DType::U64 => return None,
            ExprKind::Constant(value) => value.as_i64().into(),
            ExprKind::Index(index) if index.any_var(Var::is_size) => return None,
            ExprKind::Index(index) => index.as_constant()?.into(),
            ExprKind::Load(load) => {
                let position = self.position(load)?;
                self.element(load.tensor, position)?
            }
            ExprKind::Unary(UnaryOp::Not, a) => Extent::from(1).checked_sub(&self.value(a)?)?,
            ExprKind::Unary(UnaryOp::Neg, a) => Extent::from(0).checked_sub(&self.value(a)?)?,
            ExprKind::Unary(..) => return None,
            ExprKind::Binary(op, a, b) => {
                let [a, b] = [self.value(a)?, self.value(b)?];
                self.binary(*op, a, b)?
            }
            ExprKind::Cast(a) if expr.dtype() == DType::Bool => {
                let a = self.value(a)?;
                self.binary(BinaryOp::Ne, a, 0.into())?
            }
            ExprKind::Cast(a) => self.value(a)?,
            ExprKind::Select(..) | ExprKind::If(..) => {
                let side = self.chosen(expr)?;
                self.value(side)?
            }
        };
        let [least, most] =
            [expr.dtype().lowest(), expr.dtype().highest()].map(|n| n.as_i64().into());
        (self.is_at_most(&least, &value)? && self.is_at_most(&value, &most)?).then_some(value)
    }

    /// The inputs' sizes seldom change sides, so a guard will do for them. Those from data often do.
    fn is_at_most(&mut self, a: &Extent, b: &Extent) -> Option<bool> {
        let is_given = [a, b].iter().all(|own| !self.builder.is_computed(&own.index()));
        match self.is_needed && is_given {
            true => self.builder.is_at_most(a, b).ok(),
            false => compare(&self.builder.graph, a, b),
        }
    }

    fn are_equal(&mut self, a: &Extent, b: &Extent) -> Option<bool> {
        let differs = |a, b| compare(&self.builder.graph, a, b) == Some(false);
        if a.equals(b) || differs(a, b) || differs(b, a) {
            return Some(a.equals(b));
        }
        let [low, high] =
            if self.builder.example(&(a.index() - b.index())) > 0 { [b, a] } else { [a, b] };
        Some(self.is_at_most(high, low)? && self.is_at_most(low, high)?)
    }

    fn binary(&mut self, op: BinaryOp, a: Extent, b: Extent) -> Option<Extent> {
        let holds = match op {
            BinaryOp::Add => return a.checked_add(&b),
            BinaryOp::Sub => return a.checked_sub(&b),
            BinaryOp::Mul | BinaryOp::And => return a.checked_mul(&b),
            BinaryOp::Div | BinaryOp::Rem => {
                self.is_at_most(&0.into(), &a)?.then_some(())?;
                let quotient = quotient(&self.builder.graph, &a, &b)?;
                return if op == BinaryOp::Div {
                    Some(quotient)
                } else {
                    a.checked_sub(&quotient.checked_mul(&b)?)
                };
            }
            BinaryOp::Min | BinaryOp::Max | BinaryOp::Or => {
                let falls = !a.equals(&b) && compare(&self.builder.graph, &b, &a) == Some(true);
                let rises = a.equals(&b) || !falls && self.is_at_most(&a, &b)?;
                return Some(if rises == (op == BinaryOp::Min) { a } else { b });
            }
            BinaryOp::Eq => self.are_equal(&a, &b)?,
            BinaryOp::Ne => !self.are_equal(&a, &b)?,
            BinaryOp::Le => self.is_at_most(&a, &b)?,
            BinaryOp::Lt => !self.is_at_most(&b, &a)?,
            _ => return None,
        };
        Some(i64::from(holds).into())
    }
}
