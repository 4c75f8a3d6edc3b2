//! Lowers one kernel to the program of one thread.

mod barriers;
mod bulk;
mod expand;
mod geometry;
mod guards;
mod locations;
mod matrix;
mod pipeline;
mod reduce;
mod tensor_map;
mod thread;
mod vectors;

use raddle_ir::{Condition, Expr, Graph, Index, Interval, Ranges, TensorId, Var};
use raddle_module::gpu::{Launch, TensorMap};
use raddle_schedule::nest::{Block, Kernel, Loop, LoopKind, Node, Site, Vars, loops, sites};
use raddle_schedule::{Nest, Refusal, Uses};
use raddle_target::Gpu;
use rustc_hash::FxHashMap;

use crate::low::Function;
use crate::low::gpu::{Cell, Device, Threads};
use crate::low::verify::debug_verify;
use crate::mid::Frame;
use geometry::Geometry;
use locations::Location;
use reduce::Tile;
use thread::{Origin, Stmt};

/// The most statements in one kernel, which keeps NVRTC's time to seconds.
const MAX_STATEMENTS: i64 = 20_000;

type Lowered<T = Vec<Stmt>> = Result<T, Refusal>;

pub fn lower(nest: &Nest, kernel: &Kernel, gpu: &Gpu) -> Lowered<Function> {
    if let Some(size) = nest.graph.sizes.first() {
        let reason = format!("`{}` has no value, and a GPU kernel has fixed sizes", size.name);
        return Err(Refusal::new(reason, format!("bind it with `--dim {}=N`", size.name)));
    }
    let (graph, mut vars) = (&nest.graph, Vars::after(&kernel.body));
    let geometry = Geometry::of(nest, kernel, gpu, &mut vars)?;
    let mut ranges: Ranges = loops(&kernel.body).iter().map(|l| (l.var, l.extent)).collect();
    for (&var, &threads) in geometry.threads.iter().zip(&geometry.block) {
        ranges.set(var, Interval::below(threads));
    }
    let mut lowerer = Lowerer {
        nest,
        gpu,
        graph,
        sites: sites(&kernel.body),
        written: Uses::of(graph, kernel).written,
        geometry,
        vars,
        ranges,
        path: Vec::new(),
        locations: FxHashMap::default(),
        tiles: Vec::new(),
        output: Output::default(),
    };
    lowerer.place_arguments()?;
    let work = lowerer.nodes(&kernel.body)?;
    let Lowerer { geometry, mut ranges, output, .. } = lowerer;
    output.check_limits(gpu)?;

    let body = matrix::in_groups([output.prologue, work].concat(), 0);
    let body = guards::hoist(barriers::place(body, &output.frame.memories));
    if body.iter().map(Stmt::size).fold(0, i64::saturating_add) > MAX_STATEMENTS {
        let reason = format!("unrolled, it has more than {MAX_STATEMENTS} statements");
        return Err(Refusal::new(reason, "unroll fewer or shorter loops"));
    }
    // An idle thread's index is past the end of its loop.
    for &(var, index) in &geometry.indices {
        ranges.set(var, Interval::below(geometry.size(index)));
    }
    let launch = Launch {
        grid: geometry.grid.map(|n| n as u32),
        block: geometry.block.map(|n| n as u32),
        shared_bytes: output.shared_bytes as u32,
        maps: output.maps,
    };
    let threads = Threads { launch, indices: geometry.indices, ranges };
    Ok(expand::expand(&body, output.frame, threads)).inspect(|low| debug_verify(low, "expand"))
}

struct Lowerer<'a> {
    nest: &'a Nest,
    gpu: &'a Gpu,
    graph: &'a Graph,
    sites: Vec<Site<'a>>,
    written: Vec<TensorId>,
    geometry: Geometry,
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
    maps: Vec<(usize, TensorMap)>,
    shared_bytes: i64,
    /// Starts the pipelines.
    prologue: Vec<Stmt>,
}

impl<'a> Lowerer<'a> {
    fn fresh(&mut self, extent: i64) -> Var {
        let var = self.vars.fresh();
        self.ranges.set(var, Interval::below(extent));
        var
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
            kind => Stmt::repeated(each.var, each.extent, kind == LoopKind::Unrolled, body),
        }
    }

    fn iteration(&mut self, each: &'a Loop) -> Lowered {
        let mut statements = self.place_locals(each)?;
        let mut pipeline = self.pipeline(each)?;
        for node in &each.body {
            let node = std::slice::from_ref(node);
            let stages: Vec<_> = sites(node).iter().map(|site| site.block.stage).collect();
            let is_local = |id: &TensorId| each.locals.iter().any(|local| local.0 == *id);
            let fence = stages.iter().any(|id| is_local(id) && self.is_read_by_hardware(*id));
            let fence = Vec::from_iter(fence.then_some(Stmt::Device(Device::ProxyFence)));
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
                    statements.extend(self.bulk_store(node)?);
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
        let ranges = self.ranges.assuming(&block.guards);
        let to = self.cell(block.stage, block.spatial(self.graph), &ranges);
        let mut value = self.value(block, &ranges);
        if self.graph[block.stage].is_reduction() {
            value = self.reduced_in_place(&site, &to, value, &ranges)?;
        }
        let guards = self.guards(&site.loops, block.stage, &block.guards);
        Ok(Stmt::when(guards, vec![Stmt::Store { to, value, origin }]))
    }

    /// What a thread tests before it writes `id` inside `loops`.
    fn guards(&self, loops: &[&Loop], id: TensorId, own: &[Condition]) -> Vec<Condition> {
        let threads = self.geometry.active(loops, !self.locations[&id].is_private);
        let all = threads.iter().chain(own).map(|guard| guard.simplified(&self.ranges));
        all.filter(|guard| guard.decide(&self.ranges) != Some(true)).collect()
    }

    fn cell(&self, id: TensorId, subscripts: &[Index], ranges: &Ranges) -> Cell {
        let location = &self.locations[&id];
        Cell::new(location.memory, location.address.at(subscripts).simplified(ranges))
    }

    /// The block's body, with loads from memories.
    fn value(&mut self, block: &Block, ranges: &Ranges) -> Expr {
        let body = block.body(self.graph).at(&block.bindings).simplified(ranges);
        body.replace_loads(|load| {
            let Location { memory, address, .. } = &self.locations[&load.tensor];
            let address = |element: &[Index]| address.at(element).simplified(ranges);
            Some(self.output.frame.flat_load(self.graph, (block.stage, load), *memory, address))
        })
    }
}
