//! Stencil programs through the command.

use std::fs;

use crate::workspace::{Workspace, weights};

pub fn example(name: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/stencils");
    fs::read_to_string(format!("{folder}/{name}.mlir")).unwrap()
}

#[test]
fn a_stencil_and_its_tensorized_form_give_the_same_fields() {
    for name in ["star7_time", "star7_wide_halo", "star7_scalar", "box27", "chained"] {
        let workspace = Workspace::new().file("p.mlir", example(name));
        let columns = workspace.succeeds("show p.mlir --stage tensorized");
        let workspace =
            workspace.file("q.MLIR", format!("\u{feff}{}", columns.replace('\n', "\r\n")));
        workspace.succeeds("run p.mlir --check=full --output p");
        workspace.succeeds("run q.MLIR --check=full --output q");
        assert_eq!(workspace.list("p"), ["arg0.npy", "arg1.npy"]);
        assert!(workspace.has_close_files("q", "p"), "{name}");
    }
}

#[test]
fn errors_and_notes() {
    let workspace = Workspace::new()
        .file("two.mlir", example("star5_2d") + &example("box27"))
        .file("far.mlir", example("star5_2d").replace("%u[1, 0]", "%u[2, 0]"))
        .file("theirs.mlir", example("asymmetric.tensorized"));
    workspace.fails("run two.mlir", 1, &["--entry NAME", "`star5_2d`, `box27`"]);
    workspace.succeeds("run two.mlir --entry star5_2d --check");
    workspace.fails("run far.mlir", 1, &["far.mlir:4:12", "needs [-1,32]x[-1,19]"]);
    workspace.fails("run theirs.mlir", 0, &["note: a store does not say"]);
}

/// Time tiles, on padded working copies of the fields.
fn tiled() -> Workspace {
    let steps = "schedule {
      new.inline()
      dst_stored.time_tile(3, 2, 100, 1)
      dst_stored.pack(src)
      arg0_packed.pad(k, 15, 1)
      arg1_packed.pad(k, 15, 1)
    }";
    let workspace = Workspace::new().file("p.mlir", example("star7_time")).file("s.rad", steps);
    let workspace = workspace.array("in/arg0.npy", &weights(&[8, 7, 16]));
    workspace.array("in/arg1.npy", &weights(&[8, 7, 16]))
}

#[test]
fn working_copies_are_checked_and_exported() {
    let workspace = tiled();
    workspace.succeeds("run p.mlir --inputs in --check=full --output plain");
    workspace.succeeds("run p.mlir --inputs in --schedule s.rad --check --output tiled");
    workspace.succeeds("build p.mlir --schedule s.rad --output c");
    workspace.shell(crate::export::COMPILE);
    workspace.shell("c/run in found --threads 3 && diff -r plain tiled && diff -r plain found");
}

#[test]
#[ignore = "needs clang, qemu-user and a C++ compiler"]
fn time_loops_run_on_other_targets() {
    let workspace = tiled();
    for target in ["aarch64", "riscv64-v256"] {
        workspace.succeeds(&format!("run p.mlir --schedule s.rad --target {target} --check=full"));
    }
    workspace.succeeds("run p.mlir --target cuda-emulated --check=full");
}
