//! Finds and applies the conversion of an operator. Each file beside the table converts a family.

mod activation;
mod attention;
mod bits;
mod convolution;
mod einsum;
mod elementwise;
mod gather;
mod generate;
mod loss;
mod matmul;
mod normalize;
mod pad;
mod pool;
mod quantize;
mod rearrange;
mod recurrent;
mod reduce;
mod reshape;
mod resize;
mod sample;
mod scan;
mod scatter;
mod signal;
mod table;
mod window;

use indexmap::IndexMap;
use raddle_ir::DType;

use super::node::Node;
use super::problem::{Result, ensure};
use super::proto;
use super::value::{Value, fixed};

/// It has no conversion: the nodes of one of its branches take its place.
pub const IF: &str = "If";

type One = fn(&mut Node) -> Result<Value>;
type Several = fn(&mut Node) -> Result<Vec<Value>>;

enum Conversion {
    One(One),
    Several(Several),
}

/// Which axes of an operator's inputs may have sizes that are known only at run time.
#[derive(Clone, Copy, PartialEq)]
enum Open {
    None,
    /// The first of the first input.
    Batch,
    /// The conversion refuses those that it cannot take.
    Any,
}

struct Operator {
    name: &'static str,
    max_inputs: usize,
    conversion: Conversion,
    /// Whether its conversion sees `f32` for `f16`, so that its own numbers keep their precision.
    widens: bool,
    /// For each output of such an operator, the input whose type it has. The default is the first.
    typed_by: &'static [usize],
    open: Open,
    /// For the manual.
    limit: &'static str,
}

const fn one(name: &'static str, max_inputs: usize, convert: One) -> Operator {
    Operator::new(name, max_inputs, Conversion::One(convert))
}

const fn several(name: &'static str, max_inputs: usize, convert: Several) -> Operator {
    Operator::new(name, max_inputs, Conversion::Several(convert))
}

impl Operator {
    const fn new(name: &'static str, max_inputs: usize, conversion: Conversion) -> Operator {
        Operator {
            name,
            max_inputs,
            conversion,
            widens: false,
            typed_by: &[],
            open: Open::None,
            limit: "",
        }
    }

    const fn wide(self) -> Operator {
        Operator { widens: true, ..self }
    }

    const fn typed_by(self, inputs: &'static [usize]) -> Operator {
        Operator { typed_by: inputs, ..self.wide() }
    }

    const fn open(self) -> Operator {
        Operator { open: Open::Any, ..self }
    }

    const fn open_batch(self) -> Operator {
        Operator { open: Open::Batch, ..self }
    }

    const fn but(self, limit: &'static str) -> Operator {
        Operator { limit, ..self }
    }
}

fn find(op_type: &str) -> Option<&'static Operator> {
    table::OPERATORS.iter().find(|operator| operator.name == op_type)
}

/// The rows of the manual's table, in Markdown.
pub fn operator_table() -> String {
    let row = |Operator { name, open, limit, .. }: &Operator| {
        format!("| `{name}` | {} | {limit} |\n", ["no", "batch", "yes"][*open as usize])
    };
    table::OPERATORS.iter().map(row).collect()
}

/// Refuses a model with unsupported operators, listing all of them.
pub fn check_all_supported(nodes: &[proto::Node]) -> Result<()> {
    const NODES_NAMED: usize = 5;
    let mut users = IndexMap::<String, Vec<&str>>::new();
    for node in nodes {
        let name = match proto::is_standard_domain(&node.domain) {
            true if node.op_type == IF || find(&node.op_type).is_some() => continue,
            true => node.op_type.clone(),
            false => format!("{}.{}", node.domain, node.op_type),
        };
        users.entry(name).or_default().push(node.label());
    }
    let line = |(name, nodes): (&String, &Vec<&str>)| {
        let named = nodes[..nodes.len().min(NODES_NAMED)].join("`, `");
        match nodes.len().saturating_sub(NODES_NAMED) {
            0 => format!("\n  {name}, in `{named}`"),
            more => format!("\n  {name}, in `{named}` and {more} more"),
        }
    };
    let lines: String = users.iter().map(line).collect();
    ensure!(users.is_empty(), "the model uses operators that are not supported:{lines}");
    Ok(())
}

/// The node's outputs, in order.
pub fn convert(op_type: &str, node: &mut Node) -> Result<Vec<Value>> {
    let operator = find(op_type).expect("operators are checked when the model is opened");
    let (found, most) = (node.inputs.len(), operator.max_inputs);
    ensure!(found <= most, "it has {found} inputs, but takes at most {most}");
    node.takes_dynamic_shapes = operator.open != Open::None;
    let given = Vec::from_iter(node.inputs.iter().map(|input| Some(input.as_ref()?.dtype)));
    for position in 0..found {
        let Some(x) = node.optional(position) else { continue };
        let free = match operator.open {
            Open::Any => x.rank(),
            open => usize::from(open == Open::Batch && position == 0),
        };
        x.shape.iter().skip(free).try_for_each(|extent| fixed(extent).map(drop))?;
        if operator.widens && x.dtype == DType::F16 {
            node.inputs[position] = Some(node.cast("wide", x, DType::F32)?);
        }
    }
    let mut results = match operator.conversion {
        Conversion::Several(convert) => convert(node)?,
        Conversion::One(convert) => vec![convert(node)?],
    };
    for (position, result) in results.iter_mut().enumerate().filter(|_| operator.widens) {
        let like = operator.typed_by.get(position).and_then(|&input| *given.get(input)?);
        if result.dtype == DType::F32 && like.or(given[0]) == Some(DType::F16) {
            *result = node.cast("narrow", result.clone(), DType::F16)?;
        }
    }
    node.check_all_consulted()?;
    Ok(results)
}
