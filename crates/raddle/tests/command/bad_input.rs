//! Each kind of bad input gets a message that names its cause, and the right exit status.

use std::fs;

use raddle_ir::DType::{F32, I64};

use crate::model::{Model, int, ints};
use crate::workspace::{CONVNET, Workspace, floats, integers, weights};

const RUN: &str = "run model.onnx";

fn relu(shape: &str) -> Model {
    Model::new(17).input("pixels", F32, shape).node("Relu", &["pixels"], "y", &[]).output("y")
}

fn with_weights_in(location: &str) -> Model {
    let model = Model::new(17).input("x", F32, "2").external("w", &[2], location, 0);
    model.node("Add", &["x", "w"], "y", &[]).output("y")
}

#[test]
fn an_error_is_headed_whatever_its_file_is_called() {
    Workspace::new().fails("run error:.onnx", 1, &["error: error:.onnx"]);
}

#[test]
fn files_that_are_not_models() {
    let whole = fs::read(CONVNET).unwrap();
    let cut = [1, 100, whole.len() / 2, whole.len() - 1].map(|length| &whole[..length]);
    for contents in cut.into_iter().chain([&b""[..], b"<html>Not found</html>"]) {
        let workspace = Workspace::new().file("model.onnx", contents);
        workspace.fails(RUN, 1, &["model.onnx", "not an ONNX model"]);
    }
    let pointer = Workspace::new().file("model.onnx", "version https://git-lfs.github.com/spec/v1");
    pointer.fails(RUN, 1, &["git lfs pull"]);
    pointer.fails("run absent.onnx", 1, &["absent.onnx", "cannot read"]);
    pointer.fails("run model.pt", 1, &["model.pt", ".onnx"]);
}

#[test]
fn damaged_models_never_cause_an_internal_fault() {
    let whole = fs::read(CONVNET).unwrap();
    // The nodes are at the start of the file, and the inputs and outputs at its end.
    for position in (0..900).step_by(7).chain((whole.len() - 90..whole.len()).step_by(2)) {
        let mut damaged = whole.clone();
        damaged[position] ^= 1 << (position % 8);
        let workspace = Workspace::new().file("model.onnx", damaged);
        let outcome = workspace.raddle("show model.onnx --stage graph");
        assert!(matches!(outcome.status, Some(0 | 1)), "byte {position}: {}", outcome.stderr);
    }
}

#[test]
fn a_cyclic_graph() {
    let model = Model::new(17).input("x", F32, "2").node("Add", &["x", "b"], "a", &[]);
    Workspace::of(model.node("Relu", &["a"], "b", &[]).output("b")).fails(RUN, 1, &["cycle"]);
}

#[test]
fn all_unsupported_operators_are_listed_with_their_nodes() {
    let model = relu("2").node("RegexFullMatch", &["y"], "memory", &[]).node(
        "StringSplit",
        &["y"],
        "first",
        &[],
    );
    let workspace = Workspace::of(model.node("StringSplit", &["y"], "second", &[]));
    workspace.fails(RUN, 1, &["RegexFullMatch, in `memory`", "StringSplit, in `first`, `second`"]);
}

#[test]
fn faulty_nodes_are_named() {
    let faulty = |op, inputs: &[&str], attributes: &[_], cause| {
        let model = relu("2 3").node(op, inputs, "culprit", attributes).output("culprit");
        Workspace::of(model).fails(RUN, 1, &["`culprit`", cause]);
    };
    faulty("MatMul", &["y", "y"], &[], "cannot be multiplied");
    faulty("Add", &["y", "ghost"], &[], "`ghost`");
    faulty("Softmax", &["y"], &[int("axis", 2)], "axis 2");
    faulty("Transpose", &["y"], &[ints("perm", &[0, 0])], "twice");
    faulty("Relu", &["y"], &[int("leak", 1)], "`leak` is not supported");
}

#[test]
fn a_weights_file_that_is_missing_or_short() {
    let workspace = Workspace::of(with_weights_in("w.bin"));
    workspace.fails(RUN, 1, &["`w.bin`", "beside the model"]);
    workspace.file("w.bin", [0; 7]).fails(RUN, 1, &["`w.bin` is truncated"]);
}

#[test]
fn a_weights_file_outside_the_models_folder() {
    let mut workspace = Workspace::new().file("w.bin", [0; 8]).file("inner/model.onnx", "");
    std::os::unix::fs::symlink("../w.bin", workspace.path("inner/link.bin")).unwrap();
    let absolute = workspace.path("w.bin").display().to_string();
    for location in ["../w.bin", "link.bin", &absolute] {
        workspace = workspace.file("inner/model.onnx", with_weights_in(location).bytes());
        workspace.fails("run inner/model.onnx", 1, &["outside the model's folder"]);
    }
}

#[test]
fn a_wrong_input_name_shape_or_type() {
    let workspace = (Workspace::of(relu("2 3")).array("in/pixel.npy", &weights(&[2, 3])))
        .array("turned.npy", &weights(&[3, 2]))
        .array("flat.npy", &weights(&[6]))
        .array("whole.npy", &integers(&[2, 3], &[0; 6]));
    let refused = |flags, phrases: &[&str]| workspace.fails(&format!("{RUN} {flags}"), 1, phrases);
    refused("--input pixel=in/pixel.npy", &["did you mean `pixels`"]);
    refused("--inputs in", &["no value was given for `pixels`", "pixel.npy"]);
    refused("--inputs absent", &["absent", "cannot read the folder"]);
    refused("--input pixels=turned.npy", &["`pixels`", "f32[2, 3]", "f32[3, 2]"]);
    refused("--input pixels=flat.npy", &["`pixels`", "[2, 3]", "[6]"]);
    refused("--input pixels=whole.npy", &["`pixels`", "f32[2, 3]", "i64[2, 3]"]);
    refused("--input pixels=model.onnx", &["model.onnx", "not a .npy file"]);
}

#[test]
fn dimensions_that_are_unbound_unknown_or_in_conflict() {
    let workspace = Workspace::of(relu("batch 3")).array("x.npy", &weights(&[2, 3]));
    workspace.fails(RUN, 1, &["--dim batch=N"]);
    workspace.fails("run model.onnx --dim bacth=2", 1, &["did you mean `batch`"]);
    workspace.fails(
        "run model.onnx --dim batch=4 --input pixels=x.npy",
        1,
        &["4 in --dim", "2 in"],
    );
}

#[test]
fn sizes_that_overflow_or_cannot_fit_in_memory() {
    Workspace::of(relu("4294967296 4294967296")).fails(RUN, 1, &["too large"]);
    let named = Workspace::of(relu("n 1024"));
    named.fails("run model.onnx --dim n=9223372036854775807", 1, &["too large"]);
    named.fails("run model.onnx --dim n=1073741824", 1, &["does not fit in memory"]);
    let model = relu("1").constant("shape", &integers(&[2], &[i64::MAX, 2]));
    let model = model.node("Expand", &["y", "shape"], "z", &[]).output("z");
    Workspace::of(model).fails(RUN, 1, &["`z`", "too large"]);
}

#[test]
fn an_index_out_of_range_at_run_time() {
    let model = Model::new(17).input("ids", I64, "3").constant("table", &weights(&[5, 40]));
    let mut workspace =
        Workspace::of(model.node("Gather", &["table", "ids"], "y", &[]).output("y"));
    for index in [5, -6, 1 << 32, i64::MIN] {
        workspace = workspace.array("ids.npy", &integers(&[3], &[4, index, -5]));
        let phrases = ["`table`", &format!("index {index}"), "-5..5"];
        workspace.fails("run model.onnx --inputs . --output out", 1, &phrases);
        assert_eq!(workspace.list("out"), [""; 0]);
    }
}

#[test]
fn no_c_compiler() {
    let workspace = Workspace::of(relu("2")).with_cc("no-such-compiler");
    for line in [RUN, "bench model.onnx", "show model.onnx --stage asm", "doctor"] {
        workspace.fails(line, 4, &["no C compiler", "no-such-compiler", "install"]);
    }
    assert!(workspace.succeeds("show model.onnx --stage source").contains("KERNEL"));
    workspace.with_cc("false").fails(RUN, 4, &["does not work"]);
}

#[test]
fn hostile_names_reach_neither_the_source_nor_the_terminal() {
    let (input, output) = ("x*/ EVIL(); /*\n#error", "../EVIL\"\u{1b}[2J");
    let model = Model::new(17).input(input, F32, "2").node("Neg", &[input], output, &[]);
    let workspace = (Workspace::of(model.output(output)))
        .array("in/x___EVIL________error.npy", &floats(&[2], &[1.0, -2.0]));
    assert!(!workspace.succeeds("show model.onnx --stage source").contains("EVIL"));
    assert!(!workspace.succeeds("run model.onnx --inputs in --output out").contains('\u{1b}'));
    assert_eq!(workspace.list("out"), [".._EVIL___2J.npy"]);
    assert_eq!(workspace.read("out/.._EVIL___2J.npy"), floats(&[2], &[-1.0, 2.0]));
}

#[test]
fn outputs_that_would_share_a_file() {
    let model = relu("2").node("Neg", &["y"], "a/b", &[]).node("Abs", &["y"], "a:b", &[]);
    let workspace = Workspace::of(model.output("a/b").output("a:b"));
    workspace.fails("run model.onnx --output out", 1, &["`a/b`", "`a:b`", "a_b.npy"]);
}

#[test]
fn no_output_is_written_unless_all_can_be() {
    let model = relu("2").node("Neg", &["y"], "z", &[]).output("z");
    let workspace = Workspace::of(model).file("out/y.npy", "old").file("out/z.npy/kept", "");
    workspace.fails("run model.onnx --output out", 1, &["z.npy", "cannot write"]);
    assert_eq!(workspace.list("out"), ["y.npy", "z.npy"]);
    assert_eq!(fs::read(workspace.path("out/y.npy")).unwrap(), b"old");
    workspace.fails("run model.onnx --output model.onnx", 1, &["cannot write"]);
}

#[test]
fn wrong_usage() {
    let workspace = Workspace::of(relu("n"));
    for (line, phrase) in [
        ("run", "<PROGRAM>"),
        ("run model.onnx --threads 0", "--threads"),
        ("run model.onnx --target z80", "x86-64-v3"),
        ("run model.onnx --dim n", "NAME=N"),
        ("run model.onnx --dim n=-1", "whole number"),
        ("run model.onnx --dim n=1 --dim n=2", "twice"),
        ("run model.onnx --node y", "--schedule"),
        ("bench model.onnx --seconds nan", "seconds"),
        ("show model.onnx --stage loops --format xtc", "--stage graph"),
    ] {
        workspace.fails(line, 2, &[phrase]);
    }
}
