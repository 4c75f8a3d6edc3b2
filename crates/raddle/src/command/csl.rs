//! `run`, `build` and `show` for a Cerebras wafer.

use raddle_driver::{Error, Machine, Options, Origin, Result, Source, check, phase};
use raddle_export::MARK;
use raddle_mesh::Mesh;
use raddle_mesh::csl::Arch;

use super::arguments::{Export, Run};
use super::shared::{Shared, tell_notes};
use super::{build, console, run};

pub fn chosen(shared: &Shared) -> Option<Arch> {
    Arch::of_target(shared.target.as_deref()?)
}

fn open(shared: &Shared, arch: Arch) -> Result<(Source, Mesh)> {
    let options = Options { target: None, ..shared.options()? };
    build::require_grid_program(&shared.program)?;
    if options.schedule.is_some() || options.runner.is_some() || !options.state.is_empty() {
        return Err(Error::usage("CSL takes no --schedule, --runner or --state"));
    }
    let source = Source::read(Origin::File(&shared.program), &Machine::new(options)?)?;
    let mesh = Mesh::new(&raddle_plan::simplify(&source.graph), arch);
    let mesh = mesh.map_err(|error| source.refuse_grid(&shared.program, error))?;
    tell_notes(&source);
    Ok((source, mesh))
}

pub fn show(shared: &Shared, arch: Arch) -> Result<()> {
    let files = open(shared, arch)?.1.csl_files();
    let texts = files.iter().map(|(name, text)| format!("// {name}\n{text}"));
    console::print(texts.collect::<Vec<_>>().join("\n").trim_end())
}

pub fn build(arguments: &Export, arch: Arch) -> Result<()> {
    if arguments.mpi || arguments.name.is_some() {
        return Err(Error::usage("CSL takes no --mpi and no --name"));
    }
    let (source, mesh) = open(&arguments.shared, arch)?;
    build::write_sources(&arguments.output, &mesh.files(MARK, &source.stems()?))?;
    console::print(format_args!(
        "{}\nwrote {}; `make` compiles it with Cerebras's cslc, which raddle's output has not met",
        mesh.summary(),
        arguments.output.join("layout.csl").display()
    ))
}

pub fn run(arguments: &Run, arch: Arch) -> Result<()> {
    let shared = &arguments.shared;
    let (mut source, mesh) = open(shared, arch)?;
    if let Some(excess) = mesh.past_the_simulator() {
        let path = shared.program.display();
        return Err(Error::refused(format!("{path}: {excess}; `build` still writes its CSL")));
    }
    let notice = run::prepare(arguments, &source)?;
    let inputs: Vec<_> = source.take_values(shared.seed).collect::<Result<_>>()?;
    notice.map_or(Ok(()), console::print)?;
    console::print(mesh.summary())?;
    // The text is raddle's own, so a deadlock in it is raddle's fault.
    let failed = |error| Error::internal(format!("the simulator stopped: {error}"));
    let simulation = phase("simulate", || mesh.simulate(&inputs)).map_err(failed)?;
    console::print(&simulation)?;
    // What the simulator can run, the interpreter can run whole.
    let report =
        arguments.check.map(|_| check::outputs(&source.graph, &inputs, &simulation.outputs));
    run::present(arguments, &source.graph, &simulation.outputs, report.transpose()?)
}
