//! Gives a program the schedules that records have kept.

use std::path::{Path, PathBuf};

use raddle_driver::{Options, Origin, Pipeline, phase};
use raddle_schedule::Schedule;

use crate::records::{ALTERED, Record, Setting, Store, Verdict};
use crate::workload::{Part, Partition, Workload, read_schedule};
use crate::{Error, Result};

/// Reads a program, and applies the records that the options name.
pub fn open(origin: Origin, options: Options) -> Result<Pipeline> {
    let mut pipeline = Pipeline::open(origin, options)?;
    if let Some(path) = pipeline.machine.options.db.clone() {
        phase("records", || Database::read(&path)?.apply(&mut pipeline))?;
    }
    Ok(pipeline)
}

/// The records of a file, as they were when it was read.
pub struct Database {
    path: PathBuf,
    pub records: Vec<Record>,
}

impl Database {
    pub fn read(path: &Path) -> Result<Database> {
        let all = Store::open_damaged(path)?.all()?;
        Ok(Database { path: path.into(), records: all.into_iter().map(|each| each.1).collect() })
    }

    /// Notes in the program's source how many kernels had a record. A kernel that has steps of the
    /// user's keeps them, unless the tuner has timed those too.
    pub fn apply(&self, pipeline: &mut Pipeline) -> Result<()> {
        let (setting, partition) = (Setting::of(&pipeline.machine), Partition::of(pipeline)?);
        let (source, db) = (&mut pipeline.source, self.path.display());
        let mut refuse = |part: &Part, why: Error| {
            let name = &part.name;
            let note = format!("{db}: the record for `{name}` is refused, and was not used: {why}");
            source.notes.push(note);
        };
        let (mut replacements, mut matched) = (Vec::new(), 0);
        for (position, part) in partition.parts.iter().enumerate() {
            let is_own =
                |each: &&Record| each.workload == part.workload.hash && each.setting == setting;
            let (mut own, present) =
                (self.records.iter().filter(is_own), part.schedule.to_string());
            let kept = own.clone().rfind(|each| each.kept && each.verdict == Verdict::Passed);
            if part.is_named_by(&source.steps.schedule) && own.all(|each| each.schedule != present)
            {
                continue;
            }
            match kept.map(|record| steps(part, record)) {
                Some(Ok(schedule)) if schedule == part.schedule => matched += 1,
                Some(Ok(schedule)) => replacements.push((position, schedule)),
                Some(Err(error)) => refuse(part, error),
                None => {}
            }
        }
        if !replacements.is_empty() {
            let schedule = partition.verified(&replacements).or_else(|_| {
                replacements.retain(|each| {
                    let alone = partition.verified(std::slice::from_ref(each));
                    alone.map_err(|error| refuse(&partition.parts[each.0], error)).is_ok()
                });
                partition.verified(&replacements)
            })?;
            if schedule != partition.schedule {
                (source.steps.schedule, source.steps.text) = (schedule, None);
            }
        }
        let (matched, count) = (matched + replacements.len(), partition.parts.len());
        source.notes.push(format!("{db} matched {matched} of {count} kernels ({setting})"));
        Ok(())
    }
}

fn steps(part: &Part, record: &Record) -> Result<Schedule> {
    let stored = Workload::read(&record.program)?;
    if stored.hash != part.workload.hash {
        return Err(Error::refused(ALTERED));
    }
    let schedule = read_schedule(&record.schedule)?;
    record.setting.admit(&schedule)?;
    part.workload.adopt(&stored, &schedule)
}
