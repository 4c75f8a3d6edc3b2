//! The random operators. Their numbers are not ONNX Runtime's, which the specification leaves open.

use raddle_ir::{DType, Extent};
use raddle_ops::shape::extents;
use raddle_ops::{Result, Value, ensure, random};

use crate::onnx::node::{Node, required};
use crate::onnx::storage;

/// Nodes that state no seed differ by their place in the graph.
fn seed(node: &Node) -> Result<u32> {
    let place = node.builder.graph.checkpoint();
    Ok(node.float("seed")?.map_or(place as u32, |own| (own as f32).to_bits()))
}

fn dtype(node: &Node, default: DType) -> Result<DType> {
    node.int("dtype")?.map_or(Ok(default), storage::dtype)
}

/// Those of its input, or else of its attributes.
fn shape_and_type(node: &Node) -> Result<(Vec<Extent>, DType)> {
    let (shape, dtype) = match node.optional(0) {
        Some(like) => (like.shape, dtype(node, like.dtype)?),
        None => (extents(&required("shape", node.ints("shape")?)?), dtype(node, DType::F32)?),
    };
    ensure!(dtype.is_float(), "its result must be floating point, not {dtype}");
    Ok((shape, dtype))
}

pub fn uniform(node: &mut Node) -> Result<Value> {
    let ((shape, dtype), seed) = (shape_and_type(node)?, seed(node)?);
    let (low, high) = (node.float_or("low", 0.0)?, node.float_or("high", 1.0)?);
    let unit = random::uniform(node.builder, &shape, seed, 0)?;
    node.builder.pointwise("", &unit, |own, _| (own * (high - low) + low).cast(dtype))
}

pub fn normal(node: &mut Node) -> Result<Value> {
    let ((shape, dtype), seed) = (shape_and_type(node)?, seed(node)?);
    let (mean, scale) = (node.float_or("mean", 0.0)?, node.float_or("scale", 1.0)?);
    let unit = random::normal(node.builder, &shape, seed)?;
    node.builder.pointwise("", &unit, |own, _| (own * scale + mean).cast(dtype))
}

pub fn bernoulli(node: &mut Node) -> Result<Value> {
    let (chances, seed) = (node.float_input(0)?, seed(node)?);
    let (dtype, unit) =
        (dtype(node, chances.dtype)?, random::uniform(node.builder, &chances.shape, seed, 0)?);
    node.builder
        .pointwise("", &unit, |own, at| own.below(chances.at(at).cast(DType::F32)).cast(dtype))
}

pub fn multinomial(node: &mut Node) -> Result<Value> {
    let (logits, seed, dtype) = (node.float_input(0)?, seed(node)?, dtype(node, DType::I32)?);
    let count = node.count("sample_size")?.unwrap_or(1);
    let classes = random::classes(node.builder, &logits, count, seed)?;
    node.builder.cast("", &classes, dtype)
}
