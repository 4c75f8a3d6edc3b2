//! Gives a program the schedules that records have kept.

use raddle_schedule::Schedule;

use crate::Result;
use crate::records::{Record, Setting, Store};
use crate::workload::{Part, Partition, Workload, read_schedule};

pub struct Applied {
    pub schedule: Schedule,
    /// How many parts have a record.
    pub matched: usize,
    /// For each record that was refused, the part's name and why.
    pub refused: Vec<(String, String)>,
}

/// A part that has steps of the `user`'s keeps them, unless the tuner has timed those too.
pub fn apply_records(
    partition: &Partition,
    user: &Schedule,
    store: &Store,
    setting: &Setting,
) -> Result<Applied> {
    let (mut replacements, mut refused, mut matched) = (Vec::new(), Vec::new(), 0);
    for (position, part) in partition.parts.iter().enumerate() {
        let Some(record) = store.kept(&part.workload.hash, setting)? else { continue };
        if part.is_named_by(user) {
            let present = part.schedule.to_string();
            if store.of(&part.workload.hash, setting)?.iter().all(|each| each.schedule != present) {
                continue;
            }
        }
        match steps(part, &record) {
            Ok(schedule) if schedule == part.schedule => matched += 1,
            Ok(schedule) => replacements.push((position, schedule)),
            Err(error) => refused.push((part.name.clone(), error.0)),
        }
    }
    let attempt = |replacements: &[(usize, Schedule)]| {
        let schedule = partition.replaced(replacements)?;
        raddle_schedule::apply(&partition.graph, &schedule).map_err(crate::Error::of)?;
        Ok::<_, crate::Error>(schedule)
    };
    let all = match replacements.is_empty() {
        true => Ok(partition.schedule.clone()),
        false => attempt(&replacements),
    };
    let schedule = all.or_else(|_| {
        replacements.retain(|each| {
            let error = attempt(std::slice::from_ref(each)).err();
            error
                .map(|error| refused.push((partition.parts[each.0].name.clone(), error.0)))
                .is_none()
        });
        attempt(&replacements)
    })?;
    Ok(Applied { schedule, matched: matched + replacements.len(), refused })
}

fn steps(part: &Part, record: &Record) -> Result<Schedule> {
    let stored = Workload::read(&record.program)?;
    if stored.hash != part.workload.hash {
        return Err(crate::Error("its program is not the one that its hash stands for".into()));
    }
    let schedule = read_schedule(&record.schedule)?;
    record.setting.admit(&schedule)?;
    part.workload.adopt(&stored, &schedule)
}
