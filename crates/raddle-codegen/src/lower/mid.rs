//! A kernel between the nest and the low form: addresses are flat and accumulators explicit, and
//! loops are not yet unrolled or cut into vectors.

use std::collections::BTreeMap;

use raddle_ir::{Condition, DType, Expr, ExprKind, Index, Load, Reducer, TensorId, Var};
use raddle_module::IndexCheck;

use crate::low::{Memory, MemoryId, Range};

#[derive(Clone, Debug)]
pub enum Stmt {
    For(Range, Repeat, Vec<Stmt>),
    If(Vec<Condition>, Vec<Stmt>, Vec<Stmt>),
    Store(Store),
    Fence,
    Prefetch { memory: MemoryId, address: Index, is_near: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    Serial,
    Parallel,
    Unrolled,
    /// The steps of a time loop. Memories may depend on its variable, so it always stays a loop.
    Steps,
    /// Once, if the frame's test with this number is true or, with `false`, if it is not.
    When(usize, bool),
}

/// A loop around one store, run `width` iterations at a time.
#[derive(Clone, Copy, Debug)]
pub struct Lanes {
    pub var: Var,
    pub extent: i64,
    pub width: i64,
}

#[derive(Clone, Debug)]
pub struct Store {
    pub lanes: Option<Lanes>,
    pub guards: Vec<Condition>,
    pub memory: MemoryId,
    pub address: Index,
    /// Its loads are those that [`Frame::load`] makes.
    pub value: Expr,
    /// Combines the values of all lanes with what the one cell holds.
    pub fold: Option<Reducer>,
}

/// What a kernel's statements refer to.
#[derive(Default)]
pub struct Frame {
    pub arguments: Vec<TensorId>,
    pub memories: Vec<Memory>,
    pub scratch: usize,
    pub checks: Vec<IndexCheck>,
    /// By check, the extent of an axis that is open. The check itself then has an extent of 0.
    pub open_extents: BTreeMap<usize, Index>,
    /// What each load with subscripts that depend on data needs beside its address.
    pub lookups: Vec<Lookup>,
    /// The truths that branches depend on.
    pub tests: Vec<Expr>,
}

pub struct Lookup {
    pub memory: MemoryId,
    /// For each such subscript: the variable that stands for it in the address, and its check.
    pub positions: Vec<(Var, usize)>,
}

const FIRST_LOOKUP_ID: u32 = 1 << 31;

impl Frame {
    /// A load whose tensor stands for a memory, and whose only subscript is the address.
    pub fn load(memory: MemoryId, dtype: DType, address: Index) -> Expr {
        Expr::load(TensorId(memory.0 as u32), dtype, [address])
    }

    /// The tensor that stands for `lookup`, in a load of the address and then the positions.
    pub fn add_lookup(&mut self, lookup: Lookup) -> TensorId {
        self.lookups.push(lookup);
        TensorId(FIRST_LOOKUP_ID + self.lookups.len() as u32 - 1)
    }

    pub fn resolve(&self, load: &Load) -> (MemoryId, &[(Var, usize)]) {
        match load.tensor.0.checked_sub(FIRST_LOOKUP_ID).map(|n| &self.lookups[n as usize]) {
            Some(lookup) => (lookup.memory, &lookup.positions),
            None => (MemoryId(load.tensor.position()), &[]),
        }
    }
}

impl Store {
    pub fn map_indices(&self, change: &impl Fn(&Index) -> Index) -> Store {
        Store {
            guards: self.guards.iter().map(|guard| guard.map(change)).collect(),
            address: change(&self.address),
            value: self.value.map_indices(change),
            ..*self
        }
    }

    /// The conditions of each choice by position in its value, outermost first.
    pub fn choices(&self) -> Vec<&[Condition]> {
        let mut choices = Vec::new();
        self.value.visit(&mut |node| {
            if let ExprKind::If(conditions, ..) = node.kind() {
                choices.push(&conditions[..]);
            }
        });
        choices
    }
}
