//! `raddle build --mpi`.

use raddle_export::mpi::Distributed;
use raddle_schedule::Schedule;

use super::arguments::Export;
use super::{build, console, session};
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline;
use crate::source::{Origin, Source};
use crate::stencil::Stencil;

pub fn build(arguments: &Export) -> Result<()> {
    let Export { shared, output: folder, .. } = arguments;
    if !Stencil::is_named(&shared.program) {
        return Err(Error::usage("only a .mlir stencil can be shared between ranks"));
    }
    if shared.gives_inputs() {
        return Err(Error::usage("a program for MPI takes all its inputs when it runs"));
    }
    let options = shared.options()?;
    let target = options.chosen_target()?;
    if target.gpu().is_some() {
        return Err(Error::usage("--mpi goes with a processor's target only"));
    }
    session::tell_notes(&Source::read(Origin::File(&shared.program), &options)?);
    let stencil = Stencil::read(&shared.program, &options)?;
    let program = Distributed::new(stencil.sweeps()?).map_err(|error| stencil.refuse(&error))?;

    let graph = raddle_plan::simplify(program.graph());
    let module = pipeline::lower(&graph, &Schedule::default(), &target, options.exact)
        .map_err(|refusal| Error::new(ErrorKind::Internal, refusal.to_string()))?;
    build::write_sources(folder, &program.sources(&module, &target))?;
    console::print(format_args!(
        "wrote {} for {}; `make` builds it, and `mpirun -n RANKS ./run IN_DIR OUT_DIR` runs it",
        folder.join("run.c").display(),
        target.name()
    ))
}
