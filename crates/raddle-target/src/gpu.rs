//! The limits of a GPU.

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
};
