//! `merge`: products that share one operand become one product, with the others side by side.

use raddle_ir::limits::MAX_ELEMENTS;
use raddle_ir::{Axis, Condition, Contraction, Expr, Index, Stage, TensorId, Var};

use super::{Rewriter, free_name};
use crate::Refusal;

const MAX_MERGED: usize = 64;

/// The two loads that a reduction multiplies.
fn factors(stage: &Stage) -> Option<[&Expr; 2]> {
    let product = Contraction::with_term(&stage.body).filter(|_| stage.is_reduction())?;
    product.uncast_operands().map(|_| product.factors)
}

fn uses(factor: &Expr, axis: usize) -> bool {
    let subscripts = factor.as_load().and_then(|load| load.affine());
    subscripts.iter().flatten().any(|index| index.uses(Var::axis(axis)))
}

impl Rewriter {
    /// Adds `NAME_operand` and then `NAME`. Each merged stage becomes a slice of that.
    pub(super) fn merge(
        &mut self,
        id: TensorId,
        others: &[String],
        name: Option<&str>,
    ) -> Result<(), Refusal> {
        let others = others.iter().map(|other| self.live_stage(other));
        let ids = [Ok(id)].into_iter().chain(others).collect::<Result<Vec<_>, _>>()?;
        if !(2..=MAX_MERGED).contains(&ids.len())
            || ids.iter().enumerate().any(|(n, id)| ids[..n].contains(id))
        {
            return Err(Refusal::new(
                "it needs other stages, each named once",
                format!("merge 2 to {MAX_MERGED} stages"),
            ));
        }
        let Some((shared, own, axis)) = self.sharing(&ids) else {
            let reason =
                "the stages are not independent products of one operand that differ along one axis";
            return Err(Refusal::new(reason, "leave this step out"));
        };
        let first = self.graph[id].clone();
        let stage = first.stage().expect("steps apply to stages");
        let widths: Vec<_> = ids.iter().map(|&id| self.graph[id].axes[axis].size()).collect();
        let starts: Vec<i64> = (0..=ids.len())
            .map(|n| widths[..n].iter().sum::<i64>().min(2 * MAX_ELEMENTS))
            .collect();
        let mut axes: Vec<_> = first.all_axes().cloned().collect();
        axes[axis] = Axis::new(&axes[axis].name, starts[ids.len()]);

        let kept: Vec<_> = (0..axes.len())
            .filter(|&n| n == axis || own.iter().any(|factor| uses(factor, n)))
            .collect();
        let position = |n: usize| {
            kept.iter().position(|&each| each == n).map_or(Index::default(), Index::axis)
        };
        let shifted = |start: i64, at: &dyn Fn(usize) -> Index, count: usize| {
            Vec::from_iter((0..count).map(|n| at(n) + if n == axis { start } else { 0 }))
        };
        let parts = own
            .iter()
            .enumerate()
            .map(|(n, factor)| (n, factor.at(&shifted(-starts[n], &position, axes.len()))));
        let choose = |(_, later): (usize, Expr), (n, part): (usize, Expr)| {
            (n, Expr::when(vec![Condition::less(position(axis), starts[n + 1])], part, later))
        };
        let joined = parts.rev().reduce(choose).expect("there are several").1;

        let name = free_name(&self.graph, name, format!("{}_merged", first.name))?;
        let operand = self.add(
            &format!("{name}_operand"),
            &first.label,
            kept.iter().map(|&n| axes[n].clone()).collect(),
            Stage::map(joined),
        )?;
        let body = shared * self.graph.load(operand, kept.iter().copied().map(Index::axis));
        axes.truncate(first.rank());
        let merged = self.add(&name, &first.label, axes, Stage { body, ..stage.clone() })?;
        for (&id, &start) in ids.iter().zip(&starts) {
            self.redefine(
                id,
                Stage::map(self.graph.load(merged, shifted(start, &Index::axis, first.rank()))),
            );
        }
        Ok(())
    }

    /// The factor that all have, each one's other factor, and the axis to join those along.
    fn sharing(&self, ids: &[TensorId]) -> Option<(Expr, Vec<Expr>, usize)> {
        let (graph, first) = (&self.graph, &self.graph[ids[0]]);
        let pairs: Vec<_> =
            ids.iter().map(|&id| factors(graph[id].stage()?)).collect::<Option<_>>()?;
        let shared =
            pairs[0].into_iter().find(|factor| pairs.iter().all(|pair| pair.contains(factor)))?;
        let own: Vec<_> =
            pairs.iter().map(|&[a, b]| if a == shared { b } else { a }.clone()).collect();
        let axis = (0..first.rank())
            .rfind(|&axis| !uses(shared, axis) && own.iter().any(|factor| uses(factor, axis)))?;
        let signature = |id: &TensorId| {
            let sizes = graph[*id]
                .all_axes()
                .enumerate()
                .map(|(n, each)| if n == axis { Index::default() } else { each.extent.index() });
            (
                graph[*id].rank(),
                graph[*id].stage().map(|stage| stage.reducer),
                sizes.collect::<Vec<_>>(),
            )
        };
        let needed =
            graph.needed_by(own.iter().filter_map(|factor| Some(factor.as_load()?.tensor)));
        ids.iter()
            .all(|id| {
                signature(id) == signature(&ids[0])
                    && !graph[*id].axes[axis].extent.is_dynamic()
                    && !needed.contains(id)
            })
            .then(|| (shared.clone(), own, axis))
    }
}
