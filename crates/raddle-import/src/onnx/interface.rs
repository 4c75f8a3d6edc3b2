//! What a model declares of its inputs and outputs, before any dimension is bound.

use super::proto;

#[derive(Clone, Debug, PartialEq)]
pub enum Size {
    Fixed(i64),
    Named(String),
    /// It has no name in the model. That of an input is bound by this one.
    Unnamed(String),
}

impl Size {
    pub fn name(&self) -> Option<&String> {
        match self {
            Size::Fixed(_) => None,
            Size::Named(name) | Size::Unnamed(name) => Some(name),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Declared {
    pub name: String,
    /// ONNX's number for the type of its elements.
    pub element_type: i32,
    pub shape: Option<Vec<Size>>,
    /// Whether an initializer gives it a value.
    pub has_default: bool,
}

/// `None` if even the rank is unknown.
pub(super) fn declared_shape(value: &proto::ValueInfo) -> Option<Vec<Size>> {
    let size = |(axis, dimension): (usize, &proto::Dimension)| match dimension.dim_value {
        Some(size) if size >= 0 => Size::Fixed(size),
        // Some exporters write -1 or `?` for a size of which nothing is known.
        _ if matches!(dimension.dim_param.as_str(), "" | "?") => {
            Size::Unnamed(format!("{}.{axis}", value.name))
        }
        _ => Size::Named(dimension.dim_param.clone()),
    };
    Some(value.tensor_type()?.shape.as_ref()?.dim.iter().enumerate().map(size).collect())
}

/// The inputs, and the outputs.
pub(super) fn interface(graph: &proto::Graph) -> [Vec<Declared>; 2] {
    let defaults = rustc_hash::FxHashSet::from_iter(graph.initializer.iter().map(|own| &own.name));
    let declared = |value: &proto::ValueInfo| Declared {
        name: value.name.clone(),
        element_type: value.tensor_type().map_or(0, |kind| kind.elem_type),
        shape: declared_shape(value),
        has_default: defaults.contains(&value.name),
    };
    [&graph.input, &graph.output].map(|values| values.iter().map(declared).collect())
}
