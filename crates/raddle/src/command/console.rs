//! Results go to stdout. Progress, traces and errors go to stderr.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Display;
use std::io::{self, Write};
use std::panic::PanicHookInfo;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use raddle_driver::{Error, Progress, Result};
use tracing::Level;

const LINE_INTERVAL: Duration = Duration::from_secs(10);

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
    let shown = OnceLock::new();
    let start = |total| bar(total as u64, "compiling {wide_bar} {pos}/{len} {elapsed}");
    work(&|done, total| shown.get_or_init(|| start(total)).set_position(done as u64))
}

fn bar(total: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear)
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

/// The progress of a long job: a bar, or a line now and then where stderr is no terminal.
pub struct Bar {
    bar: ProgressBar,
    last_line: Instant,
}

impl Bar {
    pub fn new() -> Bar {
        Bar { bar: bar(1000, "{bar:20} {elapsed} {wide_msg}"), last_line: Instant::now() }
    }
}

impl raddle_tune::Console for Bar {
    fn tell(&self, text: &str) {
        self.bar.suspend(|| tell(text));
    }

    fn show(&mut self, done: f64, message: String) {
        if self.bar.is_hidden() && self.last_line.elapsed() >= LINE_INTERVAL {
            tell(format_args!("{:3.0}% {message}", 100.0 * done.min(1.0)));
            self.last_line = Instant::now();
        }
        self.bar.set_position((1000.0 * done) as u64);
        self.bar.set_message(message);
    }

    fn interruption(&self) -> &'static AtomicBool {
        super::signals::interruption()
    }
}
