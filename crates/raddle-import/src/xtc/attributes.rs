//! Reads an operator's attributes, in each of the forms that XTC takes.

use raddle_ir::limits::MAX_AXES;
use raddle_ir::{DType, Scalar, Tensor};

use super::operators::{Borders, Operator, dtype_name};
use super::yaml::{Node, Read, Value};

/// `name` is one of the operators, and `x` its first argument. `op` may leave out its `attrs`.
pub fn operator(name: &str, op: &Node, x: &Tensor) -> Read<Operator> {
    let attributes = op.get("attrs")?;
    let keys: &[_] = match name {
        "conv2d" => &["stride"],
        "relu" => &["threshold"],
        "pad2d" => &["padding", "constant_value", "axes"],
        "pad" => &["padding", "constant_value"],
        "unpad" => &["padding"],
        "transpose" => &["axes"],
        "reshape" => &["shape"],
        _ => &[],
    };
    attributes.map_or(Ok(()), |all| all.allow_only(keys))?;
    let get = |key| attributes.map_or(Ok(None), |all| all.get(key));
    let padding = || get("padding")?.ok_or_else(|| op.error("the attribute `padding` is missing"));
    let scalar = |key| match get(key)? {
        Some(node) => scalar(node, x.dtype),
        None => Ok(Scalar::Int(0).fitted(x.dtype)),
    };
    Ok(match name {
        "conv2d" => {
            let stride = get("stride")?.map(|node| pair(node, 1));
            Operator::Conv2d { stride: stride.transpose()?.unwrap_or([1, 1]) }
        }
        "relu" => Operator::Relu { threshold: scalar("threshold")? },
        "pad2d" => {
            let borders = image_borders(padding()?, get("axes")?, x.rank())?;
            Operator::Pad { borders, value: scalar("constant_value")?, is_2d: true }
        }
        "pad" => {
            let borders = borders(padding()?, x.rank())?;
            Operator::Pad { borders, value: scalar("constant_value")?, is_2d: false }
        }
        "unpad" => Operator::Unpad { borders: borders(padding()?, x.rank())? },
        "transpose" => Operator::Transpose { axes: permutation(get("axes")?, x.rank())? },
        "reshape" => match get("shape")? {
            Some(node) => Operator::Reshape { shape: new_shape(node, x.elements())? },
            None => Operator::Reshape { shape: vec![x.elements()] },
        },
        _ => Operator::Matmul,
    })
}

fn scalar(node: &Node, dtype: DType) -> Read<Scalar> {
    let text = node.text()?.to_lowercase().replace(".inf", "inf").replace(".nan", "nan");
    let float = text.parse::<f64>().ok();
    let value = if dtype.is_float() {
        float.filter(|&x| !x.is_finite() || dtype.round(x).is_finite()).map(Scalar::Float)
    } else {
        let whole = text.parse().ok().or(float.filter(|x| x.fract() == 0.0).map(|x| x as i128));
        let range = dtype.lowest().as_i64().into()..=i128::from(dtype.highest().as_i64() as u64);
        whole.filter(|n| range.contains(n)).map(|n| Scalar::Int(n as i64))
    };
    let error = || node.expected(&format!("a value of {}", dtype_name(dtype)));
    value.map(|value| value.fitted(dtype)).ok_or_else(error)
}

/// Two numbers, or one for both.
fn pair(node: &Node, least: i64) -> Read<[i64; 2]> {
    match node.list() {
        Err(_) => Ok([node.integer(least)?; 2]),
        Ok([both]) => Ok([both.integer(least)?; 2]),
        Ok([first, second]) => Ok([first.integer(least)?, second.integer(least)?]),
        Ok(_) => Err(node.expected("one number or two")),
    }
}

/// Axes of a tensor of `rank`, with none repeated. Negative ones count from the end.
fn distinct_axes<'a>(nodes: impl IntoIterator<Item = &'a Node>, rank: usize) -> Read<Vec<usize>> {
    let (mut axes, rank) = (Vec::new(), rank as i64);
    for node in nodes {
        let axis = node.integer(-rank).ok().filter(|&axis| axis < rank);
        let axis =
            axis.ok_or_else(|| node.expected(&format!("an axis of a tensor of rank {rank}")))?;
        let axis = axis.rem_euclid(rank) as usize;
        if axes.contains(&axis) {
            return Err(node.error(format!("axis {axis} is listed twice")));
        }
        axes.push(axis);
    }
    Ok(axes)
}

fn is_numbers(items: &[Node]) -> bool {
    items.iter().all(|item| item.text().is_ok())
}

fn borders(padding: &Node, rank: usize) -> Read<Borders> {
    let mut borders = vec![[0, 0]; rank];
    match &padding.value {
        Value::Map(entries) => {
            let axes = distinct_axes(entries.iter().map(|entry| &entry.0), rank)?;
            for (axis, (_, border)) in axes.into_iter().zip(entries.iter()) {
                borders[axis] = pair(border, 0)?;
            }
        }
        Value::List(items) if items.len() != 2 || !is_numbers(items) => {
            let error = || padding.expected(&format!("borders for at most {rank} axes"));
            let first = rank.checked_sub(items.len()).ok_or_else(error)?;
            for (border, item) in borders[first..].iter_mut().zip(items.iter()) {
                *border = pair(item, 0)?;
            }
        }
        _ => borders.fill(pair(padding, 0)?),
    }
    Ok(borders)
}

fn image_borders(padding: &Node, axes: Option<&Node>, rank: usize) -> Read<Borders> {
    let sides = match &padding.value {
        Value::Map(_) => return borders(padding, rank),
        Value::List(items) => match &items[..] {
            [rows, columns] if !is_numbers(items) => [pair(rows, 0)?, pair(columns, 0)?],
            [top, bottom, left, right] => {
                [[top.integer(0)?, bottom.integer(0)?], [left.integer(0)?, right.integer(0)?]]
            }
            _ => [pair(padding, 0)?; 2],
        },
        Value::Text(_) => [pair(padding, 0)?; 2],
    };
    let axes = match axes {
        Some(node) if node.list()?.len() != 2 => return Err(node.expected("two axes")),
        Some(node) => distinct_axes(node.list()?, rank)?,
        None if rank >= 3 => vec![rank - 3, rank - 2],
        None => {
            return Err(padding.error(format!("`pad2d` needs `axes` for a tensor of rank {rank}")));
        }
    };
    let mut borders = vec![[0, 0]; rank];
    axes.into_iter().zip(sides).for_each(|(axis, side)| borders[axis] = side);
    Ok(borders)
}

fn permutation(axes: Option<&Node>, rank: usize) -> Read<Vec<usize>> {
    match axes {
        Some(node) if node.list()?.len() == rank => distinct_axes(node.list()?, rank),
        Some(node) if !node.list()?.is_empty() => Err(node.expected(&format!("{rank} axes"))),
        _ => Ok((0..rank).rev().collect()),
    }
}

fn new_shape(node: &Node, elements: i64) -> Read<Vec<i64>> {
    let mut shape = node.integers(-1)?;
    if shape.len() > MAX_AXES {
        return Err(node.expected(&format!("at most {MAX_AXES} sizes")));
    }
    let error = node.error(format!("{elements} elements cannot take the shape {shape:?}"));
    let count = |shape: &[i64]| shape.iter().fold(1i64, |count, n| count.saturating_mul(n.abs()));
    if let Some(open) = shape.iter().position(|&size| size == -1) {
        shape[open] = elements / count(&shape).max(1);
    }
    let fits = shape.iter().all(|&size| size > 0) && count(&shape) == elements;
    if fits { Ok(shape) } else { Err(error) }
}
