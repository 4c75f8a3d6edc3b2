//! Why a program cannot become a graph. The front end adds the file and the node.

use raddle_ir::GraphError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The program contradicts itself or its format.
    #[error("{0}")]
    Invalid(String),
    /// It is past one of raddle's limits.
    #[error("{0}")]
    Limit(String),
    /// It is valid, but uses something that raddle lacks and that has no kind of its own below.
    #[error("{0}")]
    Unsupported(String),
    /// Each operator, and the nodes that use it.
    #[error("the model uses operators that are not supported:{}", operator_lines(.0))]
    UnsupportedOperators(Vec<(String, Vec<String>)>),
    #[error("attribute `{name}` is not supported")]
    UnsupportedAttribute { name: String },
    #[error("{attribute} `{value}` is not supported; it may be {}", allowed.join(", "))]
    UnsupportedChoice { attribute: String, value: String, allowed: Vec<&'static str> },
    #[error(
        "the element type {name} is not supported; use f16, bf16, f32, f64, bool or an 8- to \
         64-bit integer"
    )]
    UnsupportedType { name: String },
    #[error("the inputs have dimensions of no fixed size; give the inputs, or{}", dim_flags(names))]
    UnboundDimensions { names: Vec<String> },
    /// `name` is a dimension's, or an expression of dimensions.
    #[error("`{name}` cannot have a range here; give it one size")]
    NeedsFixedSize { name: String },
    #[error(
        "the values of `{tensor}` must be known when compiling, but they depend on a dimension \
         that has a range"
    )]
    DependsOnDynamicSize { tensor: String },
    #[error("`{0}` exceeds `{1}` for some of the sizes and not for others; narrow the range")]
    UndecidedComparison(String, String),
    #[error(
        "the values of `{tensor}` must be known when compiling; give the input `{input}` with \
         --input {input}=FILE"
    )]
    NeedsValue { input: String, tensor: String },
    #[error("it has no shape; give it with --input {input}=FILE")]
    NeedsShape { input: String },
    #[error("cannot read {what}: {cause}")]
    Unreadable { what: String, cause: std::io::Error },
    #[error(transparent)]
    Graph(#[from] GraphError),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn unreadable(what: impl Into<String>) -> impl FnOnce(std::io::Error) -> Error {
        |cause| Error::Unreadable { what: what.into(), cause }
    }
}

fn operator_lines(operators: &[(String, Vec<String>)]) -> String {
    const NODES_NAMED: usize = 5;
    let line = |(name, nodes): &(String, Vec<String>)| {
        let named = nodes[..nodes.len().min(NODES_NAMED)].join("`, `");
        match nodes.len().saturating_sub(NODES_NAMED) {
            0 => format!("\n  {name}, in `{named}`"),
            more => format!("\n  {name}, in `{named}` and {more} more"),
        }
    };
    operators.iter().map(line).collect()
}

fn dim_flags(names: &[String]) -> String {
    names.iter().map(|name| format!(" --dim {name}=N")).collect()
}

/// An [`Error`] with a formatted message. It is `Invalid`, unless another kind comes first.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)*) => { $crate::Error::$kind(format!($($message)*)) };
    ($($message:tt)*) => { $crate::Error::Invalid(format!($($message)*)) };
}

/// Returns such an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error!($($error)*).into());
        }
    };
}
