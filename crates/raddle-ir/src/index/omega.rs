//! Shows that linear constraints have no integer solution, by Fourier-Motzkin elimination with
//! the integer tightening and equality reduction of Pugh's Omega test. Work is counted, not timed.

use rustc_hash::FxHashMap;

/// Rows that one question may build before it is given up as unproved.
const BUDGET: usize = 300_000;
/// Numbers beyond this are given up on, which keeps every product within `i128`.
const MAX_MAGNITUDE: i128 = 1 << 62;
/// The most values of one variable or sum that are tried in turn.
const MAX_CASES: i128 = 64;

/// `constant + sum of coefficient * column`, with no trailing zero coefficient.
#[derive(Clone, Debug)]
pub struct Row {
    coefficients: Vec<i128>,
    constant: i128,
}

impl Row {
    pub fn constant(value: i64) -> Row {
        Row { coefficients: Vec::new(), constant: value.into() }
    }

    pub fn variable(column: usize) -> Row {
        let mut coefficients = vec![0; column + 1];
        coefficients[column] = 1;
        Row { coefficients, constant: 0 }
    }

    /// `self + other * factor`. Saturation is caught by [`Row::is_too_large`].
    pub fn plus(mut self, other: &Row, factor: i128) -> Row {
        let add = |sum: &mut i128, n: i128| *sum = sum.saturating_add(n.saturating_mul(factor));
        self.coefficients.resize(self.coefficients.len().max(other.coefficients.len()), 0);
        self.coefficients.iter_mut().zip(&other.coefficients).for_each(|(sum, &n)| add(sum, n));
        add(&mut self.constant, other.constant);
        while self.coefficients.last() == Some(&0) {
            self.coefficients.pop();
        }
        self
    }

    fn get(&self, column: usize) -> i128 {
        self.coefficients.get(column).copied().unwrap_or(0)
    }

    fn is_too_large(&self) -> bool {
        let allowed = -MAX_MAGNITUDE..MAX_MAGNITUDE;
        !self.coefficients.iter().chain([&self.constant]).all(|n| allowed.contains(n))
    }

    /// Divides by the coefficients' common factor, and says whether the constant divided too.
    fn tighten(&mut self) -> bool {
        let factor = self.coefficients.iter().fold(0, |g, &n| super::gcd(g, n as i64));
        if factor <= 1 {
            return true;
        }
        let factor = i128::from(factor);
        self.coefficients.iter_mut().for_each(|n| *n /= factor);
        let exact = self.constant % factor == 0;
        self.constant = self.constant.div_euclid(factor);
        exact
    }
}

#[derive(Clone, Debug, Default)]
pub struct System {
    /// Rows that are zero or more.
    pub inequalities: Vec<Row>,
    equalities: Vec<Row>,
}

enum State {
    Empty,
    Unproved,
    /// Tidy, with the row that is confined to the fewest values and its largest value.
    Open(Option<(Row, i128)>),
}

impl System {
    pub fn has_no_solution(self) -> bool {
        self.refute(true, &mut BUDGET.clone())
    }

    fn refute(mut self, may_branch: bool, budget: &mut usize) -> bool {
        loop {
            let narrowest = match self.tidy(budget) {
                State::Empty => return true,
                State::Unproved => return false,
                State::Open(narrowest) => narrowest,
            };
            let Some((column, exact)) = self.best_column() else { return false };
            if exact || !may_branch {
                self.eliminate(column);
                continue;
            }
            // This elimination may admit fractions. If they hide the proof, go by cases.
            let mut shadow = self.clone();
            shadow.eliminate(column);
            if shadow.refute(false, budget) {
                return true;
            }
            let Some((row, most)) = narrowest.filter(|(_, most)| *most < MAX_CASES) else {
                return false;
            };
            return (0..=most).all(|value| {
                let mut case = self.clone();
                case.equalities.push(row.clone().plus(&Row::constant(1), -value));
                case.refute(true, budget)
            });
        }
    }

    /// Removes the equalities and the repeated rows.
    fn tidy(&mut self, budget: &mut usize) -> State {
        loop {
            let cost = self.inequalities.len() + 1;
            *budget = budget.saturating_sub(cost);
            let mut rows = self.inequalities.iter().chain(&self.equalities);
            if *budget == 0 || rows.any(Row::is_too_large) {
                return State::Unproved;
            }
            if let Some(mut equality) = self.equalities.pop() {
                let exact = equality.tighten();
                if !exact || (equality.coefficients.is_empty() && equality.constant != 0) {
                    return State::Empty;
                }
                self.reduce(equality);
                continue;
            }
            match self.merge_parallel_rows() {
                State::Open(Some((row, 0))) => self.equalities.push(row),
                state => return state,
            }
        }
    }

    fn merge_parallel_rows(&mut self) -> State {
        let mut tightest = FxHashMap::<Vec<i128>, i128>::default();
        for mut row in self.inequalities.drain(..) {
            row.tighten();
            if !row.coefficients.is_empty() {
                let constant = tightest.entry(row.coefficients).or_insert(row.constant);
                *constant = row.constant.min(*constant);
            } else if row.constant < 0 {
                return State::Empty;
            }
        }
        let mut narrowest: Option<(Row, i128)> = None;
        for (coefficients, &constant) in &tightest {
            let row = Row { coefficients: coefficients.clone(), constant };
            let opposite: Vec<_> = coefficients.iter().map(|n| -n).collect();
            match tightest.get(&opposite).map(|other| constant + other) {
                Some(most) if most < 0 => return State::Empty,
                Some(most) if narrowest.as_ref().is_none_or(|best| most < best.1) => {
                    narrowest = Some((row.clone(), most));
                }
                _ => {}
            }
            self.inequalities.push(row);
        }
        State::Open(narrowest)
    }

    /// Solves `equality` for a variable or, if no coefficient is 1, changes one variable so that
    /// the coefficients shrink as in Euclid's algorithm.
    fn reduce(&mut self, equality: Row) {
        let nonzero = equality.coefficients.iter().copied().enumerate().filter(|term| term.1 != 0);
        let Some((column, pivot)) = nonzero.min_by_key(|term| term.1.abs()) else { return };
        let change = if pivot.abs() == 1 {
            Row::constant(0).plus(&equality, pivot)
        } else {
            let mut quotients: Vec<_> = equality.coefficients.iter().map(|n| n / pivot).collect();
            quotients[column] = 0;
            self.equalities.push(equality);
            Row { coefficients: quotients, constant: 0 }
        };
        for row in self.inequalities.iter_mut().chain(&mut self.equalities) {
            let factor = row.get(column);
            if factor != 0 {
                *row = std::mem::replace(row, Row::constant(0)).plus(&change, -factor);
            }
        }
    }

    /// The variable to eliminate next, and whether doing so loses nothing over the integers.
    fn best_column(&self) -> Option<(usize, bool)> {
        let width = self.inequalities.iter().map(|row| row.coefficients.len()).max()?;
        let costs = (0..width).filter_map(|column| {
            let (mut counts, mut largest) = ([0i64; 2], [0; 2]);
            for n in self.inequalities.iter().map(|row| row.get(column)).filter(|n| *n != 0) {
                let side = usize::from(n > 0);
                counts[side] += 1;
                largest[side] = n.abs().max(largest[side]);
            }
            let loss = largest[0].min(largest[1]).max(1);
            let growth = counts[0] * counts[1] - counts[0] - counts[1];
            (counts != [0, 0]).then_some((loss, growth, column))
        });
        costs.min().map(|(loss, _, column)| (column, loss == 1))
    }

    fn eliminate(&mut self, column: usize) {
        let (bounds, rest): (Vec<_>, _) =
            self.inequalities.drain(..).partition(|row| row.get(column) != 0);
        self.inequalities = rest;
        for lower in bounds.iter().filter(|row| row.get(column) > 0) {
            for upper in bounds.iter().filter(|row| row.get(column) < 0) {
                if self.inequalities.len() >= BUDGET {
                    return;
                }
                let scaled = Row::constant(0).plus(lower, -upper.get(column));
                self.inequalities.push(scaled.plus(upper, lower.get(column)));
            }
        }
    }
}
