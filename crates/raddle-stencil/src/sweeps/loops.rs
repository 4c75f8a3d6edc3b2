//! Keeps a time loop as a loop where it can, and unrolls the others.

use raddle_ir::{DType, Expr, Scalar, TensorId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::walk::{Held, Walker, spread};
use super::{Role, Statement};
use crate::Result;
use crate::syntax::Op;

impl Walker<'_> {
    pub fn repeat(&mut self, op: &Op) -> Result<Vec<Held>> {
        let known = |n: usize| Some(self.number(op, op.operands[n]).ok()?.as_constant()?.as_i64());
        let (Some(first), Some(end), Some(step @ 1..)) = (known(0), known(1), known(2)) else {
            return op.refuse("has bounds that are not constants", "use `arith.constant`");
        };
        let dtype = self.number(op, op.operands[0])?.dtype();
        let mut carried: Vec<_> = op.operands[3..].iter().map(|&value| self.get(value)).collect();
        let trips = (end.saturating_sub(first).max(0) as u64).div_ceil(step as u64) as i64;
        if trips > 1 && !self.is_in_apply {
            let counter = self.add(op, Role::Counter, DType::I64, spread([]))?;
            let whole = |n| Expr::constant(DType::I64, Scalar::Int(n));
            let time = self.array(counter).at([0; 3]) * whole(step) + whole(first);
            if let Some(results) = self.keep_loop(op, (counter, trips), time.cast(dtype), &carried)
            {
                return Ok(results);
            }
        }
        for time in (first..end).step_by(step as usize) {
            self.count_step(op)?;
            carried.insert(0, Held::Number(Expr::constant(dtype, Scalar::Int(time))));
            carried = self.region(&op.regions[0], carried)?;
        }
        Ok(carried)
    }

    /// Makes a real loop, if its body only permutes the fields that it carries, and knows them by
    /// no other name.
    fn keep_loop(
        &mut self,
        op: &Op,
        (counter, trips): (TensorId, i64),
        time: Expr,
        carried: &[Held],
    ) -> Option<Vec<Held>> {
        let as_arrays = |all: &[Held]| -> Option<Vec<_>> {
            all.iter().map(|it| if let Held::Array(id) = it { Some(*id) } else { None }).collect()
        };
        let (fields, inner) = (as_arrays(carried)?, op.regions[0].all());
        let regions = inner.iter().flat_map(|each| &each.regions).chain(&op.regions);
        let made = inner.iter().flat_map(|each| &each.results);
        let local: FxHashSet<_> = made.chain(regions.flat_map(|each| &each.arguments)).collect();
        let is_carried =
            |&value| matches!(self.get(value), Held::Array(id) if fields.contains(&id));
        let mut used = inner.iter().flat_map(|each| &each.operands);
        if used.any(|value| !local.contains(value) && is_carried(value)) {
            return None;
        }

        let outer = std::mem::take(&mut self.body);
        let next = self.region(&op.regions[0], [&[Held::Number(time)], carried].concat());
        let mut body = std::mem::replace(&mut self.body, outer);
        let next = as_arrays(&next.ok()?)?;
        let is_once = |all: &[TensorId], id| all.iter().filter(|each| *each == id).count() == 1;
        if !fields.iter().all(|id| is_once(&fields, id) && is_once(&next, id)) {
            return None;
        }
        let can_swap = |(&a, &b): (&TensorId, &TensorId)| {
            let (own, other) = (self.array(a), self.array(b));
            a == b || (own.bounds == other.bounds && !own.has_axis[..self.rank].contains(&false))
        };
        if !fields.iter().zip(&next).all(can_swap) {
            return None;
        }
        let step: FxHashMap<_, _> = fields.iter().copied().zip(next.iter().copied()).collect();
        let after_all = |id: &TensorId| {
            let others = std::iter::successors(Some(step[id]), |it| Some(step[it]));
            let cycle: Vec<_> = [*id].into_iter().chain(others.take_while(|it| it != id)).collect();
            cycle[(trips % cycle.len() as i64) as usize]
        };
        let last: Vec<_> = fields.iter().map(after_all).collect();
        let rotation = |to: &[TensorId], from: &[TensorId]| {
            let pairs = to.iter().copied().zip(from.iter().copied());
            let pairs: Vec<_> = pairs.filter(|pair| pair.0 != pair.1).collect();
            (!pairs.is_empty()).then_some(Statement::Rotate(pairs))
        };
        body.extend(rotation(&fields, &next));
        self.body.push(Statement::Loop { counter, trips, body });
        self.body.extend(rotation(&last, &fields));
        Some(last.into_iter().map(Held::Array).collect())
    }
}
