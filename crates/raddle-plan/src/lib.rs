//! Graph simplification, and the rules that choose steps where the user gave none.

mod choices;
mod gpu;
mod planner;
mod rules;
mod simplify;

use raddle_ir::Graph;
use raddle_schedule::{Refusal, Schedule};
use raddle_target::Target;

pub use choices::{Choices, Decision};
use planner::Planner;
pub use simplify::simplify;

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
    let planner = || Ok(Planner::new(graph, user, target)?.with_choices(choices));
    match target.gpu() {
        Some(device) => gpu::plan(planner()?, device),
        None => gpu::refuse_steps(user).and_then(|()| rules::plan(planner()?, exact)),
    }
}
