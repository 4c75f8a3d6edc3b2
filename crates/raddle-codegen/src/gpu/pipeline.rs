//! Fills the tiles of later iterations while this one computes.
//!
//! Iterations are counted across all the sequential loops around the tiles, so a pipeline does not
//! drain between two results. Trip `n` uses buffer `n % buffers`.

use raddle_ir::{Condition, DType, Index, TensorId};
use raddle_schedule::nest::{Loop, Node, sites};
use raddle_schedule::{Action, Refusal};

use super::thread::Stmt;
use super::{Lowered, Lowerer, matrix};
use crate::low::MemoryId;
use crate::low::gpu::{Cell, Device};

#[derive(Default)]
pub struct Pipeline {
    buffers: i64,
    memories: Vec<MemoryId>,
    /// What all threads do to fill the present trip's tiles.
    pub plain: Vec<Stmt>,
    /// What the elected thread does, with the barrier that hears of it and the bytes that it moves.
    pub bulk: Vec<Stmt>,
    pub barrier: Option<Cell>,
    pub bytes: i64,
}

impl<'a> Lowerer<'a> {
    fn sequential_loops(&self) -> Vec<&'a Loop> {
        self.path.iter().copied().filter(|each| self.is_sequential(each)).collect()
    }

    /// The number of the present iteration of the open loops, and how many there are.
    pub(super) fn trip(&self) -> (Index, i64) {
        let (digits, shape): (Vec<_>, Vec<_>) =
            self.sequential_loops().iter().map(|each| (Index::from(each.var), each.extent)).unzip();
        (Index::flatten(&digits, &shape), shape.iter().product())
    }

    /// Whether a local of `holder` is filled ahead of its iteration. It must depend on nothing that
    /// the kernel computes.
    pub(super) fn is_fetched(&self, holder: &Loop, id: TensorId) -> bool {
        let (graph, gpu) = (self.graph, &self.nest.gpu);
        let is_shared = gpu.space(id) == Some(raddle_schedule::gpu::Space::Shared);
        let is_apart = |node: &Node| {
            let inside = sites(std::slice::from_ref(node));
            let is_given = |source: &TensorId| !self.written.contains(source);
            inside.iter().all(|site| site.block.stage != id)
                || (inside.len() == 1 && inside[0].block.sources(graph).iter().all(is_given))
        };
        let is_threaded = self.path.iter().any(|each| self.is_threaded(each));
        (gpu.is_bulk_copy(id) || (is_shared && holder.buffers > 1))
            && gpu.space(id) != Some(raddle_schedule::gpu::Space::Local)
            && !is_threaded
            && !graph[id].is_reduction()
            && holder.body.iter().all(is_apart)
    }

    pub(super) fn pipeline(&mut self, holder: &Loop) -> Lowered<Pipeline> {
        let fetched: Vec<_> =
            holder.locals.iter().map(|l| l.0).filter(|&id| self.is_fetched(holder, id)).collect();
        if fetched.is_empty() && holder.buffers > 1 {
            let refusal = Refusal::new(
                format!("`{}` holds no tile that can be filled ahead", holder.name),
                "`pack` a tensor from another kernel there, outside all thread loops, and `store_in(shared)`",
            );
            let is_pipeline = |action: &Action| matches!(action, Action::Pipeline { .. });
            let blame = |refusal, &id: &TensorId| self.nest.gpu.blame(refusal, id, is_pipeline);
            return Err(self.written.iter().fold(refusal, blame));
        }
        let (trip, trips) = self.trip();
        let buffers = holder.buffers.min(trips);
        let barrier = fetched.iter().any(|&id| self.nest.gpu.is_bulk_copy(id)).then(|| {
            let barriers = self.output.shared(DType::U64, buffers, 0);
            Cell::new(barriers, (trip % buffers).simplified(&self.ranges))
        });
        let memories = fetched.iter().map(|id| self.locations[id].memory).collect();
        Ok(Pipeline { buffers, memories, barrier, ..Pipeline::default() })
    }

    /// The iteration's statements, between the wait for its tiles and the refill of a buffer.
    pub(super) fn run_pipeline(&mut self, pipeline: Pipeline, mut work: Vec<Stmt>) -> Vec<Stmt> {
        let Pipeline { buffers, memories, plain, mut bulk, barrier, bytes } = pipeline;
        if memories.is_empty() {
            return work;
        }
        let is_for_matrices = matrix::reads_only(&work, &memories);
        // Matrix instructions may run on into the next trip, which then refills their buffer.
        let overlaps = buffers > 1 && plain.is_empty() && is_for_matrices;
        let ahead = buffers - i64::from(overlaps);
        if overlaps {
            work = matrix::in_groups(work, 1);
        }
        let (trip, trips) = self.trip();
        // The copy engine is not ordered after the threads' own reads without a fence.
        let needs_fence = barrier.is_some() && !is_for_matrices;
        if let Some(barrier) = barrier {
            let buffer = self.fresh(buffers);
            let each = vec![Stmt::Device(Device::InitBarrier(Cell::new(barrier.memory, buffer)))];
            let mut all = Stmt::unrolled(buffer, buffers, each);
            all.push(Stmt::Device(Device::ProxyFence));
            self.output.prologue.extend(Stmt::when(self.geometry.elected(), all));
            let parity = (trip.clone() / buffers % 2).simplified(&self.ranges);
            work.insert(0, Stmt::Device(Device::Wait { barrier: barrier.clone(), parity }));
            bulk.insert(0, Stmt::Device(Device::Expect { barrier, bytes }));
        }
        let fill = [Stmt::when(self.geometry.elected(), bulk), plain].concat();
        let first = self.fresh(ahead);
        let body = self.at_trip(&fill, first.into());
        self.output.prologue.extend(Stmt::repeated(first, ahead, false, body));
        self.output.prologue.push(Stmt::Device(Device::Barrier));
        if trips > ahead {
            let exists =
                vec![Condition::less(trip.clone() + ahead, trips).simplified(&self.ranges)];
            work.extend(needs_fence.then_some(Stmt::Device(Device::ProxyFence)));
            work.push(Stmt::Device(Device::Barrier));
            work.extend(Stmt::when(exists, self.at_trip(&fill, trip + ahead)));
        }
        work
    }

    fn at_trip(&self, statements: &[Stmt], trip: Index) -> Vec<Stmt> {
        let loops = self.sequential_loops();
        let digits = trip.unflatten(&loops.iter().map(|each| each.extent).collect::<Vec<_>>());
        let value = |var| Some(digits[loops.iter().position(|each| each.var == var)?].clone());
        let there = |index: &Index| index.substitute(&value).simplified(&self.ranges);
        statements.iter().map(|statement| statement.map_indices(&there)).collect()
    }
}
