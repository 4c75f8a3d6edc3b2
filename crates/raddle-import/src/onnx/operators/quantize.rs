//! Quantised tensors: integers with a scale and a zero point.

use raddle_ir::{DType, Expr, Function, Index, Reducer};

use super::convolution::{add_bias, convolve};
use super::matmul::multiply;
use super::reduce::Reduction;
use crate::onnx::expression::Formula;
use crate::onnx::node::Node;
use crate::onnx::problem::{Result, ensure};
use crate::onnx::storage;
use crate::onnx::value::{Value, replaced};

fn integers(node: &Node, position: usize) -> Result<Value> {
    node.input_where(position, "an integer", DType::is_integer)
}

/// A scale or a zero point, for the element of `x` at a stage's own axes. It is one number, one
/// for each index along `axis` or for each `block` of them, or a tensor that broadcasts.
fn parameter(value: &Value, x: &Value, axis: i64, block: i64) -> Result<Expr> {
    let at = Index::axes(x.rank());
    if block > 0 {
        let axis = x.axis(axis)?;
        let blocks = raddle_ir::index::ceil_div(x.fixed(axis)?, block);
        let value =
            value.clone().shaped("a parameter", &replaced(&x.shape, axis, blocks.into()))?;
        return Ok(value.at(&replaced(&at, axis, at[axis].clone() / block)));
    }
    Ok(match value.sizes()[..] {
        [] | [1] => value.at(&vec![0.into(); value.rank()]),
        [_] => {
            let axis = x.axis(axis)?;
            value.clone().shaped("a parameter", &x.shape[axis..=axis])?.at(&at[axis..=axis])
        }
        _ => value.clone().fitting(&x.shape)?.broadcast(&x.shape, &at),
    })
}

/// The scale and the zero point of `QuantizeLinear` or `DequantizeLinear`, and the type it states.
fn linear_parameters(node: &Node, x: &Value) -> Result<(Expr, Option<Expr>, Option<DType>)> {
    let (axis, block) = (node.int("axis")?.unwrap_or(1), node.int("block_size")?.unwrap_or(0));
    ensure!(block <= i32::MAX.into(), "block_size is too large");
    let zero =
        node.optional(2).map(|_| parameter(&integers(node, 2)?, x, axis, block)).transpose()?;
    let stated =
        node.int("output_dtype")?.filter(|&code| code != 0).map(storage::dtype).transpose()?;
    Ok((parameter(&node.float_input(1)?, x, axis, block)?, zero, stated))
}

fn quantized(scaled: Expr, zero: Expr) -> Expr {
    let (dtype, rounded) = (zero.dtype(), scaled.call(Function::Rint).widened());
    (rounded.clone() + zero.cast(rounded.dtype())).saturated(dtype)
}

pub fn quantize(node: &mut Node) -> Result<Value> {
    node.ignore(&["saturate"]);
    let x = node.number_input(0)?;
    let (scale, zero, stated) = linear_parameters(node, &x)?;
    let zero = zero.unwrap_or(Expr::number(stated.unwrap_or(DType::U8), 0.0));
    ensure!(
        zero.dtype().is_integer() && zero.dtype().bytes() <= 2,
        "it gives integers of 8 or 16 bits only"
    );
    let precision = node
        .int("precision")?
        .filter(|&code| code != 0)
        .map_or(Ok(scale.dtype()), storage::dtype)?;
    ensure!(precision.is_float(), "the precision must be floating point");
    node.then("", &x, |x, _| quantized(x.cast(precision) / scale.cast(precision), zero))
}

pub fn dequantize(node: &mut Node) -> Result<Value> {
    let x = integers(node, 0)?;
    let (scale, zero, stated) = linear_parameters(node, &x)?;
    let dtype = stated.unwrap_or(scale.dtype());
    node.then("", &x, |x, _| {
        (centred(x, zero).cast(DType::F32) * scale.cast(DType::F32)).cast(dtype)
    })
}

fn centred(x: Expr, zero: Option<Expr>) -> Expr {
    zero.into_iter().fold(x.cast(DType::I32), |x, zero| x - zero.cast(DType::I32))
}

pub fn dynamic_quantize(node: &mut Node) -> Result<Vec<Value>> {
    let x = node.input_of(0, DType::F32)?;
    let all = Reduction::over(&x, 0..x.rank());
    let least = all.stage(node, "min", Reducer::Minimum, |at| x.at(at))?.at(&[]).min(0.0);
    let range =
        all.stage(node, "max", Reducer::Maximum, |at| x.at(at))?.at(&[]).max(0.0) - least.clone();
    let scale = node.map("scale", &[], |_| range.differs(0.0).pick(range / 255.0, 1.0))?;
    let zero = node.map("zero", &[], |_| (-least / scale.at(&[])).saturated(DType::U8))?;
    Ok(vec![node.then("", &x, |x, _| quantized(x / scale.at(&[]), zero.at(&[])))?, scale, zero])
}

/// The two inputs at `positions`, less their zero points. Each has an axis that those may vary along.
fn centred_pair(
    node: &mut Node,
    positions: [(usize, usize); 2],
    axes: [i64; 2],
) -> Result<[Value; 2]> {
    let mut centre = |n: usize| {
        let (x, zero) = (integers(node, positions[n].0)?, node.optional(positions[n].1));
        let zero = zero.map(|zero| parameter(&zero, &x, axes[n], 0)).transpose()?;
        node.then("centred", &x, |x, _| centred(x, zero))
    };
    Ok([centre(0)?, centre(1)?])
}

/// A sum of products, in the scale of the result. The operands' scales may vary along `axes`.
fn rescaled(node: &mut Node, sum: &Value, axes: [i64; 2]) -> Result<Value> {
    let scale = |position, axis| {
        parameter(&node.float_input(position)?, sum, axis, 0).map(|own| own.cast(DType::F32))
    };
    let factor = scale(1, axes[0])? * scale(4, axes[1])? / scale(6, axes[0])?;
    let zero = parameter(&integers(node, 7)?, sum, axes[0], 0)?;
    node.then("rescaled", sum, |sum, _| quantized(sum.cast(DType::F32) * factor, zero))
}

pub fn matmul_integer(node: &mut Node) -> Result<Value> {
    let [a, b] = centred_pair(node, [(0, 2), (1, 3)], [-2, -1])?;
    multiply(node, &a, &b)
}

pub fn matmul(node: &mut Node) -> Result<Value> {
    let [a, b] = centred_pair(node, [(0, 2), (3, 5)], [-2, -1])?;
    let sum = multiply(node, &a, &b)?;
    rescaled(node, &sum, [-2, -1])
}

pub fn conv_integer(node: &mut Node) -> Result<Value> {
    let [x, weights] = centred_pair(node, [(0, 2), (1, 3)], [1, 0])?;
    convolve(node, &x, &weights)
}

pub fn conv(node: &mut Node) -> Result<Value> {
    let [x, weights] = centred_pair(node, [(0, 2), (3, 5)], [1, 0])?;
    let sum = convolve(node, &x, &weights)?;
    let sum = add_bias(node, sum, 8)?;
    rescaled(node, &sum, [1, 1])
}
