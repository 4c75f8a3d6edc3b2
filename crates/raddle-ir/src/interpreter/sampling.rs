//! Chosen elements of one tensor, computing no more of the stages before it than they need.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::row::Storage;
use super::stage::Evaluator;
use super::{Bound, Error, Held, Slack, Values, survey, whole};
use crate::{Array, Graph, TensorId};

/// Elements of a cheap stage that are computed together, since a row costs little more than one.
const BLOCK: usize = 64;
/// Levels of expression that may be in evaluation at once. It bounds the recursion.
const MAX_NESTING: u32 = 400;

/// The bounds of the elements of `tensor` at row-major `positions`. `known` is asked once for each other tensor
/// that they need, and must give the inputs. What it gives is not computed.
///
/// # Panics
/// If a position is outside the tensor.
pub fn sample(
    graph: &Graph,
    tensor: TensorId,
    positions: &[usize],
    mut known: impl FnMut(TensorId) -> Option<Array>,
    slack: &Slack,
) -> Result<Vec<Bound>, Error> {
    assert!(positions.iter().all(|&position| (position as i64) < graph[tensor].elements()));
    let is_stage = graph[tensor].stage().is_some();
    let others = |id| if id == tensor && is_stage { None } else { known(id).map(Held::Exact) };
    let (values, unknown) = survey(graph, &[tensor], others)?;
    let mut sampler = Sampler { values, memos: FxHashMap::default(), slack };
    for id in unknown {
        sampler.add(graph, id)?;
    }
    sampler.read(tensor, positions.iter().copied())
}

struct Sampler<'a> {
    values: Values<Bound>,
    memos: FxHashMap<TensorId, Memo<'a>>,
    slack: &'a Slack,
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
    lanes: RefCell<Vec<Bound>>,
}

impl<'a> Sampler<'a> {
    fn add(&mut self, graph: &'a Graph, id: TensorId) -> Result<(), Error> {
        let tensor = &graph[id];
        let Some(stage) = tensor.stage().filter(|stage| stage.recurrence.is_none()) else {
            return self.add_whole(graph, id);
        };
        let sources = tensor.sources();
        let below = || sources.iter().filter_map(|source| self.memos.get(source));
        let nesting = 2 + stage.body.depth() + below().map(|memo| memo.nesting).max().unwrap_or(0);
        if nesting > MAX_NESTING {
            return self.add_whole(graph, id);
        }
        let is_costly = stage.is_reduction() || below().any(|memo| memo.block == 1);
        let memo = Memo {
            evaluator: Evaluator::new(graph, id, self.slack, is_costly),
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
        let known = |each| self.values.held.get(&each).cloned();
        let held = whole::<Bound>(graph, &[id], known, self.slack)?.remove(0);
        self.values.held.insert(id, held);
        Ok(())
    }

    fn element(&self, memo: &Memo, position: usize) -> Result<Bound, Error> {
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
    type Number = Bound;

    fn read(&self, id: TensorId, at: impl Iterator<Item = usize>) -> Result<Vec<Bound>, Error> {
        match self.memos.get(&id) {
            Some(memo) => at.map(|position| self.element(memo, position)).collect(),
            None => self.values.read(id, at),
        }
    }
}
