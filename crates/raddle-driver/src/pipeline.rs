//! The phases between a file and a program that is ready to run.

use raddle_ir::{Flag, Graph, message};
use raddle_module::{Compiler, Module};
use raddle_plan::phase;
use raddle_schedule::{Nest, Refusal, Schedule};
use raddle_toolchain::{Cache, ModuleKey};

use crate::error::{Error, Result};
use crate::machine::{Machine, Options};
use crate::source::{Origin, Source};
use crate::steps::UserSteps;

/// A program that has been read. Each method runs the phases up to its own.
pub struct Pipeline {
    pub source: Source,
    pub machine: Machine,
}

impl Pipeline {
    pub fn open(origin: Origin, options: Options) -> Result<Pipeline> {
        let mut machine = Machine::new(options)?;
        let Options { node, schedule, .. } = &machine.options;
        if node.is_some() && schedule.is_none() {
            let [node, schedule] = ["node", "schedule"].map(Flag::Bare);
            return Err(Error::usage(message!("{} goes with {}", node, schedule)));
        }
        let mut source = phase("import", || Source::read(origin, &machine))?;
        if let Some(steps) = schedule {
            let Source { graph, nodes, .. } = &source;
            source.steps = UserSteps::read(steps.text()?, node.as_deref(), graph, nodes)?;
        }
        // The source has them now.
        machine.options.inputs.clear();
        Ok(Pipeline { source, machine })
    }

    pub fn simplify(&self) -> Graph {
        phase("simplify", || raddle_plan::simplify(&self.source.graph))
    }

    pub fn schedule(&self) -> Result<(Schedule, Nest)> {
        self.lower(|_| Ok(())).map(|(schedule, nest, ())| (schedule, nest))
    }

    pub fn generate(&self) -> Result<(Schedule, Nest, Module)> {
        rayon::in_place_scope(|scope| {
            // Planning leaves the other processors idle.
            let is_builtin = self.machine.compiler == Compiler::Builtin;
            scope.spawn(move |_| is_builtin.then(raddle_codegen::prepare).unwrap_or_default());
            self.lower(|nest| self.machine.generate(nest))
        })
    }

    /// What `lower` makes of the nest. If it refuses a step that a rule chose, the nest is another.
    pub fn lower<T>(
        &self,
        lower: impl Fn(&Nest) -> Result<T, Refusal>,
    ) -> Result<(Schedule, Nest, T)> {
        let (graph, own) = (self.simplify(), &self.source.steps);
        let (target, exact) = (&self.machine.target, self.machine.options.exact);
        let finish = |schedule, nest| lower(&nest).map(|made| (schedule, nest, made));
        let retry = |rest: &_| raddle_plan::schedule(&graph, rest, target, exact, |_, _| Ok(()));
        raddle_plan::schedule(&graph, &own.schedule, target, exact, finish)
            .map_err(|first| own.refuse_all(first, |rest| retry(rest).err()))
    }

    /// The module, from the cache if it is there. One whose schedule earns warnings is never kept,
    /// so that `warn` hears of them every time.
    pub fn module(&self, warn: impl FnMut(&Refusal)) -> Result<Module> {
        let (Machine { target, compiler, options, .. }, graph) =
            (&self.machine, &self.source.graph);
        let settings = (self.source.steps.schedule.to_string(), target, compiler, options.exact);
        // The built-in compiler needs no folder, and the C compiler will ask for one.
        let entry = Cache::find().ok().zip(ModuleKey::new(graph, settings));
        let kept = || entry.as_ref().and_then(|(cache, key)| cache.module(key, graph));
        if let Some(module) = phase("look up", kept) {
            return Ok(module);
        }
        let (_, nest, module) = self.generate()?;
        nest.warnings.iter().for_each(warn);
        if let Some((cache, key)) = entry.filter(|_| nest.warnings.is_empty()) {
            phase("keep", || cache.store_module(&key, &module));
        }
        Ok(module)
    }
}
