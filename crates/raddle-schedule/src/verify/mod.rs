//! Proves that a nest computes its graph. It reads only the nest, and trusts no step.
//!
//! For each tensor, in each scope that gives it storage, it shows that
//! - its blocks stay inside its axes, and its accesses inside its storage;
//! - no point is evaluated twice, so nothing counts twice and nothing finished is overwritten;
//! - a reduction starts with its first point, and all of it stays on one thread;
//! - each read, a recurrence's own included, finds every point of its element evaluated earlier on
//!   the same thread, and a tensor that outlives the kernel is evaluated whole.
//!
//! A scatter is proved as if each of its points went to every element, so no data can make two
//! threads meet.
//!
//! Memory that is used again, by an update or by the next step of a time loop, is left to `reuse`,
//! storage for a window of an axis to `fold`, and running results that are kept elsewhere to `accumulation`.
//! A size that is known only at run time is one more variable, so each proof holds for all its values.

pub mod accumulation;
mod binding;
mod fold;
mod instance;
pub(crate) mod reuse;
mod scope;

use std::cell::RefCell;

use raddle_ir::{Condition, Definition, Graph, Index, Ranges, TensorId, Var};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

pub use binding::{Verdict, is_one_to_one, judge};
pub use instance::{Instance, Known};
use scope::Scope;

use crate::Uses;
use crate::nest::{Kernel, Loop, Nest, Node, Site, Storage, loops, sites};

/// Something that could not be proved.
#[derive(Clone, Debug)]
pub struct Fault {
    /// The stages involved, the likeliest culprit first.
    pub stages: Vec<TensorId>,
    pub reason: String,
    pub kind: FaultKind,
    /// Whether it is in the kernel of a time loop.
    pub is_in_time: bool,
}

#[derive(Clone, Debug)]
pub enum FaultKind {
    /// A recurrence out of order, with the names of its ordered loops that are parallel or vectorized.
    Order(Vec<String>),
    Fold,
    Other,
}

pub fn verify(nest: &Nest) -> Result<(), Fault> {
    check_order(nest)?;
    let faults = nest.kernels.par_iter().map(|kernel| {
        verify_kernel(nest, kernel)
            .map_err(|fault| Fault { is_in_time: kernel.time_loop.is_some(), ..fault })
    });
    faults.find_first(Result::is_err).unwrap_or(Ok(()))
}

fn require(holds: bool, stages: &[TensorId], reason: impl FnOnce() -> String) -> Result<(), Fault> {
    if holds {
        Ok(())
    } else {
        Err(Fault {
            stages: stages.to_vec(),
            reason: reason(),
            kind: FaultKind::Other,
            is_in_time: false,
        })
    }
}

/// Whatever a kernel takes from outside, and each output, was stored whole by one earlier kernel,
/// and has not been overwritten since.
pub fn check_order(nest: &Nest) -> Result<(), Fault> {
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
        let is_early = |id: &&TensorId| {
            kernel.is_setup && graph[**id].is_dynamic()
                || graph[**id].awaits.is_some_and(|size| !stored.contains(&size))
        };
        if let Some(&id) = written.iter().find(is_early) {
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
        let ([a, b], owners) =
            (pair.map(|id| nest.buffers.get(&id)), pair.map(|id| graph.owner(id)));
        require(a.is_some() && a == b, &owners, || {
            let [first, second] = owners.map(|id| &graph[id].name);
            format!("`{first}` and `{second}` take turns in one memory, and are not stored alike")
        })?;
    }
    outputs.chain(graph.inputs().iter().copied()).try_for_each(|id| {
        let is_dense = nest.buffers.get(&id).is_some_and(|own| match graph.appended(id) {
            Some((_, axis)) => own.can_grow_along(axis),
            None => *own == Storage::row_major(&graph[id].shape()),
        });
        require(is_dense, &[id], || format!("`{}` is not stored densely", graph[id].name))
    })
}

pub fn verify_kernel(nest: &Nest, kernel: &Kernel) -> Result<(), Fault> {
    let (graph, all) = (&nest.graph, sites(&kernel.body));
    let mut vars = FxHashSet::default();
    let well_formed = loops(&kernel.body)
        .iter()
        .all(|each| each.extent > 0 && matches!(each.var, Var::Loop(_)) && vars.insert(each.var));
    require(well_formed, &[kernel.root], || {
        "two loops share a variable, or one is empty".to_owned()
    })?;
    all.iter().try_for_each(|site| check_block(graph, site))?;
    reuse::check(nest, kernel, &all)?;
    check_accumulations(graph, &kernel.body, &[])?;

    let Uses { written, taken, .. } = Uses::of(graph, kernel);
    for (id, storage) in taken.into_iter().filter_map(|id| Some((id, nest.buffers.get(&id)?))) {
        fold::check_later_reads(graph, id, storage, &all)?;
    }
    for id in written {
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

fn check_accumulations(graph: &Graph, nodes: &[Node], outer: &[&Loop]) -> Result<(), Fault> {
    nodes.iter().try_for_each(|node| {
        let Node::Loop(each) = node else { return Ok(()) };
        let is_sound = |how| accumulation::is_sound(graph, outer, each, how);
        require(each.accumulation.as_ref().is_none_or(is_sound), &[each.owner], || {
            format!("`{}` cannot be accumulated in `{}`", graph[each.owner].name, each.name)
        })?;
        check_accumulations(graph, &each.body, &[outer, &[each]].concat())
    })
}

fn in_any_run(graph: &Graph, ranges: &Ranges, conditions: &[Condition]) -> Known {
    thread_local! {
        /// A program may have hundreds of guards, and every proof starts from the same ones.
        static LAST: RefCell<(Vec<Condition>, Known)> = RefCell::default();
    }
    LAST.with_borrow_mut(|(guards, known)| {
        let wanted = graph.size_conditions();
        if *guards != wanted {
            (*known, *guards) = (Known::new(&Ranges::default(), &wanted), wanted);
        }
        known.over(ranges).and(conditions)
    })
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

fn shared_depth(a: &Site, b: &Site) -> usize {
    a.loops.iter().zip(&b.loops).take_while(|(a, b)| a.var == b.var).count()
}
