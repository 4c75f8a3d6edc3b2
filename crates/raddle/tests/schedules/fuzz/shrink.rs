//! Makes a failing case smaller, for as long as it fails in the same way.

use raddle_lang::diagnostic::Source;
use raddle_schedule::{Action, Schedule};

use super::case::{Case, Origin};
use super::range::Range;
use super::trial::{self, Failure, Setting};

const MAX_TRIALS: usize = 400;

/// What is wrong with one case. Nothing is, if it is no program or its steps are refused.
pub fn failure_of(case: &Case, setting: &Setting) -> Option<Failure> {
    let graph = case.graph().ok().filter(|graph| graph.ids().all(|id| graph[id].elements() > 0))?;
    match trial::compile(case, graph, setting) {
        Ok(accepted) => trial::run(&[(case, &accepted.ok()?)], setting).pop()?.err(),
        Err(failure) => Some(failure),
    }
}

pub fn shrink(
    mut case: Case,
    mut failure: Failure,
    test: impl Fn(&Case) -> Option<Failure>,
) -> (Case, Failure) {
    // A success goes on from the same place in the list, rather than retrying what has failed.
    let (mut position, mut misses) = (0, 0);
    for _ in 0..MAX_TRIALS {
        let mut candidates = smaller(&case);
        if misses >= candidates.len() {
            break;
        }
        position %= candidates.len();
        let candidate = candidates.swap_remove(position);
        match test(&candidate).filter(|found| found.kind == failure.kind) {
            Some(found) => (case, failure, misses) = (candidate, found, 0),
            None => (position, misses) = (position + 1, misses + 1),
        }
    }
    (case, failure)
}

fn smaller(case: &Case) -> Vec<Case> {
    let (mut candidates, text) = (Vec::new(), case.text());
    let mut offer = |change: &dyn Fn(&mut Case)| {
        let mut changed = case.clone();
        change(&mut changed);
        drop_orphan_steps(&mut changed);
        candidates
            .extend((!changed.outputs.is_empty() && changed.text() != text).then_some(changed));
    };
    for tensor in case.live().into_iter().filter(|tensor| matches!(tensor.origin, Origin::Stage(_)))
    {
        offer(&|case| case.outputs = vec![tensor.name.clone()]);
    }
    for (n, tensor) in case.tensors.iter().enumerate().rev() {
        offer(&|case| case.outputs.retain(|name| *name != tensor.name));
        // Later bounds hold only if an input's values are among those that the stage could have.
        if !case.pinned.contains(&tensor.name)
            && tensor.range.is_exact()
            && tensor.range.largest >= Range::input(tensor.range.dtype).largest
        {
            offer(&|case| case.tensors[n].origin = Origin::Input);
        }
        offer(&|case| case.schedule.steps.retain(|step| step.stage != tensor.name));
    }
    for n in (0..case.schedule.steps.len()).rev() {
        offer(&|case| drop(case.schedule.steps.remove(n)));
        if let Action::Split { of, names: Some((outer, inner)), .. } =
            &case.schedule.steps[n].action
        {
            offer(&|case| unsplit(&mut case.schedule, n, of, outer, inner));
            offer(&|case| unsplit(&mut case.schedule, n, of, inner, outer));
        }
    }
    for n in 0..case.sizes.len() {
        for size in [1, case.sizes[n] / 2, case.sizes[n] - 1].into_iter().filter(|&size| size > 0) {
            offer(&|case| case.sizes[n] = size);
        }
    }
    candidates.dedup_by_key(|case| case.text());
    candidates
}

/// Drops the steps of stages that are gone.
fn drop_orphan_steps(case: &mut Case) {
    let live = case.live().into_iter().filter(|tensor| matches!(tensor.origin, Origin::Stage(_)));
    let mut stages: Vec<_> = live.map(|tensor| tensor.name.clone()).collect();
    case.schedule.steps.retain(|step| {
        let is_kept = stages.contains(&step.stage);
        match &step.action {
            Action::Rfactor { name, .. } | Action::Pack { name, .. } if is_kept => {
                stages.extend(name.clone())
            }
            Action::ComputeAt { host, .. } => return is_kept && stages.contains(host),
            _ => {}
        }
        is_kept
    });
}

/// Removes the split of `of` at `position`: the whole loop takes the place of its part `kept`.
fn unsplit(schedule: &mut Schedule, position: usize, of: &str, kept: &str, lost: &str) {
    let [of, kept, lost] = [of, kept, lost].map(|name| name.rsplit('.').next().unwrap_or(name));
    let is_gap = |c: char| !c.is_alphanumeric() && c != '_';
    let has_lost = |text: &str| text.split(is_gap).any(|word| word == lost);
    schedule.steps.remove(position);
    schedule.steps.retain_mut(|step| {
        if let Action::Reorder { loops } = &mut step.action {
            loops.retain(|name| !has_lost(name));
        }
        !has_lost(&step.to_string())
    });
    let rename = |piece: &str| match piece.trim_end_matches(is_gap) == kept {
        true => piece.replace(kept, of),
        false => piece.to_owned(),
    };
    let text: String = schedule.to_string().split_inclusive(is_gap).map(rename).collect();
    *schedule = raddle_lang::read_schedule(&Source::new("steps", &text)).unwrap();
}
