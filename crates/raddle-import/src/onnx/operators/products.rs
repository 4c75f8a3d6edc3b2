//! Matrix products, and quantisation.

use raddle_ir::DType;
use raddle_ops::matmul::{self, Gemm};
use raddle_ops::quantize::{self, Quantization};
use raddle_ops::{Result, Value, einsum, ensure};

use super::images::convolve;
use crate::onnx::node::{Node, required};
use crate::onnx::storage;

pub fn matmul(node: &mut Node) -> Result<Value> {
    let [left, right] = node.pair(Node::number_input)?;
    matmul::matmul(node.builder, &left, &right)
}

pub fn gemm(node: &mut Node) -> Result<Value> {
    let [left, right] = node.pair(Node::number_input)?;
    let is_transposed = [node.flag("transA", false)?, node.flag("transB", false)?];
    let (alpha, beta) = (node.float_or("alpha", 1.0)?, node.float_or("beta", 1.0)?);
    let bias = node.optional_of(2, left.dtype)?;
    Gemm { is_transposed, alpha, beta, bias }.apply(node.builder, &left, &right)
}

pub fn einsum(node: &mut Node) -> Result<Value> {
    let equation = required("equation", node.number_input(0).and(node.text("equation"))?)?;
    einsum::einsum(node.builder, &equation, node.all_inputs()?)
}

/// An attribute that is the code of a type, or 0 for none.
fn stated_type(node: &Node, name: &str) -> Result<Option<DType>> {
    node.int(name)?.filter(|&code| code != 0).map(storage::dtype).transpose()
}

fn quantization(node: &Node) -> Result<Quantization> {
    let (axis, block) = (node.int("axis")?.unwrap_or(1), node.int("block_size")?.unwrap_or(0));
    ensure!(block <= i32::MAX.into(), Limit, "block_size is too large");
    let zero = node.optional(2).map(|_| node.integer_input(2)).transpose()?;
    let block = (block > 0).then_some(block);
    Ok(Quantization { scale: node.float_input(1)?, zero, axis, block })
}

pub fn quantize(node: &mut Node) -> Result<Value> {
    node.ignore(&["saturate"]);
    let (x, by) = (node.number_input(0)?, quantization(node)?);
    let dtype = by.zero.as_ref().map(|zero| zero.dtype).or(stated_type(node, "output_dtype")?);
    let precision = stated_type(node, "precision")?.unwrap_or(by.scale.dtype);
    by.quantize(node.builder, &x, dtype.unwrap_or(DType::U8), precision)
}

pub fn dequantize(node: &mut Node) -> Result<Value> {
    let (x, by) = (node.integer_input(0)?, quantization(node)?);
    by.dequantize(node.builder, &x, stated_type(node, "output_dtype")?.unwrap_or(by.scale.dtype))
}

pub fn dynamic_quantize(node: &mut Node) -> Result<Vec<Value>> {
    quantize::dynamic_quantize(node.builder, &node.input_of(0, DType::F32)?).map(Vec::from)
}

/// The input at `position`, less the zero point at `zero`, which may vary along `axis`.
fn less_zero(node: &mut Node, position: usize, zero: usize, axis: i64) -> Result<Value> {
    quantize::subtract_zero(node.builder, &node.integer_input(position)?, node.optional(zero), axis)
}

/// The first operand's scale and the result's may vary along the first of `axes`.
fn requantize(node: &mut Node, sum: &Value, axes: [i64; 2]) -> Result<Value> {
    let scale = |position, axis| node.float_input(position).map(|scale| (scale, axis));
    let scales = [scale(1, axes[0])?, scale(4, axes[1])?, scale(6, axes[0])?];
    quantize::requantize(node.builder, sum, scales, &node.integer_input(7)?)
}

pub fn matmul_integer(node: &mut Node) -> Result<Value> {
    let (left, right) = (less_zero(node, 0, 2, -2)?, less_zero(node, 1, 3, -1)?);
    matmul::matmul(node.builder, &left, &right)
}

pub fn quantized_matmul(node: &mut Node) -> Result<Value> {
    let (left, right) = (less_zero(node, 0, 2, -2)?, less_zero(node, 3, 5, -1)?);
    let sum = matmul::matmul(node.builder, &left, &right)?;
    requantize(node, &sum, [-2, -1])
}

pub fn conv_integer(node: &mut Node) -> Result<Value> {
    let operands = [less_zero(node, 0, 2, 1)?, less_zero(node, 1, 3, 0)?];
    convolve(node, operands, None)
}

pub fn quantized_conv(node: &mut Node) -> Result<Value> {
    let operands = [less_zero(node, 0, 2, 1)?, less_zero(node, 3, 5, 0)?];
    let sum = convolve(node, operands, node.optional_of(8, DType::I32)?)?;
    requantize(node, &sum, [1, 1])
}
