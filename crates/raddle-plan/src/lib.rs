//! Graph simplification, and the rules that choose steps where the user gave none.

mod gpu;
mod planner;
mod rules;
mod simplify;

use raddle_ir::Graph;
use raddle_schedule::{Refusal, Schedule};
use raddle_target::Target;

pub use simplify::simplify;

/// The user's steps, and the rules' for every stage that has none. With `exact`, no step changes
/// the algorithm.
pub fn plan(
    graph: &Graph,
    user: &Schedule,
    target: &Target,
    exact: bool,
) -> Result<Schedule, Refusal> {
    match target.gpu() {
        Some(device) => gpu::plan(graph, user, target, device),
        None => gpu::refuse_steps(user).and_then(|()| rules::plan(graph, user, target, exact)),
    }
}
