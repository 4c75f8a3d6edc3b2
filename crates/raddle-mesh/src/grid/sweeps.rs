//! A program as sweeps over boxes of arrays, in loops.
//!
//! Everything has three axes and one system of coordinates. An axis that an array lacks runs from 0
//! to 1, and is read at 0 from any point.

use raddle_ir::{DType, Expr, Graph, Index, Load, TensorId};
use rustc_hash::FxHashMap;

use super::Error;

/// Half-open ranges of x, y and z.
pub type Region = [(i64, i64); 3];

pub struct Sweeps {
    /// By the position of the tensor that stands for each in expressions.
    pub arrays: Vec<Array>,
    pub body: Vec<Statement>,
    /// For each of the graph's inputs and then outputs, its array, unless no sweep uses that.
    pub ports: Vec<Option<TensorId>>,
    pub graph: Graph,
}

#[derive(Clone)]
pub struct Array {
    pub id: TensorId,
    /// For messages.
    pub name: String,
    pub role: Role,
    pub dtype: DType,
    pub bounds: Region,
    pub has_axis: [bool; 3],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// An input or an output, with its first position among the ports.
    Argument(usize),
    /// A field of the program's own. A sweep fills it first.
    Scratch,
    /// One stage writes it, and only later statements of the same block read it.
    Temp,
    /// How many trips a loop has made.
    Counter,
}

pub enum Statement {
    Sweep(Sweep),
    Loop {
        counter: TensorId,
        trips: i64,
        body: Vec<Statement>,
    },
    /// The first array of each pair takes the memory that the second had. By the end of the program
    /// each has its own again.
    Rotate(Vec<(TensorId, TensorId)>),
}

/// Gives arrays their values at each point of a region. It reads one that it writes only if there is
/// just one, and only at the point itself or outside the region.
pub struct Sweep {
    pub region: Region,
    /// The axes in the expressions are the point's coordinates.
    pub results: Vec<(TensorId, Expr)>,
    pub stage: TensorId,
}

impl std::ops::Index<TensorId> for Sweeps {
    type Output = Array;
    fn index(&self, id: TensorId) -> &Array {
        &self.arrays[id.position()]
    }
}

impl Sweeps {
    /// The arrays that some statement reads or writes, each with whether it is written.
    pub fn used(&self) -> Vec<(&Array, bool)> {
        let mut uses = vec![None; self.arrays.len()];
        let reads = self.body.iter().flat_map(Statement::reads).map(|id| (id, false));
        let writes = self.body.iter().flat_map(Statement::writes).map(|id| (id, true));
        reads.chain(writes).for_each(|(id, is_written)| uses[id.position()] = Some(is_written));
        self.arrays.iter().zip(uses).filter_map(|(array, used)| Some((array, used?))).collect()
    }

    /// The ranges of x and y that hold all the arrays in use.
    pub fn hull(&self) -> [(i64, i64); 2] {
        [0, 1].map(|axis| {
            let used = self.used().into_iter().filter(|each| each.0.has_axis[axis]);
            super::hull(used.map(|each| each.0.bounds[axis]))
        })
    }

    pub fn error(&self, message: impl Into<String>, help: &str) -> Error {
        Error::new(None, message, help)
    }
}

impl Array {
    pub fn extent(&self, axis: usize) -> i64 {
        self.bounds[axis].1 - self.bounds[axis].0
    }
}

/// How far from the point a load reads.
pub fn offset(load: &Load) -> [i64; 3] {
    std::array::from_fn(|n| load.subscripts[n].as_affine().map_or(0, Index::offset))
}

/// The position of the last statement that reads each array.
pub fn last_reads(body: &[Statement]) -> FxHashMap<TensorId, usize> {
    let reads =
        |(n, statement): (usize, &Statement)| statement.reads().into_iter().map(move |id| (id, n));
    body.iter().enumerate().flat_map(reads).collect()
}

impl Sweep {
    pub fn loads(&self) -> impl Iterator<Item = &Load> {
        self.results.iter().flat_map(|result| result.1.loads())
    }

    pub fn error(&self, message: impl Into<String>, help: &str) -> Error {
        Error::new(Some(self.stage), message, help)
    }
}

impl Statement {
    pub fn reads(&self) -> Vec<TensorId> {
        match self {
            Statement::Sweep(sweep) => sweep.loads().map(|load| load.tensor).collect(),
            Statement::Loop { body, .. } => body.iter().flat_map(Statement::reads).collect(),
            Statement::Rotate(_) => Vec::new(),
        }
    }

    pub fn writes(&self) -> Vec<TensorId> {
        match self {
            Statement::Sweep(sweep) => sweep.results.iter().map(|result| result.0).collect(),
            Statement::Loop { body, .. } => body.iter().flat_map(Statement::writes).collect(),
            Statement::Rotate(pairs) => pairs.iter().map(|pair| pair.0).collect(),
        }
    }
}
