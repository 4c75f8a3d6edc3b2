//! Reductions that data limits. Each limit's value becomes a variable, ahead of the loop that it
//! limits, so that `specialize` narrows that loop as it does for a guard.

use raddle_ir::{Condition, Expr, Index, Limit, Ranges, TensorId, Var};
use raddle_schedule::nest::{Block, Loop, LoopKind, Node, Site, for_each_block, sites};
use raddle_schedule::verify::accumulation::may_start_early;

use super::Flattener;
use crate::low::Range;
use crate::mid::{Repeat, Stmt};

/// An integer from data, clamped to `extent` values from `least`, and counted from there by `var`.
#[derive(Clone)]
pub struct Bound {
    /// The stage and the position that it limits, and itself over the loops outside.
    key: (TensorId, Index, Expr, Vec<Condition>),
    least: i64,
    pub var: Var,
    extent: i64,
    number: usize,
}

impl Flattener<'_> {
    /// Makes a variable of `value`, which `reader` reads, clamped to the range from `least` to `most`.
    pub(super) fn bind(
        &mut self,
        reader: TensorId,
        value: Expr,
        guards: Vec<Condition>,
        [least, most]: [i64; 2],
    ) -> Bound {
        let number = |n: i64| Index::from(n).to_expr();
        let clamped =
            value.clone().only_where(guards).max(number(least)).min(number(most)) - number(least);
        let flat = self.flat(reader, &clamped).simplified(&self.ranges(&[]));
        self.frame.tests.push(flat);
        Bound {
            key: (reader, Index::default(), value, Vec::new()),
            least,
            var: self.vars.fresh(),
            extent: most - least + 1,
            number: self.frame.tests.len() - 1,
        }
    }

    /// What `work` makes, inside the definitions of the variables that have been bound since `depth`.
    pub(super) fn with_bounds(
        &mut self,
        depth: usize,
        work: impl FnOnce(&mut Self) -> Vec<Stmt>,
    ) -> Vec<Stmt> {
        let inner = work(self);
        let define = |body, own: Bound| {
            vec![Stmt::For(Range::whole(own.var, own.extent), Repeat::Let(own.number), body)]
        };
        self.bounds.drain(depth..).rfold(inner, define)
    }

    /// Those of the loops outside, and of `inner`.
    pub(super) fn ranges(&self, inner: &[&Loop]) -> Ranges {
        self.outer.iter().chain(inner.iter().copied()).map(|each| (each.var, each.extent)).collect()
    }

    /// The limit's position and its value, in terms of the loops.
    fn placed(&self, block: &Block, limit: &Limit, inner: &[&Loop]) -> (Index, Expr) {
        let ranges = self.ranges(inner);
        let point = Vec::from_iter(block.bindings.iter().map(|own| own.simplified(&ranges)));
        (limit.position.at(&point), block.reading_copies(&limit.value).at(&point))
    }

    /// Binds the values that are known before `each` and that limit it.
    pub(super) fn bind_limits_of(&mut self, each: &Loop) {
        if self.domains.is_empty() || each.kind != LoopKind::Serial || each.time.is_some() {
            return;
        }
        let all = sites(&each.body);
        let written = Vec::from_iter(all.iter().map(|site| site.block.stage));
        for Site { loops, block } in &all {
            let inner = [&[each], &loops[..]].concat();
            for limit in self.domains.get(&block.stage).map_or(Vec::new(), |own| own.limits.clone())
            {
                let (position, value) = self.placed(block, &limit, &inner);
                if position.uses(each.var)
                    && value.loads().iter().all(|load| !written.contains(&load.tensor))
                {
                    self.bind_limit(block, &limit, &inner);
                }
            }
        }
    }

    /// Binds its value, if that can be had safely outside the `inner` loops.
    pub(super) fn bind_limit(&mut self, block: &Block, limit: &Limit, inner: &[&Loop]) {
        let (tensor, ranges) = (&self.graph[block.stage], self.ranges(inner));
        let (value, is_inner) =
            (self.placed(block, limit, inner).1, |var| inner.iter().any(|each| each.var == var));
        let guards = block.guards.iter().map(|guard| guard.simplified(&ranges));
        let (later, mut guards): (Vec<_>, Vec<_>) =
            guards.partition(|guard| guard.0.any_var(is_inner));
        let is_given = value.loads().iter().all(|load| !self.stages.contains(&load.tensor));
        let is_safe = later.is_empty() || is_given;
        // The value is 0 where the guards fail, so the segments of a cut cannot share it.
        let key = (block.stage, limit.position.clone(), value.clone(), block.guards.clone());
        if value.any_index(|index| index.any_var(is_inner))
            || self.bounds.iter().any(|known| known.key == key)
            || !(inner.is_empty() || is_safe && self.graph.reads_inside(tensor, &limit.value))
        {
            return;
        }
        let used = tensor
            .all_axes()
            .zip(&block.bindings)
            .enumerate()
            .filter(|own| limit.value.uses(Var::axis(own.0)));
        guards.extend(used.flat_map(|(_, (axis, at))| axis.holds(&at.simplified(&ranges))));
        if guards.iter().all(|guard| !guard.0.any_var(is_inner)) {
            let positions = limit.position.bounds(&tensor.ranges());
            let bound =
                self.bind(block.stage, value, guards, [positions.min - 1, positions.max + 1]);
            self.bounds.push(Bound { key, ..bound });
        }
    }

    /// The conditions outside which a reduction's block changes nothing, and its value inside them.
    pub(super) fn in_domain(
        &self,
        block: &Block,
        inner: &[&Loop],
    ) -> Option<(Vec<Condition>, Expr)> {
        let domain = self.domains.get(&block.stage)?;
        let mut conditions = Vec::from_iter(
            domain.conditions.iter().map(|own| own.map(|index| index.at(&block.bindings))),
        );
        let (mut term, identity) = (
            domain.term.clone(),
            self.graph[block.stage].stage()?.reducer.identity(domain.term.dtype()),
        );
        for limit in domain.limits.iter().rev() {
            let (position, value) = self.placed(block, limit, inner);
            let key = (block.stage, limit.position.clone(), value, block.guards.clone());
            match self.bounds.iter().find(|own| own.key == key) {
                Some(own) => {
                    conditions.extend(limit.conditions(position, Index::from(own.var) + own.least))
                }
                None => term = limit.test().pick(term, identity.clone()),
            }
        }
        Some((conditions, self.decided_value(block, &term).at(&block.bindings)))
    }

    /// Starts the results of a reduction that data limits before its outermost loop, since its first
    /// point may be skipped.
    pub(super) fn start_early(&mut self, top: &Loop) -> Option<Vec<Stmt>> {
        let (graph, id) = (self.graph, top.owner);
        (top.reduces && top.extent > 1 && self.is_limited(id) && !self.is_started(id))
            .then_some(())?;
        may_start_early(graph, &self.outer, top).then_some(())?;
        let (identity, location) =
            (graph[id].stage()?.reducer.identity(graph[id].dtype), self.location(id));
        self.started.push(id);
        Some(self.along(&first_iterations(&[Node::Loop(top.clone())], id), &|block, lanes| {
            let is_first =
                block.reduction(graph).iter().flat_map(|at| Condition::equal(at.clone(), 0));
            let guards = block.guards.iter().cloned().chain(is_first).collect();
            vec![location.store(block.spatial(graph), identity.clone(), guards, lanes)]
        }))
    }

    pub(super) fn is_limited(&self, id: TensorId) -> bool {
        self.domains.get(&id).is_some_and(|domain| !domain.limits.is_empty())
    }

    /// Whether the results of a reduction hold something before its first point.
    pub(super) fn is_started(&self, id: TensorId) -> bool {
        self.started.contains(&id) || self.graph[id].update().is_some() || self.has_one_term(id)
    }
}

/// The blocks of `stage`, in the first iteration of each loop of its reduction.
fn first_iterations(nodes: &[Node], stage: TensorId) -> Vec<Node> {
    let kept = |node: &Node| match node {
        Node::Block(block) => Vec::from_iter((block.stage == stage).then(|| node.clone())),
        Node::Loop(each) => match first_iterations(&each.body, stage) {
            mut body if body.is_empty() || each.reduces && each.owner == stage => {
                for_each_block(&mut body, &mut |block| {
                    block.substitute(&|var| (var == each.var).then(Index::default))
                });
                body
            }
            body => each.header().around(body),
        },
    };
    nodes.iter().flat_map(kept).collect()
}
