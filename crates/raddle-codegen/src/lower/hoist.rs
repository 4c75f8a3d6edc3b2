//! Moves scalar loads out of the innermost loops that do not change them. The C compiler cannot
//! tell the memories apart, but once the loads are out it moves their arithmetic too.

use rustc_hash::FxHashSet;

use crate::low::{Function, Inst, Op, Type, Value};

pub fn hoist(function: &mut Function) {
    rewrite(&mut function.body, &function.types);
}

fn rewrite(instructions: &mut Vec<Inst>, types: &[Type]) {
    for mut instruction in std::mem::take(instructions) {
        instruction.bodies_mut().into_iter().for_each(|inner| rewrite(inner, types));
        // A loop with limits may not run at all, and then its loads may be out of bounds.
        if let Inst::For(range, body) = &mut instruction
            && range.lower.is_empty()
            && range.upper.is_empty()
        {
            let (mut written, mut is_innermost) = (FxHashSet::default(), true);
            Inst::visit(body, &mut |inner| {
                written.extend(inner.writes());
                is_innermost &= !matches!(inner, Inst::For(..) | Inst::Parallel(..));
            });
            let is_steady = |inner: &mut Inst| match inner {
                Inst::Let(value, Op::Load { cells, when: None }) => {
                    let moves = cells
                        .address
                        .any_var(|var| var == range.var || Value::of_var(var).is_some());
                    is_innermost
                        && types[value.0 as usize].lanes == 1
                        && !moves
                        && !written.contains(&cells.memory)
                }
                _ => false,
            };
            instructions.extend(body.extract_if(.., is_steady));
        }
        instructions.push(instruction);
    }
}
