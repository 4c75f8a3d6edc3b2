//! Finds samples that meet a space's constraints, by backtracking.

use std::ops::ControlFlow;

use rand::Rng;
use rand::seq::SliceRandom;

use super::{Constraint, Sample, Space};
use crate::{Error, Result};

/// Values that one search for a sample may try.
const EFFORT: usize = 1 << 22;

struct Walk<'a> {
    space: &'a Space,
    constraints: &'a [Constraint],
    effort: usize,
    /// The values to try for a parameter, given those before it.
    order: &'a mut dyn FnMut(&[i64]) -> Vec<i64>,
}

impl Walk<'_> {
    /// Breaks with `true` once the sample is whole, and with `false` if the effort is spent.
    fn extend(&mut self, sample: &mut Sample) -> ControlFlow<bool> {
        let position = sample.len();
        if position == self.space.parameters.len() {
            return ControlFlow::Break(true);
        }
        for value in (self.order)(sample) {
            let Some(left) = self.effort.checked_sub(1) else { return ControlFlow::Break(false) };
            self.effort = left;
            sample.push(value);
            if self.constraints.iter().all(|each| each.last != position || (each.holds)(sample)) {
                self.extend(sample)?;
            }
            sample.pop();
        }
        ControlFlow::Continue(())
    }
}

impl Space {
    fn solve(
        &self,
        count: usize,
        effort: usize,
        order: &mut dyn FnMut(&[i64]) -> Vec<i64>,
    ) -> Option<Sample> {
        let (mut sample, constraints) = (Vec::new(), &self.constraints[..count]);
        let outcome = Walk { space: self, constraints, effort, order }.extend(&mut sample);
        (outcome == ControlFlow::Break(true)).then_some(sample)
    }

    /// The first sample in order, or the one that follows `last`.
    pub fn after(&self, last: Option<&[i64]>) -> Option<Sample> {
        self.solve(self.constraints.len(), EFFORT, &mut |before| {
            let values = &self.parameters[before.len()].values;
            let Some(last) = last.filter(|last| last.starts_with(before)) else {
                return values.clone();
            };
            let passed = values.iter().take_while(|&&value| value != last[before.len()]).count();
            values[passed + usize::from(before.len() + 1 == last.len())..].to_vec()
        })
        .filter(|found| Some(&found[..]) != last)
    }

    /// A random sample, which has the `wanted` values where the constraints allow.
    pub fn draw(&self, wanted: &[Option<i64>], random: &mut impl Rng) -> Option<Sample> {
        self.solve(self.constraints.len(), EFFORT >> 8, &mut |before| {
            let mut values = self.parameters[before.len()].values.clone();
            values.shuffle(random);
            if let Some(&Some(wanted)) = wanted.get(before.len()) {
                values.sort_by_key(|value| value.abs_diff(wanted));
            }
            values
        })
    }

    /// Refuses an empty space, naming the constraint that emptied it.
    pub(super) fn checked(self) -> Result<Space> {
        let has_sample = |count| {
            self.solve(count, EFFORT, &mut |before| self.parameters[before.len()].values.clone())
                .is_some()
        };
        if has_sample(self.constraints.len()) {
            return Ok(self);
        }
        let culprit = self.constraints.iter().enumerate().find(|(n, _)| !has_sample(n + 1));
        let text = culprit.map_or("", |(_, each)| &each.text);
        Err(Error::refused(format!(
            "the space `{}` is empty: no sample was found that meets `{text}` and the constraints before it; relax that one",
            self.name
        )))
    }
}
