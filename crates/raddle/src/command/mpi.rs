//! `raddle build --mpi`.

use raddle_driver::{Error, Machine, Origin, Result, Source, Stencil};
use raddle_export::mpi::Distributed;
use raddle_schedule::Schedule;

use super::arguments::Export;
use super::{build, console, shared::tell_notes};

pub fn build(arguments: &Export) -> Result<()> {
    let Export { shared, output: folder, .. } = arguments;
    if !Stencil::is_named(&shared.program) {
        return Err(Error::usage("only a .mlir stencil can be shared between ranks"));
    }
    if shared.gives_inputs() {
        return Err(Error::usage("a program for MPI takes all its inputs when it runs"));
    }
    let machine = Machine::new(shared.options()?)?;
    if machine.is_gpu() {
        return Err(Error::usage("--mpi goes with a processor's target only"));
    }
    let source = Source::read(Origin::File(&shared.program), &machine)?;
    tell_notes(&source);
    let stencil = source.stencil.expect("it is named like one");
    let program = stencil.to(|program| Distributed::new(program.sweeps()?))?;
    let graph = raddle_plan::simplify(program.graph());
    let module = machine.lower(&graph, &Schedule::default(), machine.options.exact)?;
    build::write_sources(folder, &program.sources(&module, &machine.target))?;
    console::print(format_args!(
        "wrote {} for {}; `make` builds it, and `mpirun -n RANKS ./run IN_DIR OUT_DIR` runs it",
        folder.join("run.c").display(),
        machine.target.name()
    ))
}
