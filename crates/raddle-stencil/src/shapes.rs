//! Gives each temp the box that is needed of it, in one walk backwards, and checks that every
//! access and every store stays inside its field.

use crate::Result;
use crate::syntax::{Op, Program, Region, Value, Values};
use crate::types::{Bounds, Type, contains, extents, show_bounds};

pub fn infer(program: &mut Program) -> Result<()> {
    region(&mut program.function.regions[0], &mut program.values)?;
    // An operand may have grown since its apply was passed.
    for op in program.function.all().into_iter().filter(|op| op.name == "stencil.apply") {
        for (&outer, &inner) in op.operands.iter().zip(&op.regions[0].arguments) {
            program.values[inner] = program.values[outer].clone();
        }
    }
    Ok(())
}

/// Drops what makes temps that nothing needs, and whose bounds so stay unknown.
fn region(body: &mut Region, values: &mut Values) -> Result<()> {
    let mut kept = Vec::new();
    while let Some(mut op) = body.ops.pop() {
        let is_unknown =
            |&value: &Value| matches!(&values[value], Type::Temp(grid) if grid.bounds.is_none());
        let is_temp = |&value: &Value| matches!(values[value], Type::Temp(_));
        if op.name.starts_with("scf.") && op.operands.iter().chain(&op.results).any(is_temp) {
            return op.refuse("carries a temp", "store it in a field, and carry that");
        }
        let is_unneeded = !op.results.is_empty() && op.results.iter().all(is_unknown);
        if op.name.starts_with("stencil.") && is_unneeded {
            continue;
        }
        match &*op.name {
            "stencil.apply" => apply(&op, values)?,
            "stencil.store" => {
                need(&op, op.operands[0], op.bounds()?, values)?;
                need(&op, op.operands[1], op.bounds()?, values)?;
            }
            "stencil.load" | "stencil.buffer" | "dmp.swap" => {
                let bounds = op.results.first().and_then(|&own| values[own].bounds().cloned());
                bounds.map_or(Ok(()), |bounds| need(&op, op.operands[0], &bounds, values))?;
            }
            "stencil.combine" => combine(&op, values)?,
            _ => op.regions.iter_mut().try_for_each(|inner| region(inner, values))?,
        }
        kept.push(op);
    }
    kept.reverse();
    body.ops = kept;
    Ok(())
}

fn hull(a: Bounds, b: &Bounds) -> Bounds {
    a.iter().zip(b).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))).collect()
}

/// A temp grows to hold `wanted`, and a field must hold it already.
fn need(op: &Op, value: Value, wanted: &Bounds, values: &mut Values) -> Result<()> {
    let name = values.name(value).to_owned();
    if let Type::Temp(grid) = &mut values[value] {
        grid.bounds = Some(grid.bounds.take().map_or(wanted.clone(), |known| hull(known, wanted)));
        return Ok(());
    }
    let Some(bounds) = values[value].bounds() else {
        let fault = format!("uses `%{name}`, whose bounds are unknown");
        return op.refuse(fault, "give it bounds with `stencil.cast`");
    };
    if contains(bounds, wanted) {
        return Ok(());
    }
    let (wanted, bounds) = (show_bounds(wanted), show_bounds(bounds));
    let fault = format!("needs {wanted} of `%{name}`, which has only {bounds}");
    op.refuse(fault, "widen the field's halo, or shrink the box that is stored")
}

/// The points at which an apply runs, once shapes are inferred.
pub fn domain(op: &Op, values: &Values) -> Result<Bounds> {
    let known = op.results.iter().filter_map(|&result| values[result].bounds().cloned());
    known.reduce(|a, b| hull(a, &b)).map_or_else(|| op.bounds().cloned(), Ok)
}

fn apply(op: &Op, values: &mut Values) -> Result<()> {
    let (mut points, (inputs, destinations)) = (domain(op, values)?, op.inputs_and_destinations());
    for &value in op.results.iter().chain(destinations) {
        need(op, value, &points, values)?;
    }
    let unroll = op.unroll(points.len());
    if extents(&points).iter().zip(&unroll).any(|(extent, count)| extent % count != 0) {
        let points = show_bounds(&points);
        let fault = format!("is unrolled by {unroll:?}, which does not divide {points}");
        return op.refuse(fault, "remove the `unroll`");
    }
    points.iter_mut().zip(unroll).for_each(|(range, count)| range.1 -= count - 1);
    let body = &op.regions[0];
    for inner in body.all().into_iter().filter(|inner| inner.name.ends_with("access")) {
        let around = |axis: usize, low, high| (points[axis].0 + low, points[axis].1 + high);
        let wanted = if inner.name == "stencil.access" {
            inner.offsets()?.into_iter().map(|(axis, n)| around(axis, n, n)).collect()
        } else {
            let reach = inner.integers("lb")?.iter().zip(inner.integers("ub")?);
            reach.enumerate().map(|(axis, (&low, &high))| around(axis, low, high)).collect()
        };
        let Some(position) = body.arguments.iter().position(|&each| each == inner.operands[0])
        else {
            return inner.refuse("reads no argument of its apply", "pass the temp as an operand");
        };
        need(inner, inputs[position], &wanted, values)?;
    }
    // One that is never read needs some box, so that what makes it is kept.
    for &input in inputs {
        if let Type::Temp(grid) = &values[input]
            && grid.bounds.is_none()
        {
            need(op, input, &points[..grid.rank.min(points.len())].to_vec(), values)?;
        }
    }
    Ok(())
}

fn combine(op: &Op, values: &mut Values) -> Result<()> {
    let [lower, upper, only_lower, only_upper] = op.sides()?;
    let (axis, at) = (op.integer("dim")? as usize, op.integer("index")?);
    let below = lower.iter().chain(only_lower).zip(&op.results).map(|pair| (pair, (i64::MIN, at)));
    let shared =
        op.results[..upper.len()].iter().chain(&op.results[op.results.len() - only_upper.len()..]);
    let above = upper.iter().chain(only_upper).zip(shared).map(|pair| (pair, (at, i64::MAX)));
    for ((&operand, &result), (first, end)) in below.chain(above) {
        let Some(mut wanted) = values[result].bounds().cloned() else { continue };
        wanted[axis] = (wanted[axis].0.max(first), wanted[axis].1.min(end));
        if wanted[axis].0 < wanted[axis].1 {
            need(op, operand, &wanted, values)?;
        }
    }
    Ok(())
}
