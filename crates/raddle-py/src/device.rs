//! Memory on a GPU, and runs on it. `raddle._device` has the arrays that users see.

#![allow(unsafe_code)]

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyTuple};
use raddle::DType;
use raddle::bindings::cuda::{self, Memory, Queue};
use raddle::bindings::device::{self, DeviceTensor, Placed};

use crate::arrays::Dense;
use crate::errors::raise;
use crate::model::{Model, entries};

/// An address, NumPy's letter and width for the type, and a shape.
type Described = (u64, char, usize, Vec<usize>);

fn tensor((address, kind, bytes, shape): Described) -> PyResult<DeviceTensor> {
    let found =
        DType::numpy_kinds().into_iter().find(|own| (own.1, own.0.bytes()) == (kind, bytes));
    let dtype =
        found.ok_or_else(|| PyValueError::new_err(format!("there is no type {kind}{bytes}")))?.0;
    Ok(DeviceTensor { dtype, shape, address })
}

fn raised<T>(py: Python, outcome: Result<T, impl Into<raddle::Error>>) -> PyResult<T> {
    outcome.map_err(|error| raise(py, error.into()))
}

/// An allocation, which is freed with it.
#[pyclass(frozen, module = "raddle._native")]
pub struct DeviceMemory(Memory);

#[pymethods]
impl DeviceMemory {
    #[new]
    fn new(py: Python, bytes: usize) -> PyResult<DeviceMemory> {
        raised(py, cuda::allocate(bytes)).map(DeviceMemory)
    }

    #[getter]
    fn address(&self) -> u64 {
        self.0.address
    }

    /// Has a stream wait for the run that fills it.
    fn share_with(&self, py: Python, stream: usize) -> PyResult<()> {
        raised(py, self.0.share_with(Queue::Given(stream)))
    }

    fn read(&self, array: &Bound<PyAny>) -> PyResult<()> {
        let mut dense = Dense::writable("array", array)?;
        let bytes = dense.bytes_mut();
        raised(array.py(), array.py().detach(|| self.0.read(bytes)))
    }
}

/// Copies between a dense array and as many bytes at an address, once the device is idle.
#[pyfunction]
pub fn transfer(address: u64, array: Bound<PyAny>, to_device: bool) -> PyResult<()> {
    let py = array.py();
    // SAFETY: the caller answers for the address.
    let outcome = unsafe {
        match to_device {
            true => cuda::upload(
                address,
                raised(py, Dense::of("array", array, || None)?.tensor())?.bytes(),
            ),
            false => cuda::download(address, Dense::writable("array", &array)?.bytes_mut()),
        }
    };
    raised(py, outcome)
}

/// Whether there is a GPU that some target serves, and a compiler for it.
#[pyfunction]
pub fn has_gpu() -> bool {
    cuda::is_usable()
}

/// For each output, its shape and any memory of its own.
pub type Queued = Vec<(Vec<usize>, Option<DeviceMemory>)>;

/// Inputs that are tuples are on the device.
pub fn run_placed<'py>(
    (model, stream): (&Model, Option<&mut raddle::Stream>),
    (inputs, out): (&Bound<'py, PyAny>, &Bound<'py, PyAny>),
    (queue, waits): (usize, bool),
) -> PyResult<Queued> {
    let (py, model) = (inputs.py(), &model.model);
    let (on_device, on_host): (Vec<_>, Vec<_>) = entries(inputs, "the inputs")?
        .into_iter()
        .partition(|own| own.1.is_instance_of::<PyTuple>());
    let dense = |(name, value): (PyBackedStr, _)| Ok((Dense::of(&name, value, || None)?, name));
    let on_host = on_host.into_iter().map(dense).collect::<PyResult<Vec<_>>>()?;
    let mut placed = Vec::new();
    for (name, own) in &on_device {
        placed.push((&**name, Placed::Device(tensor(own.extract()?)?)));
    }
    for (own, name) in &on_host {
        placed.push((&**name, Placed::Host(raised(py, own.tensor())?)));
    }
    let out = entries(out, "`out`")?;
    let destinations = out.iter().map(|(name, own)| Ok((&**name, tensor(own.extract()?)?)));
    let destinations = destinations.collect::<PyResult<Vec<_>>>()?;
    // SAFETY: the package takes addresses and streams from the libraries that own them.
    let all = py.detach(|| unsafe {
        device::run((model, stream), &placed, &destinations, (Queue::Given(queue), waits))
    });
    Ok(raised(py, all)?.into_iter().map(|(shape, own)| (shape, own.map(DeviceMemory))).collect())
}

/// Queues a run whose outputs are all in `out`.
#[pyfunction]
pub fn run_on_device<'py>(
    model: &Model,
    inputs: &Bound<'py, PyDict>,
    out: &Bound<'py, PyDict>,
    stream: usize,
) -> PyResult<()> {
    run_placed((model, None), (inputs.as_any(), out.as_any()), (stream, false)).map(drop)
}
