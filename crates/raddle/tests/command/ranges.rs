//! Models that are compiled once for a range of sizes.

use raddle_ir::DType::F32;

use crate::model::{Model, int, ints};
use crate::workspace::{Workspace, integers, weights};

const RANGES: &str = "--dim batch=1..4 --dim length=1..40";

/// An attention whose rows are flattened for a `Gemm` and split again, as exporters do.
fn attention() -> Workspace {
    let model = (Model::new(17).input("x", F32, "batch length 8"))
        .constant("w", &weights(&[8, 8]))
        .constant("rows", &integers(&[2], &[-1, 8]))
        .node("Shape", &["x"], "shape", &[])
        .node("Reshape", &["x", "rows"], "flat", &[])
        .node("Gemm", &["flat", "w"], "mixed", &[])
        .node("Reshape", &["mixed", "shape"], "q", &[])
        .node("Transpose", &["x"], "k", &[ints("perm", &[0, 2, 1])])
        .node("MatMul", &["q", "k"], "scores", &[])
        .node("Softmax", &["scores"], "p", &[])
        .node("MatMul", &["p", "x"], "o", &[])
        .node("ReduceMean", &["o"], "y", &[ints("axes", &[1]), int("keepdims", 0)]);
    Workspace::of(model.output("y").output("shape"))
}

#[test]
fn the_command_and_exported_code_serve_every_size() {
    let mut workspace = attention();
    workspace.succeeds(&format!("build model.onnx {RANGES} --output c"));
    workspace.shell(crate::export::COMPILE);
    for shape in [[1, 1, 8], [3, 17, 8], [4, 40, 8]] {
        workspace = workspace.array("in/x.npy", &weights(&shape));
        workspace.succeeds(&format!("run model.onnx {RANGES} --inputs in --output run --check"));
        workspace.shell("c/run in exported && diff -r run exported");
    }
    workspace.succeeds(&format!("bench model.onnx {RANGES} --seconds 0"));
    let workspace = workspace.array("in/x.npy", &weights(&[2, 41, 8]));
    workspace.fails(&format!("run model.onnx {RANGES} --inputs in"), 1, &["`length`", "41"]);
    workspace.fails(&format!("tune model.onnx {RANGES}"), 2, &["no range"]);
}

#[test]
fn what_holds_for_only_some_sizes_is_refused() {
    let model = |op, inputs: &[&str]| {
        let model = Model::new(17).input("x", F32, "n").constant("c", &weights(&[9]));
        let model =
            model.constant("zero", &integers(&[1], &[0])).constant("five", &integers(&[1], &[5]));
        Workspace::of(model.node(op, inputs, "y", &[]).output("y"))
    };
    let run = "run model.onnx --dim n=2..9 --check";
    model("Add", &["x", "c"]).fails(run, 1, &["[n] and [9] do not broadcast"]);
    model("TopK", &["x", "five"]).fails(run, 1, &["narrow the range"]);
    model("Slice", &["x", "zero", "five"]).fails(run, 1, &["narrow the range"]);
    model("Slice", &["x", "zero", "five"]).succeeds("run model.onnx --dim n=5..9 --check");
}

#[test]
fn threads_share_every_parallel_loop_whatever_guards_the_outer_ones_have() {
    let kernel = "kernel f(x: f32[N, 64, 8]) -> y { y[i, j, k] = -x[i, j, k] }
        schedule {
          y.split(i, 2) -> io, ii  y.reorder(io, j, ii, k)  y.unroll(ii)  y.vectorize(k)
          y.parallel(io)  y.parallel(j)
        }";
    let workspace = Workspace::new().file("f.rad", kernel);
    for (sizes, count) in [("3", "0, 128);"), ("1..9", "0, (64 * ")] {
        let source = workspace.succeeds(&format!("show f.rad --dim N={sizes} --stage source"));
        assert!(source.contains(&format!("call->parallel(call, TASK(0), {count}")), "{source}");
        workspace.succeeds(&format!("run f.rad --dim N={sizes} --threads 3 --check=full"));
    }
}

#[test]
fn exported_code_takes_any_size_and_checks_its_guards() {
    let model = Model::new(17).input("x", F32, "n 8").input("z", F32, "m 8");
    let model = (model.node("Add", &["x", "z"], "both", &[]))
        .node("Transpose", &["both"], "t", &[])
        .node("MatMul", &["both", "t"], "scores", &[])
        .node("Softmax", &["scores"], "p", &[])
        .node("MatMul", &["p", "x"], "y", &[]);
    let (mut workspace, dims) = (Workspace::of(model.output("y")), "--dim n=.. --dim m=..");
    assert!(
        workspace
            .succeeds(&format!("build model.onnx {dims} --output c"))
            .contains("follows the sizes")
    );
    workspace.shell(crate::export::COMPILE);
    for rows in [0, 5, 1500] {
        let value = weights(&[rows, 8]);
        workspace = workspace.array("in/x.npy", &value).array("in/z.npy", &value);
        workspace.succeeds(&format!("run model.onnx {dims} --inputs in --output run --check"));
        workspace.shell("c/run in exported --threads 3");
        // `run` plans for the given sizes and `build` for typical ones, so their sums differ in order.
        assert!(workspace.has_close_files("exported", "run"));
    }
    let workspace = workspace.array("in/z.npy", &weights(&[2, 8]));
    workspace.shell_fails("c/run in exported", 1, &["the sizes must have"]);
}

#[test]
fn a_size_may_come_from_data() {
    let model = Model::new(17).input("x", F32, "300").constant("zero", &weights(&[]));
    let model = (model.node("Less", &["x", "zero"], "is_low", &[]))
        .node("Compress", &["x", "is_low"], "low", &[])
        .node("Softmax", &["low"], "y", &[]);
    let workspace = Workspace::of(model.output("y"));
    let shapes = [1, 2]
        .map(|seed| workspace.succeeds(&format!("run model.onnx --seed {seed} --check=full")));
    assert!(shapes.iter().all(|printed| !printed.contains("f32[300]")), "{shapes:?}");
    workspace.fails("build model.onnx --output c", 1, &["computed from data"]);
}

#[test]
fn a_step_that_reads_a_size_takes_time_tiles_and_listed_samples() {
    let kernel = "kernel k(saved: f32[N, 7, 9], start: f32[7, 9]) -> total, seen {
          at[r < 5] = r * 3 % 7
          loop t < N with total = start {
            next total[x, y] = if x >= 2 then total[x - 1, y] + saved[N - 1 - t, x, y] else total[x, y]
            seen[t, r] = total[at[r], at[4 - r]]
          }
        }
        schedule {
          seen.precompute()
          total_next.time_tile(3, 2, 1)
        }";
    let mut workspace = Workspace::new().file("k.rad", kernel);
    for steps in [0, 1, 5, 6] {
        workspace = workspace.array("in/saved.npy", &weights(&[steps, 7, 9]));
        workspace = workspace.array("in/start.npy", &weights(&[7, 9]));
        workspace.succeeds("run k.rad --dim N=0..8 --inputs in --check=full");
    }
}

#[test]
fn a_rewrite_that_the_largest_size_refuses_leaves_the_other_steps() {
    let kernel = "kernel k(pulse: f32[N, 200000], at: i32[200000, 2], start: f32[300, 300]) -> u {
          loop t < N with u = start {
            kick[x < 300, y < 300] = sum(s where x == i64(at[s, 0]) and y == i64(at[s, 1])) pulse[t, s]
            next u[x, y] = u[x, y] + kick[x, y]
          }
        }
        schedule { u_first.parallel(i) }";
    let workspace = Workspace::new().file("k.rad", kernel);
    for (most, is_listed) in [(100, true), (1 << 24, false)] {
        let steps = workspace.succeeds(&format!("show k.rad --dim N=1..{most} --stage schedule"));
        assert!(steps.contains("kick.inline()"), "{steps}");
        assert_eq!(steps.contains("u_next.precompute()"), is_listed, "{steps}");
    }
}
