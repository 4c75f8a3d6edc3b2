//! Turns loops and blocks into statements over flat memories.

mod assumptions;
mod branches;
mod domains;
mod prefetch;
mod reductions;

use std::collections::BTreeSet;

use raddle_ir::{
    Axis, BinaryOp, Condition, DType, Domain, Expr, ExprKind, Graph, Index, Load, Ranges, TensorId,
    TimeLoop, Var,
};
use raddle_module::ALIGNMENT;
use raddle_schedule::Nest;
use raddle_schedule::nest::{
    Accumulation, Block, Kernel, Loop, LoopKind, Node, Site, Storage, Vars, loops, sites,
};
use raddle_target::Target;
use rustc_hash::FxHashMap;

use super::vector_loops::width;
use crate::low::{Memory, MemoryId, Place, Range};
use crate::mid::{Frame, Repeat, Stmt, Store, VectorLoop};
use crate::strides::Strides;
use branches::Decision;
use domains::Bound;
use prefetch::Pending;
use reductions::Tile;

pub fn flatten(nest: &Nest, kernel: &Kernel, target: &Target) -> (Vec<Stmt>, Frame) {
    let (nodes, time_loop) = (&kernel.body, kernel.time_loop.as_ref());
    let mut flattener = Flattener {
        nest,
        graph: &nest.graph,
        target,
        time_loop,
        time: None,
        arguments: FxHashMap::default(),
        frame: Frame::default(),
        stages: sites(nodes)
            .iter()
            .map(|site| site.block.stage)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect(),
        locations: Vec::new(),
        tiles: Vec::new(),
        prefetches: Vec::new(),
        outer: Vec::new(),
        scratch: Index::default(),
        vars: Vars::after(nodes),
        decided: Vec::new(),
        domains: FxHashMap::default(),
        bounds: Vec::new(),
        started: Vec::new(),
        count: None,
    };
    let domain = |&id: &TensorId| Some((id, nest.graph[id].reduction_domain()?));
    flattener.domains = flattener.stages.iter().filter_map(domain).collect();
    if let Some((each, count)) = time_loop.and_then(|each| Some((each, each.count?))) {
        let value = nest.graph.load(count, Index::axes(0)).cast(DType::I64);
        let bound = flattener.bind(count, value, Vec::new(), [0, each.steps]);
        flattener.count = Some(bound.var);
        flattener.bounds.push(bound);
    }
    (flattener.with_bounds(0, |this| this.nodes(nodes)), flattener.frame)
}

struct Flattener<'a> {
    nest: &'a Nest,
    graph: &'a Graph,
    target: &'a Target,
    frame: Frame,
    time_loop: Option<&'a TimeLoop>,
    /// Its step, inside the current loop.
    time: Option<Index>,
    /// By the first tensor to have the memory, and the step where that matters.
    arguments: FxHashMap<(TensorId, Option<Index>), MemoryId>,
    /// Those that the kernel computes.
    stages: Vec<TensorId>,
    /// Where tensors are kept inside the current loop. The last entry for a tensor counts.
    locations: Vec<(TensorId, Location)>,
    /// The reductions that are in registers inside the current loop.
    tiles: Vec<Tile>,
    prefetches: Vec<Pending>,
    /// The headers of the loops around the current node.
    outer: Vec<Loop>,
    /// The bytes of scratch in use inside the current loop.
    scratch: Index,
    vars: Vars,
    /// The choices that are made inside the current branch.
    decided: Vec<Decision>,
    domains: FxHashMap<TensorId, Domain>,
    /// The data that have variables inside the current loop.
    bounds: Vec<Bound>,
    /// The reductions whose results were started before the current loop.
    started: Vec<TensorId>,
    /// The number of steps that the time loop takes, if a run decides it.
    count: Option<Var>,
}

#[derive(Clone)]
struct Location {
    memory: MemoryId,
    strides: Strides,
    /// For what a time loop collects, the step. It comes before the element's own subscripts.
    step: Option<Index>,
}

impl Location {
    fn address(&self, element: &[Index]) -> Index {
        self.strides.address(&Vec::from_iter(self.step.iter().chain(element).cloned()))
    }

    fn load(&self, dtype: DType, element: &[Index]) -> Expr {
        Frame::load(self.memory, dtype, self.address(element))
    }

    fn store(
        &self,
        element: &[Index],
        value: Expr,
        guards: Vec<Condition>,
        lanes: Option<VectorLoop>,
    ) -> Stmt {
        Stmt::Store(Store {
            lanes,
            guards,
            ..Store::scalar(self.memory, self.address(element), value)
        })
    }
}

impl Flattener<'_> {
    fn nodes(&mut self, nodes: &[Node]) -> Vec<Stmt> {
        let mut statements = Vec::new();
        let condition =
            self.time_loop.and_then(|each| each.condition).filter(|_| self.outer.len() == 1);
        let tests = |node: &Node| {
            sites(std::slice::from_ref(node)).iter().any(|site| Some(site.block.stage) == condition)
        };
        let tested = condition.and_then(|id| Some((nodes.iter().rposition(tests)?, id)));
        for (position, node) in nodes.iter().enumerate() {
            let started = self.started.len();
            statements.extend(match node {
                Node::Block(block) => self.block(block, None),
                Node::Loop(each) if each.accumulation == Some(Accumulation::Registers) => {
                    self.in_registers(each)
                }
                Node::Loop(each) => {
                    [self.start_early(each).unwrap_or_default(), self.repeat(each)].concat()
                }
            });
            self.started.truncate(started);
            if let Some((_, id)) = tested.filter(|own| own.0 == position) {
                let test = self.location(id).load(DType::Bool, &[]);
                self.frame.tests.push(test);
                statements.push(Stmt::ExitUnless(self.frame.tests.len() - 1));
            }
        }
        statements
    }

    fn repeat(&mut self, each: &Loop) -> Vec<Stmt> {
        if let (LoopKind::Vector, [Node::Block(block)]) = (each.kind, &each.body[..])
            && !self.has_one_term(block.stage)
        {
            return self.block(block, Some(each));
        }
        if let Some(statement) = self.as_dot(each) {
            return vec![statement];
        }
        let depth = self.bounds.len();
        self.bind_limits_of(each);
        self.with_bounds(depth, |this| {
            this.outer.push(each.header());
            this.time = each.time.clone().or(this.time.take());
            let body = this.branches(each).unwrap_or_else(|| this.iteration(each));
            this.outer.pop();
            let upper = this.dynamic_ends(each).into_iter().chain(this.last_step(each)).collect();
            vec![Stmt::For(
                Range { upper, ..Range::whole(each.var, each.extent) },
                repetition(each),
                body,
            )]
        })
    }

    fn has_one_term(&self, id: TensorId) -> bool {
        self.graph[id].stage().is_some_and(|stage| stage.has_one_term)
    }

    /// Where the count of a run ends a loop over steps, or over blocks of them.
    fn last_step(&self, each: &Loop) -> Option<Index> {
        let count = Index::from(self.count?);
        if let Some(time) = &each.time {
            return Some(count - time.replace(each.var, &Index::default()));
        }
        let inner = loops(&each.body);
        let step = inner.iter().find(|own| own.time.is_some())?;
        Condition::less(step.time.as_ref()?.replace(step.var, &Index::default()), count)
            .end_of(each.var)
    }

    /// The body of a loop, which is the last of `self.outer`.
    fn iteration(&mut self, each: &Loop) -> Vec<Stmt> {
        let before = (self.locations.len(), self.prefetches.len(), self.scratch.clone());
        for (id, storage) in &each.locals {
            let location = self.local(*id, storage);
            self.frame.memories[location.memory.0].is_carried = self.is_carried(*id, each);
            self.locations.push((*id, location));
        }
        let mut body = self.prefetches_in(each);
        body.extend(match &each.accumulation {
            Some(Accumulation::Buffer(storage)) => self.in_buffer(each, storage),
            _ => self.nodes(&each.body),
        });
        body.extend(self.fence_after(each));
        self.locations.truncate(before.0);
        self.prefetches.truncate(before.1);
        self.scratch = before.2;
        body
    }

    /// Whether a local of `holder` may pass values from one iteration of an inner loop to the next.
    fn is_carried(&self, id: TensorId, holder: &Loop) -> bool {
        let mut users = sites(&holder.body);
        users.retain(|site| site.block.stage == id || site.block.sources(self.graph).contains(&id));
        let holds_all =
            |each: &&Loop| each.extent > 1 && users.iter().all(|site| site.is_inside(each.var));
        self.graph[id].recurrence().is_some()
            || users.first().is_some_and(|first| first.loops.iter().any(holds_all))
    }

    /// Where the sizes of a run end a loop. An iteration that stores nothing but its own locals is
    /// of no use. `specialize` does the same for a lone block, and for what guards alone decide.
    fn dynamic_ends(&self, each: &Loop) -> Vec<Index> {
        let is_parallel = each.kind == LoopKind::Parallel;
        if self.graph.sizes.is_empty() {
            return Vec::new();
        }
        let (all, inner) = (sites(&each.body), loops(&each.body));
        let is_local = |id| {
            inner
                .iter()
                .chain([&each])
                .any(|holder| holder.locals.iter().any(|local| local.0 == id))
        };
        let ends = |site: &Site| {
            let outer = self.outer.iter().chain([each]);
            let ranges: Ranges = outer
                .chain(site.loops.iter().copied())
                .map(|each| (each.var, each.extent))
                .collect();
            // The threads' share is counted before any of their loops starts.
            let is_free = |var| var != each.var && (is_parallel || site.is_inside(var));
            let dynamic = site.block.guards.iter().filter(|guard| guard.0.is_dynamic());
            Vec::from_iter(dynamic.filter_map(|guard| {
                guard.simplified(&ranges).relaxed(&ranges, is_free).end_of(each.var)
            }))
        };
        let is_wanted = is_parallel || (each.kind == LoopKind::Serial && all.len() > 1);
        let lasting = all.iter().filter(|site| is_wanted && !is_local(site.block.stage));
        let common = lasting.map(ends).reduce(|mut common, others| {
            common.retain(|end| others.contains(end));
            common
        });
        common.unwrap_or_default()
    }

    fn lanes(&self, vector: &Loop, stage: TensorId) -> VectorLoop {
        VectorLoop {
            var: vector.var,
            extent: vector.extent,
            width: width(&self.graph[stage], self.target),
            is_scalable: false,
        }
    }

    /// The loops of `skeleton`, with the statements that `leaf` makes in place of each block.
    fn along(
        &self,
        skeleton: &[Node],
        leaf: &impl Fn(&Block, Option<VectorLoop>) -> Vec<Stmt>,
    ) -> Vec<Stmt> {
        let statements = skeleton.iter().flat_map(|node| match node {
            Node::Block(block) => leaf(block, None),
            Node::Loop(each) => match (each.kind, &each.body[..]) {
                (LoopKind::Vector, [Node::Block(block)]) => {
                    leaf(block, Some(self.lanes(each, block.stage)))
                }
                _ => vec![Stmt::For(
                    Range::whole(each.var, each.extent),
                    repetition(each),
                    self.along(&each.body, leaf),
                )],
            },
        });
        statements.collect()
    }

    /// Scratch memory that lasts until the current loop ends.
    fn allocate(&mut self, dtype: DType, elements: Index) -> MemoryId {
        let is_private = self.outer.iter().any(|each| each.kind == LoopKind::Parallel);
        let (start, line) = (self.scratch.clone(), ALIGNMENT as i64);
        let bytes = (elements.clone() * dtype.bytes() as i64 + (line - 1)) / line * line;
        self.scratch = start.clone() + bytes.simplified(&Ranges::default());
        let (ends, end) = (&mut self.frame.scratch, &self.scratch);
        match ends.iter_mut().find(|known| known.terms() == end.terms()) {
            Some(known) => *known = end.clone().max(known.clone()),
            None => ends.push(end.clone()),
        }
        let place = if is_private { Place::Private(start) } else { Place::Caller(start) };
        self.frame.memories.push(Memory {
            is_always_readable: is_private && !elements.is_dynamic(),
            ..Memory::new(dtype, place, elements.bounds(&Ranges::default()).max)
        });
        MemoryId(self.frame.memories.len() - 1)
    }

    fn local(&mut self, id: TensorId, storage: &Storage) -> Location {
        let outer = self.outer.iter().map(|each| (each.var, each.extent)).collect();
        let strides = Strides::of_local(&self.graph[id], storage, &outer);
        Location {
            memory: self.allocate(self.graph[id].dtype, strides.elements()),
            strides,
            step: None,
        }
    }

    fn location(&mut self, id: TensorId) -> Location {
        if let Some((_, location)) = self.locations.iter().rfind(|(each, _)| *each == id) {
            return location.clone();
        }
        if let Some(own) =
            self.time_loop.and_then(|each| each.collected.iter().find(|own| own.slice == id))
        {
            return Location { step: self.time.clone(), ..self.location(own.last) };
        }
        let memory = self.argument(id);
        let (graph, strides) = (self.graph, Strides::of_buffer(self.nest, id));
        let is_written = self.stages.iter().any(|&own| graph.owner(own) == graph.owner(id));
        self.frame.memories[memory.0].is_always_readable =
            !(strides.is_dynamic() || is_written || self.time_loop.is_some());
        Location { memory, strides, step: None }
    }

    /// The memory of a tensor that the caller holds. Each of a ring's states has one of its own, which
    /// is another of the ring's arguments in each step.
    fn argument(&mut self, id: TensorId) -> MemoryId {
        let (graph, buffers, frame) = (self.graph, &self.nest.buffers, &mut self.frame);
        let ring_of = |each: &TimeLoop| {
            let ring = each.ring(graph, each.state_of(graph, id)?);
            Some(Vec::from_iter(
                ring.into_iter().map(|state| graph.owner(each.states[state].first)),
            ))
        };
        let ring = self.time_loop.and_then(ring_of).unwrap_or_else(|| vec![graph.owner(id)]);
        let time = self.time.clone().filter(|_| ring.len() > 1);
        *self.arguments.entry((ring[0], time.clone())).or_insert_with(|| {
            let position = |own: &TensorId| frame.arguments.iter().position(|each| each == own);
            let first = ring.iter().filter_map(position).min().unwrap_or(frame.arguments.len());
            let place = position(&ring[0]).map_or(0, |own| own - first);
            if first == frame.arguments.len() {
                frame.arguments.extend(&ring);
            }
            let turn = (time.unwrap_or_default() + place as i64) % ring.len() as i64;
            let (place, elements) = (Place::Argument(turn + first as i64), buffers[&id].elements());
            frame.memories.push(Memory::new(graph[id].dtype, place, elements));
            MemoryId(frame.memories.len() - 1)
        })
    }

    fn note_assumptions(&mut self, id: TensorId, memory: MemoryId) {
        self.frame.memories[memory.0].assumptions = assumptions::of(self.nest, &self.stages, id);
    }

    fn block(&mut self, block: &Block, vector: Option<&Loop>) -> Vec<Stmt> {
        let (id, lanes) = (block.stage, vector.map(|each| self.lanes(each, block.stage)));
        if self.has_one_term(id) {
            return self.one_term(block);
        }
        if let Some((past, axis)) = self.graph.appended(id) {
            return vec![self.append(block, lanes, &self.graph[past].axes[axis], axis)];
        }
        let (domain, term) = self.in_domain(block, &Vec::from_iter(vector)).unzip();
        let value = match term.zip(domain.clone()).filter(|_| self.is_limited(id)) {
            Some((term, domain)) => Expr::when(
                domain,
                term.clone(),
                self.graph[id].stage().expect("it is a stage").reducer.identity(term.dtype()),
            ),
            None => self.decided_body(block).at(&block.bindings),
        };
        let (value, location) = (self.flat(id, &value), self.location(id));
        self.note_assumptions(id, location.memory);
        if self.graph[id].is_reduction() {
            return self.reduce(block, value, lanes, domain.unwrap_or_default());
        }
        vec![location.store(block.spatial(self.graph), value, block.guards.clone(), lanes)]
    }

    /// The old positions of a cache are in its memory already.
    fn append(
        &mut self,
        block: &Block,
        lanes: Option<VectorLoop>,
        old: &Axis,
        axis: usize,
    ) -> Stmt {
        let is_new = Condition::at_least(block.bindings[axis].clone(), old.extent.index());
        let is_old = Condition::less(Index::axis(axis), old.extent.index());
        let value =
            block.body(self.graph).decide_conditions(&|own| (*own == is_old).then_some(false));
        let (value, guards) =
            (self.flat(block.stage, &value.at(&block.bindings)), block.guards.iter());
        let guards = guards.cloned().chain([is_new]).collect();
        self.location(block.stage).store(&block.bindings, value, guards, lanes)
    }

    /// A plain store, at the one point that the limits leave.
    fn one_term(&mut self, block: &Block) -> Vec<Stmt> {
        let depth = self.bounds.len();
        self.graph[block.stage]
            .limits()
            .iter()
            .for_each(|limit| self.bind_limit(block, limit, &[]));
        self.with_bounds(depth, |this| {
            let (domain, term) = this.in_domain(block, &[]).expect("it has limits");
            let (value, guards) =
                (this.flat(block.stage, &term), [&block.guards[..], &domain].concat());
            vec![this.location(block.stage).store(block.spatial(this.graph), value, guards, None)]
        })
    }

    /// A value of `reader`, with loads from memories.
    fn flat(&mut self, reader: TensorId, value: &Expr) -> Expr {
        value.rewrite(&mut |node| match node.kind() {
            ExprKind::Load(load) => self.load(reader, load),
            ExprKind::Binary(BinaryOp::Within, own, most) => {
                self.frame.flat_bound(&self.graph[reader], own, most)
            }
            _ => node,
        })
    }

    fn load(&mut self, reader: TensorId, load: &Load) -> Expr {
        if self.time_loop.is_some_and(|each| each.counter == load.tensor) {
            return Expr::index(self.time.clone().expect("each block is in a step"));
        }
        let location = self.location(load.tensor);
        self.frame.flat_load(self.graph, (reader, load), location.memory, |at| location.address(at))
    }
}

fn repetition(each: &Loop) -> Repeat {
    match each.kind {
        _ if each.time.is_some() => Repeat::Steps,
        LoopKind::Serial => Repeat::Serial,
        LoopKind::Parallel => Repeat::Parallel,
        LoopKind::Unrolled | LoopKind::Vector => Repeat::Unrolled,
    }
}
