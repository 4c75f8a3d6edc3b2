//! Matrix products and convolutions: a tile for each block, with both operands in shared memory,
//! and a smaller one in each thread's registers.

use raddle_ir::index::ceil_div;
use raddle_ir::{Index, Interval, Load, Ranges, TensorId, Var};
use raddle_schedule::gpu::{GpuIndex, Space};
use raddle_schedule::region::span;
use raddle_schedule::{Action, LayoutDimension, Step};
use raddle_target::Gpu;

use super::{bind, bind_blocks, pack};
use crate::planner::{Loop, Planner, count, uses_axis, whole_loops};
use crate::rules::inline::is_padding;

/// The side of a block's tile, with that of a thread's. The first to fill the GPU is taken.
const TILES: [(i64, i64); 4] = [(128, 8), (64, 4), (32, 2), (16, 2)];
const MAX_WINDOW: i64 = 64;

pub struct Product {
    pub id: TensorId,
    /// The operand that has the rows, then the one that has the columns.
    pub operands: [Load; 2],
    /// The axes that only each of those has. The columns include the innermost.
    pub sides: [Vec<usize>; 2],
    /// Whether the rows are the second factor's.
    pub is_swapped: bool,
}

impl Product {
    pub fn of(planner: &Planner, gpu: &Gpu, id: TensorId) -> Option<Product> {
        let tensor = &planner.graph()[id];
        let mut operands = tensor.contraction()?.operands()?.map(Load::clone);
        let only = |own: usize| {
            let is_own = |&axis: &usize| {
                tensor.axes[axis].size() > 1
                    && uses_axis(&operands[own], axis)
                    && !uses_axis(&operands[1 - own], axis)
            };
            Vec::from_iter((0..tensor.rank()).filter(is_own))
        };
        let mut sides = [only(0), only(1)];
        let is_swapped = sides[0].last() > sides[1].last();
        if is_swapped {
            sides.reverse();
            operands.reverse();
        }
        let length =
            |side: &Vec<usize>| side.iter().map(|&axis| tensor.axes[axis].size()).product::<i64>();
        sides.iter().all(|side| length(side) >= gpu.shared_tile_side).then_some(Product {
            id,
            operands,
            sides,
            is_swapped,
        })
    }

    /// Returns the loop that is bound to blocks.
    pub fn schedule(&self, planner: &mut Planner, gpu: &Gpu, tile_steps: &mut Vec<Step>) -> Loop {
        let tensor = &planner.graph()[self.id];
        let (loops, rank) = (whole_loops(tensor), tensor.rank());
        let blocks = |sizes: &[i64]| {
            loops[..rank].iter().zip(sizes).map(|(l, &n)| ceil_div(l.extent, n)).product::<i64>()
        };
        let fills = |&(side, _): &(i64, i64)| {
            4 * blocks(&self.sizes(&loops, rank, side, gpu.barrier_depth))
                >= 3 * gpu.multiprocessors
        };
        let (side, registers) = TILES.into_iter().find(fills).unwrap_or(TILES[TILES.len() - 1]);
        let side = planner.choose(self.id, "block_side", side, &[16, 32, 64, 128, 256]);
        let registers = planner.choose(self.id, "thread_side", registers, &[1, 2, 4, 8]);
        let depth = planner.choose(self.id, "depth", gpu.barrier_depth, &[4, 8, 16, 32, 64]);
        let sizes = self.sizes(&loops, rank, side, depth);

        let mut steps = planner.edit(self.id);
        let (outer, inner): (Vec<_>, Vec<_>) =
            loops.iter().zip(&sizes).map(|(l, &n)| steps.split(l, n).into()).unzip();
        let of = |axes: &[usize]| Vec::from_iter(axes.iter().map(|&axis| inner[axis].clone()));
        let batch: Vec<_> = (0..rank).filter(|axis| !self.sides.concat().contains(axis)).collect();
        let (batch, rows, columns) = (of(&batch), of(&self.sides[0]), of(&self.sides[1]));
        steps.reorder(
            [&outer[..rank], &batch, &outer[rank..], &rows, &columns, &inner[rank..]]
                .into_iter()
                .flatten(),
        );
        let block = bind_blocks(&mut steps, &outer[..rank]);
        let [rows, columns] = [rows, columns].map(|side| steps.fuse(&side));
        let [row_threads, own_rows] = steps.split(&rows, registers);
        // Neighbouring threads read neighbouring vectors, so that they share no bank.
        let lanes = registers.min(gpu.access_bytes / 4);
        let [vectors, own_columns] = steps.split(&columns, lanes);
        let [turns, column_threads] =
            steps.split(&vectors, ceil_div(vectors.extent, registers / lanes));
        let threads = [row_threads, column_threads];
        steps.reorder(threads.iter().chain(&inner[rank..]).chain([
            &own_rows,
            &turns,
            &own_columns,
        ]));
        let threads = steps.fuse(&threads);
        bind(&mut steps, &threads, GpuIndex::Thread(0));
        [own_rows, turns].iter().for_each(|own| steps.unroll(own));
        steps.vectorize(&own_columns);

        let is_square = self.operands[0].tensor == self.operands[1].tensor;
        for operand in self.operands.iter().filter(|_| !is_square && count(&inner[rank..]) > 1) {
            let (extents, bytes) = (
                tile_of(planner, operand, &loops, &sizes),
                planner.graph()[operand.tensor].dtype.bytes(),
            );
            if extents.iter().copied().fold(bytes as i64, i64::saturating_mul)
                <= gpu.shared_tile_bytes
            {
                self.share(
                    planner,
                    (operand, &extents),
                    (&outer[outer.len() - 1], threads.extent),
                    tile_steps,
                );
            }
        }
        block
    }

    /// The tile's extent along each axis. Each side takes its innermost axes first.
    fn sizes(&self, loops: &[Loop], rank: usize, side: i64, depth: i64) -> Vec<i64> {
        let mut sizes = vec![1; loops.len()];
        let reduction: Vec<_> = (rank..loops.len()).collect();
        for (axes, mut room) in
            [(&self.sides[0], side), (&self.sides[1], side), (&reduction, depth)]
        {
            let mut taken = 1;
            for &axis in axes.iter().rev() {
                let extent = loops[axis].extent;
                let is_window = axis > rank && taken * extent <= MAX_WINDOW;
                let even = ceil_div(extent, ceil_div(extent, room));
                sizes[axis] = if is_window {
                    extent
                } else if extent % room == 0 || extent > 4 * room {
                    room
                } else {
                    even
                };
                (taken, room) = (taken * sizes[axis], (room / sizes[axis]).max(1));
            }
        }
        sizes
    }

    /// Brings an operand's tile to shared memory, with the reduction outermost. Padding is made there.
    fn share(
        &self,
        planner: &mut Planner,
        (operand, extents): (&Load, &[i64]),
        (at, threads): (&Loop, i64),
        tile_steps: &mut Vec<Step>,
    ) {
        let (graph, source) = (planner.graph(), operand.tensor);
        let subscripts = operand.affine().expect("operands are affine");
        let is_spatial = |axis: &usize| {
            subscripts[*axis].any_var(|var| var.expect_axis() < graph[self.id].rank())
        };
        let mut order: Vec<_> = (0..subscripts.len()).collect();
        order.sort_by_key(is_spatial);
        let whole = |axis: usize| LayoutDimension::whole(&graph[source].axes[axis].name);
        let mut actions = vec![
            Action::StoreIn { space: Space::Shared },
            Action::Layout { dimensions: order.iter().copied().map(whole).collect() },
        ];
        // A tile that is transposed on its way is filled in patches of 4 rows and 8 steps of the sum,
        // which take whole sectors from memory, and with this gap fall in distinct banks.
        let long = Vec::from_iter(order.iter().copied().filter(|&axis| extents[axis] > 1));
        if let &[depth, side] = &long[..]
            && planner.contiguous_axis(source) == Some(depth)
        {
            let named = |axis: usize| Loop {
                name: graph[source].axes[axis].name.clone(),
                extent: extents[axis],
                is_dynamic: false,
            };
            actions.push(Action::Pad {
                axis: named(side).name,
                before: 0,
                after: (4 - extents[side]).rem_euclid(8),
            });
            let mut steps = planner.steps_of_copy(source, &mut actions);
            let [[rows, row], [depths, step]] =
                [(side, 4), (depth, 8)].map(|(axis, n)| steps.split(&named(axis), n));
            let short = order.iter().filter(|axis| !long.contains(axis)).map(|&axis| named(axis));
            let loops = Vec::from_iter(short.chain([rows, depths, row, step]));
            steps.reorder(&loops);
            let all = steps.fuse(&loops);
            let [turns, threads] = steps.split(&all, threads);
            bind(&mut steps, &threads, GpuIndex::Thread(0));
            (turns.extent <= MAX_WINDOW).then(|| steps.unroll(&turns));
        }
        let is_made_here = planner.is_movable(source)
            && planner.only_reader(source) == Some(self.id)
            && is_padding(&graph[source]);
        if is_made_here {
            let mut steps = planner.edit(source);
            steps.compute_at(self.id, &at.name);
            actions.into_iter().for_each(|action| steps.push(action));
        } else {
            pack(planner, source, (self.id, &at.name), actions, tile_steps);
        }
    }
}

/// The box that one step of a block reads. Only sums of axes are certain to give it.
fn tile_of(planner: &Planner, operand: &Load, loops: &[Loop], sizes: &[i64]) -> Vec<i64> {
    let (mut ranges, mut outer, mut point) = (Ranges::default(), Vec::new(), Vec::new());
    for (position, (each, &size)) in loops.iter().zip(sizes).enumerate() {
        let [tile, within] = [0, 1].map(|n| Var::Loop(2 * position as u32 + n));
        ranges.set(tile, Interval::below(ceil_div(each.extent, size)));
        ranges.set(within, Interval::below(size));
        outer.push(tile);
        point.push(Index::from(tile) * size + within);
    }
    let source = &planner.graph()[operand.tensor];
    let extent = |(index, whole): (&Index, i64)| match index
        .vars()
        .iter()
        .all(|&var| index.stride(var).is_some())
    {
        true => span(&index.at(&point).simplified(&ranges), &outer, &ranges).count.min(whole),
        false
            if index.vars().iter().all(|var| var.as_axis().is_none_or(|axis| sizes[axis] == 1)) =>
        {
            1
        }
        false => {
            if source.is_dynamic() {
                i64::MAX
            } else {
                whole
            }
        }
    };
    let subscripts = operand.affine().expect("operands are affine");
    subscripts.iter().zip(source.shape()).map(extent).collect()
}
