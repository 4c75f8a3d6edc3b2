//! A kernel with every decision made: flat buffers, vectors of fixed width, and registers.

use raddle_ir::{Condition, DType, Index, Reducer, Scalar, TensorId, Var};
use raddle_module::IndexCheck;

pub struct Function {
    /// The tensors that the caller passes.
    pub arguments: Vec<TensorId>,
    pub memories: Vec<Memory>,
    /// Bytes for each thread.
    pub scratch: usize,
    pub checks: Vec<IndexCheck>,
    /// By [`Value`].
    pub types: Vec<Type>,
    pub registers: Vec<Type>,
    pub body: Vec<Inst>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MemoryId(pub usize);

#[derive(Clone, Debug)]
pub struct Memory {
    pub dtype: DType,
    pub place: Place,
    /// Whether its lanes are partial results, all of which count whatever a store's mask is.
    pub holds_partial_lanes: bool,
    /// Whether it holds a reduction's running results, with room for whole vectors.
    pub is_tile: bool,
    /// Whether it is a tile that leaves hardly a register to spare.
    pub is_crowded: bool,
    pub leeway: Leeway,
}

/// What the statements that store into a memory may take for granted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Leeway {
    pub has_no_positive_exponent: bool,
    /// Whether a maximum may pass over a NaN.
    pub may_drop_nan: bool,
}

impl Memory {
    pub fn new(dtype: DType, place: Place) -> Memory {
        Memory {
            dtype,
            place,
            holds_partial_lanes: false,
            is_tile: false,
            is_crowded: false,
            leeway: Leeway::default(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Place {
    /// The position may depend on the step of a time loop, which is how buffers rotate.
    Argument(Index),
    /// At a byte offset in the scratch of the thread that called the kernel.
    Shared(usize),
    /// At a byte offset in the scratch of the running thread.
    Private(usize),
}

/// One lane is a scalar. A boolean is held as a signed integer with all bits alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub lanes: u32,
}

impl Type {
    pub fn of(self, dtype: DType) -> Type {
        Type { dtype, ..self }
    }

    /// The signed integers of the same size.
    pub fn bits(self) -> Type {
        self.of([DType::I8, DType::I16, DType::I32, DType::I64][self.dtype.bytes().ilog2() as usize])
    }
}

/// The result of one instruction, assigned once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub u32);

impl Value {
    /// The variable by which an index refers to this integer.
    pub fn as_var(self) -> Var {
        Var::Value(self.0)
    }

    pub fn of_var(var: Var) -> Option<Value> {
        if let Var::Value(number) = var { Some(Value(number)) } else { None }
    }
}

/// A set of lanes, a bit for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mask(pub u32);

impl Mask {
    pub fn first(count: u32) -> Mask {
        Mask(((1u64 << count) - 1) as u32)
    }

    pub fn has(self, lane: u32) -> bool {
        self.0 >> lane & 1 == 1
    }

    pub fn lanes(self) -> impl DoubleEndedIterator<Item = u32> {
        (0..u32::BITS).filter(move |&lane| self.has(lane))
    }

    pub fn keeping(self, test: impl Fn(u32) -> bool) -> Mask {
        Mask(self.lanes().filter(|&lane| test(lane)).map(|lane| 1 << lane).sum())
    }

    pub fn is_prefix(self) -> bool {
        self == Mask::first(self.0.count_ones())
    }
}

/// Consecutive elements from `address`, of which only those in `mask` may be touched.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cells {
    pub memory: MemoryId,
    pub address: Index,
    pub mask: Mask,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    /// Of floating point.
    Div,
    And,
    Or,
    Xor,
    ShiftLeft,
    /// `a > b ? a : b`, and so `b` if either is NaN.
    Greater,
    Lesser,
    /// Of floating point. If one is NaN, it may be either.
    Larger,
    Smaller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// One value for each lane.
    Constant(Vec<Scalar>),
    Index(Index),
    Test(Vec<Condition>),
    /// Lanes outside the mask hold anything harmless. Where `when` is false, nothing is read; it is
    /// one truth, or one for each lane.
    Load {
        cells: Cells,
        when: Option<Value>,
    },
    /// One element for each lane.
    Gather {
        memory: MemoryId,
        addresses: Vec<Index>,
    },
    Get(usize),
    Splat(Value),
    Build(Vec<Value>),
    /// As many lanes as the result has, from this one on.
    Extract(Value, u32),
    /// The lanes of the first, then of the second.
    Join(Value, Value),
    /// For each lane, its source among the lanes of both.
    Shuffle(Value, Value, Vec<u32>),
    /// All the lanes of a scalable vector, combined.
    Fold {
        reducer: Reducer,
        lanes: Value,
        may_drop_nan: bool,
    },
    Negate(Value),
    /// Integers wrap.
    Arithmetic(Arithmetic, Value, Value),
    Compare(Comparison, Value, Value),
    MultiplyAdd(Value, Value, Value),
    Sqrt(Value),
    Convert(Value),
    Reinterpret(Value),
    /// The mask's lanes have the size of the others'.
    Select(Value, Value, Value),
    /// A scalar function of the prelude or the C library.
    Call(String, Vec<Value>),
    /// The position if it is in range. If not, 0, and a fault unless `when` is false.
    Checked {
        position: Value,
        check: usize,
        when: Option<Value>,
    },
}

impl Op {
    /// The values that it uses, other than in addresses.
    pub fn operands(&self) -> Vec<Value> {
        match self {
            Op::Constant(_) | Op::Index(_) | Op::Test(_) | Op::Gather { .. } | Op::Get(_) => {
                Vec::new()
            }
            Op::Load { when, .. } => Vec::from_iter(*when),
            Op::Splat(a)
            | Op::Extract(a, _)
            | Op::Fold { lanes: a, .. }
            | Op::Negate(a)
            | Op::Sqrt(a)
            | Op::Convert(a)
            | Op::Reinterpret(a) => vec![*a],
            Op::Join(a, b)
            | Op::Shuffle(a, b, _)
            | Op::Arithmetic(_, a, b)
            | Op::Compare(_, a, b) => vec![*a, *b],
            Op::MultiplyAdd(a, b, c) | Op::Select(a, b, c) => {
                vec![*a, *b, *c]
            }
            Op::Build(values) | Op::Call(_, values) => values.clone(),
            Op::Checked { position, when, .. } => when.iter().chain([position]).copied().collect(),
        }
    }
}

/// The iterations of `0..extent` that are at least each of `lower` and below each of `upper`.
#[derive(Clone, Debug)]
pub struct Range {
    pub var: Var,
    pub extent: i64,
    pub lower: Vec<Index>,
    pub upper: Vec<Index>,
}

impl Range {
    pub fn whole(var: Var, extent: i64) -> Range {
        Range { var, extent, lower: Vec::new(), upper: Vec::new() }
    }
}

#[derive(Clone, Debug)]
pub enum Inst {
    Let(Value, Op),
    Store(Cells, Value),
    Scatter {
        memory: MemoryId,
        addresses: Vec<Index>,
        value: Value,
    },
    /// Changes the register's lanes in the mask, or all with none.
    Set(usize, Value, Option<Mask>),
    /// Adds a product to the register, in place and with both factors in registers.
    Accumulate(usize, Value, Value),
    /// `is_near` asks for the first level of cache, not the second.
    Prefetch {
        memory: MemoryId,
        address: Index,
        is_near: bool,
    },
    /// No load is shared across it, or moved past it.
    Fence,
    For(Range, Vec<Inst>),
    /// Nested loops whose iterations the threads share. With none, a function of its own that the
    /// running thread calls.
    Parallel(Vec<Range>, Vec<Inst>),
    If(Vec<Condition>, Vec<Inst>, Vec<Inst>),
}

impl Inst {
    /// Calls `visitor` on each instruction, nested ones included.
    pub fn visit(body: &[Inst], visitor: &mut impl FnMut(&Inst)) {
        for instruction in body {
            visitor(instruction);
            match instruction {
                Inst::For(_, body) | Inst::Parallel(_, body) => Inst::visit(body, visitor),
                Inst::If(_, then, otherwise) => {
                    [then, otherwise].into_iter().for_each(|body| Inst::visit(body, visitor))
                }
                _ => {}
            }
        }
    }

    pub fn reads(&self) -> Option<MemoryId> {
        match self {
            Inst::Let(
                _,
                Op::Load { cells: Cells { memory, .. }, .. } | Op::Gather { memory, .. },
            ) => Some(*memory),
            _ => None,
        }
    }

    pub fn writes(&self) -> Option<MemoryId> {
        match self {
            Inst::Store(Cells { memory, .. }, _) | Inst::Scatter { memory, .. } => Some(*memory),
            _ => None,
        }
    }

    pub fn bodies_mut(&mut self) -> Vec<&mut Vec<Inst>> {
        match self {
            Inst::For(_, body) | Inst::Parallel(_, body) => vec![body],
            Inst::If(_, then, otherwise) => vec![then, otherwise],
            _ => Vec::new(),
        }
    }
}
