//! Stencil programs on every back end.

mod fuzz;
mod mpi;
mod programs;
