//! The CUDA emulator as a device, whose memory is a file.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use raddle_module::Module;
use raddle_toolchain::{Cache, CudaEmulator, Instrumentation};
use tempfile::NamedTempFile;

use super::program::{Device, Program, Step};
use crate::{Error, Loaded, Result, memory};

/// Several modules, built for the emulator together.
pub struct Emulator {
    modules: Vec<Module>,
    program: Arc<CudaEmulator>,
}

impl Emulator {
    pub fn build(
        modules: &[&Module],
        cache: &Cache,
        instrumentation: Instrumentation,
    ) -> Result<Emulator> {
        let program = CudaEmulator::build(modules, cache, instrumentation)?.into();
        Ok(Emulator { modules: modules.iter().copied().cloned().collect(), program })
    }

    /// Gives the module at `position` its memory and its weights.
    pub fn load(&self, position: usize) -> Result<Box<dyn Loaded>> {
        let first: usize = self.modules[..position].iter().map(|each| each.sources.len()).sum();
        let request = |Step { source, launch, pointers, results }: &Step| {
            CudaEmulator::request(first + source, launch, pointers, results)
        };
        Program::start(&self.modules[position], |plan| {
            memory::require(plan.bytes)?;
            let memory = NamedTempFile::new_in(self.program.folder()).map_err(crashed)?;
            memory.as_file().set_len(plan.bytes as u64).map_err(crashed)?;
            let requests = plan.steps.iter().map(request).collect();
            Ok(Emulated { requests, memory, program: self.program.clone() })
        })
    }
}

fn crashed(cause: io::Error) -> Error {
    Error::Crashed(format!("the emulator cannot run: {cause}"))
}

struct Emulated {
    requests: Vec<Vec<u8>>,
    memory: NamedTempFile,
    program: Arc<CudaEmulator>,
}

impl Device for Emulated {
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.memory.as_file().write_all_at(bytes, offset as u64).map_err(crashed)
    }

    fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.len()];
        self.memory.as_file().read_exact_at(&mut bytes, range.start as u64).map_err(crashed)?;
        Ok(bytes)
    }

    fn launch(&mut self, steps: Range<usize>) -> Result<Duration> {
        let outcome = self.program.run(self.memory.path(), &self.requests[steps].concat());
        outcome.map_err(crashed)?.map_err(Error::Crashed)
    }
}
