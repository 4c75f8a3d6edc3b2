//! What one thread of a GPU kernel does, with values that are still expressions.

use raddle_ir::{Condition, DType, Expr, Index, Reducer, Var};

use crate::low::MemoryId;
use crate::low::gpu::{Cell, Device};
use crate::mid::Frame;

impl Cell {
    pub fn load(&self, dtype: DType) -> Expr {
        Frame::load(self.memory, dtype, self.address.clone())
    }

    pub fn of(load: &raddle_ir::Load) -> Cell {
        let address = load.subscripts[0].as_affine().expect("an address comes first");
        Cell::new(Frame::memory_of(load), address.clone())
    }

    fn map(&self, change: &impl Fn(&Index) -> Index) -> Cell {
        Cell::new(self.memory, change(&self.address))
    }
}

/// Tells apart the statements of different blocks, whose threads may share out cells differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin(pub usize);

#[derive(Clone, Debug)]
pub enum Stmt {
    For {
        var: Var,
        extent: i64,
        /// Where a run ends it sooner.
        end: Option<Index>,
        is_unrolled: bool,
        body: Vec<Stmt>,
    },
    /// Never holds a statement that threads must reach together.
    If(Vec<Condition>, Vec<Stmt>),
    Store {
        to: Cell,
        value: Expr,
        origin: Origin,
    },
    /// One aligned access of several elements.
    Move {
        to: Cell,
        from: Cell,
        bytes: i64,
        origin: Origin,
    },
    /// From here on the memory holds other elements.
    Reuse(MemoryId),
    /// Leaves in each of `lanes` neighbouring threads the reduction of all their values.
    Shuffle {
        cell: Cell,
        dtype: DType,
        reducer: Reducer,
        lanes: i64,
    },
    /// What the loading warp does at this place of the loops.
    Fetch(Vec<Stmt>),
    Device(Device),
}

impl Stmt {
    pub fn when(conditions: Vec<Condition>, body: Vec<Stmt>) -> Vec<Stmt> {
        match conditions.is_empty() || body.is_empty() {
            true => body,
            false => vec![Stmt::If(conditions, body)],
        }
    }

    pub fn repeated(var: Var, extent: i64, is_unrolled: bool, body: Vec<Stmt>) -> Vec<Stmt> {
        vec![Stmt::For { var, extent, end: None, is_unrolled, body }]
    }

    pub fn unrolled(var: Var, extent: i64, body: Vec<Stmt>) -> Vec<Stmt> {
        Stmt::repeated(var, extent, true, body)
    }

    pub fn body(&self) -> &[Stmt] {
        match self {
            Stmt::For { body, .. } | Stmt::If(_, body) => body,
            _ => &[],
        }
    }

    /// It and the statements inside it.
    pub fn all(&self) -> Vec<&Stmt> {
        std::iter::once(self).chain(self.body().iter().flat_map(Stmt::all)).collect()
    }

    /// Rebuilds the statements directly inside it.
    pub fn map_body(mut self, change: impl FnOnce(Vec<Stmt>) -> Vec<Stmt>) -> Stmt {
        if let Stmt::For { body, .. } | Stmt::If(_, body) = &mut self {
            *body = change(std::mem::take(body));
        }
        self
    }

    /// Passes the indices of a statement that fills a tile through `change`.
    pub fn map_indices(&self, change: &impl Fn(&Index) -> Index) -> Stmt {
        let mut mapped = self.clone();
        match &mut mapped {
            Stmt::If(conditions, _) => conditions.iter_mut().for_each(|c| *c = c.map(change)),
            Stmt::Store { to, value, .. } => {
                (*to, *value) = (to.map(change), value.map_indices(change));
            }
            Stmt::Move { to, from, .. } => (*to, *from) = (to.map(change), from.map(change)),
            Stmt::Device(Device::Expect { barrier: cell, .. } | Device::Prefetch(cell)) => {
                *cell = cell.map(change)
            }
            Stmt::Device(Device::Bulk { tile, coordinates, barrier, .. }) => {
                (*tile, *barrier) = (tile.map(change), barrier.as_ref().map(|b| b.map(change)));
                coordinates.iter_mut().for_each(|index| *index = change(index));
            }
            Stmt::For { .. } | Stmt::Device(Device::ProxyFence) => {}
            other => unreachable!("{other:?} fills no tile"),
        }
        mapped.map_body(|body| body.iter().map(|inner| inner.map_indices(change)).collect())
    }

    /// How many statements it makes once it is unrolled.
    pub fn size(&self) -> i64 {
        let inside = self.body().iter().map(Stmt::size).fold(0, i64::saturating_add);
        match self {
            Stmt::For { extent, is_unrolled: true, .. } => inside.saturating_mul(*extent),
            Stmt::For { .. } | Stmt::If(..) => inside,
            _ => 1,
        }
    }
}
