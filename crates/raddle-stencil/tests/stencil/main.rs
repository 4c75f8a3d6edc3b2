//! Stencil programs from text to the interpreter's results.

mod dialect;
mod errors;

use std::path::Path;

use raddle_ir::{Array, Scalar, interpreter};
use raddle_stencil::Program;

#[track_caller]
fn read(text: &str) -> Program {
    Program::read(text, None)
        .unwrap_or_else(|error| panic!("{error} at `{}`\n{text}", &text[error.span.clone()]))
}

/// Element `n` of argument `position`.
fn input(position: usize, n: usize) -> f64 {
    ((n * n + 3 * n + 5 * position) % 17) as f64 - 8.0
}

/// Each field's values after the run.
#[track_caller]
fn run(program: &Program) -> Vec<Vec<f64>> {
    let graph = program.graph().unwrap_or_else(|error| panic!("{error}\n{program}")).graph;
    let array = |(position, &id): (usize, &raddle_ir::TensorId)| {
        let values = (0..graph[id].elements() as usize)
            .map(|n| Scalar::Float(input(position, n)).fitted(graph[id].dtype));
        Array::from_values(
            graph[id].dtype,
            graph[id].shape().iter().map(|&n| n as usize).collect(),
            values,
        )
    };
    let inputs: Vec<_> = graph.inputs().iter().enumerate().map(array).collect();
    let outputs = interpreter::run(&graph, &inputs).unwrap();
    outputs.iter().map(|output| output.values().map(Scalar::as_f64).collect()).collect()
}

/// The results, which the printed program must also give. It must print the same again.
#[track_caller]
fn results(program: &Program) -> Vec<Vec<f64>> {
    let (printed, results) = (program.to_string(), run(program));
    let again = read(&printed);
    assert_eq!((again.to_string(), run(&again)), (printed, results.clone()));
    results
}

fn example(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/stencils");
    std::fs::read_to_string(folder.join(name).with_added_extension("mlir")).unwrap()
}

#[test]
fn tensorizing_keeps_the_results() {
    let from_xdsl = ["asymmetric", "box27", "chained", "star25", "star7_small", "star7_time"];
    for name in from_xdsl.into_iter().chain(["star7_scalar", "star7_wide_halo", "limiter"]) {
        let program = read(&example(name));
        let (expected, tensorized) = (results(&program), program.tensorized().unwrap());
        assert_eq!(results(&tensorized), expected, "{name}");
        assert_eq!(tensorized.graph().unwrap().notes, [""; 0], "{name}");
        if from_xdsl.contains(&name) {
            let theirs = read(&example(&format!("{name}.tensorized")));
            assert_eq!(results(&theirs), expected, "{name}");
            assert!(theirs.graph().unwrap().notes[0].contains("does not say"), "{name}");
        }
    }
}

#[test]
fn the_tensorized_form() {
    let tensorized = |name| read(&example(name)).tensorized().unwrap().to_string();
    let large = tensorized("star7_large");
    for part in [
        "%a: memref<1024x512xtensor<512xf32>>",
        "[0] [510] [1] : tensor<512xf32> to tensor<510xf32>",
        "dense<2.5e-1> : tensor<510xf32>",
        "z_offset = 1",
    ] {
        assert!(large.contains(part), "{part}\n{large}");
    }
    let scalar = tensorized("star7_scalar");
    assert!(
        scalar.contains("tensor.empty()") && scalar.contains("linalg.fill ins(%k : f32)"),
        "{scalar}"
    );
    let error = read(&example("star5_2d")).tensorized().unwrap_err();
    assert!(error.message.contains("three dimensions"), "{error}");
}

#[test]
fn line_ends_and_unknown_bounds_make_no_difference() {
    let text = example("chained");
    let mut unknown = text.replace('\n', "\r\n\r\n");
    for bounds in ["[-2,8]x[-2,7]x[-2,16]", "[-1,7]x[-1,6]x[-1,15]", "[0,6]x[0,5]x[0,14]"] {
        unknown = unknown.replace(&format!("temp<{bounds}"), "temp<?x?x?");
    }
    assert_eq!(read(&unknown).to_string(), read(&text).to_string());
}
