//! A stencil program, with the text that its errors point into.

use std::path::Path;

use raddle_lang::diagnostic::Source as Text;
use raddle_stencil::sweeps::Sweeps;
use raddle_stencil::{Imported, Program};

use crate::Options;
use crate::error::{Error, Result};

pub struct Stencil {
    text: Text,
    program: Program,
}

fn refuse(text: &Text, error: &raddle_stencil::Error) -> Error {
    Error::refused(text.error_at(&error.span, &error.message, &error.help))
}

impl Stencil {
    pub fn is_named(path: &Path) -> bool {
        path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("mlir"))
    }

    pub fn read(path: &Path, options: &Options) -> Result<Stencil> {
        let text = Text::read(path).map_err(Error::refused)?;
        let program = Program::read(text.text(), options.entry.as_deref());
        Ok(Stencil { program: program.map_err(|error| refuse(&text, &error))?, text })
    }

    pub fn text(&self) -> &str {
        self.text.text()
    }

    pub fn graph(&self) -> Result<Imported> {
        self.program.graph().map_err(|error| self.refuse(&error))
    }

    pub fn unrolled_graph(&self) -> Result<Imported> {
        self.program.unrolled_graph().map_err(|error| self.refuse(&error))
    }

    pub fn sweeps(&self) -> Result<Sweeps> {
        self.program.sweeps().map_err(|error| self.refuse(&error))
    }

    pub fn refuse(&self, error: &raddle_stencil::Error) -> Error {
        refuse(&self.text, error)
    }

    pub fn tensorized(&self) -> Result<Program> {
        self.program.tensorized().map_err(|error| self.refuse(&error))
    }
}
