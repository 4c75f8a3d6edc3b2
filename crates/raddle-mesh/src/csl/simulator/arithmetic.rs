//! Operators and conversions on single values.

use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Sub};

use super::dsd::Affine;
use super::value::{Scalar, Type, Value};
use crate::csl::error::{Result, refuse};

pub fn unary(operator: &str, value: &Value) -> Result<Value> {
    Ok(match (operator, value) {
        ("!", _) => Value::Bool(!value.truth()?),
        ("-", Value::Float(float)) => Value::Float(-float),
        ("-", Value::ComptimeFloat(float)) => Value::ComptimeFloat(-float),
        ("-", _) => binary("-", &Value::Integer(0, None), value)?,
        ("~", Value::Integer(integer, Some(scalar))) => scalar.decode(!integer as u32),
        _ => refuse!("`{operator}` does not apply to {}", value.kind()),
    })
}

pub fn binary(operator: &str, left: &Value, right: &Value) -> Result<Value> {
    use Value::{Bool, ComptimeFloat, Direction, Float, Id, Integer, Text};
    let equality =
        |equal: bool| matches!(operator, "==" | "!=").then(|| Bool(equal == (operator == "==")));
    let result = match (left, right) {
        (Integer(a, first), Integer(b, second)) => {
            let scalar = if matches!(operator, "<<" | ">>") { *first } else { *first.max(second) };
            let truth = compare(operator, a.partial_cmp(b));
            return truth.map_or_else(|| integers(operator, *a, *b, scalar), Ok);
        }
        (ComptimeFloat(a), ComptimeFloat(b)) => floats(operator, *a, *b, ComptimeFloat),
        (Float(_) | ComptimeFloat(_), Float(_) | ComptimeFloat(_)) => {
            floats(operator, left.float()?, right.float()?, Float)
        }
        (Value::Affine(_), _) | (_, Value::Affine(_)) => {
            Some(Value::Affine(Affine::of(left)?.combine(operator, Affine::of(right)?)?.into()))
        }
        (Bool(a), Bool(b)) => equality(a == b),
        (Text(a), Text(b)) => equality(a == b),
        (Direction(a), Direction(b)) => equality(a == b),
        (Value::Type(a), Value::Type(b)) => equality(a == b),
        (Id(first, a), Id(second, b)) if first == second => equality(a == b),
        _ => None,
    };
    let Some(result) = result else {
        refuse!("`{operator}` does not apply to {} and {}", left.kind(), right.kind())
    };
    Ok(result)
}

fn compare(operator: &str, order: Option<Ordering>) -> Option<Value> {
    Some(Value::Bool(match operator {
        "==" => order.is_some_and(Ordering::is_eq),
        "!=" => !order.is_some_and(Ordering::is_eq),
        "<" => order.is_some_and(Ordering::is_lt),
        "<=" => order.is_some_and(Ordering::is_le),
        ">" => order.is_some_and(Ordering::is_gt),
        ">=" => order.is_some_and(Ordering::is_ge),
        _ => return None,
    }))
}

fn floats<T>(operator: &str, a: T, b: T, wrap: fn(T) -> Value) -> Option<Value>
where
    T: Add<Output = T> + Sub<Output = T> + Mul<Output = T> + Div<Output = T> + PartialOrd,
{
    Some(wrap(match operator {
        "+" => a + b,
        "-" => a - b,
        "*" => a * b,
        "/" => a / b,
        _ => return compare(operator, a.partial_cmp(&b)),
    }))
}

fn integers(operator: &str, a: i64, b: i64, scalar: Option<Scalar>) -> Result<Value> {
    let shift = u32::try_from(b).ok().filter(|shift| *shift < 63);
    let result = match operator {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "/" => a.checked_div(b),
        "%" => a.checked_rem(b),
        "&" => Some(a & b),
        "|" => Some(a | b),
        "^" => Some(a ^ b),
        "<<" => shift.and_then(|shift| a.checked_mul(1 << shift)),
        ">>" => shift.map(|shift| a >> shift),
        _ => None,
    };
    let Some(result) = result else { refuse!("{a} {operator} {b} overflows or is undefined") };
    let value = Value::Integer(result, None);
    if let Some(scalar) = scalar { Type::Scalar(scalar).coerce(value) } else { Ok(value) }
}

/// `@as`.
pub fn convert(ty: &Type, value: &Value) -> Result<Value> {
    const F32: Type = Type::Scalar(Scalar::F32);
    ty.coerce(match (ty, value) {
        (&F32, Value::Integer(integer, _)) => Value::Float(*integer as f32),
        (&F32, Value::Bool(truth)) => Value::Float(u8::from(*truth).into()),
        (&F32, _) => value.clone(),
        (Type::Scalar(_), Value::Float(float)) if float.is_finite() => {
            Value::Integer(*float as i64, None)
        }
        (Type::Scalar(_), Value::ComptimeFloat(float)) if float.is_finite() => {
            Value::Integer(*float as i64, None)
        }
        (Type::Scalar(_), Value::Bool(truth)) => Value::Integer((*truth).into(), None),
        (Type::Other("bool"), Value::Integer(integer, _)) => Value::Bool(*integer != 0),
        _ => value.clone(),
    })
}
