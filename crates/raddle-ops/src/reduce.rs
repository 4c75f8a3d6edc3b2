//! Reductions over whole axes.

use raddle_ir::{DType, Expr, Extent, Index, Reducer};

use crate::shape::sizes;
use crate::{Builder, Result, Value};

/// A tensor, and the axes of it that are reduced. The elements that give one result are a row.
#[derive(Clone)]
pub struct Reduction {
    pub(crate) x: Value,
    reduced: Vec<usize>,
    /// Whether reduced axes stay in the result, with size 1.
    keeps_axes: bool,
}

impl Reduction {
    /// The reduction of `x` over `axes`, which its result does not have.
    pub fn over(x: &Value, axes: impl IntoIterator<Item = usize>) -> Reduction {
        let mut reduced: Vec<_> = axes.into_iter().collect();
        reduced.sort();
        Reduction { x: x.clone(), reduced, keeps_axes: false }
    }

    pub fn keeping_axes(self, keeps_axes: bool) -> Reduction {
        Reduction { keeps_axes, ..self }
    }

    /// Each row's sum, product, maximum or minimum.
    pub fn of_elements(&self, b: &mut Builder, role: &str, reducer: Reducer) -> Result<Value> {
        self.stage(b, role, reducer, |at| self.x.at(at))
    }

    pub fn sum_of_squares(&self, b: &mut Builder) -> Result<Value> {
        self.stage(b, "", Reducer::Sum, |at| self.x.at(at).squared())
    }

    pub fn log_sum(&self, b: &mut Builder) -> Result<Value> {
        let sum = self.stage(b, "", Reducer::Sum, |at| as_float(self.x.at(at)))?;
        b.pointwise("log", &sum, |sum, _| sum.log().cast(self.x.dtype))
    }

    pub fn log_sum_exp(&self, b: &mut Builder) -> Result<Value> {
        let largest = self.of_elements(b, "max", Reducer::Maximum)?;
        let shift =
            b.pointwise("shift", &largest, |x, _| x.abs().below(f64::INFINITY).pick(x, 0.0))?;
        let sum = self.stage(b, "", Reducer::Sum, |at| self.minus(&shift, at).exp())?;
        b.pointwise("log", &sum, |sum, at| sum.log() + shift.at(at))
    }

    /// The position of the first or the last of each row's extremes. NaN beats any number.
    pub fn arg_extreme(&self, b: &mut Builder, reducer: Reducer, is_last: bool) -> Result<Value> {
        let x = &self.x;
        ensure!(self.reduced.iter().all(|&axis| x.size(axis) > 0), "an empty axis has no extreme");
        let best = self.of_elements(b, "extreme", reducer)?;
        let choice = if is_last { Reducer::Maximum } else { Reducer::Minimum };
        self.stage(b, "", choice, |at| {
            let is_best = x.at(at).equals(self.result_for(&best, at));
            let is_best = if x.dtype.is_float() { is_best.or(x.at(at).is_nan()) } else { is_best };
            is_best.pick(self.position_in_row(at), choice.identity(DType::I64))
        })
    }

    /// Each row's `p`-norm. The squares of integers would wrap long before their norm does.
    pub fn norm(&self, b: &mut Builder, p: i64) -> Result<Value> {
        let element = |at: &[Index]| if p == 1 { self.x.at(at) } else { as_float(self.x.at(at)) };
        let sum = self.stage(b, "", Reducer::Sum, |at| magnitude(element(at), p))?;
        b.pointwise("norm", &sum, |sum, _| root(sum, p).cast(self.x.dtype))
    }

    /// Integers are summed in 64 bits, so that they do not overflow before the mean would. A mean
    /// that is subtracted from its row must give equal values back exactly, which costs more.
    pub fn mean(&self, b: &mut Builder, is_subtracted: bool) -> Result<Value> {
        let wide = match self.x.dtype {
            DType::I64 | DType::U64 => return self.mean_in_parts(b),
            own if own.is_integer() => DType::I64,
            _ if is_subtracted => return self.precise_mean(b, ""),
            own => own,
        };
        let sum = self.stage(b, "", Reducer::Sum, |at| self.x.at(at).cast(wide))?;
        b.pointwise("mean", &sum, |sum, _| (sum / self.count(wide)).cast(self.x.dtype))
    }

    /// The squares about the mean are divided by `correction` less than their number.
    pub fn variance_and_mean(&self, b: &mut Builder, correction: f64) -> Result<[Value; 2]> {
        let mean = self.precise_mean(b, "sum")?;
        let squares = self.stage(b, "", Reducer::Sum, |at| self.minus(&mean, at).squared())?;
        let freedom = (self.count(mean.dtype) - correction).max(0.0);
        Ok([b.pointwise("variance", &squares, |sum, _| sum / freedom)?, mean])
    }

    /// A mean that gives equal values back exactly, so that a flat row less its mean is 0. The sum,
    /// which is called `role`, is an `f64`. Pairs of equal values need no such width.
    pub(crate) fn precise_mean(&self, b: &mut Builder, role: &str) -> Result<Value> {
        let x = &self.x;
        let is_quartered = |&&axis: &&usize| !x.shape[axis].is_dynamic() && x.size(axis) % 128 == 0;
        let sum = match self.reduced.last().filter(is_quartered) {
            None => self.stage(b, role, Reducer::Sum, |at| x.at(at).cast(DType::F64))?,
            Some(&axis) => {
                let (mut rows, quarter) = (self.clone(), x.size(axis) / 4);
                rows.x.shape[axis] = quarter.into();
                rows.stage(b, role, Reducer::Sum, |at| {
                    let part = |n: i64| x.at_except(at, axis, &at[axis] + n * quarter);
                    ((part(0) + part(1)) + (part(2) + part(3))).cast(DType::F64)
                })?
            }
        };
        b.pointwise("mean", &sum, |sum, _| (sum / self.count(DType::F64)).cast(x.dtype))
    }

    /// For integers that have no wider type: their quotients and remainders are summed apart.
    fn mean_in_parts(&self, b: &mut Builder) -> Result<Value> {
        let (x, count) = (&self.x, self.count(self.x.dtype));
        let wholes = self.stage(b, "", Reducer::Sum, |at| x.at(at) / count.clone())?;
        let rests = self.stage(b, "rests", Reducer::Sum, |at| x.at(at).remainder(&count))?;
        b.pointwise("mean", &wholes, |wholes, at| {
            let (rest, mean) = (rests.at(at).remainder(&count), wholes + rests.at(at) / count);
            let is_under = mean.below(0.0).and(rest.above(0.0)).cast(x.dtype);
            let is_over = mean.above(0.0).and(rest.below(0.0)).cast(x.dtype);
            mean + is_under - is_over
        })
    }

    /// How many elements a row has.
    pub(crate) fn count(&self, dtype: DType) -> Expr {
        let (dynamic, fixed): (Vec<_>, Vec<_>) =
            self.row_shape().into_iter().partition(Extent::is_dynamic);
        let fixed = Expr::number(dtype, fixed.iter().map(|extent| extent.get() as f64).product());
        dynamic.iter().fold(fixed, |count, extent| count * extent.index().to_expr().cast(dtype))
    }

    pub(crate) fn position_in_row(&self, at: &[Index]) -> Expr {
        let indices = Vec::from_iter(self.reduced.iter().map(|&axis| at[axis].clone()));
        let shape = self.row_shape();
        if !shape.iter().skip(1).any(Extent::is_dynamic) {
            return Index::flatten(&indices, &sizes(&shape)).to_expr();
        }
        let append =
            |flat, (own, size): (&Index, &Extent)| flat * size.index().to_expr() + own.to_expr();
        indices.iter().zip(&shape).fold(Expr::index(0.into()), append)
    }

    /// The element of `results` for the row that the element at `at` is in.
    pub(crate) fn result_for(&self, results: &Value, at: &[Index]) -> Expr {
        results.at(&self.collapse(at, Index::from(0)))
    }

    /// The element at `at`, less its row's element of `results`.
    pub(crate) fn minus(&self, results: &Value, at: &[Index]) -> Expr {
        self.x.at(at) - self.result_for(results, at)
    }

    fn row_shape(&self) -> Vec<Extent> {
        self.reduced.iter().map(|&axis| self.x.shape[axis].clone()).collect()
    }

    fn collapse<T: Clone>(&self, items: &[T], unit: T) -> Vec<T> {
        let item = |(axis, item): (usize, &T)| match self.reduced.contains(&axis) {
            true => self.keeps_axes.then(|| unit.clone()),
            false => Some(item.clone()),
        };
        items.iter().enumerate().filter_map(item).collect()
    }

    /// Adds the stage that reduces `element`, a function of the unreduced indices.
    pub(crate) fn stage(
        &self,
        b: &mut Builder,
        role: &str,
        reducer: Reducer,
        element: impl FnOnce(&[Index]) -> Expr,
    ) -> Result<Value> {
        let shape = self.collapse(&self.x.shape, Extent::from(1));
        b.reduce(role, &shape, (reducer, &self.row_shape()), |at, r| {
            let index = |axis: usize| match self.reduced.binary_search(&axis) {
                Ok(n) => r[n].clone(),
                Err(_) if self.keeps_axes => at[axis].clone(),
                Err(reduced_before) => at[axis - reduced_before].clone(),
            };
            element(&Vec::from_iter((0..self.x.rank()).map(index)))
        })
    }
}

pub(crate) fn magnitude(x: Expr, p: i64) -> Expr {
    match p {
        1 => x.abs(),
        2 => x.squared(),
        _ => x.abs().pow(p as f64),
    }
}

pub(crate) fn root(x: Expr, p: i64) -> Expr {
    match p {
        1 => x,
        2 => x.sqrt(),
        _ => x.pow(1.0 / p as f64),
    }
}

fn as_float(x: Expr) -> Expr {
    if x.dtype().is_float() { x } else { x.cast(DType::F64) }
}
