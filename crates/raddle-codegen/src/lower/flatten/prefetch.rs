//! `prefetch`: spreads the fetching of a later iteration's data over the present one's work.

use raddle_ir::index::ceil_div;
use raddle_ir::limits::MAX_ELEMENTS;
use raddle_ir::{Index, Interval, TensorId, Var};
use raddle_schedule::nest::{Access, Loop, LoopKind, Prefetch, Site, sites};
use raddle_schedule::region::span;

use super::Flattener;
use crate::mid::Stmt;

const SURE_ITERATIONS: i64 = 2;

/// A prefetch that waits for the innermost plain loop around each use.
#[derive(Clone)]
pub struct Pending {
    tensor: TensorId,
    var: Var,
    ahead: i64,
    /// The loop's owner, and how one of its producers reads a constant. A producer is soon done, so
    /// the fetches go with the owner's work.
    handed_over: Option<(TensorId, Access)>,
}

fn is_plain(each: &Loop) -> bool {
    matches!(each.kind, LoopKind::Serial | LoopKind::Parallel)
}

impl Flattener<'_> {
    /// The fetches that start each iteration of a loop, which is the last of `self.outer`.
    pub(super) fn prefetches_in(&mut self, each: &Loop) -> Vec<Stmt> {
        for &Prefetch { tensor, ahead } in &each.prefetches {
            let (graph, operands) = (self.graph, self.graph[each.owner].loaded());
            let is_set_up = self.nest.kernels.iter().any(|own| own.is_setup && own.root == tensor);
            let producers = sites(&each.body)
                .into_iter()
                .filter(|site| is_set_up && operands.contains(&site.block.stage));
            let read = producers.flat_map(|site| site.accesses(graph, tensor)).next();
            let handed_over = read.map(|read| (each.owner, read));
            self.prefetches.push(Pending { tensor, var: each.var, ahead, handed_over });
        }
        let mut fetches = Vec::new();
        for pending in self
            .prefetches
            .clone()
            .into_iter()
            .filter(|pending| is_plain(each) || pending.var == each.var)
        {
            let is_due = |site: &Site| !site.loops.iter().any(|inner| is_plain(inner));
            // A tensor that a loop holds has no later iteration to fetch from.
            if self.nest.buffers.contains_key(&pending.tensor) {
                sites(&each.body)
                    .into_iter()
                    .filter(is_due)
                    .for_each(|site| fetches.extend(self.fetches(&pending, &site)));
            }
        }
        fetches
    }

    fn fetches(&mut self, pending: &Pending, site: &Site) -> Vec<Stmt> {
        let reads = match &pending.handed_over {
            Some((owner, read)) => {
                Vec::from_iter((site.block.stage == *owner).then(|| read.clone()))
            }
            None => site.accesses(self.graph, pending.tensor),
        };
        let Some(mut read) = reads.into_iter().find(|read| {
            !read.subscripts.iter().any(|index| index.any_var(|var| matches!(var, Var::Lookup(_))))
        }) else {
            return Vec::new();
        };
        self.outer.iter().for_each(|each| read.ranges.set(each.var, Interval::below(each.extent)));
        let location = self.location(pending.tensor);
        let now =
            location.address(&read.subscripts).simplified(&read.ranges.assuming(&read.conditions));
        let mut later = now.replace(pending.var, &(Index::from(pending.var) + pending.ahead));
        let depth = 1 + self
            .outer
            .iter()
            .position(|each| each.var == pending.var)
            .expect("its loop is open");
        let (outside, between) = self.outer.split_at(depth);

        let core = self.target.core();
        let line = core.line_bytes / self.graph[pending.tensor].dtype.bytes() as i64;
        let sizes = self.graph.sizes.iter().map(|size| size.var);
        let steady: Vec<_> = outside.iter().map(|each| each.var).chain(sizes).collect();
        let mut region = span(&later, &steady, &read.ranges);
        if outside[depth - 1].extent == 1 {
            // The loop has no later iteration, so fetch what follows in memory.
            let distance = region.count.saturating_mul(pending.ahead).min(MAX_ELEMENTS);
            (later, region.origin) = (later + distance, region.origin + distance);
        }
        let inner = between.iter().chain(site.loops.iter().copied());
        let touched = inner
            .filter(|each| later.uses(each.var))
            .fold(1i64, |count, each| count.saturating_mul(each.extent));
        // A run may end a loop early, so its first iterations fetch all, and the others repeat them.
        let may_end =
            |var| site.block.guards.iter().any(|own| own.0.is_dynamic() && own.0.uses(var));
        let most = if self.graph.appended(pending.tensor).is_some() { 1 } else { SURE_ITERATIONS };
        let sure = |each: &Loop| {
            if may_end(each.var) { each.extent.min(most) } else { each.extent }
        };
        let shape: Vec<_> = between.iter().map(sure).collect();
        let turn = |each: &Loop| (Index::from(each.var) % sure(each)).simplified(&read.ranges);
        let iterations: i64 = shape.iter().product();
        let addresses: Vec<Index> = if pending.handed_over.is_some()
            || region.count <= touched.saturating_mul(2)
        {
            let share = ceil_div(region.count, iterations);
            let start = region.origin
                + Index::flatten(&Vec::from_iter(between.iter().map(turn)), &shape) * share;
            (0..ceil_div(share, line))
                .take(core.fetches_in_flight)
                .map(|n| start.clone() + n * line)
                .collect()
        } else {
            site.loops.iter().fold(vec![later], |addresses, each| {
                let step = addresses[0].stride(each.var).map_or(1, |stride| {
                    if stride == 0 { each.extent } else { ceil_div(line, stride.abs()) }
                });
                let values = (0..each.extent).step_by(step as usize);
                values
                    .flat_map(|n| {
                        addresses.iter().map(move |address| address.replace(each.var, &n.into()))
                    })
                    .take(core.fetches_in_flight)
                    .collect()
            })
        };
        addresses
            .into_iter()
            .map(|address| Stmt::Prefetch {
                memory: location.memory,
                address,
                is_near: iterations == 1,
            })
            .collect()
    }
}
