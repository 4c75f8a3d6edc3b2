//! Functions, branches and old opsets in ONNX models.

use raddle_ir::DType::F32;

use crate::model::{Model, branch, int, int_from, node, text};
use crate::workspace::{Workspace, floats, integers};

const RUN: &str = "run model.onnx";

#[track_caller]
fn gives(model: Model, x: &[f64], y: &[f64]) {
    let workspace = Workspace::of(model.input("x", F32, &x.len().to_string()).output("y"));
    let workspace = workspace.array("x.npy", &floats(&[x.len()], x));
    workspace.succeeds("run model.onnx --inputs . --output out --check");
    assert_eq!(workspace.read("out/y.npy"), floats(&[y.len()], y));
}

#[test]
fn functions_call_functions_and_pass_attributes_on() {
    let sums = [
        node("Constant", &[], "axis", &[int("value_int", 0)]),
        node("CumSum", &["a", "axis"], "b", &[int_from("reverse", "back")]),
    ];
    let both = [
        node("Sums", &["a"], "axis", &[int_from("back", "first")]),
        node("Sums", &["axis"], "b", &[]),
    ];
    let model = Model::new(17).function("Sums", &sums).function("Both", &both);
    gives(
        model.node("Both", &["x"], "y", &[int("first", 1)]),
        &[1.0, 2.0, 4.0],
        &[7.0, 13.0, 17.0],
    );
}

#[test]
fn functions_that_never_end_are_refused() {
    let called = |model: Model, name| {
        Workspace::of(model.input("x", F32, "2").node(name, &["x"], "y", &[]).output("y"))
    };
    called(Model::new(17).function("F", &[node("F", &["a"], "b", &[])]), "F").fails(
        RUN,
        1,
        &["call itself"],
    );
    let twice = |model: Model, n: usize| {
        let inner = if n == 0 { "Relu".to_owned() } else { format!("F{}", n - 1) };
        model.function(
            &format!("F{n}"),
            &[node(&inner, &["a"], "m", &[]), node(&inner, &["m"], "b", &[])],
        )
    };
    called((0..40).fold(Model::new(17), twice), "F39").fails(RUN, 1, &["more than 524288 nodes"]);
}

#[test]
fn a_shape_chooses_the_branch() {
    let side = |op| Model::new(17).node(op, &["late"], "inner", &[]).output("inner");
    let branches = [branch("then_branch", side("Neg")), branch("else_branch", side("Abs"))];
    let model = (Model::new(17).node("If", &["is_pair"], "y", &branches))
        .constant("two", &integers(&[], &[2]))
        .node("Size", &["x"], "size", &[])
        .node("Equal", &["size", "two"], "is_pair", &[])
        .node("Add", &["x", "x"], "late", &[]);
    gives(model.clone(), &[1.0, -2.0], &[-2.0, 4.0]);
    gives(model.clone(), &[1.0, -2.0, 3.0], &[2.0, 4.0, 6.0]);
    let open = Workspace::of(model.input("x", F32, "n").output("y"));
    open.succeeds("run model.onnx --dim n=3..9 --check");
    open.succeeds("run model.onnx --dim n=1..9 --check");
}

#[test]
fn margins_longer_than_the_axis_are_reflected_again() {
    let model = Model::new(19).constant("pads", &integers(&[2], &[5, 3]));
    let model = model.node("Pad", &["x", "pads"], "y", &[text("mode", "reflect")]);
    gives(model, &[1.0, 2.0, 3.0], &[2.0, 1.0, 2.0, 3.0, 2.0, 1.0, 2.0, 3.0, 2.0, 1.0, 2.0]);
}

#[test]
fn old_meanings_are_refused() {
    let old = |op, attributes: &[_]| {
        Workspace::of(
            Model::new(6).input("x", F32, "2").node(op, &["x", "x"], "y", attributes).output("y"),
        )
    };
    old("Add", &[]).succeeds(RUN);
    old("Add", &[int("broadcast", 1)]).fails(RUN, 1, &["`broadcast` is not supported"]);
    old("PRelu", &[]).fails(RUN, 1, &["needs opset 7"]);
}

#[test]
fn independent_refusals_are_listed_together() {
    let model = Model::new(17).input("x", F32, "2").node("Softmax", &["x"], "a", &[int("axis", 3)]);
    let model =
        model.node("Relu", &["x"], "b", &[int("leak", 1)]).node("Add", &["a", "b"], "y", &[]);
    let outcome = Workspace::of(model.output("y")).raddle(RUN).stderr;
    assert!(
        outcome.contains("`a`") && outcome.contains("`b`") && !outcome.contains("`y`"),
        "{outcome}"
    );
}

#[test]
fn the_manual_lists_the_operators() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md");
    let (text, rule) = (std::fs::read_to_string(path).unwrap(), "|---|---|---|\n");
    let wanted =
        [text.split_once(rule).unwrap().0, rule, &raddle_import::onnx::operator_table()].concat();
    match std::env::var_os("RADDLE_BLESS") {
        Some(_) => std::fs::write(path, wanted).unwrap(),
        None => assert!(text == wanted, "run this test with RADDLE_BLESS=1"),
    }
}
