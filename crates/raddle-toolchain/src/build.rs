//! Turns C files into a shared library or a program, through the cache.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use raddle_module::Module;
use raddle_target::Target;
use rayon::prelude::*;

use crate::cache::{OpenCache, key};
use crate::{Cache, Error, Result, Toolchain, cleanup};

/// Generated code says where it wants a fused multiply-add, and the compiler may add none.
const FLAGS: [&str; 5] =
    ["-fno-fast-math", "-ffp-contract=off", "-fno-math-errno", "-fPIC", "-pipe"];
const OPTIMISED: &[&str] = &["-O2"];
const LIBRARIES: [&str; 2] = ["-lm", "-pthread"];

/// How a program of its own is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instrumentation {
    /// Without optimisation, which compiles fastest.
    Unoptimised,
    /// As a library is.
    Optimised,
    AddressSanitizer,
    ThreadSanitizer,
}

impl Instrumentation {
    pub fn options(self) -> &'static [&'static str] {
        match self {
            Instrumentation::Unoptimised => &["-O0"],
            Instrumentation::Optimised => OPTIMISED,
            Instrumentation::AddressSanitizer => &["-O0", "-fsanitize=address"],
            Instrumentation::ThreadSanitizer => &["-O0", "-fsanitize=thread"],
        }
    }
}

/// A linked program, which is deleted when this is dropped.
pub struct Program {
    pub path: PathBuf,
    pub folder: cleanup::Folder,
}

impl Program {
    /// A place for one that is yet to be linked.
    pub(crate) fn unlinked(name: &str, cache: &Cache) -> Result<Program> {
        let folder = cleanup::folder(&std::env::temp_dir(), "raddle-");
        let folder = folder.map_err(|cause| cache.error(cause))?;
        Ok(Program { path: folder.path().join(name), folder })
    }
}

/// All that compiling needs, besides the module.
#[derive(Clone, Copy)]
pub struct Build<'a> {
    pub toolchain: &'a Toolchain,
    pub cache: &'a Cache,
    pub target: &'a Target,
    /// Told how many files are compiled, and of how many. Never called if the library is cached.
    pub progress: &'a (dyn Fn(usize, usize) + Sync),
}

/// What a C compiler needs for a target's kernels, besides a level of optimisation.
pub fn kernel_flags(target: &Target) -> String {
    [target.compiler_flags(), &FLAGS].concat().join(" ")
}

/// Each source's symbol, and the distinct C files that define them, largest first. Symbols come
/// from the content, so that an object serves every program that has the kernel.
pub fn kernel_units(module: &Module) -> (Vec<String>, Vec<String>) {
    let symbol = |text: &str| format!("raddle_{}", &key([text])[..32]);
    let symbols: Vec<_> = module.sources.iter().map(|source| symbol(&source.text)).collect();
    let kernels = module.sources.iter().zip(&symbols);
    let mut units: Vec<_> = kernels
        .map(|(source, symbol)| format!("{}\n{}", module.prelude, source.named(symbol)))
        .collect();
    units.sort_by(|a, b| (Reverse(a.len()), a).cmp(&(Reverse(b.len()), b)));
    units.dedup();
    (symbols, units)
}

impl<'a> Build<'a> {
    /// A build that reports no progress.
    pub fn new(toolchain: &'a Toolchain, cache: &'a Cache, target: &'a Target) -> Build<'a> {
        Build { toolchain, cache, target, progress: &|_, _| {} }
    }

    /// Compiles the module into the cache. The target need not run here.
    pub fn compile(&self, module: &Module) -> Result<()> {
        self.with_library(&kernel_units(module).1, |_| ())
    }

    /// What the compiler makes of [`Module::c_source`].
    pub fn assembly(&self, module: &Module) -> Result<String> {
        let cache = self.cache.open()?;
        let work = cache.work_folder()?;
        let source = self.cache.write(work.path().join("kernels.c"), module.c_source())?;
        // Zig takes `-o -` for the name of a file.
        let listing = work.path().join("kernels.s");
        let options = ["-S", "-fno-asynchronous-unwind-tables", "-o"].map(OsStr::new);
        let files = [listing.as_os_str(), source.as_os_str()];
        self.invoke(OPTIMISED, work.path(), options.into_iter().chain(files))?;
        fs::read_to_string(listing).map_err(|cause| self.cache.error(cause))
    }

    /// Links C files into a shared library, and calls `user` with its path while the file must stay.
    pub fn with_library<T>(&self, units: &[String], user: impl FnOnce(&Path) -> T) -> Result<T> {
        let objects: Vec<_> = units.iter().map(|unit| self.object_name(OPTIMISED, unit)).collect();
        let name = format!("{}.so", key(objects.iter().map(String::as_str)));

        let cache = self.cache.open()?;
        let is_cached = cache.has(&name);
        if !is_cached {
            let objects = self.objects(&cache, OPTIMISED, units)?;
            cache.insert(&name, |work, library| {
                let options = ["-shared".as_ref(), "-o".as_ref(), library.as_os_str()];
                let inputs = objects.iter().map(AsRef::as_ref).chain(LIBRARIES.map(OsStr::new));
                self.invoke(OPTIMISED, work, options.into_iter().chain(inputs))
            })?;
        }
        // A signed library must end with its signature, and an entry ends with a checksum.
        let result = match cfg!(target_os = "macos").then(|| cache.read(&name)).flatten() {
            Some(library) => {
                let work = cache.work_folder()?;
                user(&self.cache.write(work.path().join(&name), library)?)
            }
            None => user(&cache.path(&name)),
        };
        drop(cache);
        if !is_cached {
            self.cache.trim();
        }
        Ok(result)
    }

    /// Links C files into a program. The objects of the `cached` ones are kept for the next.
    pub fn program(
        &self,
        instrumentation: Instrumentation,
        cached: &[String],
        fresh: &[String],
    ) -> Result<Program> {
        let (program, cache) = (Program::unlinked("program", self.cache)?, self.cache.open()?);
        let (folder, options) = (program.folder.path(), instrumentation.options());
        let mut inputs = self.objects(&cache, options, cached)?;
        for (n, unit) in fresh.iter().enumerate() {
            inputs.push(self.cache.write(folder.join(format!("kernels{n}.c")), unit)?);
        }
        let inputs = inputs.iter().map(AsRef::as_ref).chain(LIBRARIES.map(OsStr::new));
        self.invoke(options, folder, inputs.chain(["-o".as_ref(), program.path.as_os_str()]))?;
        drop(cache);
        self.cache.trim();
        Ok(program)
    }

    /// Compiles the units that the cache lacks, in parallel, starting them in order.
    fn objects(
        &self,
        cache: &OpenCache,
        options: &[&str],
        units: &[String],
    ) -> Result<Vec<PathBuf>> {
        let names: Vec<_> = units.iter().map(|unit| self.object_name(options, unit)).collect();
        let missing: Vec<_> = names.iter().zip(units).filter(|unit| !cache.has(unit.0)).collect();
        let done = Mutex::new(0);
        (self.progress)(0, missing.len());
        missing.iter().par_bridge().try_for_each(|(name, text)| {
            cache.insert(name, |work, object| {
                let source = self.cache.write(work.join("kernel.c"), text)?;
                let arguments = ["-c".as_ref(), &*source, "-o".as_ref(), object];
                self.invoke(options, work, arguments.map(Path::as_os_str))
            })?;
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

    /// Runs the compiler. If it fails, a trivial program tells whose fault that is.
    fn invoke<'b>(
        &self,
        options: &'b [&'b str],
        work: &Path,
        arguments: impl IntoIterator<Item = &'b OsStr>,
    ) -> Result<()> {
        let flags = || self.flags(options).map(OsStr::new);
        self.toolchain.run(flags().chain(arguments)).map(drop).or_else(|output| {
            let probe = "#include <pthread.h>\nint main(void) { return 0; }\n";
            let (source, program) =
                (self.cache.write(work.join("probe.c"), probe)?, work.join("probe"));
            let arguments = [source.as_os_str(), "-o".as_ref(), program.as_os_str()];
            let outcome = self.toolchain.run(flags().collect::<Vec<_>>().iter().chain(&arguments));
            outcome.map_err(|output| self.toolchain.unusable(output))?;
            let compiler = self.toolchain.path().display().to_string();
            Err(Error::CompilerFailed { compiler, output })
        })
    }
}
