//! The figures of a processor's core that rules weigh their choices by.

#[derive(Debug)]
pub struct Core {
    /// Bytes in a cache line.
    pub line_bytes: i64,
    /// Addresses that are a multiple of this apart share a set of the first cache.
    pub way_bytes: i64,
    /// Rows a multiple of this many bytes apart share the few sets of a first-level cache.
    pub conflict_bytes: i64,
    /// Elements added to each such row.
    pub conflict_padding: i64,
    /// How far ahead a stream from memory is fetched.
    pub prefetch_bytes: i64,
    /// More fetches than this in one iteration would only queue.
    pub fetches_in_flight: usize,
    /// Multiply-adds that must be in flight to keep two units busy.
    pub products_in_flight: f64,
    /// Independent results that keep the arithmetic units busy.
    pub chains: i64,
    /// A statement with fewer dependent operations overlaps with the next one unaided.
    pub overlapped_chain: usize,
    /// A register tile of more rows needs more address registers and cache ways than there are.
    pub tile_rows: i64,
    /// How much an address for each row slows a tile.
    pub address_cost: f64,
    /// Multiply-adds of vectors that fit in the time that a vector takes to come from memory.
    pub memory_cost: f64,
    /// The same for loading, transforming twice and storing one vector of a Winograd tile.
    pub transform_cost: f64,
    /// Steps of the reduction that starting and finishing a register tile cost.
    pub tile_overhead: f64,
    /// Operations for each point that cost no more than storing a value and loading it again.
    pub reload_cost: i64,
    /// Operations below which waking another thread costs more than it saves.
    pub wake_cost: i64,
    /// The fewest vectors that are worth a task.
    pub task_vectors: i64,
    /// The fewest points that are worth a turn of a wavefront.
    pub front_points: i64,
    /// A stencil of more instructions waits for no memory.
    pub memory_bound_cost: u32,
    /// Time tiles pay if they take the traffic to memory below this share of a plain loop's.
    pub time_tile_traffic: f64,
    /// The share of that traffic which it costs to keep them in the third cache, and not the second.
    pub far_cache_traffic: f64,
    /// The most instructions in a stencil's register tile.
    pub tile_instructions: i64,
    /// Steps after which copying a field into padded storage and back has paid.
    pub padding_steps: i64,
    /// The same for a field whose planes meet in the cache.
    pub conflict_padding_steps: i64,
    /// The most points in a window whose padding is cheaper to test for than to store.
    pub tested_window: i64,
    /// Winograd tiles over which reading the weights from memory is paid off.
    pub winograd_tiles: i64,
    /// Rows over which packing a contraction's other operand is paid off.
    pub packing_rows: i64,
    /// A block of fewer rows than this is not worth reading the columns' operand again for.
    pub cached_rows: i64,
    /// The rows of a block that cannot stay in the cache in any case.
    pub streamed_rows: i64,
    /// The fewest rows of a block that is made only to have more tasks.
    pub task_rows: i64,
    /// An innermost reduction loop this short costs more in branches than in work.
    pub unrolled_depth: i64,
    /// A step of so few multiply-adds is taken twice in each iteration, to dilute the loop's own work.
    pub doubled_products: i64,
    /// After a reduction longer than this, waiting for the epilogue's memory no longer shows.
    pub fetching_depth: i64,
}

/// Measured on x86-64. The other families use these until they are measured too.
pub const TYPICAL: Core = Core {
    line_bytes: 64,
    way_bytes: 4096,
    conflict_bytes: 2048,
    conflict_padding: 16,
    prefetch_bytes: 8192,
    fetches_in_flight: 32,
    products_in_flight: 9.0,
    chains: 4,
    overlapped_chain: 12,
    tile_rows: 8,
    address_cost: 1.015,
    memory_cost: 18.0,
    transform_cost: 14.0,
    tile_overhead: 4.0,
    reload_cost: 16,
    wake_cost: 40_000,
    task_vectors: 128,
    front_points: 2048,
    memory_bound_cost: 1200,
    time_tile_traffic: 0.6,
    far_cache_traffic: 0.06,
    tile_instructions: 800,
    padding_steps: 64,
    conflict_padding_steps: 16,
    tested_window: 49,
    winograd_tiles: 24,
    packing_rows: 216,
    cached_rows: 80,
    streamed_rows: 400,
    task_rows: 64,
    unrolled_depth: 7,
    doubled_products: 12,
    fetching_depth: 1024,
};
