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
}

impl Gpu {
    /// They are given out in eights.
    pub fn registers_for_each_of(&self, threads: i64) -> i64 {
        (self.registers / threads / 8 * 8).min(255)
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
    pipeline_buffers: 4,
    cached_tile_rows: 8,
    serial_parts: 8,
    wgmma_spare_registers: 26,
};
