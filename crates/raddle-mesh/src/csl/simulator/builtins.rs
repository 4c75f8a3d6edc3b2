//! The `@` functions.

use std::future::poll_fn;
use std::ops::Range;
use std::task::Poll;

use super::arch::{Arch, COLORS};
use super::arithmetic::convert;
use super::core::Side;
use super::dsd::{self, Dsd};
use super::element::{Element, Slot, beside};
use super::eval::Flow;
use super::memory::{Buffer, Pointer};
use super::routes::Route;
use super::value::{Fields, Scalar, Type, Value};
use super::vector::{Operation, formula};
use crate::csl::error::{Place, Result, refuse, refuse_if};
use crate::csl::syntax::{Kind, Node};

/// An array filled with one value, or with zeros.
pub fn array(ty: &Type, fill: Option<&Value>) -> Result<Value> {
    let Type::Array(shape, item) = ty else {
        refuse!("expected an array type, found {}", ty.name())
    };
    let Type::Scalar(scalar) = **item else {
        refuse!("arrays of {} are not modelled", item.name())
    };
    let word = fill.map_or(Ok(0), |value| scalar.encode(value))?;
    Ok(Value::Array(Buffer::filled("array".into(), scalar, shape, word)?))
}

impl Element {
    pub async fn builtin(
        &self,
        name: &str,
        arguments: &[Value],
        place: &Place,
        depth: usize,
    ) -> Flow<Value> {
        if let Some(formula) = formula(name) {
            refuse_if!(self.is_loading.get(), "@{name} cannot run at compile time");
            let operation = Operation::new(&self.core.borrow(), name, formula, arguments, place)?;
            self.perform(operation).await?;
            return Ok(Value::Void);
        }
        match (name, arguments) {
            ("import_module", [path, params @ ..]) if params.len() < 2 => {
                self.check_loading(name)?;
                let path = path.text()?;
                let params = Fields::optional(params)?;
                if path.starts_with('<') {
                    return Ok(self.import_library(path, &params)?);
                }
                // An import takes more of the host's stack than an expression does.
                self.import(&beside(place, path), params, depth + 4).await
            }
            ("map", [function, operands @ ..]) => self.map(function, operands, depth).await,
            _ if self.configure(name, arguments, place)? => Ok(Value::Void),
            _ => Ok(pure(self.shared.options.arch, name, arguments)?),
        }
    }

    async fn perform(&self, mut operation: Operation) -> Result<()> {
        self.shared.spend(operation.length)?;
        if operation.channels().next().is_none() {
            return operation.advance(&mut self.core.borrow_mut());
        }
        let is_async = operation.microthread.is_some();
        self.core.borrow_mut().start(operation)?;
        let is_waiting = || {
            !is_async && self.core.borrow().operations.iter().any(|each| each.microthread.is_none())
        };
        poll_fn(|_| if is_waiting() { Poll::Pending } else { Poll::Ready(Ok(())) }).await
    }

    async fn map(&self, function: &Value, operands: &[Value], depth: usize) -> Flow<Value> {
        let item = |operand: &Value, position| -> Result<Pointer> {
            match Dsd::of(operand)? {
                Dsd::Memory { base, loops, .. } => Ok(base.moved(dsd::offset(loops, position))),
                _ => refuse!("@map over a fabric DSD is not modelled"),
            }
        };
        let has_result = !matches!(function, Value::Function(function, _) if function.parameters.len() == operands.len());
        let (sources, destination) =
            operands.split_at(operands.len().saturating_sub(has_result.into()));
        for position in 0..dsd::common_length(operands)? {
            self.shared.spend(1)?;
            let arguments = sources.iter().map(|source| match source {
                Value::Dsd(_) => item(source, position)?.load(),
                _ => Ok(source.clone()),
            });
            let result = self.call(function, arguments.collect::<Result<_>>()?, depth).await?;
            match destination {
                [Value::Pointer(pointer)] => pointer.store(&result)?,
                [dsd] => item(dsd, position)?.store(&result)?,
                _ => {}
            }
        }
        Ok(Value::Void)
    }

    fn check_loading(&self, builtin: &str) -> Result<()> {
        refuse_if!(
            !self.is_loading.get(),
            "@{builtin} at run time is not modelled; move it to a comptime block"
        );
        Ok(())
    }

    pub fn export(&self, symbol: &Node, slot: Slot, rest: &[Value]) -> Result<Value> {
        self.check_loading("export_symbol")?;
        let name = match (&symbol.kind, rest) {
            (Kind::Name(name), []) => name,
            (_, [name]) => name.text()?,
            _ => refuse!("@export_symbol takes a symbol and, optionally, a name"),
        };
        refuse_if!(
            self.exports.borrow_mut().insert(name.clone(), (slot, symbol.place.clone())).is_some(),
            "`{name}` is already exported"
        );
        Ok(Value::Void)
    }

    /// The builtins that set up the layout or the hardware. Says whether `name` is one.
    fn configure(&self, name: &str, arguments: &[Value], place: &Place) -> Result<bool> {
        let mut core = self.core.borrow_mut();
        match (name, arguments) {
            ("set_rectangle" | "set_tile_code" | "set_color_config" | "export_name", _) => {
                refuse_if!(self.position.is_some(), "@{name} belongs in the layout");
                self.layout.borrow_mut().builtin(core.arch, name, arguments, place)?;
                return Ok(true);
            }
            ("activate", [task]) => core.tasks[task.id("local_task_id")?].active = true,
            ("block" | "unblock", [task]) => {
                let id = core.task_id(task)?;
                core.tasks[id].blocked = name == "block";
            }
            ("bind_local_task", [task, id]) => {
                core.bind_task(task, id.id("local_task_id")?, false)?
            }
            ("bind_data_task", [task, id]) => core.bind_task(task, id.id("data_task_id")?, true)?,
            ("set_local_color_config", [color, config]) => {
                Route::add(&mut core.routes, color, config)?
            }
            ("initialize_queue", [queue, config]) => {
                let (side, id) = match queue {
                    Value::Id("output_queue", id) => (Side::Output, *id),
                    _ => (Side::Input, queue.id("input_queue")?),
                };
                if let Some(color) = config.fields()?.only(&["color"])?.get("color") {
                    let is_bound = core.queues(side)[id].color.is_some();
                    refuse_if!(is_bound, "{} queue {id} is already bound to a colour", side.name());
                    core.bind_queue(side, id, color.id("color")?)?;
                }
            }
            _ => return Ok(false),
        }
        self.coordinates()?;
        if !matches!(name, "activate" | "block" | "unblock") {
            self.check_loading(name)?;
        }
        Ok(true)
    }
}

/// The builtins that only compute a value.
fn pure(arch: Arch, name: &str, arguments: &[Value]) -> Result<Value> {
    let id = |kind, number: &Value, all: Range<usize>| -> Result<Value> {
        let (number, first, last) = (number.size()?, all.start, all.end - 1);
        if !all.contains(&number) {
            refuse!("{} has no {kind} {number}; they run from {first} to {last}", arch.name());
        }
        Ok(Value::Id(kind, number))
    };
    let (inputs, outputs) = (arch.input_depths().len(), arch.output_depths().len());
    Ok(match (name, arguments) {
        ("as", [ty, value]) => convert(ty.as_type()?, value)?,
        ("bitcast", [ty, value]) => match (ty.as_type()?, value.ty()) {
            (Type::Scalar(to), Type::Scalar(from)) if to.bytes() == from.bytes() => {
                to.decode(from.encode(value)?)
            }
            (to, from) => refuse!("@bitcast from {} to {} is not modelled", from.name(), to.name()),
        },
        ("ptrcast", [ty, pointer @ Value::Pointer(_)]) => ty.as_type()?.coerce(pointer.clone())?,
        ("type_of", [value]) => Value::Type(value.ty()),
        ("zeros", [ty]) => array(ty.as_type()?, None)?,
        ("constants", [ty, value]) => array(ty.as_type()?, Some(value))?,
        ("range", [Value::Type(Type::Scalar(scalar)), bounds @ ..]) if *scalar != Scalar::F32 => {
            let bounds = bounds.iter().map(|bound| scalar.encode(bound).and(bound.integer()));
            match bounds.collect::<Result<Vec<_>>>()?[..] {
                [stop] => Value::Range(*scalar, [0, stop, 1]),
                [start, stop, step] if step != 0 => Value::Range(*scalar, [start, stop, step]),
                _ => refuse!("@range takes a stop, or a start, a stop and a step other than 0"),
            }
        }
        ("is_arch", [asked]) => Value::Bool(**asked.text()? == *arch.name()),
        ("assert" | "comptime_assert", [condition, message @ ..]) => {
            match (condition.truth()?, message) {
                (true, _) => Value::Void,
                (false, [message]) => refuse!("@{name} failed: {}", message.text()?),
                (false, _) => refuse!("@{name} failed"),
            }
        }
        ("concat_structs", [first, second]) => Value::Struct(Fields::checked(
            [&first.fields()?.0[..], &second.fields()?.0[..]].concat(),
        )?),
        ("has_field", [fields, field]) => {
            Value::Bool(fields.fields()?.get(field.text()?).is_some())
        }
        ("get_color", [Value::Integer(21..=23, _)]) => {
            refuse!("colours 21 to 23 belong to the memcpy library; use another")
        }
        ("get_color", [number]) => id("color", number, 0..COLORS)?,
        ("get_input_queue", [number]) => id("input_queue", number, 0..inputs)?,
        ("get_output_queue", [number]) => id("output_queue", number, 0..outputs)?,
        ("get_ut_id", [number]) => id("ut_id", number, 0..8)?,
        ("get_local_task_id", [number]) => id("local_task_id", number, arch.local_task_ids())?,
        ("get_data_task_id", [source]) => {
            Value::Id("data_task_id", source.id(arch.either("color", "input_queue"))?)
        }
        ("get_int", [Value::Id(_, number)]) => Value::Integer(*number as i64, Some(Scalar::U16)),
        ("get_dsd", [ty, fields]) => {
            Value::Dsd(Dsd::new(ty.as_type()?.name(), fields.fields()?)?.into())
        }
        (
            "increment_dsd_offset" | "set_dsd_base_addr" | "set_dsd_length" | "set_dsd_stride",
            [dsd, rest @ ..],
        ) => Value::Dsd(Dsd::of(dsd)?.changed(name, rest)?.into()),
        _ => refuse!(
            "@{name}({}) is not modelled",
            arguments.iter().map(Value::kind).collect::<Vec<_>>().join(", ")
        ),
    })
}
