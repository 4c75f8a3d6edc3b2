//! The default rules. They match structure, never an operator's name, and read nothing of the
//! machine but its target. None looks at the number of threads.

mod blocking;
mod blocks;
pub(crate) mod contraction;
mod domains;
pub(crate) mod group;
pub(crate) mod inline;
mod integers;
pub(crate) mod layout;
pub(crate) mod long_sum;
mod merge;
mod nest;
mod operands;
mod pipeline;
mod pooling;
mod recurrence;
mod state;
mod stencil;
mod tile;
mod walk;
mod weights;
mod winograd;

use raddle_ir::index::ceil_div;
use raddle_ir::{Tensor, TensorId};
use raddle_schedule::{Refusal, Schedule};

use crate::planner::{Loop, Planner};
use blocks::BlockProduct;
use contraction::TiledProduct;

/// The user's steps, and the rules' for every stage that has none. With `exact`, no step changes
/// the algorithm.
pub fn plan(mut planner: Planner, exact: bool) -> Result<Schedule, Refusal> {
    domains::inline_scatters(&mut planner);
    domains::list_points(&mut planner);
    stencil::inline_chains(&mut planner);
    integers::make_integer(&mut planner);
    integers::narrow(&mut planner);
    inline::inline_cheap_stages(&mut planner);
    inline::write_out_short_reductions(&mut planner);
    stencil::schedule(&mut planner);
    pipeline::schedule(&mut planner);
    operands::precompute(&mut planner);
    integers::narrow(&mut planner);
    operands::make_planar(&mut planner);
    recurrence::prepare(&mut planner);
    domains::make_private_copies(&mut planner);
    long_sum::factor_long_reductions(&mut planner);
    let transformed = winograd::transform(&mut planner, exact);
    weights::widen_in_registers(&mut planner);
    let merged = merge::merge_siblings(&mut planner);
    state::schedule(&mut planner);
    layout::choose_layouts(&mut planner, &transformed);
    transformed.iter().for_each(|convolution| convolution.schedule(&mut planner));
    winograd::place_direct_sums(&mut planner);
    merged
        .into_iter()
        .for_each(|(id, epilogues)| group::schedule_kernel(&mut planner, id, epilogues));
    for id in planner.graph().live().into_iter().rev() {
        if planner.is_unscheduled(id) && group::finishes_rows(&planner, id) {
            group::schedule_kernel(&mut planner, id, Vec::new());
        }
        // The contraction goes first, so that it can take the pooling in.
        let pooled = pooling::pooled_by(&planner, id)
            .and_then(|pooled| Some((pooled, contraction::finished_by(&planner, pooled)?)));
        if let Some((pooled, source)) = pooled.filter(|(pooled, _)| planner.is_unscheduled(*pooled))
        {
            group::schedule_kernel(&mut planner, source, vec![pooled]);
        }
        let finished =
            contraction::finished_by(&planner, id).or_else(|| recurrence::copied_by(&planner, id));
        if let Some(source) = finished.filter(|_| planner.is_unscheduled(id)) {
            group::schedule_kernel(&mut planner, source, vec![id]);
        }
        if planner.is_unscheduled(id) {
            group::schedule_kernel(&mut planner, id, Vec::new());
        }
    }
    Ok(planner.finish())
}

/// The part of a stage that one rule is to schedule.
struct Region {
    id: TensorId,
    /// The loop of each axis, spatial and then reduction, with the extent that it has here.
    loops: Vec<Loop>,
    /// Loops of the stage that are already settled, and stay outside.
    outer: Vec<Loop>,
    /// Whether the rule must share the work between threads.
    is_whole: bool,
    /// The stages that take each finished tile.
    epilogues: Vec<TensorId>,
}

impl Region {
    /// A stage that is placed in another's loop.
    fn guest(id: TensorId, loops: Vec<Loop>) -> Region {
        Region { id, loops, outer: Vec::new(), is_whole: false, epilogues: Vec::new() }
    }

    fn loops_of(&self, axes: &[usize]) -> Vec<Loop> {
        axes.iter().map(|&axis| self.loops[axis].clone()).collect()
    }

    fn only_epilogue(&self) -> Option<TensorId> {
        self.epilogues.first().copied().filter(|_| self.epilogues.len() == 1)
    }
}

fn is_repeatable(planner: &Planner, id: TensorId) -> bool {
    planner.graph()[id].stage().is_some_and(|stage| stage.body.cost() <= MAX_REPEATED_COST)
}

/// Whether a reduction may be taken in parts. One of dynamic length may turn out short.
fn can_pause(tensor: &Tensor) -> bool {
    !tensor.all_axes().skip(tensor.rank()).any(|axis| axis.extent.is_dynamic())
}

/// Whether vectors do better to run across rows of this length than along them.
fn is_short_row(length: i64, lanes: i64) -> bool {
    length < lanes.min(MIN_VECTOR_ROW)
}

fn schedule_region(planner: &mut Planner, region: &Region) {
    let tensor = &planner.graph()[region.id];
    match TiledProduct::of(planner, region.id) {
        _ if tensor.recurrence().is_some() => recurrence::schedule(planner, region),
        _ if !tensor.limits().is_empty() => domains::schedule(planner, region),
        _ if let Some(blocks) = BlockProduct::of(planner, region.id) => {
            blocks.schedule(planner, region)
        }
        Some(contraction) => contraction.schedule(planner, region),
        None => nest::schedule(planner, region),
    }
}

/// The most instructions in a stage that is written out for each vector of a tile.
const MAX_REPEATED_COST: u32 = 160;
/// Rows of this length are worth a vector each, however wide it is.
const MIN_VECTOR_ROW: i64 = 8;
/// Tasks to aim for in a large kernel, so that any number of threads gets an even share.
const TASKS: i64 = 64;

/// Tasks worth making of so much work.
fn tasks_for(planner: &Planner, work: i64) -> i64 {
    (2 * (work / planner.core.wake_cost)).clamp(1, TASKS)
}

/// The size, a multiple of `unit`, of the fewest equal blocks of at most about `most` each.
fn even_block(extent: i64, most: i64, unit: i64) -> i64 {
    if most >= extent {
        return ceil_div(extent, unit) * unit;
    }
    let units = ceil_div(extent, unit);
    ceil_div(units, ceil_div(units, (most / unit).max(1))) * unit
}
