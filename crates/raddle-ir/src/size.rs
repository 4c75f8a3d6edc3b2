//! Dimensions whose sizes are known only at run time.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::limits::{MAX_SIZE, MAX_SIZES};
use crate::{Array, Condition, Definition, Extent, Graph, Index, Var};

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

/// What a front end is told about the shapes of a program.
#[derive(Clone, Debug, Default)]
pub struct Bindings {
    /// The named dimensions that have one size.
    pub dimensions: BTreeMap<String, i64>,
    /// Those to which each run gives a size.
    pub ranges: BTreeMap<String, RangeInclusive<i64>>,
    /// Inputs by name. Their shapes bind dimensions, and if a shape in the program depends on their
    /// values, the graph is right for those values only.
    pub inputs: BTreeMap<String, Array>,
    /// Whether `min` and `max` make a subscript a lookup, as they do in the text of a tuning record.
    pub clamps_are_lookups: bool,
    /// A GPU runs no loop region and no recurrence, so operators take other forms.
    pub is_for_gpu: bool,
}

impl Size {
    /// A program's size number `position`. `None` past the limits, or if it has no two values.
    pub fn new(position: usize, name: &str, least: i64, most: i64) -> Option<Size> {
        let is_valid = position < MAX_SIZES && 1 <= least && least < most && most <= MAX_SIZE;
        let var = Var::Size { most: most as u32, position: position as u8 };
        is_valid.then(|| Size { name: name.to_owned(), least, most, var })
    }

    /// What the range of its variable leaves unsaid.
    pub fn condition(&self) -> Condition {
        Condition::at_least(self.var, self.least)
    }
}

impl Graph {
    /// The same tensors, for one value of each size.
    pub fn at_sizes(&self, sizes: &[i64]) -> Graph {
        let closed = |index: &Index| index.substitute(&|var| Some(sizes[var.as_size()?].into()));
        let close = |extent: &mut Extent| *extent = closed(&extent.index()).offset().into();
        let mut graph = self.clone();
        for tensor in graph.tensors.iter_mut().filter(|tensor| tensor.is_dynamic()) {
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
