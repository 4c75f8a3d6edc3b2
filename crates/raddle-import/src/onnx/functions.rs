//! Replaces each call of a function of the model's own by that function's nodes.

use raddle_ops::{Result, ensure};
use rustc_hash::FxHashMap;

use super::proto::{Attribute, Function, Graph, Node};

/// Calls and subgraphs inside each other.
const MAX_DEPTH: usize = 64;
/// Functions that call others twice could double the graph at each level.
pub const MAX_NODES: usize = 1 << 19;

pub fn inline(graph: &mut Graph, functions: &[Function]) -> Result<()> {
    let key = |each: &Function| (each.domain.clone(), each.name.clone(), each.overload.clone());
    let functions = functions.iter().map(|each| (key(each), each)).collect();
    Inliner { functions, nodes: 0 }.graph(graph, 0)
}

struct Inliner<'a> {
    functions: FxHashMap<(String, String, String), &'a Function>,
    /// All that were met, calls included.
    nodes: usize,
}

impl Inliner<'_> {
    fn graph(&mut self, graph: &mut Graph, depth: usize) -> Result<()> {
        let nodes = std::mem::take(&mut graph.node);
        nodes.into_iter().try_for_each(|node| self.add(node, &mut graph.node, depth))
    }

    fn add(&mut self, mut node: Node, nodes: &mut Vec<Node>, depth: usize) -> Result<()> {
        self.nodes += 1;
        ensure!(
            depth <= MAX_DEPTH,
            Limit,
            "functions and subgraphs nest more than {MAX_DEPTH} deep; does `{}` call itself?",
            node.op_type
        );
        ensure!(self.nodes <= MAX_NODES, Limit, "the model has more than {MAX_NODES} nodes");
        let key = (node.domain.clone(), node.op_type.clone(), node.overload.clone());
        let Some(&function) = self.functions.get(&key) else {
            for inner in node.attribute.iter_mut().filter_map(|each| each.graph.as_mut()) {
                self.graph(inner, depth + 1)?;
            }
            nodes.push(node);
            return Ok(());
        };
        ensure!(
            node.input.len() <= function.input.len() && node.output.len() <= function.output.len(),
            "node `{}` has more inputs or outputs than the function `{}`",
            node.label(),
            function.name
        );
        let call =
            Call { prefix: format!("{:.64}.{}/", node.label(), self.nodes), node: &node, function };
        for inner in &function.node {
            self.add(call.instance(inner), nodes, depth + 1)?;
        }
        // A copy costs nothing, and suits an output that is an input or is listed twice.
        for (own, inner) in
            node.output.iter().zip(&function.output).filter(|each| !each.0.is_empty())
        {
            let (input, output) = (vec![call.name(inner)], vec![own.clone()]);
            nodes.push(Node { op_type: "Identity".into(), input, output, ..Node::default() });
        }
        Ok(())
    }
}

struct Call<'a> {
    node: &'a Node,
    function: &'a Function,
    /// Sets the function's names apart from all others.
    prefix: String,
}

impl Call<'_> {
    fn name(&self, inner: &str) -> String {
        match self.function.input.iter().position(|each| each == inner) {
            _ if inner.is_empty() => String::new(),
            Some(position) => self.node.input.get(position).cloned().unwrap_or_default(),
            None => format!("{}{inner}", self.prefix),
        }
    }

    fn instance(&self, inner: &Node) -> Node {
        let names = |all: &[String]| all.iter().map(|each| self.name(each)).collect();
        Node {
            name: format!("{}{}", self.prefix, inner.label()),
            input: names(&inner.input),
            output: names(&inner.output),
            attribute: inner.attribute.iter().filter_map(|each| self.attribute(each)).collect(),
            op_type: inner.op_type.clone(),
            domain: inner.domain.clone(),
            overload: inner.overload.clone(),
        }
    }

    /// `None` if it refers to one that has no value.
    fn attribute(&self, inner: &Attribute) -> Option<Attribute> {
        if !inner.reference.is_empty() {
            let mut given = self.node.attribute.iter().chain(&self.function.defaults);
            let found = given.find(|each| each.name == inner.reference)?;
            return Some(Attribute { name: inner.name.clone(), ..found.clone() });
        }
        let mut own = inner.clone();
        if let Some(graph) = &mut own.graph {
            graph.node = graph.node.iter().map(|each| self.instance(each)).collect();
            let ends = graph.input.iter_mut().chain(&mut graph.output).map(|each| &mut each.name);
            for name in ends.chain(graph.initializer.iter_mut().map(|each| &mut each.name)) {
                *name = self.name(name);
            }
        }
        Some(own)
    }
}
