//! Files that the release 0805a69 wrote keep their meaning. They must never be made again.

use crate::workspace::Workspace;

const FLAGS: &str = "--target x86-64-v3 --threads 1";

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the records are for x86-64")]
fn its_records_apply_from_the_database_and_from_the_export() {
    let workspace = Workspace::new()
        .file("layer.rad", include_str!("layer.rad"))
        .file("old.db", include_bytes!("records.sqlite"))
        .file("old.jsonl", include_str!("records.jsonl"));
    workspace.succeeds("records import old.jsonl --db new.db");
    for db in ["old.db", "new.db"] {
        let shown = workspace.raddle(&format!("show layer.rad --stage schedule {FLAGS} --db {db}"));
        assert!(shown.stderr.contains("matched 1 of 1 kernels"), "{}", shown.stderr);
        // The winner is a strategy's, whose names no rule uses.
        assert!(shown.stdout.contains("c.split(j, 16) -> j, j_1_"), "{}", shown.stdout);
        workspace.succeeds(&format!("run layer.rad --check {FLAGS} --db {db}"));
    }
}

#[test]
fn its_printed_schedule_replays() {
    let steps = include_str!("convnet-schedule.rad");
    let workspace = Workspace::convnet().file("steps.rad", steps);
    let show = format!("show model.onnx --stage schedule --schedule steps.rad {FLAGS}");
    let shown = workspace.succeeds(&show);
    assert!(steps.lines().all(|step| shown.contains(step)), "{shown}");
    workspace.succeeds("run model.onnx --check --schedule steps.rad");
}
