//! The elementwise operators that are more than one operation of the graph.

use raddle_ir::{DType, Expr, Scalar};

use crate::{Builder, Result, Value};

/// Whole powers up to this one become products.
const MAX_EXPANDED_POWER: f64 = 8.0;

pub fn sign(x: Expr) -> Expr {
    x.above(0.0).pick(x.like(1.0), x.below(0.0).pick(x.like(-1.0), &x))
}

/// A cast that the program asks for. One to `f16` rounds even an `f16`, which may have been widened.
pub fn cast(b: &mut Builder, x: &Value, dtype: DType) -> Result<Value> {
    match x.dtype == dtype && !dtype.is_half() {
        true => Ok(x.clone()),
        false => b.pointwise("", x, |x, _| x.explicit_cast(dtype)),
    }
}

/// The result has the type of `base`. The exponent may have another.
pub fn pow(b: &mut Builder, base: &Value, exponent: &Value) -> Result<Value> {
    let dtype = base.dtype;
    let small = |n: &f64| n.fract() == 0.0 && n.abs() <= MAX_EXPANDED_POWER;
    let whole = exponent.scalar.map(Scalar::as_f64).filter(small);
    let working = if dtype.is_float() { dtype.max(DType::F32) } else { DType::F64 };
    b.elementwise([base, exponent], |[x, y]| match whole {
        Some(n) if n >= 0.0 => repeated_product(x, n as usize),
        Some(n) if dtype.is_float() => repeated_product(x.reciprocal(), -n as usize),
        _ if dtype.is_integer() && exponent.dtype.is_integer() => integer_power(x, y),
        _ => x.cast(working).pow(y.cast(working)).cast(dtype),
    })
}

fn repeated_product(x: Expr, count: usize) -> Expr {
    let one = x.like(1.0);
    std::iter::repeat_n(x, count).reduce(|product, x| product * x).unwrap_or(one)
}

/// By squaring, since `f64` lacks the digits of a large result. Higher bits of the exponent would
/// overflow any base but 0, 1 and -1, and a negative one rounds any other to 0.
fn integer_power(x: Expr, y: Expr) -> Expr {
    const BITS: u32 = 6;
    let factor = |bit: u32| {
        let square = (0..bit).fold(x.clone(), |power, _| power.squared());
        y.bit_and(f64::from(1 << bit)).differs(0.0).pick(square, 1.0)
    };
    let is_zero = x.equals(0.0).and(y.differs(0.0)).or(y.below(0.0).and(x.abs().above(1.0)));
    is_zero.pick(x.like(0.0), (1..BITS).fold(factor(0), |product, bit| product * factor(bit)))
}
