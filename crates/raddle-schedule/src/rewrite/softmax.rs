//! Finds the softmax behind a factor of a sum, however it is spread over stages.

use raddle_ir::{
    BinaryOp, DType, Expr, ExprKind, Index, Load, Ranges, Reducer, TensorId, UnaryOp, Var,
};

use super::Rewriter;
use super::operand::behind;

/// Expressions are over the axes of the sum.
pub struct Softmax {
    pub score: Expr,
    pub weights: Weights,
    /// The narrowest type that the weights pass through.
    pub dtype: DType,
    /// The other factor, as it is stored.
    pub value: Expr,
    /// The stages from the scores to the sum, both left out.
    pub stages: Vec<TensorId>,
    /// For [`Weights::Powers`], the stage that adds those up, and the sum's axes in terms of its own.
    pub later_total: Option<(TensorId, Vec<Index>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Weights {
    /// `exp(score - maximum)`.
    Powers,
    /// Those over their total.
    Shares,
    /// Zeros instead, if the maximum is minus infinity.
    SharesOrZeros,
    /// Zeros in place of NaNs.
    Numbers,
}

struct Search<'a> {
    rewriter: &'a Rewriter,
    ranges: Ranges,
    /// The axis of the sum, and its length.
    key: Var,
    length: Index,
    stages: Vec<TensorId>,
    dtype: DType,
}

/// `exp(score - largest)`.
#[derive(PartialEq)]
struct Power {
    score: Expr,
    largest: Load,
}

impl Softmax {
    pub fn weighting(rewriter: &Rewriter, id: TensorId) -> Option<Softmax> {
        let sum = &rewriter.graph[id];
        let ([keys], None) = (&sum.stage()?.reduction[..], sum.update()) else { return None };
        let [a, b] = sum.contraction()?.factors;
        [[a, b], [b, a]].into_iter().find_map(|[weight, value]| {
            let (ranges, key, length) = (sum.ranges(), Var::axis(sum.rank()), keys.extent.index());
            let (stages, dtype) = (Vec::new(), sum.dtype);
            let mut search = Search { rewriter, ranges, key, length, stages, dtype };
            let (power, weights) = search.weight(weight)?;
            let later_total = (weights == Weights::Powers)
                .then(|| search.later_total(&power, sum.rank()))
                .flatten();
            let value = if let ExprKind::Cast(stored) = value.kind() { stored } else { value };
            let is_plain = power.score.dtype() == sum.dtype && !value.has_lookup();
            let (score, value, Search { stages, dtype, .. }) = (power.score, value.clone(), search);
            is_plain.then_some(Softmax { score, weights, dtype, value, stages, later_total })
        })
    }
}

impl Search<'_> {
    /// The first operation behind loads and marks of rounding.
    fn opened(&mut self, value: &Expr) -> Expr {
        if let Some(inner) = value.as_rounded() {
            return self.opened(inner);
        }
        let Some(inner) = behind(&self.rewriter.graph, value) else { return value.clone() };
        self.stages.extend(value.as_load().map(|load| load.tensor));
        self.opened(&inner.simplified(&self.ranges))
    }

    /// The same, and behind casts.
    fn uncast(&mut self, value: &Expr) -> Expr {
        let value = self.opened(value);
        let ExprKind::Cast(inner) = value.kind() else { return value };
        if !inner.dtype().is_float() {
            return value;
        }
        self.dtype =
            if inner.dtype().bytes() < self.dtype.bytes() { inner.dtype() } else { self.dtype };
        self.uncast(inner)
    }

    fn is_zero(&mut self, value: &Expr) -> bool {
        self.uncast(value).as_constant().is_some_and(|own| own.as_f64() == 0.0)
    }

    fn weight(&mut self, value: &Expr) -> Option<(Power, Weights)> {
        let value = self.uncast(value);
        let ExprKind::Select(test, a, b) = value.kind() else {
            return match self.share(&value) {
                Some(power) => Some((power, Weights::Shares)),
                None => Some((self.power(&value)?, Weights::Powers)),
            };
        };
        match self.opened(test).kind() {
            ExprKind::Unary(UnaryOp::IsNan, tested) if self.is_zero(a) => {
                let power = self.share(b)?;
                (self.share(tested)? == power).then_some((power, Weights::Numbers))
            }
            ExprKind::Binary(BinaryOp::Ne, tested, least) if self.is_zero(b) => {
                let power = self.share(a)?;
                let is_empty = least.as_constant()?.as_f64() == f64::NEG_INFINITY
                    && self.opened(tested).as_load() == Some(&power.largest);
                is_empty.then_some((power, Weights::SharesOrZeros))
            }
            _ => None,
        }
    }

    fn share(&mut self, value: &Expr) -> Option<Power> {
        let (power, total) = match self.uncast(value).kind() {
            ExprKind::Binary(BinaryOp::Div, power, total) => (power.clone(), total.clone()),
            ExprKind::Binary(BinaryOp::Mul, a, b) => {
                [[a, b], [b, a]].into_iter().find_map(|[power, scale]| {
                    let scale = self.opened(scale);
                    let ExprKind::Binary(BinaryOp::Div, one, total) = scale.kind() else {
                        return None;
                    };
                    (one.as_constant()?.as_f64() == 1.0).then(|| (power.clone(), total.clone()))
                })?
            }
            _ => return None,
        };
        let (power, total) = (self.power(&power)?, self.opened(&total));
        let term = self.term(total.as_load()?, Reducer::Sum)?;
        (self.power(&term)? == power).then_some(power)
    }

    fn power(&mut self, value: &Expr) -> Option<Power> {
        let value = self.opened(value);
        let ExprKind::Unary(UnaryOp::Exp, exponent) = value.kind() else { return None };
        let exponent = self.opened(exponent);
        let ExprKind::Binary(BinaryOp::Sub, score, largest) = exponent.kind() else { return None };
        let (score, largest) = (self.past_views(score), self.opened(largest).as_load()?.clone());
        let term = self.term(&largest, Reducer::Maximum)?;
        (self.past_views(&term) == score && !score.has_lookup()).then_some(Power { score, largest })
    }

    fn past_views(&mut self, value: &Expr) -> Expr {
        match behind(&self.rewriter.graph, value).filter(|inner| inner.as_load().is_some()) {
            Some(inner) => {
                self.stages.extend(value.as_load().map(|load| load.tensor));
                self.past_views(&inner)
            }
            None => value.simplified(&self.ranges),
        }
    }

    /// What the reduction behind a load takes for the present key, if it is along the same keys.
    fn term(&mut self, load: &Load, reducer: Reducer) -> Option<Expr> {
        let tensor = &self.rewriter.graph[load.tensor];
        let stage = tensor.stage().filter(|own| own.reducer == reducer && own.update.is_none())?;
        let row = load.affine().filter(|own| own.iter().all(|at| !at.uses(self.key)))?;
        matches!(&stage.reduction[..], [own] if own.extent.index() == self.length).then(|| {
            self.stages.push(load.tensor);
            stage.body.at(&[row, vec![self.key.into()]].concat())
        })
    }

    /// A total whose rows are those of the maximum.
    fn later_total(&mut self, power: &Power, rank: usize) -> Option<(TensorId, Vec<Index>)> {
        let (rewriter, row) = (self.rewriter, power.largest.affine()?);
        let rows = rewriter.graph[power.largest.tensor].extents();
        let readers = self.stages.iter().flat_map(|&id| rewriter.readers(id));
        let is_alike = |id: &&TensorId| rewriter.graph[**id].extents() == rows;
        let total =
            Vec::from_iter(readers.filter(is_alike).copied()).into_iter().find(|&tensor| {
                let (known, load) = (self.stages.len(), Load { tensor, ..power.largest.clone() });
                let term = self.term(&load, Reducer::Sum);
                let is_total = term.and_then(|own| self.power(&own)).as_ref() == Some(power);
                self.stages.truncate(known);
                is_total
            })?;
        let is_plain = |(at, extent): (&Index, &raddle_ir::Extent)| {
            extent.get() == 1
                || at.as_var().is_some_and(|var| self.ranges.get(var).count() == extent.get())
        };
        let place = |axis| row.iter().position(|at| *at == Index::axis(axis)).map(Index::axis);
        let axes = (0..rank).map(|axis| place(axis).unwrap_or_default()).collect();
        let is_distinct =
            |(n, at): (usize, &Index)| at.as_var().is_none() || !row[..n].contains(at);
        (row.iter().zip(&rows).all(is_plain) && row.iter().enumerate().all(is_distinct))
            .then_some((total, axes))
    }
}
