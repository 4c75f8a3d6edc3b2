//! What only a GPU's kernels have.

use raddle_ir::{Index, Ranges, Var};
use raddle_module::gpu::Launch;
use raddle_schedule::gpu::GpuIndex;

use super::MemoryId;

pub struct Threads {
    pub launch: Launch,
    /// The variables that stand for the thread's or the block's index.
    pub indices: Vec<(Var, GpuIndex)>,
    pub ranges: Ranges,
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
