//! Operators that make tensors, or move their elements to places that depend on no data.

use raddle_ir::{Condition, DType, Expr, Extent, Index};
use raddle_ops::pad::{PadMode, pad};
use raddle_ops::rearrange::{Slice, concat, expand, slice, tile};
use raddle_ops::reshape::{reshape, squeeze, transpose, unsqueeze};
use raddle_ops::shape::{checked, fixed, resolve_axis};
use raddle_ops::{Result, Value, error};

use super::Argument;
use super::call::{Call, Lowered};

pub fn lower(call: &mut Call) -> Lowered {
    let (shape, dtype) = (call.shape.clone(), call.dtype);
    let result = match call.operator() {
        "getitem" => match (call.get(0), call.int("index")?) {
            (Argument::Tensor(name), position) => call.scope.result(name, position as usize)?,
            _ => return Ok(None),
        },
        "alias" | "clone" | "detach" | "lift_fresh_copy" => call.tensor(0)?,
        "copy" => {
            call.skip(&["self"]);
            let x = call.tensor("src")?;
            let x = raddle_ops::elementwise::cast(call.b(), &x, dtype)?;
            expand(call.b(), &x, &shape)?
        }
        "empty" | "empty_strided" | "empty_permuted" => {
            call.skip(&["size", "stride", "physical_layout"]);
            call.b().fill("", &shape, Expr::number(dtype, 0.0))?
        }
        "full" | "full_like" | "scalar_tensor" => {
            call.skip(&["self", "size"]);
            let value = call.scalar(if call.has("s") { "s" } else { "fill_value" }, dtype)?;
            call.b().fill("", &shape, value)?
        }
        "arange" => {
            call.skip(&["end"]);
            let exact = if dtype.is_float() { DType::F64 } else { DType::I64 };
            let (start, step) = (call.scalar("start", exact)?, call.scalar("step", exact)?);
            call.b().map("", &shape, |at| start + at[0].to_expr().cast(exact) * step)?
        }
        "view" => {
            call.skip(&["size"]);
            let x = call.tensor(0)?;
            match x.dtype == dtype {
                true => view(call, &x)?,
                false => return Ok(None),
            }
        }
        "cat" => {
            let parts = call.list(0).iter().map(|own| call.tensor_of(own));
            let mut parts = parts.collect::<Result<Vec<_>>>()?;
            // An empty vector may stand beside tensors of any rank.
            parts.retain(|own| own.rank() == shape.len());
            let parts = parts.iter().map(|own| call.b().cast("part", own, dtype));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            let axis = resolve_axis(call.int("dim")?, shape.len())?;
            concat(call.b(), "", &parts, axis)?
        }
        _ => return rearrange(call),
    };
    Ok(Some(vec![result]))
}

/// `x` in the shape of the result. Reshapes of reshapes go back to the first tensor, since an index
/// cannot divide by a size that varies.
pub fn view(call: &mut Call, x: &Value) -> Result<Value> {
    let (source, shape) = (unreshaped(call, x), call.shape.clone());
    let result = reshape(call.b(), &source, &shape, false)?;
    call.scope.reshaped.insert(result.id, source.id);
    Ok(result)
}

pub fn unreshaped(call: &Call, x: &Value) -> Value {
    let first = call.scope.reshaped.get(&x.id).filter(|_| x.shape.iter().any(Extent::is_dynamic));
    first.map_or_else(|| x.clone(), |&id| call.scope.builder.value(id))
}

fn rearrange(call: &mut Call) -> Lowered {
    let Ok(x) = call.tensor(0) else { return Ok(None) };
    let shape = call.shape.clone();
    let result = match call.operator() {
        "permute" => {
            let order = call.axes("dims", &x)?;
            transpose(call.b(), &x, &order)?
        }
        "expand" => {
            call.skip(&["size"]);
            expand(call.b(), &x, &shape)?
        }
        "unsqueeze" => {
            let axis = call.int("dim")?;
            unsqueeze(call.b(), &x, &[axis])?
        }
        "squeeze" => {
            let mut axes = call.axes("dim", &x)?;
            axes.retain(|&axis| x.shape[axis].equals(&1.into()));
            squeeze(call.b(), &x, &axes)?
        }
        "slice" => {
            let (axis, step) = (call.axis("dim", &x)?, call.int("step")?);
            let (start, end) = (bound(call, "start", 0)?, bound(call, "end", i64::MAX)?);
            slice(call.b(), &x, vec![Slice { axis, start, end, step }])?
        }
        "select" => {
            let (axis, position) = (call.axis("dim", &x)?, call.extent("index")?);
            let position = from_start(call, position, &x.shape[axis])?.index();
            call.b()
                .map("", &shape, |at| x.at(&[&at[..axis], &[position], &at[axis..]].concat()))?
        }
        "slice_scatter" => slice_scatter(call, &x)?,
        "flip" => {
            let (axes, mut at) = (call.axes("dims", &x)?, Index::axes(x.rank()));
            axes.into_iter().for_each(|axis| at[axis] = x.shape[axis].index() - 1 - &at[axis]);
            call.b().map("", &x.shape, |_| x.at(&at))?
        }
        "repeat" => {
            let repeats = call.list("repeats");
            let repeats = call.scope.shape(repeats)?;
            let added = Vec::from_iter(0..(repeats.len() - x.rank()) as i64);
            let x = unsqueeze(call.b(), &x, &added)?;
            tile(call.b(), &x, &repeats)?
        }
        "diagonal" => {
            let (rows, columns) = (call.axis("dim1", &x)?, call.axis("dim2", &x)?);
            let (offset, along) = (call.int("offset")?, Index::axis(shape.len() - 1));
            let mut others = (0..).map(Index::axis);
            let index = |axis| match axis {
                _ if axis == rows => Some(&along + (-offset).max(0)),
                _ if axis == columns => Some(&along + offset.max(0)),
                _ => others.next(),
            };
            let at = Vec::from_iter((0..x.rank()).filter_map(index));
            call.b().map("", &shape, |_| x.at(&at))?
        }
        "unfold" => {
            call.skip(&["size"]);
            let (axis, step) = (call.axis("dimension", &x)?, call.int("step")?);
            call.b().map("", &shape, |at| match x.rank() {
                0 => x.first(),
                rank => x.at_except(&at[..rank], axis, &at[axis] * step + &at[rank]),
            })?
        }
        "constant_pad_nd" => {
            let (sizes, mut margins) = (call.list("pad"), vec![[0, 0].map(Extent::from); x.rank()]);
            for (own, both) in margins.iter_mut().rev().zip(call.scope.shape(sizes)?.chunks(2)) {
                own.clone_from_slice(both);
            }
            // Only a margin that is known to be positive is filled.
            for margin in margins.iter().flatten().filter(|own| own.is_dynamic()) {
                if !call.b().is_at_most(&0.into(), margin)? {
                    fixed(margin)?;
                }
            }
            let fill = call.scalar("value", x.dtype)?;
            pad(call.b(), &x, &margins, PadMode::Constant, fill)?
        }
        _ => return Ok(None),
    };
    Ok(Some(vec![result]))
}

fn bound(call: &mut Call, name: &str, default: i64) -> Result<Extent> {
    if call.has(name) { call.extent(name) } else { Ok(default.into()) }
}

fn from_start(call: &mut Call, position: Extent, size: &Extent) -> Result<Extent> {
    match call.b().is_at_most(&0.into(), &position)? {
        true => Ok(position),
        false => checked(position.checked_add(size)),
    }
}

fn slice_scatter(call: &mut Call, x: &Value) -> Result<Value> {
    call.skip(&["end"]);
    let (part, axis, step) =
        (call.operand("src", x.dtype)?, call.axis("dim", x)?, call.int("step")?);
    let length = part.shape.get(axis).ok_or_else(|| error!("the slice has no such axis"))?;
    if length.get() == 0 {
        return Ok(x.clone());
    }
    let start = bound(call, "start", 0)?;
    let start = from_start(call, start, &x.shape[axis])?;
    let offset = Index::axis(axis) - call.b().extreme(&start, &0.into(), true)?.index();
    let mut inside =
        vec![Condition(offset.clone()), Condition::less(&offset / step, length.index())];
    inside.extend((step > 1).then(|| Condition::less(&offset % step, 1)));
    call.b().pointwise("", x, |old, at| {
        Expr::when(inside, part.at_except(at, axis, &offset / step), old)
    })
}
