//! Products of narrow numbers: quantised weights, and `--precision fast`.

use raddle_ir::{Array, DType, Scalar};

use crate::workspace::{Workspace, floats, weights};

const ROWS: usize = 6;
/// Weights that any first cache holds would be widened once, when loading.
const DEPTH: usize = 384;
const COLUMNS: usize = 48;
const QUANTIZE: &str = "schedule { y.quantize() }";

fn product(types: [&str; 2], term: &str) -> String {
    let [a, w] = types;
    format!(
        "kernel k(a: {a}[{ROWS}, {DEPTH}], const w: {w}[{DEPTH}, {COLUMNS}]) -> y {{\n\
         y[i, j] = sum(k) {term}\n}}\n"
    )
}

/// Its columns take the two values in turn.
fn filled(dtype: DType, shape: [usize; 2], values: [i64; 2]) -> Array {
    let values = values.map(Scalar::Int).repeat(shape[0] * shape[1] / 2);
    Array::from_values(dtype, shape.into(), values)
}

fn sums(weights: [i64; 2]) -> Array {
    filled(DType::I32, [ROWS, COLUMNS], weights.map(|own| 255 * own * DEPTH as i64))
}

fn of_bytes(weights: [i64; 2]) -> Workspace {
    Workspace::new()
        .file("k.rad", product(["u8", "i8"], "i32(a[i, k]) * i32(w[k, j])"))
        .array("a.npy", &filled(DType::U8, [ROWS, DEPTH], [255; 2]))
        .array("w.npy", &filled(DType::I8, [DEPTH, COLUMNS], weights))
}

fn numbers(array: &Array) -> Vec<f64> {
    array.values().map(Scalar::as_f64).collect()
}

#[test]
fn code_for_small_weights_is_not_reused_for_large_ones() {
    for weights in [[-64, 64], [-128, 127], [-128, -1], [0, 127]] {
        let workspace = of_bytes(weights);
        workspace.succeeds("run k.rad --inputs . --output out");
        assert_eq!(workspace.read("out/y.npy"), sums(weights));
    }
}

#[test]
fn each_target_takes_its_fastest_dot_product() {
    for (target, weight, dot) in [
        ("x86-64-v3", 64, "dot_u8i7"),
        ("x86-64-v3", 65, "dot_i16"),
        ("x86-64-v4-vnni", 127, "dot_u8i8"),
        ("aarch64-dot", 127, "dot_i8"),
        ("aarch64-i8mm", 127, "dot_u8i8"),
    ] {
        let line = format!("show k.rad --inputs . --stage schedule --target {target}");
        let steps = of_bytes([-weight, weight]).succeeds(&line);
        assert!(steps.lines().any(|own| own.contains("tensorize") && own.contains(dot)), "{steps}");
    }
}

#[test]
fn a_squared_distance_takes_a_dot_product_and_a_sum_over_colours_does_not() {
    for (name, is_tensorized) in [("nearest", true), ("tint", false)] {
        let path = format!("{}/../../bench/programs/{name}.rad", env!("CARGO_MANIFEST_DIR"));
        let workspace = Workspace::new().file("k.rad", std::fs::read(path).unwrap());
        let steps = workspace.succeeds("show k.rad --stage schedule --target x86-64-v3");
        assert_eq!(["narrow", "tensorize"].map(|own| steps.contains(own)), [is_tensorized; 2]);
    }
}

#[test]
fn capped_weights_never_saturate() {
    let size = |n: usize| if n / 256 % 64 < 4 { [127, -128][n % 2] } else { n as i64 % 101 - 50 };
    let w =
        Array::from_values(DType::I8, vec![256, 256], (0..256 * 256).map(size).map(Scalar::Int));
    let kernel = "kernel k(a: u8[18, 256], const w: i8[256, 256]) -> y {
                    y[i, j] = sum(k) i32(a[i, k]) * i32(w[k, j])
                  }";
    // These pairs straddle those that were capped.
    let shifted = "schedule {
                     y.narrow(dot_u8i7, k)
                     y_sum.split(j, 8) -> jo, ji
                     y_sum.reorder(k, ji)
                     y_sum.vectorize(ji)
                     y_sum.cut(k, 1) -> head, rest
                     y_sum.cut(rest, 252) -> body, tail
                     y_sum.split(body, 4) -> ko, ki
                     y_sum.reorder(body.rest.ji, ki)
                     y_sum.tensorize(ki, dot_u8i7)
                     y_sum.pack(y_capped, ko)
                   }";
    let workspace = (Workspace::new().file("k.rad", kernel).file("shifted.rad", shifted))
        .array("a.npy", &filled(DType::U8, [18, 256], [255; 2]))
        .array("w.npy", &w);
    let low = workspace.succeeds("show k.rad --inputs . --stage low --target x86-64-v3");
    assert!(low.contains("dot_u8i7") && low.contains("y_excess"), "{low}");
    let column = |j: usize| Scalar::Int((0..256).map(|k| 255 * size(k * 256 + j % 256)).sum());
    let expected = Array::from_values(DType::I32, vec![18, 256], (0..18 * 256).map(column));
    for steps in ["", " --schedule shifted.rad"] {
        workspace.succeeds(&format!("run k.rad --inputs . --output out{steps}"));
        assert_eq!(workspace.read("out/y.npy"), expected);
    }
}

#[test]
fn an_export_keeps_its_weights_narrow() {
    let workspace = of_bytes([-128, 127]);
    workspace.succeeds("build k.rad --inputs . --output c");
    workspace.shell(crate::export::COMPILE);
    workspace.shell("c/run . out");
    assert_eq!(workspace.read("out/y.npy"), sums([-128, 127]));
    let stored = std::fs::metadata(workspace.path("c/k.weights")).unwrap().len() as usize;
    assert!(stored < 3 * DEPTH * COLUMNS / 2, "{stored} bytes");
}

#[test]
fn fast_precision_is_within_its_bound_for_rows_of_any_size() {
    let sizes = [1.0, 1e-25, 1e30, 0.0, f64::NAN, f64::INFINITY];
    let w = weights(&[DEPTH, COLUMNS]);
    let mut a = numbers(&weights(&[ROWS, DEPTH]));
    for (row, size) in a.chunks_mut(DEPTH).zip(sizes) {
        let count = if size.is_finite() { DEPTH } else { 1 };
        row[3..].iter_mut().take(count).for_each(|own| *own *= size);
        row[..3].fill(0.0);
    }
    let a = floats(&[ROWS, DEPTH], &a);
    let workspace = Workspace::new()
        .file("k.rad", product(["f32"; 2], "a[i, k] * w[k, j]") + QUANTIZE)
        .array("a.npy", &a)
        .array("w.npy", &w);
    workspace.fails("run k.rad --inputs .", 1, &["16 bits", "--precision fast"]);
    workspace.succeeds("run k.rad --inputs . --precision fast --check=full --output out");

    let (a, w, mut is_rounded) = (numbers(&a), numbers(&w), false);
    let dot = |x: &[f64], y: &[f64]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f64>();
    for (n, found) in numbers(&workspace.read("out/y.npy")).into_iter().enumerate() {
        let row = &a[n / COLUMNS * DEPTH..][..DEPTH];
        let column = Vec::from_iter(w.iter().copied().skip(n % COLUMNS).step_by(COLUMNS));
        let (exact, norms) = (dot(row, &column), (dot(row, row) * dot(&column, &column)).sqrt());
        let (error, bound) = ((found - exact).abs(), (DEPTH as f64).sqrt() * norms / 32_000.0);
        let is_right = if exact.is_finite() { error <= bound } else { !found.is_finite() };
        assert!(is_right, "{found} for {exact} at {n}");
        is_rounded |= error > bound / 100.0;
    }
    assert!(is_rounded);
}
