//! A stencil program, with the text that its errors point into.

use std::path::Path;

use raddle_lang::diagnostic::Source as Text;
use raddle_stencil::{Imported, Program};

use crate::error::{Error, Result};

pub struct Stencil {
    pub text: Text,
    program: Program,
}

fn refuse(text: &Text, error: raddle_stencil::Error) -> Error {
    text.error_at(&error.span, &error.message, &error.help).into()
}

impl Stencil {
    pub fn is_named(path: &Path) -> bool {
        path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("mlir"))
    }

    pub fn read(text: Text, entry: Option<&str>) -> Result<Stencil> {
        let program = Program::read(text.text(), entry).map_err(|error| refuse(&text, error))?;
        Ok(Stencil { program, text })
    }

    /// Makes something of the program, or an error that points into its text.
    pub fn to<T>(
        &self,
        make: impl FnOnce(&Program) -> Result<T, raddle_stencil::Error>,
    ) -> Result<T> {
        make(&self.program).map_err(|error| refuse(&self.text, error))
    }

    pub fn graph(&self, is_unrolled: bool) -> Result<Imported> {
        self.to(if is_unrolled { Program::unrolled_graph } else { Program::graph })
    }
}
