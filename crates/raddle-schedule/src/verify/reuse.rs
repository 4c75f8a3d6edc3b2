//! Proves that memory which holds several values in turn is used in their order.
//!
//! A cell holds one value for each update in each step of a time loop. For each write and each
//! other access that can meet it in a cell, it shows that the loops cannot run the later one first,
//! nor the two at once.

use raddle_ir::index::Facts;
use raddle_ir::{Axis, Condition, Graph, Index, Ranges, TensorId, TimeLoop, Var};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Fault, in_any_run, require, shared_depth};
use crate::nest::{Access, Kernel, Nest, Node, Site, sites};
use crate::time_loop::ring_of;

/// Some accesses of one block to one tensor.
#[derive(Clone)]
pub struct Touch<'a> {
    site: &'a Site<'a>,
    /// That of the site, among the kernel's.
    position: usize,
    tensor: TensorId,
    pub is_write: bool,
    subscripts: Vec<Index>,
    guards: Vec<Condition>,
    /// Those of the variables above.
    ranges: Ranges,
}

impl Touch<'_> {
    /// The loops from the outermost to that of the step.
    fn outside_sweep(&self) -> usize {
        self.site.loops.iter().position(|each| each.time.is_some()).map_or(0, |step| step + 1)
    }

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
    time_loop.map_or(Ok(()), |each| {
        check_steps(nest, each, sites).and(check_condition(graph, each, kernel))
    })?;
    let memory = |id| time_loop.map_or(graph.owner(id), |each| ring_of(graph, each, id));
    let is_slice =
        |id| time_loop.is_some_and(|each| each.collected.iter().any(|own| own.slice == id));
    let is_reused = |id: &TensorId| {
        nest.buffers.contains_key(id)
            && !is_slice(*id)
            && (time_loop.is_some() || graph[*id].update().is_some())
    };
    let reused: FxHashSet<_> =
        sites.iter().map(|site| site.block.stage).filter(is_reused).map(memory).collect();
    let mut by_memory = FxHashMap::<_, Vec<_>>::default();
    for (position, site) in sites.iter().enumerate() {
        let used = site.block.sources(graph).into_iter().chain([site.block.stage]);
        for tensor in used.filter(|&id| reused.contains(&memory(id))) {
            let mut own = touches(graph, site, position, tensor);
            // A recurrence's reads of itself are the scope's affair.
            own.retain(|touch| touch.is_write || tensor != site.block.stage);
            by_memory.entry(memory(tensor)).or_default().extend(own);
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
            && (graph.is_kept(id) == (id > each.counter && each.state_of(graph, id).is_some())
                || each.own_stages().any(|own| own == id)
                || !graph.is_output(id)
                    && sites.iter().any(|site| site.block.stage == graph.owner(id)))
            && !site
                .block
                .sources(graph)
                .iter()
                .any(|&source| each.collected.iter().any(|own| own.slice == source))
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
    each.results().try_for_each(|id| {
        require(graph[id].stage().is_none() || is_made(id), &[id], || {
            format!("`{}` is not computed in its time loop", graph[id].name)
        })
    })
}

/// A loop with a condition has no tiles, and a step changes nothing that lasts before it is tested.
fn check_condition(graph: &Graph, each: &TimeLoop, kernel: &Kernel) -> Result<(), Fault> {
    let Some(condition) = each.condition else { return Ok(()) };
    let stages = |node: &Node| {
        Vec::from_iter(sites(std::slice::from_ref(node)).iter().map(|site| site.block.stage))
    };
    let lasts = |id: &TensorId| {
        *id != condition && (graph.serves_loop(*id) || each.state_of(graph, *id).is_some())
    };
    let is_first = matches!(&kernel.body[..], [Node::Loop(step)] if step.time.is_some() && {
        let tested = step.body.iter().rposition(|node| stages(node).contains(&condition));
        !step.body[..tested.map_or(0, |last| last + 1)].iter().flat_map(stages).any(|id| lasts(&id))
    });
    require(is_first, &[condition], || {
        format!("`{}` is not computed before the rest of its step", graph[condition].name)
    })
}

/// The accesses of a block to a tensor. Reads that differ only by small constants become one, with a
/// variable for each constant. Others, as at a periodic or a clamped border, keep their conditions.
pub fn touches<'a>(
    graph: &Graph,
    site: &'a Site<'a>,
    position: usize,
    tensor: TensorId,
) -> Vec<Touch<'a>> {
    let write = (tensor == site.block.stage).then(|| site.write(graph));
    let all = write
        .into_iter()
        .map(|own| (true, own))
        .chain(site.reads(graph, tensor).into_iter().map(|own| (false, own)));
    let (mut boxes, offset) = (Vec::<Touch>::new(), |axis: usize| Var::Lookup(axis as u32));
    for (is_write, Access { subscripts, conditions, ranges }) in all {
        let is_near = |((at, own), axis): ((&Index, &Index), &Axis)| {
            (at.clone() - own.clone())
                .as_constant()
                .is_some_and(|apart| 2 * apart.abs() <= axis.size())
        };
        let is_boxed = conditions == site.block.guards
            || subscripts.iter().zip(&site.block.bindings).zip(&graph[tensor].axes).all(is_near);
        let guards = if is_boxed { site.block.guards.clone() } else { conditions };
        let mut own =
            Touch { site, position, tensor, is_write, subscripts, guards, ranges: ranges.clone() };
        if !is_boxed {
            boxes.push(own);
            continue;
        }
        for (axis, subscript) in own.subscripts.iter_mut().enumerate() {
            let (fixed, rest) = subscript.partition(|var| var == offset(axis));
            own.ranges.set(offset(axis), (fixed + rest.offset()).bounds(&ranges));
            *subscript = rest.without_offset() + offset(axis);
        }
        let is_same = |known: &&mut Touch| {
            (known.is_write, &known.subscripts, &known.guards)
                == (is_write, &own.subscripts, &own.guards)
        };
        match boxes.iter_mut().find(is_same) {
            Some(Touch { ranges: hull, .. }) => (0..own.subscripts.len())
                .map(offset)
                .for_each(|var| hull.set(var, hull.get(var).hull(own.ranges.get(var)))),
            None => boxes.push(own),
        }
    }
    boxes
}

/// The fewest steps after `early` at which `late` finds the same memory, and must come second. Each
/// is a tensor, and whether it is written.
pub(crate) fn least_delay(
    graph: &Graph,
    time_loop: Option<&TimeLoop>,
    early: (TensorId, bool),
    late: (TensorId, bool),
) -> Option<i64> {
    let [first, second] = [early, late].map(|own| (graph.generation(own.0), !own.1));
    let follows = first < second;
    let Some(each) = time_loop else { return follows.then_some(0) };
    let ring = each.state_of(graph, late.0).map(|state| each.ring(graph, state));
    let place = |ring: &Vec<usize>| {
        ring.iter().position(|&state| Some(state) == each.state_of(graph, early.0))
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

/// That their subscripts along each axis are `related`, and `late` is at least `delay` steps after `early`.
pub fn meeting(
    graph: &Graph,
    early: &Touch,
    late: &Touch,
    delay: Option<i64>,
    related: &dyn Fn(usize, Index, Index) -> Vec<Condition>,
) -> Facts {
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
    let cells = early.subscripts.iter().zip(&late.subscripts).enumerate();
    conditions.extend(cells.flat_map(|(axis, (a, b))| related(axis, a.clone(), second(b))));
    let times = early.site.time().zip(late.site.time()).zip(delay);
    conditions
        .extend(times.map(|((a, b), delay)| Condition::at_least(second(b), a.clone() + delay)));
    Facts::new(ranges).assuming(&conditions)
}

fn keeps_order(graph: &Graph, time_loop: Option<&TimeLoop>, early: &Touch, late: &Touch) -> bool {
    let [before, after] = [early, late].map(|own| (own.tensor, own.is_write));
    let Some(delay) = least_delay(graph, time_loop, before, after) else { return true };
    let [first, second] = [early, late].map(|touch| touch.blurred(touch.outside_sweep()));
    let same_cell = |_, a, b| Condition::equal(a, b).to_vec();
    comes_first(early, late, 0, |is_exact| match is_exact {
        true => meeting(graph, early, late, Some(delay), &same_cell),
        false => meeting(graph, &first, &second, Some(delay), &same_cell),
    })
}

/// Whether `early` runs before `late` wherever they meet in one iteration of the first `fixed` loops.
/// Outside a step's own loops, the facts of their meeting need not be exact.
pub fn comes_first(
    early: &Touch,
    late: &Touch,
    fixed: usize,
    meeting: impl Fn(bool) -> Facts,
) -> bool {
    let (mut facts, mut same) = (meeting(false), Vec::new());
    let shared = &early.site.loops[..shared_depth(early.site, late.site)];
    for (depth, each) in shared.iter().enumerate() {
        if depth == early.outside_sweep() {
            facts = meeting(true).assuming(&same);
        }
        let [no_later, no_sooner] = Condition::equal(each.var, twin(each.var));
        if depth >= fixed
            && (!facts.proves(&no_sooner) || !(each.is_ordered() || facts.proves(&no_later)))
        {
            return facts.is_impossible();
        }
        facts = facts.assuming([&no_later, &no_sooner]);
        same.extend([no_later, no_sooner]);
    }
    // A block reads before it writes.
    (early.position, early.is_write) < (late.position, late.is_write) || facts.is_impossible()
}
