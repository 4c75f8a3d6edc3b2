//! XTC's strategies. A sample holds the trip counts of each axis's inner loops, and then switches.

use std::ops::Range;

use raddle_ir::{Graph, TensorId};
use raddle_schedule::{Action, Schedule, Step, did_you_mean};
use raddle_target::Target;

use super::{Constraint, Parameter, Space, divisors, rules};
use crate::workload::Workload;
use crate::{Error, Result};

/// Each strategy's names, and its scheme. Those of `tile_p..rprp` also take `_v` and `_vr`.
pub const STRATEGIES: [(&[&str], &str); 9] = [
    (&["tile_oo", "tile1d", "tile3d"], "OO"),
    (&["tile_prp"], "PRP"),
    (&["tile_p1", "tile4d"], "TT"),
    (&["tile_p1_v", "tile4dv"], "TT"),
    (&["tile_pprprp", "tile7d"], "PPRPRP"),
    (&["tile_ppwrprp", "tile8d"], "PPWRPRP"),
    (&["tile_pfpwrprp", "tile9d"], "PFPWRPRP"),
    (&["tile_goto"], ""),
    (&["tile_goto_r"], ""),
];
const MAX_SCHEME: usize = 16;
const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

/// An axis, and one of its levels from the outermost.
type Level = (usize, usize);

enum Switch {
    Buffer,
    Fuse(TensorId),
    Pack(TensorId),
}

struct Tiling {
    graph: Graph,
    stage: TensorId,
    /// The positions of each axis's counts in a sample.
    counts: Vec<Range<usize>>,
    loops: Vec<Level>,
    /// How many of the last loops are unrolled.
    unrolled: usize,
    /// Each with its place in a sample, and its loop.
    switches: Vec<(usize, Level, Switch)>,
    /// The places in a sample of `tile_p1`'s order and of `tile_goto`'s unrolling.
    order: Option<usize>,
    depth: Option<usize>,
    is_threaded: bool,
}

impl Tiling {
    fn trips(&self, sample: &[i64], (axis, level): Level) -> i64 {
        level.checked_sub(1).map_or(1, |n| sample[self.counts[axis].start + n])
    }

    fn steps(&self, sample: &[i64]) -> Schedule {
        let tensor = &self.graph[self.stage];
        let (axes, mut actions) = (Vec::from_iter(tensor.all_axes()), Vec::new());
        let name = |(axis, level): Level| match level {
            0 => axes[axis].name.clone(),
            _ => format!("{}_{level}_", axes[axis].name),
        };
        for (axis, counts) in self.counts.iter().enumerate() {
            for level in 0..counts.len() {
                let (of, factor) = (
                    name((axis, level)),
                    sample[counts.start + level..counts.end].iter().product(),
                );
                actions.push(Action::Split {
                    names: Some((of.clone(), name((axis, level + 1)))),
                    of,
                    factor,
                });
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
        let mut steps: Vec<_> =
            actions.into_iter().map(|action| Step::new(&tensor.name, action)).collect();
        let own = |action| Step::new(&tensor.name, action);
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

/// A strategy's usual name, its scheme and its suffix.
fn look_up(name: &str) -> Result<(&str, &str, &str)> {
    if let Some(scheme) = name.strip_prefix("prt:") {
        return Ok((name, scheme, ""));
    }
    let find = |suffix: &'static str| {
        let stem = name.strip_suffix(suffix)?;
        let takes = |scheme: &str| suffix.is_empty() || scheme.ends_with("RPRP");
        let found = STRATEGIES.iter().find(|each| each.0.contains(&stem) && takes(each.1))?;
        Some((found.0[0], found.1, suffix))
    };
    ["", "_v", "_vr", "v", "vr"].into_iter().find_map(find).ok_or_else(|| {
        let names = STRATEGIES.iter().map(|each| each.0[0]).chain(["prt:SCHEME"]);
        Error(format!("there is no strategy `{name}`; {}", did_you_mean(name, names)))
    })
}

impl Space {
    /// `most_unrolled` bounds the vectors in the unrolled loops.
    pub fn of_strategy(
        name: &str,
        (workload, stage): (&Workload, &str),
        (target, exact, is_threaded): (&Target, bool, bool),
        most_unrolled: i64,
    ) -> Result<Space> {
        let ((usual, scheme, suffix), graph) = (look_up(name)?, workload.for_planning());
        let stage =
            graph.find(stage).ok_or_else(|| Error(format!("there is no stage `{stage}`")))?;
        let tensor = graph[stage].clone();
        let (rank, axes, sources) =
            (tensor.rank(), Vec::from_iter(tensor.all_axes()), tensor.sources());
        let (is_goto, is_p1) = (usual.starts_with("tile_goto"), usual.starts_with("tile_p1"));
        if (is_goto || is_p1) && (rank, axes.len(), sources.len()) != (2, 3, 2) {
            return Err(Error(format!(
                "`{name}` is for a matmul, and `{}` is none; try `tile_pprprp`",
                tensor.name
            )));
        }
        let (mut loops, mut levels, mut marks, mut sizes) =
            (Vec::new(), vec![0; axes.len()], Vec::new(), vec![0]);
        let unfit = || {
            Error(format!(
                "`{scheme}` is no scheme for `{}`: use up to {MAX_SCHEME} of P, R, T and O that cover its axes, with W or F after one",
                tensor.name
            ))
        };
        for letter in scheme.chars() {
            let all = 0..axes.len();
            let level: Vec<_> = match letter {
                'P' => all.take(rank).collect(),
                'R' => all.skip(rank).collect(),
                'T' => all.collect(),
                'O' => (0..rank.min(1)).chain(rank..axes.len()).chain(1..rank).collect(),
                'W' | 'F' => {
                    marks.push((letter, *loops.last().ok_or_else(unfit)?));
                    continue;
                }
                _ => return Err(unfit()),
            };
            sizes.push(level.len());
            for axis in level {
                loops.push((axis, levels[axis]));
                levels[axis] += 1;
            }
        }
        if is_goto {
            loops = vec![(1, 0), (2, 0), (0, 0), (1, 1), (0, 1), (2, 1), (0, 2), (1, 2)];
            (levels, sizes) = (vec![3, 3, 2], vec![6, 2]);
        }
        if levels.contains(&0) || axes.is_empty() || scheme.len() > MAX_SCHEME {
            return Err(unfit());
        }
        let is_pair = scheme.ends_with("RP") || scheme.ends_with("PR");
        let last = |count: usize| sizes.iter().rev().take(count).sum::<usize>();
        let unrolled = loops
            .iter()
            .rev()
            .take(last(1 + usize::from(is_pair)))
            .take_while(|each| each.1 > 0)
            .count();

        let (mut parameters, mut constraints, mut counts) =
            (Vec::<Parameter>::new(), Vec::new(), Vec::new());
        for (axis, &levels) in axes.iter().zip(&levels) {
            let (own, extent) = (parameters.len()..parameters.len() + levels - 1, axis.size());
            for last in own.clone() {
                parameters.push(Parameter { name: format!("x{last}"), values: divisors(extent) });
                let first = own.start;
                constraints.push(Constraint {
                    text: format!("the tiles of {} divide {extent}", axis.name),
                    last,
                    holds: Box::new(move |x| {
                        extent / x[first..last].iter().product::<i64>() % x[last] == 0
                    }),
                });
            }
            counts.push(own);
        }
        let tiles = parameters.len();
        let mut add = |name: String, values: Range<i64>| {
            parameters.push(Parameter { name, values: values.collect() });
            parameters.len() - 1
        };
        let (order, depth) = (
            is_p1.then(|| add("order".into(), 0..6)),
            is_goto.then(|| add("unroll_k".into(), 0..17)),
        );
        let mut switches = Vec::new();
        if is_goto {
            switches.push((add("pack_B".into(), 0..2), (2, 0), Switch::Pack(sources[1])));
            switches.push((add("pack_A".into(), 0..2), (0, 0), Switch::Pack(sources[0])));
        }
        let producer = sources.first().copied().filter(|&id| graph[id].stage().is_some());
        for kind in ['W', 'F'] {
            for (n, &(_, level)) in marks.iter().filter(|mark| mark.0 == kind).enumerate() {
                let switch =
                    if kind == 'W' { Some(Switch::Buffer) } else { producer.map(Switch::Fuse) };
                let place = add(format!("{}{n}", kind.to_ascii_lowercase()), 0..2);
                switches.extend(switch.map(|switch| (place, level, switch)));
            }
        }
        let names = ["iL2", "iR", "jL3", "jR", "kL1"]
            .iter()
            .filter(|_| is_goto)
            .chain(["ti", "tj", "tk"].iter().filter(|_| is_p1));
        parameters.iter_mut().zip(names).for_each(|(each, name)| each.name = (*name).into());

        let tiling = std::rc::Rc::new(Tiling {
            graph,
            stage,
            counts,
            loops,
            unrolled,
            switches,
            order,
            depth,
            is_threaded,
        });
        let mut require = |text: &str, last: usize, holds: super::Rule<bool>| {
            constraints.push(Constraint { text: text.to_owned(), last, holds });
        };
        let product = |count: usize| {
            let tiling = tiling.clone();
            move |x: &[i64]| {
                tiling
                    .loops
                    .iter()
                    .rev()
                    .take(count)
                    .map(|&each| tiling.trips(x, each))
                    .product::<i64>()
            }
        };
        let (end, vector, tile) = (tiles.saturating_sub(1), product(1), product(unrolled));
        let lanes = if tiling.loops.last().is_some_and(|each| each.0 + 1 == rank) { 16 } else { 1 };
        let fits = move |x: &[i64]| {
            tile(x) / vector(x).min(lanes) * depth.map_or(1, |n| x[n].max(1)) <= most_unrolled
        };
        require(&format!("--max-unroll {most_unrolled}"), depth.unwrap_or(end), Box::new(fits));
        if is_goto {
            require("unroll_k <= kL1", 5, Box::new(|x| x[5] <= x[4]));
        }
        if usual == "tile_goto_r" {
            require("iR * jR < 256, iR < 4", 3, Box::new(|x| x[1] * x[3] < 256 && x[1] < 4));
            require(
                "iL2 and jL3 in 2..127",
                2,
                Box::new(|x| [x[0], x[2]].iter().all(|n| (2..128).contains(n))),
            );
            require("unroll_k < 4", 5, Box::new(|x| x[5] < 4));
        }
        if usual == "tile_p1_v" {
            require("j is innermost", 3, Box::new(|x| ORDERS[x[3] as usize][2] == 1));
        }
        if !suffix.is_empty() {
            let vector = product(1);
            require("the vector tile is at least 16", end, Box::new(move |x| vector(x) >= 16));
        }
        let bytes = tensor.dtype.bytes() as i64;
        for (count, most) in [(1, 512), (2, (32 << 10) / bytes), (3, (1 << 20) / bytes)] {
            if suffix.ends_with('r') {
                let size = product(last(count));
                require(
                    &format!("the last {count} levels hold at most {most} elements"),
                    end,
                    Box::new(move |x| size(x) <= most),
                );
            }
        }
        let plan = rules::planner(workload, target, exact);
        let make =
            Box::new(move |sample: &[i64]| Ok(plan(&tiling.steps(sample), Default::default())?.0));
        Space { name: format!("{usual}{suffix}"), parameters, constraints, origin: None, make }
            .checked()
    }
}
