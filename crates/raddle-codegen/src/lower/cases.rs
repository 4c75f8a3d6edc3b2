//! The cases that one condition makes of a tile: full, cut short, or empty.

use raddle_ir::{Condition, Index, Interval, Ranges};

/// A condition as `scale * base + rest >= 0`, where only `base` depends on the loops outside.
pub struct Factored {
    pub base: Index,
    pub scale: i64,
    pub rest: Interval,
}

/// One branch of a chain of tests.
pub struct Case {
    pub test: Vec<Condition>,
    pub known: Vec<Condition>,
    /// A sum of outer loops, and the one value that it has.
    pub base: Option<(Index, i64)>,
    /// Whether anything is left to run.
    pub runs: bool,
    /// Whether further choices by position may be split inside it.
    pub is_settled: bool,
    /// Whether it stands for many tails. Its tests make it long, so it gets no more copies.
    pub is_ragged: bool,
}

impl Factored {
    /// That the condition holds throughout the tile.
    pub fn always(&self) -> Condition {
        Condition(self.base.clone() * self.scale + self.rest.min)
    }

    /// The full tile, each tail, and the tile in which the condition never holds. The many tails that
    /// a run-time size can leave are one case. With `most_tails` 1, the shortest is another.
    pub fn cases(&self, ranges: &Ranges, skips: bool, most_tails: i64) -> Option<Vec<Case>> {
        let base = self.base.clone() * self.scale.signum();
        let threshold = |rest: i64| (-rest + self.scale.abs() - 1).div_euclid(self.scale.abs());
        let (full, some, values) =
            (threshold(self.rest.min), threshold(self.rest.max), base.bounds(ranges));
        let tails = Interval::new(some, full - 1).intersect(values);
        let has_many_tails = tails.count() > most_tails;
        if has_many_tails && !base.is_dynamic() {
            return None;
        }
        let case = |known: Vec<Condition>, base, runs| Case {
            test: known[..1].to_vec(),
            known,
            base,
            runs,
            is_settled: true,
            is_ragged: false,
        };
        let mut cases = Vec::from_iter(
            (values.max >= full)
                .then(|| case(vec![Condition::at_least(base.clone(), full)], None, true)),
        );
        let last_alone =
            if has_many_tails { tails.min + i64::from(most_tails == 1) - 1 } else { tails.max };
        if has_many_tails {
            let least = if most_tails == 1 { last_alone + 1 } else { some };
            let between =
                vec![Condition::at_least(base.clone(), least), Condition::less(base.clone(), full)];
            cases.push(Case { is_ragged: true, ..case(between, None, true) });
        }
        for value in (tails.min..=last_alone).rev() {
            cases.push(case(
                Condition::equal(base.clone(), value).to_vec(),
                Some((base.clone(), value)),
                true,
            ));
        }
        cases.extend(
            (values.min < some)
                .then(|| case(vec![Condition::less(base.clone(), some)], None, !skips)),
        );
        Some(cases)
    }
}
