//! `tma`: a stage's loops become instructions for the copy engine.

use raddle_ir::{Atom, Condition, Index, Interval, TensorId, Var};
use raddle_module::gpu::TileCopy;
use raddle_schedule::nest::{Loop, Node, sites};
use raddle_schedule::{Action, Refusal, padded_load};

use super::locations::alignment;
use super::pipeline::Pipeline;
use super::thread::Stmt;
use super::{Lowered, Lowerer};
use crate::low::Place;
use crate::low::gpu::{Cell, Device};
use crate::strides::Strides;

const HELP: &str = "change the tile's shape or layout, or leave out `tma` to copy with threads";

/// The instructions that move one tile.
struct Copies {
    statements: Vec<Stmt>,
    elements: i64,
    fills_with_zero: bool,
}

impl<'a> Lowerer<'a> {
    fn refuse_copy<T>(&self, id: TensorId, reason: impl Into<String>, help: &str) -> Lowered<T> {
        Err(self.nest.gpu.blame(Refusal::new(reason, help), id, |action| *action == Action::Tma))
    }

    pub(super) fn refuse_stray_bulk_copy(&self, id: TensorId) -> Lowered<()> {
        if !self.nest.gpu.is_bulk_copy(id) {
            return Ok(());
        }
        let reason = format!(
            "`{}` does not copy, in loops of its own and outside all thread loops, between a tile \
             in shared memory and a tensor that only other kernels use",
            self.graph[id].name
        );
        self.refuse_copy(id, reason, "make the tile with `pack`, and `store_in(shared)`")
    }

    pub(super) fn bulk_load(&mut self, pipeline: &mut Pipeline, node: &'a [Node]) -> Lowered<()> {
        let id = sites(node)[0].block.stage;
        let copies = self.copies(node, pipeline.barrier.clone())?;
        pipeline.bulk.extend(copies.statements);
        pipeline.bytes += copies.elements * self.graph[id].dtype.bytes() as i64;
        let is_all = copies.elements == self.local_storage(id).elements();
        self.locations.get_mut(&id).expect("it is placed").is_zero_outside =
            copies.fills_with_zero && is_all;
        Ok(())
    }

    pub(super) fn bulk_store(&mut self, holder: &Loop, node: &'a [Node]) -> Lowered {
        let id = sites(node)[0].block.stage;
        let is_read = self.sites.iter().any(|site| site.block.sources(self.graph).contains(&id));
        let is_threaded = self.path.iter().any(|each| self.is_threaded(each));
        if is_read || is_threaded {
            self.refuse_stray_bulk_copy(id)?;
        }
        let mut statements = self.copies(node, None)?.statements;
        // A tile that threads write is not needed again until they reclaim it.
        let tiles = sites(node)[0].block.sources(self.graph);
        match tiles.iter().any(|&tile| self.is_fetched(holder, tile)) {
            true => statements.push(Stmt::Device(Device::FinishStores)),
            false => self.output.epilogue = self.finish_stores(),
        }
        Ok(Stmt::when(self.geometry.elected(), statements))
    }

    fn finish_stores(&self) -> Vec<Stmt> {
        Stmt::when(self.geometry.elected(), vec![Stmt::Device(Device::FinishStores)])
    }

    /// Waits until the copy engine has stored what a tile held in the last iteration.
    pub(super) fn reclaim(&self, id: TensorId) -> Vec<Stmt> {
        let waits = [self.finish_stores(), vec![Stmt::Device(Device::Barrier)]].concat();
        let waits = if self.trip().1 > 1 { waits } else { Vec::new() };
        [waits, vec![Stmt::Reuse(self.locations[&id].memory)]].concat()
    }

    pub(super) fn local_storage(&self, id: TensorId) -> &'a raddle_schedule::nest::Storage {
        let mut locals = self.path.iter().rev().flat_map(|each| &each.locals);
        &locals.find(|local| local.0 == id).expect("an open loop holds it").1
    }

    fn copies(&mut self, node: &'a [Node], barrier: Option<Cell>) -> Lowered<Copies> {
        let (graph, site) = (self.graph, sites(node).remove(0));
        let (id, is_store) = (site.block.stage, barrier.is_none());
        let body = site.block.body(graph).at(&site.block.bindings);
        let source = padded_load(&body).filter(|own| !is_store || own.1.is_empty());
        let source =
            source.and_then(|(load, padding)| Some(((load.tensor, load.affine()?), padding)));
        let Some((source, padding)) = source.filter(|_| !graph[id].is_reduction()) else {
            let reason = "the copy engine only copies, and this stage computes";
            return self.refuse_copy(id, reason, HELP);
        };
        let own = (id, site.block.bindings.clone());
        let (global, shared) = if is_store { (own, source) } else { (source, own) };
        let is_special = |id: TensorId| {
            graph.serves_loop(id)
                || !self.locations.contains_key(&id)
                || is_store && graph.appended(id).is_some()
        };
        if is_special(global.0) {
            self.refuse_stray_bulk_copy(id)?;
        }
        let (far, near) = (&self.locations[&global.0], &self.locations[&shared.0]);
        let places =
            [far, near].map(|location| self.output.frame.memories[location.memory.0].place.clone());
        let is_bound = site.loops.iter().any(|each| self.geometry.index_of(each.var).is_some());
        let ([Place::Argument(argument), Place::Block(_)], false) = (places, is_bound) else {
            return self.refuse_stray_bulk_copy(id).map(|()| unreachable!("it is a bulk copy"));
        };

        let (memory, laid_out) = (near.memory, Strides::of_buffer(self.nest, global.0));
        let (storage, shape) = (&laid_out.storage, laid_out.storage.shape());
        // The gap after a row is no part of the tensor.
        let held_axis = |n: usize| {
            let own = &storage.dimensions[n];
            let axis = own
                .coordinate
                .as_var()
                .filter(|_| own.origin == Index::default() && !own.is_folded);
            axis.map(|var| &graph[global.0].axes[var.expect_axis()].extent)
        };
        let most = |n: usize| {
            (held_axis(n).map_or(shape[n], |own| own.get().max(1)), shape[n + 1..].iter().product())
        };
        let at_run = |n: usize| {
            let stride =
                laid_out.extents[n + 1..].iter().fold(Index::from(1), |all, own| own.times(&all));
            (held_axis(n).map_or(laid_out.extents[n].clone(), |own| own.index()), stride)
        };
        let is_multiplied = |site: &raddle_schedule::nest::Site| {
            site.loops.iter().any(|each| each.is_instruction)
                || !site.block.sources(graph).contains(&id)
        };
        // A load is made where its guards fail too, so they cannot say which buffer it fills.
        let held = self.local_storage(shared.0);
        let buffer = near.address.clone() - held.address(&Index::axes(shared.1.len()));
        let everywhere = held.address(&shared.1).simplified(&self.ranges);
        let within = everywhere.simplified(&self.ranges.assuming(&site.block.guards));
        let holds_everywhere = within == everywhere;
        let mut address = buffer.at(&shared.1).simplified(&self.ranges) + within.clone();
        let mut copy = TileCopy {
            dtype: graph[id].dtype,
            offset: 0,
            rounds: !is_store
                && graph[id].dtype == raddle_ir::DType::F32
                && self.sites.iter().all(is_multiplied),
            axes: (0..shape.len()).map(most).collect(),
            dynamic_axes: (0..shape.len())
                .filter(|_| graph[global.0].is_dynamic())
                .map(at_run)
                .collect(),
            padding: self.undecided(&self.path, &padding),
            subscripts: storage.position(&global.1),
            guards: site.block.guards.clone(),
            tile: site.loops.iter().filter(|each| each.extent > 1).map(|each| each.var).collect(),
            ranges: self.ranges.clone(),
            swizzle: self.nest.gpu.swizzle(shared.0),
            is_store,
        };
        self.split_into_digits(&mut copy, &mut address);
        let Some(elements) = sort_by_address(&mut copy, &address) else {
            let reason = "the tile does not lie together in shared memory, without gaps";
            return self.refuse_copy(id, reason, HELP);
        };
        let first = within.substitute(&|var| site.is_inside(var).then(Index::default));
        if !Interval::new(0, held.elements() - elements).contains(first.bounds(&self.ranges)) {
            return self.refuse_copy(id, "a whole tile would not fit in its storage", HELP);
        }
        let repeats = repeated_axes(&mut copy);
        let inferred = copy.infer().or_else(|rule| self.refuse_copy(id, rule, HELP))?;

        let start = address.partition(|var| copy.tile.contains(&var)).1;
        let (bytes, unit) = (start.clone() * copy.dtype.bytes() as i64, alignment(copy.swizzle));
        if bytes.step() % unit != 0 || bytes.offset() % unit != 0 {
            let reason =
                format!("a copy may start in shared memory at no multiple of {unit} bytes");
            return self.refuse_copy(id, reason, HELP);
        }
        let wanted = (argument.offset() as usize, inferred.at_run);
        let maps = &mut self.output.maps;
        let map = maps.iter().position(|known| *known == wanted).unwrap_or_else(|| {
            maps.push(wanted);
            maps.len() - 1
        });
        let (tile, coordinates) = (Cell::new(memory, start), inferred.coordinates);
        // A load is never skipped, so that its barrier always hears of the same bytes.
        copy.guards.retain(|guard| is_store && !guard.0.any_var(|var| copy.tile.contains(&var)));
        let guards = copy.guards.iter().map(|guard| guard.simplified(&self.ranges)).collect();
        let bulk = Stmt::Device(Device::Bulk { map, tile, coordinates, barrier });
        let repeated = |body, &var: &Var| Stmt::unrolled(var, self.ranges.get(var).count(), body);
        let statements = repeats.iter().rfold(Stmt::when(guards, vec![bulk]), repeated);
        let fills_with_zero = inferred.fills_with_zero && holds_everywhere && padding.is_empty();
        Ok(Copies { statements, elements, fills_with_zero })
    }

    /// Splits each of the tile's loops wherever a layout or a fuse divides it.
    fn split_into_digits(&mut self, copy: &mut TileCopy, address: &mut Index) {
        loop {
            let plain = |index: &mut Index| *index = index.simplified(&self.ranges);
            plain(address);
            copy.guards.iter_mut().for_each(|guard| plain(&mut guard.0));
            let divided = |index: &Index| {
                let index = index.simplified(&self.ranges);
                index.terms().iter().find_map(|term| division(&term.0, &copy.tile))
            };
            let divides_evenly = |&(var, by): &(Var, i64)| self.ranges.get(var).count() % by == 0;
            let in_subscripts = copy.subscripts.iter().filter_map(divided).find(divides_evenly);
            let Some((var, by)) = divided(address).or(in_subscripts) else { break };
            let extent = self.ranges.get(var).count();
            let digits = [self.fresh((extent + by - 1) / by), self.fresh(by)];
            let value = Index::from(digits[0]) * by + digits[1];
            let guards = copy.guards.iter_mut().chain(&mut copy.padding).map(|guard| &mut guard.0);
            for index in copy.subscripts.iter_mut().chain([&mut *address]).chain(guards) {
                *index = index.replace(var, &value);
            }
            copy.guards.extend((extent % by != 0).then(|| Condition::less(value, extent)));
            copy.tile.retain(|each| *each != var);
            copy.tile.extend(digits);
        }
        copy.tile.retain(|&var| self.ranges.get(var) != Interval::below(1));
        copy.ranges = self.ranges.clone();
    }
}

/// A loop of the tile that `atom` divides, and by what.
fn division(atom: &Atom, tile: &[Var]) -> Option<(Var, i64)> {
    let (Atom::Div(number, by) | Atom::Mod(number, by)) = atom else { return None };
    match number.as_var() {
        Some(var) => tile.contains(&var).then_some((var, *by)),
        None => division(number.as_atom()?, tile),
    }
}

/// Puts the tile's loops in the order of shared memory. Gives its size, if it is dense.
fn sort_by_address(copy: &mut TileCopy, address: &Index) -> Option<i64> {
    copy.tile.sort_by_key(|&var| std::cmp::Reverse(address.stride(var)));
    copy.tile.iter().try_rfold(1, |size, &var| {
        (address.stride(var)? == size).then(|| size * copy.ranges.get(var).count())
    })
}

/// Takes out of the tile the leading loops that are out of the tensor's order, such as the panels
/// of a swizzled row. Each of their iterations gets an instruction of its own.
fn repeated_axes(copy: &mut TileCopy) -> Vec<Var> {
    let terms = copy.subscripts.iter().zip(&copy.axes);
    let address = terms.fold(Index::default(), |sum, (index, axis)| sum + index.clone() * axis.1);
    let address = address.simplified(&copy.ranges);
    let strides: Vec<_> = copy.tile.iter().map(|&var| address.stride(var)).collect();
    let last_turn = strides.windows(2).rposition(|pair| pair[0].is_some() && pair[0] < pair[1]);
    match last_turn.filter(|_| strides.last() == Some(&Some(1))) {
        Some(turn) => copy.tile.drain(..=turn).collect(),
        None => Vec::new(),
    }
}
