//! The importer's graphs, interpreted, against ONNX Runtime's outputs.

use std::path::{Path, PathBuf};

use raddle_import::onnx;
use raddle_ir::{Array, interpreter};
use raddle_runtime::npy;

/// The largest difference, as a share of the largest finite expected value.
fn error(found: &Array, expected: &Array) -> f64 {
    assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()));
    let numbers = |array: &Array| array.values().map(|value| value.as_f64()).collect::<Vec<_>>();
    let (found, expected) = (numbers(found), numbers(expected));
    let scale = expected.iter().filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most));
    let difference = |(a, b): (&f64, &f64)| match (a - b).abs() {
        _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        gap if gap.is_nan() => f64::INFINITY,
        gap => gap / scale,
    };
    found.iter().zip(&expected).map(difference).fold(0.0, f64::max)
}

fn largest_error(case: &Path) -> f64 {
    let tensor =
        |kind: &str, name: &str| npy::read(&case.join(format!("{kind}/{name}.npy"))).unwrap();
    let model = onnx::Model::open(&case.join("model.onnx")).unwrap();
    let inputs = model
        .input_names(|_| false)
        .into_iter()
        .map(|name| (name.clone(), tensor("inputs", &name)));
    let bindings = raddle_ir::Bindings { inputs: inputs.collect(), ..Default::default() };
    let graph = model.import(&bindings).unwrap().graph;
    let inputs: Vec<_> =
        graph.inputs().iter().map(|&id| tensor("inputs", &graph[id].label)).collect();
    let results = interpreter::run(&graph, &inputs).unwrap();
    let errors = graph.outputs().iter().zip(&results);
    errors
        .map(|(output, found)| error(found, &tensor("expected", &output.name)))
        .fold(0.0, f64::max)
}

#[test]
#[ignore = "needs `python checks/export_cases.py target/corpus/cases`"]
fn operator_cases_mean_what_onnx_runtime_computes() {
    let usual = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/corpus");
    let folder = std::env::var_os("RADDLE_CORPUS").map_or(usual, PathBuf::from).join("cases");
    let cases: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!cases.is_empty());
    let errors = cases.iter().map(|case| (case.file_name().unwrap(), largest_error(case)));
    let wrong: Vec<_> = errors.filter(|&(_, error)| error > 1e-4).collect();
    assert!(wrong.is_empty(), "{wrong:?}");
}
