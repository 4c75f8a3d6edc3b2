//! Stencil programs through the command.

use std::fs;

use crate::workspace::Workspace;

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
