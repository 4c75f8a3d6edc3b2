//! What a trial leaves behind. `docs/tuning.md` defines the format.

mod store;

use raddle_driver::{Machine, counted};
use raddle_schedule::{Action, Schedule, Step};
use raddle_target::Target;
use serde::{Deserialize, Serialize};

pub use store::Store;

use crate::workload::{Workload, digest, read_schedule};
use crate::{Error, Result};

/// The version of the JSON lines.
pub const FORMAT: i64 = 1;
pub(crate) const ALTERED: &str = "its program is not the one that its hash stands for";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    /// The compiler did not accept the schedule.
    Refused,
    TimedOut,
    Crashed,
    Wrong,
}

impl Verdict {
    pub const ALL: [Verdict; 5] =
        [Verdict::Passed, Verdict::Refused, Verdict::TimedOut, Verdict::Crashed, Verdict::Wrong];
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(["passed", "refused", "timed_out", "crashed", "wrong"][*self as usize])
    }
}

/// What must be the same for times to be compared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Setting {
    pub target: String,
    pub threads: u16,
    pub exact: bool,
}

impl Setting {
    pub fn of(machine: &Machine) -> Setting {
        let threads = if machine.is_gpu() { 1 } else { machine.threads };
        let threads = threads.try_into().unwrap_or(u16::MAX);
        Setting { target: machine.target.family().into(), threads, exact: machine.options.exact }
    }

    pub fn is_gpu(&self) -> bool {
        Target::named(&self.target).is_ok_and(|target| target.gpu().is_some())
    }

    /// Refuses the steps that this setting rules out, though they may be legal.
    pub fn admit(&self, schedule: &Schedule) -> Result<()> {
        let is_for_gpus = self.is_gpu();
        let is_barred = |step: &&Step| {
            (self.exact && matches!(step.action, Action::Winograd { .. }))
                || (!is_for_gpus && step.action.is_for_gpus())
        };
        let barred = schedule.steps.iter().find(is_barred);
        barred.map_or(Ok(()), |step| {
            Err(Error::refused(format!("`{step}` is not allowed for {self}")))
        })
    }
}

impl std::fmt::Display for Setting {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let exact = if self.exact { ", exact" } else { "" };
        write!(f, "{}, {}{exact}", self.target, counted(self.threads.into(), "thread"))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: i64,
    /// The structural hash of `program`.
    pub workload: String,
    #[serde(flatten)]
    pub setting: Setting,
    pub verdict: Verdict,
    /// The least time of each time that it was measured.
    pub seconds: Vec<f64>,
    /// Whether it won, and so is what `--db` applies.
    #[serde(default)]
    pub kept: bool,
    /// Why it did not pass.
    #[serde(default)]
    pub detail: String,
    /// The space that it was drawn from, and where. They only guide later searches.
    #[serde(default)]
    pub space: String,
    #[serde(default)]
    pub sample: Vec<i64>,
    pub schedule: String,
    pub program: String,
}

impl Record {
    /// Its least time, or infinity.
    pub fn time(&self) -> f64 {
        let times = self.seconds.iter().filter(|_| self.verdict == Verdict::Passed);
        times.copied().fold(f64::INFINITY, f64::min)
    }

    /// Stored checksums rely on the order and the spelling of these fields.
    fn checksum(&self) -> String {
        let Record { workload, setting, verdict, seconds, kept, detail, space, sample, .. } = self;
        let times = Vec::from_iter(seconds.iter().map(|time| time.to_bits()));
        let what = (workload, &self.program, &self.schedule, space, sample);
        let how = (&setting.target, setting.threads, setting.exact, verdict, times, kept, detail);
        digest(&serde_json::json!([what, how]).to_string())
    }

    pub fn to_json(&self) -> serde_json::Value {
        let mut value = serde_json::to_value(self).expect("a record is plain data");
        value["checksum"] = self.checksum().into();
        value
    }

    /// Reads a record that anyone may have written. A schedule that claims to have passed must
    /// satisfy the verifier.
    pub fn from_json(line: &str) -> Result<Record> {
        let malformed = |cause| Error::refused(format!("this is no record: {cause}"));
        let value: serde_json::Value = serde_json::from_str(line).map_err(malformed)?;
        if let Some(format) = value["format"].as_i64().filter(|&format| format != FORMAT) {
            return Err(Error::refused(format!(
                "its format is {format}, and this raddle reads {FORMAT}; use a newer raddle"
            )));
        }
        let record = Record::deserialize(&value).map_err(malformed)?;
        if value.get("checksum").is_some_and(|stated| *stated != record.checksum()) {
            let cause = "the record is damaged; export it again, or if it was changed on purpose, \
                         remove its `checksum`";
            return Err(Error::refused(cause));
        }
        let workload = Workload::read(&record.program)?;
        if workload.hash != record.workload {
            return Err(Error::refused("`workload` is not the hash of `program`"));
        }
        Target::named(&record.setting.target).map_err(|error| Error::refused(error.to_string()))?;
        let is_passed = record.verdict == Verdict::Passed;
        if record.seconds.iter().any(|&time| time < 0.0) || (is_passed && record.seconds.is_empty())
        {
            return Err(Error::refused("`seconds` must hold times of 0 or more"));
        }
        if record.setting.threads == 0 || (record.kept && !is_passed) {
            return Err(Error::refused("it has no threads, or is kept though it did not pass"));
        }
        let schedule = read_schedule(&record.schedule)?;
        if is_passed {
            record.setting.admit(&schedule)?;
            raddle_schedule::apply(&workload.unbound(), &schedule)?;
        }
        Ok(record)
    }
}
