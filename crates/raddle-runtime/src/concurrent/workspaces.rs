//! Lends workspaces to runs, so that together they use no more threads than there are processors.

use std::cell::Cell;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use crate::interrupt::{Interrupt, POLLING_INTERVAL};
use crate::shared::CodeAndWeights;
use crate::workspace::Workspace;
use crate::{Error, Result};

thread_local! {
    /// The runs that this thread is in. A signal's handler may start one inside another.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

#[derive(Default)]
pub struct Workspaces {
    state: Mutex<State>,
    freed: Condvar,
}

#[derive(Default)]
struct State {
    idle: Vec<Workspace>,
    running: usize,
    waiting: usize,
}

pub struct Lease<'a> {
    workspaces: &'a Workspaces,
    workspace: Option<Workspace>,
}

impl Workspaces {
    pub fn starting_with(workspace: Workspace) -> Workspaces {
        let state = State { idle: vec![workspace], ..State::default() };
        Workspaces { state: Mutex::new(state), freed: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Waits until fewer than `most` runs are going on.
    pub fn take(
        &self,
        shared: &Arc<CodeAndWeights>,
        most: usize,
        interrupt: &Interrupt,
    ) -> Result<Lease<'_>> {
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
        let mut lease = Lease { workspaces: self, workspace: state.idle.pop() };
        drop(state);
        if lease.workspace.is_none() {
            lease.workspace = Some(Workspace::new(shared.clone())?);
        }
        Ok(lease)
    }
}

impl Lease<'_> {
    pub fn workspace(&mut self) -> &mut Workspace {
        self.workspace.as_mut().expect("a lease that was given has one")
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
        let mut state = self.workspaces.lock();
        state.idle.extend(self.workspace.take());
        state.running -= 1;
        if state.waiting > 0 {
            self.workspaces.freed.notify_one();
        }
    }
}
