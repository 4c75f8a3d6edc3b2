//! A space has parameters and constraints, and makes a schedule of each sample.

mod descriptor;
mod rules;
mod solver;
mod strategies;

use raddle_schedule::Schedule;

use crate::Result;

/// A value for each parameter.
pub type Sample = Vec<i64>;
type Rule<T> = Box<dyn Fn(&[i64]) -> T>;

pub struct Parameter {
    pub name: String,
    /// In order, so that neighbours are alike.
    pub values: Vec<i64>,
}

struct Constraint {
    text: String,
    /// The last parameter that it reads.
    last: usize,
    holds: Rule<bool>,
}

pub struct Space {
    pub name: String,
    pub parameters: Vec<Parameter>,
    constraints: Vec<Constraint>,
    /// The sample that stands for the rules' schedule, and the values that they chose.
    pub origin: Option<(Sample, Sample)>,
    make: Rule<Result<Schedule>>,
}

impl Space {
    /// A schedule of the workload.
    pub fn schedule(&self, sample: &[i64]) -> Result<Schedule> {
        (self.make)(sample)
    }

    /// What keeps a sample out of the space.
    pub fn objection(&self, sample: &[i64]) -> Option<String> {
        if sample.len() != self.parameters.len() {
            return Some(format!("it has {} values, not {}", sample.len(), self.parameters.len()));
        }
        let stray =
            self.parameters.iter().zip(sample).find(|(each, value)| !each.values.contains(value));
        stray.map(|(each, value)| format!("`{}` cannot be {value}", each.name)).or_else(|| {
            let broken = self.constraints.iter().find(|each| !(each.holds)(sample))?;
            Some(format!("it breaks `{}`", broken.text))
        })
    }
}

fn divisors(extent: i64) -> Vec<i64> {
    let small = (1..=extent.isqrt()).filter(|n| extent % n == 0);
    let mut all: Vec<_> = small.flat_map(|n| [n, extent / n]).collect();
    all.sort();
    all.dedup();
    all
}
