//! Proves that storage which holds only a window of an axis loses no element that is still needed:
//! each access to an element comes before every write of one that lies a window or more further on.

use raddle_ir::{Condition, Graph, Index, TensorId};

use super::reuse::{Touch, comes_first, meeting, touches};
use super::scope::Scope;
use super::{Fault, FaultKind, in_any_run, require};
use crate::nest::{Site, Storage};

/// The folded axis, the length of its window, and the ways in which that may move.
fn window(
    graph: &Graph,
    id: TensorId,
    storage: &Storage,
) -> Option<(Option<usize>, i64, Vec<i64>)> {
    let mut folded = storage.dimensions.iter().filter(|each| each.is_folded);
    let (first, is_alone) = (folded.next()?, folded.next().is_none());
    let axis = first.coordinate.as_var().and_then(|var| var.as_axis()).filter(|_| is_alone);
    let order =
        graph[id].recurrence().and_then(|own| own.order.iter().find(|own| Some(own.0) == axis));
    Some((axis, first.extent, order.map_or(vec![1, -1], |own| vec![if own.1 { -1 } else { 1 }])))
}

fn require_kept(holds: bool, graph: &Graph, id: TensorId) -> Result<(), Fault> {
    let reason = || {
        format!(
            "an element of `{}` may be overwritten in its folded storage while it is needed",
            graph[id].name
        )
    };
    require(holds, &[id], reason).map_err(|fault| Fault { kind: FaultKind::Fold, ..fault })
}

impl Scope<'_> {
    pub fn check_fold(&self) -> Result<(), Fault> {
        let Some((axis, length, directions)) = window(self.graph, self.id, self.storage) else {
            return Ok(());
        };
        let own = |(position, site)| touches(self.graph, site, position, self.id);
        let all: Vec<Touch> = self.sites.iter().copied().enumerate().flat_map(own).collect();
        let moves = |axis: usize, direction: i64| {
            let apart = |n: usize, early: Index, late: Index| match n == axis {
                true => vec![Condition::at_least((late - early) * direction, length)],
                false => Condition::equal(early, late).to_vec(),
            };
            let writes = all.iter().filter(|late| late.is_write);
            writes.flat_map(|late| all.iter().map(move |early| (early, late))).all(
                |(early, late)| {
                    comes_first(early, late, self.depth, |_| {
                        meeting(self.graph, early, late, None, &apart)
                    })
                },
            )
        };
        let is_sound =
            axis.is_some_and(|axis| directions.iter().any(|&direction| moves(axis, direction)));
        require_kept(is_sound, self.graph, self.id)
    }
}

/// A later kernel finds only the last window of a recurrence.
pub fn check_later_reads(
    graph: &Graph,
    id: TensorId,
    storage: &Storage,
    sites: &[Site],
) -> Result<(), Fault> {
    let Some((axis, length, directions)) = window(graph, id, storage) else { return Ok(()) };
    let is_left = sites.iter().flat_map(|site| site.reads(graph, id)).all(|read| {
        let (Some(axis), [direction]) = (axis, &directions[..]) else { return false };
        let at = read.subscripts[axis].clone();
        let from_end =
            if *direction > 0 { graph[id].axes[axis].extent.index() - 1 - at } else { at };
        in_any_run(graph, &read.ranges, &read.conditions).proves(&Condition::less(from_end, length))
    });
    require_kept(is_left, graph, id)
}
