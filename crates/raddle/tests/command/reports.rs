//! What the commands print and write when all is well, and when the C compiler is not.

use serde_json::Value;

use crate::workspace::{Workspace, floats};

const SCALE: &str = "kernel scale(x: f32[N], const by: f32[N]) -> y { y[i] = x[i] * by[i] }";

#[test]
fn the_example_passes_both_checks_and_says_that_its_inputs_are_random() {
    let workspace = Workspace::convnet();
    for check in ["--check", "--check=full"] {
        let printed = workspace.succeeds(&format!("run {check} model.onnx"));
        for phrase in ["random (seed 0)", "probabilities: f32[1, 10]", "passed", "a tolerance of"] {
            assert!(printed.contains(phrase), "{printed}");
        }
    }
}

#[test]
fn results_depend_on_the_seed_and_not_on_the_threads() {
    let workspace = Workspace::convnet();
    let result = |flags: &str| {
        workspace.succeeds(&format!("run model.onnx --output out {flags}"));
        workspace.read("out/probabilities.npy")
    };
    assert_eq!(result("--seed 1 --threads 1"), result("--seed 1 --threads 3"));
    assert_ne!(result("--seed 1"), result("--seed 2"));
}

#[test]
fn a_kernel_takes_its_dimensions_and_constants_from_the_inputs() {
    let workspace = (Workspace::new().file("SCALE.RAD", SCALE))
        .array("in/x.NPY", &floats(&[2], &[1.0, -2.0]))
        .array("in/by.npy", &floats(&[2], &[3.0, 4.0]));
    let printed = workspace.succeeds("run SCALE.RAD --inputs in --output out/nested");
    assert_eq!(printed, "y: f32[2] = [3.00000, -8.00000]\n");
    assert_eq!(workspace.read("out/nested/y.npy"), floats(&[2], &[3.0, -8.0]));
    workspace.succeeds("run SCALE.RAD --inputs in --input x=in/by.npy --output out");
    assert_eq!(workspace.read("out/y.npy"), floats(&[2], &[9.0, 16.0]));
    workspace.fails("run SCALE.RAD --input x=in/by.npy", 1, &["no value was given for `by`"]);
    assert!(workspace.succeeds("run SCALE.RAD --dim N=9 --check").contains("random"));
}

#[test]
fn a_wrong_result_fails_both_checks_and_is_not_written() {
    let program = "kernel ratio(a: f32[N], b: f32[N]) -> y { y[i] = a[i] / b[i] }";
    let workspace = Workspace::new().file("ratio.rad", program);
    let workspace =
        workspace.with_faulty_compiler("sed -i '/define KERNEL/,$s| / | - |' \"$file\"");
    for flags in ["--check --dim N=5", "--check --dim N=2000000", "--check=full --dim N=5"] {
        let line = format!("run ratio.rad --output out {flags}");
        workspace.fails(&line, 3, &["results differ", "`y`[", "the interpreter gives"]);
        assert_eq!(workspace.list("out"), [""; 0]);
    }
}

#[test]
fn generated_code_that_is_rejected_is_an_internal_fault() {
    let workspace = Workspace::new().file("scale.rad", SCALE).with_faulty_compiler("exit 1");
    workspace.fails("run scale.rad --dim N=2", 5, &["internal fault", "report it"]);
}

#[test]
fn bench_prints_one_json_object_or_a_table() {
    let workspace = Workspace::convnet();
    let printed = workspace.succeeds("bench model.onnx --seconds 0 --json --per-kernel");
    let object: Value = serde_json::from_str(&printed).unwrap();
    let number = |key: &str| object[key].as_f64().unwrap();
    assert!(0.0 < number("min_ms") && number("min_ms") <= number("median_ms"));
    assert!(number("compile_s") > 0.0 && number("peak_gflops") > 0.0);
    let kernels = object["per_kernel"].as_array().unwrap();
    assert_eq!(object["kernels"], kernels.len());
    assert!(kernels.iter().any(|kernel| kernel["gflops"].as_f64().unwrap() > 0.0));

    let table = workspace.succeeds("bench model.onnx --seconds 0 --per-kernel");
    for phrase in ["random", "GFLOP/s", "of peak", "conv2", "median"] {
        assert!(table.contains(phrase), "{table}");
    }
}

#[test]
fn show_prints_every_stage() {
    let workspace = Workspace::convnet();
    let show = |flags: &str| workspace.succeeds(&format!("show model.onnx --stage {flags}"));
    assert!(show("graph").contains("= sum(c < 16, r < 3, s < 3)"));
    assert!(show("schedule").contains(".vectorize("));
    assert!(show("loops").contains("conv2"));
    let low = show("low");
    assert!(
        low.contains("# conv2") && low.contains("f32x") && !low.contains("vector_size"),
        "{low}"
    );
    assert!(show("source").contains("vector_size"));
    if cfg!(target_arch = "x86_64") {
        assert!(show("asm --target x86-64-v4 --compiler cc").contains("%zmm"));
        let narrow = show("asm --target x86-64-v3 --compiler cc");
        assert!(narrow.contains("%ymm") && !narrow.contains("%zmm"));
    }
    let own = show("asm --target x86-64-v4 --compiler builtin");
    assert!(own.contains("# conv2") && own.contains("vfmadd231ps zmm"), "{own}");
}

#[test]
fn the_cache_is_shown_and_cleared() {
    let workspace = Workspace::convnet().variable("RADDLE_CACHE", "kept");
    let cache = raddle_toolchain::Cache::at(workspace.path("kept"));
    assert!(workspace.succeeds("doctor").contains("native       compiles and runs"));
    assert!(workspace.succeeds("cache").contains("kept: "));
    assert!(cache.size() > 0);
    workspace.succeeds("cache --clear");
    assert_eq!(cache.size(), 0);
}

#[test]
fn traces_are_off_unless_asked_for() {
    let workspace = Workspace::convnet();
    assert_eq!(workspace.raddle("run model.onnx").stderr, "");
    let empty = workspace.path("empty cache");
    let workspace = workspace.variable("RADDLE_CACHE", empty).variable("RADDLE_LOG", "1");
    let traced = workspace.raddle("run model.onnx").stderr;
    for phase in ["import", "simplify", "plan", "schedule", "generate", "load", "run"] {
        assert!(traced.contains(&format!("{phase} took")), "{traced}");
    }
}

#[test]
fn only_steps_of_the_user_are_warned_about() {
    let text = "kernel layers(a: f32[64, 64], w: f32[64, 64]) -> y {
      p[i, k] = exp(a[i, k])
      c[i, j] = sum(k) p[i, k] * w[k, j]
      y[i, j] = sum(k) c[i, k] * w[k, j]
    }
    schedule { p.compute_at(c, j) }";
    let workspace = Workspace::new().file("layers.rad", text);
    for line in ["run layers.rad", "show layers.rad --stage low", "show layers.rad --stage source"]
    {
        let told = workspace.raddle(line).stderr;
        let warnings = Vec::from_iter(told.lines().filter(|each| each.starts_with("warning: ")));
        assert_eq!(warnings, ["warning: `p.compute_at(c, j)` multiplies the work of `p`"]);
    }
}

#[test]
fn illegal_steps_are_reported_together_and_without_their_consequences() {
    let text = "kernel dense(a: f32[4, 6], w: f32[6, 8]) -> y {
      p[i, k] = max(a[i, k], 0.0)
      c[i, j] = sum(k) p[i, k] * w[k, j]
      y[i, j] = max(c[i, j], 0.0)
    }
    schedule {
      p.split(ii, 4) -> outer, inner
      p.vectorize(inner)
      c.parallel(k)
      y.compute_at(c, k)
    }";
    let errors = Workspace::new().file("dense.rad", text).raddle("run dense.rad").stderr;
    let refused: Vec<_> = errors
        .lines()
        .filter_map(|line| line.split('`').nth(1).filter(|_| line.starts_with("error")))
        .collect();
    assert_eq!(refused, ["p.split(ii, 4) -> outer, inner", "c.parallel(k)", "y.compute_at(c, k)"]);
}
