//! Graphs of PyTorch's core ATen operators, as the back end of `torch.compile` describes them.
//!
//! PyTorch has already checked each call, and worked out the type and the shape of its results. A
//! call that would give any other is refused.

mod call;
mod indexing;
mod layers;
mod pointwise;
mod reductions;
mod scope;
mod shapes;

use raddle_ir::{Bindings, DType, Graph, TensorId};
use raddle_ops::{Error, Result, Value, error};

use self::call::Call;
use self::scope::Scope;
use crate::growth::{GROWTH_STEP, MAX_GROWTH, leaves_room};

#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    None,
    Int(i64),
    Float(f64),
    Text(String),
    List(Vec<Argument>),
    /// An input, or the results of a node.
    Tensor(String),
    /// A size that each run chooses.
    Symbol(String),
    /// `+`, `*`, `//`, `max` or `min` of sizes.
    Formula(String, Vec<Argument>),
}

#[derive(Clone, Debug)]
pub struct TensorType {
    pub dtype: DType,
    pub shape: Vec<Argument>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    /// Without its namespace and overload.
    pub operator: String,
    /// All of the schema's, in its order and by its names.
    pub arguments: Vec<(String, Argument)>,
    /// `None` for one that is not used.
    pub results: Vec<Option<TensorType>>,
}

#[derive(Clone, Debug)]
pub struct Program {
    /// Each with its value in the first run. Each is an axis of some input.
    pub symbols: Vec<(String, i64)>,
    /// One whose value is given when compiling is a constant.
    pub inputs: Vec<(String, TensorType)>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<String>,
}

/// A node that cannot be lowered.
pub struct Refusal {
    pub node: String,
    pub cause: Error,
    /// The symbols whose being fixed may mend that.
    pub symbols: Vec<String>,
}

/// Each node's name, and its stages.
type Nodes = Vec<(String, Vec<TensorId>)>;

impl Program {
    pub fn refusals(&self, is_for_gpu: bool) -> Result<Vec<Refusal>> {
        Ok(self.convert(&Bindings { is_for_gpu, ..Bindings::default() })?.refusals)
    }

    pub fn import(&self, bindings: &Bindings) -> Result<(Graph, Nodes)> {
        let mut scope = self.convert(bindings)?;
        if let Some(Refusal { node, cause, .. }) = scope.refusals.first() {
            return Err(error!(Unsupported, "node `{node}`: {cause}"));
        }
        for name in &self.outputs {
            let id = scope.result(name, 0)?.id;
            scope.builder.graph.add_output(name, id);
        }
        Ok((scope.builder.graph, scope.nodes))
    }

    fn convert(&self, bindings: &Bindings) -> Result<Scope> {
        let mut growth = MAX_GROWTH;
        loop {
            let outcome = Scope::of(self, bindings, growth);
            let is_too_large = outcome.as_ref().map_or_else(Error::is_limit, |scope| {
                !leaves_room(&scope.builder.graph)
                    || scope.refusals.iter().any(|own| own.cause.is_limit())
            });
            if !is_too_large || growth <= GROWTH_STEP || self.symbols.is_empty() {
                return outcome;
            }
            growth /= GROWTH_STEP;
        }
    }
}

/// Each family's function gives `None` for an operator that is not its own.
fn lower(call: &mut Call) -> Result<Vec<Value>> {
    let families =
        [pointwise::lower, shapes::lower, indexing::lower, reductions::lower, layers::lower];
    let results = families.iter().find_map(|lower| lower(call).transpose());
    results.unwrap_or_else(|| Err(error!(Unsupported, "raddle has no such operator")))
}
