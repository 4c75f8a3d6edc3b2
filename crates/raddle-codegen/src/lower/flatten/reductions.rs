//! The statements of a reduction, with its running results where `accumulators` has put them.

use raddle_ir::{BinaryOp, Condition, Expr, ExprKind, Index, Interval, Ranges, TensorId};
use raddle_schedule::accumulation::{RegisterTile, ongoing_guards, writing_part};
use raddle_schedule::nest::{Block, Loop, LoopKind, Node, Storage, sites};
use raddle_schedule::spatial_skeleton;

use super::{Flattener, Location};
use crate::low::{MemoryId, Range};
use crate::lower::accumulators::vectors_of;
use crate::mid::{Frame, Repeat, Stmt, Store, VectorLoop};

/// The running results of a reduction whose spatial loops are all unrolled or vectorized.
pub struct Tile {
    stage: TensorId,
    memory: MemoryId,
    slot: Index,
}

impl Flattener<'_> {
    /// The loop, with its owner's results in registers throughout.
    pub(super) fn in_registers(&mut self, top: &Loop) -> Vec<Stmt> {
        let tile = RegisterTile::of(self.graph, top).expect("the verifier has seen it");
        let vectors = vectors_of(&tile, self.graph, self.target);
        let RegisterTile { block, spatial, reducing } = tile;
        let (graph, id) = (self.graph, top.owner);
        let (dtype, reducer) =
            (graph[id].dtype, graph[id].stage().expect("it is a reduction").reducer);
        let is_reducing = |var| reducing.iter().any(|each| each.var == var);
        let partial = reducing
            .last()
            .filter(|each| each.kind == LoopKind::Vector)
            .map(|each| self.lanes(each, id));

        let padded = |each: &Loop| {
            if each.kind == LoopKind::Vector {
                each.extent + self.lanes(each, id).width
            } else {
                each.extent
            }
        };
        let shape: Vec<_> = spatial.iter().map(|each| padded(each)).collect();
        let slot =
            Index::flatten(&spatial.iter().map(|each| each.var.into()).collect::<Vec<_>>(), &shape);
        let slots: i64 = shape.iter().product();
        let (results, location) = (self.allocate(dtype, slots.into()), self.location(id));
        let (memory, lane_slot) = match partial {
            None => (results, slot.clone()),
            Some(VectorLoop { var, extent, width, .. }) => (
                self.allocate(dtype, (slots * (extent + width)).into()),
                slot.clone() * (extent + width) + var,
            ),
        };
        for each in [results, memory] {
            self.note_assumptions(id, each);
            self.frame.memories[each.0].is_tile = true;
        }
        self.frame.memories[memory.0].holds_partial_lanes = partial.is_some();
        self.frame.memories[memory.0].is_crowded = 2 * vectors > self.target.vector_registers;

        self.tiles.push(Tile { stage: id, memory, slot: lane_slot.clone() });
        let work = self.repeat(top);
        self.tiles.pop();

        let is_moving = |var| reducing.iter().any(|each| each.var == var && each.extent > 1);
        let at_start =
            |index: &Index| index.substitute(&|var| is_reducing(var).then(Index::default));
        let (ongoing, steady): (Vec<_>, Vec<_>) =
            block.guards.iter().partition(|guard| guard.0.any_var(is_moving));
        let guards: Vec<_> = steady.iter().map(|guard| guard.map(at_start)).collect();
        let mut is_first: Vec<_> = block
            .reduction(graph)
            .iter()
            .flat_map(|binding| Condition::equal(at_start(binding), 0))
            .collect();
        is_first.extend(ongoing.iter().map(|guard| guard.map(at_start)));
        let element = &block.spatial(graph).iter().map(at_start).collect::<Vec<_>>();
        let so_far = self.so_far(id, is_first, location.load(dtype, element));
        let store = |memory, address: &Index, value, lanes| Store {
            lanes,
            guards: guards.clone(),
            ..Store::scalar(memory, address.clone(), value)
        };

        let across = spatial
            .last()
            .filter(|each| each.kind == LoopKind::Vector)
            .map(|each| self.lanes(each, id));
        let mut before = vec![Stmt::Store(store(results, &slot, so_far, across))];
        let mut after = vec![location.store(
            element,
            Frame::load(results, dtype, slot.clone()),
            guards.clone(),
            across,
        )];
        if partial.is_some() {
            let fold = Store {
                fold: Some(reducer),
                ..store(results, &slot, Frame::load(memory, dtype, lane_slot.clone()), partial)
            };
            after.splice(0..0, [before.remove(0), Stmt::Store(fold)]);
            before.push(Stmt::Store(store(memory, &lane_slot, reducer.identity(dtype), partial)));
        }
        let unrolled = spatial.iter().filter(|each| each.kind != LoopKind::Vector);
        let over_tile = |body| {
            unrolled.clone().rfold(body, |body, each| {
                vec![Stmt::For(Range::whole(each.var, each.extent), Repeat::Unrolled, body)]
            })
        };
        [over_tile(before), work, over_tile(after)].concat()
    }

    /// A tensorized loop as one statement, unless a guard could part its terms.
    pub(super) fn as_dot(&mut self, each: &Loop) -> Option<Stmt> {
        let dot =
            each.dot.filter(|own| own.terms() == each.extent && each.prefetches.is_empty())?;
        let ([Node::Loop(vector)], true) = (&each.body[..], each.accumulation.is_none()) else {
            return None;
        };
        let (LoopKind::Vector, [Node::Block(block)]) = (vector.kind, &vector.body[..]) else {
            return None;
        };
        let at = |index: &Index, term: i64| index.replace(each.var, &term.into());
        let is_whole = |guard: &Condition| {
            let phase = (at(&guard.0, 0) % each.extent).simplified(&Ranges::default());
            !guard.0.uses(each.var)
                || guard.0.stride(each.var) == Some(-1) && phase == (each.extent - 1).into()
        };
        let tensor = &self.graph[block.stage];
        let is_paired = |axis: usize| {
            let (point, axis) = (block.reduction(self.graph), axis - tensor.rank());
            let phase = (at(&point[axis], 0) % 2).simplified(&Ranges::default());
            let moving =
                point.iter().chain(block.spatial(self.graph)).filter(|own| own.uses(each.var));
            moving.count() == 1 && point[axis].stride(each.var) == Some(1) && phase == 0.into()
        };
        let is_plain =
            !vector.reduces && !self.domains.contains_key(&block.stage) && each.locals.is_empty();
        (is_plain
            && block.guards.iter().all(is_whole)
            && dot.computes_paired(self.graph, tensor, is_paired))
        .then_some(())?;
        let [Stmt::Store(store)] = &self.block(block, Some(vector))[..] else { return None };
        let ExprKind::Binary(BinaryOp::Add, so_far, term) = store.value.kind() else { return None };
        let [so_far, first] = [so_far, term].map(|own| own.map_indices(&|index| at(index, 0)));
        let later = (1..each.extent).map(|n| term.map_indices(&|index| at(index, n)));
        let value = so_far + later.fold(first, |all, own| all + own);
        Some(Stmt::Store(Store {
            value,
            dot: Some(dot),
            ..store.map_indices(&|index| at(index, 0))
        }))
    }

    /// What ends an iteration of an unrolled reduction loop, so that its loads do not spill the tile.
    pub(super) fn fence_after(&self, each: &Loop) -> Option<Stmt> {
        let is_crowded = self
            .tiles
            .iter()
            .any(|tile| tile.stage == each.owner && self.frame.memories[tile.memory.0].is_crowded);
        (is_crowded && each.reduces && each.extent > 1 && each.kind == LoopKind::Unrolled)
            .then_some(Stmt::Fence)
    }

    /// What a result holds before a point of its reduction.
    fn so_far(&self, id: TensorId, is_first: Vec<Condition>, stored: Expr) -> Expr {
        let identity =
            self.graph[id].stage().expect("it is a reduction").reducer.identity(stored.dtype());
        if self.is_started(id) { stored } else { Expr::when(is_first, identity, stored) }
    }

    /// One step of a reduction, which changes nothing outside `domain` unless it starts a result.
    pub(super) fn reduce(
        &mut self,
        block: &Block,
        value: Expr,
        lanes: Option<VectorLoop>,
        mut domain: Vec<Condition>,
    ) -> Vec<Stmt> {
        let (graph, dtype, guards) = (self.graph, value.dtype(), block.guards.clone());
        let reducer = graph[block.stage].stage().expect("a block evaluates a stage").reducer;
        if let Some(Tile { memory, slot, .. }) =
            self.tiles.iter().find(|tile| tile.stage == block.stage)
        {
            // A tile that lies outside a domain of whole blocks is skipped.
            let mut ranges = self.ranges(&[]);
            lanes.inspect(|own| ranges.set(own.var, Interval::below(own.extent)));
            let own = self.domains.get(&block.stage).into_iter().flat_map(|own| &own.conditions);
            let blocked = own.filter(|own| !own.0.blocks().is_empty());
            let mut whole =
                Vec::from_iter(blocked.map(|own| own.map(|index| index.at(&block.bindings))));
            whole.retain(|own| !own.simplified(&ranges).0.any_var(|var| slot.uses(var)));
            let value = value.decide_conditions(&|own| whole.contains(own).then_some(true));
            let guards = [guards, whole].concat();
            let value = Frame::load(*memory, dtype, slot.clone()).binary(reducer.op(), value);
            return vec![Stmt::Store(Store {
                lanes,
                guards,
                domain,
                ..Store::scalar(*memory, slot.clone(), value)
            })];
        }
        let (location, element) = (self.location(block.stage), block.spatial(graph));
        let is_first = block
            .reduction(graph)
            .iter()
            .map(|binding| Condition::less(binding.clone(), 1))
            .collect();
        let value = self
            .so_far(block.stage, is_first, location.load(dtype, element))
            .binary(reducer.op(), value);
        domain.retain(|_| self.is_started(block.stage));
        let store = Store {
            guards,
            domain,
            ..Store::scalar(location.memory, location.address(element), value)
        };
        match lanes
            .filter(|lanes| block.reduction(graph).iter().any(|binding| binding.uses(lanes.var)))
        {
            Some(VectorLoop { var, extent, .. }) => {
                vec![Stmt::For(Range::whole(var, extent), Repeat::Serial, vec![Stmt::Store(store)])]
            }
            None => vec![Stmt::Store(Store { lanes, ..store })],
        }
    }

    /// The loop's body, with its owner's results in a buffer of their own.
    pub(super) fn in_buffer(&mut self, each: &Loop, storage: &Storage) -> Vec<Stmt> {
        let (graph, id) = (self.graph, each.owner);
        let (writing, rest) = writing_part(each);
        let mut writers = sites(writing);
        writers.retain(|site| site.block.stage == id);
        let ongoing = ongoing_guards(&writers);
        let (dtype, tensor) = (graph[id].dtype, self.location(id));
        let buffer = self.local(id, storage);
        let skeleton = spatial_skeleton(graph, writing, id);

        let copy = |this: &Self, from: &Location, to: &Location| {
            this.along(&skeleton, &|block, lanes| {
                let guards = block.guards.iter().filter(|guard| !ongoing.contains(&&guard.0));
                let element = block.spatial(graph);
                vec![to.store(element, from.load(dtype, element), guards.cloned().collect(), lanes)]
            })
        };
        let is_outer = |var| self.outer.iter().any(|outer| outer.var == var && outer.extent > 1);
        let first = writers[0].block.reduction(graph);
        let resumes = self.is_started(id)
            || first.iter().any(|binding| binding.evaluate(&|_| 0) != 0)
            || first.iter().chain(ongoing.iter().copied()).any(|index| index.any_var(is_outer));
        let mut statements = if resumes { copy(self, &tensor, &buffer) } else { Vec::new() };
        self.locations.push((id, buffer.clone()));
        statements.extend(self.nodes(writing));
        self.locations.pop();
        statements.extend(copy(self, &buffer, &tensor));
        statements.extend(self.nodes(rest));
        statements
    }
}
