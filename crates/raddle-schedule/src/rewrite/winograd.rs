//! `winograd(m)`: a 3x3 convolution as F(m x m, 3x3), which needs fewer multiplications.

use raddle_ir::index::ceil_div;
use raddle_ir::{Axis, Condition, Expr, Index, Load, Reducer, Stage, TensorId};

use super::Rewriter;
use super::convolution::Convolution;
use super::cook_toom::{Transforms, product};
use crate::Refusal;

impl Rewriter {
    /// Adds, in this order, `_taps` and `_weights` (the weights' two passes), `_rows` and `_tiles`
    /// (the image's), `_products` (the contraction) and `_sums`; the stage itself is the last pass.
    pub(super) fn winograd(&mut self, id: TensorId, tile: i64) -> Result<(), Refusal> {
        let Some(conv) = Convolution::of(&self.graph, id) else {
            let reason = "the stage is not a dense floating-point convolution with a 3x3 window, stride 1 and fixed sizes but for the batch";
            return Err(Refusal::new(reason, "leave this step out"));
        };
        let Some(transforms) = Transforms::of(tile) else {
            return Err(Refusal::new(
                format!("there is no transform for a tile of {tile}"),
                "use 2, 4 or 6",
            ));
        };
        let tensor = self.graph[id].clone();
        let sizes: Vec<_> = tensor.all_axes().map(Axis::size).collect();
        let grid: Vec<_> = conv
            .batch
            .iter()
            .map(|&axis| sizes[axis])
            .chain(conv.plane.map(|axis| ceil_div(sizes[axis], tile)))
            .collect();
        let batch =
            conv.batch.first().map(|&axis| &tensor.axes[axis].extent).filter(|all| all.is_open());
        let count = batch.map_or(Some(grid.iter().product::<i64>().into()), |batch| {
            batch.checked_mul(&grid[1..].iter().product::<i64>().into())
        });
        let count =
            count.ok_or_else(|| Refusal::new("there are too many tiles", "leave this step out"))?;
        let (t, c, f) = (
            Axis::new("t", count),
            Axis::new("c", sizes[conv.channel]),
            Axis::new("f", sizes[conv.filter]),
        );
        let [a, b] = ["a", "b"].map(|name| Axis::new(name, tile + 2));
        let mut add = |suffix: &str, axes: [&Axis; 4], stage| {
            self.add(
                &format!("{}_{suffix}", tensor.name),
                &tensor.label,
                axes.map(Axis::clone).into(),
                stage,
            )
        };
        let (dtype, axis) = (tensor.dtype, Index::axis);
        let original = |load: &Load, values: Vec<(usize, Index)>| {
            let mut point = vec![Index::default(); sizes.len()];
            values.into_iter().for_each(|(axis, value)| point[axis] = value);
            Expr::load(load.tensor, dtype, load.subscripts.clone()).at(&point)
        };
        // One pass along `along`, of a tensor with the same four axes.
        let pass = |matrix: &[Vec<f64>], source: TensorId, along: usize| {
            let element = |n: i64| {
                Expr::load(
                    source,
                    dtype,
                    (0..4).map(|each| if each == along { n.into() } else { axis(each) }),
                )
            };
            Stage::map(product(matrix, &axis(along), element))
        };

        let tap = |r: i64| {
            original(
                &conv.weights,
                vec![
                    (conv.window[0], r.into()),
                    (conv.window[1], axis(1)),
                    (conv.channel, axis(2)),
                    (conv.filter, axis(3)),
                ],
            )
        };
        let taps = add(
            "taps",
            [&a, &Axis::new("b", 3), &c, &f],
            Stage::map(product(&transforms.weights, &axis(0), tap)),
        )?;
        let weights = add("weights", [&a, &b, &c, &f], pass(&transforms.weights, taps, 1))?;

        let corner = axis(2).unflatten(&grid);
        let pixel = |row: i64| {
            let place = [
                corner[grid.len() - 2].clone() * tile + row,
                corner[grid.len() - 1].clone() * tile + axis(1),
            ];
            let ragged = (0..2).filter(|&n| sizes[conv.plane[n]] % tile != 0);
            let inside = ragged
                .map(|n| Condition::less(place[n].clone(), sizes[conv.plane[n]] + 2))
                .collect();
            let values = conv
                .batch
                .iter()
                .copied()
                .zip(corner.clone())
                .chain(conv.plane.into_iter().zip(place));
            Expr::when(
                inside,
                original(&conv.image, values.chain([(conv.channel, axis(3))]).collect()),
                Expr::number(dtype, 0.0),
            )
        };
        let rows =
            add("rows", [&a, &b, &t, &c], Stage::map(product(&transforms.image, &axis(0), pixel)))?;
        let tiles = add("tiles", [&a, &b, &t, &c], pass(&transforms.image, rows, 1))?;

        let term = Expr::load(tiles, dtype, [0, 1, 2, 4].map(axis))
            * Expr::load(weights, dtype, [0, 1, 4, 3].map(axis));
        let products =
            add("products", [&a, &b, &t, &f], Stage::reduce(Reducer::Sum, vec![c.clone()], term))?;
        let sums = add(
            "sums",
            [&Axis::new("a", tile), &b, &t, &f],
            pass(&transforms.result, products, 0),
        )?;

        let place: Vec<_> = conv
            .batch
            .iter()
            .copied()
            .map(axis)
            .chain(conv.plane.map(|each| axis(each) / tile))
            .collect();
        let sum = |b: i64| {
            Expr::load(
                sums,
                dtype,
                [
                    axis(conv.plane[0]) % tile,
                    b.into(),
                    Index::flatten(&place, &grid),
                    axis(conv.filter),
                ],
            )
        };
        self.redefine(
            id,
            Stage::map(product(&transforms.result, &(axis(conv.plane[1]) % tile), sum)),
        );
        Ok(())
    }
}
