//! Trials run in other processes, so that a crash or a hang costs one trial.
//!
//! All workers compile and check at once. Then one at a time measures, while the others sleep.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_current_process_group, kill_process_group};
use serde::{Deserialize, Serialize};

use crate::records::{Setting, Verdict};

/// The interpreter's share of a trial does not depend on the schedule, and has a limit of its own.
const REFERENCE_LIMIT: Duration = Duration::from_secs(1800);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub program: String,
    pub schedule: String,
    pub setting: Setting,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Makes the inputs, and the reference's results.
    Open(String),
    /// With `true`, it stays loaded until it is timed.
    Check(Trial, bool),
    /// For so many seconds, unless it is far slower than the second number.
    Time(Trial, f64, Option<f64>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    pub verdict: Verdict,
    pub detail: String,
    pub seconds: Option<f64>,
    /// Whether a tool or a device is missing, so that no other trial would do better.
    pub is_missing: bool,
}

impl Outcome {
    pub fn new(verdict: Verdict, detail: impl ToString) -> Outcome {
        Outcome { verdict, detail: detail.to_string(), seconds: None, is_missing: false }
    }
}

struct Worker {
    child: Child,
    replies: Receiver<String>,
    program: String,
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Its group holds the compiler too.
        kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
        self.child.wait().ok();
    }
}

impl Worker {
    fn ask(&mut self, request: &Request, limit: Duration) -> Result<Outcome, Outcome> {
        let line = serde_json::to_string(request).expect("a request is plain data") + "\n";
        self.child.stdin.as_mut().map(|pipe| pipe.write_all(line.as_bytes()));
        match self.replies.recv_timeout(limit) {
            Ok(line) => {
                serde_json::from_str(&line).map_err(|cause| Outcome::new(Verdict::Crashed, cause))
            }
            Err(RecvTimeoutError::Timeout) => {
                Err(Outcome::new(Verdict::TimedOut, format!("it took over {limit:?}")))
            }
            Err(RecvTimeoutError::Disconnected) => {
                let status =
                    self.child.wait().map_or_else(|e| e.to_string(), |status| status.to_string());
                Err(Outcome::new(Verdict::Crashed, format!("its process ended with {status}")))
            }
        }
    }
}

pub struct Workers {
    slots: Vec<Mutex<Option<Worker>>>,
    /// A program that calls [`serve`], and its arguments.
    command: (PathBuf, Vec<String>),
    limit: Duration,
    folder: tempfile::TempDir,
}

impl Workers {
    /// Each process gets `folder` as its last argument, to compile in.
    pub fn new(
        count: usize,
        command: (PathBuf, Vec<String>),
        folder: tempfile::TempDir,
        limit: Duration,
    ) -> Workers {
        Workers { slots: (0..count).map(|_| Mutex::default()).collect(), command, limit, folder }
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    fn start(&self) -> std::io::Result<Worker> {
        let mut command = Command::new(&self.command.0);
        command.args(&self.command.1).arg(self.folder.path()).process_group(0);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (pipe, (sender, replies)) = (child.stdout.take().expect("it is piped"), channel());
        std::thread::spawn(move || {
            BufReader::new(pipe)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Ok(Worker { child, replies, program: String::new() })
    }

    fn ask(&self, slot: usize, trial: &Trial, request: Request) -> Outcome {
        let mut slot = self.slots[slot].lock().expect("no user of a worker panics");
        let mut attempt = || {
            let unstarted = |cause| Outcome {
                is_missing: true,
                ..Outcome::new(
                    Verdict::Crashed,
                    format!("cannot start a process for trials: {cause}"),
                )
            };
            let mut worker = slot.take().map_or_else(|| self.start(), Ok).map_err(unstarted)?;
            if worker.program != trial.program {
                let opened = worker.ask(&Request::Open(trial.program.clone()), REFERENCE_LIMIT)?;
                if opened.verdict != Verdict::Passed {
                    return Err(opened);
                }
                worker.program = trial.program.clone();
            }
            let outcome = worker.ask(&request, self.limit)?;
            // A kernel that was wrong may have written anywhere.
            *slot = matches!(outcome.verdict, Verdict::Passed | Verdict::Refused).then_some(worker);
            Ok(outcome)
        };
        attempt().unwrap_or_else(|failure| failure)
    }

    /// Compiles and checks trials on all workers while `wanted` gives more. `done` is told each
    /// one's position, worker and outcome.
    pub fn check(
        &self,
        trials: &[Trial],
        keep: bool,
        wanted: impl Fn() -> bool + Sync,
        done: impl Fn(usize, usize, Outcome) + Sync,
    ) {
        let queue = Mutex::new(trials.iter().enumerate());
        let next = || queue.lock().ok()?.next().filter(|_| wanted());
        let work = |slot| {
            while let Some((position, trial)) = next() {
                done(position, slot, self.ask(slot, trial, Request::Check(trial.clone(), keep)));
            }
        };
        std::thread::scope(|scope| {
            (0..self.count()).for_each(|slot| _ = scope.spawn(move || work(slot)))
        });
    }

    /// Times a trial, best on the worker that checked it. Any other checks it first.
    pub fn time(&self, slot: usize, trial: &Trial, seconds: f64, rival: Option<f64>) -> Outcome {
        self.ask(slot, trial, Request::Time(trial.clone(), seconds, rival))
    }
}

/// A worker's life. Once the tuner has gone, it removes `folder` and stops, even inside a kernel.
pub fn serve(folder: PathBuf, mut answer: impl FnMut(Request) -> Outcome) {
    let (sender, requests) = channel();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)).ok();
        if folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(FOLDER_PREFIX))
        {
            std::fs::remove_dir_all(folder).ok();
            kill_current_process_group(Signal::KILL).ok();
        }
    });
    for request in requests.iter().map_while(|line| serde_json::from_str(&line).ok()) {
        let reply = serde_json::to_string(&answer(request)).expect("an outcome is plain data");
        writeln!(std::io::stdout(), "{reply}").ok();
    }
}

/// How the name of the workers' folder starts.
pub const FOLDER_PREFIX: &str = "raddle-trials-";
