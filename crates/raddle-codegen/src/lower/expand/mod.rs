//! Unrolls loops and cuts vector loops into vectors.

mod conversions;
mod dots;
mod formula;
mod functions;
mod integers;
mod math;
mod operators;
mod stores;
mod values;
mod writer;

use raddle_ir::{
    BinaryOp, Condition, DType, Expr, ExprKind, Index, Interval, Load, Ranges, Subscript, Var,
};
use raddle_target::Target;

use super::MAX_INSTRUCTIONS;
use crate::low::{Function, Inst, Lanes, Mask, Range};
use crate::mid::simplify::simplified_store;
use crate::mid::{Frame, Repeat, Stmt, Store, VectorLoop};
pub use writer::{Piece, Writer};

/// `None` if the result is too large.
pub fn expand(statements: &[Stmt], frame: Frame, target: &Target) -> Option<Function> {
    let mut expander = Expander {
        writer: Writer::new(&frame, Some(target)),
        ranges: Ranges::default(),
        in_parallel: false,
        has_masks: !target.is_scalable(),
        steps: 0,
    };
    expander.statements(statements)?;
    let (body, types) = expander.writer.finish();
    Some(frame.into_function(body, types))
}

struct Expander<'a> {
    writer: Writer<'a>,
    /// An unrolled loop has one value here.
    ranges: Ranges,
    in_parallel: bool,
    /// Whether a vector of fixed width can have a mask that is worked out at run time.
    has_masks: bool,
    /// Unrolled iterations so far, which count even where they leave no instruction.
    steps: usize,
}

impl Expander<'_> {
    fn statements(&mut self, statements: &[Stmt]) -> Option<()> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    fn nested(&mut self, fill: impl FnOnce(&mut Self) -> Option<()>) -> Option<Vec<Inst>> {
        let outer = self.writer.open();
        fill(self)?;
        Some(self.writer.close(outer))
    }

    fn statement(&mut self, statement: &Stmt) -> Option<()> {
        match statement {
            Stmt::For(range, Repeat::Unrolled, body) => {
                for value in 0..range.extent {
                    self.steps += 1;
                    self.ranges.set(range.var, Interval::new(value, value));
                    self.statements(body)?;
                }
            }
            Stmt::For(range, Repeat::When(test, holds), body) => {
                self.ranges.set(range.var, Interval::below(1));
                let was_parallel = self.in_parallel;
                self.in_parallel |= !holds;
                let then = self.nested(|this| this.statements(body))?;
                self.in_parallel = was_parallel;
                // In one function, the loops of one side would cost the other its registers.
                let then = if *holds { then } else { vec![Inst::Parallel(Vec::new(), then)] };
                let is_true = Condition::less(self.writer.test_value(*test, &self.ranges), 0);
                let condition = if *holds { is_true } else { is_true.negated() };
                self.writer.push(Inst::If(vec![condition], then, Vec::new()));
            }
            Stmt::For(range, Repeat::Let(test), body) => {
                let value = self.writer.test_value(*test, &self.ranges);
                let range = Range { lower: vec![value.clone()], upper: vec![value + 1], ..*range };
                self.ranges.set(range.var, Interval::below(range.extent));
                let body = self.nested(|this| this.statements(body))?;
                self.writer.push(Inst::For(range, body));
            }
            Stmt::ExitUnless(test) => {
                let is_false = Condition(self.writer.test_value(*test, &self.ranges));
                self.writer.push(Inst::If(vec![is_false], vec![Inst::Break], Vec::new()));
            }
            Stmt::For(range, Repeat::Parallel, body) if !self.in_parallel => {
                let (mut ranges, mut body) = (vec![range.clone()], body);
                while let [Stmt::For(range, Repeat::Parallel, inner)] = &body[..] {
                    ranges.push(range.clone());
                    body = inner;
                }
                ranges
                    .iter()
                    .for_each(|range| self.ranges.set(range.var, Interval::below(range.extent)));
                self.in_parallel = true;
                let body = self.nested(|this| this.statements(body))?;
                self.in_parallel = false;
                self.writer.push(Inst::Parallel(ranges, body));
            }
            Stmt::For(range, repeat, body)
                if *repeat != Repeat::Steps
                    && let Some((strip, tail)) = strip_and_tail(range, body) =>
            {
                let last = range.extent - 1;
                self.statement(&Stmt::For(
                    Range::whole(range.var, last),
                    Repeat::Serial,
                    vec![Stmt::Store(strip.clone())],
                ))?;
                self.ranges.set(range.var, Interval::new(last, last));
                for statement in tail {
                    match statement {
                        // What stays in place may become registers, which have one width.
                        Stmt::Store(store) if strip.address.uses(range.var) => {
                            self.store(&narrowed(store))?
                        }
                        other => self.statement(other)?,
                    }
                }
            }
            Stmt::For(range, _, body) if let Some(both) = split_at_dynamic_end(range, body) => {
                self.statements(&both)?
            }
            Stmt::For(range, _, body) => {
                let simplified = |limits: &[Index]| {
                    limits.iter().map(|limit| limit.simplified(&self.ranges)).collect()
                };
                let range = Range {
                    lower: simplified(&range.lower),
                    upper: simplified(&range.upper),
                    ..*range
                };
                self.ranges.set(range.var, Interval::below(range.extent));
                let body = self.nested(|this| this.statements(body))?;
                self.writer.push(Inst::For(range, body));
            }
            Stmt::If(conditions, then, otherwise) => {
                self.branch(
                    conditions,
                    |this| this.statements(then),
                    |this| this.statements(otherwise),
                )?;
            }
            Stmt::Prefetch { memory, address, is_near } => {
                self.writer.push(Inst::Prefetch {
                    memory: *memory,
                    address: address.simplified(&self.ranges),
                    is_near: *is_near,
                });
            }
            Stmt::Store(store) => self.store(store)?,
            Stmt::Fence => self.writer.push(Inst::Fence),
        }
        (self.writer.size() <= MAX_INSTRUCTIONS && self.steps <= 4 * MAX_INSTRUCTIONS).then_some(())
    }

    fn branch(
        &mut self,
        conditions: &[Condition],
        then: impl FnOnce(&mut Self) -> Option<()>,
        otherwise: impl FnOnce(&mut Self) -> Option<()>,
    ) -> Option<()> {
        let mut undecided: Vec<_> =
            conditions.iter().map(|each| each.simplified(&self.ranges)).collect();
        undecided.retain(|each| each.decide(&self.ranges) != Some(true));
        if undecided.iter().any(|each| each.decide(&self.ranges) == Some(false)) {
            return otherwise(self);
        }
        if undecided.is_empty() {
            return then(self);
        }
        let branch = Inst::If(undecided, self.nested(then)?, self.nested(otherwise)?);
        self.writer.push(branch);
        Some(())
    }

    fn store(&mut self, store: &Store) -> Option<()> {
        let Some(VectorLoop { var, extent, .. }) = store.lanes else {
            let Some(store) = simplified_store(store, &self.ranges) else { return Some(()) };
            return self.branch(&store.guards, |this| this.pieces(&store, &[], &[]), |_| Some(()));
        };
        self.ranges.set(var, Interval::below(extent));
        let Some(mut store) = simplified_store(store, &self.ranges) else { return Some(()) };
        let (in_lanes, uniform): (Vec<_>, Vec<_>) =
            store.guards.iter().cloned().partition(|guard| guard.0.uses(var));
        let varies_at_run_time = |condition: &Condition| {
            condition.0.uses(var) && condition.0.any_var(|other| other != var)
        };
        let (ends, fixed): (Vec<_>, Vec<_>) = in_lanes.into_iter().partition(varies_at_run_time);
        if self.has_masks && store.choices().into_iter().flatten().any(varies_at_run_time) {
            store.value = store.value.rewrite(&mut |node| match node.kind() {
                ExprKind::If(own, ..) if own.iter().any(varies_at_run_time) => {
                    self.as_selection(&node, var).unwrap_or(node)
                }
                _ => node,
            });
        }
        let is_maskable =
            |end: &Condition| self.has_masks && end.0.is_dynamic() && end.end_of(var).is_some();
        let by_lane = !ends.iter().all(is_maskable)
            || store.choices().into_iter().flatten().any(varies_at_run_time)
            || has_lookup_by_lane(&store.value, var, false);
        if by_lane {
            let one = Stmt::Store(Store { lanes: None, ..store });
            return self.statement(&Stmt::For(
                Range::whole(var, extent),
                Repeat::Serial,
                vec![one],
            ));
        }
        self.branch(&uniform, |this| this.pieces(&store, &fixed, &ends), |_| Some(()))
    }

    /// A choice by position that computes both its sides, if nothing that they read needs it.
    fn as_selection(&self, choice: &Expr, lane: Var) -> Option<Expr> {
        let ExprKind::If(conditions, a, b) = choice.kind() else { return None };
        let is_safe = |load: &&Load| {
            let memory = &self.writer.frame.memories[Frame::memory_of(load).0];
            let address = load.subscripts[0].as_affine().map(|own| own.bounds(&self.ranges));
            memory.is_always_readable
                && address.is_some_and(|own| Interval::below(memory.elements).contains(own))
        };
        // What all lanes read alike is there if any lane needs it.
        let for_any = match &conditions[..] {
            [only] if only.0.stride(lane).is_some() => {
                vec![only.relaxed(&self.ranges, |var| var == lane)]
            }
            _ => Vec::new(),
        };
        let is_shared = |load: &&Load| {
            !for_any.is_empty() && load.subscripts[0].as_affine().is_some_and(|own| !own.uses(lane))
        };
        let holds = |own: &Condition| {
            let (lanes, others) = own.0.partition(|var| var == lane);
            let is_small =
                |part: &Index| Interval::new(-1 << 30, 1 << 30).contains(part.bounds(&self.ranges));
            let [least, value] = [-others, lanes]
                .map(|part| is_small(&part).then(|| Expr::index(part).cast(DType::I32)));
            Some(least?.at_most(value?))
        };
        let are_safe = a.loads().iter().all(|own| is_safe(own) || is_shared(own))
            && b.loads().iter().all(is_safe);
        (are_safe && !choice.has_lookup()).then_some(())?;
        let tests = conditions.iter().map(holds).collect::<Option<Vec<_>>>()?;
        let selection = tests.into_iter().reduce(|a, b| a.and(b))?.pick(a.clone(), b.clone());
        Some(Expr::when(for_any, selection, b.clone()))
    }

    /// `guards` settle the lanes now, and `ends` cut off the last of them at run time.
    fn pieces(&mut self, store: &Store, guards: &[Condition], ends: &[Condition]) -> Option<()> {
        let mut pieces = vec![Piece::SCALAR];
        if let Some(VectorLoop { var, extent, width, is_scalable }) = store.lanes {
            let piece = |start: i64| {
                let count = width.min(extent - start) as u32;
                let holds = |lane| {
                    guards.iter().all(|guard| guard.0.evaluate(&|_| start + i64::from(lane)) >= 0)
                };
                Piece {
                    var: Some(var),
                    start,
                    lanes: if is_scalable {
                        Lanes::SCALABLE
                    } else {
                        Lanes::Fixed(count.next_power_of_two())
                    },
                    mask: Mask::first(count).keeping(holds),
                }
            };
            pieces = (0..extent)
                .step_by(width as usize)
                .map(piece)
                .filter(|piece| piece.mask != Mask(0))
                .collect();
        }
        let Some(VectorLoop { var, .. }) = store.lanes.filter(|_| !ends.is_empty()) else {
            self.writer.store(store, &pieces, &self.ranges);
            return Some(());
        };
        for piece in pieces {
            let in_lane = |lane: u32| {
                let position = Index::from(piece.start + i64::from(lane));
                Vec::from_iter(
                    ends.iter().map(|end| end.map(|index| index.replace(var, &position))),
                )
            };
            let first = in_lane(piece.mask.lanes().next()?);
            let masked = |this: &mut Self| {
                this.writer.store_up_to(store, piece, ends, &this.ranges);
                Some(())
            };
            let whole = |this: &mut Self| {
                this.writer.store(store, &[piece], &this.ranges);
                Some(())
            };
            let last = in_lane(piece.mask.lanes().next_back()?);
            self.branch(&last, whole, |this| this.branch(&first, masked, |_| Some(())))?;
        }
        Some(())
    }
}

/// The one store of a loop's full strips, and what its last iteration does instead.
fn strip_and_tail<'a>(range: &Range, body: &'a [Stmt]) -> Option<(&'a Store, &'a [Stmt])> {
    let [Stmt::If(test, full, tail)] = body else { return None };
    let [Stmt::Store(strip)] = &full[..] else { return None };
    let is_whole = range.lower.is_empty() && range.upper.is_empty();
    (is_whole && *test == [Condition::less(range.var, range.extent - 1)]).then_some((strip, tail))
}

/// A loop over strips that ends at a run-time size, as one over the full strips and one over the rest.
fn split_at_dynamic_end(range: &Range, body: &[Stmt]) -> Option<[Stmt; 2]> {
    let [Stmt::If(test, full, tail)] = body else { return None };
    let ([test], [Stmt::Store(_)]) = (&test[..], &full[..]) else { return None };
    let end = test.end_of(range.var).filter(Index::is_dynamic)?;
    let (mut early, mut late) = (range.clone(), range.clone());
    early.upper.push(end.clone());
    late.lower.push(end);
    Some([
        Stmt::For(early, Repeat::Serial, full.clone()),
        Stmt::For(late, Repeat::Serial, tail.clone()),
    ])
}

/// The store without the last lanes, where its guards exclude them.
fn narrowed(store: &Store) -> Store {
    let lanes = store.lanes.map(|lanes| {
        let live = Ranges::from_iter([(lanes.var, lanes.extent)]).assuming(&store.guards);
        VectorLoop { extent: live.get(lanes.var).max + 1, ..lanes }
    });
    Store { lanes, ..store.clone() }
}

/// Whether a lookup's position, or whether it counts at all, differs between lanes.
fn has_lookup_by_lane(expr: &Expr, var: Var, is_chosen_by_lane: bool) -> bool {
    let varies = |expr: &Expr| expr.any_index(|index| index.uses(var));
    let is_chosen_by_lane = match expr.kind() {
        _ if !expr.has_lookup() => return false,
        ExprKind::Load(load) => {
            return is_chosen_by_lane
                || load.subscripts.iter().any(
                    |each| matches!(each, Subscript::Lookup { position, .. } if varies(position)),
                );
        }
        ExprKind::Binary(BinaryOp::Within, own, _) => return is_chosen_by_lane || varies(own),
        ExprKind::Select(condition, ..) => is_chosen_by_lane || varies(condition),
        ExprKind::If(conditions, ..) => {
            is_chosen_by_lane || conditions.iter().any(|each| each.0.uses(var))
        }
        _ => is_chosen_by_lane,
    };
    expr.kind()
        .operands()
        .into_iter()
        .any(|operand| has_lookup_by_lane(operand, var, is_chosen_by_lane))
}
