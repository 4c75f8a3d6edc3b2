//! The default rules for a GPU. Every tensor stays row-major.

mod product;
mod rows;
mod tensor_cores;

use raddle_ir::TensorId;
use raddle_schedule::gpu::GpuIndex;
use raddle_schedule::{Action, Refusal, Schedule};
use raddle_target::Gpu;

use crate::planner::{Loop, Planner, Steps};
use crate::rules::{contraction, inline, long_sum};
use product::Product;

pub fn plan(mut planner: Planner, gpu: &Gpu) -> Result<Schedule, Refusal> {
    inline::inline_cheap_stages(&mut planner);
    long_sum::factor_long_reductions(&mut planner);
    // The planner does not know the tiles that `pack` will make.
    let mut tile_steps = Vec::new();
    for id in planner.graph().live().into_iter().rev() {
        if !planner.is_unscheduled(id) {
            continue;
        }
        let finished =
            finished_by(&planner, gpu, id).and_then(|source| Product::of(&planner, gpu, source));
        match finished.or_else(|| Product::of(&planner, gpu, id)) {
            Some(product) => {
                let block = product.schedule(&mut planner, gpu, &mut tile_steps);
                if product.id != id {
                    planner.edit(id).compute_at(product.id, &block.name);
                }
            }
            None => rows::schedule(&mut planner, id, gpu),
        }
    }
    let mut schedule = planner.finish();
    schedule.steps.extend(tile_steps);
    Ok(schedule)
}

/// The reduction whose results only `id` takes, one for one.
fn finished_by(planner: &Planner, gpu: &Gpu, id: TensorId) -> Option<TensorId> {
    let is_taken = |&source: &TensorId| {
        planner.is_movable(source)
            && planner.only_reader(source) == Some(id)
            && planner.is_constant(source) == planner.is_constant(id)
            && planner.reads_in_place(id, source)
            && Product::of(planner, gpu, source).is_some()
    };
    let in_place = || planner.graph()[id].sources().into_iter().find(is_taken);
    contraction::finished_by(planner, id).or_else(in_place).filter(|_| planner.is_movable(id))
}

fn bind(steps: &mut Steps, of: &Loop, index: GpuIndex) {
    if of.extent > 1 {
        steps.push(Action::Bind { of: of.name.clone(), index });
    }
}

/// A processor has no use for the steps of a GPU, and would run them slowly without a word.
pub fn refuse_steps(user: &Schedule) -> Result<(), Refusal> {
    let Some(step) = user.steps.iter().find(|step| step.action.is_for_gpus()) else {
        return Ok(());
    };
    let [real, emulated] = ["cuda", "cuda-emulated"].map(raddle_ir::Flag::Target);
    let help = raddle_ir::message!("add `{}` or `{}`, or remove the step", real, emulated);
    Err(Refusal::new("it is a step for GPUs, and the target is a CPU", help).at(step))
}
