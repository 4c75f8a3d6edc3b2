//! Reductions, scans, normalisations and losses.

use std::ops::Range;

use raddle_ir::{DType, Reducer};
use raddle_ops::loss::{LossReduction, NegativeLogLikelihood};
use raddle_ops::normalize::{self, GroupNorm, LayerNorm};
use raddle_ops::reduce::Reduction;
use raddle_ops::scan::Scan;
use raddle_ops::shape::resolve_axes;
use raddle_ops::{Builder, Result, Value, ensure};

use crate::onnx::node::{Node, required};

/// The reduction of `x` that a `Reduce` node describes.
fn described(node: &mut Node, x: Value) -> Result<Reduction> {
    let mut axes = resolve_axes(&node.operand_ints(1, "axes")?.unwrap_or_default(), x.rank())?;
    if !node.flag("noop_with_empty_axes", false)? && axes.is_empty() {
        axes.extend(0..x.rank());
    }
    Ok(Reduction::over(&x, axes).keeping_axes(node.flag("keepdims", true)?))
}

pub fn of_numbers(node: &mut Node) -> Result<Reduction> {
    described(node, node.number_input(0)?)
}

pub fn total(node: &mut Node, reducer: Reducer) -> Result<Value> {
    of_numbers(node)?.of_elements(node.builder, "", reducer)
}

pub fn extreme(node: &mut Node, reducer: Reducer) -> Result<Value> {
    described(node, node.input(0)?)?.of_elements(node.builder, "", reducer)
}

pub fn log_sum_exp(node: &mut Node) -> Result<Value> {
    described(node, node.float_input(0)?)?.log_sum_exp(node.builder)
}

pub fn arg_extreme(node: &mut Node, reducer: Reducer) -> Result<Value> {
    let x = node.number_input(0)?;
    let rows = Reduction::over(&x, [node.axis(&x, 0)?]).keeping_axes(node.flag("keepdims", true)?);
    rows.arg_extreme(node.builder, reducer, node.flag("select_last_index", false)?)
}

/// The first input, which has at least two axes. `lack` says what it lacks otherwise.
fn batched(node: &Node, lack: &str) -> Result<Value> {
    let x = node.float_input(0)?;
    ensure!(x.rank() >= 2, "shape {:?} lacks {lack}", x.sizes());
    Ok(x)
}

fn image(node: &Node) -> Result<Value> {
    batched(node, "a batch or a channel axis")
}

pub fn over_image(node: &Node) -> Result<Reduction> {
    image(node).map(|x| Reduction::over(&x, 2..x.rank()).keeping_axes(true))
}

pub fn global_lp_pool(node: &mut Node) -> Result<Value> {
    over_image(node)?.norm(node.builder, node.count("p")?.unwrap_or(2))
}

pub fn cumulative(node: &mut Node, reducer: Reducer) -> Result<Value> {
    let x = node.number_input(0)?;
    let axis = x.axis(required("axis", node.integer(1)?)?)?;
    let (is_reversed, is_exclusive) =
        (node.flag("reverse", false)?, node.flag("exclusive", false)?);
    Scan { reducer, axis, is_reversed, is_exclusive }.apply(node.builder, &x)
}

pub fn top_k(node: &mut Node) -> Result<Vec<Value>> {
    node.ignore(&["sorted"]);
    let x = node.number_input(0)?;
    let (axis, is_largest) = (node.axis(&x, -1)?, node.flag("largest", true)?);
    let k = match node.optional_scalar(1, raddle_ir::DType::I64)? {
        Some(_) => node.extents(1)?.remove(0),
        None => required("k", node.int("k")?)?.into(),
    };
    raddle_ops::sort::top_k(node.builder, &x, axis, &k, is_largest).map(Vec::from)
}

type Softmax = fn(&mut Builder, &Value, Range<usize>) -> Result<Value>;

pub fn over_classes(node: &mut Node, softmax: Softmax) -> Result<Value> {
    let (x, is_one_axis) = (node.float_input(0)?, node.opset >= 13);
    let axis = node.axis(&x, if is_one_axis { -1 } else { 1 })?;
    softmax(node.builder, &x, axis..if is_one_axis { axis + 1 } else { x.rank() })
}

fn epsilon(node: &Node) -> Result<f64> {
    node.float_or("epsilon", 1e-5)
}

pub fn instance_norm(node: &mut Node) -> Result<Value> {
    in_groups(node, image(node)?.fixed_size(1)?.max(1), false)
}

pub fn group_norm(node: &mut Node) -> Result<Value> {
    node.ignore(&["stash_type"]);
    let groups = required("num_groups", image(node).and(node.count("num_groups"))?)?;
    // Exporters gave each channel a scale even before the standard did.
    in_groups(node, groups, node.opset < 21 && node.input(1)?.sizes() == [groups])
}

fn in_groups(node: &mut Node, groups: i64, is_by_group: bool) -> Result<Value> {
    let [x, gain] = node.pair(Node::input)?;
    let (bias, epsilon) = (node.input_of(2, x.dtype)?, epsilon(node)?);
    let [y, ..] = GroupNorm { groups, gain, bias, is_by_group, epsilon }.apply(node.builder, &x)?;
    Ok(y)
}

pub fn mean_variance(node: &mut Node) -> Result<Value> {
    let (x, epsilon) = (node.float_input(0)?, node.float_or("epsilon", 1e-9)?);
    let axes = resolve_axes(&node.ints("axes")?.unwrap_or(vec![0, 2, 3]), x.rank())?;
    let rows = Reduction::over(&x, if axes.is_empty() { (0..x.rank()).collect() } else { axes });
    normalize::standardize(node.builder, &rows, epsilon)
}

pub fn lp_norm(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    let rows = Reduction::over(&x, [node.axis(&x, -1)?]);
    normalize::lp(node.builder, &rows, node.count("p")?.unwrap_or(2))
}

pub fn local_response(node: &mut Node) -> Result<Value> {
    let (x, size) = (image(node)?, required("size", node.count("size")?)?);
    let (alpha, beta) = (node.float_or("alpha", 1e-4)?, node.float_or("beta", 0.75)?);
    normalize::local_response(node.builder, &x, size, [alpha, beta, node.float_or("bias", 1.0)?])
}

pub fn batch_norm(node: &mut Node) -> Result<Value> {
    node.ignore(&["momentum"]);
    ensure!(!node.flag("training_mode", false)?, Unsupported, "training mode is not supported");
    ensure!(node.flag("spatial", true)?, Unsupported, "spatial = 0 is not supported");
    let x = batched(node, "a channel axis")?;
    let vector = |position| -> Result<Value> {
        let (found, count) = (node.float_input(position)?.sizes(), x.size(1));
        ensure!(found == [count], "input {position} has shape {found:?}, for {count} channels");
        node.input(position)
    };
    let vectors = [&vector(1)?, &vector(2)?, &vector(3)?, &vector(4)?];
    normalize::batch_norm(node.builder, &x, vectors, epsilon(node)?)
}

pub fn layer_norm(node: &mut Node) -> Result<Vec<Value>> {
    node.ignore(&["stash_type"]);
    let [x, gain] = node.pair(Node::float_input)?;
    let (axis, bias, epsilon) = (node.axis(&x, -1)?, node.optional_of(2, x.dtype)?, epsilon(node)?);
    let statistics = (node.wants_output(1) || node.wants_output(2)).then_some(DType::F32);
    LayerNorm { axis, gain, bias, epsilon, statistics }.apply(node.builder, &x)
}

pub fn rms_norm(node: &mut Node) -> Result<Value> {
    node.ignore(&["stash_type"]);
    let (x, gain) = (node.float_input(0)?, node.float_input(1)?);
    normalize::rms_norm(node.builder, &x, &gain, node.axis(&x, -1)?, epsilon(node)?)
}

pub fn negative_log_likelihood(node: &mut Node) -> Result<Value> {
    loss(node, &batched(node, "an axis of classes")?)
}

pub fn softmax_cross_entropy(node: &mut Node) -> Result<Vec<Value>> {
    let logs = normalize::log_softmax(node.builder, &batched(node, "an axis of classes")?, 1..2)?;
    Ok(vec![loss(node, &logs)?, logs])
}

fn loss(node: &mut Node, x: &Value) -> Result<Value> {
    let (labels, weights) = (node.index_input(1)?, node.optional_of(2, x.dtype)?);
    let ignored_label = node.int("ignore_index")?;
    let meanings = [LossReduction::Mean, LossReduction::Sum, LossReduction::None];
    let reduction = node.choice("reduction", ["mean", "sum", "none"], meanings)?;
    NegativeLogLikelihood { weights, ignored_label, reduction }.apply(node.builder, x, &labels)
}
