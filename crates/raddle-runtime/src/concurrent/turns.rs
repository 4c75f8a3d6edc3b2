//! Lends workspaces to runs, so that together they use no more threads than there are processors.

use std::cell::Cell;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use crate::Error;
use crate::interrupt::{Interrupt, POLLING_INTERVAL};
use crate::resident::{Resident, Workspace};

thread_local! {
    /// The runs that this thread is in. A signal's handler may start one inside another.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

#[derive(Default)]
pub struct Turns {
    state: Mutex<State>,
    freed: Condvar,
}

#[derive(Default)]
struct State {
    idle: Vec<Workspace>,
    running: usize,
    waiting: usize,
}

pub struct Turn<'a> {
    turns: &'a Turns,
    workspace: Option<Workspace>,
}

impl Turns {
    pub fn starting_with(workspace: Workspace) -> Turns {
        let state = State { idle: vec![workspace], ..State::default() };
        Turns { state: Mutex::new(state), freed: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Waits until fewer than `most` runs are going on.
    pub fn take(
        &self,
        resident: &Arc<Resident>,
        most: usize,
        interrupt: &Interrupt,
    ) -> Result<Turn<'_>, Error> {
        let mut state = self.lock();
        while state.running >= most && DEPTH.get() == 0 {
            state.waiting += 1;
            let woken = self.freed.wait_timeout(state, POLLING_INTERVAL);
            woken.unwrap_or_else(|poisoned| poisoned.into_inner()).0.waiting -= 1;
            if interrupt.poll() {
                return Err(Error::Interrupted);
            }
            state = self.lock();
        }
        state.running += 1;
        DEPTH.set(DEPTH.get() + 1);
        let mut turn = Turn { turns: self, workspace: state.idle.pop() };
        drop(state);
        if turn.workspace.is_none() {
            turn.workspace = Some(Workspace::new(resident.clone())?);
        }
        Ok(turn)
    }
}

impl Turn<'_> {
    pub fn workspace(&mut self) -> &mut Workspace {
        self.workspace.as_mut().expect("a turn that was given has one")
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
        let mut state = self.turns.lock();
        state.idle.extend(self.workspace.take());
        state.running -= 1;
        if state.waiting > 0 {
            self.turns.freed.notify_one();
        }
    }
}
