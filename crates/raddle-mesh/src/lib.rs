//! Programs for a mesh of processors.

pub mod csl;
