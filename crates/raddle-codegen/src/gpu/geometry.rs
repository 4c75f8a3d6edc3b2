//! The grid and the block that a kernel's bound loops ask for.

use raddle_ir::{Condition, Index, Interval, Ranges, Var};
use raddle_module::gpu::Launch;
use raddle_schedule::gpu::GpuIndex;
use raddle_schedule::nest::{Loop, LoopKind, Node, Site, Vars, loops, sites};
use raddle_schedule::{Action, Nest, Refusal};
use raddle_target::Gpu;

use super::Lowered;
use super::ends::Ends;
use crate::low::gpu::{Given, Threads};

/// No multiprocessor holds more.
const MAX_RESIDENT: i64 = 32;

#[derive(Default)]
pub struct Geometry {
    /// Along each dimension, the iterations of the loops that share it.
    grid: [Vec<Index>; 3],
    pub block: [i64; 3],
    /// A thread's own index along each, which may be past the end of a loop that is bound to it.
    pub threads: Vec<Var>,
    /// Those, and the bound loops of more than one iteration.
    indices: Vec<(Var, GpuIndex)>,
    /// How many neighbours along `x` can reduce by shuffles.
    pub shuffle_lanes: i64,
    pub roles: Option<Roles>,
    pub persistence: Option<Persistence>,
}

/// One more warp follows those that work.
pub struct Roles {
    pub warp: Var,
    pub lane: Var,
    pub working_warps: i64,
}

pub struct Persistence {
    resident: i64,
    /// The number of the block's present tile, how many it takes, and the most that those can be.
    pub turn: Var,
    pub turns: Var,
    pub most: i64,
}

impl Geometry {
    pub fn of(
        nest: &Nest,
        nodes: &[Node],
        ends: &Ends,
        gpu: &Gpu,
        vars: &mut Vars,
    ) -> Lowered<Geometry> {
        let threads = Vec::from_iter((0..3).map(|_| vars.fresh()));
        let indices = (0..3).map(|n| (threads[n], GpuIndex::Thread(n))).collect();
        let mut geometry =
            Geometry { block: [1; 3], threads, indices, shuffle_lanes: 1, ..Geometry::default() };
        let (all, every_site) = (loops(nodes), sites(nodes));
        let holds_all = |each: &Loop| every_site.iter().all(|site| site.is_inside(each.var));
        let crosses =
            |each: &Loop| every_site.iter().find(|site| reads_across(nest, site, each.var));
        let mut bound: Vec<_> =
            all.iter().filter(|l| l.extent > 1).filter_map(|&l| Some((l, l.binding?))).collect();
        if !bound.iter().any(|pair| matches!(pair.1, GpuIndex::Block(_))) {
            let is_parallel = |each: &&&Loop| {
                let is_free = each.kind == LoopKind::Parallel && each.binding.is_none();
                let fits = each.extent <= gpu.grid[0] || ends.contains_key(&each.var);
                is_free && each.extent > 1 && fits && holds_all(each) && crosses(each).is_none()
            };
            bound.extend(all.iter().find(is_parallel).map(|&each| (each, GpuIndex::Block(0))));
        }
        let refuse = |each: &Loop, reason: String, help: &str| {
            let refusal = Refusal::new(reason, help);
            let is_bind = |action: &Action| matches!(action, Action::Bind { of, .. } if each.name.ends_with(of));
            Err(nest.gpu.blame(refusal, each.owner, is_bind))
        };
        for &(each, index) in &bound {
            let name = &each.name;
            let (extent, most) = match index {
                GpuIndex::Block(n) => {
                    let grid = &mut geometry.grid[n];
                    grid.push(ends.get(&each.var).cloned().unwrap_or(each.extent.into()));
                    (
                        grid.iter().filter_map(Index::as_constant).fold(1, i64::saturating_mul),
                        gpu.grid[n],
                    )
                }
                GpuIndex::Thread(n) => {
                    geometry.block[n] = each.extent.max(geometry.block[n]);
                    (each.extent, gpu.block[n])
                }
            };
            let is_twin = |inner: &&Loop| {
                inner.extent > 1
                    && inner.binding == Some(index)
                    && matches!(index, GpuIndex::Thread(_))
            };
            if extent > most {
                let reason =
                    format!("`{name}` has {extent} iterations, and `{index}` at most {most}");
                return refuse(each, reason, "split the loop, and bind one part");
            } else if let Some(inner) = loops(&each.body).into_iter().find(is_twin) {
                let reason =
                    format!("`{}` runs inside `{name}`, and both are on `{index}`", inner.name);
                return refuse(inner, reason, "fuse them, or bind one to another index");
            } else if matches!(index, GpuIndex::Block(_)) && (!holds_all(each) || each.reduces) {
                let reason = format!(
                    "`{name}` is on `{index}`, but blocks cannot wait for each other, and part of \
                     the kernel's work lies outside it or across it"
                );
                return refuse(each, reason, "bind a spatial loop around all stages and segments");
            } else if let Some(site) = crosses(each) {
                let stage = &nest.graph[site.block.stage].name;
                let reason =
                    format!("`{stage}` reads its own elements from other iterations of `{name}`");
                return refuse(
                    each,
                    reason,
                    "bind only loops along which the recurrence does not look",
                );
            } else if geometry.block.iter().product::<i64>() > gpu.threads {
                let ([x, y, z], most) = (geometry.block, gpu.threads);
                let reason =
                    format!("a block would have {x} x {y} x {z} threads, and the most is {most}");
                return refuse(each, reason, "bind shorter loops to threads");
            }
            geometry.indices.push((each.var, index));
        }
        if bound.iter().any(|pair| pair.0.reduces && pair.1 == GpuIndex::Thread(0)) {
            geometry.fill_warps(gpu);
        }
        for step in every_site.iter().flat_map(|site| nest.gpu.of(site.block.stage)) {
            match step.action {
                Action::Specialize => geometry.specialize(gpu, vars),
                Action::Persist { blocks } => geometry.persist(blocks, gpu, vars),
                _ => Ok(()),
            }
            .map_err(|refusal| refusal.at(step))?;
        }
        Ok(geometry)
    }

    fn specialize(&mut self, gpu: &Gpu, vars: &mut Vars) -> Lowered<()> {
        let workers: i64 = self.block.iter().product();
        if workers % gpu.warp != 0 || workers + gpu.warp > gpu.threads {
            let reason =
                format!("the block has {workers} threads, and one more warp must follow them");
            let help = format!("use a multiple of {}, below {}", gpu.warp, gpu.threads);
            return Err(Refusal::new(reason, help));
        }
        self.roles = Some(Roles {
            warp: vars.fresh(),
            lane: vars.fresh(),
            working_warps: workers / gpu.warp,
        });
        Ok(())
    }

    fn persist(&mut self, resident: i64, gpu: &Gpu, vars: &mut Vars) -> Lowered<()> {
        if !(1..=MAX_RESIDENT).contains(&resident) {
            let reason = format!("it asks for {resident} blocks on a multiprocessor");
            return Err(Refusal::new(reason, format!("use 1 to {MAX_RESIDENT}")));
        } else if self.grid[1..].iter().any(|own| !own.is_empty()) {
            let reason = "a persistent block takes its tiles along `block.x` alone";
            return Err(Refusal::new(reason, "bind all those loops to `block.x`"));
        }
        let counts = self.grid[0].iter().map(|own| own.bounds(&Ranges::default()).max);
        let most = counts.fold(1, i64::saturating_mul).min(gpu.grid[0]);
        let persistence = Persistence { resident, turn: vars.fresh(), turns: vars.fresh(), most };
        self.persistence = (most > 1).then_some(persistence);
        Ok(())
    }

    /// Those of a block, with any warp that loads.
    pub fn all_threads(&self, gpu: &Gpu) -> i64 {
        self.block.iter().product::<i64>() + self.roles.as_ref().map_or(0, |_| gpu.warp)
    }

    /// How many blocks must fit on a multiprocessor at once.
    pub fn resident(&self) -> i64 {
        self.persistence.as_ref().map_or(1, |own| own.resident)
    }

    /// What the emitter and the host need. An idle thread's index is past the end of its loop.
    pub fn into_threads(self, gpu: &Gpu, mut ranges: Ranges) -> Threads {
        let (mut given, mut blocks) = (Vec::new(), <[Vec<Var>; 3]>::default());
        let mut block = self.block;
        let mut digits = Vec::from_iter((0..3).map(Given::Thread));
        if let Some(Roles { warp, lane, working_warps }) = self.roles {
            ranges.set(warp, Interval::below(working_warps + 1));
            ranges.set(lane, Interval::below(gpu.warp));
            given.extend([(warp, Given::Warp), (lane, Given::Lane)]);
            let flat = Index::from(warp) * gpu.warp + lane;
            let digit = |n: usize| {
                (flat.clone() / block[..n].iter().product() % block[n]).simplified(&ranges)
            };
            digits = (0..3).map(digit).map(Given::Computed).collect();
            block = [self.all_threads(gpu), 1, 1];
        }
        for (var, index) in self.indices {
            match index {
                GpuIndex::Block(n) => blocks[n].push(var),
                GpuIndex::Thread(n) => {
                    ranges.set(var, Interval::below(self.block[n]));
                    given.extend((self.block[n] > 1).then(|| (var, digits[n].clone())));
                }
            }
        }
        given.extend(self.persistence.as_ref().map(|own| (own.turns, Given::Turns)));
        let launch = Launch {
            grid: self.grid,
            resident: self.persistence.map(|own| own.resident as u32),
            block: block.map(|n| n as u32),
            ..Launch::default()
        };
        let workers = self.roles.map(|own| own.working_warps * gpu.warp);
        Threads { launch, given, blocks, workers, ranges }
    }

    /// Adds idle threads, if there is room, until no row straddles a warp and no warp is partial.
    fn fill_warps(&mut self, gpu: &Gpu) {
        let [x, y, z] = self.block.map(|n| n as u64);
        let lanes = x.next_power_of_two().min(gpu.warp as u64);
        let filled = [x.next_multiple_of(lanes), y.next_multiple_of(gpu.warp as u64 / lanes), z];
        if filled.iter().product::<u64>() <= gpu.threads as u64 {
            (self.block, self.shuffle_lanes) = (filled.map(|n| n as i64), lanes as i64);
        }
    }

    pub fn index_of(&self, var: Var) -> Option<GpuIndex> {
        self.indices.iter().find(|pair| pair.0 == var).map(|pair| pair.1)
    }

    /// The dimension of the block that a loop is bound to.
    pub fn dimension_of(&self, each: &Loop) -> Option<usize> {
        match self.index_of(each.var)? {
            GpuIndex::Thread(dimension) => Some(dimension),
            GpuIndex::Block(_) => None,
        }
    }

    pub fn loop_on<'a>(&self, dimension: usize, loops: &[&'a Loop]) -> Option<&'a Loop> {
        loops.iter().copied().find(|each| self.dimension_of(each) == Some(dimension))
    }

    /// Which threads have an iteration of `loops`. Along a dimension that none is bound to, that is
    /// all of them or, with `once`, the first.
    pub fn active(&self, loops: &[&Loop], once: bool) -> Vec<Condition> {
        let condition = |dimension: usize| {
            let extent = self.loop_on(dimension, loops).map(|each| each.extent);
            let count = extent.or(once.then_some(1)).filter(|&n| n < self.block[dimension])?;
            Some(Condition::less(Index::from(self.threads[dimension]), count))
        };
        (0..3).filter_map(condition).collect()
    }

    /// Holds in one thread of the block.
    pub fn elected(&self) -> Vec<Condition> {
        self.active(&[], true)
    }
}

/// Whether `var` moves along an axis in which a recurrence reads other positions than its own.
fn reads_across(nest: &Nest, site: &Site, var: Var) -> bool {
    let mut axes = site.block.spatial(&nest.graph).iter().enumerate();
    axes.any(|(axis, at)| at.uses(var) && nest.graph[site.block.stage].is_ordered_along(axis))
}
