//! `raddle tune`.

pub mod arguments;
mod tasks;
pub mod watch;

use std::collections::BTreeMap;
use std::path::Path;

use std::time::{Duration, Instant};

use raddle_ir::DType;

use raddle_tune::records::{Record, Store, Verdict};
use raddle_tune::workers::Timing;
use raddle_tune::{Stop, Task, Tuner, delegate, report};
use serde_json::json;

use super::console::{self, counted};
use super::session;
use crate::error::{Error, ErrorKind, Result};
use crate::options::Steps;
use crate::pipeline::Pipeline;
use crate::tuning::finals::Arena;
use crate::tuning::worker::{self, trial_cache};
use crate::{Options, files, peak, tuning};
use arguments::{DEFAULT_DB, Processes, Trials, Tune, faults_folder};
use tasks::Aim;
use watch::Watch;

const DEFAULT_BUDGET: Duration = Duration::from_secs(60);

pub fn trials(Trials { runner, keep_code, folder }: Trials) -> Result<()> {
    let cache = Some(trial_cache(keep_code.as_ref(), &folder));
    worker::serve(folder, Options { runner, cache, ..Options::new() });
    Ok(())
}

pub fn delegated_trials() -> Result<()> {
    delegate::serve(Processes::SINGLE.workers(None)?).map_err(Error::refused)
}

pub fn tune(arguments: &Tune) -> Result<()> {
    let Tune { shared, processes, seconds, .. } = arguments;
    let mut options = shared.options()?;
    if let Some(name) = options.ranges.keys().next() {
        return Err(Error::usage(format!("`tune` takes no range; give `{name}` one size")));
    }
    let (db, aim) = (options.db.take().unwrap_or(DEFAULT_DB.into()), aim(&mut options)?);
    let pipeline = session::open(shared, &options)?;
    session::require_all_or_none(&pipeline.source, shared)?;
    options.chosen_runner(&pipeline.target)?;
    arguments.require_writable(&db, &pipeline.source)?;
    let (store, setting) = (Store::create(&db)?, tuning::setting(&pipeline, &options));
    let partition = tuning::partition(&pipeline, &options)?;
    let mut tasks = tasks::tasks(arguments, &aim, (&pipeline, &partition), (&store, &setting))?;
    let target = &pipeline.target;
    if options.is_emulated(target) {
        console::tell("warning: the times are the emulator's, which say nothing of real speed");
    }

    let mut workers = processes.workers(options.runner.as_deref())?;
    workers.delegate = arguments.delegate.clone();
    options.cache = Some(trial_cache(processes.keep_code.as_ref(), workers.folder()));
    let inputs = session::inputs(&pipeline.source, shared.seed)?;
    let arena = Arena {
        pipeline: &pipeline,
        options: &options,
        partition: &partition,
        inputs,
        seconds: *seconds,
    };
    let start = arena.start()?;
    let shares = arena.shares(&start, &tasks);
    tasks.iter_mut().zip(shares).for_each(|(task, share)| task.share = share);
    let is_cold = partition.parts.len() > 1 && start.memory_bytes() as i64 > target.l3_bytes / 2;
    let before = { start }.total();
    workers.limit = processes.timeout.unwrap_or(Duration::from_secs_f64(10.0 + 20.0 * before));

    let tuner = Tuner {
        store: &store,
        workers: &workers,
        timing: Timing { seconds: seconds.as_secs_f64(), rival: None, is_cold },
        budget: arguments.budget.or(arguments.trials.is_none().then_some(DEFAULT_BUDGET)),
        trials: arguments.trials,
        is_interrupted: super::signals::interruption(),
    };
    let Searched { summary, counts, wrong, curve } = search(&tuner, &mut tasks, before, &db)?;
    if !arguments.json {
        console::print(summary)?;
    }
    workers.rest();
    if tasks.iter().all(|task| task.trials == 0) && arguments.trials != Some(0) {
        return Err(Error::refused(
            "no trial was made, so nothing is tuned; give a longer --budget or --timeout",
        ));
    }
    if let Some(path) = &arguments.plot {
        files::write(path, report::plot(&curve, before).as_bytes())?;
    }
    if let Some(path) = &arguments.csv {
        let ideal = ideal_seconds(&tasks[0], &pipeline, &options)?;
        files::write(path, &report::write_csv(&tasks[0].space, &tasks[0].rows, ideal))?;
    }
    let winners =
        (!seconds.is_zero()).then(|| keep_winners(&arena, &tasks, &store, &db)).transpose()?;
    if arguments.json {
        let [start_ms, tuned_ms] = [0, 1].map(|n| winners.as_ref().map(|(_, times)| times[n]));

        console::print_json(&json!({
            "verdicts": counts, "start_ms": start_ms, "tuned_ms": tuned_ms
        }))?;
    } else if let Some((table, _)) = winners {
        console::print(table)?;
    }
    if wrong > 0 {
        let (count, folder) = (counted(wrong, "trial"), faults_folder(&db));
        let message = format!("{count} gave a wrong result; see {}", folder.display());
        return Err(Error::new(ErrorKind::Differs, message));
    }
    Ok(())
}

/// Takes from the options what shapes the search. A file of steps stays, as the start.
fn aim(options: &mut Options) -> Result<Aim> {
    let text = options.schedule.as_ref().map(Steps::text).transpose()?;
    let aim = Aim {
        node: options.node.clone(),
        descriptor: text.filter(|text| !raddle_lang::is_schedule(text)),
    };
    if aim.descriptor.is_some() || options.schedule.is_none() {
        (options.schedule, options.node) = (None, None);
    }
    Ok(aim)
}

struct Searched {
    summary: String,
    /// How many new trials had each verdict.
    counts: BTreeMap<String, usize>,
    wrong: usize,
    /// The program's estimated time after each trial.
    curve: Vec<f64>,
}

fn search(tuner: &Tuner, tasks: &mut [Task], before: f64, db: &Path) -> Result<Searched> {
    let made = |tasks: &[Task]| tasks.iter().map(|task| task.trials).sum::<usize>();
    let (earlier, first) = (made(tasks), Instant::now());
    if earlier > 0 {
        console::tell(format_args!("note: resuming after {}", counted(earlier, "trial")));
    }
    let (mut watch, mut curve) = (Watch::new(db), Vec::new());
    let outcome = tuner.run(tasks, |tasks, n, record| {
        let (subject, is_start) =
            (format!("`{}`", tasks[n].name), record.schedule == tasks[n].start.schedule);
        if is_start && record.verdict != Verdict::Passed {
            let Record { verdict, detail, .. } = record;
            watch.tell(format_args!(
                "warning: {subject} is not tuned, as its start has the verdict {verdict}: {detail}"
            ));
        } else if is_start {
            return;
        }
        watch.note(&subject, record);
        let saved = |task: &Task| {
            let ratio = task.best().filter(|_| task.start.time().is_finite())? / task.start.time();
            Some(task.share * (1.0 - ratio))
        };
        let best = before - tasks.iter().filter_map(saved).sum::<f64>();
        curve.extend((record.verdict != Verdict::Refused).then_some(best));
        let of_time = tuner.budget.map_or(0.0, |budget| first.elapsed().div_duration_f64(budget));
        let of_trials = tuner.trials.map_or(0.0, |most| made(tasks) as f64 / most as f64);
        let (best, before, trials) = (best * 1e3, before * 1e3, counted(made(tasks), "trial"));
        watch.show(
            of_time.max(of_trials),
            format!("{trials}, best {best:.3} ms, start {before:.3} ms"),
        );
    });
    let (tally, wrong) = (watch.tally(), watch.count(Verdict::Wrong));
    let counts = Verdict::ALL.map(|verdict| (verdict.to_string(), watch.count(verdict))).into();
    drop(watch);
    outcome.map_err(|stop| match stop {
        Stop::Failed(error) => error.into(),
        Stop::Missing(detail) => Error::new(ErrorKind::Missing, detail),
    })?;
    let (new, seconds) = (made(tasks) - earlier, first.elapsed().as_secs_f64());
    let (trials, rate) = (counted(new, "trial"), new as f64 / seconds);
    let summary = format!("{trials} in {seconds:.1} s, {rate:.1} a second: {tally}");
    Ok(Searched { summary, counts, wrong, curve })
}

/// Gives a table of them, and the program's milliseconds before and after.
fn keep_winners(
    arena: &Arena,
    tasks: &[Task],
    store: &Store,
    db: &Path,
) -> Result<(String, [f64; 2])> {
    let (standings, [before, after]) = arena.decide(tasks)?;
    let mut rows: Vec<_> = tasks.iter().zip(standings).collect();
    rows.sort_by(|a, b| b.1.before.total_cmp(&a.1.before));
    let mut table = "  start ms   tuned ms    gain  trials  uses  kernel\n".to_owned();
    let gain =
        |before: f64, after: f64| if after > 0.0 { 100.0 * (before / after - 1.0) } else { 0.0 };
    for (task, standing) in rows {
        let mut choices = String::new();
        if standing.winner.verdict == Verdict::Passed {
            store.update(&Record { kept: true, ..standing.winner.clone() })?;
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
        db.display()
    );
    Ok((table, [before, after]))
}

/// The time of the task's points at the machine's peak, each as one multiply-add.
fn ideal_seconds(task: &Task, pipeline: &Pipeline, options: &Options) -> Result<f64> {
    let graph = task.workload.for_planning();
    let stages = graph.live().into_iter().map(|id| &graph[id]).filter(|own| own.stage().is_some());
    let cost =
        stages.map(|own| own.points() as f64 * if own.dtype == DType::F64 { 2.0 } else { 1.0 });
    Ok(2.0 * cost.sum::<f64>() / 1e9 / peak::gflops(&pipeline.target, options)?)
}
