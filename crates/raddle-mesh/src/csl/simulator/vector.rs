//! The builtins that loop over DSDs, one item at a time and in order.

use super::arch::Arch;
use super::core::{Core, Launch, Side};
use super::dsd::{self, Channel, Dsd, Loop};
use super::memory::Pointer;
use super::value::{Fields, Scalar, Value};
use crate::csl::error::{Place, Result, refuse, refuse_if};

/// The number of sources, and what is computed from them.
pub type Formula = (usize, fn([f32; 3]) -> f32);

pub fn formula(builtin: &str) -> Option<Formula> {
    Some(match builtin {
        "fmovs" | "mov32" => (1, |[a, ..]| a),
        "fnegs" => (1, |[a, ..]| -a),
        "fabss" => (1, |[a, ..]| a.abs()),
        "fadds" => (2, |[a, b, _]| a + b),
        "fsubs" => (2, |[a, b, _]| a - b),
        "fmuls" => (2, |[a, b, _]| a * b),
        "fmaxs" => (2, |[a, b, _]| a.max(b)),
        "fmacs" => (3, |[a, b, scale]| a + b * scale),
        _ => return None,
    })
}

enum Operand {
    Word(u32),
    Memory(Pointer, Vec<Loop>),
    Fabric(Side, Channel),
}

impl Operand {
    fn new(builtin: &str, value: &Value) -> Result<Operand> {
        let (base, loops) = match value {
            Value::Dsd(dsd) => match &**dsd {
                Dsd::In(channel) => return Ok(Operand::Fabric(Side::Input, *channel)),
                Dsd::Out(channel) => return Ok(Operand::Fabric(Side::Output, *channel)),
                Dsd::Memory { base, loops, .. } => (base, loops.clone()),
            },
            Value::Pointer(pointer) => (pointer, Vec::new()),
            Value::Integer(integer, _) if builtin == "mov32" => {
                let scalar = if *integer < 0 { Scalar::I32 } else { Scalar::U32 };
                return scalar.encode(value).map(Operand::Word);
            }
            _ => return Ok(Operand::Word(value.float()?.to_bits())),
        };
        let scalar = base.buffer.scalar;
        if scalar != Scalar::F32 && !(scalar.bytes() == 4 && matches!(builtin, "mov32" | "fmovs")) {
            let (name, held) = (&base.buffer.name, scalar.name());
            refuse!("@{builtin} on `{name}`, which holds {held}, is not modelled");
        }
        Ok(Operand::Memory(base.clone(), loops))
    }
}

pub struct Operation {
    pub place: Place,
    pub microthread: Option<usize>,
    pub done: usize,
    pub length: usize,
    /// The destination, then the sources.
    operands: Vec<Operand>,
    compute: fn([f32; 3]) -> f32,
    activate: Option<usize>,
    unblock: Option<usize>,
}

impl Operation {
    pub fn new(
        core: &Core,
        builtin: &str,
        (sources, compute): Formula,
        arguments: &[Value],
        place: &Place,
    ) -> Result<Operation> {
        let (values, options) = match arguments {
            [values @ .., Value::Struct(options)] => (values, options.clone()),
            _ => (arguments, Fields::default()),
        };
        refuse_if!(
            values.len() != sources + 1,
            "@{builtin} takes {} operands, not {}",
            sources + 1,
            values.len()
        );
        let operands =
            values.iter().map(|value| Operand::new(builtin, value)).collect::<Result<Vec<_>>>()?;
        if matches!(operands[0], Operand::Word(_) | Operand::Fabric(Side::Input, _)) {
            return values[0].mismatch("a destination");
        }
        refuse_if!(
            operands[1..].iter().any(|source| matches!(source, Operand::Fabric(Side::Output, _))),
            "a fabout_dsd cannot be a source"
        );
        if builtin == "fmacs" && !matches!(operands[3], Operand::Word(_)) {
            return values[3].mismatch("a scalar as the last operand of @fmacs");
        }
        options.only(&["async", "activate", "unblock", "ut_id"])?;
        let length = match (&operands[..], values) {
            // Cerebras's game-of-life example counts on all of a longer source being sent.
            ([Operand::Fabric(_, out), Operand::Memory(..)], [_, Value::Dsd(source)])
                if source.length() > out.extent =>
            {
                source.length()
            }
            _ => dsd::common_length(values)?,
        };
        let mut operation = Operation {
            place: place.clone(),
            microthread: None,
            done: 0,
            length,
            operands,
            compute,
            activate: options.get("activate").map(|id| id.id("local_task_id")).transpose()?,
            unblock: options.get("unblock").map(|id| core.task_id(id)).transpose()?,
        };
        refuse_if!(
            operation.channels().filter(|(side, _)| *side == Side::Input).count() > 1,
            "an operation with two fabin_dsd sources is not modelled"
        );
        let has_both = operation.activate.is_some() && operation.unblock.is_some();
        refuse_if!(has_both, "an operation may have `.activate` or `.unblock`, not both");
        if options.get("async").map_or(Ok(false), Value::truth)? {
            // The destination comes first, so an output queue names the microthread before an input queue does.
            let Some((_, first)) = operation.channels().next() else {
                refuse!("`.async` needs a fabric operand")
            };
            operation.microthread = Some(match options.get("ut_id") {
                Some(_) if core.arch == Arch::Wse2 => refuse!("`.ut_id` needs wse3"),
                Some(id) => id.id("ut_id")?,
                None => first.queue,
            });
        } else if options.0.iter().any(|(name, _)| name.as_deref() != Some("async")) {
            refuse!("these options need `.async = true`");
        }
        Ok(operation)
    }

    pub fn channels(&self) -> impl Iterator<Item = (Side, Channel)> {
        self.operands.iter().filter_map(|operand| match operand {
            Operand::Fabric(side, channel) => Some((*side, *channel)),
            _ => None,
        })
    }

    /// The queue that is empty, or full, and so holds the operation up.
    pub fn obstacle(&self, core: &Core) -> Option<(Side, Channel)> {
        self.channels().find(|(side, channel)| match side {
            Side::Input => core.inputs[channel.queue].words.is_empty(),
            Side::Output => !core.outputs[channel.queue].has_room(),
        })
    }

    /// Goes as far as the queues allow.
    pub fn advance(&mut self, core: &mut Core) -> Result<()> {
        while self.done < self.length && self.obstacle(core).is_none() {
            refuse_if!(
                core.launch == Launch::Released && self.microthread.is_some(),
                "this operation runs on after unblock_cmd_stream(), racing with the host's next command"
            );
            let mut sources = [0.0; 3];
            for (source, operand) in sources.iter_mut().zip(&self.operands[1..]) {
                *source = f32::from_bits(match operand {
                    Operand::Word(word) => *word,
                    Operand::Memory(base, loops) => base.word(dsd::offset(loops, self.done))?.get(),
                    Operand::Fabric(_, channel) => {
                        core.inputs[channel.queue].words.pop_front().expect("no obstacle")
                    }
                });
            }
            let result = (self.compute)(sources).to_bits();
            match &self.operands[0] {
                Operand::Memory(base, loops) => {
                    base.word(dsd::offset(loops, self.done))?.set(result)
                }
                Operand::Fabric(_, channel) => core.outputs[channel.queue].words.push_back(result),
                Operand::Word(_) => unreachable!("refused as a destination"),
            }
            self.done += 1;
        }
        Ok(())
    }
}

impl Core {
    /// Advances every operation and retires the finished ones. Says whether any moved.
    pub fn advance_operations(&mut self) -> Result<bool> {
        let mut moved = false;
        let mut operations = std::mem::take(&mut self.operations);
        for operation in &mut operations {
            let before = operation.done;
            operation.advance(self).map_err(|error| error.at(&operation.place))?;
            moved |= operation.done != before || operation.done == operation.length;
            if operation.done == operation.length {
                operation.activate.inspect(|&id| self.tasks[id].active = true);
                operation.unblock.inspect(|&id| self.tasks[id].blocked = false);
            }
        }
        operations.retain(|operation| operation.done < operation.length);
        self.operations = operations;
        Ok(moved)
    }
}
