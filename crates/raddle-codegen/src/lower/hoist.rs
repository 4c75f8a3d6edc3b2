//! Moves scalar loads out of the innermost loops that do not change them. The C compiler cannot
//! tell the memories apart, but once the loads are out it moves their arithmetic too.

use raddle_ir::{Condition, Index};
use rustc_hash::FxHashSet;

use crate::low::{Function, Inst, Memory, Op, Place, Type, Value};

pub fn hoist(function: &mut Function) {
    rewrite(&mut function.body, &function.types, &function.memories);
}

fn rewrite(instructions: &mut Vec<Inst>, types: &[Type], memories: &[Memory]) {
    for mut instruction in std::mem::take(instructions) {
        instruction.bodies_mut().into_iter().for_each(|inner| rewrite(inner, types, memories));
        // A loop with limits may not run at all, and then its loads may be out of bounds. That is
        // worth a test only where it ends at a run-time size.
        if let Inst::For(range, body) = &mut instruction
            && range.lower.is_empty()
            && range.upper.iter().all(Index::is_dynamic)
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
                        && types[value.0 as usize].is_scalar()
                        && !moves
                        && !matches!(&memories[cells.memory.0].place, Place::Argument(n) if n.uses(range.var))
                        && !written.contains(&cells.memory)
                }
                _ => false,
            };
            let mut hoisted: Vec<_> = body.extract_if(.., is_steady).collect();
            let runs: Vec<_> =
                range.upper.iter().map(|end| Condition::less(0, end.clone())).collect();
            if !runs.is_empty() && !hoisted.is_empty() {
                hoisted.push(instruction);
                instruction = Inst::If(runs, std::mem::take(&mut hoisted), Vec::new());
            }
            instructions.append(&mut hoisted);
        }
        instructions.push(instruction);
    }
}
