//! Operators that work element by element, with broadcasting.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use raddle_ir::{BinaryOp, DType, Expr, Scalar, UnaryOp};

use crate::onnx::node::{Node, required};
use crate::onnx::problem::Result;
use crate::onnx::storage;
use crate::onnx::value::{Value, broadcast_shape};

/// Whole powers up to this one become products.
const MAX_EXPANDED_POWER: f64 = 8.0;

fn apply<const N: usize>(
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

fn on_float(node: &mut Node, body: impl FnOnce(Expr) -> Expr) -> Result<Value> {
    apply(node, [node.float_input(0)?], |[x]| body(x))
}

fn like(x: &Expr, value: f64) -> Expr {
    Expr::number(x.dtype(), value)
}

pub fn inverse(x: Expr) -> Expr {
    like(&x, 1.0) / x
}

fn number_pair(node: &Node) -> Result<[Value; 2]> {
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

pub fn reciprocal(node: &mut Node) -> Result<Value> {
    on_float(node, inverse)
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
    cast_to(node, storage::dtype(required("to", node.int("to")?)?)?)
}

pub fn cast_like(node: &mut Node) -> Result<Value> {
    cast_to(node, node.input(1)?.dtype)
}

fn cast_to(node: &mut Node, dtype: DType) -> Result<Value> {
    node.ignore(&["saturate", "round_mode"]);
    node.cast("", node.input(0)?, dtype)
}

pub fn pow(node: &mut Node) -> Result<Value> {
    let (base, exponent) = (node.number_input(0)?, node.number_input(1)?);
    let dtype = base.dtype;
    let small = |n: &f64| n.fract() == 0.0 && n.abs() <= MAX_EXPANDED_POWER;
    let whole = exponent.scalar.map(Scalar::as_f64).filter(small);
    let working = if dtype.is_float() { dtype.max(DType::F32) } else { DType::F64 };
    apply(node, [base, exponent], |[x, y]| match whole {
        Some(n) if n >= 0.0 => repeated_product(x, n as usize),
        Some(n) if dtype.is_float() => repeated_product(inverse(x), -n as usize),
        _ => x.cast(working).binary(BinaryOp::Pow, y.cast(working)).cast(dtype),
    })
}

fn repeated_product(x: Expr, count: usize) -> Expr {
    let one = like(&x, 1.0);
    std::iter::repeat_n(x, count).reduce(|product, x| product * x).unwrap_or(one)
}

pub fn relu(node: &mut Node) -> Result<Value> {
    apply(node, [node.number_input(0)?], |[x]| x.clone().binary(BinaryOp::Max, like(&x, 0.0)))
}

fn leaky(x: Expr, slope: Expr) -> Expr {
    Expr::select(x.clone().binary(BinaryOp::Lt, like(&x, 0.0)), x.clone() * slope, x)
}

pub fn leaky_relu(node: &mut Node) -> Result<Value> {
    let slope = node.float("alpha")?.unwrap_or(0.01);
    on_float(node, |x| leaky(x.clone(), like(&x, slope)))
}

pub fn prelu(node: &mut Node) -> Result<Value> {
    let [x, slope] = number_pair(node)?;
    let slope = slope.fitting(&x.shape)?;
    apply(node, [x, slope], |[x, slope]| leaky(x, slope))
}

fn clamp(x: Expr, bounds: [Option<Expr>; 2]) -> Expr {
    let limits = [BinaryOp::Max, BinaryOp::Min].into_iter().zip(bounds);
    limits.fold(x, |x, (op, bound)| bound.into_iter().fold(x, |x, bound| x.binary(op, bound)))
}

pub fn clip(node: &mut Node) -> Result<Value> {
    let x = node.number_input(0)?;
    let bound = |position, name| -> Result<_> {
        let attribute = node.float(name)?.map(|value| Expr::number(x.dtype, value));
        Ok(node.optional_scalar(position, x.dtype)?.or(attribute))
    };
    let bounds = [bound(1, "min")?, bound(2, "max")?];
    node.then("", &x, |x, _| clamp(x, bounds))
}

pub fn sigmoid(node: &mut Node) -> Result<Value> {
    on_float(node, |x| inverse((-x).unary(UnaryOp::Exp) + 1.0))
}

fn ramp(x: Expr, slope: f64, offset: f64) -> Expr {
    let bounds = [0.0, 1.0].map(|bound| Some(like(&x, bound)));
    clamp(x * slope + offset, bounds)
}

pub fn hard_sigmoid(node: &mut Node) -> Result<Value> {
    let (slope, offset) = (node.float("alpha")?.unwrap_or(0.2), node.float("beta")?.unwrap_or(0.5));
    on_float(node, |x| ramp(x, slope, offset))
}

pub fn hard_swish(node: &mut Node) -> Result<Value> {
    on_float(node, |x| x.clone() * ramp(x, 1.0 / 6.0, 0.5))
}

pub fn gelu(node: &mut Node) -> Result<Value> {
    let approximate = node.choice("approximate", &["none", "tanh"])? == "tanh";
    on_float(node, |x| {
        let step = if approximate {
            let cubic = x.clone() + repeated_product(x.clone(), 3) * 0.044715;
            (cubic * FRAC_2_PI.sqrt()).unary(UnaryOp::Tanh)
        } else {
            (x.clone() * FRAC_1_SQRT_2).unary(UnaryOp::Erf)
        };
        x * 0.5 * (step + 1.0)
    })
}
