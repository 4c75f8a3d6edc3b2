//! Numbers of 8 bits or fewer that are no type of the graph. Integers are held as bytes, and floats as `f32`.

use raddle_ir::builder::one_of;
use raddle_ir::{BinaryOp, DType, Expr, Extent, Function, Index, Interval, UnaryOp};

use crate::{Builder, Result, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Integer {
        bits: i64,
        is_signed: bool,
    },
    /// The bits of the exponent and of the fraction.
    Float(i64, i64, Specials),
    /// Only an exponent.
    Power,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Specials {
    None,
    /// The largest magnitude is NaN.
    LastIsNan,
    /// What would be -0 is NaN, and the bias is one more.
    NegativeZeroIsNan,
    /// As in IEEE 754.
    Infinities,
}

/// Field `position` of a byte that holds fields of so many bits, the lowest first, as an `i32`.
pub fn field(byte: Expr, bits: i64, position: &Index) -> Expr {
    let (byte, count) = (byte.cast(DType::I32), 8 / bits);
    let part = |n: i64| {
        let shifted = if n == 0 { byte.clone() } else { shifted(&byte, BinaryOp::Shr, n * bits) };
        if n + 1 == count { shifted } else { shifted.bit_and(((1 << bits) - 1) as f64) }
    };
    one_of(&(position % count), (0..count).map(part))
}

/// The zero point of unsigned integers of so many bits, unless one is given.
pub fn middle(bits: i64) -> Expr {
    Expr::number(DType::I32, (1 << (bits - 1)) as f64)
}

fn shifted(value: &Expr, op: BinaryOp, by: i64) -> Expr {
    value.clone().binary(op, value.like(by as f64))
}

impl Format {
    pub fn bits(self) -> i64 {
        match self {
            Format::Integer { bits, .. } => bits,
            Format::Float(exponent, fraction, _) => 1 + exponent + fraction,
            Format::Power => 8,
        }
    }

    pub fn dtype(self) -> DType {
        match self {
            Format::Integer { is_signed: true, .. } => DType::I8,
            Format::Integer { .. } => DType::U8,
            _ => DType::F32,
        }
    }

    /// Of integers.
    pub fn values(self) -> Option<Interval> {
        let Format::Integer { bits, is_signed } = self else { return None };
        let least = if is_signed { -(1 << (bits - 1)) } else { 0 };
        Some(Interval::new(least, least + (1 << bits) - 1))
    }

    /// The numbers of `shape` that `bytes` holds: in rows of whole bytes, or else in one row.
    pub fn unpack(self, b: &mut Builder, bytes: &Value, shape: &[Extent]) -> Result<Value> {
        let (count, sizes) = (8 / self.bits(), Vec::from_iter(shape.iter().map(Extent::get)));
        let value = b.map("", shape, |at| {
            let (rows, place) = match at.split_last().filter(|_| bytes.rank() == shape.len()) {
                Some((last, rows)) => (rows, last.clone()),
                None => (&[][..], Index::flatten(at, &sizes)),
            };
            self.decoded(field(load!(bytes, rows, &place / count), self.bits(), &place))
        })?;
        b.formats.insert(value.id, self);
        Ok(value)
    }

    fn decoded(self, code: Expr) -> Expr {
        let (sign, number) = ((1 << (self.bits() - 1)) as f64, |x| Expr::number(DType::F32, x));
        let with_exponent = |field: Expr| field.unary(UnaryOp::FromBits);
        let (exponent, fraction, specials) = match self {
            Format::Integer { is_signed: false, .. } => return code.cast(DType::U8),
            Format::Integer { .. } => {
                return (code.clone().binary(BinaryOp::BitXor, code.like(sign)) - sign)
                    .cast(DType::I8);
            }
            Format::Power => {
                let power =
                    with_exponent(shifted(&code, BinaryOp::Shl, 23).max(f64::from(1 << 22)));
                return code.equals(255.0).pick(number(f64::NAN), power);
            }
            Format::Float(exponent, fraction, specials) => (exponent, fraction, specials),
        };
        let (bias, size) = (bias(exponent, specials), code.bit_and(sign - 1.0));
        let normal = shifted(&size, BinaryOp::Shl, 23 - fraction) + ((127 - bias) << 23) as f64;
        let subnormal = size.clone().cast(DType::F32) * ((1 - bias - fraction) as f64).exp2();
        let finite = size.below((1 << fraction) as f64).pick(subnormal, with_exponent(normal));
        let infinity = sign - (1 << fraction) as f64;
        let magnitude = match specials {
            Specials::None => finite,
            Specials::LastIsNan => size.equals(sign - 1.0).pick(number(f64::NAN), finite),
            Specials::NegativeZeroIsNan => code.equals(sign).pick(number(f64::NAN), finite),
            Specials::Infinities => {
                let special = size.equals(infinity).pick(number(f64::INFINITY), f64::NAN);
                size.below(infinity).pick(finite, special)
            }
        };
        code.below(sign).pick(magnitude.clone(), -magnitude)
    }

    /// The nearest float of this format to an `f32`. What is too large `saturates`, or becomes an
    /// infinity, or failing that NaN.
    pub fn nearest(self, x: Expr, saturates: bool) -> Option<Expr> {
        let Format::Float(exponent, fraction, specials) = self else { return None };
        let (bias, steps) = (bias(exponent, specials), (1 << fraction) as f64);
        let top = ((1 << exponent) - 1 - bias - i64::from(specials == Specials::Infinities)) as f64;
        let most =
            top.exp2() * (2.0 - if specials == Specials::LastIsNan { 2.0 } else { 1.0 } / steps);
        let x = x.clamp(-2.0 * most, 2.0 * most);
        let power = x
            .clone()
            .unary(UnaryOp::ToBits)
            .bit_and(f64::from(0xff << 23))
            .unary(UnaryOp::FromBits);
        let unit = power.max(((1 - bias) as f64).exp2()) / steps;
        let mut near = (&x / unit.clone()).call(Function::Rint) * unit;
        if specials == Specials::NegativeZeroIsNan {
            near = near.equals(0.0).pick(x.like(0.0), &near);
        }
        let beyond =
            if specials == Specials::Infinities { &near * f64::INFINITY } else { x.like(f64::NAN) };
        Some(match saturates || specials == Specials::None {
            true => near.clamp(-most, most),
            false => near.abs().at_most(most).pick(near, beyond),
        })
    }
}

fn bias(exponent: i64, specials: Specials) -> i64 {
    (1 << (exponent - 1)) - i64::from(specials != Specials::NegativeZeroIsNan)
}
