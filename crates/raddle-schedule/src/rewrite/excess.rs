//! Weights of 8 bits for `dot_u8i7`, which adds two products in 16 bits. Every other weight is capped
//! so that this cannot overflow. Few are that large, and a sparse product adds what they lost.

use raddle_ir::{
    Axis, BinaryOp, Condition, DType, Definition, Expr, ExprKind, Graph, Index, Reducer, Stage,
    Subscript, Tensor, TensorId, Var,
};

use super::operand::{Operand, Parts, renumbered};

pub struct Excess {
    /// The summed axis of the contraction.
    axis: usize,
    pairs: i64,
    /// The most capped weights in one column.
    most: i64,
}

impl Excess {
    /// `None` unless one axis is summed over, and `value` is a stored byte plus a number.
    pub fn of(
        graph: &Graph,
        sum: &Tensor,
        axis: usize,
        weights: &Operand,
        value: &Expr,
    ) -> Option<Excess> {
        let depth = sum.all_axes().nth(axis)?.size();
        let (stored, shift) = less_numbers(value);
        let load = stored.at(&weights.point).simplified(&sum.ranges());
        let (tensor, at) = (&graph[load.as_load()?.tensor], load.as_load()?.affine()?);
        let place = at.iter().position(|own| *own == Index::axis(axis))?;
        let Definition::Constant(data) = &tensor.definition else { return None };
        let is_plain = sum.points() == sum.elements() * depth
            && sum.all_axes().skip(sum.rank()).all(|own| !own.extent.is_dynamic())
            && at.iter().filter(|own| own.uses(Var::axis(axis))).count() == 1
            && tensor.dtype.bytes() == 1
            && tensor.axes[place].size() == depth
            && depth / 2 < i16::MAX.into();
        let array = is_plain.then(|| data.load().ok()).flatten().filter(|own| !own.is_empty())?;
        let width = tensor.shape()[place + 1..].iter().product::<i64>() as usize;
        let weight = |byte: u8| i16::from(byte.wrapping_add(shift as u8) as i8);
        let (mut counts, mut most) = (vec![0i16; width], 1);
        for columns in array.bytes().chunks(depth as usize * width) {
            for (leads, nexts) in columns.chunks(2 * width).map(|own| own.split_at(width)) {
                for ((count, &lead), &next) in counts.iter_mut().zip(leads).zip(nexts) {
                    *count += i16::from(!(-128..=127).contains(&(weight(lead) + weight(next))));
                }
            }
            most = counts.iter_mut().map(std::mem::take).fold(most, i16::max);
        }
        Some(Excess { axis, pairs: depth / 2, most: most.into() })
    }

    /// The sum of `bytes * weights`. Both are `i32` casts of loads, over the contraction's axes.
    pub fn product(&self, parts: &mut Parts, bytes: &Expr, weights: &Expr) -> Option<Expr> {
        let (sum, var) = (parts.sum, Index::axis(self.axis));
        let [bytes, weights] =
            [bytes, weights].map(|own| less_numbers(own).0.simplified(&sum.ranges()));
        let lead =
            weights.map_indices(&|own| own.replace(Var::axis(self.axis), &(var.clone() / 2 * 2)));
        let is_odd = vec![Condition::at_least(var % 2, 1)];
        let capped = Expr::when(is_odd, weights.clone().capped(&lead), weights.clone());
        let capped = parts.stored("capped", &capped)?;
        let lost = self.sparse_product(parts, &bytes, &(weights - capped.clone()))?;
        let factors = [bytes, capped].map(|own| own.cast(DType::I32));
        Some(parts.product(&sum.stage()?.reduction, factors)? + lost)
    }

    /// Of the odd positions, where `lost` is mostly 0.
    fn sparse_product(&self, parts: &mut Parts, bytes: &Expr, lost: &Expr) -> Option<Expr> {
        let (sum, count) = (parts.sum, parts.sum.all_axes().count());
        // The value at the odd positions, over a new first axis and the spatial ones that it uses.
        let at_odd = |value: &Expr| {
            let kept = Vec::from_iter((0..sum.rank()).filter(|&own| value.uses(Var::axis(own))));
            let mut point = renumbered(&[&[self.axis], &kept[..]].concat(), count);
            point[self.axis] = Index::axis(0) * 2 + 1;
            let axes = Vec::from_iter(kept.iter().map(|&own| sum.axes[own].clone()));
            (value.at(&point), axes, Vec::from_iter(kept.into_iter().map(Index::axis)))
        };
        let ((lost, columns, at_column), (mut bytes, mut rows, mut at_row)) =
            (at_odd(lost), at_odd(bytes));
        // Vectors run along the rows, which so become one axis.
        if rows.len() > 1 && rows.iter().all(|own| !own.extent.is_dynamic()) {
            let shape = Vec::from_iter(rows.iter().map(Axis::size));
            bytes = bytes.at(&[vec![Index::axis(0)], Index::axis(1).unflatten(&shape)].concat());
            rows = vec![Axis::new(&rows[0].name, shape.iter().product::<i64>())];
            at_row = vec![Index::flatten(&at_row, &shape)];
        }
        let (pair, slot) = (Axis::new("pair", self.pairs), Axis::new("slot", self.most));
        let led = |first: &Axis, rest: &[Axis]| [std::slice::from_ref(first), rest].concat();
        let span =
            |from: usize, axes: &[Axis]| Vec::from_iter((from..from + axes.len()).map(Index::axis));
        let read = |id: TensorId, dtype: DType, first: Subscript, rest: Vec<Index>| {
            Expr::load(
                id,
                dtype,
                std::iter::once(first).chain(rest.into_iter().map(Subscript::from)),
            )
        };
        let lookup = |position: Expr| Subscript::Lookup {
            position: position.cast(DType::I64),
            wraps: false,
        };
        let (first, n) = (Index::axis(0), columns.len());

        let odd = parts.add("odd", led(&pair, &rows), Stage::map(bytes))?;
        let lost = parts.add("lost", led(&pair, &columns), Stage::map(lost))?;
        let own = read(lost, DType::I8, first.clone().into(), span(1, &columns));
        let is_lost = own.clone().binary(BinaryOp::Ne, own.like(0.0)).cast(DType::I16);
        let earlier =
            read(parts.graph.next_id(), DType::I16, (first.clone() - 1).into(), span(1, &columns));
        let tally = earlier.only_where([Condition::at_least(first, 1)]) + is_lost;
        let tally = parts.add("tally", led(&pair, &columns), Stage::map(tally))?;
        // The pair in slot `n` has as many pairs before it as have a tally of at most `n`.
        let before = read(tally, DType::I16, Index::axis(n + 1).into(), span(1, &columns));
        let before = (Expr::index(Index::axis(0) + 1).cast(DType::I16) - before).max(0.0).min(1.0);
        let before = Stage::reduce(Reducer::Sum, vec![Axis::new("pair", self.pairs - 1)], before);
        let found = parts.add("found", led(&slot, &columns), before)?;

        let by_column = [&columns[..], std::slice::from_ref(&slot)].concat();
        let place = read(found, DType::I16, Index::axis(n).into(), span(0, &columns));
        let amount = read(lost, DType::I8, lookup(place.clone()), span(0, &columns));
        let places = parts.add("places", by_column.clone(), Stage::map(place))?;
        let amounts = parts.add("amounts", by_column, Stage::map(amount.cast(DType::I32)))?;
        // A view of the tally's last row would keep all of it in memory.
        let most = read(tally, DType::I16, Index::axis(n).into(), span(0, &columns));
        let counts = parts.add(
            "counts",
            columns.clone(),
            Stage::reduce(Reducer::Maximum, vec![pair], most),
        )?;

        let (graph, each) = (&*parts.graph, Index::axis(n + rows.len()));
        let entry = |id| graph.load(id, [span(0, &columns), vec![each.clone()]].concat());
        let term = entry(amounts)
            * read(odd, DType::U8, lookup(entry(places)), span(n, &rows)).cast(DType::I32);
        let end = graph.load(counts, span(0, &columns)).cast(DType::I64).within(self.most.into());
        let term =
            Expr::select(Expr::index(each).binary(BinaryOp::Lt, end), term.clone(), term.like(0.0));
        let excess = parts.add(
            "excess",
            [columns, rows].concat(),
            Stage::reduce(Reducer::Sum, vec![slot], term),
        )?;
        Some(parts.graph.load(excess, [at_column, at_row].concat()))
    }
}

/// What is inside casts to wider types and sums with numbers, and the sum of those.
fn less_numbers(value: &Expr) -> (&Expr, i64) {
    let (inner, number) = match value.kind() {
        ExprKind::Cast(own) if value.dtype() == DType::I32 && own.dtype().is_integer() => (own, 0),
        ExprKind::Binary(BinaryOp::Add, own, number) if let Some(number) = number.as_constant() => {
            (own, number.as_i64())
        }
        _ => return (value, 0),
    };
    let (inner, more) = less_numbers(inner);
    (inner, number + more)
}
