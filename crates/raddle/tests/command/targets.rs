//! Targets of other machines, and programs that run through a runner.

use serde_json::Value;

use crate::workspace::Workspace;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const RVV: [&str; 3] = ["riscv64-v128", "riscv64-v256", "riscv64-v512"];

fn softmax() -> Workspace {
    Workspace::new().file("k.rad", include_str!("../../../../examples/kernels/softmax.rad"))
}

/// What `bench/count_instructions.py` says of `k.rad`.
fn counts(workspace: &Workspace, targets: &[&str]) -> Value {
    let (raddle, targets) = (env!("CARGO_BIN_EXE_raddle"), targets.join(" "));
    let script = format!("python3 '{REPOSITORY}/bench/count_instructions.py'");
    let line = format!("{script} k.rad --json --raddle '{raddle}' --targets {targets}");
    serde_json::from_str(&workspace.shell(&line)).unwrap()
}

#[test]
fn a_runner_runs_checks_and_times_a_program() {
    let board = "cp \"$1\" copy && exec ./copy";
    let workspace = Workspace::convnet().file("board", board);
    workspace.succeeds("run model.onnx --output here");
    let raddle = env!("CARGO_BIN_EXE_raddle");
    let report = workspace
        .shell(&format!("'{raddle}' run model.onnx --runner 'sh board' --check --output there"));
    assert!(report.contains("check passed"), "{report}");
    workspace.shell("test -x copy && diff -r here there");
    let times: Value = serde_json::from_str(
        &workspace.succeeds("bench model.onnx --runner env --json --seconds 0"),
    )
    .unwrap();
    assert!(times["min_ms"].as_f64().unwrap() > 0.0 && times["emulated"] == false, "{times}");
}

#[test]
fn a_runner_that_does_not_work_is_named() {
    let workspace = softmax();
    for (runner, status, phrase) in [
        ("no-such-runner", 4, "no such command"),
        ("false", 4, "did not start"),
        ("yes", 4, "standard output"),
        ("'open", 2, "quotes"),
    ] {
        workspace.fails(&format!("run k.rad --runner {runner}"), status, &[phrase]);
    }
}

#[test]
fn missing_tools_are_named_with_their_packages() {
    let workspace = softmax().variable("PATH", "nowhere").variable("CC", "");
    workspace.fails("run k.rad --target riscv64-v128", 4, &["qemu-riscv64", "qemu-user"]);
    for line in ["show k.rad --stage asm", "run k.rad --runner /usr/bin/env"] {
        let line = format!("{line} --target riscv64-v128");
        workspace.fails(&line, 4, &["clang-19", "lld-19", "libc6-dev-riscv64-cross"]);
    }
    workspace.succeeds("build k.rad --target riscv64-v128 --output c");
    workspace.fails("run k.rad --target sparc", 2, &["aarch64", "riscv64-v512"]);
}

#[test]
fn softmax_on_rvv_is_all_strips_and_the_same_for_every_length() {
    let workspace = softmax();
    let [source, others @ ..] = RVV
        .map(|target| workspace.succeeds(&format!("show k.rad --stage source --target {target}")));
    assert!(others.iter().all(|other| *other == source));
    let kernel = source.split_once("#define KERNEL").unwrap().1;
    for part in ["RADDLE_STRIPS", "vfredmax", "vfredusum", "_tu("] {
        assert!(kernel.contains(part), "{part}\n{kernel}");
    }
    assert!(!kernel.contains("f32x") && !kernel.contains("fma_f32"), "{kernel}");
}

#[test]
#[ignore = "needs clang, the cross libraries and qemu-user"]
fn a_network_is_right_on_every_foreign_processor() {
    let workspace = Workspace::convnet();
    for target in ["aarch64", "riscv64"].into_iter().chain(RVV) {
        workspace.succeeds(&format!("run model.onnx --target {target} --check=full --threads 3"));
    }
    let times = workspace.succeeds("bench model.onnx --target riscv64-v256 --seconds 0");
    assert!(times.contains("under qemu"), "{times}");
    let lacking = "run model.onnx --target riscv64-v128 --runner qemu-riscv64";
    workspace.fails(lacking, 4, &["lacks an instruction of `riscv64-v128`"]);
}

#[test]
#[ignore = "needs Python, clang, the cross libraries and qemu-user"]
fn softmax_on_rvv_takes_few_instructions() {
    let counts = counts(&softmax(), &RVV);
    for (target, most) in RVV.into_iter().zip([9000, 5000, 3000]) {
        let count = |kind: &str| counts[target][kind].as_u64().unwrap();
        assert!(count("static") < 300 && count("executed") <= most, "{counts}");
    }
}

#[test]
#[ignore = "needs Python, clang, the cross libraries and qemu-user"]
fn a_sum_over_a_middle_axis_takes_under_a_third_of_the_scalar_instructions() {
    let kernel = "kernel k(x: f32[14, 23, 67, 99]) -> y { y[a, c, d] = sum(b) x[a, b, c, d] }";
    let counts = counts(&Workspace::new().file("k.rad", kernel), &["riscv64", RVV[0]]);
    let executed = |target: &str| counts[target]["executed"].as_u64().unwrap();
    assert!(3 * executed(RVV[0]) < executed("riscv64"), "{counts}");
}

#[test]
#[ignore = "needs Python, clang, the cross libraries and qemu-user"]
fn a_product_on_rvv_uses_longer_vectors_where_it_has_them() {
    let kernel = "kernel k(a: f32[24, 64], const w: f32[64, 128]) -> y { y[i, j] = sum(k) a[i, k] * w[k, j] }";
    let counts = counts(&Workspace::new().file("k.rad", kernel), &RVV);
    let [short, middle, long] = RVV.map(|target| counts[target]["executed"].as_u64().unwrap());
    assert!(10 * middle < 6 * short && 10 * long < 6 * middle, "{counts}");
}
