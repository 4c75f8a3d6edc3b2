//! What one thread of a GPU kernel does, with explicit memories, barriers and copies.

use raddle_ir::{Condition, DType, Expr, Index, Ranges, Reducer, TensorId, Var};
use raddle_module::IndexCheck;
use raddle_module::gpu::Launch;
use raddle_schedule::gpu::GpuIndex;

pub struct Function {
    /// The tensor behind each of its buffer parameters.
    pub arguments: Vec<TensorId>,
    pub memories: Vec<Memory>,
    pub checks: Vec<IndexCheck>,
    pub launch: Launch,
    /// The variables that stand for the thread's or the block's index.
    pub indices: Vec<(Var, GpuIndex)>,
    pub ranges: Ranges,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MemoryId(pub usize);

pub struct Memory {
    pub place: Place,
    pub dtype: DType,
    pub elements: i64,
    /// The span in bytes, or 0 for none.
    pub swizzle: i64,
    /// Whether barriers must order its writes and its reads. A pipeline places its own.
    pub is_exchanged: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Global { argument: usize, is_written: bool },
    Shared { offset: i64 },
    Registers,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cell {
    pub memory: MemoryId,
    pub address: Index,
}

impl Cell {
    pub fn new(memory: MemoryId, address: impl Into<Index>) -> Cell {
        Cell { memory, address: address.into() }
    }

    /// In a value, a load's tensor is a memory, and its first subscript the address. Each subscript
    /// that depends on data follows, as three: its variable in the address, its check, and itself.
    pub fn load(&self, dtype: DType) -> Expr {
        Expr::load(TensorId(self.memory.0 as u32), dtype, [self.address.clone()])
    }

    pub fn of(load: &raddle_ir::Load) -> Cell {
        let address = load.subscripts[0].as_affine().expect("an address comes first");
        Cell::new(MemoryId(load.tensor.position()), address.clone())
    }

    fn map(&self, change: &impl Fn(&Index) -> Index) -> Cell {
        Cell::new(self.memory, change(&self.address))
    }
}

/// Tells apart the statements of different blocks, whose threads may share out cells differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin(pub usize);

#[derive(Clone, Debug)]
pub enum Stmt {
    For {
        var: Var,
        extent: i64,
        is_unrolled: bool,
        body: Vec<Stmt>,
    },
    /// Never holds a statement that threads must reach together.
    If(Vec<Condition>, Vec<Stmt>),
    Store {
        to: Cell,
        value: Expr,
        origin: Origin,
    },
    /// One aligned access of several elements.
    Move {
        to: Cell,
        from: Cell,
        bytes: i64,
        origin: Origin,
    },
    /// From here on the memory holds other elements.
    Reuse(MemoryId),
    /// Leaves in each of `lanes` neighbouring threads the reduction of all their values.
    Shuffle {
        cell: Cell,
        dtype: DType,
        reducer: Reducer,
        lanes: i64,
    },
    Barrier,
    /// Puts the thread's reads and writes before those of the copy engine and the tensor cores.
    ProxyFence,
    InitBarrier(Cell),
    /// Arrives at a barrier, which then also waits for this many bytes.
    Expect {
        barrier: Cell,
        bytes: i64,
    },
    Wait {
        barrier: Cell,
        parity: Index,
    },
    /// A load if it has a barrier to report to, or else a store.
    Bulk {
        map: usize,
        tile: Cell,
        coordinates: Vec<Index>,
        barrier: Option<Cell>,
    },
    /// Waits until the thread's stores have read their tiles.
    FinishStores,
    Matrix {
        results: Cell,
        columns: i64,
        operands: [Operand; 2],
    },
    /// Comes before a group of matrix instructions into these registers.
    BeginMatrices(MemoryId),
    CommitMatrices,
    /// Waits until no more than `pending` groups are unfinished.
    FinishMatrices {
        results: MemoryId,
        pending: i64,
    },
}

/// What a matrix descriptor says. Offsets are in bytes.
#[derive(Clone, Debug)]
pub struct Operand {
    pub start: Cell,
    pub leading: i64,
    pub stride: i64,
    /// Whether the rows or the columns are contiguous, and not the depth.
    pub is_transposed: bool,
}

impl Stmt {
    pub fn when(conditions: Vec<Condition>, body: Vec<Stmt>) -> Vec<Stmt> {
        match conditions.is_empty() || body.is_empty() {
            true => body,
            false => vec![Stmt::If(conditions, body)],
        }
    }

    pub fn unrolled(var: Var, extent: i64, body: Vec<Stmt>) -> Vec<Stmt> {
        vec![Stmt::For { var, extent, is_unrolled: true, body }]
    }

    pub fn body(&self) -> &[Stmt] {
        match self {
            Stmt::For { body, .. } | Stmt::If(_, body) => body,
            _ => &[],
        }
    }

    /// It and the statements inside it.
    pub fn all(&self) -> Vec<&Stmt> {
        std::iter::once(self).chain(self.body().iter().flat_map(Stmt::all)).collect()
    }

    /// Rebuilds the statements directly inside it.
    pub fn map_body(mut self, change: impl FnOnce(Vec<Stmt>) -> Vec<Stmt>) -> Stmt {
        if let Stmt::For { body, .. } | Stmt::If(_, body) = &mut self {
            *body = change(std::mem::take(body));
        }
        self
    }

    /// Passes the indices of a statement that fills a tile through `change`.
    pub fn map_indices(&self, change: &impl Fn(&Index) -> Index) -> Stmt {
        let mut mapped = self.clone();
        match &mut mapped {
            Stmt::If(conditions, _) => conditions.iter_mut().for_each(|c| *c = c.map(change)),
            Stmt::Store { to, value, .. } => {
                (*to, *value) = (to.map(change), value.map_indices(change));
            }
            Stmt::Move { to, from, .. } => (*to, *from) = (to.map(change), from.map(change)),
            Stmt::Expect { barrier, .. } => *barrier = barrier.map(change),
            Stmt::Bulk { tile, coordinates, barrier, .. } => {
                (*tile, *barrier) = (tile.map(change), barrier.as_ref().map(|b| b.map(change)));
                coordinates.iter_mut().for_each(|index| *index = change(index));
            }
            Stmt::For { .. } | Stmt::ProxyFence => {}
            other => unreachable!("{other:?} fills no tile"),
        }
        mapped.map_body(|body| body.iter().map(|inner| inner.map_indices(change)).collect())
    }

    /// How many statements it makes once it is unrolled.
    pub fn size(&self) -> i64 {
        let inside = self.body().iter().map(Stmt::size).fold(0, i64::saturating_add);
        match self {
            Stmt::For { extent, is_unrolled: true, .. } => inside.saturating_mul(*extent),
            Stmt::For { .. } | Stmt::If(..) => inside,
            _ => 1,
        }
    }
}
