//! The last phase of a block of steps on a periodic grid. Tiles cannot reach round the grid, so they
//! draw back from its ends at each step, and this fills in what they left.

use raddle_ir::index::ceil_div;
use raddle_ir::{Graph, Index};

use super::tiling::{Placed, Tiling, counter};
use crate::nest::{Kernel, Loop, LoopKind, Node, Vars};

impl Tiling {
    /// Whether tiles draw back from the ends of this axis.
    pub(super) fn has_seam(&self, axis: usize) -> bool {
        self.skew.axes[axis].is_periodic && self.counts()[axis].is_some()
    }

    /// The first position that is not in the seam of an axis, and the one after the last.
    pub(super) fn inside_seam(&self, axis: usize, stage: usize, step: &Index) -> [Index; 2] {
        let own = &self.skew.axes[axis];
        let lag = step.clone() * own.per_step + own.lags[stage];
        [lag.clone() + own.starts[stage], -lag + (own.starts[stage] + own.extent)]
    }

    pub(super) fn seam(
        &self,
        graph: &Graph,
        sweeps: &[Kernel],
        first_step: Index,
        vars: &mut Vars,
    ) -> Vec<Node> {
        let step = self.header(vars.fresh(), self.depth, "step");
        let (time, counts, mut body) = (first_step + counter(&step), self.counts(), Vec::new());
        let seams = Vec::from_iter((0..counts.len()).filter(|&axis| self.has_seam(axis)));
        let ends = seams.iter().flat_map(|&axis| [(axis, false), (axis, true)]);
        for (sweep, (along, is_high)) in
            sweeps.iter().flat_map(|sweep| ends.clone().map(move |end| (sweep, end)))
        {
            let (stage, mut windows, mut places) = (self.stage_of(sweep), Vec::new(), Vec::new());
            for (axis, (own, count)) in self.skew.axes.iter().zip(&counts).enumerate() {
                let (start, total) = (own.starts[stage], own.total(self.depth).max(1));
                let (first, length) = match axis == along {
                    true => (start + if is_high { own.extent - total } else { 0 }, total),
                    false => (start, own.extent),
                };
                let (mut origin, [low, high]) =
                    (Index::from(first), self.inside_seam(axis, stage, &counter(&step)));
                if let Some(count) = *count {
                    let each = self.header(vars.fresh(), ceil_div(length, count), "seam");
                    origin = origin + counter(&each) * count;
                    windows.push(Loop {
                        kind: if axis == along { LoopKind::Serial } else { LoopKind::Parallel },
                        ..each
                    });
                }
                let limits = match (axis == along, is_high) {
                    (true, false) => vec![[start.into(), low]],
                    (true, true) => vec![[high, (start + own.extent).into()]],
                    _ => {
                        Vec::from_iter((axis < along && self.has_seam(axis)).then_some([low, high]))
                    }
                };
                places.push(Placed { origin, limits });
            }
            let nodes = self.placed_sweep(graph, sweep, &places, &time, vars);
            body.extend(windows.into_iter().rfold(nodes, |body, each| each.around(body)));
        }
        if seams.is_empty() { Vec::new() } else { Loop { time: Some(time), ..step }.around(body) }
    }
}
