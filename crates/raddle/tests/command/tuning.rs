//! `tune`, `records` and `--db`. No test depends on which trial is fastest.

use std::fs;
use std::time::Duration;

use raddle_tune::records::{Record, Store, Verdict};

use crate::workspace::Workspace;

const RADDLE: &str = env!("CARGO_BIN_EXE_raddle");
const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");
const MATMUL: &str = "tune xtc:matmul:16x32x8 --strategy tile_prp --threads 1 --seconds 1ms";

/// The same four records, from before there were checksums.
const OLD_DATABASE: &[u8] = include_bytes!("format1/records.sqlite");
const OLD_LINES: &str = include_str!("format1/records.jsonl");

/// Two equal layers under other names.
const LAYERS: &str = "
kernel layers(x: f32[12, 32], const v: f32[32, 32], const w: f32[32, 32], z: f32[12, 32]) -> y, u {
  a[i, j] = sum(k) x[i, k] * v[k, j]
  y[i, j] = max(a[i, j], 0.0)
  b[m, n] = sum(r) z[m, r] * w[r, n]
  u[m, n] = max(b[m, n], 0.0)
}";

/// A block of ResNet50's fourth stage.
const BOTTLENECK: &str = "
kernel block(x: f32[1024, 14, 14], const u: f32[256, 1024], const v: f32[256, 256, 3, 3],
             const w: f32[1024, 256]) -> y {
  a[f, h, t] = sum(c) x[c, h, t] * u[f, c]
  b[f, h, t] = max(a[f, h, t], 0.0)
  p[c, h < 16, t < 16] = if h >= 1 and h < 15 and t >= 1 and t < 15 then b[c, h - 1, t - 1] else 0.0
  d[f, h < 14, t < 14] = sum(c, r, s) p[c, h + r, t + s] * v[f, c, r, s]
  e[f, h, t] = max(d[f, h, t], 0.0)
  g[f, h, t] = sum(c) e[c, h, t] * w[f, c]
  y[f, h, t] = max(g[f, h, t] + x[f, h, t], 0.0)
}";

fn store(workspace: &Workspace) -> Store {
    Store::open(&workspace.path("raddle.db")).unwrap()
}

fn records(workspace: &Workspace) -> Vec<Record> {
    store(workspace).all().unwrap().into_iter().map(|each| each.1).collect()
}

/// The records that a search made, with this verdict.
fn count(workspace: &Workspace, verdict: Verdict) -> usize {
    let is_counted = |each: &&Record| each.verdict == verdict && !each.space.is_empty();
    records(workspace).iter().filter(is_counted).count()
}

#[track_caller]
fn says(text: &str, phrase: &str) {
    assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
}

/// A C compiler that runs `action` on each kernel's file, `$file`, where `condition` holds.
fn with_compiler(workspace: Workspace, condition: &str, action: &str) -> Workspace {
    let script = format!(
        "for file; do case $file in *kernel.c) if grep -q 'define KERNEL' \"$file\" && {condition}; \
         then {action}; fi;; esac; done\nexec cc \"$@\"\n"
    );
    let (cache, workspace) = (workspace.path("cache"), workspace.file("compiler", script));
    workspace.with_cc("sh compiler").variable("RADDLE_CACHE", cache)
}

/// Holds for the first kernel that a worker compiles.
const ONCE: &str = "echo \"$TMPDIR\" | grep -q raddle-trials && mkdir planted 2>/dev/null";
/// Changes an element of an operand.
const MISCOMPILE: &str = "sed -i '/^void KERNEL/s/{/{ *(float *)call->buffers[1] += 1;/' \"$file\"";

#[test]
fn a_search_resumes_and_its_reports_replay() {
    let workspace = Workspace::new();
    says(&workspace.succeeds(&format!("{MATMUL} --trials 4")), "4 trials in");
    let line = format!("{MATMUL} --trials 6 --csv all.csv --plot best.svg");
    let again = workspace.raddle(&line);
    says(&again.stderr, "resuming after 4 trials");
    says(&again.stdout, "2 trials in");
    assert_eq!(count(&workspace, Verdict::Passed), 6);
    assert_eq!(records(&workspace).iter().filter(|each| each.kept).count(), 1);
    says(&workspace.succeeds("records list"), "7 records of 1 workload");
    says(&fs::read_to_string(workspace.path("best.svg")).unwrap(), "<polyline points='80.0,");

    let samples = |name: &str| {
        let text = fs::read_to_string(workspace.path(name)).unwrap();
        assert!(text.starts_with("x0,x1,X,time,peak,backend\n"), "{text}");
        let mut all =
            Vec::from_iter(text.lines().map(|row| row.split(',').nth(2).unwrap().to_owned()));
        all.sort();
        all
    };
    let saved = fs::read_to_string(workspace.path("all.csv")).unwrap().replace(",X,", ",x,");
    fs::write(workspace.path("saved.csv"), saved + "  \r\n,,,,,\r\n").unwrap();
    workspace.succeeds(&format!("{MATMUL} --replay saved.csv --db other.db --csv again.csv"));
    assert_eq!((samples("again.csv").len(), samples("again.csv")), (7, samples("all.csv")));
    let workspace = workspace.file("bad.csv", "X\n[3; 4]\n");
    workspace.fails(&format!("{MATMUL} --replay bad.csv"), 1, &["bad.csv: line 2", "cannot be 3"]);
    for (flags, phrase) in [
        ("--csv raddle.db", "it is the database"),
        ("--db new.db --plot ./new.db", "it is the database"),
        ("--replay all.csv --csv all.csv", "it is the file of --replay"),
        ("--csv new --plot new", "it is the file of --csv"),
    ] {
        workspace.fails(&format!("{MATMUL} {flags}"), 1, &[phrase]);
    }
}

#[test]
fn a_kept_record_serves_every_kernel_of_its_structure() {
    let workspace = Workspace::new().file("layers.rad", LAYERS);
    workspace.succeeds("tune layers.rad --strategy tile_prp --trials 2 --threads 1 --seconds 0");
    let found = records(&workspace);
    assert!(found.iter().all(|each| !each.kept && each.workload == found[0].workload));
    store(&workspace).update(&Record { kept: true, ..found[2].clone() }).unwrap();

    let shown = workspace.succeeds("show layers.rad --stage schedule --threads 1 --db raddle.db");
    says(&shown, &format!("a.split(j, {})", found[2].sample[1]));
    says(&shown, &format!("b.split(n, {}) -> n, j_1_", found[2].sample[1]));
    for command in ["run --check=full", "bench --seconds 0", "build --output out"] {
        let line = format!("{command} layers.rad --db raddle.db --threads 1");
        workspace.fails(&line, 0, &["raddle.db matched", " kernels"]);
    }
    workspace.fails("run layers.rad --db raddle.db --threads 1", 0, &["matched 2 of 2"]);
    workspace.fails("run layers.rad --db raddle.db --threads 3", 0, &["matched 0 of 2"]);
}

#[test]
fn hundreds_of_records_of_a_resnet_block_are_made_and_validated() {
    let workspace = Workspace::new().file("block.rad", BOTTLENECK);
    let flags = "--keep-code code --timeout 5m";
    let tune = "tune block.rad --search random --seconds 0 --threads 1";
    // Times decide how trials are shared, so the convolution gets its own first.
    workspace.succeeds(&format!("{tune} {flags} --node d --trials 50"));
    workspace.succeeds(&format!("{tune} {flags} --trials 200"));
    assert_eq!(count(&workspace, Verdict::Passed), 200);
    assert!(records(&workspace).iter().any(|each| each.schedule.contains("winograd")));
    let report = workspace.succeeds(&format!("records validate {flags}"));
    let passed = records(&workspace).iter().filter(|each| each.verdict == Verdict::Passed).count();
    says(&report, &format!("validated: {passed} passed"));
}

#[test]
fn an_illegal_record_is_caught_wherever_it_is_read() {
    let workspace = Workspace::new();
    workspace.succeeds(&format!("{MATMUL} --trials 1"));
    let exported = workspace.succeeds("records export");
    let schedule = "schedule {\n  matmul.parallel(k)\n}\n".to_owned();
    let illegal = Record { schedule, kept: true, ..records(&workspace).remove(0) };
    store(&workspace).update(&illegal).unwrap();
    workspace.fails(
        "records validate",
        3,
        &["record 3 now has the verdict refused", "parallel(k)"],
    );
    let run = "run xtc:matmul:16x32x8 --threads 1 --db raddle.db --check=full";
    workspace.fails(run, 0, &["is refused, and was not used", "matched 0 of 1"]);

    let windows = format!("\u{feff}{}\r\n", exported.replace('\n', "\r\n"));
    let workspace = workspace
        .file("good.jsonl", windows)
        .file("illegal.jsonl", format!("{exported}{}\n", illegal.to_json()))
        .file("altered.jsonl", exported.replace("k < 8", "k < 7"))
        .file("newer.jsonl", exported.replace("\"format\":1", "\"format\":2"))
        .file("cut.jsonl", &exported[..40]);
    for (name, phrase) in [
        ("illegal", "line 3: cannot apply `matmul.parallel(k)`"),
        ("altered", "line 1:"),
        ("newer", "use a newer raddle"),
        ("cut", "this is no record"),
    ] {
        let line = format!("records import {name}.jsonl --db new.db");
        workspace.fails(&line, 1, &[&format!("{name}.jsonl"), phrase, "nothing was imported"]);
    }
    assert!(!workspace.path("new.db").exists());
    says(&workspace.succeeds("records import good.jsonl --db new.db"), "of which 2 new");
    says(&workspace.succeeds("records import good.jsonl --db new.db"), "of which 0 new");
    assert_eq!(workspace.succeeds("records export --db new.db"), exported);
}

#[test]
fn a_planted_miscompile_is_caught_and_reproduced() {
    let workspace = with_compiler(Workspace::new(), ONCE, MISCOMPILE);
    let phrases = ["WRONG RESULT in `matmul`", "compiler fault", "raddle run raddle.db.faults/"];
    workspace.fails(&format!("{MATMUL} --trials 3"), 3, &phrases);
    assert_eq!((count(&workspace, Verdict::Wrong), count(&workspace, Verdict::Passed)), (1, 2));
    assert!(records(&workspace).iter().all(|each| !each.kept || each.verdict == Verdict::Passed));
    let reproducer = workspace.list("raddle.db.faults").remove(0);
    says(&workspace.succeeds("records validate"), "4 passed, 0 wrong");

    let workspace = with_compiler(workspace, "true", MISCOMPILE);
    workspace.fails(&format!("run raddle.db.faults/{reproducer} --check=full"), 3, &["differ"]);
    let edited = format!("raddle.db.faults/{reproducer}");
    let workspace = workspace.file(&edited, "made smaller");
    workspace.fails("records validate", 3, &["WRONG RESULT in record 4", "4 records failed"]);
    assert_eq!(fs::read(workspace.path(&edited)).unwrap(), b"made smaller");
    workspace.fails("records validate --from 3", 3, &["2 records failed"]);
    let exported = workspace.succeeds("records export --kept");
    workspace.file("kept.jsonl", exported).fails(
        "records import kept.jsonl --db new.db",
        3,
        &["differ"],
    );
}

#[test]
fn a_crash_or_a_hang_costs_one_trial() {
    for (code, limit, verdict) in
        [("__builtin_trap();", 60, Verdict::Crashed), ("for (;;) {}", 5, Verdict::TimedOut)]
    {
        let plant = format!("sed -i '/^void KERNEL/s/{{/{{ {code}/' \"$file\"");
        let workspace = with_compiler(Workspace::new(), ONCE, &plant);
        workspace.succeeds(&format!("{MATMUL} --trials 3 --jobs 1 --timeout {limit}s"));
        assert_eq!((count(&workspace, verdict), count(&workspace, Verdict::Passed)), (1, 2));
    }
}

#[test]
fn a_kill_an_interruption_and_a_second_tuner_lose_nothing() {
    let workspace = Workspace::new();
    Store::create(&workspace.path("raddle.db")).unwrap();
    let tune = "tune xtc:matmul:16x32x8 --strategy tile_oo --threads 1 --seconds 1ms --jobs 1";
    let mut children =
        [1, 2].map(|seed| workspace.start(&format!("{tune} --budget 5m --seed {seed}")));
    while count(&workspace, Verdict::Passed) < 8 {
        assert!(children.iter_mut().all(|child| child.try_wait().unwrap().is_none()));
        std::thread::sleep(Duration::from_millis(50));
    }
    let schedules = || Vec::from_iter(records(&workspace).into_iter().map(|each| each.schedule));
    let (seen, [mut killed, interrupted]) = (schedules(), children);
    killed.kill().and_then(|()| killed.wait()).unwrap();
    let report =
        workspace.shell(&format!("'{RADDLE}' records list; kill -INT {}", interrupted.id()));
    says(&report, "of 1 workload");
    let output = interrupted.wait_with_output().unwrap();
    says(&String::from_utf8_lossy(&output.stdout), "use it with --db");
    assert!(schedules().starts_with(&seen));

    let made = count(&workspace, Verdict::Passed);
    says(&workspace.succeeds(&format!("{tune} --seed 1 --trials {}", made + 2)), "2 trials in");
    assert_eq!(count(&workspace, Verdict::Passed), made + 2);
}

#[test]
fn a_bad_database_is_named_and_left_untouched() {
    let workspace = Workspace::new().file("empty.jsonl", "");
    workspace.succeeds("tune xtc:matmul:4x4x4 --trials 1 --seconds 0");
    let good = fs::read(workspace.path("raddle.db")).unwrap();
    let changed = |range: std::ops::Range<usize>, value: u8| {
        let mut bytes = good.clone();
        bytes[range].fill(value);
        bytes
    };
    // SQLite's header has the user's version at byte 60, and the application at byte 68.
    let cases = [
        (b"some notes\n".repeat(20), "no database of raddle's"),
        (b"x".to_vec(), "no database of raddle's"),
        (changed(68..72, 1), "no database of raddle's"),
        (changed(63..64, 3), "use a newer raddle"),
        (changed(4096..good.len(), 0xff), "corrupt"),
        (good[..good.len() / 2].to_vec(), "corrupt"),
    ];
    for (bytes, phrase) in cases {
        fs::write(workspace.path("bad.db"), &bytes).unwrap();
        for command in
            ["tune xtc:relu:8", "run xtc:relu:8", "records validate", "records import empty.jsonl"]
        {
            workspace.fails(&format!("{command} --db bad.db"), 1, &["bad.db: ", phrase]);
            assert_eq!(fs::read(workspace.path("bad.db")).unwrap(), bytes);
        }
    }
    workspace.fails("run xtc:relu:8 --db none.db", 1, &["none.db: there is no such file"]);
}

/// `bytes`, with a bit changed in the last byte of the last `part`.
fn damaged(bytes: &[u8], part: &str) -> Vec<u8> {
    let start = bytes.windows(part.len()).rposition(|own| own == part.as_bytes()).unwrap();
    let mut bytes = bytes.to_vec();
    bytes[start + part.len() - 1] ^= 2;
    bytes
}

#[test]
fn a_damaged_record_is_noticed_and_the_others_can_be_saved() {
    let workspace = Workspace::new();
    let all = Vec::from_iter(OLD_LINES.lines().map(|line| Record::from_json(line).unwrap()));
    Store::create(&workspace.path("raddle.db")).unwrap().add(&all).unwrap();
    let (good, lines) =
        (fs::read(workspace.path("raddle.db")).unwrap(), workspace.succeeds("records export"));
    // In a schedule, a time and a sample.
    for part in ["split(j, 32", "[2.3", "[4,32"] {
        fs::write(workspace.path("bad.db"), damaged(&good, part)).unwrap();
        for command in ["tune xtc:relu:8", "run xtc:relu:8", "records list", "records export"] {
            workspace.fails(&format!("{command} --db bad.db"), 1, &["bad.db: record 4 is damaged"]);
        }
        let saved = workspace.raddle("records export --db bad.db").stdout;
        assert!(saved.lines().eq(lines.lines().take(3)), "{saved}");
        fs::write(workspace.path("bad.jsonl"), damaged(lines.as_bytes(), part)).unwrap();
        workspace.fails("records import bad.jsonl", 1, &["line 4: the record is damaged"]);
    }
}

#[test]
fn records_without_checksums_open_whole_and_get_them_with_a_change() {
    let workspace = Workspace::new()
        .file("raddle.db", OLD_DATABASE)
        .file("bad.db", damaged(OLD_DATABASE, "split(j, 32"));
    let all = Vec::from_iter(OLD_LINES.lines().map(|line| Record::from_json(line).unwrap()));
    let show =
        "show xtc:matmul:16x32x8 --stage schedule --target x86-64-v3 --threads 1 --db raddle.db";
    workspace.fails(show, 0, &["matched 1 of 1"]);
    assert_eq!((records(&workspace), all.len()), (all.clone(), 4));
    assert_eq!(fs::read(workspace.path("raddle.db")).unwrap(), OLD_DATABASE);
    workspace.fails("records list --db bad.db", 1, &["record 4 is damaged"]);

    workspace.succeeds("tune xtc:matmul:4x4x4 --trials 1 --seconds 0");
    assert!(records(&workspace).starts_with(&all) && records(&workspace).len() > all.len());
    let mut copies = fs::read(workspace.path("raddle.db")).unwrap();
    // SQLite may leave a row's old bytes in free space.
    while copies.windows(4).any(|own| own == b"[2.3") {
        copies = damaged(&copies, "[2.3");
    }
    workspace.file("bad.db", copies).fails("records list --db bad.db", 1, &["record 4 is damaged"]);
}

#[test]
fn a_descriptor_is_a_space_and_an_empty_one_names_its_constraint() {
    let descriptor =
        "i:\nj:\nk:\ni#mr: unroll\nj#nr: vectorize\nconstraints:\n- nr == 8 * v\n- mr * v <= 2\n";
    let workspace = Workspace::new()
        .file("tile.yaml", descriptor)
        .file("empty.yaml", format!("{descriptor}- mr >= 4\n- v >= 1\n"));
    let tune = "tune xtc:matmul:16x32x8 --search exhaustive --seconds 0";
    workspace.succeeds(&format!("{tune} --schedule tile.yaml --jobs 1"));
    let samples = Vec::from_iter(records(&workspace).into_iter().skip(1).map(|each| each.sample));
    assert_eq!(samples, [[1, 8, 1], [1, 16, 2], [2, 8, 1]]);
    workspace.fails(&format!("{tune} --schedule empty.yaml"), 1, &["is empty", "`mr >= 4`"]);
    workspace.fails(&format!("{tune} --strategy tile_oo --max-unroll 0"), 1, &["`--max-unroll 0`"]);
    workspace.fails(&format!("{tune} --strategy tile_gotoo"), 1, &["did you mean `tile_goto`"]);
    workspace.fails(&format!("{tune} --node matmull"), 1, &["did you mean `matmul`"]);
    workspace.fails("tune xtc:ResNet18_2", 1, &["did you mean `ResNet18_"]);
}

#[test]
fn a_node_is_tuned_in_its_graph_through_a_runner() {
    let graph = fs::read(format!("{EXAMPLES}/xtc/graphs/matmul_relu.graph.yaml")).unwrap();
    let workspace =
        Workspace::new().file("graph.yaml", graph).file("board", "echo >> ran; exec \"$@\"");
    let line = "tune graph.yaml --node C --strategy tile_prp --trials 2 --seconds 0";
    workspace.shell(&format!("'{RADDLE}' {line} --runner 'sh board'"));
    assert_eq!(count(&workspace, Verdict::Passed), 2);
    says(&records(&workspace)[1].program, "max(");
    says(&records(&workspace)[1].schedule, "C.split(j,");
    // The whole program, the start and the two trials.
    assert_eq!(fs::read(workspace.path("ran")).unwrap().len(), 4);
}

#[test]
fn a_time_loop_is_one_workload() {
    let program = fs::read(format!("{EXAMPLES}/stencils/star7_time.mlir")).unwrap();
    let workspace = Workspace::new().file("star.mlir", program);
    workspace.succeeds("tune star.mlir --trials 3 --seconds 1ms");
    says(&workspace.succeeds("records list"), "of 1 workload");
    let schedule = "schedule {\n  dst_stored.time_tile(2, 2, 3)\n}\n".to_owned();
    let tiled = Record { schedule, kept: true, ..records(&workspace).remove(0) };
    store(&workspace).update(&tiled).unwrap();
    says(&workspace.succeeds("records validate"), "0 wrong");
    workspace.fails("run star.mlir --db raddle.db --check=full", 0, &["matched 1 of 1"]);
    says(
        &workspace.succeeds("show star.mlir --db raddle.db --stage schedule"),
        "time_tile(2, 2, 3)",
    );
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_record_for_the_tensor_cores_serves_the_same_kernel_under_other_names() {
    let example = include_str!("../../../../examples/gpu/attention.rad")
        .replace("B, M", "1, 40")
        .replace("B, N", "1, 48");
    let renamed =
        example.replace("dots", "products").replace("o[", "mixed[").replace(", i", ", row");
    let workspace = Workspace::new().file("a.rad", example).file("b.rad", renamed);
    workspace.succeeds("tune a.rad --target cuda-emulated --trials 2 --seconds 0");
    let exported = workspace.succeeds("records export").replace("checksum", "unused");
    let start = exported.lines().find(|line| line.contains("stream(48)")).unwrap();
    let winner = start
        .replace("\"kept\":false", "\"kept\":true")
        .replace("pipeline(turn, 2)", "pipeline(turn, 3)");
    let workspace = workspace.file("winner.jsonl", winner);
    workspace.succeeds("records import winner.jsonl --db winner.db");
    let program = "b.rad --target cuda-emulated --db winner.db";
    says(
        &workspace.succeeds(&format!("show {program} --stage schedule")),
        "mixed_mean.pipeline(turn, 3)",
    );
    says(&workspace.succeeds(&format!("run {program} --check")), "check passed");
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_gpus_records_are_validated_under_emulation() {
    let workspace = Workspace::new();
    workspace.succeeds("tune xtc:matmul:32x32x32 --target cuda-emulated --trials 2 --seconds 0");
    let exported = workspace.succeeds("records export").replace("cuda-emulated", "cuda");
    let exported = exported.replace("checksum", "unused");
    says(&exported, "bind(");
    let workspace = workspace.file("gpu.jsonl", exported);
    workspace.succeeds("records import gpu.jsonl --db gpu.db");
    says(&workspace.succeeds("records validate --db gpu.db"), "3 passed");
}
