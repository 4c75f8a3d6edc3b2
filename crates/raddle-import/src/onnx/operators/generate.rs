//! Operators that make a tensor out of attributes or shapes.

use raddle_ir::limits::MAX_ELEMENTS;
use raddle_ir::{Condition, DType, Expr, Extent, Scalar};

use crate::onnx::expression::{Formula, position};
use crate::onnx::node::{Node, required};
use crate::onnx::problem::{Result, checked, ensure, problem};
use crate::onnx::proto::AttributeKind;
use crate::onnx::storage;
use crate::onnx::value::{Value, fixed, inserted, product, removed, resolve_axis};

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

pub fn shape(node: &mut Node) -> Result<Value> {
    let shape = node.input(0)?.shape;
    let rank = shape.len() as i64;
    let clamped = |bound: i64| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank);
    let start = clamped(node.int("start")?.unwrap_or(0)) as usize;
    let end = clamped(node.int("end")?.unwrap_or(rank)) as usize;
    let part = &shape[start..end.max(start)];
    node.of_extents(vec![part.len()], part.to_vec())
}

pub fn size(node: &mut Node) -> Result<Value> {
    let count = product(&node.input(0)?.shape)?;
    node.of_extents(vec![], vec![count])
}

pub fn range(node: &mut Node) -> Result<Value> {
    node.ignore(&["stash_type"]);
    let dtype = node.input_where(0, "signed", |t| t.is_float() || t.is_signed())?.dtype;
    for position in 0..3 {
        required("a bound", node.optional_scalar(position, dtype)?)?;
    }
    let working = if dtype.is_float() { dtype.max(DType::F32) } else { dtype };
    let count = if dtype.is_float() {
        let mut number = |position| required("a bound", node.number(position)?);
        let count = ((number(1)? - number(0)?) / number(2)?).ceil();
        ensure!(count.abs() <= MAX_ELEMENTS as f64, "a range cannot have {count} elements");
        Extent::from(count.max(0.0) as i64)
    } else {
        let step = fixed(&node.extents(2)?[0])?;
        ensure!(step != 0, "the step is zero");
        steps_between(&node.extents(0)?[0], &node.extents(1)?[0], step)?
    };
    let scalar = |position| {
        required("a bound", node.optional_scalar(position, dtype)?).map(|own| own.cast(working))
    };
    let (start, step) = (scalar(0)?, scalar(2)?);
    node.map("", &[count], |at| (start + position(&at[0]).cast(working) * step).cast(dtype))
}

pub fn eye_like(node: &mut Node) -> Result<Value> {
    let (x, shift) =
        (node.input(0)?, node.int("k")?.unwrap_or(0).clamp(-MAX_ELEMENTS, MAX_ELEMENTS));
    let dtype = node.int("dtype")?.map_or(Ok(x.dtype), storage::dtype)?;
    node.map("", &x.extents::<2>()?, |at| {
        let on_diagonal = Condition::equal(at[0].clone() + shift, at[1].clone()).into();
        Expr::when(on_diagonal, Expr::number(dtype, 1.0), Expr::number(dtype, 0.0))
    })
}

pub fn triangle(node: &mut Node) -> Result<Value> {
    let (x, is_upper) = (node.input(0)?, node.flag("upper", true)?);
    let shift = node.optional_scalar(1, DType::I64)?.unwrap_or(Expr::number(DType::I64, 0.0));
    let row = x.axis(-2)?;
    node.then("", &x, |x, at| {
        let diagonal = position(&(at[row + 1].clone() - at[row].clone()));
        if is_upper { shift.at_most(diagonal) } else { diagonal.at_most(shift) }.pick(x, 0.0)
    })
}

pub fn one_hot(node: &mut Node) -> Result<Value> {
    let (indices, depth) = (node.number_input(0)?, required("depth", node.integer(1)?)?);
    let values = node.input(2)?.shaped("values", &[2.into()])?;
    let axis = resolve_axis(node.int("axis")?.unwrap_or(-1), indices.rank() + 1)?;
    let wraps = node.opset >= 11;
    node.map("", &inserted(&indices.shape, axis, depth.into()), |at| {
        let index = indices.at(&removed(at, axis)).cast(DType::I64);
        let index =
            if wraps { index.below(0.0).pick(index.clone() + depth as f64, index) } else { index };
        index.equals(position(&at[axis])).pick(values.at(&[1.into()]), values.at(&[0.into()]))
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
