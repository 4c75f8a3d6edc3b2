//! Chosen elements of one tensor, computing no more of the stages before it than they need.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::arithmetic::Lane;
use super::row::Storage;
use super::stage::Evaluator;
use super::{Arrays, Error, evaluate, survey};
use crate::{Array, Graph, Scalar, TensorId};

/// Elements of a cheap stage that are computed together, since a row costs little more than one.
const BLOCK: usize = 64;
/// Levels of expression that may be in evaluation at once. It bounds the recursion.
const MAX_NESTING: u32 = 400;

/// The elements of `tensor` at row-major `positions`. `known` is asked once for each other tensor
/// that they need, and must give the inputs. What it gives is not computed.
///
/// # Panics
/// If a position is outside the tensor.
pub fn sample(
    graph: &Graph,
    tensor: TensorId,
    positions: &[usize],
    mut known: impl FnMut(TensorId) -> Option<Array>,
) -> Result<Vec<Scalar>, Error> {
    assert!(positions.iter().all(|&position| (position as i64) < graph[tensor].elements()));
    let is_stage = graph[tensor].stage().is_some();
    let others = |id| if id == tensor && is_stage { None } else { known(id) };
    let (arrays, unknown) = survey(graph, &[tensor], others)?;
    let mut sampler = Sampler { arrays, memos: FxHashMap::default() };
    for id in unknown {
        sampler.add(graph, id)?;
    }
    let lanes = sampler.read(tensor, positions.iter().copied())?;
    Ok(lanes.into_iter().map(|lane| lane.scalar(graph[tensor].dtype)).collect())
}

struct Sampler<'a> {
    arrays: Arrays,
    memos: FxHashMap<TensorId, Memo<'a>>,
}

/// An unknown stage, and the part of it computed so far.
struct Memo<'a> {
    evaluator: Evaluator<'a>,
    elements: usize,
    /// [`BLOCK`], or 1 where an element costs a reduction.
    block: usize,
    nesting: u32,
    /// Where each finished block starts in `lanes`.
    starts: RefCell<FxHashMap<usize, usize>>,
    lanes: RefCell<Vec<Lane>>,
}

impl<'a> Sampler<'a> {
    fn add(&mut self, graph: &'a Graph, id: TensorId) -> Result<(), Error> {
        let tensor = &graph[id];
        let Some(stage) = tensor.stage() else { return self.add_whole(graph, id) };
        let sources = tensor.sources();
        let below = || sources.iter().filter_map(|source| self.memos.get(source));
        let nesting = 2 + stage.body.depth() + below().map(|memo| memo.nesting).max().unwrap_or(0);
        if nesting > MAX_NESTING {
            return self.add_whole(graph, id);
        }
        let is_costly = stage.is_reduction() || below().any(|memo| memo.block == 1);
        let memo = Memo {
            evaluator: Evaluator::new(graph, tensor, stage, is_costly),
            elements: tensor.elements() as usize,
            block: if is_costly { 1 } else { BLOCK },
            nesting,
            starts: RefCell::default(),
            lanes: RefCell::default(),
        };
        self.memos.insert(id, memo);
        Ok(())
    }

    fn add_whole(&mut self, graph: &Graph, id: TensorId) -> Result<(), Error> {
        let whole = evaluate(graph, &[id], |each| self.arrays.get(&each).cloned())?;
        self.arrays.extend(whole.into_iter().map(|array| (id, array)));
        Ok(())
    }

    fn element(&self, memo: &Memo, position: usize) -> Result<Lane, Error> {
        let first = position - position % memo.block;
        let finished = memo.starts.borrow().get(&first).copied();
        let start = match finished {
            Some(start) => start,
            None => {
                let count = memo.block.min(memo.elements - first);
                let block = memo.evaluator.elements(self, first, count)?;
                let start = memo.lanes.borrow().len();
                memo.lanes.borrow_mut().extend(block);
                memo.starts.borrow_mut().insert(first, start);
                start
            }
        };
        Ok(memo.lanes.borrow()[start + position - first])
    }
}

impl Storage for Sampler<'_> {
    fn read(&self, id: TensorId, at: impl Iterator<Item = usize>) -> Result<Vec<Lane>, Error> {
        match self.memos.get(&id) {
            Some(memo) => at.map(|position| self.element(memo, position)).collect(),
            None => self.arrays.read(id, at),
        }
    }
}
