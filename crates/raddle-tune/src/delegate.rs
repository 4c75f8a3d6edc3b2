//! Trials that another program carries to other machines.
//!
//! The tuner connects to that program's socket once for each trial, writes a [`Job`] as one line,
//! and reads an [`Outcome`] as another. The carrier hands the line to a process in [`serve`].

use std::fs::File;
use std::io::{self, Write};

use crate::workers::{Job, Outcome, VERSION, Workers};

/// Answers each line of the standard input, until it ends.
pub fn serve(mut workers: Workers) -> io::Result<()> {
    let name = format!("raddle-timing-{}.lock", nix::unistd::getuid());
    let machine =
        File::options().create(true).append(true).open(std::env::temp_dir().join(name))?;
    for line in io::stdin().lines() {
        let outcome = match serde_json::from_str::<Job>(&line?) {
            Ok(job) if job.version == VERSION => carry_out(&job, &mut workers, &machine)?,
            _ => Outcome::missing(format!(
                "a machine of the executor has raddle {VERSION}; install the tuner's version there"
            )),
        };
        writeln!(io::stdout(), "{}", serde_json::to_string(&outcome)?)?;
    }
    Ok(())
}

/// A machine's processes check together, and each times alone.
fn carry_out(job: &Job, workers: &mut Workers, machine: &File) -> io::Result<Outcome> {
    (workers.limit, workers.compiler) = (Some(job.limit), job.compiler);
    machine.lock_shared()?;
    let mut outcome = workers.check_one(0, &job.trial, job.timing);
    machine.unlock()?;
    if let Some(timing) = job.timing.filter(|timing| outcome.deserves(timing)) {
        machine.lock()?;
        outcome = Outcome { is_timed: true, ..workers.time(0, &job.trial, timing) };
        machine.unlock()?;
    }
    Ok(outcome)
}
