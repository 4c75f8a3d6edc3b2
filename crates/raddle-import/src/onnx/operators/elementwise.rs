//! Arithmetic, casts and activations.

use raddle_ir::{BinaryOp, DType, Expr, Function};
use raddle_ops::{Result, Value, activation, bits, elementwise, ensure};

use raddle_ir::Index;
use raddle_ops::error;
use raddle_ops::formats::Format;

use crate::onnx::node::{Node, required};
use crate::onnx::storage;

pub fn on_float(node: &mut Node, body: impl FnOnce(Expr) -> Expr) -> Result<Value> {
    node.builder.elementwise([&node.float_input(0)?], |[x]| body(x))
}

pub fn on_number(node: &mut Node, body: impl FnOnce(Expr) -> Expr) -> Result<Value> {
    node.builder.elementwise([&node.number_input(0)?], |[x]| body(x))
}

pub fn library(node: &mut Node, function: Function) -> Result<Value> {
    on_float(node, |x| x.call(function))
}

pub fn with_alpha(node: &mut Node, default: f64, body: fn(Expr, f64) -> Expr) -> Result<Value> {
    let alpha = node.float_or("alpha", default)?;
    on_float(node, |x| body(x, alpha))
}

/// `read` checks the first input's type.
pub fn binary<'a, 'p>(node: &mut Node<'a, 'p>, read: Read<'a, 'p>, op: BinaryOp) -> Result<Value> {
    node.builder.elementwise(node.pair(read)?.each_ref(), |[a, b]| a.binary(op, b))
}

type Read<'a, 'p> = fn(&Node<'a, 'p>, usize) -> Result<Value>;

pub fn swapped(node: &mut Node, op: BinaryOp) -> Result<Value> {
    node.builder.elementwise(node.pair(Node::number_input)?.each_ref(), |[a, b]| b.binary(op, a))
}

pub fn variadic(node: &mut Node, op: BinaryOp) -> Result<Value> {
    let (first, mut rest) = (node.number_input(0)?, node.all_inputs()?.into_iter().skip(1));
    rest.try_fold(first, |x, y| node.builder.elementwise([&x, &y], |[a, b]| a.binary(op, b)))
}

pub fn mean(node: &mut Node) -> Result<Value> {
    let (sum, count) = (variadic(node, BinaryOp::Add)?, node.inputs.len() as f64);
    node.builder.pointwise("mean", &sum, |sum, _| sum / count)
}

pub fn remainder(node: &mut Node) -> Result<Value> {
    let (truncates, [a, b]) = (node.flag("fmod", false)?, node.pair(Node::number_input)?);
    node.builder
        .elementwise([&a, &b], |[a, b]| if truncates { a.remainder(b) } else { a.modulo(b) })
}

pub fn pow(node: &mut Node) -> Result<Value> {
    elementwise::pow(node.builder, &node.number_input(0)?, &node.number_input(1)?)
}

pub fn is_infinite(node: &mut Node) -> Result<Value> {
    let positive = node.flag("detect_positive", true)?.then_some(f64::INFINITY);
    let negative = node.flag("detect_negative", true)?.then_some(f64::NEG_INFINITY);
    on_float(node, |x| {
        let tests = positive.into_iter().chain(negative).map(|end| x.equals(end));
        tests.reduce(|a, b| a.or(b)).unwrap_or(Expr::number(DType::Bool, 0.0))
    })
}

pub fn not(node: &mut Node) -> Result<Value> {
    node.builder.elementwise([&node.bool_input(0)?], |[x]| x.not())
}

pub fn select(node: &mut Node) -> Result<Value> {
    let (then, otherwise) = (node.input(1)?, node.input_of(2, node.input(1)?.dtype)?);
    node.builder.elementwise([&node.bool_input(0)?, &then, &otherwise], |[c, a, b]| c.pick(a, b))
}

pub fn cast(node: &mut Node) -> Result<Value> {
    let code = required("to", node.int("to")?)?;
    let format = storage::format(code);
    cast_to(node, format.map_or_else(|| storage::dtype(code), |own| Ok(own.dtype()))?, format)
}

pub fn cast_like(node: &mut Node) -> Result<Value> {
    let like = node.input(1)?;
    cast_to(node, like.dtype, node.builder.formats.get(&like.id).copied())
}

fn cast_to(node: &mut Node, dtype: DType, format: Option<Format>) -> Result<Value> {
    node.ignore(&["round_mode"]);
    let (mut x, saturates, b) = (node.input(0)?, node.flag("saturate", true)?, &mut *node.builder);
    if b.formats.contains_key(&x.id) {
        x = b.pointwise("wide", &x, |x, _| x)?;
    }
    let Some(format) = format else { return elementwise::cast(b, &x, dtype) };
    let nearest = format.nearest(x.at(&Index::axes(x.rank())).cast(DType::F32), saturates);
    let nearest =
        nearest.ok_or_else(|| error!(Unsupported, "only QuantizeLinear can give this type"))?;
    let y = b.map("", &x.shape, |_| nearest)?;
    b.formats.insert(y.id, format);
    Ok(y)
}

pub fn bit_cast(node: &mut Node) -> Result<Value> {
    let (x, code) = (node.input(0)?, required("to", node.int("to")?)?);
    let (from, to) = (x.dtype, storage::dtype(code)?);
    let fits = from.bytes() == to.bytes() && !from.is_half() && !to.is_half();
    ensure!(fits, Unsupported, "the bits of {from} cannot be read as this type");
    node.builder.pointwise("", &x, |x, _| bits::reinterpret(x, to))
}

pub fn bitwise_not(node: &mut Node) -> Result<Value> {
    node.builder.elementwise([&node.integer_input(0)?], |[x]| -x - 1.0)
}

pub fn bit_shift(node: &mut Node) -> Result<Value> {
    required("direction", node.text("direction")?)?;
    let op = node.choice("direction", ["LEFT", "RIGHT"], [BinaryOp::Shl, BinaryOp::Shr])?;
    ensure!(!node.input(0)?.dtype.is_signed(), Unsupported, "signed integers are not supported");
    let operands = node.pair(Node::integer_input)?;
    node.builder.elementwise(operands.each_ref(), |[x, count]| x.binary(op, count))
}

pub fn prelu(node: &mut Node) -> Result<Value> {
    let [x, slope] = node.pair(Node::number_input)?;
    slope.check_broadcast(&x.shape)?;
    node.builder.elementwise([&x, &slope], |[x, slope]| activation::prelu(x, slope))
}

pub fn shrink(node: &mut Node) -> Result<Value> {
    let (bias, limit) = (node.float_or("bias", 0.0)?, node.float_or("lambd", 0.5)?);
    on_number(node, |x| activation::shrink(x, limit, bias))
}

pub fn clip(node: &mut Node) -> Result<Value> {
    let x = node.number_input(0)?;
    // Before opset 11 the bounds are attributes, whose defaults are those of `f32`.
    let finite = if node.opset < 11 { x.dtype.min(DType::F32) } else { x.dtype }.precision()[2];
    let bound = |position, name, default: f64| -> Result<_> {
        let stated = node.float(name)?.or(x.dtype.is_float().then_some(default));
        Ok(node.optional_scalar(position, x.dtype)?.or(stated.map(|n| Expr::number(x.dtype, n))))
    };
    let (least, most) = (bound(1, "min", -finite)?, bound(2, "max", finite)?);
    node.builder.pointwise("", &x, |x, _| activation::clip(x, least, most))
}

pub fn selu(node: &mut Node) -> Result<Value> {
    let alpha = node.float_or("alpha", 1.673_263_192_176_818_8)?;
    let gamma = node.float_or("gamma", 1.050_701_022_148_132_3)?;
    on_float(node, |x| activation::elu(x, alpha) * gamma)
}

pub fn hard_sigmoid(node: &mut Node) -> Result<Value> {
    let (slope, offset) = (node.float_or("alpha", 0.2)?, node.float_or("beta", 0.5)?);
    on_float(node, |x| activation::hard_sigmoid(x, slope, offset))
}

pub fn swish(node: &mut Node) -> Result<Value> {
    with_alpha(node, 1.0, activation::swish)
}

pub fn gelu(node: &mut Node) -> Result<Value> {
    let forms = [activation::gelu, activation::gelu_tanh];
    on_float(node, node.choice("approximate", ["none", "tanh"], forms)?)
}

/// The second input times an `activation` of the first.
pub fn gated(node: &mut Node, activation: fn(&mut Node) -> Result<Value>) -> Result<Value> {
    let gate = activation(node)?;
    let linear = node.input_of(1, gate.dtype)?;
    linear.check_shape("the second input", &gate.shape)?;
    node.builder.elementwise([&gate, &linear], |[gate, linear]| gate * linear)
}

pub fn dropout(node: &mut Node) -> Result<Vec<Value>> {
    node.ignore(&["ratio", "seed"]);
    let drops = node.number(2)?.is_some_and(|mode| mode != 0.0) && node.number(1)? != Some(0.0);
    ensure!(!drops, Unsupported, "training mode is not supported");
    let x = node.float_input(0)?;
    let kept = Expr::number(if node.opset < 10 { x.dtype } else { DType::Bool }, 1.0);
    let mask = node.wants_output(1).then(|| node.builder.fill("mask", &x.shape, kept));
    Ok([x].into_iter().chain(mask.transpose()?).collect())
}
