//! A pooling whose windows do not overlap, computed from results that are still in the cache.

use raddle_ir::{Atom, Index, TensorId, Var};

use crate::planner::{Loop, Planner, whole_loops};

/// A stage that reduces each window of its only source, which nothing else reads.
pub struct Pooling {
    id: TensorId,
    /// The window's extent along each axis.
    pub window: Vec<i64>,
}

const MAX_WINDOW: i64 = 16;

/// The stage that `id` pools.
pub fn pooled_by(planner: &Planner, id: TensorId) -> Option<TensorId> {
    let source = *planner.graph()[id].sources().first()?;
    Pooling::after(planner, source).filter(|pooling| pooling.id == id).map(|_| source)
}

impl Pooling {
    pub fn after(planner: &Planner, source: TensorId) -> Option<Pooling> {
        let id = planner
            .only_reader(source)
            .filter(|&id| planner.is_movable(id) && !planner.is_constant(id))?;
        let (tensor, sizes) = (&planner.graph()[id], planner.graph()[source].shape());
        let subscripts = tensor.stage()?.body.as_load()?.affine()?;
        let extents: Vec<_> = tensor.all_axes().map(|axis| axis.size()).collect();
        let window_along = |(axis, index): (usize, &Index)| {
            let window = sizes[axis] / tensor.axes.get(axis)?.size();
            let tap = (index.clone() - Index::axis(axis) * window).simplified(&tensor.ranges());
            let is_tiling = match tap.as_atom() {
                Some(Atom::Var(Var::Axis(tap))) => {
                    *tap as usize >= tensor.rank() && extents[*tap as usize] == window
                }
                _ => tap == Index::default() && window == 1,
            };
            (is_tiling && window * extents[axis] == sizes[axis]).then_some(window)
        };
        let window: Vec<_> =
            subscripts.iter().enumerate().map(window_along).collect::<Option<_>>()?;
        let is_whole =
            window.len() == tensor.rank() && tensor.points() == planner.graph()[source].elements();
        (is_whole && !tensor.is_dynamic() && (2..=MAX_WINDOW).contains(&window.iter().product()))
            .then_some(Pooling { id, window })
    }

    /// Places it in a loop of `host`, with vectors along `channel`.
    pub fn schedule(
        &self,
        planner: &mut Planner,
        host: TensorId,
        at: &Loop,
        channel: usize,
        is_in_registers: bool,
    ) {
        let mut spatial = whole_loops(&planner.graph()[self.id]);
        let window = spatial.split_off(self.window.len());
        let vector = spatial.remove(channel);
        let mut steps = planner.edit(self.id);
        steps.compute_at(host, &at.name);
        steps.reorder(spatial.iter().chain(&window).chain([&vector]));
        spatial
            .iter()
            .filter(|_| is_in_registers)
            .chain(&window)
            .for_each(|each| steps.unroll(each));
        steps.vectorize(&vector);
    }
}
