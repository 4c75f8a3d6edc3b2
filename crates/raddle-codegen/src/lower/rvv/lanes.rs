//! Proves that the lanes of some statements have nothing to do with each other, so that any number
//! of them can go through all the statements before the next ones start.

use std::collections::BTreeMap;

use raddle_ir::Function::{Cos, Sin, Tan};
use raddle_ir::index::gcd;
use raddle_ir::{BinaryOp, DType, Expr, ExprKind, Index, Interval, Ranges, UnaryOp, Var};

use super::masks::Guard;
use super::{LANE, STRIP};
use crate::low::{MemoryId, Range};
use crate::mid::{Frame, Repeat, Stmt, Store};

/// The stores among some statements, and the variables of the loops around them.
#[derive(Default)]
pub struct Contents<'a> {
    pub stores: Vec<&'a Store>,
    pub unrolled: Vec<Var>,
    pub rolled: Vec<Var>,
    /// Whether it has something that no strips may go around.
    has_barrier: bool,
}

pub struct Access<'a> {
    pub memory: MemoryId,
    pub address: &'a Index,
    is_store: bool,
}

impl<'a> Contents<'a> {
    pub fn of(statements: &'a [Stmt]) -> Contents<'a> {
        let mut contents = Contents::default();
        contents.add(statements);
        contents
    }

    fn add(&mut self, statements: &'a [Stmt]) {
        for statement in statements {
            match statement {
                Stmt::For(range, repeat, body) => {
                    let is_unrolled = *repeat == Repeat::Unrolled;
                    if is_unrolled { &mut self.unrolled } else { &mut self.rolled }.push(range.var);
                    self.has_barrier |= matches!(repeat, Repeat::Parallel | Repeat::Let(_));
                    self.add(body);
                }
                Stmt::If(_, then, otherwise) => {
                    [then, otherwise].into_iter().for_each(|each| self.add(each))
                }
                Stmt::Store(store) => self.stores.push(store),
                Stmt::ExitUnless(_) => self.has_barrier = true,
                Stmt::Fence | Stmt::Prefetch { .. } => {}
            }
        }
    }

    fn binds(&self, var: Var) -> bool {
        self.unrolled.contains(&var) || self.rolled.contains(&var)
    }

    pub fn accesses(&self) -> Vec<Access<'a>> {
        let mut accesses = Vec::new();
        for store in &self.stores {
            accesses.push(Access { memory: store.memory, address: &store.address, is_store: true });
            accesses.extend(store.value.loads().into_iter().map(|load| Access {
                memory: Frame::memory_of(load),
                address:
                    load.subscripts[0].as_affine().expect("the first subscript is the address"),
                is_store: false,
            }));
        }
        accesses
    }

    /// The lanes that all the stores cover, if strips may go around them.
    pub fn strips(&self, frame: &Frame, ranges: &Ranges) -> Option<Range> {
        let mut covered = self.stores.iter().map(|store| self.covered(store));
        let range = covered.next()??;
        let is_same = |other: Range| {
            (other.extent, &other.lower, &other.upper) == (range.extent, &range.lower, &range.upper)
        };
        if self.has_barrier || !covered.all(|other| other.is_some_and(is_same)) {
            return None;
        }
        let longest =
            range.upper.iter().map(|end| end.bounds(ranges).max).fold(range.extent, i64::min);
        let mut by_memory = BTreeMap::<_, Vec<_>>::new();
        self.accesses()
            .into_iter()
            .for_each(|each| by_memory.entry(each.memory).or_default().push(each));
        // The verifier has shown that a cell which is only written is written once.
        let is_safe = |(memory, accesses): (&MemoryId, &Vec<Access>)| {
            frame.memories[memory.0].holds_partial_lanes
                || accesses.iter().all(|each| each.is_store == accesses[0].is_store)
                || self.keeps_lanes_apart(accesses, longest, ranges)
        };
        by_memory.iter().all(is_safe).then_some(range)
    }

    /// The lanes in which one store's guards hold, if they are the same throughout the statements.
    fn covered(&self, store: &Store) -> Option<Range> {
        let mut range = Range::whole(STRIP, store.lanes.filter(|_| store.fold.is_none())?.extent);
        for guard in store.guards.iter().filter(|guard| guard.0.uses(LANE)) {
            let rest = guard.0.replace(LANE, &Index::default());
            match guard.0.stride(LANE).filter(|_| !rest.any_var(|var| self.binds(var)))? {
                stride @ 1.. => range.lower.push((-rest + (stride - 1)) / stride),
                stride => range.upper.push(rest / -stride + 1),
            }
        }
        range.lower.sort();
        range.upper.sort();
        (store.address.stride(LANE)? != 0 && has_strip_form(&store.value, Guard::None))
            .then_some(range)
    }

    /// Whether no cell is reached from two lanes, of which there are at most `count`.
    fn keeps_lanes_apart(&self, accesses: &[Access], count: i64, ranges: &Ranges) -> bool {
        let first = accesses[0].address;
        let Some(stride) = first.stride(LANE).map(i64::abs) else { return false };
        let (mut step, mut span) = (0, None::<Interval>);
        for Access { address, .. } in accesses {
            let (inner, outer) = address.partition(|var| self.binds(var));
            let shift = outer - first.partition(|var| self.binds(var)).1;
            let Some(shift) = shift.as_constant() else { return false };
            step = gcd(gcd(step, inner.step()), shift);
            let reach = (inner + shift).bounds(ranges);
            span = Some(span.map_or(reach, |span| span.hull(reach)));
        }
        // Either each step jumps over all the lanes, or each lane jumps over all the steps.
        step.abs() >= count.saturating_mul(stride)
            || span.is_some_and(|span| span.count() <= stride)
    }
}

/// Whether each operation that differs between lanes is a few instructions at any length.
fn has_strip_form(expr: &Expr, guard: Guard) -> bool {
    let varies = |expr: &Expr| {
        expr.any_index(|index| index.uses(LANE))
            || guard == Guard::ByLane && !expr.loads().is_empty()
    };
    if !varies(expr) {
        return true;
    }
    let is_possible = match expr.kind() {
        ExprKind::Index(index) => index.stride(LANE) == Some(1),
        ExprKind::Load(load) => {
            let stride = load.subscripts[0].as_affine().and_then(|address| address.stride(LANE));
            stride.is_some_and(|stride| stride == 1 || load.subscripts.len() == 1)
                && Frame::lookups(load).all(|own| guard != Guard::ByLane && !varies(own.1))
        }
        // These have a slow path for single lanes.
        ExprKind::Unary(op, _) => !matches!(op, UnaryOp::Library(Sin | Cos | Tan)),
        ExprKind::Binary(BinaryOp::Div | BinaryOp::Rem, _, b) if b.dtype().is_integer() => {
            b.as_constant().is_some()
        }
        ExprKind::Binary(op, ..) => !matches!(op, BinaryOp::Rem | BinaryOp::Within),
        ExprKind::Select(condition, ..) => !(varies(condition) && expr.has_lookup()),
        ExprKind::If(conditions, ..) => conditions.iter().all(|each| each.0.stride(LANE).is_some()),
        ExprKind::Cast(from) => (from.dtype(), expr.dtype()) != (DType::F64, DType::F16),
        ExprKind::Constant(_) => true,
    };
    is_possible
        && expr.kind().operands().into_iter().all(|each| has_strip_form(each, guard.within(expr)))
}
