//! Fourier transforms, as products with a table in `f64`, and their windows.

use std::f64::consts::TAU;

use raddle_ir::{DType, Expr, Function, Index};

use crate::onnx::expression::{Formula, one_of, position};
use crate::onnx::node::{Node, required};
use crate::onnx::problem::{Result, ensure};
use crate::onnx::storage;
use crate::onnx::value::{Value, extents, replaced};

/// The table grows with the square of the length.
const MAX_LENGTH: i64 = 4096;

struct Transform {
    length: i64,
    is_inverse: bool,
    is_one_sided: bool,
}

impl Transform {
    /// `x` has samples along `axis`, and their real and perhaps imaginary parts along its last.
    fn apply(&self, node: &mut Node, x: &Value, axis: usize) -> Result<Value> {
        let (length, last) = (self.length, x.rank() - 1);
        ensure!(
            (1..=MAX_LENGTH).contains(&length),
            "the length is {length}, and must be from 1 to {MAX_LENGTH}"
        );
        ensure!(
            axis < last && matches!(x.size(last), 1 | 2),
            "the last axis must hold 1 or 2 parts of each number"
        );
        let is_real = self.is_inverse && self.is_one_sided;
        let samples = x.size(axis).min(if is_real { length / 2 + 1 } else { length });
        let count = if self.is_one_sided && !is_real { length / 2 + 1 } else { length };
        let parts = if is_real { 1 } else { 2 };
        let table = node.map("table", &extents(&[count, parts, samples, x.size(last)]), |at| {
            let turns = (position(&at[0]) * position(&at[2])).rem(length as f64).cast(DType::F64);
            let angle = turns * (if self.is_inverse { TAU } else { -TAU } / length as f64);
            let [cosine, sine] = [Function::Cos, Function::Sin].map(|each| angle.call(each));
            let factor = one_of(
                &at[1],
                [one_of(&at[3], [cosine.clone(), -sine.clone()]), one_of(&at[3], [sine, cosine])],
            );
            // The other half of a one-sided spectrum mirrors this one, but for its ends.
            let is_mirrored = position(&(at[2].clone() * 2)).rem(length as f64).differs(0.0);
            let factor =
                if is_real { is_mirrored.pick(factor.clone() * 2.0, factor) } else { factor };
            if self.is_inverse { factor / length as f64 } else { factor }
        })?;
        let (wide, shape) =
            (node.cast("wide", x.clone(), DType::F64)?, replaced(&x.shape, axis, count.into()));
        let sum =
            node.sum("", &replaced(&shape, last, parts.into()), &table.shape[2..], |at, r| {
                let sample = replaced(&replaced(at, axis, r[0].clone()), last, r[1].clone());
                wide.at(&sample) * table.at(&[&at[axis], &at[last], &r[0], &r[1]].map(Index::clone))
            })?;
        node.cast("narrow", sum, x.dtype)
    }
}

pub fn dft(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    let axis =
        if node.opset >= 20 { x.axis(node.integer(2)?.unwrap_or(-2)) } else { node.axis(&x, 1) }?;
    let (is_inverse, is_one_sided) = (node.flag("inverse", false)?, node.flag("onesided", false)?);
    let usual = if is_inverse && is_one_sided { 2 * (x.size(axis) - 1) } else { x.size(axis) };
    Transform { length: node.integer(1)?.unwrap_or(usual), is_inverse, is_one_sided }
        .apply(node, &x, axis)
}

pub fn stft(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    let ([batch, samples, parts], window) = (x.extents()?, node.optional_of(2, x.dtype)?);
    let step = required("frame_step", node.integer(1)?)?;
    let length = node
        .integer(3)?
        .or(window.as_ref().and_then(|own| own.sizes().pop()))
        .unwrap_or(samples.get());
    ensure!(
        step > 0 && (1..=samples.get()).contains(&length),
        "frames of {length} in steps of {step} do not fit {samples} samples"
    );
    let (step, window) = (
        step.min(samples.get()),
        window.map(|own| own.shaped("the window", &[length.into()])).transpose()?,
    );
    let frames = node.map(
        "frames",
        &[batch, ((samples.get() - length) / step + 1).into(), length.into(), parts],
        |at| {
            let sample =
                x.at(&[at[0].clone(), at[1].clone() * step + at[2].clone(), at[3].clone()]);
            window.iter().fold(sample, |sample, window| sample * window.at(&at[2..3]))
        },
    )?;
    Transform { length, is_inverse: false, is_one_sided: node.flag("onesided", true)? }
        .apply(node, &frames, 2)
}

/// The sum of each weight times the cosine of so many turns as its position says.
pub fn window(node: &mut Node, weights: &[f64]) -> Result<Value> {
    let (size, dtype) = (
        required("size", node.integer(0)?)?,
        storage::dtype(node.int("output_datatype")?.unwrap_or(1))?,
    );
    let period = size as f64 - f64::from(!node.flag("periodic", true)?);
    node.map("", &[size.into()], |at| {
        let angle = position(&at[0]).cast(DType::F64) * (TAU / period);
        let term = |sum: Expr, (turns, &weight): (u8, &f64)| {
            sum + (angle.clone() * f64::from(turns)).call(Function::Cos) * weight
        };
        (1..).zip(&weights[1..]).fold(angle.like(weights[0]), term).cast(dtype)
    })
}

pub fn hamming_window(node: &mut Node) -> Result<Value> {
    let (alpha, beta) = if node.opset >= 29 {
        (node.float_or("alpha", 0.54)?, node.float_or("beta", 0.46)?)
    } else {
        (25.0 / 46.0, 21.0 / 46.0)
    };
    window(node, &[alpha, -beta])
}
