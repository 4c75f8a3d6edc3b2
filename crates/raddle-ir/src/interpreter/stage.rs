//! Walks a stage's points in rows, and reduces them.

use super::arithmetic::Lane;
use super::domain::Sparse;
use super::row::{Row, Storage};
use super::{Allowance, Error, Number, Slack};
use crate::{DType, Expr, Graph, Index, Load, Stage, Tensor, TensorId, Var};

/// Longer rows would fall out of the first-level cache.
const MAX_ROW: usize = 512;
/// For [`Allowance::Norms`], a smaller norm counts as this.
const LEAST_NORM: f64 = 1e-31;

pub struct Evaluator<'a> {
    graph: &'a Graph,
    tensor: &'a Tensor,
    stage: &'a Stage,
    body: Expr,
    extents: Vec<i64>,
    /// The axis that rows run along: a reduction's, or the one along which elements are adjacent.
    along: Option<usize>,
    has_lookups: bool,
    is_regrouped: bool,
    /// The roundings that an algorithm adds to those of its reduction.
    slack: f64,
    /// The two factors and their share, under [`Allowance::Norms`].
    norms: Option<([&'a Expr; 2], f64)>,
    sparse: Option<Sparse<'a>>,
}

impl<'a> Evaluator<'a> {
    /// With `singly`, elements will be asked for one at a time.
    pub fn new(graph: &'a Graph, id: TensorId, slack: &Slack, singly: bool) -> Self {
        let tensor = &graph[id];
        let norms = |share: f64| (0.0, tensor.contraction().map(|own| (own.factors, share)));
        let terms = tensor.all_axes().skip(tensor.rank()).map(|axis| axis.size() as f64);
        let is_regrouped = slack.get(&id) == Some(&Allowance::Regrouped);
        let (slack, norms) = match slack.get(&id) {
            Some(&Allowance::Norms(share)) => norms(share * terms.product::<f64>().sqrt()),
            Some(&Allowance::NormsAlone(share)) => norms(share),
            Some(&Allowance::Roundings(count)) => (count, None),
            Some(Allowance::Regrouped) | None => (0.0, None),
        };
        let stage = tensor.stage().expect("it is a stage");
        let extents: Vec<_> = tensor.all_axes().map(|axis| axis.size()).collect();
        let body = tensor.whole_body().expect("it is a stage");
        let loads = body.loads();
        let adjacent = extents[..tensor.rank()].iter().rposition(|&extent| extent > 1);
        let candidates = (tensor.rank()..extents.len()).chain(adjacent.filter(|_| !singly));
        let cost = |&axis: &usize| cost_per_point(&loads, Var::axis(axis), extents[axis]);
        let sparse = Sparse::of(graph, tensor);
        let along = candidates.min_by_key(cost).filter(|_| sparse.is_none());
        let has_lookups = body.has_lookup();
        Evaluator {
            graph,
            tensor,
            stage,
            body,
            extents,
            along,
            has_lookups,
            is_regrouped,
            slack,
            norms,
            sparse,
        }
    }

    fn terms(&self) -> i64 {
        self.extents[self.tensor.rank()..].iter().product()
    }

    /// How many elements are worth a task of their own.
    pub fn batch(&self) -> usize {
        let least = if self.along < Some(self.tensor.rank()) { MAX_ROW } else { 1 };
        least.max((1 << 14) / self.terms().max(1) as usize)
    }

    /// `count` elements from the row-major position `first` on, rounded to the tensor's type.
    pub fn elements<N: Number>(
        &self,
        storage: &impl Storage<Number = N>,
        first: usize,
        count: usize,
    ) -> Result<Vec<N>, Error> {
        let rank = self.tensor.rank();
        let mut lanes = Vec::with_capacity(count);
        let mut point = vec![0; self.extents.len()];
        while lanes.len() < count {
            let mut rest = (first + lanes.len()) as i64;
            for axis in (0..rank).rev() {
                (point[axis], rest) = (rest % self.extents[axis], rest / self.extents[axis]);
            }
            let width = match self.along {
                Some(axis) if axis < rank => self.room(&point, axis).min(count - lanes.len()),
                _ => 1,
            };
            lanes.extend(match &self.sparse {
                Some(sparse) => self.total(storage, &point, sparse.terms(storage, &point)?)?,
                None => self.reduce(storage, &mut point, width)?,
            });
        }
        if self.stage.is_reduction() && self.tensor.dtype.is_float() {
            if self.graph.flushes_subnormals {
                N::may_flush(self.tensor.dtype, &mut lanes, self.terms() as f64);
            }
            N::cast(DType::F64, self.tensor.dtype, &mut lanes);
        }
        Ok(lanes)
    }

    fn room(&self, point: &[i64], axis: usize) -> usize {
        MAX_ROW.min((self.extents[axis] - point[axis]) as usize)
    }

    /// The `width` elements from `point`, whose reduction axes are zero before and after.
    fn reduce<N: Number>(
        &self,
        storage: &impl Storage<Number = N>,
        point: &mut [i64],
        width: usize,
    ) -> Result<Vec<N>, Error> {
        let (op, dtype) = (self.stage.reducer.op(), self.tensor.dtype);
        let reduced = self.along.filter(|&axis| axis >= self.tensor.rank());
        let (mut total, mut squares) =
            (Vec::new(), vec![[0.0; 2]; self.norms.map_or(0, |_| width)]);
        loop {
            let row = Row {
                graph: self.graph,
                reader: self.tensor,
                storage,
                has_lookups: self.has_lookups,
                is_regrouped: self.is_regrouped,
                point,
                along: self.along.map_or(Var::Loop(0), Var::axis),
                skipped: 0,
                length: reduced.map_or(width, |axis| self.room(point, axis)),
            };
            let mut terms = row.evaluate(&self.body)?;
            if self.stage.is_reduction() || self.slack > 0.0 {
                N::as_terms(op, dtype, &mut terms, self.terms() as f64, self.slack);
            }
            for (side, factor) in self.norms.iter().flat_map(|own| own.0).enumerate() {
                for (lane, value) in row.evaluate(factor)?.into_iter().enumerate() {
                    let [low, high] = value.ends().map(|end| end.float().powi(2));
                    squares[lane % width][side] += if low > high { low } else { high };
                }
            }
            // The first row is the longest, so later ones fit in it.
            if total.is_empty() {
                total = terms;
            } else {
                N::combine(op, dtype, &mut total, &terms);
            }
            if !self.advance(point) {
                break;
            }
        }
        while reduced.is_some() && total.len() > 1 {
            let folded = total.split_off(total.len().div_ceil(2));
            N::combine(op, dtype, &mut total, &folded);
        }
        if self.stage.is_reduction() {
            // A sum of negative zeros starts from a positive one.
            let start = self.stage.reducer.identity(dtype).as_constant().expect("it is a number");
            N::combine(op, dtype, &mut total, &vec![N::exact(start.into()); width]);
        }
        for (sum, both) in total.iter_mut().zip(squares).filter(|_| N::ENDS > 1) {
            let [a, b] = both.map(|own: f64| own.sqrt() + LEAST_NORM);
            let margin = self.norms.map_or(0.0, |own| own.1) * a * b;
            let [low, high] = sum.ends().map(Lane::float);
            *sum = match (low - margin, high + margin) {
                (low, high) if (high - low).is_finite() => {
                    N::between(Lane::of_float(low), Lane::of_float(high))
                }
                _ => N::anything(dtype),
            };
        }
        Ok(total)
    }

    /// One element, from its terms and from what it updates.
    fn total<N: Number>(
        &self,
        storage: &impl Storage<Number = N>,
        point: &[i64],
        mut terms: Vec<N>,
    ) -> Result<Vec<N>, Error> {
        let (reducer, dtype, rank) = (self.stage.reducer, self.tensor.dtype, self.tensor.rank());
        let row = Row::at(self.graph, self.tensor, storage, point);
        let base = self.tensor.update().map(|own| self.graph.load(own.base, Index::axes(rank)));
        terms.extend(base.map(|base| row.evaluate(&base)).transpose()?.into_iter().flatten());
        let (mut total, count) = (row.evaluate(&reducer.identity(dtype))?, terms.len() as f64);
        if count > 1.0 {
            N::as_terms(reducer.op(), dtype, &mut terms, count, self.slack);
        }
        terms.iter().for_each(|term| N::combine(reducer.op(), dtype, &mut total, &[*term]));
        Ok(total)
    }

    /// Moves to the reduction's next row, if there is one.
    fn advance(&self, point: &mut [i64]) -> bool {
        for axis in (self.tensor.rank()..point.len()).rev() {
            point[axis] += if self.along == Some(axis) { MAX_ROW as i64 } else { 1 };
            if point[axis] < self.extents[axis] {
                return true;
            }
            point[axis] = 0;
        }
        false
    }
}

/// A rough time for one point of a row along `var`: short rows and scattered loads are slow.
fn cost_per_point(loads: &[&Load], var: Var, extent: i64) -> i64 {
    let of_load = |load: &&Load| {
        let strides = load.subscripts.iter().rev().map(|each| each.as_affine()?.stride(var));
        let costs = strides.enumerate().map(|(from_last, stride)| match stride {
            None => 200,
            Some(0) => 0,
            Some(_) if from_last == 0 => 0,
            Some(_) => 10,
        });
        costs.sum::<i64>() + 1000 / extent.clamp(1, MAX_ROW as i64)
    };
    loads.iter().map(of_load).sum::<i64>() + 1000 / extent.clamp(1, MAX_ROW as i64)
}
