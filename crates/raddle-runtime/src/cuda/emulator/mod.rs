//! Runs the very text of CUDA kernels on the processor, in a process of its own.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use raddle_module::Module;
use rayon::prelude::*;
use tempfile::NamedTempFile;

use super::program::{Device, Plan, Program};
use crate::cache::key;
use crate::{Cache, Error, Instrumentation, Loaded, Toolchain, transient};

const ENGINE: [&str; 4] = [
    INTERFACE,
    include_str!("threads.cpp"),
    include_str!("copies.cpp"),
    include_str!("matrices.cpp"),
];
const INTERFACE: &str = include_str!("engine.h");
const HEADER: &str = include_str!("kernel.h");
const FLAGS: [&str; 5] =
    ["-std=c++17", "-fno-fast-math", "-ffp-contract=off", "-fno-strict-aliasing", "-w"];
/// Of what a failed run printed, an error repeats this many lines.
const REPORTED_LINES: usize = 40;

/// One program that holds the kernels of several modules, so that they share a compiler run.
pub struct Emulator {
    modules: Vec<Module>,
    folder: Arc<transient::Folder>,
}

/// The compiler that `CXX` names, or else `c++`.
pub fn compiler() -> Result<Toolchain, Error> {
    let named = std::env::var("CXX").ok().filter(|name| !name.trim().is_empty());
    let name = named.as_deref().unwrap_or("c++");
    Toolchain::named(name).map_err(|_| {
        Error::NoGpu(format!(
            "the GPU emulator needs a C++ compiler, and `{name}` was not found; install one \
             (`apt install g++`), or set CXX to its path"
        ))
    })
}

impl Emulator {
    pub fn build(
        modules: &[&Module],
        cache: &Cache,
        instrumentation: Instrumentation,
    ) -> Result<Emulator, Error> {
        let (compiler, open) = (compiler()?, cache.open()?);
        let folder = transient::folder(&std::env::temp_dir(), "raddle-")
            .map_err(|cause| cache.error(cause))?;
        let (kernel_flags, engine_flags): (&[&str], &[&str]) = match instrumentation {
            Instrumentation::Unoptimised => (&["-O0"], &["-O2"]),
            Instrumentation::ThreadSanitizer => {
                (&["-O0", "-fsanitize=thread"], &["-O2", "-DRADDLE_SANITIZED"])
            }
            _ => (&["-O2"], &["-O2"]),
        };
        let compile = |&(text, flags): &(&String, &[&str])| {
            let inputs =
                [compiler.identity(), text, HEADER].into_iter().chain(flags.iter().copied());
            let name = format!("{}.o", key(inputs.chain(FLAGS)));
            if !open.has(&name) {
                let work = open.work_folder()?;
                let [source, object] = ["unit.cpp", "unit.o"].map(|file| work.path().join(file));
                let written = std::fs::write(&source, text)
                    .and(std::fs::write(work.path().join("emulator.h"), HEADER));
                written.map_err(|cause| cache.error(cause))?;
                let options = FLAGS.iter().chain(flags).chain(&["-c", "-o"]).map(PathBuf::from);
                compiler
                    .run(options.chain([object.clone(), source]))
                    .map_err(|output| failure(&compiler, output))?;
                open.insert(&name, &object)?;
            }
            Ok(open.path(&name))
        };
        let (engine, kernels) = (ENGINE.concat(), kernels(modules));
        let units = [(&engine, engine_flags), (&kernels, kernel_flags)];
        let objects = units.par_iter().map(compile).collect::<Result<Vec<_>, Error>>()?;
        let options = kernel_flags.iter().chain(&["-o"]).map(PathBuf::from);
        let link = options.chain([folder.path().join("emulator")]).chain(objects);
        compiler.run(link).map_err(|output| failure(&compiler, output))?;
        drop(open);
        cache.trim();
        Ok(Emulator {
            modules: modules.iter().copied().cloned().collect(),
            folder: Arc::new(folder),
        })
    }

    /// Gives the module at `position` its memory and its weights.
    pub fn load(&self, position: usize) -> Result<Box<dyn Loaded>, Error> {
        let first_kernel = self.modules[..position].iter().map(|each| each.sources.len()).sum();
        Program::start(&self.modules[position], |plan| {
            crate::memory::require(plan.bytes)?;
            let memory = NamedTempFile::new_in(self.folder.path()).map_err(crashed)?;
            memory.as_file().set_len(plan.bytes as u64).map_err(crashed)?;
            Ok(Emulated {
                requests: requests(plan, first_kernel),
                memory,
                folder: self.folder.clone(),
            })
        })
    }
}

fn failure(compiler: &Toolchain, output: String) -> Error {
    let path = compiler.path().display().to_string();
    match output.contains("_Float16") || output.contains("tsan") || compiler.version().is_err() {
        true => Error::NoGpu(format!(
            "`{path}` cannot build the GPU emulator; set CXX to g++ 12, clang 15 or later\n{output}"
        )),
        false => Error::CompilerFailed { compiler: path, output },
    }
}

fn crashed(cause: io::Error) -> Error {
    Error::Crashed(format!("the emulator cannot run: {cause}"))
}

/// Each module's text in a namespace of its own, and the table of all the kernels.
fn kernels(modules: &[&Module]) -> String {
    let mut text = format!(
        "{}#define RADDLE_EMULATED \"emulator.h\"\n#define RADDLE_INLINE static inline\n",
        INTERFACE
    );
    let mut table = String::new();
    for (position, module) in modules.iter().enumerate() {
        text += &format!("namespace module{position} {{\n{}}}\n", super::source(module));
        for n in 0..module.sources.len() {
            table += &format!(
                "[](void **all) {{ using namespace module{position}; raddle_enter(kernel_{n}, all); }},\n"
            );
        }
    }
    text + &format!("raddle_entry *const raddle_kernels[] = {{{table} nullptr}};\n")
}

/// What threads.cpp reads for each launch.
fn requests(plan: &Plan, first_kernel: usize) -> Vec<Vec<u8>> {
    let request = |step: &super::program::Step| {
        let launch = &step.launch;
        let mut numbers = vec![(first_kernel + step.source) as i64];
        numbers.extend(
            launch
                .grid
                .iter()
                .chain(&launch.block)
                .chain([&launch.shared_bytes])
                .map(|&n| i64::from(n)),
        );
        numbers.push(step.results.len() as i64);
        numbers
            .extend(step.results.iter().flat_map(|range| [range.start as i64, range.len() as i64]));
        numbers.extend([launch.maps.len() as i64, step.pointers.len() as i64]);
        for (argument, map) in &launch.maps {
            let size = map.dtype.bytes() as i64;
            numbers.extend([
                step.pointers[*argument] as i64 + map.offset,
                size,
                map.dims.len() as i64,
                map.swizzle,
            ]);
            for (d, stride) in [size].iter().chain(&map.strides).enumerate() {
                numbers.extend([map.dims[d], *stride, map.box_dims[d], map.element_strides[d]]);
            }
        }
        numbers.extend(step.pointers.iter().map(|&offset| offset as i64));
        numbers.into_iter().flat_map(i64::to_ne_bytes).collect()
    };
    plan.steps.iter().map(request).collect()
}

struct Emulated {
    requests: Vec<Vec<u8>>,
    memory: NamedTempFile,
    folder: Arc<transient::Folder>,
}

impl Device for Emulated {
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.memory.as_file().write_all_at(bytes, offset as u64).map_err(crashed)
    }

    fn read(&self, range: Range<usize>) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; range.len()];
        self.memory.as_file().read_exact_at(&mut bytes, range.start as u64).map_err(crashed)?;
        Ok(bytes)
    }

    fn launch(&mut self, steps: Range<usize>) -> Result<Duration, Error> {
        let mut input: File = tempfile::tempfile_in(self.folder.path()).map_err(crashed)?;
        input
            .write_all(&self.requests[steps].concat())
            .and_then(|()| input.rewind())
            .map_err(crashed)?;
        let mut command = Command::new(self.folder.path().join("emulator"));
        command
            .arg(self.memory.path())
            .stdin(input)
            .env("TSAN_OPTIONS", "halt_on_error=1 atexit_sleep_ms=0");
        let start = Instant::now();
        let output = transient::output(&mut command).map_err(crashed)?;
        let said = String::from_utf8_lossy(&output.stderr);
        match output.status.success() {
            true => Ok(start.elapsed()),
            false => {
                let lines: Vec<_> = said.lines().take(REPORTED_LINES).collect();
                Err(Error::Crashed(format!("{}\n{}", output.status, lines.join("\n"))))
            }
        }
    }
}
