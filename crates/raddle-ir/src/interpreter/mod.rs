//! The reference interpreter: what a graph means.
//!
//! It evaluates the unscheduled graph, and uses neither the index simplifier nor anything from
//! lowering. It gives either the plain value of each element, or a [`Bound`] that holds all the
//! values that the numerics contract allows. In the plain value each operation is rounded to its
//! type, but a reduction runs in `f64` and is rounded once.

mod arithmetic;
mod bounds;
mod domain;
mod recurrence;
mod row;
mod sampling;
mod stage;
mod time_loop;

use std::marker::PhantomData;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Array, BinaryOp, DType, Definition, Graph, Tensor, TensorId, UnaryOp};
use arithmetic::Lane;
pub use bounds::Bound;
use row::Storage;
pub use sampling::sample;
use stage::Evaluator;

/// By stage, what its algorithm may add to the error of its sum.
pub type Slack = FxHashMap<TensorId, Allowance>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allowance {
    /// So many roundings of each term.
    Roundings(f64),
    /// This share of the product of both factors' Euclidean norms and the root of the number of terms.
    Norms(f64),
    /// The same, without that root.
    NormsAlone(f64),
    /// The roundings that the sums in its expression meet in another order.
    Regrouped,
}

/// What expressions are evaluated in. `dtype` is always the operands' type.
trait Number: Copy + Send + Sync {
    /// How many lanes it takes to hold one.
    const ENDS: usize;

    fn between(low: Lane, high: Lane) -> Self;
    fn ends(self) -> [Lane; 2];
    fn unary(op: UnaryOp, dtype: DType, lanes: &mut [Self]);
    /// Leaves the result in `left`. Unless it `is_rounded`, a product may be fused into its reader.
    fn binary(op: BinaryOp, dtype: DType, left: &mut [Self], right: &[Self], is_rounded: bool);
    fn cast(from: DType, to: DType, lanes: &mut [Self]);
    /// A step of a reduction, which is not rounded.
    fn combine(op: BinaryOp, dtype: DType, left: &mut [Self], right: &[Self]);
    /// Allows for the roundings that each of so many terms meets, in any order.
    fn as_terms(_op: BinaryOp, _dtype: DType, _lanes: &mut [Self], _count: f64, _slack: f64) {}
    /// Allows for subnormal values becoming zero: each itself, or `earlier` ones that it is the sum of.
    fn may_flush(_dtype: DType, _lanes: &mut [Self], _earlier: f64) {}

    fn exact(lane: Lane) -> Self {
        Self::between(lane, lane)
    }

    fn certain(self) -> Option<Lane> {
        let [low, high] = self.ends();
        (low == high).then_some(low)
    }

    fn anything(dtype: DType) -> Self {
        let [low, high] = Bound::anything(dtype).ends();
        Self::between(low, high)
    }

    fn either(self, other: Self, dtype: DType) -> Self {
        let [low, high] = Bound::around(dtype, [self.ends(), other.ends()].as_flattened()).ends();
        Self::between(low, high)
    }
}

/// The elements of a tensor.
#[derive(Clone, Debug)]
pub enum Held {
    Exact(Array),
    /// The two ends of each one's bound, along a further axis.
    Bounded(Array),
}

impl Held {
    fn of<N: Number>(dtype: DType, shape: Vec<usize>, bytes: Vec<u8>) -> Held {
        match N::ENDS {
            1 => Held::Exact(Array::from_bytes(dtype, shape, bytes)),
            ends => Held::Bounded(Array::from_bytes(dtype, [shape, vec![ends]].concat(), bytes)),
        }
    }

    /// At a row-major position.
    pub fn get(&self, position: usize) -> Bound {
        match self {
            Held::Exact(array) => Bound::exact(array.get(position).into()),
            Held::Bounded(ends) => {
                Bound::between(ends.get(2 * position).into(), ends.get(2 * position + 1).into())
            }
        }
    }

    pub fn array(&self) -> &Array {
        let (Held::Exact(array) | Held::Bounded(array)) = self;
        array
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the program takes {expected} inputs, but {given} were given")]
    InputCount { expected: usize, given: usize },
    #[error("input `{0}` has no value")]
    MissingInput(String),
    #[error("`{tensor}` must be {expected}, but its value is {given}")]
    WrongType { tensor: String, expected: String, given: String },
    #[error(
        "`{reader}` reads `{tensor}` at index {index} of dimension {dimension}, which must be \
         within {}..{extent}", if *wraps { -extent } else { 0 }
    )]
    IndexOutOfRange {
        reader: String,
        tensor: String,
        dimension: usize,
        index: i64,
        extent: i64,
        wraps: bool,
    },
    #[error("`{reader}` takes index {value} from data, which must be within 0..{}", most + 1)]
    BoundOutOfRange { reader: String, value: i64, most: i64 },
    #[error("`{tensor}` needs {bytes} bytes, which do not fit in memory")]
    OutOfMemory { tensor: String, bytes: usize },
    #[error("cannot read the data of `{tensor}`: {cause}")]
    Unreadable { tensor: String, cause: std::io::Error },
}

/// The graph's outputs, given its inputs in order.
pub fn run(graph: &Graph, inputs: &[Array]) -> Result<Vec<Array>, Error> {
    if inputs.len() != graph.inputs().len() {
        return Err(Error::InputCount { expected: graph.inputs().len(), given: inputs.len() });
    }
    let given: FxHashMap<_, _> = graph.inputs().iter().copied().zip(inputs).collect();
    let outputs: Vec<_> = graph.outputs().iter().map(|output| output.tensor).collect();
    evaluate(graph, &outputs, |id| given.get(&id).copied().cloned())
}

/// The values of the `wanted` tensors. `known` is asked once for each tensor that they need, and
/// must give the inputs. What it gives is not computed.
pub fn evaluate(
    graph: &Graph,
    wanted: &[TensorId],
    mut known: impl FnMut(TensorId) -> Option<Array>,
) -> Result<Vec<Array>, Error> {
    let all = whole::<Lane>(graph, wanted, |id| known(id).map(Held::Exact), &Slack::default())?;
    Ok(all.iter().map(|held| held.array().clone()).collect())
}

/// The same, with a bound for each element. [`crate::numerics::pin_roundings`] says of the graph's
/// products which ones have no choice.
pub fn bound(
    graph: &Graph,
    wanted: &[TensorId],
    mut known: impl FnMut(TensorId) -> Option<Array>,
    slack: &Slack,
) -> Result<Vec<Held>, Error> {
    whole::<Bound>(graph, wanted, |id| known(id).map(Held::Exact), slack)
}

fn whole<N: Number>(
    graph: &Graph,
    wanted: &[TensorId],
    known: impl FnMut(TensorId) -> Option<Held>,
    slack: &Slack,
) -> Result<Vec<Held>, Error> {
    let (mut values, unknown) = survey::<N>(graph, wanted, known)?;
    let mut last_reader = FxHashMap::default();
    for &id in &unknown {
        last_reader.extend(needs(graph, id).into_iter().map(|source| (source, id)));
    }
    for id in wanted {
        last_reader.remove(id);
    }
    for &id in &unknown {
        match graph.loop_of(id).filter(|_| graph.is_last(id)) {
            Some(_) if values.held.contains_key(&id) => {}
            Some(owner) => values.held.extend(time_loop::run(graph, owner, values.clone(), slack)?),
            None => _ = values.held.insert(id, compute(graph, id, &values, slack)?),
        }
        for source in needs(graph, id) {
            if last_reader.get(&source) == Some(&id) {
                values.held.remove(&source);
            }
        }
    }
    Ok(wanted.iter().map(|id| values.held[id].clone()).collect())
}

#[derive(Clone)]
struct Values<N> {
    held: FxHashMap<TensorId, Held>,
    read_as: PhantomData<N>,
}

impl<N: Number> Storage for Values<N> {
    type Number = N;

    fn read(&self, id: TensorId, at: impl Iterator<Item = usize>) -> Result<Vec<N>, Error> {
        Ok(match &self.held[&id] {
            Held::Exact(array) => arithmetic::gather(array, at),
            Held::Bounded(ends) => {
                let ends: Vec<Lane> = arithmetic::gather(ends, at.flat_map(|n| [2 * n, 2 * n + 1]));
                ends.as_chunks().0.iter().map(|&[low, high]| N::between(low, high)).collect()
            }
        })
    }
}

/// What must be at hand to compute `id`. The stages inside a time loop are its own affair.
fn needs(graph: &Graph, id: TensorId) -> Vec<TensorId> {
    match graph.loop_of(id) {
        Some(owner) => owner.sources(graph),
        None => graph[id].sources(),
    }
}

/// The known tensors that `roots` need, and the unknown ones, each after its sources.
fn survey<N>(
    graph: &Graph,
    roots: &[TensorId],
    mut known: impl FnMut(TensorId) -> Option<Held>,
) -> Result<(Values<N>, Vec<TensorId>), Error> {
    let (mut held, mut unknown) = (FxHashMap::default(), Vec::new());
    let mut visited = FxHashSet::default();
    let mut stack: Vec<_> = roots.iter().rev().map(|&id| (id, false)).collect();
    while let Some((id, sources_done)) = stack.pop() {
        if sources_done {
            unknown.push(id);
        } else if !visited.insert(id) {
            continue;
        } else if let Some(given) = known(id) {
            if let Held::Exact(array) = &given {
                check_type(&graph[id], array)?;
            }
            held.insert(id, given);
        } else {
            stack.push((id, true));
            stack.extend(needs(graph, id).into_iter().rev().map(|source| (source, false)));
        }
    }
    Ok((Values { held, read_as: PhantomData }, unknown))
}

fn shape_of(tensor: &Tensor) -> Vec<usize> {
    tensor.axes.iter().map(|axis| axis.size() as usize).collect()
}

fn check_type(tensor: &Tensor, array: &Array) -> Result<(), Error> {
    let shape = shape_of(tensor);
    if array.dtype() == tensor.dtype && array.shape() == shape {
        return Ok(());
    }
    Err(Error::WrongType {
        tensor: tensor.label.clone(),
        expected: format!("{}{shape:?}", tensor.dtype),
        given: format!("{}{:?}", array.dtype(), array.shape()),
    })
}

/// A whole tensor, whose sources are all in `values`.
fn compute<N: Number>(
    graph: &Graph,
    id: TensorId,
    values: &Values<N>,
    slack: &Slack,
) -> Result<Held, Error> {
    let tensor = &graph[id];
    let label = || tensor.label.clone();
    match &tensor.definition {
        Definition::Input | Definition::Looped { .. } => return Err(Error::MissingInput(label())),
        Definition::Constant(data) => {
            let unreadable = |cause| Error::Unreadable { tensor: label(), cause };
            return data.load().map(Held::Exact).map_err(unreadable);
        }
        Definition::Stage(_) => {}
    }
    let size = N::ENDS * tensor.dtype.bytes();
    let length = tensor.elements() as usize * size;
    let mut bytes = Vec::new();
    if bytes.try_reserve_exact(length).is_err() {
        return Err(Error::OutOfMemory { tensor: label(), bytes: length });
    }
    bytes.resize(length, 0);
    let store = |numbers: Vec<N>, part: &mut [u8]| {
        let lanes = numbers.into_iter().flat_map(|each| each.ends().into_iter().take(N::ENDS));
        arithmetic::store(tensor.dtype, lanes, part);
    };
    if tensor.recurrence().is_some() {
        store(recurrence::run(graph, tensor, values)?, &mut bytes);
    } else {
        let evaluator = Evaluator::new(graph, id, slack, false);
        let batch = evaluator.batch();
        let fill = |(n, part): (usize, &mut [u8])| {
            evaluator.elements(values, n * batch, part.len() / size).map(|all| store(all, part))
        };
        let parts = bytes.par_chunks_mut(batch * size).enumerate();
        parts.find_map_first(|part| fill(part).err()).map_or(Ok(()), Err)?;
    }
    Ok(Held::of::<N>(tensor.dtype, shape_of(tensor), bytes))
}
