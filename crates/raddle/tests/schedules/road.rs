//! What the file tests and the fuzzer share: compiling, inputs and comparison.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{LazyLock, Mutex, PoisonError};

use raddle_ir::Bindings;
use raddle_ir::interpreter::{self, Slack};
use raddle_ir::numerics::{pin_roundings, widen_halves};
use raddle_ir::{Array, DType, Graph, Scalar, Tensor};
use raddle_lang::Kernel;
use raddle_lang::diagnostic::{Error, Source};
use raddle_module::{Compiler, Module};
use raddle_runtime::{Executable, Loaded};
use raddle_schedule::{Nest, Refusal, Schedule};
use raddle_target::{Isa, Target};
use raddle_toolchain::{Build, Cache, Toolchain};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Inputs are whole numbers up to this size, so that their sums are exact in any order.
pub const LARGEST_INPUT: i64 = 4;

pub fn build(target: &Target) -> Build<'_> {
    static TOOLCHAINS: Mutex<BTreeMap<&str, &Toolchain>> = Mutex::new(BTreeMap::new());
    static CACHE: LazyLock<Cache> =
        LazyLock::new(|| Cache::at(Path::new(env!("CARGO_TARGET_TMPDIR")).join("schedules")));
    let find = || &*Box::leak(Box::new(Toolchain::for_target(target).unwrap()));
    let mut toolchains = TOOLCHAINS.lock().unwrap_or_else(PoisonError::into_inner);
    Build::new(toolchains.entry(target.name()).or_insert_with(find), &CACHE, target)
}

/// The machine's own target, and the narrower one if it has both.
pub fn targets() -> Vec<Target> {
    let narrow = Target::named("x86-64-v3").ok().filter(|target| target.runs_here());
    let native = Target::native();
    narrow.filter(|narrow| narrow.isa != native.isa).into_iter().chain([native]).collect()
}

/// For a test that asserts a choice: it is planned alike on every machine, and runs on this one.
pub fn planned_for(isa: Isa) -> Target {
    Target { isa: Target::native().isa, ..Target::typical(isa) }
}

/// Values depend only on the seed and the tensor's name and size.
pub fn random_value(tensor: &Tensor, seed: u64) -> Array {
    let seed =
        tensor.name.bytes().fold(seed, |seed, byte| seed.wrapping_mul(131) ^ u64::from(byte));
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let range = match tensor.dtype {
        DType::Bool => 0..=1,
        dtype if dtype.is_float() || dtype.is_signed() => -LARGEST_INPUT..=LARGEST_INPUT,
        _ => 0..=LARGEST_INPUT,
    };
    let values = (0..tensor.elements()).map(|_| Scalar::Int(random.random_range(range.clone())));
    Array::from_values(tensor.dtype, tensor.shape().iter().map(|&n| n as usize).collect(), values)
}

pub fn random_inputs(graph: &Graph, seed: u64) -> Vec<Array> {
    graph.inputs().iter().map(|&id| random_value(&graph[id], seed)).collect()
}

/// Reads a kernel, with random values for its constants.
pub fn read_kernel(source: &Source, bindings: Bindings, seed: u64) -> Result<Kernel, Error> {
    read_for(source, bindings, seed, true)
}

/// For tensor cores, the operands of products stay in `f16`.
pub fn read_for(
    source: &Source,
    mut bindings: Bindings,
    seed: u64,
    has_tensor_cores: bool,
) -> Result<Kernel, Error> {
    let open = raddle_lang::read_kernel(source, &bindings)?;
    for name in open.unbound_constants {
        let value = random_value(&open.graph[open.graph.find(&name).unwrap()], seed);
        bindings.inputs.insert(name, value);
    }
    let mut kernel = raddle_lang::read_kernel(source, &bindings)?;
    widen_halves(&mut kernel.graph, has_tensor_cores).unwrap();
    Ok(kernel)
}

pub struct Compiled {
    /// The given steps and the rules'.
    pub schedule: Schedule,
    pub nest: Nest,
    pub module: Module,
    pub slack: Slack,
}

pub fn compile(graph: &Graph, steps: &Schedule, target: &Target) -> Result<Compiled, Refusal> {
    compile_with(graph, steps, target, true, Compiler::Cc)
}

/// The first output of a compiled program.
pub fn run(compiled: &Compiled, target: &Target, inputs: &[Array], threads: usize) -> Array {
    let mut executable = Executable::load(&compiled.module, Some(&build(target)), threads).unwrap();
    inputs.iter().enumerate().for_each(|(n, input)| executable.set_input(n, input).unwrap());
    executable.run().unwrap();
    executable.output(0).unwrap()
}

/// The largest difference, as a share of the largest expected value.
pub fn relative_error(found: &Array, expected: &Array) -> f64 {
    let largest = |values: &mut dyn Iterator<Item = f64>| {
        values.map(f64::abs).max_by(f64::total_cmp).unwrap()
    };
    let mut differences =
        found.values().zip(expected.values()).map(|(a, b)| a.as_f64() - b.as_f64());
    largest(&mut differences) / largest(&mut expected.values().map(Scalar::as_f64))
}

pub fn compile_with(
    graph: &Graph,
    steps: &Schedule,
    target: &Target,
    exact: bool,
    compiler: Compiler,
) -> Result<Compiled, Refusal> {
    let mut graph = graph.clone();
    graph.is_for_gpu = target.gpu().is_some();
    let graph = raddle_plan::simplify(&graph);
    let schedule = raddle_plan::plan(&graph, steps, target, exact)?;
    let nest = raddle_schedule::apply(&graph, &schedule)?;
    let module = raddle_codegen::generate(&nest, target, compiler)?;
    Ok(Compiled { slack: raddle_schedule::slack(&graph, &schedule), schedule, nest, module })
}

/// The first element that is further than `tolerance` from the expected one, described.
pub fn difference(found: &Array, expected: &Array, tolerance: f64) -> Option<String> {
    if (found.dtype(), found.shape()) != (expected.dtype(), expected.shape()) {
        return Some(format!("it is {}{:?}", found.dtype(), found.shape()));
    }
    let agree = |pair: &(Scalar, Scalar)| match *pair {
        (Scalar::Float(a), Scalar::Float(b)) => {
            a == b || (a - b).abs() <= tolerance || a.is_nan() && b.is_nan()
        }
        (a, b) => a == b,
    };
    let mut wrong =
        found.values().zip(expected.values()).enumerate().filter(|each| !agree(&each.1));
    let (position, (value, right)) = wrong.next()?;
    let (count, all) = (1 + wrong.count(), found.len());
    Some(format!("{count} of {all} elements differ; number {position} is {value:?}, not {right:?}"))
}

/// The same for any difference, but that between two NaNs.
pub fn differing_bits(found: &Array, expected: &Array) -> Option<String> {
    let differ =
        |(a, b): &(Scalar, Scalar)| a != b && !(a.as_f64().is_nan() && b.as_f64().is_nan());
    let (position, (a, b)) =
        found.values().zip(expected.values()).enumerate().find(|own| differ(&own.1))?;
    Some(format!("number {position} is {a:?}, not {b:?}"))
}

/// Describes the first element that is outside its own bound. If there is none, gives the share of the
/// elements that rounding may give any value.
pub fn within_bounds(
    graph: &Graph,
    inputs: &[Array],
    found: &[Array],
    slack: &Slack,
) -> Result<f64, String> {
    let (mut graph, mut counts) = (graph.clone(), [0.0, 0.0]);
    pin_roundings(&mut graph);
    let outputs = Vec::from_iter(graph.outputs().iter().map(|output| output.tensor));
    let given = |id| Some(inputs[graph.inputs().iter().position(|&own| own == id)?].clone());
    let bounds = interpreter::bound(&graph, &outputs, given, slack).unwrap();
    for ((output, found), bounds) in graph.outputs().iter().zip(found).zip(bounds) {
        for (position, value) in found.values().enumerate() {
            let (bound, dtype) = (bounds.get(position), found.dtype());
            if !bound.holds(dtype, value) {
                let (name, limits) = (&output.name, bound.limits(dtype));
                return Err(format!(
                    "number {position} of `{name}` is {value:?}, outside {limits:?}"
                ));
            }
            counts[usize::from(bound.is_anything(dtype))] += 1.0;
        }
    }
    Ok(counts[1] / f64::max(counts[0] + counts[1], 1.0))
}
