//! `raddle run`.

use raddle_driver::check::{self, Report};
use raddle_driver::{Result, Source, files, phase};
use raddle_ir::{Array, DType, Graph, Scalar, SizeSource};
use raddle_runtime::npy;

use super::arguments::{Check, Run};
use super::{console, shared};

const VALUES_SHOWN: usize = 6;

pub fn run(arguments: &Run) -> Result<()> {
    let flags = &arguments.shared;
    let mut pipeline = flags.open(flags.options()?)?;
    let notice = prepare(arguments, &pipeline.source)?;
    let mut loaded = shared::load(&pipeline)?;
    let mut inputs = Vec::new();
    if arguments.check.is_some() {
        inputs = pipeline.source.take_values(flags.seed).collect::<Result<_>>()?;
        loaded.set_inputs(&inputs)?;
    } else {
        shared::give_inputs(&mut pipeline.source, &mut *loaded, flags.seed)?;
    }
    notice.map_or(Ok(()), console::print)?;
    let report = phase("run", || {
        let Some(how) = arguments.check else { return Ok(loaded.run().map(|()| None)?) };
        let (schedule, nest, _) = pipeline.generate()?;
        // A first run finds the sizes that depend on data, and may change a field.
        if nest.graph.sizes.iter().any(|size| size.source != SizeSource::Caller) {
            loaded.run().and_then(|()| loaded.set_inputs(&inputs))?;
        }
        let sizes = loaded.sizes().to_vec();
        let check = check::Check {
            imported: &pipeline.source.graph,
            scheduled: &nest.graph,
            slack: raddle_schedule::slack(&pipeline.simplify(), &schedule),
            sizes: &sizes,
            is_whole: matches!(how, Check::Full),
            machine: &pipeline.machine,
        };
        check.run(&inputs, &mut *loaded).map(Some)
    })?;
    present(arguments, &pipeline.source.graph, &loaded.into_outputs()?, report)
}

/// Refuses what would spoil the run, and gives the line about random inputs.
pub fn prepare(Run { shared, output, .. }: &Run, source: &Source) -> Result<Option<String>> {
    let notice = shared.require_all_or_none(source)?;
    if let Some(folder) = output {
        let protected = shared.protected(source);
        for name in files::output_names(&source.graph)? {
            files::require_other(&folder.join(name), &protected)?;
        }
    }
    Ok(notice)
}

/// Prints the outputs and the check's report, and writes the files if the check passed.
pub fn present(run: &Run, graph: &Graph, values: &[Array], report: Option<Report>) -> Result<()> {
    for (output, array) in graph.outputs().iter().zip(values) {
        console::print(format_args!("{}: {}", output.name, summary(array)))?;
    }
    if let Some(report) = report {
        console::print(&report)?;
        report.verdict()?;
    }
    let Some(folder) = &run.output else { return Ok(()) };
    files::write_together(folder, files::output_names(graph)?, |n, file| {
        npy::write(&values[n], file)
    })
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
