//! A kernel as launches. Blocks cannot wait for each other, so the host takes the steps of a time
//! loop, and each sweep of a step is a launch.

use raddle_ir::{TensorId, TimeLoop};
use raddle_module::gpu::Repeat;
use raddle_schedule::nest::{Kernel, Node, sites};
use raddle_schedule::{Action, Nest, Refusal};
use raddle_target::Gpu;

use super::{Lowered, Step, lower_launch};
use crate::low::Function;

pub struct Launches {
    pub functions: Vec<Function>,
    /// What all of them use. Each launch names its own by their positions here.
    pub arguments: Vec<TensorId>,
    pub repeat: Option<Repeat>,
}

pub fn lower(nest: &Nest, kernel: &Kernel, gpu: &Gpu) -> Lowered<Launches> {
    refuse_unsupported(nest, kernel, gpu)?;
    let (graph, time_loop) = (&nest.graph, kernel.time_loop.as_ref());
    let (sweeps, step) = match (time_loop, &kernel.body[..]) {
        (None, whole) => (vec![whole], None),
        (Some(each), [Node::Loop(step)]) if step.time.is_some() && step.locals.is_empty() => {
            (step.body.chunks(1).collect(), Some(Step { var: step.var, time_loop: each }))
        }
        _ => {
            let reason = "a GPU takes the steps of a loop one after the other";
            return Err(Refusal::new(reason, "remove `time_tile`"));
        }
    };
    let mut arguments = Vec::new();
    let mut position = |id: TensorId| {
        arguments.iter().position(|&own| own == id).unwrap_or_else(|| {
            arguments.push(id);
            arguments.len() - 1
        })
    };
    let (mut functions, mut checks) = (Vec::new(), 0);
    for sweep in &sweeps {
        let mut function = lower_launch(nest, sweep, step, gpu)?;
        let launch = &mut function.threads.as_mut().expect("it is for a GPU").launch;
        let turns =
            |&id: &TensorId| ring(nest, time_loop, id).into_iter().map(&mut position).collect();
        launch.arguments = function.arguments.iter().map(turns).collect();
        launch.checks = checks..checks + function.checks.len();
        checks = launch.checks.end;
        functions.push(function);
    }
    let repeat = time_loop.map(|each| {
        let tested = |id: TensorId| {
            let computes = |sweep: &&[Node]| sites(sweep).iter().any(|site| site.block.stage == id);
            sweeps.iter().rposition(computes).map_or(0, |last| last + 1)
        };
        Repeat {
            steps: each.steps,
            count: each.count.map(|id| position(graph.owner(id))),
            condition: each.condition.map(|id| (tested(id), position(graph.owner(id)))),
        }
    });
    Ok(Launches { functions, arguments, repeat })
}

/// The memories that a tensor has in steps 0, 1, ..., until it has the first again.
fn ring(nest: &Nest, time_loop: Option<&TimeLoop>, id: TensorId) -> Vec<TensorId> {
    let graph = &nest.graph;
    let Some((each, state)) = time_loop.and_then(|each| Some((each, each.state_of(graph, id)?)))
    else {
        return vec![id];
    };
    each.ring(graph, state).into_iter().map(|own| graph.owner(each.states[own].first)).collect()
}

fn refuse_unsupported(nest: &Nest, kernel: &Kernel, gpu: &Gpu) -> Lowered<()> {
    for site in sites(&kernel.body) {
        let id = site.block.stage;
        if !gpu.is_hopper() && nest.gpu.of(id).iter().any(|step| step.action.is_for_hopper()) {
            let reason = format!("it needs a Hopper GPU, and the target is {}", gpu.architecture);
            let refusal = Refusal::new(reason, "remove this step");
            return Err(nest.gpu.blame(refusal, id, Action::is_for_hopper));
        }
        if nest.graph[id].stage().is_some_and(|own| own.is_reduction() && own.update.is_some()) {
            let name = &nest.graph[id].name;
            let reason = format!("`{name}` has a scatter inlined in it, which a GPU cannot run");
            return Err(Refusal::new(reason, "do not inline the scatter"));
        }
    }
    Ok(())
}
