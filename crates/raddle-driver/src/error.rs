//! Why a program was not compiled or run.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use raddle_ir::Message;
pub use raddle_runtime::ErrorKind;

/// Passes recurse over expressions and nests. Only the pages that they touch take memory.
const STACK_BYTES: usize = 256 << 20;

/// A message for the user, and the kind of failure that it reports.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{message}", if *.is_diagnostic { "error: " } else { "" })]
pub struct Error {
    kind: ErrorKind,
    message: Message,
    /// Whether it is laid out as a compiler's complaint about a file, which needs its heading.
    is_diagnostic: bool,
    /// If another compile may suit these inputs, the sizes that the run computed from their data.
    unsuited: Option<Vec<(String, i64)>>,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

#[doc(hidden)]
impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<Message>) -> Error {
        Error { kind, message: message.into(), is_diagnostic: false, unsuited: None }
    }

    pub fn refused(message: impl Into<Message>) -> Error {
        Error::new(ErrorKind::Refused, message)
    }

    pub fn input(message: impl Into<Message>) -> Error {
        Error::new(ErrorKind::Input, message)
    }

    /// Inputs that are not those that the program was compiled for.
    pub fn unsuited(message: impl Into<Message>) -> Error {
        Error { unsuited: Some(Vec::new()), ..Error::input(message) }
    }

    /// Names the input whose value was built in.
    pub fn with_changed(self, input: &str) -> Error {
        Error { unsuited: Some(vec![(input.to_owned(), 0)]), ..self }
    }

    pub fn unsuited_sizes(&self) -> Option<&[(String, i64)]> {
        self.unsuited.as_deref()
    }

    pub fn usage(message: impl Into<Message>) -> Error {
        Error::new(ErrorKind::Usage, message)
    }

    pub fn internal(cause: impl Display) -> Error {
        Error::new(ErrorKind::Internal, cause.to_string())
    }

    /// With the options that it names, and with no heading.
    pub fn message(&self) -> &Message {
        &self.message
    }
}

macro_rules! conversions {
    ($($name:ident: $error:ty => $made:expr),* $(,)?) => {$(
        #[doc(hidden)]
        impl From<$error> for Error {
            fn from($name: $error) -> Error {
                $made
            }
        }
    )*};
}

conversions! {
    error: raddle_import::onnx::Error => Error::refused(error.message()),
    error: raddle_ir::GraphError => Error::refused(error.to_string()),
    error: raddle_ir::interpreter::Error => Error::refused(error.to_string()),
    error: raddle_lang::diagnostic::Error => Error { is_diagnostic: true, ..Error::refused(error.0) },
    error: raddle_runtime::Error => match error {
        raddle_runtime::Error::UnsuitedSizes { reason, computed } => {
            Error { unsuited: Some(computed), ..Error::input(reason) }
        }
        _ => Error::new(error.kind(), error.message()),
    },
    error: raddle_runtime::npy::Error => Error::refused(error.to_string()),
    error: raddle_schedule::Refusal => Error::refused(error.in_full()),
    error: raddle_toolchain::Error => raddle_runtime::Error::from(error).into(),
}

/// Does `work` on large stacks, and turns a panic in it into an error. The threads are its own, since
/// all those of rayon's global pool may be callers that wait here.
pub fn guarded<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let builder = rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES);
    let outcome = builder.build_scoped(|thread| thread.run(), |pool| pool.install(|| caught(work)));
    outcome.map_err(|cause| Error::refused(format!("cannot start a thread: {cause}")))?
}

/// Turns a panic in `work` into an error.
pub fn caught<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(Error::internal(cause))
    })
}

#[cfg(test)]
mod tests {
    use rayon::prelude::*;

    use super::*;

    #[test]
    fn every_thread_of_the_global_pool_may_call_at_once() {
        let sums = rayon::broadcast(|_| guarded(|| Ok((0..1000).into_par_iter().sum::<i32>())));
        assert!(sums.into_iter().all(|sum| sum.unwrap() == 499_500));
    }

    #[test]
    fn a_panic_is_an_internal_fault() {
        let error = guarded::<()>(|| panic!("broken {}", std::hint::black_box(1))).unwrap_err();
        assert_eq!((error.kind(), error.to_string()), (ErrorKind::Internal, "broken 1".into()));
    }
}
