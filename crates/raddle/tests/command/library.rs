//! The public API.

use raddle::DType::{F32, I64};
use raddle::{ErrorKind, Options, Program};

use crate::model::Model;
use crate::workspace::{Workspace, floats, integers};

#[test]
fn a_program_runs_again_on_new_inputs() {
    let text = "kernel dot(x: f32[N], const w: f32[N]) -> y { y[] = sum(k) x[k] * w[k] }";
    let workspace = Workspace::new().file("dot.rad", text);
    let compile = |options| Program::compile(workspace.path("dot.rad"), &options);
    assert_eq!(compile(Options::new().dim("N", 2)).err().unwrap().kind(), ErrorKind::Refused);

    let mut program = compile(Options::new().input("w", floats(&[2], &[1.0, 10.0]))).unwrap();
    assert!(program.input_names().eq(["x"]) && program.output_names().eq(["y"]));
    assert!(program.run().unwrap_err().to_string().contains("`x` has no value"));
    for (x, y) in [([1.0, 2.0], 21.0), ([-3.0, 0.5], 2.0)] {
        program.set_input("x", &floats(&[2], &x)).unwrap();
        assert_eq!(program.output("y").unwrap_err().kind(), ErrorKind::Usage);
        program.run().unwrap();
        assert_eq!(program.output("y").unwrap(), floats(&[], &[y]));
    }
    assert!(program.set_input("x", &floats(&[1], &[0.0])).is_err());
    assert!(program.output("z").is_err());
}

#[test]
fn an_input_that_a_shape_depends_on_cannot_change() {
    let model = Model::new(17).input("x", F32, "2").input("shape", I64, "2");
    let workspace = Workspace::of(model.node("Reshape", &["x", "shape"], "y", &[]).output("y"));
    workspace.fails("run model.onnx", 1, &["--input shape=FILE"]);

    let options = Options::new().input("shape", integers(&[2], &[2, 1]));
    let mut program = Program::compile(workspace.path("model.onnx"), &options).unwrap();
    program.set_input("shape", &integers(&[2], &[2, 1])).unwrap();
    let refusal = program.set_input("shape", &integers(&[2], &[1, 2])).unwrap_err();
    assert!(refusal.to_string().contains("compile again"));
    program.set_input("x", &floats(&[2], &[5.0, 6.0])).unwrap();
    program.run().unwrap();
    assert_eq!(program.output("y").unwrap(), floats(&[2, 1], &[5.0, 6.0]));
}
