//! A compiler for tensor programs. ONNX models, kernels, XTC graphs and MLIR stencils become
//! vectorised, threaded native code, through the system's C compiler.
//!
//! [`Model::compile`] takes a file, and [`Model::compile_onnx`] and [`Model::compile_kernel`] take
//! one's contents. Compiled code is cached, so only the first start is slow.
//!
//! ```
//! use raddle::{Model, Options, Tensor};
//!
//! let kernel = "kernel norms(x: f32[N, 3]) -> y { y[i] = sum(k) x[i, k] * x[i, k] }";
//! let model = Model::compile_kernel(kernel, &Options::new().dim_range("N", 1..=1000))?;
//!
//! let points = [1.0_f32, 2.0, 2.0, 0.0, 3.0, 4.0];
//! let outputs = model.run(&[("x", Tensor::new(&[2, 3], &points)?)])?;
//! assert_eq!(outputs.get("y")?.values::<f32>()?, [9.0, 25.0]);
//! # Ok::<(), raddle::Error>(())
//! ```
//!
//! A [`Model`] is `Send` and `Sync`, and its threads share one copy of the weights:
//!
//! ```
//! # use raddle::{Model, Options, Tensor};
//! let kernel = "kernel dot(x: f32[2], const w: f32[2]) -> y { y[] = sum(k) x[k] * w[k] }";
//! let options = Options::new().input("w", &Tensor::new(&[2], &[1.0_f32, 10.0])?).threads(1);
//! let model = Model::compile_kernel(kernel, &options)?;
//!
//! let dot = |x: [f32; 2]| -> Result<f32, raddle::Error> {
//!     Ok(model.run(&[("x", Tensor::new(&[2], &x)?)])?.get("y")?.values()?[0])
//! };
//! std::thread::scope(|scope| {
//!     scope.spawn(|| assert_eq!(dot([1.0, 2.0]).unwrap(), 21.0));
//!     scope.spawn(|| assert_eq!(dot([3.0, 0.5]).unwrap(), 8.0));
//! });
//! # Ok::<(), raddle::Error>(())
//! ```
//!
//! Every failure is an [`Error`], with a message for people and an [`ErrorKind`] for programs:
//!
//! ```
//! # use raddle::{ErrorKind, Model, Options, Tensor};
//! let model = Model::compile_kernel("kernel f(x: f32[2]) -> y { y[i] = -x[i] }", &Options::new())?;
//! let error = model.run(&[("x", Tensor::new(&[2], &[1_i64, 2])?)]).unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::Input);
//! assert!(error.to_string().contains("must be f32[2], but its value is i64[2]"));
//! # Ok::<(), raddle::Error>(())
//! ```

#![warn(missing_docs)]

#[cfg(feature = "tuning")]
#[doc(hidden)]
pub mod bindings;
#[cfg(feature = "command")]
#[doc(hidden)]
pub mod command;
mod model;
mod options;
mod signature;
mod stream;
mod tensor;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;

pub use model::{Model, Outputs};
pub use options::Options;
pub use raddle_driver::{Compiler, Error, ErrorKind, Precision};
pub use signature::{Declaration, Dim};
pub use stream::Stream;
pub use tensor::{DType, Element, Tensor};
