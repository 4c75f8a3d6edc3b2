//! Skips the stages that a choice by data makes needless. Where a choice is the same throughout an
//! iteration, and one side alone reads a tensor that the loop holds, each side gets a body of its own.

use raddle_ir::{Expr, ExprKind, TensorId};
use raddle_schedule::nest::{Block, Loop, LoopKind, Node, Site, loops, sites};

use super::Flattener;
use crate::low::Range;
use crate::mid::{Repeat, Stmt};

pub struct Decision {
    stage: TensorId,
    /// Over the stage's axes.
    test: Expr,
    holds: bool,
}

impl Flattener<'_> {
    /// The body of a loop, which is the last of `self.outer`, if it is worth two branches.
    pub(super) fn branches(&mut self, each: &Loop) -> Option<Vec<Stmt>> {
        if self.time_loop.is_some() {
            return None;
        }
        let all = sites(&each.body);
        let chosen = self.chosen_copy(each, &all);
        if chosen.is_none() && (each.locals.is_empty() || !self.decided.is_empty()) {
            return None;
        }
        // A limit's value is read even where its test is settled.
        let tests = all
            .iter()
            .filter(|site| !self.is_limited(site.block.stage))
            .flat_map(|site| tests_of(site.block, self));
        let tests = chosen.clone().map_or_else(|| Vec::from_iter(tests), |own| vec![own]);
        tests.into_iter().find_map(|(stage, test)| {
            let steady = self.steady_test(&all, stage, &test)?;
            let decisions =
                [true, false].map(|holds| Decision { stage, test: test.clone(), holds });
            let sides = decisions.map(|decision| self.with(decision, |this| this.pruned(each)));
            let prunes = sides.iter().any(|side| sites(&side.1.body).len() < all.len());
            (prunes || chosen.is_some()).then_some(())?;
            let flat = self.flat(stage, &steady);
            self.frame.tests.push(flat);
            let number = self.frame.tests.len() - 1;
            Some(Vec::from_iter(sides.map(|(decision, side)| {
                let (decision, body) = self.with(decision, |this| this.iteration(&side));
                Stmt::For(
                    Range::whole(self.vars.fresh(), 1),
                    Repeat::When(number, decision.holds),
                    body,
                )
            })))
        })
    }

    /// The test by which a lone stage copies one whole tensor or another, which need not both be read.
    fn chosen_copy(&self, each: &Loop, all: &[Site]) -> Option<(TensorId, Expr)> {
        let [Site { block, loops }] = all else { return None };
        let is_in_task = loops.iter().all(|own| own.kind != LoopKind::Parallel);
        let is_map = !self.graph[block.stage].is_reduction() && each.kind != LoopKind::Vector;
        let body = (is_in_task && is_map && !loops.is_empty()).then(|| self.decided_body(block))?;
        let ExprKind::Select(test, copied, _) = body.kind() else { return None };
        (copied.as_load().is_some() && !test.any_index(|own| own.any_var(|var| !var.is_size())))
            .then(|| (block.stage, test.clone()))
    }

    fn with<T>(&mut self, decision: Decision, work: impl FnOnce(&mut Self) -> T) -> (Decision, T) {
        self.decided.push(decision);
        let result = work(self);
        (self.decided.pop().expect("it is still the last"), result)
    }

    /// The block's body, without the choices that are made.
    pub(super) fn decided_body(&self, block: &Block) -> Expr {
        self.decided_value(block, &self.graph[block.stage].stage().expect("it is a stage").body)
    }

    pub(super) fn decided_value(&self, block: &Block, value: &Expr) -> Expr {
        let own = self.decided.iter().filter(|decision| decision.stage == block.stage);
        own.fold(block.reading_copies(value), |body, Decision { test, holds, .. }| {
            body.rewrite(&mut |node| match node.kind() {
                ExprKind::Select(own, a, b) if own == test => if *holds { a } else { b }.clone(),
                _ => node,
            })
        })
    }

    /// The test over the loops outside, if it depends on no other, nor on what the kernel computes.
    /// It is also made in iterations that no block runs in, so it guards its own loads.
    fn steady_test(&self, all: &[Site], stage: TensorId, test: &Expr) -> Option<Expr> {
        let at = |site: &Site| {
            let outer = self.outer.iter().chain(site.loops.iter().copied());
            let ranges = outer.map(|each| (each.var, each.extent)).collect();
            let own = test.at(&site.block.bindings).simplified(&ranges);
            (!own.any_index(|index| index.any_var(|var| site.is_inside(var)))).then_some(own)
        };
        let mut each = all.iter().filter(|site| site.block.stage == stage).map(at);
        let first = each.next()??;
        each.all(|other| other.as_ref() == Some(&first)).then_some(())?;
        let mut inside = Vec::new();
        for load in first.loads() {
            let is_given = !self.stages.contains(&load.tensor);
            let (axes, subscripts) =
                (&self.graph[load.tensor].axes, load.affine().filter(|_| is_given)?);
            inside.extend(axes.iter().zip(&subscripts).flat_map(|(axis, index)| axis.holds(index)));
        }
        let mut is_guarded = false;
        first.visit(&mut |node| is_guarded |= matches!(node.kind(), ExprKind::If(..)));
        (!is_guarded).then(|| Expr::when(inside, first, Expr::number(test.dtype(), 1.0)))
    }

    /// The loop without the tensors of its own that nothing reads.
    fn pruned(&self, each: &Loop) -> Loop {
        let mut pruned = each.clone();
        loop {
            let bodies = Vec::from_iter(
                sites(&pruned.body).iter().map(|site| self.decided_body(site.block)),
            );
            let is_read = |id| bodies.iter().flat_map(Expr::loads).any(|load| load.tensor == id);
            let holders = loops(&pruned.body).into_iter().chain([&pruned]);
            let held = Vec::from_iter(holders.flat_map(|each| &each.locals).map(|local| local.0));
            let Some(needless) = held.into_iter().find(|&id| !is_read(id)) else { return pruned };
            remove(&mut pruned, needless);
        }
    }
}

fn tests_of(block: &Block, flattener: &Flattener) -> Vec<(TensorId, Expr)> {
    let mut tests = Vec::new();
    block.body(flattener.graph).visit(&mut |node| {
        if let ExprKind::Select(test, ..) = node.kind() {
            tests.push((block.stage, test.clone()));
        }
    });
    tests
}

fn remove(from: &mut Loop, stage: TensorId) {
    from.locals.retain(|local| local.0 != stage);
    from.body.retain_mut(|node| match node {
        Node::Block(block) => block.stage != stage,
        Node::Loop(inner) => {
            remove(inner, stage);
            !inner.body.is_empty()
        }
    });
}
