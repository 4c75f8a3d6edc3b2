//! Types and attributes, and how each is written.

use std::fmt;

use raddle_ir::DType;

/// Half-open ranges of coordinates, one for each axis.
pub type Bounds = Vec<(i64, i64)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Scalar(DType),
    Index,
    /// Mutable memory.
    Field(Grid),
    /// An immutable value.
    Temp(Grid),
    /// One point's result, which may be absent.
    Result(Box<Type>),
    Memref(Vec<Option<i64>>, Box<Type>),
    /// A column: only tensors of rank 1 occur.
    Tensor(i64, Box<Type>),
    Function(Vec<Type>, Vec<Type>),
    /// Such as a pointer to a timer, as it was written.
    Other(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Grid {
    pub rank: usize,
    pub bounds: Option<Bounds>,
    pub element: Box<Type>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Attribute {
    Unit,
    Integer(i64, Type),
    Float(f64, Type),
    /// A number, and the tensor that it fills.
    Splat(Box<Attribute>, Type),
    Text(String),
    Symbol(String),
    Type(Type),
    List(Vec<Attribute>),
    Array(Type, Vec<i64>),
    Index(Vec<i64>),
    Bounds(Bounds),
    /// As it was written.
    Other(String),
}

impl Type {
    pub const BOOL: Type = Type::Scalar(DType::Bool);

    pub fn column(length: i64, element: &Type) -> Type {
        Type::Tensor(length, Box::new(element.clone()))
    }

    pub fn grid(&self) -> Option<&Grid> {
        match self {
            Type::Field(grid) | Type::Temp(grid) => Some(grid),
            _ => None,
        }
    }

    pub fn bounds(&self) -> Option<&Bounds> {
        self.grid()?.bounds.as_ref()
    }

    /// The length of a column.
    pub fn length(&self) -> Option<i64> {
        match self {
            Type::Tensor(length, _) => Some(*length),
            _ => None,
        }
    }

    /// A column's element, or else itself.
    pub fn lane(&self) -> &Type {
        match self {
            Type::Tensor(_, element) => element,
            other => other,
        }
    }

    /// Of a number, or of a column's numbers.
    pub fn dtype(&self) -> Option<DType> {
        match self.lane() {
            Type::Scalar(dtype) => Some(*dtype),
            Type::Index => Some(DType::I64),
            _ => None,
        }
    }

    pub fn is_number(&self) -> bool {
        self.dtype().is_some() && self.length().is_none()
    }

    /// The shape and the numbers of the array behind a memory or a temp, with a column's axis last.
    pub fn array(&self) -> Option<(Vec<i64>, DType)> {
        let (mut shape, element) = match self {
            Type::Memref(shape, own) => (shape.iter().copied().collect::<Option<_>>()?, own),
            _ => (extents(self.bounds()?), &self.grid()?.element),
        };
        shape.extend(element.length());
        Some((shape, element.dtype()?))
    }
}

pub fn extents(bounds: &[(i64, i64)]) -> Vec<i64> {
    bounds.iter().map(|(lower, upper)| upper - lower).collect()
}

pub fn contains(outer: &[(i64, i64)], inner: &[(i64, i64)]) -> bool {
    outer.len() == inner.len() && outer.iter().zip(inner).all(|(a, b)| a.0 <= b.0 && b.1 <= a.1)
}

/// As in `[0,6]x[-1,5]`.
pub fn show_bounds(bounds: &[(i64, i64)]) -> String {
    Vec::from_iter(bounds.iter().map(|(lower, upper)| format!("[{lower},{upper}]"))).join("x")
}

/// As in `<[0, -1], [6, 5]>`.
pub fn show_corners(bounds: &[(i64, i64)]) -> String {
    let (lower, upper): (Vec<_>, Vec<_>) = bounds.iter().copied().unzip();
    format!("<{lower:?}, {upper:?}>")
}

pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let axes = self.bounds.as_ref().map_or(vec!["?"; self.rank].join("x"), |b| show_bounds(b));
        write!(f, "{axes}x{}", self.element)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Type::Scalar(DType::Bool) => f.write_str("i1"),
            Type::Scalar(dtype) => write!(f, "{dtype}"),
            Type::Index => f.write_str("index"),
            Type::Field(grid) => write!(f, "!stencil.field<{grid}>"),
            Type::Temp(grid) => write!(f, "!stencil.temp<{grid}>"),
            Type::Result(element) => write!(f, "!stencil.result<{element}>"),
            Type::Memref(shape, element) => {
                let axis =
                    |extent: &Option<i64>| extent.map_or("?x".to_owned(), |n| format!("{n}x"));
                write!(f, "memref<{}{element}>", shape.iter().map(axis).collect::<String>())
            }
            Type::Tensor(length, element) => write!(f, "tensor<{length}x{element}>"),
            Type::Function(inputs, results) => {
                write!(f, "({}) -> ({})", list(inputs), list(results))
            }
            Type::Other(text) => f.write_str(text),
        }
    }
}

impl Attribute {
    /// A number without its type.
    fn literal(&self) -> String {
        match self {
            Attribute::Integer(value, Type::Scalar(DType::Bool)) => (*value != 0).to_string(),
            Attribute::Integer(value, _) => value.to_string(),
            Attribute::Float(value, own) if !value.is_finite() => match own.dtype() {
                Some(DType::F64) => format!("{:#018X}", value.to_bits()),
                _ => format!("{:#010X}", (*value as f32).to_bits()),
            },
            // MLIR needs a point in every float.
            Attribute::Float(value, _) => match format!("{value:e}") {
                text if text.contains('.') => text,
                text => text.replace('e', ".0e"),
            },
            other => other.to_string(),
        }
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Attribute::Unit => f.write_str("unit"),
            Attribute::Integer(_, Type::Scalar(DType::Bool)) => f.write_str(&self.literal()),
            Attribute::Integer(_, own) | Attribute::Float(_, own) => {
                write!(f, "{} : {own}", self.literal())
            }
            Attribute::Splat(value, own) => write!(f, "dense<{}> : {own}", value.literal()),
            Attribute::Text(text) => write!(f, "\"{text}\""),
            Attribute::Symbol(name) => write!(f, "@{name}"),
            Attribute::Type(own) => write!(f, "{own}"),
            Attribute::List(items) => write!(f, "[{}]", list(items)),
            Attribute::Array(own, values) if values.is_empty() => write!(f, "array<{own}>"),
            Attribute::Array(own, values) => write!(f, "array<{own}: {}>", list(values)),
            Attribute::Index(values) => write!(f, "#stencil.index<{values:?}>"),
            Attribute::Bounds(bounds) => write!(f, "#stencil.bounds{}", show_corners(bounds)),
            Attribute::Other(text) => f.write_str(text),
        }
    }
}
