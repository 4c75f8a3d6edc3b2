//! A compiler for tensor programs: ONNX models, `.rad` kernels and XTC graphs become vectorised,
//! threaded native code, through the system's C compiler.
//!
//! ```
//! use raddle::{Array, DType, Options, Program, Scalar};
//!
//! let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/convnet.onnx");
//! let mut program = Program::compile(path, &Options::new().threads(1))?;
//!
//! let pixels = (0..3 * 32 * 32).map(|n| Scalar::Float(f64::from(n % 32) / 32.0));
//! program.set_input("image", &Array::from_values(DType::F32, vec![1, 3, 32, 32], pixels))?;
//! program.run()?;
//!
//! let total: f64 = program.output("probabilities")?.values().map(Scalar::as_f64).sum();
//! assert!((total - 1.0).abs() < 1e-5);
//! # Ok::<(), raddle::Error>(())
//! ```

mod check;
#[doc(hidden)]
pub mod command;
mod error;
mod files;
mod inputs;
mod options;
mod peak;
mod pipeline;
mod program;
mod random;
mod source;
mod stencil;
mod steps;
mod tuning;

pub use error::{Error, ErrorKind};
pub use options::Options;
pub use program::Program;
pub use raddle_ir::{Array, DType, Scalar};
