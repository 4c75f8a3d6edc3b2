//! Chooses where each reduction keeps its running results: in registers wherever the loops allow it,
//! in the buffer that `accumulate` asks for, or else in the tensor itself.

use raddle_ir::index::ceil_div;
use raddle_ir::{Graph, Interval, TensorId};
use raddle_schedule::accumulation::{RegisterTile, writing_part};
use raddle_schedule::nest::{Accumulation, Loop, LoopKind, Node, Storage, sites};
use raddle_schedule::region::storage_for;
use raddle_schedule::verify::accumulation::is_sound;
use raddle_target::Target;

use super::vector_loops::width;

/// A tile of more than this many times the machine's registers stays in memory.
const MAX_OVERFLOW: i64 = 4;

pub fn place(graph: &Graph, nodes: &mut [Node], target: &Target, outer: &[&Loop]) {
    for node in nodes {
        let Node::Loop(each) = node else { continue };
        let fits =
            |tile| vectors_of(&tile, graph, target) <= MAX_OVERFLOW * target.vector_registers;
        let is_tile = each.reduces
            && each.extent > 1
            && each.dot.is_none()
            && RegisterTile::of(graph, each).is_some_and(fits);
        let sound = |each: &Loop, how| Some(how).filter(|how| is_sound(graph, outer, each, how));
        each.accumulation = is_tile.then(|| sound(each, Accumulation::Registers)).flatten();
        let header = Loop { accumulation: each.accumulation.clone(), ..each.header() };
        place(graph, &mut each.body, target, &[outer, &[&header]].concat());
        if each.accumulator.is_some()
            && each.accumulation.is_none()
            && !is_all_in_registers(writing_part(each).0, each.owner)
        {
            each.accumulation = sound(each, Accumulation::Buffer(buffer(graph, outer, each)));
        }
    }
}

/// How many registers the tile takes.
pub fn vectors_of(tile: &RegisterTile, graph: &Graph, target: &Target) -> i64 {
    let vectors = |each: &&Loop| match each.kind {
        LoopKind::Vector => ceil_div(each.extent, width(&graph[tile.block.stage], target)),
        _ => each.extent,
    };
    tile.spatial.iter().map(vectors).fold(1, i64::saturating_mul)
}

fn is_all_in_registers(nodes: &[Node], id: TensorId) -> bool {
    nodes.iter().all(|node| match node {
        Node::Loop(each) if each.owner == id && each.extent > 1 => {
            each.accumulation == Some(Accumulation::Registers)
        }
        Node::Loop(each) if each.owner == id => is_all_in_registers(&each.body, id),
        _ => true,
    })
}

/// The box of its owner that one iteration of a loop writes.
fn buffer(graph: &Graph, outer: &[&Loop], each: &Loop) -> Storage {
    let (outer, all) = ([outer, &[each]].concat(), sites(&each.body));
    let writers = all.iter().filter(|site| site.block.stage == each.owner);
    let mut writes = Vec::from_iter(writers.map(|site| site.write(graph)));
    for write in &mut writes {
        outer.iter().for_each(|own| write.ranges.set(own.var, Interval::below(own.extent)));
    }
    let vars = Vec::from_iter(outer.iter().map(|own| own.var));
    storage_for(&Storage::row_major(&graph[each.owner].shape()), &writes, &vars)
}
