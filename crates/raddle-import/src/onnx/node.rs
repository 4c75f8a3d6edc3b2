//! One node, as its operator's conversion sees it, and its inputs.

use std::cell::Cell;

use raddle_ir::{DType, Expr, Extent};
use raddle_ops::shape::{all_fixed, extents};
use raddle_ops::{Builder, Result, Value, ensure, error};

use super::proto;
use super::storage::Storage;

pub struct Node<'a, 'p> {
    pub builder: &'a mut Builder,
    pub opset: i64,
    pub inputs: Vec<Option<Value>>,
    pub storage: &'a mut Storage,
    pub proto: &'p proto::Node,
    /// Whether the conversion takes dynamic sizes among an input's values.
    pub takes_dynamic: bool,
    /// Whether another node subtracts its result from its first input.
    pub is_subtracted: bool,
    /// For each attribute, whether the conversion asked for it.
    pub consulted: Vec<Cell<bool>>,
}

impl Node<'_, '_> {
    pub fn wants_output(&self, position: usize) -> bool {
        self.proto.output.get(position).is_some_and(|name| !name.is_empty())
    }

    pub fn optional(&self, position: usize) -> Option<Value> {
        self.inputs.get(position).cloned().flatten()
    }

    pub fn input(&self, position: usize) -> Result<Value> {
        self.optional(position).ok_or_else(|| error!("input {position} is missing"))
    }

    /// An input whose type passes `test`, which `wanted` describes.
    pub fn input_where(
        &self,
        position: usize,
        wanted: &str,
        test: impl Fn(DType) -> bool,
    ) -> Result<Value> {
        let value = self.input(position)?;
        let (name, dtype) = (&self.proto.input[position], value.dtype);
        ensure!(test(dtype), "input `{name}` has type {dtype}, but must be {wanted}");
        Ok(value)
    }

    pub fn float_input(&self, position: usize) -> Result<Value> {
        self.input_where(position, "floating point", DType::is_float)
    }

    pub fn number_input(&self, position: usize) -> Result<Value> {
        self.input_where(position, "a number", |dtype| dtype != DType::Bool)
    }

    pub fn bool_input(&self, position: usize) -> Result<Value> {
        self.input_of(position, DType::Bool)
    }

    pub fn integer_input(&self, position: usize) -> Result<Value> {
        self.input_where(position, "an integer", DType::is_integer)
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

    pub fn optional_index(&self, position: usize) -> Result<Option<Value>> {
        self.optional(position).map(|_| self.index_input(position)).transpose()
    }

    /// The first input, which `read` checks, and a second of the same type.
    pub fn pair(&self, read: fn(&Self, usize) -> Result<Value>) -> Result<[Value; 2]> {
        let first = read(self, 0)?;
        self.input_of(1, first.dtype).map(|second| [first, second])
    }

    /// All the inputs of a variadic operator: one or more, of one type.
    pub fn all_inputs(&self) -> Result<Vec<Value>> {
        let dtype = self.input(0)?.dtype;
        (0..self.inputs.len()).map(|position| self.input_of(position, dtype)).collect()
    }

    /// An optional input of one element, whatever its rank.
    pub fn optional_scalar(&self, position: usize, dtype: DType) -> Result<Option<Expr>> {
        let Some(value) = self.optional_of(position, dtype)? else { return Ok(None) };
        let (name, sizes) = (&self.proto.input[position], value.sizes());
        let is_scalar = sizes.iter().all(|&size| size == 1);
        ensure!(is_scalar, "input `{name}` has shape {sizes:?}, but must be a scalar");
        Ok(Some(value.first()))
    }

    /// The values of an integer input, such as a shape.
    pub fn extents(&mut self, position: usize) -> Result<Vec<Extent>> {
        let value = self.index_input(position)?;
        let extents = self.builder.evaluate_extents(&value)?;
        if self.takes_dynamic { Ok(extents) } else { all_fixed(&extents).map(|_| extents) }
    }

    /// The values of an input that must be known when compiling. One that is left out has none.
    pub fn numbers(&mut self, position: usize) -> Result<Vec<f64>> {
        self.optional(position).map_or(Ok(Vec::new()), |x| self.builder.evaluate_numbers(&x))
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
            None => Ok(self.ints(name)?.map(|ints| extents(&ints))),
        }
    }

    pub fn operand_ints(&mut self, position: usize, name: &str) -> Result<Option<Vec<i64>>> {
        self.operand_extents(position, name)?.map(|extents| all_fixed(&extents)).transpose()
    }
}

pub fn required<T>(name: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| error!("`{name}` is missing"))
}
