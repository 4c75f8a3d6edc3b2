//! A module that is ready to run in another process: under an emulator, or on another machine.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::slice;
use std::time::Duration;

use raddle_ir::Array;
use raddle_module::{Call, Module};

use crate::arguments::Arguments;
use crate::build::{LIBRARIES, OPTIMISED, kernel_units, pool_source, with_pool_header};
use crate::executable::row_major;
use crate::placement::place;
use crate::process::{Address, Process, Runner};
use crate::resident::scratch_bytes;
use crate::{Build, Error, Loaded, MAX_THREADS, memory, transient};

pub struct Remote {
    process: RefCell<Process>,
    module: Module,
    /// The number of the module's first kernel among those of the program.
    first_kernel: usize,
    addresses: Vec<Option<Address>>,
    memory_bytes: usize,
    given: Arguments,
    /// Holds the program, unless someone else does.
    _folder: Option<transient::Folder>,
}

/// Where a module's buffers lie.
#[derive(Clone, Copy)]
pub(crate) enum Layout {
    /// As in an [`crate::Executable`].
    Packed,
    /// Each in an allocation of its own, which a sanitizer can guard.
    Apart,
}

/// C that defines the harness's table of kernels.
pub(crate) fn kernel_table(symbols: &[String]) -> String {
    let declare = |name| format!("void {name}(const struct raddle_call *);\n");
    let entries: String = symbols.iter().map(|name| format!("{name}, ")).collect();
    format!(
        "struct raddle_call;\n{}void (*const raddle_kernels[])(const struct raddle_call *) = \
         {{{entries}0}};\n",
        symbols.iter().map(declare).collect::<String>()
    )
}

/// Links the harness with `cached` and `fresh` C files, into a program in `folder`.
pub(crate) fn link(
    build: &Build,
    options: &[&str],
    folder: &Path,
    mut cached: Vec<String>,
    fresh: &[String],
) -> Result<PathBuf, Error> {
    let cache = build.cache.open()?;
    cached.extend([pool_source(), with_pool_header(include_str!("harness.c"))]);
    let mut inputs = build.objects(&cache, options, &cached)?;
    for (n, unit) in fresh.iter().enumerate() {
        inputs.push(build.write(folder, &format!("kernels{n}.c"), unit)?);
    }
    let program = folder.join("program");
    let inputs = inputs.iter().map(AsRef::as_ref).chain(LIBRARIES.map(OsStr::new));
    build.invoke(options, folder, inputs.chain(["-o".as_ref(), program.as_os_str()]))?;
    Ok(program)
}

impl Remote {
    /// Compiles what is not cached, starts the program and has it pack the weights.
    pub fn load(
        module: &Module,
        build: &Build,
        runner: &Runner,
        threads: usize,
    ) -> Result<Remote, Error> {
        if runner.is_local {
            memory::require(place(module).bytes)?;
        }
        let folder = transient::folder(&std::env::temp_dir(), "raddle-")
            .map_err(|cause| build.cache.error(cause))?;
        let (symbols, units) = kernel_units(module);
        let program = link(build, OPTIMISED, folder.path(), units, &[kernel_table(&symbols)])?;
        build.cache.trim();
        let process = Process::start(runner, &program, build.target.name())?;
        let remote = Remote::set_up(process, module, 0, Layout::Packed, threads)?;
        Ok(Remote { _folder: Some(folder), ..remote })
    }

    pub(crate) fn set_up(
        mut process: Process,
        module: &Module,
        first_kernel: usize,
        layout: Layout,
        threads: usize,
    ) -> Result<Remote, Error> {
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::Threads(threads));
        }
        let (placement, scratch) =
            (place(module), scratch_bytes(module.setup.iter().chain(&module.calls)));
        let areas =
            (0..threads).map(|_| process.allocate(scratch)).collect::<Result<Vec<_>, _>>()?;
        process.start_threads(&areas)?;
        let region = match layout {
            Layout::Packed => Some(process.allocate(placement.bytes)?),
            Layout::Apart => None,
        };
        let mut remote = Remote {
            process: process.into(),
            module: module.clone(),
            first_kernel,
            addresses: vec![None; module.buffers.len()],
            memory_bytes: placement.bytes + scratch * threads,
            given: Arguments::new(module),
            _folder: None,
        };
        for (buffer, offset) in placement.offsets.iter().enumerate() {
            if let Some(offset) = offset {
                remote.make_buffer(buffer, region.map(|start| start + offset))?;
            }
        }
        // What only the setup needs has memory of its own, from its first use to its last.
        let uses = module.setup.iter().enumerate();
        let last_use: HashMap<_, _> =
            uses.flat_map(|(n, call)| call.arguments.iter().map(move |&each| (each, n))).collect();
        for (position, call) in module.setup.iter().enumerate() {
            for &buffer in &call.arguments {
                if remote.addresses[buffer].is_none() {
                    remote.make_buffer(buffer, None)?;
                }
            }
            remote.make_calls(slice::from_ref(call))?;
            let is_spent =
                |each: &&usize| placement.offsets[**each].is_none() && last_use[each] == position;
            for &buffer in call.arguments.iter().filter(is_spent) {
                let start = remote.addresses[buffer].take();
                start.map_or(Ok(()), |start| remote.process.get_mut().release(start))?;
            }
        }
        Ok(remote)
    }

    /// Puts a buffer at `start` or else in new memory, with its data if it is a constant.
    fn make_buffer(&mut self, position: usize, start: Option<Address>) -> Result<(), Error> {
        let (process, buffer) = (self.process.get_mut(), &self.module.buffers[position]);
        let start = start.map_or_else(|| process.allocate(buffer.bytes), Ok)?;
        self.addresses[position] = Some(start);
        let Some(constant) = &buffer.constant else { return Ok(()) };
        let unreadable = |cause| Error::Unreadable { tensor: buffer.label.clone(), cause };
        process.write(start, constant.load().map_err(unreadable)?.bytes())
    }

    fn make_calls(&self, calls: &[Call]) -> Result<Duration, Error> {
        let address = |&buffer: &usize| self.addresses[buffer].expect("every argument has memory");
        let request = |call: &Call| {
            (self.first_kernel + call.source, call.arguments.iter().map(address).collect())
        };
        let requests: Vec<_> = calls.iter().map(request).collect();
        let outcome = self.process.borrow_mut().call(&requests, self.given.sizes())?;
        calls
            .iter()
            .take(outcome.made)
            .next_back()
            .map_or(Ok(()), |last| outcome.fault.check(last))?;
        Ok(outcome.time)
    }

    pub(crate) fn finish(self) -> Result<(), Error> {
        self.process.into_inner().finish()
    }
}

impl Loaded for Remote {
    fn module(&self) -> &Module {
        &self.module
    }

    fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    fn set_sizes(&mut self, sizes: &[i64]) -> Result<(), Error> {
        self.given.set_sizes(&self.module, sizes)
    }

    fn set_input(&mut self, position: usize, value: &Array) -> Result<(), Error> {
        self.given.accept(&self.module, position, value)?;
        let start = self.addresses[self.module.inputs[position]].expect("every input is placed");
        self.process.get_mut().write(start, value.bytes())
    }

    fn run(&mut self) -> Result<(), Error> {
        self.time(None).map(drop)
    }

    fn run_call(&mut self, position: usize) -> Result<(), Error> {
        self.time(Some(position)).map(drop)
    }

    fn read_buffer(&self, position: usize) -> Result<Option<Array>, Error> {
        let Some(start) = self.addresses[position] else { return Ok(None) };
        let buffer = self.given.buffer(&self.module, position);
        Ok(Some(row_major(&buffer, &self.process.borrow_mut().read(start, buffer.bytes)?)))
    }

    /// By the other machine's clock, so that the way there does not count.
    fn time(&mut self, call: Option<usize>) -> Result<Duration, Error> {
        self.given.require_inputs(&self.module)?;
        let calls = &self.module.calls;
        self.make_calls(call.map_or(calls, |position| &calls[position..=position]))
    }
}
