//! How large a size may become for which no one has declared a range.

use raddle_ir::Graph;
use raddle_ir::limits::{MAX_DYNAMIC_ELEMENTS, MAX_DYNAMIC_POINTS};

/// It may first be so many times its typical value. That shrinks in steps until the tensors are
/// within the limits.
pub const MAX_GROWTH: i64 = 1 << 12;
pub const GROWTH_STEP: i64 = 4;
/// The least size that the rules plan for on a first axis, which is usually a batch.
const TYPICAL_BATCH: i64 = 4;

/// The size that the rules plan for, from that of an example.
pub fn typical(example: i64, is_batch: bool) -> i64 {
    let floor = if is_batch { TYPICAL_BATCH } else { raddle_ir::TYPICAL_LENGTH };
    (example.max(floor) as u64).next_power_of_two() as i64
}

/// Whether steps may still pad and tile its tensors, at the largest of those sizes.
pub fn leaves_room(graph: &Graph) -> bool {
    const ROOM: i64 = 16;
    let fits = |id| {
        graph[id].elements() <= MAX_DYNAMIC_ELEMENTS / ROOM
            && graph[id].points() <= MAX_DYNAMIC_POINTS / ROOM
    };
    graph.sizes.iter().all(|size| size.is_declared) || graph.ids().all(fits)
}
