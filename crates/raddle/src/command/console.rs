//! Results go to stdout. Progress, traces and errors go to stderr.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Display;
use std::io::{self, Write};
use std::panic::PanicHookInfo;
use std::sync::OnceLock;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tracing::Level;

use crate::error::{Error, Result};
use crate::pipeline::Progress;

/// A name from a file may hold anything, and a terminal would obey its control characters.
fn printable(text: impl Display) -> String {
    let mut shown = String::new();
    for character in text.to_string().trim_end_matches('\n').chars() {
        match character.is_control() && !matches!(character, '\n' | '\t') {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown + "\n"
}

/// Prints lines of the result. A reader that has gone, such as `head`, is no failure.
pub fn print(text: impl Display) -> Result<()> {
    match io::stdout().write_all(printable(text).as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::refused(format!("cannot write the result: {cause}")))
        }
        _ => Ok(()),
    }
}

/// Prints JSON that no terminal or encoding can alter.
pub fn print_json(value: &serde_json::Value) -> Result<()> {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    print(value.to_string().encode_utf16().map(escape).collect::<String>())
}

pub fn tell(text: impl Display) {
    io::stderr().write_all(printable(text).as_bytes()).ok();
}

/// Shows a bar while `work` reports progress, if stderr is a terminal.
pub fn with_progress<T>(work: impl FnOnce(Progress) -> T) -> T {
    let bar = OnceLock::new();
    let start = |total| {
        let style = ProgressStyle::with_template("compiling {wide_bar} {pos}/{len} {elapsed}");
        let bar = ProgressBar::new(total).with_style(style.expect("the template is valid"));
        bar.with_finish(ProgressFinish::AndClear)
    };
    work(&|done, total| bar.get_or_init(|| start(total as u64)).set_position(done as u64))
}

pub fn start_log() {
    let setting = std::env::var("RADDLE_LOG").unwrap_or_default().to_lowercase();
    let level = match setting.as_str() {
        "" | "0" | "off" => return,
        "debug" => Level::DEBUG,
        "trace" => Level::TRACE,
        _ => Level::INFO,
    };
    let uptime = tracing_subscriber::fmt::time::uptime();
    let log = tracing_subscriber::fmt().with_timer(uptime).with_target(false);
    log.with_max_level(level).with_writer(io::stderr).init();
}

/// Says where a panic came from. Its message follows, as that of an error.
pub fn report_panic(panic: &PanicHookInfo) {
    if let Some(location) = panic.location() {
        tell(format_args!("note: raddle stopped at {location}"));
    }
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        tell(backtrace);
    }
}

/// Such as `1 thread` or `2 threads`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
