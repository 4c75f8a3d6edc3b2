//! The affine-binding check, against enumeration.

use std::collections::HashMap;

use raddle_ir::{Condition, Index, Var};
use raddle_schedule::verify::{Verdict, judge};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Truth {
    Exact,
    Repeats,
    Holes,
}

#[derive(Clone)]
struct Case {
    extents: Vec<i64>,
    bindings: Vec<Index>,
    guards: Vec<Condition>,
}

fn number(of: Var) -> usize {
    (0..).find(|&n| var(n) == of).unwrap()
}

fn var(n: usize) -> Var {
    Var::Loop(n as u32)
}

impl Case {
    /// The points that the loops visit, with repeats.
    fn points(&self) -> Vec<Vec<i64>> {
        let point = |count: i64| {
            let values = Index::from(count).unflatten(&self.extents);
            let value = |of: Var| values[number(of)].offset();
            let runs = self.guards.iter().all(|guard| guard.0.evaluate(&value) >= 0);
            runs.then(|| self.bindings.iter().map(|binding| binding.evaluate(&value)).collect())
        };
        (0..self.extents.iter().product()).filter_map(point).collect()
    }

    /// The truth and the verdict, for the smallest box around the points.
    fn outcome(&self) -> (Truth, Verdict) {
        let points = self.points();
        let along = |axis: usize| points.iter().map(move |point| point[axis]);
        let (mut bindings, mut shape) = (Vec::new(), Vec::new());
        for (axis, binding) in self.bindings.iter().enumerate() {
            let least = along(axis).min().unwrap();
            bindings.push(binding.clone() - least);
            shape.push(along(axis).max().unwrap() - least + 1);
        }
        let mut counts = HashMap::new();
        points.iter().for_each(|point| *counts.entry(point).or_insert(0) += 1);
        let truth = match counts.len() {
            distinct if (distinct as i64) < shape.iter().product() => Truth::Holes,
            distinct if distinct < points.len() => Truth::Repeats,
            _ => Truth::Exact,
        };
        let loops: Vec<_> =
            self.extents.iter().enumerate().map(|(n, &extent)| (var(n), extent)).collect();
        (truth, judge(&loops, &bindings, &self.guards, &shape))
    }

    /// With a loop of extent 1 added to each variable in the bindings, the guards or both.
    fn with_unit_loop(&self, scale: i64, in_bindings: bool, in_guards: bool) -> Case {
        let unit = Index::from(var(self.extents.len())) * scale;
        let change = |index: &Index, is_changed: bool| {
            index.substitute(&|of| is_changed.then(|| unit.clone() + of))
        };
        Case {
            extents: [&self.extents[..], &[1]].concat(),
            ..self.changed(change, in_bindings, in_guards)
        }
    }

    fn changed(
        &self,
        change: impl Fn(&Index, bool) -> Index,
        in_bindings: bool,
        in_guards: bool,
    ) -> Case {
        Case {
            extents: self.extents.clone(),
            bindings: self.bindings.iter().map(|binding| change(binding, in_bindings)).collect(),
            guards: self
                .guards
                .iter()
                .map(|guard| guard.map(|index| change(index, in_guards)))
                .collect(),
        }
    }

    fn without_unit_loops(&self, in_bindings: bool, in_guards: bool) -> Case {
        let is_unit = |of: Var| self.extents[number(of)] == 1;
        let change = |index: &Index, is_changed: bool| {
            index.substitute(&|of| (is_changed && is_unit(of)).then(Index::default))
        };
        self.changed(change, in_bindings, in_guards)
    }
}

/// Each case with its number, its truth, and whether splits and fuses can produce it. Number 19,
/// `i * j`, is missing because an index cannot be written so.
fn cases() -> Vec<(u32, Case, Truth, bool)> {
    use Truth::*;
    let [i, j, k] = [0, 1, 2].map(|n| move || Index::from(var(n)));
    let case = |extents: &[i64], bindings: &[Index], guards: &[Condition]| Case {
        extents: extents.to_vec(),
        bindings: bindings.to_vec(),
        guards: guards.to_vec(),
    };
    let less = |index: Index, limit: i64| Condition::less(index, limit);
    let sevens = |index: Index| [index.clone() / 7, index % 7];
    let fused = || i() * 4 + j();
    vec![
        (1, case(&[8, 4], &[j(), i()], &[]), Exact, true),
        (2, case(&[8, 4], &[fused()], &[]), Exact, true),
        (3, case(&[24], &[i() / 12, i() % 12 / 4, i() % 4], &[]), Exact, true),
        (4, case(&[6, 4], &[fused() / 3, fused() % 3], &[]), Exact, true),
        (5, case(&[3, 4], &[fused()], &[less(fused(), 10)]), Exact, true),
        (6, case(&[2, 3, 4], &[i() * 10 + j() * 4 + k()], &[less(j() * 4 + k(), 10)]), Exact, true),
        (7, case(&[2, 3, 4], &[i() * 10 + j() * 4 + k()], &[]), Repeats, false),
        (8, case(&[8], &[i() + 3], &[]), Exact, true),
        (8, case(&[8], &[-i() + 7], &[]), Exact, true),
        (
            9,
            case(&[4, 4], &[fused() - 2], &[Condition::at_least(fused(), 2), less(fused(), 14)]),
            Exact,
            true,
        ),
        (10, case(&[8, 4], &[i()], &[]), Repeats, true),
        (11, case(&[32], &[i() / 4], &[]), Repeats, true),
        (11, case(&[32], &[i() % 4], &[]), Repeats, true),
        (12, case(&[8, 4], &[i() + j()], &[]), Repeats, false),
        (12, case(&[8, 4], &[i() * 3 + j()], &[]), Repeats, false),
        (13, case(&[8, 4], &[i() * 5 + j()], &[]), Holes, false),
        (14, case(&[8], &[i() * 2], &[]), Holes, false),
        (15, case(&[10], &[i() / 4, i() % 4], &[]), Holes, false),
        (16, case(&[8], &[i(), i()], &[]), Holes, false),
        (17, case(&[8, 4], &[fused(), j()], &[]), Holes, false),
        (18, case(&[24], &[i() / 4, i() % 6], &[]), Holes, false),
        (20, case(&[8, 8], &[i(), j()], &[less(i() + j(), 8)]), Holes, false),
        (21, case(&[8, 8], &[i(), (i() + j()) % 8], &[]), Exact, false),
        (22, case(&[8, 1], &[i() + j()], &[]), Exact, true),
        (23, case(&[2, 32], &sevens(i() * 32 + j()), &[less(i() * 32 + j(), 49)]), Exact, true),
        (24, case(&[1, 64], &sevens(i() * 64 + j()), &[less(i() * 64 + j(), 49)]), Exact, true),
        (25, case(&[64], &sevens(i()), &[less(i(), 49)]), Exact, true),
        (26, case(&[1, 512], &[j()], &[less(i() * 512 + j(), 256)]), Exact, true),
    ]
}

#[test]
fn verdicts_agree_with_the_truth() {
    for (number, case, truth, is_producible) in cases() {
        let (enumerated, verdict) = case.outcome();
        assert_eq!(enumerated, truth, "case {number}");
        let agrees = matches!(
            (truth, verdict),
            (Truth::Exact, Verdict::Exact) | (Truth::Repeats, Verdict::Repeats)
        );
        assert!(
            agrees || (verdict == Verdict::Unproved && !is_producible),
            "case {number}: {verdict:?}"
        );
    }
}

#[test]
fn loops_of_extent_one_never_change_a_verdict() {
    for (number, case, ..) in cases() {
        for (in_bindings, in_guards) in [(true, false), (false, true), (true, true)] {
            let added =
                [1, 3, 64, 512].map(|scale| case.with_unit_loop(scale, in_bindings, in_guards));
            for changed in
                added.into_iter().chain([case.without_unit_loops(in_bindings, in_guards)])
            {
                assert_eq!(
                    changed.outcome(),
                    case.outcome(),
                    "case {number}: {:?} if {:?}",
                    changed.bindings,
                    changed.guards
                );
            }
        }
    }
}
