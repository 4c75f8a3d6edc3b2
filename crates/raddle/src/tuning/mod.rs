//! The parts of tuning that compile and run.

pub mod finals;
mod reference;
mod trial;
pub mod worker;

use std::path::Path;

use raddle_tune::Applied;
use raddle_tune::records::{Setting, Store};
use raddle_tune::workload::{Partition, Workload};

use crate::Options;
use crate::error::Result;
use crate::pipeline::Pipeline;
use crate::steps::UserSteps;

pub fn setting(pipeline: &Pipeline, options: &Options) -> Setting {
    let threads = if pipeline.target.gpu().is_some() { 1 } else { options.chosen_threads() };
    let threads = threads.try_into().unwrap_or(u16::MAX);
    Setting { target: pipeline.target.name().into(), threads, exact: options.exact }
}

/// The program, as it is scheduled without records.
pub fn partition(pipeline: &Pipeline, options: &Options) -> Result<Partition> {
    let (graph, schedule) = (pipeline.simplify(), pipeline.schedule()?.0);
    let Some(text) = &pipeline.source.stencil else {
        return Ok(Partition::new(&graph, &schedule)?);
    };
    let whole =
        Workload::of_stencil(text, options.entry.as_deref(), pipeline.target.gpu().is_some());
    Ok(Partition::whole(&graph, &schedule, whole?))
}

/// Gives the program the schedules that the database has kept, and notes how many there were.
pub fn apply(pipeline: &mut Pipeline, db: &Path, options: &Options) -> Result<()> {
    let store = options.winners.as_deref().map_or_else(|| Store::open(db), Store::in_memory)?;
    let setting = setting(pipeline, options);
    let partition = partition(pipeline, options)?;
    let Applied { schedule, matched, refused } =
        raddle_tune::apply_records(&partition, &pipeline.source.steps.schedule, &store, &setting)?;
    let (db, notes) = (db.display(), &mut pipeline.source.notes);
    for (name, why) in refused {
        notes.push(format!("{db}: the record for `{name}` is refused, and was not used: {why}"));
    }
    notes.push(format!("{db} matched {matched} of {} kernels ({setting})", partition.parts.len()));
    if schedule != partition.schedule {
        pipeline.source.steps = UserSteps { schedule, text: None };
    }
    Ok(())
}
