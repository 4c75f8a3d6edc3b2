//! Reads a graph file. A node that fails is skipped, and so is whatever reads it.

use raddle_ir::{DType, Flag, Graph, TensorId, message};
use raddle_schedule::did_you_mean;
use rustc_hash::FxHashMap;

use super::attributes;
use super::operators::{NAMES, dtype_name};
use super::yaml::{Node, Read};
use raddle_lang::diagnostic::{Diagnostics, quoted};

struct Reader<'a> {
    graph: Graph,
    /// With `None` for what failed.
    by_uid: FxHashMap<&'a str, Option<TensorId>>,
}

pub fn build(document: &Node, errors: &mut Diagnostics) -> Option<Graph> {
    let help = message!(
        "an XTC graph has `inputs`, `outputs` and `nodes`; a descriptor goes after `{}`",
        Flag::Bare("schedule")
    );
    let sections = ["inputs", "nodes", "outputs"].map(|key| document.field(key)?.list());
    let sections: Read<Vec<_>> = sections.into_iter().collect();
    let sections = errors.keep(sections.map_err(|error| error.help(help)))?;
    let name = errors.keep(optional_name(document))?.unwrap_or("graph");
    let mut reader = Reader { graph: Graph::new(name), by_uid: FxHashMap::default() };
    for (position, input) in sections[0].iter().enumerate() {
        let id = errors.keep(reader.input(position, input));
        errors.keep(reader.declare(input, id));
    }
    for node in sections[1] {
        let id = errors.keep(reader.node(node)).flatten();
        errors.keep(reader.declare(node, id));
    }
    for (position, output) in sections[2].iter().enumerate() {
        if let Some(Some(id)) = errors.keep(output.field("uid").and_then(|uid| reader.find(uid))) {
            reader.graph.add_output(&format!("out{position}"), id);
        }
    }
    if let ([], Ok(outputs)) = (sections[2], document.field("outputs")) {
        errors.push(outputs.error("the graph has no outputs"));
    }
    Some(reader.graph)
}

fn optional_name(entry: &Node) -> Read<Option<&str>> {
    entry.get("name")?.map(Node::text).transpose()
}

impl<'a> Reader<'a> {
    fn declare(&mut self, entry: &'a Node, id: Option<TensorId>) -> Read<()> {
        let uid = entry.field("uid")?;
        match self.by_uid.insert(uid.text()?, id) {
            Some(_) => Err(uid.error(format!("the uid {} is used twice", quoted(uid.text()?)))),
            None => Ok(()),
        }
    }

    fn find(&self, uid: &Node) -> Read<Option<TensorId>> {
        let text = uid.text()?;
        self.by_uid.get(text).copied().ok_or_else(|| {
            uid.error(format!("no input or earlier node has the uid {}", quoted(text)))
                .help("a node must come after the nodes that it reads")
        })
    }

    fn input(&mut self, position: usize, entry: &Node) -> Read<TensorId> {
        let kind = entry.field("expr")?.field("type")?;
        let (shape, element) = (kind.field("shape")?.integers(1)?, kind.field("dtype")?);
        let (text, names) = (element.text()?, DType::ALL.map(dtype_name));
        let Some(found) = names.iter().position(|name| name.eq_ignore_ascii_case(text)) else {
            let error = element.error(format!("unknown type {}", quoted(text)));
            return Err(error.help(did_you_mean(text, names.iter().map(String::as_str))));
        };
        let shape = shape.into_iter().map(Into::into).collect();
        let added = self.graph.add_input(&format!("arg{position}"), DType::ALL[found], shape);
        added.map_err(|error| kind.error(error.to_string()))
    }

    fn node(&mut self, entry: &Node) -> Read<Option<TensorId>> {
        let label = optional_name(entry)?.map_or_else(|| entry.field("uid")?.text(), Ok)?;
        let (op, args) = (entry.field("expr")?.field("op")?, entry.field("expr")?.field("args")?);
        op.allow_only(&["name", "attrs"])?;
        let at = op.field("name")?;
        let name = at.text()?.to_lowercase();
        if !NAMES.contains(&name.as_str()) {
            let (label, operator) = (quoted(label), quoted(&name));
            let error = at.error(format!("node {label} has the unknown operator {operator}"));
            return Err(error.help(did_you_mean(&name, NAMES)));
        }
        let count = if matches!(name.as_str(), "matmul" | "conv2d") { 2 } else { 1 };
        if args.list()?.len() != count {
            return Err(args.expected(&format!("a list of {count} for `{name}`")));
        }
        let arguments: Read<Vec<_>> = args.list()?.iter().map(|uid| self.find(uid)).collect();
        let Some(arguments) = arguments?.into_iter().collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let operator = attributes::operator(&name, op, &self.graph[arguments[0]])?;
        let refuse = |cause| at.error(format!("node {}: {cause}", quoted(label)));
        let (axes, stage) = operator.define(&self.graph, &arguments).map_err(refuse)?;
        let added = self.graph.add_stage(label, axes, stage);
        added.map(Some).map_err(|error| refuse(error.to_string()))
    }
}
