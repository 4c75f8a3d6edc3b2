//! Sizes past which a schedule is refused, so that none can hang the compiler.

/// Loops around one block.
pub const MAX_DEPTH: usize = 64;
/// Blocks in one kernel. Each cut doubles the blocks inside its loop.
pub const MAX_BLOCKS: usize = 256;
/// Atoms in one binding. Each fuse after a split nests its divisions one deeper.
pub const MAX_BINDING_SIZE: usize = 256;
/// Elements of storage padding on one side, and iterations that a prefetch looks ahead.
pub const MAX_DISTANCE: i64 = 1 << 16;
/// Steps in a time tile.
pub const MAX_TIME_TILE: i64 = 1 << 16;
/// Buffers of one pipeline.
pub const MAX_BUFFERS: i64 = 32;
