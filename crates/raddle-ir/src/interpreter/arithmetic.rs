//! What each operation does to values, a row at a time. Each result is rounded to its type.

use super::Number;
use crate::{Array, BinaryOp, DType, Scalar, UnaryOp};

/// One value: the bits of an `f64`, or an integer as [`DType::wrap`] leaves it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lane(pub i64);

impl Lane {
    pub fn of_float(value: f64) -> Lane {
        Lane(value.to_bits() as i64)
    }

    pub fn float(self) -> f64 {
        f64::from_bits(self.0 as u64)
    }

    pub fn scalar(self, dtype: DType) -> Scalar {
        if dtype.is_float() { Scalar::Float(self.float()) } else { Scalar::Int(self.0) }
    }
}

impl From<Scalar> for Lane {
    fn from(value: Scalar) -> Lane {
        match value {
            Scalar::Float(value) => Lane::of_float(value),
            Scalar::Int(value) => Lane(value),
        }
    }
}

impl Number for Lane {
    const ENDS: usize = 1;

    fn between(low: Lane, _: Lane) -> Lane {
        low
    }

    fn ends(self) -> [Lane; 2] {
        [self; 2]
    }

    fn unary(op: UnaryOp, dtype: DType, lanes: &mut [Lane]) {
        unary(op, dtype, lanes);
    }

    fn binary(op: BinaryOp, dtype: DType, left: &mut [Lane], right: &[Lane], _: bool) {
        combine(op, dtype, left, right);
        if !op.is_comparison() {
            round(dtype, left);
        }
    }

    fn cast(from: DType, to: DType, lanes: &mut [Lane]) {
        cast(from, to, lanes);
    }

    fn combine(op: BinaryOp, dtype: DType, left: &mut [Lane], right: &[Lane]) {
        combine(op, dtype, left, right);
    }
}

pub fn gather<N: Number>(array: &Array, positions: impl Iterator<Item = usize>) -> Vec<N> {
    if array.dtype() == DType::F32 {
        let elements = array.bytes().as_chunks().0;
        let lane = |position: usize| Lane::of_float(f32::from_le_bytes(elements[position]).into());
        return positions.map(|position| N::exact(lane(position))).collect();
    }
    positions.map(|position| N::exact(array.get(position).into())).collect()
}

pub fn store(dtype: DType, lanes: impl Iterator<Item = Lane>, bytes: &mut [u8]) {
    for (lane, cell) in lanes.zip(bytes.chunks_exact_mut(dtype.bytes())) {
        match dtype {
            DType::F16 | DType::BF16 => {
                cell.copy_from_slice(&dtype.half_bits(lane.float()).to_le_bytes())
            }
            DType::F32 => cell.copy_from_slice(&(lane.float() as f32).to_le_bytes()),
            _ => cell.copy_from_slice(&lane.0.to_le_bytes()[..dtype.bytes()]),
        }
    }
}

fn map_floats(lanes: &mut [Lane], function: impl Fn(f64) -> f64) {
    lanes.iter_mut().for_each(|lane| *lane = Lane::of_float(function(lane.float())));
}

fn round(dtype: DType, lanes: &mut [Lane]) {
    match dtype {
        DType::F32 => map_floats(lanes, |x| f64::from(x as f32)),
        DType::F16 | DType::BF16 => map_floats(lanes, |x| dtype.round(x)),
        _ => {}
    }
}

/// An integer's value, which for a `u64` is not that of its bit pattern.
pub fn widened(dtype: DType, lane: Lane) -> i128 {
    if dtype == DType::U64 { (lane.0 as u64).into() } else { lane.0.into() }
}

/// `dtype` is the operand's type.
fn unary(op: UnaryOp, dtype: DType, lanes: &mut [Lane]) {
    match op {
        UnaryOp::Neg if dtype.is_float() => map_floats(lanes, |x| -x),
        UnaryOp::Abs if dtype.is_float() => map_floats(lanes, f64::abs),
        UnaryOp::Neg => lanes.iter_mut().for_each(|x| x.0 = dtype.wrap(x.0.wrapping_neg())),
        UnaryOp::Abs => {
            lanes.iter_mut().for_each(|x| x.0 = dtype.wrap(widened(dtype, *x).abs() as i64));
        }
        UnaryOp::Not => lanes.iter_mut().for_each(|x| x.0 ^= 1),
        UnaryOp::IsNan => lanes.iter_mut().for_each(|x| x.0 = x.float().is_nan().into()),
        UnaryOp::Floor => map_floats(lanes, f64::floor),
        UnaryOp::Ceil => map_floats(lanes, f64::ceil),
        UnaryOp::Sqrt => map_floats(lanes, f64::sqrt),
        UnaryOp::Exp => map_floats(lanes, libm::exp),
        UnaryOp::Log => map_floats(lanes, libm::log),
        UnaryOp::Erf => map_floats(lanes, libm::erf),
        UnaryOp::Tanh => map_floats(lanes, libm::tanh),
        UnaryOp::Library(function) => map_floats(lanes, |x| function.evaluate(x)),
        // A lane holds the bits of an `f64` already.
        UnaryOp::ToBits | UnaryOp::FromBits if dtype.bytes() == 8 => {}
        UnaryOp::ToBits => {
            lanes.iter_mut().for_each(|x| x.0 = ((x.float() as f32).to_bits() as i32).into())
        }
        UnaryOp::FromBits => {
            lanes.iter_mut().for_each(|x| *x = Lane::of_float(f32::from_bits(x.0 as u32).into()))
        }
    }
    round(op.result(dtype).expect("it is typed"), lanes);
}

/// Leaves the result in `left`, unrounded. `dtype` is the operands' type.
fn combine(op: BinaryOp, dtype: DType, left: &mut [Lane], right: &[Lane]) {
    let pairs = left.iter_mut().zip(right);
    match op {
        _ if !dtype.is_float() => pairs.for_each(|(a, b)| *a = on_integers(op, dtype, *a, *b)),
        // Nearly all the time goes to these two, so their loops hold no choice.
        BinaryOp::Add => pairs.for_each(|(a, b)| *a = Lane::of_float(a.float() + b.float())),
        BinaryOp::Mul => pairs.for_each(|(a, b)| *a = Lane::of_float(a.float() * b.float())),
        _ => pairs.for_each(|(a, b)| *a = on_floats(op, a.float(), b.float())),
    }
}

fn on_floats(op: BinaryOp, a: f64, b: f64) -> Lane {
    Lane::of_float(match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        BinaryOp::Rem => a % b,
        // `libm` is off by a hundred roundings for some huge powers of numbers near 1.
        BinaryOp::Pow => a.powf(b),
        BinaryOp::Atan2 => libm::atan2(a, b),
        BinaryOp::Min | BinaryOp::Max if a.is_nan() || b.is_nan() => f64::NAN,
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        _ => return compare(op, (a, b)),
    })
}

fn on_integers(op: BinaryOp, dtype: DType, a: Lane, b: Lane) -> Lane {
    let (a, b) = (widened(dtype, a), widened(dtype, b));
    let exact = match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::Div => a.checked_div(b).unwrap_or(0),
        BinaryOp::Rem => a.checked_rem(b).unwrap_or(0),
        BinaryOp::BitAnd => a & b,
        BinaryOp::BitOr => a | b,
        BinaryOp::BitXor => a ^ b,
        BinaryOp::Shl => a << (b as u64).min(64),
        BinaryOp::Shr => a >> (b as u64).min(64),
        BinaryOp::Min | BinaryOp::And => a.min(b),
        BinaryOp::Max | BinaryOp::Or => a.max(b),
        _ => return compare(op, (a, b)),
    };
    Lane(dtype.wrap(exact as i64))
}

fn compare<T: PartialOrd>(op: BinaryOp, (a, b): (T, T)) -> Lane {
    Lane(i64::from(match op {
        BinaryOp::Eq => a == b,
        BinaryOp::Ne => a != b,
        BinaryOp::Lt => a < b,
        BinaryOp::Le => a <= b,
        _ => unreachable!("`Expr::binary` refuses {op:?} of this type"),
    }))
}

fn cast(from: DType, to: DType, lanes: &mut [Lane]) {
    for lane in lanes {
        *lane = match (from.is_float(), to) {
            (true, _) if to.is_float() => Lane::of_float(to.round(lane.float())),
            (true, DType::Bool) => Lane((lane.float() != 0.0).into()),
            (true, _) => Lane(to.wrap(truncated(lane.float(), to))),
            // Through `f64`, a large integer would be rounded twice.
            (false, DType::F32) => Lane::of_float((widened(from, *lane) as f32).into()),
            (false, _) if to.is_float() => Lane::of_float(to.round(widened(from, *lane) as f64)),
            (false, _) => Lane(to.wrap(lane.0)),
        }
    }
}

/// As [`DType::truncation`] says.
fn truncated(value: f64, to: DType) -> i64 {
    let lowest = to.truncation().lowest().as_i64();
    match value.abs() < -(lowest as f64) {
        true => value as i64,
        false if to == DType::U64 && value >= -2.0 * lowest as f64 => 0,
        false if to == DType::U64 && value > 0.0 => value as u64 as i64,
        false => lowest,
    }
}
