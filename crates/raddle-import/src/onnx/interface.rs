//! What a model declares of its inputs and outputs, before any dimension is bound.

use rustc_hash::{FxHashMap, FxHashSet};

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
    /// The type and the shape are then those of each element, and element 0 of `x` is called `x.0`.
    pub is_sequence: bool,
    pub is_optional: bool,
    pub classes: Option<Classes>,
}

/// What a classifier's output stands for.
#[derive(Clone, Debug)]
pub enum Classes {
    /// Each element is the position of one of these.
    Labels(Vec<String>),
    /// Each row is a map from these.
    NamedColumns(Vec<String>),
    NumberedColumns(Vec<i64>),
}

#[derive(Clone, Debug)]
pub struct Interface {
    pub inputs: Vec<Declared>,
    pub outputs: Vec<Declared>,
    /// The producer's name, the graph's, the domain, the model's description and the graph's.
    pub texts: [String; 5],
    pub version: Option<i64>,
    pub properties: Vec<(String, String)>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn classes(producers: &FxHashMap<&String, &proto::Node>, name: &String) -> Option<Classes> {
    let copies =
        |name: &&String| producers.get(name).filter(|own| own.op_type == "Identity")?.input.first();
    let name = std::iter::successors(Some(name), copies).take(producers.len() + 1).last()?;
    let node = producers.get(name).filter(|own| own.domain == "ai.onnx.ml")?;
    let attribute = |name: &str| node.attribute.iter().find(|own| own.name == name);
    let names = attribute("classlabels_strings").filter(|own| !own.texts.is_empty());
    let names = names.map(|own| own.texts.iter().map(|name| text(name)).collect());
    match (&*node.op_type, names) {
        ("ZipMap", Some(names)) => Some(Classes::NamedColumns(names)),
        ("ZipMap", None) => {
            Some(Classes::NumberedColumns(attribute("classlabels_int64s")?.ints.clone()))
        }
        (_, names) => names.map(Classes::Labels),
    }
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

pub(super) fn interface(model: &proto::Model, graph: &proto::Graph) -> Interface {
    let defaults = FxHashSet::from_iter(graph.initializer.iter().map(|own| &own.name));
    let producers =
        graph.node.iter().filter_map(|node| Some((node.output.first()?, node))).collect();
    let declared = |value: &proto::ValueInfo| Declared {
        name: value.name.clone(),
        element_type: value.tensor_type().map_or(0, |kind| kind.elem_type),
        shape: declared_shape(value),
        has_default: defaults.contains(&value.name),
        is_sequence: value.is_sequence(),
        is_optional: value.is_optional(),
        classes: classes(&producers, &value.name),
    };
    let [inputs, outputs] =
        [&graph.input, &graph.output].map(|values| values.iter().map(declared).collect());
    let texts = [
        &model.producer_name,
        graph.name.as_bytes(),
        &model.domain,
        &model.doc_string,
        &graph.doc_string,
    ];
    let properties =
        model.metadata_props.iter().map(|own| (text(&own.key), text(&own.value))).collect();
    Interface { inputs, outputs, texts: texts.map(text), version: model.model_version, properties }
}
