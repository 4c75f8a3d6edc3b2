//! Runs modules in a process of their own, where sanitizers can watch and a crash harms nobody.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::process::{Command, Output};

use raddle_ir::Array;
use raddle_ir::module::Module;
use tempfile::TempDir;

use crate::build::{LIBRARIES, named_kernel, pool_source, with_pool_header};
use crate::error::check_input;
use crate::executable::{row_major, scratch_bytes};
use crate::library::Fault;
use crate::{Build, Error, MAX_THREADS};

/// How a standalone program is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instrumentation {
    /// Without optimisation, which compiles fastest.
    Unoptimised,
    /// As an [`crate::Executable`] is.
    Optimised,
    AddressSanitizer,
    ThreadSanitizer,
}

impl Instrumentation {
    fn options(self) -> &'static [&'static str] {
        match self {
            Instrumentation::Unoptimised => &["-O0"],
            Instrumentation::Optimised => &["-O2"],
            Instrumentation::AddressSanitizer => &["-O0", "-fsanitize=address"],
            Instrumentation::ThreadSanitizer => &["-O0", "-fsanitize=thread"],
        }
    }
}

/// One program that holds the kernels of several modules, so that they share a compiler run.
pub struct Standalone<'a> {
    modules: Vec<&'a Module>,
    folder: TempDir,
}

impl<'a> Standalone<'a> {
    pub fn build(
        modules: &[&'a Module],
        build: &Build,
        instrumentation: Instrumentation,
    ) -> Result<Standalone<'a>, Error> {
        build.require_runnable()?;
        let options = instrumentation.options();
        let cache = build.cache.open()?;
        let support = [pool_source(), with_pool_header(include_str!("harness.c"))];
        let mut inputs = build.objects(&cache, options, &support)?;
        let folder = tempfile::tempdir().map_err(|cause| build.cache.error(cause))?;
        for (n, unit) in units(modules).iter().enumerate() {
            inputs.push(build.write(folder.path(), &format!("kernels{n}.c"), unit)?);
        }
        let program = folder.path().join("program");
        let inputs = inputs.iter().map(AsRef::as_ref).chain(LIBRARIES.map(OsStr::new));
        build.invoke(options, folder.path(), inputs.chain(["-o".as_ref(), program.as_os_str()]))?;
        Ok(Standalone { modules: modules.to_vec(), folder })
    }

    /// The outputs of the module at `position`. Every buffer is a separate allocation.
    pub fn run(
        &self,
        position: usize,
        inputs: &[Array],
        threads: usize,
    ) -> Result<Vec<Array>, Error> {
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::Threads(threads));
        }
        let module = self.modules[position];
        let first_kernel = self.modules[..position].iter().map(|each| each.sources.len()).sum();
        let request = request(module, first_kernel, inputs, threads)?;
        let output = self.execute(&request).map_err(|cause| Error::Crashed(cause.to_string()))?;
        if !output.status.success() {
            let report = String::from_utf8_lossy(&output.stderr);
            return Err(Error::Crashed(format!("{}\n{report}", output.status)));
        }
        let (header, mut rest) = output.stdout.split_at(24);
        let [made, check, value] = [0, 1, 2].map(|n| i64::from_ne_bytes(header.as_chunks().0[n]));
        if let Some(last) = module.setup.iter().chain(&module.calls).take(made as usize).last() {
            Fault { check, value }.check(last)?;
        }
        let outputs = module.outputs.iter().map(|&buffer| {
            let stored;
            (stored, rest) = rest.split_at(module.buffers[buffer].bytes);
            row_major(&module.buffers[buffer], stored)
        });
        Ok(outputs.collect())
    }

    fn execute(&self, request: &[u8]) -> io::Result<Output> {
        let mut input: File = tempfile::tempfile_in(self.folder.path())?;
        input.write_all(request)?;
        input.rewind()?;
        let mut command = Command::new(self.folder.path().join("program"));
        command.env("ASAN_OPTIONS", "detect_leaks=0");
        command.env("TSAN_OPTIONS", "halt_on_error=1 atexit_sleep_ms=0").stdin(input).output()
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
            *unit += &named_kernel(&symbol, &source.text);
            symbols.push(symbol);
        }
    }
    let mut units: Vec<_> = by_prelude.into_values().collect();
    let mut last = units.pop().unwrap_or_default() + "struct raddle_call;\n";
    last.extend(symbols.iter().map(|name| format!("void {name}(const struct raddle_call *);\n")));
    symbols.push("0".to_owned());
    let table = symbols.join(", ");
    last += &format!("void (*const raddle_kernels[])(const struct raddle_call *) = {{{table}}};\n");
    units.push(last);
    units
}

/// What harness.c reads.
fn request(
    module: &Module,
    first_kernel: usize,
    inputs: &[Array],
    threads: usize,
) -> Result<Vec<u8>, Error> {
    fn put(request: &mut Vec<u8>, numbers: &[usize]) {
        request.extend(numbers.iter().flat_map(|&n| (n as i64).to_ne_bytes()));
    }
    let mut request = Vec::new();
    put(&mut request, &[threads, scratch_bytes(module), module.buffers.len()]);
    for (position, buffer) in module.buffers.iter().enumerate() {
        let tensor = buffer.label.clone();
        let value = match (module.inputs.iter().position(|&n| n == position), &buffer.constant) {
            (Some(n), _) => Some(inputs.get(n).ok_or(Error::MissingInput(tensor))?.clone()),
            (_, Some(data)) => {
                Some(data.load().map_err(|cause| Error::Unreadable { tensor, cause })?)
            }
            _ => None,
        };
        value.iter().try_for_each(|value| check_input(buffer, value))?;
        let bytes = value.as_ref().map_or(&[][..], Array::bytes);
        put(&mut request, &[buffer.bytes, bytes.len()]);
        request.extend(bytes);
    }
    put(&mut request, &[module.setup.len() + module.calls.len()]);
    for call in module.setup.iter().chain(&module.calls) {
        put(&mut request, &[first_kernel + call.source, call.arguments.len()]);
        put(&mut request, &call.arguments);
    }
    put(&mut request, &[module.outputs.len()]);
    for &buffer in &module.outputs {
        put(&mut request, &[buffer, module.buffers[buffer].bytes]);
    }
    Ok(request)
}
