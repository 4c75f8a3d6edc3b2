//! Why a program cannot become a graph. The front end adds the file and the node.

use raddle_ir::{Extent, Flag, GraphError, Message, message};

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
    #[error("{}", self.message())]
    UnboundDimensions { names: Vec<String> },
    /// The first size is from the input `origin`, or else from the options.
    #[error("{}", self.message())]
    TwoSizes { name: String, sizes: [i64; 2], origin: Option<String>, input: String },
    #[error("`{size}` cannot have a range here; give it one size")]
    NeedsFixedSize { size: Extent, only: Option<i64> },
    /// The `refusal` stands unless the extents turn out equal or, if they `may_stretch`, one is 1.
    #[error("{refusal}")]
    MayBeEqual { extents: Box<[Extent; 2]>, may_stretch: bool, refusal: Box<Error> },
    #[error(
        "the values of `{tensor}` must be known when compiling, but they depend on a dimension \
         that has a range"
    )]
    DependsOnDynamicSize { tensor: String },
    #[error("`{0}` exceeds `{1}` for some of the sizes and not for others; narrow the range")]
    UndecidedComparison(String, String),
    #[error("{}", self.message())]
    NeedsValue { input: String, tensor: String },
    #[error("{}", self.message())]
    NeedsShape { input: String },
    #[error("cannot read {what}: {cause}")]
    Unreadable { what: String, cause: std::io::Error },
    #[error(transparent)]
    Graph(#[from] GraphError),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn message(&self) -> Message {
        match self {
            Error::UnboundDimensions { names } => message!(
                "the inputs have dimensions of no fixed size; give the inputs, or {}",
                Flag::Dims(names.clone(), "N")
            ),
            Error::TwoSizes { name, sizes: [first, size], origin, input } => {
                let named = |origin| Message::from(format!("input `{origin}`"));
                let origin = origin.as_ref().map_or(Flag::Bare("dim").into(), named);
                message!(
                    "dimension `{name}` is {first} in {}, but {size} in input `{input}`",
                    origin
                )
            }
            Error::NeedsValue { input, tensor } => message!(
                "the values of `{tensor}` must be known when compiling; give the input `{input}` \
                 with {}",
                Flag::Input(input.clone())
            ),
            Error::NeedsShape { input } => {
                message!("it has no shape; give it with {}", Flag::Input(input.clone()))
            }
            plain => plain.to_string().into(),
        }
    }

    pub fn is_limit(&self) -> bool {
        matches!(self, Error::Limit(_) | Error::Graph(GraphError::TooLarge { .. }))
    }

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
