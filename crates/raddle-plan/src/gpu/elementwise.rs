//! Stages with no reduction: each thread takes a few neighbours, a tile is transposed in shared
//! memory, or a thread walks a recurrence.

use raddle_ir::index::gcd;
use raddle_ir::{Load, TensorId, Var};
use raddle_schedule::gpu::{GpuIndex, Space};
use raddle_schedule::{Action, LayoutDimension, Step};
use raddle_target::Gpu;

use super::{bind, bind_blocks, gathers, last_run, pack};
use crate::planner::{Loop, Planner, Steps, count, whole_loops};

/// The elements of a tile that is transposed.
const TILE: i64 = 1024;

pub fn schedule(planner: &mut Planner, id: TensorId, gpu: &Gpu, tile_steps: &mut Vec<Step>) {
    let tensor = &planner.graph()[id];
    let (all, bytes) = (whole_loops(tensor), tensor.dtype.bytes() as i64);
    let order = tensor.recurrence().map_or(Vec::new(), |own| own.order.clone());
    let walked =
        Vec::from_iter(order.iter().map(|own| own.0).filter(|&axis| tensor.is_ordered_along(axis)));
    let free = planner.storage_order(id).into_iter().filter(|axis| !walked.contains(axis));
    let loops = Vec::from_iter(free.map(|axis| all[axis].clone()));
    if let Some(found) = Transposition::of(planner, id).filter(|_| walked.is_empty()) {
        return found.schedule(planner, id, gpu, tile_steps);
    }
    let is_wide = walked.is_empty() && !gathers(planner, id);
    let mut steps = planner.edit(id);
    if count(&loops) == 1 {
        return;
    }
    steps.reorder(loops.iter().chain(walked.iter().map(|&axis| &all[axis])));
    let (outer, run) = last_run(&loops);
    let mut rest = steps.fuse(run);
    let steady = count(&run[usize::from(run[0].is_dynamic)..]);
    let lanes = gcd(gpu.access_bytes / bytes.max(2), if is_wide { steady } else { 1 });
    if lanes > 1 {
        let [outer, lanes] = steps.split(&rest, lanes);
        steps.vectorize(&lanes);
        rest = outer;
    }
    let [blocks, threads] = steps.split(&rest, (2 * gpu.usual_threads).min(rest.extent));
    bind_blocks(&mut steps, &[outer, &[blocks]].concat());
    bind(&mut steps, &threads, GpuIndex::Thread(0));
}

/// A large source whose rows run along another axis than the stage's own.
struct Transposition {
    load: Load,
    /// The stage's axes along the source's memory, and along its own.
    axes: [usize; 2],
}

impl Transposition {
    fn of(planner: &Planner, id: TensorId) -> Option<Transposition> {
        let (graph, own) = (planner.graph(), planner.contiguous_axis(id)?);
        let (tensor, loads) = (&graph[id], graph[id].stage()?.body.loads());
        loads.iter().find_map(|&load| {
            let (subscripts, source) = (load.affine()?, &graph[load.tensor]);
            let row = &subscripts[planner.contiguous_axis(load.tensor)?];
            let along = |axis: &usize| {
                tensor.axes[*axis].size() > 1 && row.stride(Var::axis(*axis)) == Some(1)
            };
            let across = (0..tensor.rank()).rfind(along).filter(|_| !row.uses(Var::axis(own)))?;
            let is_stepped_once = |axis: usize| {
                let strides = subscripts
                    .iter()
                    .map(|at| at.stride(Var::axis(axis)))
                    .filter(|&n| n != Some(0));
                strides.eq([Some(1)])
            };
            let is_plain = [across, own].into_iter().all(is_stepped_once)
                && loads.iter().filter(|other| other.tensor == load.tensor).count() == 1
                && source.elements() >= TILE.max(tensor.elements() / 4)
                && graph.successor(load.tensor).is_none();
            is_plain.then(|| Transposition { load: load.clone(), axes: [across, own] })
        })
    }

    fn schedule(&self, planner: &mut Planner, id: TensorId, gpu: &Gpu, tile_steps: &mut Vec<Step>) {
        let (all, order) = (whole_loops(&planner.graph()[id]), planner.storage_order(id));
        let [across, own] = self.axes.map(|axis| all[axis].extent);
        let fitted =
            |extent: i64, other: i64| extent.min(TILE / gpu.warp * (gpu.warp / other).max(1));
        let sizes = [fitted(across, own), fitted(own, across)];
        let threads = 2 * gpu.usual_threads;

        let mut steps = planner.edit(id);
        let parts = [0, 1].map(|n| steps.split(&all[self.axes[n]], sizes[n]));
        let outer = |&axis: &usize| {
            self.axes
                .iter()
                .position(|&own| own == axis)
                .map_or(&all[axis], |n| &parts[n][0])
                .clone()
        };
        let (tiles, within) =
            (Vec::from_iter(order.iter().map(outer)), parts.clone().map(|[_, inner]| inner));
        steps.reorder(tiles.iter().chain(&within));
        let block = bind_blocks(&mut steps, &tiles);
        let shared_out = |steps: &mut Steps, loops: &[Loop]| {
            let all = steps.fuse(loops);
            let [turns, threads] = steps.split(&all, threads);
            bind(steps, &threads, GpuIndex::Thread(0));
            steps.unroll(&turns);
        };
        shared_out(&mut steps, &within);

        let source = &planner.graph()[self.load.tensor];
        let row = planner.contiguous_axis(self.load.tensor).expect("it has rows");
        let order = planner.storage_order(self.load.tensor);
        let whole = |&axis: &usize| LayoutDimension::whole(&source.axes[axis].name);
        let after = gap(sizes, source.dtype.bytes() as i64, gpu);
        let mut actions = vec![
            Action::StoreIn { space: Space::Shared },
            Action::Layout { dimensions: order.iter().map(whole).collect() },
            Action::Pad { axis: source.axes[row].name.clone(), before: 0, after },
        ];
        let boxed = |&axis: &usize| {
            let extent = if axis == row { count(&within) } else { 1 };
            Loop { name: source.axes[axis].name.clone(), extent, is_dynamic: false }
        };
        let loops = Vec::from_iter(order.iter().map(boxed));
        let mut copy = planner.steps_of_copy(self.load.tensor, &mut actions);
        copy.reorder(&loops);
        shared_out(&mut copy, &loops);
        pack(planner, self.load.tensor, (id, &block.name), actions, tile_steps);
    }
}

/// The least gap after each row of a tile with which the fewest accesses meet in a bank, whether a
/// warp walks along its rows or down its columns.
fn gap([length, rows]: [i64; 2], bytes: i64, gpu: &Gpu) -> i64 {
    let lanes = gpu.warp / (bytes / 4).max(1);
    let conflicts = |pitch: i64, place: &dyn Fn(i64) -> (i64, i64)| {
        let has_conflict = |&first: &i64| {
            let places = (first..(first + lanes).min(length * rows)).map(place);
            let words =
                Vec::from_iter(places.map(|(row, column)| (row * pitch + column) * bytes / 4));
            words.iter().any(|a| words.iter().any(|b| a != b && (a - b) % gpu.warp == 0))
        };
        (0..length * rows).step_by(lanes as usize).filter(has_conflict).count()
    };
    let both = |gap: &i64| {
        conflicts(length + gap, &|n| (n / length, n % length))
            + conflicts(length + gap, &|n| (n % rows, n / rows))
    };
    let mut all = 0..gpu.warp * (4 / bytes).max(1);
    all.clone().find(|own| both(own) == 0).or_else(|| all.by_ref().min_by_key(both)).unwrap_or(0)
}
