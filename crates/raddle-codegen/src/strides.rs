//! A storage as a run lays it out. The nest's suits the largest sizes, and this one those of the run.

use raddle_ir::{Atom, Index, Ranges, Tensor, TensorId};
use raddle_schedule::Nest;
use raddle_schedule::nest::{Dimension, Storage};

/// A smaller local keeps its fixed strides, which cost no registers.
const MAX_FIXED_BYTES: i64 = 1 << 20;
/// Rows of a dynamic length start at multiples of this many elements.
const ROW_UNIT: i64 = 8;

#[derive(Clone)]
pub struct Strides {
    pub storage: Storage,
    /// Of each dimension.
    pub extents: Vec<Index>,
}

impl Strides {
    pub fn of_buffer(nest: &Nest, id: TensorId) -> Strides {
        let (graph, id) = (&nest.graph, nest.graph.holder(id));
        let tensor = &graph[id];
        let is_dense = tensor.axes.iter().any(|axis| axis.extent.is_dynamic())
            && graph.appended(id).is_none()
            && (tensor.stage().is_none() || graph.is_kept(id));
        if !is_dense {
            return Strides::following_sizes(tensor, &nest.buffers[&id], &Ranges::default());
        }
        let extents = tensor.axes.iter().map(|axis| axis.extent.index()).collect();
        Strides { storage: Storage::row_major(&tensor.shape()), extents }
    }

    /// `outer` has the loops around it.
    pub fn of_local(tensor: &Tensor, storage: &Storage, outer: &Ranges) -> Strides {
        if storage.elements() > MAX_FIXED_BYTES / tensor.dtype.bytes() as i64 {
            return Strides::following_sizes(tensor, storage, outer);
        }
        let extents = storage.shape().into_iter().map(Index::from).collect();
        Strides { storage: storage.clone(), extents }
    }

    /// A dimension that holds most of a dynamic axis ends where the run ends that axis.
    fn following_sizes(tensor: &Tensor, storage: &Storage, outer: &Ranges) -> Strides {
        let extent = |(position, dimension): (usize, &Dimension)| {
            let (last, first) =
                (largest(&dimension.coordinate, tensor), dimension.origin.bounds(outer));
            let most = dimension.coordinate.bounds(&tensor.ranges()).max + 1 - first.min;
            if !last.is_dynamic() || dimension.is_folded || 2 * dimension.extent < most {
                return dimension.extent.into();
            }
            let used = last + (1 - first.min + (dimension.extent - most).max(0));
            let unit =
                if position > 0 && position + 1 == storage.dimensions.len() { ROW_UNIT } else { 1 };
            // It starts beyond the end of a short axis, if it starts past the first element.
            let extent = ((used + first.min.max(0) + (unit - 1)) / unit * unit)
                .simplified(&Ranges::default());
            if extent.is_dynamic() { extent } else { dimension.extent.into() }
        };
        let extents = storage.dimensions.iter().enumerate().map(extent).collect();
        Strides { storage: storage.clone(), extents }
    }

    pub fn is_dynamic(&self) -> bool {
        self.extents.iter().any(Index::is_dynamic)
    }

    pub fn elements(&self) -> Index {
        self.extents.iter().fold(1.into(), |all, own| all.times(own))
    }

    pub fn address(&self, element: &[Index]) -> Index {
        let digits = self.storage.position(element).into_iter().zip(&self.extents);
        digits.fold(Index::default(), |sum, (index, extent)| sum.times(extent) + index)
    }
}

/// The most that a function of the tensor's axes can be in a run. An empty axis counts as one element.
fn largest(index: &Index, tensor: &Tensor) -> Index {
    let ranges = tensor.ranges();
    index.terms().iter().fold(index.offset().into(), |sum: Index, (atom, coefficient)| {
        let term = match atom {
            Atom::Var(var) if *coefficient > 0 => {
                let extent = &tensor.axes[var.expect_axis()].extent;
                let is_filled = extent.index().bounds(&ranges).min > 0;
                (if is_filled { extent.index() } else { extent.at_least_one().index() }) - 1
            }
            Atom::Div(number, divisor) if *coefficient > 0 => largest(number, tensor) / *divisor,
            _ => return sum + (Index::from(atom.clone()) * *coefficient).bounds(&ranges).max,
        };
        sum + term * *coefficient
    })
}
