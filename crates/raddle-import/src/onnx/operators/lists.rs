//! Sequences of tensors, and optionals. What they hold, and where, is known when compiling. An
//! optional is the item that it holds.

use raddle_ir::{DType, Extent};
use raddle_ops::shape::resolve_axis;
use raddle_ops::{Result, Value, ensure, error, rearrange, reshape};

use crate::onnx::node::{Node, required};
use crate::onnx::scope::Item;

pub const OPERATORS: [&str; 11] = [
    "ConcatFromSequence",
    "Optional",
    "OptionalGetElement",
    "OptionalHasElement",
    "SequenceAt",
    "SequenceConstruct",
    "SequenceEmpty",
    "SequenceErase",
    "SequenceInsert",
    "SequenceLength",
    "SplitToSequence",
];
const MAX_PARTS: i64 = 1 << 16;

/// `first` is the node's first input.
pub fn convert(node: &mut Node, first: Option<&Item>) -> Result<Item> {
    let list = |all: &[Value]| Item::Sequence(all.iter().map(|value| value.id).collect());
    let result = match (&*node.proto.op_type, first) {
        ("Optional", _) => {
            node.ignore(&["type"]);
            first.cloned().unwrap_or(Item::Nothing)
        }
        ("OptionalGetElement", None | Some(Item::Nothing)) => {
            return Err(error!("it holds nothing"));
        }
        ("OptionalGetElement", Some(item)) => item.clone(),
        ("OptionalHasElement", _) => {
            let has = !matches!(first, None | Some(Item::Nothing));
            Item::Tensor(node.builder.table("", DType::Bool, &[], [has.into()])?.id)
        }
        ("SequenceEmpty", _) => {
            node.ignore(&["dtype"]);
            list(&[])
        }
        ("SequenceConstruct", _) => list(&node.all_inputs()?),
        ("SplitToSequence", _) => list(&split(node)?),
        (operator, Some(Item::Sequence(ids))) => {
            let mut all = Vec::from_iter(ids.iter().map(|&id| node.builder.value(id)));
            match operator {
                "SequenceAt" => Item::Tensor(all[position(node, 1, all.len(), 0)?].id),
                "SequenceErase" => {
                    all.remove(position(node, 1, all.len(), 0)?);
                    list(&all)
                }
                "SequenceInsert" => {
                    let new =
                        all.first().map_or(node.input(1), |own| node.input_of(1, own.dtype))?;
                    all.insert(position(node, 2, all.len(), 1)?, new);
                    list(&all)
                }
                "SequenceLength" => {
                    Item::Tensor(node.builder.table("", DType::I64, &[], [all.len() as f64])?.id)
                }
                _ => Item::Tensor(concat(node, all)?.id),
            }
        }
        _ => return Err(error!("its first input must be a sequence")),
    };
    node.check_all_consulted().map(|()| result)
}

/// The default is the last. With a `spare` of 1, that is the one after the end.
fn position(node: &mut Node, input: usize, length: usize, spare: i64) -> Result<usize> {
    let length = length as i64;
    let given = node.integer(input)?.unwrap_or(length - 1 + spare);
    ensure!(
        (-length..length + spare).contains(&given),
        "a sequence of {length} has no position {given}"
    );
    Ok(if given < 0 { given + length } else { given } as usize)
}

fn concat(node: &mut Node, mut all: Vec<Value>) -> Result<Value> {
    let axis = required("axis", node.int("axis")?)?;
    ensure!(!all.is_empty(), "the sequence is empty");
    if node.flag("new_axis", false)? {
        all = all
            .iter()
            .map(|x| reshape::unsqueeze(node.builder, x, &[axis]))
            .collect::<Result<_>>()?;
    }
    rearrange::concat(node.builder, "", &all, resolve_axis(axis, all[0].rank())?)
}

fn split(node: &mut Node) -> Result<Vec<Value>> {
    let (x, given) = (node.input(0)?, node.optional(1));
    let (axis, keeps_axis) = (node.axis(&x, 0)?, node.flag("keepdims", true)? || given.is_some());
    let total = x.fixed_size(axis)?;
    let sizes = match given {
        Some(own) if own.rank() > 0 => node.extents(1)?,
        _ => {
            let size = node.integer(1)?.unwrap_or(1);
            ensure!(
                size > 0 && total / size <= MAX_PARTS,
                "{total} cannot be split into parts of {size}"
            );
            (0..total)
                .step_by(size as usize)
                .map(|start| Extent::from(size.min(total - start)))
                .collect()
        }
    };
    let parts = rearrange::split(node.builder, &x, axis, sizes.len(), sizes)?;
    let finish = |part: Value| {
        if keeps_axis { Ok(part) } else { reshape::squeeze(node.builder, &part, &[axis]) }
    };
    parts.into_iter().map(finish).collect()
}
