//! Runs that pass their state on.

use std::fmt;
use std::sync::Arc;

use raddle_driver::{Error, Result};
use raddle_runtime::{Destination, State};

use crate::model::Compiled;
use crate::{DType, Outputs, Tensor};

/// A sequence of runs, each of which starts from the [state](crate::Options::state) that the last left.
///
/// All the streams of a model share its weights, and each may be on a thread of its own.
pub struct Stream {
    pub(crate) model: Arc<Compiled>,
    pub(crate) state: State,
}

impl Stream {
    /// As [`crate::Model::run`]. A run that fails leaves the state as it was.
    pub fn run(&mut self, inputs: &[(&str, Tensor)]) -> Result<Outputs> {
        self.run_into(inputs, Vec::new(), None)
    }

    /// As [`crate::Model::run_interruptible`]. An interrupted run leaves the state as it was.
    pub fn run_interruptible(
        &mut self,
        inputs: &[(&str, Tensor)],
        should_stop: impl Fn() -> bool,
    ) -> Result<Outputs> {
        self.run_into(inputs, Vec::new(), Some(&should_stop))
    }

    #[doc(hidden)]
    pub fn run_into(
        &mut self,
        inputs: &[(&str, Tensor)],
        given: Vec<(DType, Destination)>,
        should_stop: Option<&dyn Fn() -> bool>,
    ) -> Result<Outputs> {
        self.model.run(inputs, &mut self.state, given, should_stop)
    }

    /// Goes back to before the first run, and frees the state's memory.
    pub fn reset(&mut self) {
        self.state = State::default();
    }

    /// A stream that goes on from the same state, apart from this one.
    pub fn copy(&self) -> Result<Stream> {
        Ok(Stream { model: self.model.clone(), state: self.state.try_clone()? })
    }

    /// How many positions, such as tokens, have been appended to its caches.
    pub fn length(&self) -> usize {
        self.state.length()
    }

    /// Keeps only the first `length` of those. Every state must be such a cache.
    pub fn truncate(&mut self, length: usize) -> Result<()> {
        if let Some(name) = self.model.signature.first_replaced_state() {
            return Err(Error::usage(format!(
                "each run replaces `{name}`, so the stream cannot be cut back; keep a copy of it instead"
            )));
        } else if length > self.length() {
            let own = self.length();
            return Err(Error::usage(format!(
                "a stream of length {own} cannot be cut to {length}"
            )));
        }
        self.state.truncate(length);
        Ok(())
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Stream(length {})", self.length())
    }
}
