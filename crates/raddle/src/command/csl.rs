//! `run`, `build` and `show` for a Cerebras wafer.

use raddle_ir::Array;
use raddle_ir::module::Module;
use raddle_mesh::Mesh;
use raddle_mesh::csl::Arch;
use raddle_runtime::export::MARK;
use raddle_runtime::{self as runtime, Loaded};

use super::arguments::{Export, Run, Shared};
use super::{build, console, run, session};
use crate::check;
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::phase;
use crate::source::Source;
use crate::stencil::Stencil;

pub fn chosen(shared: &Shared) -> Option<Arch> {
    Arch::of_target(shared.target.as_deref()?)
}

fn open(shared: &Shared, arch: Arch) -> Result<(Source, Mesh)> {
    let options = shared.options()?;
    if !Stencil::is_named(&shared.program) {
        return Err(Error::usage("only a .mlir stencil can become CSL"));
    }
    if options.schedule.is_some() || options.runner.is_some() {
        return Err(Error::usage("CSL takes no --schedule and no --runner"));
    }
    let source = Source::read(&shared.program, &options)?;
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
    let mut finished = Finished::default();
    let inputs = session::set_inputs(&source, &mut finished, shared.seed)?;
    session::random_notice(&source, shared.seed).map_or(Ok(()), console::print)?;
    console::print(mesh.summary())?;
    // The text is raddle's own, so a deadlock in it is raddle's fault.
    let failed = |error| Error::new(ErrorKind::Internal, format!("the simulator stopped: {error}"));
    let simulation = phase("simulate", || mesh.simulate(&inputs)).map_err(failed)?;
    console::print(&simulation)?;
    finished.outputs = simulation.outputs;
    // What the simulator can run, the interpreter can run whole.
    let report = arguments.check.map(|_| check::full(&source.graph, &inputs, &mut finished));
    let names = source.graph.outputs().iter().map(|output| output.name.as_str());
    let outputs: Vec<_> = names.zip(finished.outputs).collect();
    run::present(&outputs, report.transpose()?, folder.as_deref())
}

/// The results of a simulation, in the form that a check takes. It has no kernels.
#[derive(Default)]
struct Finished {
    module: Module,
    outputs: Vec<Array>,
}

type Outcome<T> = std::result::Result<T, runtime::Error>;

impl Loaded for Finished {
    fn module(&self) -> &Module {
        &self.module
    }

    fn memory_bytes(&self) -> usize {
        0
    }

    fn set_input(&mut self, _: usize, _: &Array) -> Outcome<()> {
        Ok(())
    }

    fn run(&mut self) -> Outcome<()> {
        Ok(())
    }

    fn run_call(&mut self, _: usize) -> Outcome<()> {
        Ok(())
    }

    fn read_buffer(&self, _: usize) -> Outcome<Option<Array>> {
        Ok(None)
    }

    fn output(&self, position: usize) -> Outcome<Array> {
        Ok(self.outputs[position].clone())
    }
}
