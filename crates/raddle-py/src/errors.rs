//! The library's errors as the package's exceptions.

use pyo3::prelude::*;
use raddle::ErrorKind;

pub fn raise(py: Python, error: raddle::Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Refused => "CompileError",
        ErrorKind::Input => "InputError",
        ErrorKind::Usage => "UsageError",
        ErrorKind::Missing => "MissingToolError",
        _ => "InternalError",
    };
    let errors = py.import("raddle._errors");
    let made = errors.and_then(|errors| errors.call_method1("named", (class, error.to_string())));
    made.map_or_else(|failure| failure, PyErr::from_value)
}
