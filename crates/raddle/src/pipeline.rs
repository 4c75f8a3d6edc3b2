//! The phases between a file and a program that is ready to run.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use raddle_ir::Graph;
use raddle_module::Module;
use raddle_runtime::{Concurrent, Executable, Loaded, Remote};
use raddle_schedule::{Nest, Refusal, Schedule};
use raddle_target::Target;
use raddle_toolchain::{Build, Cache, ModuleKey, Toolchain};

use crate::Options;
use crate::error::{Error, ErrorKind, Result};
use crate::source::{Origin, Source};
use crate::steps::UserSteps;

/// Passes recurse over expressions and nests. Only the pages that they touch take memory.
const STACK_BYTES: usize = 256 << 20;

/// Told how many C files are compiled, and of how many.
pub type Progress<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// A program that has been read. Each method runs the phases up to its own.
pub struct Pipeline {
    pub source: Source,
    pub target: Target,
    exact: bool,
}

impl Pipeline {
    pub fn open(origin: Origin, options: &Options) -> Result<Pipeline> {
        let target = options.chosen_target()?;
        if options.node.is_some() && options.schedule.is_none() {
            return Err(Error::usage("--node goes with --schedule"));
        }
        let mut source = phase("import", || Source::read(origin, options))?;
        if let Some(steps) = &options.schedule {
            source.steps = UserSteps::read(steps.text()?, options.node.as_deref(), &source)?;
        }
        let mut pipeline = Pipeline { source, target, exact: options.exact };
        if let Some(db) = &options.db {
            phase("records", || crate::tuning::apply(&mut pipeline, db, options))?;
        }
        Ok(pipeline)
    }

    pub fn simplify(&self) -> Graph {
        phase("simplify", || raddle_plan::simplify(&self.source.graph))
    }

    pub fn schedule(&self) -> Result<(Schedule, Nest)> {
        let (graph, own) = (self.simplify(), &self.source.steps.schedule);
        let attempt = |steps: &Schedule| {
            let schedule =
                phase("plan", || raddle_plan::plan(&graph, steps, &self.target, self.exact))?;
            let nest = phase("schedule", || raddle_schedule::apply(&graph, &schedule))?;
            Ok((schedule, nest))
        };
        attempt(own)
            .map_err(|first| self.source.steps.refuse_all(first, |rest| attempt(rest).err()))
    }

    /// The module, from the cache if it is there. One whose schedule earns warnings is never kept,
    /// so that `warn` hears of them every time.
    pub fn module(&self, warn: impl FnMut(&Refusal)) -> Result<Module> {
        let (cache, graph) = (Cache::find()?, &self.source.graph);
        let key = ModuleKey::new(
            graph,
            (self.source.steps.schedule.to_string(), &self.target, self.exact),
        );
        if let Some(module) = phase("look up", || cache.module(key.as_ref()?, graph)) {
            return Ok(module);
        }
        let (_, nest) = self.schedule()?;
        nest.warnings.iter().for_each(warn);
        let module = self.generate(&nest)?;
        if let Some(key) = key.filter(|_| nest.warnings.is_empty()) {
            cache.store_module(&key, &module);
        }
        Ok(module)
    }

    pub fn generate(&self, nest: &Nest) -> Result<Module> {
        let module = phase("generate", || raddle_codegen::generate(nest, &self.target));
        module.map_err(|refusal| self.source.steps.refuse(&refusal))
    }
}

/// All the phases after simplification, for a graph that no user's file stands behind.
pub fn lower(
    graph: &Graph,
    own: &Schedule,
    target: &Target,
    exact: bool,
) -> std::result::Result<Module, Refusal> {
    let schedule = raddle_plan::plan(graph, own, target, exact)?;
    raddle_codegen::generate(&raddle_schedule::apply(graph, &schedule)?, target)
}

/// Compiles the C, packs the weights and starts the threads.
pub fn load(
    module: &Module,
    target: &Target,
    options: &Options,
    progress: Progress,
) -> Result<Box<dyn Loaded>> {
    let here =
        |build: &Build, threads| Ok(Box::new(Executable::load(module, build, threads)?) as _);
    load_as(module, target, options, progress, here, |loaded| loaded)
}

/// The same, for runs from many threads.
pub fn load_concurrent(module: &Module, target: &Target, options: &Options) -> Result<Concurrent> {
    let here = |build: &Build, threads| Concurrent::load(module, build, threads);
    load_as(module, target, options, &|_, _| {}, here, Concurrent::one_at_a_time)
}

/// `here` loads a module that runs in this process, and `elsewhere` wraps any other.
fn load_as<T>(
    module: &Module,
    target: &Target,
    options: &Options,
    progress: Progress,
    here: impl FnOnce(&Build, usize) -> std::result::Result<T, raddle_runtime::Error>,
    elsewhere: impl FnOnce(Box<dyn Loaded>) -> T,
) -> Result<T> {
    let (runner, threads) = (options.chosen_runner(target)?, options.chosen_threads());
    let load = || {
        let cache = options.cache.clone().map_or_else(Cache::find, Ok)?;
        if target.gpu().is_some() {
            return raddle_runtime::cuda::load(module, target, &cache).map(elsewhere);
        }
        let toolchain = Toolchain::for_target(target)?;
        let build = Build { progress, ..Build::new(&toolchain, &cache, target) };
        match runner {
            None => here(&build, threads),
            Some(runner) => {
                Ok(elsewhere(Box::new(Remote::load(module, &build, &runner, threads)?)))
            }
        }
    };
    phase("load", load).map_err(Error::from)
}

pub fn phase<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    tracing::info!("{name} took {:.1?}", start.elapsed());
    result
}

/// Does `work` on large stacks, and turns a panic in it into an error. The threads are its own, since
/// all those of rayon's global pool may be callers that wait here.
pub fn guarded<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let builder = rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES);
    let outcome = builder.build_scoped(|thread| thread.run(), |pool| pool.install(|| caught(work)));
    outcome.map_err(|cause| Error::refused(format!("cannot start a thread: {cause}")))?
}

/// Turns a panic in `work` into an error.
pub fn caught<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(Error::new(ErrorKind::Internal, cause))
    })
}

#[cfg(test)]
mod tests {
    use rayon::prelude::*;

    use super::*;

    #[test]
    fn every_thread_of_the_global_pool_may_call_at_once() {
        let sums = rayon::broadcast(|_| guarded(|| Ok((0..1000).into_par_iter().sum::<i32>())));
        assert!(sums.into_iter().all(|sum| sum.unwrap() == 499_500));
    }

    #[test]
    fn a_panic_is_an_internal_fault() {
        let error = guarded::<()>(|| panic!("broken {}", std::hint::black_box(1))).unwrap_err();
        assert_eq!((error.kind(), error.to_string()), (ErrorKind::Internal, "broken 1".into()));
    }
}
