//! Shares a budget between tasks, and takes their trials through the workers to the store.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::records::{Record, Store, Verdict};
use crate::task::Task;
use crate::workers::{Outcome, Timing, Trial, Workers};
use crate::{Error, ErrorKind, Result};

/// Trials for each worker in a round. More waste less time at its end, and learn later.
const ROUND: usize = 3;
/// The same where nothing is timed between the checks.
const UNTIMED_ROUND: usize = 24;

pub struct Tuner<'a> {
    pub store: &'a Store,
    pub workers: &'a Workers,
    pub timing: Timing,
    pub budget: Option<Duration>,
    /// For all tasks together.
    pub trials: Option<usize>,
    pub is_interrupted: &'a AtomicBool,
}

impl Tuner<'_> {
    /// Tells `observe` of each record once it is stored, with the position of its task.
    pub fn run(
        &self,
        tasks: &mut [Task],
        mut observe: impl FnMut(&[Task], usize, &Record),
    ) -> Result<()> {
        let (first, budget, is_interrupted) = (Instant::now(), self.budget, self.is_interrupted);
        let wanted = || {
            !is_interrupted.load(Ordering::Relaxed)
                && budget.is_none_or(|budget| first.elapsed() < budget)
        };
        let round = if self.timing.seconds > 0.0 { ROUND } else { UNTIMED_ROUND };
        let round = round * self.workers.count();
        while wanted() {
            let made = tasks.iter().map(|task| task.trials).sum();
            let left = self.trials.map_or(round, |most| most.saturating_sub(made).min(round));
            let claim = |task: &Task| match self.trials {
                Some(_) => task.share / (task.trials + round) as f64,
                None => task.share / (task.spent.as_secs_f64() + 1.0),
            };
            let unspent = (0..tasks.len()).filter(|&n| !tasks[n].is_spent() && left > 0);
            let Some(n) = unspent.max_by(|&a, &b| claim(&tasks[a]).total_cmp(&claim(&tasks[b])))
            else {
                break;
            };
            let start = Instant::now();
            if tasks[n].spent.is_zero() {
                let batch = [tasks[n].start.clone()];
                self.try_all(&batch, None, (tasks, n), &|| true, &mut observe)?;
            }
            match tasks[n].start.verdict {
                Verdict::Passed => {
                    let (batch, rival) = (tasks[n].propose(left, wanted), tasks[n].best());
                    self.try_all(&batch, rival, (tasks, n), &wanted, &mut observe)?;
                }
                _ => tasks[n].give_up(),
            }
            tasks[n].spent += start.elapsed();
        }
        // An earlier winner may lose to a start that has no record yet, such as a newer rule's.
        for n in 0..tasks.len() {
            let is_untried = tasks[n].spent.is_zero() && tasks[n].start.verdict != Verdict::Passed;
            if is_untried && !tasks[n].finalists(1).is_empty() {
                self.try_all(&[tasks[n].start.clone()], None, (tasks, n), &|| true, &mut observe)?;
            }
        }
        Ok(())
    }

    fn try_all(
        &self,
        batch: &[Record],
        rival: Option<f64>,
        (tasks, n): (&mut [Task], usize),
        wanted: &(dyn Fn() -> bool + Sync),
        observe: &mut impl FnMut(&[Task], usize, &Record),
    ) -> Result<()> {
        let (trials, timing) =
            (Vec::from_iter(batch.iter().map(Trial::from)), Timing { rival, ..self.timing });
        let mut finish = |position: usize, outcome: Outcome| {
            if outcome.is_missing {
                return Err(Error::new(ErrorKind::Missing, outcome.detail));
            }
            let record = tasks[n].finish(&batch[position], &outcome, self.store)?;
            observe(tasks, n, &record);
            Ok(())
        };
        let mut promising = Vec::new();
        self.workers.check(&trials, Some(timing), wanted, |position, slot, outcome| {
            match outcome.deserves(&timing) {
                true => promising.push((position, slot)),
                false => finish(position, outcome)?,
            }
            Ok(())
        })?;
        promising.sort();
        promising.into_iter().try_for_each(|(position, slot)| {
            finish(position, self.workers.time(slot, &trials[position], timing))
        })
    }
}
