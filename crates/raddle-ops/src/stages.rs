//! The ways to add a stage. Each takes a `role`, which ends the stage's label: `conv1/pad`. An
//! operator's main stage has none.

use raddle_ir::{Array, Axis, Constant, DType, Expr, Extent, Index, Reducer, Scalar, Stage};

use crate::builder::Builder;
use crate::shape::{broadcast_shape, check_limits};
use crate::{Result, Value};

impl Builder {
    /// Adds a stage with no reduction, whose `body` is given the indices of its axes.
    pub fn map(
        &mut self,
        role: &str,
        shape: &[Extent],
        body: impl FnOnce(&[Index]) -> Expr,
    ) -> Result<Value> {
        check_limits(shape)?;
        let stage = Stage::map(body(&Index::axes(shape.len())));
        self.stage(role, Axis::lettered(shape.to_vec()), stage)
    }

    /// Adds a stage whose `body` is given the stage itself too, to read its earlier elements.
    pub fn recurrence(
        &mut self,
        role: &str,
        dtype: DType,
        shape: &[Extent],
        body: impl FnOnce(&Value, &[Index]) -> Expr,
    ) -> Result<Value> {
        let own = Value { id: self.graph.next_id(), dtype, shape: shape.to_vec(), scalar: None };
        self.map(role, shape, |at| body(&own, at))
    }

    /// Adds a stage with the axes of `source`, whose `body` is given its element too.
    pub fn pointwise(
        &mut self,
        role: &str,
        source: &Value,
        body: impl FnOnce(Expr, &[Index]) -> Expr,
    ) -> Result<Value> {
        let (mut axes, at) = (self.graph[source.id].axes.clone(), Index::axes(source.rank()));
        axes.iter_mut().zip(&source.shape).for_each(|(axis, own)| axis.extent = own.clone());
        self.stage(role, axes, Stage::map(body(source.at(&at), &at)))
    }

    /// Adds a main stage, whose `body` is given an element of each operand after broadcasting.
    pub fn elementwise<const N: usize>(
        &mut self,
        operands: [&Value; N],
        body: impl FnOnce([Expr; N]) -> Expr,
    ) -> Result<Value> {
        let shape = broadcast_shape(operands.iter().map(|operand| &operand.shape[..]))?;
        let read = |at: &[_]| operands.map(|operand| operand.broadcast(&shape, at));
        // Axes keep their names down a chain, such as a convolution's n, f, h, w.
        match operands.iter().find(|operand| operand.shape == shape) {
            Some(model) => self.pointwise("", model, |_, at| body(read(at))),
            None => self.map("", &shape, |at| body(read(at))),
        }
    }

    /// Adds a reduction, whose `body` is given the indices of `shape` and those of `over`.
    pub fn reduce(
        &mut self,
        role: &str,
        shape: &[Extent],
        (reducer, over): (Reducer, &[Extent]),
        body: impl FnOnce(&[Index], &[Index]) -> Expr,
    ) -> Result<Value> {
        check_limits(shape).and(check_limits(over))?;
        let indices = Index::axes(shape.len() + over.len());
        let body = body(&indices[..shape.len()], &indices[shape.len()..]);
        let axis = |(n, extent): (usize, &Extent)| Axis::new(format!("r{n}"), extent.clone());
        let stage = Stage::reduce(reducer, over.iter().enumerate().map(axis).collect(), body);
        self.stage(role, Axis::lettered(shape.to_vec()), stage)
    }

    pub fn sum(
        &mut self,
        role: &str,
        shape: &[Extent],
        over: &[Extent],
        body: impl FnOnce(&[Index], &[Index]) -> Expr,
    ) -> Result<Value> {
        self.reduce(role, shape, (Reducer::Sum, over), body)
    }

    pub fn fill(&mut self, role: &str, shape: &[Extent], value: Expr) -> Result<Value> {
        self.map(role, shape, |_| value)
    }

    /// Adds nothing if `x` has that type.
    pub fn cast(&mut self, role: &str, x: &Value, dtype: DType) -> Result<Value> {
        if x.dtype == dtype { Ok(x.clone()) } else { self.pointwise(role, x, |x, _| x.cast(dtype)) }
    }

    /// Adds a constant that an operator has worked out.
    pub fn table(
        &mut self,
        role: &str,
        dtype: DType,
        shape: &[i64],
        values: impl IntoIterator<Item = f64>,
    ) -> Result<Value> {
        let shape = shape.iter().map(|&size| size as usize).collect();
        let array = Array::from_values(dtype, shape, values.into_iter().map(Scalar::Float));
        self.constant(role, Constant::Memory(array))
    }
}
