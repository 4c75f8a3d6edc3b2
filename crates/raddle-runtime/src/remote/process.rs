//! A running harness.c, and the requests that it takes.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use raddle_toolchain::cleanup::{self, Tracked};
use raddle_toolchain::{Program, Runner};

use crate::pool::Fault;
use crate::{Error, Result};

const GREETING: [u8; 8] = *b"raddle!\n";
const ILLEGAL_INSTRUCTION: i32 = 4;
/// A shell reports a signal as this plus its number.
const SIGNALLED: i32 = 128;
/// Of what a failed process printed, an error repeats this much.
const REPORTED_BYTES: u64 = 16 << 10;

/// In the order of harness.c.
enum Request {
    Allocate,
    Release,
    Write,
    Read,
    StartThreads,
    Call,
    LimitTime,
}

/// An address in the other process.
pub type Address = usize;

pub struct Outcome {
    pub time: Duration,
    /// How many calls were made. Only the last can have a fault.
    pub made: usize,
    pub fault: Fault,
}

pub struct Process {
    child: Tracked<Child>,
    /// Closing it ends the process.
    requests: Option<BufWriter<ChildStdin>>,
    answers: ChildStdout,
    complaints: File,
    runner: Runner,
    target: &'static str,
    has_greeted: bool,
}

impl Process {
    pub fn start(runner: &Runner, program: &Program, target: &'static str) -> Result<Process> {
        let mut words = runner.words.iter().map(AsRef::as_ref).chain([program.path.as_os_str()]);
        let mut command = Command::new(words.next().expect("the program is a word"));
        command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.env("ASAN_OPTIONS", "detect_leaks=0");
        command.env("TSAN_OPTIONS", "halt_on_error=1 atexit_sleep_ms=0");
        tracing::debug!(?command, "starting the program");
        let mut spawn = || {
            let complaints = tempfile::tempfile_in(program.folder.path())?;
            // A runner such as `ssh` may ask for a password.
            let child = cleanup::spawn(command.stderr(complaints.try_clone()?), false)?;
            io::Result::Ok((child, complaints))
        };
        let (mut child, complaints) = spawn().map_err(|cause| runner.failure(cause))?;
        let mut process = Process {
            requests: child.stdin.take().map(BufWriter::new),
            answers: child.stdout.take().expect("it is piped"),
            child,
            complaints,
            runner: runner.clone(),
            target,
            has_greeted: false,
        };
        let mut greeting = [0; GREETING.len()];
        process.receive(&mut greeting)?;
        if greeting != GREETING {
            process.child.kill().ok();
            return Err(runner.failure("it must leave its standard output to the program").into());
        }
        process.has_greeted = true;
        Ok(process)
    }

    /// Memory that is aligned for any buffer.
    pub fn allocate(&mut self, bytes: usize) -> Result<Address> {
        self.send(&[Request::Allocate as usize, bytes], &[])?;
        Some(self.number()? as Address).filter(|&start| start != 0).ok_or(Error::OutOfMemory(bytes))
    }

    pub fn release(&mut self, start: Address) -> Result<()> {
        self.send(&[Request::Release as usize, start], &[])
    }

    pub fn write(&mut self, start: Address, data: &[u8]) -> Result<()> {
        self.send(&[Request::Write as usize, start, data.len()], data)
    }

    pub fn read(&mut self, start: Address, bytes: usize) -> Result<Vec<u8>> {
        self.send(&[Request::Read as usize, start, bytes], &[])?;
        let mut data = vec![0; bytes];
        self.receive(&mut data).map(|()| data)
    }

    /// One thread for each scratch area.
    pub fn start_threads(&mut self, scratch: &[Address]) -> Result<()> {
        self.send(&[&[Request::StartThreads as usize, scratch.len()], scratch].concat(), &[])?;
        (self.number()? != 0).then_some(()).ok_or(Error::Threads(scratch.len()))
    }

    /// Calls each kernel on its buffers, until one has a fault.
    pub fn call(&mut self, calls: &[(usize, Vec<Address>)], sizes: &[i64]) -> Result<Outcome> {
        let (mut buffers, mut table) = (Vec::new(), Vec::new());
        for (kernel, arguments) in calls {
            table.extend([*kernel, buffers.len()]);
            buffers.extend(arguments);
        }
        let mut request = vec![Request::Call as usize];
        for list in [sizes.iter().map(|&size| size as usize).collect(), buffers, table] {
            request.extend([list.len()].into_iter().chain(list));
        }
        self.send(&request, &[])?;
        Ok(Outcome {
            time: Duration::from_nanos(self.number()? as u64),
            made: self.number()? as usize,
            fault: Fault { check: self.number()?, value: self.number()? },
        })
    }

    /// The process dies once this time is over.
    pub fn limit_time(&mut self, time: Duration) -> Result<()> {
        self.send(&[Request::LimitTime as usize, time.as_secs() as usize], &[])
    }

    /// Ends the process, and reports what a sanitizer finds only then.
    pub fn finish(mut self) -> Result<()> {
        self.requests = None;
        let is_well = self.child.wait().is_ok_and(|status| status.success());
        if is_well { Ok(()) } else { Err(self.failure()) }
    }

    fn send(&mut self, numbers: &[usize], data: &[u8]) -> Result<()> {
        let header: Vec<_> = numbers.iter().flat_map(|&n| (n as u64).to_le_bytes()).collect();
        let write = |to: &mut BufWriter<_>| to.write_all(&header).and_then(|()| to.write_all(data));
        self.requests.as_mut().map(write).and_then(Result::ok).ok_or_else(|| self.failure())
    }

    fn receive(&mut self, data: &mut [u8]) -> Result<()> {
        let is_sent = self.requests.as_mut().is_some_and(|requests| requests.flush().is_ok());
        if is_sent && self.answers.read_exact(data).is_ok() { Ok(()) } else { Err(self.failure()) }
    }

    fn number(&mut self) -> Result<i64> {
        let mut bytes = [0; 8];
        self.receive(&mut bytes).map(|()| i64::from_le_bytes(bytes))
    }

    /// Why the process stopped answering.
    fn failure(&mut self) -> Error {
        self.requests = None;
        let status = match self.child.wait() {
            Ok(status) => status,
            Err(cause) => return Error::Crashed(cause.to_string()),
        };
        let relayed = status.code().map(|code| code - SIGNALLED).filter(|n| (1..32).contains(n));
        let (signal, has_runner) = (status.signal().or(relayed), !self.runner.words.is_empty());
        if signal == Some(ILLEGAL_INSTRUCTION) && has_runner {
            let command = self.runner.words.join(" ");
            return Error::IllegalInstruction { command, target: self.target };
        }
        let (mut file, mut said) = (&self.complaints, Vec::new());
        file.rewind().and_then(|()| file.take(REPORTED_BYTES).read_to_end(&mut said)).ok();
        let report = format!("{status}\n{}", String::from_utf8_lossy(&said));
        // With no signal, a user's runner has more likely lost its connection.
        let is_lost = signal.is_none() && has_runner && !self.runner.is_local;
        let is_crash = self.has_greeted && !is_lost;
        if is_crash { Error::Crashed(report) } else { self.runner.failure(report).into() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Not killed, so that a runner can tidy up after the program.
        self.requests = None;
        self.child.wait().ok();
    }
}
