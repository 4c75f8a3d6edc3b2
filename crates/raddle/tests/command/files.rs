//! No command replaces a file that it reads, or one that it neither wrote nor was told to write.

use std::fs;

use raddle_ir::DType::F32;

use crate::export::COMPILE;
use crate::model::Model;
use crate::workspace::{Workspace, floats};

/// `y = x + w` and `z = -x`, with `w` in the file `location`.
fn sum(location: &str) -> Workspace {
    let model = Model::new(17).input("x", F32, "2").external("w", &[2], location, 0);
    let model = model.node("Add", &["x", "w"], "y", &[]).node("Neg", &["x"], "z", &[]);
    Workspace::of(model.output("y").output("z"))
        .file(location, floats(&[2], &[10.0, 20.0]).bytes())
        .array("in/x.npy", &floats(&[2], &[1.0, 2.0]))
}

/// A line of the shell must be refused, and change no file.
#[track_caller]
fn is_harmless(workspace: &Workspace, line: &str, status: i32, phrase: &str) {
    let state = || workspace.shell("find . -type f ! -name 'raddle-*.o' | sort | xargs cksum");
    let before = state();
    workspace.shell_fails(line, status, &[phrase]);
    assert_eq!(state(), before, "{line}");
}

#[test]
fn build_replaces_only_what_it_wrote() {
    let workspace = sum("model.weights");
    is_harmless(&workspace, "\"$RADDLE\" build model.onnx --output .", 1, "the model's weights");
    for make in ["echo mine > c/model.weights", "touch c/run.c", "mkfifo c/Makefile"] {
        workspace.shell(&format!("rm -rf c && mkdir c && {make}"));
        is_harmless(&workspace, "\"$RADDLE\" build model.onnx --output c", 1, "did not write");
    }
    workspace.succeeds("build model.onnx --output . --name other");
    workspace.succeeds("build model.onnx --output . --name other --exact");
}

#[test]
fn no_output_replaces_what_is_read() {
    let stencil = include_str!("../../../../examples/stencils/star7_small.mlir");
    let workspace = sum("z.npy").file("steps.rad", "schedule {}").file("p.mlir", stencil);
    workspace.succeeds("run p.mlir --output fields");
    workspace.succeeds("build model.onnx --output c");
    workspace.shell(&format!(
        "mkdir link && ln -s ../in/x.npy link/y.npy && cp in/x.npy in/y.npy && {COMPILE}"
    ));
    for (line, what) in [
        ("run model.onnx --output .", "the model's weights"),
        ("run model.onnx --inputs in --output link", "an input"),
        ("run model.onnx --input x=in/y.npy --output in", "an input"),
        ("run p.mlir --inputs fields --output fields", "an input"),
        ("run p.mlir --inputs fields --output fields --target csl", "an input"),
        ("bench model.onnx --report z.npy", "the model's weights"),
        ("bench model.onnx --inputs in --report link/y.npy", "an input"),
        ("bench model.onnx --schedule steps.rad --report in/../steps.rad", "the schedule"),
        ("tune model.onnx --trials 1 --plot z.npy", "the model's weights"),
    ] {
        is_harmless(&workspace, &format!("\"$RADDLE\" {line}"), 1, &format!("it is {what}"));
    }
    is_harmless(&workspace, "c/run in link", 1, "it is an input");
    workspace.shell("\"$RADDLE\" run model.onnx --inputs in --output in && c/run in in");
    assert_eq!(workspace.read("in/y.npy"), floats(&[2], &[11.0, 22.0]));
}

#[test]
fn links_pipes_and_modes_outlive_a_write() {
    let workspace = sum("w.bin");
    workspace.succeeds("run model.onnx --inputs in --output plain");
    workspace.succeeds("build model.onnx --output c");
    workspace.shell(COMPILE);
    for run in ["\"$RADDLE\" run model.onnx --inputs in --output out", "c/run in out"] {
        workspace.shell(&format!(
            "set -e; rm -rf out; mkdir out; echo old > real; chmod 640 real; echo mine > out/y.part
             ln -s ../real out/y.npy; mkfifo out/z.npy
             timeout 600 cat out/z.npy > piped & {run}; test -p out/z.npy || kill $!; wait $!
             test -L out/y.npy; cmp real plain/y.npy; cmp piped plain/z.npy
             test $(stat -c %a real) = 640"
        ));
        assert_eq!(workspace.list("out"), ["y.npy", "y.part", "z.npy"]);
    }
    workspace.shell("ln -s new.html dangling && ln -s /dev/stdout shown");
    workspace.succeeds("bench model.onnx --seconds 0 --report dangling");
    assert!(fs::read_to_string(workspace.path("new.html")).unwrap().contains("<html"));
    assert!(workspace.succeeds("bench model.onnx --seconds 0 --report shown").contains("<html"));
}

#[test]
#[ignore = "needs make"]
fn make_replaces_and_removes_only_what_it_made() {
    let stencil = include_str!("../../../../examples/stencils/star7_small.mlir");
    for (flags, products) in [
        ("model.onnx", &["run", "libmodel.a"][..]),
        ("model.onnx --target cuda", &["run", "libmodel.a"]),
        ("p.mlir --mpi", &["run"]),
        ("p.mlir --target csl", &["out"]),
    ] {
        let workspace = sum("w.bin").file("p.mlir", stencil);
        let own = [products, &["run.o", "kernels.o", "other.o"]].concat();
        let workspace =
            own.iter().fold(workspace, |all, name| all.file(&format!("c/{name}"), "mine"));
        workspace.succeeds(&format!("build {flags} --output c"));
        for product in products {
            let line =
                format!("make -C c -B -o $OLD {product} CC=true NVCC=true MPICC=true CSLC=true");
            let old = if *product == "run" { "libmodel.a" } else { "none" };
            is_harmless(
                &workspace,
                &line.replace("$OLD", old),
                2,
                &format!("{product} was not made by"),
            );
        }
        workspace.shell("make -C c clean || test -e c/layout.csl");
        own.iter().for_each(|name| assert_eq!(workspace.shell(&format!("cat c/{name}")), "mine"));
    }
    let workspace = sum("w.bin");
    workspace.succeeds("build model.onnx --output c");
    let sources = workspace.list("c");
    workspace.shell("make -C c && strip c/run && make -B -C c CFLAGS=-flto && make -C c clean");
    assert_eq!(workspace.list("c"), sources);
}

#[test]
fn names_outside_ascii_are_kept_where_they_tell_files_apart() {
    let model =
        Model::new(17).input("图像", F32, "1").input("标签", F32, "1").input("größe", F32, "1");
    let model =
        model.node("Sub", &["图像", "标签"], "差", &[]).node("Add", &["差", "größe"], "和", &[]);
    let one = |value| floats(&[1], &[value]);
    let workspace = Workspace::of(model.output("差").output("和"))
        .array("in/图像.npy", &one(7.0))
        .array("in/标签.npy", &one(2.0))
        .array("in/gr__e.npy", &one(10.0));
    workspace.succeeds("run model.onnx --inputs in --output out");
    assert_eq!([workspace.read("out/差.npy"), workspace.read("out/和.npy")], [one(5.0), one(15.0)]);
    workspace.succeeds("build model.onnx --output c");
    workspace.shell(&format!("({COMPILE}) && c/run in found && diff -r out found"));

    workspace.shell("mv in/标签.npy in/__.npy");
    workspace.fails("run model.onnx --inputs in", 1, &["put 标签.npy"]);
    workspace.succeeds("run model.onnx --inputs in --input 图像=in/图像.npy --output again");
    workspace.shell("diff -r out again");
}
