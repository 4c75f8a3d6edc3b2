//! `round_up`: a product whose axes are whole numbers of tiles, so that an instruction with no
//! guards can compute it.

use raddle_ir::{Axis, Condition, Expr, ExprKind, Extent, Index, Load, Stage, Tensor, TensorId};

use super::Rewriter;
use super::operand::renumbered;
use crate::Refusal;
use crate::limits::MAX_DISTANCE;

/// The suffixes of the stages that the step adds.
pub const ROUNDED_UP: [&str; 3] = ["left", "right", "whole"];

impl Rewriter {
    /// Adds `STAGE_left`, `STAGE_right` and `STAGE_whole`, of which the stage becomes a slice.
    pub(super) fn round_up(&mut self, id: TensorId, units: &[i64]) -> Result<(), Refusal> {
        let sum = self.graph[id].clone();
        let stage = sum.stage().expect("steps apply to stages");
        let product = sum.contraction().filter(|_| stage.update.is_none());
        let is_steady = |loads: &[&Load; 2]| {
            loads.iter().all(|load| self.graph.successor(load.tensor).is_none_or(|next| next > id))
        };
        let Some(operands) = product.and_then(|own| own.operands()).filter(is_steady) else {
            let reason = "it is no plain sum of the products of two tensors";
            return Err(Refusal::new(reason, "give each factor a stage of its own"));
        };
        let count = sum.all_axes().count();
        let rounded = |(axis, &unit): (&Axis, &i64)| {
            Some(Axis::new(&axis.name, whole_units(&axis.extent, unit)?))
        };
        let axes: Option<Vec<_>> = sum.all_axes().zip(units).map(rounded).collect();
        let Some(mut axes) = axes.filter(|_| units.len() == count) else {
            let names = Vec::from_iter(sum.all_axes().map(|axis| format!("`{}`", axis.name)));
            let help =
                format!("give one from 1 to {MAX_DISTANCE} for each of {}", names.join(", "));
            return Err(Refusal::new("the units do not suit the axes", help));
        };

        let mut factors = Vec::new();
        for (load, side) in operands.into_iter().zip(ROUNDED_UP) {
            let value = self.zero_outside(&sum, &axes, load);
            let kept = Vec::from_iter((0..count).filter(|&n| value.uses(raddle_ir::Var::axis(n))));
            let own_axes = Vec::from_iter(kept.iter().map(|&n| axes[n].clone()));
            let ranges = raddle_ir::Ranges::of_axes(own_axes.iter().map(Axis::size));
            let body = Stage::map(value.at(&renumbered(&kept, count)).simplified(&ranges));
            let operand = self.add(&format!("{}_{side}", sum.name), &sum.label, own_axes, body)?;
            factors
                .push(self.graph.load(operand, kept.into_iter().map(Index::axis)).cast(sum.dtype));
        }
        let (reduction, body) = (axes.split_off(sum.rank()), factors.remove(0) * factors.remove(0));
        let product = Stage { reduction, body, ..stage.clone() };
        let whole = self.add(&format!("{}_whole", sum.name), &sum.label, axes, product)?;
        self.redefine(id, Stage::map(self.graph.load(whole, Index::axes(sum.rank()))));
        let extents = sum.all_axes().map(|axis| axis.extent.index()).collect();
        self.rounded_up.insert(whole, RoundedUp { original: id, extents, units: units.to_vec() });
        Ok(())
    }

    /// An operand's element, or zero past the end of its tensor or of the sum. Other spare elements
    /// reach only spare results.
    fn zero_outside(&self, sum: &Tensor, axes: &[Axis], load: &Load) -> Expr {
        let (source, subscripts) = (&self.graph[load.tensor], load.affine().expect("it is plain"));
        let inside = source.axes.iter().zip(&subscripts).flat_map(|(axis, at)| axis.holds(at));
        let summed = sum.all_axes().enumerate().skip(sum.rank());
        let summed = summed.flat_map(|(n, axis)| axis.holds(&Index::axis(n)));
        let has_grown = |var: raddle_ir::Var| {
            let old = |n: usize| sum.all_axes().nth(n).expect("it is an axis");
            var.as_axis().is_some_and(|n| axes[n].extent.index() != old(n).extent.index())
        };
        let mut conditions: Vec<Condition> = Vec::new();
        for condition in inside.chain(summed).filter(|own| own.0.any_var(has_grown)) {
            conditions.extend((!conditions.contains(&condition)).then_some(condition));
        }
        self.graph.load(load.tensor, subscripts).only_where(conditions)
    }
}

/// What `round_up` made a product of.
#[derive(Clone)]
pub struct RoundedUp {
    pub original: TensorId,
    pub extents: Vec<Index>,
    pub units: Vec<i64>,
}

fn whole_units(extent: &Extent, unit: i64) -> Option<Extent> {
    match unit {
        _ if !(1..=MAX_DISTANCE).contains(&unit) => None,
        _ if extent.index().step() % unit == 0 && extent.index().offset() % unit == 0 => {
            Some(extent.clone())
        }
        _ => super::tiles_in(extent, unit)?.checked_mul(&unit.into()),
    }
}

/// The element that a value is where its conditions hold, if it is zero elsewhere.
pub fn padded_load(value: &Expr) -> Option<(&Load, Vec<Condition>)> {
    let ExprKind::If(conditions, inside, outside) = value.kind() else {
        return value.as_load().map(|load| (load, Vec::new()));
    };
    let (load, inner) = padded_load(inside)?;
    let is_zero = outside.as_constant().is_some_and(|own| own.as_f64().to_bits() == 0);
    is_zero.then(|| (load, [&conditions[..], &inner].concat()))
}
