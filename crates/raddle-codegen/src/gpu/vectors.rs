//! A vector loop on a GPU: unrolled, with wide loads and stores where they are provably aligned.

use raddle_ir::index::{Facts, gcd};
use raddle_ir::{Condition, Expr, ExprKind, Index, Interval, Var};

use super::Lowerer;
use super::thread::{Origin, Stmt};
use crate::low::Place;
use crate::low::gpu::Cell;

/// The widest access.
const MAX_BYTES: i64 = 16;
/// A longer loop is cut into strips.
const MAX_LANES: i64 = 32;

#[derive(Clone, Copy)]
struct Lanes {
    var: Var,
    count: i64,
    origin: Origin,
}

impl Lanes {
    fn first(&self, index: &Index) -> Index {
        index.replace(self.var, &Index::default())
    }
}

impl Lowerer<'_> {
    pub(super) fn vector_loop(&mut self, var: Var, extent: i64, body: Vec<Stmt>) -> Vec<Stmt> {
        let (guards, statements) = match &body[..] {
            [Stmt::If(guards, statements)] => (&guards[..], &statements[..]),
            all => (&[][..], all),
        };
        let [Stmt::Store { to, value, origin }] = statements else {
            return Stmt::repeated(var, extent, extent <= MAX_LANES, body);
        };
        if extent > MAX_LANES {
            let count = gcd(extent, 8);
            let (strip, lane) = (self.fresh(extent / count), self.fresh(count));
            let whole = Index::from(strip) * count + lane;
            let within = |index: &Index| index.replace(var, &whole).simplified(&self.ranges);
            let body = vec![body[0].map_indices(&within)];
            let body = if count > 1 { self.vector_loop(lane, count, body) } else { body };
            return Stmt::repeated(strip, extent / count, false, body);
        }
        let lanes = Lanes { var, count: extent, origin: *origin };
        let Some(guards) = self.for_all_lanes(guards, lanes) else {
            return Stmt::unrolled(var, extent, body);
        };
        let mut statements = Vec::new();
        let value = self.with_wide_loads(value, &[], lanes, &mut Vec::new(), &mut statements);
        let (to, stores) = self.staged(to, lanes, true).unwrap_or((to.clone(), Vec::new()));
        let store = Stmt::Store { to, value, origin: *origin };
        statements.extend(Stmt::unrolled(var, extent, vec![store]));
        statements.extend(stores);
        Stmt::when(guards, statements)
    }

    /// The conditions without the lane, if each holds in all lanes or in none.
    fn for_all_lanes(&self, conditions: &[Condition], lanes: Lanes) -> Option<Vec<Condition>> {
        let facts = Facts::new(self.ranges.clone());
        let uniform = |each: &Condition| {
            let first = each.map(|index| lanes.first(index));
            let implies = |a: &Condition, b| facts.assuming([a]).proves(b);
            let is_same = first == *each || (implies(&first, each) && implies(each, &first));
            is_same.then(|| first.simplified(&self.ranges))
        };
        conditions.iter().map(uniform).collect()
    }

    /// `value`, reading registers that `loads` fill.
    fn with_wide_loads(
        &mut self,
        value: &Expr,
        known: &[Condition],
        lanes: Lanes,
        loaded: &mut Vec<(Cell, Vec<Condition>, Cell)>,
        loads: &mut Vec<Stmt>,
    ) -> Expr {
        match value.kind() {
            ExprKind::Load(load) if load.subscripts.len() == 1 => {
                let cell = Cell::of(load);
                if let Some(earlier) = loaded.iter().find(|each| each.0 == cell && each.1 == known)
                {
                    return earlier.2.load(value.dtype());
                }
                let Some((register, moves)) = self.staged(&cell, lanes, false) else {
                    return value.clone();
                };
                loads.extend(Stmt::when(known.to_vec(), moves));
                loaded.push((cell, known.to_vec(), register.clone()));
                register.load(value.dtype())
            }
            ExprKind::If(conditions, then, otherwise) => {
                let Some(conditions) = self.for_all_lanes(conditions, lanes) else {
                    return value.clone();
                };
                let known = [known, &conditions].concat();
                let then = self.with_wide_loads(then, &known, lanes, loaded, loads);
                Expr::when(conditions, then, otherwise.clone())
            }
            _ => value
                .map_operands(|operand| self.with_wide_loads(operand, known, lanes, loaded, loads)),
        }
    }

    /// A register for each lane's cell, and the accesses that fill them or, with `stores`, empty them.
    fn staged(&mut self, cell: &Cell, lanes: Lanes, stores: bool) -> Option<(Cell, Vec<Stmt>)> {
        let memory = &self.output.frame.memories[cell.memory.0];
        let (dtype, start) = (memory.dtype, lanes.first(&cell.address).simplified(&self.ranges));
        let size = dtype.bytes() as i64;
        let run =
            [start.step(), start.offset(), lanes.count].into_iter().fold(MAX_BYTES / size, gcd);
        let gap = (cell.address.clone() - start.clone() - lanes.var).simplified(&self.ranges);
        let is_dense = || gap.bounds(&self.ranges) == Interval::new(0, 0);
        if memory.place == Place::Local || run == 1 || !is_dense() {
            return None;
        }
        let registers = self.output.registers(dtype, lanes.count);
        let access = |first: i64| {
            let (far, near) =
                (Cell::new(cell.memory, start.clone() + first), Cell::new(registers, first));
            let (to, from) = if stores { (far, near) } else { (near, far) };
            Stmt::Move { to, from, bytes: run * size, origin: lanes.origin }
        };
        let accesses = (0..lanes.count).step_by(run as usize).map(access).collect();
        Some((Cell::new(registers, lanes.var), accesses))
    }
}
