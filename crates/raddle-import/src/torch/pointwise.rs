//! Operators on single elements. Operands are first promoted to the type of the result.

use std::f64::consts::{LOG2_E, LOG10_E};

use raddle_ir::{BinaryOp, DType, Expr, Function, UnaryOp};
use raddle_ops::elementwise::{cast, pow, sign};
use raddle_ops::{Result, Value, activation, error};

use super::Argument;
use super::call::{Call, Lowered, working};

pub fn lower(call: &mut Call) -> Lowered {
    let (dtype, operator) = (working(call.dtype), call.operator());
    let result = if let Some(function) = unary(operator, call.dtype) {
        map(call, dtype, function)?
    } else if let Some(function) = binary(operator) {
        combine(call, dtype, function)?
    } else if let Some(function) = comparison(operator) {
        let common = call.text("common_type").and_then(DType::named);
        let common =
            common.ok_or_else(|| error!(Unsupported, "the operands have no common type"))?;
        combine(call, common, |x, y| function(x.cast(working(common)), y.cast(working(common))))?
    } else {
        match operator {
            "add" | "sub" => {
                let is_scaled = !matches!(call.get("alpha"), Argument::Int(1));
                let alpha = call.scalar("alpha", dtype)?;
                combine(call, dtype, |x, y| {
                    let y = if is_scaled { y * alpha } else { y };
                    if operator == "add" { x + y } else { x - y }
                })?
            }
            "div" => match call.text("rounding_mode") {
                None => combine(call, dtype, |x, y| x / y)?,
                Some("trunc") => combine(call, dtype, |x, y| truncated(x / nonzero(y)))?,
                Some(_) => combine(call, dtype, floor_quotient)?,
            },
            "pow" => {
                let (base, exponent) = (call.operand(0, dtype)?, call.operand(1, dtype)?);
                match call.get(1) {
                    Argument::Float(0.5) => map(call, dtype, |x| x.sqrt())?,
                    Argument::Float(-0.5) => map(call, dtype, |x| x.sqrt().reciprocal())?,
                    _ => pow(call.b(), &base, &exponent)?,
                }
            }
            "logical_not" => map(call, DType::Bool, |x| x.not())?,
            "logical_and" => combine(call, DType::Bool, |x, y| x.and(y))?,
            "logical_or" => combine(call, DType::Bool, |x, y| x.or(y))?,
            "logical_xor" => combine(call, DType::Bool, |x, y| x.differs(y))?,
            "isnan" | "isinf" => {
                let dtype = call.tensor(0)?.dtype.max(DType::F32);
                let is_infinite = |x: Expr| x.abs().equals(f64::INFINITY);
                map(call, dtype, |x| if operator == "isnan" { x.is_nan() } else { is_infinite(x) })?
            }
            "where" => {
                let (test, dtype) = (call.operand(0, DType::Bool)?, call.dtype);
                let (then, otherwise) = (call.operand(1, dtype)?, call.operand(2, dtype)?);
                call.b().elementwise([&test, &then, &otherwise], |[test, x, y]| test.pick(x, y))?
            }
            "clamp" => clamp(call, ["min", "max"])?,
            "hardtanh" => clamp(call, ["min_val", "max_val"])?,
            "gelu" => match call.text("approximate") {
                Some("tanh") => map(call, dtype, activation::gelu_tanh)?,
                _ => map(call, dtype, activation::gelu)?,
            },
            "leaky_relu" => {
                let slope = call.scalar("negative_slope", dtype)?;
                map(call, dtype, |x| activation::prelu(x, slope))?
            }
            "_to_copy" => {
                let (x, dtype) = (call.tensor(0)?, call.dtype);
                cast(call.b(), &x, dtype)?
            }
            _ => return Ok(None),
        }
    };
    Ok(Some(vec![result]))
}

fn map(call: &mut Call, dtype: DType, function: impl FnOnce(Expr) -> Expr) -> Result<Value> {
    let x = call.operand(0, dtype)?;
    call.b().pointwise("", &x, |x, _| function(x))
}

fn combine(
    call: &mut Call,
    dtype: DType,
    function: impl FnOnce(Expr, Expr) -> Expr,
) -> Result<Value> {
    // A number is a truth before it is counted.
    let read =
        if call.dtype == DType::Bool && !call.has("common_type") { DType::Bool } else { dtype };
    let (x, y) = (call.operand(0, read)?, call.operand(1, read)?);
    call.b().elementwise([&x, &y], |[x, y]| function(x.cast(dtype), y.cast(dtype)))
}

fn unary(operator: &str, result: DType) -> Option<fn(Expr) -> Expr> {
    Some(match operator {
        "ceil" | "floor" | "round" if !result.is_float() => |x| x,
        "bitwise_not" if result == DType::Bool => |x| x.equals(0.0),
        "bitwise_not" => |x| x.like(0.0) - x - 1.0,
        "abs" => |x| x.abs(),
        "neg" => |x| -x,
        "sign" => |x| x.differs(&x).pick(x.like(0.0), sign(x)),
        "ceil" => |x| x.unary(UnaryOp::Ceil),
        "floor" => |x| x.floor(),
        "round" => |x| x.call(Function::Rint),
        "trunc" => truncated,
        "reciprocal" => |x| x.reciprocal(),
        "sqrt" => |x| x.sqrt(),
        "rsqrt" => |x| x.sqrt().reciprocal(),
        "exp" => |x| x.exp(),
        "exp2" => |x| x.like(2.0).pow(x),
        "expm1" => |x| x.call(Function::Expm1),
        "log" => |x| x.log(),
        "log2" => |x| (x.clone().cast(DType::F64).log() * LOG2_E).cast(x.dtype()),
        "log10" => |x| (x.clone().cast(DType::F64).log() * LOG10_E).cast(x.dtype()),
        "log1p" => |x| x.call(Function::Log1p),
        "erf" => |x| x.unary(UnaryOp::Erf),
        "sin" => |x| x.call(Function::Sin),
        "cos" => |x| x.call(Function::Cos),
        "tan" => |x| x.call(Function::Tan),
        "asin" => |x| x.call(Function::Asin),
        "acos" => |x| x.call(Function::Acos),
        "atan" => |x| x.call(Function::Atan),
        "sinh" => |x| x.call(Function::Sinh),
        "cosh" => |x| x.call(Function::Cosh),
        "tanh" => |x| x.tanh(),
        "asinh" => |x| x.call(Function::Asinh),
        "acosh" => |x| x.call(Function::Acosh),
        "atanh" => |x| x.call(Function::Atanh),
        "relu" => activation::relu,
        "sigmoid" => activation::sigmoid,
        "silu" => |x| activation::swish(x, 1.0),
        "mish" => activation::mish,
        "hardswish" => activation::hard_swish,
        "hardsigmoid" => |x| activation::hard_sigmoid(x, 1.0 / 6.0, 0.5),
        _ => return None,
    })
}

fn binary(operator: &str) -> Option<fn(Expr, Expr) -> Expr> {
    Some(match operator {
        "mul" => |x, y| x * y,
        "maximum" => |x, y| x.max(y),
        "minimum" => |x, y| x.min(y),
        "fmod" => |x, y| x.remainder(nonzero(y)),
        "remainder" => |x, y| x.modulo(nonzero(y)),
        "atan2" => |x, y| x.binary(BinaryOp::Atan2, y),
        "bitwise_and" => |x, y| x.bit_and(y),
        "bitwise_or" => |x, y| x.binary(BinaryOp::BitOr, y),
        "bitwise_xor" => |x, y| x.binary(BinaryOp::BitXor, y),
        "bitwise_left_shift" | "__lshift__" => |x, y| x.binary(BinaryOp::Shl, y),
        "bitwise_right_shift" | "__rshift__" => |x, y| x.binary(BinaryOp::Shr, y),
        _ => return None,
    })
}

fn comparison(operator: &str) -> Option<fn(Expr, Expr) -> Expr> {
    Some(match operator {
        "eq" => |x, y| x.equals(y),
        "ne" => |x, y| x.differs(y),
        "lt" => |x, y| x.below(y),
        "le" => |x, y| x.at_most(y),
        "gt" => |x, y| y.below(x),
        "ge" => |x, y| y.at_most(x),
        _ => return None,
    })
}

fn truncated(x: Expr) -> Expr {
    match x.dtype().is_float() {
        true => x.below(0.0).pick(x.clone().unary(UnaryOp::Ceil), x.floor()),
        false => x,
    }
}

/// An integer divisor of zero fails the run.
fn nonzero(divisor: Expr) -> Expr {
    if divisor.dtype().is_float() || divisor.as_constant().is_some_and(|own| own.as_i64() != 0) {
        return divisor;
    }
    divisor.equals(0.0).cast(DType::I64).within(0.into()).cast(divisor.dtype()) + divisor
}

/// Python's `//`, which goes by the exact remainder and not by the rounded quotient.
fn floor_quotient(x: Expr, y: Expr) -> Expr {
    let (y, is_float) = (nonzero(y), x.dtype().is_float());
    let rest = x.remainder(&y);
    let is_short = rest.differs(0.0).and(rest.below(0.0).differs(y.below(0.0))).cast(x.dtype());
    if !is_float {
        return x / y - is_short;
    }
    let whole = ((&x - rest) / y.clone() - is_short).call(Function::Rint);
    y.equals(0.0).pick(x / y, whole)
}

fn clamp(call: &mut Call, bounds: [&str; 2]) -> Result<Value> {
    let dtype = working(call.dtype);
    let mut x = call.operand(0, dtype)?;
    for (name, op) in bounds.into_iter().zip([BinaryOp::Max, BinaryOp::Min]) {
        if let Some(bound) = call.optional(name, dtype)? {
            x = call.b().elementwise([&x, &bound], |[x, bound]| x.binary(op, bound))?;
        }
    }
    Ok(x)
}
