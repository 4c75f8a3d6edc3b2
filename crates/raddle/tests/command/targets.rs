//! Targets of other machines, and programs that run through a runner.

use raddle_ir::{Array, DType};
use serde_json::Value;

use crate::workspace::Workspace;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const RVV: [&str; 3] = ["riscv64-v128", "riscv64-v256", "riscv64-v512"];

fn softmax() -> Workspace {
    Workspace::new().file("k.rad", include_str!("../../../../examples/kernels/softmax.rad"))
}

/// What `bench/run.py instructions` says of `k.rad`.
fn counts(workspace: &Workspace, targets: &[&str]) -> Value {
    let (raddle, targets) = (env!("CARGO_BIN_EXE_raddle"), targets.join(" "));
    let script = format!("python3 '{REPOSITORY}/bench/run.py' instructions");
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
    let drops = "#!/bin/sh\n\"$1\" </dev/null; echo connection lost >&2; exit 255";
    let workspace = softmax().file("drops.txt", drops);
    workspace.shell("cp drops.txt drops && chmod +x drops");
    for (runner, status, phrase) in [
        ("no-such-runner", 4, "no such command"),
        ("false", 4, "did not run"),
        ("./drops", 4, "connection lost"),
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
    assert!(times.contains("under emulation"), "{times}");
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

/// `k.rad` must give the same bits on each target as on this machine.
fn gives_the_native_bits(workspace: &Workspace, flags: &str, targets: &[&str]) {
    workspace.succeeds(&format!("run k.rad --output native --check=full{flags}"));
    for target in targets {
        workspace.succeeds(&format!("run k.rad --output {target} --target {target}{flags}"));
        workspace.shell(&format!("diff -r native {target}"));
    }
}

#[test]
#[ignore = "needs clang, the cross libraries and qemu-user"]
fn rvv_converts_between_all_types() {
    let pairs = || DType::ALL.into_iter().flat_map(|from| DType::ALL.map(|to| (from, to)));
    let stage = |(from, to): (DType, DType)| {
        let value = match from.is_float() && to.is_integer() {
            true if to.is_signed() => format!("x_{from}[i] * 64.0"),
            true => format!("abs(x_{from}[i]) * 128.0"),
            false => format!("x_{from}[i]"),
        };
        format!("{from}_{to}[i] = {to}({value})\n")
    };
    let inputs = DType::ALL.map(|dtype| format!("x_{dtype}: {dtype}[37]")).join(", ");
    let outputs = Vec::from_iter(pairs().map(|(from, to)| format!("{from}_{to}"))).join(", ");
    let kernel =
        format!("kernel k({inputs}) -> {outputs} {{\n{}}}", String::from_iter(pairs().map(stage)));
    gives_the_native_bits(&Workspace::new().file("k.rad", kernel), "", &RVV[..1]);
}

fn every_half() -> Workspace {
    // The first factor makes ties, and the second only just misses them.
    let kernel = "kernel k(x: f16[N]) -> wide, tied, above, whole {
      wide[i] = f32(x[i])
      tied[i] = f16(f32(x[i]) * 1.5)
      above[i] = f16(f64(x[i]) * 1.500000000001)
      whole[i < N] = f16(i32(i) - 30000)
    }";
    let numbers = (0..=u16::MAX).filter(|bits| bits & 0x7fff <= 0x7c00);
    let bytes: Vec<_> = numbers.flat_map(u16::to_le_bytes).collect();
    let halves = Array::from_bytes(DType::F16, vec![bytes.len() / 2], bytes);
    Workspace::new().file("k.rad", kernel).array("x.npy", &halves)
}

#[test]
#[ignore = "needs clang, the cross libraries and qemu-user"]
fn every_half_is_widened_and_rounded_alike() {
    gives_the_native_bits(&every_half(), " --input x=x.npy", &["riscv64", RVV[0], "aarch64"]);
}

#[test]
fn a_compiler_without_halves_gives_the_same_bits() {
    let workspace = every_half();
    workspace.succeeds("run k.rad --input x=x.npy --output usual --check=full");
    // gcc 11 and clang 14 lack the type on x86.
    let workspace = workspace.with_cc("cc -U__FLT16_MANT_DIG__");
    for cpu in ["", "baseline"] {
        let run = "\"$RADDLE\" run k.rad --input x=x.npy --output bare";
        workspace.shell(&format!("RADDLE_CPU={cpu} {run} && diff -r usual bare"));
    }
}

#[test]
fn the_processor_can_be_taken_for_a_lesser_one() {
    let workspace = softmax().variable("RADDLE_CPU", "baseline");
    assert!(workspace.succeeds("bench k.rad --seconds 0").contains("baseline"));
    workspace.succeeds("tune xtc:matmul:4x4x4 --trials 1 --seconds 0");
    workspace.variable("RADDLE_CPU", "z80").fails("run k.rad", 2, &["RADDLE_CPU is `z80`"]);
}

#[test]
#[ignore = "needs Python, clang, the cross libraries and qemu-user"]
fn padding_strides_and_truncation_are_vectors_on_rvv() {
    for body in [
        "y[h < 20, v < 20] = sum(r < 3, s < 3) if 2 * h + r >= 1 and 2 * v + s >= 1 then x[2 * h + r - 1, 2 * v + s - 1] else 0.0",
        "y[i, j] = if j <= i then x[j, i] else x[i, 0]",
        "y[i, j] = i8(x[i, j] * 100.0)",
    ] {
        let workspace =
            Workspace::new().file("k.rad", format!("kernel k(x: f32[40, 40]) -> y {{ {body} }}"));
        workspace.succeeds("run k.rad --target riscv64-v128 --check=full");
        let counts = counts(&workspace, &["riscv64", RVV[0]]);
        let executed = |target: &str| counts[target]["executed"].as_u64().unwrap();
        assert!(2 * executed(RVV[0]) < executed("riscv64"), "{body}\n{counts}");
    }
}
