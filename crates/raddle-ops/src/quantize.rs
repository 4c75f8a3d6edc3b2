//! Quantised tensors: integers with a scale and a zero point.

use raddle_ir::index::ceil_div;
use raddle_ir::{DType, Expr, Function, Index, Reducer};

use crate::lists::replaced;
use crate::reduce::Reduction;
use crate::{Builder, Result, Value};

/// The scale and the zero point are each one number, a vector along `axis`, or a tensor that
/// broadcasts. With a `block`, they have an element for each so many along `axis`.
pub struct Quantization {
    pub scale: Value,
    pub zero: Option<Value>,
    /// A negative one counts from the end.
    pub axis: i64,
    pub block: Option<i64>,
}

impl Quantization {
    /// Integers of `dtype`, which is that of the zero point. `x` is divided in `precision`.
    pub fn quantize(
        &self,
        b: &mut Builder,
        x: &Value,
        dtype: DType,
        precision: DType,
    ) -> Result<Value> {
        let (zero, scale) = self.parameters(x)?;
        let is_narrow = dtype.is_integer() && dtype.bytes() <= 2;
        ensure!(is_narrow, Unsupported, "it gives integers of 8 or 16 bits only");
        ensure!(precision.is_float(), "the precision must be floating point");
        let zero = zero.unwrap_or(Expr::number(dtype, 0.0));
        b.pointwise("", x, |x, _| quantized(x.cast(precision) / scale.cast(precision), zero))
    }

    pub fn dequantize(&self, b: &mut Builder, x: &Value, dtype: DType) -> Result<Value> {
        let (zero, scale) = self.parameters(x)?;
        let scaled = |x| less_zero(x, zero).cast(DType::F32) * scale.cast(DType::F32);
        b.pointwise("", x, |x, _| scaled(x).cast(dtype))
    }

    fn parameters(&self, x: &Value) -> Result<(Option<Expr>, Expr)> {
        let read = |value| parameter(value, x, self.axis, self.block);
        Ok((self.zero.as_ref().map(read).transpose()?, read(&self.scale)?))
    }
}

/// A scale or a zero point, for the element of `x` at a stage's own axes.
fn parameter(value: &Value, x: &Value, axis: i64, block: Option<i64>) -> Result<Expr> {
    let at = Index::axes(x.rank());
    match (block, &value.sizes()[..]) {
        (Some(block), _) => {
            let axis = x.axis(axis)?;
            let blocks = ceil_div(x.fixed_size(axis)?, block);
            value.check_shape("a parameter", &replaced(&x.shape, axis, blocks))?;
            Ok(value.at_except(&at, axis, &at[axis] / block))
        }
        (None, [] | [1]) => Ok(value.first()),
        (None, [_]) => {
            let axis = x.axis(axis)?;
            value.check_shape("a parameter", &x.shape[axis..=axis]).map(|()| load!(value, at[axis]))
        }
        _ => value.check_broadcast(&x.shape).map(|()| value.broadcast(&x.shape, &at)),
    }
}

/// The nearest integer of `dtype`.
fn saturated(x: Expr, dtype: DType) -> Expr {
    x.call(Function::Rint).clamp(dtype.lowest().as_f64(), dtype.highest().as_f64()).cast(dtype)
}

fn quantized(scaled: Expr, zero: Expr) -> Expr {
    let (dtype, rounded) = (zero.dtype(), scaled.call(Function::Rint).widened());
    saturated(&rounded + zero.cast(rounded.dtype()), dtype)
}

fn less_zero(x: Expr, zero: Option<Expr>) -> Expr {
    zero.into_iter().fold(x.cast(DType::I32), |x, zero| x - zero.cast(DType::I32))
}

/// An `f32` as `u8`, with the scale and the zero point that its range gives.
pub fn dynamic_quantize(b: &mut Builder, x: &Value) -> Result<[Value; 3]> {
    let all = Reduction::over(x, 0..x.rank());
    let least = all.of_elements(b, "min", Reducer::Minimum)?.first().min(0.0);
    let range = all.of_elements(b, "max", Reducer::Maximum)?.first().max(0.0) - least.clone();
    let scale = b.fill("scale", &[], range.differs(0.0).pick(range / 255.0, 1.0))?;
    let zero = b.fill("zero", &[], saturated(-least / scale.first(), DType::U8))?;
    Ok([b.pointwise("", x, |x, _| quantized(x / scale.first(), zero.first()))?, scale, zero])
}

/// An operand of an integer product: `x` as `i32`, less a zero point that may vary along `axis`.
pub fn subtract_zero(b: &mut Builder, x: &Value, zero: Option<Value>, axis: i64) -> Result<Value> {
    let zero = zero.map(|zero| parameter(&zero, x, axis, None)).transpose()?;
    b.pointwise("centred", x, |x, _| less_zero(x, zero))
}

/// Quantises a sum of integer products. The scales are the two operands' and the result's, each
/// with the axis of `sum` that it may vary along. The result's `zero` varies as its scale does.
pub fn requantize(
    b: &mut Builder,
    sum: &Value,
    scales: [(Value, i64); 3],
    zero: &Value,
) -> Result<Value> {
    let scale =
        |n: usize| parameter(&scales[n].0, sum, scales[n].1, None).map(|x| x.cast(DType::F32));
    let factor = scale(0)? * scale(1)? / scale(2)?;
    let zero = parameter(zero, sum, scales[2].1, None)?;
    b.pointwise("rescaled", sum, |sum, _| quantized(sum.cast(DType::F32) * factor, zero))
}
