//! Turns a module's sources into one shared library, through the cache.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use raddle_module::{ABI, Module};
use raddle_target::Target;
use rayon::prelude::*;

use crate::cache::{OpenCache, key};
use crate::library::Library;
use crate::{Cache, Error, Toolchain};

/// Generated code says where it wants a fused multiply-add, and the compiler may add none.
pub(crate) const FLAGS: [&str; 5] =
    ["-fno-fast-math", "-ffp-contract=off", "-fno-math-errno", "-fPIC", "-pipe"];
pub(crate) const OPTIMISED: &[&str] = &["-O2"];
pub(crate) const LIBRARIES: [&str; 2] = ["-lm", "-pthread"];

/// All that compiling needs, besides the module.
#[derive(Clone, Copy)]
pub struct Build<'a> {
    pub toolchain: &'a Toolchain,
    pub cache: &'a Cache,
    pub target: &'a Target,
    /// Told how many files are compiled, and of how many. Never called if the library is cached.
    pub progress: &'a (dyn Fn(usize, usize) + Sync),
}

/// A kernel's text, under the name `symbol`. It follows the module's prelude.
pub(crate) fn named_kernel(symbol: &str, text: &str) -> String {
    format!(
        "#define KERNEL {symbol}\n#define TASK(n) {symbol}_task##n\n{text}\n#undef KERNEL\n#undef TASK\n"
    )
}

/// Each source's symbol, and the distinct C files that define them, largest first. Symbols come
/// from the content, so that an object serves every program that has the kernel.
pub(crate) fn kernel_units(module: &Module) -> (Vec<String>, Vec<String>) {
    let symbol = |text: &str| format!("raddle_{}", &key([text])[..32]);
    let symbols: Vec<_> = module.sources.iter().map(|source| symbol(&source.text)).collect();
    let kernels = module.sources.iter().zip(&symbols).map(|(source, symbol)| {
        format!("{}\n{}", module.prelude, named_kernel(symbol, &source.text))
    });
    let mut units: Vec<_> = kernels.collect();
    units.sort_by(|a, b| (Reverse(a.len()), a).cmp(&(Reverse(b.len()), b)));
    units.dedup();
    (symbols, units)
}

/// C that uses the thread pool, or is the pool.
pub(crate) fn with_pool_header(text: &str) -> String {
    [ABI, include_str!("pool.h"), text].join("\n")
}

pub(crate) fn pool_source() -> String {
    with_pool_header(include_str!("pool.c"))
}

/// All the module's kernels as one C file, in which source `n` is `kernel_n`.
pub fn c_source(module: &Module) -> String {
    let kernels = module.sources.iter().enumerate();
    let kernels = kernels.map(|(n, source)| named_kernel(&format!("kernel_{n}"), &source.text));
    std::iter::once(module.prelude.clone()).chain(kernels).collect::<Vec<_>>().join("\n")
}

impl<'a> Build<'a> {
    /// A build that reports no progress.
    pub fn new(toolchain: &'a Toolchain, cache: &'a Cache, target: &'a Target) -> Build<'a> {
        Build { toolchain, cache, target, progress: &|_, _| {} }
    }

    /// Compiles the module into the cache. The target need not run here.
    pub fn compile(&self, module: &Module) -> Result<(), Error> {
        self.with_library(module, |_, _| Ok(()))
    }

    /// What the compiler makes of [`c_source`].
    pub fn assembly(&self, module: &Module) -> Result<String, Error> {
        let cache = self.cache.open()?;
        let work = cache.work_folder()?;
        let source = self.write(work.path(), "kernels.c", c_source(module))?;
        // Zig takes `-o -` for the name of a file.
        let listing = work.path().join("kernels.s");
        let options = ["-S", "-fno-asynchronous-unwind-tables", "-o"].map(OsStr::new);
        let files = [listing.as_os_str(), source.as_os_str()];
        self.invoke(OPTIMISED, work.path(), options.into_iter().chain(files))?;
        fs::read_to_string(listing).map_err(|cause| self.cache.error(cause))
    }

    pub(crate) fn load(&self, module: &Module) -> Result<Library, Error> {
        self.require_runnable()?;
        self.with_library(module, Library::open)
    }

    fn require_runnable(&self) -> Result<(), Error> {
        self.target.runs_here().then_some(()).ok_or(Error::WrongProcessor(self.target.name()))
    }

    /// Calls `user` with the library's path and each source's symbol, while the file must stay.
    fn with_library<T>(
        &self,
        module: &Module,
        user: impl FnOnce(&Path, &[String]) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (symbols, mut units) = kernel_units(module);
        units.push(pool_source());
        let objects: Vec<_> = units.iter().map(|unit| self.object_name(OPTIMISED, unit)).collect();
        let name = format!("{}.so", key(objects.iter().map(String::as_str)));

        let cache = self.cache.open()?;
        let is_cached = cache.has(&name);
        if !is_cached {
            let objects = self.objects(&cache, OPTIMISED, &units)?;
            let work = cache.work_folder()?;
            let library = work.path().join("library.so");
            let options = ["-shared".as_ref(), "-o".as_ref(), library.as_os_str()];
            let inputs = objects.iter().map(AsRef::as_ref).chain(LIBRARIES.map(OsStr::new));
            self.invoke(OPTIMISED, work.path(), options.into_iter().chain(inputs))?;
            cache.insert(&name, &library)?;
        }
        // A signed library must end with its signature, and an entry ends with a checksum.
        let result = match cfg!(target_os = "macos").then(|| cache.read(&name)).flatten() {
            Some(library) => {
                let work = cache.work_folder()?;
                user(&self.write(work.path(), &name, library)?, &symbols)
            }
            None => user(&cache.path(&name), &symbols),
        };
        drop(cache);
        if !is_cached {
            self.cache.trim();
        }
        result
    }

    /// Compiles the units that the cache lacks, in parallel, starting them in order.
    pub(crate) fn objects(
        &self,
        cache: &OpenCache,
        options: &[&str],
        units: &[String],
    ) -> Result<Vec<PathBuf>, Error> {
        let names: Vec<_> = units.iter().map(|unit| self.object_name(options, unit)).collect();
        let missing: Vec<_> = names.iter().zip(units).filter(|unit| !cache.has(unit.0)).collect();
        let done = Mutex::new(0);
        (self.progress)(0, missing.len());
        missing.iter().par_bridge().try_for_each(|(name, text)| {
            let work = cache.work_folder()?;
            let source = self.write(work.path(), "kernel.c", text)?;
            let object = work.path().join("kernel.o");
            let arguments = ["-c".as_ref(), source.as_os_str(), "-o".as_ref(), object.as_os_str()];
            self.invoke(options, work.path(), arguments)?;
            cache.insert(name, &object)?;
            let mut done = done.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
            *done += 1;
            (self.progress)(*done, missing.len());
            Ok(())
        })?;
        Ok(names.iter().map(|name| cache.path(name)).collect())
    }

    fn flags<'b>(&self, options: &'b [&'b str]) -> impl Iterator<Item = &'b str> {
        self.target.compiler_flags().iter().chain(options).copied().chain(FLAGS)
    }

    fn object_name(&self, options: &[&str], text: &str) -> String {
        let machine = [self.toolchain.identity(), std::env::consts::ARCH];
        format!("{}.o", key(machine.into_iter().chain(self.flags(options)).chain([text])))
    }

    pub(crate) fn write(
        &self,
        work: &Path,
        name: &str,
        contents: impl AsRef<[u8]>,
    ) -> Result<PathBuf, Error> {
        let path = work.join(name);
        fs::write(&path, contents).map_err(|cause| self.cache.error(cause))?;
        Ok(path)
    }

    /// Runs the compiler. If it fails, a trivial program tells whose fault that is.
    pub(crate) fn invoke<'b>(
        &self,
        options: &'b [&'b str],
        work: &Path,
        arguments: impl IntoIterator<Item = &'b OsStr>,
    ) -> Result<(), Error> {
        let flags = || self.flags(options).map(OsStr::new);
        self.toolchain.run(flags().chain(arguments)).map(drop).or_else(|output| {
            let probe = "#include <pthread.h>\nint main(void) { return 0; }\n";
            let (source, program) = (self.write(work, "probe.c", probe)?, work.join("probe"));
            let arguments = [source.as_os_str(), "-o".as_ref(), program.as_os_str()];
            let outcome = self.toolchain.run(flags().collect::<Vec<_>>().iter().chain(&arguments));
            outcome.map_err(|output| self.toolchain.unusable(output))?;
            let compiler = self.toolchain.path().display().to_string();
            Err(Error::CompilerFailed { compiler, output })
        })
    }
}
