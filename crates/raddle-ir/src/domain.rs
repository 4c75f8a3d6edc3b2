//! The points of a reduction that can change its result.
//!
//! A domain is a reading of the body: `sum(k) if c then x else 0` needs only the points where `c`
//! holds. The body alone is the meaning, and a domain only says what may be skipped.

use crate::{
    Axis, BinaryOp, Condition, DType, Expr, ExprKind, Graph, Index, Interval, Reducer, Stage,
    Subscript, Tensor, Var,
};

pub struct Domain {
    pub conditions: Vec<Condition>,
    pub limits: Vec<Limit>,
    /// The body where all those hold. Other tests of data are still in it.
    pub term: Expr,
}

/// A comparison of a position with data.
#[derive(Clone, PartialEq)]
pub struct Limit {
    pub position: Index,
    pub relation: Relation,
    /// An `i64`. It may be evaluated wherever the axes that it uses have their values.
    pub value: Expr,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Relation {
    AtLeast,
    AtMost,
    Equal,
}

impl Limit {
    /// The comparison, with `value` for the data.
    pub fn conditions(&self, position: Index, value: Index) -> Vec<Condition> {
        let [at_least, at_most] = Condition::equal(position, value);
        match self.relation {
            Relation::AtLeast => vec![at_least],
            Relation::AtMost => vec![at_most],
            Relation::Equal => vec![at_least, at_most],
        }
    }

    pub fn test(&self) -> Expr {
        let (position, value) = (Expr::index(self.position.clone()), self.value.clone());
        match self.relation {
            Relation::AtLeast => value.binary(BinaryOp::Le, position),
            Relation::AtMost => position.binary(BinaryOp::Le, value),
            Relation::Equal => position.binary(BinaryOp::Eq, value),
        }
    }

    fn of(tensor: &Tensor, test: &Expr) -> Option<Limit> {
        let ExprKind::Binary(op, left, right) = test.kind() else { return None };
        let oriented = |own: &Expr, other: &Expr, is_left: bool| {
            let position = as_position(tensor, own).filter(|_| !other.loads().is_empty())?;
            let (position, relation) = match (op, is_left) {
                (BinaryOp::Eq, _) => (position, Relation::Equal),
                (BinaryOp::Le, true) => (position, Relation::AtMost),
                (BinaryOp::Lt, true) => (position + 1, Relation::AtMost),
                (BinaryOp::Le, false) => (position, Relation::AtLeast),
                (BinaryOp::Lt, false) => (position - 1, Relation::AtLeast),
                _ => return None,
            };
            Some(Limit { position, relation, value: other.clone().cast(DType::I64) })
        };
        oriented(left, right, true).or_else(|| oriented(right, left, false))
    }
}

/// An index, perhaps cast to a type that holds all its values and compares as an `i64` does.
fn as_position(tensor: &Tensor, expr: &Expr) -> Option<Index> {
    match (expr.kind(), expr.dtype()) {
        (ExprKind::Index(index), _) => Some(index.clone()),
        (ExprKind::Cast(inner), dtype) if dtype.is_integer() && dtype != DType::U64 => {
            let values = Interval::new(dtype.lowest().as_i64(), dtype.highest().as_i64());
            as_position(tensor, inner).filter(|own| values.contains(own.bounds(&tensor.ranges())))
        }
        _ => None,
    }
}

fn conjuncts(test: &Expr) -> Vec<&Expr> {
    match test.kind() {
        ExprKind::Binary(BinaryOp::And, a, b) => [conjuncts(a), conjuncts(b)].concat(),
        _ => vec![test],
    }
}

impl Tensor {
    /// `None` unless it is a reduction with points to skip.
    pub fn reduction_domain(&self) -> Option<Domain> {
        let stage = self.stage().filter(|stage| stage.is_reduction())?;
        let identity = stage.reducer.identity(self.dtype);
        let (mut conditions, mut limits, mut tests) = (Vec::new(), Vec::new(), Vec::new());
        let mut term = stage.body.clone();
        loop {
            let (test, inner) = match term.kind() {
                ExprKind::If(own, a, b) if *b == identity && tests.is_empty() => {
                    conditions.extend(own.iter().cloned());
                    term = a.clone();
                    continue;
                }
                ExprKind::If(own, a, b) if *a == identity && tests.is_empty() && own.len() == 1 => {
                    conditions.push(own[0].negated());
                    term = b.clone();
                    continue;
                }
                ExprKind::Select(test, a, b) if *b == identity => (test.clone(), a.clone()),
                ExprKind::Cast(test)
                    if test.dtype() == DType::Bool && term.like(0.0) == identity =>
                {
                    (test.clone(), term.like(1.0))
                }
                _ => break,
            };
            let is_guarded = !tests.is_empty() || !limits.is_empty();
            for each in conjuncts(&test) {
                // A lookup must not fail where a test around it does not hold.
                let guarded = |limit: Limit| {
                    let is_own = |var: Var| var.is_size() || limit.value.uses(var);
                    let (own, others): (Vec<_>, Vec<_>) = (conditions.iter().cloned())
                        .partition(|each: &Condition| each.0.vars().into_iter().all(is_own));
                    let can_fail = limit.value.has_lookup() && (is_guarded || !others.is_empty());
                    let value = limit.value.clone().only_where(own);
                    (!can_fail).then_some(Limit { value, ..limit })
                };
                match Limit::of(self, each).and_then(guarded) {
                    Some(limit) => limits.push(limit),
                    None => tests.push(each.clone()),
                }
            }
            term = inner;
        }
        let term = tests.into_iter().rfold(term, |term, test| test.pick(term, identity.clone()));
        (!conditions.is_empty() || !limits.is_empty()).then_some(Domain {
            conditions,
            limits,
            term,
        })
    }

    pub fn limits(&self) -> Vec<Limit> {
        self.reduction_domain().map_or(Vec::new(), |domain| domain.limits)
    }

    /// The spatial axes that data chooses for each point of the reduction.
    pub fn scattered_axes(&self) -> Vec<usize> {
        let limits = self.limits();
        let is_chosen = |axis: &usize| {
            let var = Var::axis(*axis);
            limits.iter().any(|own| own.position.uses(var) && !own.value.uses(var))
        };
        (0..self.rank()).filter(is_chosen).collect()
    }

    /// About how many points it visits. Ranges from data are taken to share out their axis.
    pub fn visited_points(&self) -> i64 {
        let limits = self.limits();
        let divides = |(axis, _): &(usize, _)| {
            let var = Var::axis(*axis);
            limits.iter().any(|own| match own.relation {
                Relation::Equal => own.position.uses(var),
                _ => *axis < self.rank() && (own.position.uses(var) || own.value.uses(var)),
            })
        };
        let skipped: i64 =
            self.all_axes().enumerate().filter(divides).map(|own| own.1.size()).product();
        (self.points() / skipped.max(1)).max(if self.update().is_some() {
            1
        } else {
            self.elements()
        })
    }
}

impl Stage {
    /// A lookup as a search of the whole of its tensor, of which tiles can each take their part.
    pub(crate) fn searching(&self, graph: &Graph, rank: usize) -> Option<Stage> {
        let load = self.body.as_load().filter(|load| load.affine().is_none())?;
        let (axes, point) = (
            &graph[load.tensor].axes,
            Vec::from_iter((rank..).map(Index::axis).take(load.subscripts.len())),
        );
        let matches = |((subscript, axis), own): ((&Subscript, &Axis), &Index)| {
            let Subscript::Lookup { position, wraps: false } = subscript else { return None };
            let checked = position.clone().within(axis.extent.index() - 1);
            (!position.loads().is_empty())
                .then(|| Expr::index(own.clone()).binary(BinaryOp::Eq, checked))
        };
        let tests: Vec<_> =
            load.subscripts.iter().zip(axes).zip(&point).map(matches).collect::<Option<_>>()?;
        let test = tests.into_iter().reduce(|a, b| a.binary(BinaryOp::And, b))?;
        let named = |(n, axis): (usize, &Axis)| Axis::new(format!("cell_{n}"), axis.extent.clone());
        let body = test.pick(graph.load(load.tensor, point), 0.0);
        let sum = Stage::reduce(Reducer::Sum, axes.iter().enumerate().map(named).collect(), body);
        Some(Stage { has_one_term: true, ..sum })
    }
}
