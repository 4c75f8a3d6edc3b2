//! The public API.

use std::cell::Cell;

use raddle::{DType, Dim, ErrorKind, Model, Options, Outputs, Tensor};
use raddle_ir::DType::{F32, I64};

use crate::model::Model as Onnx;
use crate::workspace::Workspace;

fn vector<T: raddle::Element>(values: &[T]) -> Tensor<'_> {
    Tensor::new(&[values.len()], values).unwrap()
}

fn floats<'a>(outputs: &'a Outputs, name: &str) -> &'a [f32] {
    outputs.get(name).unwrap().values().unwrap()
}

#[track_caller]
fn refuses(model: &Model, inputs: &[(&str, Tensor)], part: &str) {
    let error = model.run(inputs).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input, "{error}");
    assert!(error.to_string().contains(part), "{error}");
}

#[test]
fn each_run_has_its_own_inputs_and_outputs() {
    let text = "kernel dot(x: f32[N], const w: f32[N]) -> y { y[] = sum(k) x[k] * w[k] }";
    let compile = |options| Model::compile_kernel(text, &options);
    assert_eq!(compile(Options::new().dim("N", 2)).unwrap_err().kind(), ErrorKind::Refused);

    let model = compile(Options::new().input("w", &vector(&[1.0_f32, 10.0]))).unwrap();
    assert_eq!(format!("{model:?}"), "Model(x: f32[2] -> y: f32[])");
    let run = |x: [f32; 2]| model.run(&[("x", vector(&x))]).unwrap();
    let (first, second) = (run([1.0, 2.0]), run([-3.0, 0.5]));
    assert_eq!((floats(&first, "y"), floats(&second, "y")), (&[21.0][..], &[2.0][..]));
    assert!(first.get("z").is_err() && first.get("y").unwrap().values::<i32>().is_err());

    let x = || vector(&[0.0_f32; 2]);
    refuses(&model, &[], "takes `x: f32[2]`");
    refuses(&model, &[("xs", x())], "`x`");
    refuses(&model, &[("x", x()), ("x", x())], "twice");
    refuses(&model, &[("x", vector(&[0.0_f32]))], "must be f32[2]");
    assert!(Tensor::new(&[usize::MAX, 2], &[0_u8; 2]).is_err());
}

#[test]
fn an_input_that_a_shape_depends_on_cannot_change() {
    let model = Onnx::new(17).input("x", F32, "2").input("shape", I64, "2");
    let workspace = Workspace::of(model.node("Reshape", &["x", "shape"], "y", &[]).output("y"));
    workspace.fails("run model.onnx", 1, &["--input shape=FILE"]);

    let options = Options::new().input("shape", &vector(&[2_i64, 1]));
    let bytes = std::fs::read(workspace.path("model.onnx")).unwrap();
    let model = Model::compile_onnx(bytes, &options).unwrap();
    let x = || ("x", vector(&[5.0_f32, 6.0]));
    refuses(&model, &[x(), ("shape", vector(&[1_i64, 2]))], "compile again");
    for inputs in [&[x()][..], &[("shape", vector(&[2_i64, 1])), x()]] {
        let outputs = model.run(inputs).unwrap();
        assert_eq!(outputs.get("y").unwrap().shape(), [2, 1]);
        assert_eq!(floats(&outputs, "y"), [5.0, 6.0]);
    }
}

#[test]
fn a_run_takes_its_sizes_from_its_inputs() {
    let model = Onnx::new(17).input("a", F32, "n 1").input("b", F32, "m").input("c", F32, "m");
    let model = model.node("Mul", &["a", "b"], "p", &[]).node("Add", &["p", "c"], "y", &[]);
    let workspace = Workspace::of(model.output("y"));
    let options = Options::new().dim_range("n", 1..=5).dim_range("m", 2..=5);
    let model = Model::compile(workspace.path("model.onnx"), &options).unwrap();
    assert_eq!(model.inputs()[0].shape, [Dim::Varying("n".into()), Dim::Fixed(1)]);
    let inputs = |b: &'static [f32], c: &'static [f32]| {
        [("a", Tensor::new(&[2, 1], &[1.0_f32, 10.0]).unwrap()), ("b", vector(b)), ("c", vector(c))]
    };
    let run = |b| model.run(&inputs(b, b)).unwrap();
    assert_eq!(floats(&run(&[1.0, 2.0]), "y"), [2.0, 4.0, 11.0, 22.0]);
    assert_eq!(floats(&run(&[1.0; 3]), "y"), [2.0, 2.0, 2.0, 11.0, 11.0, 11.0]);
    refuses(&model, &inputs(&[0.0], &[0.0]), "`m` is 1 in input `b`");
    refuses(&model, &inputs(&[0.0; 2], &[0.0; 3]), "2 in input `b`, but 3 in input `c`");
}

#[test]
fn an_output_may_be_an_input_a_weight_or_another_output() {
    let text = "kernel k(x: f32[2], const w: f32[2]) -> x, w, y, z { y[i] = x[i] + w[i]\n z[i] = x[i] + w[i] }";
    let options = Options::new().input("w", &vector(&[10.0_f32, 20.0]));
    let outputs =
        Model::compile_kernel(text, &options).unwrap().run(&[("x", vector(&[1.0_f32, 2.0]))]);
    let all = ["x", "w", "y", "z"].map(|name| floats(outputs.as_ref().unwrap(), name));
    assert_eq!(all, [[1.0, 2.0], [10.0, 20.0], [11.0, 22.0], [11.0, 22.0]]);
}

#[test]
fn odd_bytes_are_taken_as_their_values() {
    let text = "kernel k(x: f32[2], b: bool[2]) -> y { y[i] = x[i] * f32(b[i]) }";
    let mut unaligned = vec![0];
    unaligned.extend([3.0_f32, 4.0].map(f32::to_le_bytes).as_flattened());
    for target in ["native", "cuda-emulated"] {
        let model = Model::compile_kernel(text, &Options::new().target(target)).unwrap();
        let x = Tensor::from_bytes(DType::F32, &[2], &unaligned[1..]).unwrap();
        let b = Tensor::from_bytes(DType::Bool, &[2], &[0, 7]).unwrap();
        assert_eq!(floats(&model.run(&[("x", x), ("b", b)]).unwrap(), "y"), [0.0, 4.0]);
    }
}

#[test]
fn threads_that_share_a_model_get_their_own_results() {
    let text = "kernel k(x: f32[64, 64]) -> y { t[i, j] = sum(k) x[i, k] * x[k, j]\n y[i] = sum(j) t[j, i] }";
    for threads in [1, 2] {
        let model = &Model::compile_kernel(text, &Options::new().threads(threads)).unwrap();
        let run = move |value: f32| {
            for _ in 0..200 {
                let outputs = model.run(&[("x", Tensor::new(&[64, 64], &[value; 4096]).unwrap())]);
                assert_eq!(floats(&outputs.unwrap(), "y"), [4096.0 * value * value; 64]);
            }
        };
        std::thread::scope(|scope| {
            [1.0, 2.0, 3.0, 4.0].map(|value| scope.spawn(move || run(value))).len()
        });
    }
}

#[test]
fn a_long_run_can_be_stopped() {
    let text = "kernel k(x: f32[N]) -> y { y[i] = sum(j, k) x[i] * x[j] * x[k] }";
    let model =
        Model::compile_kernel(text, &Options::new().dim_range("N", 1..=4096).threads(1)).unwrap();
    let asked = Cell::new(0);
    let error = model.run_interruptible(&[("x", vector(&[1.0_f32; 4096]))], || {
        asked.replace(asked.get() + 1) == 0
    });
    assert_eq!((error.unwrap_err().kind(), asked.get()), (ErrorKind::Interrupted, 1));
    assert_eq!(floats(&model.run(&[("x", vector(&[1.0_f32; 2]))]).unwrap(), "y"), [4.0; 2]);
}
