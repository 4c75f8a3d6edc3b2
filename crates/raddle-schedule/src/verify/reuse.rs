//! Proves that memory which holds several values in turn is used in their order.
//!
//! A cell holds one value for each update in each step of a time loop. For each write and each
//! other access that can meet it in a cell, it shows that the loops cannot run the later one first,
//! nor the two at once.

use raddle_ir::index::Facts;
use raddle_ir::{Condition, Graph, Index, Ranges, TensorId, TimeLoop, Var};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Fault, in_any_run, require, shared_depth};
use crate::nest::{Access, Kernel, LoopKind, Nest, Site};
use crate::time_loop::ring_of;

/// Some accesses of one block to one tensor.
#[derive(Clone)]
struct Touch<'a> {
    site: &'a Site<'a>,
    /// That of the site, among the kernel's.
    position: usize,
    tensor: TensorId,
    is_write: bool,
    subscripts: Vec<Index>,
    guards: Vec<Condition>,
    /// Those of the variables above.
    ranges: Ranges,
}

impl Touch<'_> {
    /// The same or more, with one variable for each sum of the loops past the first `depth`.
    /// Elimination is slow to see through the digits of split loops.
    fn blurred(&self, depth: usize) -> Self {
        let is_inner = |var| self.site.loops[depth..].iter().any(|each| each.var == var);
        let (mut sums, mut ranges) = (Vec::new(), self.ranges.clone());
        let mut blur = |index: &Index| {
            let (inner, outer) = index.partition(is_inner);
            let Some(sign) = inner.terms().first().map(|term| term.1.signum()) else {
                return index.clone();
            };
            let sum = inner * sign;
            let known = sums.iter().position(|known| *known == sum);
            let var = Var::Sum(known.unwrap_or(sums.len()) as u32);
            ranges.set(var, sum.bounds(&self.ranges));
            sums.extend(known.is_none().then_some(sum));
            outer + Index::from(var) * sign
        };
        let subscripts = self.subscripts.iter().map(&mut blur).collect();
        let guards = self.guards.iter().map(|guard| Condition(blur(&guard.0))).collect();
        Touch { subscripts, guards, ranges, ..*self }
    }
}

pub fn check(nest: &Nest, kernel: &Kernel, sites: &[Site]) -> Result<(), Fault> {
    let (graph, time_loop) = (&nest.graph, kernel.time_loop.as_ref());
    time_loop.map_or(Ok(()), |each| check_steps(nest, each, sites))?;
    let memory = |id| time_loop.map_or(graph.owner(id), |each| ring_of(graph, each, id));
    let is_reused = |id: &TensorId| {
        nest.buffers.contains_key(id) && (time_loop.is_some() || graph[*id].update().is_some())
    };
    let reused: FxHashSet<_> =
        sites.iter().map(|site| site.block.stage).filter(is_reused).map(memory).collect();
    let mut by_memory = FxHashMap::<_, Vec<_>>::default();
    for (position, site) in sites.iter().enumerate() {
        let used = site.block.sources(graph).into_iter().chain([site.block.stage]);
        for tensor in used.filter(|&id| reused.contains(&memory(id))) {
            let touch = |(subscripts, ranges)| Touch {
                site,
                position,
                tensor,
                is_write: tensor == site.block.stage,
                subscripts,
                guards: site.block.guards.clone(),
                ranges,
            };
            let boxes = boxed(site, site.accesses(graph, tensor));
            by_memory.entry(memory(tensor)).or_default().extend(boxes.into_iter().map(touch));
        }
    }
    let pairs: Vec<_> = (by_memory.values())
        .flat_map(|all| all.iter().flat_map(move |early| all.iter().map(move |late| (early, late))))
        .filter(|(early, late)| early.is_write || late.is_write)
        .collect();
    let Some((early, late)) = pairs
        .into_par_iter()
        .find_first(|(early, late)| !keeps_order(graph, time_loop, early, late))
    else {
        return Ok(());
    };
    let stages = [late.site.block.stage, early.site.block.stage];
    require(false, &stages, || {
        let ([second, first], tensor) =
            (stages.map(|id| &graph[id].name), &graph[early.tensor].name);
        match late.is_write {
            true => format!(
                "`{second}` may overwrite some of `{tensor}` before `{first}` is done with it"
            ),
            false => {
                format!("`{second}` may read an element of `{tensor}` that is not finished there")
            }
        }
    })
}

/// Each block belongs to one step, and the steps keep nothing but their states and their buffers.
fn check_steps(nest: &Nest, each: &TimeLoop, sites: &[Site]) -> Result<(), Fault> {
    let graph = &nest.graph;
    for site in sites {
        let (id, known) = (site.block.stage, in_any_run(graph, &site.ranges(), &site.block.guards));
        let inside: Vec<_> = site.loops.iter().skip_while(|own| own.time.is_none()).collect();
        let outside = &site.loops[..site.loops.len() - inside.len()];
        let is_timed = site.time().is_some_and(|time| {
            !time.any_var(|var| inside[1..].iter().any(|own| own.var == var))
                && Condition::within(time, each.steps).iter().all(|goal| known.proves(goal))
        });
        let is_plain = is_timed
            && inside[1..].iter().all(|own| own.time.is_none())
            && outside.iter().all(|own| own.locals.is_empty())
            && !(graph[id].is_reduction() && nest.buffers.contains_key(&id))
            && graph.is_kept(id) == (id > each.counter && each.state_of(graph, id).is_some())
            && site
                .block
                .sources(graph)
                .iter()
                .all(|&source| source > each.counter || each.state_of(graph, source).is_none());
        require(is_plain, &[id], || {
            format!("`{}` cannot be repeated by this time loop", graph[id].name)
        })?;
    }
    let is_made = |id| sites.iter().any(|site| site.block.stage == id);
    each.states.iter().map(|state| state.next).try_for_each(|id| {
        require(graph[id].stage().is_none() || is_made(id), &[id], || {
            format!("`{}` is not computed in its time loop", graph[id].name)
        })
    })
}

/// The subscripts of `accesses`. Those that differ only by constants become one, with a variable
/// for each constant.
fn boxed(site: &Site, accesses: Vec<Access>) -> Vec<(Vec<Index>, Ranges)> {
    let mut boxes: Vec<(Vec<Index>, Ranges)> = Vec::new();
    let offset = |axis: usize| Var::Lookup(axis as u32);
    for Access { subscripts, ranges, .. } in accesses {
        let (mut moving, mut own) = (Vec::new(), site.ranges());
        for (axis, subscript) in subscripts.iter().enumerate() {
            let (fixed, rest) = subscript.partition(|var| var == offset(axis));
            own.set(offset(axis), (fixed + rest.offset()).bounds(&ranges));
            moving.push(rest.without_offset() + offset(axis));
        }
        match boxes.iter_mut().find(|known| known.0 == moving) {
            Some((_, hull)) => (0..moving.len())
                .map(offset)
                .for_each(|var| hull.set(var, hull.get(var).hull(own.get(var)))),
            None => boxes.push((moving, own)),
        }
    }
    boxes
}

/// The fewest steps after `early` at which `late` finds the same memory, and must come second.
fn least_delay(
    graph: &Graph,
    time_loop: Option<&TimeLoop>,
    early: &Touch,
    late: &Touch,
) -> Option<i64> {
    // An update is younger than its base.
    let follows = (early.tensor, !early.is_write) < (late.tensor, !late.is_write);
    let Some(each) = time_loop else { return follows.then_some(0) };
    let ring = each.state_of(graph, late.tensor).map(|state| each.ring(graph, state));
    let place = |ring: &Vec<usize>| {
        ring.iter().position(|&state| Some(state) == each.state_of(graph, early.tensor))
    };
    match ring.as_ref().and_then(place).unwrap_or(0) {
        0 if !follows => Some(ring.map_or(1, |ring| ring.len() as i64)),
        delay => Some(delay as i64),
    }
}

fn twin(var: Var) -> Var {
    match var {
        Var::Loop(n) => Var::OtherLoop(n),
        Var::Sum(n) => Var::OtherSum(n),
        Var::Lookup(n) => Var::OtherLookup(n),
        _ => unreachable!("both accesses have the same sizes"),
    }
}

/// That both touch one cell, `late` at least `delay` steps after `early`.
fn meeting(graph: &Graph, early: &Touch, late: &Touch, delay: i64) -> Facts {
    let second =
        |index: &Index| index.substitute(&|var| (!var.is_size()).then(|| twin(var).into()));
    let mut ranges = early.ranges.clone();
    let indices = late.subscripts.iter().chain(late.guards.iter().map(|guard| &guard.0));
    let loops = late.site.loops.iter().map(|each| each.var);
    for var in loops.chain(indices.flat_map(Index::vars)).filter(|var| !var.is_size()) {
        ranges.set(twin(var), late.ranges.get(var));
    }
    let mut conditions = [&graph.size_conditions()[..], &early.guards].concat();
    conditions.extend(late.guards.iter().map(|guard| guard.map(second)));
    let cells = early.subscripts.iter().zip(&late.subscripts);
    conditions.extend(cells.flat_map(|(a, b)| Condition::equal(a.clone(), second(b))));
    let times = early.site.time().zip(late.site.time());
    conditions.extend(times.map(|(a, b)| Condition::at_least(second(b), a.clone() + delay)));
    Facts::new(ranges).assuming(&conditions)
}

fn keeps_order(graph: &Graph, time_loop: Option<&TimeLoop>, early: &Touch, late: &Touch) -> bool {
    let Some(delay) = least_delay(graph, time_loop, early, late) else { return true };
    let outside_sweep = |touch: &Touch| {
        touch.site.loops.iter().position(|each| each.time.is_some()).map_or(0, |step| step + 1)
    };
    let [first, second] = [early, late].map(|touch| touch.blurred(outside_sweep(touch)));
    let (mut facts, mut same) = (meeting(graph, &first, &second, delay), Vec::new());
    let shared = &early.site.loops[..shared_depth(early.site, late.site)];
    for (depth, each) in shared.iter().enumerate() {
        if depth == outside_sweep(early) {
            facts = meeting(graph, early, late, delay).assuming(&same);
        }
        let is_ordered = matches!(each.kind, LoopKind::Serial | LoopKind::Unrolled);
        let [no_later, no_sooner] = Condition::equal(each.var, twin(each.var));
        if !facts.proves(&no_sooner) || !(is_ordered || facts.proves(&no_later)) {
            return facts.is_impossible();
        }
        facts = facts.assuming([&no_later, &no_sooner]);
        same.extend([no_later, no_sooner]);
    }
    // A block reads before it writes.
    (early.position, early.is_write) < (late.position, late.is_write) || facts.is_impossible()
}
