//! The steps that a strategy's sample stands for.

use std::ops::Range;

use raddle_ir::{Graph, TensorId};
use raddle_schedule::{Action, Schedule, Step};

use super::scheme::Level;

pub const ORDERS: [[usize; 3]; 6] =
    [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

pub enum Switch {
    Buffer,
    Fuse(TensorId),
    Pack(TensorId),
}

pub struct Tiling {
    pub graph: Graph,
    pub stage: TensorId,
    /// The positions of each axis's counts in a sample.
    pub counts: Vec<Range<usize>>,
    pub loops: Vec<Level>,
    /// How many of the last loops are unrolled.
    pub unrolled: usize,
    /// Each with its place in a sample, and its loop.
    pub switches: Vec<(usize, Level, Switch)>,
    /// The places in a sample of `tile_p1`'s order and of `tile_goto`'s unrolling.
    pub order: Option<usize>,
    pub depth: Option<usize>,
    pub is_threaded: bool,
}

impl Tiling {
    fn trips(&self, sample: &[i64], (axis, level): Level) -> i64 {
        level.checked_sub(1).map_or(1, |n| sample[self.counts[axis].start + n])
    }

    /// The iterations of the innermost `count` loops together.
    pub fn points(&self, sample: &[i64], count: usize) -> i64 {
        self.loops.iter().rev().take(count).map(|&each| self.trips(sample, each)).product()
    }

    pub fn steps(&self, sample: &[i64]) -> Schedule {
        let tensor = &self.graph[self.stage];
        let (axes, mut actions) = (Vec::from_iter(tensor.all_axes()), Vec::new());
        let name = |(axis, level): Level| match level {
            0 => axes[axis].name.clone(),
            _ => format!("{}_{level}_", axes[axis].name),
        };
        for (axis, counts) in self.counts.iter().enumerate() {
            for level in 0..counts.len() {
                let (of, inner) = (name((axis, level)), name((axis, level + 1)));
                let factor = sample[counts.start + level..counts.end].iter().product();
                actions.push(Action::Split { names: Some((of.clone(), inner)), of, factor });
            }
        }
        let mut loops = self.loops.clone();
        if let Some(place) = self.order {
            loops.splice(3.., ORDERS[sample[place] as usize].map(|axis| (axis, 1)));
        }
        actions.push(Action::Reorder { loops: loops.iter().copied().map(name).collect() });
        let (outer, tile) = loops.split_at(loops.len() - self.unrolled);
        for &each in tile.iter().filter(|each| each.1 > 0) {
            let is_vector = Some(&each) == loops.last() && each.0 + 1 == tensor.rank();
            let of = name(each);
            actions.push(if is_vector {
                Action::Vectorize { of }
            } else {
                Action::Unroll { of, factor: None }
            });
        }
        let factor = self.depth.map(|place| sample[place]).filter(|&factor| factor > 1);
        actions.extend(factor.map(|_| Action::Unroll { of: name((2, 1)), factor }));
        let leading = outer
            .iter()
            .take_while(|each| self.is_threaded && each.0 < tensor.rank() && each.1 == 0);
        actions.extend(leading.map(|&each| Action::Parallel { of: name(each) }));
        let own = |action| Step::new(&tensor.name, action);
        let mut steps = Vec::from_iter(actions.into_iter().map(own));
        for (_, level, switch) in self.switches.iter().filter(|each| sample[each.0] == 1) {
            let (at, called) = (name(*level), |id: &TensorId| self.graph[*id].name.clone());
            steps.push(match switch {
                Switch::Buffer => own(Action::Accumulate { at, name: None }),
                Switch::Pack(id) => {
                    own(Action::Pack { tensor: called(id), at: Some(at), name: None })
                }
                Switch::Fuse(id) => {
                    Step::new(called(id), Action::ComputeAt { host: tensor.name.clone(), at })
                }
            });
        }
        Schedule { steps }
    }
}
