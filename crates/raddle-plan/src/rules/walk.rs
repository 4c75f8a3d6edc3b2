//! How a stage's axes move through memory, and how much it does at each point.

use std::collections::BTreeSet;

use raddle_ir::{Atom, Condition, ExprKind, Index, Tensor, TensorId, Var};

use crate::planner::Planner;

/// About how many instructions the whole stage takes.
pub fn work(planner: &Planner, id: TensorId) -> i64 {
    let tensor = &planner.graph()[id];
    let body = &tensor.stage().expect("only stages work").body;
    // Each load, and the store, counts thrice.
    let operations = i64::from(body.cost()) + 2 * body.loads().len() as i64 + 2;
    (tensor.visited_points() / planner.lanes(id)).saturating_mul(operations)
}

/// The axis along which a stage joins several tensors, and where each but the first begins.
pub fn seams(tensor: &Tensor) -> Option<(usize, Vec<i64>)> {
    let mut seams = Vec::new();
    tensor.stage()?.body.visit(&mut |node| {
        if let ExprKind::If(conditions, _, otherwise) = node.kind()
            && let [Condition(index)] = &conditions[..]
            && let [(Atom::Var(Var::Axis(axis)), sign @ (1 | -1))] = index.terms()
            && !otherwise.loads().is_empty()
        {
            seams.push((
                *axis as usize,
                if *sign < 0 { index.offset() + 1 } else { -index.offset() },
            ));
        }
    });
    let axis = seams.first().filter(|seam| seam.0 < tensor.rank())?.0;
    let inside = seams
        .iter()
        .filter(|seam| seam.0 == axis && (1..tensor.axes[axis].size()).contains(&seam.1));
    Some((axis, inside.map(|seam| seam.1).collect::<BTreeSet<_>>().into_iter().collect()))
}

/// Axes are given by position.
pub struct Walk {
    loads: Vec<Index>,
    /// Those of the loads that a reduction repeats at each step, or else all.
    streams: Vec<Index>,
    result: Index,
    /// The indices that the value itself depends on.
    others: Vec<Index>,
}

fn stride(address: &Index, axis: usize) -> Option<i64> {
    address.stride(Var::axis(axis))
}

impl Walk {
    pub fn of(planner: &Planner, id: TensorId) -> Walk {
        let body = &planner.graph()[id].stage().expect("only stages have loops").body;
        let loads: Vec<_> =
            body.loads().iter().map(|load| planner.load_address(id, load)).collect();
        let mut others = Vec::new();
        body.visit(&mut |node| match node.kind() {
            ExprKind::If(conditions, ..) => {
                others.extend(conditions.iter().map(|each| each.0.clone()))
            }
            ExprKind::Index(index) => others.push(index.clone()),
            _ => {}
        });
        let tensor = &planner.graph()[id];
        let is_reduced = |var: Var| var.as_axis().is_some_and(|axis| axis >= tensor.rank());
        let mut streams = loads.clone();
        streams.retain(|address| !tensor.is_reduction() || address.any_var(is_reduced));
        Walk {
            streams,
            loads,
            result: planner.address(id, &Index::axes(planner.graph()[id].rank())),
            others,
        }
    }

    pub fn reads_along(&self, axis: usize) -> bool {
        self.streams.iter().any(|address| stride(address, axis) == Some(1))
    }

    /// Whether it reads short rows of this length, one for each step along `axis`.
    pub fn reads_rows_along(&self, axis: usize, length: i64) -> bool {
        self.streams.iter().any(|address| stride(address, axis) == Some(length))
    }

    /// Whether all the results along `axis` read the same at each step of their reduction.
    pub fn is_shared_along(&self, axis: usize) -> bool {
        self.streams.iter().all(|address| stride(address, axis) == Some(0))
    }

    /// The largest step through memory that `axis` takes.
    pub fn widest_stride(&self, axis: usize) -> i64 {
        self.loads
            .iter()
            .filter_map(|address| stride(address, axis))
            .map(i64::abs)
            .max()
            .unwrap_or(0)
    }

    /// Whether vectors along `axis` must gather something.
    pub fn gathers_along(&self, axis: usize) -> bool {
        self.loads.iter().any(|address| !matches!(stride(address, axis), Some(0 | 1)))
    }

    /// Whether a step of `outer` continues where `inner`, of this extent, ends.
    pub fn continues(&self, outer: usize, inner: usize, extent: i64) -> bool {
        let joins = |index: &Index| {
            stride(index, inner).is_some_and(|step| stride(index, outer) == Some(step * extent))
        };
        self.loads.iter().chain([&self.result]).chain(&self.others).all(joins)
    }

    /// Whether something that vectors along `vector` must gather lies along `axis`.
    pub fn is_transposed(&self, vector: usize, axis: usize) -> bool {
        self.loads.iter().any(|address| {
            !matches!(stride(address, vector), Some(0 | 1)) && stride(address, axis) == Some(1)
        })
    }

    /// Whether neighbours along `position` read windows that overlap along `tap`, of this extent.
    pub fn overlaps(&self, position: usize, tap: usize, extent: i64) -> bool {
        let strides = self
            .loads
            .iter()
            .filter_map(|address| stride(address, position).zip(stride(address, tap)));
        strides
            .into_iter()
            .any(|(step, tap_step)| tap_step > 0 && (tap_step..tap_step * extent).contains(&step))
    }
}
