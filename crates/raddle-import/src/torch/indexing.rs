//! Operators that read or write at positions from another tensor. Only `index` and `index_put` count
//! a negative one from the end: for the others it fails the run.

use raddle_ir::{DType, Extent, Index, Reducer, Subscript};
use raddle_ops::gather::{gather, gather_elements};
use raddle_ops::rearrange::{concat, expand};
use raddle_ops::reshape::{reshaped, transpose, unsqueeze};
use raddle_ops::scatter::{scatter_elements, scatter_slices};
use raddle_ops::shape::broadcast_shape;
use raddle_ops::{Result, Value, ensure, error};

use super::Argument;
use super::call::{Call, Lowered, working};

pub fn lower(call: &mut Call) -> Lowered {
    let result = match call.operator() {
        "embedding" => {
            call.skip(&["padding_idx", "scale_grad_by_freq", "sparse"]);
            let table = call.tensor("weight")?;
            let rows = positions(call, "indices", &table.shape[0])?;
            gather(call.b(), &table, &rows, 0)?
        }
        "index_select" | "gather" => {
            call.skip(&["sparse_grad"]);
            let x = call.tensor(0)?;
            let (x, axis) = (with_an_axis(call, x.clone())?, call.axis("dim", &x)?);
            let chosen = positions(call, "index", &x.shape[axis])?;
            let chosen = with_an_axis(call, chosen)?;
            let read = if call.operator() == "gather" { gather_elements } else { gather };
            let result = read(call.b(), &x, &chosen, axis)?;
            without_added_axis(call, result)?
        }
        "scatter" | "scatter_add" | "scatter_reduce" => scatter(call)?,
        "index" => index(call)?,
        "index_put" => index_put(call)?,
        _ => return Ok(None),
    };
    Ok(Some(vec![result]))
}

/// A tensor of no axes, as a vector.
pub fn with_an_axis(call: &mut Call, x: Value) -> Result<Value> {
    if x.rank() == 0 { unsqueeze(call.b(), &x, &[0]) } else { Ok(x) }
}

pub fn without_added_axis(call: &mut Call, x: Value) -> Result<Value> {
    if call.shape.is_empty() { reshaped(call.b(), "", &x, &[]) } else { Ok(x) }
}

fn positions(call: &mut Call, name: &str, size: &Extent) -> Result<Value> {
    let given = call.operand(name, DType::I64)?;
    call.b().pointwise("positions", &given, |own, _| own.within(size.index() - 1))
}

fn scatter(call: &mut Call) -> Result<Value> {
    let reducer = match call.text("reduce") {
        None => (call.operator() == "scatter_add").then_some(Reducer::Sum),
        Some("add" | "sum") => Some(Reducer::Sum),
        Some("multiply" | "prod") => Some(Reducer::Prod),
        Some("amax") => Some(Reducer::Maximum),
        Some("amin") => Some(Reducer::Minimum),
        Some(other) => return Err(error!(Unsupported, "the reduction `{other}` is not supported")),
    };
    let dtype = if reducer.is_some() { working(call.dtype) } else { call.dtype };
    let x = call.operand(0, dtype)?;
    let (mut x, axis) = (with_an_axis(call, x.clone())?, call.axis("dim", &x)?);
    let chosen = positions(call, "index", &x.shape[axis])?;
    let chosen = with_an_axis(call, chosen)?;
    // The source may be a number, or larger than the positions.
    let source = call.operand(3, dtype)?;
    let updates = call
        .b()
        .map("updates", &chosen.shape, |at| source.at(&at[..source.rank().min(at.len())]))?;
    if let Some(reducer) = reducer.filter(|_| *call.get("include_self") == Argument::Int(0)) {
        let neutral = call.b().fill("neutral", &chosen.shape, reducer.identity(dtype))?;
        x = scatter_elements(call.b(), &x, [&chosen, &neutral], axis, None)?;
    }
    let result = scatter_elements(call.b(), &x, [&chosen, &updates], axis, reducer)?;
    without_added_axis(call, result)
}

/// NumPy's advanced indices.
struct Selection {
    /// Each axis that has a tensor of positions, and that.
    chosen: Vec<(usize, Value)>,
    /// The axes that are taken whole.
    others: Vec<usize>,
    /// What the tensors broadcast to.
    shape: Vec<Extent>,
    /// How many of the other axes come before those in the result.
    leading: usize,
}

impl Selection {
    fn read(call: &mut Call, x: &Value) -> Result<Selection> {
        let given = call.list("indices").iter().enumerate().filter(|own| *own.1 != Argument::None);
        let chosen = given.map(|(axis, own)| Ok((axis, call.tensor_of(own)?)));
        let chosen = chosen.collect::<Result<Vec<_>>>()?;
        let are_positions = !chosen.is_empty() && chosen.iter().all(|own| own.1.dtype.is_signed());
        ensure!(are_positions, Unsupported, "a mask is not supported here");
        let shape = broadcast_shape(chosen.iter().map(|own| &own.1.shape[..]))?;
        let others = (0..x.rank()).filter(|&axis| chosen.iter().all(|own| own.0 != axis)).collect();
        let are_together = chosen.windows(2).all(|pair| pair[0].0 + 1 == pair[1].0);
        Ok(Selection { leading: if are_together { chosen[0].0 } else { 0 }, chosen, others, shape })
    }

    /// The shape of the selected elements.
    fn result_shape(&self, x: &Value) -> Vec<Extent> {
        let mut shape = Vec::from_iter(self.others.iter().map(|&axis| x.shape[axis].clone()));
        shape.splice(self.leading..self.leading, self.shape.clone());
        shape
    }
}

fn index(call: &mut Call) -> Result<Value> {
    let x = call.tensor(0)?;
    let selection = Selection::read(call, &x)?;
    let Selection { chosen, others, shape, leading } = &selection;
    if let [(axis, positions)] = &chosen[..] {
        return gather(call.b(), &x, positions, *axis);
    }
    call.b().map("", &selection.result_shape(&x), |at| {
        let mut whole = at.to_vec();
        let among = Vec::from_iter(whole.drain(*leading..leading + shape.len()));
        let mut subscripts = vec![Subscript::from(Index::from(0)); x.rank()];
        others.iter().zip(whole).for_each(|(&axis, own)| subscripts[axis] = own.into());
        for (axis, positions) in chosen {
            subscripts[*axis] = positions.broadcast(shape, &among).looked_up();
        }
        x.lookup(subscripts)
    })
}

fn index_put(call: &mut Call) -> Result<Value> {
    let reducer = call.flag("accumulate").then_some(Reducer::Sum);
    let dtype = if reducer.is_some() { working(call.dtype) } else { call.dtype };
    let (x, values) = (call.operand(0, dtype)?, call.operand("values", dtype)?);
    if let [only] = call.list("indices")
        && let Some(mask) = call.tensor_of(only).ok().filter(|own| own.dtype == DType::Bool)
        && reducer.is_none()
        && values.shape.iter().all(|own| own.equals(&1.into()))
    {
        return call
            .b()
            .pointwise("", &x, |old, at| mask.at(&at[..mask.rank()]).pick(values.first(), old));
    }
    let (selection, b) = (Selection::read(call, &x)?, call.b());
    let Selection { chosen, others, shape, leading } = &selection;
    let column = |(_, own): &(usize, Value)| {
        let at = Index::axes(shape.len());
        let body = own.broadcast(shape, &at).cast(DType::I64);
        b.map("column", &[&shape[..], &[1.into()]].concat(), |_| body)
    };
    let columns = chosen.iter().map(column).collect::<Result<Vec<_>>>()?;
    let positions = concat(b, "positions", &columns, shape.len())?;
    // The chosen axes come first in what is scattered.
    let (updates, end) = (expand(b, &values, &selection.result_shape(&x))?, leading + shape.len());
    let order = (*leading..end).chain(0..*leading).chain(end..updates.rank());
    let updates = transpose(b, &updates, &Vec::from_iter(order))?;
    let order = Vec::from_iter(chosen.iter().map(|own| own.0).chain(others.iter().copied()));
    let moved = transpose(b, &x, &order)?;
    let result = scatter_slices(b, &moved, [&positions, &updates], reducer)?;
    b.map("", &x.shape, |_| result.at(&Vec::from_iter(order.into_iter().map(Index::axis))))
}
