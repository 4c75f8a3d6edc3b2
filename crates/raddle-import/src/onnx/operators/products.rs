//! Matrix products.

use raddle_ops::matmul::{self, Gemm};
use raddle_ops::{Result, Value, einsum};

use crate::onnx::node::{Node, required};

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
