//! Operators that make a tensor out of attributes or shapes.

use raddle_ir::limits::MAX_ELEMENTS;
use raddle_ir::{DType, Expr, Extent, Scalar};

use crate::onnx::node::Node;
use crate::onnx::problem::{Result, checked, ensure, problem};
use crate::onnx::proto::AttributeKind;
use crate::onnx::value::{Value, product};

pub fn constant(node: &mut Node) -> Result<Value> {
    if let Some(data) = node.tensor("value")? {
        node.constant(data)
    } else if let Some(value) = node.float("value_float")? {
        node.constant_of(DType::F32, vec![], [Scalar::Float(value)])
    } else if let Some(value) = node.int("value_int")? {
        node.constant_of(DType::I64, vec![], [Scalar::Int(value)])
    } else if let Some(values) = node.ints("value_ints")? {
        node.constant_of(DType::I64, vec![values.len()], values.into_iter().map(Scalar::Int))
    } else if let Some(list) = node.attribute("value_floats", AttributeKind::Floats)? {
        let values = list.floats.iter().map(|&value| Scalar::Float(value.into()));
        node.constant_of(DType::F32, vec![values.len()], values)
    } else {
        Err(problem!("only a constant of dense numbers is supported"))
    }
}

pub fn constant_of_shape(node: &mut Node) -> Result<Value> {
    let fill = match node.tensor("value")? {
        None => Expr::number(DType::F32, 0.0),
        Some(data) => {
            ensure!(data.byte_len() == data.dtype().bytes(), "`value` must have one element");
            let array = data.load().map_err(|error| problem!("cannot read `value`: {error}"))?;
            Expr::constant(array.dtype(), array.get(0))
        }
    };
    let shape = node.extents(0)?;
    node.map("", &shape, |_| fill)
}

fn extents_as_constant(node: &mut Node, shape: Vec<usize>, extents: &[Extent]) -> Result<Value> {
    let values = extents.iter().map(|extent| Scalar::Int(extent.get()));
    let id = node.constant_of(DType::I64, shape, values)?.id;
    node.builder.name_elements(id, extents.to_vec());
    Ok(node.builder.value(id))
}

pub fn shape(node: &mut Node) -> Result<Value> {
    let shape = node.input(0)?.shape;
    let rank = shape.len() as i64;
    let clamped = |bound: i64| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank);
    let start = clamped(node.int("start")?.unwrap_or(0)) as usize;
    let end = clamped(node.int("end")?.unwrap_or(rank)) as usize;
    let part = &shape[start..end.max(start)];
    extents_as_constant(node, vec![part.len()], part)
}

pub fn size(node: &mut Node) -> Result<Value> {
    let count = product(&node.input(0)?.shape)?;
    extents_as_constant(node, vec![], &[count])
}

pub fn range(node: &mut Node) -> Result<Value> {
    node.ignore(&["stash_type"]);
    let dtype = node.input_where(0, "signed", |t| t.is_float() || t.is_signed())?.dtype;
    let mut operand = |position| -> Result<Scalar> {
        let array = node.builder.force(&node.input_of(position, dtype)?)?;
        ensure!(array.len() == 1, "input {position} must be a scalar");
        Ok(array.get(0))
    };
    let (start, limit, step) = (operand(0)?, operand(1)?, operand(2)?);
    ensure!(step.as_f64() != 0.0, "the step is zero");
    let count = if dtype.is_float() {
        let count = ((limit.as_f64() - start.as_f64()) / step.as_f64()).ceil();
        let fits = count <= MAX_ELEMENTS as f64;
        ensure!(fits, "a range of {count} elements is too large");
        Extent::from(count.max(0.0) as i64)
    } else {
        let (from, to) = (node.extents(0)?, node.extents(1)?);
        steps_between(&from[0], &to[0], step.as_i64())?
    };
    let working = if dtype.is_float() { dtype.max(DType::F32) } else { dtype };
    node.map("", &[count], |at| {
        let offset = Expr::index(at[0].clone()).cast(working) * Expr::constant(working, step);
        (Expr::constant(working, start) + offset).cast(dtype)
    })
}

/// How many of `start`, `start + step`, ... come before `end`.
pub fn steps_between(start: &Extent, end: &Extent, step: i64) -> Result<Extent> {
    let distance = checked(if step > 0 { end.checked_sub(start) } else { start.checked_sub(end) })?;
    if distance.get() <= 0 {
        return Ok(0.into());
    }
    let step = Extent::from(step.saturating_abs());
    let whole_steps = distance.checked_sub(&1.into()).and_then(|last| last.checked_div(&step));
    checked(whole_steps.and_then(|count| count.checked_add(&1.into())))
}
