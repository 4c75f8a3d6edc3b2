//! A very long reduction in two levels, so that threads share it and rounding does not pile up.

use raddle_ir::{Axis, TensorId};
use raddle_schedule::Action;

use super::contraction::TiledProduct;
use super::walk::work;
use super::{can_pause, tasks_for};
use crate::planner::Planner;

pub const MIN_LENGTH: i64 = 1 << 17;

pub fn factor_long_reductions(planner: &mut Planner) {
    for id in planner.graph().live() {
        let tensor = &planner.graph()[id];
        let length = tensor.points() / tensor.elements().max(1);
        // With few results, only the reduction has anything for the threads to share.
        let is_serial = tensor.is_reduction()
            && planner.target.gpu().is_none()
            && tensor.elements() < 4
            && tasks_for(planner, work(planner, id)) >= 4;
        if length < MIN_LENGTH && !is_serial
            || !tensor.limits().is_empty()
            || !can_pause(tensor)
            || !planner.is_movable(id)
            || TiledProduct::of(planner, id).is_some()
        {
            continue;
        }
        // The outermost axis is cut so that both levels are about equally long, or the inner longer.
        let Some(axis) = tensor.all_axes().skip(tensor.rank()).find(|axis| axis.size() > 1) else {
            continue;
        };
        let factor = (4 * (length.isqrt() as u64).next_power_of_two() as i64
            / (length / axis.size()))
        .max(1);
        factor_by(planner, id, axis.clone(), factor);
    }
}

/// Makes partial results of every `factor` values of one of the reduction's axes.
pub fn factor_by(planner: &mut Planner, id: TensorId, axis: Axis, factor: i64) -> Option<TensorId> {
    let tensor = &planner.graph()[id];
    let names = (format!("{}_part", axis.name), format!("{}_within", axis.name));
    let is_taken = tensor.all_axes().any(|each| each.name == names.0 || each.name == names.1);
    (!is_taken && tensor.all_axes().count() < raddle_ir::limits::MAX_AXES).then_some(())?;
    let (of, outer) = (axis.name.clone(), names.0.clone());
    planner.rewrite(id, Action::Split { of, factor, names: Some(names) });
    planner.rewrite(id, Action::Rfactor { of: outer, name: None })?.pop()
}
