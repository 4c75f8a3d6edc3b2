//! Quantised tensors: integers with a scale and a zero point.

use raddle_ir::index::ceil_div;
use raddle_ir::{BinaryOp, Condition, DType, Expr, Function, Index, Interval, Reducer, Scalar};

use crate::formats::{Format, field, middle};
use crate::lists::replaced;
use crate::matmul::matmul;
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

    /// The same for a narrower format, which perhaps saturates.
    pub fn quantize_to(
        &self,
        b: &mut Builder,
        x: &Value,
        (format, saturates): (Format, bool),
        precision: DType,
    ) -> Result<Value> {
        let y = match format.values() {
            Some(Interval { min, max }) => {
                let bytes = self.quantize(b, x, format.dtype(), precision)?;
                b.pointwise("narrow", &bytes, |own, _| own.clamp(min as f64, max as f64))?
            }
            None => {
                let ((zero, scale), at) = (self.parameters(x)?, Index::axes(x.rank()));
                ensure!(precision.is_float(), "the precision must be floating point");
                let scaled = (x.at(&at).cast(precision) / scale.cast(precision)).cast(DType::F32);
                let nearest =
                    format.nearest(zero.into_iter().fold(scaled, |x, zero| x + zero), saturates);
                let nearest =
                    nearest.ok_or_else(|| error!(Unsupported, "it cannot give float8e8m0"))?;
                b.map("", &x.shape, |_| nearest)?
            }
        };
        b.formats.insert(y.id, format);
        Ok(y)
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

/// The nearest integer plus `zero`, saturated. A NaN becomes the lowest, as in ONNX Runtime.
pub fn quantized(scaled: Expr, zero: Expr) -> Expr {
    let (dtype, scaled) = (zero.dtype(), scaled.widened());
    let [least, most] = [dtype.lowest(), dtype.highest()].map(Scalar::as_f64);
    let nearest = |limit| scaled.min(limit).call(Function::Rint).cast(DType::I32);
    match zero.as_constant().map(Scalar::as_f64) {
        Some(0.0) => nearest(most).max(least),
        Some(zero) => nearest(most - zero).max(least - zero) + zero,
        None => {
            let zero = zero.cast(DType::I32);
            (nearest(most - least).max(zero.like(least) - zero.clone()) + zero).min(most)
        }
    }
    .cast(dtype)
}

fn less_zero(x: Expr, zero: Option<Expr>) -> Expr {
    let dtype = if x.dtype().is_float() { DType::F32 } else { DType::I32 };
    zero.into_iter().fold(x.cast(dtype), |x, zero| x - zero.cast(dtype))
}

/// An `f32` as `u8`, with the scale and the zero point that its range gives.
pub fn dynamic_quantize(b: &mut Builder, x: &Value) -> Result<[Value; 3]> {
    let all = Reduction::over(x, 0..x.rank());
    let least = all.of_elements(b, "min", Reducer::Minimum)?.first().min(0.0);
    let range = all.of_elements(b, "max", Reducer::Maximum)?.first().max(0.0) - least.clone();
    let scale = b.fill("scale", &[], range.differs(0.0).pick(range / 255.0, 1.0))?;
    let zero =
        b.fill("zero", &[], quantized(-least / scale.first(), Expr::number(DType::U8, 0.0)))?;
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

/// A sum of integer products as `f32`, given the scales of its two operands.
pub fn rescale(b: &mut Builder, sum: &Value, scales: [(Value, i64); 2]) -> Result<Value> {
    let [first, second] = scales.map(|(scale, axis)| parameter(&scale, sum, axis, None));
    let factor = first?.cast(DType::F32) * second?.cast(DType::F32);
    b.pointwise("rescaled", sum, |sum, _| sum.cast(DType::F32) * factor)
}

/// A matrix whose parameters may vary by row if it comes first in a product, and by column if second.
pub struct Integers {
    pub x: Value,
    pub scale: Value,
    pub zero: Option<Value>,
}

impl Integers {
    pub fn times(&self, b: &mut Builder, right: &Integers) -> Result<Value> {
        let first = subtract_zero(b, &self.x, self.zero.clone(), -2)?;
        let second = subtract_zero(b, &right.x, right.zero.clone(), -1)?;
        let sum = matmul(b, &first, &second)?;
        rescale(b, &sum, [(self.scale.clone(), -2), (right.scale.clone(), -1)])
    }
}

/// A matrix in blocks along its columns. Each tensor has an axis of columns, and then one of blocks.
pub struct BlockWeights {
    /// With a third axis, for the bytes of a block.
    pub bytes: Value,
    pub scales: Value,
    /// Floating point, or packed as the weights are.
    pub zeros: Option<Value>,
    pub bits: i64,
}

impl BlockWeights {
    /// `x` times the matrix, once each block of `x` is rounded to 8 bits with a scale of its own. The
    /// integers of `x` are in the order of the weights' fields, so that whole words of both meet.
    pub fn times_rounded(&self, b: &mut Builder, x: &Value, depth: i64) -> Result<Value> {
        /// Its reciprocal is a normal number too.
        const MAX_SCALE: f64 = (1u128 << 120) as f64;
        let (BlockWeights { bytes, scales, zeros, bits }, count) = (self, 8 / self.bits);
        let ([columns, blocks, length], rank) = (bytes.extents()?, x.axis(-1)?);
        let (rows, block) = (&x.shape[..rank], length.get() * count);
        x.check_shape("A", &shape![rows, depth])?;
        let element = |at: &[Index], within: Index| {
            let k = &at[rank] * block + within;
            let is_there = (depth % block != 0).then(|| Condition::less(&k, depth));
            load!(x, at[..rank], k).cast(DType::F32).only_where(is_there)
        };
        let (each, terms) = (shape![rows, blocks], shape![count, length]);
        let peak = b.reduce("peak", &each, (Reducer::Maximum, &shape![block]), |at, r| {
            element(at, r[0].clone()).abs()
        })?;
        let scale = b.pointwise("scale", &peak, |own, _| (own.like(127.0) / own).min(MAX_SCALE))?;
        let unit = b.pointwise("unit", &scale, |own, _| own.reciprocal())?;
        let operand = b.map("operand", &shape![each, terms], |at| {
            let own = element(at, &at[rank + 2] * count + &at[rank + 1]) * scale.at(&at[..=rank]);
            own.call(Function::Rint).cast(DType::I32).cast(DType::I8)
        })?;
        let total = b.sum("total", &each, &terms, |at, r| {
            let own = load!(operand, at, r).cast(DType::I32);
            if zeros.is_some() {
                own
            } else {
                own.clone().binary(BinaryOp::Shl, own.like((bits - 1) as f64))
            }
        })?;
        let sums = b.sum("sum", &shape![rows, columns, blocks], &terms, |at, r| {
            let code = field(load!(bytes, at[rank..], r[1]), *bits, &r[0]);
            code * load!(operand, at[..rank], at[rank + 1], r).cast(DType::I32)
        })?;
        let y = b.sum("", &shape![rows, columns], &shape![blocks], |at, r| {
            let (sum, total) = (load!(sums, at, r), load!(total, at[..rank], r));
            let centred = match zeros {
                Some(zeros) if zeros.dtype.is_float() => {
                    sum.cast(DType::F32)
                        - total.cast(DType::F32) * load!(zeros, at[rank], r).cast(DType::F32)
                }
                Some(zeros) => {
                    sum - total * field(load!(zeros, at[rank], &r[0] / count), *bits, &r[0])
                }
                None => sum - total,
            };
            centred.cast(DType::F32)
                * (load!(scales, at[rank], r).cast(DType::F32) * load!(unit, at[..rank], r))
        })?;
        b.cast("narrow", &y, x.dtype)
    }

    pub fn dequantize(&self, b: &mut Builder, rows: i64, dtype: DType) -> Result<Value> {
        let (BlockWeights { bytes, scales, zeros, bits }, count) = (self, 8 / self.bits);
        b.map("weights", &shape![rows, bytes.shape[0]], |at| {
            let (block, within) =
                (&at[0] / (bytes.size(2) * count), &at[0] % (bytes.size(2) * count));
            let code = field(load!(bytes, at[1], block, &within / count), *bits, &at[0]);
            let centred = match zeros {
                Some(zeros) if zeros.dtype.is_float() => {
                    code.cast(dtype) - load!(zeros, at[1], block).cast(dtype)
                }
                Some(zeros) => code - field(load!(zeros, at[1], &block / count), *bits, &block),
                None => code - middle(*bits),
            };
            centred.cast(dtype) * load!(scales, at[1], block).cast(dtype)
        })
    }
}
