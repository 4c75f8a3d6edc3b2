//! Gathers and scatters.

use raddle_ir::{DType, Expr, Reducer};
use raddle_ops::boxes::Suppression;
use raddle_ops::generate::OneHot;
use raddle_ops::scatter::{self, CacheUpdate};
use raddle_ops::shape::{product, resolve_axis};
use raddle_ops::{Result, Value, ensure, gather, reshape, sort};

use crate::onnx::node::{Node, required};

pub fn gather(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    gather::gather(node.builder, &x, &node.index_input(1)?, node.axis(&x, 0)?)
}

pub fn gather_elements(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    gather::gather_elements(node.builder, &x, &node.index_input(1)?, node.axis(&x, 0)?)
}

pub fn gather_nd(node: &mut Node) -> Result<Value> {
    let (x, positions) = (node.input(0)?, node.index_input(1)?);
    let batch = usize::try_from(node.int("batch_dims")?.unwrap_or(0)).unwrap_or(usize::MAX);
    ensure!(batch < positions.rank().min(x.rank()), "batch_dims must be less than both ranks");
    gather::gather_slices(node.builder, &x, &positions, batch)
}

pub fn reverse_sequence(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let batch = x.axis(node.int("batch_axis")?.unwrap_or(1))?;
    let time = x.axis(node.int("time_axis")?.unwrap_or(0))?;
    let lengths = node.input_of(1, DType::I64)?;
    lengths.check_shape("sequence_lens", &x.shape[batch..=batch])?;
    gather::reverse_sequence(node.builder, &x, &lengths, [batch, time])
}

pub fn compress(node: &mut Node) -> Result<Value> {
    let mut x = node.input(0)?;
    if node.int("axis")?.is_none() {
        x = reshape::reshaped(node.builder, "flat", &x, &[product(&x.shape)?])?;
    }
    gather::compress(node.builder, &x, &node.bool_input(1)?, node.axis(&x, 0)?)
}

pub fn nonzero(node: &mut Node) -> Result<Value> {
    gather::nonzero(node.builder, &node.input(0)?)
}

pub fn unique(node: &mut Node) -> Result<Vec<Value>> {
    let (mut x, is_sorted) = (node.input(0)?, node.flag("sorted", true)?);
    if node.int("axis")?.is_none() {
        x = reshape::reshaped(node.builder, "flat", &x, &[product(&x.shape)?])?;
    }
    let axis = node.axis(&x, 0)?;
    sort::unique(node.builder, &x, axis, is_sorted).map(Vec::from)
}

pub fn non_max_suppression(node: &mut Node) -> Result<Value> {
    let [boxes, scores] = [node.input_of(0, DType::F32)?, node.input_of(1, DType::F32)?];
    let or_zero = |position, dtype| {
        Result::Ok(node.optional_scalar(position, dtype)?.unwrap_or(Expr::number(dtype, 0.0)))
    };
    let (most, overlap) = (or_zero(2, DType::I64)?, or_zero(3, DType::F32)?);
    let (least_score, is_centred) =
        (node.optional_scalar(4, DType::F32)?, node.flag("center_point_box", false)?);
    Suppression { most, overlap, least_score, is_centred }.apply(node.builder, &boxes, &scores)
}

pub fn one_hot(node: &mut Node) -> Result<Value> {
    let (classes, depth) = (node.number_input(0)?, required("depth", node.integer(1)?)?);
    let values = node.input(2)?;
    values.check_shape("values", &[2.into()])?;
    let axis = resolve_axis(node.int("axis")?.unwrap_or(-1), classes.rank() + 1)?;
    let [off, on] = [0, 1].map(|n| values.at(&[n.into()]));
    OneHot { axis, depth, wraps: node.opset >= 11, on, off }.apply(node.builder, &classes)
}

fn reducer(node: &Node, x: &Value) -> Result<Option<Reducer>> {
    use Reducer::*;
    let meanings = [None, Some(Sum), Some(Prod), Some(Maximum), Some(Minimum)];
    let reducer = node.choice("reduction", ["none", "add", "mul", "max", "min"], meanings)?;
    let name = node.text("reduction")?.unwrap_or_default();
    let is_arithmetic = matches!(reducer, Some(Sum | Prod));
    ensure!(x.dtype != DType::Bool || !is_arithmetic, "booleans have no `{name}`");
    Ok(reducer)
}

pub fn scatter_elements(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let operands = [&node.index_input(1)?, &node.input_of(2, x.dtype)?];
    scatter::scatter_elements(node.builder, &x, operands, node.axis(&x, 0)?, reducer(node, &x)?)
}

pub fn scatter_nd(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let operands = [&node.index_input(1)?, &node.input_of(2, x.dtype)?];
    scatter::scatter_slices(node.builder, &x, operands, reducer(node, &x)?)
}

pub fn tensor_scatter(node: &mut Node) -> Result<Value> {
    let [cache, rows] = node.pair(Node::input)?;
    let (axis, starts) = (node.axis(&cache, -2)?, node.optional_of(2, DType::I64)?);
    let is_circular = node.choice("mode", ["linear", "circular"], [false, true])?;
    starts.iter().try_for_each(|each| each.check_shape("write_indices", &cache.shape[..1]))?;
    CacheUpdate { axis, starts, is_circular }.apply(node.builder, &cache, &rows)
}
