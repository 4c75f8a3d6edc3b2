//! `raddle run`.

use std::path::Path;

use raddle_ir::{Array, DType, Scalar};

use super::arguments::{Check, Run};
use super::{console, csl, session};
use crate::error::{Error, Result};
use crate::pipeline::phase;
use crate::{check, files};

const VALUES_SHOWN: usize = 6;

pub fn run(arguments: &Run) -> Result<()> {
    let Run { shared, output: folder, .. } = arguments;
    if let Some(arch) = csl::chosen(shared) {
        return csl::run(arguments, arch);
    }
    let mut options = shared.options()?;
    let mut pipeline = session::open(shared, &options)?;
    session::require_all_or_none(&pipeline.source, shared)?;
    let outputs = pipeline.source.graph.outputs().to_vec();
    let names = || outputs.iter().map(|output| output.name.as_str());
    if let Some(folder) = folder {
        files::require_room(folder, &Vec::from_iter(names()), &shared.precious(&pipeline.source))?;
    }

    let mut executable = session::compile(&pipeline, &options)?;
    options.inputs.clear();
    let notice = session::random_notice(&pipeline.source, shared.seed);
    let inputs = match arguments.check {
        Some(_) => session::set_inputs(&pipeline.source, &mut *executable, shared.seed)?,
        None => {
            session::give_inputs(&mut pipeline.source, &mut *executable, shared.seed)?;
            Vec::new()
        }
    };
    notice.map_or(Ok(()), console::print)?;
    let report = phase("run", || {
        let Some(how) = arguments.check else {
            return executable.run().map(|()| None).map_err(Error::from);
        };
        let (schedule, nest) = pipeline.schedule()?;
        let check = check::Check {
            imported: &pipeline.source.graph,
            scheduled: &nest.graph,
            slack: raddle_schedule::slack(&pipeline.simplify(), &schedule),
            sizes: &pipeline.source.sizes()?,
            is_whole: matches!(how, Check::Full),
            target: &pipeline.target,
            options: &options,
        };
        check.run(&inputs, &mut *executable).map(Some)
    })?;
    let values = executable.into_outputs()?;
    present(&Vec::from_iter(names().zip(values)), report, folder.as_deref())
}

/// Prints the outputs and the check's report, and writes the files if the check passed.
pub fn present(
    outputs: &[(&str, Array)],
    report: Option<check::Report>,
    folder: Option<&Path>,
) -> Result<()> {
    for (name, array) in outputs {
        console::print(format_args!("{name}: {}", summary(array)))?;
    }
    if let Some(report) = report {
        console::print(&report)?;
        report.verdict()?;
    }
    folder.map_or(Ok(()), |folder| files::write_all(folder, outputs))
}

/// The type and the first values.
fn summary(array: &Array) -> String {
    let show = |value| match (value, array.dtype()) {
        (Scalar::Float(x), _) if x == 0.0 || (1e-3..1e5).contains(&x.abs()) => format!("{x:.5}"),
        (Scalar::Float(x), _) => format!("{x:.4e}"),
        (Scalar::Int(n), DType::Bool) => (n != 0).to_string(),
        (Scalar::Int(n), DType::U64) => (n as u64).to_string(),
        (Scalar::Int(n), _) => n.to_string(),
    };
    let mut shown: Vec<_> = array.values().take(VALUES_SHOWN).map(show).collect();
    shown.extend((array.len() > VALUES_SHOWN).then(|| "...".to_owned()));
    format!("{}{:?} = [{}]", array.dtype(), array.shape(), shown.join(", "))
}
