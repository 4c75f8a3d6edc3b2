//! XTC's strategies. A sample holds the trip counts of each axis's inner loops, and then switches.

mod scheme;
mod tiling;

use std::ops::Range;
use std::rc::Rc;

use raddle_driver::Machine;
use raddle_ir::{Graph, Tensor, TensorId};
use raddle_schedule::did_you_mean;

use super::{Constraint, Parameter, Space, divisors, rules};
use crate::workload::Workload;
use crate::{Error, Result};
use scheme::{MAX_LETTERS, Scheme};
use tiling::{ORDERS, Switch, Tiling};

/// Each strategy's names, and its scheme. Those of `tile_p..rprp` also take `_v` and `_vr`.
const STRATEGIES: [(&[&str], &str); 9] = [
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
        Error::refused(format!("there is no strategy `{name}`; {}", did_you_mean(name, names)))
    })
}

/// A space, while its parameters and constraints are gathered.
struct Draft<'a> {
    usual: &'a str,
    is_goto: bool,
    is_p1: bool,
    parameters: Vec<Parameter>,
    constraints: Vec<Constraint>,
}

impl Draft<'_> {
    fn add(&mut self, name: impl Into<String>, values: impl IntoIterator<Item = i64>) -> usize {
        self.parameters.push(Parameter { name: name.into(), values: Vec::from_iter(values) });
        self.parameters.len() - 1
    }

    /// `last` is the last parameter that it depends on.
    fn require(&mut self, text: &str, last: usize, holds: impl Fn(&[i64]) -> bool + 'static) {
        self.constraints.push(Constraint { text: text.into(), last, holds: Box::new(holds) });
    }

    fn scheme(&self, name: &str, letters: &str, tensor: &Tensor) -> Result<Scheme> {
        let (rank, axes, stage) = (tensor.rank(), tensor.all_axes().count(), &tensor.name);
        if (self.is_goto || self.is_p1) && (rank, axes, tensor.sources().len()) != (2, 3, 2) {
            return Err(Error::refused(format!(
                "`{name}` is for a matmul, and `{stage}` is none; try `tile_pprprp`"
            )));
        }
        self.is_goto.then(Scheme::goto).or_else(|| Scheme::read(letters, rank, axes)).ok_or_else(|| {
            Error::refused(format!(
                "`{letters}` is no scheme for `{stage}`: use up to {MAX_LETTERS} of P, R, T and O \
                 that cover its axes, with W or F after one"
            ))
        })
    }

    /// Gives the positions of each axis's trip counts.
    fn add_tiles(&mut self, tensor: &Tensor, scheme: &Scheme) -> Vec<Range<usize>> {
        let names: &[_] = match (self.is_goto, self.is_p1) {
            (true, _) => &["iL2", "iR", "jL3", "jR", "kL1"],
            (_, true) => &["ti", "tj", "tk"],
            _ => &[],
        };
        let mut counts = Vec::new();
        for (position, axis) in tensor.all_axes().enumerate() {
            let (first, extent) = (self.parameters.len(), axis.size());
            counts.push(first..first + scheme.levels(position) - 1);
            for last in counts[position].clone() {
                let name = names.get(last).map_or(format!("x{last}"), |&name| name.into());
                self.add(name, divisors(extent));
                let divides =
                    move |x: &[i64]| extent / x[first..last].iter().product::<i64>() % x[last] == 0;
                self.require(&format!("the tiles of {} divide {extent}", axis.name), last, divides);
            }
        }
        counts
    }

    fn add_parameters(
        &mut self,
        graph: Graph,
        stage: TensorId,
        scheme: &Scheme,
        is_threaded: bool,
    ) -> Tiling {
        let (counts, sources) = (self.add_tiles(&graph[stage], scheme), graph[stage].sources());
        let order = self.is_p1.then(|| self.add("order", 0..6));
        let depth = self.is_goto.then(|| self.add("unroll_k", 0..17));
        let mut switches = Vec::new();
        if self.is_goto {
            switches.push((self.add("pack_B", 0..2), (2, 0), Switch::Pack(sources[1])));
            switches.push((self.add("pack_A", 0..2), (0, 0), Switch::Pack(sources[0])));
        }
        let producer = sources.first().copied().filter(|&id| graph[id].stage().is_some());
        for kind in ['W', 'F'] {
            for (n, &(_, level)) in scheme.marks.iter().filter(|mark| mark.0 == kind).enumerate() {
                let switch =
                    if kind == 'W' { Some(Switch::Buffer) } else { producer.map(Switch::Fuse) };
                let place = self.add(format!("{}{n}", kind.to_ascii_lowercase()), 0..2);
                switches.extend(switch.map(|switch| (place, level, switch)));
            }
        }
        let (loops, unrolled) = (scheme.loops.clone(), scheme.unrolled);
        Tiling { graph, stage, counts, loops, unrolled, switches, order, depth, is_threaded }
    }

    fn add_limits(
        &mut self,
        tiling: &Rc<Tiling>,
        scheme: &Scheme,
        suffix: &str,
        most_unrolled: i64,
    ) {
        let (tensor, depth) = (&tiling.graph[tiling.stage], tiling.depth);
        let product = |count: usize| {
            let tiling = tiling.clone();
            move |x: &[i64]| tiling.points(x, count)
        };
        let end = tiling.counts.last().map_or(0, |counts| counts.end.saturating_sub(1));
        let (vector, tile) = (product(1), product(scheme.unrolled));
        let is_vector = tiling.loops.last().is_some_and(|each| each.0 + 1 == tensor.rank());
        let lanes = if is_vector { 16 } else { 1 };
        let fits = move |x: &[i64]| {
            tile(x) / vector(x).min(lanes) * depth.map_or(1, |n| x[n].max(1)) <= most_unrolled
        };
        self.require(&format!("--max-unroll {most_unrolled}"), depth.unwrap_or(end), fits);
        if self.is_goto {
            self.require("unroll_k <= kL1", 5, |x| x[5] <= x[4]);
        }
        if self.usual == "tile_goto_r" {
            self.require("iR * jR < 256, iR < 4", 3, |x| x[1] * x[3] < 256 && x[1] < 4);
            let is_middling = |n: i64| (2..128).contains(&n);
            self.require("iL2 and jL3 in 2..127", 2, move |x| {
                is_middling(x[0]) && is_middling(x[2])
            });
            self.require("unroll_k < 4", 5, |x| x[5] < 4);
        }
        if self.usual == "tile_p1_v" {
            self.require("j is innermost", 3, |x| ORDERS[x[3] as usize][2] == 1);
        }
        if !suffix.is_empty() {
            let vector = product(1);
            self.require("the vector tile is at least 16", end, move |x| vector(x) >= 16);
        }
        let bytes = tensor.dtype.bytes() as i64;
        for (count, most) in [(1, 512), (2, (32 << 10) / bytes), (3, (1 << 20) / bytes)] {
            if suffix.ends_with('r') {
                let size = product(scheme.loops_in(count));
                let text = format!("the last {count} levels hold at most {most} elements");
                self.require(&text, end, move |x| size(x) <= most);
            }
        }
    }
}

impl Space {
    /// `most_unrolled` bounds the vectors in the unrolled loops.
    pub fn of_strategy(
        name: &str,
        workload: &Workload,
        stage: &str,
        machine: &Machine,
        most_unrolled: i64,
    ) -> Result<Space> {
        let ((usual, letters, suffix), graph) = (look_up(name)?, workload.for_planning());
        let stage = graph
            .find(stage)
            .ok_or_else(|| Error::refused(format!("there is no stage `{stage}`")))?;
        let (is_goto, is_p1) = (usual.starts_with("tile_goto"), usual.starts_with("tile_p1"));
        let mut draft =
            Draft { usual, is_goto, is_p1, parameters: Vec::new(), constraints: Vec::new() };
        let scheme = draft.scheme(name, letters, &graph[stage])?;
        let tiling = Rc::new(draft.add_parameters(graph, stage, &scheme, machine.threads > 1));
        draft.add_limits(&tiling, &scheme, suffix, most_unrolled);
        let Draft { parameters, constraints, .. } = draft;
        let plan = rules::planner(workload, machine);
        let make =
            Box::new(move |sample: &[i64]| Ok(plan(&tiling.steps(sample), Default::default())?.0));
        Space { name: format!("{usual}{suffix}"), parameters, constraints, origin: None, make }
            .checked()
    }
}
