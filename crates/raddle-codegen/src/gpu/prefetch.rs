//! `prefetch`: the threads ask the L2 cache for what a later iteration reads, a line each.

use raddle_ir::index::ceil_div;
use raddle_ir::{Condition, Index, Var};
use raddle_schedule::nest::{Loop, Prefetch, sites};
use raddle_schedule::region::span;

use super::Lowerer;
use super::thread::Stmt;
use crate::low::gpu::{Cell, Device};

const LINE_BYTES: i64 = 128;
/// More than this is no single run of memory, or would not stay in the cache.
const MAX_LINES: i64 = 4096;

impl Lowerer<'_> {
    /// Nothing, unless that is one run of an argument with fixed sizes.
    pub(super) fn prefetch(
        &mut self,
        each: &Loop,
        &Prefetch { tensor, ahead }: &Prefetch,
    ) -> Option<Vec<Stmt>> {
        let is_given = self.nest.buffers.contains_key(&tensor) && !self.graph[tensor].is_dynamic();
        let location = self.locations.get(&tensor).filter(|_| is_given)?.clone();
        let read =
            sites(&each.body).iter().find_map(|site| site.accesses(self.graph, tensor).pop())?;
        let address = location.address.at(&read.subscripts);
        (!address.any_var(|var| matches!(var, Var::Lookup(_))) && !address.is_dynamic())
            .then_some(())?;
        let steady = Vec::from_iter(
            self.path.iter().filter(|own| !self.is_threaded(own)).map(|own| own.var),
        );
        let region = span(&address.simplified(&self.ranges), &steady, &self.ranges);

        let line = LINE_BYTES / self.graph[tensor].dtype.bytes() as i64;
        let (lines, threads) = (ceil_div(region.count, line), self.geometry.block.iter().product());
        let turns = ceil_div(Some(lines).filter(|&own| own <= MAX_LINES)?, threads);
        let turn = self.fresh(turns);
        let (digits, shape): (Vec<Index>, Vec<_>) =
            (0..3).rev().map(|n| (self.geometry.threads[n].into(), self.geometry.block[n])).unzip();
        let own = Index::from(turn) * threads + Index::flatten(&digits, &shape);
        let at =
            region.origin.replace(each.var, &(Index::from(each.var) + ahead)) + own.clone() * line;
        let (at, elements) =
            (at.simplified(&self.ranges), self.output.frame.memories[location.memory.0].elements);
        let exists = [
            Condition::less(own, lines),
            Condition(at.clone()),
            Condition::less(at.clone(), elements),
        ];
        let fetch = Stmt::Device(Device::Prefetch(Cell::new(location.memory, at)));
        Some(Stmt::repeated(
            turn,
            turns,
            false,
            Stmt::when(self.undecided(&[], &exists), vec![fetch]),
        ))
    }
}
