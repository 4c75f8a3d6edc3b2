//! The table of operators. Each file beside this one converts a family of them.

mod elementwise;
mod gather;
mod generate;
mod matmul;
mod normalize;
mod rearrange;
mod reduce;
mod reshape;
mod window;

use indexmap::IndexMap;
use raddle_ir::{BinaryOp, DType, Reducer, UnaryOp};

use super::node::Node;
use super::problem::{Result, ensure};
use super::proto;
use super::value::Value;

type One = fn(&mut Node) -> Result<Value>;
type Several = fn(&mut Node) -> Result<Vec<Value>>;

enum Conversion {
    One(One),
    Several(Several),
}

struct Operator {
    max_inputs: usize,
    conversion: Conversion,
    /// Whether f16 is computed in f32, as a long sum must be.
    widens: bool,
}

const VARIADIC: usize = usize::MAX;

fn one(max_inputs: usize, convert: One) -> Operator {
    Operator { max_inputs, conversion: Conversion::One(convert), widens: false }
}

fn several(max_inputs: usize, convert: Several) -> Operator {
    Operator { max_inputs, conversion: Conversion::Several(convert), widens: false }
}

fn wide(max_inputs: usize, convert: One) -> Operator {
    Operator { widens: true, ..one(max_inputs, convert) }
}

fn find(op_type: &str) -> Option<Operator> {
    use elementwise::{float_function, logical, of_numbers, swapped, variadic};
    Some(match op_type {
        "Abs" => one(1, |node| elementwise::number_function(node, UnaryOp::Abs)),
        "Add" => one(2, |node| of_numbers(node, BinaryOp::Add)),
        "And" => one(2, |node| logical(node, BinaryOp::And)),
        "AveragePool" => wide(1, window::average_pool),
        "BatchNormalization" => wide(5, normalize::batch),
        "Cast" => one(1, elementwise::cast),
        "CastLike" => one(2, elementwise::cast_like),
        "Ceil" => one(1, |node| float_function(node, UnaryOp::Ceil)),
        "Clip" => one(3, elementwise::clip),
        "Concat" => one(VARIADIC, rearrange::concat),
        "Constant" => one(0, generate::constant),
        "ConstantOfShape" => one(1, generate::constant_of_shape),
        "Conv" => wide(3, window::conv),
        "Div" => one(2, |node| of_numbers(node, BinaryOp::Div)),
        "Equal" => one(2, elementwise::equal),
        "Erf" => one(1, |node| float_function(node, UnaryOp::Erf)),
        "Exp" => one(1, |node| float_function(node, UnaryOp::Exp)),
        "Expand" => one(2, rearrange::expand),
        "Flatten" => one(1, reshape::flatten),
        "Floor" => one(1, |node| float_function(node, UnaryOp::Floor)),
        "Gather" => one(2, gather::gather),
        "GatherElements" => one(2, gather::gather_elements),
        "GatherND" => one(2, gather::gather_nd),
        "Gelu" => wide(1, elementwise::gelu),
        "Gemm" => wide(3, matmul::gemm),
        "GlobalAveragePool" => wide(1, reduce::global_average_pool),
        "GlobalMaxPool" => one(1, reduce::global_max_pool),
        "Greater" => one(2, |node| swapped(node, BinaryOp::Lt)),
        "GreaterOrEqual" => one(2, |node| swapped(node, BinaryOp::Le)),
        "HardSigmoid" => wide(1, elementwise::hard_sigmoid),
        "HardSwish" => wide(1, elementwise::hard_swish),
        "Identity" => one(1, |node| node.input(0)),
        "IsNaN" => one(1, |node| float_function(node, UnaryOp::IsNan)),
        "LayerNormalization" => several(3, normalize::layer),
        "LeakyRelu" => one(1, elementwise::leaky_relu),
        "Less" => one(2, |node| of_numbers(node, BinaryOp::Lt)),
        "LessOrEqual" => one(2, |node| of_numbers(node, BinaryOp::Le)),
        "Log" => one(1, |node| float_function(node, UnaryOp::Log)),
        "LogSoftmax" => wide(1, normalize::log_softmax),
        "MatMul" => wide(2, matmul::matmul),
        "Max" => one(VARIADIC, |node| variadic(node, BinaryOp::Max)),
        "MaxPool" => one(1, window::max_pool),
        "Min" => one(VARIADIC, |node| variadic(node, BinaryOp::Min)),
        "Mul" => one(2, |node| of_numbers(node, BinaryOp::Mul)),
        "Neg" => one(1, |node| elementwise::number_function(node, UnaryOp::Neg)),
        "Not" => one(1, elementwise::not),
        "Or" => one(2, |node| logical(node, BinaryOp::Or)),
        "PRelu" => one(2, elementwise::prelu),
        "Pad" => one(4, rearrange::pad),
        "Pow" => one(2, elementwise::pow),
        "RMSNormalization" => one(2, normalize::root_mean_square),
        "Range" => one(3, generate::range),
        "Reciprocal" => one(1, elementwise::reciprocal),
        "ReduceMax" => one(2, |node| reduce::extreme(node, Reducer::Maximum)),
        "ReduceMean" => wide(2, reduce::mean),
        "ReduceMin" => one(2, |node| reduce::extreme(node, Reducer::Minimum)),
        "ReduceProd" => wide(2, |node| reduce::total(node, Reducer::Prod)),
        "ReduceSum" => wide(2, |node| reduce::total(node, Reducer::Sum)),
        "Relu" => one(1, elementwise::relu),
        "Reshape" => one(2, reshape::reshape),
        "Shape" => one(1, generate::shape),
        "Sigmoid" => wide(1, elementwise::sigmoid),
        "Size" => one(1, generate::size),
        "Slice" => one(5, rearrange::slice),
        "Softmax" => wide(1, normalize::softmax),
        "Split" => several(2, rearrange::split),
        "Sqrt" => one(1, |node| float_function(node, UnaryOp::Sqrt)),
        "Squeeze" => one(2, reshape::squeeze),
        "Sub" => one(2, |node| of_numbers(node, BinaryOp::Sub)),
        "Sum" => one(VARIADIC, |node| variadic(node, BinaryOp::Add)),
        "Tanh" => one(1, |node| float_function(node, UnaryOp::Tanh)),
        "Tile" => one(2, rearrange::tile),
        "Transpose" => one(1, reshape::transpose),
        "Unsqueeze" => one(2, reshape::unsqueeze),
        "Where" => one(3, elementwise::select),
        "Xor" => one(2, |node| logical(node, BinaryOp::Ne)),
        _ => return None,
    })
}

/// Refuses a model with unsupported operators, listing all of them.
pub fn check_all_supported(nodes: &[proto::Node]) -> Result<()> {
    const NODES_NAMED: usize = 5;
    let mut users = IndexMap::<String, Vec<&str>>::new();
    for node in nodes {
        let name = match proto::is_standard_domain(&node.domain) {
            true if find(&node.op_type).is_some() => continue,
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
    let widened = operator.widens && node.input(0)?.dtype == DType::F16;
    for position in 0..found {
        if let Some(half) = node.optional(position).filter(|x| widened && x.dtype == DType::F16) {
            node.inputs[position] = Some(node.cast("wide", half, DType::F32)?);
        }
    }
    let results = match operator.conversion {
        Conversion::Several(convert) => convert(node)?,
        Conversion::One(convert) => {
            let result = convert(node)?;
            vec![if widened { node.cast("narrow", result, DType::F16)? } else { result }]
        }
    };
    node.check_all_consulted()?;
    Ok(results)
}
