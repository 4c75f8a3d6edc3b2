//! Reads an ONNX model into a graph of plain, unfused stages. What an operator computes is in
//! `raddle-ops`.

mod attributes;
mod control;
mod error;
mod functions;
mod inputs;
mod interface;
mod model;
mod node;
mod operators;
mod order;
mod proto;
mod scope;
mod storage;

pub use error::{Error, Place, Problem};
pub use interface::{Classes, Declared, Interface, Size};
pub use model::{Imported, Model};
pub use operators::operator_table;
pub use raddle_ops::Error as ErrorKind;
