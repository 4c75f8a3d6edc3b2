//! What `run` and `bench` share: from the command line to a program that has its inputs.

use raddle_ir::Array;
use raddle_runtime::Loaded;
use raddle_schedule::{Nest, Refusal, Schedule};

use super::arguments::Shared;
use super::console;
use crate::Options;
use crate::error::{Error, Result};
use crate::pipeline::{self, Pipeline};
use crate::random::RandomInputs;
use crate::source::{Origin, Source};

/// The program, once the reader's notes are printed.
pub fn open(shared: &Shared, options: &Options) -> Result<Pipeline> {
    let pipeline = Pipeline::open(Origin::File(&shared.program), options)?;
    tell_notes(&pipeline.source);
    Ok(pipeline)
}

pub fn tell_notes(source: &Source) {
    source.notes.iter().for_each(|note| console::tell(format_args!("note: {note}")));
}

pub fn warn(pipeline: &Pipeline) -> impl Fn(&Refusal) {
    |warning| console::tell(pipeline.source.steps.warning(warning))
}

/// The schedule and its nest, once the warnings about them are printed.
pub fn schedule(pipeline: &Pipeline) -> Result<(Schedule, Nest)> {
    let (schedule, nest) = pipeline.schedule()?;
    nest.warnings.iter().for_each(warn(pipeline));
    Ok((schedule, nest))
}

/// The loaded program.
pub fn compile(pipeline: &Pipeline, options: &Options) -> Result<Box<dyn Loaded>> {
    let module = pipeline.module(warn(pipeline))?;
    let mut loaded = console::with_progress(|progress: pipeline::Progress| {
        pipeline::load(&module, &pipeline.target, options, progress)
    })?;
    loaded.set_sizes(&pipeline.source.sizes()?)?;
    Ok(loaded)
}

/// Refuses to mix given inputs with random ones: a misnamed file would go unnoticed.
pub fn require_all_or_none(source: &Source, shared: &Shared) -> Result<()> {
    let (missing, strays) = (source.missing(), &source.given.strays);
    let unused = strays.join(".npy, ");
    let Some(name) = missing.first().filter(|_| shared.gives_inputs()) else {
        if !strays.is_empty() {
            console::tell(format_args!("warning: no input is named like {unused}.npy"));
        }
        return Ok(());
    };
    let stem = source.given.absent.get(*name).map_or(*name, String::as_str);
    let mut message = format!(
        "no value was given for `{}`; put {stem}.npy in the --inputs folder, or add --input \
         {stem}=FILE",
        missing.join("`, `")
    );
    if !strays.is_empty() {
        message += &format!("\nnote: no input is named like {unused}.npy");
    }
    Err(Error::refused(message))
}

/// The value of every input, which is random if it was given none.
pub fn inputs(source: &Source, seed: u64) -> Result<Vec<Array>> {
    let random = RandomInputs::new(&source.graph, seed);
    let value =
        |(id, given): (_, Option<&Array>)| given.cloned().map_or_else(|| random.value(id), Ok);
    source.inputs().map(value).collect()
}

/// Sets every input, and returns the values.
pub fn set_inputs(source: &Source, executable: &mut dyn Loaded, seed: u64) -> Result<Vec<Array>> {
    let values = inputs(source, seed)?;
    for (position, value) in values.iter().enumerate() {
        executable.set_input(position, value)?;
    }
    Ok(values)
}

/// The same, keeping no value: a stencil's fields may fill most of the memory.
pub fn give_inputs(source: &mut Source, executable: &mut dyn Loaded, seed: u64) -> Result<()> {
    let (graph, random) = (&source.graph, RandomInputs::new(&source.graph, seed));
    for (position, &id) in graph.inputs().iter().enumerate() {
        let value =
            source.given.values.remove(&graph[id].label).map_or_else(|| random.value(id), Ok);
        executable.give_input(position, value?)?;
    }
    Ok(())
}

/// The line that says that inputs are random, if any are.
pub fn random_notice(source: &Source, seed: u64) -> Option<String> {
    (!source.missing().is_empty()).then(|| format!("inputs: random (seed {seed})"))
}
