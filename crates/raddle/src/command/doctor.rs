//! `raddle doctor` and `raddle cache`.

use raddle_driver::{Compiler, Error, Machine, Options, Result, counted};
use raddle_module::{ABI, Module};
use raddle_runtime::{Error as Failure, Executable, Remote, cuda};
use raddle_target::Target;
use raddle_toolchain::{Build, Cache, CudaEmulator, Error as Tool, Runner, Toolchain, nvrtc};

use super::console::print;

pub fn doctor() -> Result<()> {
    let Machine { target: native, compiler, threads, .. } = Machine::new(Options::default())?;
    let cache = Cache::find()?;
    print(format_args!(
        "raddle       {}\nprocessor    {}, {}, {} KiB L1 and {} KiB L2 cache\ncache        {}",
        env!("CARGO_PKG_VERSION"),
        native.name(),
        counted(threads, "thread"),
        native.l1_bytes >> 10,
        native.l2_bytes >> 10,
        describe(&cache)
    ))?;
    let has_builtin = compiler == Compiler::Builtin;
    if has_builtin {
        Executable::load(&Module::default(), None, 1)?;
        print("builtin      compiles and runs, with no other tool")?;
    }
    let found = Toolchain::find().and_then(|toolchain| Ok((toolchain.version()?, toolchain)));
    match found {
        Ok((version, toolchain)) => {
            print(format_args!("C compiler   {}: {version}", toolchain.path().display()))?;
            let empty = Module { prelude: ABI.to_owned(), ..Module::default() };
            for target in Target::processors() {
                print(format_args!("{:<12} {}", target.name(), state(&target, &cache, &empty)?))?;
            }
            Executable::load(&empty, Some(&Build::new(&toolchain, &cache, &native)), 1)?;
            print("native       compiles and runs")?;
        }
        Err(_) if has_builtin => {
            print("C compiler   missing; `--compiler cc` and other processors need one")?
        }
        Err(error) => return print("C compiler   missing").and(Err(Error::from(error))),
    }

    let nvrtc = nvrtc::version().map(|(major, minor)| format!("{major}.{minor}"));
    let device = cuda::first_gpu().map(|(name, capability)| match Target::for_gpu(capability) {
        Some(_) => format!("runs on the {name}"),
        None => format!("has no code for the {name}"),
    });
    let emulator =
        CudaEmulator::compiler().map(|found| format!("compiles with {}", found.path().display()));
    for (name, state) in [
        ("NVRTC", nvrtc.map_err(Into::into)),
        ("cuda", device),
        ("cuda-emulated", emulator.map_err(Into::into)),
    ] {
        print(format_args!("{name:<12} {}", state.unwrap_or_else(|error| error.to_string())))?;
    }
    Ok(())
}

/// How far a program for the target gets.
fn state(target: &Target, cache: &Cache, empty: &Module) -> Result<String> {
    let attempt = || {
        let toolchain = Toolchain::for_target(target)?;
        let build = Build::new(&toolchain, cache, target);
        build.assembly(empty)?;
        Ok::<_, Failure>(match Runner::emulator(target)? {
            Some(runner) => {
                Remote::load(empty, &build, &runner, 1).map(|_| "compiles, and runs under qemu")?
            }
            None if target.runs_here() => "compiles and runs",
            None => "compiles, but this processor cannot run it",
        })
    };
    match attempt() {
        Ok(state) => Ok(state.to_owned()),
        Err(error @ Failure::Toolchain(Tool::Cache { .. } | Tool::SharedCache(_))) => {
            Err(error.into())
        }
        Err(error) => Ok(error.to_string().lines().next().unwrap_or_default().to_owned()),
    }
}

pub fn cache(clear: bool) -> Result<()> {
    let cache = Cache::find()?;
    if clear {
        cache.clear()?;
    }
    print(describe(&cache))
}

fn describe(cache: &Cache) -> String {
    let used = cache.size() as f64 / f64::from(1 << 20);
    format!("{}: {used:.1} of {} MiB", cache.folder().display(), cache.limit() >> 20)
}
