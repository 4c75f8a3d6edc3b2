//! Takes conditions out of the inner loops. A plain loop stops where its guards do, and a tile gets
//! one copy for the full case and one for each tail, in which every condition is a constant.

use raddle_ir::index::Facts;
use raddle_ir::{Condition, Index, Interval, Ranges, Var};

use super::cases::{Case, Factored};
use crate::low::Range;
use crate::mid::simplify::simplified;
use crate::mid::{Repeat, Stmt, Store};

/// The most copies that are made of one statement.
const MAX_VERSIONS: i64 = 64;
/// Operations after unrolling, past which no more copies are made.
const MAX_SIZE: i64 = 12_000;
/// Copies past those limits for guards that would leave a vector scalar, or tests in a small tile.
const RESERVE_VERSIONS: i64 = 4;
/// The most operations in such a tile.
const MAX_TILE_SIZE: i64 = 500;
/// The most operations in a statement that counts as a copy.
const MAX_COPY_SIZE: u32 = 3;
/// The most tails of one condition.
const MAX_TAILS: i64 = 4;
/// The same for the rows that a run-time size leaves of a tile, any of which may be the usual one.
const MAX_DYNAMIC_TAILS: i64 = 8;

pub fn specialize(statements: Vec<Stmt>) -> Vec<Stmt> {
    let versions = MAX_VERSIONS.min(MAX_SIZE / size(&statements).max(1));
    Context {
        plain: Ranges::default(),
        known: Vec::new(),
        bound: Vec::new(),
        unrolled: Vec::new(),
        moving: Vec::new(),
        versions,
        reserve: RESERVE_VERSIONS,
        room: MAX_SIZE,
        splits_choices: true,
    }
    .body(statements)
}

fn size(statements: &[Stmt]) -> i64 {
    let size = |statement: &Stmt| match statement {
        Stmt::For(range, Repeat::Unrolled, body) => size(body).saturating_mul(range.extent),
        Stmt::For(_, Repeat::When(_, false), _) => 0,
        Stmt::For(_, _, body) => size(body),
        Stmt::If(_, then, otherwise) => size(then).saturating_add(size(otherwise)),
        // Loads and constants are mostly shared between the copies of a statement.
        Stmt::Store(store) => {
            (i64::from(store.value.cost()) / 2 + 1)
                * store.lanes.map_or(1, |lanes| (lanes.extent - 1) / lanes.width + 1)
        }
        Stmt::Prefetch { .. } | Stmt::Fence | Stmt::ExitUnless(_) => 1,
    };
    statements.iter().map(size).fold(0, i64::saturating_add)
}

fn copies(cases: &[Case]) -> i64 {
    cases.iter().filter(|case| case.runs).count() as i64
}

#[derive(Clone)]
struct Context {
    plain: Ranges,
    known: Vec<Condition>,
    /// The loops around the current statements.
    bound: Vec<Var>,
    /// Those of them that are unrolled, which settles their conditions anyway.
    unrolled: Vec<Var>,
    /// Those of them that move the tiles of a time loop: its steps, and the loops around them.
    moving: Vec<Var>,
    /// How many copies may still be made.
    versions: i64,
    /// How many more, where a test costs most.
    reserve: i64,
    /// The operations that copies of the current statements may have together.
    room: i64,
    /// Whether choices by position may still get a copy in which they are settled.
    splits_choices: bool,
}

/// A store, seen from a statement around it.
struct Inner<'a> {
    store: &'a Store,
    /// The position of that statement.
    place: usize,
    /// The unrolled and vector loops in between.
    tile: Vec<Var>,
    ranges: Ranges,
}

impl Context {
    fn ranges(&self) -> Ranges {
        self.plain.assuming(&self.known)
    }

    fn assuming(&self, conditions: &[Condition], versions: i64) -> Context {
        Context { known: [&self.known, conditions].concat(), versions, ..self.clone() }
    }

    fn without_copies(self) -> Context {
        Context { versions: 1, reserve: 1, room: 0, ..self }
    }

    fn body(&self, statements: Vec<Stmt>) -> Vec<Stmt> {
        let mut statements = simplified(statements, &self.ranges());
        if let Some(whole) = self.whole_moving_tile(&statements) {
            let inside = self.assuming(&whole, self.versions).body(statements.clone());
            // Rolled up it is small, and must not leave its rows scalar for want of a tail.
            let edge = Context { moving: Vec::new(), versions: 1, ..self.clone() };
            return vec![Stmt::If(whole, inside, edge.body(rolled(statements)))];
        }
        let Some((cases, places)) = self.best_cases(&statements) else {
            return statements.into_iter().map(|statement| self.descend(statement)).collect();
        };
        let after = statements.split_off(places.end);
        let affected = statements.split_off(places.start);
        let copies = copies(&cases).max(1);
        let versions = self.versions / copies;
        let reserve = self.reserve / if copies > self.versions { copies } else { 1 };
        let mut chain = Vec::new();
        for (position, case) in cases.iter().enumerate().rev() {
            let context = Context {
                splits_choices: self.splits_choices && case.is_settled,
                reserve,
                room: self.room / copies,
                ..self.assuming(&case.known, versions)
            };
            let context = if case.is_ragged { context.without_copies() } else { context };
            let copy = context.body(with_base(affected.clone(), case.base.as_ref()));
            chain = if position + 1 == cases.len() {
                copy
            } else {
                vec![Stmt::If(case.test.clone(), copy, chain)]
            };
        }
        [self.body(statements), chain, self.body(after)].concat()
    }

    fn descend(&self, statement: Stmt) -> Stmt {
        let Stmt::For(mut range, repeat, body) = statement else { return statement };
        let mut inner = self.clone();
        inner.plain.set(range.var, Interval::below(range.extent));
        inner.bound.push(range.var);
        inner.unrolled.extend((repeat == Repeat::Unrolled).then_some(range.var));
        if repeat == Repeat::Steps {
            inner.moving = inner.bound.clone();
        }
        if matches!(repeat, Repeat::Serial | Repeat::Steps) {
            let limits = inner.clamp(&mut range, &body);
            inner.known.extend(limits);
        }
        if let Repeat::When(_, false) = repeat {
            // This side is rare, so only the tiles inside its loops are worth their size.
            let is_tile = |each: &Stmt| matches!(each, Stmt::For(_, Repeat::Unrolled, _));
            let small = |each| if is_tile(&each) { rolled(vec![each]) } else { vec![each] };
            let body = body.into_iter().flat_map(small).collect();
            return Stmt::For(range, repeat, inner.without_copies().body(body));
        }
        let body = match <[Stmt; 1]>::try_from(body) {
            // A branch between parallel loops would leave the threads only the outer one to share.
            Ok([next @ Stmt::For(_, Repeat::Parallel, _)]) if repeat == Repeat::Parallel => {
                vec![inner.descend(next)]
            }
            other => inner.body(other.map_or_else(|body| body, Vec::from)),
        };
        Stmt::For(range, repeat, body)
    }

    /// Narrows a loop by the guards and the domains that all its stores have, and returns what then holds in it.
    fn clamp(&self, range: &mut Range, body: &[Stmt]) -> Vec<Condition> {
        let stores = inner_stores(body, &self.ranges());
        let loosest = |inner: &Inner| -> Vec<Condition> {
            let relax =
                |guard: &Condition| guard.relaxed(&inner.ranges, |var| !self.bound.contains(&var));
            inner.store.guards.iter().chain(&inner.store.domain).map(relax).collect()
        };
        let mut common = stores.first().map(loosest).unwrap_or_default();
        for others in stores.iter().skip(1).map(loosest) {
            common.retain(|limit| others.contains(limit));
        }
        common.retain(|limit| {
            let stride =
                limit.0.stride(range.var).filter(|_| limit.decide(&self.ranges()).is_none());
            let rest = limit.0.replace(range.var, &Index::default());
            match stride {
                Some(stride @ 1..) => range.lower.push((-rest + (stride - 1)) / stride),
                Some(stride @ ..=-1) => range.upper.push(rest / -stride + 1),
                _ => return false,
            }
            true
        });
        range.upper.sort();
        range.upper.dedup();
        common
    }

    /// `condition` split into its outer and its tile part, if it has no other.
    fn factor(&self, condition: &Condition, inner: &Inner) -> Option<Factored> {
        let (tile, outer) =
            condition.0.partition(|var| !var.is_size() && !self.bound.contains(&var));
        if !outer.any_var(|var| !self.unrolled.contains(&var)) {
            return None;
        }
        let sign = outer.terms()[0].1.signum();
        let scale = outer.step() * sign;
        let base =
            Index::from_terms(outer.terms().iter().map(|(atom, c)| (atom.clone(), c / scale)), 0);
        let rest = (tile.clone() + outer.offset()).bounds(&inner.ranges);
        (!tile.any_var(|var| !inner.tile.contains(&var))).then_some(Factored { base, scale, rest })
    }

    /// That no moving edge cuts the tile, once all the loops that place it are open. Such edges can
    /// lie anywhere, so a copy for each tail would be too many.
    fn whole_moving_tile(&self, statements: &[Stmt]) -> Option<Vec<Condition>> {
        let mut whole = Vec::new();
        for inner in inner_stores(statements, &self.ranges()) {
            for guard in self.moving_edges(&inner) {
                whole.push(self.factor(guard, &inner)?.always());
            }
        }
        whole.sort();
        whole.dedup_by(|later, kept| later.0.terms() == kept.0.terms());
        let is_new = !whole.iter().all(|each| self.known.contains(each));
        is_new.then_some(whole)
    }

    fn moving_edges<'a>(&self, inner: &Inner<'a>) -> Vec<&'a Condition> {
        let uses = |guard: &Condition, vars: &[Var]| guard.0.any_var(|var| vars.contains(&var));
        let is_edge = |guard: &&Condition| uses(guard, &self.moving) && uses(guard, &inner.tile);
        inner.store.guards.iter().filter(is_edge).collect()
    }

    /// A large kernel has few copies to give, but must not leave its inner tiles scalar for that.
    fn most_copies(&self, affected: &[Stmt], is_guard: bool, is_in_lanes: bool) -> i64 {
        let size = size(affected).max(1);
        let extra = match (is_guard, is_in_lanes) {
            (true, _) if is_in_lanes || size <= MAX_TILE_SIZE => self.reserve,
            (false, true) => MAX_VERSIONS.min(self.room / size),
            _ => 0,
        };
        self.versions.max(extra)
    }

    /// The cases to tell apart here, and the statements that differ between them.
    fn best_cases(&self, statements: &[Stmt]) -> Option<(Vec<Case>, std::ops::Range<usize>)> {
        let ranges = self.ranges();
        let stores = inner_stores(statements, &ranges);
        let mentioning = |bases: &[Index]| {
            let mentions = |inner: &&Inner| {
                let mut conditions =
                    inner.store.guards.iter().chain(inner.store.choices().into_iter().flatten());
                conditions.any(|each| {
                    self.factor(each, inner).is_some_and(|found| bases.contains(&found.base))
                })
            };
            let first = stores.iter().find(mentions).map_or(0, |inner| inner.place);
            first..stores.iter().rfind(mentions).map_or(0, |inner| inner.place) + 1
        };
        // A case that is known already, and still settles nothing, would be split for ever.
        let fit = |cases: &[Case], most: i64| {
            let is_new = |case: &Case| !case.known.iter().all(|each| self.known.contains(each));
            cases.iter().all(is_new) && copies(cases) <= most.max(1)
        };

        for inner in &stores {
            // A small copy can afford a version for each border.
            let is_small = inner.store.value.size() <= MAX_COPY_SIZE;
            let in_lanes = |each: &&Condition| {
                is_small || inner.store.lanes.is_some_and(|lanes| each.0.uses(lanes.var))
            };
            let edges = self.moving_edges(inner);
            let guards = inner
                .store
                .guards
                .iter()
                .filter(|guard| !edges.contains(guard))
                .map(|guard| (guard, true));
            let choices = inner
                .store
                .choices()
                .into_iter()
                .flatten()
                .filter(in_lanes)
                .map(|each| (each, false));
            for (condition, is_guard) in guards.chain(choices) {
                let Some(factored) = self.factor(condition, inner) else { continue };
                let places = mentioning(std::slice::from_ref(&factored.base));
                let is_shared = |other: &Inner| {
                    !places.contains(&other.place)
                        || other.store.guards.iter().any(|each| {
                            self.factor(each, other).is_some_and(|f| f.base == factored.base)
                        })
                };
                let skips = is_guard && stores.iter().all(is_shared);
                let is_row = inner.store.lanes.is_some_and(|lanes| !condition.0.uses(lanes.var));
                let limits = match factored.base.is_dynamic() {
                    true if is_row => &[MAX_DYNAMIC_TAILS, 1, 0][..],
                    true => &[0],
                    false => &[MAX_TAILS],
                };
                let is_in_lanes = !is_row && inner.store.lanes.is_some();
                let most = self.most_copies(&statements[places.clone()], is_guard, is_in_lanes);
                let cases =
                    |&limit| factored.cases(&ranges, skips, limit).filter(|cases| fit(cases, most));
                if let Some(cases) = limits.iter().find_map(cases) {
                    return Some((cases, places));
                }
            }
        }

        if !self.splits_choices || self.versions < 2 {
            return None;
        }
        let undecided = stores.iter().flat_map(|inner| {
            inner.store.choices().into_iter().filter_map(move |choice| {
                // In a time loop, a row's first and last vectors are many, and keep only their masks.
                let is_mask = |own: &Condition| !own.0.any_var(|var| self.bound.contains(&var));
                let open = choice.iter().filter(|own| self.moving.is_empty() || !is_mask(own));
                let all = open.map(|each| self.factor(each, inner)).collect::<Option<Vec<_>>>();
                all.filter(|own| !own.is_empty())
            })
        });
        let undecided: Vec<_> = undecided.collect();
        if let [lone] = &undecided.first()?[..]
            && lone.rest.count() == 1
        {
            return Some((
                lone.cases(&ranges, false, MAX_TAILS).filter(|cases| fit(cases, self.versions))?,
                mentioning(std::slice::from_ref(&lone.base)),
            ));
        }
        let bases = Vec::from_iter(undecided.iter().flatten().map(|each| each.base.clone()));
        Some((self.interior_and_border(undecided.iter().flatten())?, mentioning(&bases)))
    }

    /// Borders are few, so only the interior gets a copy of its own.
    fn interior_and_border<'a>(
        &self,
        choices: impl Iterator<Item = &'a Factored>,
    ) -> Option<Vec<Case>> {
        let mut interior: Vec<_> = choices.map(Factored::always).collect();
        interior.sort();
        interior.dedup_by(|later, kept| later.0.terms() == kept.0.terms());
        if Facts::new(self.plain.clone())
            .assuming(self.known.iter().chain(&interior))
            .is_impossible()
        {
            return None;
        }
        let inside = Case {
            test: interior.clone(),
            known: interior,
            base: None,
            runs: true,
            is_settled: false,
            is_ragged: false,
        };
        let border = Case { test: Vec::new(), known: Vec::new(), base: None, ..inside };
        Some(vec![inside, border])
    }
}

fn inner_stores<'a>(statements: &'a [Stmt], ranges: &Ranges) -> Vec<Inner<'a>> {
    fn collect<'a>(
        statement: &'a Stmt,
        place: usize,
        tile: &[Var],
        ranges: &Ranges,
        found: &mut Vec<Inner<'a>>,
    ) {
        let (mut tile, mut ranges) = (tile.to_vec(), ranges.clone());
        match statement {
            Stmt::For(range, repeat, body) => {
                ranges.set(range.var, Interval::below(range.extent));
                tile.extend((*repeat == Repeat::Unrolled).then_some(range.var));
                body.iter().for_each(|each| collect(each, place, &tile, &ranges, found));
            }
            Stmt::Store(store) => {
                store
                    .lanes
                    .iter()
                    .for_each(|lanes| ranges.set(lanes.var, Interval::below(lanes.extent)));
                tile.extend(store.lanes.map(|lanes| lanes.var));
                found.push(Inner { store, place, tile, ranges });
            }
            Stmt::If(..) => unreachable!("branches are made from the outside in"),
            Stmt::Prefetch { .. } | Stmt::Fence | Stmt::ExitUnless(_) => {}
        }
    }
    let mut found = Vec::new();
    statements
        .iter()
        .enumerate()
        .for_each(|(place, each)| collect(each, place, &[], ranges, &mut found));
    found
}

/// The same with plain loops for the unrolled ones.
fn rolled(statements: Vec<Stmt>) -> Vec<Stmt> {
    let roll = |statement| match statement {
        Stmt::For(range, Repeat::Unrolled, body) => Stmt::For(range, Repeat::Serial, rolled(body)),
        Stmt::For(range, repeat, body) => Stmt::For(range, repeat, rolled(body)),
        other => other,
    };
    statements.into_iter().map(roll).collect()
}

/// Puts the value of a sum into the conditions that hold it.
fn with_base(statements: Vec<Stmt>, base: Option<&(Index, i64)>) -> Vec<Stmt> {
    let Some((sum, value)) = base else { return statements };
    let (first, unit) = &sum.terms()[0];
    let replace = |index: &Index| {
        let scale =
            index.terms().iter().find(|term| term.0 == *first).map_or(0, |term| term.1 / unit);
        let rest = index.clone() - sum.clone() * scale;
        if rest.terms().len() + sum.terms().len() == index.terms().len() {
            rest + value * scale
        } else {
            index.clone()
        }
    };
    let change = |statement| match statement {
        Stmt::For(range, repeat, body) => Stmt::For(range, repeat, with_base(body, base)),
        Stmt::Store(store) => Stmt::Store(store.map_indices(&replace)),
        other => other,
    };
    statements.into_iter().map(change).collect()
}
