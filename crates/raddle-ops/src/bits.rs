//! Functions on the bits of a number.

use raddle_ir::{DType, Expr, UnaryOp};

/// The same bits as another type of the same width. Neither may be `f16` or `bf16`.
pub fn reinterpret(x: Expr, to: DType) -> Expr {
    let bits = if x.dtype().is_float() { x.unary(UnaryOp::ToBits) } else { x };
    match UnaryOp::ToBits.result(to) {
        Some(signed) => bits.cast(signed).unary(UnaryOp::FromBits),
        None => bits.cast(to),
    }
}
