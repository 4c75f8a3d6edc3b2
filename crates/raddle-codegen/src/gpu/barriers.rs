//! Puts a barrier between a write and another block's read of it, and before a memory is reused.
//!
//! The verifier showed that no cell is written twice in one lifetime, but by a reduction, which
//! reads it too, or in an argument that an update takes over. So nothing else needs ordering.

use rustc_hash::FxHashSet;

use super::thread::{Origin, Stmt};
use crate::low::gpu::{Cell, Device};
use crate::low::{Memory, MemoryId, Place};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Use {
    Read(Option<Origin>),
    Write(Origin),
    Reuse,
}

type Uses = FxHashSet<(MemoryId, Use)>;

/// What some statements do before their first barrier, and after their last.
#[derive(Default)]
struct Exposed {
    head: Uses,
    tail: Uses,
    has_barrier: bool,
}

pub fn place(statements: Vec<Stmt>, memories: &[Memory]) -> Vec<Stmt> {
    sequence(statements, memories).0
}

fn conflict(earlier: &Uses, later: &Uses, memories: &[Memory]) -> bool {
    let is_argument = |memory: MemoryId| matches!(memories[memory.0].place, Place::Argument(_));
    let clash = |memory: MemoryId, first: Use, second: Use| match (first, second) {
        (Use::Write(writer), Use::Read(reader)) => reader != Some(writer),
        (Use::Read(reader), Use::Write(writer)) => reader != Some(writer) && is_argument(memory),
        (Use::Read(_) | Use::Write(_), Use::Reuse) => true,
        _ => false,
    };
    earlier.iter().any(|a| later.iter().any(|b| a.0 == b.0 && clash(a.0, a.1, b.1)))
}

fn sequence(statements: Vec<Stmt>, memories: &[Memory]) -> (Vec<Stmt>, Exposed) {
    let (mut placed, mut whole) = (Vec::new(), Exposed::default());
    for statement in statements {
        let (statement, own) = single(statement, memories);
        if conflict(&whole.tail, &own.head, memories) {
            placed.push(Stmt::Device(Device::Barrier));
            whole.tail.clear();
            whole.has_barrier = true;
        }
        placed.push(statement);
        if !whole.has_barrier {
            whole.head.extend(own.head);
        }
        if own.has_barrier {
            whole.tail.clear();
            whole.has_barrier = true;
        }
        whole.tail.extend(own.tail);
    }
    (placed, whole)
}

fn single(statement: Stmt, memories: &[Memory]) -> (Stmt, Exposed) {
    match statement {
        Stmt::Device(Device::Barrier) => {
            (statement, Exposed { has_barrier: true, ..Exposed::default() })
        }
        Stmt::For { var, extent, end, is_unrolled, body } => {
            let (mut body, mut exposed) = sequence(body, memories);
            if conflict(&exposed.tail, &exposed.head, memories) {
                body.push(Stmt::Device(Device::Barrier));
                exposed.tail.clear();
                exposed.has_barrier = true;
            }
            (Stmt::For { var, extent, end, is_unrolled, body }, exposed)
        }
        _ => {
            let all = statement.all().into_iter().flat_map(uses);
            let head: Uses = all.filter(|each| memories[each.0.0].is_exchanged).collect();
            (statement, Exposed { tail: head.clone(), head, has_barrier: false })
        }
    }
}

fn uses(statement: &Stmt) -> Vec<(MemoryId, Use)> {
    match statement {
        Stmt::Store { to, value, origin } => {
            let read = |load| (Cell::of(load).memory, Use::Read(Some(*origin)));
            value.loads().into_iter().map(read).chain([(to.memory, Use::Write(*origin))]).collect()
        }
        Stmt::Move { to, from, origin, .. } => {
            vec![(to.memory, Use::Write(*origin)), (from.memory, Use::Read(Some(*origin)))]
        }
        Stmt::Reuse(memory) => vec![(*memory, Use::Reuse)],
        Stmt::Device(Device::Bulk { tile, barrier: None, .. }) => {
            vec![(tile.memory, Use::Read(None))]
        }
        Stmt::Device(Device::Matrix { operands, .. }) => {
            operands.iter().map(|operand| (operand.start.memory, Use::Read(None))).collect()
        }
        _ => Vec::new(),
    }
}
