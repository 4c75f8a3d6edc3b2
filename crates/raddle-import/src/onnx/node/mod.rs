//! What an operator's conversion works with: one node's inputs and attributes, and ways to add
//! stages.

mod attributes;

use std::cell::Cell;

use raddle_ir::{Array, Axis, Constant, DType, Expr, Extent, Index, Reducer, Scalar, Stage};

use super::builder::Builder;
use super::problem::{Result, ensure, problem};
use super::proto;
use super::storage::Storage;
use super::value::{Value, check_shape, fixed};

/// The largest kernel size, stride, count of heads or the like. Products of them stay within 64 bits.
pub const MAX_SETTING: i64 = 1 << 20;

pub struct Node<'a, 'p> {
    pub builder: &'a mut Builder,
    pub opset: i64,
    pub inputs: Vec<Option<Value>>,
    storage: &'a mut Storage,
    proto: &'p proto::Node,
    /// Whether the conversion copes with shapes that are known only at run time.
    pub takes_dynamic_shapes: bool,
    /// Whether another node subtracts its result from its first input.
    pub is_centre: bool,
    /// For each attribute, whether the conversion asked for it.
    consulted: Vec<Cell<bool>>,
}

impl<'a, 'p> Node<'a, 'p> {
    pub fn new(
        builder: &'a mut Builder,
        storage: &'a mut Storage,
        proto: &'p proto::Node,
        opset: i64,
        inputs: Vec<Option<Value>>,
    ) -> Self {
        let consulted = vec![Cell::new(false); proto.attribute.len()];
        let (takes_dynamic_shapes, is_centre) = (false, false);
        Node { builder, opset, inputs, storage, proto, consulted, takes_dynamic_shapes, is_centre }
    }

    pub fn output_count(&self) -> usize {
        self.proto.output.len()
    }

    pub fn wants_output(&self, position: usize) -> bool {
        self.proto.output.get(position).is_some_and(|name| !name.is_empty())
    }

    pub fn optional(&self, position: usize) -> Option<Value> {
        self.inputs.get(position).cloned().flatten()
    }

    pub fn input(&self, position: usize) -> Result<Value> {
        self.optional(position).ok_or_else(|| problem!("input {position} is missing"))
    }

    /// An input whose type passes `test`, which `wanted` describes.
    pub fn input_where(
        &self,
        position: usize,
        wanted: &str,
        test: impl Fn(DType) -> bool,
    ) -> Result<Value> {
        let value = self.input(position)?;
        ensure!(
            test(value.dtype),
            "input `{}` has type {}, but must be {wanted}",
            self.proto.input[position],
            value.dtype
        );
        Ok(value)
    }

    pub fn float_input(&self, position: usize) -> Result<Value> {
        self.input_where(position, "floating point", DType::is_float)
    }

    pub fn number_input(&self, position: usize) -> Result<Value> {
        self.input_where(position, "a number", |dtype| dtype != DType::Bool)
    }

    pub fn index_input(&self, position: usize) -> Result<Value> {
        self.input_where(position, "a signed integer", DType::is_signed)
    }

    pub fn input_of(&self, position: usize, dtype: DType) -> Result<Value> {
        self.input_where(position, dtype.name(), |found| found == dtype)
    }

    pub fn optional_of(&self, position: usize, dtype: DType) -> Result<Option<Value>> {
        self.optional(position).map(|_| self.input_of(position, dtype)).transpose()
    }

    /// All the inputs of a variadic operator: one or more, of one type.
    pub fn all_inputs(&self) -> Result<Vec<Value>> {
        let dtype = self.input(0)?.dtype;
        (0..self.inputs.len()).map(|position| self.input_of(position, dtype)).collect()
    }

    /// An optional input of one element, whatever its rank.
    pub fn optional_scalar(&self, position: usize, dtype: DType) -> Result<Option<Expr>> {
        let Some(value) = self.optional_of(position, dtype)? else { return Ok(None) };
        ensure!(
            value.sizes().iter().all(|&size| size == 1),
            "input `{}` has shape {:?}, but must be a scalar",
            self.proto.input[position],
            value.sizes()
        );
        Ok(Some(value.at(&vec![0.into(); value.rank()])))
    }

    /// The values of an integer input, such as a shape.
    pub fn extents(&mut self, position: usize) -> Result<Vec<Extent>> {
        let value = self.index_input(position)?;
        let extents = self.builder.force_extents(&value)?;
        extents
            .iter()
            .filter(|_| !self.takes_dynamic_shapes)
            .try_for_each(|each| fixed(each).map(drop))?;
        Ok(extents)
    }

    /// The values of an input that must be known when compiling. One that is left out has none.
    pub fn numbers(&mut self, position: usize) -> Result<Vec<f64>> {
        let array = self.optional(position).map(|value| self.builder.force(&value)).transpose()?;
        Ok(array.iter().flat_map(Array::values).map(Scalar::as_f64).collect())
    }

    /// The same for a scalar.
    pub fn number(&mut self, position: usize) -> Result<Option<f64>> {
        let numbers = self.numbers(position)?;
        ensure!(numbers.len() <= 1, "input `{}` must be a scalar", self.proto.input[position]);
        Ok(numbers.first().copied())
    }

    pub fn integer(&mut self, position: usize) -> Result<Option<i64>> {
        Ok(self.number(position)?.map(|number| number as i64))
    }

    /// Integers that newer opsets pass as an input, and older ones as an attribute.
    pub fn operand_extents(&mut self, position: usize, name: &str) -> Result<Option<Vec<Extent>>> {
        match self.optional(position) {
            Some(_) => self.extents(position).map(Some),
            None => Ok(self.ints(name)?.map(|ints| ints.into_iter().map(Extent::from).collect())),
        }
    }

    pub fn operand_ints(&mut self, position: usize, name: &str) -> Result<Option<Vec<i64>>> {
        self.operand_extents(position, name)?
            .map(|extents| extents.iter().map(fixed).collect())
            .transpose()
    }

    /// The node's main stage has no `role`, and takes the node's name.
    fn label(&self, role: &str) -> String {
        match role {
            "" => self.proto.label().to_owned(),
            _ => format!("{}/{role}", self.proto.label()),
        }
    }

    pub fn stage(&mut self, role: &str, axes: Vec<Axis>, stage: Stage) -> Result<Value> {
        self.builder.stage(&self.label(role), axes, stage)
    }

    /// Adds a stage with no reduction, whose `body` is given the indices of its axes.
    pub fn map(
        &mut self,
        role: &str,
        shape: &[Extent],
        body: impl FnOnce(&[Index]) -> Expr,
    ) -> Result<Value> {
        check_shape(shape)?;
        self.map_over(role, Axis::lettered(shape.to_vec()), body)
    }

    pub fn map_over(
        &mut self,
        role: &str,
        axes: Vec<Axis>,
        body: impl FnOnce(&[Index]) -> Expr,
    ) -> Result<Value> {
        let stage = Stage::map(body(&Index::axes(axes.len())));
        self.stage(role, axes, stage)
    }

    /// Adds a reduction, whose `body` is given the indices of `shape` and those of `over`.
    pub fn reduce(
        &mut self,
        role: &str,
        shape: &[Extent],
        (reducer, over): (Reducer, &[Extent]),
        body: impl FnOnce(&[Index], &[Index]) -> Expr,
    ) -> Result<Value> {
        check_shape(shape).and(check_shape(over))?;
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

    /// Adds a constant that the conversion has worked out.
    pub fn table(
        &mut self,
        role: &str,
        dtype: DType,
        shape: &[i64],
        values: impl IntoIterator<Item = f64>,
    ) -> Result<Value> {
        let shape = shape.iter().map(|&size| size as usize).collect();
        let array = Array::from_values(dtype, shape, values.into_iter().map(Scalar::Float));
        self.builder.constant(&self.label(role), Constant::Memory(array))
    }

    pub fn of_extents(&mut self, shape: Vec<usize>, elements: Vec<Extent>) -> Result<Value> {
        self.builder.of_extents(&self.label(""), shape, elements)
    }

    /// Adds a stage with the axes of `source`, whose `body` is given its element too.
    pub fn then(
        &mut self,
        role: &str,
        source: &Value,
        body: impl FnOnce(Expr, &[Index]) -> Expr,
    ) -> Result<Value> {
        let axes = self.builder.graph[source.id].axes.clone();
        self.map_over(role, axes, |at| body(source.at(at), at))
    }

    pub fn cast(&mut self, role: &str, value: Value, dtype: DType) -> Result<Value> {
        if value.dtype == dtype { Ok(value) } else { self.then(role, &value, |x, _| x.cast(dtype)) }
    }

    pub fn constant(&mut self, data: Constant) -> Result<Value> {
        self.builder.constant(&self.label(""), data)
    }

    pub fn constant_of(
        &mut self,
        dtype: DType,
        shape: Vec<usize>,
        values: impl IntoIterator<Item = Scalar>,
    ) -> Result<Value> {
        self.constant(Constant::Memory(Array::from_values(dtype, shape, values)))
    }
}

pub fn required<T>(name: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| problem!("`{name}` is missing"))
}
