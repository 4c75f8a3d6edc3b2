//! The grid and the block that a kernel's bound loops ask for.

use raddle_ir::{Condition, Index, Var};
use raddle_schedule::gpu::GpuIndex;
use raddle_schedule::nest::{Kernel, Loop, LoopKind, Vars, loops, sites};
use raddle_schedule::{Action, Nest, Refusal};
use raddle_target::Gpu;

use super::Lowered;

pub struct Geometry {
    pub grid: [i64; 3],
    pub block: [i64; 3],
    /// A thread's own index, which may be past the end of a loop that is bound to it.
    pub threads: [Var; 3],
    /// Those, and the bound loops of more than one iteration.
    pub indices: Vec<(Var, GpuIndex)>,
    /// How many neighbours along `x` can reduce by shuffles.
    pub shuffle_lanes: i64,
}

impl Geometry {
    pub fn of(nest: &Nest, kernel: &Kernel, gpu: &Gpu, vars: &mut Vars) -> Lowered<Geometry> {
        let threads = [(); 3].map(|()| vars.fresh());
        let indices = (0..3).map(|n| (threads[n], GpuIndex::Thread(n))).collect();
        let mut geometry =
            Geometry { grid: [1; 3], block: [1; 3], threads, indices, shuffle_lanes: 1 };
        let (all, every_site) = (loops(&kernel.body), sites(&kernel.body));
        let holds_all = |each: &Loop| every_site.iter().all(|site| site.is_inside(each.var));
        let mut bound: Vec<_> =
            all.iter().filter(|l| l.extent > 1).filter_map(|&l| Some((l, l.binding?))).collect();
        if !bound.iter().any(|pair| matches!(pair.1, GpuIndex::Block(_))) {
            let is_parallel = |each: &&&Loop| {
                let is_free = each.kind == LoopKind::Parallel && each.binding.is_none();
                is_free && (2..=gpu.grid[0]).contains(&each.extent) && holds_all(each)
            };
            bound.extend(all.iter().find(is_parallel).map(|&each| (each, GpuIndex::Block(0))));
        }
        let refuse = |each: &Loop, reason: String, help: &str| {
            let refusal = Refusal::new(reason, help);
            let is_bind = |action: &Action| matches!(action, Action::Bind { of, .. } if each.name.ends_with(of));
            Err(nest.gpu.blame(refusal, each.owner, is_bind))
        };
        for &(each, index) in &bound {
            let (name, extent) = (&each.name, each.extent);
            let (size, most) = match index {
                GpuIndex::Block(n) => (&mut geometry.grid[n], gpu.grid[n]),
                GpuIndex::Thread(n) => (&mut geometry.block[n], gpu.block[n]),
            };
            *size = extent.max(*size);
            let is_twin = |inner: &&Loop| inner.extent > 1 && inner.binding == Some(index);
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
        Ok(geometry)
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

    pub fn size(&self, index: GpuIndex) -> i64 {
        match index {
            GpuIndex::Block(n) => self.grid[n],
            GpuIndex::Thread(n) => self.block[n],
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
