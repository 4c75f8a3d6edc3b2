//! The default rules for a GPU.

mod attention;
mod elementwise;
mod operands;
mod product;
mod rows;
mod tensor_cores;

use raddle_ir::TensorId;
use raddle_schedule::gpu::GpuIndex;
use raddle_schedule::{Action, Refusal, Schedule, Step};
use raddle_target::Gpu;

use crate::planner::{Loop, Planner, Steps};
use crate::rules::{contraction, inline, layout, long_sum};
use attention::Attention;
use product::Product;
use tensor_cores::Candidate;

pub fn plan(mut planner: Planner, gpu: &Gpu) -> Schedule {
    inline::inline_cheap_stages(&mut planner);
    // The planner does not know the tiles that `pack` will make.
    let mut tile_steps = Vec::new();
    if gpu.is_hopper() && !planner.is_cautious {
        use_tensor_cores(&mut planner, gpu);
    }
    long_sum::factor_long_reductions(&mut planner);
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
            None if rows::schedule(&mut planner, id, gpu) => {}
            None => elementwise::schedule(&mut planner, id, gpu, &mut tile_steps),
        }
    }
    let mut schedule = planner.finish();
    schedule.steps.extend(tile_steps);
    schedule
}

/// Their operands choose layouts first, and the other stages follow what they read.
fn use_tensor_cores(planner: &mut Planner, gpu: &Gpu) {
    let live = planner.graph().live();
    let (mut attentions, mut taken) = (Vec::new(), Vec::new());
    for found in live.iter().filter_map(|&id| Attention::of(planner, gpu, id)) {
        if !found.products().iter().any(|own| taken.contains(own)) {
            taken.extend(found.products());
            attentions.push(found);
        }
    }
    let others = live.iter().filter(|id| !taken.contains(id));
    let products = Vec::from_iter(others.filter_map(|&id| Candidate::of(planner, gpu, id)));
    attentions.iter().for_each(|own| own.claim_layouts(planner));
    products.iter().for_each(|own| own.claim_layouts(planner));

    let tilings = Vec::from_iter(products.iter().filter_map(|own| own.round_up(planner, gpu)));
    operands::inline_padding(
        planner,
        &Vec::from_iter(tilings.iter().flat_map(|own| own.operands())),
    );
    for id in live {
        let is_free = planner.is_movable(id) && !planner.claimed.contains(&id);
        let tensor = &planner.graph()[id];
        let follows = tensor.loaded().iter().any(|own| planner.innermost.contains_key(own));
        if is_free && follows && tensor.contraction().is_none() {
            layout::inherited(planner, id).map(|axis| planner.store_innermost(id, axis));
        }
    }
    attentions.iter().for_each(|own| _ = own.schedule(planner, gpu));
    tilings.iter().for_each(|own| own.schedule(planner));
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
    let tensor = &planner.graph()[id];
    let in_place = || tensor.sources().into_iter().find(is_taken);
    let is_free = planner.is_movable(id) && tensor.recurrence().is_none();
    contraction::finished_by(planner, id).or_else(in_place).filter(|_| is_free)
}

/// The stage that so takes the results of `id`.
fn finisher(planner: &Planner, gpu: &Gpu, id: TensorId) -> Option<TensorId> {
    planner.only_reader(id).filter(|&reader| finished_by(planner, gpu, reader) == Some(id))
}

/// A load whose place comes from data is never a wide one, so each thread had better take one element.
fn gathers(planner: &Planner, id: TensorId) -> bool {
    planner.graph()[id]
        .stage()
        .is_some_and(|own| own.body.loads().iter().any(|load| load.affine().is_none()))
}

fn bind(steps: &mut Steps, of: &Loop, index: GpuIndex) {
    if of.extent > 1 || of.is_dynamic {
        steps.push(Action::Bind { of: of.name.clone(), index });
    }
}

/// The innermost loops that can be fused, after the others. Only the first of those may be dynamic.
fn last_run(loops: &[Loop]) -> (&[Loop], &[Loop]) {
    loops.split_at(loops.iter().rposition(|own| own.is_dynamic).unwrap_or(0))
}

/// Gives each iteration of directly nested loops a block, and returns the innermost.
fn bind_blocks(steps: &mut Steps, loops: &[Loop]) -> Loop {
    let (outer, run) = last_run(loops);
    if !outer.is_empty() {
        bind_blocks(steps, outer);
    }
    let block = steps.fuse(run);
    bind(steps, &block, GpuIndex::Block(0));
    block
}

/// Copies the part of `source` that an iteration of its reader's loop needs, with these steps.
fn pack(
    planner: &mut Planner,
    source: TensorId,
    (reader, at): (TensorId, &str),
    actions: impl IntoIterator<Item = Action>,
    tile_steps: &mut Vec<Step>,
) {
    let graph = planner.graph();
    let tensor = graph[source].name.clone();
    let mut name = format!("{tensor}_tile{}", reader.position());
    while graph.find(&name).is_some() {
        name.push('_');
    }
    tile_steps.extend(actions.into_iter().map(|action| Step::new(&name, action)));
    planner.edit(reader).push(Action::Pack { tensor, at: Some(at.to_owned()), name: Some(name) });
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
