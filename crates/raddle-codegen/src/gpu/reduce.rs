//! Reductions: running results in registers, and their combination across threads.

use raddle_ir::{Condition, DType, Expr, Index, Ranges, Reducer};
use raddle_schedule::nest::{Loop, LoopKind, Site};
use raddle_schedule::verify::{Verdict, judge};
use raddle_schedule::{Action, Refusal};

use super::thread::{Origin, Stmt};
use super::{Lowered, Lowerer};
use crate::low::Place;
use crate::low::gpu::{Cell, Device};

/// The most results that one thread keeps running, unless other threads add to them.
const MAX_SLOTS: i64 = 256;

/// A whole reduction that runs inside one loop, with its results in registers until that ends.
pub struct Tile<'a> {
    pub site: Site<'a>,
    origin: Origin,
    /// The loops that tell its results apart within a thread, and where they put each.
    spatial: Vec<&'a Loop>,
    pub slot: Cell,
    pub reducing: Vec<&'a Loop>,
}

impl Tile<'_> {
    pub fn is_reducing(&self, guard: &Condition) -> bool {
        self.reducing.iter().any(|each| guard.0.uses(each.var))
    }
}

impl<'a> Lowerer<'a> {
    fn reducer(&self, site: &Site) -> (Reducer, DType) {
        let tensor = &self.graph[site.block.stage];
        (tensor.stage().expect("a block evaluates a stage").reducer, tensor.dtype)
    }

    fn reducing_loops(&self, site: &Site<'a>) -> Vec<&'a Loop> {
        let reduces = |var| site.block.reduction(self.graph).iter().any(|index| index.uses(var));
        site.loops.iter().copied().filter(|each| each.extent > 1 && reduces(each.var)).collect()
    }

    /// Opens the reductions whose outermost loop is `top`.
    pub(super) fn start_reductions(&mut self, top: &'a Loop) -> Vec<Stmt> {
        let mut statements = Vec::new();
        for position in 0..self.sites.len() {
            let site = self.sites[position].clone();
            let reducing = self.reducing_loops(&site);
            let starts_here = reducing.first().is_some_and(|first| first.var == top.var);
            if !starts_here || !self.is_whole(&site, &reducing) {
                continue;
            }
            let is_spatial = |each: &&Loop| {
                self.is_sequential(each) && reducing.iter().all(|other| other.var != each.var)
            };
            let spatial: Vec<_> =
                site.loops[self.path.len()..].iter().copied().filter(is_spatial).collect();
            let (digits, shape): (Vec<_>, Vec<_>) =
                spatial.iter().map(|l| (l.var.into(), l.extent)).unzip();
            let (slots, (reducer, dtype)) = (shape.iter().product(), self.reducer(&site));
            if slots > MAX_SLOTS && !reducing.iter().any(|l| self.is_threaded(l)) {
                continue;
            }
            let memory = self.output.registers(dtype, slots);
            let slot = Cell::new(memory, Index::flatten(&digits, &shape));
            let tile = Tile { site, origin: Origin(position), spatial, slot, reducing };
            statements.extend(over_slots(&tile, vec![set(&tile, reducer.identity(dtype))]));
            self.tiles.push(tile);
        }
        statements
    }

    /// Whether `reducing` takes every point of the reduction once, the same way for each result.
    fn is_whole(&self, site: &Site, reducing: &[&Loop]) -> bool {
        let (block, tensor) = (site.block, &self.graph[site.block.stage]);
        let reduces = |var| reducing.iter().any(|each| each.var == var);
        let plain = |index: &Index| index.simplified(&self.ranges);
        let guards = block.guards.iter().map(|guard| guard.map(plain));
        let mut guards: Vec<_> = guards.filter(|guard| guard.0.any_var(reduces)).collect();
        // The ends of dynamic axes leave out no point.
        let axes = tensor.all_axes().zip(&block.bindings).skip(tensor.rank());
        for (axis, at) in axes.filter(|own| own.0.extent.is_dynamic()) {
            let end = Condition::less(at.clone(), axis.extent.index()).map(plain);
            let most = Condition::less(at.clone(), axis.size()).map(plain);
            guards
                .iter_mut()
                .filter(|guard| **guard == end)
                .for_each(|guard| *guard = most.clone());
        }
        guards.retain(|guard| guard.decide(&self.ranges) != Some(true));
        let bindings: Vec<_> = block.reduction(self.graph).iter().map(plain).collect();
        let own: Vec<_> = reducing.iter().map(|each| (each.var, each.extent)).collect();
        let shape: Vec<_> = tensor.all_axes().skip(tensor.rank()).map(|axis| axis.size()).collect();
        let mut indices = bindings.iter().chain(guards.iter().map(|guard| &guard.0));
        !block.spatial(self.graph).iter().any(|index| index.any_var(reduces))
            && !indices.any(|index| index.any_var(|var| !reduces(var)))
            && judge(&own, &bindings, &guards, &shape) == Verdict::Exact
    }

    pub(super) fn tile_of(&self, origin: Origin) -> Option<&Tile<'a>> {
        self.tiles.iter().find(|tile| tile.origin == origin)
    }

    /// One step of a reduction that runs in registers.
    pub(super) fn accumulate(&mut self, site: &Site, origin: Origin) -> Option<Vec<Stmt>> {
        let (tile, block) = (self.tile_of(origin)?, site.block);
        let mut guards: Vec<_> =
            block.guards.iter().filter(|g| tile.is_reducing(g)).cloned().collect();
        let to = tile.slot.clone();
        // Results that are never stored may be computed from rubbish, which saves a test for each.
        let mut value = self.value(block, &self.ranges.assuming(&guards));
        if !self.is_harmless(&value, &self.ranges.assuming(&guards)) {
            guards.clone_from(&block.guards);
            value = self.value(block, &self.ranges.assuming(&guards));
        }
        let (reducer, dtype) = self.reducer(site);
        let value = to.load(dtype).binary(reducer.op(), value);
        let guards = self.guards(&site.loops, block.stage, &guards);
        Some(Stmt::when(guards, vec![Stmt::Store { to, value, origin }]))
    }

    /// Whether it reads only cells of the block's own tiles, within the copy that is in use.
    fn is_harmless(&self, value: &Expr, ranges: &Ranges) -> bool {
        value.loads().into_iter().all(|load| {
            let cell = Cell::of(load);
            let memory = &self.output.frame.memories[cell.memory.0];
            matches!(memory.place, Place::Block(_))
                && memory.is_exchanged
                && memory.dtype.is_float()
                && load.subscripts.len() == 1
                && raddle_ir::Interval::below(memory.elements).contains(cell.address.bounds(ranges))
        })
    }

    pub(super) fn finish_reduction(&mut self, tile: &Tile<'a>) -> Vec<Stmt> {
        let (block, (_, dtype)) = (tile.site.block, self.reducer(&tile.site));
        let mut statements = self.combine_threads(tile);
        if tile.site.loops.iter().any(|each| each.is_instruction) {
            let results = tile.slot.memory;
            statements.push(Stmt::Device(Device::FinishMatrices { results, pending: 0 }));
        }
        let own: Vec<_> =
            block.guards.iter().filter(|guard| !tile.is_reducing(guard)).cloned().collect();
        let mut loops = tile.site.loops.clone();
        loops.retain(|each| tile.reducing.iter().all(|other| other.var != each.var));
        let to = self.cell(block.stage, block.spatial(self.graph), &self.ranges.assuming(&own));
        let store = Stmt::Store { to, value: tile.slot.load(dtype), origin: tile.origin };
        let stored = Stmt::when(self.guards(&loops, block.stage, &own), vec![store]);
        statements.extend(tile.spatial.iter().rfold(stored, |body, each| self.around(each, body)));
        statements
    }

    /// Leaves the total in every thread. Idle ones still hold the identity, and take part.
    fn combine_threads(&mut self, tile: &Tile) -> Vec<Stmt> {
        let ((reducer, dtype), geometry) = (self.reducer(&tile.site), &self.geometry);
        let is_across = |dimension| geometry.loop_on(dimension, &tile.reducing).is_some();
        let lanes = if is_across(0) { geometry.shuffle_lanes } else { 1 };
        let shuffle = |lanes| Stmt::Shuffle { cell: tile.slot.clone(), dtype, reducer, lanes };
        let mut statements = over_slots(tile, Vec::from_iter((lanes > 1).then(|| shuffle(lanes))));

        let flat = |across: bool| {
            let digit = |n: usize| {
                let merged = if n == 0 { lanes } else { 1 };
                (Index::from(geometry.threads[n]) / merged, geometry.block[n] / merged)
            };
            let (digits, shape): (Vec<_>, Vec<_>) =
                (0..3).rev().filter(|&n| is_across(n) == across).map(digit).unzip();
            let count: i64 = shape.iter().product();
            (Index::flatten(&digits, &shape).simplified(&self.ranges), count)
        };
        let ((part, parts), (group, groups)) = (flat(true), flat(false));
        if parts == 1 {
            return statements;
        }
        let lane = Index::from(geometry.threads[0]) % lanes;
        let held = &self.output.frame.memories[tile.slot.memory.0];
        let scratch = self.output.shared(held.dtype, held.elements * groups * parts, 0);
        let partial = |part: Index| {
            let digits = [tile.slot.address.clone(), part, group.clone()];
            Cell::new(scratch, Index::flatten(&digits, &[1, parts, groups]))
        };
        let origin = Origin(tile.origin.0 + self.sites.len());
        let publish = Stmt::Store { to: partial(part), value: tile.slot.load(dtype), origin };
        let is_first = Vec::from_iter((lanes > 1).then(|| Condition::less(lane.clone(), 1)));
        statements.push(Stmt::Reuse(scratch));
        statements.extend(over_slots(tile, Stmt::when(is_first, vec![publish])));
        let gather = if parts > self.gpu.serial_parts && parts <= lanes {
            let has_part = vec![Condition::less(lane.clone(), parts)];
            let own = Expr::when(has_part, partial(lane).load(dtype), reducer.identity(dtype));
            vec![set(tile, own), shuffle(lanes)]
        } else {
            let var = self.fresh(parts);
            let next = tile.slot.load(dtype).binary(reducer.op(), partial(var.into()).load(dtype));
            let body = vec![set(tile, next)];
            [
                vec![set(tile, reducer.identity(dtype))],
                Stmt::repeated(var, parts, parts <= 32, body),
            ]
            .concat()
        };
        statements.extend(over_slots(tile, gather));
        statements
    }

    /// One step of a reduction that keeps its running results in the tensor itself.
    pub(super) fn reduced_in_place(
        &self,
        site: &Site<'a>,
        to: &Cell,
        value: Expr,
        ranges: &Ranges,
    ) -> Lowered<Expr> {
        let ((reducer, dtype), id) = (self.reducer(site), site.block.stage);
        let name = &self.graph[id].name;
        let help = "leave the reduction uncut and inside its own stage, or use `rfactor`";
        if let Some(each) = self.reducing_loops(site).into_iter().find(|l| self.is_threaded(l)) {
            let own = &each.name;
            let reason =
                format!("the threads of `{own}` hold only a part of the reduction of `{name}`");
            let is_bind = |action: &Action| matches!(action, Action::Bind { .. });
            return Err(self.nest.gpu.blame(Refusal::new(reason, help), id, is_bind));
        }
        let bindings = site.block.reduction(self.graph).iter();
        let is_first = bindings.map(|binding| Condition::less(binding.clone(), 1)).collect();
        let so_far = Expr::when(is_first, reducer.identity(dtype), to.load(dtype));
        Ok(so_far.simplified(ranges).binary(reducer.op(), value))
    }
}

fn set(tile: &Tile, value: Expr) -> Stmt {
    Stmt::Store { to: tile.slot.clone(), value, origin: tile.origin }
}

fn over_slots(tile: &Tile, body: Vec<Stmt>) -> Vec<Stmt> {
    let loops = tile.spatial.iter().filter(|_| !body.is_empty());
    loops.rfold(body.clone(), |body, each| {
        let is_unrolled =
            each.kind == LoopKind::Unrolled || (each.kind == LoopKind::Vector && each.extent <= 32);
        Stmt::repeated(each.var, each.extent, is_unrolled, body)
    })
}
