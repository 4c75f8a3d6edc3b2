//! Compiles cases, runs them and says what went wrong.

use std::panic::{AssertUnwindSafe, catch_unwind};

use raddle_ir::interpreter::Slack;
use raddle_ir::{Array, Graph, interpreter};
use raddle_module::{Compiler, Module};
use raddle_runtime::cuda::{self, Emulator};
use raddle_runtime::{Error, Executable, Isolated, Loaded};
use raddle_schedule::Refusal;
use raddle_target::{Isa, Target};
use raddle_toolchain::Instrumentation;

use super::case::Case;
use super::values::Values;
use crate::road;

#[derive(Clone)]
pub struct Setting {
    pub target: Target,
    pub road: Road,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Road {
    Cc(Instrumentation),
    /// In this process.
    Builtin,
    /// The two must give the same bits.
    Both,
}

pub struct Failure {
    /// The same for failures that probably have one cause, and while a case is shrunk.
    pub kind: String,
    pub detail: String,
}

pub struct Accepted {
    pub graph: Graph,
    pub module: Module,
    /// The C, if `module` is to be held against it.
    pub twin: Option<Module>,
    pub slack: Slack,
}

/// `text` without the names and numbers that differ from case to case.
pub fn gist(text: &str) -> String {
    let plain: String = text.lines().next().unwrap_or("").split('`').step_by(2).collect();
    plain.chars().filter(|c| !c.is_ascii_digit()).take(90).collect()
}

/// The refusal of one of the case's steps is no failure, unless it was asked for in order to see
/// whether it is too cautious. That of a program with no steps always is.
pub fn compile(
    case: &Case,
    graph: Graph,
    Setting { target, road }: &Setting,
) -> Result<Result<Accepted, Refusal>, Failure> {
    let text = graph.to_string();
    let again = case.read(&text).map_or_else(|error| error, |graph| graph.to_string());
    if again != text {
        let differing = text.lines().zip(again.lines()).find(|pair| pair.0 != pair.1);
        let detail = differing.map_or(String::new(), |(a, b)| format!("{a}\n{b}\n{again}"));
        return Err(Failure { kind: "its text reads back as another graph".into(), detail });
    }
    match catch_unwind(AssertUnwindSafe(|| {
        let compiler = if matches!(road, Road::Cc(_)) { Compiler::Cc } else { Compiler::Builtin };
        road::compile_with(&graph, &case.schedule, target, false, compiler)
    })) {
        Ok(Ok(compiled)) => {
            let twin = || raddle_codegen::generate(&compiled.nest, target, Compiler::Cc).unwrap();
            let twin = (*road == Road::Both).then(twin);
            Ok(Ok(Accepted { graph, twin, module: compiled.module, slack: compiled.slack }))
        }
        Ok(Err(refusal)) if case.schedule.steps.is_empty() => {
            let kind = format!("the rules are refused: {}", gist(&refusal.reason));
            Err(Failure { kind, detail: refusal.to_string() })
        }
        Ok(Err(refusal)) => match std::env::var("RADDLE_FUZZ_REFUSAL") {
            Ok(wanted) if refusal.reason.contains(&wanted) => Err(Failure {
                kind: format!("refusal: {}", gist(&refusal.reason)),
                detail: refusal.to_string(),
            }),
            _ => Ok(Err(refusal)),
        },
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let detail = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("").to_owned();
            Err(Failure { kind: format!("panic: {:.50}", gist(&detail)), detail })
        }
    }
}

enum Program<'a> {
    Processor(Isolated<'a>),
    Emulated(Emulator),
    Device(&'a Target),
    /// With the program of the twins.
    Builtin(Option<Isolated<'a>>),
}

impl<'a> Program<'a> {
    fn build(modules: &[&'a Module], setting: &'a Setting) -> Result<Program<'a>, Error> {
        let (target, build) = (&setting.target, road::build(&setting.target));
        let instrumentation = match &setting.road {
            Road::Cc(instrumentation) => instrumentation,
            Road::Builtin => return Ok(Program::Builtin(None)),
            Road::Both => {
                let twins = Isolated::build(modules, &build, Instrumentation::Optimised)?;
                return Ok(Program::Builtin(Some(twins)));
            }
        };
        match target.isa {
            Isa::Cuda => Ok(Program::Device(target)),
            Isa::CudaEmulated => {
                for module in
                    modules.iter().filter(|_| *instrumentation == Instrumentation::Optimised)
                {
                    raddle_toolchain::nvrtc::cubins(module, target.gpu().unwrap(), build.cache)?;
                }
                Emulator::build(modules, build.cache, *instrumentation).map(Program::Emulated)
            }
            _ => Isolated::build(modules, &build, *instrumentation).map(Program::Processor),
        }
    }

    fn run(
        &self,
        position: usize,
        (module, sizes): (&Module, &[i64]),
        inputs: &[Array],
        threads: usize,
    ) -> Result<Vec<Array>, Error> {
        let mut loaded: Box<dyn Loaded> = match self {
            Program::Processor(program) => {
                return program.run_sized(position, sizes, inputs, threads);
            }
            Program::Builtin(_) => Box::new(Executable::load(module, None, threads)?),
            Program::Emulated(emulator) => Box::new(emulator.load(position)?),
            Program::Device(target) => {
                Box::new(cuda::load(module, target, road::build(target).cache)?)
            }
        };
        loaded.set_sizes(sizes)?;
        inputs.iter().enumerate().try_for_each(|(n, input)| loaded.set_input(n, input))?;
        loaded.run()?;
        (0..module.outputs.len()).map(|n| loaded.output(n)).collect()
    }
}

/// Builds the cases as one program, and returns for each what is wrong, or else the share of its
/// elements that rounding may give any value.
pub fn run(batch: &[(&Case, &Accepted)], setting: &Setting) -> Vec<Result<f64, Failure>> {
    let modules: Vec<_> =
        batch.iter().map(|each| each.1.twin.as_ref().unwrap_or(&each.1.module)).collect();
    match Program::build(&modules, setting) {
        Ok(program) => (0..batch.len()).map(|n| compare(&program, n, batch[n])).collect(),
        Err(_) if batch.len() > 1 => {
            batch.chunks(batch.len().div_ceil(2)).flat_map(|half| run(half, setting)).collect()
        }
        Err(error) => {
            let detail = error.to_string();
            let complaint = detail.split_once("error: ").map_or("", |parts| parts.1);
            vec![Err(Failure { kind: format!("bad C: {:.30}", gist(complaint)), detail })]
        }
    }
}

fn compare(
    program: &Program,
    position: usize,
    (case, accepted): (&Case, &Accepted),
) -> Result<f64, Failure> {
    let fail = |kind: &str, detail| Failure { kind: kind.to_owned(), detail };
    let fixed = case.fixed_graph().map_err(|e| fail("interpreter", e))?;
    let sizes: Vec<_> = accepted.graph.sizes.iter().map(|size| case.size_of(&size.name)).collect();
    let inputs = case.inputs(&fixed);
    let expected = match interpreter::run(&fixed, &inputs) {
        // A position was made of a NaN, or of a huge number.
        Err(interpreter::Error::IndexOutOfRange { .. }) if case.values != Values::Whole => {
            return Ok(1.0);
        }
        other => other.map_err(|e| fail("interpreter", e.to_string()))?,
    };
    let threads = 1 + case.seed as usize % 4;
    let found = program
        .run(position, (&accepted.module, &sizes), &inputs, threads)
        .map_err(|e| fail("crash", e.to_string()))?;
    if let Program::Builtin(Some(twins)) = program {
        let others = twins.run_sized(position, &sizes, &inputs, 1);
        for (found, other) in found.iter().zip(others.map_err(|e| fail("crash", e.to_string()))?) {
            road::differing_bits(found, &other)
                .map_or(Ok(()), |text| Err(fail("other bits", text)))?;
        }
    }
    let wrong = |text| fail("wrong result", format!("on {threads} threads: {text}"));
    let undecided = road::within_bounds(&fixed, &inputs, &found, &accepted.slack).map_err(wrong)?;
    // Bounds know nothing of sums that are exact in any order.
    let is_exact = case.values == Values::Whole && accepted.slack.is_empty();
    for ((name, found), expected) in
        case.outputs.iter().zip(&found).zip(&expected).filter(|_| is_exact)
    {
        // The interpreter rounds too.
        let tolerance = 2.0 * case.tensor(name).range.error;
        road::difference(found, expected, tolerance)
            .map_or(Ok(()), |text| Err(wrong(format!("`{name}`: {text}"))))?;
    }
    Ok(undecided)
}
