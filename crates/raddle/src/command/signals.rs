//! What Ctrl-C, `kill` and a closed terminal do to a command.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use raddle_driver::{Error, Result};
use raddle_toolchain::cleanup;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};
use signal_hook::low_level::emulate_default_handler;

static LISTENER: OnceLock<Handle> = OnceLock::new();
static INTERRUPTION: OnceLock<AtomicBool> = OnceLock::new();

/// Does `work`. A signal ends the process, once its children and its temporary files are gone.
pub fn tidily(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let heeded = [SIGINT, SIGTERM, SIGHUP]
        .into_iter()
        .filter(|&each| !raddle_runtime::is_signal_ignored(each));
    let cannot = |cause| Error::refused(format!("cannot listen for signals: {cause}"));
    cleanup::start_tracking();
    let mut signals = Signals::new(heeded).map_err(cannot)?;
    let handle = LISTENER.get_or_init(|| signals.handle());
    let listen = move || {
        signals.forever().for_each(react);
        // Ctrl-C also reaches a runner, whose end may have been noticed first.
        signals.pending().for_each(react);
    };
    let listener = std::thread::Builder::new().spawn(listen).map_err(cannot)?;
    let outcome = work();
    handle.close();
    listener.join().ok();
    outcome
}

fn react(signal: i32) {
    let is_first = |flag: &AtomicBool| !flag.swap(true, Ordering::Relaxed);
    if signal != SIGINT || !INTERRUPTION.get().is_some_and(is_first) {
        cleanup::clean_up();
        emulate_default_handler(signal).ok();
    }
}

/// A flag that the first Ctrl-C sets. Only the second ends the process.
pub fn interruption() -> &'static AtomicBool {
    let flag = INTERRUPTION.get_or_init(AtomicBool::default);
    LISTENER.get().map(|listener| listener.add_signal(SIGINT));
    flag
}

/// Ends the command with the program that holds the other end of its standard input.
pub fn end_with_caller() {
    std::thread::spawn(|| {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        react(SIGTERM);
    });
}
