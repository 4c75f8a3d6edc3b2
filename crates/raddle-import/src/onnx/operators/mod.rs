//! The operators: a table, and conversions that read a node and call `raddle-ops`.

mod elementwise;
mod images;
mod indexing;
mod operator;
mod products;
mod reductions;
mod sequences;
mod shapes;
mod table;

use indexmap::IndexMap;
use raddle_ops::{Error, Result, Value};

use super::node::Node;
use super::proto;
use operator::Operator;

/// It has no conversion: the nodes of one of its branches take its place.
pub const IF: &str = "If";

fn find(op_type: &str) -> Option<&'static Operator> {
    table::OPERATORS.iter().find(|operator| operator.name == op_type)
}

/// The rows of the manual's table, in Markdown.
pub fn operator_table() -> String {
    table::OPERATORS.iter().map(Operator::row).collect()
}

/// Refuses a model with unsupported operators, listing all of them.
pub fn check_all_supported(nodes: &[proto::Node]) -> Result<()> {
    let mut users = IndexMap::<String, Vec<String>>::new();
    for node in nodes {
        let name = match proto::is_standard_domain(&node.domain) {
            true if node.op_type == IF || find(&node.op_type).is_some() => continue,
            true => node.op_type.clone(),
            false => format!("{}.{}", node.domain, node.op_type),
        };
        users.entry(name).or_default().push(node.label().to_owned());
    }
    if users.is_empty() { Ok(()) } else { Err(Error::UnsupportedOperators(Vec::from_iter(users))) }
}

/// The node's outputs, in order.
pub fn convert(node: &mut Node) -> Result<Vec<Value>> {
    find(&node.proto.op_type).expect("operators are checked when the model is opened").convert(node)
}
