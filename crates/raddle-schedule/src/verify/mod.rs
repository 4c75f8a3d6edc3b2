//! Proves that a nest computes its graph. It reads only the nest, and trusts no step.
//!
//! For each tensor, in each scope that gives it storage, it shows that
//! - its blocks stay inside its axes, and its accesses inside its storage;
//! - no point is evaluated twice, so nothing counts twice and nothing finished is overwritten;
//! - a reduction starts with its first point, and all of it stays on one thread;
//! - each read finds every point of its element evaluated earlier in the same iteration of the
//!   loops that the two blocks share, and a tensor that outlives the kernel is evaluated whole.
//!
//! Memory that is used again, by an update or by the next step of a time loop, is left to `reuse`.
//! A size that is known only at run time is one more variable, so each proof holds for all its values.

mod binding;
mod instance;
mod reuse;

use raddle_ir::{Condition, Definition, Graph, Index, Ranges, TensorId, Var};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

pub use binding::{Verdict, is_one_to_one, judge};
pub use instance::{Instance, Known};

use crate::Uses;
use crate::nest::{Kernel, LoopKind, Nest, Site, Storage, loops, sites};

/// Something that could not be proved.
#[derive(Clone, Debug)]
pub struct Fault {
    /// The stages involved, the likeliest culprit first.
    pub stages: Vec<TensorId>,
    pub reason: String,
    /// Whether it is in the kernel of a time loop.
    pub is_in_time: bool,
}

pub fn verify(nest: &Nest) -> Result<(), Fault> {
    check_order(nest)?;
    let faults = nest.kernels.par_iter().map(|kernel| {
        check_kernel(nest, kernel)
            .map_err(|fault| Fault { is_in_time: kernel.time_loop.is_some(), ..fault })
    });
    faults.find_first(Result::is_err).unwrap_or(Ok(()))
}

fn require(holds: bool, stages: &[TensorId], reason: impl FnOnce() -> String) -> Result<(), Fault> {
    if holds {
        Ok(())
    } else {
        Err(Fault { stages: stages.to_vec(), reason: reason(), is_in_time: false })
    }
}

/// Whatever a kernel takes from outside, and each output, was stored whole by one earlier kernel,
/// and has not been overwritten since.
fn check_order(nest: &Nest) -> Result<(), Fault> {
    let graph = &nest.graph;
    let is_given = |id: &TensorId| {
        matches!(graph[*id].definition, Definition::Input | Definition::Constant(_))
            || graph[*id].elements() == 0
    };
    let mut stored: FxHashSet<_> = graph.ids().filter(is_given).collect();
    let mut fixed: FxHashSet<_> = stored
        .iter()
        .copied()
        .filter(|&id| !matches!(graph[id].definition, Definition::Input))
        .collect();
    let missing = |id: TensorId| {
        move || {
            format!(
                "`{}` is needed before any kernel has stored it, or once it is overwritten",
                graph[id].name
            )
        }
    };
    for kernel in &nest.kernels {
        let Uses { written, taken, overwritten, lasts } = Uses::of(graph, kernel);
        let available = if kernel.is_setup { &fixed } else { &stored };
        taken.iter().try_for_each(|&id| {
            require(available.contains(&id) && nest.buffers.contains_key(&id), &[id], missing(id))
        })?;
        if let Some(&id) = written.iter().find(|&&id| kernel.is_setup && graph[id].is_open()) {
            require(false, &[id], || {
                format!("`{}` is computed before its size is known", graph[id].name)
            })?;
        }
        for id in written.into_iter().chain(lasts).filter(|id| nest.buffers.contains_key(id)) {
            require(stored.insert(id), &[id], || {
                format!("two kernels store `{}`", graph[id].name)
            })?;
            fixed.extend(kernel.is_setup.then_some(id));
        }
        for id in overwritten {
            require(stored.remove(&id) && !fixed.contains(&id), &[id], || {
                format!("`{}` is overwritten twice, or is needed by the next run", graph[id].name)
            })?;
        }
    }
    let outputs = graph.outputs().iter().map(|output| output.tensor);
    outputs.clone().try_for_each(|id| require(stored.contains(&id), &[id], missing(id)))?;
    let taking = nest.buffers.keys().filter_map(|&id| Some([id, graph[id].takes()?]));
    let loops = nest.kernels.iter().filter_map(|kernel| kernel.time_loop.as_ref());
    let rotating = loops.flat_map(|each| &each.states).map(|state| [state.current, state.next]);
    for pair in taking.chain(rotating) {
        let ([a, b], homes) = (pair.map(|id| nest.buffers.get(&id)), pair.map(|id| graph.home(id)));
        require(a.is_some() && a == b, &homes, || {
            let [first, second] = homes.map(|id| &graph[id].name);
            format!("`{first}` and `{second}` take turns in one memory, and are not stored alike")
        })?;
    }
    outputs.chain(graph.inputs().iter().copied()).try_for_each(|id| {
        let is_dense = nest.buffers.get(&id) == Some(&Storage::row_major(&graph[id].shape()));
        require(is_dense, &[id], || format!("`{}` is not stored densely", graph[id].name))
    })
}

fn check_kernel(nest: &Nest, kernel: &Kernel) -> Result<(), Fault> {
    let (graph, all) = (&nest.graph, sites(&kernel.body));
    let mut vars = FxHashSet::default();
    let well_formed = loops(&kernel.body)
        .iter()
        .all(|each| each.extent > 0 && each.var >= Var::FIRST_LOOP && vars.insert(each.var));
    require(well_formed, &[kernel.root], || {
        "two loops share a variable, or one is empty".to_owned()
    })?;
    all.iter().try_for_each(|site| check_block(graph, site))?;
    reuse::check(nest, kernel, &all)?;

    for id in Uses::of(graph, kernel).written {
        let uses = |site: &&Site| site.block.stage == id || site.block.sources(graph).contains(&id);
        let mut unheld: Vec<_> = all.iter().filter(uses).collect();
        for holder in loops(&kernel.body) {
            let Some((_, storage)) = holder.locals.iter().find(|local| local.0 == id) else {
                continue;
            };
            let inside: Vec<_> = unheld.extract_if(.., |site| site.is_inside(holder.var)).collect();
            let depth = inside
                .first()
                .and_then(|site| site.loops.iter().position(|each| each.var == holder.var));
            require(depth.is_some() && !nest.buffers.contains_key(&id), &[id], || {
                format!("`{}` is stored in two places", graph[id].name)
            })?;
            Scope { graph, id, storage, depth: depth.map_or(0, |n| n + 1), sites: inside }
                .check()?;
        }
        match nest.buffers.get(&id) {
            Some(storage) => {
                let scope = Scope { graph, id, storage, depth: 0, sites: unheld };
                match &kernel.time_loop {
                    Some(each) => scope.check_each_step(each.steps)?,
                    None => scope.check().and_then(|()| scope.check_whole())?,
                }
            }
            None => require(unheld.is_empty(), &[id], || {
                format!("`{}` is used outside the loop that holds it", graph[id].name)
            })?,
        }
    }
    Ok(())
}

fn in_any_run(graph: &Graph, ranges: &Ranges, conditions: &[Condition]) -> Known {
    Known::new(ranges, &[&graph.size_conditions(), conditions].concat())
}

/// Loads were proved in bounds over a stage's axes, so it is enough that the block keeps to those.
fn check_block(graph: &Graph, site: &Site) -> Result<(), Fault> {
    let (block, tensor) = (site.block, &graph[site.block.stage]);
    let is_copy = |&(from, to): &(TensorId, TensorId)| {
        let is_identity = |stage: &raddle_ir::Stage| {
            !stage.is_reduction() && stage.body == graph.load(from, Index::axes(graph[from].rank()))
        };
        graph[to].extents() == graph[from].extents() && graph[to].stage().is_some_and(is_identity)
    };
    require(block.copies.iter().all(is_copy), &[block.stage], || {
        format!("`{}` reads a copy that is not one", tensor.name)
    })?;
    let known = in_any_run(graph, &site.ranges(), &block.guards);
    let mut indices = block.bindings.iter().chain(block.guards.iter().map(|guard| &guard.0));
    let is_closed = block.bindings.len() == tensor.all_axes().count()
        && !indices.any(|index| index.any_var(|var| !site.is_inside(var) && !var.is_size()));
    let inside = tensor.evaluates(&block.bindings);
    require(is_closed && inside.iter().all(|goal| known.proves(goal)), &[block.stage], || {
        format!("the loops of `{}` may run outside its axes", tensor.name)
    })
}

/// One tensor, and the blocks that use one piece of its storage.
struct Scope<'a> {
    graph: &'a Graph,
    id: TensorId,
    storage: &'a Storage,
    /// The loops outside the storage, each iteration of which has it afresh.
    depth: usize,
    sites: Vec<&'a Site<'a>>,
}

fn shared_depth(a: &Site, b: &Site) -> usize {
    a.loops.iter().zip(&b.loops).take_while(|(a, b)| a.var == b.var).count()
}

impl<'a> Scope<'a> {
    fn name(&self) -> &str {
        &self.graph[self.id].name
    }

    /// The blocks that write the tensor, among the first `count`.
    fn writers(&self, count: usize) -> impl Iterator<Item = &'a Site<'a>> {
        self.sites[..count].iter().copied().filter(|site| site.block.stage == self.id)
    }

    /// `element`, followed by variables that stand for any point of the reduction, and what is known
    /// of them where `conditions` hold.
    fn any_point_of(
        &self,
        element: &[Index],
        mut ranges: Ranges,
        conditions: &[Condition],
    ) -> (Vec<Index>, Known) {
        let (mut point, mut conditions) = (element.to_vec(), conditions.to_vec());
        let (tensor, domain) = (&self.graph[self.id], self.graph[self.id].ranges());
        let mut inside = tensor.evaluates(&Index::axes(tensor.all_axes().count()));
        conditions.extend(inside.drain(2 * element.len()..).filter(|each| each.0.is_open()));
        for var in (element.len()..tensor.all_axes().count()).map(Var::axis) {
            ranges.set(var, domain.get(var));
            point.push(var.into());
        }
        (point, in_any_run(self.graph, &ranges, &conditions))
    }

    fn check_storage(&self) -> Result<(), Fault> {
        let outer = &self.sites[0].loops[..self.depth];
        let is_steady = self.storage.dimensions.iter().all(|each| {
            !each.origin.any_var(|var| outer.iter().all(|each| each.var != var))
                && !each.coordinate.any_var(|var| var.as_axis().is_none())
        });
        let is_sound = is_steady && is_one_to_one(self.storage, &self.graph[self.id].shape());
        require(is_sound, &[self.id], || {
            format!("two elements of `{}` may share one place", self.name())
        })?;
        self.sites.iter().try_for_each(|site| self.check_fits(site))
    }

    fn check(&self) -> Result<(), Fault> {
        self.check_storage()?;
        for (position, site) in self.sites.iter().enumerate() {
            if site.block.stage == self.id {
                self.check_once(position)?;
                self.check_reduction(position)?;
            } else {
                self.check_reads(position)?;
            }
        }
        Ok(())
    }

    fn check_fits(&self, site: &Site) -> Result<(), Fault> {
        let fits = site.accesses(self.graph, self.id).iter().all(|access| {
            let known = in_any_run(self.graph, &access.ranges, &access.conditions);
            let position = self.storage.position(&access.subscripts);
            position
                .iter()
                .zip(self.storage.shape())
                .flat_map(|(at, extent)| Condition::within(at, extent))
                .all(|goal| known.proves(&goal))
                || known.is_impossible()
        });
        require(fits, &[self.id], || format!("`{}` may be used outside its storage", self.name()))
    }

    fn check_once(&self, position: usize) -> Result<(), Fault> {
        let site = self.sites[position];
        let (ranges, bindings) = (site.ranges(), &site.block.bindings);
        let known = Known::new(&ranges, &site.block.guards);
        let free: Vec<_> =
            site.loops[self.depth..].iter().map(|each| (each.var, each.extent)).collect();
        // An earlier block's points tell its iteration, so it has this point only if that one does.
        let point = known.simplified(bindings);
        let is_apart = |earlier: &Site| {
            known.and(&Instance::of_point(earlier, &point, self.depth).conditions).is_impossible()
        };
        let once = binding::is_recoverable(&known, &free, &ranges, bindings)
            && self.writers(position).all(is_apart);
        require(once, &[self.id], || {
            format!("some of `{}` may be computed twice into the same storage", self.name())
        })
    }

    fn check_reduction(&self, position: usize) -> Result<(), Fault> {
        let site = self.sites[position];
        if !self.graph[self.id].is_reduction() {
            return Ok(());
        }
        let ranges = site.ranges();
        let element =
            Known::new(&ranges, &site.block.guards).simplified(site.block.spatial(self.graph));
        let (any, known) = self.any_point_of(&element, ranges, &site.block.guards);

        let mut first = element;
        first.resize(any.len(), Index::default());
        let no_later = |starter: &Site| {
            let mut start = Instance::of_point(starter, &first, self.depth);
            for shared in &site.loops[self.depth..shared_depth(site, starter)] {
                start.conditions.push(Condition::at_least(shared.var, start.value(shared.var)));
            }
            start.conditions
        };
        let starts: Vec<_> = self.writers(position + 1).map(no_later).collect();
        require(known.proves_any(&starts), &[self.id], || {
            format!("the reduction of `{}` may not begin with its first point", self.name())
        })?;

        for other in self.writers(position + 1) {
            let shared = &site.loops[self.depth..shared_depth(site, other)];
            for threaded in
                shared.iter().filter(|each| each.kind == LoopKind::Parallel && each.extent > 1)
            {
                let partner = Instance::of_point(other, &any, self.depth);
                let same_thread = known
                    .and(&partner.conditions)
                    .proves_equal(partner.value(threaded.var), threaded.var);
                require(same_thread, &[self.id], || {
                    format!(
                        "the threads of `{}` may add into the same results of `{}`",
                        threaded.name,
                        self.name()
                    )
                })?;
            }
        }
        Ok(())
    }

    fn check_reads(&self, position: usize) -> Result<(), Fault> {
        let reader = self.sites[position];
        let is_ready = reader.reads(self.graph, self.id).into_iter().all(|read| {
            let (point, known) = self.any_point_of(&read.subscripts, read.ranges, &read.conditions);
            let point = known.simplified(&point);
            let earlier = |writer: &Site| {
                Instance::of_point(writer, &point, shared_depth(reader, writer)).conditions
            };
            known.proves_any(&self.writers(position).map(earlier).collect::<Vec<_>>())
        });
        let stage = reader.block.stage;
        require(is_ready, &[stage, self.id], || {
            format!(
                "`{}` may read an element of `{}` that is not finished there",
                self.graph[stage].name,
                self.name()
            )
        })
    }

    /// Each step of a time loop evaluates each point once. `reuse` has seen to their order.
    fn check_each_step(&self, steps: i64) -> Result<(), Fault> {
        self.check_storage()?;
        let timed = |site: &Site| {
            let mut block = site.block.clone();
            block.bindings.insert(0, site.time().expect("`reuse` has checked it").clone());
            block
        };
        let blocks: Vec<_> = self.writers(self.sites.len()).map(timed).collect();
        let with_time = |(site, block): (&Site<'a>, _)| Site { loops: site.loops.clone(), block };
        let sites: Vec<_> = self.writers(self.sites.len()).zip(&blocks).map(with_time).collect();
        let scope = Scope { sites: sites.iter().collect(), ..*self };
        (0..sites.len()).try_for_each(|position| scope.check_once(position))?;

        let step = Var::axis(self.graph[self.id].rank());
        let (point, known) = self.any_point_of(&[], Ranges::from_iter([(step, steps)]), &[]);
        scope.check_covers(&[vec![step.into()], point].concat(), &known)
    }

    fn check_whole(&self) -> Result<(), Fault> {
        let (point, known) = self.any_point_of(&[], Ranges::default(), &[]);
        self.check_covers(&point, &known)
    }

    fn check_covers(&self, point: &[Index], known: &Known) -> Result<(), Fault> {
        let anywhere: Vec<_> = self
            .writers(self.sites.len())
            .map(|writer| Instance::of_point(writer, point, 0).conditions)
            .collect();
        require(known.proves_any(&anywhere), &[self.id], || {
            format!("all of `{}` is needed, and some may never be computed", self.name())
        })
    }
}
