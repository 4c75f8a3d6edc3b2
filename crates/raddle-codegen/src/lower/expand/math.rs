//! `exp`, `log`, `erf` and `tanh` of `f32`, as polynomials of small relative error.

use raddle_ir::{DType, Expr, ExprKind, UnaryOp};

use super::writer::Writer;
use crate::low::{Arithmetic, Comparison, Value};

/// `exp(r)` for `|r| <= ln(2) / 2`, lowest power first.
const EXP: [f64; 6] = [1.0, 0.9999997, 0.49999148, 0.16667637, 0.041898098, 0.008290283];

/// `log((1 + s) / (1 - s)) / s` in powers of `s^2`, from its series.
const LOG: [f64; 5] = [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0];

/// An odd function as `x * p(x^2) / q(x^2)`. From `limit` on it is 1, to within rounding.
struct Rational {
    limit: f64,
    p: &'static [f64],
    q: &'static [f64],
}

#[expect(clippy::approx_constant, reason = "the first coefficient is fitted with the others")]
const ERF: Rational = Rational {
    limit: 4.0,
    p: &[1.1283791, 0.18966752, 0.052668177, 0.0037383765, 0.000285063, 2.0664695e-6],
    q: &[1.0, 0.5014213, 0.11381925, 0.0149143385, 0.0011573838, 3.8270024e-5],
};

const TANH: Rational = Rational {
    limit: 10.0,
    p: &[1.0, 0.13413247, 0.003534027, 2.1251046e-5, 1.426923e-8],
    q: &[1.0, 0.4674657, 0.02602275, 0.00033488648, 8.145124e-7],
};

/// What `exp` must cope with. One power of two cannot span all its results, and two cost more.
#[derive(Clone, Copy, PartialEq)]
pub enum Exponent {
    Any,
    NotPositive,
    /// The result is added to a number that hides a subnormal one.
    Absorbed,
}

/// `[x, c]`, if the two terms are `exp(x)` and such a number.
pub fn absorbed_exponent<'a>(a: &'a Expr, b: &'a Expr) -> Option<[&'a Expr; 2]> {
    [[a, b], [b, a]].into_iter().find_map(|[power, number]| match power.kind() {
        ExprKind::Unary(UnaryOp::Exp, x) if x.dtype() == DType::F32 => {
            (number.as_constant()?.as_f64().abs() >= 1e-30).then_some([x, number])
        }
        _ => None,
    })
}

impl Writer<'_> {
    /// `2^(n + shift) * (exp(r) / 2^shift)`, where the power is 0 for the least `n`. So an `x` of minus
    /// infinity meets no subnormal number, which some processors are slow with.
    pub fn exp(&mut self, x: Value, exponent: Exponent) -> Value {
        const LN_2_HIGH: f64 = 355.0 / 512.0;
        let (shift, lowest) =
            if exponent == Exponent::Absorbed { (-1, -87.5) } else { (25, -105.4) };
        // Adding this rounds to an integer, and leaves the biased exponent in the low bits.
        let rounder = 12_582_912.0 + f64::from(127 + shift);
        // The largest power of the first factor. A second one takes the rest.
        let middle = rounder + f64::from(127 - shift);
        let lowest = self.number(x, lowest);
        let x = self.arithmetic(Arithmetic::Greater, lowest, x);
        let x = if exponent == Exponent::NotPositive { x } else { self.at_most(x, 89.0) };
        let [log2_e, rounder] = [std::f64::consts::LOG2_E, rounder].map(|n| self.number(x, n));
        let shifted = self.fma(x, log2_e, rounder);
        let n = self.arithmetic(Arithmetic::Sub, shifted, rounder);
        let r = [LN_2_HIGH, std::f64::consts::LN_2 - LN_2_HIGH].into_iter().fold(x, |r, part| {
            let part = self.number(x, -part);
            self.fma(n, part, r)
        });
        let scaled = self.polynomial(&EXP.map(|c| c * 0.5f64.powi(shift)), r);
        if exponent != Exponent::Any {
            let power = self.power_of_two(shifted);
            return self.arithmetic(Arithmetic::Mul, scaled, power);
        }
        let first = self.at_most(shifted, middle);
        let rest = self.arithmetic(Arithmetic::Sub, shifted, first);
        let bias = self.number(x, 12_582_912.0 + 127.0);
        let second = self.arithmetic(Arithmetic::Add, rest, bias);
        [first, second].into_iter().fold(scaled, |product, part| {
            let power = self.power_of_two(part);
            self.arithmetic(Arithmetic::Mul, product, power)
        })
    }

    /// The number whose biased exponent is in the low bits of `shifted`.
    fn power_of_two(&mut self, shifted: Value) -> Value {
        let bits = self.reinterpret(shifted, DType::I32);
        let mantissa_bits = self.number(bits, 23.0);
        let exponent = self.arithmetic(Arithmetic::ShiftLeft, bits, mantissa_bits);
        self.reinterpret(exponent, DType::F32)
    }

    /// `n ln(2) + log(m)`, where `x = 2^n m` and `m` is within a factor of `sqrt(2)` of 1.
    pub fn log(&mut self, x: Value) -> Value {
        const MANTISSA: f64 = (1 << 23) as f64;
        let [zero, one, least, scale, shift] =
            [0.0, 1.0, f32::MIN_POSITIVE.into(), MANTISSA, -23.0].map(|n| self.number(x, n));
        let is_subnormal = self.test(Comparison::Lt, x, least);
        let raised = self.arithmetic(Arithmetic::Mul, x, scale);
        let (normal, shift) =
            (self.select(is_subnormal, raised, x), self.select(is_subnormal, shift, zero));
        let bits = self.reinterpret(normal, DType::I32);
        let [start, high] = [std::f32::consts::FRAC_1_SQRT_2.to_bits().into(), -MANTISSA]
            .map(|n| self.number(bits, n));
        let above = self.arithmetic(Arithmetic::Sub, bits, start);
        let exponent = self.arithmetic(Arithmetic::And, above, high);
        let rest = self.arithmetic(Arithmetic::Sub, bits, exponent);
        let m = self.reinterpret(rest, DType::F32);
        let [less, more] = [Arithmetic::Sub, Arithmetic::Add].map(|op| self.arithmetic(op, m, one));
        let s = self.arithmetic(Arithmetic::Div, less, more);
        let square = self.arithmetic(Arithmetic::Mul, s, s);
        let series = self.polynomial(&LOG, square);
        let fraction = self.arithmetic(Arithmetic::Mul, s, series);
        let [unit, ln_2, infinity] =
            [1.0 / MANTISSA, std::f64::consts::LN_2, f64::INFINITY].map(|n| self.number(x, n));
        let exponent = self.cast(DType::I32, DType::F32, exponent);
        let n = self.fma(exponent, unit, shift);
        let result = self.fma(n, ln_2, fraction);

        let [lowest, nan] = [f64::NEG_INFINITY, f64::NAN].map(|n| self.number(x, n));
        let is_finite = self.test(Comparison::Lt, x, infinity);
        let [is_zero, is_negative] =
            [Comparison::Eq, Comparison::Lt].map(|op| self.test(op, x, zero));
        let result = self.select(is_finite, result, x);
        let result = self.select(is_zero, lowest, result);
        self.select(is_negative, nan, result)
    }

    pub fn erf(&mut self, x: Value) -> Value {
        self.rational(&ERF, x)
    }

    pub fn tanh(&mut self, x: Value) -> Value {
        self.rational(&TANH, x)
    }

    fn rational(&mut self, function: &Rational, x: Value) -> Value {
        // Past the limit the quotient grows with `x`, and the last step holds it at 1.
        let square = self.arithmetic(Arithmetic::Mul, x, x);
        let square = self.at_most(square, function.limit * function.limit);
        let (p, q) = (self.polynomial(function.p, square), self.polynomial(function.q, square));
        let odd = self.arithmetic(Arithmetic::Mul, x, p);
        let quotient = self.arithmetic(Arithmetic::Div, odd, q);
        let lowest = self.number(x, -1.0);
        let raised = self.arithmetic(Arithmetic::Greater, lowest, quotient);
        self.at_most(raised, 1.0)
    }

    /// A NaN passes through.
    fn at_most(&mut self, x: Value, limit: f64) -> Value {
        let limit = self.number(x, limit);
        self.arithmetic(Arithmetic::Lesser, limit, x)
    }

    fn polynomial(&mut self, coefficients: &[f64], x: Value) -> Value {
        let coefficients: Vec<_> = coefficients.iter().rev().map(|&c| self.number(x, c)).collect();
        coefficients[1..].iter().fold(coefficients[0], |sum, &c| self.fma(sum, x, c))
    }
}
