//! Operators that work element by element, with broadcasting.

use raddle_ir::{BinaryOp, DType, Expr, Function, Scalar, UnaryOp};

use super::bits::to_bfloat16;
use crate::onnx::expression::Formula;
use crate::onnx::node::{Node, required};
use crate::onnx::problem::Result;
use crate::onnx::storage;
use crate::onnx::value::{Value, broadcast_shape};

/// Whole powers up to this one become products.
const MAX_EXPANDED_POWER: f64 = 8.0;

pub fn apply<const N: usize>(
    node: &mut Node,
    operands: [Value; N],
    body: impl FnOnce([Expr; N]) -> Expr,
) -> Result<Value> {
    let shape = broadcast_shape(operands.iter().map(|operand| &operand.shape[..]))?;
    let read = |at: &[_]| operands.each_ref().map(|operand| operand.broadcast(&shape, at));
    // Axes keep their names down a chain, such as a convolution's n, f, h, w.
    match operands.iter().find(|operand| operand.shape == shape) {
        Some(model) => node.then("", model, |_, at| body(read(at))),
        None => node.map("", &shape, |at| body(read(at))),
    }
}

pub fn on_float(node: &mut Node, body: impl FnOnce(Expr) -> Expr) -> Result<Value> {
    apply(node, [node.float_input(0)?], |[x]| body(x))
}

pub fn number_pair(node: &Node) -> Result<[Value; 2]> {
    let first = node.number_input(0)?;
    let second = node.input_of(1, first.dtype)?;
    Ok([first, second])
}

pub fn float_function(node: &mut Node, op: UnaryOp) -> Result<Value> {
    on_float(node, |x| x.unary(op))
}

pub fn number_function(node: &mut Node, op: UnaryOp) -> Result<Value> {
    apply(node, [node.number_input(0)?], |[x]| x.unary(op))
}

pub fn library(node: &mut Node, function: Function) -> Result<Value> {
    on_float(node, |x| x.call(function))
}

pub fn sign(node: &mut Node) -> Result<Value> {
    apply(node, [node.number_input(0)?], |[x]| {
        x.above(0.0).pick(x.like(1.0), x.below(0.0).pick(x.like(-1.0), &x))
    })
}

pub fn is_infinite(node: &mut Node) -> Result<Value> {
    let signs =
        [(node.flag("detect_positive", true)?, 1.0), (node.flag("detect_negative", true)?, -1.0)];
    on_float(node, |x| {
        let tests = signs.iter().filter(|sign| sign.0).map(|sign| x.equals(sign.1 * f64::INFINITY));
        tests.reduce(|a, b| a.or(b)).unwrap_or(Expr::number(DType::Bool, 0.0))
    })
}

pub fn remainder(node: &mut Node) -> Result<Value> {
    let truncates = node.flag("fmod", false)?;
    apply(node, number_pair(node)?, |[a, b]| if truncates { a.rem(b) } else { a.modulo(b) })
}

pub fn mean(node: &mut Node) -> Result<Value> {
    let (sum, count) = (variadic(node, BinaryOp::Add)?, node.inputs.len() as f64);
    node.then("mean", &sum, |sum, _| sum / count)
}

pub fn not(node: &mut Node) -> Result<Value> {
    apply(node, [node.input_of(0, DType::Bool)?], |[x]| x.unary(UnaryOp::Not))
}

pub fn of_numbers(node: &mut Node, op: BinaryOp) -> Result<Value> {
    apply(node, number_pair(node)?, |[a, b]| a.binary(op, b))
}

pub fn swapped(node: &mut Node, op: BinaryOp) -> Result<Value> {
    apply(node, number_pair(node)?, |[a, b]| b.binary(op, a))
}

pub fn equal(node: &mut Node) -> Result<Value> {
    let operands = [node.input(0)?, node.input_of(1, node.input(0)?.dtype)?];
    apply(node, operands, |[a, b]| a.binary(BinaryOp::Eq, b))
}

pub fn logical(node: &mut Node, op: BinaryOp) -> Result<Value> {
    let operands = [node.input_of(0, DType::Bool)?, node.input_of(1, DType::Bool)?];
    apply(node, operands, |[a, b]| a.binary(op, b))
}

pub fn variadic(node: &mut Node, op: BinaryOp) -> Result<Value> {
    let first = node.number_input(0)?;
    let mut rest = node.all_inputs()?.into_iter().skip(1);
    rest.try_fold(first, |so_far, next| apply(node, [so_far, next], |[a, b]| a.binary(op, b)))
}

pub fn select(node: &mut Node) -> Result<Value> {
    let then = node.input(1)?;
    let otherwise = node.input_of(2, then.dtype)?;
    apply(node, [node.input_of(0, DType::Bool)?, then, otherwise], |[c, a, b]| {
        Expr::select(c, a, b)
    })
}

pub fn cast(node: &mut Node) -> Result<Value> {
    let code = required("to", node.int("to")?)?;
    let result = cast_to(node, storage::dtype(code)?)?;
    if code == storage::BFLOAT16 {
        node.then("rounded", &result, |x, _| to_bfloat16(x))
    } else {
        Ok(result)
    }
}

pub fn cast_like(node: &mut Node) -> Result<Value> {
    cast_to(node, node.input(1)?.dtype)
}

fn cast_to(node: &mut Node, dtype: DType) -> Result<Value> {
    node.ignore(&["saturate", "round_mode"]);
    let x = node.input(0)?;
    match x.dtype == dtype && dtype != DType::F16 {
        true => Ok(x),
        false => node.then("", &x, |x, _| x.explicit_cast(dtype)),
    }
}

pub fn pow(node: &mut Node) -> Result<Value> {
    let (base, exponent) = (node.number_input(0)?, node.number_input(1)?);
    let dtype = base.dtype;
    let small = |n: &f64| n.fract() == 0.0 && n.abs() <= MAX_EXPANDED_POWER;
    let whole = exponent.scalar.map(Scalar::as_f64).filter(small);
    if whole.is_none_or(|n| n < 0.0) && dtype.is_integer() && exponent.dtype.is_integer() {
        return whole_power(node, base, exponent);
    }
    let working = if dtype.is_float() { dtype.max(DType::F32) } else { DType::F64 };
    apply(node, [base, exponent], |[x, y]| match whole {
        Some(n) if n >= 0.0 => repeated_product(x, n as usize),
        Some(n) if dtype.is_float() => repeated_product(x.inverse(), -n as usize),
        _ => x.cast(working).binary(BinaryOp::Pow, y.cast(working)).cast(dtype),
    })
}

fn repeated_product(x: Expr, count: usize) -> Expr {
    let one = x.like(1.0);
    std::iter::repeat_n(x, count).reduce(|product, x| product * x).unwrap_or(one)
}

/// By squaring, since `f64` lacks the digits of a large result. Higher bits of the exponent would
/// overflow any base but 0, 1 and -1, and a negative one rounds any other to 0.
fn whole_power(node: &mut Node, base: Value, exponent: Value) -> Result<Value> {
    const BITS: u32 = 6;
    let factors = |x: Expr, y: &Expr| {
        let factor = |bit: u32| {
            let square = (0..bit).fold(x.clone(), |power, _| power.squared());
            y.bit_and(f64::from(1 << bit)).differs(0.0).pick(square, 1.0)
        };
        (1..BITS).fold(factor(0), |product, bit| product * factor(bit))
    };
    apply(node, [base, exponent], |[x, y]| {
        let is_zero = x.equals(0.0).and(y.differs(0.0)).or(y.below(0.0).and(x.abs().above(1.0)));
        is_zero.pick(x.like(0.0), factors(x, &y))
    })
}
