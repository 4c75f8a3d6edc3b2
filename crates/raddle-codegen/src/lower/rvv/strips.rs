//! Puts a loop over strips around vector statements: around a whole register tile with its
//! reduction where it can, so that the tile grows with the machine's vectors.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;

use raddle_ir::{Condition, DType, Expr, Index, Interval, Ranges, Reducer, Subscript};

use super::lanes::Contents;
use super::masks::{Guard, hide_lanes};
use super::{LANE, STRIP, WHOLE};
use crate::low::{Lanes, MemoryId, Place, Range};
use crate::mid::simplify::{simplified, simplified_store};
use crate::mid::{Frame, Repeat, Stmt, Store, VectorLoop};

const SCALABLE: VectorLoop = {
    let width = Lanes::SCALABLE.count() as i64;
    VectorLoop { var: LANE, extent: width, width, is_scalable: true }
};

pub fn make_strips(statements: Vec<Stmt>, frame: &Frame) -> Vec<Stmt> {
    let mut ranges = Ranges::default();
    let statements = prepared(simplified(statements, &ranges), &mut ranges);
    let contents = Contents::of(&statements);
    let mut uses = BTreeMap::new();
    contents.accesses().iter().for_each(|each| *uses.entry(each.memory).or_default() += 1);
    let mut maker = Maker { frame, ranges, uses, fixed: BTreeSet::new() };
    let awkward = contents.stores.iter().filter(|store| !maker.suits_partial_lanes(store));
    maker.fixed = awkward.filter_map(|store| maker.partial_lanes(store)).collect();
    maker.body(&statements)
}

/// Gives all vector loops one variable, notes the range of every other loop, and drops the hints:
/// the base instruction set cannot prefetch, and after a fence the length must be set again.
fn prepared(statements: Vec<Stmt>, ranges: &mut Ranges) -> Vec<Stmt> {
    let prepare = |statement| match statement {
        Stmt::For(range, repeat, body) => {
            // The copies of a loop share its variable.
            let known = Some(ranges.get(range.var)).filter(|known| known.is_bounded());
            let own = Interval::below(range.extent);
            ranges.set(range.var, known.map_or(own, |known| known.hull(own)));
            Some(Stmt::For(range, repeat, prepared(body, ranges)))
        }
        Stmt::If(conditions, then, otherwise) => {
            Some(Stmt::If(conditions, prepared(then, ranges), prepared(otherwise, ranges)))
        }
        Stmt::Store(store) => Some(Stmt::Store(match store.lanes {
            Some(lanes) => Store {
                lanes: Some(VectorLoop { var: LANE, ..lanes }),
                // A strip has any number of lanes, so those can narrow no loop.
                domain: store.domain.iter().filter(|own| !own.0.uses(lanes.var)).cloned().collect(),
                ..store.map_indices(&|index| index.replace(lanes.var, &LANE.into()))
            },
            None => store,
        })),
        Stmt::ExitUnless(_) => Some(statement),
        Stmt::Fence | Stmt::Prefetch { .. } => None,
    };
    statements.into_iter().filter_map(prepare).collect()
}

fn map_stores(statements: &[Stmt], change: &impl Fn(&Store) -> Store) -> Vec<Stmt> {
    let map = |statement: &Stmt| match statement {
        Stmt::For(range, repeat, body) => {
            Stmt::For(range.clone(), *repeat, map_stores(body, change))
        }
        Stmt::If(conditions, then, otherwise) => {
            Stmt::If(conditions.clone(), map_stores(then, change), map_stores(otherwise, change))
        }
        Stmt::Store(store) => Stmt::Store(change(store)),
        other => other.clone(),
    };
    statements.iter().map(map).collect()
}

struct Maker<'a> {
    frame: &'a Frame,
    ranges: Ranges,
    /// How many accesses each memory has in the kernel.
    uses: BTreeMap<MemoryId, usize>,
    /// The memories of partial lanes that some statement needs as fixed vectors.
    fixed: BTreeSet<MemoryId>,
}

impl Maker<'_> {
    fn body(&self, mut statements: &[Stmt]) -> Vec<Stmt> {
        let mut result = Vec::new();
        while !statements.is_empty() {
            let attempt = |count| Some((self.in_strips(&statements[..count])?, count));
            let (statement, count) = (self.runs(statements).into_iter().rev().find_map(attempt))
                .unwrap_or_else(|| (self.descend(&statements[0]), 1));
            result.push(statement);
            statements = &statements[count..];
        }
        result
    }

    /// The numbers of leading statements that are worth one loop over strips: the first alone if
    /// it has no real loop, and each run that holds all the uses of a memory fit for registers.
    fn runs(&self, statements: &[Stmt]) -> Vec<usize> {
        let mut runs =
            Vec::from_iter(Contents::of(&statements[..1]).rolled.is_empty().then_some(1));
        let mut seen = BTreeMap::<_, usize>::new();
        for (position, statement) in statements.iter().enumerate() {
            let contents = Contents::of(slice::from_ref(statement));
            let (mut is_linked, mut is_end) = (position == 0, false);
            let before = seen.clone();
            for access in contents.accesses() {
                let is_fixed = !access.address.any_var(|var| contents.rolled.contains(&var));
                if self.is_scratch(access.memory) && is_fixed {
                    let count = seen.entry(access.memory).or_default();
                    *count += 1;
                    is_linked |= before.contains_key(&access.memory);
                    is_end |=
                        before.contains_key(&access.memory) && *count == self.uses[&access.memory];
                }
            }
            if contents.strips(self.frame, &self.ranges).is_none()
                || !(is_linked || contents.rolled.is_empty())
            {
                break;
            }
            runs.extend(is_end.then_some(position + 1));
        }
        runs
    }

    fn descend(&self, statement: &Stmt) -> Stmt {
        match statement {
            Stmt::For(range, repeat, body) => (self.joined(range, *repeat, body))
                .and_then(|body| self.in_strips(&body))
                .unwrap_or_else(|| Stmt::For(range.clone(), *repeat, self.body(body))),
            Stmt::If(conditions, then, otherwise) => {
                Stmt::If(conditions.clone(), self.body(then), self.body(otherwise))
            }
            Stmt::Store(store) if self.is_on_all_lanes(store) => {
                let whole = Stmt::Store(Store { lanes: Some(SCALABLE), ..store.clone() });
                Stmt::For(Range::whole(WHOLE, SCALABLE.extent), Repeat::Serial, vec![whole])
            }
            other => other.clone(),
        }
    }

    /// The body of a loop that only cuts a vector loop into pieces, with that loop whole again.
    fn joined(&self, outer: &Range, repeat: Repeat, body: &[Stmt]) -> Option<Vec<Stmt>> {
        let contents = Contents::of(body);
        let piece = contents.stores.first()?.lanes?.extent;
        let continues = |index: &Index| {
            index
                .stride(LANE)
                .is_some_and(|stride| index.stride(outer.var) == stride.checked_mul(piece))
        };
        let is_joinable = |store: &&Store| {
            let partial = self.partial_lanes(store).map(|_| &store.address);
            let breaks = |index: &Index| {
                !continues(index) && (Some(index) != partial || index.uses(outer.var))
            };
            store.lanes.is_some_and(|lanes| lanes.extent == piece)
                && !breaks(&store.address)
                && !store.value.any_index(breaks)
                && store.guards.iter().all(|guard| continues(&guard.0))
        };
        if repeat != Repeat::Serial
            || !contents.rolled.is_empty()
            || !contents.stores.iter().all(is_joinable)
        {
            return None;
        }
        let (extent, mut ranges) = (outer.extent.checked_mul(piece)?, self.ranges.clone());
        ranges.set(LANE, Interval::below(extent));
        let lower =
            outer.lower.iter().map(|first| Condition::at_least(LANE, first.clone() * piece));
        let upper = outer.upper.iter().map(|end| Condition::less(LANE, end.clone() * piece));
        let limits: Vec<_> = lower.chain(upper).collect();
        Some(map_stores(body, &|store| {
            let mut store = store.map_indices(&|index| index.replace(outer.var, &Index::default()));
            store.lanes = store.lanes.map(|lanes| VectorLoop { extent, ..lanes });
            store.guards.extend(limits.iter().cloned());
            simplified_store(&store, &ranges).unwrap_or(store)
        }))
    }

    fn in_strips(&self, statements: &[Stmt]) -> Option<Stmt> {
        let contents = Contents::of(statements);
        let is_apart = |store: &&Store| {
            self.is_on_all_lanes(store)
                || self.partial_lanes(store).is_some_and(|memory| self.fixed.contains(&memory))
        };
        let range = contents
            .strips(self.frame, &self.ranges)
            .filter(|_| !contents.stores.iter().any(is_apart))?;
        let mut uses = BTreeMap::<_, usize>::new();
        contents.accesses().iter().for_each(|each| *uses.entry(each.memory).or_default() += 1);
        // What lives within one strip starts at the same cell for each, and so can be registers.
        let first_lane = |memory: MemoryId| {
            let is_own = self.is_scratch(memory)
                && uses[&memory] == self.uses[&memory]
                && range.lower.is_empty();
            let restarts = is_own || self.frame.memories[memory.0].holds_partial_lanes;
            if restarts { Index::default() } else { STRIP.into() }
        };
        let moved = |index: &Index, first: Index| index.replace(LANE, &(first + LANE));
        let placed = |node: Expr| match node.as_load().map(|load| (load, &load.subscripts[..])) {
            Some((load, [Subscript::Affine(address)])) => {
                let memory = Frame::memory_of(load);
                Frame::load(memory, node.dtype(), address.replace(STRIP, &first_lane(memory)))
            }
            _ => node,
        };
        let moved_loads = |value: &Expr| {
            let from_strip = value.map_indices(&|index| moved(index, STRIP.into()));
            hide_lanes(&from_strip.rewrite(&mut &placed), Guard::None)
        };
        let body = map_stores(statements, &|store| Store {
            lanes: Some(SCALABLE),
            guards: store.guards.iter().filter(|guard| !guard.0.uses(LANE)).cloned().collect(),
            address: moved(&store.address, first_lane(store.memory)),
            value: moved_loads(&store.value),
            ..store.clone()
        });
        Some(Stmt::For(range, Repeat::Serial, body))
    }

    fn is_scratch(&self, memory: MemoryId) -> bool {
        let memory = &self.frame.memories[memory.0];
        !matches!(memory.place, Place::Argument(_)) && !memory.holds_partial_lanes
    }

    /// The memory of partial lanes that the store starts, updates or folds.
    fn partial_lanes(&self, store: &Store) -> Option<MemoryId> {
        let read = store.value.loads().into_iter().map(Frame::memory_of);
        [store.memory]
            .into_iter()
            .chain(read)
            .find(|each| self.frame.memories[each.0].holds_partial_lanes)
    }

    /// Whether it starts or folds scalable partial lanes. Every lane takes part in those, however
    /// short the strips are.
    fn is_on_all_lanes(&self, store: &Store) -> bool {
        self.partial_lanes(store).is_some_and(|memory| !self.fixed.contains(&memory))
            && (store.fold.is_some() || store.value.as_constant().is_some())
    }

    fn suits_partial_lanes(&self, store: &Store) -> bool {
        if self.is_on_all_lanes(store) {
            let folds = store.fold != Some(Reducer::Prod) && store.value.dtype() != DType::Bool;
            return folds
                && store.lanes.is_some()
                && !store.guards.iter().any(|guard| guard.0.uses(LANE));
        }
        let alone = [Stmt::Store(store.clone())];
        self.partial_lanes(store) == Some(store.memory)
            && Contents::of(&alone).strips(self.frame, &self.ranges).is_some()
    }
}
