//! Evaluates an expression at consecutive points along one axis.

use super::arithmetic::Lane;
use super::{Error, Number};
use crate::{
    BinaryOp, DType, Expr, ExprKind, Graph, Index, Load, Subscript, Tensor, TensorId, Var,
};

/// Where loads find their values.
pub trait Storage {
    type Number: Number;

    /// The elements at these row-major positions.
    fn read(
        &self,
        id: TensorId,
        at: impl Iterator<Item = usize>,
    ) -> Result<Vec<Self::Number>, Error>;
}

/// For each addition that a term of a regrouped sum goes through as it is written.
const REGROUPED_ROUNDINGS: f64 = 8.0;

/// The points that differ from `point` only by 0 to `length - 1` steps along `along`, after a first
/// move of `skipped` steps.
pub struct Row<'a, S> {
    pub graph: &'a Graph,
    pub reader: &'a Tensor,
    pub storage: &'a S,
    /// Whether any subscript of the stage may depend on data.
    pub has_lookups: bool,
    /// As [`super::Allowance::Regrouped`].
    pub is_regrouped: bool,
    pub point: &'a [i64],
    pub along: Var,
    pub skipped: i64,
    pub length: usize,
}

impl<'a, N: Number, S: Storage<Number = N>> Row<'a, S> {
    /// The row of one point.
    pub fn at(graph: &'a Graph, reader: &'a Tensor, storage: &'a S, point: &'a [i64]) -> Self {
        let along = Var::Loop(0);
        Row {
            graph,
            reader,
            storage,
            has_lookups: true,
            is_regrouped: false,
            point,
            along,
            skipped: 0,
            length: 1,
        }
    }

    pub fn evaluate(&self, expr: &Expr) -> Result<Vec<N>, Error> {
        self.evaluate_as(expr, false)
    }

    fn evaluate_as(&self, expr: &Expr, is_rounded: bool) -> Result<Vec<N>, Error> {
        let mut lanes = self.unflushed(expr, is_rounded)?;
        if self.graph.flushes_subnormals {
            N::may_flush(expr.dtype(), &mut lanes, 0.0);
        }
        Ok(lanes)
    }

    fn unflushed(&self, expr: &Expr, is_rounded: bool) -> Result<Vec<N>, Error> {
        Ok(match expr.kind() {
            ExprKind::Constant(value) => vec![N::exact((*value).into()); self.length],
            ExprKind::Index(index) => self.indices(index).into_iter().map(N::exact).collect(),
            ExprKind::Load(load) => self.load(load, expr.dtype())?,
            ExprKind::Unary(op, operand) => {
                let mut lanes = self.evaluate(operand)?;
                N::unary(*op, operand.dtype(), &mut lanes);
                lanes
            }
            ExprKind::Binary(BinaryOp::Within, value, most) => {
                let (lanes, most) = (self.evaluate(value)?, self.evaluate(most)?[0].ends()[0].0);
                let mut values = lanes.iter().filter_map(|lane| lane.certain());
                if let Some(Lane(value)) = values.find(|lane| !(0..=most).contains(&lane.0)) {
                    return Err(Error::BoundOutOfRange {
                        reader: self.reader.label.clone(),
                        value,
                        most,
                    });
                }
                lanes
            }
            ExprKind::Binary(op, left, right) => {
                let (mut lanes, mut others) = (self.evaluate(left)?, self.evaluate(right)?);
                if self.is_regrouped && matches!(op, BinaryOp::Add | BinaryOp::Sub) {
                    for terms in [&mut lanes, &mut others] {
                        N::as_terms(BinaryOp::Add, left.dtype(), terms, REGROUPED_ROUNDINGS, 0.0);
                    }
                }
                N::binary(*op, left.dtype(), &mut lanes, &others, is_rounded);
                lanes
            }
            ExprKind::Cast(operand) => {
                let mut lanes = self.evaluate_as(operand, expr.as_rounded().is_some())?;
                N::cast(operand.dtype(), expr.dtype(), &mut lanes);
                lanes
            }
            ExprKind::Select(condition, then, otherwise)
                if self.has_lookups && (then.has_lookup() || otherwise.has_lookup()) =>
            {
                self.choose(&self.evaluate(condition)?, then, otherwise)?
            }
            ExprKind::Select(condition, then, otherwise) => {
                let sides = self.evaluate(then)?.into_iter().zip(self.evaluate(otherwise)?);
                let chosen = self.evaluate(condition)?.into_iter().zip(sides);
                let choose = |(holds, (a, b)): (N, (N, N))| match holds.certain() {
                    Some(Lane(0)) => b,
                    Some(_) => a,
                    None => a.either(b, expr.dtype()),
                };
                chosen.map(choose).collect()
            }
            ExprKind::If(conditions, then, otherwise) => {
                let mut holds = vec![N::exact(Lane(1)); self.length];
                for condition in conditions {
                    let values = holds.iter_mut().zip(self.indices(&condition.0));
                    values.filter(|each| each.1.0 < 0).for_each(|each| *each.0 = N::exact(Lane(0)));
                }
                self.choose(&holds, then, otherwise)?
            }
        })
    }

    /// Evaluates each side only on the runs of points where it is chosen.
    fn choose(&self, holds: &[N], then: &Expr, otherwise: &Expr) -> Result<Vec<N>, Error> {
        let mut lanes = Vec::with_capacity(self.length);
        for run in holds.chunk_by(|a, b| a.certain() == b.certain()) {
            let part =
                Row { skipped: self.skipped + lanes.len() as i64, length: run.len(), ..*self };
            lanes.extend(match run[0].certain() {
                Some(Lane(0)) => part.evaluate(otherwise)?,
                Some(_) => part.evaluate(then)?,
                None => vec![N::anything(then.dtype()); run.len()],
            });
        }
        Ok(lanes)
    }

    fn index_at(&self, index: &Index, lane: i64) -> i64 {
        let moved = |var| if var == self.along { self.skipped + lane } else { 0 };
        index.evaluate(&|var| self.point[var.expect_axis()] + moved(var))
    }

    fn indices(&self, index: &Index) -> Vec<Lane> {
        let lanes = 0..self.length as i64;
        match index.stride(self.along) {
            Some(stride) => {
                let first = self.index_at(index, 0);
                lanes.map(|lane| Lane(first + lane * stride)).collect()
            }
            None => lanes.map(|lane| Lane(self.index_at(index, lane))).collect(),
        }
    }

    fn load(&self, load: &Load, dtype: DType) -> Result<Vec<N>, Error> {
        if let Some((first, stride)) = self.evenly_spaced(load) {
            let positions = (0..self.length as i64).map(|n| (first + n * stride) as usize);
            return self.storage.read(load.tensor, positions);
        }
        let positions = self.positions(load)?;
        let mut found = self.storage.read(load.tensor, positions.iter().flatten().copied())?;
        for (lane, _) in positions.iter().enumerate().filter(|each| each.1.is_none()) {
            found.insert(lane, N::anything(dtype));
        }
        Ok(found)
    }

    /// The first position and the distance to the next, if that is the same all along the row.
    fn evenly_spaced(&self, load: &Load) -> Option<(i64, i64)> {
        let (mut first, mut stride) = (0, 0);
        for (subscript, axis) in load.subscripts.iter().zip(&self.graph[load.tensor].axes) {
            let index = subscript.as_affine()?;
            let step = if self.length > 1 { index.stride(self.along)? } else { 0 };
            let start = self.index_at(index, 0);
            let ends = [start, start + step * (self.length as i64 - 1)];
            if !ends.iter().all(|end| (0..axis.size()).contains(end)) {
                return None;
            }
            first = first * axis.size() + start;
            stride = stride * axis.size() + step;
        }
        Some((first, stride))
    }

    /// Checks every subscript, so that the interpreter does not rest on the proof of bounds. `None`
    /// where rounding decides a position.
    fn positions(&self, load: &Load) -> Result<Vec<Option<usize>>, Error> {
        let source = &self.graph[load.tensor];
        let mut positions = vec![Some(0); self.length];
        for (dimension, (subscript, axis)) in load.subscripts.iter().zip(&source.axes).enumerate() {
            let (indices, wraps) = match subscript {
                Subscript::Affine(index) => (self.evaluate(&Expr::index(index.clone()))?, false),
                Subscript::Lookup { position, wraps } => (self.evaluate(position)?, *wraps),
            };
            let extent = axis.size();
            for (position, index) in positions.iter_mut().zip(indices) {
                let Some(Lane(index)) = index.certain() else {
                    *position = None;
                    continue;
                };
                let wrapped = if wraps && index < 0 { index + extent } else { index };
                if !(0..extent).contains(&wrapped) {
                    let (reader, tensor) = (self.reader.label.clone(), source.label.clone());
                    return Err(Error::IndexOutOfRange {
                        reader,
                        tensor,
                        dimension,
                        index,
                        extent,
                        wraps,
                    });
                }
                *position = position.map(|outer| outer * extent as usize + wrapped as usize);
            }
        }
        Ok(positions)
    }
}
