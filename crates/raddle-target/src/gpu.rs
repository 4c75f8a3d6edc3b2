//! The limits of a GPU, and the figures that rules weigh their choices by.

#[derive(Debug)]
pub struct Gpu {
    /// What NVRTC compiles for.
    pub architecture: &'static str,
    pub compute_capability: (i32, i32),
    pub multiprocessors: i64,
    pub warp: i64,
    pub threads: i64,
    pub block: [i64; 3],
    pub grid: [i64; 3],
    /// For one block.
    pub shared_bytes: i64,
    /// For one thread, in registers or behind them.
    pub local_bytes: i64,
    /// For one block.
    pub registers: i64,
    /// The widest access of one thread.
    pub access_bytes: i64,
    /// Wide accesses that a thread has in flight, where there are rows enough to fill the GPU.
    pub accesses_in_flight: i64,
    /// The threads of a block that has no reason for another number.
    pub usual_threads: i64,
    /// The most elements of a row that one thread keeps, or takes in an unrolled loop.
    pub kept_elements: i64,
    /// The longest reduction that is not worth sharing between threads.
    pub short_reduction: i64,
    /// The fewest rows, and columns, over which a tile in shared memory pays.
    pub shared_tile_side: i64,
    /// Points of a reduction that are worth a barrier.
    pub barrier_depth: i64,
    /// The most shared memory for the tiles of a product that uses no tensor cores.
    pub shared_tile_bytes: i64,
    /// Buffers that hide the wait for a bulk copy.
    pub pipeline_buffers: i64,
    /// Neighbouring blocks take this many rows of tiles, so that they share operands in the cache.
    pub cached_tile_rows: i64,
    /// The most partial results that a thread combines one by one, where it could shuffle.
    pub serial_parts: i64,
    /// What ptxas needs for a `wgmma` besides its results. Neither can lie in local memory.
    pub wgmma_spare_registers: i64,
    /// Multiply-adds of 16-bit numbers by one multiprocessor's tensor cores, in a cycle.
    pub wgmma_rate: i64,
    /// Bytes that reach its shared memory from the cache, in a cycle.
    pub copy_rate: i64,
    /// Other instructions of single threads, in a cycle.
    pub instruction_rate: i64,
    /// The keys that an attention takes at a time.
    pub streamed_keys: i64,
    /// Cycles from a block's start until its first tile has arrived.
    pub start_cycles: i64,
}

impl Gpu {
    /// Whether it has the copy engine and the matrix instruction that raddle uses.
    pub fn is_hopper(&self) -> bool {
        self.compute_capability.0 == 9
    }

    /// Machine code serves later GPUs of its own generation.
    pub fn runs_on(&self, (major, minor): (i32, i32)) -> bool {
        major == self.compute_capability.0 && minor >= self.compute_capability.1
    }

    /// They are given out in eights, and a quarter of them serves every fourth warp.
    pub fn registers_for_each_of(&self, threads: i64) -> i64 {
        (self.registers / ((threads + 127) / 128 * 128) / 8 * 8).min(255)
    }
}

/// An H100. The count of multiprocessors only guides the rules.
pub const HOPPER: Gpu = Gpu {
    architecture: "sm_90a",
    compute_capability: (9, 0),
    multiprocessors: 132,
    warp: 32,
    threads: 1024,
    block: [1024, 1024, 64],
    grid: [(1 << 31) - 1, 65535, 65535],
    shared_bytes: 227 << 10,
    local_bytes: 64 << 10,
    registers: 64 << 10,
    access_bytes: 16,
    accesses_in_flight: 4,
    usual_threads: 128,
    kept_elements: 64,
    short_reduction: 32,
    shared_tile_side: 8,
    barrier_depth: 32,
    shared_tile_bytes: 40 << 10,
    pipeline_buffers: 6,
    cached_tile_rows: 8,
    serial_parts: 8,
    wgmma_spare_registers: 26,
    wgmma_rate: 2048,
    copy_rate: 48,
    instruction_rate: 128,
    streamed_keys: 64,
    start_cycles: 1500,
};

const fn other(architecture: &'static str, sm: i32, multiprocessors: i64, shared_kib: i64) -> Gpu {
    let (compute_capability, shared_bytes) = ((sm / 10, sm % 10), shared_kib << 10);
    Gpu { architecture, compute_capability, multiprocessors, shared_bytes, ..HOPPER }
}

/// They run the kernels that need no step of Hopper's. Each has the least shared memory of the GPUs
/// that its code serves.
pub static OTHERS: [Gpu; 5] = [
    other("sm_80", 80, 108, 99),
    other("sm_89", 89, 128, 99),
    other("sm_100", 100, 148, 227),
    other("sm_110", 110, 20, 227),
    other("sm_120", 120, 170, 99),
];
