//! Reductions over whole axes.

use raddle_ir::{Axis, DType, Expr, Extent, Index, Reducer, Stage};

use crate::onnx::node::Node;
use crate::onnx::problem::{Result, ensure};
use crate::onnx::value::{Value, resolve_axes};

/// A shape, and the axes of it that are reduced.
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
    pub fn count(&self) -> f64 {
        self.reduced.iter().map(|&axis| self.shape[axis].get() as f64).product()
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
        let axes = Axis::lettered(self.collapse(&self.shape, Extent::from(1)));
        let index = |axis: usize| match self.reduced.binary_search(&axis) {
            Ok(n) => Index::axis(axes.len() + n),
            Err(_) if self.keeps_axes => Index::axis(axis),
            Err(reduced_before) => Index::axis(axis - reduced_before),
        };
        let body = element(&(0..self.shape.len()).map(index).collect::<Vec<_>>());
        let axis =
            |(n, &axis): (usize, &usize)| Axis::new(format!("r{n}"), self.shape[axis].clone());
        let reduction = self.reduced.iter().enumerate().map(axis).collect();
        node.stage(role, axes, Stage::reduce(reducer, reduction, body))
    }

    /// Adds a sum called `role`, and the stage that divides it. A sum of `f16` is `f32`, since it
    /// overflows long before its mean does.
    pub fn mean(&self, node: &mut Node, role: &str, x: &Value) -> Result<Value> {
        let sum = self.stage(node, role, Reducer::Sum, |at| widened(x.at(at)))?;
        node.then("mean", &sum, |sum, _| (sum / self.count()).cast(x.dtype))
    }
}

/// `f16` as `f32`, and any other type as it is.
pub fn widened(value: Expr) -> Expr {
    if value.dtype() == DType::F16 { value.cast(DType::F32) } else { value }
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
    described(node, &x)?.mean(node, "", &x)
}

fn over_image(node: &Node) -> Result<(Reduction, Value)> {
    let x = node.float_input(0)?;
    ensure!(x.rank() >= 2, "shape {:?} lacks a batch or a channel axis", x.sizes());
    Ok((Reduction::over(&x, 2..x.rank()).keeping_axes(true), x))
}

pub fn global_average_pool(node: &mut Node) -> Result<Value> {
    let (image, x) = over_image(node)?;
    image.mean(node, "", &x)
}

pub fn global_max_pool(node: &mut Node) -> Result<Value> {
    let (image, x) = over_image(node)?;
    image.stage(node, "", Reducer::Maximum, |at| x.at(at))
}
