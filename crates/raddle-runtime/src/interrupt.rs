//! Lets the caller of a run stop it.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub const POLLING_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Interrupt<'a> {
    should_stop: Option<&'a dyn Fn() -> bool>,
    next: Cell<Option<Instant>>,
    has_happened: AtomicBool,
}

impl<'a> Interrupt<'a> {
    pub fn new(should_stop: Option<&'a dyn Fn() -> bool>) -> Interrupt<'a> {
        Interrupt { should_stop, ..Interrupt::default() }
    }

    pub fn is_possible(&self) -> bool {
        self.should_stop.is_some()
    }

    /// The only method that the pool's threads may use.
    pub fn has_happened(&self) -> bool {
        self.has_happened.load(Ordering::Relaxed)
    }

    /// Asks the caller, if it is time to, and says whether the run is to stop.
    pub fn poll(&self) -> bool {
        if let Some(should_stop) = self.should_stop.filter(|_| !self.has_happened()) {
            let now = Instant::now();
            if self.next.get().is_none_or(|next| now >= next) {
                // A panic must not unwind through C.
                let stops = self.next.replace(Some(now + POLLING_INTERVAL)).is_some()
                    && catch_unwind(AssertUnwindSafe(should_stop)).unwrap_or(true);
                self.has_happened.store(stops, Ordering::Relaxed);
            }
        }
        self.has_happened()
    }
}

/// Whether the process was started with this signal ignored, as by `nohup`.
pub fn is_signal_ignored(signal: i32) -> bool {
    // SAFETY: with no new action, the call only fills the structure.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
