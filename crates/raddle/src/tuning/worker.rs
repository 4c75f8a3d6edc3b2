//! The process in which trials are compiled, checked and timed.

use std::path::PathBuf;
use std::time::Instant;

use raddle_ir::Array;
use raddle_toolchain::Cache;
use raddle_tune::records::Verdict;
use raddle_tune::workers::{self, Outcome, Request, Timing, Trial};
use raddle_tune::workload::read_schedule;
use rustc_hash::FxHashMap;

use super::reference::Reference;
use super::trial::Compiled;
use crate::Options;
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::{self, phase};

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
        let (Trial { setting, .. }, graph) = (trial, &reference.graph);
        let mut options = options.clone().target(&setting.target).threads(setting.threads.into());
        let (target, own) = (options.chosen_target()?, read_schedule(&trial.schedule)?);
        options.runner.take_if(|_| target.gpu().is_some());
        setting.admit(&own)?;
        options.exact = setting.exact;
        let compiled = Compiled::new((graph, &own), &reference.inputs, &target, &options)?;
        let is_copy = |name: &String| reference.workload.is_border_copy(name);
        let calls = compiled.loaded.module().calls.iter();
        let is_timed = calls.map(|call| !call.stages.iter().all(is_copy)).collect();
        Ok(Candidate { compiled, is_timed, has_passed: false })
    }

    fn run(&mut self, reference: &Reference) -> Result<f64> {
        // The interpreter met no bad index on these inputs.
        let times =
            self.compiled.time_calls(&reference.inputs).map_err(|error| match error.kind() {
                ErrorKind::Input => Error::new(ErrorKind::Differs, error),
                _ => error,
            })?;
        Ok(times.iter().zip(&self.is_timed).filter(|each| *each.1).map(|each| each.0).sum())
    }

    fn run_checked(&mut self, reference: &mut Reference) -> Result<f64> {
        let seconds = self.run(reference)?;
        self.check(reference).map(|()| seconds)
    }

    fn outputs(&self) -> Result<Vec<Array>> {
        let loaded = &self.compiled.loaded;
        let all = (0..loaded.module().outputs.len()).map(|n| loaded.output(n));
        all.collect::<std::result::Result<_, _>>().map_err(Error::from)
    }

    /// A stencil's grid is too large to interpret. Its first trial is sampled, and another that gives
    /// other bits is checked whole.
    fn check(&mut self, reference: &mut Reference) -> Result<()> {
        let found = self.outputs()?;
        if found != reference.passed && reference.workload.is_stencil() {
            self.compiled.check(
                &reference.graph,
                &reference.inputs,
                !reference.passed.is_empty(),
            )?;
            if found != self.outputs()? {
                return Err(Error::new(
                    ErrorKind::Differs,
                    "results differ from one run to the next",
                ));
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
    Cache::unlimited(kept.map_or(folder, PathBuf::as_path))
}
