//! A program as sweeps over boxes of arrays, in loops: the form that is cut up between processors.
//!
//! Everything has three axes and one system of coordinates. An axis that an array lacks runs from 0
//! to 1, and is read at 0 from any point.

mod body;
mod forward;
mod loops;
mod walk;

use raddle_ir::{DType, Expr, Index, Load, Message, TensorId};
use rustc_hash::FxHashMap;

use crate::{Error, Program, Span};

/// Half-open ranges of x, y and z.
pub type Region = [(i64, i64); 3];

pub struct Sweeps {
    /// By the position of the tensor that stands for each in expressions.
    pub arrays: Vec<Array>,
    pub body: Vec<Statement>,
    /// Of the function.
    pub span: Span,
}

#[derive(Clone)]
pub struct Array {
    pub id: TensorId,
    pub role: Role,
    pub dtype: DType,
    pub bounds: Region,
    pub has_axis: [bool; 3],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A field or a number, with its position among the function's arguments.
    Argument(usize),
    /// A field of the program's own. A sweep fills it first.
    Scratch,
    /// One sweep writes it, and only later statements of the same block read it.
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
/// just one, and only at the point itself.
pub struct Sweep {
    pub region: Region,
    /// The axes in the expressions are the point's coordinates.
    pub results: Vec<(TensorId, Expr)>,
    pub span: Span,
}

impl Program {
    pub fn sweeps(&self) -> Result<Sweeps, Error> {
        let mut sweeps = walk::walk(self)?;
        forward::drop_copies(&mut sweeps.body, &sweeps.arrays);
        Ok(sweeps)
    }
}

impl std::ops::Index<TensorId> for Sweeps {
    type Output = Array;
    fn index(&self, id: TensorId) -> &Array {
        &self.arrays[id.position()]
    }
}

impl Sweeps {
    /// Each sweep, and how many times it runs.
    pub fn all(&self) -> Vec<(&Sweep, f64)> {
        fn within(statement: &Statement, times: f64) -> Vec<(&Sweep, f64)> {
            match statement {
                Statement::Sweep(sweep) => vec![(sweep, times)],
                Statement::Loop { trips, body, .. } => {
                    body.iter().flat_map(|each| within(each, times * *trips as f64)).collect()
                }
                Statement::Rotate(_) => Vec::new(),
            }
        }
        self.body.iter().flat_map(|each| within(each, 1.0)).collect()
    }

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
            let ranges = used.map(|each| each.0.bounds[axis]);
            ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0, 1))
        })
    }

    pub fn error(&self, message: impl Into<String>, help: impl Into<Message>) -> Error {
        Error { span: self.span.clone(), message: message.into(), help: help.into() }
    }
}

impl Array {
    pub fn extent(&self, axis: usize) -> i64 {
        self.bounds[axis].1 - self.bounds[axis].0
    }

    /// Its value at an offset from the point.
    fn at(&self, offset: [i64; 3]) -> Expr {
        let along = |n: usize| if self.has_axis[n] { Index::axis(n) + offset[n] } else { 0.into() };
        Expr::load(self.id, self.dtype, (0..3).map(along))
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

    pub fn error(&self, message: impl Into<String>, help: impl Into<Message>) -> Error {
        Error { span: self.span.clone(), message: message.into(), help: help.into() }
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
