//! Fourier transforms, as products with a table in `f64`, and their windows.

use std::f64::consts::TAU;

use raddle_ir::builder::one_of;
use raddle_ir::{DType, Expr, Function};

use crate::{Builder, Result, Value};

/// The table grows with the square of the length.
const MAX_LENGTH: i64 = 4096;

pub struct Dft {
    /// The samples are cut or padded to this.
    pub length: i64,
    pub is_inverse: bool,
    /// Whether the spectrum leaves out the half that mirrors the other.
    pub is_one_sided: bool,
}

impl Dft {
    /// `x` has samples along `axis`, and their real and perhaps imaginary parts along its last.
    pub fn apply(self, b: &mut Builder, x: &Value, axis: usize) -> Result<Value> {
        let (Dft { length, is_inverse, is_one_sided }, last) = (self, x.rank() - 1);
        let fits = (1..=MAX_LENGTH).contains(&length);
        ensure!(fits, Limit, "the length is {length}, and must be from 1 to {MAX_LENGTH}");
        let has_parts = axis < last && matches!(x.size(last), 1 | 2);
        ensure!(has_parts, "the last axis must hold 1 or 2 parts of each number");
        let is_real = is_inverse && is_one_sided;
        let samples = x.size(axis).min(if is_real { length / 2 + 1 } else { length });
        let count = if is_one_sided && !is_real { length / 2 + 1 } else { length };
        let parts = if is_real { 1 } else { 2 };
        let table = b.map("table", &shape![count, parts, samples, x.size(last)], |at| {
            let turns = (at[0].to_expr() * at[2].to_expr()).remainder(length as f64);
            let angle =
                turns.cast(DType::F64) * (if is_inverse { TAU } else { -TAU } / length as f64);
            let [cosine, sine] = [Function::Cos, Function::Sin].map(|each| angle.call(each));
            let real = one_of(&at[3], [cosine.clone(), -&sine]);
            let factor = one_of(&at[1], [real, one_of(&at[3], [sine, cosine])]);
            // The other half of a one-sided spectrum mirrors this one, but for its ends.
            let is_mirrored = (&at[2] * 2).to_expr().remainder(length as f64).differs(0.0);
            let factor = if is_real { is_mirrored.pick(&factor * 2.0, factor) } else { factor };
            if is_inverse { factor / length as f64 } else { factor }
        })?;
        let wide = b.cast("wide", x, DType::F64)?;
        let shape = shape![x.shape[..axis], count, x.shape[axis + 1..last], parts];
        let sum = b.sum("", &shape, &table.shape[2..], |at, r| {
            load!(wide, at[..axis], r[0], at[axis + 1..last], r[1])
                * load!(table, at[axis], at[last], r)
        })?;
        b.cast("narrow", &sum, x.dtype)
    }
}

/// Cuts a batch of samples, with their parts, into frames of `length` that start `step` apart.
pub fn frames(
    b: &mut Builder,
    x: &Value,
    length: i64,
    step: i64,
    window: Option<Value>,
) -> Result<Value> {
    let [batch, samples, parts] = x.extents()?;
    let fits = step > 0 && (1..=samples.get()).contains(&length);
    ensure!(fits, "frames of {length} in steps of {step} do not fit {samples} samples");
    window.iter().try_for_each(|window| window.check_shape("the window", &shape![length]))?;
    let step = step.min(samples.get());
    b.map("frames", &shape![batch, (samples.get() - length) / step + 1, length, parts], |at| {
        let sample = load!(x, at[0], &at[1] * step + &at[2], at[3]);
        window.iter().fold(sample, |sample, window| sample * load!(window, at[2]))
    })
}

/// The sum of each weight times the cosine of so many turns as its position says.
pub fn cosine_window(
    b: &mut Builder,
    size: i64,
    is_periodic: bool,
    weights: &[f64],
    dtype: DType,
) -> Result<Value> {
    let period = size as f64 - f64::from(!is_periodic);
    b.map("", &shape![size], |at| {
        let angle = at[0].to_expr().cast(DType::F64) * (TAU / period);
        let term = |sum: Expr, (turns, &weight): (u8, &f64)| {
            sum + (&angle * f64::from(turns)).call(Function::Cos) * weight
        };
        (1..).zip(&weights[1..]).fold(angle.like(weights[0]), term).cast(dtype)
    })
}
