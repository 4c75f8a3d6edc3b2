//! Long work without the GIL, which Ctrl-C can still end.

use std::cell::{Cell, RefCell};
use std::sync::Mutex;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use pyo3::prelude::*;

use crate::errors::raise;

const POLLING_INTERVAL: Duration = Duration::from_millis(50);

/// Does `work` on another thread. After an interrupt that goes on to its end, unheard.
pub fn in_background<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> Result<T, raddle::Error> + Send + 'static,
) -> PyResult<T> {
    let (sender, receiver) = channel();
    let thread = std::thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    let receiver = Mutex::new(receiver);
    loop {
        let received =
            py.detach(|| receiver.lock().expect("it has one user").recv_timeout(POLLING_INTERVAL));
        // First, since Ctrl-C also ends the C compiler, which makes the work fail.
        py.check_signals()?;
        if !matches!(received, Err(RecvTimeoutError::Timeout)) {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            return received.expect("it has sent").map_err(|error| raise(py, error));
        }
    }
}

/// Does `work` on this thread, giving it a function that runs signal handlers and says if one raised.
pub fn polling<T: Send>(
    py: Python,
    work: impl FnOnce(&dyn Fn() -> bool) -> Result<T, raddle::Error> + Send,
) -> PyResult<T> {
    let (result, raised) = py.detach(|| {
        // Only the main thread hears signals, so any other takes the GIL just once.
        let (can_hear, raised) = (Cell::new(true), RefCell::new(None));
        let should_stop = || {
            let listen = |py: Python| py.check_signals().and_then(|()| is_main_thread(py));
            match can_hear.get().then(|| Python::try_attach(listen)).flatten() {
                Some(Err(exception)) => *raised.borrow_mut() = Some(exception),
                heard => can_hear.set(matches!(heard, Some(Ok(true)))),
            }
            raised.borrow().is_some()
        };
        (work(&should_stop), raised.into_inner())
    });
    raised.map_or_else(|| result.map_err(|error| raise(py, error)), Err)
}

fn is_main_thread(py: Python) -> PyResult<bool> {
    let threading = py.import("threading")?;
    threading
        .call_method0("main_thread")?
        .getattr("ident")?
        .eq(threading.call_method0("get_ident")?)
}
