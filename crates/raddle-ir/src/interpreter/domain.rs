//! Finds the terms of a reduction that data limits, without visiting every point. It evaluates the
//! whole body at those that it does visit, so it may visit too many.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::row::{Row, Storage};
use super::{Error, Number};
use crate::{Graph, Limit, Relation, Tensor, Var};

/// By their targets and spatial axes, the points that data sends to an element. With no target where
/// rounding decides it.
type Targets = FxHashMap<(Option<Vec<i64>>, Vec<i64>), Vec<Vec<i64>>>;

pub struct Sparse<'a> {
    graph: &'a Graph,
    tensor: &'a Tensor,
    /// Equalities of a spatial position with data.
    scatters: Vec<Limit>,
    /// The axes that those data depend on.
    sources: Vec<usize>,
    /// Limits of one reduction axis, by data that depends on no later one.
    ranges: Vec<(usize, Limit)>,
    targets: OnceLock<Targets>,
}

impl<'a> Sparse<'a> {
    pub fn of(graph: &'a Graph, tensor: &'a Tensor) -> Option<Sparse<'a>> {
        let (rank, count) = (tensor.rank(), tensor.all_axes().count());
        let (mut scatters, mut ranges) = (Vec::new(), Vec::new());
        // A value is evaluated with no regard to conditions, so it must need none.
        for limit in
            tensor.limits().into_iter().filter(|own| graph.reads_inside(tensor, &own.value))
        {
            let uses_from = |first: usize| (first..count).any(|n| limit.value.uses(Var::axis(n)));
            match limit.position.without_offset().as_var().and_then(Var::as_axis) {
                Some(axis) if axis >= rank && !uses_from(axis) => ranges.push((axis, limit)),
                _ if limit.relation == Relation::Equal
                    && !limit
                        .position
                        .any_var(|var| var.as_axis() >= Some(rank) || limit.value.uses(var)) =>
                {
                    scatters.push(limit)
                }
                _ => {}
            }
        }
        let is_source = |&n: &usize| scatters.iter().any(|own| own.value.uses(Var::axis(n)));
        let sources = (0..count).filter(is_source).collect();
        let is_sparse = !scatters.is_empty()
            || !ranges.is_empty()
            || tensor.is_reduction() && tensor.update().is_some();
        is_sparse.then_some(Sparse {
            graph,
            tensor,
            scatters,
            sources,
            ranges,
            targets: OnceLock::new(),
        })
    }

    /// The terms of the element at `point`, but for those that are sure to change nothing.
    pub fn terms<N: Number>(
        &self,
        storage: &impl Storage<Number = N>,
        point: &[i64],
    ) -> Result<Vec<N>, Error> {
        if self.targets.get().is_none() {
            _ = self.targets.set(self.find_targets(storage)?);
        }
        let targets = self.targets.get().expect("they are found");
        let at = |limit: &Limit| limit.position.evaluate(&|var| point[var.expect_axis()]);
        let (own, mut terms) = (self.scatters.iter().map(at).collect(), Vec::new());
        for target in [Some(own), None] {
            for source in targets.get(&(target, self.spatial_sources(point))).into_iter().flatten()
            {
                let mut point = point.to_vec();
                self.sources.iter().for_each(|&axis| point[axis] = source[axis]);
                self.walk(storage, &mut point, self.tensor.rank(), &mut terms)?;
            }
        }
        Ok(terms)
    }

    fn spatial_sources(&self, point: &[i64]) -> Vec<i64> {
        self.sources
            .iter()
            .filter(|&&axis| axis < self.tensor.rank())
            .map(|&axis| point[axis])
            .collect()
    }

    fn find_targets<N: Number>(
        &self,
        storage: &impl Storage<Number = N>,
    ) -> Result<Targets, Error> {
        let shape = Vec::from_iter(self.tensor.all_axes().map(|axis| axis.size()));
        let (mut targets, mut point) = (Targets::default(), vec![0; shape.len()]);
        for mut rest in 0..self.sources.iter().map(|&axis| shape[axis]).product() {
            for &axis in self.sources.iter().rev() {
                (point[axis], rest) = (rest % shape[axis], rest / shape[axis]);
            }
            let row = Row::at(self.graph, self.tensor, storage, &point);
            let value =
                |limit: &Limit| Ok(row.evaluate(&limit.value)?[0].certain().map(|lane| lane.0));
            let target =
                self.scatters.iter().map(value).collect::<Result<Option<Vec<_>>, Error>>()?;
            targets.entry((target, self.spatial_sources(&point))).or_default().push(point.clone());
        }
        Ok(targets)
    }

    /// Adds the terms for all values of the axes from `axis` on that are no sources.
    fn walk<N: Number>(
        &self,
        storage: &impl Storage<Number = N>,
        point: &mut [i64],
        axis: usize,
        terms: &mut Vec<N>,
    ) -> Result<(), Error> {
        let size = self.tensor.all_axes().nth(axis).expect("it is a reduction").size();
        let (mut first, mut last) =
            if self.sources.contains(&axis) { (point[axis], point[axis]) } else { (0, size - 1) };
        for (_, limit) in self.ranges.iter().filter(|own| own.0 == axis) {
            let ends =
                Row::at(self.graph, self.tensor, storage, point).evaluate(&limit.value)?[0].ends();
            let [least, most] = ends.map(|end| end.0.saturating_sub(limit.position.offset()));
            first = if limit.relation == Relation::AtMost { first } else { first.max(least) };
            last = if limit.relation == Relation::AtLeast { last } else { last.min(most) };
        }
        if axis + 1 < point.len() {
            return (first..=last).try_for_each(|value| {
                point[axis] = value;
                self.walk(storage, point, axis + 1, terms)
            });
        }
        if first <= last {
            point[axis] = first;
            let row = Row {
                along: Var::axis(axis),
                length: (last - first + 1) as usize,
                ..Row::at(self.graph, self.tensor, storage, point)
            };
            terms.extend(row.evaluate(&self.tensor.stage().expect("it is a stage").body)?);
        }
        Ok(())
    }
}
