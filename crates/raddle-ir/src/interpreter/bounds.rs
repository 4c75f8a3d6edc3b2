//! Interval arithmetic over all the ways in which a program may be evaluated.
//!
//! Rounding never changes the order of two numbers, so an operation that is rounded as written only
//! maps the ends of its operands. Bounds widen where there is a choice: at a product that may be
//! fused, at the terms of a reduction, and at a function that is approximated.

use std::cmp::Ordering;
use std::f64::consts::PI;

use super::Number;
use super::arithmetic::{Lane, widened};
use crate::{BinaryOp, DType, Function, Scalar, UnaryOp};

/// The error of `exp` and its kin, in roundings.
const FUNCTION_ROUNDINGS: f64 = 8.0;
/// The error of a product that is fused, or of a quotient that is made one.
const PRODUCT_ROUNDINGS: f64 = 3.0;
/// A sum of `n` terms may meet `n` roundings of each, but no more than this times `sqrt(n)`.
const SUM_ROUNDINGS: f64 = 16.0;

/// The values that one element may have. If both ends are NaN it must be NaN, and if only the high
/// one is, it may be anything.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bound {
    low: Lane,
    high: Lane,
}

fn order(dtype: DType, a: &Lane, b: &Lane) -> Ordering {
    match dtype.is_float() {
        true => a.float().total_cmp(&b.float()),
        false => widened(dtype, *a).cmp(&widened(dtype, *b)),
    }
}

impl Bound {
    /// The least and the greatest.
    pub fn limits(self, dtype: DType) -> [Scalar; 2] {
        self.ends().map(|end| end.scalar(dtype))
    }

    pub fn holds(self, dtype: DType, value: Scalar) -> bool {
        match (value, self.floats()) {
            _ if self.is_anything(dtype) => true,
            (Scalar::Float(value), [low, _]) if value.is_nan() => low.is_nan(),
            (Scalar::Float(value), [low, high]) => low <= value && value <= high,
            _ => {
                order(dtype, &self.low, &value.into()).is_le()
                    && order(dtype, &value.into(), &self.high).is_le()
            }
        }
    }

    /// Whether rounding decides everything about it.
    pub fn is_anything(self, dtype: DType) -> bool {
        match dtype.is_float() {
            true => self.high.float().is_nan() && !self.low.float().is_nan(),
            false => self == Bound::anything(dtype),
        }
    }

    pub(super) fn anything(dtype: DType) -> Bound {
        let high = if dtype.is_float() { Scalar::Float(f64::NAN) } else { dtype.highest() };
        Bound { low: dtype.lowest().into(), high: high.into() }
    }

    pub(super) fn around(dtype: DType, values: &[Lane]) -> Bound {
        let nans = values.iter().filter(|each| dtype.is_float() && each.float().is_nan()).count();
        let all = || values.iter().copied();
        match nans {
            0 => Bound {
                low: all().min_by(|a, b| order(dtype, a, b)).expect("there are values"),
                high: all().max_by(|a, b| order(dtype, a, b)).expect("there are values"),
            },
            _ if nans == values.len() => Bound::exact(values[0]),
            _ => Bound::anything(dtype),
        }
    }

    fn floats(self) -> [f64; 2] {
        self.ends().map(Lane::float)
    }

    fn of_floats([low, high]: [f64; 2]) -> Bound {
        Bound { low: Lane::of_float(low), high: Lane::of_float(high) }
    }

    fn numbers(self, dtype: DType) -> [f64; 2] {
        if dtype.is_float() { self.floats() } else { self.ends().map(|n| widened(dtype, n) as f64) }
    }

    /// Whether `point` lies in it, and it has other values too.
    fn straddles(self, dtype: DType, point: f64) -> bool {
        let [low, high] = self.numbers(dtype);
        low < high && low <= point && point <= high
    }

    /// Allows for so many roundings of a finite value. Unless it `may_underflow`, a zero stays one.
    fn loosened(self, dtype: DType, roundings: f64, may_underflow: bool) -> Bound {
        let [unit, least, _] = dtype.precision();
        let margin = |end: f64| match end.is_finite() && (may_underflow || end != 0.0) {
            true => roundings * unit * end.abs() + least,
            false => 0.0,
        };
        let [low, high] = self.floats();
        // No rounding changes a sign.
        let low = if low >= 0.0 { (low - margin(low)).max(0.0) } else { low - margin(low) };
        let high = match high + margin(high) {
            _ if high == 0.0 && high.is_sign_negative() => high,
            raised if high < 0.0 => raised.min(-0.0),
            raised => raised,
        };
        let is_zero = !may_underflow && self.floats() == [0.0; 2];
        if is_zero || self.low == self.high && low.is_nan() {
            self
        } else {
            Bound::of_floats([low, high])
        }
    }

    fn mapped(self, op: UnaryOp, dtype: DType) -> Bound {
        use Function::{Cos, Cosh, Sin, Tan};
        let result = op.result(dtype).expect("it is typed");
        let [low, high] = self.numbers(dtype);
        // The function is monotonic between the points `first + n * PI`.
        let next_turn = |first: f64| first + ((low - first) / PI).ceil() * PI;
        let mut values = [self.low, self.high, self.low];
        match op {
            // Machines differ in which NaN an operation gives.
            UnaryOp::ToBits if low.is_nan() => return Bound::anything(result),
            _ if self.certain().is_some() => {}
            _ if self.is_anything(dtype) => return Bound::anything(result),
            UnaryOp::ToBits | UnaryOp::FromBits if self.straddles(dtype, 0.0) => {
                return Bound::anything(result);
            }
            UnaryOp::Neg if !dtype.is_float() && !dtype.is_signed() => {
                return Bound::anything(result);
            }
            UnaryOp::Abs | UnaryOp::Library(Cosh) if self.straddles(dtype, 0.0) => {
                values[2] = Lane(0)
            }
            UnaryOp::Library(function @ (Sin | Cos | Tan)) => {
                let turn = next_turn(if function == Cos { 0.0 } else { PI / 2.0 });
                if high - low >= PI || function == Tan && turn <= high {
                    return Bound::anything(result);
                }
                values[2] = Lane::of_float(turn.min(high));
            }
            _ => {}
        }
        Lane::unary(op, dtype, &mut values);
        let is_approximated = match op {
            UnaryOp::Library(function) => function != Function::Rint,
            _ => matches!(op, UnaryOp::Exp | UnaryOp::Log | UnaryOp::Erf | UnaryOp::Tanh),
        };
        let bound = Bound::around(result, &values);
        match is_approximated {
            true => bound.approximated(dtype, op == UnaryOp::Exp && high > f64::NEG_INFINITY),
            false => bound,
        }
    }

    fn approximated(self, dtype: DType, may_underflow: bool) -> Bound {
        let mut loose = [self.loosened(dtype, FUNCTION_ROUNDINGS, may_underflow)];
        Bound::cast(DType::F64, dtype, &mut loose);
        loose[0]
    }

    /// Whether the operation rises or falls with each operand throughout the two bounds.
    fn is_monotonic(op: BinaryOp, dtype: DType, a: Bound, b: Bound) -> bool {
        let ([a_low, a_high], [b_low, b_high]) = (a.numbers(dtype), b.numbers(dtype));
        let [least, most] = Bound::anything(dtype).numbers(dtype);
        // As an `f64`, a 64-bit integer that has just wrapped looks like one that has not.
        let is_clear = |x: f64| dtype.bytes() < 8 || x.abs() < most / 2.0;
        let fits = |x: f64| dtype.is_float() || least <= x && x <= most && is_clear(x);
        let corners = [(a_low, b_low), (a_low, b_high), (a_high, b_low), (a_high, b_high)];
        let is_infinite = |x: f64, y: f64| x.is_infinite() || y.is_infinite();
        match op {
            BinaryOp::Add => corners.iter().all(|(a, b)| fits(a + b)),
            BinaryOp::Sub => corners.iter().all(|(a, b)| fits(a - b)),
            BinaryOp::Mul => {
                corners.iter().all(|(a, b)| fits(a * b))
                    && !(a.straddles(dtype, 0.0) && is_infinite(b_low, b_high))
                    && !(b.straddles(dtype, 0.0) && is_infinite(a_low, a_high))
            }
            BinaryOp::Div => !b.straddles(dtype, 0.0),
            BinaryOp::Rem => b_low == b_high && (a_low / b_low).trunc() == (a_high / b_low).trunc(),
            BinaryOp::Pow => a_low >= 0.0 || b_low == b_high && a_high < 0.0,
            BinaryOp::Atan2 => b_low > 0.0 || a_low > 0.0 || a_high < 0.0,
            BinaryOp::Shl => b_low >= 0.0 && corners.iter().all(|(a, b)| fits(a * b.exp2())),
            BinaryOp::Shr => b_low >= 0.0,
            BinaryOp::Eq | BinaryOp::Ne => a_high < b_low || b_high < a_low,
            BinaryOp::BitAnd | BinaryOp::BitOr | BinaryOp::BitXor => false,
            _ => true,
        }
    }

    /// `apply` is the operation on plain values.
    fn combined(
        self,
        other: Bound,
        (op, dtype): (BinaryOp, DType),
        apply: impl Fn(&mut [Lane], &[Lane]),
    ) -> Bound {
        let mut corners = [self.low, self.low, self.high, self.high];
        if self.low == self.high && other.low == other.high {
            apply(&mut corners[..1], &[other.low]);
            return Bound::exact(corners[0]);
        }
        let result = if op.is_comparison() { DType::Bool } else { dtype };
        let is_nan = |each: Bound| dtype.is_float() && each.low.float().is_nan();
        let is_lost = dtype.is_float() && (self.is_anything(dtype) || other.is_anything(dtype));
        let is_settled = (is_nan(self) || is_nan(other)) && op != BinaryOp::Pow;
        if !is_settled && (is_lost || !Bound::is_monotonic(op, dtype, self, other)) {
            return Bound::anything(result);
        }
        apply(&mut corners, &[other.low, other.high, other.low, other.high]);
        Bound::around(result, &corners)
    }
}

impl Number for Bound {
    const ENDS: usize = 2;

    fn between(low: Lane, high: Lane) -> Bound {
        Bound { low, high }
    }

    fn ends(self) -> [Lane; 2] {
        [self.low, self.high]
    }

    fn unary(op: UnaryOp, dtype: DType, lanes: &mut [Bound]) {
        lanes.iter_mut().for_each(|lane| *lane = lane.mapped(op, dtype));
    }

    fn binary(op: BinaryOp, dtype: DType, left: &mut [Bound], right: &[Bound], is_rounded: bool) {
        let has_choice =
            dtype.is_float() && !is_rounded && matches!(op, BinaryOp::Mul | BinaryOp::Div);
        let is_zero = |each: Bound| each.floats() == [0.0; 2];
        let is_finite = |each: Bound| each.floats().iter().all(|end| end.is_finite());
        let [unit, least, most] = dtype.precision();
        for (a, &b) in left.iter_mut().zip(right) {
            // Nearly all the time goes to the terms of contractions.
            let product = a.low.float() * b.low.float();
            let is_plain = has_choice && op == BinaryOp::Mul && a.low == a.high && b.low == b.high;
            if is_plain && (least / unit..most / 2.0).contains(&product.abs()) {
                let margin = PRODUCT_ROUNDINGS * unit * product.abs();
                *a = Bound::of_floats([product - margin, product + margin]);
                continue;
            }
            let plain = a.combined(b, (op, dtype), |a, b| Lane::binary(op, dtype, a, b, true));
            *a = match op {
                BinaryOp::Pow | BinaryOp::Atan2 => plain.approximated(dtype, !is_zero(*a)),
                _ if !has_choice || is_zero(*a) || is_zero(b) => plain,
                // Unrounded, it would not have overflowed.
                _ if is_finite(*a) && is_finite(b) && !is_finite(plain) => Bound::anything(dtype),
                _ => plain.loosened(dtype, PRODUCT_ROUNDINGS, is_finite(b)),
            };
        }
    }

    fn cast(from: DType, to: DType, lanes: &mut [Bound]) {
        for lane in lanes {
            let ([low, high], [least, most]) =
                (lane.numbers(from), Bound::anything(to).numbers(to));
            let is_monotonic = match to {
                DType::Bool => !lane.straddles(from, 0.0),
                _ => to.is_float() || least - 1.0 < low && high < most + 1.0,
            };
            let is_lost = !is_monotonic || from.is_float() && lane.is_anything(from);
            let mut ends = lane.ends();
            Lane::cast(from, to, &mut ends);
            *lane = match lane.certain() {
                None if is_lost => Bound::anything(to),
                _ => Bound::around(to, &ends),
            };
        }
    }

    fn combine(op: BinaryOp, dtype: DType, left: &mut [Bound], right: &[Bound]) {
        for (a, &b) in left.iter_mut().zip(right) {
            let ([a_low, a_high], [b_low, b_high]) = (a.floats(), b.floats());
            let sum = [a_low + b_low, a_high + b_high];
            *a = match op == BinaryOp::Add && dtype.is_float() && (sum[1] - sum[0]).is_finite() {
                true => Bound::of_floats(sum),
                false => a.combined(b, (op, dtype), |a, b| Lane::combine(op, dtype, a, b)),
            };
        }
    }

    fn may_flush(dtype: DType, lanes: &mut [Bound], earlier: f64) {
        let [unit, least, _] = dtype.precision();
        let normal = least / (2.0 * unit);
        for lane in lanes.iter_mut().filter(|_| matches!(dtype, DType::F32 | DType::F64)) {
            let [low, high] = lane.floats();
            let [low, high] = [low - earlier * normal, high + earlier * normal];
            let low = if low > 0.0 && low < normal { 0.0 } else { low };
            let high = if high < 0.0 && high > -normal { -0.0 } else { high };
            if low < high {
                *lane = Bound::of_floats([low, high]);
            }
        }
    }

    fn as_terms(op: BinaryOp, dtype: DType, lanes: &mut [Bound], count: f64, slack: f64) {
        // Past these, a partial result could overflow or underflow in some order and not in others.
        let [unit, least, most] = dtype.precision();
        let (roundings, sizes) = match op {
            _ if !dtype.is_float() => return,
            BinaryOp::Add => (count.min(SUM_ROUNDINGS * count.sqrt()) + slack, 0.0..=most / count),
            BinaryOp::Mul => (2.0, (least / unit).powf(1.0 / count)..=most.powf(1.0 / count)),
            _ => return,
        };
        // The interpreter's own sums are no more precise than those of an `f64` program.
        let roundings = if dtype == DType::F64 { 2.0 * roundings } else { roundings };
        let is_safe = |end: &f64| !end.is_finite() || *end == 0.0 || sizes.contains(&end.abs());
        for lane in lanes {
            let [low, high] = lane.floats();
            let margin = roundings * unit * low.abs().max(high.abs());
            *lane = match lane.floats().iter().all(is_safe) {
                true if margin < low.abs().min(high.abs()) => {
                    Bound::of_floats([low - margin, high + margin])
                }
                true => lane.loosened(dtype, roundings, false),
                false => Bound::anything(dtype),
            };
        }
    }
}
