//! Dimensions whose sizes are known only at run time.

use serde::{Deserialize, Serialize};

use crate::limits::{MAX_SIZE, MAX_SIZES};
use crate::{Condition, Definition, Extent, Graph, Index, Interval, Var};

/// A dimension that each run may give any size from `least` to `most`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Size {
    /// An identifier.
    pub name: String,
    pub least: i64,
    pub most: i64,
    /// The variable that stands for it in indices.
    pub var: Var,
}

impl Size {
    /// A program's size number `position`. `None` past the limits, or if it has no two values.
    pub fn new(position: usize, name: &str, least: i64, most: i64) -> Option<Size> {
        let is_valid = position < MAX_SIZES && 1 <= least && least < most && most <= MAX_SIZE;
        let var = || Var(FIRST_SIZE + most as u32 * MAX_SIZES as u32 + position as u32);
        is_valid.then(|| Size { name: name.to_owned(), least, most, var: var() })
    }

    /// What the range of its variable leaves unsaid.
    pub fn condition(&self) -> Condition {
        Condition::at_least(self.var, self.least)
    }
}

/// A size's variable holds its position and its largest value, so that every set of ranges knows
/// it unasked, and a proof about an index holds for all sizes.
const FIRST_SIZE: u32 = 1 << 29;

impl Var {
    fn size_code(self) -> Option<u32> {
        self.0.checked_sub(FIRST_SIZE).filter(|&code| code < FIRST_SIZE)
    }

    /// The position of the size that this variable is, if it is one.
    pub fn as_size(self) -> Option<usize> {
        self.size_code().map(|code| code as usize % MAX_SIZES)
    }

    pub fn is_size(self) -> bool {
        self.size_code().is_some()
    }

    pub(crate) fn size_range(self) -> Option<Interval> {
        self.size_code().map(|code| Interval::new(1, i64::from(code) / MAX_SIZES as i64))
    }
}

impl Graph {
    /// The same tensors, for one value of each size.
    pub fn at_sizes(&self, sizes: &[i64]) -> Graph {
        let closed = |index: &Index| index.substitute(&|var| Some(sizes[var.as_size()?].into()));
        let close = |extent: &mut Extent| *extent = closed(&extent.index()).offset().into();
        let mut graph = self.clone();
        for tensor in graph.tensors.iter_mut().filter(|tensor| tensor.is_open()) {
            tensor.axes.iter_mut().for_each(|axis| close(&mut axis.extent));
            if let Definition::Stage(stage) = &mut tensor.definition {
                stage.reduction.iter_mut().for_each(|axis| close(&mut axis.extent));
                stage
                    .update
                    .iter_mut()
                    .flat_map(|own| &mut own.region)
                    .for_each(|own| close(&mut own.1));
                stage.body = stage.body.map_indices(&closed);
            }
        }
        graph.sizes.clear();
        graph
    }
}
