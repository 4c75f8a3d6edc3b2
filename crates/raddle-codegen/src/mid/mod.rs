//! Mid: a kernel between the nest and Low. Addresses are flat and accumulators explicit, but values
//! are still expressions, and loops are not yet unrolled or cut into vectors.

pub mod print;
pub mod simplify;

use std::collections::BTreeMap;

use raddle_ir::{
    Condition, DType, Expr, ExprKind, Graph, Index, Load, Reducer, Subscript, TensorId, Var,
};
use raddle_module::IndexCheck;

use crate::low::{Function, Inst, Memory, MemoryId, Range, Type};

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
pub struct VectorLoop {
    pub var: Var,
    pub extent: i64,
    pub width: i64,
    /// Whether its vectors have the machine's length, for which `width` lanes stand.
    pub is_scalable: bool,
}

#[derive(Clone, Debug)]
pub struct Store {
    pub lanes: Option<VectorLoop>,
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
    /// By check, the extent of an axis that is dynamic. The check itself then has an extent of 0.
    pub dynamic_extents: BTreeMap<usize, Index>,
    /// The truths that branches depend on.
    pub tests: Vec<Expr>,
}

impl Frame {
    /// A load whose tensor stands for a memory, and whose first subscript is the address.
    pub fn load(memory: MemoryId, dtype: DType, address: Index) -> Expr {
        Expr::load(TensorId(memory.0 as u32), dtype, [address])
    }

    pub fn memory_of(load: &Load) -> MemoryId {
        MemoryId(load.tensor.position())
    }

    /// A load that `reader` makes, as one from `memory`. After the address come two subscripts for
    /// each one that depends on data: the number of its check, and itself.
    pub fn flat_load(
        &mut self,
        graph: &Graph,
        (reader, load): (TensorId, &Load),
        memory: MemoryId,
        address: impl Fn(&[Index]) -> Index,
    ) -> Expr {
        let (tensor, mut element, mut lookups) = (&graph[load.tensor], Vec::new(), Vec::new());
        for (dimension, subscript) in load.subscripts.iter().enumerate() {
            let Subscript::Lookup { wraps, .. } = *subscript else {
                element.extend(subscript.as_affine().cloned());
                continue;
            };
            let (own, number) = (&tensor.axes[dimension].extent, self.checks.len());
            self.dynamic_extents.extend(own.is_dynamic().then(|| (number, own.index())));
            self.checks.push(IndexCheck {
                reader: graph[reader].label.clone(),
                tensor: tensor.label.clone(),
                dimension,
                extent: if own.is_dynamic() { 0 } else { own.get() },
                wraps,
            });
            element.push(Var::Lookup(dimension as u32).into());
            lookups.extend([Index::from(number as i64).into(), subscript.clone()]);
        }
        let subscripts = [address(&element).into()].into_iter().chain(lookups);
        Expr::load(TensorId(memory.0 as u32), tensor.dtype, subscripts)
    }

    /// The check and the position of each subscript of such a load that depends on data.
    pub fn lookups(load: &Load) -> impl Iterator<Item = (usize, &Expr)> {
        load.subscripts[1..].chunks(2).map(|pair| match pair {
            [Subscript::Affine(check), Subscript::Lookup { position, .. }] => {
                (check.offset() as usize, position)
            }
            _ => unreachable!("each position follows its check"),
        })
    }

    pub fn into_function(self, body: Vec<Inst>, types: Vec<Type>) -> Function {
        let Frame { arguments, memories, scratch, checks, .. } = self;
        let (registers, threads) = Default::default();
        Function { arguments, memories, scratch, checks, types, registers, body, threads }
    }
}

impl Store {
    pub fn scalar(memory: MemoryId, address: Index, value: Expr) -> Store {
        Store { lanes: None, guards: Vec::new(), memory, address, value, fold: None }
    }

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
