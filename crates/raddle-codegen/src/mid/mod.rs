//! Mid: a kernel between the nest and Low. Addresses are flat and accumulators explicit, but values
//! are still expressions, and loops are not yet unrolled or cut into vectors.

pub mod print;
pub mod simplify;

use std::collections::BTreeMap;

use raddle_ir::{
    BinaryOp, Condition, DType, Dot, Expr, ExprKind, Graph, Index, Load, Reducer, Subscript,
    Tensor, TensorId, Var,
};
use raddle_module::IndexCheck;

use crate::low::{Function, Inst, Memory, MemoryId, Range, Type};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Stmt {
    For(Range, Repeat, Vec<Stmt>),
    If(Vec<Condition>, Vec<Stmt>, Vec<Stmt>),
    Store(Store),
    /// Ends the loop around it, unless the frame's test with this number is true.
    ExitUnless(usize),
    Fence,
    Prefetch {
        memory: MemoryId,
        address: Index,
        is_near: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Repeat {
    Serial,
    Parallel,
    Unrolled,
    /// The steps of a time loop. Memories may depend on its variable, so it always stays a loop.
    Steps,
    /// Once, if the frame's test with this number is true or, with `false`, if it is not.
    When(usize, bool),
    /// Once, with the value of the frame's test with this number, which is an integer in its range.
    Let(usize),
}

/// A loop around one store, run `width` iterations at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VectorLoop {
    pub var: Var,
    pub extent: i64,
    pub width: i64,
    /// Whether its vectors have the machine's length, for which `width` lanes stand.
    pub is_scalable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub lanes: Option<VectorLoop>,
    pub guards: Vec<Condition>,
    /// Where one of these fails it stores what is there already, and so may be skipped.
    pub domain: Vec<Condition>,
    pub memory: MemoryId,
    pub address: Index,
    /// Its loads are those that [`Frame::load`] makes.
    pub value: Expr,
    /// Combines the values of all lanes with what the one cell holds.
    pub fold: Option<Reducer>,
    /// The instruction whose terms `value` adds to a running sum.
    pub dot: Option<Dot>,
}

/// What a kernel's statements refer to.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    pub arguments: Vec<TensorId>,
    pub memories: Vec<Memory>,
    pub scratch: Vec<Index>,
    pub checks: Vec<IndexCheck>,
    /// By check, the extent of an axis that is dynamic. The check itself then has an extent of 0.
    pub dynamic_extents: BTreeMap<usize, Index>,
    /// The truths and the integers that branches and loops depend on.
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
            let (reader, read) = (graph[reader].label.clone(), Some(tensor.label.clone()));
            let check = IndexCheck { reader, tensor: read, dimension, extent: 0, wraps };
            let number = self.add_check(check, tensor.axes[dimension].extent.index());
            element.push(Var::Lookup(dimension as u32).into());
            lookups.extend([Index::from(number as i64).into(), subscript.clone()]);
        }
        let subscripts = [address(&element).into()].into_iter().chain(lookups);
        Expr::load(TensorId(memory.0 as u32), tensor.dtype, subscripts)
    }

    /// A [`BinaryOp::Within`] that has the number of its check in the place of `most`.
    pub fn flat_bound(&mut self, reader: &Tensor, value: &Expr, most: &Expr) -> Expr {
        let most = match most.kind() {
            ExprKind::Index(index) => index.clone(),
            _ => most.as_constant().expect("it depends on no data").as_i64().into(),
        };
        let check = IndexCheck {
            reader: reader.label.clone(),
            tensor: None,
            dimension: 0,
            extent: 0,
            wraps: false,
        };
        value.clone().binary(BinaryOp::Within, value.like(self.add_check(check, most + 1) as f64))
    }

    fn add_check(&mut self, check: IndexCheck, extent: Index) -> usize {
        self.checks.push(IndexCheck { extent: extent.as_constant().unwrap_or(0), ..check });
        self.dynamic_extents.extend(extent.is_dynamic().then_some((self.checks.len() - 1, extent)));
        self.checks.len() - 1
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

    /// Without what only the kernel's caller needs, so that like kernels have equal frames.
    pub fn anonymous(self) -> Frame {
        let bare = |own| IndexCheck { reader: String::new(), tensor: None, ..own };
        Frame { arguments: Vec::new(), checks: self.checks.into_iter().map(bare).collect(), ..self }
    }

    pub fn into_function(self, body: Vec<Inst>, types: Vec<Type>) -> Function {
        let Frame { arguments, memories, checks, .. } = self;
        let (registers, threads) = Default::default();
        Function { arguments, memories, checks, types, registers, body, threads }
    }
}

impl Store {
    pub fn scalar(memory: MemoryId, address: Index, value: Expr) -> Store {
        Store {
            lanes: None,
            guards: Vec::new(),
            domain: Vec::new(),
            memory,
            address,
            value,
            fold: None,
            dot: None,
        }
    }

    pub fn map_indices(&self, change: &impl Fn(&Index) -> Index) -> Store {
        Store {
            guards: self.guards.iter().map(|guard| guard.map(change)).collect(),
            domain: self.domain.iter().map(|own| own.map(change)).collect(),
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
