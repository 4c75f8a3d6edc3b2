//! Operators on the bits of numbers.

use raddle_ir::{BinaryOp, DType, Expr, Scalar, UnaryOp};

use super::elementwise::apply;
use crate::onnx::expression::Formula;
use crate::onnx::node::{Node, required};
use crate::onnx::problem::{Result, ensure};
use crate::onnx::storage::{self, BFLOAT16};
use crate::onnx::value::Value;

fn integer_pair(node: &Node) -> Result<[Value; 2]> {
    let first = node.input_where(0, "an integer", DType::is_integer)?;
    let second = node.input_of(1, first.dtype)?;
    Ok([first, second])
}

pub fn bitwise(node: &mut Node, op: BinaryOp) -> Result<Value> {
    apply(node, integer_pair(node)?, |[a, b]| a.binary(op, b))
}

pub fn not(node: &mut Node) -> Result<Value> {
    apply(node, [node.input_where(0, "an integer", DType::is_integer)?], |[x]| -x - 1.0)
}

pub fn shift(node: &mut Node) -> Result<Value> {
    required("direction", node.text("direction")?)?;
    let is_left = node.choice("direction", &["LEFT", "RIGHT"])? == "LEFT";
    ensure!(!node.input(0)?.dtype.is_signed(), "signed integers are not supported");
    apply(node, integer_pair(node)?, |[x, count]| {
        let (dtype, width) = (x.dtype(), 8 * x.dtype().bytes() as i64);
        let factor = |bit: u32| {
            let power = Expr::constant(dtype, Scalar::Int(1 << (1 << bit)));
            count.bit_and(f64::from(1 << bit)).differs(0.0).pick(power, 1.0)
        };
        let power = (1..width.ilog2()).fold(factor(0), |product, bit| product * factor(bit));
        count.below(width as f64).pick(if is_left { x * power } else { x / power }, 0.0)
    })
}

pub fn cast(node: &mut Node) -> Result<Value> {
    let (x, code) = (node.input(0)?, required("to", node.int("to")?)?);
    let (from, to) = (x.dtype, storage::dtype(code)?);
    ensure!(
        from.bytes() == to.bytes() && from != DType::F16 && to != DType::F16 && code != BFLOAT16,
        "the bits of {from} cannot be read as this type"
    );
    node.then("", &x, |x, _| {
        let bits = if from.is_float() { x.unary(UnaryOp::ToBits) } else { x };
        match UnaryOp::ToBits.result(to) {
            Some(signed) => bits.cast(signed).unary(UnaryOp::FromBits),
            None => bits.cast(to),
        }
    })
}

/// The `f32` of the nearest `bfloat16`, and of two the even one.
pub fn to_bfloat16(x: Expr) -> Expr {
    let bits = x.clone().unary(UnaryOp::ToBits);
    let half = bits.bit_and(65536.0).differs(0.0).pick(bits.like(32768.0), 32767.0);
    x.nan().pick(x, (bits + half).bit_and(-65536.0).unary(UnaryOp::FromBits))
}
