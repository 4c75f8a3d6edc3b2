//! Schedules the time loops that are tiled, and makes sure first that the verifier will agree.

use raddle_ir::{TensorId, TimeLoop};
use raddle_schedule::time_loop::Tiling;
use raddle_schedule::{Action, Schedule};

use super::sweep::Sweep;
use super::wavefront;
use crate::planner::Planner;

/// A time loop that is to be tiled.
struct Tiled {
    /// The step and its stage, unless the user wrote it.
    step: Option<(TensorId, Action)>,
    tiling: Tiling,
    sweeps: Vec<Sweep>,
}

/// Schedules the stages of the time loops that are tiled, by the user or because it pays.
pub fn schedule(planner: &mut Planner) {
    let loops = planner.graph().time_loops().iter();
    let all = loops.filter_map(|each| Tiled::of(planner, each));
    let (own, given): (Vec<_>, Vec<_>) = all.partition(|each| each.step.is_some());
    let is_proved = !own.is_empty() && can_prove(planner, &own);
    given.iter().chain(own.iter().filter(|_| is_proved)).for_each(|each| each.write(planner));
}

fn can_prove(planner: &Planner, loops: &[Tiled]) -> bool {
    let Ok(mut trial) = Planner::new(planner.graph(), &Schedule::default(), planner.target) else {
        return false;
    };
    loops.iter().for_each(|each| each.write(&mut trial));
    raddle_schedule::apply(planner.graph(), &trial.finish()).is_ok()
}

impl Tiled {
    fn of(planner: &Planner, each: &TimeLoop) -> Option<Tiled> {
        let (graph, body) = (planner.graph(), each.body(planner.graph()));
        let unscheduled =
            body.iter().filter(|&&id| planner.is_unscheduled(id) && graph[id].rank() > 0);
        let sweeps: Vec<_> = unscheduled.map(|&id| Sweep::of(planner, id)).collect();
        let steps = body.iter().flat_map(|&id| planner.rewriter().steps(id));
        let given =
            steps.map(|step| &step.action).find(|own| matches!(own, Action::TimeTile { .. }));
        let action = match given {
            Some(action) => action.clone(),
            None if sweeps.len() == body.len() => wavefront::choose(planner, each, &sweeps)?,
            None => return None,
        };
        let Action::TimeTile { depth, front, tiles } = &action else { return None };
        let tiling = Tiling::new(graph, each, *depth, *front, tiles).ok()?;
        let step = body.last().filter(|_| given.is_none()).map(|&id| (id, action));
        Some(Tiled { step, tiling, sweeps })
    }

    fn write(&self, planner: &mut Planner) {
        self.step.iter().for_each(|(id, action)| planner.edit(*id).push(action.clone()));
        self.sweeps.iter().for_each(|sweep| sweep.clone().schedule_window(planner, &self.tiling));
    }
}
