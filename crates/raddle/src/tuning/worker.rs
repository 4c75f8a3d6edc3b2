//! The process in which trials are compiled, checked and timed.

use std::path::PathBuf;
use std::time::Instant;

use raddle_ir::Array;
use raddle_runtime::{Cache, Loaded};
use raddle_tune::records::Verdict;
use raddle_tune::workers::{self, Outcome, Request, Timing, Trial};
use raddle_tune::workload::read_schedule;
use rustc_hash::FxHashMap;

use super::reference::Reference;
use super::{set_inputs, time_calls};
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::{self, phase};
use crate::{Options, check};

/// References are kept for the next round while they take less than this.
const REMEMBERED_BYTES: usize = 256 << 20;
/// A trial that takes longer than so many seconds is not run again only to be checked again.
const LONG_RUN: f64 = 0.05;
/// A trial that stays this many times slower than its rival is timed no further.
const HOPELESS: f64 = 1.3;

struct Worker {
    options: Options,
    folder: PathBuf,
    references: FxHashMap<String, Reference>,
    waiting: Vec<(Trial, Candidate)>,
}

/// `options` give the runner and the cache.
pub fn serve(folder: PathBuf, options: Options) {
    let (references, waiting) = Default::default();
    let mut worker = Worker { options, folder: folder.clone(), references, waiting };
    workers::serve(folder, |request| match pipeline::caught(|| worker.answer(request)) {
        Ok(seconds) => Outcome { seconds, ..Outcome::new(Verdict::Passed, "") },
        Err(error) => {
            let verdict = match error.kind() {
                ErrorKind::Differs => Verdict::Wrong,
                ErrorKind::Internal => Verdict::Crashed,
                _ => Verdict::Refused,
            };
            let is_missing = error.kind() == ErrorKind::Missing;
            Outcome { is_missing, ..Outcome::new(verdict, error) }
        }
    });
}

impl Worker {
    fn answer(&mut self, request: Request) -> Result<Option<f64>> {
        match request {
            Request::Open(text) => {
                self.waiting.clear();
                if !self.references.contains_key(&text) {
                    if self.references.values().map(Reference::bytes).sum::<usize>()
                        > REMEMBERED_BYTES
                    {
                        self.references.clear();
                    }
                    let reference = phase("reference", || Reference::new(&text, &self.folder))?;
                    self.references.insert(text, reference);
                }
                Ok(None)
            }
            Request::Check(trial, timing) => {
                let reference = &self.references[&trial.program];
                let mut candidate = Candidate::compile(&trial, reference, &self.options)?;
                let mut seconds = candidate.run_checked(reference)?;
                // Fresh memory holds zeros, which would hide a sum that is never started.
                if seconds < LONG_RUN || timing.is_none() {
                    seconds = seconds.min(candidate.run_checked(reference)?);
                }
                if timing.is_some_and(|timing| timing.is_promising(seconds)) {
                    self.waiting.push((trial, candidate));
                }
                Ok(Some(seconds))
            }
            Request::Time(trial, timing) => {
                let reference = &self.references[&trial.program];
                let mut candidate = match self.waiting.iter().position(|each| each.0 == trial) {
                    Some(position) => self.waiting.swap_remove(position).1,
                    None => Candidate::compile(&trial, reference, &self.options)?,
                };
                candidate.time(reference, timing).map(Some)
            }
        }
    }
}

struct Candidate {
    loaded: Box<dyn Loaded>,
    /// For each call, whether its time counts.
    is_timed: Vec<bool>,
    /// Results that have passed.
    passed: Vec<Array>,
}

impl Candidate {
    fn compile(trial: &Trial, reference: &Reference, options: &Options) -> Result<Candidate> {
        let (Trial { setting, .. }, graph) = (trial, &reference.graph);
        let mut options = options.clone().target(&setting.target).threads(setting.threads.into());
        let (target, own) = (options.chosen_target()?, read_schedule(&trial.schedule)?);
        options.runner.take_if(|_| target.gpu().is_some());
        setting.admit(&own)?;
        let module =
            pipeline::lower(graph, &own, &target, setting.exact).map_err(Error::refused)?;
        let mut loaded = pipeline::load(&module, &target, &options, &|_, _| {})?;
        set_inputs(&mut *loaded, &reference.inputs, false)?;
        let is_copy = |name: &String| reference.workload.is_border_copy(name);
        let is_timed = module.calls.iter().map(|call| !call.stages.iter().all(is_copy)).collect();
        Ok(Candidate { loaded, is_timed, passed: Vec::new() })
    }

    fn run(&mut self, reference: &Reference) -> Result<f64> {
        // The interpreter met no bad index on these inputs.
        let times =
            time_calls(&mut *self.loaded, &reference.inputs).map_err(|error| {
                match error.kind() {
                    ErrorKind::Input => Error::new(ErrorKind::Differs, error),
                    _ => error,
                }
            })?;
        Ok(times.iter().zip(&self.is_timed).filter(|each| *each.1).map(|each| each.0).sum())
    }

    fn run_checked(&mut self, reference: &Reference) -> Result<f64> {
        let seconds = self.run(reference)?;
        self.check(reference).map(|()| seconds)
    }

    fn check(&mut self, Reference { graph, expected, .. }: &Reference) -> Result<()> {
        let found = (0..expected.len()).map(|n| self.loaded.output(n).map_err(Error::from_runtime));
        let found = found.collect::<Result<Vec<_>>>()?;
        if found != self.passed {
            check::compare(graph, &found, expected).verdict()?;
            self.passed = found;
        }
        Ok(())
    }

    fn time(&mut self, reference: &Reference, timing: Timing) -> Result<f64> {
        if self.passed.is_empty() {
            self.run_checked(reference)?;
        }
        let (first, mut least) = (Instant::now(), f64::INFINITY);
        for runs in 1.. {
            if timing.is_cold {
                self.loaded.evict_weights();
            }
            least = least.min(self.run(reference)?);
            let is_hopeless = timing.rival.is_some_and(|rival| least > HOPELESS * rival);
            let share = first.elapsed().as_secs_f64() / timing.seconds;
            if share >= if is_hopeless { 0.3 } else { 1.0 } && (runs >= 3 || least > LONG_RUN) {
                break;
            }
        }
        self.check(reference).map(|()| least)
    }
}

/// Where trials are compiled: apart from the user's programs, which they would crowd out.
pub fn trial_cache(kept: Option<&PathBuf>, folder: &std::path::Path) -> Cache {
    Cache::for_code(kept.map_or(folder, PathBuf::as_path))
}
