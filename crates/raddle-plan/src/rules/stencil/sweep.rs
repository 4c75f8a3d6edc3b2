//! The loops of one stage: blocks for the cache, and tiles of rows that share their loads.

use raddle_ir::TensorId;
use raddle_ir::index::ceil_div;
use raddle_schedule::time_loop::Tiling;

use super::footprint::Footprint;
use crate::planner::{Loop, Planner, Steps, count, whole_loops};
use crate::rules::walk::work;
use crate::rules::{even_block, tasks_for};

/// The most rows of a tile along its first axis, whose neighbours lie furthest apart.
const MAX_ROWS: i64 = 4;
/// Planes in a block that holds other stages, which are computed again where blocks meet.
const HOST_PLANES: i64 = 16;
const MIN_BLOCK_ROWS: i64 = 8;
const MIN_BLOCK_LENGTH: i64 = 64;
const MIN_DEPTH_FOR_SHORT_ROWS: i64 = 8;

#[derive(Clone)]
pub struct Sweep {
    id: TensorId,
    /// For each axis, the points in a tile: rows, and then the length of each.
    pub tile: Vec<i64>,
    /// For each axis, the most points in a block.
    blocks: Vec<i64>,
}

impl Sweep {
    pub fn of(planner: &Planner, id: TensorId) -> Sweep {
        let (graph, lanes) = (planner.graph(), planner.lanes(id));
        let (tensor, reads) = (&graph[id], Footprint::all(graph, id));
        let (last, size) = (tensor.rank() - 1, tensor.dtype.bytes() as i64);
        let spread = |axis: usize| reads.iter().map(|read| read.spread(axis)).max().unwrap_or(0);
        let cost = i64::from(tensor.stage().expect("only stages sweep").body.cost());
        let mut tile = vec![1; last + 1];
        let mut blocks = Vec::from_iter(whole_loops(tensor).iter().map(|each| each.extent));
        tile[last] = lanes;
        // Rows share loads along the axes on which the stencil reaches out.
        let most_rows = [MAX_ROWS, planner.target.vector_registers / 16];
        for (axis, most) in (0..last).zip(most_rows) {
            let room = (planner.core.tile_instructions
                / (cost * tile[..last].iter().product::<i64>()))
            .max(1);
            let rows = 1 << most.min(room).min(2 * spread(axis)).max(1).ilog2();
            let what = format!("rows_{}", tensor.axes[axis].name);
            tile[axis] = planner.choose(id, &what, rows, &[1, 2, 4, 8]).min(blocks[axis]);
        }
        if last == 2 && spread(0) > 0 {
            let planes: i64 = reads.iter().map(|read| read.spread(0) + tile[0]).sum();
            let rows = planner.target.l2_bytes / 2 / ((planes + tile[0]) * blocks[2] * size);
            let rows = (rows - spread(1)).max(MIN_BLOCK_ROWS);
            let rows = planner.choose(id, "block", rows, &[8, 16, 32, 64, 128]);
            blocks[1] = even_block(blocks[1], rows, tile[1]);
        }
        Sweep { id, tile, blocks }
    }

    /// For an image that is swept once. Its tiles share whole rows of what was inlined.
    pub fn tall(planner: &Planner, id: TensorId) -> Sweep {
        let (mut sweep, tensor) = (Sweep::of(planner, id), &planner.graph()[id]);
        let cost = i64::from(tensor.stage().expect("only stages sweep").body.cost());
        let is_tiled = |&axis: &usize| {
            Footprint::all(planner.graph(), id).iter().any(|read| read.spread(axis) > 0)
        };
        if let Some(axis) = tensor.rank().checked_sub(2).filter(is_tiled) {
            let room = (4 * planner.core.tile_instructions / cost).clamp(1, 2 * MAX_ROWS);
            sweep.tile[..axis].fill(1);
            sweep.tile[axis] = (1 << room.ilog2()).min(sweep.blocks[axis]);
        }
        sweep
    }

    /// Over all its points, in blocks that hold the guests.
    pub fn schedule_whole(mut self, planner: &mut Planner, guests: &[TensorId]) {
        let loops = whole_loops(&planner.graph()[self.id]);
        if !guests.is_empty() {
            let size = |&id: &TensorId| planner.graph()[id].dtype.bytes() as i64;
            self.fit_guests(planner.target.l2_bytes / 2 / guests.iter().map(size).sum::<i64>());
        }
        let all_work = guests.iter().chain([&self.id]).map(|&each| work(planner, each)).sum();
        if let Some(block) = self.write_shared(planner, &loops, all_work).last() {
            guests.iter().for_each(|&guest| planner.edit(guest).compute_at(self.id, &block.name));
        }
    }

    /// Shrinks the blocks towards so many points.
    fn fit_guests(&mut self, points: i64) {
        let last = self.blocks.len() - 1;
        for axis in 0..last.max(1) {
            let others = self.blocks.iter().product::<i64>() / self.blocks[axis];
            let most = (points / others).max(if axis == 0 { HOST_PLANES } else { MIN_BLOCK_ROWS });
            self.blocks[axis] = even_block(self.blocks[axis], most, self.tile[axis]);
        }
    }

    /// Over the loops from that of `axis` on, which lie inside others.
    pub fn schedule_from(&self, planner: &mut Planner, loops: &[Loop], axis: usize) {
        let (tile, blocks) =
            (self.tile[axis..].to_vec(), loops[axis..].iter().map(|each| each.extent).collect());
        Sweep { id: self.id, tile, blocks }.write(&mut planner.edit(self.id), &loops[axis..]);
    }

    /// Over one window of a time tile.
    pub fn schedule_window(mut self, planner: &mut Planner, tiling: &Tiling) {
        let mut loops = whole_loops(&planner.graph()[self.id]);
        let points = count(&loops);
        for (each, count) in loops.iter_mut().zip(tiling.counts()) {
            each.extent = count.unwrap_or(each.extent);
        }
        if loops.len() == 3 && loops[0].extent <= self.tile[0] {
            self.block_for_first_cache(planner, tiling.depth());
        }
        match tiling.is_parallel() {
            true => self.write(&mut planner.edit(self.id), &loops),
            false => {
                let own_work = work(planner, self.id) / ceil_div(points, count(&loops));
                self.write_shared(planner, &loops, own_work)
            }
        };
    }

    /// In a window one tile thick, only y brings rows back. They stay in the first cache if they are short.
    fn block_for_first_cache(&mut self, planner: &Planner, depth: i64) {
        let (graph, [planes, rows]) = (planner.graph(), [self.tile[0], self.tile[1]]);
        let reads = Footprint::all(graph, self.id);
        let touched = reads.iter().map(|read| read.rows_under(planes, rows)).sum::<i64>();
        let column = (touched + planes * rows) * graph[self.id].dtype.bytes() as i64;
        let length = 1 << (planner.target.l1_bytes / 2 / column).max(MIN_BLOCK_LENGTH).ilog2();
        // Short rows defeat the processor's prefetching, which matters unless little comes from afar.
        let is_near =
            depth >= MIN_DEPTH_FOR_SHORT_ROWS && reads.iter().all(|read| read.offsets.len() > 1);
        let length = if is_near { length } else { self.blocks[2] };
        let length = planner.choose(self.id, "length", length, &[32, 64, 128, 256, 1024]);
        if length < self.blocks[2] {
            self.blocks[1] = graph[self.id].axes[1].size();
            self.blocks[2] = even_block(self.blocks[2], length, self.tile[2]);
        }
    }

    /// With as many blocks as so much work is worth, which the threads share.
    fn write_shared(&self, planner: &mut Planner, loops: &[Loop], work: i64) -> Vec<Loop> {
        let (mut shared, tasks) = (self.clone(), tasks_for(planner, work));
        for axis in 0..(loops.len() - 1).max(1) {
            let counts = loops.iter().zip(&shared.blocks);
            let counts: Vec<_> = counts.map(|(each, &most)| ceil_div(each.extent, most)).collect();
            let parts = ceil_div(tasks, counts.iter().product::<i64>() / counts[axis]);
            let most = ceil_div(loops[axis].extent, parts).min(shared.blocks[axis]);
            shared.blocks[axis] = even_block(loops[axis].extent, most, self.tile[axis]);
        }
        let mut steps = planner.edit(self.id);
        let blocks = shared.write(&mut steps, loops);
        blocks.iter().filter(|_| tasks > 1).for_each(|each| steps.parallel(each));
        blocks
    }

    /// Returns the loops over blocks.
    fn write(&self, steps: &mut Steps, loops: &[Loop]) -> Vec<Loop> {
        let (mut blocks, mut tiles, mut rows) = (Vec::new(), Vec::new(), Vec::new());
        for (axis, each) in loops.iter().enumerate() {
            let mut each = each.clone();
            if self.blocks[axis] < each.extent {
                let [outer, inner] = steps.split(&each, self.blocks[axis]);
                each = inner;
                blocks.push(outer);
            }
            if axis + 1 < loops.len() && self.tile[axis] > 1 {
                let [outer, inner] = steps.split(&each, self.tile[axis]);
                each = outer;
                rows.push(inner);
            }
            tiles.push(each);
        }
        steps.reorder(blocks.iter().chain(&tiles).chain(&rows));
        rows.iter().for_each(|each| steps.unroll(each));
        let [_, vector] = steps.split(&tiles[tiles.len() - 1], self.tile[tiles.len() - 1]);
        steps.reorder(rows.iter().chain([&vector]));
        steps.vectorize(&vector);
        blocks
    }
}
