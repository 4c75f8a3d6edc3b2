//! Random programs must give the same fields by every route.

use std::panic::catch_unwind;

use crate::time_tile;
use raddle_ir::{Array, DType, Scalar};
use raddle_ir::{TensorId, interpreter};
use raddle_mesh::csl::Arch;
use raddle_mesh::{Mesh, Run};
use raddle_stencil::Program;

use crate::programs::{Case, Limits};

const LIMITS: Limits = Limits { size: [4, 4, 19], reach: 3, steps: 5 };

type Fields = Vec<Vec<f32>>;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// The seeds that `RADDLE_FUZZ_SEED` and `RADDLE_FUZZ_CASES` choose.
pub fn seeds(default_count: u64) -> std::ops::Range<u64> {
    let first = setting("RADDLE_FUZZ_SEED", 0);
    first..first + setting("RADDLE_FUZZ_CASES", default_count)
}

/// A program with as many of its time steps as need no rounding, its inputs and its results.
pub fn exact_case(seed: u64, limits: Limits) -> (String, Vec<Array>, Fields) {
    let mut case = Case::draw(seed, limits);
    let expected = loop {
        match case.expected() {
            Some(expected) => break expected,
            None => case.steps -= 1,
        }
    };
    let array = |(shape, values): (_, Vec<f32>)| {
        Array::from_values(DType::F32, shape, values.into_iter().map(|x| Scalar::Float(x.into())))
    };
    (case.text(), case.inputs().into_iter().map(array).collect(), expected)
}

pub fn rounding_inputs(program: &Program) -> Vec<Array> {
    inputs_of(&program.graph().unwrap().graph)
}

/// Values from -1 to 1, or for integers from -9 to 9.
pub fn inputs_of(graph: &raddle_ir::Graph) -> Vec<Array> {
    let input = |&id: &TensorId| {
        let (dtype, shape) = (graph[id].dtype, graph[id].shape());
        let value = |n| match (1.7 * n as f64 + f64::from(id.0)).sin() {
            value if dtype.is_float() => Scalar::Float(value),
            value => Scalar::Int((10.0 * value) as i64),
        };
        let shape = shape.into_iter().map(|extent| extent as usize).collect();
        Array::from_values(dtype, shape, (0..graph[id].elements()).map(value))
    };
    graph.inputs().iter().map(input).collect()
}

pub fn values(arrays: &[Array]) -> Fields {
    arrays.iter().map(|array| array.values().map(|x| x.as_f64() as f32).collect()).collect()
}

pub fn interpreted(program: &Program, inputs: &[Array]) -> Vec<Array> {
    interpreter::run(&program.graph().unwrap().graph, inputs).unwrap()
}

pub fn mesh(program: &Program, arch: Arch) -> Result<Mesh, raddle_mesh::grid::Error> {
    Mesh::new(&raddle_plan::simplify(&program.graph().unwrap().graph), arch)
}

pub fn simulated(program: &Program, arch: Arch, inputs: &[Array]) -> Run {
    let mesh = mesh(program, arch).unwrap_or_else(|error| panic!("{error}\n{program}"));
    let run = mesh.simulate(inputs).unwrap_or_else(|error| panic!("{error}\n{program}"));
    assert_eq!(run.report.stranded_wavelets, 0, "{program}");
    run
}

fn compiled(text: &str, inputs: &[Array]) -> Vec<Array> {
    let model = time_tile::compile(text, "", 2).unwrap_or_else(|error| panic!("{error}\n{text}"));
    time_tile::run(model, inputs)
}

fn check(seed: u64, is_compiled: bool) {
    let (text, inputs, expected) = exact_case(seed, LIMITS);
    let agree = |route: &str, found: Vec<Array>| {
        assert!(values(&found) == expected, "seed {seed} is wrong {route}:\n{text}");
    };
    let read = |text: &str| Program::read(text, None).unwrap_or_else(|e| panic!("{e}\n{text}"));
    let program = read(&text);
    let columns = read(&program.tensorized().unwrap().to_string());
    agree("in the interpreter", interpreted(&program, &inputs));
    agree("when printed", interpreted(&read(&program.to_string()), &inputs));
    agree("when tensorized", interpreted(&columns, &inputs));
    let (arch, form) = [(Arch::Wse3, &program), (Arch::Wse2, &columns)][seed as usize % 2];
    agree("as CSL", simulated(form, arch, &inputs).outputs);
    if is_compiled {
        agree("on the processor", compiled(&text, &inputs));
    }
}

#[test]
fn every_route_gives_the_same_fields() {
    // The C compiler takes most of the time, so by default it gets only some of the programs.
    let every = if std::env::var_os("RADDLE_FUZZ_CASES").is_some() { 1 } else { 6 };
    let fails = |&seed: &u64| catch_unwind(|| check(seed, seed % every == 0)).is_err();
    assert_eq!(Vec::from_iter(seeds(120).filter(fails)), [0; 0], "these seeds fail");
}
