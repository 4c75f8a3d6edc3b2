//! What one point of a stage reads.

use raddle_ir::{Axis, Graph, Index, TensorId};
use rustc_hash::FxHashSet;

pub struct Footprint {
    pub tensor: TensorId,
    /// For each distinct load, the constant part of each subscript.
    pub offsets: Vec<Vec<i64>>,
}

impl Footprint {
    /// For the tensors that have all the stage's axes. Smaller ones stay in the cache anyway.
    pub fn all(graph: &Graph, id: TensorId) -> Vec<Footprint> {
        let mut all = Vec::<Footprint>::new();
        let (body, mut guarded) =
            (&graph[id].stage().expect("only stages read").body, FxHashSet::default());
        body.guarded_loads(&mut |load, known| guarded.extend((!known.is_empty()).then_some(load)));
        for load in body.loads() {
            let Some(at) = load.affine().filter(|at| at.len() == graph[id].rank()) else {
                continue;
            };
            // A read at a clamped or a periodic border is too rare to count.
            let is_far = |(index, axis): (&Index, &Axis)| {
                index.as_constant().is_some() && axis.size() > 1
                    || 2 * index.offset().abs() > axis.size()
            };
            if guarded.contains(load) && at.iter().zip(&graph[load.tensor].axes).any(is_far) {
                continue;
            }
            let offset = at.iter().map(Index::offset).collect();
            match all.iter_mut().find(|known| known.tensor == load.tensor) {
                Some(known) if known.offsets.contains(&offset) => {}
                Some(known) => known.offsets.push(offset),
                None => all.push(Footprint { tensor: load.tensor, offsets: vec![offset] }),
            }
        }
        all
    }

    /// The least and the greatest offset along an axis.
    pub fn ends(&self, axis: usize) -> [i64; 2] {
        let along = self.offsets.iter().map(|offset| offset[axis]);
        along.fold([i64::MAX, i64::MIN], |[least, most], at| [least.min(at), most.max(at)])
    }

    /// How many rows along z a tile of so many planes and rows reads.
    pub fn rows_under(&self, planes: i64, rows: i64) -> i64 {
        let tile = (0..planes * rows).map(|n| [n / rows, n % rows]);
        let read = |[x, y]: [i64; 2]| self.offsets.iter().map(move |at| [x + at[0], y + at[1]]);
        FxHashSet::from_iter(tile.flat_map(read)).len() as i64
    }

    pub fn spread(&self, axis: usize) -> i64 {
        let [least, most] = self.ends(axis);
        most - least
    }
}
