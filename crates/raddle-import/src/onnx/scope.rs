//! Converts the nodes of a graph, and of its subgraphs.

use raddle_ir::{DType, GraphError, Size, TensorId};
use raddle_ops::{Builder, Error, Value, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::control::{self, Control};
use super::error::{Place, Problems, within};
use super::functions::MAX_NODES;
use super::node::Node;
use super::operators::{self, lists};
use super::storage::{self, Storage};
use super::{order, proto};

/// The most failed nodes of one graph that are reported.
const MAX_FAILURES: usize = 20;

pub type Result<T> = std::result::Result<T, Problems>;

/// What a name stands for.
#[derive(Clone)]
pub enum Item {
    Tensor(TensorId),
    Sequence(Vec<TensorId>),
    /// An empty optional.
    Nothing,
}

impl Item {
    pub fn ids(&self) -> &[TensorId] {
        match self {
            Item::Tensor(id) => std::slice::from_ref(id),
            Item::Sequence(all) => all,
            Item::Nothing => &[],
        }
    }
}

/// The tensors that nodes may read, by their names in the model.
pub struct Scope<'a> {
    pub builder: Builder,
    pub storage: &'a mut Storage,
    pub opset: i64,
    pub initializers: FxHashMap<&'a str, &'a proto::Tensor>,
    pub defined: FxHashMap<&'a str, Item>,
    /// The name of each node that is computed at run time, and its stages.
    pub nodes: Vec<(String, Vec<TensorId>)>,
    /// How often a node has been converted.
    pub converted: usize,
    /// The sizes with no declared range that the first failed node had to do with.
    pub suspects: Option<Vec<Size>>,
}

impl<'a> Scope<'a> {
    pub fn resolve(&mut self, name: &'a str) -> Result<Item> {
        if let Some(item) = self.defined.get(name) {
            return Ok(item.clone());
        }
        let tensor = self.initializers.get(name).ok_or_else(|| {
            error!("`{name}` is not an input, an initializer or the output of any node")
        })?;
        let value = self.storage.add_constant(self.builder.named(name), tensor);
        let id = value.map_err(|error| within(Place::Initializer(name.to_owned()), error))?.id;
        self.defined.insert(name, Item::Tensor(id));
        Ok(Item::Tensor(id))
    }

    pub fn values(&self, items: &[Item]) -> Result<Vec<Value>> {
        let value = |item: &Item| match item {
            Item::Tensor(id) => Ok(self.builder.value(*id)),
            _ => {
                Err(error!(Unsupported, "a sequence or an empty optional is not supported here")
                    .into())
            }
        };
        items.iter().map(value).collect()
    }

    /// What `work` gives, if it is wanted and succeeds. Otherwise it leaves nothing behind.
    pub fn attempt<T>(
        &mut self,
        is_wanted: bool,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Option<T> {
        is_wanted.then_some(())?;
        let suspects = self.suspects.clone();
        let result = self.whole_or_nothing(work).ok();
        self.suspects = suspects;
        result
    }

    fn whole_or_nothing<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (before, nodes) = (self.builder.checkpoint(), self.nodes.len());
        work(self).inspect_err(|_| {
            self.defined
                .retain(|_, item| item.ids().iter().all(|id| id.position() < before.tensors));
            self.builder.roll_back(before);
            self.nodes.truncate(nodes);
        })
    }

    /// Converts a node, and again with each assumption about sizes that it turns out to need.
    fn add_assuming(&mut self, node: &'a proto::Node, is_subtracted: bool) -> Result<()> {
        loop {
            let mut made = Vec::new();
            let outcome = self.whole_or_nothing(|scope| {
                let count = scope.builder.graph.sizes.len();
                scope
                    .add_node(node, is_subtracted)
                    .inspect_err(|_| made = scope.builder.graph.sizes[count..].to_vec())
            });
            let Err(mut problems) = outcome else { return Ok(()) };
            let inputs =
                node.reads().into_iter().filter_map(|name| self.defined.get(name.as_str()));
            let inputs = Vec::from_iter(inputs.flat_map(Item::ids).copied());
            let (b, first) = (&mut self.builder, &mut problems.0[0]);
            let is_old =
                |own: &raddle_ir::Extent| !made.iter().any(|size| own.index().uses(size.var));
            let outcome = match &first.kind {
                _ if !first.places.is_empty() => Ok(false),
                Error::MayBeEqual { extents, may_stretch, .. } if extents.iter().all(is_old) => {
                    b.unify(extents, *may_stretch)
                }
                Error::Graph(GraphError::OutOfBounds { .. }) => {
                    Ok(inputs.iter().any(|&id| b.assume_filled(&b.value(id))))
                }
                _ => Ok(false),
            };
            match outcome {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => first.kind = error,
            }
            let graph = &b.graph;
            let is_suspect = |size: &&Size| match &first.kind {
                Error::NeedsFixedSize { size: extent, .. } => extent.index().uses(size.var),
                _ => b.involves(&inputs, size),
            };
            let old = graph.sizes.iter().filter(|size| !size.is_declared).filter(is_suspect);
            self.suspects.get_or_insert_with(|| old.cloned().chain(made).collect());
            return Err(problems);
        }
    }

    /// An operator leaves it to the model whether a state that starts from nothing is `f16` or `f32`.
    pub fn add_output(
        &mut self,
        declared: &'a proto::ValueInfo,
        gives_new_rows: bool,
    ) -> Result<()> {
        let (name, item) = (&declared.name, self.resolve(&declared.name)?);
        let wanted =
            declared.tensor_type().and_then(|own| storage::dtype(own.elem_type.into()).ok());
        for (position, &id) in item.ids().iter().enumerate() {
            let b = self.builder.named(name);
            let mut value = b.value(id);
            ensure!(
                !b.formats.contains_key(&id),
                Unsupported,
                "output `{name}` has a float8, 4-bit or 2-bit type; dequantise or cast it"
            );
            if value.dtype.is_half() && wanted == Some(DType::F32) {
                value = b.cast("", &value, DType::F32)?;
            }
            let new = b.new_rows.get(&value.id).copied();
            match (&item, new.filter(|own| gives_new_rows && b.graph.inputs().contains(&own.cache)))
            {
                (Item::Tensor(_), Some(new)) => {
                    let input = b.graph[new.cache].label.clone();
                    b.graph.add_output(&format!("{name}/rows of {input}"), new.rows);
                    b.graph.add_output(&format!("{name}/positions"), new.positions);
                }
                (Item::Tensor(_), None) => b.graph.add_output(name, value.id),
                _ => b.graph.add_output(&format!("{name}.{position}"), value.id),
            }
        }
        Ok(())
    }

    /// After a refusal it goes on with the nodes that do not depend on it, to report theirs too.
    pub fn add_nodes(&mut self, nodes: &'a [proto::Node]) -> Result<()> {
        let (mut failures, mut lost) = (Vec::new(), FxHashSet::default());
        let differences = nodes.iter().filter(|node| node.op_type == "Sub");
        let differences =
            FxHashSet::from_iter(differences.map(|own| (own.input.first(), own.input.get(1))));
        for node in order::sorted(nodes)? {
            let is_subtracted = differences.contains(&(node.input.first(), node.output.first()));
            if lost.is_empty() || node.reads().iter().all(|name| !lost.contains(name)) {
                let Err(problems) = self.add_assuming(node, is_subtracted) else { continue };
                let (name, operator) = (node.label().to_owned(), node.op_type.clone());
                failures.push(within(Place::Node { name, operator }, problems).0);
            }
            lost.extend(node.output.iter().filter(|name| !name.is_empty()));
            if failures.len() == MAX_FAILURES {
                break;
            }
        }
        let problems = Vec::from_iter(failures.into_iter().flatten());
        if problems.is_empty() { Ok(()) } else { Err(Problems(problems)) }
    }

    fn add_node(&mut self, proto: &'a proto::Node, is_subtracted: bool) -> Result<()> {
        self.converted += 1;
        ensure!(
            self.converted <= MAX_NODES,
            Limit,
            "with its loops written out, the model has over {MAX_NODES} nodes"
        );
        let given = proto
            .input
            .iter()
            .map(|name| (!name.is_empty()).then(|| self.resolve(name)).transpose());
        let given = given.collect::<Result<Vec<_>>>()?;
        let is_standard = proto::is_standard_domain(&proto.domain);
        let is_among = |names: &[&str]| is_standard && names.contains(&&*proto.op_type);
        let takes_sequences =
            is_among(&control::OPERATORS) || is_among(&lists::OPERATORS) || is_among(&["Identity"]);
        let mut inputs = Vec::new();
        for item in &given {
            let value =
                item.as_ref().map(|item| self.values(std::slice::from_ref(item))).transpose();
            inputs.push(
                if takes_sequences { value.ok().flatten() } else { value? }
                    .and_then(|mut own| own.pop()),
            );
        }
        let first_new = self.builder.graph.ids().len() as u32;
        let (builder, storage, opset) =
            (self.builder.named(proto.label()), &mut *self.storage, self.opset);
        let (consulted, takes_dynamic) = (vec![false.into(); proto.attribute.len()], false);
        let mut node = Node {
            builder,
            opset,
            inputs,
            storage,
            proto,
            takes_dynamic,
            is_subtracted,
            consulted,
        };
        let results = if is_among(&control::OPERATORS) {
            let control = Control::read(&node)?;
            self.add_control(proto.label(), control, &given)?
        } else {
            let results = match given.first().and_then(Option::as_ref) {
                first if is_among(&lists::OPERATORS) => vec![lists::convert(&mut node, first)?],
                Some(all @ (Item::Sequence(_) | Item::Nothing)) => vec![all.clone()],
                _ => control::items(&operators::convert(&mut node)?),
            };
            let graph = &self.builder.graph;
            let added = (first_new..graph.ids().len() as u32).map(TensorId);
            let stages: Vec<_> = added.filter(|&id| graph[id].stage().is_some()).collect();
            self.nodes.extend((!stages.is_empty()).then(|| (proto.label().to_owned(), stages)));
            results
        };
        for (position, name) in proto.output.iter().enumerate().filter(|(_, n)| !n.is_empty()) {
            let result = results.get(position);
            let result =
                result.ok_or_else(|| error!(Unsupported, "output {position} is not supported"))?;
            let fresh = !self.initializers.contains_key(name.as_str());
            ensure!(
                fresh && self.defined.insert(name, result.clone()).is_none(),
                "its output `{name}` is also an input or an initializer"
            );
        }
        Ok(())
    }

    /// Returns its outputs. Its own names end with it, and hide equal ones until then.
    pub fn add_body(&mut self, branch: &'a proto::Graph, inputs: &[Item]) -> Result<Vec<Item>> {
        let (found, wanted) = (branch.input.len(), inputs.len());
        ensure!(found == wanted, "its subgraph has {found} inputs, and must have {wanted}");
        let mut hide =
            |name: &'a str| (name, self.defined.remove(name), self.initializers.remove(name));
        let hidden: Vec<_> = branch.own_names().map(|name| hide(name)).collect();
        self.initializers.extend(branch.initializer.iter().map(|each| (each.name.as_str(), each)));
        self.defined
            .extend(branch.input.iter().map(|each| each.name.as_str()).zip(inputs.iter().cloned()));
        let results = (self.add_nodes(&branch.node))
            .and_then(|()| branch.output.iter().map(|each| self.resolve(&each.name)).collect());
        for (name, id, tensor) in hidden.into_iter().rev() {
            self.defined.remove(name);
            self.initializers.remove(name);
            self.defined.extend(id.map(|id| (name, id)));
            self.initializers.extend(tensor.map(|tensor| (name, tensor)));
        }
        results
    }
}
