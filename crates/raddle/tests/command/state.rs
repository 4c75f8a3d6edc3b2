//! Streams in the library, in the commands and in exported C.

use std::cell::Cell;

use raddle::{Model, Options, Stream, Tensor};
use raddle_ir::DType::F32;
use raddle_ir::Scalar;

use crate::model::{Model as Onnx, int, ints};
use crate::workspace::{Workspace, weights};

const WIDTH: usize = 16;
const FLAGS: &str = "--state past=present --keep-last y=0";
/// They end within, at and beyond the blocks that a cache is stored in.
const COUNTS: [usize; 6] = [62, 1, 1, 1, 70, 1];

/// Each row attends to all the rows so far.
fn attention() -> Onnx {
    (Onnx::new(17).input("x", F32, "S 16").input("past", F32, "P 16"))
        .node("Concat", &["past", "x"], "present", &[int("axis", 0)])
        .node("Transpose", &["present"], "keys", &[ints("perm", &[1, 0])])
        .node("MatMul", &["x", "keys"], "scores", &[])
        .node("Softmax", &["scores"], "shares", &[])
        .node("MatMul", &["shares", "present"], "y", &[])
        .output("present")
        .output("y")
}

fn rows() -> Vec<f32> {
    (0..WIDTH * COUNTS.iter().sum::<usize>()).map(|n| (n * n % 23) as f32 / 16.0 - 0.7).collect()
}

#[track_caller]
fn assert_attends(found: &[f32], length: usize) {
    let all = rows();
    let rows = Vec::from_iter(all.chunks(WIDTH).take(length));
    let power = |row: &[f32]| {
        row.iter().zip(rows[length - 1]).map(|(a, b)| f64::from(a * b)).sum::<f64>().exp()
    };
    let total: f64 = rows.iter().map(|row| power(row)).sum();
    assert_eq!(found.len(), WIDTH);
    for (column, &own) in found.iter().enumerate() {
        let expected: f64 =
            rows.iter().map(|row| power(row) / total * f64::from(row[column])).sum();
        assert!((f64::from(own) - expected).abs() < 1e-5, "{own} for {expected} at {length}");
    }
}

fn add(stream: &mut Stream, count: usize) {
    let (all, start) = (rows(), stream.length());
    let x = Tensor::new(&[count, WIDTH], &all[start * WIDTH..][..count * WIDTH]).unwrap();
    let outputs = stream.run(&[("x", x)]).unwrap();
    assert_attends(outputs.get("y").unwrap().values().unwrap(), start + count);
}

fn compiled(options: Options) -> Model {
    Model::compile_onnx(attention().bytes(), &options.state("past", "present").keep_last("y", 0))
        .unwrap()
}

fn follows(model: &Model) {
    let mut stream = model.stream();
    COUNTS.iter().for_each(|&count| add(&mut stream, count));
    stream.truncate(60).unwrap();
    let mut other = stream.copy().unwrap();
    add(&mut stream, 9);
    add(&mut other, 1);
    assert_eq!([stream.length(), other.length()], [69, 61]);
    stream.reset();
    add(&mut stream, 2);
}

#[test]
fn a_stream_is_appended_to_copied_and_cut_back() {
    follows(&compiled(Options::new()));
}

#[test]
#[ignore = "needs clang, the cross libraries and qemu-user"]
fn streams_run_on_other_machines() {
    for target in ["aarch64", "riscv64-v128"] {
        follows(&compiled(Options::new().target(target)));
    }
}

#[test]
fn an_interrupted_run_leaves_the_state() {
    let text = "kernel k(x: f32[N], sum_so_far: f32[1]) -> seen, next, y {
      y[i] = sum(j, k) exp(x[i] * x[j] * x[k])
      next[i < 1] = sum_so_far[i] + y[0]
      seen[i < 1] = sum_so_far[i]
    }";
    let model = Model::compile_kernel(text, &Options::new().state("sum_so_far", "next")).unwrap();
    let (mut stream, zeros, asked) = (model.stream(), [0.0_f32; 2000], Cell::new(false));
    let x = |count: usize| [("x", Tensor::new(&[count], &zeros[..count]).unwrap())];
    stream.run(&x(3)).unwrap();
    let stop = || !asked.replace(true);
    assert!(stream.run_interruptible(&x(2000), stop).is_err() && asked.get());
    assert_eq!(stream.run(&x(1)).unwrap().get("seen").unwrap().values::<f32>().unwrap(), [9.0]);
}

#[test]
fn the_commands_take_state() {
    let (x, past) = (weights(&[5, WIDTH]), weights(&[70, WIDTH]));
    let workspace = Workspace::of(attention()).array("in/x.npy", &x).array("in/past.npy", &past);
    workspace.succeeds(&format!("run model.onnx {FLAGS} --inputs in --check=full --output out"));
    assert_eq!(workspace.read("out/present.npy").bytes(), [past.bytes(), x.bytes()].concat());
    assert_eq!(workspace.read("out/y.npy").shape(), [1, WIDTH]);
    let rates =
        workspace.succeeds(&format!("bench model.onnx {FLAGS} --prompt 9 --tokens 3 --seconds 0"));
    assert!(rates.contains("a prompt of 9:") && rates.contains("the next 3:"), "{rates}");
    workspace.fails("run model.onnx --state pats=present", 2, &["`pats`", "`past`"]);
    workspace.fails("run model.onnx --keep-last y=2 --dim S=1 --dim P=1", 2, &["`y` has 2 axes"]);
    workspace.fails(&format!("tune model.onnx {FLAGS}"), 2, &["--state"]);
}

#[test]
fn exported_c_has_streams() {
    let all = rows().into_iter().flat_map(f32::to_le_bytes);
    let workspace = Workspace::of(attention()).file("rows", Vec::from_iter(all));
    workspace.succeeds(&format!("build model.onnx {FLAGS} --output c"));
    let workspace = workspace.file("c/run.c", include_str!("export/stream.c"));
    workspace.shell(crate::export::COMPILE);
    let printed = workspace.shell("c/run");
    let line = |text: &str| {
        let numbers = Vec::from_iter(text.split(' ').map(|own| own.parse::<f32>().unwrap()));
        assert_attends(&numbers[1..], numbers[0] as usize);
        numbers[0] as usize
    };
    assert_eq!(Vec::from_iter(printed.lines().map(line)), [62, 63, 64, 65, 135, 136, 69, 61, 2]);
}

#[test]
fn weights_that_fit_in_16_bits_are_stored_so_and_a_tied_table_once() {
    const TOKENS: usize = 4096;
    let kept = |last: f64| {
        let values = (1..TOKENS * WIDTH).map(|n| (n % 251) as f64 / 256.0).chain([last]);
        let table =
            raddle_ir::Array::from_values(F32, vec![WIDTH, TOKENS], values.map(Scalar::Float));
        let model =
            (Onnx::new(17).input("ids", raddle_ir::DType::I64, "S").input("past", F32, "P 16"))
                .constant("table", &table)
                .node("Transpose", &["table"], "rows", &[])
                .node("Gather", &["rows", "ids"], "x", &[])
                .node("Concat", &["past", "x"], "present", &[int("axis", 0)])
                .node("MatMul", &["x", "table"], "y", &[]);
        let ids = crate::workspace::integers(&[2], &[7, TOKENS as i64 - 1]);
        let workspace = Workspace::of(model.output("y").output("present")).array("ids.npy", &ids);
        workspace
            .succeeds("run model.onnx --state past=present --inputs . --check=full --output out");
        assert_eq!(workspace.read("out/present.npy").values().last().unwrap().as_f64(), last);
        workspace.succeeds("build model.onnx --state past=present --target x86-64-v3 --output c");
        std::fs::metadata(workspace.path("c/model.weights")).unwrap().len() as usize
            / (TOKENS * WIDTH)
    };
    assert_eq!([0.5, 1.0 + 1.0 / 1024.0, 1.0 + 1.0 / 4096.0].map(kept), [2, 2, 4]);
}
