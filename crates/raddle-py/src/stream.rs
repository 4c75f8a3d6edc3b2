//! `raddle.Stream`.

use std::sync::{Mutex, MutexGuard, TryLockError};

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::device::{Queued, run_placed};
use crate::errors::raise;
use crate::model::{Call, Model};

/// A sequence of runs, each of which starts from the state that the last left. `Model.stream` makes one.
///
/// All the streams of a model share its weights. Each serves one thread at a time.
#[pyclass(frozen, module = "raddle")]
pub struct Stream {
    pub model: Py<Model>,
    pub stream: Mutex<raddle::Stream>,
}

impl Stream {
    fn lock(&self, py: Python) -> PyResult<MutexGuard<'_, raddle::Stream>> {
        match self.stream.try_lock() {
            Ok(guard) => Ok(guard),
            Err(TryLockError::Poisoned(guard)) => Ok(guard.into_inner()),
            Err(TryLockError::WouldBlock) => {
                let message = "the stream is in a run; give each thread a stream of its own";
                Err(raise(py, raddle::Error::usage(message)))
            }
        }
    }
}

#[pymethods]
impl Stream {
    /// As `Model.run`. A run that fails or is interrupted leaves the state as it was.
    #[pyo3(signature = (inputs, *, out = None, cuda_stream = None))]
    fn run<'py>(
        own: &Bound<'py, Stream>,
        inputs: &Bound<'py, PyAny>,
        out: Option<&Bound<'py, PyAny>>,
        cuda_stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (model, call) = (own.get().model.bind(own.py()), Call { inputs, out, cuda_stream });
        match model.get().is_on_device(call)? {
            true => Model::run_on_device(model, own.as_any(), call),
            false => model.get().run_on_host(Some(&mut *own.get().lock(own.py())?), inputs, out),
        }
    }

    fn _queue_run<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        out: &Bound<'py, PyAny>,
        stream: usize,
        waits: bool,
    ) -> PyResult<Queued> {
        let mut own = self.lock(inputs.py())?;
        run_placed((self.model.get(), Some(&mut *own)), (inputs, out), (stream, waits))
    }

    /// Goes back to before the first run.
    fn reset(&self, py: Python) -> PyResult<()> {
        self.lock(py).map(|mut own| own.reset())
    }

    /// A stream that goes on from the same state, apart from this one.
    fn copy(&self, py: Python) -> PyResult<Stream> {
        let stream = self.lock(py)?.copy().map_err(|error| raise(py, error))?;
        Ok(Stream { model: self.model.clone_ref(py), stream: stream.into() })
    }

    fn __copy__(&self, py: Python) -> PyResult<Stream> {
        self.copy(py)
    }

    /// Keeps only the first `length` positions of its caches.
    fn truncate(&self, py: Python, length: usize) -> PyResult<()> {
        self.lock(py)?.truncate(length).map_err(|error| raise(py, error))
    }

    /// How many positions, such as tokens, have been appended to its caches.
    #[getter]
    fn length(&self, py: Python) -> PyResult<usize> {
        self.lock(py).map(|own| own.length())
    }
}
