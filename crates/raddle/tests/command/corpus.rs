//! Compiled models against ONNX Runtime's outputs, in the folders of the exported corpus.

use std::fs;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde_json::Value;

use crate::workspace::Workspace;

fn corpus(part: &str) -> PathBuf {
    let usual = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/corpus");
    let folder = std::env::var_os("RADDLE_CORPUS").map_or(usual, PathBuf::from).join(part);
    folder.canonicalize().unwrap_or_else(|cause| panic!("{}: {cause}", folder.display()))
}

/// What went wrong with a case, if anything did.
fn fault(case: &Path, target: &str) -> Option<String> {
    let workspace = Workspace::new();
    std::os::unix::fs::symlink(case, workspace.path("case")).unwrap();
    let outcome = workspace.raddle(&format!(
        "run case/model.onnx --inputs case/inputs --output out --check --target {target}"
    ));
    if outcome.status != Some(0) {
        return Some(format!("{}: {}", case.display(), outcome.stderr));
    }
    let is_right = workspace.has_close_files("out", "case/expected");
    (!is_right).then(|| format!("{}: the outputs differ\n", case.display()))
}

#[test]
#[ignore = "needs `python bench/run.py export models target/corpus/models minilm`"]
fn minilm() {
    assert_eq!(fault(&corpus("models/minilm"), "native"), None);
}

#[test]
#[ignore = "needs the model of `minilm`, clang, the cross libraries and qemu-user"]
fn minilm_on_rvv_and_neon() {
    for target in ["riscv64-v256", "aarch64"] {
        assert_eq!(fault(&corpus("models/minilm"), target), None);
    }
}

#[test]
#[ignore = "needs the model of `minilm`, and a C++ compiler"]
fn minilm_on_the_gpu_emulator() {
    assert_eq!(fault(&corpus("models/minilm"), "cuda-emulated"), None);
}

#[test]
#[ignore = "needs `python bench/run.py export models target/corpus/models yolo9000`"]
fn yolo9000() {
    assert_eq!(fault(&corpus("models/yolo9000"), "native"), None);
}

#[test]
#[ignore = "needs `python checks/export_cases.py target/corpus/cases`"]
fn operator_cases() {
    let entries = corpus("cases").read_dir().unwrap();
    let cases: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    let target = std::env::var("RADDLE_CORPUS_TARGET").unwrap_or("native".to_owned());
    let faults: Vec<_> = cases.par_iter().filter_map(|case| fault(case, &target)).collect();
    assert!(!cases.is_empty() && faults.is_empty(), "{}", faults.concat());
}

/// Holds each element of the cases of one kind to the tolerance that the case states.
fn faults(kind: &str, unsupported: &[&str], target: &str) {
    let fault = |case: &PathBuf| {
        let facts: Value =
            serde_json::from_slice(&fs::read(case.join("case.json")).unwrap()).unwrap();
        (facts["kind"] == kind && !unsupported.iter().any(|name| case.ends_with(name))).then(|| {
            let workspace = Workspace::new();
            std::os::unix::fs::symlink(case, workspace.path("case")).unwrap();
            let flags = facts["flags"].as_array().unwrap().iter();
            let flags: String = flags.map(|word| format!(" {}", word.as_str().unwrap())).collect();
            let line = "run case/model.onnx --inputs case/inputs --output out --check=full";
            let outcome = workspace.raddle(&format!("{line}{flags} --target {target}"));
            let [relative, absolute] = ["rtol", "atol"].map(|key| facts[key].as_f64().unwrap());
            let is_right = workspace
                .has_files_within("out", "case/expected", |_, own| absolute + relative * own.abs());
            (!is_right).then(|| format!("{}: {}\n", case.display(), outcome.stderr))
        })
    };
    let cases = Vec::from_iter(corpus("faults").read_dir().unwrap().map(|own| own.unwrap().path()));
    let outcomes: Vec<_> = cases.par_iter().filter_map(fault).collect();
    let said: String = outcomes.iter().flatten().cloned().collect();
    assert!(!outcomes.is_empty() && said.is_empty(), "{said}");
}

#[test]
#[ignore = "needs `python checks/export_faults.py target/corpus/faults`"]
fn values_that_are_easy_to_get_wrong() {
    faults("wrong", &[], "native");
}

#[test]
#[ignore = "needs `python checks/export_faults.py target/corpus/faults`"]
fn models_that_are_easy_to_refuse_or_to_run_slowly() {
    faults("refused", &["group_query_attention_step"], "native");
    faults("slow", &[], "native");
}

#[test]
#[ignore = "needs `python checks/export_quantized.py target/corpus/faults`"]
fn quantized_operators_and_types() {
    faults("quantized", &[], "native");
}

#[test]
#[ignore = "needs the cases of `quantized_operators_and_types`, clang, the cross libraries and qemu-user"]
fn quantized_operators_on_neon_and_rvv() {
    for target in ["aarch64-dot", "aarch64-i8mm", "riscv64-v256"] {
        faults("quantized", &[], target);
    }
}
