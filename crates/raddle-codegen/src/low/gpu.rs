//! What only a GPU's kernels have.

use raddle_ir::{Index, Ranges, Var};
use raddle_module::gpu::Launch;

use super::MemoryId;

pub struct Threads {
    pub launch: Launch,
    /// The variables that the kernel is given, each after those that it depends on.
    pub given: Vec<(Var, Given)>,
    /// For each dimension of the grid, the loops that share it, outermost first.
    pub blocks: [Vec<Var>; 3],
    /// Under `specialize`, how many threads compute.
    pub workers: Option<i64>,
    pub ranges: Ranges,
}

#[derive(Clone, Debug)]
pub enum Given {
    Thread(usize),
    Warp,
    Lane,
    /// That of the time loop.
    Step,
    /// How many tiles a persistent block takes.
    Turns,
    Computed(Index),
}

impl Threads {
    pub fn vars(&self) -> impl Iterator<Item = Var> {
        self.given.iter().map(|own| own.0).chain(self.blocks.iter().flatten().copied())
    }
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
}

#[derive(Clone, Debug)]
pub enum Device {
    /// One aligned access of several elements.
    Move {
        to: Cell,
        from: Cell,
        bytes: i64,
    },
    /// From here on, a thread's own array holds nothing.
    Forget(MemoryId),
    /// Brings a line to the L2 cache.
    Prefetch(Cell),
    /// Gives the loops that are bound to blocks their values in this turn of a persistent block.
    Locate(Var),
    /// Of the threads that compute.
    Barrier,
    BarrierOfAll,
    Exit,
    /// Puts the thread's reads and writes before those of the copy engine and the tensor cores.
    ProxyFence,
    InitBarrier {
        barrier: Cell,
        arrivals: i64,
    },
    /// Arrives at a barrier once for the whole warp.
    Release(Cell),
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
    /// Comes before a group of matrix instructions, with their results and any operand in registers.
    BeginMatrices(MemoryId, Option<MemoryId>),
    CommitMatrices,
    /// Waits until no more than `pending` groups are unfinished.
    FinishMatrices {
        results: MemoryId,
        pending: i64,
    },
}

/// What a matrix descriptor says. Offsets are in bytes. An operand in registers has only its start.
#[derive(Clone, Debug)]
pub struct Operand {
    pub start: Cell,
    pub leading: i64,
    pub stride: i64,
    /// Whether the rows or the columns are contiguous, and not the depth.
    pub is_transposed: bool,
}
