//! Constants, and the operators that compute or change shapes.

use raddle_ir::{Array, Constant, DType, Expr, Extent, Scalar};
use raddle_ops::pad::{self, PadMode};
use raddle_ops::rearrange::{self, Slice};
use raddle_ops::reshape::{self, PixelBlocks};
use raddle_ops::shape::{product, resolve_axes, sizes};
use raddle_ops::{Error, Result, Value, ensure, error, generate};

use crate::onnx::node::{Node, required};
use crate::onnx::proto::AttributeKind;
use crate::onnx::storage;

pub fn constant(node: &mut Node) -> Result<Value> {
    let given =
        node.attribute("value", AttributeKind::Tensor)?.and_then(|own| own.tensor.as_deref());
    let array = if let Some(tensor) = given {
        return node.storage.add_constant(node.builder, tensor);
    } else if let Some(value) = node.float("value_float")? {
        Array::from_values(DType::F32, vec![], [Scalar::Float(value)])
    } else if let Some(value) = node.int("value_int")? {
        Array::from_values(DType::I64, vec![], [Scalar::Int(value)])
    } else if let Some(values) = node.ints("value_ints")? {
        Array::from_values(DType::I64, vec![values.len()], values.into_iter().map(Scalar::Int))
    } else if let Some(values) = node.floats("value_floats")? {
        Array::from_values(DType::F32, vec![values.len()], values.into_iter().map(Scalar::Float))
    } else {
        return Err(error!(Unsupported, "only a constant of dense numbers is supported"));
    };
    node.builder.constant("", Constant::Memory(array))
}

pub fn constant_of_shape(node: &mut Node) -> Result<Value> {
    let mut fill = Expr::number(DType::F32, 0.0);
    if let Some(data) = node.tensor("value")? {
        ensure!(data.byte_len() == data.dtype().bytes(), "`value` must have one element");
        fill =
            Expr::constant(data.dtype(), data.load().map_err(Error::unreadable("`value`"))?.get(0));
    }
    node.extents(0).and_then(|shape| node.builder.fill("", &shape, fill))
}

pub fn shape(node: &mut Node) -> Result<Value> {
    let shape = node.input(0)?.shape;
    let rank = shape.len() as i64;
    let clamped = |bound: i64| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank);
    let start = clamped(node.int("start")?.unwrap_or(0)) as usize;
    let end = clamped(node.int("end")?.unwrap_or(rank)) as usize;
    let part = &shape[start..end.max(start)];
    node.builder.of_extents(vec![part.len()], part.to_vec())
}

pub fn size(node: &mut Node) -> Result<Value> {
    node.builder.of_extents(vec![], vec![product(&node.input(0)?.shape)?])
}

pub fn range(node: &mut Node) -> Result<Value> {
    node.ignore(&["stash_type"]);
    let start = node.input_where(0, "signed", |t| t.is_float() || t.is_signed())?;
    for position in 0..3 {
        required("a bound", node.optional_scalar(position, start.dtype)?)?;
    }
    generate::range(node.builder, &start, &node.input(1)?, &node.input(2)?)
}

pub fn eye_like(node: &mut Node) -> Result<Value> {
    let (x, shift) = (node.input(0)?, node.int("k")?.unwrap_or(0));
    let dtype = node.int("dtype")?.map_or(Ok(x.dtype), storage::dtype)?;
    generate::eye(node.builder, &x.extents()?, dtype, shift)
}

pub fn triangle(node: &mut Node) -> Result<Value> {
    let (x, is_upper) = (node.input(0)?, node.flag("upper", true)?);
    let shift = node.optional_scalar(1, DType::I64)?.unwrap_or(Expr::number(DType::I64, 0.0));
    generate::triangle(node.builder, &x, shift, is_upper)
}

pub fn pad(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let meanings = [PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Wrap];
    let mode = node.choice("mode", ["constant", "edge", "reflect", "wrap"], meanings)?;
    let amounts = required("pads", node.operand_extents(1, "pads")?)?;
    let axes = node.operand_ints(3, "axes")?.unwrap_or(x.all_axes());
    ensure!(
        amounts.len() == 2 * axes.len(),
        "pads {:?} do not fit {} axes",
        sizes(&amounts),
        axes.len()
    );
    let mut margins = vec![[0, 0].map(Extent::from); x.rank()];
    for (n, axis) in resolve_axes(&axes, x.rank())?.into_iter().enumerate() {
        margins[axis] = [n, axes.len() + n].map(|n| amounts[n].clone());
    }
    let stated = Expr::number(x.dtype, node.float_or("value", 0.0)?);
    pad::pad(node.builder, &x, &margins, mode, node.optional_scalar(2, x.dtype)?.unwrap_or(stated))
}

pub fn center_crop_pad(node: &mut Node) -> Result<Value> {
    let (x, wanted) = (node.input(0)?, node.extents(1)?);
    let axes = node.ints("axes")?.unwrap_or(x.all_axes());
    ensure!(wanted.len() == axes.len(), "the shape does not fit {} axes", axes.len());
    let mut margins = vec![[0, 0].map(Extent::from); x.rank()];
    for (axis, size) in resolve_axes(&axes, x.rank())?.into_iter().zip(wanted) {
        let growth = size.get().saturating_sub(x.size(axis));
        margins[axis] = [growth / 2, growth - growth / 2].map(Extent::from);
    }
    pad::pad(node.builder, &x, &margins, PadMode::Constant, Expr::number(x.dtype, 0.0))
}

pub fn expand(node: &mut Node) -> Result<Value> {
    let (x, shape) = (node.input(0)?, node.extents(1)?);
    rearrange::expand(node.builder, &x, &shape)
}

pub fn tile(node: &mut Node) -> Result<Value> {
    let (x, repeats) = (node.input(0)?, node.extents(1)?);
    rearrange::tile(node.builder, &x, &repeats)
}

pub fn slice(node: &mut Node) -> Result<Value> {
    let (x, starts) = (node.input(0)?, required("starts", node.operand_extents(1, "starts")?)?);
    let (ends, count) = (required("ends", node.operand_extents(2, "ends")?)?, starts.len());
    let axes = node.operand_ints(3, "axes")?.unwrap_or_else(|| (0..count as i64).collect());
    let steps = node.operand_ints(4, "steps")?.unwrap_or_else(|| vec![1; count]);
    let agree = [ends.len(), axes.len(), steps.len()] == [count; 3];
    ensure!(agree, "starts, ends, axes and steps differ in length");
    let all = resolve_axes(&axes, x.rank())?.into_iter().zip(starts).zip(ends).zip(steps);
    let slices = all.map(|(((axis, start), end), step)| Slice { axis, start, end, step });
    rearrange::slice(node.builder, &x, slices)
}

pub fn split(node: &mut Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let (axis, count) = (node.axis(&x, 0)?, node.proto.output.len() as i64);
    let stated = node.int("num_outputs")?;
    ensure!(count > 0 && stated.is_none_or(|n| n == count), "num_outputs does not fit its outputs");
    let parts = match node.operand_extents(1, "split")? {
        Some(parts) => parts,
        None => rearrange::equal_parts(&x.shape[axis], count, stated.is_some())?,
    };
    rearrange::split(node.builder, &x, axis, count as usize, parts)
}

pub fn concat(node: &mut Node) -> Result<Value> {
    let inputs = node.all_inputs()?;
    let axis = inputs[0].axis(required("axis", node.int("axis")?)?)?;
    rearrange::concat(node.builder, "", &inputs, axis)
}

fn pixel_blocks(node: &Node) -> Result<PixelBlocks> {
    let size = required("blocksize", node.count("blocksize")?)?;
    Ok(PixelBlocks { size, are_innermost: node.choice("mode", ["DCR", "CRD"], [false, true])? })
}

pub fn depth_to_space(node: &mut Node) -> Result<Value> {
    pixel_blocks(node)?.depth_to_space(node.builder, &node.input(0)?)
}

pub fn space_to_depth(node: &mut Node) -> Result<Value> {
    pixel_blocks(node)?.space_to_depth(node.builder, &node.input(0)?)
}

pub fn reshape(node: &mut Node) -> Result<Value> {
    let (x, shape) = (node.input(0)?, node.extents(1)?);
    reshape::reshape(node.builder, &x, &shape, !node.flag("allowzero", false)?)
}

pub fn flatten(node: &mut Node) -> Result<Value> {
    let (x, axis) = (node.input(0)?, node.int("axis")?.unwrap_or(1));
    let axis = if axis == x.rank() as i64 { x.rank() } else { x.axis(axis)? };
    let (rows, columns) = x.shape.split_at(axis);
    reshape::reshaped(node.builder, "", &x, &[product(rows)?, product(columns)?])
}

pub fn squeeze(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let axes = match node.operand_ints(1, "axes")? {
        Some(axes) => resolve_axes(&axes, x.rank())?,
        None => {
            let mut is_one = |size| {
                Result::Ok(
                    node.builder.is_at_most(size, &1.into())?
                        && node.builder.is_at_most(&1.into(), size)?,
                )
            };
            let ones = x.shape.iter().map(&mut is_one).collect::<Result<Vec<_>>>()?;
            (0..x.rank()).filter(|&axis| ones[axis]).collect()
        }
    };
    reshape::squeeze(node.builder, &x, &axes)
}

pub fn unsqueeze(node: &mut Node) -> Result<Value> {
    let (x, axes) = (node.input(0)?, required("axes", node.operand_ints(1, "axes")?)?);
    reshape::unsqueeze(node.builder, &x, &axes)
}

pub fn transpose(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let order = node.ints("perm")?.unwrap_or_else(|| (0..x.rank() as i64).rev().collect());
    ensure!(order.len() == x.rank(), "perm {order:?} does not fit rank {}", x.rank());
    reshape::transpose(node.builder, &x, &resolve_axes(&order, x.rank())?)
}
