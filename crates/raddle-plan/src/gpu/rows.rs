//! Reductions, and groups of them that share their rows, such as a softmax.
//!
//! All stages of a group deal out a row to the threads alike, so the row stays in registers.

use raddle_ir::index::{ceil_div, gcd};
use raddle_ir::{Load, TensorId, Var};
use raddle_schedule::Action;
use raddle_schedule::gpu::GpuIndex;
use raddle_target::Gpu;

use super::product::Product;
use super::{bind, bind_blocks, gathers, last_run};
use crate::planner::{Loop, Planner, Steps, count, whole_loops};
use crate::rules::group::{Member, members};

/// The most instructions in a stage that is computed again for each of its readers.
const MAX_REPEATED_COST: u32 = 40;

/// How a block's threads cover its rows.
struct Mapping {
    rows: i64,
    /// The threads along one row, and the neighbouring elements that each takes.
    threads: i64,
    lanes: i64,
    /// Whether neighbouring threads take neighbouring rows, because those are neighbours in memory.
    is_across: bool,
}

/// A stage's loops by what they do.
struct Parts {
    rows: Vec<Loop>,
    /// Those that threads share: the rest of its spatial loops or, if there are none, its reduction.
    along: Vec<Loop>,
    inner: Vec<Loop>,
}

impl Parts {
    fn of(planner: &Planner, member: &Member, shared: &[usize]) -> Parts {
        let tensor = &planner.graph()[member.id];
        let (mut rows, mut own, mut reducing) = (Vec::new(), Vec::new(), Vec::new());
        let all = whole_loops(tensor);
        for axis in planner.storage_order(member.id).into_iter().chain(tensor.rank()..all.len()) {
            let each = all[axis].clone();
            match axis < tensor.rank() {
                false => reducing.push(each),
                _ if each.extent == 1 || shared.iter().any(|&n| member.axes[n] == Some(axis)) => {
                    rows.push(each)
                }
                true => own.push(each),
            }
        }
        let (along, inner) = if own.is_empty() { (reducing, own) } else { (own, reducing) };
        Parts { rows, along, inner }
    }
}

/// Says whether `root` is a reduction, or has one in its group.
pub fn schedule(planner: &mut Planner, root: TensorId, gpu: &Gpu) -> bool {
    let gather = |planner: &Planner| {
        let is_plain = |id: TensorId| planner.graph()[id].recurrence().is_none();
        // The root may overwrite what other blocks have yet to read.
        let graph = planner.graph();
        let reads_old =
            |id: TensorId| graph[id].loaded().iter().any(|&own| graph.successor(own) == Some(root));
        members(planner, root, &|id| {
            is_plain(root)
                && is_plain(id)
                && !reads_old(id)
                && Product::of(planner, gpu, id).is_none()
        })
    };
    let has_reduction = |planner: &Planner, group: &[Member]| {
        group.iter().any(|each| planner.graph()[each.id].is_reduction())
    };
    let mut group = gather(planner);
    if has_reduction(planner, &group) && !fits(planner, &group, gpu) {
        // Rows that cannot be kept are computed again by each reader, from the cache.
        let is_cheap = |own: &(&Member, Parts)| {
            let stage = planner.graph()[own.0.id].stage().expect("members are stages");
            !stage.is_reduction()
                && !own.1.along.is_empty()
                && stage.body.cost() <= MAX_REPEATED_COST
        };
        let rows = group.iter().zip(parts(planner, &group)).skip(1).filter(is_cheap);
        for id in Vec::from_iter(rows.map(|own| own.0.id)) {
            planner.rewrite(id, Action::Inline);
        }
        group = gather(planner);
    }
    if !has_reduction(planner, &group) || !fits(planner, &group, gpu) {
        group.truncate(1);
    }
    if !has_reduction(planner, &group) {
        return false;
    }
    let (mapping, parts) = (mapping(planner, &group, gpu), parts(planner, &group));
    let Parts { rows, along, inner } = &parts[0];
    let ahead = streamed_source(planner, &group, &mapping, gpu);
    let mut steps = planner.edit(root);
    steps.reorder(rows.iter().chain(along).chain(inner));
    let row = (!rows.is_empty()).then(|| {
        let (outer, run) = last_run(rows);
        let all = steps.fuse(run);
        let [blocks, row] = steps.split(&all, mapping.rows);
        let block = bind_blocks(&mut steps, &[outer, &[blocks]].concat());
        ahead.into_iter().for_each(|(tensor, ahead)| {
            steps.push(Action::Prefetch { tensor, at: block.name.clone(), ahead })
        });
        bind(&mut steps, &row, GpuIndex::Thread(usize::from(!mapping.is_across)));
        row
    });
    mapping.deal_out(&mut steps, gpu, along, inner);
    for (member, Parts { rows, along, inner }) in group.iter().zip(&parts).skip(1) {
        let mut steps = planner.edit(member.id);
        steps.compute_at(root, &row.as_ref().expect("a group shares rows").name);
        steps.reorder(rows.iter().chain(along).chain(inner));
        mapping.deal_out(&mut steps, gpu, along, inner);
    }
    true
}

/// A block whose rows fill its multiprocessor's registers leaves the memory idle while it computes.
/// A tuner may have it fetch the rows of the block that will follow it there, so many further on.
fn streamed_source(
    planner: &Planner,
    group: &[Member],
    mapping: &Mapping,
    gpu: &Gpu,
) -> Option<(String, i64)> {
    let (graph, parts) = (planner.graph(), parts(planner, group));
    let rows = count(&parts[0].rows);
    let is_outside = |id: &TensorId| group.iter().all(|own| own.id != *id);
    let sources = group.iter().flat_map(|own| graph[own.id].loaded()).filter(is_outside);
    let source = sources.max_by_key(|&id| graph[id].elements())?;
    (group.len() > 1 && mapping.threads == gpu.threads && rows > gpu.multiprocessors)
        .then_some(())?;
    let ahead =
        planner.choose(group[0].id, "ahead", 0, &[0, gpu.multiprocessors, 2 * gpu.multiprocessors]);
    (ahead > 0).then(|| (graph[source].name.clone(), ahead))
}

fn parts(planner: &Planner, group: &[Member]) -> Vec<Parts> {
    let is_shared = |axis: &usize| group.iter().all(|member| member.axes[*axis].is_some());
    let shared: Vec<_> = (0..group[0].axes.len()).filter(is_shared).collect();
    group.iter().map(|member| Parts::of(planner, member, &shared)).collect()
}

/// Whether the rows fit in registers, and also in shared memory if threads must exchange them.
fn fits(planner: &Planner, group: &[Member], gpu: &Gpu) -> bool {
    let (mapping, parts) = (mapping(planner, group, gpu), parts(planner, group));
    let (rows, graph) = (count(&parts[0].rows), planner.graph());
    let stored = group[1..].iter().map(|member| &graph[member.id]);
    let bytes: i64 =
        stored.map(|each| (each.elements() / rows + 64) * each.dtype.bytes() as i64).sum();
    let can_keep = |(member, own): (&Member, &Parts)| {
        // Partial results are shared out better in a kernel of their own.
        if count(&own.inner) > gpu.kept_elements * gpu.warp / 4 {
            return false;
        }
        let is_row = !graph[member.id].is_reduction() || !own.inner.is_empty();
        let is_short = count(&own.along)
            <= planner.choose(group[0].id, "kept", gpu.kept_elements, &[16, 32, 64])
                * mapping.threads;
        !is_row || is_short && own.along.iter().all(|each| !each.is_dynamic)
    };
    // With few rows, blocks do better to share each.
    let is_long = parts.iter().any(|each| count(&each.along) > gpu.kept_elements * mapping.threads);
    group.iter().zip(&parts).skip(1).all(can_keep)
        && !(is_long && 2 * rows < gpu.multiprocessors * mapping.rows)
        && bytes * mapping.rows <= gpu.shared_bytes * 9 / 10
}

fn mapping(planner: &Planner, group: &[Member], gpu: &Gpu) -> Mapping {
    let (graph, parts) = (planner.graph(), parts(planner, group));
    let rows = count(&parts[0].rows);
    let length = parts.iter().map(|each| count(&each.along)).max().unwrap_or(1);
    let reduction = group.iter().map(|member| member.id).find(|&id| graph[id].is_reduction());
    let (reduction, is_alone) = (reduction.expect("the group has one"), group.len() == 1);
    let (tensor, loads) =
        (&graph[reduction], graph[reduction].stage().expect("it is a stage").body.loads());
    let largest = loads.iter().max_by_key(|load| graph[load.tensor].elements());
    let is_contiguous = |axis| {
        largest
            .is_none_or(|l| planner.load_address(reduction, l).stride(Var::axis(axis)) == Some(1))
    };
    let is_along = tensor
        .all_axes()
        .enumerate()
        .skip(tensor.rank())
        .any(|(n, axis)| axis.size() > 1 && is_contiguous(n));

    let power_of_two = |n: i64| (n.max(1) as u64).next_power_of_two() as i64;
    let plenty = gpu.multiprocessors * gpu.threads;
    let is_dynamic = parts.iter().flat_map(|each| &each.along).any(|each| each.is_dynamic);
    if is_alone
        && (length <= gpu.short_reduction && !is_dynamic || (!is_along && rows >= plenty / 2))
    {
        return Mapping { rows: gpu.usual_threads, threads: 1, lanes: 1, is_across: true };
    }
    if !is_along && rows >= gpu.warp / 4 {
        let threads = power_of_two(length / 8).min(gpu.warp);
        let rows = (gpu.usual_threads / threads).max(gpu.warp);
        return Mapping { rows, threads, lanes: 1, is_across: true };
    }
    let narrowest = largest.map_or(4, |load| graph[load.tensor].dtype.bytes() as i64);
    let last_extents = parts.iter().filter_map(|each| each.along.iter().rfind(|l| l.extent > 1));
    // A part of a row may be longer than what is left of it.
    let row =
        |load: &&Load| Some(graph[load.tensor].axes[planner.contiguous_axis(load.tensor)?].size());
    let widest = gcd(gpu.access_bytes / narrowest.max(2), largest.and_then(row).unwrap_or(0));
    let widest = if group.iter().any(|own| gathers(planner, own.id)) { 1 } else { widest };
    let lanes = last_extents
        .fold(widest, |lanes, last| gcd(lanes, if last.is_dynamic { 1 } else { last.extent }));
    let accesses = (rows.saturating_mul(length) / lanes / plenty).clamp(1, gpu.accesses_in_flight);
    let needed = ceil_div(length, lanes * accesses);
    let threads = match needed <= gpu.warp {
        true => power_of_two(needed),
        false => (ceil_div(needed, gpu.warp) * gpu.warp).min(gpu.threads),
    };
    Mapping { rows: (gpu.usual_threads / threads).max(1), threads, lanes, is_across: false }
}

impl Mapping {
    fn deal_out(&self, steps: &mut Steps, gpu: &Gpu, along: &[Loop], inner: &[Loop]) {
        if count(along) == 1 {
            return;
        }
        let is_dynamic = along.iter().any(|each| each.is_dynamic);
        if self.threads == 1 && self.lanes == 1 && count(along) <= gpu.kept_elements && !is_dynamic
        {
            return along.iter().for_each(|each| steps.unroll(each));
        }
        let mut rest = steps.fuse(last_run(along).1);
        if self.lanes > 1 {
            let [outer, lanes] = steps.split(&rest, self.lanes);
            steps.reorder(inner.iter().chain([&lanes]));
            steps.vectorize(&lanes);
            rest = outer;
        }
        let [turns, threads] = steps.split(&rest, self.threads);
        bind(steps, &threads, GpuIndex::Thread(usize::from(self.is_across)));
        if turns.extent * self.lanes <= gpu.kept_elements && !is_dynamic {
            steps.unroll(&turns);
        } else if inner.is_empty() {
            steps.push(Action::Unroll { of: turns.name, factor: Some(gpu.accesses_in_flight) });
        }
    }
}
