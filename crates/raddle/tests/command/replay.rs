//! Schedules from files: printed ones replay, and `--node` aims them.

use std::fs::File;

use raddle_ir::DType::F32;

use crate::model::{Model, int, ints};
use crate::workspace::Workspace;

/// A convolution with a bias. All weights are read from the start of one file of zeros.
fn conv(model: Model, name: &str, x: &str, [ins, outs, kernel, stride]: [i64; 4]) -> Model {
    let (weights, bias) = (format!("{name}.weight"), format!("{name}.bias"));
    let window = [ints("pads", &[kernel / 2; 4]), ints("strides", &[stride; 2])];
    let model = model.external(&weights, &[outs, ins, kernel, kernel], "zeros", 0);
    model.external(&bias, &[outs], "zeros", 0).node("Conv", &[x, &weights, &bias], name, &window)
}

fn resnet18() -> Workspace {
    let window = [ints("kernel_shape", &[3, 3]), ints("strides", &[2, 2]), ints("pads", &[1; 4])];
    let mut model = conv(Model::new(17).input("x", F32, "1 3 224 224"), "stem", "x", [3, 64, 7, 2])
        .node("Relu", &["stem"], "active", &[])
        .node("MaxPool", &["active"], "pool", &window);
    let (mut x, mut ins) = ("pool".to_owned(), 64);
    for (block, outs) in [64, 64, 128, 128, 256, 256, 512, 512].into_iter().enumerate() {
        let [first, relu, second, shortcut, sum, result] =
            ["a", "relu", "b", "down", "add", "out"].map(|part| format!("/block.{block}/{part}"));
        model = conv(model, &first, &x, [ins, outs, 3, outs / ins]);
        model = conv(model.node("Relu", &[&first], &relu, &[]), &second, &relu, [outs, outs, 3, 1]);
        if outs != ins {
            (model, x) = (conv(model, &shortcut, &x, [ins, outs, 1, 2]), shortcut);
        }
        model = model.node("Add", &[&second, &x], &sum, &[]).node("Relu", &[&sum], &result, &[]);
        (x, ins) = (result, outs);
    }
    let model = (model.node("GlobalAveragePool", &[&x], "mean", &[]))
        .node("Flatten", &["mean"], "features", &[])
        .external("classes", &[1000, 512], "zeros", 0)
        .node("Gemm", &["features", "classes"], "logits", &[int("transB", 1)]);
    let workspace = Workspace::of(model.output("logits"));
    File::create(workspace.path("zeros")).unwrap().set_len(512 * 512 * 9 * 4).unwrap();
    workspace
}

#[test]
fn resnet18s_printed_schedule_replays_and_an_edit_changes_the_source() {
    let workspace = resnet18();
    let source = workspace.succeeds("show model.onnx --stage source");
    let printed = workspace.succeeds("show model.onnx --stage schedule");
    let parallel = printed.lines().find(|line| line.contains(".parallel(")).unwrap();
    let edited = printed.replace(&format!("{parallel}\n"), "");
    let workspace = workspace.file("printed.rad", &printed).file("edited.rad", edited);
    let show = |flags: &str| workspace.succeeds(&format!("show model.onnx --stage {flags}"));
    assert!(show("schedule --schedule printed.rad") == printed);
    assert!(show("source --schedule printed.rad") == source);
    assert!(show("source --schedule edited.rad") != source);
}

#[test]
fn steps_can_be_aimed_at_a_node() {
    let workspace =
        Workspace::convnet().file("steps.rad", "schedule { c.split(w, 5) -> far, near }");
    let printed =
        workspace.succeeds("show model.onnx --stage schedule --schedule steps.rad --node conv2");
    assert!(printed.contains("conv2.split(w, 5) -> far, near") && printed.contains("conv3."));
    workspace.succeeds("run model.onnx --check --schedule steps.rad --node conv2");
    workspace.fails(
        "run model.onnx --schedule steps.rad --node comv2",
        1,
        &["did you mean `conv2`"],
    );
    workspace.fails("run model.onnx --schedule steps.rad", 1, &["steps.rad:1", "`c`"]);
    let workspace = workspace.file("steps.rad", "schedule { conv1.unroll(s) }");
    workspace.fails("run model.onnx --schedule steps.rad --node conv2", 1, &["no step is for"]);
}
