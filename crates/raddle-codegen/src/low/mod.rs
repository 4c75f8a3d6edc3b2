//! Low: a kernel with every decision made, as typed instructions over flat memories. All targets
//! share it, and an emitter only spells it.

pub mod gpu;
pub mod print;
pub mod verify;

use raddle_ir::index::StripVar;
use raddle_ir::{Condition, DType, Dot, Index, Reducer, Scalar, TensorId, Var};
use raddle_module::IndexCheck;

pub struct Function {
    /// The tensors that the caller passes.
    pub arguments: Vec<TensorId>,
    pub memories: Vec<Memory>,
    pub checks: Vec<IndexCheck>,
    /// By [`Value`].
    pub types: Vec<Type>,
    pub registers: Vec<Type>,
    pub body: Vec<Inst>,
    /// On a GPU, the body is what each of these threads does.
    pub threads: Option<gpu::Threads>,
}

impl Function {
    pub fn type_of(&self, value: Value) -> Type {
        self.types[value.0 as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MemoryId(pub usize);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Memory {
    pub dtype: DType,
    pub place: Place,
    pub elements: i64,
    /// In a GPU's shared memory, the span of its swizzle in bytes, or 0 for none.
    pub swizzle: i64,
    pub is_read_only: bool,
    /// Whether a GPU's barriers must order its writes and its reads. A pipeline places its own.
    pub is_exchanged: bool,
    /// Whether its lanes are partial results, all of which count whatever a store's mask is.
    pub holds_partial_lanes: bool,
    /// Whether it holds a reduction's running results, with room for whole vectors.
    pub is_tile: bool,
    /// Whether it is a tile that leaves hardly a register to spare.
    pub is_crowded: bool,
    /// Whether it may hold values from one iteration of the loops around all its uses to the next.
    pub is_carried: bool,
    /// Whether any of it may be read at any time, since it is all there and no other thread writes it.
    pub is_always_readable: bool,
    pub assumptions: Assumptions,
}

/// What the statements that store into a memory may take for granted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Assumptions {
    pub has_no_positive_exponent: bool,
    /// Whether a maximum may pass over a NaN.
    pub may_drop_nan: bool,
}

impl Memory {
    pub fn new(dtype: DType, place: Place, elements: i64) -> Memory {
        Memory {
            dtype,
            place,
            elements,
            swizzle: 0,
            is_read_only: false,
            is_exchanged: false,
            holds_partial_lanes: false,
            is_tile: false,
            is_crowded: false,
            is_carried: false,
            is_always_readable: false,
            assumptions: Assumptions::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// The position may depend on the step of a time loop, which is how buffers rotate.
    Argument(Index),
    /// At a byte offset in the scratch of the thread that called the kernel.
    Caller(Index),
    /// At a byte offset in the scratch of the running thread.
    Private(Index),
    /// At a byte offset in the shared memory of a GPU's block.
    Block(i64),
    /// An array of one GPU thread, which is registers once its loops are unrolled.
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Lanes {
    /// One is a scalar, and others are powers of two.
    Fixed(u32),
    /// As many as the machine has `f32` in this many registers.
    Scalable { group: u32 },
}

impl Lanes {
    pub const ONE: Lanes = Lanes::Fixed(1);
    /// Until a group is chosen.
    pub const SCALABLE: Lanes = Lanes::Scalable { group: 1 };

    /// Masks and lists of addresses show only the first three lanes of a scalable vector, which is
    /// enough to show a stride.
    pub const fn count(self) -> u32 {
        match self {
            Lanes::Fixed(count) => count,
            Lanes::Scalable { .. } => 3,
        }
    }
}

/// A truth is held as a signed integer with all bits alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub lanes: Lanes,
}

impl Type {
    pub fn scalar(dtype: DType) -> Type {
        Type { dtype, lanes: Lanes::ONE }
    }

    pub fn with_lanes(self, count: u32) -> Type {
        Type { lanes: Lanes::Fixed(count), ..self }
    }

    pub fn element(self) -> Type {
        self.with_lanes(1)
    }

    pub fn count(self) -> u32 {
        self.lanes.count()
    }

    pub fn is_scalar(self) -> bool {
        self.lanes == Lanes::ONE
    }

    pub fn group(self) -> Option<u32> {
        if let Lanes::Scalable { group } = self.lanes { Some(group) } else { None }
    }

    pub fn is_scalable(self) -> bool {
        self.group().is_some()
    }

    pub fn of(self, dtype: DType) -> Type {
        Type { dtype, ..self }
    }

    /// The signed integers of the same size.
    pub fn bits(self) -> Type {
        self.of([DType::I8, DType::I16, DType::I32, DType::I64][self.dtype.bytes().ilog2() as usize])
    }

    pub fn unsigned(self) -> Type {
        self.of([DType::U8, DType::U16, DType::U32, DType::U64][self.dtype.bytes().ilog2() as usize])
    }

    pub fn bytes(self) -> usize {
        self.count() as usize * self.dtype.bytes()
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
    pub const fn first(count: u32) -> Mask {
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
    /// The count is below the width.
    ShiftLeft,
    /// Likewise. It rounds down.
    ShiftRight,
    /// The upper half of a product of unsigned integers.
    MulHigh,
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
    /// one truth, or one for each lane. An `i32` from narrower memory is a word of its elements.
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
    /// Adds to the third the products of the integers in each word of the other two.
    Dot(Dot, Value, Value, Value),
    /// The nearest `i32` to an `f32`, or the lowest if none is near.
    Nearest(Value),
    Sqrt(Value),
    Convert(Value),
    /// The same, to a narrower integer that is known to hold the value.
    Pack(Value),
    Reinterpret(Value),
    /// The mask's lanes have the size of the others'.
    Select(Value, Value, Value),
    /// A scalar function of the target's mathematical library, by its name for `f64`.
    Library(&'static str, Vec<Value>),
    /// `usual`, but in the few lanes where `when` is true, such a function of `argument`.
    Rarely {
        function: &'static str,
        argument: Value,
        when: Value,
        usual: Value,
    },
    /// A scalar function of the prelude.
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
            | Op::Nearest(a)
            | Op::Convert(a)
            | Op::Pack(a)
            | Op::Reinterpret(a) => vec![*a],
            Op::Join(a, b)
            | Op::Shuffle(a, b, _)
            | Op::Arithmetic(_, a, b)
            | Op::Compare(_, a, b) => vec![*a, *b],
            Op::MultiplyAdd(a, b, c) | Op::Dot(_, a, b, c) | Op::Select(a, b, c) => {
                vec![*a, *b, *c]
            }
            Op::Rarely { argument, when, usual, .. } => vec![*when, *argument, *usual],
            Op::Build(values) | Op::Library(_, values) | Op::Call(_, values) => values.clone(),
            Op::Checked { position, when, .. } => when.iter().chain([position]).copied().collect(),
        }
    }
}

/// The iterations of `0..extent` that are at least each of `lower` and below each of `upper`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Range {
    pub var: Var,
    pub extent: i64,
    pub lower: Vec<Index>,
    pub upper: Vec<Index>,
    /// Whether the target's compiler is to unroll it.
    pub is_unrolled: bool,
}

/// How a loop uses scalable vectors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    /// It goes through its range in strips.
    Strips,
    /// It runs once, on all the lanes that the machine has.
    Whole,
}

impl Range {
    pub fn whole(var: Var, extent: i64) -> Range {
        Range { var, extent, lower: Vec::new(), upper: Vec::new(), is_unrolled: false }
    }

    /// The one value that it can have, and the range without the two limits that say so.
    pub fn single(&self) -> Option<(Index, Range)> {
        let value = self.lower.iter().find(|&own| self.upper.contains(&(own.clone() + 1)))?.clone();
        let mut rest = self.clone();
        rest.lower.retain(|own| *own != value);
        rest.upper.retain(|own| *own != value.clone() + 1);
        Some((value, rest))
    }

    pub fn coverage(&self) -> Option<Coverage> {
        match self.var {
            Var::Strip(StripVar::Start) => Some(Coverage::Strips),
            Var::Strip(StripVar::Whole) => Some(Coverage::Whole),
            _ => None,
        }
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
    /// The same with a dot product.
    AccumulateDot(Dot, usize, Value, Value),
    /// `is_near` asks for the first level of cache, not the second.
    Prefetch {
        memory: MemoryId,
        address: Index,
        is_near: bool,
    },
    /// No load is shared across it, or moved past it.
    Fence,
    /// Ends the innermost loop.
    Break,
    For(Range, Vec<Inst>),
    /// Nested loops whose iterations the threads share. With none, a function of its own that the
    /// running thread calls.
    Parallel(Vec<Range>, Vec<Inst>),
    If(Vec<Condition>, Vec<Inst>, Vec<Inst>),
    Device(gpu::Device),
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
