//! Stencils on a mesh of processors: the mesh program, its text in Cerebras CSL, and a parser and a
//! simulator of that language.

pub mod csl;
mod emit;
mod host;
mod program;

pub use host::Run;
pub use program::Mesh;
