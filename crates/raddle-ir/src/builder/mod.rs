//! Short ways to write the bodies of stages: methods on [`Expr`](crate::Expr), and arithmetic on
//! references, so that a formula needs no clones.

mod formula;
mod references;

pub use formula::{Operand, one_of, piecewise};
