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

    /// The number of the present iteration of the open loops, and the most that there are.
    pub(super) fn trip(&self) -> (Index, i64) {
        let loops = self.sequential_loops();
        let number = |so_far: Index, each: &&Loop| so_far.times(&self.length(each)) + each.var;
        let most = loops.iter().map(|each| each.extent).fold(1, i64::saturating_mul);
        (loops.iter().fold(Index::default(), number), most)
    }

    /// A loop's iterations in the present run.
    fn length(&self, each: &Loop) -> Index {
        self.ends.get(&each.var).cloned().unwrap_or(each.extent.into())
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
        if !fetched.is_empty() {
            self.check_fetcher(holder, &fetched)?;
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

    /// Working threads fetch ahead only where they can compute the place of a later trip, and a
    /// loading warp fetches only in bulk.
    fn check_fetcher(&self, holder: &Loop, fetched: &[TensorId]) -> Lowered<()> {
        let mut inner = self.sequential_loops().into_iter().skip(1);
        let (what, help, is_culprit): (_, _, fn(&Action) -> bool) = match self.geometry.roles {
            Some(_) if fetched.iter().all(|&id| self.nest.gpu.is_bulk_copy(id)) => return Ok(()),
            Some(_) => ("are filled by threads", "load them all with `tma()`", |own| {
                *own == Action::Specialize
            }),
            None if self.geometry.persistence.is_some() => {
                ("belong to several turns of a block", "add `specialize()`", |own| {
                    matches!(own, Action::Persist { .. })
                })
            }
            None if inner.any(|each| self.ends.contains_key(&each.var)) => (
                "lie in an inner loop whose length varies",
                "add `specialize()`, or put that loop outermost",
                |own| matches!(own, Action::Pipeline { .. } | Action::Tma),
            ),
            None => return Ok(()),
        };
        let refusal = Refusal::new(format!("the tiles of `{}` {what}", holder.name), help);
        Err(self.written.iter().fold(refusal, |all, &id| self.nest.gpu.blame(all, id, is_culprit)))
    }

    /// What gives each of a pipeline's barriers its count.
    fn initialised(&mut self, memory: MemoryId, buffers: i64, arrivals: i64) -> Vec<Stmt> {
        let buffer = self.fresh(buffers);
        let each = Device::InitBarrier { barrier: Cell::new(memory, buffer), arrivals };
        let mut all = Stmt::unrolled(buffer, buffers, vec![Stmt::Device(each)]);
        all.push(Stmt::Device(Device::ProxyFence));
        all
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
        let round = trip.clone() / buffers;
        if let Some(barrier) = barrier {
            let setup = self.initialised(barrier.memory, buffers, 1);
            let elected =
                self.geometry.roles.as_ref().map_or(self.geometry.elected(), |_| Vec::new());
            self.output.prologue.extend(Stmt::when(elected, setup));
            let parity = (round.clone() % 2).simplified(&self.ranges);
            work.insert(0, Stmt::Device(Device::Wait { barrier: barrier.clone(), parity }));
            bulk.insert(0, Stmt::Device(Device::Expect { barrier, bytes }));
        }
        if let Some(warps) = self.geometry.roles.as_ref().map(|own| own.working_warps) {
            if trips > buffers {
                // A second barrier hears that a buffer is free. A new one seems to have ended an odd phase.
                let free = self.output.shared(DType::U64, buffers, 0);
                let setup = self.initialised(free, buffers, warps);
                self.output.prologue.extend(setup);
                let of = |trip: Index| Cell::new(free, (trip % buffers).simplified(&self.ranges));
                let parity = ((round + 1) % 2).simplified(&self.ranges);
                bulk.insert(0, Stmt::Device(Device::Wait { barrier: of(trip.clone()), parity }));
                let exists = Vec::from_iter(overlaps.then(|| Condition::at_least(trip.clone(), 1)));
                let release = Device::Release(of(trip + (ahead % buffers)));
                work.extend(needs_fence.then_some(Stmt::Device(Device::ProxyFence)));
                work.extend(Stmt::when(exists, vec![Stmt::Device(release)]));
            }
            return [vec![Stmt::Fetch(bulk)], work].concat();
        }
        let lengths = self.sequential_loops().into_iter().map(|each| self.length(each));
        let count = lengths.fold(Index::from(1), |all, own| all.times(&own));
        let fill = [Stmt::when(self.geometry.elected(), bulk), plain].concat();
        let first = self.fresh(ahead);
        let exists = self.undecided(&[], &[Condition::less(first, count.clone())]);
        let body = Stmt::when(exists, self.at_trip(&fill, first.into()));
        self.output.prologue.extend(Stmt::repeated(first, ahead, false, body));
        self.output.prologue.push(Stmt::Device(Device::Barrier));
        if trips > ahead {
            let exists =
                vec![Condition::less(trip.clone() + ahead, count).simplified(&self.ranges)];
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
