//! What a program computes: tensors defined by stages, the index algebra that they are written
//! in, and the interpreter that gives them their meaning.

mod array;
mod bounds_check;
pub mod builder;
mod contraction;
mod domain;
mod dot;
mod dtype;
mod expr;
mod extent;
mod function;
mod graph;
pub mod index;
mod integers;
pub mod interpreter;
mod keep_last;
mod lanes;
pub mod limits;
mod message;
pub mod numerics;
mod print;
mod recurrence;
mod size;
mod state;
mod tensor;
mod time_loop;
mod update;

pub use array::{Array, Constant};
pub use contraction::Contraction;
pub use domain::{Domain, Limit, Relation};
pub use dot::{Dot, Field};
pub use dtype::{DType, Scalar};
pub use expr::{BinaryOp, Expr, ExprKind, Load, Subscript, UnaryOp};
pub use extent::Extent;
pub use function::Function;
pub use graph::{Graph, GraphError, Output, identifier};
pub use index::{Atom, Condition, Index, Interval, Ranges, Var};
pub use message::{Flag, Message, Spelling};
pub use recurrence::Recurrence;
pub use size::{ANY_SIZE, Bindings, Size, SizeSource, TYPICAL_LENGTH};
pub use state::{StateError, StatePair, wildcard};
pub use tensor::{Axis, Definition, Reducer, Stage, Tensor, TensorId};
pub use time_loop::{Collected, State, TimeLoop};
pub use update::Update;
