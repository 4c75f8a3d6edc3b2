//! What a model takes and gives, and the check of a run's inputs against that.

use std::fmt;

use raddle_driver::inputs::{agreed_sizes, check_type, dimensions_of, find};
use raddle_driver::{Error, Result, Source};
use raddle_ir::{Array, Index, Size, StatePair};
use raddle_runtime::State;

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

/// An input, wherever it is.
pub trait Value {
    fn kind(&self) -> (DType, &[usize]);
    fn equals(&self, fixed: &Array) -> Result<bool>;
}

impl Value for Tensor<'_> {
    fn kind(&self) -> (DType, &[usize]) {
        (self.dtype(), self.shape())
    }

    fn equals(&self, fixed: &Array) -> Result<bool> {
        Ok(self.to_array() == *fixed)
    }
}

/// An input as it was given or, if it was left out, the only value that it may have.
type Bound<'a, T> = std::result::Result<&'a T, &'a Array>;

pub struct Signature {
    pub inputs: Vec<Declaration>,
    pub outputs: Vec<Declaration>,
    /// For those inputs, and then for the state.
    rules: Vec<Rule>,
    states: Vec<StatePair>,
    pub sizes: Vec<Size>,
    /// For a size that no input's axis gives.
    default_sizes: Vec<i64>,
}

/// What one input must be.
struct Rule {
    tensor: raddle_ir::Tensor,
    /// Its axes that vary, each with its size.
    dynamic: Vec<(usize, Index)>,
    /// Those of them that are one dimension, each with the position of that.
    dimensions: Vec<(usize, usize)>,
    /// The only value that it may have, if a shape was computed from it.
    fixed: Option<Array>,
}

impl Signature {
    pub fn of(source: &Source) -> Result<Signature> {
        let (graph, states) = (&source.graph, source.graph.states.len());
        let inputs = || graph.inputs().iter().map(|&id| &graph[id]);
        let rule = |(tensor, fixed): (&raddle_ir::Tensor, _)| {
            let axes = tensor.axes.iter().enumerate().filter(|(_, axis)| axis.extent.is_dynamic());
            let dynamic = axes.map(|(position, axis)| (position, axis.extent.index())).collect();
            let dimensions = dimensions_of(tensor).collect();
            Rule { tensor: tensor.clone(), dynamic, dimensions, fixed }
        };
        let outputs = graph.outputs().iter().map(|own| declare(&own.name, &graph[own.tensor]));
        Ok(Signature {
            inputs: inputs()
                .take(inputs().len() - states)
                .map(|own| declare(&own.label, own))
                .collect(),
            outputs: outputs.take(graph.outputs().len() - states).collect(),
            states: graph.states.clone(),
            rules: inputs().zip(source.fixed_values()).map(rule).collect(),
            sizes: graph.sizes.clone(),
            default_sizes: source.sizes()?,
        })
    }

    pub fn first_replaced_state(&self) -> Option<&str> {
        let mut all = self.rules[self.inputs.len()..].iter().zip(&self.states);
        all.find(|own| own.1.appends.is_none()).map(|own| &*own.0.tensor.label)
    }

    /// The position of an output, for which the caller has memory of this type.
    pub fn destination(&self, name: &str, dtype: DType) -> Result<usize> {
        let position = find("output", name, self.outputs.iter().map(|own| &*own.name))?;
        match self.outputs[position].dtype {
            wanted if wanted == dtype => Ok(position),
            wanted => {
                Err(Error::input(format!("output `{name}` is {wanted}, but its array is {dtype}")))
            }
        }
    }

    /// The sizes of a run on `given`, and each input in order.
    pub fn bind<'a, T: Value>(
        &'a self,
        given: &'a [(&str, T)],
        state: &State,
    ) -> Result<(Vec<i64>, Vec<Bound<'a, T>>)> {
        let mut values = vec![None; self.inputs.len()];
        for (guess, (name, value)) in given.iter().enumerate() {
            let position = match self.inputs.get(guess) {
                Some(input) if input.name == *name => guess,
                _ if self.rules[self.inputs.len()..]
                    .iter()
                    .any(|own| own.tensor.label == *name) =>
                {
                    return Err(Error::input(format!(
                        "`{name}` is state, which the stream keeps; leave it out"
                    )));
                }
                _ => find("input", name, self.inputs.iter().map(|input| &*input.name))?,
            };
            let (dtype, shape) = value.kind();
            check_type(&self.rules[position].tensor, dtype.inner(), shape)?;
            if values[position].replace(value).is_some() {
                return Err(Error::input(format!("input `{name}` is given twice")));
            }
        }
        let given = || values.iter().map(|own| own.map(|value| value.kind().1));
        let mut sizes = self.sizes_in(given())?;
        if !self.states.is_empty() {
            let first = |own: &StatePair| {
                Vec::from_iter(own.first.iter().map(|n| n.at_sizes(&sizes).max(0) as usize))
            };
            let firsts = Vec::from_iter(self.states.iter().skip(state.shapes().len()).map(first));
            let shapes = Vec::from_iter(state.shapes().chain(firsts.iter().map(Vec::as_slice)));
            sizes = self.sizes_in(given().chain(shapes.iter().copied().map(Some)))?;
            let mut rules = self.rules[self.inputs.len()..].iter().zip(shapes);
            rules.try_for_each(|(rule, shape)| rule.check_sizes(shape, &sizes))?;
        }
        let bound = |(rule, value): (&'a Rule, Option<&'a T>)| match (value, &rule.fixed) {
            (Some(value), Some(fixed)) if !value.equals(fixed)? => Err(Error::input(format!(
                "a shape depends on the value of `{}`; compile again to change it",
                rule.tensor.label
            ))
            .with_changed(&rule.tensor.label)),
            (Some(value), _) => rule.check_sizes(value.kind().1, &sizes).map(|()| Ok(value)),
            (None, Some(fixed)) => rule.check_sizes(fixed.shape(), &sizes).map(|()| Err(fixed)),
            (None, None) => Err(Error::input(format!(
                "input `{}` has no value; the program takes {}",
                rule.tensor.label,
                Vec::from_iter(self.inputs.iter().map(|each| format!("`{each}`"))).join(", ")
            ))),
        };
        let all = self.rules.iter().zip(values).map(bound).collect::<Result<_>>()?;
        Ok((sizes, all))
    }

    fn sizes_in<'a>(
        &self,
        shapes: impl Iterator<Item = Option<&'a [usize]>> + Clone,
    ) -> Result<Vec<i64>> {
        let given = self.rules.iter().zip(shapes).filter_map(|each| Some((each.0, each.1?)));
        let given = given.flat_map(|(rule, shape)| {
            let size = move |&(axis, n): &(usize, _)| (&*rule.tensor.label, n, shape[axis] as i64);
            rule.dimensions.iter().map(size)
        });
        for (input, n, size) in given.clone() {
            let Size { name, least, most, .. } = &self.sizes[n];
            if !(least..=most).contains(&&size) {
                return Err(Error::unsuited(format!(
                    "`{name}` is {size} in input `{input}`, but the program was compiled for {least} to {most}"
                )));
            }
        }
        agreed_sizes(&self.sizes, self.default_sizes.clone(), given)
    }
}

impl Rule {
    fn check_sizes(&self, shape: &[usize], sizes: &[i64]) -> Result<()> {
        for (axis, size) in &self.dynamic {
            let needed = size.at_sizes(sizes);
            if shape[*axis] as i64 != needed {
                return Err(Error::unsuited(format!(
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
