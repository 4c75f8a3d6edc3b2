//! The operators: a table, and conversions that read a node and call `raddle-ops`.

mod classical;
mod decoders;
mod elementwise;
mod images;
mod indexing;
pub mod lists;
mod microsoft;
mod operator;
mod products;
mod quantized;
mod random;
mod reductions;
mod sequences;
mod shapes;
mod table;

use indexmap::IndexMap;
use raddle_ops::{Error, Result, Value};

use super::node::Node;
use super::{control, proto};
use operator::Operator;

fn full_name(node: &proto::Node) -> String {
    match proto::is_standard_domain(&node.domain) {
        true => node.op_type.clone(),
        false => format!("{}.{}", node.domain, node.op_type),
    }
}

fn find(name: &str) -> Option<&'static Operator> {
    table::OPERATORS.iter().find(|operator| operator.name == name)
}

/// The rows of the manual's table, in Markdown.
pub fn operator_table() -> String {
    table::OPERATORS.iter().map(Operator::row).collect()
}

/// Refuses a model with unsupported operators, listing all of them, and those of its subgraphs.
pub fn check_all_supported(graph: &proto::Graph) -> Result<()> {
    let mut users = IndexMap::<String, Vec<String>>::new();
    let mut graphs = vec![graph];
    while let Some(graph) = graphs.pop() {
        for node in &graph.node {
            graphs.extend(node.attribute.iter().filter_map(|each| each.graph.as_deref()));
            let name = full_name(node);
            let is_special =
                control::OPERATORS.contains(&&*name) || lists::OPERATORS.contains(&&*name);
            if !is_special && find(&name).is_none() {
                users.entry(name).or_default().push(node.label().to_owned());
            }
        }
    }
    if users.is_empty() { Ok(()) } else { Err(Error::UnsupportedOperators(Vec::from_iter(users))) }
}

/// The node's outputs, in order.
pub fn convert(node: &mut Node) -> Result<Vec<Value>> {
    let name = full_name(node.proto);
    find(&name)
        .ok_or_else(|| Error::UnsupportedOperators(vec![(name, vec![node.proto.label().into()])]))?
        .convert(node)
}
