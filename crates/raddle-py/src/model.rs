//! `raddle.Model`.

use numpy::PyArrayDescr;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, pybacked::PyBackedStr};
use raddle::{Declaration, Dim, Tensor};

use crate::arrays::{self, Dense};
use crate::device::{Queued, run_placed};
use crate::errors::raise;
use crate::signals;
use crate::stream::Stream;

/// A compiled program, which `raddle.compile` makes.
///
/// Any number of threads may run it, and so may a forked process. It uses no CPU while it is idle.
#[pyclass(frozen, weakref, module = "raddle")]
pub struct Model {
    pub model: raddle::Model,
    outputs: Vec<(Py<PyString>, Py<PyArrayDescr>)>,
}

impl Model {
    pub fn new(py: Python, model: raddle::Model) -> PyResult<Model> {
        let output = |each: &Declaration| {
            Ok((
                PyString::new(py, &each.name).unbind(),
                arrays::descriptor(py, each.dtype)?.unbind(),
            ))
        };
        Ok(Model { outputs: model.outputs().iter().map(output).collect::<PyResult<_>>()?, model })
    }

    /// Whether a run takes or leaves its tensors on the GPU.
    pub fn is_on_device(&self, Call { inputs, out, cuda_stream }: Call) -> PyResult<bool> {
        if self.model.gpu().is_none() {
            let refusal = raddle::Error::usage(
                "`cuda_stream` needs a model for a GPU; compile with target=\"cuda\"",
            );
            return cuda_stream.map_or(Ok(false), |_| Err(raise(inputs.py(), refusal)));
        }
        let test = inputs.py().import("raddle._device")?.getattr("is_on_device")?;
        let all = [
            entries(inputs, "the inputs")?,
            out.map_or(Ok(Vec::new()), |own| entries(own, "`out`"))?,
        ];
        let is_there =
            |found, own: &(_, Bound<PyAny>)| Ok(found || test.call1((&own.1,))?.is_truthy()?);
        all.iter().flatten().try_fold(cuda_stream.is_some(), is_there)
    }

    /// `runner` is the model or one of its streams.
    pub fn run_on_device<'py>(
        own: &Bound<'py, Model>,
        runner: &Bound<'py, PyAny>,
        Call { inputs, out, cuda_stream }: Call<'_, 'py>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, queue_run) = (own.py(), runner.getattr("_queue_run")?);
        let out = out.cloned().unwrap_or_else(|| PyDict::new(py).into_any());
        let arguments = (own, queue_run, inputs, out, cuda_stream);
        Ok(py.import("raddle._device")?.call_method1("run", arguments)?.cast_into()?)
    }

    pub fn run_on_host<'py>(
        &self,
        stream: Option<&mut raddle::Stream>,
        inputs: &Bound<'py, PyAny>,
        out: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, named) = (inputs.py(), Named::of(inputs, self.model.inputs())?);
        let given = out.map_or(Ok(Vec::new()), |out| entries(out, "`out`"))?;
        let writable = |(name, value): &(PyBackedStr, _)| {
            Ok((name.clone_ref(py), Dense::writable(name, value)?))
        };
        let writable = given.iter().map(writable).collect::<PyResult<Vec<_>>>()?;
        let (tensors, destinations) =
            (named.tensors(py)?, arrays::destinations(&named.0, &writable)?);
        let outputs = signals::polling(py, |stop| match stream {
            Some(own) => own.run_into(&tensors, destinations, Some(stop)),
            None => self.model.run_into(&tensors, destinations, Some(stop)),
        })?;
        let (results, all) =
            (PyDict::new(py), outputs.into_tensors().into_iter().zip(self.model.outputs()));
        for ((tensor, own), (name, descriptor)) in all.zip(&self.outputs) {
            match given.iter().find(|each| *each.0 == own.name) {
                Some((_, array)) => results.set_item(name, array)?,
                None => results
                    .set_item(name, arrays::into_array(tensor, descriptor.bind(py).clone())?)?,
            }
        }
        Ok(results)
    }
}

#[derive(Clone, Copy)]
pub struct Call<'a, 'py> {
    pub inputs: &'a Bound<'py, PyAny>,
    pub out: Option<&'a Bound<'py, PyAny>>,
    pub cuda_stream: Option<&'a Bound<'py, PyAny>>,
}

/// The arrays of a mapping, by name.
pub struct Named<'py>(Vec<(PyBackedStr, Dense<'py>)>);

/// Listed at once, since converting a value may change the mapping.
pub fn entries<'py>(
    mapping: &Bound<'py, PyAny>,
    role: &str,
) -> PyResult<Vec<(PyBackedStr, Bound<'py, PyAny>)>> {
    let refused = || {
        PyTypeError::new_err(format!("{role} must map names to arrays, as {{\"x\": array}} does"))
    };
    let items: Vec<_> = match mapping.cast_exact::<PyDict>() {
        Ok(dict) => dict.iter().collect(),
        Err(_) => mapping.cast::<PyMapping>().map_err(|_| refused())?.items()?.extract()?,
    };
    let entry =
        |(name, value): (Bound<'py, PyAny>, _)| Ok((name.extract().map_err(|_| refused())?, value));
    items.into_iter().map(entry).collect()
}

impl<'py> Named<'py> {
    pub fn of(inputs: &Bound<'py, PyAny>, declared: &[Declaration]) -> PyResult<Named<'py>> {
        let entry = |(name, value): (PyBackedStr, _)| {
            let wanted = || Some(declared.iter().find(|each| each.name == *name)?.dtype);
            Dense::of(&name, value, wanted).map(|dense| (name, dense))
        };
        entries(inputs, "the inputs")?.into_iter().map(entry).collect::<PyResult<_>>().map(Named)
    }

    pub fn tensors(&self, py: Python) -> PyResult<Vec<(&str, Tensor<'_>)>> {
        let tensors = self.0.iter().map(|(name, dense)| Ok((&**name, dense.tensor()?)));
        tensors.collect::<Result<_, _>>().map_err(|error| raise(py, error))
    }
}

fn describe<'py>(py: Python<'py>, all: &[Declaration]) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let class = py.import("raddle")?.getattr("Declaration")?;
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) => size.into_py_any(py),
        Dim::Varying(name) => name.into_py_any(py),
    };
    let declaration = |each: &Declaration| {
        let shape = PyTuple::new(py, each.shape.iter().map(size).collect::<PyResult<Vec<_>>>()?)?;
        class.call1((&each.name, arrays::descriptor(py, each.dtype)?, shape))
    };
    all.iter().map(declaration).collect()
}

#[pymethods]
impl Model {
    /// Computes the outputs, by name, from a mapping of names to arrays.
    ///
    /// Dense NumPy and DLPack arrays are read where they lie, and others are copied. Each
    /// output is a new array, unless `out` has one of its name to write it into. That may be an input.
    /// Other threads run meanwhile. Raises `InputError` for a wrong name, type or shape, and for an
    /// index that is out of range.
    ///
    /// On a GPU, a run that is given a tensor there, or `cuda_stream`, is only queued, and gives
    /// `DeviceArray`s. The stream is by default the current one of the tensors' library.
    #[pyo3(signature = (inputs, *, out = None, cuda_stream = None))]
    fn run<'py>(
        own: &Bound<'py, Model>,
        inputs: &Bound<'py, PyAny>,
        out: Option<&Bound<'py, PyAny>>,
        cuda_stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let call = Call { inputs, out, cuda_stream };
        match own.get().is_on_device(call)? {
            true => Model::run_on_device(own, own.as_any(), call),
            false => own.get().run_on_host(None, inputs, out),
        }
    }

    fn _queue_run<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        out: &Bound<'py, PyAny>,
        stream: usize,
        waits: bool,
    ) -> PyResult<Queued> {
        run_placed((self, None), (inputs, out), (stream, waits))
    }

    #[getter]
    fn _is_emulated(&self) -> bool {
        self.model.gpu() == Some(true)
    }

    /// The name and the type of each output.
    #[getter]
    fn _results(&self, py: Python) -> Vec<(Py<PyString>, Py<PyArrayDescr>)> {
        self.outputs.iter().map(|own| (own.0.clone_ref(py), own.1.clone_ref(py))).collect()
    }

    /// A `Stream` whose state is empty along an axis that grows, and otherwise zero.
    fn stream(own: Py<Model>) -> Stream {
        Stream { stream: own.get().model.stream().into(), model: own }
    }

    /// A `Declaration` for each array that a run takes.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        describe(py, self.model.inputs())
    }

    /// A `Declaration` for each array that a run gives.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        describe(py, self.model.outputs())
    }

    /// What the compiler ignored, assumed or warns of, and how many tuning records it used.
    #[getter]
    fn notes(&self) -> Vec<String> {
        self.model.notes().to_vec()
    }

    /// Whether a run can find that its sizes do not suit it.
    #[getter]
    fn _has_sizes(&self) -> bool {
        self.model.has_sizes()
    }

    fn __repr__(&self) -> String {
        format!("<raddle.{:?}>", self.model)
    }
}
