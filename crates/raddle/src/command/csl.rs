//! `run`, `build` and `show` for a Cerebras wafer.

use raddle_export::MARK;
use raddle_mesh::Mesh;
use raddle_mesh::csl::Arch;

use super::arguments::{Export, Run, Shared};
use super::{build, console, run, session};
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::phase;
use crate::source::{Origin, Source};
use crate::stencil::Stencil;
use crate::{Options, check, files};

pub fn chosen(shared: &Shared) -> Option<Arch> {
    Arch::of_target(shared.target.as_deref()?)
}

fn open(shared: &Shared, arch: Arch) -> Result<(Source, Mesh)> {
    let options = Options { target: None, ..shared.options()? };
    if !Stencil::is_named(&shared.program) {
        return Err(Error::usage("only a .mlir stencil can become CSL"));
    }
    if options.schedule.is_some() || options.runner.is_some() {
        return Err(Error::usage("CSL takes no --schedule and no --runner"));
    }
    let source = Source::read(Origin::File(&shared.program), &options)?;
    let stencil = Stencil::read(&shared.program, &options)?;
    let mesh = Mesh::new(stencil.sweeps()?, arch).map_err(|error| stencil.refuse(&error))?;
    session::tell_notes(&source);
    Ok((source, mesh))
}

pub fn show(shared: &Shared, arch: Arch) -> Result<()> {
    let files = open(shared, arch)?.1.files(MARK);
    let sources = files.iter().filter(|file| file.0.ends_with(".csl"));
    let texts = sources.map(|(name, text)| text.replacen(&format!("{MARK}."), name, 1));
    console::print(texts.collect::<Vec<_>>().join("\n").trim_end())
}

pub fn build(arguments: &Export, arch: Arch) -> Result<()> {
    if arguments.mpi || arguments.name.is_some() {
        return Err(Error::usage("CSL takes no --mpi and no --name"));
    }
    let (_, mesh) = open(&arguments.shared, arch)?;
    build::write_sources(&arguments.output, &mesh.files(MARK))?;
    console::print(format_args!(
        "{}\nwrote {}; `make` compiles it with Cerebras's cslc, which raddle's output has not met",
        mesh.summary(),
        arguments.output.join("layout.csl").display()
    ))
}

pub fn run(arguments: &Run, arch: Arch) -> Result<()> {
    let Run { shared, output: folder, .. } = arguments;
    let (source, mesh) = open(shared, arch)?;
    if let Some(excess) = mesh.past_the_simulator() {
        let path = shared.program.display();
        return Err(Error::refused(format!("{path}: {excess}; `build` still writes its CSL")));
    }
    session::require_all_or_none(&source, shared)?;
    let names = Vec::from_iter(source.graph.outputs().iter().map(|output| output.name.as_str()));
    if let Some(folder) = folder {
        files::require_room(folder, &names, &shared.precious(&source))?;
    }
    let inputs = session::inputs(&source, shared.seed)?;
    session::random_notice(&source, shared.seed).map_or(Ok(()), console::print)?;
    console::print(mesh.summary())?;
    // The text is raddle's own, so a deadlock in it is raddle's fault.
    let failed = |error| Error::new(ErrorKind::Internal, format!("the simulator stopped: {error}"));
    let simulation = phase("simulate", || mesh.simulate(&inputs)).map_err(failed)?;
    console::print(&simulation)?;
    // What the simulator can run, the interpreter can run whole.
    let report =
        arguments.check.map(|_| check::outputs(&source.graph, &inputs, &simulation.outputs));
    let outputs: Vec<_> = names.into_iter().zip(simulation.outputs).collect();
    run::present(&outputs, report.transpose()?, folder.as_deref())
}
