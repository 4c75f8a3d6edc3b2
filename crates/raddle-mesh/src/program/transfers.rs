//! Brings other elements' columns here, one hop at a time: first along x, and then along y.

use crate::grid::Error;
use crate::grid::sweeps::{Sweep, Sweeps, offset};
use raddle_ir::TensorId;

use super::Place;

/// More would not fit an element, with the code for each hop.
const MAX_WINDOWS: usize = 1000;

/// The part of another element's column that one chunk needs, or that passes through here.
pub struct Window {
    pub array: TensorId,
    /// From this element to that one.
    pub offset: [i64; 2],
    /// The least and the greatest offset along z, if the array has that axis.
    pub reach: Option<(i64, i64)>,
}

/// Every element sends `from` one way, and fills `to` with what comes from the other side.
pub struct Hop {
    pub axis: usize,
    pub is_rising: bool,
    pub from: Place,
    pub to: usize,
}

impl Window {
    pub fn first(&self) -> i64 {
        self.reach.map_or(0, |reach| reach.0)
    }

    pub fn words(&self, chunk: i64) -> i64 {
        self.reach.map_or(1, |(least, most)| chunk + most - least)
    }
}

/// The axis of the last hop to an offset, and the offset before it.
fn last_hop(mut offset: [i64; 2]) -> (usize, [i64; 2]) {
    let axis = usize::from(offset[1] != 0);
    offset[axis] -= offset[axis].signum();
    (axis, offset)
}

pub fn plan(sweep: &Sweep, sweeps: &Sweeps) -> Result<(Vec<Window>, Vec<Vec<Hop>>), Error> {
    let mut windows: Vec<Window> = Vec::new();
    let find = |windows: &[Window], array, offset| {
        windows.iter().position(|each| (each.array, each.offset) == (array, offset))
    };
    for load in sweep.loads() {
        let ([x, y, z], array) = (offset(load), load.tensor);
        let path = std::iter::successors(Some([x, y]), |&at| Some(last_hop(at).1));
        for offset in path.take_while(|at| *at != [0; 2]) {
            let reach = sweeps[array].has_axis[2].then_some((z, z));
            match find(&windows, array, offset).map(|n| &mut windows[n].reach) {
                Some(known) => *known = known.map(|(least, most)| (least.min(z), most.max(z))),
                None => windows.push(Window { array, offset, reach }),
            }
            if windows.len() > MAX_WINDOWS {
                return Err(sweep.error(
                    format!("this needs the columns of more than {MAX_WINDOWS} other elements"),
                    "shorten its reach in x and y",
                ));
            }
        }
    }
    windows.sort_by_key(|each| (each.offset[1].abs(), each.offset[0].abs()));

    let (mut rounds, mut round_of) = (Vec::<Vec<Hop>>::new(), Vec::new());
    for (to, window) in windows.iter().enumerate() {
        let (axis, before) = last_hop(window.offset);
        let (parent, first) = (find(&windows, window.array, before), window.first());
        let from = parent.map_or(Place::Column(window.array, first), |n| Place::Window(n, first));
        let is_rising = window.offset[axis] < 0;
        let can_join =
            |round: &[Hop]| matches!(round, [it] if it.axis == axis && it.is_rising != is_rising);
        let earliest = parent.map_or(0, |n| round_of[n] + 1);
        let round =
            (earliest..rounds.len()).find(|&n| can_join(&rounds[n])).unwrap_or(rounds.len());
        rounds.resize_with(rounds.len().max(round + 1), Vec::new);
        rounds[round].push(Hop { axis, is_rising, from, to });
        round_of.push(round);
    }
    Ok((windows, rounds))
}
