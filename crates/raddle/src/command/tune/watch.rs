//! What the user sees while trials run: progress and faults.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use raddle_tune::records::{Record, Verdict};
use raddle_tune::workload::{Workload, digest};

use super::arguments::faults_folder;
use crate::command::console;
use crate::error::{Error, Result};
use crate::files;

/// Between lines of progress, where stderr is no terminal.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Watch {
    bar: ProgressBar,
    last_line: Instant,
    faults: PathBuf,
    pub counts: BTreeMap<Verdict, usize>,
}

impl Watch {
    pub fn new(db: &Path) -> Watch {
        let style = ProgressStyle::with_template("{bar:20} {elapsed} {wide_msg}");
        let bar = ProgressBar::new(1000).with_style(style.expect("the template is valid"));
        let (bar, faults) = (bar.with_finish(ProgressFinish::AndClear), faults_folder(db));
        Watch { bar, last_line: Instant::now(), faults, counts: BTreeMap::new() }
    }

    /// `done` is from 0 to 1.
    pub fn show(&mut self, done: f64, message: String) {
        if self.bar.is_hidden() && self.last_line.elapsed() >= LINE_INTERVAL {
            console::tell(format_args!("{:3.0}% {message}", 100.0 * done.min(1.0)));
            self.last_line = Instant::now();
        }
        self.bar.set_position((1000.0 * done) as u64);
        self.bar.set_message(message);
    }

    pub fn tell(&self, text: impl std::fmt::Display) {
        self.bar.suspend(|| console::tell(text));
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.counts.get(&verdict).copied().unwrap_or(0)
    }

    /// Counts a record. A fault of the compiler's is told at once, and gets a reproducer.
    pub fn note(&mut self, subject: &str, record: &Record) {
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
        self.tell(format_args!(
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
        words.extend(setting.exact.then(|| "--exact".into()));
        let line = shlex::try_join(words.iter().map(String::as_str)).map_err(Error::refused)?;
        Ok(line + " --check=full")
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
