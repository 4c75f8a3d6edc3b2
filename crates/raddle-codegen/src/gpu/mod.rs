//! Lowers one kernel to the program of one thread.

mod barriers;
mod bulk;
mod ends;
mod expand;
mod geometry;
mod guards;
mod launches;
mod locations;
mod matrix;
mod pipeline;
mod prefetch;
mod reduce;
mod roles;
mod thread;
mod vectors;

use std::collections::BTreeSet;

use raddle_ir::index::Facts;
use raddle_ir::{
    BinaryOp, Condition, Expr, ExprKind, Graph, Index, Interval, Ranges, TensorId, TimeLoop, Var,
};
use raddle_module::gpu::TensorMap;
use raddle_schedule::nest::{Block, Loop, LoopKind, Node, Site, Vars, loops, sites};
use raddle_schedule::{Nest, Refusal};
use raddle_target::Gpu;
use rustc_hash::FxHashMap;

use crate::low::Function;
use crate::low::gpu::{Cell, Device, Given};
use crate::low::verify::debug_verify;
use crate::mid::Frame;
use ends::Ends;
use geometry::Geometry;
pub use launches::{Launches, lower};
use locations::Location;
use reduce::Tile;
use thread::{Origin, Stmt};

/// The most statements in one kernel, which keeps NVRTC's time to seconds.
const MAX_STATEMENTS: i64 = 20_000;

type Lowered<T = Vec<Stmt>> = Result<T, Refusal>;

/// The step of a time loop that a launch belongs to.
#[derive(Clone, Copy)]
struct Step<'a> {
    var: Var,
    time_loop: &'a TimeLoop,
}

fn lower_launch(nest: &Nest, nodes: &[Node], step: Option<Step>, gpu: &Gpu) -> Lowered<Function> {
    let mut ranges: Ranges = loops(nodes).iter().map(|l| (l.var, l.extent)).collect();
    step.inspect(|own| ranges.set(own.var, Interval::below(own.time_loop.steps)));
    let mut vars = Vars::beyond(loops(nodes).iter().map(|l| l.var).chain(step.map(|own| own.var)));
    let mut ends = ends::of(nodes, &ranges);
    let geometry = Geometry::of(nest, nodes, &ends, gpu, &mut vars)?;
    for (&var, &threads) in geometry.threads.iter().zip(&geometry.block) {
        ranges.set(var, Interval::below(threads));
    }
    let written = Vec::from_iter(sites(nodes).iter().map(|site| site.block.stage));
    let turns = geometry.persistence.as_ref().map(|own| {
        ranges.set(own.turn, Interval::below(own.most));
        ranges.set(own.turns, Interval::new(0, own.most));
        ends.insert(own.turn, own.turns.into());
        Loop::serial(own.turn, own.most, "turn".into(), written[0], false).around(nodes.to_vec())
    });
    let nodes = turns.as_deref().unwrap_or(nodes);
    let mut lowerer = Lowerer {
        nest,
        gpu,
        graph: &nest.graph,
        sites: sites(nodes),
        written,
        step,
        geometry,
        ends,
        vars,
        ranges,
        path: Vec::new(),
        locations: FxHashMap::default(),
        tiles: Vec::new(),
        output: Output::default(),
    };
    lowerer.place_arguments()?;
    let work = lowerer.nodes(nodes)?;
    let sizes = lowerer.sizes();
    let Lowerer { geometry, ranges, output, .. } = lowerer;
    output.check_limits(gpu)?;

    let (setup, prologue) = match geometry.roles {
        Some(_) => (output.prologue, Vec::new()),
        None => (Vec::new(), output.prologue),
    };
    let body = matrix::in_groups([prologue, work, output.epilogue].concat(), 0);
    let mut body = guards::hoist(barriers::place(body, &output.frame.memories));
    if let Some(own) = &geometry.roles {
        body = roles::divide(own, setup, body);
    }
    if body.iter().map(Stmt::size).fold(0, i64::saturating_add) > MAX_STATEMENTS {
        let reason = format!("unrolled, it has more than {MAX_STATEMENTS} statements");
        return Err(Refusal::new(reason, "unroll fewer or shorter loops"));
    }
    let mut threads = geometry.into_threads(gpu, ranges);
    threads.given.extend(step.map(|own| (own.var, Given::Step)));
    let launch = &mut threads.launch;
    (launch.shared_bytes, launch.maps) = (output.shared_bytes as u32, output.maps);
    launch.sizes = sizes;
    Ok(expand::expand(&body, output.frame, threads)).inspect(|low| debug_verify(low, "expand"))
}

struct Lowerer<'a> {
    nest: &'a Nest,
    gpu: &'a Gpu,
    graph: &'a Graph,
    sites: Vec<Site<'a>>,
    written: Vec<TensorId>,
    step: Option<Step<'a>>,
    geometry: Geometry,
    ends: Ends,
    vars: Vars,
    /// Of every variable, in the threads that are not idle.
    ranges: Ranges,
    /// The loops around what is being lowered.
    path: Vec<&'a Loop>,
    locations: FxHashMap<TensorId, Location>,
    /// The reductions that are running in registers.
    tiles: Vec<Tile<'a>>,
    output: Output,
}

/// What lowering gathers besides the statements in place.
#[derive(Default)]
struct Output {
    frame: Frame,
    maps: Vec<(usize, TensorMap<Index>)>,
    shared_bytes: i64,
    /// Starts the pipelines.
    prologue: Vec<Stmt>,
    /// Waits for the last bulk stores.
    epilogue: Vec<Stmt>,
}

impl<'a> Lowerer<'a> {
    fn fresh(&mut self, extent: i64) -> Var {
        let var = self.vars.fresh();
        self.ranges.set(var, Interval::below(extent));
        var
    }

    /// The positions of the sizes that its stages and its buffers depend on.
    fn sizes(&self) -> Vec<usize> {
        let tensors = Vec::from_iter(self.locations.keys().map(|&id| &self.graph[id]));
        let is_used = |size: &&raddle_ir::Size| {
            let uses = |index: &Index| index.uses(size.var);
            tensors.iter().any(|tensor| tensor.any_index(uses))
                || self.locations.values().any(|own| uses(&own.address))
                || self.sites.iter().flat_map(|site| &site.block.guards).any(|own| uses(&own.0))
        };
        let used = self.graph.sizes.iter().filter(is_used).filter_map(|size| size.var.as_size());
        BTreeSet::from_iter(used).into_iter().collect()
    }

    fn site(&self, block: &Block) -> (Site<'a>, Origin) {
        let found = self.sites.iter().position(|site| std::ptr::eq(site.block, block));
        let position = found.expect("every block has a site");
        (self.sites[position].clone(), Origin(position))
    }

    fn nodes(&mut self, nodes: &'a [Node]) -> Lowered {
        let mut statements = Vec::new();
        for node in nodes {
            statements.extend(match node {
                Node::Block(block) => self.block(block)?,
                Node::Loop(each) => self.repeat(each)?,
            });
        }
        Ok(statements)
    }

    fn repeat(&mut self, each: &'a Loop) -> Lowered {
        let outer_tiles = self.tiles.len();
        let mut statements = self.start_reductions(each);
        self.path.push(each);
        let work = match each.is_instruction {
            true => self.matrix(each)?,
            false => self.iteration(each).map(|body| self.around(each, body))?,
        };
        self.path.pop();
        statements.extend(work);
        for tile in self.tiles.split_off(outer_tiles) {
            statements.extend(self.finish_reduction(&tile));
        }
        Ok(statements)
    }

    /// Whether each thread runs through the loop by itself.
    fn is_sequential(&self, each: &Loop) -> bool {
        each.extent > 1 && self.geometry.index_of(each.var).is_none()
    }

    fn is_threaded(&self, each: &Loop) -> bool {
        self.geometry.dimension_of(each).is_some()
    }

    fn around(&mut self, each: &Loop, body: Vec<Stmt>) -> Vec<Stmt> {
        match each.kind {
            _ if !self.is_sequential(each) || body.is_empty() => body,
            LoopKind::Vector => self.vector_loop(each.var, each.extent, body),
            kind => {
                let (var, extent, end) = (each.var, each.extent, self.ends.get(&each.var).cloned());
                let turns = self.geometry.persistence.as_ref().filter(|own| own.turn == var);
                let body = turns.map(|_| Stmt::Device(Device::Locate(var))).into_iter().chain(body);
                let (is_unrolled, body) = (kind == LoopKind::Unrolled, body.collect());
                vec![Stmt::For { var, extent, end, is_unrolled, body }]
            }
        }
    }

    fn iteration(&mut self, each: &'a Loop) -> Lowered {
        let mut statements = self.place_locals(each)?;
        statements
            .extend(each.prefetches.iter().filter_map(|own| self.prefetch(each, own)).flatten());
        let mut pipeline = self.pipeline(each)?;
        let mut unwritten = Vec::from_iter(each.locals.iter().map(|local| local.0));
        unwritten.retain(|&id| self.is_stored_in_bulk(id) && !self.is_fetched(each, id));
        for node in &each.body {
            let node = std::slice::from_ref(node);
            let stages: Vec<_> = sites(node).iter().map(|site| site.block.stage).collect();
            let is_local = |id: &TensorId| each.locals.iter().any(|local| local.0 == *id);
            let is_shared = |id: &TensorId| is_local(id) && !self.locations[id].is_private;
            let fence = stages.iter().any(|id| is_shared(id) && self.is_read_by_hardware(*id));
            let fence = Vec::from_iter(fence.then_some(Stmt::Device(Device::ProxyFence)));
            for id in unwritten.extract_if(.., |id| stages.contains(id)) {
                statements.extend(self.reclaim(id));
            }
            match stages[..] {
                [id] if is_local(&id) && self.is_fetched(each, id) => {
                    match self.nest.gpu.is_bulk_copy(id) {
                        true => self.bulk_load(&mut pipeline, node)?,
                        false => pipeline.plain.extend([self.nodes(node)?, fence].concat()),
                    }
                }
                [id] if self.nest.gpu.is_bulk_copy(id)
                    && sites(node)[0].block.sources(self.graph).iter().any(is_local) =>
                {
                    statements.extend(self.bulk_store(each, node)?);
                }
                _ => statements.extend([self.nodes(node)?, fence].concat()),
            }
        }
        Ok(self.run_pipeline(pipeline, statements))
    }

    fn block(&mut self, block: &Block) -> Lowered {
        let (site, origin) = self.site(block);
        self.refuse_stray_bulk_copy(block.stage)?;
        if let Some(statements) = self.accumulate(&site, origin) {
            return Ok(statements);
        }
        let (id, mut guards) = (block.stage, block.guards.clone());
        // The old positions of a cache are in its memory already.
        if let Some((past, axis)) = self.graph.appended(id) {
            let old = self.graph[past].axes[axis].extent.index();
            guards.push(Condition::at_least(block.bindings[axis].clone(), old));
        }
        let ranges = self.ranges.assuming(&guards);
        let to = self.cell(id, block.spatial(self.graph), &ranges);
        let mut value = self.value(block, &ranges);
        if self.graph[id].is_reduction() {
            value = self.reduced_in_place(&site, &to, value, &ranges)?;
        }
        let stores = self.stores(block, to, value, origin);
        Ok(Stmt::when(self.guards(&site.loops, id, &guards), stores))
    }

    /// What a thread tests before it writes `id` inside `loops`.
    fn guards(&self, loops: &[&Loop], id: TensorId, own: &[Condition]) -> Vec<Condition> {
        let threads = self.geometry.active(loops, !self.locations[&id].is_private);
        self.undecided(loops, &[&threads, own].concat())
    }

    /// Those conditions that may fail inside `loops`.
    fn undecided(&self, loops: &[&Loop], conditions: &[Condition]) -> Vec<Condition> {
        let is_ended = |guard: &Condition| {
            let within =
                |each: &&Loop| Some(Condition::less(each.var, self.ends.get(&each.var)?.clone()));
            let known = Vec::from_iter(loops.iter().filter_map(within));
            Facts::new(self.ranges.clone()).assuming(&known).proves(guard)
        };
        let all = conditions.iter().map(|guard| guard.simplified(&self.ranges));
        all.filter(|guard| guard.decide(&self.ranges) != Some(true))
            .filter(|guard| !(guard.0.is_dynamic() && is_ended(guard)))
            .collect()
    }

    fn cell(&self, id: TensorId, subscripts: &[Index], ranges: &Ranges) -> Cell {
        let location = &self.locations[&id];
        Cell::new(location.memory, location.address.at(subscripts).simplified(ranges))
    }

    /// The block's body, with loads from memories.
    fn value(&mut self, block: &Block, ranges: &Ranges) -> Expr {
        let body = block.body(self.graph).at(&block.bindings).simplified(ranges);
        let body = body.rewrite(&mut |node| match node.kind() {
            ExprKind::Binary(BinaryOp::Within, own, most) => {
                self.output.frame.flat_bound(&self.graph[block.stage], own, most)
            }
            _ => node,
        });
        body.replace_loads(|load| {
            if let Some(step) = self.step.filter(|own| own.time_loop.counter == load.tensor) {
                return Some(Expr::index(step.var.into()));
            }
            let (location, frame) = (&self.locations[&load.tensor], &mut self.output.frame);
            let at = |offset: i64| {
                let address = |at: &[Index]| location.address.at(at).simplified(ranges) + offset;
                frame.flat_load(self.graph, (block.stage, load), location.memory, address)
            };
            Some(location.chosen(load, ranges, at))
        })
    }
}
