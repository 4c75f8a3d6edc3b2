//! The CUDA emulator as a device, whose memory is a file.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use raddle_module::Module;
use raddle_module::gpu::{Accesses, Dispatch};
use raddle_toolchain::{Cache, CudaEmulator, Instrumentation};
use tempfile::NamedTempFile;

use super::device::{Batch, Device, Queue, locked};
use super::program::Program;
use crate::{Error, Result, memory};

/// So few that a persistent block takes several tiles of a small program.
const MULTIPROCESSORS: i64 = 3;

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
    pub fn load(&self, position: usize) -> Result<Program> {
        let device = Emulated {
            first: self.modules[..position].iter().map(|each| each.sources.len()).sum(),
            memory: NamedTempFile::new_in(self.program.folder()).map_err(crashed)?,
            program: self.program.clone(),
            end: AtomicU64::default(),
            freed: Mutex::default(),
            accesses: Mutex::default(),
        };
        Program::start(&self.modules[position], Arc::new(device))
    }
}

fn crashed(cause: io::Error) -> Error {
    Error::Crashed(format!("the emulator cannot run: {cause}"))
}

struct Emulated {
    /// The number of the module's first kernel.
    first: usize,
    memory: NamedTempFile,
    program: Arc<CudaEmulator>,
    end: AtomicU64,
    freed: Mutex<Vec<Range<u64>>>,
    accesses: Mutex<Option<Accesses>>,
}

impl Device for Emulated {
    fn multiprocessors(&self) -> i64 {
        MULTIPROCESSORS
    }

    fn allocate(&self, bytes: usize, _: Queue) -> Result<u64> {
        let mut freed = locked(&self.freed);
        if let Some(position) = freed.iter().position(|own| own.end - own.start == bytes as u64) {
            return Ok(freed.swap_remove(position).start);
        }
        memory::require(bytes)?;
        let start = self.end.fetch_add(bytes as u64, Ordering::Relaxed);
        self.memory.as_file().set_len(start + bytes as u64).map(|()| start).map_err(crashed)
    }

    fn free(&self, memory: Range<u64>, _: Option<Queue>) {
        locked(&self.freed).push(memory);
    }

    fn write(&self, to: u64, bytes: &[u8], _: Queue) -> Result<()> {
        self.memory.as_file().write_all_at(bytes, to).map_err(crashed)
    }

    fn read(&self, from: u64, bytes: &mut [u8], _: Queue) -> Result<()> {
        self.memory.as_file().read_exact_at(bytes, from).map_err(crashed)
    }

    fn copy(&self, to: u64, from: u64, bytes: usize, queue: Queue) -> Result<()> {
        let mut moved = vec![0; bytes];
        self.read(from, &mut moved, queue).and_then(|()| self.write(to, &moved, queue))
    }

    fn prepare(self: Arc<Self>, dispatches: Vec<Dispatch>) -> Result<Box<dyn Batch>> {
        let requests =
            dispatches.iter().flat_map(|own| CudaEmulator::request(self.first, own)).collect();
        Ok(Box::new(Requests { device: self, requests }))
    }

    fn timed(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        let start = Instant::now();
        work().map(|()| start.elapsed())
    }

    fn is_emulated(&self) -> bool {
        true
    }

    fn count_accesses(&self) {
        *locked(&self.accesses) = Some(Accesses::default());
    }

    fn take_accesses(&self) -> Option<Accesses> {
        locked(&self.accesses).take()
    }
}

struct Requests {
    device: Arc<Emulated>,
    requests: Vec<u8>,
}

impl Batch for Requests {
    fn launch(&mut self, _: Queue) -> Result<()> {
        let Emulated { program, memory, accesses, .. } = &*self.device;
        if self.requests.is_empty() {
            return Ok(());
        }
        let outcome = program.run(memory.path(), &self.requests, locked(accesses).as_mut());
        outcome.map_err(crashed)?.map_err(Error::Crashed)
    }
}
