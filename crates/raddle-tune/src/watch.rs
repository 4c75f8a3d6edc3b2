//! What the user sees while trials run: progress and faults.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use raddle_driver::files;

use crate::records::{Record, Verdict};
use crate::workload::{Workload, digest};
use crate::{Error, Result};

/// The user's end of a long job.
pub trait Console {
    fn tell(&self, text: &str);
    /// `done` is from 0 to 1.
    fn show(&mut self, done: f64, message: String);
    /// A flag that the user can set from now on, to end the job early.
    fn interruption(&self) -> &'static AtomicBool;
}

pub struct Watch {
    pub console: Box<dyn Console>,
    /// Whether the trials were told to go through C.
    pub uses_cc: bool,
    /// The folder for the reproducers of a database's faults.
    pub faults: PathBuf,
    counts: BTreeMap<Verdict, usize>,
}

impl Watch {
    pub fn new(console: impl Console + 'static, db: &Path) -> Watch {
        let faults = db.with_added_extension("faults");
        Watch { uses_cc: false, console: Box::new(console), faults, counts: BTreeMap::new() }
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.counts.get(&verdict).copied().unwrap_or(0)
    }

    /// Counts a record. A fault of the compiler's is told at once, and gets a reproducer.
    pub(crate) fn note(&mut self, subject: &str, record: &Record) {
        *self.counts.entry(record.verdict).or_default() += 1;
        let headline = match record.verdict {
            Verdict::Wrong => "error: WRONG RESULT",
            Verdict::Crashed => "warning: a crash",
            _ => return,
        };
        let advice = match self.save(record) {
            Ok(command) => format!("Please report it. To see it again:\n  {command}"),
            Err(error) => format!("No reproducer was saved: {error}"),
        };
        let detail = &record.detail;
        self.console.tell(&format!(
            "{headline} in {subject}: {detail}\nThis is a compiler fault. {advice}"
        ));
    }

    /// Writes the reproducer, and gives the command that runs it.
    fn save(&self, Record { program, schedule, setting, .. }: &Record) -> Result<String> {
        let (workload, stem) = (Workload::read(program)?, digest(&format!("{program}{schedule}")));
        let files = workload.reproducer(schedule);
        let names: Vec<_> = files.iter().map(|file| format!("{stem:.12}.{}", file.0)).collect();
        // One that is there has this text, or is what its reader has made of it.
        let mut new = Vec::from_iter(names.iter().zip(&files));
        new.retain(|each| self.faults.join(each.0).symlink_metadata().is_err());
        files::write_together(
            &self.faults,
            new.iter().map(|each| each.0.clone()),
            |n, mut file| file.write_all(new[n].1.1.as_bytes()),
        )?;
        let path = |name: &String| self.faults.join(name).display().to_string();
        let mut words = vec!["raddle".into(), "run".into(), path(&names[0])];
        words.extend(names[1..].iter().flat_map(|name| ["--schedule".into(), path(name)]));
        words.extend(workload.entry().into_iter().flat_map(|name| ["--entry".into(), name]));
        words.extend(["--target".into(), setting.target.clone()]);
        words.extend(["--threads".into(), setting.threads.to_string()]);
        words.extend(self.uses_cc.then(|| "--compiler=cc".into()));
        words.extend(setting.exact.then(|| "--exact".into()));
        let line = shlex::try_join(words.iter().map(String::as_str));
        Ok(line.map_err(|error| Error::refused(error.to_string()))? + " --check=full")
    }

    /// Such as `12 passed, 1 refused, 0 wrong`.
    pub fn tally(&self) -> String {
        let is_told = |verdict: &Verdict| {
            self.count(*verdict) > 0 || matches!(verdict, Verdict::Passed | Verdict::Wrong)
        };
        let told = Verdict::ALL.into_iter().filter(is_told);
        Vec::from_iter(told.map(|verdict| format!("{} {verdict}", self.count(verdict)))).join(", ")
    }
}
