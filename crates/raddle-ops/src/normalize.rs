//! Softmax and the normalisations. Those that work on channels have them on axis 1.

use std::ops::Range;

use raddle_ir::{Condition, DType, Expr, Index, Reducer};

use crate::reduce::Reduction;
use crate::{Builder, Result, Value};

/// What every softmax starts with, in at least `f32`.
pub(crate) struct Exponentials {
    rows: Reduction,
    pub largest: Value,
    pub powers: Value,
    pub sum: Value,
}

impl Exponentials {
    pub fn new(b: &mut Builder, x: &Value, axes: Range<usize>) -> Result<Exponentials> {
        let rows = Reduction::over(x, axes);
        let largest = rows.stage(b, "max", Reducer::Maximum, |at| x.at(at).widened())?;
        let power = |at: &[Index]| (x.at(at).widened() - rows.result_for(&largest, at)).exp();
        let powers = b.map("exp", &x.shape, power)?;
        let sum = rows.stage(b, "sum", Reducer::Sum, |at| powers.at(at))?;
        Ok(Exponentials { rows, largest, powers, sum })
    }
}

pub fn softmax(b: &mut Builder, x: &Value, axes: Range<usize>) -> Result<Value> {
    let Exponentials { rows, powers, sum, .. } = Exponentials::new(b, x, axes)?;
    b.pointwise("", &powers, |power, at| (power / rows.result_for(&sum, at)).cast(x.dtype))
}

pub fn log_softmax(b: &mut Builder, x: &Value, axes: Range<usize>) -> Result<Value> {
    let Exponentials { rows, largest, sum, .. } = Exponentials::new(b, x, axes)?;
    let log = b.pointwise("log", &sum, |sum, _| sum.log())?;
    b.map("", &x.shape, |at| {
        let shifted = x.at(at).widened() - rows.result_for(&largest, at);
        (shifted - rows.result_for(&log, at)).cast(x.dtype)
    })
}

/// 1 at each row's first maximum, and 0 elsewhere.
pub fn hardmax(b: &mut Builder, x: &Value, axes: Range<usize>) -> Result<Value> {
    let rows = Reduction::over(x, axes);
    let first = rows.arg_extreme(b, Reducer::Maximum, false)?;
    let is_first = |at: &[Index]| rows.position_in_row(at).equals(rows.result_for(&first, at));
    b.pointwise("", x, |_, at| is_first(at).cast(x.dtype))
}

pub struct GroupNorm {
    pub groups: i64,
    pub gain: Value,
    pub bias: Value,
    /// Whether the gain and the bias have an element for each group, and not for each channel.
    pub is_by_group: bool,
    pub epsilon: f64,
}

impl GroupNorm {
    /// The result, and each group's mean and inverse standard deviation.
    pub fn apply(self, b: &mut Builder, x: &Value) -> Result<[Value; 3]> {
        let (GroupNorm { groups, gain, bias, is_by_group, epsilon }, channels) =
            (self, x.fixed_size(1)?);
        ensure!(channels % groups == 0, "{groups} groups do not divide {channels} channels");
        let (size, count) = (channels / groups, if is_by_group { groups } else { channels });
        gain.check_shape("the scale", &shape![count])?;
        bias.check_shape("the bias", &shape![count])?;
        let shape = shape![x.shape[0], groups, size, x.shape[2..]];
        let grouped =
            b.map("groups", &shape, |at| load!(x, at[0], &at[1] * size + &at[2], at[3..]))?;
        let rows = Reduction::over(&grouped, 2..shape.len());
        let mean = rows.precise_mean(b, "sum")?;
        let scale = inverse_magnitude(b, &rows, epsilon, |at| rows.minus(&mean, at))?;
        // What is the same for a whole channel is worked out once, and then suits vectors along them.
        let (channel, group) = (Index::axis(1), Index::axis(1) / size.max(1));
        let own = if is_by_group { &group } else { &channel };
        let centre = b.map("centre", &x.shape[..2], |at| load!(mean, at[0], group))?;
        let factor =
            b.map("factor", &x.shape[..2], |at| load!(scale, at[0], group) * load!(gain, own))?;
        let y = b.pointwise("", x, |x, at| {
            (x - centre.at(&at[..2])) * factor.at(&at[..2]) + load!(bias, own)
        })?;
        Ok([y, mean, scale])
    }
}

/// Each element less its row's mean, over the sum of the standard deviation and `epsilon`.
pub fn standardize(b: &mut Builder, rows: &Reduction, epsilon: f64) -> Result<Value> {
    let mean = rows.precise_mean(b, "sum")?;
    let squares = rows.stage(b, "squares", Reducer::Sum, |at| rows.minus(&mean, at).squared())?;
    b.map("", &rows.x.shape, |at| {
        let variance = rows.result_for(&squares, at) / rows.count(mean.dtype);
        rows.minus(&mean, at) / (variance.sqrt() + epsilon)
    })
}

/// Each element over its row's `p`-norm, or 0 if that is 0.
pub fn lp(b: &mut Builder, rows: &Reduction, p: i64) -> Result<Value> {
    let norms = rows.norm(b, p)?;
    b.pointwise("unit", &rows.x, |x, at| {
        let norm = rows.result_for(&norms, at);
        norm.differs(0.0).pick(x / norm, 0.0)
    })
}

/// `x / (bias + alpha * m) ^ beta`, where `m` is the mean square of `size` neighbouring channels.
pub fn local_response(
    b: &mut Builder,
    x: &Value,
    size: i64,
    [alpha, beta, bias]: [f64; 3],
) -> Result<Value> {
    let channels = x.fixed_size(1)?;
    let squares = b.sum("squares", &x.shape, &shape![size], |at, r| {
        let channel = &at[1] + &r[0] - (size - 1) / 2;
        let square = load!(x, at[0], channel, at[2..]).squared();
        square.only_where(Condition::within(&channel, channels))
    })?;
    b.pointwise("", x, |x, at| {
        let base = squares.at(at) * (alpha / size as f64) + bias;
        // The usual power, which square roots give in vectors.
        x / if beta == 0.75 { (base.sqrt() * base).sqrt() } else { base.pow(beta) }
    })
}

/// With known statistics. The four are the gain, the bias, the mean and the variance: vectors of
/// any floating-point type, with an element for each channel.
pub fn batch_norm(b: &mut Builder, x: &Value, vectors: [&Value; 4], epsilon: f64) -> Result<Value> {
    let [gain, bias, mean, variance] =
        vectors.map(|each| load!(each, Index::axis(0)).cast(x.dtype));
    let scale = b.map("scale", &x.shape[1..2], |_| gain / (variance + epsilon).sqrt())?;
    let shift = b.map("shift", &x.shape[1..2], |_| bias)?;
    // Folded into the shift, a large mean would cancel the digits of the result.
    b.pointwise("", x, |x, at| (x - mean.at(&at[1..2])) * load!(scale, at[1]) + load!(shift, at[1]))
}

/// The rows of `x`, in at least `f32`, that `axis` and all later axes make.
fn trailing_rows(b: &mut Builder, x: &Value, axis: usize) -> Result<Reduction> {
    Ok(Reduction::over(&b.cast("wide", x, x.dtype.max(DType::F32))?, axis..x.rank()))
}

/// For each row, `1 / sqrt(mean(x * x) + epsilon)`.
fn inverse_magnitude(
    b: &mut Builder,
    rows: &Reduction,
    epsilon: f64,
    element: impl Fn(&[Index]) -> Expr,
) -> Result<Value> {
    let squares = rows.stage(b, "squares", Reducer::Sum, |at| element(at) * element(at))?;
    let count = rows.count(squares.dtype);
    b.pointwise("scale", &squares, |sum, _| (sum / count + epsilon).sqrt().reciprocal())
}

pub struct LayerNorm {
    /// The first of the axes that are normalised together. All later ones are too.
    pub axis: usize,
    pub gain: Value,
    pub bias: Option<Value>,
    pub epsilon: f64,
    /// The type in which each row's mean and inverse standard deviation are results too.
    pub statistics: Option<DType>,
}

impl LayerNorm {
    /// The variance is taken about the mean, in a second pass: `E[x^2] - E[x]^2` cancels badly.
    pub fn apply(&self, b: &mut Builder, x: &Value) -> Result<Vec<Value>> {
        let rows = trailing_rows(b, x, self.axis)?;
        self.gain.check_broadcast(&x.shape)?;
        self.bias.iter().try_for_each(|bias| bias.check_broadcast(&x.shape))?;
        let mean = rows.precise_mean(b, "sum")?;
        let scale = inverse_magnitude(b, &rows, self.epsilon, |at| rows.minus(&mean, at))?;
        let mut results = vec![b.map("", &x.shape, |at| {
            let unit = (rows.minus(&mean, at) * rows.result_for(&scale, at)).cast(x.dtype);
            let scaled = unit * self.gain.broadcast(&x.shape, at);
            self.bias.iter().fold(scaled, |y, bias| y + bias.broadcast(&x.shape, at))
        })?];
        if let Some(dtype) = self.statistics {
            let shape = shape![mean.shape, vec![1; x.rank() - self.axis]];
            for (role, all) in [("mean_output", &mean), ("scale_output", &scale)] {
                results.push(b.map(role, &shape, |at| rows.result_for(all, at).cast(dtype))?);
            }
        }
        Ok(results)
    }
}

/// Over `axis` and all later axes. The result has the type of `gain`.
pub fn rms_norm(
    b: &mut Builder,
    x: &Value,
    gain: &Value,
    axis: usize,
    epsilon: f64,
) -> Result<Value> {
    let rows = trailing_rows(b, x, axis)?;
    gain.check_broadcast(&x.shape)?;
    let scale = inverse_magnitude(b, &rows, epsilon, |at| rows.x.at(at))?;
    b.map("", &x.shape, |at| {
        (rows.x.at(at) * rows.result_for(&scale, at)).cast(gain.dtype)
            * gain.broadcast(&x.shape, at)
    })
}
