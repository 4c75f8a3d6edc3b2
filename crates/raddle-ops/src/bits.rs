//! Functions on the bits of a number.

use raddle_ir::{DType, Expr, Scalar, UnaryOp};

/// Of an unsigned integer. A count of its width or more gives 0.
pub fn shift(x: Expr, count: Expr, is_left: bool) -> Expr {
    let (dtype, width) = (x.dtype(), 8 * x.dtype().bytes() as i64);
    let factor = |bit: u32| {
        let power = Expr::constant(dtype, Scalar::Int(1 << (1 << bit)));
        count.bit_and(f64::from(1 << bit)).differs(0.0).pick(power, 1.0)
    };
    let power = (1..width.ilog2()).fold(factor(0), |product, bit| product * factor(bit));
    count.below(width as f64).pick(if is_left { x * power } else { x / power }, 0.0)
}

/// The same bits as another type of the same width. Neither may be `f16`.
pub fn reinterpret(x: Expr, to: DType) -> Expr {
    let bits = if x.dtype().is_float() { x.unary(UnaryOp::ToBits) } else { x };
    match UnaryOp::ToBits.result(to) {
        Some(signed) => bits.cast(signed).unary(UnaryOp::FromBits),
        None => bits.cast(to),
    }
}

/// The `f32` of the nearest `bfloat16`, and of two the even one.
pub fn round_to_bfloat16(x: Expr) -> Expr {
    let bits = x.clone().unary(UnaryOp::ToBits);
    let half = bits.bit_and(65536.0).differs(0.0).pick(bits.like(32768.0), 32767.0);
    x.is_nan().pick(x, (bits + half).bit_and(-65536.0).unary(UnaryOp::FromBits))
}
