//! The functions of floating point, with no branches. None relies on a fused multiply-add, and
//! `checks/fit_functions.py` makes the polynomials.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_4, LN_2, LOG2_E};

use raddle_ir::{DType, Function, Scalar, UnaryOp};

use super::formula::Formula;

/// Coefficients for `f64` and for `f32`, lowest power first.
type Table = [&'static [f64]; 2];

/// `(exp(r) - 1 - r) / r^2` for `|r| <= ln(2) / 2`.
#[rustfmt::skip]
const EXP: Table = [
    &[0.5000000000000006, 0.16666666666666677, 0.041666666666573295, 0.008333333333321421,
      0.0013888888932543691, 0.0001984126988666152, 2.480150420112783e-05, 2.7557243661925588e-06,
      2.762643799275023e-07, 2.510923149436572e-08],
    &[0.5, 0.1666654, 0.041666478, 0.008366843, 0.0013933715],
];
/// `(2 atanh(s) - 2 s - 2 s^3 / 3) / s^5` in powers of `s^2`, for `|s| <= 0.1716`.
#[rustfmt::skip]
const LOG: Table = [
    &[0.4000000000000238, 0.2857142857005021, 0.22222222527608884, 0.1818178376734398,
      0.15386782366749469, 0.13256283117251705, 0.13200922083628136],
    &[0.39988193, 0.29630485],
];
/// `(sin(r) - r) / r^3` in powers of `r^2`, for `|r| <= pi / 4`.
#[rustfmt::skip]
const SIN: Table = [
    &[-0.1666666666666663, 0.008333333333321973, -0.00019841269829520535, 2.7557313606949655e-06,
      -2.5050746425385666e-08, 1.5896187640408286e-10],
    &[-0.16666655, 0.008332192, -0.00019518785],
];
/// `(cos(r) - 1) / r^2`, likewise.
#[rustfmt::skip]
const COS: Table = [
    &[-0.5, 0.041666666666666595, -0.0013888888888873457, 2.480158728911521e-05,
      -2.7557314256935547e-07, 2.087571142445913e-09, -1.1359080712550331e-11],
    &[-0.5, 0.041666646, -0.0013887313, 2.443297e-05],
];
/// `(atan(t) - t) / t^3` in powers of `t^2`, for `|t| <= 1 / 2`.
#[rustfmt::skip]
const ATAN: Table = [
    &[-0.33333333333332965, 0.19999999999899948, -0.1428571427616201, 0.11111110651424826,
      -0.09090896065646017, 0.07692071418988398, -0.06663787631657701, 0.05858156937432103,
      -0.05121424455084457, 0.041849904597902145, -0.027412249848442764, 0.010101927317969262],
    &[-0.3333323, 0.19994085, -0.14173456, 0.101530984, -0.051217962],
];
/// `p` and `q` in powers of `x^2`, for `f64` and `|x| <= 6`: `erf(x)` is the sine of the angle whose
/// tangent is `x p / q`. That flattens their errors as it nears 1, and never passes it.
#[expect(clippy::approx_constant, reason = "the first coefficient is fitted with the others")]
#[rustfmt::skip]
const ERF: [&[f64]; 2] = [
    &[1.1283791670955126, 0.4201027928713645, 0.12680023173674876, 0.02340785888723729,
      0.0033957018301530076, 0.0003650432447377885, 3.1218317650037606e-05, 2.2069721736325947e-06,
      1.266085784761992e-07, 5.377007387457379e-09, 2.905403874031236e-10, 3.197946994255721e-12,
      3.4597530571279615e-13],
    &[1.0, 0.0690199674662687, 0.02013362987688629, -0.0014850625857758544, 1.1351281836598972e-05,
      -2.0296663892898396e-06, 3.0815318901017074e-07, -1.3707181538141604e-08,
      2.62717447972946e-10, -1.914854924958527e-12],
];

/// `pi / 2` as a sum. All but the last term have 33 bits, so their multiples below 2^20 are exact.
const HALF_PI: [f64; 4] =
    [1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32];
/// From here on, those multiples are too large, and the C library takes over.
const HUGE_ANGLE: f64 = 1.6e6;
/// From here on, `sqrt(x^2 + 1)` is `x`, and below it `x^2` is finite.
const HUGE_ROOT: f64 = 1e18;
/// From here on, `exp(x)` hides a 1.
const HUGE_EXPONENT: f64 = 40.0;

/// A sum of a number with at most 26 bits and a small rest. Two of the first have an exact product.
type Pair<'a> = [Formula<'a>; 2];

impl<'a> Formula<'a> {
    fn by_type<T>(self, double: T, single: T) -> T {
        if self.dtype() == DType::F64 { double } else { single }
    }

    fn fraction_bits(self) -> f64 {
        self.by_type(52.0, 23.0)
    }

    /// Adding this to a small number rounds it to an integer, and leaves that in the low bits.
    fn rounder(self) -> f64 {
        1.5 * self.fraction_bits().exp2()
    }

    /// The integer nearest to a small product.
    fn nearest(self, factor: f64) -> Self {
        self.fma(factor, self.rounder()) - self.rounder()
    }

    /// `ln(2)` as a sum, whose first term has exact products with all exponents.
    fn ln_2(self) -> [f64; 2] {
        self.by_type(
            [0.6931471804855391, 7.440617110012397e-11],
            [355.0 / 512.0, LN_2 - 355.0 / 512.0],
        )
    }

    /// Two to the power of this integer, which is the exponent of a normal number.
    fn power_of_two(self) -> Self {
        let biased = self + (self.rounder() + self.by_type(1023.0, 127.0));
        (biased.bits() << self.fraction_bits()).read_as(self.dtype())
    }

    /// It times `2^n`, in two steps, so that the result may be subnormal or infinite.
    fn scaled(self, n: Self) -> Self {
        let half = n.nearest(0.5);
        self * half.power_of_two() * (n - half).power_of_two()
    }

    /// It, which has either no sign or that of `other`, with the sign of `other`.
    fn signed_as(self, other: Self) -> Self {
        let sign = Scalar::Int(1 << (8 * self.dtype().bytes() - 1));
        (self.bits() | (other.bits() & sign)).read_as(self.dtype())
    }

    fn polynomial(self, [double, single]: Table) -> Self {
        self.series(self.by_type(double, single))
    }

    /// A long one sums its even and its odd higher terms in two chains, which a core can overlap.
    fn series(self, coefficients: &[f64]) -> Self {
        let step = |x: Self| move |sum: Self, &term: &f64| sum.fma(x, term);
        let horner = |x: Self, terms: &[f64]| {
            let (last, rest) = terms.split_last().expect("there are terms");
            rest.iter().rfold(x.like(*last), step(x))
        };
        if coefficients.len() < 10 {
            return horner(self, coefficients);
        }
        let chain = |first: usize| {
            horner(self * self, &Vec::from_iter(coefficients[first..].iter().copied().step_by(2)))
        };
        coefficients[..2].iter().rfold(chain(3).fma(self, chain(2)), step(self))
    }

    fn rint(self) -> Self {
        let (size, whole) = (self.abs(), self.fraction_bits().exp2());
        size.below(whole).pick(size + whole - whole, size).signed_as(self)
    }
}

/// `n` and `p`, where `exp(x) = 2^n (1 + p)`.
fn exp_parts(x: Formula) -> [Formula; 2] {
    let n = x.nearest(LOG2_E);
    let r = x.ln_2().into_iter().fold(x, |r, part| n.fma(-part, r));
    [n, (r * r).fma(r.polynomial(EXP), r)]
}

/// Past these, even half of `exp` overflows or underflows.
fn limited(x: Formula) -> Formula {
    x.at_least(x.by_type(-746.0, -105.0)).at_most(x.by_type(711.0, 90.0))
}

fn exp(x: Formula) -> Formula {
    let [n, p] = exp_parts(limited(x));
    (p + 1.0).scaled(n)
}

/// `exp(x) - 1` from its parts, for `|x| <= HUGE_EXPONENT`.
fn less_one<'a>([n, p]: [Formula<'a>; 2]) -> Formula<'a> {
    let power = n.power_of_two();
    power.fma(p, power - 1.0)
}

/// `n` and `f`, where a positive `x` is `2^n (1 + f)`, and `1 + f` is within a factor of `sqrt(2)` of 1.
fn log_parts(x: Formula) -> [Formula; 2] {
    let is_subnormal = x.below(x.by_type(f64::MIN_POSITIVE, f32::MIN_POSITIVE.into()));
    let [n, f] = normal_log_parts(x.but(is_subnormal, x * x.fraction_bits().exp2()));
    [n - is_subnormal.pick(x.like(x.fraction_bits()), 0.0), f]
}

fn normal_log_parts(x: Formula) -> [Formula; 2] {
    let (dtype, fraction) = (x.dtype(), x.fraction_bits());
    let bits_of = |n: f64| x.by_type(n.to_bits() as i64, (n as f32).to_bits().into());
    let start = bits_of(FRAC_1_SQRT_2);
    let raised = x.bits() + Scalar::Int(bits_of(1.0) - start);
    let exponent = ((raised >> fraction) | Scalar::Int(bits_of(x.rounder()))).read_as(dtype);
    let m = ((raised & (fraction.exp2() - 1.0)) + Scalar::Int(start)).read_as(dtype);
    [exponent - (x.rounder() + x.by_type(1023.0, 127.0)), m - 1.0]
}

/// `log(x)`, plus a `small` number if `x` is not subnormal. With `s = f / (2 + f)`, `log(1 + f)` is
/// `2 atanh(s)`.
fn log<'a>(x: Formula<'a>, small: Option<Formula<'a>>) -> Formula<'a> {
    let [n, f] = if small.is_some() { normal_log_parts(x) } else { log_parts(x) };
    let [high, low] = x.ln_2();
    let s = f / (f + 2.0);
    let z = s * s;
    let rest = small.map_or_else(|| n * low, |small| n.fma(low, small));
    let result = n.fma(high, s.fma(z.fma(z.fma(z.polynomial(LOG), 2.0 / 3.0), -f), rest) + f);
    log_at_ends(x, result).but(x.below(0.0), f64::NAN)
}

/// `usual`, but the logarithm where `x` is zero, infinite or NaN.
fn log_at_ends<'a>(x: Formula<'a>, usual: Formula<'a>) -> Formula<'a> {
    x.below(f64::INFINITY).pick(usual, x).but(x.equals(0.0), f64::NEG_INFINITY)
}

/// The small term makes up for the rounding of `1 + x`.
fn log1p(x: Formula) -> Formula {
    let sum = x + 1.0;
    log(sum, Some((x - (sum - 1.0)) / sum))
}

/// `log(2 x)` where `x` is huge, and otherwise `log(1 + usual)`.
fn inverse_hyperbolic<'a>(x: Formula<'a>, usual: Formula<'a>) -> Formula<'a> {
    let is_huge = x.above(HUGE_ROOT);
    log1p(usual.but(is_huge, x)) + is_huge.pick(x.like(LN_2), 0.0)
}

/// Whole quarter turns are taken from `|x|` in `f64`, which leaves at most an eighth of a turn.
fn circular(function: Function, x: Formula) -> Formula {
    let (dtype, size) = (x.dtype(), x.abs());
    let wide = size.to(DType::F64);
    let n = wide.nearest(FRAC_2_PI);
    let short = [HALF_PI[0], HALF_PI[1] + HALF_PI[2]];
    let parts = x.by_type(&HALF_PI[..], &short);
    let r = parts.iter().fold(wide, |r, part| n.fma(-part, r)).to(dtype);
    let z = r * r;
    let (sin, cos) = ((r * z).fma(z.polynomial(SIN), r), z.fma(z.polynomial(COS), 1.0));
    let quarters = (n.to(dtype) + (x.rounder() + f64::from(function == Function::Cos))).bits();
    let last = f64::from(8 * dtype.bytes() as u32 - 1);
    let is_odd = (quarters << last).has_sign();
    let (value, sign) = match function {
        Function::Tan => {
            (sin.but(is_odd, cos) / cos.but(is_odd, sin), (quarters << last) ^ x.bits())
        }
        Function::Sin => (sin.but(is_odd, cos), (quarters << (last - 1.0)) ^ x.bits()),
        _ => (sin.but(is_odd, cos), quarters << (last - 1.0)),
    };
    let usual = (value.bits() ^ (sign & Scalar::Int(1 << last as u32))).read_as(dtype);
    usual.but_rarely(size.above(HUGE_ANGLE), function.name(), x)
}

/// The angle is taken from the nearest axis or diagonal, to which its tangent is at most 1/2.
pub fn atan2<'a>(y: Formula<'a>, x: Formula<'a>) -> Formula<'a> {
    let (a, b) = (y.abs(), x.abs());
    let (is_flat, is_steep) = (a.below(b - a) | a.equals(0.0), b.below(a - b));
    let scale = a.above(1.0).pick(a.like(0.5), 1.0);
    let rise = ((a - b) * scale).but(is_flat, a).but(is_steep, -b);
    let run = a.fma(scale, b * scale).but(is_flat, b).but(is_steep, a);
    // Two zeros or two infinities have no quotient.
    let t = (rise / run).but(a.equals(b), 0.0);
    let eighths = is_steep.pick(a.like(2.0), 1.0).but(is_flat, 0.0);
    let (t, eighths) = (t.but(x.has_sign(), -t), eighths.but(x.has_sign(), 4.0 - eighths));
    let z = t * t;
    let [high, low] =
        a.by_type([FRAC_PI_4, 3.061616997868383e-17], [0.78515625, FRAC_PI_4 - 0.78515625]);
    let angle = eighths.fma(high, (t * z).fma(z.polynomial(ATAN), eighths * low) + t);
    angle.signed_as(y)
}

/// The sum of a first term, which is zero or outweighs the rest, and two more.
fn pair<'a>(first: Formula<'a>, [second, small]: [Formula<'a>; 2]) -> Pair<'a> {
    let high = leading(first + second + small);
    [high, first - high + second + small]
}

fn leading(x: Formula) -> Formula {
    (x.bits() & Scalar::Int(-1 << 27)).read_as(DType::F64)
}

/// An exact product and a small rest.
fn product<'a>([a, a_rest]: Pair<'a>, [b, b_rest]: Pair<'a>) -> [Formula<'a>; 2] {
    [a * b, a_rest.fma(b, (a + a_rest) * b_rest)]
}

fn shortened<'a>([first, rest]: [Formula<'a>; 2]) -> Pair<'a> {
    let high = leading(first + rest);
    [high, first - high + rest]
}

/// `x^y` for an `f64` that is not negative. `exp` magnifies the error of `log(x)` up to 745 times, so
/// that is carried to 64 bits. The error before the last rounding is below half a place, so a power
/// that `f64` holds is exact.
fn precise_power<'a>(x: Formula<'a>, y: Formula<'a>) -> Formula<'a> {
    let ([n, f], [ln_2, ln_2_rest]) = (log_parts(x), x.ln_2());
    let inverse = 1.0 / (f + 2.0);
    let (high, f_high) = (leading(f * inverse), leading(f));
    let s = [high, (f - high * 2.0 - high * f_high - high * (f - f_high)) * inverse];
    let [square, rest] = product(s, s);
    let z = square + rest;
    let two_thirds = [x.like(0.6666666567325592), z.fma(z.polynomial(LOG), 9.934107462565104e-09)];
    let series = pair(x.like(2.0), product(shortened([square, rest]), shortened(two_thirds)));
    let [fraction, rest] = product(s, series);
    let [log, rest] = pair(n * ln_2, [fraction, n.fma(ln_2_rest, rest)]);
    let y = y.at_least(-1e300).at_most(1e300);
    let y_high = leading(y).but(y.abs().below(1e-300), y);
    let [z, rest] = product([log_at_ends(x, log), rest], [y_high, y - y_high]);

    let (z, rest) = (limited(z), limited(z).equals(z).pick(rest, 0.0));
    let n = z.nearest(LOG2_E);
    let (high, low) = (n.fma(-ln_2, z), n.fma(-ln_2_rest, rest));
    let (r, first) = (high + low, high + 1.0);
    (first + (r * r).fma(r.polynomial(EXP), 1.0 - first + high + low)).scaled(n)
}

pub fn pow<'a>(x: Formula<'a>, y: Formula<'a>) -> Formula<'a> {
    let (size, half) = (x.abs(), y * 0.5);
    let power = match x.dtype() {
        DType::F64 => precise_power(size, y),
        _ => {
            let exponent = y.to(DType::F64) * log(size.to(DType::F64), None);
            let [n, p] = exp_parts(exponent.at_least(-110.0).at_most(110.0));
            ((p + 1.0) * n.power_of_two()).to(DType::F32)
        }
    };
    let power = power.but(size.equals(1.0) & y.equals(y), 1.0);
    let of_fraction = power.but(x.below(0.0) & size.below(f64::INFINITY), f64::NAN);
    let of_whole = half.rint().equals(half).pick(power, power.signed_as(x));
    y.rint().equals(y).pick(of_whole, of_fraction).but(x.equals(1.0) | y.equals(0.0), 1.0)
}

/// Of `exp`, `log`, `erf` and `tanh`, only those of `f64`.
pub fn unary(op: UnaryOp, x: Formula) -> Formula {
    use Function::*;
    let function = match op {
        UnaryOp::Floor => return x.rint() - x.rint().above(x).pick(x.like(1.0), 0.0),
        UnaryOp::Ceil => return (x.rint() + x.rint().below(x).pick(x.like(1.0), 0.0)).signed_as(x),
        UnaryOp::Exp => return exp(x),
        UnaryOp::Log => return log(x, None),
        UnaryOp::Erf => {
            let x = x.at_least(-6.0).at_most(6.0);
            let [p, q] = ERF.map(|coefficients| (x * x).series(coefficients));
            return x * p / q.fma(q, x * p * (x * p)).sqrt();
        }
        UnaryOp::Tanh => {
            let t = less_one(exp_parts((x.abs() * 2.0).at_most(HUGE_EXPONENT)));
            return (t / (t + 2.0)).signed_as(x);
        }
        UnaryOp::Library(function) => function,
        _ => unreachable!("{op:?} is an instruction"),
    };
    let a = x.abs();
    let cosine = || a.below(0.5).pick(a.fma(-a, 1.0), (1.0 - a) * (1.0 + a)).sqrt();
    match function {
        Rint => x.rint(),
        Sin | Cos | Tan => circular(function, x),
        Asin => atan2(x, cosine()),
        Acos => atan2(cosine(), x),
        Atan => atan2(x, x.like(1.0)),
        Log1p => log1p(x).signed_as(x),
        Expm1 => {
            let [n, p] = exp_parts(limited(x).at_least(-HUGE_EXPONENT));
            less_one([n, p]).but(x.above(HUGE_EXPONENT), (p + 1.0).scaled(n)).signed_as(x)
        }
        Sinh | Cosh => {
            let [n, p] = exp_parts(limited(a));
            let half = (p + 1.0).scaled(n - 1.0);
            if function == Cosh {
                return half + 0.25 / half;
            }
            let t = less_one([n, p]);
            ((t + t / (t + 1.0)) * 0.5).but(a.above(HUGE_EXPONENT), half).signed_as(x)
        }
        Asinh => inverse_hyperbolic(a, a + a * a / (a.fma(a, 1.0).sqrt() + 1.0)).signed_as(x),
        Acosh => {
            let t = x - 1.0;
            inverse_hyperbolic(x, t + t.fma(t, t + t).sqrt()).but(x.below(1.0), f64::NAN)
        }
        Atanh => (log1p((a + a) / (1.0 - a)) * 0.5).signed_as(x),
    }
}
