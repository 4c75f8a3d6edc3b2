//! Trials run in other processes, so that a crash or a hang costs one trial.
//!
//! All workers compile and check at once. Then one at a time measures, while the others sleep.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgrp};
use raddle_driver::Compiler;
use raddle_toolchain::Cache;
use raddle_toolchain::cleanup::{self, Tracked};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::records::{Record, Setting, Verdict};

/// The interpreter's share of a trial does not depend on the schedule, and has a limit of its own.
const REFERENCE_LIMIT: Duration = Duration::from_secs(1800);
const DEFAULT_LIMIT: Duration = Duration::from_secs(60);
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
const FOLDER_PREFIX: &str = "raddle-trials-";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub program: String,
    pub schedule: String,
    pub setting: Setting,
}

impl From<&Record> for Trial {
    fn from(record: &Record) -> Trial {
        let Record { program, schedule, setting, .. } = record.clone();
        Trial { program, schedule, setting }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Timing {
    pub seconds: f64,
    /// The time to beat. A trial that is far slower is cut short.
    pub rival: Option<f64>,
    /// Whether the weights come from memory, as those of a large model do.
    pub is_cold: bool,
}

impl Timing {
    /// Whether a run of this length, made while others compiled, calls for proper timing.
    pub fn is_promising(&self, first: f64) -> bool {
        self.seconds > 0.0 && self.rival.is_none_or(|rival| first < 4.0 * rival + 0.01)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Makes the inputs, and the reference's results. Trials are then compiled so.
    Open(String, Option<Compiler>),
    /// A trial that is promising stays loaded until it is timed.
    Check(Trial, Option<Timing>),
    Time(Trial, Timing),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    pub verdict: Verdict,
    pub detail: String,
    pub seconds: Option<f64>,
    /// Whether a tool or a device is missing, so that no other trial would do better.
    pub is_missing: bool,
    /// Whether a check went on to time the trial.
    pub is_timed: bool,
}

impl Outcome {
    pub fn new(verdict: Verdict, detail: impl ToString) -> Outcome {
        let detail = detail.to_string();
        Outcome { verdict, detail, seconds: None, is_missing: false, is_timed: false }
    }

    pub(crate) fn missing(detail: String) -> Outcome {
        Outcome { is_missing: true, ..Outcome::new(Verdict::Crashed, detail) }
    }

    /// Whether the trial, which has been checked, is still to be timed.
    pub(crate) fn deserves(&self, timing: &Timing) -> bool {
        !self.is_timed && self.seconds.is_some_and(|first| timing.is_promising(first))
    }
}

/// A trial for [another machine](crate::delegate).
#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub version: String,
    pub trial: Trial,
    pub timing: Option<Timing>,
    pub limit: Duration,
    pub compiler: Option<Compiler>,
}

fn send(socket: &Path, job: &Job) -> Outcome {
    let exchange = || -> std::io::Result<Outcome> {
        let (mut stream, mut reply) = (UnixStream::connect(socket)?, String::new());
        stream.write_all((serde_json::to_string(job)? + "\n").as_bytes())?;
        BufReader::new(stream).read_line(&mut reply)?;
        Ok(serde_json::from_str(&reply)?)
    };
    exchange().unwrap_or_else(|cause| Outcome::missing(format!("the executor failed: {cause}")))
}

struct Worker {
    child: Tracked<Child>,
    replies: Receiver<String>,
    program: String,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.end().ok();
    }
}

impl Worker {
    /// Its group holds the compiler too. It is reaped last, so that the group's number stays its own.
    fn end(&mut self) -> std::io::Result<ExitStatus> {
        killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL).ok();
        self.child.wait()
    }

    fn ask(&mut self, request: &Request, limit: Duration) -> Result<Outcome, Outcome> {
        let line = serde_json::to_string(request).expect("a request is plain data") + "\n";
        self.child.stdin.as_mut().map(|pipe| pipe.write_all(line.as_bytes()));
        match self.replies.recv_timeout(limit) {
            Ok(line) => {
                serde_json::from_str(&line).map_err(|cause| Outcome::new(Verdict::Crashed, cause))
            }
            Err(RecvTimeoutError::Timeout) => {
                Err(Outcome::new(Verdict::TimedOut, format!("it took over {limit:.1?}")))
            }
            Err(RecvTimeoutError::Disconnected) => {
                let status = self.end().map_or_else(|e| e.to_string(), |s| s.to_string());
                Err(Outcome::new(Verdict::Crashed, format!("its process ended with {status}")))
            }
        }
    }
}

pub struct Workers {
    slots: Vec<Mutex<Option<Worker>>>,
    command: Vec<OsString>,
    /// The socket of a program that has the trials run [elsewhere](crate::delegate).
    pub delegate: Option<PathBuf>,
    /// For compiling and checking one trial, or for timing it, if that is not the usual time.
    pub limit: Option<Duration>,
    pub compiler: Option<Compiler>,
    /// Where trials are compiled: apart from the user's programs, which they would crowd out.
    pub(crate) code: PathBuf,
    folder: cleanup::Folder,
}

impl Workers {
    /// `command` must lead to [`crate::worker::serve`], once the folder for code and the workers'
    /// own are added to it. Code is kept only if it has a folder.
    pub fn new(count: usize, command: Vec<OsString>, code: Option<&Path>) -> Result<Workers> {
        let cache = Cache::find()?;
        code.map(Cache::at).iter().chain([&cache]).try_for_each(Cache::prepare)?;
        let folder =
            cleanup::folder(cache.folder(), FOLDER_PREFIX).map_err(|cause| cache.error(cause))?;
        let slots = (0..count).map(|_| Mutex::default()).collect();
        let code = code.unwrap_or(folder.path()).into();
        Ok(Workers { slots, command, delegate: None, limit: None, compiler: None, code, folder })
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    /// Frees the workers' memory. They start again when they are needed.
    pub fn rest(&mut self) {
        self.slots.fill_with(Mutex::default);
    }

    fn start(&self) -> std::io::Result<Worker> {
        let mut command = Command::new(&self.command[0]);
        let folder = self.folder.path();
        command.args(&self.command[1..]).args([&self.code, folder]).env("TMPDIR", folder);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = cleanup::spawn(&mut command, true)?;
        let (pipe, (sender, replies)) = (child.stdout.take().expect("it is piped"), channel());
        std::thread::spawn(move || {
            BufReader::new(pipe).lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        Ok(Worker { child, replies, program: String::new() })
    }

    fn ask(&self, slot: usize, trial: &Trial, request: Request, limit: Duration) -> Outcome {
        let mut slot = self.slots[slot].lock().expect("no user of a worker panics");
        let unstarted =
            |cause| Outcome::missing(format!("cannot start a process for trials: {cause}"));
        let mut attempt = || {
            let mut worker = slot.take().map_or_else(|| self.start(), Ok).map_err(unstarted)?;
            if worker.program != trial.program {
                let open = Request::Open(trial.program.clone(), self.compiler);
                let opened = worker.ask(&open, REFERENCE_LIMIT)?;
                if opened.verdict != Verdict::Passed {
                    return Err(opened);
                }
                worker.program = trial.program.clone();
            }
            let outcome = worker.ask(&request, limit)?;
            // A kernel that was wrong may have written anywhere.
            *slot = matches!(outcome.verdict, Verdict::Passed | Verdict::Refused).then_some(worker);
            Ok(outcome)
        };
        attempt().unwrap_or_else(|failure| failure)
    }

    pub(crate) fn check_one(&self, slot: usize, trial: &Trial, timing: Option<Timing>) -> Outcome {
        let (version, limit) = (VERSION.to_owned(), self.limit.unwrap_or(DEFAULT_LIMIT));
        match &self.delegate {
            Some(socket) => send(
                socket,
                &Job { version, trial: trial.clone(), timing, limit, compiler: self.compiler },
            ),
            None => self.ask(slot, trial, Request::Check(trial.clone(), timing), limit),
        }
    }

    /// Compiles and checks trials in order, on all workers, while more are `wanted`. `done` is told
    /// each one's position, worker and outcome, and stops the work by failing.
    pub fn check(
        &self,
        trials: &[Trial],
        timing: Option<Timing>,
        wanted: impl Fn() -> bool + Sync,
        mut done: impl FnMut(usize, usize, Outcome) -> Result<()>,
    ) -> Result<()> {
        let queue = Mutex::new(trials.iter().enumerate());
        let next = || queue.lock().ok()?.next().filter(|_| wanted());
        std::thread::scope(|scope| {
            let (sender, outcomes) = channel();
            for (slot, sender) in std::iter::repeat_n(sender, self.count()).enumerate() {
                let check = move |(position, trial): (usize, &Trial)| {
                    sender.send((position, slot, self.check_one(slot, trial, timing))).ok()
                };
                scope.spawn(move || std::iter::from_fn(next).try_for_each(check));
            }
            outcomes.into_iter().try_for_each(|(position, slot, got)| done(position, slot, got))
        })
    }

    /// Times a trial, best on the worker that checked it. Any other checks it first.
    pub fn time(&self, slot: usize, trial: &Trial, timing: Timing) -> Outcome {
        let limit = self
            .limit
            .unwrap_or(DEFAULT_LIMIT)
            .saturating_add(Duration::from_secs_f64(timing.seconds));
        self.ask(slot, trial, Request::Time(trial.clone(), timing), limit)
    }
}

/// A worker's life. Once the tuner has gone, it removes `folder` and stops, even inside a kernel.
pub(crate) fn serve(folder: PathBuf, mut answer: impl FnMut(Request) -> Outcome) {
    let (sender, requests) = channel();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)).ok();
        if folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(FOLDER_PREFIX))
        {
            std::fs::remove_dir_all(folder).ok();
            killpg(getpgrp(), Signal::SIGKILL).ok();
        }
    });
    for request in requests.iter().map_while(|line| serde_json::from_str(&line).ok()) {
        let reply = serde_json::to_string(&answer(request)).expect("an outcome is plain data");
        writeln!(std::io::stdout(), "{reply}").ok();
    }
}
