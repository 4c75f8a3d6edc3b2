//! Recognises the convolutions that Winograd's algorithm can compute.

use raddle_ir::{Axis, DType, Graph, Index, Load, Tensor, TensorId, Var};

/// A dense convolution with a 3x3 window and stride 1. Axes are given by position.
#[derive(Clone)]
pub struct Convolution {
    pub image: Load,
    pub weights: Load,
    pub batch: Vec<usize>,
    pub filter: usize,
    /// Rows, then columns.
    pub plane: [usize; 2],
    pub channel: usize,
    pub(super) window: [usize; 2],
}

impl Convolution {
    pub fn of(graph: &Graph, id: TensorId) -> Option<Convolution> {
        let tensor = &graph[id];
        let is_shaped = tensor.all_axes().count() == tensor.rank() + 3;
        let product = tensor.contraction().filter(|_| is_shaped)?;
        let [a, b] = match tensor.dtype {
            DType::I32 => product.operands(),
            dtype => product.uncast_operands().filter(|_| dtype.is_float()),
        }?;
        let conv = Convolution::with_roles(graph, id, a, b)
            .or_else(|| Convolution::with_roles(graph, id, b, a))?;
        let is_fixed =
            |axis| tensor.all_axes().nth(axis).is_some_and(|own| !own.extent.is_dynamic());
        [conv.filter, conv.channel, conv.window[0], conv.window[1]]
            .into_iter()
            .all(is_fixed)
            .then_some(conv)
    }

    /// The axes of the batch and of the plane, outermost first. Tiles are numbered along one axis,
    /// which only its outermost digit can end early, so those before the last dynamic one stay apart.
    pub fn grid(&self, tensor: &Tensor) -> [Vec<usize>; 2] {
        let mut apart = [&self.batch[..], &self.plane].concat();
        let last = apart.iter().rposition(|&axis| tensor.axes[axis].extent.is_dynamic());
        let numbered = apart.split_off(last.unwrap_or(0));
        [apart, numbered]
    }

    fn with_roles(
        graph: &Graph,
        id: TensorId,
        image: &Load,
        weights: &Load,
    ) -> Option<Convolution> {
        let (rank, sizes) =
            (graph[id].rank(), graph[id].all_axes().map(Axis::size).collect::<Vec<_>>());
        let (at, taps) = (image.affine()?, weights.affine()?);
        let count = |subscripts: &[Index], axis| {
            subscripts.iter().filter(|index| index.uses(Var::axis(axis))).count()
        };
        let sliding = at.iter().filter_map(|index| {
            let [position, tap] = <[Var; 2]>::try_from(index.vars())
                .ok()
                .filter(|_| !index.is_dynamic())?
                .map(Var::expect_axis);
            let is_sum = index.without_offset() == Index::axis(position) + Index::axis(tap);
            let is_alone =
                count(&at, position) == 1 && count(&at, tap) == 1 && count(&taps, position) == 0;
            (is_sum && is_alone && position < rank && tap >= rank && sizes[tap] == 3)
                .then_some((position, tap))
        });
        let mut sliding: Vec<_> = sliding.collect();
        sliding.sort();
        let [(rows, r), (columns, s)] = sliding[..] else { return None };
        let channel = (rank..rank + 3).find(|axis| ![r, s].contains(axis))?;
        let (filters, batch): (Vec<_>, Vec<_>) = (0..rank)
            .filter(|axis| ![rows, columns].contains(axis))
            .partition(|&axis| count(&taps, axis) > 0);
        let [filter] = filters[..] else { return None };
        let (image, weights) = (image.clone(), weights.clone());
        (count(&at, filter) == 0).then_some(Convolution {
            image,
            weights,
            batch,
            filter,
            plane: [rows, columns],
            channel,
            window: [r, s],
        })
    }
}
