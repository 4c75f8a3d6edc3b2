//! Scalar expressions over loads: the body of a stage.

use std::ops::{Add, Div, Mul, Neg, Sub};
use std::sync::Arc;

use crate::{Condition, DType, Function, Index, Ranges, Scalar, TensorId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    Neg,
    Abs,
    /// Of a boolean.
    Not,
    /// The `f32` or `f64` whose bits an `i32` or an `i64` has.
    FromBits,
    // The rest take floating point.
    IsNan,
    Floor,
    Ceil,
    Sqrt,
    Exp,
    Log,
    Erf,
    Tanh,
    Library(Function),
    /// The bits of an `f32` or an `f64`, as an `i32` or an `i64`.
    ToBits,
}

impl UnaryOp {
    /// The type that it makes of an operand's, if it applies to that.
    pub fn result(self, operand: DType) -> Option<DType> {
        use DType::*;
        match (self, operand) {
            (UnaryOp::Not, Bool) => Some(Bool),
            (UnaryOp::ToBits, F32) => Some(I32),
            (UnaryOp::ToBits, F64) => Some(I64),
            (UnaryOp::FromBits, I32) => Some(F32),
            (UnaryOp::FromBits, I64) => Some(F64),
            (UnaryOp::Not | UnaryOp::ToBits | UnaryOp::FromBits, _) | (_, Bool) => None,
            (UnaryOp::Neg | UnaryOp::Abs, _) => Some(operand),
            (UnaryOp::IsNan, _) => operand.is_float().then_some(Bool),
            _ => operand.is_float().then_some(operand),
        }
    }
}

/// Both operands have one type. Integer arithmetic wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Integers round towards zero, and dividing one by zero gives zero.
    Div,
    /// Has the dividend's sign. An integer's remainder by zero is zero.
    Rem,
    /// Of floating point, as C's `pow`.
    Pow,
    /// Of floating point: the angle of the point whose `y` and `x` these are.
    Atan2,
    /// Propagates NaN.
    Min,
    /// Propagates NaN.
    Max,
    /// Of booleans.
    And,
    /// Of booleans.
    Or,
    // These five take integers.
    BitAnd,
    BitOr,
    BitXor,
    /// The first `i64`. The run fails unless that is from 0 to the second, which depends on no data.
    Within,
    /// A count that is negative, or the width or more, shifts all the bits out.
    Shl,
    /// Rounds down. Its count is like that of `Shl`.
    Shr,
    Eq,
    Ne,
    Lt,
    Le,
}

impl BinaryOp {
    pub fn is_comparison(self) -> bool {
        matches!(self, BinaryOp::Eq | BinaryOp::Ne | BinaryOp::Lt | BinaryOp::Le)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subscript {
    /// Proved to be in bounds before anything runs.
    Affine(Index),
    /// An `i64` that depends on data, checked at run time. With `wraps`, -1 is the last element.
    Lookup { position: Expr, wraps: bool },
}

impl Subscript {
    pub fn as_affine(&self) -> Option<&Index> {
        match self {
            Subscript::Affine(index) => Some(index),
            Subscript::Lookup { .. } => None,
        }
    }
}

impl From<Index> for Subscript {
    fn from(index: Index) -> Subscript {
        Subscript::Affine(index)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Load {
    pub tensor: TensorId,
    pub subscripts: Vec<Subscript>,
}

impl Load {
    /// The subscripts, if none depends on data.
    pub fn affine(&self) -> Option<Vec<Index>> {
        self.subscripts.iter().map(|subscript| subscript.as_affine().cloned()).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ExprKind {
    Constant(Scalar),
    /// The value of an index, as an `i64`.
    Index(Index),
    Load(Load),
    Unary(UnaryOp, Expr),
    Binary(BinaryOp, Expr, Expr),
    /// To the expression's own type. Integers wrap, and all but zero is true. Floating point is
    /// truncated towards zero as [`DType::truncation`] says. See also [`Expr::rounded`].
    Cast(Expr),
    /// A choice by data. A lookup on the side not chosen cannot fail.
    Select(Expr, Expr, Expr),
    /// A choice by position: the first side where all conditions hold. It guards both sides' loads.
    If(Vec<Condition>, Expr, Expr),
}

/// An immutable, typed expression. Clones share their nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expr(Arc<Node>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Node {
    dtype: DType,
    size: u32,
    depth: u32,
    kind: ExprKind,
}

impl ExprKind {
    pub fn operands(&self) -> Vec<&Expr> {
        self.each_operand().collect()
    }

    fn each_operand(&self) -> impl Iterator<Item = &Expr> {
        let (own, subscripts) = match self {
            ExprKind::Constant(_) | ExprKind::Index(_) => ([None; 3], &[][..]),
            ExprKind::Load(load) => ([None; 3], &load.subscripts[..]),
            ExprKind::Unary(_, a) | ExprKind::Cast(a) => ([Some(a), None, None], &[][..]),
            ExprKind::Binary(_, a, b) | ExprKind::If(_, a, b) => {
                ([Some(a), Some(b), None], &[][..])
            }
            ExprKind::Select(condition, a, b) => ([condition, a, b].map(Some), &[][..]),
        };
        let positions = subscripts.iter().filter_map(|subscript| match subscript {
            Subscript::Affine(_) => None,
            Subscript::Lookup { position, .. } => Some(position),
        });
        own.into_iter().flatten().chain(positions)
    }
}

/// The constructors panic on operands of the wrong type: importers check types first.
impl Expr {
    fn new(dtype: DType, kind: ExprKind) -> Expr {
        let size = kind.each_operand().fold(1u32, |size, each| size.saturating_add(each.size()));
        let depth = 1 + kind.each_operand().map(|each| each.depth()).max().unwrap_or(0);
        Expr(Arc::new(Node { dtype, size, depth, kind }))
    }

    pub fn constant(dtype: DType, value: Scalar) -> Expr {
        Expr::new(dtype, ExprKind::Constant(value.fitted(dtype)))
    }

    /// `value` as a constant of any type.
    pub fn number(dtype: DType, value: f64) -> Expr {
        Expr::constant(dtype, Scalar::Float(value))
    }

    pub fn index(index: Index) -> Expr {
        Expr::new(DType::I64, ExprKind::Index(index))
    }

    pub fn load<S: Into<Subscript>>(
        tensor: TensorId,
        dtype: DType,
        subscripts: impl IntoIterator<Item = S>,
    ) -> Expr {
        let subscripts = subscripts.into_iter().map(Into::into).collect();
        Expr::new(dtype, ExprKind::Load(Load { tensor, subscripts }))
    }

    pub fn unary(self, op: UnaryOp) -> Expr {
        let dtype = op.result(self.dtype()).unwrap_or_else(|| panic!("{op:?} of {}", self.dtype()));
        Expr::new(dtype, ExprKind::Unary(op, self))
    }

    pub fn binary(self, op: BinaryOp, other: Expr) -> Expr {
        let allowed = match op {
            BinaryOp::And | BinaryOp::Or => self.dtype() == DType::Bool,
            BinaryOp::Pow | BinaryOp::Atan2 => self.dtype().is_float(),
            BinaryOp::Shl | BinaryOp::Shr => self.dtype().is_integer(),
            BinaryOp::Within => self.dtype() == DType::I64,
            BinaryOp::BitAnd | BinaryOp::BitOr | BinaryOp::BitXor => self.dtype().is_integer(),
            BinaryOp::Eq | BinaryOp::Ne | BinaryOp::Min | BinaryOp::Max => true,
            _ => self.dtype() != DType::Bool,
        };
        assert!(allowed && self.dtype() == other.dtype(), "{op:?} of {self:?} and {other:?}");
        let dtype = if op.is_comparison() { DType::Bool } else { self.dtype() };
        Expr::new(dtype, ExprKind::Binary(op, self, other))
    }

    pub fn within(self, most: Index) -> Expr {
        self.binary(BinaryOp::Within, Expr::index(most))
    }

    pub fn cast(self, dtype: DType) -> Expr {
        if self.dtype() == dtype { self } else { Expr::new(dtype, ExprKind::Cast(self)) }
    }

    /// The value, which is rounded to its type here: a cast that changes no type. No product is
    /// fused through it.
    pub fn rounded(self) -> Expr {
        match self.as_rounded() {
            Some(_) => self,
            None => Expr::new(self.dtype(), ExprKind::Cast(self)),
        }
    }

    /// A cast that the program itself asks for, which rounds even where `f16` is otherwise widened.
    pub fn explicit_cast(self, dtype: DType) -> Expr {
        let is_product = matches!(self.kind(), ExprKind::Binary(BinaryOp::Mul | BinaryOp::Div, ..));
        match dtype {
            DType::F16 | DType::BF16 if self.as_constant().is_none() || self.dtype() != dtype => {
                self.cast(dtype).rounded()
            }
            _ if is_product && dtype.is_float() && self.dtype() == dtype => self.rounded(),
            _ => self.cast(dtype),
        }
    }

    pub fn select(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
        assert_eq!((condition.dtype(), then.dtype()), (DType::Bool, otherwise.dtype()));
        Expr::new(then.dtype(), ExprKind::Select(condition, then, otherwise))
    }

    pub fn when(conditions: Vec<Condition>, then: Expr, otherwise: Expr) -> Expr {
        assert_eq!(then.dtype(), otherwise.dtype());
        match conditions.is_empty() {
            true => then,
            false => Expr::new(then.dtype(), ExprKind::If(conditions, then, otherwise)),
        }
    }

    pub fn kind(&self) -> &ExprKind {
        &self.0.kind
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The number of nodes, counting a shared one at each use.
    pub fn size(&self) -> u32 {
        self.0.size
    }

    /// About how many instructions it takes: its size, with polynomials counted in full, and with a
    /// large part that repeats counted once.
    pub fn cost(&self) -> u32 {
        self.cost_after(&mut rustc_hash::FxHashSet::default())
    }

    fn cost_after<'a>(&'a self, seen: &mut rustc_hash::FxHashSet<&'a Expr>) -> u32 {
        use UnaryOp::*;
        if (16..256).contains(&self.size()) && !seen.insert(self) {
            return 1;
        }
        let polynomial = match self.kind() {
            ExprKind::Unary(Exp | Erf | Tanh | Log | Library(_), _) => 16,
            ExprKind::Binary(BinaryOp::Pow | BinaryOp::Atan2, ..) => 32,
            _ => 0,
        };
        let own = u32::from(self.as_rounded().is_none())
            + if self.dtype() == DType::F64 { 2 * polynomial } else { polynomial };
        own + self.kind().operands().into_iter().map(|each| each.cost_after(seen)).sum::<u32>()
    }

    pub fn depth(&self) -> u32 {
        self.0.depth
    }

    pub fn as_constant(&self) -> Option<Scalar> {
        match self.kind() {
            ExprKind::Constant(value) => Some(*value),
            _ => None,
        }
    }

    pub fn as_load(&self) -> Option<&Load> {
        match self.kind() {
            ExprKind::Load(load) => Some(load),
            _ => None,
        }
    }

    /// What [`Expr::rounded`] was given.
    pub fn as_rounded(&self) -> Option<&Expr> {
        match self.kind() {
            ExprKind::Cast(value) if value.dtype() == self.dtype() => Some(value),
            _ => None,
        }
    }

    /// `[a, b, c]`, if it is `a * b + c` with a product that may be fused. Signs go to `a` or `c`.
    pub fn as_multiply_add(&self) -> Option<[Expr; 3]> {
        let ExprKind::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), left, right) = self.kind()
        else {
            return None;
        };
        let signed = |x: &Expr| if *op == BinaryOp::Sub { -x.clone() } else { x.clone() };
        match (left.kind(), right.kind()) {
            _ if !self.dtype().is_float() => None,
            (_, ExprKind::Binary(BinaryOp::Mul, a, b)) => {
                Some([signed(a), b.clone(), left.clone()])
            }
            (ExprKind::Binary(BinaryOp::Mul, a, b), _) => {
                Some([a.clone(), b.clone(), signed(right)])
            }
            _ => None,
        }
    }

    /// Calls `visitor` on every node, parents first.
    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Expr)) {
        visitor(self);
        self.kind().each_operand().for_each(|operand| operand.visit(visitor));
    }

    /// Whether a subscript, a condition or a position used as a value passes `test`.
    pub fn any_index(&self, test: impl Fn(&Index) -> bool) -> bool {
        let mut found = false;
        self.visit(&mut |node| {
            found |= match node.kind() {
                ExprKind::Index(index) => test(index),
                ExprKind::Load(load) => {
                    load.subscripts.iter().filter_map(Subscript::as_affine).any(&test)
                }
                ExprKind::If(conditions, ..) => conditions.iter().any(|each| test(&each.0)),
                _ => false,
            }
        });
        found
    }

    pub fn uses(&self, var: crate::Var) -> bool {
        self.any_index(|index| index.uses(var))
    }

    /// Whether a subscript or a bound depends on data, and so is checked at run time.
    pub fn has_lookup(&self) -> bool {
        match self.kind() {
            ExprKind::Load(_) => !self.kind().operands().is_empty(),
            ExprKind::Binary(BinaryOp::Within, ..) => true,
            other => other.each_operand().any(Expr::has_lookup),
        }
    }

    /// The distinct loads, in order of first appearance.
    pub fn loads(&self) -> Vec<&Load> {
        let mut loads = Vec::new();
        let mut seen = rustc_hash::FxHashSet::default();
        self.visit(&mut |node| loads.extend(node.as_load().filter(|load| seen.insert(*load))));
        loads
    }

    /// Calls `visitor` on each load with conditions that hold there. A load on the second side of
    /// an `If` is visited once for each way in which the conditions can fail.
    pub fn guarded_loads<'a>(&'a self, visitor: &mut impl FnMut(&'a Load, &[Condition])) {
        self.guarded_loads_under(&mut Vec::new(), &mut 1024, visitor);
    }

    fn guarded_loads_under<'a>(
        &'a self,
        known: &mut Vec<Condition>,
        spare_cases: &mut usize,
        visitor: &mut impl FnMut(&'a Load, &[Condition]),
    ) {
        let ExprKind::If(conditions, then, otherwise) = self.kind() else {
            self.as_load().into_iter().for_each(|load| visitor(load, known));
            for operand in self.kind().operands() {
                operand.guarded_loads_under(known, spare_cases, visitor);
            }
            return;
        };
        let depth = known.len();
        known.extend(conditions.iter().cloned());
        then.guarded_loads_under(known, spare_cases, visitor);
        known.truncate(depth);
        // Cases multiply down a chain of `else`. Knowing less is safe, so stop counting them out.
        let Some(left) = spare_cases.checked_sub(conditions.len() - 1) else {
            return otherwise.guarded_loads_under(known, spare_cases, visitor);
        };
        *spare_cases = left;
        for condition in conditions {
            known.push(condition.negated());
            otherwise.guarded_loads_under(known, spare_cases, visitor);
            known.pop();
        }
    }

    /// Rebuilds this node with each operand passed through `change`.
    pub fn map_operands(&self, mut change: impl FnMut(&Expr) -> Expr) -> Expr {
        let kind = match self.kind() {
            ExprKind::Constant(_) | ExprKind::Index(_) => return self.clone(),
            ExprKind::Load(_) if self.depth() == 1 => return self.clone(),
            ExprKind::Load(load) => {
                let subscripts = load.subscripts.iter().map(|subscript| match subscript {
                    Subscript::Affine(_) => subscript.clone(),
                    Subscript::Lookup { position, wraps } => {
                        Subscript::Lookup { position: change(position), wraps: *wraps }
                    }
                });
                return Expr::load(load.tensor, self.dtype(), subscripts);
            }
            ExprKind::Unary(op, a) => ExprKind::Unary(*op, change(a)),
            ExprKind::Binary(op, a, b) => ExprKind::Binary(*op, change(a), change(b)),
            ExprKind::Cast(a) => ExprKind::Cast(change(a)),
            ExprKind::Select(c, a, b) => ExprKind::Select(change(c), change(a), change(b)),
            ExprKind::If(conditions, a, b) => {
                ExprKind::If(conditions.clone(), change(a), change(b))
            }
        };
        let mut pairs = kind.each_operand().zip(self.kind().each_operand());
        let is_same = pairs.all(|(new, old)| Arc::ptr_eq(&new.0, &old.0));
        drop(pairs);
        if is_same { self.clone() } else { Expr::new(self.dtype(), kind) }
    }

    /// Passes every node through `change`, operands first.
    pub fn rewrite(&self, change: &mut impl FnMut(Expr) -> Expr) -> Expr {
        let rebuilt = self.map_operands(|operand| operand.rewrite(change));
        change(rebuilt)
    }

    /// Replaces each load for which `replacement` gives an expression.
    pub fn replace_loads(&self, mut replacement: impl FnMut(&Load) -> Option<Expr>) -> Expr {
        self.rewrite(&mut |node| node.as_load().and_then(&mut replacement).unwrap_or(node))
    }

    /// Reads `to` wherever `from` was read.
    pub fn redirect(&self, from: TensorId, to: TensorId) -> Expr {
        self.rewrite(&mut |node| match node.as_load() {
            Some(load) if load.tensor == from => {
                Expr::load(to, node.dtype(), load.subscripts.clone())
            }
            _ => node,
        })
    }

    pub fn map_indices(&self, change: &impl Fn(&Index) -> Index) -> Expr {
        self.rewrite(&mut |node| match node.kind() {
            ExprKind::Index(index) => Expr::index(change(index)),
            ExprKind::Load(load) => {
                let subscripts = load.subscripts.iter().map(|subscript| match subscript {
                    Subscript::Affine(index) => change(index).into(),
                    lookup => lookup.clone(),
                });
                Expr::load(load.tensor, node.dtype(), subscripts)
            }
            ExprKind::If(conditions, a, b) => {
                Expr::when(conditions.iter().map(|c| c.map(change)).collect(), a.clone(), b.clone())
            }
            _ => node,
        })
    }

    /// Replaces axis `n` by `values[n]`.
    pub fn at(&self, values: &[Index]) -> Expr {
        self.map_indices(&|index| index.at(values))
    }

    /// Puts the indices in normal form, and removes the conditions that `ranges` settles.
    pub fn simplified(&self, ranges: &Ranges) -> Expr {
        self.map_indices(&|index| index.simplified(ranges))
            .decide_conditions(&|condition| condition.decide(ranges))
    }

    /// Removes each condition whose truth `decide` knows, and the sides that cannot be taken.
    pub fn decide_conditions(&self, decide: &impl Fn(&Condition) -> Option<bool>) -> Expr {
        let ExprKind::If(conditions, then, otherwise) = self.kind() else {
            return self.map_operands(|operand| operand.decide_conditions(decide));
        };
        let mut undecided = Vec::new();
        for condition in conditions {
            match decide(condition) {
                Some(true) => {}
                Some(false) => return otherwise.decide_conditions(decide),
                None => undecided.push(condition.clone()),
            }
        }
        match undecided.is_empty() {
            true => then.decide_conditions(decide),
            false => Expr::when(
                undecided,
                then.decide_conditions(decide),
                otherwise.decide_conditions(decide),
            ),
        }
    }
}

macro_rules! arithmetic {
    ($($op:ident $method:ident),*) => {$(
        impl $op for Expr {
            type Output = Expr;
            fn $method(self, other: Expr) -> Expr {
                self.binary(BinaryOp::$op, other)
            }
        }

        impl $op<f64> for Expr {
            type Output = Expr;
            fn $method(self, other: f64) -> Expr {
                let other = Expr::number(self.dtype(), other);
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}
arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Expr {
    type Output = Expr;
    fn neg(self) -> Expr {
        self.unary(UnaryOp::Neg)
    }
}
