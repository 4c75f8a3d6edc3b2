//! Runs modules in a process of their own, where sanitizers can watch and a crash harms nobody.

use std::collections::BTreeMap;
use std::time::Duration;

use raddle_ir::Array;
use raddle_module::Module;
use raddle_toolchain::{Build, Instrumentation, Program, Runner};

use super::loaded::{Layout, Remote, harness, kernel_table};
use super::process::Process;
use crate::{Error, Loaded, Result};

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// One program that holds the kernels of several modules, so that they share a compiler run.
pub struct Isolated<'a> {
    modules: Vec<&'a Module>,
    program: Program,
    runner: Runner,
    target: &'static str,
}

impl<'a> Isolated<'a> {
    /// A foreign target's program runs under its emulator.
    pub fn build(
        modules: &[&'a Module],
        build: &Build,
        instrumentation: Instrumentation,
    ) -> Result<Isolated<'a>> {
        let target = build.target.name();
        let direct = build.target.runs_here().then(Runner::default);
        let runner =
            Runner::emulator(build.target)?.or(direct).ok_or(Error::WrongProcessor(target))?;
        let program = build.program(instrumentation, &harness(), &units(modules))?;
        Ok(Isolated { modules: modules.to_vec(), program, runner, target })
    }

    /// The outputs of the module at `position`. Every buffer is a separate allocation.
    pub fn run(&self, position: usize, inputs: &[Array], threads: usize) -> Result<Vec<Array>> {
        self.run_sized(position, &self.modules[position].sizes.typical(), inputs, threads)
    }

    /// As [`Isolated::run`], with these dynamic sizes.
    pub fn run_sized(
        &self,
        position: usize,
        sizes: &[i64],
        inputs: &[Array],
        threads: usize,
    ) -> Result<Vec<Array>> {
        let module = self.modules[position];
        let first_kernel = self.modules[..position].iter().map(|each| each.sources.len()).sum();
        let mut process = Process::start(&self.runner, &self.program, self.target)?;
        process.limit_time(TIME_LIMIT)?;
        let mut remote = Remote::set_up(process, module, first_kernel, Layout::Apart, threads)?;
        remote.set_sizes(sizes)?;
        remote.set_inputs(inputs)?;
        remote.run()?;
        let outputs = remote.outputs()?;
        remote.finish().map(|()| outputs)
    }
}

/// One C file for each distinct prelude. The last also has the table of all the kernels.
fn units(modules: &[&Module]) -> Vec<String> {
    let mut by_prelude = BTreeMap::<&str, String>::new();
    let mut symbols = Vec::new();
    for module in modules {
        let unit =
            by_prelude.entry(&module.prelude).or_insert_with(|| module.prelude.clone() + "\n");
        for source in &module.sources {
            let symbol = format!("kernel_{}", symbols.len());
            *unit += &source.named(&symbol);
            symbols.push(symbol);
        }
    }
    let mut units: Vec<_> = by_prelude.into_values().collect();
    let last = units.pop().unwrap_or_default() + &kernel_table(&symbols);
    units.push(last);
    units
}
