//! The parts of tuning that compile and run.

pub mod finals;
mod reference;
pub mod worker;

use std::path::Path;

use raddle_ir::Array;
use raddle_runtime::Loaded;
use raddle_tune::Applied;
use raddle_tune::records::{Setting, Store};
use raddle_tune::workload::{Partition, Workload};

use crate::Options;
use crate::error::{Error, Result};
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
    let (store, setting) = (Store::open(db)?, setting(pipeline, options));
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

/// Sets all the inputs or, `again`, those that a run has changed.
fn set_inputs(loaded: &mut dyn Loaded, inputs: &[Array], again: bool) -> Result<()> {
    let all = || (0..inputs.len()).collect();
    let positions = if again { loaded.module().overwritten_inputs() } else { all() };
    positions
        .into_iter()
        .try_for_each(|n| loaded.set_input(n, &inputs[n]))
        .map_err(Error::from_runtime)
}

/// The time of each call of one run.
fn time_calls(loaded: &mut dyn Loaded, inputs: &[Array]) -> Result<Vec<f64>> {
    set_inputs(loaded, inputs, true)?;
    let times = (0..loaded.module().calls.len()).map(|call| loaded.time(Some(call)));
    let seconds = times.map(|time| time.map(|time| time.as_secs_f64()));
    seconds.collect::<std::result::Result<_, _>>().map_err(Error::from_runtime)
}
