//! A row of the operator table.

use raddle_ir::DType;
use raddle_ops::shape::all_fixed;
use raddle_ops::{Result, Value, ensure};

use crate::onnx::node::Node;

type One = fn(&mut Node) -> Result<Value>;
type Several = fn(&mut Node) -> Result<Vec<Value>>;

enum Conversion {
    One(One),
    Several(Several),
}

/// Which axes of an operator's inputs may have dynamic sizes.
#[derive(Clone, Copy, PartialEq)]
enum Dynamic {
    None,
    /// The first of the first input.
    Batch,
    /// The conversion refuses those that it cannot take.
    Any,
}

pub struct Operator {
    pub name: &'static str,
    max_inputs: usize,
    conversion: Conversion,
    /// Whether its conversion sees `f32` for `f16`, so that its own numbers keep their precision.
    widens: bool,
    /// For each output of such an operator, the input whose type it has. The default is the first.
    typed_by: &'static [usize],
    dynamic: Dynamic,
    /// For the manual.
    limit: &'static str,
}

pub const fn one(name: &'static str, max_inputs: usize, convert: One) -> Operator {
    Operator::new(name, max_inputs, Conversion::One(convert))
}

pub const fn several(name: &'static str, max_inputs: usize, convert: Several) -> Operator {
    Operator::new(name, max_inputs, Conversion::Several(convert))
}

impl Operator {
    const fn new(name: &'static str, max_inputs: usize, conversion: Conversion) -> Operator {
        let dynamic = Dynamic::None;
        Operator { name, max_inputs, conversion, widens: false, typed_by: &[], dynamic, limit: "" }
    }

    pub const fn wide(self) -> Operator {
        Operator { widens: true, ..self }
    }

    pub const fn typed_by(self, inputs: &'static [usize]) -> Operator {
        Operator { typed_by: inputs, ..self.wide() }
    }

    pub const fn dynamic(self) -> Operator {
        Operator { dynamic: Dynamic::Any, ..self }
    }

    pub const fn dynamic_batch(self) -> Operator {
        Operator { dynamic: Dynamic::Batch, ..self }
    }

    pub const fn limit(self, limit: &'static str) -> Operator {
        Operator { limit, ..self }
    }

    /// Its row of the manual's table, in Markdown.
    pub fn row(&self) -> String {
        let ranges = ["no", "batch", "yes"][self.dynamic as usize];
        format!("| `{}` | {ranges} | {} |\n", self.name, self.limit)
    }

    /// The node's outputs, in order.
    pub fn convert(&self, node: &mut Node) -> Result<Vec<Value>> {
        let (found, most) = (node.inputs.len(), self.max_inputs);
        ensure!(found <= most, "it has {found} inputs, but takes at most {most}");
        node.takes_dynamic = self.dynamic != Dynamic::None;
        let given = Vec::from_iter(node.inputs.iter().map(|input| Some(input.as_ref()?.dtype)));
        for position in 0..found {
            let Some(x) = node.optional(position) else { continue };
            let free = match self.dynamic {
                Dynamic::Any => x.rank(),
                dynamic => usize::from(dynamic == Dynamic::Batch && position == 0),
            };
            all_fixed(&x.shape[free.min(x.rank())..])?;
            if self.widens && x.dtype.is_half() {
                node.inputs[position] = Some(node.builder.cast("wide", &x, DType::F32)?);
            }
        }
        let narrow =
            node.inputs.iter().flatten().find_map(|own| node.builder.formats.get(&own.id).copied());
        let mut results = match self.conversion {
            Conversion::Several(convert) => convert(node)?,
            Conversion::One(convert) => vec![convert(node)?],
        };
        for (position, result) in results.iter_mut().enumerate().filter(|_| self.widens) {
            let like = self.typed_by.get(position).and_then(|&input| *given.get(input)?);
            if result.dtype == DType::F32
                && let Some(half) = like.or(given[0]).filter(|own| own.is_half())
            {
                *result = node.builder.cast("narrow", result, half)?;
            }
        }
        // All other operators that may take such numbers only move them.
        let converts = ["Cast", "Quantiz", "Dequantiz"].iter().any(|word| self.name.contains(word));
        for (result, format) in results
            .iter()
            .zip(narrow.into_iter().cycle())
            .filter(|own| own.0.dtype == own.1.dtype() && !converts)
        {
            node.builder.formats.insert(result.id, format);
        }
        node.check_all_consulted().map(|()| results)
    }
}
