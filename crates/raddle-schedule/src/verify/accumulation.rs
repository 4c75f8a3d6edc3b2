//! Proves that a reduction's running results may stay in registers or in a buffer throughout a loop.
//!
//! They are read from the tensor before it and written back after it. So nothing else may use the
//! tensor in between, and which elements those are must not depend on the reduction's progress.

use raddle_ir::index::Facts;
use raddle_ir::{Condition, Graph, Interval, Ranges};

use super::scope::Scope;
use crate::accumulation::{RegisterTile, ongoing_guards, writing_part};
use crate::nest::{Accumulation, Loop, Site, Storage, sites};

/// `outer` are the loops around `each`.
pub fn is_sound(graph: &Graph, outer: &[&Loop], each: &Loop, how: &Accumulation) -> bool {
    let is_in_tile =
        |own: &&Loop| own.owner == each.owner && own.accumulation == Some(Accumulation::Registers);
    graph[each.owner].stage().is_some_and(|own| own.is_reduction() && !own.has_one_term)
        && !outer.iter().any(is_in_tile)
        && match how {
            Accumulation::Registers => RegisterTile::of(graph, each)
                .is_some_and(|tile| suits_registers(graph, outer, &tile)),
            Accumulation::Buffer(storage) => suits_buffer(graph, outer, each, storage),
        }
}

fn suits_registers(graph: &Graph, outer: &[&Loop], tile: &RegisterTile) -> bool {
    let RegisterTile { block, spatial, reducing } = tile;
    let is_moving = |var| reducing.iter().any(|each| each.var == var && each.extent > 1);
    let is_spatial = |var| spatial.iter().any(|each| each.var == var);
    let is_mixed = |guard: &Condition| guard.0.any_var(is_moving) && guard.0.any_var(is_spatial);
    if block.spatial(graph).iter().any(|index| index.any_var(is_moving))
        || block.guards.iter().any(is_mixed)
    {
        return false;
    }
    // The tile starts afresh by looking at its first iteration alone.
    starts_at_zero(graph, outer, tile)
}

fn starts_at_zero(graph: &Graph, outer: &[&Loop], tile: &RegisterTile) -> bool {
    let RegisterTile { block, spatial, reducing } = tile;
    let mut ranges = Ranges::default();
    for each in outer.iter().chain(spatial).chain(reducing) {
        ranges.set(each.var, Interval::below(each.extent));
    }
    let bindings = block.reduction(graph).iter();
    let is_first = Vec::from_iter(bindings.flat_map(|index| Condition::equal(index.clone(), 0)));
    let facts = Facts::new(ranges).assuming(block.guards.iter().chain(&is_first));
    reducing.iter().all(|each| facts.proves(&Condition::less(each.var, 1)))
}

fn suits_buffer(graph: &Graph, outer: &[&Loop], each: &Loop, storage: &Storage) -> bool {
    let (id, mut writers) = (each.owner, sites(writing_part(each).0));
    let is_read = writers.iter().any(|site| site.block.sources(graph).contains(&id));
    writers.retain(|site| site.block.stage == id);
    let inner = || writers.iter().flat_map(|site| &site.loops);
    let is_spatial = |var| inner().any(|own| own.var == var && own.extent > 1 && !own.reduces);
    let mut placed = writers.clone();
    placed.iter_mut().for_each(|site| site.loops = [outer, &[each], &site.loops].concat());
    let scope =
        Scope { graph, id, storage, depth: outer.len() + 1, sites: placed.iter().collect() };
    !is_read
        && !writers.is_empty()
        && each.locals.iter().all(|local| local.0 != id)
        && !ongoing_guards(&writers).iter().any(|guard| guard.any_var(is_spatial))
        && scope.check_storage().is_ok()
}

/// Whether the results that begin inside `top` all do so in the first iteration of the loops that
/// reduce there, so that they may all be started before it.
pub fn may_start_early(graph: &Graph, outer: &[Loop], top: &Loop) -> bool {
    let mut writers = sites(&top.body);
    writers.retain(|site| site.block.stage == top.owner);
    writers.into_iter().all(|Site { loops, block }| {
        let reduces = |each: &&Loop| each.reduces && each.owner == top.owner;
        let (reducing, spatial): (Vec<_>, Vec<_>) =
            [top].into_iter().chain(loops).partition(reduces);
        let is_moving = |var| reducing.iter().any(|each| each.var == var);
        !block.spatial(graph).iter().any(|index| index.any_var(is_moving))
            && starts_at_zero(
                graph,
                &Vec::from_iter(outer),
                &RegisterTile { block, spatial, reducing },
            )
    })
}
