//! Values that a careless rewrite gets wrong, each against one that is worked out here.

use raddle_ir::DType::{self, F16, F32, I32};
use raddle_ir::{Array, Scalar};

use crate::model::{Model, int, ints, text};
use crate::operators::computed;
use crate::workspace::{Workspace, floats, is_close, weights};

const INFINITY: f64 = f64::INFINITY;
const CONVOLUTION: &str = "kernel f(x: f32[32, 18, 18], const w: f32[16, 32, 3, 3]) -> y {
  y[f, h < 16, v < 16] = sum(c, r, s) x[c, h + r, v + s] * w[f, c, r, s]
}";

fn array(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Array {
    let scalar = |n: f64| if dtype.is_float() { Scalar::Float(n) } else { Scalar::Int(n as i64) };
    Array::from_values(dtype, shape.to_vec(), values.into_iter().map(scalar))
}

fn values(array: &Array) -> Vec<f64> {
    array.values().map(Scalar::as_f64).collect()
}

/// `y`, once it has passed the check.
#[track_caller]
fn result(workspace: Workspace, program: &str, x: &Array) -> Array {
    let workspace = workspace.array("in/x.npy", x);
    workspace.succeeds(&format!("run {program} --inputs in --output out --check=full"));
    workspace.read("out/y.npy")
}

fn of_vector(statements: &str) -> Workspace {
    Workspace::new().file("p.rad", format!("kernel f(x: f32[N]) -> y {{\n{statements}\n}}"))
}

fn multiples() -> Array {
    array(F32, &[255], (1..256).map(|n| f64::from(n as f32 * 3.7)))
}

#[test]
fn halves_are_wide_between_nodes_unless_they_are_cast() {
    let x = array(F16, &[3], [300.0, 1000.0, 2.0]);
    let squares = Model::new(17).input("x", F16, "3").node("Mul", &["x", "x"], "squares", &[]);
    let root = |model: Model, of| {
        let model = model.node("Sqrt", &[of], "y", &[]).output("y");
        result(Workspace::of(model), "model.onnx", &x)
    };
    assert_eq!(root(squares.clone(), "squares"), x);
    let cast = squares.node("Cast", &["squares"], "narrow", &[int("to", 10)]);
    assert_eq!(root(cast, "narrow"), array(F16, &[3], [INFINITY, INFINITY, 2.0]));
}

#[test]
fn equal_products_cancel() {
    for statements in [
        "m[i] = x[i] * x[i]\n y[i] = m[i] - m[i]",
        "z[i] = abs(x[i])\n y[i] = sqrt(x[i] * x[i] - z[i] * z[i])",
    ] {
        assert_eq!(values(&result(of_vector(statements), "p.rad", &multiples())), [0.0; 255]);
    }
}

#[test]
fn a_quotient_by_a_constant_is_a_true_one() {
    let quotient = |x: f64| f64::from((x as f32 / 3.7).floor());
    let found = result(of_vector("y[i] = floor(x[i] / 3.7)"), "p.rad", &multiples());
    assert_eq!(values(&found), Vec::from_iter(values(&multiples()).into_iter().map(quotient)));
}

#[test]
fn a_check_sees_a_compiler_that_contracts_or_takes_reciprocals() {
    for (statements, flag) in [
        ("y[i] = floor(x[i] / 3.7)", "-freciprocal-math"),
        ("y[i] = x[i] * x[i] - abs(x[i]) * abs(x[i])", "-ffp-contract=fast -march=native"),
    ] {
        let workspace = of_vector(statements).array("in/x.npy", &multiples());
        let workspace = workspace.with_faulty_compiler(&format!("set -- \"$@\" {flag}"));
        workspace.fails("run p.rad --inputs in --check", 3, &["results differ"]);
    }
}

#[test]
fn a_check_says_when_it_proves_little() {
    for (statements, all) in [("y[i] = x[i] * 0.0", "zero"), ("y[i] = sqrt(x[i] - 9.0)", "NaN")] {
        let printed = of_vector(statements).succeeds("run p.rad --dim N=9 --check");
        assert!(printed.contains(&format!("`y` is all {all}")), "{printed}");
    }
}

#[test]
fn only_fast_precision_flushes_subnormal_numbers_and_on_every_thread() {
    let x = array(F32, &[1 << 18], std::iter::repeat_n(2f64.powi(-125), 1 << 18));
    for (flags, expected) in [
        ("--precision full", 2f64.powi(-129)),
        ("--precision fast", 0.0),
        ("--precision fast --compiler cc", 0.0),
        ("--precision fast --runner env", 0.0),
    ] {
        let program = format!("p.rad --threads 2 {flags}");
        let found = result(of_vector("y[i] = x[i] * 0.0625"), &program, &x);
        assert!(values(&found).iter().all(|&own| own == expected), "{flags}");
    }
}

#[test]
fn only_fast_precision_factors_a_sum_by_its_coefficient() {
    let sum = "y[i < N - 2] = 0.3 * x[i] + 1.0 - 0.3 * x[i + 1] + x[i + 2] * 0.3";
    for (precision, products) in [("full", 3), ("fast", 1)] {
        let flags = format!("p.rad --precision {precision}");
        let loops = of_vector(sum).succeeds(&format!("show {flags} --dim N=9 --stage loops"));
        assert_eq!(loops.matches("0.3").count(), products, "{loops}");
        result(of_vector(sum), &flags, &multiples());
    }
    let huge = result(of_vector(sum), "p.rad", &array(F32, &[3], [3e38, -3e38, 3e38]));
    assert!(values(&huge)[0].is_finite());
}

/// Each changes an image's element, given its channel, row and column.
const IMAGES: [fn([usize; 3], f64) -> f64; 6] = [
    |at, own| if at == [5, 7, 9] { f64::NAN } else { own },
    |at, own| if at == [5, 7, 9] { -INFINITY } else { own },
    |at, own| if at == [31, 6, 9] { 1e9 } else { own },
    |at, own| if at[2] == 6 { -9999.0 } else { own / 1000.0 },
    |at, own| if at[2] > 6 { 0.0 } else { own },
    |_, own| own * 2e37,
];

fn convolution(change: fn([usize; 3], f64) -> f64, tile: i64) -> (Workspace, Array) {
    let pixels = values(&weights(&[32, 18, 18])).into_iter().enumerate();
    let pixels = pixels.map(|(n, own)| change([n / 324, n / 18 % 18, n % 18], own));
    let text = format!("{CONVOLUTION}\nschedule {{ y.winograd({tile}) }}");
    let workspace =
        Workspace::new().file("p.rad", text).array("in/w.npy", &weights(&[16, 32, 3, 3]));
    (workspace, array(F32, &[32, 18, 18], pixels))
}

#[test]
fn winograd_gives_each_result_only_the_error_of_its_own_window() {
    let w = values(&weights(&[16, 32, 3, 3]));
    for (change, tile) in IMAGES.into_iter().flat_map(|each| [2, 4, 6].map(|tile| (each, tile))) {
        let (workspace, x) = convolution(change, tile);
        let (found, x) = (result(workspace, "p.rad", &x), values(&x));
        for (n, found) in values(&found).into_iter().enumerate() {
            let corner = n / 16 % 16 * 18 + n % 16;
            let term = |k| x[corner + k / 9 * 324 + k / 3 % 3 * 18 + k % 3] * w[n / 256 * 288 + k];
            let (sum, size): (f64, f64) =
                ((0..288).map(term).sum(), (0..288).map(term).map(f64::abs).sum());
            let is_same = found == sum || (found.is_nan() && sum.is_nan());
            let is_near = size.is_finite() && (found - sum).abs() <= 1e-5 * size;
            assert!(is_same || is_near, "tile {tile}, element {n}: {found}, not {sum}");
        }
    }
}

#[test]
fn a_check_sees_winograd_leak() {
    for change in [IMAGES[0], IMAGES[2], IMAGES[4]] {
        let (workspace, x) = convolution(change, 4);
        // Every tile passes for even.
        let workspace = workspace.with_faulty_compiler(
            "sed -i -E '/define KERNEL/,$s|\\(x[0-9]+ <= x[0-9]+\\)|(1)|' \"$file\"",
        );
        workspace.array("in/x.npy", &x).fails("run p.rad --inputs in --check", 3, &["`y`["]);
    }
}

#[test]
fn padding_is_not_multiplied() {
    let operands = [floats(&[1, 1, 3], &[1.0, f64::NAN, 2.0]), floats(&[1, 1, 3], &[1.0; 3])];
    let found = computed(17, "ConvTranspose", &operands, &[ints("strides", &[2])]);
    let expected = [1.0, 1.0, f64::NAN, f64::NAN, f64::NAN, 2.0, 2.0];
    assert!(is_close(&found, &floats(&[1, 1, 7], &expected), |_, _| 0.0), "{:?}", values(&found));

    let image = floats(&[1, 1, 1, 2], &[5.0, INFINITY]);
    let sampled = |padding, x: f64| {
        let operands = [image.clone(), floats(&[1, 1, 1, 2], &[x, 0.0])];
        values(&computed(17, "GridSample", &operands, &[text("padding_mode", padding)]))
    };
    assert_eq!([sampled("zeros", 3.0), sampled("border", -1e20)], [[0.0], [5.0]]);
}

#[test]
fn a_flat_row_normalises_to_zero() {
    let operands = [floats(&[1, 768], &[7777.7; 768]), floats(&[768], &[1.0; 768])];
    assert_eq!(values(&computed(17, "LayerNormalization", &operands, &[])), [0.0; 768]);
}

#[test]
fn integer_reductions_do_not_overflow_on_the_way() {
    let reduced = |op, pair: [f64; 2]| values(&computed(17, op, &[array(I32, &[2], pair)], &[]));
    assert_eq!(reduced("ReduceL2", [30000.0, 40000.0]), [50000.0]);
    assert_eq!(reduced("ReduceMean", [2e9, 2e9 + 4.0]), [2e9 + 2.0]);
}

#[test]
fn clip_has_finite_default_bounds() {
    let found = computed(17, "Clip", &[floats(&[2], &[-INFINITY, INFINITY])], &[]);
    assert_eq!(values(&found), [f32::MIN, f32::MAX].map(f64::from));
}

#[test]
fn a_folded_cast_is_the_compiled_one() {
    let x = floats(&[5], &[-INFINITY, INFINITY, f64::NAN, 3e9, -2.9]);
    let model = (Model::new(17).input("x", F32, "5").constant("c", &x))
        .node("Cast", &["x"], "compiled", &[int("to", 6)])
        .node("Cast", &["c"], "folded", &[int("to", 6)])
        .node("Concat", &["compiled", "folded"], "y", &[int("axis", 0)]);
    let found = values(&result(Workspace::of(model.output("y")), "model.onnx", &x));
    let least = f64::from(i32::MIN);
    assert_eq!(found, [[least, least, least, least, -2.0]; 2].concat());
}

#[test]
fn the_highest_import_of_the_default_domain_counts() {
    let model = Model::new(11).input("x", F32, "1 2 2").node("Softmax", &["x"], "y", &[]);
    // A second field `opset_import`, of version 13, in which Softmax takes only the last axis.
    let bytes = [model.output("y").bytes(), vec![8 << 3 | 2, 2, 2 << 3, 13]].concat();
    let workspace = Workspace::new().file("model.onnx", bytes);
    assert_eq!(values(&result(workspace, "model.onnx", &floats(&[1, 2, 2], &[0.0; 4]))), [0.5; 4]);
}
