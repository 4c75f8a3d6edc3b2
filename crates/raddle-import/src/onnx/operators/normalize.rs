//! Softmax and the normalisations.

use raddle_ir::{DType, Expr, Index, Reducer, UnaryOp};

use super::elementwise::inverse;
use super::reduce::{Reduction, widened};
use crate::onnx::node::Node;
use crate::onnx::problem::{Result, ensure};
use crate::onnx::value::Value;

fn epsilon(node: &Node) -> Result<f64> {
    Ok(node.float("epsilon")?.unwrap_or(1e-5))
}

/// What both kinds of softmax start with, in at least `f32`.
struct Exponentials {
    x: Value,
    rows: Reduction,
    largest: Value,
    powers: Value,
    sum: Value,
}

fn exponentials(node: &mut Node) -> Result<Exponentials> {
    let x = node.float_input(0)?;
    let single_axis = node.opset >= 13;
    let axis = x.axis(node.int("axis")?.unwrap_or(if single_axis { -1 } else { 1 }))?;
    let rows = Reduction::over(&x, axis..if single_axis { axis + 1 } else { x.rank() });
    let largest = rows.stage(node, "max", Reducer::Maximum, |at| widened(x.at(at)))?;
    let powers = node.map("exp", &x.shape, |at| {
        (widened(x.at(at)) - largest.at(&rows.row(at))).unary(UnaryOp::Exp)
    })?;
    let sum = rows.stage(node, "sum", Reducer::Sum, |at| powers.at(at))?;
    Ok(Exponentials { x, rows, largest, powers, sum })
}

pub fn softmax(node: &mut Node) -> Result<Value> {
    let Exponentials { x, rows, powers, sum, .. } = exponentials(node)?;
    node.then("", &powers, |power, at| (power / sum.at(&rows.row(at))).cast(x.dtype))
}

pub fn log_softmax(node: &mut Node) -> Result<Value> {
    let Exponentials { x, rows, largest, sum, .. } = exponentials(node)?;
    let log = node.then("log", &sum, |sum, _| sum.unary(UnaryOp::Log))?;
    node.map("", &x.shape, |at| {
        (widened(x.at(at)) - largest.at(&rows.row(at)) - log.at(&rows.row(at))).cast(x.dtype)
    })
}

pub fn batch(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    node.ignore(&["momentum"]);
    ensure!(!node.flag("training_mode", false)?, "training mode is not supported");
    ensure!(node.flag("spatial", true)?, "spatial = 0 is not supported");
    ensure!(x.rank() >= 2, "shape {:?} lacks a channel axis", x.sizes());
    let channels = &x.shape[1..2];
    let per_channel = |position| -> Result<Expr> {
        let value = node.float_input(position)?;
        let (found, count) = (value.sizes(), x.size(1));
        ensure!(found == [count], "input {position} has shape {found:?}, for {count} channels");
        Ok(value.at(&[Index::axis(0)]).cast(x.dtype))
    };
    let (gain, bias) = (per_channel(1)?, per_channel(2)?);
    let (mean, variance) = (per_channel(3)?, per_channel(4)? + epsilon(node)?);
    let scale = node.map("scale", channels, |_| gain / variance.unary(UnaryOp::Sqrt))?;
    let shift = node.map("shift", channels, |at| bias - mean * scale.at(at))?;
    node.then("", &x, |x, at| x * scale.at(&at[1..2]) + shift.at(&at[1..2]))
}

/// The input in at least f32, and its rows: `axis` and all later axes.
fn trailing_rows(node: &mut Node) -> Result<(Value, Reduction)> {
    node.ignore(&["stash_type"]);
    let x = node.float_input(0)?;
    let rows = Reduction::over(&x, x.axis(node.int("axis")?.unwrap_or(-1))?..x.rank());
    let working = x.dtype.max(DType::F32);
    Ok((node.cast("wide", x, working)?, rows))
}

/// For each row, `1 / sqrt(mean(x * x) + epsilon)`.
fn inverse_magnitude(
    node: &mut Node,
    rows: &Reduction,
    element: impl Fn(&[Index]) -> Expr,
) -> Result<Value> {
    let epsilon = epsilon(node)?;
    let squares = rows.stage(node, "squares", Reducer::Sum, |at| element(at) * element(at))?;
    node.then("scale", &squares, |sum, _| {
        inverse((sum / rows.count() + epsilon).unary(UnaryOp::Sqrt))
    })
}

/// The variance is taken about the mean, in a second pass: `E[x^2] - E[x]^2` cancels badly.
pub fn layer(node: &mut Node) -> Result<Vec<Value>> {
    let dtype = node.float_input(0)?.dtype;
    let (x, rows) = trailing_rows(node)?;
    let gain = node.input_of(1, dtype)?.fitting(&x.shape)?;
    let bias = node.optional_of(2, dtype)?.map(|bias| bias.fitting(&x.shape)).transpose()?;
    let mean = rows.mean(node, "sum", &x)?;
    let centred = |at: &[Index]| x.at(at) - mean.at(&rows.row(at));
    let scale = inverse_magnitude(node, &rows, centred)?;
    let mut results = vec![node.map("", &x.shape, |at| {
        let unit = (centred(at) * scale.at(&rows.row(at))).cast(dtype);
        let scaled = unit * gain.broadcast(&x.shape, at);
        bias.iter().fold(scaled, |y, bias| y + bias.broadcast(&x.shape, at))
    })?];
    if node.wants_output(1) || node.wants_output(2) {
        let mut shape = mean.shape.clone();
        shape.resize(x.rank(), 1.into());
        for (role, statistic) in [("mean_output", &mean), ("scale_output", &scale)] {
            let element = |at: &[Index]| statistic.at(&rows.row(at)).cast(DType::F32);
            results.push(node.map(role, &shape, element)?);
        }
    }
    Ok(results)
}

pub fn root_mean_square(node: &mut Node) -> Result<Value> {
    let (x, rows) = trailing_rows(node)?;
    let gain = node.float_input(1)?.fitting(&x.shape)?;
    let scale = inverse_magnitude(node, &rows, |at| x.at(at))?;
    node.map("", &x.shape, |at| {
        (x.at(at) * scale.at(&rows.row(at))).cast(gain.dtype) * gain.broadcast(&x.shape, at)
    })
}
