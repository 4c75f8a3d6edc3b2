//! Compiled models against ONNX Runtime's outputs, in the folders that `bench/` writes.

use std::path::{Path, PathBuf};

use raddle::{Array, Scalar};
use raddle_import::npy;
use rayon::prelude::*;

use crate::workspace::Workspace;

const TOLERANCE: f64 = 1e-4;

fn corpus(part: &str) -> PathBuf {
    let usual = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/corpus");
    let folder = std::env::var_os("RADDLE_CORPUS").map_or(usual, PathBuf::from).join(part);
    folder.canonicalize().unwrap_or_else(|cause| panic!("{}: {cause}", folder.display()))
}

fn is_close(found: &Array, expected: &Array) -> bool {
    let sizes = expected.values().map(|value| value.as_f64().abs());
    let allowed = TOLERANCE * sizes.filter(|size| size.is_finite()).fold(0.0, f64::max);
    let close = |pair| match pair {
        (Scalar::Float(a), Scalar::Float(b)) => {
            a == b || (a - b).abs() <= allowed || (a.is_nan() && b.is_nan())
        }
        (a, b) => a == b,
    };
    (found.dtype(), found.shape()) == (expected.dtype(), expected.shape())
        && found.values().zip(expected.values()).all(close)
}

/// What went wrong with a case, if anything did.
fn fault(case: &Path) -> Option<String> {
    let workspace = Workspace::new();
    std::os::unix::fs::symlink(case, workspace.path("case")).unwrap();
    let outcome = workspace.raddle("run case/model.onnx --inputs case/inputs --output out --check");
    if outcome.status != Some(0) {
        return Some(format!("{}: {}", case.display(), outcome.stderr));
    }
    let names = workspace.list("case/expected");
    assert_eq!(names, workspace.list("out"));
    let expected = |name: &str| npy::read(&case.join("expected").join(name)).unwrap();
    let differs =
        |name: &&String| !is_close(&workspace.read(&format!("out/{name}")), &expected(name));
    names.iter().find(differs).map(|name| format!("{}: {name} differs\n", case.display()))
}

#[test]
#[ignore = "needs `python bench/export_models.py target/corpus/models minilm`"]
fn minilm() {
    assert_eq!(fault(&corpus("models/minilm")), None);
}

#[test]
#[ignore = "needs `python bench/export_models.py target/corpus/models yolo9000`"]
fn yolo9000() {
    assert_eq!(fault(&corpus("models/yolo9000")), None);
}

#[test]
#[ignore = "needs `python bench/export_cases.py target/corpus/cases`"]
fn operator_cases() {
    let entries = corpus("cases").read_dir().unwrap();
    let cases: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    let faults: Vec<_> = cases.par_iter().filter_map(|case| fault(case)).collect();
    assert!(!cases.is_empty() && faults.is_empty(), "{}", faults.concat());
}
