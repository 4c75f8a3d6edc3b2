//! Losses of classification.

use raddle_ir::{DType, Expr, Index, Reducer};

use super::normalize::log_softmax_over;
use super::reduce::Reduction;
use crate::onnx::expression::{Formula, subscripts};
use crate::onnx::node::Node;
use crate::onnx::problem::{Result, ensure};
use crate::onnx::value::{Value, inserted, removed};

fn scores(node: &Node) -> Result<Value> {
    let x = node.float_input(0)?;
    ensure!(x.rank() >= 2, "shape {:?} lacks an axis of classes", x.sizes());
    Ok(x)
}

pub fn negative_log_likelihood(node: &mut Node) -> Result<Value> {
    loss(node, &scores(node)?)
}

pub fn softmax_cross_entropy(node: &mut Node) -> Result<Vec<Value>> {
    let logs = log_softmax_over(node, scores(node)?, 1..2)?;
    Ok(vec![loss(node, &logs)?, logs])
}

fn loss(node: &mut Node, x: &Value) -> Result<Value> {
    let labels = node.index_input(1)?.shaped("the target", &removed(&x.shape, 1))?;
    let weights = node.optional_of(2, x.dtype)?;
    let weights = weights.map(|each| each.shaped("the weight", &x.shape[1..2])).transpose()?;
    let (ignored, mode) =
        (node.int("ignore_index")?, node.choice("reduction", &["mean", "sum", "none"])?);
    let unless_ignored = |at: &[Index], value: Expr| match ignored {
        Some(label) => labels.at(at).cast(DType::I64).differs(label as f64).pick(value, 0.0),
        None => value,
    };
    let weight = |at: &[Index]| match &weights {
        Some(weights) => weights.lookup(vec![labels.at(at).looked_up()]),
        None => Expr::number(x.dtype, 1.0),
    };
    let losses = node.map("each", &labels.shape, |at| {
        let score = x.lookup(inserted(&subscripts(at), 1, labels.at(at).looked_up()));
        unless_ignored(at, -score * weight(at))
    })?;
    if mode == "none" {
        return Ok(losses);
    }
    let all = Reduction::over(&losses, 0..losses.rank());
    let sum = all.stage(node, "", Reducer::Sum, |at| losses.at(at))?;
    if mode == "sum" {
        return Ok(sum);
    }
    let total = all.stage(node, "weight", Reducer::Sum, |at| unless_ignored(at, weight(at)))?;
    node.then("mean", &sum, |sum, _| sum / total.at(&[]))
}
