//! Cuts a grid along x and y. Every rank runs the whole nest, but only its share of each stage: the
//! points that it owns, and as many around them as the next steps need.

use raddle_ir::{Index, TensorId, Var};
use raddle_schedule::nest::{Kernel, Share, loops};
use rustc_hash::FxHashMap;

use super::{Error, Grid, Place, Read, hull, stages};

type Pair = [i64; 2];

/// Coordinates count from the first cell of any field.
pub struct Cuts {
    pub extents: Pair,
    pub is_periodic: [bool; 2],
    /// The points that some step computes, which the ranks share evenly.
    pub computed: [(i64, i64); 2],
    /// Of the tensors that are cut. Every rank holds all of the others.
    pub places: FxHashMap<TensorId, Place>,
    pub shares: FxHashMap<TensorId, Vec<Share>>,
    /// For each kernel.
    pub exchanges: Vec<Exchange>,
}

pub struct Exchange {
    /// For each field that the kernel takes: its memory in steps 0, 1, ..., and the halo that one step needs.
    pub halos: Vec<(Vec<TensorId>, Pair)>,
    /// What each further step adds to every halo.
    pub growth: Pair,
    pub steps: i64,
    /// Those of one time tile.
    pub depth: i64,
    /// The samples that it collects. Each rank finds those of its own cells, and leaves zeros.
    pub samples: Vec<TensorId>,
}

/// A kernel's sizes: the first and the end of its x, of its y and of its steps.
fn size(position: usize, most: i64) -> Index {
    Var::Size { most: most as u32, position: position as u16, can_be_zero: true }.into()
}

struct Cutter<'a> {
    grid: &'a Grid<'a>,
    /// How many of x and y are cut.
    axes: usize,
    cuts: Cuts,
}

impl Cuts {
    pub fn of(grid: &Grid) -> Result<Cuts, Error> {
        if grid.rank == 0 {
            return Err(Error::new(None, "the program has no field to share", "leave out --mpi"));
        }
        let graph = grid.graph();
        let is_whole = |id: &TensorId| {
            grid.place(*id).is_some_and(|own| own[..grid.rank.min(2)].iter().all(Option::is_some))
        };
        let fields = Vec::from_iter(graph.ids().filter(is_whole));
        let [x, y] = [0, 1].map(|n| hull(fields.iter().filter_map(|&id| grid.span(id, n, false))));
        let (first, mut extents) = ([x.0, y.0], [x.1 - x.0, y.1 - y.0]);
        if extents.iter().any(|&own| own > i32::MAX.into()) {
            let fault =
                format!("the fields span {extents:?}, and MPI takes less than 2^31 each way");
            return Err(Error::new(None, fault, "give them another axis"));
        }
        let wraps = |n: usize| {
            let mut all = grid.reads.values().flatten().filter_map(|read| offsets(grid, read, n));
            all.any(|own| own.0 == own.1 && 2 * own.0.abs() > extents[n])
        };
        let mut is_periodic = [wraps(0), wraps(1)];
        // A test of each vector for a share that wraps round would cost more than a second cut gains.
        let axes = if grid.rank == 2 && is_periodic[1] { 1 } else { grid.rank.min(2) };
        (extents[1], is_periodic[1]) =
            if axes == 2 { (extents[1], is_periodic[1]) } else { (1, false) };
        let place = |&id: &TensorId| {
            let own = grid.place(id)?;
            let along = |n: usize| {
                own[n].filter(|_| n < axes).map(|(axis, origin)| (axis, origin - first[n]))
            };
            Some((id, std::array::from_fn(along)))
        };
        let places: FxHashMap<_, Place> = fields.iter().filter_map(place).collect();
        let mut swept = Vec::from_iter(grid.reads.keys().filter(|id| places.contains_key(id)));
        if swept.iter().any(|&&id| graph[id].update().is_some()) {
            swept.retain(|&&id| graph[id].update().is_some());
        }
        let computed = [0, 1].map(|n| {
            let spans = swept.iter().filter(|_| n < axes).filter_map(|&&id| grid.span(id, n, true));
            hull(spans.map(|own| (own.0 - first[n], own.1 - first[n])))
        });
        let (shares, exchanges) = Default::default();
        let cuts = Cuts { extents, is_periodic, computed, places, shares, exchanges };
        let mut cutter = Cutter { grid, axes, cuts };
        grid.nest.kernels.iter().try_for_each(|kernel| cutter.kernel(kernel))?;
        Ok(cutter.cuts)
    }
}

fn offsets(grid: &Grid, read: &Read, n: usize) -> Option<(i64, i64)> {
    let [reader, source] = [read.reader, read.load.tensor].map(|id| grid.place(id)?[n]);
    Grid::offsets(read, reader?, source?).map(|own| (own.min, own.max))
}

impl Cutter<'_> {
    fn is_cut(&self, id: TensorId) -> bool {
        self.cuts.places.contains_key(&id)
    }

    /// How far from its point a read lies, unless it may be anywhere.
    fn reach(&self, read: &Read) -> Option<Pair> {
        let along = |n: usize| {
            if n >= self.axes {
                return Some(0);
            }
            let (least, most) = offsets(self.grid, read, n).filter(|_| self.is_cut(read.reader))?;
            let (far, wraps) = (most.max(-least).max(0), self.cuts.is_periodic[n] && least == most);
            Some(if wraps { far.min(self.cuts.extents[n] - far) } else { far })
        };
        Some([along(0)?, along(1)?])
    }

    /// A stage goes a little past its share, and there reads cells that hold anything.
    fn check_lookups(&self, id: TensorId) -> Result<(), Error> {
        let (graph, mut is_steered) = (self.grid.graph(), false);
        graph[id].stage().expect("a block has a stage").body.visit(&mut |node| {
            let is_checked = node.as_load().is_some()
                || matches!(
                    node.kind(),
                    raddle_ir::ExprKind::Binary(raddle_ir::BinaryOp::Within, ..)
                );
            let positions = node.kind().operands().into_iter().filter(|_| is_checked);
            is_steered |=
                positions.flat_map(|own| own.loads()).any(|load| self.is_cut(load.tensor));
        });
        let fault = format!("`{}` takes a position from a field", graph[id].name);
        let help = "look it up before or after the loop, or choose between fixed offsets";
        if is_steered && self.is_cut(id) { Err(Error::new(Some(id), fault, help)) } else { Ok(()) }
    }

    fn kernel(&mut self, kernel: &Kernel) -> Result<(), Error> {
        let (graph, extents, each) =
            (self.grid.graph(), self.cuts.extents, kernel.time_loop.as_ref());
        let stages = Vec::from_iter(stages(graph, kernel).into_keys());
        let is_search = |id: TensorId| graph[id].stage().is_some_and(|own| own.has_one_term);
        // How far around its own points a rank needs each tensor, for the last of some steps.
        let mut needs = indexmap::IndexMap::<TensorId, Pair>::new();
        let mut searched = FxHashMap::default();
        for &id in stages.iter().rev() {
            self.check_lookups(id)?;
            let own = *needs.entry(id).or_default();
            let mut sources = Vec::from_iter(graph[id].takes().map(|base| (base, [0; 2])));
            for read in self.grid.reads[&id].iter().filter(|read| self.is_cut(read.load.tensor)) {
                let source = read.load.tensor;
                let is_cell = read.load.affine()
                    == Some(Vec::from_iter(
                        (graph[id].rank()..graph[id].all_axes().count()).map(Index::axis),
                    ));
                let reach = match self.reach(read) {
                    _ if is_search(id) && is_cell => {
                        *searched.entry(id).insert_entry((source, [0; 2])).get_mut()
                    }
                    Some(reach) => (source, reach),
                    None if each.is_none() => (source, extents),
                    None => {
                        let [reader, field] = [id, source].map(|own| &graph[own].name);
                        let fault = format!(
                            "in each step `{reader}` needs cells of `{field}` from anywhere"
                        );
                        let help = "collect plain samples, as in `trace[t, r] = u[x[r], y[r]]`, and combine them after the loop";
                        return Err(Error::new(Some(id), fault, help));
                    }
                };
                sources.push(reach);
            }
            for (source, reach) in sources {
                let known = needs.entry(source).or_default();
                *known = [0, 1].map(|n| known[n].max((own[n] + reach[n]).min(extents[n])));
            }
        }
        let currents = Vec::from_iter(each.iter().flat_map(|each| each.currents()));
        // A state that a step only passes on is read by a later one.
        currents.iter().for_each(|&id| _ = needs.entry(id).or_default());
        let of_currents =
            |n: usize| currents.iter().filter(|&&id| self.is_cut(id)).map(|id| needs[id][n]).max();
        let (growth, steps) =
            ([0, 1].map(|n| of_currents(n).unwrap_or(0)), each.map_or(1, |own| own.steps));

        let later = size(5, steps) - Share::STEP - 1;
        for &id in &stages {
            let (cells, more) = searched.get(&id).map_or((id, 0), |own| (own.0, graph[id].rank()));
            let is_exact = searched.contains_key(&id);
            let along = |n: usize| {
                let (axis, origin) = self.cuts.places.get(&cells)?[n]?;
                let width = if is_exact {
                    Index::default()
                } else {
                    later.clone() * growth[n] + needs[&id][n]
                };
                Some(Share {
                    position: Index::axis(more + axis) + origin,
                    first: size(2 * n, extents[n]) - width.clone(),
                    end: size(2 * n + 1, extents[n]) + width,
                    period: (self.cuts.is_periodic[n] && !is_exact).then_some(extents[n]),
                    is_exact,
                })
            };
            let [first, end] = [4, 5].map(|position| size(position, steps));
            let time =
                Share { position: Share::STEP.into(), first, end, period: None, is_exact: true };
            let all = each.map(|_| time).into_iter().chain((0..2).filter_map(along)).collect();
            self.cuts.shares.insert(id, all);
        }

        let memories = |id: TensorId| match each.zip(currents.iter().position(|&own| own == id)) {
            Some((each, state)) => {
                each.ring(graph, state).into_iter().map(|own| each.states[own].first).collect()
            }
            None => vec![id],
        };
        let taken = needs.iter().filter(|own| self.is_cut(*own.0) && !stages.contains(own.0));
        let collected = each.iter().flat_map(|each| &each.collected);
        let step = loops(&kernel.body).into_iter().find(|own| own.time.is_some());
        let is_tiled = |step: &&raddle_schedule::nest::Loop| loops(&kernel.body)[0].var != step.var;
        self.cuts.exchanges.push(Exchange {
            halos: taken.map(|(&id, &width)| (memories(id), width)).collect(),
            growth,
            steps,
            depth: if growth == [0; 2] {
                steps
            } else {
                step.filter(is_tiled).map_or(1, |own| own.extent)
            },
            samples: collected
                .filter(|own| searched.contains_key(&own.slice))
                .map(|own| own.last)
                .collect(),
        });
        Ok(())
    }
}
