//! Runs the very text of CUDA kernels on the processor, in a process of its own.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use raddle_module::Module;
use raddle_module::gpu::{Accesses, Dispatch};
use rayon::prelude::*;

use crate::cache::key;
use crate::{Cache, Error, Instrumentation, Program, Result, Toolchain, cleanup};

const ENGINE: [&str; 5] = [
    INTERFACE,
    include_str!("threads.cpp"),
    include_str!("accesses.cpp"),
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
/// They are numbered through, in the order of the modules.
pub struct CudaEmulator(Program);

impl CudaEmulator {
    /// The compiler that `CXX` names, or else `c++`.
    pub fn compiler() -> Result<Toolchain> {
        let named = std::env::var("CXX").ok().filter(|name| !name.trim().is_empty());
        let name = named.as_deref().unwrap_or("c++");
        Toolchain::named(name).map_err(|_| {
            Error::NoCxx(format!(
                "the GPU emulator needs a C++ compiler, and `{name}` was not found; install one \
                 (`apt install g++`), or set CXX to its path"
            ))
        })
    }

    pub fn build(
        modules: &[&Module],
        cache: &Cache,
        instrumentation: Instrumentation,
    ) -> Result<CudaEmulator> {
        let (compiler, entries) = (CudaEmulator::compiler()?, cache.open()?);
        let program = Program::unlinked("emulator", cache)?;
        let (kernel_flags, engine_flags): (&[&str], &[&str]) = match instrumentation {
            Instrumentation::Unoptimised => (&["-O0"], &["-O2"]),
            Instrumentation::ThreadSanitizer => {
                (&["-O0", "-fsanitize=thread"], &["-O2", "-DRADDLE_SANITIZED"])
            }
            _ => (&["-O2"], &["-O2"]),
        };
        let run = |flags: &[&str], output: &Path, inputs: &[PathBuf]| {
            let flags = flags.iter().chain(&["-o"]).map(Path::new);
            compiler.run(flags.chain([output]).chain(inputs.iter().map(PathBuf::as_path))).map(drop)
        };
        // A trivial program tells a compiler that is too old from a fault in the kernels.
        let blame = |work: &Path, output: String| {
            let path = compiler.path().display();
            let probe = cache.write(work.join("probe.cpp"), "_Float16 half;\nint main() {}\n");
            match probe.map(|probe| run(kernel_flags, &work.join("probe"), &[probe])) {
                Ok(Err(_)) => Error::NoCxx(format!(
                    "`{path}` cannot build the GPU emulator; set CXX to g++ 12, clang 15 or later\n{output}"
                )),
                _ => Error::CompilerFailed { compiler: path.to_string(), output },
            }
        };
        let compile = |&(text, flags): &(&String, &[&str])| {
            let inputs =
                [compiler.identity(), text, HEADER].into_iter().chain(flags.iter().copied());
            let name = format!("{}.o", key(inputs.chain(FLAGS)));
            if !entries.has(&name) {
                entries.insert(&name, |work, object| {
                    cache.write(work.join("emulator.h"), HEADER)?;
                    let source = cache.write(work.join("unit.cpp"), text)?;
                    run(&[&FLAGS, flags, &["-c"]].concat(), object, &[source])
                        .map_err(|output| blame(work, output))
                })?;
            }
            Ok(entries.path(&name))
        };
        let (engine, kernels) = (ENGINE.concat(), kernels(modules));
        let units = [(&engine, engine_flags), (&kernels, kernel_flags)];
        let objects = units.par_iter().map(compile).collect::<Result<Vec<_>>>()?;
        run(kernel_flags, &program.path, &objects)
            .map_err(|output| blame(program.folder.path(), output))?;
        drop(entries);
        cache.trim();
        Ok(CudaEmulator(program))
    }

    /// It lasts as long as the emulator.
    pub fn folder(&self) -> &Path {
        self.0.folder.path()
    }

    /// What threads.cpp reads for one launch. Addresses are offsets in the memory, and `first` is the
    /// number of the module's first kernel.
    pub fn request(first: usize, launch: &Dispatch) -> Vec<u8> {
        let mut numbers = vec![(first + launch.source) as i64];
        numbers.extend(launch.grid.into_iter().chain(launch.block).map(i64::from));
        numbers.extend([launch.shared_bytes.into(), launch.results.len() as i64]);
        numbers.extend(launch.results.iter().flat_map(|own| [own.0 as i64, own.1 as i64]));
        numbers.extend(
            [launch.maps.len(), launch.pointers.len(), launch.numbers.len()].map(|n| n as i64),
        );
        for (buffer, map) in &launch.maps {
            let (start, size) = (*buffer as i64 + map.offset, map.dtype.bytes() as i64);
            numbers.extend([start, size, map.dims.len() as i64, map.swizzle, map.rounds.into()]);
            for (d, stride) in [size].iter().chain(&map.strides).enumerate() {
                numbers.extend([map.dims[d], *stride, map.box_dims[d], map.element_strides[d]]);
            }
        }
        numbers.extend(
            launch.pointers.iter().map(|&offset| offset as i64).chain(launch.numbers.clone()),
        );
        numbers.into_iter().flat_map(i64::to_ne_bytes).collect()
    }

    /// Carries out requests on the file that stands for the device's memory, and adds to any `counts`.
    /// The inner error is what the emulator said when it failed.
    pub fn run(
        &self,
        memory: &Path,
        requests: &[u8],
        counts: Option<&mut Accesses>,
    ) -> io::Result<Result<(), String>> {
        let mut input: File = tempfile::tempfile_in(self.folder())?;
        input.write_all(requests).and_then(|()| input.rewind())?;
        let mut command = Command::new(&self.0.path);
        command.arg(memory).stdin(input).env("TSAN_OPTIONS", "halt_on_error=1 atexit_sleep_ms=0");
        let output = cleanup::output(command.args(counts.is_some().then_some("count")))?;
        if let Some(Accesses { global, uncoalesced, shared, conflicting }) = counts {
            for (count, more) in [global, uncoalesced, shared, conflicting]
                .into_iter()
                .zip(output.stdout.as_chunks().0)
            {
                *count += u64::from_ne_bytes(*more);
            }
        }
        Ok(output.status.success().then_some(()).ok_or_else(|| {
            let said = String::from_utf8_lossy(&output.stderr);
            let lines: Vec<_> = said.lines().take(REPORTED_LINES).collect();
            format!("{}\n{}", output.status, lines.join("\n"))
        }))
    }
}

/// Each module's text in a namespace of its own, and the table of all the kernels.
fn kernels(modules: &[&Module]) -> String {
    let mut text = format!(
        "{}#define RADDLE_EMULATED \"emulator.h\"\n#define RADDLE_INLINE static inline\n",
        INTERFACE
    );
    let mut table = String::new();
    for (position, module) in modules.iter().enumerate() {
        text += &format!("namespace module{position} {{\n{}}}\n", module.cuda_source("kernel"));
        for n in 0..module.sources.len() {
            table += &format!(
                "[](void **all) {{ using namespace module{position}; raddle_enter(kernel_{n}, all); }},\n"
            );
        }
    }
    text + &format!("raddle_entry *const raddle_kernels[] = {{{table} nullptr}};\n")
}
