//! What a model takes and gives, and the check of a run's inputs against that.

use std::fmt;

use raddle_ir::{Array, Index, Size};

use crate::error::{Error, Result};
use crate::inputs::{check_type, find};
use crate::source::Source;
use crate::{DType, Tensor};

/// An input or an output of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declaration {
    /// Its name in the program.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its size along each axis.
    pub shape: Vec<Dim>,
}

/// The size of one axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    /// The same in every run.
    Fixed(usize),
    /// A dimension that has a range, or an expression of such dimensions.
    Varying(String),
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Dim::Fixed(size) => size.fmt(f),
            Dim::Varying(name) => name.fmt(f),
        }
    }
}

impl fmt::Display for Declaration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shape = Vec::from_iter(self.shape.iter().map(Dim::to_string)).join(", ");
        write!(f, "{}: {}[{shape}]", self.name, self.dtype)
    }
}

fn declare(name: &str, tensor: &raddle_ir::Tensor) -> Declaration {
    let dim = |axis: &raddle_ir::Axis| match axis.extent.is_dynamic() {
        true => Dim::Varying(axis.extent.show_value()),
        false => Dim::Fixed(axis.size() as usize),
    };
    let (dtype, shape) = (DType::of(tensor.dtype), tensor.axes.iter().map(dim).collect());
    Declaration { name: name.to_owned(), dtype, shape }
}

pub struct Signature {
    pub inputs: Vec<Declaration>,
    pub outputs: Vec<Declaration>,
    rules: Vec<Rule>,
    sizes: Vec<Size>,
    /// For a size that no input's axis gives.
    default_sizes: Vec<i64>,
}

/// What one input must be.
struct Rule {
    tensor: raddle_ir::Tensor,
    /// Its axes that vary, each with its size and, if that is one dimension, the position of that.
    open: Vec<(usize, Index, Option<usize>)>,
    /// The only value that it may have, if a shape was computed from it.
    fixed: Option<Array>,
}

impl Signature {
    pub fn of(source: &Source) -> Result<Signature> {
        let graph = &source.graph;
        let rule = |(id, value): (_, Option<&Array>)| {
            let tensor: &raddle_ir::Tensor = &graph[id];
            let axes = tensor.axes.iter().enumerate().filter(|(_, axis)| axis.extent.is_dynamic());
            let open = axes.map(|(position, axis)| {
                let size = axis.extent.index();
                let dimension = size.as_var().and_then(raddle_ir::Var::as_size);
                (position, size, dimension)
            });
            let fixed = value.filter(|_| source.fixed_inputs.contains(&id)).cloned();
            Rule { tensor: tensor.clone(), open: open.collect(), fixed }
        };
        Ok(Signature {
            inputs: graph
                .inputs()
                .iter()
                .map(|&id| declare(&graph[id].label, &graph[id]))
                .collect(),
            outputs: graph
                .outputs()
                .iter()
                .map(|own| declare(&own.name, &graph[own.tensor]))
                .collect(),
            rules: source.inputs().map(rule).collect(),
            sizes: graph.sizes.clone(),
            default_sizes: source.sizes()?,
        })
    }

    /// The sizes of a run on `given`, and the bytes of each input in order.
    pub fn bind<'a>(&'a self, given: &'a [(&str, Tensor)]) -> Result<(Vec<i64>, Vec<&'a [u8]>)> {
        let mut values = vec![None; self.inputs.len()];
        for (guess, (name, value)) in given.iter().enumerate() {
            let position = match self.inputs.get(guess) {
                Some(input) if input.name == *name => guess,
                _ => find("input", name, self.inputs.iter().map(|input| &*input.name))?,
            };
            check_type(&self.rules[position].tensor, value.dtype().inner(), value.shape())?;
            if values[position].replace(value).is_some() {
                return Err(Error::input(format!("input `{name}` is given twice")));
            }
        }
        let sizes = self.sizes_in(&values)?;
        let bytes = |((rule, input), value): ((&'a Rule, &Declaration), Option<&'a Tensor>)| match (
            value,
            &rule.fixed,
        ) {
            (Some(value), Some(fixed)) if value.to_array() != *fixed => Err(Error::input(format!(
                "a shape depends on the value of `{}`; compile again to change it",
                input.name
            ))),
            (Some(value), _) => rule.check_sizes(value.shape(), &sizes).map(|()| value.bytes()),
            (None, Some(fixed)) => rule.check_sizes(fixed.shape(), &sizes).map(|()| fixed.bytes()),
            (None, None) => Err(Error::input(format!(
                "input `{}` has no value; the program takes {}",
                input.name,
                Vec::from_iter(self.inputs.iter().map(|each| format!("`{each}`"))).join(", ")
            ))),
        };
        let bytes =
            self.rules.iter().zip(&self.inputs).zip(values).map(bytes).collect::<Result<_>>()?;
        Ok((sizes, bytes))
    }

    fn sizes_in(&self, values: &[Option<&Tensor>]) -> Result<Vec<i64>> {
        let (mut sizes, mut origins) = (self.default_sizes.clone(), vec![None; self.sizes.len()]);
        for (rule, value) in
            self.rules.iter().zip(values).filter_map(|each| Some((each.0, (*each.1)?)))
        {
            for (axis, position) in rule.open.iter().filter_map(|each| Some((each.0, each.2?))) {
                let (size, here) = (value.shape()[axis] as i64, &rule.tensor.label);
                let Size { name, least, most, .. } = &self.sizes[position];
                if !(least..=most).contains(&&size) {
                    return Err(Error::input(format!(
                        "`{name}` is {size} in input `{here}`, but the program was compiled for {least} to {most}"
                    )));
                }
                if let Some(origin) =
                    origins[position].replace(here).filter(|_| sizes[position] != size)
                {
                    return Err(Error::input(format!(
                        "dimension `{name}` is {} in input `{origin}`, but {size} in input `{here}`",
                        sizes[position]
                    )));
                }
                sizes[position] = size;
            }
        }
        Ok(sizes)
    }
}

impl Rule {
    fn check_sizes(&self, shape: &[usize], sizes: &[i64]) -> Result<()> {
        for (axis, size, _) in &self.open {
            let needed =
                size.evaluate(&|var| sizes[var.as_size().expect("a shape has only sizes")]);
            if shape[*axis] as i64 != needed {
                return Err(Error::input(format!(
                    "axis {axis} of input `{}` must be {}, which is {needed} in this run, but it is {}",
                    self.tensor.label,
                    self.tensor.axes[*axis].extent.show_value(),
                    shape[*axis]
                )));
            }
        }
        Ok(())
    }
}
