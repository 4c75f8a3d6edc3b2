//! Which iteration of its loops makes a block evaluate a given point, and proofs that one does.

use raddle_ir::index::Facts;
use raddle_ir::{Condition, Graph, Index, Ranges, Var};
use rustc_hash::FxHashMap;

use crate::invert;
use crate::nest::Site;

/// A candidate iteration. It is the wanted one wherever `conditions` hold.
pub struct Instance {
    values: FxHashMap<Var, Index>,
    pub conditions: Vec<Condition>,
}

impl Instance {
    /// Values of `free`, loops given with their extents, at which `bindings` equal `point`.
    pub fn solve(
        bindings: &[Index],
        guards: &[Condition],
        free: &[(Var, i64)],
        ranges: &Ranges,
        point: &[Index],
    ) -> Instance {
        let unknowns: Vec<_> = free.iter().map(|each| each.0).collect();
        let mut values = invert(bindings, point, &unknowns, ranges);
        for &(var, extent) in free {
            if extent == 1 || !values.contains_key(&var) {
                values.insert(var, Index::default());
            }
        }
        let there = |index: &Index| index.substitute(&|var| values.get(&var).cloned());
        let inside = free.iter().flat_map(|(var, extent)| Condition::within(&values[var], *extent));
        let same = bindings
            .iter()
            .zip(point)
            .flat_map(|(binding, target)| Condition::equal(there(binding), target.clone()));
        let conditions =
            inside.chain(guards.iter().map(|guard| guard.map(there))).chain(same).collect();
        Instance { values, conditions }
    }

    /// The iteration of `site` that evaluates `point`, with its first `fixed` loops as they are.
    pub fn of_point(site: &Site, point: &[Index], fixed: usize) -> Instance {
        let free: Vec<_> = site.loops[fixed..].iter().map(|each| (each.var, each.extent)).collect();
        Instance::solve(&site.block.bindings, &site.block.guards, &free, &site.ranges(), point)
    }

    /// The same for an element, whatever the reduction's part in it.
    pub fn of_element(graph: &Graph, site: &Site, element: &[Index], fixed: usize) -> Instance {
        let reduces = |var| site.block.reduction(graph).iter().any(|binding| binding.uses(var));
        let guards: Vec<_> =
            site.block.guards.iter().filter(|guard| !guard.0.any_var(reduces)).cloned().collect();
        let free: Vec<_> = site.loops[fixed..].iter().map(|each| (each.var, each.extent)).collect();
        Instance::solve(site.block.spatial(graph), &guards, &free, &site.ranges(), element)
    }

    /// The value that it gives a loop.
    pub fn value(&self, var: Var) -> Index {
        self.values.get(&var).cloned().unwrap_or_else(|| var.into())
    }
}

/// Facts, with the bounds that they give: most goals then fall to the normal form alone.
#[derive(Clone, Default)]
pub struct Known {
    facts: Facts,
    tight: Ranges,
}

impl Known {
    pub fn new(ranges: &Ranges, conditions: &[Condition]) -> Known {
        Known {
            facts: Facts::new(ranges.clone()).assuming(conditions),
            tight: ranges.assuming(conditions),
        }
    }

    /// The same, with these ranges of other variables.
    pub fn over(&self, ranges: &Ranges) -> Known {
        let mut known = self.clone();
        [&mut known.facts.ranges, &mut known.tight].into_iter().for_each(|own| own.extend(ranges));
        known
    }

    pub fn and(&self, conditions: &[Condition]) -> Known {
        Known { facts: self.facts.assuming(conditions), tight: self.tight.assuming(conditions) }
    }

    pub fn simplified(&self, indices: &[Index]) -> Vec<Index> {
        indices.iter().map(|index| index.simplified(&self.tight)).collect()
    }

    pub fn proves(&self, goal: &Condition) -> bool {
        let goal = goal.simplified(&self.tight);
        goal.decide(&self.tight) == Some(true) || self.facts.proves(&goal)
    }

    pub fn proves_equal(&self, a: Index, b: impl Into<Index>) -> bool {
        Condition::equal(a, b).iter().all(|goal| self.proves(goal))
    }

    pub fn is_impossible(&self) -> bool {
        self.facts.is_impossible()
    }

    /// Whether all the conditions of at least one alternative always hold.
    pub fn proves_any(&self, alternatives: &[Vec<Condition>]) -> bool {
        self.proves_any_within(alternatives, &mut 2000)
    }

    fn proves_any_within(&self, alternatives: &[Vec<Condition>], spare_cases: &mut u32) -> bool {
        let Some((first, others)) = alternatives.split_first() else { return self.is_impossible() };
        if !others.is_empty() && self.and(first).is_impossible() {
            return self.proves_any_within(others, spare_cases);
        }
        let mut known = self.clone();
        first.iter().all(|condition| {
            if known.proves(condition) {
                return true;
            }
            *spare_cases = spare_cases.saturating_sub(1);
            let elsewhere = *spare_cases > 0
                && known.and(&[condition.negated()]).proves_any_within(others, spare_cases);
            known = known.and(std::slice::from_ref(condition));
            elsewhere
        })
    }
}
