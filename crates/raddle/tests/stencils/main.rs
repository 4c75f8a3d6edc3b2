//! Stencil programs on every back end.

mod fuzz;
mod programs;
