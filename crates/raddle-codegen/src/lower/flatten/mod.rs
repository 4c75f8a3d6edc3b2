//! Turns loops and blocks into statements over flat memories.

mod assumptions;
mod branches;
mod prefetch;
mod reductions;

use std::collections::BTreeSet;

use raddle_ir::{Condition, DType, Expr, Graph, Index, Load, Ranges, TensorId, TimeLoop};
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
use branches::Decision;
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
        scratch: 0,
        vars: Vars::after(nodes),
        decided: Vec::new(),
    };
    (flattener.nodes(nodes), flattener.frame)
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
    scratch: usize,
    vars: Vars,
    /// The choices that are made inside the current branch.
    decided: Vec<Decision>,
}

#[derive(Clone)]
struct Location {
    memory: MemoryId,
    storage: Storage,
    /// The extents of an input or an output, which is dense for the sizes of each run.
    dense: Option<Vec<Index>>,
}

impl Location {
    fn new(memory: MemoryId, storage: Storage) -> Location {
        Location { memory, storage, dense: None }
    }

    fn address(&self, element: &[Index]) -> Index {
        let Some(extents) = &self.dense else { return self.storage.address(element) };
        let digits = element.iter().zip(extents);
        digits.fold(Index::default(), |sum, (index, extent)| sum.times(extent) + index.clone())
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
            memory: self.memory,
            address: self.address(element),
            value,
            fold: None,
        })
    }
}

impl Flattener<'_> {
    fn nodes(&mut self, nodes: &[Node]) -> Vec<Stmt> {
        let mut statements = Vec::new();
        for node in nodes {
            statements.extend(match node {
                Node::Block(block) => self.block(block, None),
                Node::Loop(each) if each.accumulation == Some(Accumulation::Registers) => {
                    self.in_registers(each)
                }
                Node::Loop(each) => self.repeat(each),
            });
        }
        statements
    }

    fn repeat(&mut self, each: &Loop) -> Vec<Stmt> {
        if let (LoopKind::Vector, [Node::Block(block)]) = (each.kind, &each.body[..]) {
            return self.block(block, Some(self.lanes(each, block.stage)));
        }
        self.outer.push(each.header());
        self.time = each.time.clone().or(self.time.take());
        let body = self.branches(each).unwrap_or_else(|| self.iteration(each));
        self.outer.pop();
        let range = Range { upper: self.dynamic_ends(each), ..Range::whole(each.var, each.extent) };
        vec![Stmt::For(range, repetition(each), body)]
    }

    /// The body of a loop, which is the last of `self.outer`.
    fn iteration(&mut self, each: &Loop) -> Vec<Stmt> {
        let before = (self.locations.len(), self.prefetches.len(), self.scratch);
        for (id, storage) in &each.locals {
            let memory = self.allocate(self.graph[*id].dtype, storage.elements());
            self.locations.push((*id, Location::new(memory, storage.clone())));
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
    fn allocate(&mut self, dtype: DType, elements: i64) -> MemoryId {
        let is_private = self.outer.iter().any(|each| each.kind == LoopKind::Parallel);
        let place =
            if is_private { Place::Private(self.scratch) } else { Place::Caller(self.scratch) };
        self.scratch += (elements as usize * dtype.bytes()).next_multiple_of(ALIGNMENT);
        self.frame.scratch = self.frame.scratch.max(self.scratch);
        self.frame.memories.push(Memory::new(dtype, place, elements));
        MemoryId(self.frame.memories.len() - 1)
    }

    fn location(&mut self, id: TensorId) -> Location {
        if let Some((_, location)) = self.locations.iter().rfind(|(each, _)| *each == id) {
            return location.clone();
        }
        let memory = self.argument(id);
        let (graph, axes) = (self.graph, &self.graph[id].axes);
        let is_dense = axes.iter().any(|axis| axis.extent.is_dynamic())
            && (graph[id].stage().is_none() || graph.is_kept(id));
        Location {
            memory,
            dense: is_dense.then(|| axes.iter().map(|axis| axis.extent.index()).collect()),
            storage: self.nest.buffers[&id].clone(),
        }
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

    fn block(&mut self, block: &Block, lanes: Option<VectorLoop>) -> Vec<Stmt> {
        let tensor = &self.graph[block.stage];
        let value = self.flat(block.stage, &self.decided_body(block).at(&block.bindings));
        let memory = self.location(block.stage).memory;
        self.note_assumptions(block.stage, memory);
        if tensor.is_reduction() {
            return self.reduce(block, value, lanes);
        }
        vec![self.location(block.stage).store(
            block.spatial(self.graph),
            value,
            block.guards.clone(),
            lanes,
        )]
    }

    /// A value of `reader`, with loads from memories.
    fn flat(&mut self, reader: TensorId, value: &Expr) -> Expr {
        value.rewrite(&mut |node| {
            node.as_load().map_or(node.clone(), |load| self.load(reader, load))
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
