//! Moves the scalars that all strips share out of their loop.

use raddle_ir::{Condition, Index};
use rustc_hash::FxHashSet;

use super::STRIP;
use crate::low::{Coverage, Inst, Op, Type, Value};

pub fn hoist_uniforms(instructions: &mut Vec<Inst>, types: &[Type]) {
    for mut instruction in std::mem::take(instructions) {
        let (range, body) = match &mut instruction {
            Inst::For(range, body) if range.coverage() == Some(Coverage::Strips) => (range, body),
            _ => {
                instruction.bodies_mut().into_iter().for_each(|inner| hoist_uniforms(inner, types));
                instructions.push(instruction);
                continue;
            }
        };
        let (mut written, mut inside) = (FxHashSet::default(), FxHashSet::default());
        Inst::visit(body, &mut |inner| written.extend(inner.writes()));
        let mut is_uniform = |inner: &mut Inst| {
            let Inst::Let(value, op) = inner else { return false };
            let is_steady = match op {
                Op::Load { cells, .. } => {
                    let moves =
                        cells.address.any_var(|var| var == STRIP || Value::of_var(var).is_some());
                    !moves && !written.contains(&cells.memory)
                }
                Op::Index(_) | Op::Test(_) | Op::Get(_) | Op::Checked { .. } => false,
                _ => true,
            };
            let stays = !is_steady
                || !types[value.0 as usize].is_scalar()
                || op.operands().iter().any(|operand| inside.contains(operand));
            inside.extend(stays.then_some(*value));
            !stays
        };
        let mut before: Vec<_> = body.extract_if(.., &mut is_uniform).collect();
        // Where the loop does not run, its loads may be out of bounds.
        let firsts = range.lower.iter().cloned().chain([Index::default()]);
        let ends = || range.upper.iter().cloned().chain([range.extent.into()]);
        let mut runs: Vec<_> = firsts
            .flat_map(|first| ends().map(move |end| Condition::less(first.clone(), end)))
            .collect();
        runs.retain(|condition| condition.0.as_constant().is_none_or(|margin| margin < 0));
        if runs.is_empty() || before.is_empty() {
            instructions.extend(before.into_iter().chain([instruction]));
        } else {
            before.push(instruction);
            instructions.push(Inst::If(runs, before, Vec::new()));
        }
    }
}
