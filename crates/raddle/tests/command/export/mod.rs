//! `raddle build`, and the programs that it writes.

use std::fs;

use raddle_ir::DType::{F32, I64};

use crate::model::Model;
use crate::workspace::{Workspace, floats, integers, weights};

const SOFTMAX: &str = "kernel softmax(x: f32[R, C]) -> y {
  m[i] = maximum(j) x[i, j]
  e[i, j] = exp(x[i, j] - m[i])
  s[i] = sum(j) e[i, j]
  y[i, j] = e[i, j] / s[i]
}";

/// Does what the Makefile of the folder `c` does, so that a test needs no `make`.
pub const COMPILE: &str = "cd c && cc -O2 $(sed -n 's/^KERNEL_FLAGS = //p' Makefile) -c kernels.c \
                       && cc interface.c threads.c run.c kernels.o -lm -pthread -o run";

fn convnet() -> Workspace {
    Workspace::convnet().array("in/image.npy", &weights(&[1, 3, 32, 32]))
}

/// `command` must write into `found` the same files as `raddle run` does.
#[track_caller]
fn agrees(workspace: &Workspace, command: &str, program: &str) {
    workspace.succeeds(&format!("run {program} --inputs in --output expected --check"));
    workspace.shell(&format!("{command} && diff -r expected found && rm -r expected found"));
}

#[test]
fn an_exported_model_gives_the_same_bits_on_any_number_of_threads() {
    let workspace = convnet();
    workspace.succeeds("build model.onnx --output c");
    workspace.shell(COMPILE);
    for threads in [1, 3] {
        agrees(&workspace, &format!("c/run in found --threads {threads}"), "model.onnx");
    }
    assert!(workspace.shell("c/run in a/b/c --seconds 0").starts_with("min "));
}

#[test]
fn unbound_dimensions_become_arguments() {
    let kernel = "kernel dense(a: f32[N, 24], const w: f32[24, 40]) -> y, c {
      c[i, j] = sum(k) a[i, k] * w[k, j]
      y[i] = maximum(j) c[i, j]
    }";
    let mut workspace =
        Workspace::new().file("dense.rad", kernel).array("in/w.npy", &weights(&[24, 40]));
    assert!(
        workspace.succeeds("build dense.rad --inputs in --output c").contains("N: an argument")
    );
    workspace.succeeds("build dense.rad --inputs in --dim N=2..50 --output c");
    workspace.shell(COMPILE);
    for rows in [2, 7, 50] {
        workspace = workspace.array("in/a.npy", &weights(&[rows, 24]));
        workspace.succeeds("run dense.rad --inputs in --output expected --check");
        workspace.shell("c/run in found");
        assert!(workspace.has_close_files("found", "expected"), "{rows} rows");
    }
    for rows in [1, 51] {
        workspace = workspace.array("in/a.npy", &weights(&[rows, 24]));
        workspace.shell_fails("c/run in found", 1, &["a.npy", &format!("`N` {rows}"), "2 to 50"]);
    }
}

#[test]
fn default_ranges_start_at_the_least_size_that_a_kernel_allows() {
    let kernel = "kernel k(x: f32[M, N]) -> y { y[i, j < N - 2] = x[i, j] + x[i, j + 2] }";
    let workspace = Workspace::new().file("k.rad", kernel).array("in/x.npy", &weights(&[1, 3]));
    let report = workspace.succeeds("build k.rad --output c");
    assert!(
        report.contains("M: an argument, from 1 ") && report.contains("N: an argument, from 2 ")
    );
    workspace.shell(COMPILE);
    agrees(&workspace, "c/run in found", "k.rad");
}

#[test]
fn outputs_that_no_kernel_writes_and_hostile_names() {
    let (input, output) = ("x*/ EVIL(); /*\n@calls@ model_", "int\"??/");
    let model =
        Model::new(17).input(input, F32, "2 3").input("x", I64, "").constant("w", &weights(&[4]));
    let model = model.node("Neg", &[input], output, &[]).node("Identity", &[output], "int", &[]);
    let workspace = Workspace::of(model.output(output).output("int").output("w").output("x"))
        .array("in/x___EVIL________calls__model_.npy", &weights(&[2, 3]))
        .array("in/x.npy", &integers(&[], &[-7]));
    workspace.succeeds("build model.onnx --output c");
    workspace.shell(COMPILE);
    agrees(&workspace, "c/run in found", "model.onnx");
}

#[test]
fn no_name_of_a_dimension_reaches_the_source() {
    let name = "e*/EVIL/*";
    let model = Model::new(17).input("run", F32, name).node("Neg", &["run"], "y", &[]);
    let workspace = Workspace::of(model.output("y")).array("in/run.npy", &weights(&[3]));
    workspace.succeeds(&format!("build model.onnx --dim {name}=1..9 --name input --output c"));
    assert_eq!(workspace.shell("grep -rl '/EVIL' c || true"), "");
    workspace.shell(COMPILE);
    agrees(&workspace, &format!("c/run in found --dim '{name}=3'"), "model.onnx");
}

#[test]
#[cfg(target_os = "linux")]
fn the_runner_keeps_to_its_affinity_and_takes_the_workspace_that_its_sizes_need() {
    let kernel = "kernel k(x: f32[N]) -> y { t[i, j] = x[i] * x[j]\n y[i] = sum(j) t[i, j] * t[j, i] } schedule { t.parallel(i) }";
    let mut workspace =
        Workspace::new().file("k.rad", kernel).file("c/spy.c", include_str!("spy.c"));
    workspace.succeeds("build k.rad --dim N=.. --output c");
    workspace.shell(&format!("{COMPILE} spy.c -Wl,--wrap=pthread_create,--wrap=madvise"));
    for (size, printed) in [(9, ""), (1000, "huge pages\n")] {
        workspace = workspace.array("in/x.npy", &weights(&[size]));
        assert_eq!(workspace.shell("c/run in out"), printed);
    }
}

#[test]
fn the_runner_refuses_bad_input_and_writes_nothing() {
    let good = || {
        let model = Model::new(17)
            .input("table", F32, "3 2")
            .input("rows", I64, "2")
            .input("shape", I64, "1");
        let model = model.node("Gather", &["table", "rows"], "g", &[]).node(
            "Reshape",
            &["g", "shape"],
            "y",
            &[],
        );
        Workspace::of(model.output("y"))
            .array("in/table.npy", &weights(&[3, 2]))
            .array("in/rows.npy", &integers(&[2], &[2, -3]))
            .array("in/shape.npy", &integers(&[1], &[4]))
    };
    let built = good();
    built.succeeds("build model.onnx --inputs in --output c");
    built.shell(COMPILE);
    agrees(&built, "c/run in found", "model.onnx");

    let header = "{'descr': '>f4', 'fortran_order': True, 'shape': (3, 2)}\n";
    let values = (0..6).flat_map(|n| (n as f32).to_be_bytes());
    let file = [
        b"\x93NUMPY\x01\0",
        &[header.len() as u8, 0][..],
        header.as_bytes(),
        &Vec::from_iter(values),
    ]
    .concat();
    let run = format!("'{}' in found", built.path("c/run").display());
    agrees(&good().file("in/table.npy", &file), &run, "model.onnx");
    let other_weights = vec![0; fs::read(built.path("c/model.weights")).unwrap().len()];
    for (workspace, flags, status, phrase) in [
        (good().array("in/rows.npy", &integers(&[2], &[0, 3])), "", 1, "within -3..3; it is 3"),
        (good().array("in/shape.npy", &integers(&[1], &[2])), "", 1, "value of `shape`"),
        (
            good().array("in/table.npy", &weights(&[2, 3])),
            "",
            1,
            "shape (3, 2,), not f4 and (2, 3,)",
        ),
        (good().array("in/rows.npy", &floats(&[2], &[0.0, 1.0])), "", 1, "type i8"),
        (good().file("in/table.npy", &file[..file.len() - 1]), "", 1, "not as long"),
        (good().file("in/table.npy", "1,2,3"), "", 1, "not a .npy file"),
        (Workspace::new(), "", 1, "in/table.npy: cannot read"),
        (good().file("w", other_weights), "--weights w", 1, "not the weights"),
        (good().file("w", "short"), "--weights w", 1, "bytes long"),
        (good(), "--threads 0", 2, "--threads"),
        (good(), "--fast", 2, "usage"),
    ] {
        workspace.shell_fails(&format!("{run} {flags}"), status, &[phrase]);
        assert!(workspace.list("found").is_empty(), "{phrase}");
    }
}

#[test]
fn build_refuses_bad_requests() {
    let workspace = convnet().file("own/Makefile", "all:\n").file("softmax.rad", SOFTMAX);
    for (line, status, phrase) in [
        ("build model.onnx --output own", 1, "own/Makefile"),
        ("build model.onnx --output c --name a-b", 2, "--name"),
        ("build model.onnx --output c --dim batch=1..4", 1, "`batch`"),
        ("build softmax.rad --output c --dim R=4..2", 2, "must rise"),
        ("build softmax.rad --output c --dim Q=1..4", 1, "`Q`"),
        ("build softmax.rad --output c --dim R=1..4 --dim C=4 --target cuda", 1, "fixed sizes"),
    ] {
        workspace.fails(line, status, &[phrase]);
    }
    assert_eq!((workspace.list("own"), workspace.list("c")), (vec!["Makefile".to_owned()], vec![]));
}

#[test]
#[ignore = "needs make and a C++ compiler"]
fn two_programs_link_into_one_and_are_reentrant() {
    let workspace =
        convnet().file("softmax.rad", SOFTMAX).file("main.cpp", include_str!("two_programs.cpp"));
    workspace.succeeds("build model.onnx --output first --name first");
    workspace.succeeds("build softmax.rad --dim C=1..500 --output second --name second");
    let strict = "CFLAGS='-O2 -Wall -Wextra -Werror'";
    workspace.shell(&format!("make -C first {strict} && make -C second {strict}"));
    agrees(&workspace, "first/run in found", "model.onnx");
    workspace.shell("c++ -std=c++17 -Wall -pedantic -Werror main.cpp first/libfirst.a second/libsecond.a -pthread && ./a.out");
    agrees(
        &workspace,
        "make -C first clean && make -C first THREADS=0 && first/run in found",
        "model.onnx",
    );
}

#[test]
#[ignore = "needs make, clang, the cross libraries and qemu-user"]
fn exports_for_other_machines_run_there_and_refuse_a_lesser_processor() {
    let workspace = convnet();
    workspace.succeeds("run model.onnx --inputs in --output expected");
    for (target, emulator) in
        [("aarch64", "qemu-aarch64"), ("riscv64-v128", "qemu-riscv64 -cpu rv64,v=true,vlen=1024")]
    {
        workspace.succeeds(&format!("build model.onnx --target {target} --output {target}"));
        workspace.shell(&format!("make -C {target} && {emulator} {target}/run in {target}/found"));
        assert!(workspace.has_close_files(&format!("{target}/found"), "expected"), "{target}");
    }
    workspace.shell_fails(
        "qemu-riscv64 -cpu rv64 riscv64-v128/run in out",
        4,
        &["cannot run code for `riscv64-v128`"],
    );
    if cfg!(target_arch = "x86_64") {
        workspace.succeeds("build model.onnx --target x86-64-v3 --output c");
        workspace.shell_fails(
            "make -C c && qemu-x86_64 -cpu Nehalem c/run in out",
            4,
            &["x86-64-v3"],
        );
    }
}

#[test]
#[ignore = "needs make, clang and qemu-user"]
fn without_threads_it_needs_no_heap_and_no_system() {
    let workspace =
        Workspace::new().file("softmax.rad", SOFTMAX).file("c/main.c", include_str!("no_system.c"));
    workspace.succeeds("build softmax.rad --target riscv64-v128 --output c --name second");
    workspace.shell(
        "cd c && cc='clang-19 --target=riscv64-unknown-elf -march=rv64gc' \
         && make CC=\"$cc\" THREADS=0 CFLAGS='-O2 -ffreestanding' libsecond.a \
         && $cc -O2 -ffreestanding -nostdlib -fuse-ld=lld main.c libsecond.a \
         && qemu-riscv64 -cpu rv64,v=true a.out",
    );
}
