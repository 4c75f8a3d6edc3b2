//! One search for a program's schedules, from its start to the winners.

use std::time::{Duration, Instant};

use raddle_driver::{Pipeline, counted, peak};
use raddle_ir::DType;
use raddle_toolchain::Cache;

use crate::finals::Arena;
use crate::plan::{self, Plan};
use crate::records::{Record, Store, Verdict};
use crate::task::Task;
use crate::tuner::Tuner;
use crate::workers::{Timing, Workers};
use crate::workload::Partition;
use crate::{Result, Watch, report};

const DEFAULT_BUDGET: Duration = Duration::from_secs(60);

pub struct Session {
    arena: Arena,
    store: Store,
    tasks: Vec<Task>,
    /// The program's time at the start, and its estimated time after each trial.
    before: f64,
    curve: Vec<f64>,
}

impl Session {
    /// Takes up the search where the store's records leave it.
    pub fn new(mut pipeline: Pipeline, store: Store, plan: &Plan) -> Result<Session> {
        let (partition, seed) = (Partition::of(&pipeline)?, pipeline.machine.seed());
        let inputs = pipeline.source.take_values(seed).collect::<Result<_>>()?;
        let arena = Arena { pipeline, partition, inputs, seconds: plan.seconds };
        let tasks = plan::tasks(plan, &arena, &store)?;
        Ok(Session { arena, store, tasks, before: 0.0, curve: Vec::new() })
    }

    /// How many the store holds of this program and space.
    pub fn trials(&self) -> usize {
        made(&self.tasks)
    }

    /// Makes trials until the `budget` is spent or there are so many, and sums them up in a line.
    /// The workers' folder may hold the code of the winners, so they must outlast the session.
    pub fn search(
        &mut self,
        workers: &mut Workers,
        watch: &mut Watch,
        budget: Option<Duration>,
        trials: Option<usize>,
    ) -> Result<String> {
        let Session { arena, store, tasks, curve, .. } = self;
        arena.pipeline.machine.options.cache = Some(Cache::unlimited(&workers.code));
        let start = arena.start()?;
        let shares = arena.shares(&start, tasks);
        tasks.iter_mut().zip(shares).for_each(|(task, share)| task.share = share);
        let is_cold = arena.partition.parts.len() > 1
            && start.memory_bytes() as i64 > arena.pipeline.machine.target.l3_bytes / 2;
        let before = { start }.total();
        workers.limit.get_or_insert(Duration::from_secs_f64(10.0 + 20.0 * before));

        let timing = Timing { seconds: arena.seconds.as_secs_f64(), rival: None, is_cold };
        let budget = budget.or(trials.is_none().then_some(DEFAULT_BUDGET));
        let is_interrupted = watch.console.interruption();
        let tuner = Tuner { store, workers, timing, budget, trials, is_interrupted };
        let (earlier, first) = (made(tasks), Instant::now());
        if earlier > 0 {
            watch.console.tell(&format!("note: resuming after {}", counted(earlier, "trial")));
        }
        tuner.run(tasks, |tasks, n, record| {
            let (subject, is_start) =
                (format!("`{}`", tasks[n].name), record.schedule == tasks[n].start.schedule);
            if is_start && record.verdict != Verdict::Passed {
                let Record { verdict, detail, .. } = record;
                watch.console.tell(&format!(
                "warning: {subject} is not tuned, as its start has the verdict {verdict}: {detail}"
            ));
            } else if is_start {
                return;
            }
            watch.note(&subject, record);
            let saved = |task: &Task| {
                let ratio =
                    task.best().filter(|_| task.start.time().is_finite())? / task.start.time();
                Some(task.share * (1.0 - ratio))
            };
            let best = before - tasks.iter().filter_map(saved).sum::<f64>();
            curve.extend((record.verdict != Verdict::Refused).then_some(best));
            let of_time =
                tuner.budget.map_or(0.0, |budget| first.elapsed().div_duration_f64(budget));
            let of_trials = tuner.trials.map_or(0.0, |most| made(tasks) as f64 / most as f64);
            let (best, before, trials) = (best * 1e3, before * 1e3, counted(made(tasks), "trial"));
            watch.console.show(
                of_time.max(of_trials),
                format!("{trials}, best {best:.3} ms, start {before:.3} ms"),
            );
        })?;
        let (new, seconds) = (made(tasks) - earlier, first.elapsed().as_secs_f64());
        self.before = before;
        workers.rest();
        let (trials, rate) = (counted(new, "trial"), new as f64 / seconds);
        Ok(format!("{trials} in {seconds:.1} s, {rate:.1} a second: {}", watch.tally()))
    }

    /// The best time against the trials, as SVG.
    pub fn plot(&self) -> String {
        report::plot(&self.curve, self.before)
    }

    /// The trials of the one kernel, each against the time that its points would take at the
    /// machine's peak, as one multiply-add each.
    pub fn csv(&self) -> Result<Vec<u8>> {
        let (task, peak) = (&self.tasks[0], peak::gflops(&self.arena.pipeline.machine)?);
        let graph = task.workload.for_planning();
        let stages =
            graph.live().into_iter().map(|id| &graph[id]).filter(|own| own.stage().is_some());
        let cost =
            stages.map(|own| own.points() as f64 * if own.dtype == DType::F64 { 2.0 } else { 1.0 });
        Ok(report::write_csv(&task.space, &task.rows, 2.0 * cost.sum::<f64>() / 1e9 / peak))
    }

    /// Gives a table of them, and the program's milliseconds before and after.
    pub fn keep_winners(&self) -> Result<(String, [f64; 2])> {
        let (standings, [before, after]) = self.arena.decide(&self.tasks)?;
        let mut rows: Vec<_> = self.tasks.iter().zip(standings).collect();
        rows.sort_by(|a, b| b.1.before.total_cmp(&a.1.before));
        let mut table = "  start ms   tuned ms    gain  trials  uses  kernel\n".to_owned();
        let gain = |before: f64, after: f64| {
            if after > 0.0 { 100.0 * (before / after - 1.0) } else { 0.0 }
        };
        for (task, standing) in rows {
            let mut choices = String::new();
            if standing.winner.verdict == Verdict::Passed {
                self.store.update(&Record { kept: true, ..standing.winner.clone() })?;
                choices = task.describe(standing.winner);
            }
            let (before, after) = (standing.before * 1e3, standing.after * 1e3);
            let (gain, trials, uses) = (gain(before, after), task.trials, task.parts.len());
            table += &format!(
                "{before:10.4} {after:10.4} {gain:6.1}% {trials:7} {uses:5}  {}{choices}\n",
                task.name
            );
        }
        let (gain, before, after) = (gain(before, after), before * 1e3, after * 1e3);
        table += &format!(
            "program: {before:.4} ms at the start, {after:.4} ms tuned, a gain of {gain:.1}%; \
             use it with --db {}",
            self.store.path.display()
        );
        Ok((table, [before, after]))
    }
}

fn made(tasks: &[Task]) -> usize {
    tasks.iter().map(|task| task.trials).sum()
}
