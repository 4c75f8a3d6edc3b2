//! A command that a signal ends leaves no temporary file and no process.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::time::Duration;

use crate::export::COMPILE;
use crate::workspace::{Workspace, floats};

const SIGNALS: [(&str, i32); 3] = [("HUP", 1), ("INT", 2), ("TERM", 15)];
const KERNEL: &str = "kernel k(x: f32[2]) -> y, z { y[i] = -x[i]\n z[i] = x[i] + 1.0 }";
/// Like a compiler's driver, it waits for a child.
const HANG: &str = "sleep 600 & echo $! > new; mv new busy; wait";

fn workspace() -> Workspace {
    let workspace =
        Workspace::new().file("k.rad", KERNEL).array("in/x.npy", &floats(&[2], &[1.0, 2.0]));
    let [cache, temporary] = ["cache", "tmp"].map(|name| workspace.path(name));
    fs::create_dir(&temporary).unwrap();
    workspace.variable("RADDLE_CACHE", cache).variable("TMPDIR", temporary)
}

/// Starts `line` as a terminal would, and waits until the shell's `test` holds.
fn started(workspace: &Workspace, line: &str, test: &str) -> Child {
    let mut child = workspace.start_shell(&format!("exec env --default-signal {line}"));
    while workspace.shell(&format!("{test} && echo yes || true")).is_empty() {
        assert!(child.try_wait().unwrap().is_none(), "{line}");
        std::thread::sleep(Duration::from_millis(20));
    }
    child
}

#[track_caller]
fn ends_tidily(workspace: &Workspace, mut child: Child, (name, number): (&str, i32)) {
    workspace.shell(&format!("kill -{name} {}", child.id()));
    assert_eq!(child.wait().unwrap().signal(), Some(number));
    assert_eq!(
        workspace.shell("find . -name '*raddle-*' -o -path './tmp/*' -o -name '*.part'"),
        ""
    );
    let busy = fs::read_to_string(workspace.path("busy")).unwrap_or("none".into());
    let state = fs::read_to_string(format!("/proc/{}/stat", busy.trim()));
    assert!(state.is_err() || state.unwrap().contains(") Z "), "process {busy} still runs");
}

#[test]
fn the_compiler_ends_with_the_command() {
    for signal in SIGNALS {
        let workspace = workspace().file("cc", HANG).with_cc("sh cc");
        let child = started(&workspace, "\"$RADDLE\" run k.rad --runner env", "test -e busy");
        ends_tidily(&workspace, child, signal);
    }
}

#[test]
fn trials_end_with_the_tuner_and_count_for_nothing() {
    let compiler = format!("case $TMPDIR in *raddle-trials-*) {HANG};; esac; exec cc \"$@\"");
    for (signal, flag) in [(SIGNALS[0], ""), (SIGNALS[2], ""), (("0", 15), "--end-with-caller")] {
        let workspace = workspace().file("cc", &compiler).with_cc("sh cc");
        let line = format!("\"$RADDLE\" tune xtc:matmul:8x8x8 --jobs 1 {flag}");
        let mut child = started(&workspace, &line, "test -e busy");
        let _input = child.stdin.take().filter(|_| flag.is_empty());
        ends_tidily(&workspace, child, signal);
        assert!(!workspace.succeeds("records export").contains("crashed"));
    }
}

#[test]
fn unfinished_outputs_go() {
    let workspace = workspace();
    workspace.succeeds("build k.rad --output c");
    // Nothing reads the pipe, so the command stops there.
    workspace.shell(&format!("mkdir out && mkfifo out/z.npy && {COMPILE}"));
    for line in ["\"$RADDLE\" run k.rad --output out", "c/run in out"] {
        for signal in SIGNALS {
            let child = started(&workspace, line, "ls -A out | grep -q '^[.]raddle-'");
            ends_tidily(&workspace, child, signal);
            assert_eq!(workspace.list("out"), ["z.npy"]);
        }
    }
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let compiler = "touch started; until test -e sent; do sleep 0.1; done; exec cc \"$@\"";
    let workspace = workspace().file("cc", compiler).with_cc("sh cc");
    let mut child = started(&workspace, "nohup \"$RADDLE\" run k.rad > log", "test -e started");
    workspace.shell(&format!("kill -HUP {} && touch sent", child.id()));
    assert!(child.wait().unwrap().success());
}
