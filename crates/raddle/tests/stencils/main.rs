//! Stencil programs on every back end.

mod csl;
mod fuzz;
mod kernels;
mod mpi;
mod programs;
mod rule;
mod time_tile;
