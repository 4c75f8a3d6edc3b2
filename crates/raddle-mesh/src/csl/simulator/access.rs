//! Finds what a name, a field, an index or a tensor access refers to.

use std::rc::Rc;

use super::dsd::{self, Affine, Dsd, Loop, MAX_LOOPS};
use super::element::{Element, Slot};
use super::eval::{Flow, Frame, Pending};
use super::memory::{Buffer, Pointer};
use super::routes::Direction;
use super::value::{Type, Value};
use crate::csl::error::{refuse, refuse_if};
use crate::csl::syntax::{Kind, Name, Node};

impl Element {
    pub fn slot<'a>(&'a self, node: &'a Node, frame: &'a mut Frame) -> Pending<'a, Slot> {
        Box::pin(async move {
            Ok(match &node.kind {
                Kind::Name(name) => match frame.locals.iter().rfind(|(local, _)| local == name) {
                    Some((_, slot)) => slot.clone(),
                    None => match self.global(frame.module, name, frame.depth).await? {
                        Some(slot) => slot,
                        None => Slot::Constant(predefined(name)?),
                    },
                },
                Kind::Field(owner, name) => match self.eval(owner, frame).await? {
                    Value::Library(library) => {
                        Slot::Constant(Value::LibraryFunction(library, name.clone()))
                    }
                    Value::Module(module) => match self.global(module, name, frame.depth).await? {
                        Some(slot) => slot,
                        None => refuse!("this module has no `{name}`"),
                    },
                    other => Slot::Constant(other.fields()?.need(name)?.clone()),
                },
                Kind::Dereference(pointer) => {
                    Slot::Number(self.eval(pointer, frame).await?.pointer()?.clone())
                }
                Kind::Index(array, indices) => {
                    let array = self.eval(array, frame).await?;
                    match (&array, &self.eval_all(indices, frame).await?[..]) {
                        (Value::Struct(_), [index]) => match item(&array, index.integer()?)? {
                            Some(value) => Slot::Constant(value),
                            None => refuse!("index {} is out of bounds", index.integer()?),
                        },
                        (_, indices) => {
                            let (base, Affine([offset, ..])) = address(&array, indices, true)?;
                            Slot::Number(base.moved(offset))
                        }
                    }
                }
                _ => Slot::Constant(self.eval(node, frame).await?),
            })
        })
    }

    pub async fn tensor_access(
        &self,
        names: &[Name],
        extents: &[Node],
        access: &Node,
        frame: &mut Frame,
    ) -> Flow<Value> {
        let Kind::Index(array, indices) = &access.kind else {
            refuse!("a tensor access must index an array")
        };
        refuse_if!(
            names.len() != extents.len() || !(1..=MAX_LOOPS).contains(&names.len()),
            "a tensor access has 1 to {MAX_LOOPS} induction variables, and an extent for each"
        );
        let extents = self.eval_all(extents, frame).await?;
        let array = self.eval(array, frame).await?;
        let outer = frame.locals.len();
        let variables =
            (1..).map(|position| Slot::Constant(Value::Affine(Affine::term(position, 1).into())));
        frame.locals.extend(names.iter().cloned().zip(variables));
        let indices = self.eval_all(indices, frame).await;
        frame.locals.truncate(outer);
        let (base, Affine([offset, strides @ ..])) = address(&array, &indices?, false)?;
        let mut loops = Vec::new();
        for (extent, stride) in extents.iter().zip(strides) {
            refuse_if!(i16::try_from(stride).is_err(), "a DSD cannot hold the stride {stride}");
            loops.push(Loop { extent: dsd::extent(extent)?, stride });
        }
        Ok(Value::Dsd(Rc::new(Dsd::Memory { base: base.moved(offset), loops, is_4d: true })))
    }
}

pub fn item(sequence: &Value, index: i64) -> Flow<Option<Value>> {
    Ok(match sequence {
        Value::Range(scalar, [start, stop, step]) => {
            let value = start + index * step;
            ((stop - value).signum() == step.signum())
                .then_some(Value::Integer(value, Some(*scalar)))
        }
        Value::Array(buffer) => {
            buffer.words.get(index as usize).map(|word| buffer.scalar.decode(word.get()))
        }
        Value::Struct(fields) => fields.0.get(index as usize).map(|(_, value)| value.clone()),
        _ => sequence.mismatch("a range or an array")?,
    })
}

/// Flattens the indices of an array or a pointer. A single item has each index checked against its dimension.
fn address(array: &Value, indices: &[Value], is_single: bool) -> Flow<(Pointer, Affine)> {
    let base = array.start()?;
    if let (Value::Pointer(_), [index]) = (array, indices) {
        return Ok((base, Affine::of(index)?));
    }
    let Buffer { name, shape, .. } = &*base.buffer;
    let differs = indices.len() != shape.len();
    refuse_if!(differs, "`{name}` takes {} indices, not {}", shape.len(), indices.len());
    let mut flat = Affine::default();
    for (index, size) in indices.iter().zip(shape) {
        if is_single {
            let (index, all) = (index.integer()?, 0..*size as i64);
            refuse_if!(
                !all.contains(&index),
                "index {index} is outside `{name}`, which has {size} in that dimension"
            );
        }
        flat =
            flat.combine("*", Affine::term(0, *size as i64))?.combine("+", Affine::of(index)?)?;
    }
    Ok((base, flat))
}

fn predefined(name: &str) -> Flow<Value> {
    Ok(match name {
        _ if let Some(ty) = Type::named(name) => Value::Type(ty),
        _ if let Some(direction) = Direction::named(name) => Value::Direction(direction),
        "true" | "false" => Value::Bool(name == "true"),
        "f16" | "cb16" | "bf16" | "i64" | "u64" | "control_task_id" => {
            refuse!("the type {name} is not modelled")
        }
        _ => refuse!("`{name}` is not declared, or not modelled"),
    })
}
