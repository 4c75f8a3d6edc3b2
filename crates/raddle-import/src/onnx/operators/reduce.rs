//! Reductions over whole axes.

use raddle_ir::{DType, Expr, Extent, Index, Reducer};

use crate::onnx::expression::{Formula, position};
use crate::onnx::node::Node;
use crate::onnx::problem::{Result, ensure};
use crate::onnx::value::{Value, replaced, resolve_axes, sizes};

/// A shape, and the axes of it that are reduced.
#[derive(Clone)]
pub struct Reduction {
    shape: Vec<Extent>,
    reduced: Vec<usize>,
    /// Whether reduced axes stay in the result, with size 1.
    keeps_axes: bool,
}

impl Reduction {
    /// The reduction of `x` over `axes`, which its result does not have.
    pub fn over(x: &Value, axes: impl IntoIterator<Item = usize>) -> Reduction {
        let mut reduced: Vec<_> = axes.into_iter().collect();
        reduced.sort();
        Reduction { shape: x.shape.clone(), reduced, keeps_axes: false }
    }

    pub fn keeping_axes(self, keeps_axes: bool) -> Reduction {
        Reduction { keeps_axes, ..self }
    }

    /// How many elements go into each result.
    pub fn count(&self, dtype: DType) -> Expr {
        let extents = self.reduced.iter().map(|&axis| &self.shape[axis]);
        let (open, fixed): (Vec<_>, Vec<_>) = extents.partition(|extent| extent.is_dynamic());
        let fixed = Expr::number(dtype, fixed.iter().map(|extent| extent.get() as f64).product());
        open.iter().fold(fixed, |count, extent| count * position(&extent.index()).cast(dtype))
    }

    /// The row-major position of an element within its row.
    pub fn place(&self, indices: &[Index]) -> Expr {
        let (indices, shape): (Vec<_>, Vec<_>) = self
            .reduced
            .iter()
            .map(|&axis| (indices[axis].clone(), self.shape[axis].clone()))
            .unzip();
        position(&Index::flatten(&indices, &sizes(&shape)))
    }

    /// The place of the first or the last of each row's extremes. NaN beats any number.
    pub fn place_of(
        &self,
        node: &mut Node,
        x: &Value,
        reducer: Reducer,
        is_last: bool,
    ) -> Result<Value> {
        ensure!(self.reduced.iter().all(|&axis| x.size(axis) > 0), "an empty axis has no extreme");
        let best = self.stage(node, "extreme", reducer, |at| x.at(at))?;
        let choice = if is_last { Reducer::Maximum } else { Reducer::Minimum };
        self.stage(node, "", choice, |at| {
            let is_best = x.at(at).equals(best.at(&self.row(at)));
            let is_best = if x.dtype.is_float() { is_best.or(x.at(at).nan()) } else { is_best };
            is_best.pick(self.place(at), choice.identity(DType::I64))
        })
    }

    /// Each row's `p`-norm. The squares of integers would wrap long before their norm does.
    pub fn norm(&self, node: &mut Node, x: &Value, p: i64) -> Result<Value> {
        let element = |at: &[Index]| if p == 1 { x.at(at) } else { as_float(x.at(at)) };
        let sum = self.stage(node, "", Reducer::Sum, |at| magnitude(element(at), p))?;
        node.then("norm", &sum, |sum, _| root(sum, p).cast(x.dtype))
    }

    /// The indices of the result that the element at `indices` goes into.
    pub fn row(&self, indices: &[Index]) -> Vec<Index> {
        self.collapse(indices, Index::from(0))
    }

    fn collapse<T: Clone>(&self, items: &[T], unit: T) -> Vec<T> {
        let item = |(axis, item): (usize, &T)| match self.reduced.contains(&axis) {
            true => self.keeps_axes.then(|| unit.clone()),
            false => Some(item.clone()),
        };
        items.iter().enumerate().filter_map(item).collect()
    }

    /// Adds the stage that reduces `element`, a function of the unreduced indices.
    pub fn stage(
        &self,
        node: &mut Node,
        role: &str,
        reducer: Reducer,
        element: impl FnOnce(&[Index]) -> Expr,
    ) -> Result<Value> {
        let shape = self.collapse(&self.shape, Extent::from(1));
        let over: Vec<_> = self.reduced.iter().map(|&axis| self.shape[axis].clone()).collect();
        node.reduce(role, &shape, (reducer, &over), |at, r| {
            let index = |axis: usize| match self.reduced.binary_search(&axis) {
                Ok(n) => r[n].clone(),
                Err(_) if self.keeps_axes => at[axis].clone(),
                Err(reduced_before) => at[axis - reduced_before].clone(),
            };
            element(&(0..self.shape.len()).map(index).collect::<Vec<_>>())
        })
    }

    /// Integers are summed in 64 bits, so that they do not overflow before the mean would.
    pub fn mean(&self, node: &mut Node, x: &Value) -> Result<Value> {
        let wide = match x.dtype {
            DType::I64 | DType::U64 => return self.mean_in_parts(node, x),
            own if own.is_integer() => DType::I64,
            _ if node.is_centre => return self.centre(node, "", x),
            own => own,
        };
        let sum = self.stage(node, "", Reducer::Sum, |at| x.at(at).cast(wide))?;
        node.then("mean", &sum, |sum, _| (sum / self.count(wide)).cast(x.dtype))
    }

    /// A mean that gives equal values back exactly, so that a flat row less its mean is 0. The sum,
    /// which is called `role`, is an `f64`. Pairs of equal values need no such width.
    pub fn centre(&self, node: &mut Node, role: &str, x: &Value) -> Result<Value> {
        let last = self.reduced.last().map(|&axis| (axis, self.shape[axis].clone()));
        let last = last.filter(|(_, extent)| !extent.is_dynamic() && extent.get() % 128 == 0);
        let sum = match last.map(|(axis, extent)| (axis, extent.get() / 4)) {
            None => self.stage(node, role, Reducer::Sum, |at| x.at(at).cast(DType::F64))?,
            Some((axis, quarter)) => {
                let mut rows = self.clone();
                rows.shape[axis] = quarter.into();
                rows.stage(node, role, Reducer::Sum, |at| {
                    let part = |n: i64| x.at(&replaced(at, axis, at[axis].clone() + n * quarter));
                    ((part(0) + part(1)) + (part(2) + part(3))).cast(DType::F64)
                })?
            }
        };
        node.then("mean", &sum, |sum, _| (sum / self.count(DType::F64)).cast(x.dtype))
    }

    /// For integers that have no wider type: their quotients and remainders are summed apart.
    fn mean_in_parts(&self, node: &mut Node, x: &Value) -> Result<Value> {
        let count = self.count(x.dtype);
        let wholes = self.stage(node, "", Reducer::Sum, |at| x.at(at) / count.clone())?;
        let rests = self.stage(node, "rests", Reducer::Sum, |at| x.at(at).rem(&count))?;
        node.then("mean", &wholes, |wholes, at| {
            let (mean, rest) = (wholes + rests.at(at) / count.clone(), rests.at(at).rem(&count));
            let is_under = mean.below(0.0).and(rest.above(0.0)).cast(x.dtype);
            let is_over = mean.above(0.0).and(rest.below(0.0)).cast(x.dtype);
            mean + is_under - is_over
        })
    }
}

/// The reduction that a `Reduce` node's operands describe.
fn described(node: &mut Node, x: &Value) -> Result<Reduction> {
    let mut axes = resolve_axes(&node.operand_ints(1, "axes")?.unwrap_or_default(), x.rank())?;
    if !node.flag("noop_with_empty_axes", false)? && axes.is_empty() {
        axes.extend(0..x.rank());
    }
    Ok(Reduction::over(x, axes).keeping_axes(node.flag("keepdims", true)?))
}

pub fn total(node: &mut Node, reducer: Reducer) -> Result<Value> {
    node.number_input(0)?;
    extreme(node, reducer)
}

pub fn extreme(node: &mut Node, reducer: Reducer) -> Result<Value> {
    let x = node.input(0)?;
    described(node, &x)?.stage(node, "", reducer, |at| x.at(at))
}

pub fn mean(node: &mut Node) -> Result<Value> {
    let x = node.number_input(0)?;
    described(node, &x)?.mean(node, &x)
}

pub fn magnitude(x: Expr, p: i64) -> Expr {
    match p {
        1 => x.abs(),
        2 => x.squared(),
        _ => x.abs().pow(p as f64),
    }
}

pub fn root(x: Expr, p: i64) -> Expr {
    match p {
        1 => x,
        2 => x.sqrt(),
        _ => x.pow(1.0 / p as f64),
    }
}

fn as_float(x: Expr) -> Expr {
    if x.dtype().is_float() { x } else { x.cast(DType::F64) }
}

pub fn norm(node: &mut Node, p: i64) -> Result<Value> {
    let x = node.number_input(0)?;
    described(node, &x)?.norm(node, &x, p)
}

pub fn sum_of_squares(node: &mut Node) -> Result<Value> {
    let x = node.number_input(0)?;
    described(node, &x)?.stage(node, "", Reducer::Sum, |at| x.at(at).squared())
}

pub fn log_sum(node: &mut Node) -> Result<Value> {
    let x = node.number_input(0)?;
    let sum = described(node, &x)?.stage(node, "", Reducer::Sum, |at| as_float(x.at(at)))?;
    node.then("log", &sum, |sum, _| sum.log().cast(x.dtype))
}

pub fn log_sum_exp(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    let rows = described(node, &x)?;
    let largest = rows.stage(node, "max", Reducer::Maximum, |at| x.at(at))?;
    let shift =
        node.then("shift", &largest, |most, _| most.abs().below(f64::INFINITY).pick(most, 0.0))?;
    let sum =
        rows.stage(node, "", Reducer::Sum, |at| (x.at(at) - shift.at(&rows.row(at))).exp())?;
    node.then("log", &sum, |sum, at| sum.log() + shift.at(at))
}

pub fn place_of_extreme(node: &mut Node, reducer: Reducer) -> Result<Value> {
    let x = node.number_input(0)?;
    let rows = Reduction::over(&x, [node.axis(&x, 0)?]).keeping_axes(node.flag("keepdims", true)?);
    rows.place_of(node, &x, reducer, node.flag("select_last_index", false)?)
}

pub fn global_lp_pool(node: &mut Node) -> Result<Value> {
    let (image, x) = over_image(node)?;
    image.norm(node, &x, node.count("p")?.unwrap_or(2))
}

pub fn over_image(node: &Node) -> Result<(Reduction, Value)> {
    let x = node.float_input(0)?;
    ensure!(x.rank() >= 2, "shape {:?} lacks a batch or a channel axis", x.sizes());
    Ok((Reduction::over(&x, 2..x.rank()).keeping_axes(true), x))
}

pub fn global_average_pool(node: &mut Node) -> Result<Value> {
    let (image, x) = over_image(node)?;
    image.mean(node, &x)
}

pub fn global_max_pool(node: &mut Node) -> Result<Value> {
    let (image, x) = over_image(node)?;
    image.stage(node, "", Reducer::Maximum, |at| x.at(at))
}
