//! Stencils on a mesh of processors: the grid program, its text in Cerebras CSL, and a parser and a
//! simulator of that language.

pub mod csl;
mod emit;
pub mod grid;
mod host;
mod program;

pub use host::Run;
pub use program::Mesh;
