//! `stream`: a sum that a softmax weights takes its terms a block at a time, with a running maximum
//! and a running total, so that no whole row of scores is ever needed.

use raddle_ir::interpreter::Allowance;
use raddle_ir::{Axis, Condition, DType, Expr, Index, Reducer, Stage, TensorId, Var};

use super::operand::renumbered;
use super::softmax::{Softmax, Weights};
use super::{Rewriter, tiles_in};
use crate::Refusal;
use crate::limits::MAX_DISTANCE;

/// The suffixes of the stages that the step adds.
pub const STREAMED: [&str; 12] = [
    "scores", "top", "peak", "powers", "part", "total", "kept", "scale", "weights", "values",
    "block", "mean",
];
/// The roundings of a weight, in its own type and in that of the sum.
const WEIGHT_ROUNDINGS: [f64; 2] = [2.0, 256.0];

impl Rewriter {
    pub(super) fn stream(&mut self, id: TensorId, block: i64) -> Result<(), Refusal> {
        let Some(softmax) = Softmax::weighting(self, id) else {
            let reason = "it is no sum, along one axis, of values that a softmax along it weights";
            return Err(Refusal::new(reason, "name the product that follows the softmax"));
        };
        let sum = self.graph[id].clone();
        let (rank, keys) = (sum.rank(), &sum.stage().expect("it is a sum").reduction[0]);
        let Some(turns) =
            (1..=MAX_DISTANCE).contains(&block).then(|| tiles_in(&keys.extent, block))
        else {
            let help = format!("use 1 to {MAX_DISTANCE}");
            return Err(Refusal::new(format!("the block has {block} terms"), help));
        };
        let turns = turns.ok_or_else(|| Refusal::new("the sum is too long", "remove this step"))?;
        let unused = |wanted: &str| {
            let mut name = wanted.to_owned();
            while sum.all_axes().any(|axis| axis.name == name) {
                name.push('_');
            }
            name
        };
        let (turn, within) = (Axis::new(unused("turn"), &turns), Axis::new(unused("key"), block));
        let add = |this: &mut Self, suffix: &str, axes: &[&[Axis]], stage: Stage| {
            this.add(&format!("{}_{suffix}", sum.name), &sum.label, axes.concat(), stage)
        };
        let (turn, within) = (&[turn][..], &[within][..]);

        // Over the sum's spatial axes, the turn, and the term within that.
        let (t, u) = (Index::axis(rank), Index::axis(rank + 1));
        let key = t.clone() * block + u;
        let is_key = vec![Condition::less(key.clone(), keys.extent.index())];
        let is_key = if keys.extent.index().as_constant().is_some_and(|own| own % block == 0) {
            Vec::new()
        } else {
            is_key
        };
        let point = [Index::axes(rank), vec![key]].concat();
        let used = |value: &Expr| Vec::from_iter((0..rank).filter(|&n| value.uses(Var::axis(n))));
        let axes_of = |kept: &[usize]| Vec::from_iter(kept.iter().map(|&n| sum.axes[n].clone()));
        let blocked = |kept: &[usize]| [kept, &[rank, rank + 1]].concat();
        let over = |kept: &[usize], value: Expr| value.at(&renumbered(&blocked(kept), rank + 2));
        let indices = |kept: &[usize]| Vec::from_iter(kept.iter().copied().map(Index::axis));

        let rows = used(&softmax.score);
        let (row_axes, row) = (axes_of(&rows), Index::axes(rows.len() + 1));
        let hidden = softmax.score.like(f64::NEG_INFINITY);
        let score = Expr::when(is_key.clone(), softmax.score.at(&point), hidden);
        let scores =
            add(self, "scores", &[&row_axes, turn, within], Stage::map(over(&rows, score)))?;
        let score = self.graph.load(scores, Index::axes(rows.len() + 2));
        let reduce = |reducer, term| Stage::reduce(reducer, within.to_vec(), term);
        let top = add(self, "top", &[&row_axes, turn], reduce(Reducer::Maximum, score.clone()))?;

        let dtype = score.dtype();
        let now = |id: TensorId| Expr::load(id, dtype, row.clone());
        let before = |id: TensorId| Expr::load(id, dtype, earlier(&row));
        let has_past = |at: &[Index]| vec![Condition::at_least(at[at.len() - 1].clone(), 1)];
        // It stays finite, so that a block of hidden keys gives zeros.
        let lowest = score.like(-dtype.precision()[2]);
        let largest =
            Expr::when(has_past(&row), before(self.graph.next_id()), lowest).max(now(top));
        let peak = add(self, "peak", &[&row_axes, turn], Stage::map(largest))?;
        let power = Stage::map((score - now(peak)).exp());
        let powers = add(self, "powers", &[&row_axes, turn, within], power)?;
        let power = self.graph.load(powers, Index::axes(rows.len() + 2));
        let part = add(self, "part", &[&row_axes, turn], reduce(Reducer::Sum, power))?;
        let rescaled = |total: TensorId| {
            (before(total) * (before(peak) - now(peak)).exp()).rounded().only_where(has_past(&row))
        };
        let total = Stage::map(rescaled(self.graph.next_id()) + now(part));
        let total = add(self, "total", &[&row_axes, turn], total)?;
        let kept = add(self, "kept", &[&row_axes, turn], Stage::map(rescaled(total)))?;
        let scale = now(total).differs(0.0).pick(now(total).reciprocal(), 1.0);
        let scale = add(self, "scale", &[&row_axes, turn], Stage::map(scale))?;

        let power = self.graph.load(powers, Index::axes(rows.len() + 2)).cast(softmax.dtype);
        let weights = add(self, "weights", &[&row_axes, turn, within], Stage::map(power))?;
        let value = softmax.value.at(&point).only_where(is_key);
        let columns = used(&value);
        let value = Stage::map(over(&columns, value));
        let values = add(self, "values", &[&axes_of(&columns), turn, within], value)?;
        let term =
            |id, kept: &[usize]| self.graph.load(id, indices(&blocked(kept))).cast(sum.dtype);
        let term = reduce(Reducer::Sum, term(weights, &rows) * term(values, &columns));
        let partial = add(self, "block", &[&sum.axes, turn], term)?;

        let own = Index::axes(rank + 1);
        let of_row = |id, at: Index| Expr::load(id, dtype, [indices(&rows), vec![at]].concat());
        let past = Expr::load(self.graph.next_id(), dtype, earlier(&own)) * of_row(kept, t.clone());
        let latest = self.graph.load(partial, own.clone());
        let so_far = Expr::when(has_past(&own), past + latest.clone(), latest) * of_row(scale, t);
        let mean = add(self, "mean", &[&sum.axes, turn], Stage::map(so_far))?;

        let last = turns.index() - 1;
        let has_turns = || turns.is_dynamic().then(|| Condition(last.clone()));
        let mean = self.graph.load(mean, [Index::axes(rank), vec![last.clone()]].concat());
        let divisor = of_row(total, last.clone());
        let result = match softmax.weights {
            Weights::Powers => mean * divisor.clone(),
            Weights::Shares => divisor.differs(0.0).pick(mean, f64::NAN),
            Weights::SharesOrZeros => mean,
            Weights::Numbers => divisor.equals(&divisor).pick(mean, 0.0),
        };
        self.redefine(id, Stage::map(result.only_where(has_turns())));

        let [own_unit, sum_unit] =
            [softmax.dtype, DType::F32.max(dtype)].map(|own| own.precision()[0]);
        let share = WEIGHT_ROUNDINGS[0] * own_unit + WEIGHT_ROUNDINGS[1] * sum_unit;
        self.allowances.insert(id, Allowance::NormsAlone(share));
        if let Some((id, axes)) = softmax.later_total {
            // Where every score is hidden, the powers that it stands for are NaN.
            let own = divisor.differs(0.0).pick(divisor.clone(), f64::NAN).only_where(has_turns());
            self.redefine(id, Stage::map(own.at(&axes)));
            self.allowances.insert(id, Allowance::Roundings(share / sum_unit));
        }
        Ok(())
    }
}

/// The same point, a turn before.
fn earlier(point: &[Index]) -> Vec<Index> {
    let (turn, rest) = point.split_last().expect("the turn comes last");
    [rest, &[turn.clone() - 1]].concat()
}
