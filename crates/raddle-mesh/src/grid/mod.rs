//! The grid program: where the tensors of a verified nest lie on one grid, and how far each stage reads.
//!
//! `halos` cuts it between ranks, and `columns` gives each point of x and y a column along z.

mod columns;
pub mod halos;
pub mod sweeps;

use indexmap::IndexMap;
use raddle_ir::{Expr, Graph, Index, Interval, Load, Ranges, TensorId, Var};
use raddle_schedule::Nest;
use raddle_schedule::nest::{Kernel, sites};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The stage at fault, unless it is the whole program.
    pub stage: Option<TensorId>,
    pub message: String,
    pub help: String,
}

impl Error {
    pub fn new(stage: Option<TensorId>, message: impl Into<String>, help: &str) -> Error {
        Error { stage, message: message.into(), help: help.to_owned() }
    }
}

/// For x, y and z: the tensor's axis that runs along it, and the coordinate of its first element.
pub type Place = [Option<(usize, i64)>; 3];

/// A load, with the values that its reader's axes have there.
struct Read {
    reader: TensorId,
    load: Load,
    ranges: Ranges,
}

pub struct Grid<'a> {
    nest: &'a Nest,
    /// That of the fields.
    rank: usize,
    /// For each stage, in the order in which they run.
    reads: IndexMap<TensorId, Vec<Read>>,
    /// For the owners of memories that a loop rotates, one that stands for all of them.
    rings: FxHashMap<TensorId, TensorId>,
    places: FxHashMap<TensorId, Place>,
}

/// The stages of a kernel in the order in which they run, each with its distinct bodies.
fn stages(graph: &Graph, kernel: &Kernel) -> IndexMap<TensorId, Vec<Expr>> {
    let mut all = IndexMap::<_, Vec<_>>::new();
    for block in sites(&kernel.body).iter().map(|site| site.block) {
        let (known, body) = (all.entry(block.stage).or_default(), block.body(graph));
        known.extend((!known.contains(&body)).then_some(body));
    }
    all
}

impl<'a> Grid<'a> {
    pub fn new(nest: &'a Nest) -> Result<Grid<'a>, Error> {
        let graph = &nest.graph;
        if let Some(size) = graph.sizes.first() {
            let fault = format!("the size `{}` is known only at run time", size.name);
            return Err(Error::new(None, fault, "give it one value, with --dim or --inputs"));
        }
        if let Some(each) = graph.time_loops().iter().find(|each| each.may_stop()) {
            let fault = "data decides when a loop ends, which no part of a grid knows alone";
            return Err(Error::new(each.condition, fault, "give the loop a fixed number of steps"));
        }
        let mut reads = IndexMap::new();
        for (reader, bodies) in nest.kernels.iter().flat_map(|kernel| stages(graph, kernel)) {
            let own: &mut Vec<Read> = reads.entry(reader).or_default();
            for body in &bodies {
                body.guarded_loads(&mut |load, known| {
                    let ranges = graph[reader].ranges().assuming(known);
                    own.push(Read { reader, load: load.clone(), ranges });
                });
            }
        }
        let (rings, places) = Default::default();
        let mut grid = Grid { nest, rank: 0, reads, rings, places };
        grid.join_rings();
        grid.place_all();
        Ok(grid)
    }

    fn graph(&self) -> &'a Graph {
        &self.nest.graph
    }

    /// What stands for all the tensors that lie where `id` does.
    fn memory(&self, id: TensorId) -> TensorId {
        let joined = |own: &TensorId| self.rings.get(own).copied();
        std::iter::successors(Some(self.graph().owner(id)), joined).last().expect("it has a start")
    }

    fn join_rings(&mut self) {
        for state in self.graph().time_loops().iter().flat_map(|each| &each.states) {
            let [a, b] = [state.current, state.next].map(|id| self.memory(id));
            self.rings.extend((a != b).then_some((a.max(b), a.min(b))));
        }
    }

    pub fn place(&self, id: TensorId) -> Option<Place> {
        self.places.get(&self.memory(id)).copied()
    }

    /// The fields are what the program updates or else gives, with the most axes. From each in turn,
    /// places spread to the stages that read them, and to what only those read.
    fn place_all(&mut self) {
        let graph = self.graph();
        let is_swept =
            |id: &TensorId| graph[*id].recurrence().is_none() && graph[*id].elements() > 0;
        let mut fields = Vec::from_iter(self.reads.keys().copied());
        fields.retain(|&id| graph[id].update().is_some());
        if fields.is_empty() {
            fields.extend(graph.outputs().iter().map(|own| own.tensor).filter(is_swept));
        }
        self.rank = fields.iter().map(|&id| graph[id].rank()).max().unwrap_or(0);
        fields.retain(|&id| graph[id].rank() == self.rank);
        let mut readers = FxHashMap::<_, Vec<_>>::default();
        for (stage, all) in self.reads.values().enumerate() {
            for (position, read) in all.iter().enumerate() {
                readers.entry(self.memory(read.load.tensor)).or_default().push((stage, position));
            }
        }
        let collected = Vec::from_iter(graph.time_loops().iter().flat_map(|each| &each.collected));
        let wholes = FxHashSet::from_iter(collected.iter().map(|own| self.memory(own.last)));
        let tensors = graph.inputs().iter().chain(self.reads.keys()).copied().filter(is_swept);
        let tensors = Vec::from_iter(tensors.filter(|&id| !wholes.contains(&self.memory(id))));
        let are_fields = FxHashSet::from_iter(fields.iter().map(|&id| self.memory(id)));
        for field in fields {
            let mut placed = self.places.len();
            self.settle(field, |grid| grid.centred(field));
            while placed < self.places.len() {
                placed = self.places.len();
                for &id in &tensors {
                    self.settle(id, |grid| grid.by_sources(id));
                }
                for own in &collected {
                    let shifted =
                        |place: Place| place.map(|at| at.map(|(axis, origin)| (axis + 1, origin)));
                    self.settle(own.last, |grid| grid.place(own.slice).map(shifted));
                }
                for &id in tensors.iter().rev() {
                    let all = readers.get(&self.memory(id)).map_or(&[][..], Vec::as_slice);
                    let is_field = are_fields.contains(&self.memory(id));
                    self.settle(id, |grid| {
                        let all = all.iter().map(|&(stage, position)| &grid.reads[stage][position]);
                        grid.by_readers(id, all.collect(), is_field)
                    });
                }
            }
        }
        // A field that nothing reads may still be copied to an output.
        for &id in graph.inputs().iter().filter(|id| is_swept(id)) {
            if !readers.contains_key(&self.memory(id)) {
                self.settle(id, |grid| grid.centred(id));
            }
        }
    }

    fn settle(&mut self, id: TensorId, find: impl FnOnce(&Self) -> Option<Place>) {
        if let Some(place) = self.place(id).is_none().then(|| find(self)).flatten() {
            self.places.insert(self.memory(id), place);
        }
    }

    /// With its last axes along the grid, and its middle at 0. One more axis may come before them.
    fn centred(&self, id: TensorId) -> Option<Place> {
        let tensor = &self.graph()[id];
        let first = tensor.rank().checked_sub(self.rank).filter(|&more| more <= 1)?;
        let along =
            |n: usize| (n < self.rank).then(|| (first + n, -(tensor.axes[first + n].size() / 2)));
        Some(std::array::from_fn(along))
    }

    /// How far from its point a read lies along an axis of the grid, if reader and source are so placed.
    fn offsets(read: &Read, reader: (usize, i64), source: (usize, i64)) -> Option<Interval> {
        let at = read.load.subscripts[source.0].as_affine()?.clone() + source.1;
        Some((at - Index::axis(reader.0) - reader.1).bounds(&read.ranges))
    }

    /// The offsets of reads that all move with their points.
    fn shifts<'r>(
        all: impl IntoIterator<Item = (&'r Read, [Option<(usize, i64)>; 2])>,
    ) -> Option<Interval> {
        let shift = |(read, [reader, source]): (&Read, [Option<(usize, i64)>; 2])| {
            let (reader, source) = (reader?, source?);
            let stride = read.load.subscripts[source.0].as_affine()?.stride(Var::axis(reader.0));
            Grid::offsets(read, reader, source).filter(|own| stride == Some(1) || own.count() == 1)
        };
        all.into_iter().map(shift).reduce(|a, b| Some(a?.hull(b?)))?
    }

    /// Axes of one length start together, which keeps the grid as small as its fields.
    fn level_with(
        &self,
        id: TensorId,
        axis: usize,
        other: TensorId,
        along: Option<(usize, i64)>,
    ) -> Option<i64> {
        let size = |id: TensorId, axis: usize| self.graph()[id].axes[axis].size();
        along.filter(|own| size(other, own.0) == size(id, axis)).map(|own| own.1)
    }

    /// As near the middle as leaves a stage among the cells that it reads of one field.
    fn by_sources(&self, id: TensorId) -> Option<Place> {
        let is_search = self.graph()[id].stage()?.has_one_term;
        let (place, reads) = (self.centred(id).filter(|_| !is_search)?, &self.reads[&id]);
        reads.iter().find_map(|first| {
            let (source, mut place) = (self.place(first.load.tensor)?, place);
            for (own, source) in place.iter_mut().zip(source).filter(|own| own.0.is_some()) {
                let (axis, origin) = own.as_mut()?;
                let alike = reads.iter().filter(|read| read.load.tensor == first.load.tensor);
                let each =
                    alike.filter_map(|read| Grid::shifts([(read, [Some((*axis, 0)), source])]));
                let shifts = each.reduce(Interval::hull)?;
                let level = self.level_with(id, *axis, first.load.tensor, source);
                *origin = level.unwrap_or((*origin).clamp(shifts.min, shifts.max));
            }
            Some(place)
        })
    }

    /// The same for a source, if all its readers move over it. A field needs only one that does.
    fn by_readers(&self, id: TensorId, mut reads: Vec<&Read>, is_field: bool) -> Option<Place> {
        if is_field {
            reads.retain(|read| self.place(read.reader).is_some());
        }
        let (tensor, first) = (&self.graph()[id], reads.first()?);
        let is_placed = reads.iter().all(|read| self.place(read.reader).is_some());
        let reader = self.place(first.reader).filter(|_| is_placed)?;
        // One with fewer axes lies along those by which it is read.
        let used = |n: usize| {
            let var = Var::axis(reader[n]?.0);
            let axis = first.load.affine()?.iter().position(|at| at.uses(var))?;
            Some((axis, -(tensor.axes[axis].size() / 2)))
        };
        let mut place = self.centred(id).unwrap_or_else(|| std::array::from_fn(used));
        for (n, own) in place.iter_mut().enumerate() {
            let Some((axis, origin)) = own else { continue };
            let pair =
                |read: &Read| [self.place(read.reader).and_then(|it| it[n]), Some((*axis, 0))];
            let shifts = Grid::shifts(reads.iter().map(|&read| (read, pair(read))))?;
            let level = self.level_with(id, *axis, first.reader, reader[n]);
            *origin = level.unwrap_or((*origin).clamp(-shifts.max, -shifts.min));
        }
        Some(place)
    }

    /// The coordinates of a tensor's cells along an axis of the grid, or of those that a stage computes.
    fn span(&self, id: TensorId, n: usize, is_computed: bool) -> Option<(i64, i64)> {
        let ((axis, origin), tensor) = (self.place(id)?[n]?, &self.graph()[id]);
        let (first, count) = tensor.domain()[axis];
        Some(match is_computed {
            true => (origin + first, origin + first + count.get()),
            false => (origin, origin + tensor.axes[axis].size()),
        })
    }
}

fn hull(ranges: impl IntoIterator<Item = (i64, i64)>) -> (i64, i64) {
    ranges.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0, 1))
}
