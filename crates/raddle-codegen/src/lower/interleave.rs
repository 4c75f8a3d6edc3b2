//! Interleaves the long chains of neighbouring statements, such as a polynomial for each vector of
//! a tile. One after another, they are more than a core can look ahead through.

use std::collections::VecDeque;

use raddle_target::Target;
use rustc_hash::FxHashSet;

use crate::low::{Function, Inst, Op, Value};

/// Registers that one chain keeps alive.
const REGISTERS_PER_CHAIN: i64 = 4;

pub fn interleave(function: &mut Function, target: &Target) {
    rewrite(&mut function.body, target);
}

fn rewrite(body: &mut Vec<Inst>, target: &Target) {
    body.iter_mut().flat_map(Inst::bodies_mut).for_each(|inner| rewrite(inner, target));
    let width = (target.vector_registers / REGISTERS_PER_CHAIN).min(6) as usize;
    let old = std::mem::take(body);
    let mut group: Vec<&[Inst]> = Vec::new();
    for statement in old.split_inclusive(|each| !matches!(each, Inst::Let(..))) {
        let is_long = is_long_chain(statement, target.core().overlapped_chain);
        if !is_long
            || group.len() == width
            || group.iter().any(|earlier| depends(statement, earlier))
        {
            merge(std::mem::take(&mut group), body);
        }
        if is_long { group.push(statement) } else { body.extend_from_slice(statement) }
    }
    merge(group, body);
}

fn is_long_chain(statement: &[Inst], least: usize) -> bool {
    let mut depths = rustc_hash::FxHashMap::<Value, usize>::default();
    for instruction in statement {
        match instruction {
            // Addresses use its value without naming it as an operand.
            Inst::Let(_, Op::Checked { .. }) => return false,
            Inst::Let(_, Op::Load { cells, .. })
                if cells.address.any_var(|var| Value::of_var(var).is_some()) =>
            {
                return false;
            }
            Inst::Let(_, Op::Gather { .. }) => return false,
            Inst::Let(value, op) => {
                let deepest = op.operands().iter().filter_map(|operand| depths.get(operand)).max();
                depths.insert(*value, deepest.map_or(0, |depth| depth + 1));
            }
            Inst::Store(_, value) | Inst::Scatter { value, .. } => {
                return depths.get(value).is_some_and(|&depth| depth >= least);
            }
            _ => {}
        }
    }
    false
}

/// Whether `later` reads a memory that `earlier` writes. Stores keep their order in any case.
fn depends(later: &[Inst], earlier: &[Inst]) -> bool {
    later
        .iter()
        .filter_map(Inst::reads)
        .any(|memory| earlier.iter().any(|each| each.writes() == Some(memory)))
}

/// Takes an instruction from each statement in turn, as soon as its operands are there.
fn merge(statements: Vec<&[Inst]>, merged: &mut Vec<Inst>) {
    let defined = |instruction: &Inst| match instruction {
        Inst::Let(value, _) => Some(*value),
        _ => None,
    };
    let mut pending: FxHashSet<_> =
        statements.iter().copied().flatten().filter_map(defined).collect();
    let mut queues: Vec<VecDeque<_>> =
        statements.iter().map(|each| each[..each.len() - 1].iter().collect()).collect();
    while queues.iter().any(|queue| !queue.is_empty()) {
        for queue in &mut queues {
            if let Some(instruction @ Inst::Let(value, op)) = queue.front()
                && !op.operands().iter().any(|each| pending.contains(each))
            {
                pending.remove(value);
                merged.push((*instruction).clone());
                queue.pop_front();
            }
        }
    }
    merged.extend(statements.iter().map(|each| each[each.len() - 1].clone()));
}
