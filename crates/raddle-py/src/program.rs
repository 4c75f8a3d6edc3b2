//! Reading and compiling what `raddle._program` describes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use raddle::Options;
use raddle::bindings::{self, Classes, Declared, Origin, Size};

use crate::model::{Model, Named};
use crate::signals::in_background;
use crate::torch::TorchGraph;

/// An ONNX model and its tuning records, which no later change to their files can reach.
#[pyclass(frozen, module = "raddle._native")]
pub struct Snapshot(bindings::Snapshot);

#[pyfunction]
pub fn snapshot(py: Python, program: Program, db: Option<PathBuf>) -> PyResult<Snapshot> {
    in_background(py, move || bindings::Snapshot::take(program.origin(), db.as_deref()))
        .map(Snapshot)
}

/// Tried in this order, since bytes and text would also pass for paths.
#[derive(FromPyObject)]
pub enum Program {
    Snapshot(Py<Snapshot>),
    Torch(Py<TorchGraph>),
    Onnx(PyBackedBytes),
    Kernel(String),
    File(PathBuf),
}

impl Program {
    fn origin(&self) -> Origin<'_> {
        match self {
            Program::Snapshot(taken) => Origin::Decoded(&taken.get().0.model),
            Program::Torch(graph) => Origin::Torch(&graph.get().0),
            Program::Onnx(bytes) => Origin::Onnx(bytes.to_vec()),
            Program::Kernel(text) => Origin::Kernel(text),
            Program::File(path) => Origin::File(path),
        }
    }
}

#[derive(FromPyObject)]
pub struct Choices<'py> {
    dims: BTreeMap<String, Option<(usize, usize)>>,
    example: Option<BTreeMap<String, i64>>,
    gives_new_rows: bool,
    flushes: bool,
    inputs: Bound<'py, PyAny>,
    schedule: Option<Steps>,
    target: Option<String>,
    threads: Option<usize>,
    db: Option<PathBuf>,
    node: Option<String>,
    entry: Option<String>,
    exact: bool,
    precision: String,
    compiler: Option<String>,
    state: BTreeMap<String, String>,
    keep_last: BTreeMap<String, i64>,
}

#[derive(FromPyObject)]
enum Steps {
    Text(String),
    File(PathBuf),
}

fn with<T>(options: Options, value: Option<T>, set: impl Fn(Options, T) -> Options) -> Options {
    value.into_iter().fold(options, set)
}

impl Choices<'_> {
    fn options(self) -> PyResult<Options> {
        let precision = self.precision.parse().map_err(pyo3::exceptions::PyValueError::new_err)?;
        let mut options = Options::new().exact(self.exact).precision(precision);
        let compiler = self.compiler.map(|own| own.parse()).transpose();
        let compiler = compiler.map_err(pyo3::exceptions::PyValueError::new_err)?;
        options = with(options, compiler, Options::compiler);
        for (name, range) in self.dims {
            options = match range {
                Some((least, most)) => options.dim_range(name, least..=most),
                None => options.any_dim(name),
            };
        }
        options = self.state.into_iter().fold(options, |all, (from, to)| all.state(from, to));
        options =
            self.keep_last.into_iter().fold(options, |all, (name, axis)| all.keep_last(name, axis));
        options = with(options, self.example, bindings::by_example);
        options = bindings::giving_new_rows(options, self.gives_new_rows);
        options = bindings::flushing(options, self.flushes);
        for (name, value) in Named::of(&self.inputs, &[])?.tensors(self.inputs.py())? {
            options = options.input(name, &value);
        }
        options = with(options, self.schedule, |options, steps| match steps {
            Steps::Text(text) => options.schedule_text(text),
            Steps::File(path) => options.schedule(path),
        });
        options = with(options, self.target, Options::target);
        options = with(options, self.threads, Options::threads);
        options = with(options, self.db, Options::db);
        options = with(options, self.node, Options::node);
        Ok(with(options, self.entry, Options::entry))
    }
}

#[pyfunction]
pub fn compile(py: Python, program: Program, choices: Choices) -> PyResult<Model> {
    let options = choices.options()?;
    let model = in_background(py, move || match &program {
        Program::Snapshot(taken) => taken.get().0.compile(options),
        _ => raddle::Model::new(program.origin(), &options),
    });
    Model::new(py, model?)
}

/// The program as the text of a kernel, and its steps.
#[pyfunction]
pub fn texts(py: Python, program: Program, choices: Choices) -> PyResult<[String; 2]> {
    let options = choices.options()?;
    in_background(py, move || bindings::texts(program.origin(), options))
}

/// A name, ONNX's number for a type, a shape, whether an initializer gives a value, and any classes
/// with whether they are those of its columns. Then whether it is a sequence, and whether an
/// optional. A dynamic size is its name, and whether the model gave it that.
type Port = (String, i32, Option<Vec<Py<PyAny>>>, bool, Option<Py<PyAny>>, bool, bool);
type Metadata = ([String; 5], Option<i64>, Vec<(String, String)>);

#[pyfunction]
pub fn onnx_interface(py: Python, program: Program) -> PyResult<(Vec<Port>, Vec<Port>, Metadata)> {
    let own = in_background(py, move || bindings::onnx_interface(program.origin()))?;
    let size = |size: Size| match size {
        Size::Fixed(size) => size.into_py_any(py),
        Size::Named(name) => (name, true).into_py_any(py),
        Size::Unnamed(name) => (name, false).into_py_any(py),
    };
    let keys = |classes: Classes| match classes {
        Classes::Labels(names) => (names, false).into_py_any(py),
        Classes::NamedColumns(names) => (names, true).into_py_any(py),
        Classes::NumberedColumns(numbers) => (numbers, true).into_py_any(py),
    };
    let port =
        |Declared { name, element_type, shape, has_default, classes, is_sequence, is_optional }| {
            let shape = shape.map(|sizes| sizes.into_iter().map(size).collect()).transpose()?;
            Ok((
                name,
                element_type,
                shape,
                has_default,
                classes.map(keys).transpose()?,
                is_sequence,
                is_optional,
            ))
        };
    let ports = |all: Vec<Declared>| all.into_iter().map(port).collect::<PyResult<_>>();
    Ok((ports(own.inputs)?, ports(own.outputs)?, (own.texts, own.version, own.properties)))
}
