//! Image pipelines: stages that read their producers through small windows. The producers slide down
//! the image a few rows ahead of their reader, in folded storage that stays in the cache.

use raddle_ir::index::ceil_div;
use raddle_ir::{Index, Interval, TensorId, Var};
use raddle_schedule::Action;
use rustc_hash::FxHashSet;

use super::inline::{after_products, is_padding};
use super::stencil::Sweep;
use super::walk::work;
use super::{Region, even_block, nest, tasks_for};
use crate::planner::{Planner, whole_loops};

const MAX_GUESTS: usize = 32;
/// The furthest that a window reaches.
const MAX_REACH: i64 = 32;
const MAX_INLINED_ROWS: i64 = 5;
const MAX_INLINED_COST: u32 = 400;
/// The rows of a strip for each row that its start computes again.
const ROWS_FOR_EACH_REPEAT: i64 = 16;

/// Along each axis, where the elements of `source` that a point reads lie, seen from that point.
fn window(planner: &Planner, reader: TensorId, source: TensorId) -> Option<Vec<Interval>> {
    let (tensor, mut reads) = (&planner.graph()[reader], Vec::new());
    tensor.stage()?.body.guarded_loads(&mut |load, known| {
        reads.extend(
            (load.tensor == source).then(|| (load.affine(), tensor.ranges().assuming(known))),
        );
    });
    let mut hull = None::<Vec<Interval>>;
    for (subscripts, ranges) in reads {
        let offset = |(axis, at): (usize, Index)| {
            let step = |other: usize| at.stride(Var::axis(other));
            let is_apart = (0..tensor.rank()).all(|other| other == axis || step(other) == Some(0));
            (is_apart && matches!(step(axis), Some(0 | 1)))
                .then(|| (at.clone() - Index::axis(axis)).bounds(&ranges))
        };
        let subscripts = subscripts.filter(|own| own.len() == tensor.rank())?;
        let own = subscripts.into_iter().enumerate().map(offset).collect::<Option<Vec<_>>>()?;
        hull =
            Some(hull.map_or(own.clone(), |hull| {
                hull.iter().zip(own).map(|(a, b)| a.hull(b)).collect()
            }));
    }
    hull.filter(|all| all.iter().all(|own| Interval::new(-MAX_REACH, MAX_REACH).contains(*own)))
}

/// Whether it reads some tensor of its own rank through a small window, and not only at one place.
pub fn is_window(planner: &Planner, id: TensorId) -> bool {
    let is_wide = |own: Vec<Interval>| own.iter().any(|each| each.count() > 1);
    let is_large = planner.graph()[id].elements() > MAX_REACH * MAX_REACH;
    is_large
        && planner.graph()[id]
            .loaded()
            .into_iter()
            .any(|source| window(planner, id, source).is_some_and(is_wide))
}

pub fn schedule(planner: &mut Planner) {
    let after_products = after_products(planner);
    for root in planner.graph().live().into_iter().rev() {
        if is_plain(planner, root)
            && !after_products.contains(&root)
            && planner.graph()[root].rank() > 1
        {
            let has_inlined = inline_cheap_guests(planner, root, &after_products);
            let (guests, halos) = guests(planner, root, &after_products);
            if slide(planner, root, &guests, &halos).is_none() && has_inlined {
                Sweep::tall(planner, root).schedule_whole(planner, &[]);
            }
        }
    }
}

/// The rows of a tall register tile share what they compute, so a producer is repeated only for each
/// column of its window. If that is cheap, it needs no storage.
fn inline_cheap_guests(
    planner: &mut Planner,
    root: TensorId,
    excluded: &FxHashSet<TensorId>,
) -> bool {
    let before = planner.step_count();
    let is_cheap = |planner: &Planner, id: TensorId| {
        let (tensor, own) = (&planner.graph()[id], window(planner, root, id)?);
        let ([.., rows, columns], cost) = (&own[..], tensor.stage()?.body.cost()) else {
            return None;
        };
        let inlined = planner.rewriter().inlined(id).ok()?;
        let is_alone = planner.readers(id) == [root];
        let cost = i64::from(cost) * (tensor.points() / tensor.elements());
        Some(
            is_alone
                && own.iter().map(|each| each.count()).product::<i64>()
                    == rows.count() * columns.count()
                && rows.count() <= MAX_INLINED_ROWS
                && rows.count() * columns.count() > 1
                && (columns.count() - 1) * cost <= planner.core.reload_cost
                && inlined[0].1.body.cost() <= MAX_INLINED_COST,
        )
    };
    let is_wide = planner.graph()[root].shape().last() >= Some(&(2 * planner.lanes(root)));
    while let Some(id) = (guests(planner, root, excluded).0.into_iter())
        .filter(|_| is_wide && !planner.graph()[root].is_reduction())
        .find(|&id| is_cheap(planner, id) == Some(true))
    {
        planner.rewrite(id, Action::Inline);
    }
    planner.step_count() > before
}

fn is_plain(planner: &Planner, id: TensorId) -> bool {
    let tensor = &planner.graph()[id];
    planner.is_unscheduled(id)
        && tensor.recurrence().is_none()
        && tensor.limits().is_empty()
        && tensor.update().is_none()
        && (!tensor.is_reduction() || is_window(planner, id))
}

/// The producers that only the root needs, each with the part of it that one point of the root needs.
fn guests(
    planner: &Planner,
    root: TensorId,
    excluded: &FxHashSet<TensorId>,
) -> (Vec<TensorId>, Vec<Vec<Interval>>) {
    let graph = planner.graph();
    let (mut family, mut halos) = (vec![root], vec![vec![Interval::new(0, 0); graph[root].rank()]]);
    let joins = |family: &[TensorId], halos: &[Vec<Interval>], id: TensorId| {
        let is_free = is_plain(planner, id)
            && planner.is_movable(id)
            && !graph.is_kept(id)
            && !excluded.contains(&id);
        (is_free && !family.contains(&id) && !planner.is_constant(id) && !is_padding(&graph[id]))
            .then_some(())?;
        let needed = |reader: &TensorId| {
            let outer = &halos[family.iter().position(|own| own == reader)?];
            let own = window(planner, *reader, id)?.into_iter().zip(outer);
            Some(Vec::from_iter(own.map(|(a, b)| Interval::new(a.min + b.min, a.max + b.max))))
        };
        let all = planner.readers(id).iter().map(needed).collect::<Option<Vec<_>>>()?;
        Some((
            id,
            all.into_iter().reduce(|a, b| a.iter().zip(b).map(|(a, b)| a.hull(b)).collect())?,
        ))
    };
    while let Some((id, halo)) = family
        .iter()
        .flat_map(|&own| graph[own].loaded())
        .find_map(|id| joins(&family, &halos, id))
        .filter(|_| family.len() <= MAX_GUESTS)
    {
        family.push(id);
        halos.push(halo);
    }
    (family.split_off(1), halos.split_off(1))
}

fn slide(
    planner: &mut Planner,
    root: TensorId,
    guests: &[TensorId],
    halos: &[Vec<Interval>],
) -> Option<()> {
    let (graph, lanes, rank) = (planner.graph(), planner.lanes(root), planner.graph()[root].rank());
    let overlap = |axis: usize| halos.iter().map(|halo| halo[axis].count() - 1).max().unwrap_or(0);
    let axis = (0..rank - 1).find(|&axis| overlap(axis) > 0)?;
    (guests.iter().map(|&id| graph[id].bytes()).sum::<i64>() > planner.target.l1_bytes)
        .then_some(())?;
    let mut loops = whole_loops(&graph[root]);
    let is_swept = !graph[root].is_reduction() && loops[rank - 1].extent >= 2 * lanes;
    let sweep = is_swept.then(|| Sweep::tall(planner, root));
    let rows = sweep.as_ref().map_or(1, |own| own.tile[axis]);
    let all_work = guests.iter().chain([&root]).map(|&id| work(planner, id)).sum();
    let tasks = tasks_for(planner, all_work);
    let height = ceil_div(loops[axis].extent, tasks).max(ROWS_FOR_EACH_REPEAT * overlap(axis));
    let row_bytes = |id: TensorId| {
        graph[id].shape()[axis + 1..].iter().product::<i64>() * graph[id].dtype.bytes() as i64
    };
    let held: i64 = guests
        .iter()
        .zip(halos)
        .map(|(&id, halo)| row_bytes(id) * (rows + halo[axis].count() - 1))
        .sum();
    let columns = ceil_div(held, planner.target.l2_bytes / 4);

    let mut steps = planner.edit(root);
    let mut outer = loops[..axis].to_vec();
    let [strips, within] = steps.split(&loops[axis], even_block(loops[axis].extent, height, rows));
    outer.push(strips);
    if columns > 1 {
        let width =
            even_block(loops[axis + 1].extent, ceil_div(loops[axis + 1].extent, columns), lanes);
        let [tiles, own] = steps.split(&loops[axis + 1], width);
        outer.push(tiles);
        loops[axis + 1] = own;
    }
    let [turns, own_rows] = steps.split(&within, rows);
    loops[axis] = own_rows;
    steps.reorder(outer.iter().chain([&turns]).chain(&loops[axis..]));
    outer.iter().filter(|_| tasks > 1).for_each(|each| steps.parallel(each));
    let store = outer[outer.len() - 1].clone();
    for (&id, halo) in guests.iter().zip(halos) {
        let mut own = whole_loops(&planner.graph()[id]);
        if columns > 1 {
            own[axis + 1].extent = loops[axis + 1].extent + halo[axis + 1].count() - 1;
        }
        let line = planner.core.line_bytes / planner.graph()[id].dtype.bytes() as i64;
        if own[rank - 1].extent >= 4 * line {
            planner.pad_rows(
                id,
                (ceil_div(own[rank - 1].extent, line) | 1) * line - own[rank - 1].extent,
            );
        }
        let mut steps = planner.edit(id);
        steps.compute_at(root, &turns.name);
        steps.store_at(root, &store);
        nest::schedule_within(planner, &Region::guest(id, own), axis);
    }
    match sweep {
        Some(sweep) => sweep.schedule_from(planner, &loops, axis),
        None => nest::schedule_within(planner, &Region::guest(root, loops), axis),
    }
    Some(())
}
