//! Dimensions whose sizes are known only at run time.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::limits::{MAX_SIZE, MAX_SIZES};
use crate::{Array, Condition, Definition, Graph, Index, Tensor, TensorId, Var};

/// A dimension that may have any size from `least` to `most`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Size {
    pub name: String,
    pub least: i64,
    pub most: i64,
    /// The size that the rules plan for.
    pub typical: i64,
    /// Whether the user stated the range. If not, it ends far above any size that is expected.
    pub is_declared: bool,
    pub source: SizeSource,
    /// The variable that stands for it in indices.
    pub var: Var,
}

/// Where a run gets a size from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SizeSource {
    Caller,
    /// A stage of one `i64`, such as a count of boxes.
    Stage(TensorId),
    /// The runs so far, which random operators count among their inputs.
    RunNumber,
}

/// What a front end is told about the shapes of a program.
#[derive(Clone, Debug, Default)]
pub struct Bindings {
    /// The named dimensions that have one size.
    pub dimensions: BTreeMap<String, i64>,
    /// Those to which each run gives a size. [`ANY_SIZE`] declares no range.
    pub ranges: BTreeMap<String, RangeInclusive<i64>>,
    /// Those of them whose ranges were found, and not declared.
    pub undeclared: Vec<String>,
    /// Inputs by name. Their shapes bind dimensions, and if a shape in the program depends on their
    /// values, the graph is right for those values only.
    pub inputs: BTreeMap<String, Array>,
    /// Whether the inputs are only an example: each other dimension takes any size, where it can.
    /// The map has what earlier runs found for sizes that are computed from data, and names the
    /// inputs whose values were built in and then changed.
    pub example: Option<BTreeMap<String, i64>>,
    /// Patterns for the inputs that are state. With any, each dimension that has no size takes any.
    pub state: Vec<String>,
    /// Whether an output that is an input with new rows is given as just those, for the caller to write.
    pub gives_new_rows: bool,
    /// Whether `min` and `max` make a subscript a lookup, as they do in the text of a tuning record.
    pub clamps_are_lookups: bool,
    /// Some operators take forms with more parallel work for a GPU.
    pub is_for_gpu: bool,
}

impl Bindings {
    pub fn is_state(&self, input: &str) -> bool {
        self.state.iter().any(|pattern| crate::wildcard(pattern, input).is_some())
    }
}

pub const ANY_SIZE: RangeInclusive<i64> = 0..=i64::MAX;
/// The least size that the rules plan for, on an axis with no declared range.
pub const TYPICAL_LENGTH: i64 = 512;

impl Size {
    /// A program's size number `position`. `None` past the limits, or if it has no two values.
    pub fn new(position: usize, name: &str, least: i64, most: i64) -> Option<Size> {
        let is_valid = position < MAX_SIZES && 0 <= least && least < most && most <= MAX_SIZE;
        let var =
            Var::Size { most: most as u32, position: position as u16, can_be_zero: least == 0 };
        let (name, source) = (name.to_owned(), SizeSource::Caller);
        is_valid.then_some(Size {
            name,
            least,
            most,
            typical: most,
            is_declared: true,
            source,
            var,
        })
    }

    /// One with no declared range, which may grow to `growth` times the `typical`.
    pub fn undeclared(
        position: usize,
        name: &str,
        [least, typical, growth]: [i64; 3],
    ) -> Option<Size> {
        let size = Size::new(position, name, least, typical.saturating_mul(growth).min(MAX_SIZE))?;
        Some(Size { typical: typical.min(size.most), is_declared: false, ..size })
    }

    /// What the range of its variable leaves unsaid.
    pub fn condition(&self) -> Condition {
        Condition::at_least(self.var, self.least)
    }

    pub fn stage(&self) -> Option<TensorId> {
        if let SizeSource::Stage(id) = self.source { Some(id) } else { None }
    }
}

impl Index {
    /// Its value, if it has no variables but sizes.
    pub fn at_sizes(&self, sizes: &[i64]) -> i64 {
        self.evaluate(&|var| sizes[var.as_size().expect("it has only sizes")])
    }
}

impl Graph {
    /// The same tensors, for one value of each size.
    pub fn at_sizes(&self, sizes: &[i64]) -> Graph {
        let mut graph = self.with_sizes(&|position| sizes[position].into());
        graph.tensors.iter_mut().for_each(|tensor| tensor.awaits = None);
        (graph.sizes, graph.guards) = Default::default();
        graph
    }

    /// The same tensors, with no size above its typical one. An axis that can be long stays longer
    /// than 1, so that the rules give it a loop.
    pub fn at_typical_sizes(&self) -> Graph {
        let mut sizes = self.sizes.clone();
        let axes = || self.tensors.iter().flat_map(Tensor::all_axes);
        for extent in axes().filter(|own| own.size() > 1).map(|own| own.extent.index()) {
            let typical = |sizes: &[Size]| Vec::from_iter(sizes.iter().map(|own| own.typical));
            let used = Vec::from_iter(extent.vars().into_iter().filter_map(Var::as_size));
            while extent.is_dynamic()
                && extent.at_sizes(&typical(&sizes)) < 2
                && used.iter().any(|&n| sizes[n].typical < sizes[n].most)
            {
                used.iter()
                    .for_each(|&n| sizes[n].typical = sizes[n].most.min(2 * sizes[n].typical));
            }
        }
        for size in &mut sizes {
            let Var::Size { most, .. } = &mut size.var else { unreachable!("it is a size") };
            (*most, size.most) = (size.typical as u32, size.typical);
        }
        let mut graph = self.with_sizes(&|position| sizes[position].var.into());
        graph.sizes = sizes;
        graph
    }

    fn with_sizes(&self, value: &dyn Fn(usize) -> Index) -> Graph {
        let change = |index: &Index| index.substitute(&|var| var.as_size().map(value));
        let mut graph = self.clone();
        for tensor in graph.tensors.iter_mut().filter(|tensor| tensor.is_dynamic()) {
            tensor.axes.iter_mut().for_each(|axis| axis.extent.change(change));
            if let Definition::Stage(stage) = &mut tensor.definition {
                stage.reduction.iter_mut().for_each(|axis| axis.extent.change(change));
                let region = stage.update.iter_mut().flat_map(|own| &mut own.region);
                region.for_each(|own| own.1.change(change));
                stage.body = stage.body.map_indices(&change);
            }
        }
        graph.guards.iter_mut().for_each(|guard| *guard = guard.map(change));
        graph
    }

    /// The stages that compute sizes. Each awaits the one before it.
    pub fn size_stages(&self) -> impl DoubleEndedIterator<Item = TensorId> {
        self.sizes.iter().filter_map(Size::stage)
    }

    pub fn is_size(&self, id: TensorId) -> bool {
        self.size_stages().any(|own| own == id)
    }

    /// The last of those stages whose size `tensor` uses.
    pub(crate) fn last_size_in(&self, tensor: &Tensor) -> Option<TensorId> {
        let uses = |size: &&Size| tensor.any_index(|index| index.uses(size.var));
        self.sizes.iter().filter(|size| size.stage().is_some()).rfind(uses)?.stage()
    }

    /// Makes a stage wait for all the sizes so far, and so for the check of all the guards so far.
    pub fn await_all_sizes(&mut self, id: TensorId) {
        let last = self.size_stages().next_back();
        self.tensors[id.position()].awaits = last;
    }
}
