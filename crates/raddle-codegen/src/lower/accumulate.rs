//! Where a reduction keeps its running results: in registers wherever the loops allow it, in the
//! buffer that `accumulate` asks for, or else in the tensor itself.

use raddle_ir::index::Facts;
use raddle_ir::{Condition, Expr, Index, Interval, TensorId, Var};
use raddle_schedule::nest::{Block, Loop, LoopKind, Node, Site, Storage, sites};
use raddle_schedule::region::storage_for;
use raddle_schedule::spatial_skeleton;

use super::flatten::{Flattener, Home};
use super::mid::{Frame, Lanes, Repeat, Stmt, Store};
use crate::low::{MemoryId, Range};

/// A tile of more than this many times the machine's registers stays in memory.
const MAX_OVERFLOW: i64 = 4;

/// The running results of a reduction whose spatial loops are all unrolled or vectorized.
pub struct Tile {
    stage: TensorId,
    memory: MemoryId,
    slot: Index,
}

/// The loops from a reduction loop down to its block, sorted by what they do.
struct TileLoops<'a> {
    block: &'a Block,
    spatial: Vec<&'a Loop>,
    reducing: Vec<&'a Loop>,
    vectors: i64,
}

impl Flattener<'_> {
    /// The loop with its owner's results in registers throughout, if that can be done.
    pub fn in_registers(&mut self, top: &Loop) -> Option<Vec<Stmt>> {
        let TileLoops { block, spatial, reducing, vectors } = self.tile_loops(top)?;
        let (graph, id) = (self.graph, top.owner);
        let (dtype, reducer) = (graph[id].dtype, graph[id].stage()?.reducer);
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
        let (results, home) = (self.allocate(dtype, slots), self.home(id));
        let (memory, lane_slot) = match partial {
            None => (results, slot.clone()),
            Some(Lanes { var, extent, width }) => (
                self.allocate(dtype, slots * (extent + width)),
                slot.clone() * (extent + width) + var,
            ),
        };
        for each in [results, memory] {
            self.grant_leeway(id, each);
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
        let so_far = Expr::when(is_first, reducer.identity(dtype), home.load(dtype, element));
        let store = |memory, address: &Index, value, lanes| Store {
            lanes,
            guards: guards.clone(),
            memory,
            address: address.clone(),
            value,
            fold: None,
        };

        let across = spatial
            .last()
            .filter(|each| each.kind == LoopKind::Vector)
            .map(|each| self.lanes(each, id));
        let mut before = vec![Stmt::Store(store(results, &slot, so_far, across))];
        let mut after = vec![home.store(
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
        Some([over_tile(before), work, over_tile(after)].concat())
    }

    fn tile_loops<'a>(&self, top: &'a Loop) -> Option<TileLoops<'a>> {
        let (graph, id) = (self.graph, top.owner);
        if !top.reduces || top.extent == 1 || self.tiles.iter().any(|tile| tile.stage == id) {
            return None;
        }
        let uses = |site: &Site| site.block.stage == id || site.block.sources(graph).contains(&id);
        let [Site { loops, block }] =
            <[Site; 1]>::try_from(sites(&top.body).into_iter().filter(uses).collect::<Vec<_>>())
                .ok()?;
        let loops: Vec<_> = [top].into_iter().chain(loops).collect();
        let appears =
            |indices: &[Index], each: &Loop| indices.iter().any(|index| index.uses(each.var));
        let (reducing, spatial): (Vec<&Loop>, Vec<&Loop>) = loops
            .iter()
            .partition(|each| each.extent == 1 || appears(block.reduction(graph), each));
        let within = |loops: &[&Loop], var: Var| loops.iter().any(|each| each.var == var);
        let vectors = |each: &&Loop| {
            if each.kind == LoopKind::Vector {
                (each.extent - 1) / self.lanes(each, id).width + 1
            } else {
                each.extent
            }
        };
        let vectors = spatial.iter().map(vectors).fold(1, i64::saturating_mul);
        let is_moving = |var| reducing.iter().any(|each| each.var == var && each.extent > 1);
        let fits =
            spatial.iter().all(|each| matches!(each.kind, LoopKind::Unrolled | LoopKind::Vector))
                && vectors <= MAX_OVERFLOW * self.target.vector_registers
                && !block.spatial(graph).iter().any(|index| index.any_var(is_moving))
                && !block.guards.iter().any(|guard| {
                    guard.0.any_var(is_moving) && guard.0.any_var(|var| within(&spatial, var))
                });
        if !fits {
            return None;
        }

        // The tile starts afresh by looking at its first iteration alone.
        let mut ranges = self.ranges();
        loops.iter().for_each(|each| ranges.set(each.var, Interval::below(each.extent)));
        let at_first_point: Vec<_> = block
            .reduction(graph)
            .iter()
            .flat_map(|binding| Condition::equal(binding.clone(), 0))
            .collect();
        let facts = Facts::new(ranges).assuming(block.guards.iter().chain(&at_first_point));
        let starts_first = reducing.iter().all(|each| facts.proves(&Condition::less(each.var, 1)));
        starts_first.then_some(TileLoops { block, spatial, reducing, vectors })
    }

    /// What ends an iteration of an unrolled reduction loop, so that its loads do not spill the tile.
    pub fn fence_after(&self, each: &Loop) -> Option<Stmt> {
        let is_crowded = self
            .tiles
            .iter()
            .any(|tile| tile.stage == each.owner && self.frame.memories[tile.memory.0].is_crowded);
        (is_crowded && each.reduces && each.extent > 1 && each.kind == LoopKind::Unrolled)
            .then_some(Stmt::Fence)
    }

    /// One step of a reduction.
    pub fn reduce(&mut self, block: &Block, value: Expr, lanes: Option<Lanes>) -> Vec<Stmt> {
        let (graph, dtype, guards) = (self.graph, value.dtype(), block.guards.clone());
        let reducer = graph[block.stage].stage().expect("a block evaluates a stage").reducer;
        if let Some(Tile { memory, slot, .. }) =
            self.tiles.iter().find(|tile| tile.stage == block.stage)
        {
            let value = Frame::load(*memory, dtype, slot.clone()).binary(reducer.op(), value);
            return vec![Stmt::Store(Store {
                lanes,
                guards,
                memory: *memory,
                address: slot.clone(),
                value,
                fold: None,
            })];
        }
        let (home, element) = (self.home(block.stage), block.spatial(graph));
        let is_first = block
            .reduction(graph)
            .iter()
            .map(|binding| Condition::less(binding.clone(), 1))
            .collect();
        let value = Expr::when(is_first, reducer.identity(dtype), home.load(dtype, element))
            .binary(reducer.op(), value);
        match lanes
            .filter(|lanes| block.reduction(graph).iter().any(|binding| binding.uses(lanes.var)))
        {
            Some(Lanes { var, extent, .. }) => vec![Stmt::For(
                Range::whole(var, extent),
                Repeat::Serial,
                vec![home.store(element, value, guards, None)],
            )],
            None => vec![home.store(element, value, guards, lanes)],
        }
    }

    /// The loop's body with its owner's results in a buffer of their own, where that gains anything.
    pub fn in_buffer(&mut self, each: &Loop) -> Option<Vec<Stmt>> {
        let (graph, id) = (self.graph, each.owner);
        each.accumulator.as_ref()?;
        let has = |node: &Node, test: &dyn Fn(&Block) -> bool| {
            sites(std::slice::from_ref(node)).iter().any(|site| test(site.block))
        };
        let end = 1 + each.body.iter().rposition(|node| has(node, &|block| block.stage == id))?;
        let (writing, rest) = each.body.split_at(end);
        if writing.iter().any(|node| has(node, &|block| block.sources(graph).contains(&id)))
            || each.locals.iter().any(|local| local.0 == id)
            || self.tiles.iter().any(|tile| tile.stage == id)
            || self.is_all_in_registers(writing, id)
        {
            return None;
        }

        let writers: Vec<_> =
            sites(writing).into_iter().filter(|site| site.block.stage == id).collect();
        let inner = || {
            writers
                .iter()
                .flat_map(|site| &site.loops)
                .filter(|each| each.extent > 1 || each.reduces)
        };
        let reducing: Vec<_> = inner().filter(|each| each.reduces).map(|each| each.var).collect();
        let is_spatial = |var| inner().any(|each| each.var == var && !each.reduces);
        let guards = writers.iter().flat_map(|site| &site.block.guards).map(|guard| &guard.0);
        let ongoing: Vec<_> =
            guards.filter(|guard| guard.any_var(|var| reducing.contains(&var))).collect();
        if ongoing.iter().any(|guard| guard.any_var(is_spatial)) {
            return None;
        }
        let mut writes: Vec<_> = writers.iter().map(|site| site.write(graph)).collect();
        for write in &mut writes {
            self.outer
                .iter()
                .for_each(|outer| write.ranges.set(outer.var, Interval::below(outer.extent)));
        }
        let outer: Vec<_> = self.outer.iter().map(|each| each.var).collect();
        let storage = storage_for(&Storage::row_major(&graph[id].shape()), &writes, &outer);
        let (dtype, tensor) = (graph[id].dtype, self.home(id));
        let buffer = Home::new(self.allocate(dtype, storage.elements()), storage);
        let skeleton = spatial_skeleton(graph, writing, id);

        let copy = |this: &Self, from: &Home, to: &Home| {
            this.along(&skeleton, &|block, lanes| {
                let guards = block
                    .guards
                    .iter()
                    .filter(|guard| !guard.0.any_var(|var| reducing.contains(&var)));
                let element = block.spatial(graph);
                vec![to.store(element, from.load(dtype, element), guards.cloned().collect(), lanes)]
            })
        };
        let is_outer = |var| self.outer.iter().any(|outer| outer.var == var && outer.extent > 1);
        let first = writers[0].block.reduction(graph);
        let resumes = first.iter().any(|binding| binding.evaluate(&|_| 0) != 0)
            || first.iter().chain(ongoing).any(|index| index.any_var(is_outer));
        let mut statements = if resumes { copy(self, &tensor, &buffer) } else { Vec::new() };
        self.homes.push((id, buffer.clone()));
        statements.extend(self.nodes(writing));
        self.homes.pop();
        statements.extend(copy(self, &buffer, &tensor));
        statements.extend(self.nodes(rest));
        Some(statements)
    }

    fn is_all_in_registers(&self, nodes: &[Node], id: TensorId) -> bool {
        nodes.iter().all(|node| match node {
            Node::Block(_) => true,
            Node::Loop(each) if each.owner != id => true,
            Node::Loop(each) if each.extent > 1 => self.tile_loops(each).is_some(),
            Node::Loop(each) => self.is_all_in_registers(&each.body, id),
        })
    }
}
