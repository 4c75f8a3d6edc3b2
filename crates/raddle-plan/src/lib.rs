//! Graph simplification, and the rules that choose steps where the user gave none.

mod choices;
mod coefficients;
mod gpu;
mod planner;
mod rules;
mod simplify;

use raddle_ir::Graph;
use raddle_schedule::{Nest, Refusal, Schedule, Step};
use raddle_target::Target;

pub use choices::{Choices, Decision};
use planner::Planner;
pub use simplify::simplify;

/// Stages that are left plain, one after the other, before the rules give up on all.
const MAX_FALLBACKS: usize = 8;

/// The user's steps, and the rules' for every stage that has none. With `exact`, no step changes
/// the algorithm.
pub fn plan(
    graph: &Graph,
    user: &Schedule,
    target: &Target,
    exact: bool,
) -> Result<Schedule, Refusal> {
    plan_with(graph, user, target, exact, &Choices::default())
}

/// As [`plan`], with some of the rules' decisions taken for them.
pub fn plan_with(
    graph: &Graph,
    user: &Schedule,
    target: &Target,
    exact: bool,
    choices: &Choices,
) -> Result<Schedule, Refusal> {
    complete(Planner::new(graph, user, target)?.with_choices(choices), user, exact)
}

fn complete(planner: Planner, user: &Schedule, exact: bool) -> Result<Schedule, Refusal> {
    match planner.target.gpu() {
        Some(device) => Ok(gpu::plan(planner, device)),
        None => gpu::refuse_steps(user).and_then(|()| rules::plan(planner, exact)),
    }
}

/// Does `work`, and traces how long that took.
pub fn phase<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let start = std::time::Instant::now();
    let result = work();
    tracing::info!("{name} took {:.1?}", start.elapsed());
    result
}

/// Plans, applies the steps, and hands them and their nest to `lower`. Refusals and warnings name
/// only the user's steps: a stage keeps its plain loops if a step that a rule chose is refused.
pub fn schedule<T>(
    graph: &Graph,
    user: &Schedule,
    target: &Target,
    exact: bool,
    lower: impl Fn(Schedule, Nest) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let is_of_rules = |own: &Refusal| own.step.as_ref().is_some_and(|s| !user.steps.contains(s));
    let attempt = |steps: Schedule| {
        // Lowering for a processor verifies each kernel in any case. Only a fault needs it done sooner.
        if user.steps.is_empty() && target.gpu().is_none() {
            let nest = phase("schedule", || raddle_schedule::build(graph, &steps)).ok();
            let nest = nest.filter(|own| raddle_schedule::verify::check_order(own).is_ok());
            let quiet = nest.map(|own| Nest { warnings: Vec::new(), ..own });
            if let Some(Ok(lowered)) = quiet.map(|own| lower(steps.clone(), own)) {
                return Ok(lowered);
            }
        }
        let mut nest = phase("schedule", || raddle_schedule::apply(graph, &steps))?;
        nest.warnings.retain(|warning| !is_of_rules(warning));
        lower(steps, nest)
    };
    let (mut plain, mut refused, mut is_cautious) = (Vec::new(), Vec::new(), false);
    while plain.len() + refused.len() < MAX_FALLBACKS {
        let mut planner = Planner::new(graph, user, target)?.leaving_plain(&plain);
        (planner.is_cautious, planner.refused) = (is_cautious, refused.clone());
        let refusal = match phase("plan", || complete(planner, user, exact)).and_then(attempt) {
            Err(refusal) if is_of_rules(&refusal) => refusal,
            outcome => return outcome,
        };
        // Only a user's step may get in a rule's way. Anything else is for the fuzzers to find.
        debug_assert!(!user.steps.is_empty(), "{refusal}");
        tracing::info!(%refusal, "a rule's step is refused");
        if target.gpu().is_some() && !std::mem::replace(&mut is_cautious, true) {
            continue;
        }
        // The rules plan for typical sizes, and can do without a rewrite that the largest do not allow.
        let is_new = |step: &Step| step.action.rewrites_graph() && !refused.contains(step);
        if let Some(step) = refusal.step.as_deref().filter(|step| is_new(step)) {
            refused.push(step.clone());
            continue;
        }
        let stage = refusal.step.and_then(|step| graph.find(&step.stage));
        let Some(stage) = stage.filter(|stage| !plain.contains(stage)) else { break };
        plain.push(stage);
    }
    attempt(user.clone())
}
