//! `raddle doctor` and `raddle cache`.

use raddle_ir::module::{ABI, Module};
use raddle_runtime::{Build, Cache, Executable, Toolchain};
use raddle_target::Target;

use super::console::{counted, print};
use crate::Options;
use crate::error::{Error, ErrorKind, Result};

pub fn doctor() -> Result<()> {
    let (native, cache) = (Target::native(), Cache::find());
    print(format_args!(
        "raddle      {}\nprocessor   {}, {}, {} KiB L1 and {} KiB L2 cache\ncache       {}",
        env!("CARGO_PKG_VERSION"),
        native.name(),
        counted(Options::new().chosen_threads(), "thread"),
        native.l1_bytes >> 10,
        native.l2_bytes >> 10,
        describe(&cache)
    ))?;
    let found = Toolchain::find().and_then(|toolchain| Ok((toolchain.version()?, toolchain)));
    let (version, toolchain) = match found {
        Ok(found) => found,
        Err(error) => return print("C compiler  missing").and(Err(Error::from_runtime(error))),
    };
    print(format_args!("C compiler  {}: {version}", toolchain.path().display()))?;

    let empty = Module { prelude: ABI.to_owned(), ..Module::default() };
    for name in Target::NAMES[1..].iter().filter(|name| !name.starts_with("cuda")) {
        let target = Target::named(name).map_err(|error| Error::new(ErrorKind::Internal, error))?;
        let state = match Build::new(&toolchain, &cache, &target).assembly(&empty) {
            Ok(_) if target.runs_here() => "compiles and runs",
            Ok(_) => "compiles, but this processor cannot run it",
            Err(error @ raddle_runtime::Error::Cache { .. }) => {
                return Err(Error::from_runtime(error));
            }
            Err(_) => "does not compile; it needs gcc 11, clang 12 or later, for x86-64",
        };
        print(format_args!("{name:<11} {state}"))?;
    }
    let build = Build::new(&toolchain, &cache, &native);
    Executable::load(&empty, &build, 1).map_err(Error::from_runtime)?;
    print("native      compiles and runs")?;
    super::gpu::doctor()
}

pub fn cache(clear: bool) -> Result<()> {
    let cache = Cache::find();
    if clear {
        cache.clear().map_err(Error::from_runtime)?;
    }
    print(describe(&cache))
}

fn describe(cache: &Cache) -> String {
    let used = cache.size() as f64 / f64::from(1 << 20);
    format!("{}: {used:.1} of {} MiB", cache.folder().display(), cache.limit() >> 20)
}
