//! The process in which trials are compiled, checked and timed.

use std::path::PathBuf;
use std::time::Instant;

use raddle_driver::{Machine, Options, caught, phase};
use raddle_toolchain::Cache;
use rustc_hash::FxHashMap;

use crate::records::Verdict;
use crate::reference::Reference;
use crate::trial::Compiled;
use crate::workers::{self, Outcome, Request, Timing, Trial};
use crate::workload::read_schedule;
use crate::{Error, ErrorKind, Result};

/// References are kept for the next round while they take less than this.
const REMEMBERED_BYTES: usize = 256 << 20;
/// A trial that takes longer than so many seconds is not run again only to be checked again.
const LONG_RUN: f64 = 0.05;
/// A trial within this share of its rival's time is timed in full, and one twice as far half as long.
const CLOSE: f64 = 0.01;

struct Worker {
    options: Options,
    folder: PathBuf,
    references: FxHashMap<String, Reference>,
    waiting: Vec<(Trial, Candidate)>,
}

/// What [`workers::Workers`] start.
pub fn serve(runner: Option<String>, code: PathBuf, folder: PathBuf) {
    let options = Options { runner, cache: Some(Cache::unlimited(code)), ..Options::default() };
    let (references, waiting) = Default::default();
    let mut worker = Worker { options, folder: folder.clone(), references, waiting };
    workers::serve(folder, |request| match caught(|| worker.answer(request)) {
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
            Request::Open(text, compiler) => {
                self.options.compiler = compiler;
                self.waiting.clear();
                if !self.references.contains_key(&text) {
                    let bytes: usize = self.references.values().map(Reference::bytes).sum();
                    if bytes > REMEMBERED_BYTES {
                        self.references.clear();
                    }
                    let reference = phase("reference", || Reference::new(&text, &self.folder))?;
                    self.references.insert(text, reference);
                }
                Ok(None)
            }
            Request::Check(trial, timing) => {
                let reference = self.references.get_mut(&trial.program).expect("it was opened");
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
                let reference = self.references.get_mut(&trial.program).expect("it was opened");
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
    compiled: Compiled,
    /// For each call, whether its time counts.
    is_timed: Vec<bool>,
    has_passed: bool,
}

impl Candidate {
    fn compile(trial: &Trial, reference: &Reference, options: &Options) -> Result<Candidate> {
        let (setting, own) = (&trial.setting, read_schedule(&trial.schedule)?);
        setting.admit(&own)?;
        // Records do not name extensions, since their steps are right without them.
        let own_target = Machine::new(options.clone())?.target;
        let machine = Machine::new(Options {
            target: Some(if own_target.family() == setting.target {
                own_target.name().into()
            } else {
                setting.target.clone()
            }),
            threads: Some(setting.threads.into()),
            exact: setting.exact,
            runner: options.runner.clone().filter(|_| !setting.is_gpu()),
            ..options.clone()
        })?;
        let compiled = Compiled::new(&reference.graph, &own, &reference.inputs, machine)?;
        let is_copy = |name: &String| reference.workload.is_border_copy(name);
        let calls = compiled.loaded.module().calls.iter();
        let is_timed = calls.map(|call| !call.stages.iter().all(is_copy)).collect();
        Ok(Candidate { compiled, is_timed, has_passed: false })
    }

    fn run(&mut self, reference: &Reference) -> Result<f64> {
        // The interpreter met no bad index on these inputs.
        let times =
            self.compiled.time_calls(&reference.inputs).map_err(|error| match error.kind() {
                ErrorKind::Input => Error::new(ErrorKind::Differs, error.to_string()),
                _ => error,
            })?;
        Ok(times.iter().zip(&self.is_timed).filter(|each| *each.1).map(|each| each.0).sum())
    }

    fn run_checked(&mut self, reference: &mut Reference) -> Result<f64> {
        let seconds = self.run(reference)?;
        self.check(reference).map(|()| seconds)
    }

    /// A stencil's grid is too large to interpret. Its first trial is sampled, and another that gives
    /// other bits is checked whole.
    fn check(&mut self, reference: &mut Reference) -> Result<()> {
        let found = self.compiled.loaded.outputs()?;
        if found != reference.passed && reference.workload.is_stencil() {
            let is_whole = !reference.passed.is_empty();
            self.compiled.check(&reference.graph, &reference.inputs, is_whole)?;
            if found != self.compiled.loaded.outputs()? {
                let message = "results differ from one run to the next";
                return Err(Error::new(ErrorKind::Differs, message));
            }
        } else if found != reference.passed {
            reference.judge(&found, &self.compiled.slack)?;
        }
        (reference.passed, self.has_passed) = (found, true);
        Ok(())
    }

    fn time(&mut self, reference: &mut Reference, timing: Timing) -> Result<f64> {
        if !self.has_passed {
            self.run_checked(reference)?;
        }
        let (first, mut least) = (Instant::now(), f64::INFINITY);
        for runs in 1.. {
            if timing.is_cold {
                self.compiled.loaded.evict_weights();
            }
            least = least.min(self.run(reference)?);
            let behind = timing.rival.map_or(0.0, |rival| least / rival - 1.0);
            let share = first.elapsed().as_secs_f64() / timing.seconds;
            if share >= CLOSE / behind.max(CLOSE) && (runs >= 3 || least > LONG_RUN) {
                break;
            }
        }
        self.check(reference).map(|()| least)
    }
}
