//! The MLIR `stencil` dialect: read, verified, given its shapes, printed, tensorized along z, and
//! turned into a graph.

mod evaluate;
mod operators;
mod print;
mod read;
mod shapes;
mod syntax;
mod tensorize;
mod types;
mod verify;

use std::ops::Range;

use raddle_ir::Message;

pub use evaluate::Imported;
pub use syntax::Program;

/// Bytes of the text.
pub type Span = Range<usize>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub span: Span,
    pub message: String,
    pub help: Message,
}

type Result<T> = std::result::Result<T, Error>;

fn fail<T>(span: &Span, message: impl Into<String>, help: impl Into<Message>) -> Result<T> {
    Err(Error { span: span.clone(), message: message.into(), help: help.into() })
}

impl Program {
    /// Reads and verifies the function called `entry`, or else the only one, and infers its shapes.
    pub fn read(text: &str, entry: Option<&str>) -> Result<Program> {
        let mut program = read::read(text, entry)?;
        verify::verify(&program)?;
        shapes::infer(&mut program)?;
        Ok(program)
    }

    /// The same program as a stencil in x and y on whole columns along z.
    pub fn tensorized(&self) -> Result<Program> {
        tensorize::tensorize(self)
    }

    pub fn graph(&self) -> Result<Imported> {
        evaluate::graph(self, false)
    }

    /// The same with no time loop: each step has stages of its own.
    pub fn unrolled_graph(&self) -> Result<Imported> {
        evaluate::graph(self, true)
    }
}
