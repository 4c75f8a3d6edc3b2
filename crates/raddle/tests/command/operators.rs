//! Compiled operators, against the interpreter and against values worked out by hand.

use raddle_ir::DType::{F32, I64};
use raddle_ir::{Array, Scalar};

use crate::model::{Message, Model, int, ints, text};
use crate::workspace::{Workspace, floats, integers, weights};

/// Both kinds of check must pass on random inputs, for the output `y`.
#[track_caller]
fn agrees(model: Model, flags: &str) {
    let workspace = Workspace::of(model.output("y"));
    for check in ["--check --threads 1", "--check=full --threads 3"] {
        let printed = workspace.succeeds(format!("run model.onnx {check} {flags}").trim_end());
        assert!(printed.contains("check passed"), "{printed}");
    }
}

/// The result of one node, whose first operand is an input and whose others are constants.
pub fn computed(opset: i64, op: &str, operands: &[Array], attributes: &[Message]) -> Array {
    let names = &["x", "a", "b", "c", "d"][..operands.len()];
    let shape: String = operands[0].shape().iter().map(|size| format!("{size} ")).collect();
    let model = Model::new(opset).input("x", operands[0].dtype(), &shape);
    let constants = names.iter().zip(operands).skip(1);
    let model = constants.fold(model, |model, (name, value)| model.constant(name, value));
    let workspace = Workspace::of(model.node(op, names, "y", attributes).output("y"));
    let workspace = workspace.array("x.npy", &operands[0]);
    workspace.succeeds("run model.onnx --inputs . --output out --check");
    workspace.read("out/y.npy")
}

#[test]
fn convolutions_with_their_epilogues() {
    for (kernel, stride, group) in [(3, 1, 1), (3, 2, 1), (1, 2, 1), (5, 1, 3), (3, 1, 21)] {
        let pads = ints("pads", &[kernel as i64 / 2; 4]);
        let window = [pads, ints("strides", &[stride; 2]), int("group", group as i64)];
        let model = (Model::new(17).input("x", F32, "2 21 13 11"))
            .constant("w", &weights(&[42, 21 / group, kernel, kernel]))
            .constant("b", &weights(&[42]))
            .constant("variance", &floats(&[42], &[0.7; 42]))
            .node("Conv", &["x", "w", "b"], "conv", &window)
            .node("BatchNormalization", &["conv", "b", "b", "b", "variance"], "norm", &[])
            .node("LeakyRelu", &["norm"], "y", &[]);
        agrees(model, "");
    }
}

#[test]
fn pooling_and_concatenation() {
    let window = [ints("kernel_shape", &[3, 2]), ints("pads", &[1; 4]), int("ceil_mode", 1)];
    let window = [&window[..], &[ints("strides", &[2, 2])]].concat();
    let model = (Model::new(19).input("x", F32, "1 19 10 9"))
        .node("MaxPool", &["x"], "largest", &window)
        .node("AveragePool", &["x"], "mean", &window)
        .node("Concat", &["largest", "mean"], "both", &[int("axis", 1)])
        .node("GlobalAveragePool", &["both"], "y", &[]);
    agrees(model.output("both"), "");
}

#[test]
fn an_attention_block_with_named_dimensions() {
    let model = (Model::new(20).input("ids", I64, "batch length"))
        .constant("table", &weights(&[50, 24]))
        .constant("gain", &weights(&[24]))
        .constant("w", &weights(&[24, 24]))
        .constant("heads", &integers(&[2], &[3, -1]))
        .node("Gather", &["table", "ids"], "embedded", &[])
        .node("LayerNormalization", &["embedded", "gain", "gain"], "x", &[])
        .node("MatMul", &["x", "w"], "projected", &[])
        .node("Shape", &["ids"], "leading", &[])
        .node("Concat", &["leading", "heads"], "shape", &[int("axis", 0)])
        .node("Reshape", &["projected", "shape"], "split", &[])
        .node("Transpose", &["split"], "q", &[ints("perm", &[0, 2, 1, 3])])
        .node("Transpose", &["split"], "k", &[ints("perm", &[0, 2, 3, 1])])
        .node("MatMul", &["q", "k"], "scores", &[])
        .node("Softmax", &["scores"], "shares", &[])
        .node("MatMul", &["shares", "q"], "mixed", &[])
        .node("Gelu", &["mixed"], "y", &[]);
    agrees(model, "--dim batch=2 --dim length=19");
}

#[test]
fn elementwise_functions() {
    let mut model = Model::new(20).input("x", F32, "3 37").node("Identity", &["x"], "y", &[]);
    for op in ["Erf", "Exp", "Tanh", "Sigmoid", "Sqrt", "Log", "HardSwish", "Floor", "IsNaN"] {
        model = model.node(op, &["x"], op, &[]).output(op);
    }
    agrees(model, "");
}

#[test]
fn softmax_before_opset_13_covers_all_later_axes() {
    let softmax = |opset| computed(opset, "Softmax", &[floats(&[1, 2, 2], &[9.0; 4])], &[]);
    assert_eq!(softmax(11), floats(&[1, 2, 2], &[0.25; 4]));
    assert_eq!(softmax(13), floats(&[1, 2, 2], &[0.5; 4]));
}

#[test]
fn a_mask_of_negative_infinity_gives_exact_zeros() {
    let scores = floats(&[3], &[1000.0, f64::NEG_INFINITY, 1000.0]);
    assert_eq!(computed(13, "Softmax", &[scores], &[]), floats(&[3], &[0.5, 0.0, 0.5]));
}

#[test]
fn padding_is_neither_a_maximum_nor_part_of_a_mean() {
    let pooled = |op, side| {
        let window = [ints("kernel_shape", &[2]), text("auto_pad", side)];
        computed(17, op, &[floats(&[1, 1, 3], &[-4.0, -2.0, -8.0])], &window)
    };
    assert_eq!(pooled("MaxPool", "SAME_UPPER"), floats(&[1, 1, 3], &[-2.0, -2.0, -8.0]));
    assert_eq!(pooled("AveragePool", "SAME_LOWER"), floats(&[1, 1, 3], &[-4.0, -3.0, -5.0]));
}

#[test]
fn layer_normalization_survives_a_large_mean() {
    let operands = [floats(&[2], &[99_990.0, 100_010.0]), floats(&[2], &[1.0, 3.0])];
    let result = computed(17, "LayerNormalization", &operands, &[]);
    let errors = result.values().map(Scalar::as_f64).zip([-1.0, 3.0]).map(|(a, b)| (a - b).abs());
    assert!(errors.sum::<f64>() < 1e-5, "{result:?}");
}

#[test]
fn slices_gathers_and_integer_division() {
    let list = |values: &[i64]| integers(&[values.len()], values);
    let x = list(&[-7, 1, 2, 3, 7]);
    let backwards = [x.clone(), list(&[i64::MAX]), list(&[i64::MIN]), list(&[0]), list(&[-2])];
    assert_eq!(computed(13, "Slice", &backwards, &[]), list(&[7, 2, -7]));
    assert_eq!(computed(13, "Gather", &[x.clone(), list(&[-1, 0, 3])], &[]), list(&[7, -7, 3]));
    assert_eq!(computed(14, "Div", &[x, list(&[2])], &[]), list(&[-3, 0, 1, 1, 3]));
}

#[test]
fn external_weights_may_be_misaligned() {
    let table = weights(&[2000]);
    let model = Model::new(20).input("x", F32, "1").external("w", &[2000], "data/w.bin", 3);
    let workspace = (Workspace::of(model.node("Mul", &["x", "w"], "y", &[]).output("y")))
        .file("data/w.bin", [&[9; 3], table.bytes()].concat())
        .array("x.npy", &floats(&[1], &[1.0]));
    workspace.succeeds("run model.onnx --input x=x.npy --output .");
    assert_eq!(workspace.read("y.npy"), table);
}

#[test]
fn outputs_may_be_inputs_constants_or_empty() {
    let model = (Model::new(17).input("x", F32, "2 n").constant("w", &weights(&[3])))
        .node("Relu", &["x"], "y", &[])
        .node("Neg", &["w"], "folded", &[]);
    for size in ["--dim n=0", "--dim n=3"] {
        agrees(model.clone().output("x").output("w").output("folded"), size);
    }
}
