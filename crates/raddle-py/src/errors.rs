//! The library's errors as the package's exceptions.

use pyo3::prelude::*;
use raddle::ErrorKind;
use raddle::bindings::{Flag, Spelling};

pub fn raise(py: Python, error: raddle::Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Refused => "CompileError",
        ErrorKind::Input => "InputError",
        ErrorKind::Usage => "UsageError",
        ErrorKind::Missing => "MissingToolError",
        _ => "InternalError",
    };
    let message = error.message();
    let made = py.import("raddle._errors").and_then(|errors| {
        let exception = errors.call_method1(class, (message.spelled(Spelling::Keywords),))?;
        let needs_input = message.flags.iter().any(|flag| matches!(flag, Flag::Input(_)));
        exception.setattr("_unsuited", error.unsuited_sizes())?;
        exception.setattr("_needs_input", needs_input).map(|()| exception)
    });
    made.map_or_else(|failure| failure, PyErr::from_value)
}

pub fn input_error(py: Python, message: String) -> PyErr {
    let made = py
        .import("raddle._errors")
        .and_then(|errors| errors.call_method1("InputError", (message,)));
    made.map_or_else(|failure| failure, PyErr::from_value)
}
