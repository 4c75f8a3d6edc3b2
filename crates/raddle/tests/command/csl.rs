//! Stencils as CSL, through the command.

use crate::stencils::example;
use crate::workspace::{Workspace, floats};

/// Adds the values at `offsets` in a box of `size`, whose halo is `reach` on every side.
pub fn sum_of(offsets: &[[i64; 3]], size: [i64; 3], reach: i64) -> String {
    let bounds = size.map(|extent| format!("[{},{}]x", -reach, extent + reach)).concat();
    let (field, temp) = (format!("!stencil.field<{bounds}f32>"), "!stencil.temp<?x?x?xf32>");
    let term = |(n, offset): (usize, &[i64; 3])| {
        format!(
            "%v{n} = stencil.access %u{offset:?} : {temp}
             %w{n} = arith.constant 0.{} : f32
             %p{n} = arith.mulf %v{n}, %w{n} : f32
             %s{} = arith.addf %s{n}, %p{n} : f32\n",
            n + 11,
            n + 1
        )
    };
    format!(
        "func.func @f(%a: {field}, %b: {field}) {{
           %t = stencil.load %a : {field} -> {temp}
           %r = stencil.apply(%u = %t : {temp}) -> ({temp}) {{
             %s0 = arith.constant 1.0 : f32
             {}stencil.return %s{} : f32
           }}
           stencil.store %r to %b(<[0, 0, 0], {size:?}>) : {temp} to {field}
           func.return
         }}",
        offsets.iter().enumerate().map(term).collect::<String>(),
        offsets.len()
    )
}

const CROSS: [[i64; 3]; 4] = [[1, 0, 1], [-1, 0, 0], [0, 1, -1], [0, -1, 0]];

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    assert!(phrases.iter().all(|phrase| text.contains(phrase)), "{phrases:?}\n{text}");
}

#[test]
fn the_examples_give_the_interpreters_fields_on_both_wafers() {
    let names = "asymmetric box27 chained limiter star25 star7_scalar star7_small star7_time \
                 star7_wide_halo";
    for (name, target) in names.split(' ').flat_map(|name| [(name, "csl"), (name, "csl-wse2")]) {
        let workspace = Workspace::new().file("p.mlir", example(name));
        let report = workspace.succeeds(&format!("run p.mlir --target {target} --check"));
        assert_says(&report, &["no deadlock", "check passed"]);
    }
}

#[test]
fn a_run_counts_the_bytes_that_move() {
    // Each of 6 rows has 6 links, which one column of 10 crosses in each of two hops.
    let workspace = Workspace::new().file("p.mlir", sum_of(&[[2, 0, 0]], [3, 2, 10], 2));
    let report = workspace.succeeds("run p.mlir --target CSL --check --output out");
    let (field, links) = (7 * 6 * 14 * 4, 2 * 6 * 6 * 10 * 4);
    let moved =
        format!("{} bytes from the host, {links} between elements and {field} back", 2 * field);
    assert_says(&report, &["7 x 6 elements of wse3, 2 colours", &moved, "in use on an element"]);
    assert_eq!(workspace.list("out"), ["arg0.npy", "arg1.npy"]);
}

#[test]
fn far_diagonals_take_several_hops() {
    let offsets = [[3, -2, 1], [-3, 3, -3], [-1, -3, 0], [2, 2, 2], [0, 0, 3]];
    let workspace = Workspace::new().file("p.mlir", sum_of(&offsets, [2, 1, 5], 3));
    assert_says(&workspace.succeeds("run p.mlir --target csl --check"), &["check passed"]);
}

#[test]
fn long_columns_travel_in_chunks() {
    let workspace = Workspace::new().file("p.mlir", sum_of(&CROSS, [1, 1, 3001], 1));
    let report = workspace.succeeds("run p.mlir --target csl-wse2 --check");
    assert_says(&report, &["at most 4 chunk(s)", "check passed"]);
}

#[test]
fn a_mesh_is_transposed_where_only_that_fits() {
    let workspace = Workspace::new().file("p.mlir", sum_of(&CROSS, [760, 2, 2], 1));
    let report = workspace.succeeds("run p.mlir --target csl --check");
    assert_says(&report, &["4 x 762 elements of wse3 (transposed)", "check passed"]);
}

#[test]
fn the_large_example_fits_only_the_newer_wafer() {
    let workspace = Workspace::new().file("p.mlir", example("star7_large"));
    let report = workspace.succeeds("build p.mlir --target csl --output out");
    assert_says(&report, &["512 x 1024 elements of wse3 (transposed), 8 colours"]);
    let files = ["Makefile", "element.csl", "layout.csl", "link.csl", "run.py", "vectors.csl"];
    assert_eq!(workspace.list("out"), files);
    let makefile = std::fs::read_to_string(workspace.path("out/Makefile")).unwrap();
    assert_says(&makefile, &["--arch=wse3", "FABRIC ?= 519,1026"]);
    assert_says(&workspace.succeeds("show p.mlir --target csl --stage source"), &["@fmacs"]);

    let figures = ["p.mlir:3:3", "1024 x 512 elements", "750 x 994", "use --target csl"];
    workspace.fails("build p.mlir --target csl-wse2 --output old", 1, &figures);
    assert!(workspace.list("old").is_empty());
    workspace.fails("run p.mlir --target csl", 1, &["512 x 1024", "at most 16384 elements"]);

    // An element's memory does not depend on the mesh, so a corner of it stands for the whole.
    let corner = example("star7_large")
        .replace("1024x512x", "4x4x")
        .replace("[-1,1023]x[-1,511]", "[-1,3]x[-1,3]")
        .replace("[0,1022]x[0,510]", "[0,2]x[0,2]")
        .replace("[1022, 510,", "[2, 2,");
    let run = workspace.file("q.mlir", corner).succeeds("run q.mlir --target csl --check");
    assert_says(&run, &[report.lines().nth(1).unwrap(), "check passed"]);
}

#[test]
fn what_does_not_fit_is_refused_with_the_figures() {
    let workspace = Workspace::new()
        .file("double.mlir", sum_of(&CROSS, [2, 2, 2], 1).replace("f32", "f64"))
        .file("long.mlir", sum_of(&CROSS, [2, 2, 6000], 1))
        .file("wide.mlir", sum_of(&CROSS, [800, 800, 2], 1))
        .file("k.rad", "kernel k(a: f32[4]) -> y { y[i < 4] = a[3 - i] }");
    let refused = |name: &str, status, phrases: &[&str]| {
        workspace.fails(&format!("build {name} --target csl --output out"), status, phrases);
    };
    refused("double.mlir", 1, &["double.mlir:1:1", "arg1 holds f64"]);
    refused("long.mlir", 1, &["has 49152", "48272 for its columns", "shorten z"]);
    refused("wide.mlir", 1, &["802 x 802", "755 x 1170"]);
    refused("k.rad", 1, &["k.rad: `y` needs `a`"]);
    refused("k.onnx", 2, &["only a .mlir stencil or"]);
    assert!(workspace.list("out").is_empty());
}

#[test]
fn a_file_of_someone_elses_is_kept() {
    let workspace = Workspace::new().file("p.mlir", example("box27")).file("out/run.py", "mine");
    workspace.fails("build p.mlir --target csl --output out", 1, &["did not write this file"]);
    assert_eq!(workspace.list("out"), ["run.py"]);
}

#[test]
#[ignore = "needs Python with NumPy"]
fn the_host_script_gives_each_element_its_column() {
    // Only the second is transposed.
    for (along_x, [per_x, per_y]) in [(5, [100, 10]), (762, [10, 100])] {
        let shape = [along_x, 4, 3];
        let field = |value: &dyn Fn(usize) -> usize| {
            floats(&shape, &Vec::from_iter((0..along_x * 12).map(|n| value(n) as f64)))
        };
        let workspace = Workspace::new()
            .file("p.mlir", sum_of(&CROSS, [along_x as i64 - 2, 2, 1], 1))
            .file("cerebras/sdk/runtime/sdkruntimepybind.py", include_str!("sdk_stand_in.py"))
            .file("cerebras/sdk/client.py", include_str!("sdk_stand_in.py"))
            .file("cerebras/appliance/pb/sdk/sdk_common_pb2.py", include_str!("sdk_stand_in.py"))
            .array("in/arg0.npy", &field(&|n| n % 7))
            .array("in/arg1.npy", &field(&|n| n));
        workspace.succeeds("build p.mlir --target csl --output .");
        workspace.shell("python3 run.py in out");
        assert!(workspace.read("out/arg0.npy") == field(&|n| n % 7));
        let marked = field(&|n| n + n / 12 * per_x + n / 3 % 4 * per_y + n % 3);
        assert!(workspace.read("out/arg1.npy") == marked);
        let flags = workspace.shell("python3 run.py in far --appliance");
        assert_says(
            &flags,
            &["--fabric-dims=762,1172", if along_x == 5 { "channels=4" } else { "channels=16" }],
        );
        assert!(workspace.read("far/arg1.npy") == marked);
        workspace.shell_fails("python3 run.py . out", 1, &["arg0.npy"]);
        workspace.shell_fails("python3 run.py in in", 1, &["it is an input"]);
    }
}
