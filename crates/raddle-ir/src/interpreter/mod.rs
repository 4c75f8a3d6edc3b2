//! The reference interpreter: what a graph means.
//!
//! It evaluates the unscheduled graph, and uses neither the index simplifier nor anything from
//! lowering. Floating point is computed in `f64`, and rounded to its own type where it is stored,
//! cast, compared or otherwise made discrete.

mod arithmetic;
mod row;
mod sampling;
mod stage;
mod time_loop;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Array, Definition, Graph, Tensor, TensorId};
use arithmetic::Lane;
use row::Storage;
pub use sampling::sample;
use stage::Evaluator;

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
    known: impl FnMut(TensorId) -> Option<Array>,
) -> Result<Vec<Array>, Error> {
    let (mut arrays, unknown) = survey(graph, wanted, known)?;
    let mut last_reader = FxHashMap::default();
    for &id in &unknown {
        last_reader.extend(needs(graph, id).into_iter().map(|source| (source, id)));
    }
    for id in wanted {
        last_reader.remove(id);
    }
    for &id in &unknown {
        match graph.loop_of(id).filter(|_| graph.is_last(id)) {
            Some(_) if arrays.contains_key(&id) => {}
            Some(owner) => arrays.extend(time_loop::run(graph, owner, arrays.clone())?),
            None => _ = arrays.insert(id, compute(graph, id, &arrays)?),
        }
        for source in needs(graph, id) {
            if last_reader.get(&source) == Some(&id) {
                arrays.remove(&source);
            }
        }
    }
    Ok(wanted.iter().map(|id| arrays[id].clone()).collect())
}

type Arrays = FxHashMap<TensorId, Array>;

impl Storage for Arrays {
    fn read(&self, id: TensorId, at: impl Iterator<Item = usize>) -> Result<Vec<Lane>, Error> {
        Ok(arithmetic::gather(&self[&id], at))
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
fn survey(
    graph: &Graph,
    roots: &[TensorId],
    mut known: impl FnMut(TensorId) -> Option<Array>,
) -> Result<(Arrays, Vec<TensorId>), Error> {
    let (mut arrays, mut unknown) = (Arrays::default(), Vec::new());
    let mut visited = FxHashSet::default();
    let mut stack: Vec<_> = roots.iter().rev().map(|&id| (id, false)).collect();
    while let Some((id, sources_done)) = stack.pop() {
        if sources_done {
            unknown.push(id);
        } else if !visited.insert(id) {
            continue;
        } else if let Some(array) = known(id) {
            check_type(&graph[id], &array)?;
            arrays.insert(id, array);
        } else {
            stack.push((id, true));
            stack.extend(needs(graph, id).into_iter().rev().map(|source| (source, false)));
        }
    }
    Ok((arrays, unknown))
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

/// A whole tensor, whose sources are all in `arrays`.
fn compute(graph: &Graph, id: TensorId, arrays: &Arrays) -> Result<Array, Error> {
    let tensor = &graph[id];
    let label = || tensor.label.clone();
    let stage = match &tensor.definition {
        Definition::Input | Definition::Looped { .. } => return Err(Error::MissingInput(label())),
        Definition::Constant(data) => {
            return data.load().map_err(|cause| Error::Unreadable { tensor: label(), cause });
        }
        Definition::Stage(stage) => stage,
    };
    let size = tensor.dtype.bytes();
    let length = tensor.elements() as usize * size;
    let mut bytes = Vec::new();
    if bytes.try_reserve_exact(length).is_err() {
        return Err(Error::OutOfMemory { tensor: label(), bytes: length });
    }
    bytes.resize(length, 0);
    let evaluator = Evaluator::new(graph, tensor, stage, false);
    let batch = evaluator.batch();
    let failure = bytes.par_chunks_mut(batch * size).enumerate().find_map_first(|(n, part)| {
        let lanes = evaluator.elements(arrays, n * batch, part.len() / size);
        lanes.map(|lanes| arithmetic::store(tensor.dtype, &lanes, part)).err()
    });
    failure.map_or_else(|| Ok(Array::from_bytes(tensor.dtype, shape_of(tensor), bytes)), Err)
}
