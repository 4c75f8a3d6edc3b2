//! Shifts, division and narrowing of integers.

use raddle_ir::{BinaryOp, DType, Expr, ExprKind, Scalar};

use super::formula::Formula;
use super::writer::Writer;
use crate::low::{Arithmetic, Value};

pub fn fits(value: &Expr, dtype: DType) -> bool {
    value.dtype().is_small_integer() && dtype.values().contains(value.integer_values(&|_| None))
}

/// A value that is quantised and read again at once needs neither its narrow type nor its zero point.
pub fn without_detours(value: &Expr) -> Option<Expr> {
    let (core, offset) = value.dtype().is_small_integer().then(|| offset_form(value))?;
    let is_wide = core.dtype() == DType::I32 && value.size() > core.size() + 2;
    let simpler = is_wide.then(|| if offset == 0 { core.clone() } else { core + offset as f64 })?;
    Some(simpler.cast(value.dtype())).filter(|own| own.size() < value.size())
}

/// An integer and a number, whose sum wraps to `value`.
fn offset_form(value: &Expr) -> (&Expr, i64) {
    match value.kind() {
        ExprKind::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b)
            if let Some(number) = b.as_constant() =>
        {
            let (core, offset) = offset_form(a);
            (core, offset + if *op == BinaryOp::Add { number.as_i64() } else { -number.as_i64() })
        }
        ExprKind::Cast(from) if from.dtype() == DType::I32 => offset_form(from),
        ExprKind::Cast(narrow)
            if let ExprKind::Cast(wide) = narrow.kind()
                && wide.dtype() == DType::I32
                && narrow.dtype().is_small_integer()
                && fits(wide, narrow.dtype()) =>
        {
            offset_form(wide)
        }
        _ => (value, 0),
    }
}

fn width(x: Formula) -> u32 {
    8 * x.dtype().bytes() as u32
}

/// The quotient of an unsigned `x` that is at most `largest`, by Granlund and Montgomery's method.
fn quotient(x: Formula, largest: u128, divisor: u128) -> Formula {
    let shifted = |by: u32| {
        move |x| if by == 0 { x } else { Formula::with(x, Arithmetic::ShiftRight, f64::from(by)) }
    };
    let (bits, most) = (width(x), divisor.ilog2());
    if divisor.is_power_of_two() {
        return shifted(most)(x);
    }
    let power = |shift: u32| 1u128 << (bits + shift);
    let times = |factor: u128| x.with(Arithmetic::MulHigh, Scalar::Int(factor as i64));
    // A factor that is rounded up serves if its excess never adds up to one step.
    let serves = |&shift: &u32| (divisor - power(shift) % divisor) * largest < power(shift);
    if let Some(shift) = (0..=most).find(serves) {
        return shifted(shift)(times(power(shift).div_ceil(divisor)));
    }
    // One more bit always does. It is the factor's highest, and is added apart.
    let rest = times((((2 << most) - divisor) << bits) / divisor + 1);
    shifted(most)(((x - rest) >> 1.0) + rest)
}

/// `divisor` is not zero.
fn divided(op: BinaryOp, x: Formula, divisor: i64) -> Formula {
    let (dtype, size) = (x.dtype(), x.abs().bits());
    let (largest, by) = match dtype.is_signed() {
        true => (1 << (width(x) - 1), divisor.unsigned_abs()),
        false => ((1 << width(x)) - 1, divisor as u64),
    };
    let whole = quotient(size, largest, by.into());
    let result = match op {
        BinaryOp::Div => whole,
        _ if by.is_power_of_two() => size & Scalar::Int((by - 1) as i64),
        _ => size - whole * Scalar::Int(by as i64),
    };
    if !dtype.is_signed() {
        return result;
    }
    let sign = x >> f64::from(width(x) - 1);
    let flipped = result.read_as(dtype) ^ sign;
    if op == BinaryOp::Div && divisor < 0 { sign - flipped } else { flipped - sign }
}

impl Writer<'_> {
    /// A quotient or a remainder.
    pub fn divide(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        match self.constant_of(b).map(Scalar::as_i64) {
            Some(0) => self.number(a, 0.0),
            Some(divisor) if !self.is_for_gpu => self.formula([a], |[x]| divided(op, x, divisor)),
            _ => self.by_lane(if op == BinaryOp::Div { "quotient" } else { "remainder" }, &[a, b]),
        }
    }

    pub fn shift(&mut self, op: Arithmetic, a: Value, count: Value) -> Value {
        let (dtype, known) = (self.type_of(a).dtype, self.constant_of(count));
        // x86 shifts narrower lanes only all by one count.
        let varies = !self.type_of(count).is_scalar() && !self.type_of(count).is_scalable();
        let wide = if varies && dtype.bytes() < 4 { DType::I32 } else { dtype };
        self.formula([a, count], |[x, count]| {
            let last = f64::from(width(x) - 1);
            if let Some(count) = known.filter(|count| (0.0..=last).contains(&count.as_f64())) {
                return x.with(op, count);
            }
            let limited = count.bits().at_most(last).read_as(dtype);
            let shifted = x.to(wide).with(op, limited.to(wide)).to(dtype);
            let keeps_sign = op == Arithmetic::ShiftRight && dtype.is_signed();
            if keeps_sign { shifted } else { limited.equals(count).pick(shifted, 0.0) }
        })
    }
}
