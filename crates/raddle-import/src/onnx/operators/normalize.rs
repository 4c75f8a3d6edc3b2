//! Softmax and the normalisations.

use std::ops::Range;

use raddle_ir::{Condition, DType, Expr, Index, Reducer};

use super::reduce::{Reduction, over_image};
use crate::onnx::expression::Formula;
use crate::onnx::node::{Node, required};
use crate::onnx::problem::{Result, ensure};
use crate::onnx::value::{Value, extents, replaced, resolve_axes};

fn epsilon(node: &Node) -> Result<f64> {
    node.float_or("epsilon", 1e-5)
}

/// What every softmax starts with, in at least `f32`.
pub struct Exponentials {
    x: Value,
    rows: Reduction,
    pub largest: Value,
    pub powers: Value,
    pub sum: Value,
}

impl Exponentials {
    pub fn new(node: &mut Node, x: Value, axes: Range<usize>) -> Result<Exponentials> {
        let rows = Reduction::over(&x, axes);
        let largest = rows.stage(node, "max", Reducer::Maximum, |at| x.at(at).widened())?;
        let powers =
            node.map("exp", &x.shape, |at| (x.at(at).widened() - largest.at(&rows.row(at))).exp())?;
        let sum = rows.stage(node, "sum", Reducer::Sum, |at| powers.at(at))?;
        Ok(Exponentials { x, rows, largest, powers, sum })
    }
}

/// The input of a softmax or its like, and the axes that are taken together.
fn classes(node: &Node) -> Result<(Value, Range<usize>)> {
    let (x, single_axis) = (node.float_input(0)?, node.opset >= 13);
    let axis = node.axis(&x, if single_axis { -1 } else { 1 })?;
    let axes = axis..if single_axis { axis + 1 } else { x.rank() };
    Ok((x, axes))
}

pub fn softmax(node: &mut Node) -> Result<Value> {
    let (x, axes) = classes(node)?;
    let Exponentials { x, rows, powers, sum, .. } = Exponentials::new(node, x, axes)?;
    node.then("", &powers, |power, at| (power / sum.at(&rows.row(at))).cast(x.dtype))
}

pub fn log_softmax(node: &mut Node) -> Result<Value> {
    let (x, axes) = classes(node)?;
    log_softmax_over(node, x, axes)
}

pub fn log_softmax_over(node: &mut Node, x: Value, axes: Range<usize>) -> Result<Value> {
    let Exponentials { x, rows, largest, sum, .. } = Exponentials::new(node, x, axes)?;
    let log = node.then("log", &sum, |sum, _| sum.log())?;
    node.map("", &x.shape, |at| {
        (x.at(at).widened() - largest.at(&rows.row(at)) - log.at(&rows.row(at))).cast(x.dtype)
    })
}

pub fn hardmax(node: &mut Node) -> Result<Value> {
    let (x, axes) = classes(node)?;
    let rows = Reduction::over(&x, axes);
    let first = rows.place_of(node, &x, Reducer::Maximum, false)?;
    node.then("", &x, |_, at| rows.place(at).equals(first.at(&rows.row(at))).cast(x.dtype))
}

pub fn instance(node: &mut Node) -> Result<Value> {
    let (_, x) = over_image(node)?;
    in_groups(node, &x, x.fixed(1)?.max(1), false)
}

pub fn group(node: &mut Node) -> Result<Value> {
    node.ignore(&["stash_type"]);
    let ((_, x), groups) = (over_image(node)?, required("num_groups", node.count("num_groups")?)?);
    // Exporters gave each channel a scale even before the standard did.
    let is_by_group = node.opset < 21 && node.input(1)?.sizes() == [groups];
    in_groups(node, &x, groups, is_by_group)
}

fn in_groups(node: &mut Node, x: &Value, groups: i64, is_by_group: bool) -> Result<Value> {
    ensure!(x.fixed(1)? % groups == 0, "{groups} groups do not divide {} channels", x.size(1));
    let (size, count) = (x.size(1) / groups, if is_by_group { groups } else { x.size(1) });
    let gain = node.input_of(1, x.dtype)?.shaped("the scale", &[count.into()])?;
    let bias = node.input_of(2, x.dtype)?.shaped("the bias", &[count.into()])?;
    let shape = [&x.shape[..1], &extents(&[groups, size]), &x.shape[2..]].concat();
    let grouped = node.map("groups", &shape, |at| {
        x.at(&[&at[..1], &[at[1].clone() * size + at[2].clone()], &at[3..]].concat())
    })?;
    let rows = Reduction::over(&grouped, 2..shape.len());
    let mean = rows.centre(node, "sum", &grouped)?;
    let scale = inverse_magnitude(node, &rows, |at| grouped.at(at) - mean.at(&at[..2]))?;
    // What is the same for a whole channel is worked out once, and then suits vectors along them.
    let group = |at: &[Index]| [at[0].clone(), at[1].clone() / size.max(1)];
    let own = |at: &[Index]| [if is_by_group { group(at)[1].clone() } else { at[1].clone() }];
    let centre = node.map("centre", &x.shape[..2], |at| mean.at(&group(at)))?;
    let factor =
        node.map("factor", &x.shape[..2], |at| scale.at(&group(at)) * gain.at(&own(at)))?;
    node.then("", x, |x, at| (x - centre.at(&at[..2])) * factor.at(&at[..2]) + bias.at(&own(at)))
}

pub fn mean_variance(node: &mut Node) -> Result<Value> {
    let (x, epsilon) = (node.float_input(0)?, node.float_or("epsilon", 1e-9)?);
    let axes = resolve_axes(&node.ints("axes")?.unwrap_or(vec![0, 2, 3]), x.rank())?;
    let rows = Reduction::over(&x, if axes.is_empty() { (0..x.rank()).collect() } else { axes });
    let mean = rows.centre(node, "sum", &x)?;
    let centred = |at: &[Index]| x.at(at) - mean.at(&rows.row(at));
    let squares = rows.stage(node, "squares", Reducer::Sum, |at| centred(at).squared())?;
    node.map("", &x.shape, |at| {
        centred(at) / ((squares.at(&rows.row(at)) / rows.count(x.dtype)).sqrt() + epsilon)
    })
}

pub fn lp(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    let rows = Reduction::over(&x, [node.axis(&x, -1)?]);
    let norm = rows.norm(node, &x, node.count("p")?.unwrap_or(2))?;
    node.then("unit", &x, |x, at| {
        let norm = norm.at(&rows.row(at));
        norm.differs(0.0).pick(x / norm, 0.0)
    })
}

pub fn local_response(node: &mut Node) -> Result<Value> {
    let ((_, x), size) = (over_image(node)?, required("size", node.count("size")?)?);
    let (alpha, beta, bias) =
        (node.float_or("alpha", 1e-4)?, node.float_or("beta", 0.75)?, node.float_or("bias", 1.0)?);
    let channels = x.fixed(1)?;
    let squares = node.sum("squares", &x.shape, &[size.into()], |at, r| {
        let channel = at[1].clone() + r[0].clone() - (size - 1) / 2;
        let inside = Condition::within(&channel, channels).into();
        Expr::when(inside, x.at(&replaced(at, 1, channel)).squared(), Expr::number(x.dtype, 0.0))
    })?;
    node.then("", &x, |x, at| {
        let base = squares.at(at) * (alpha / size as f64) + bias;
        // The usual power, which square roots give in vectors.
        x / if beta == 0.75 { (base.sqrt() * base).sqrt() } else { base.pow(beta) }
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
    let scale = node.map("scale", channels, |_| gain / variance.sqrt())?;
    let shift = node.map("shift", channels, |_| bias)?;
    // Folded into the shift, a large mean would cancel the digits of the result.
    node.then("", &x, |x, at| (x - mean.at(&at[1..2])) * scale.at(&at[1..2]) + shift.at(&at[1..2]))
}

/// The input in at least f32, and its rows: `axis` and all later axes.
fn trailing_rows(node: &mut Node) -> Result<(Value, Reduction)> {
    node.ignore(&["stash_type"]);
    let x = node.float_input(0)?;
    let rows = Reduction::over(&x, node.axis(&x, -1)?..x.rank());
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
        (sum.clone() / rows.count(sum.dtype()) + epsilon).sqrt().inverse()
    })
}

/// The variance is taken about the mean, in a second pass: `E[x^2] - E[x]^2` cancels badly.
pub fn layer(node: &mut Node) -> Result<Vec<Value>> {
    let dtype = node.float_input(0)?.dtype;
    let (x, rows) = trailing_rows(node)?;
    let gain = node.input_of(1, dtype)?.fitting(&x.shape)?;
    let bias = node.optional_of(2, dtype)?.map(|bias| bias.fitting(&x.shape)).transpose()?;
    let mean = rows.centre(node, "sum", &x)?;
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
