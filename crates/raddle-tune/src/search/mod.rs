//! Chooses the samples to try.

mod forest;

use std::collections::VecDeque;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustc_hash::FxHashSet;

use crate::space::{Sample, Space};
use forest::Forest;

/// Results that the cost model needs before it is believed.
const WARM_UP: usize = 12;
/// Samples that the model ranks for each one that is tried.
const CANDIDATES: usize = 160;
/// Draws that find nothing new before the rest of the space is taken in order.
const PATIENCE: usize = 200;
/// The best and latest results that the model learns from, of each.
const REMEMBERED: usize = 200;
/// Results between two fits of the model.
const REFIT_INTERVAL: usize = 6;

#[derive(Clone)]
pub enum Method {
    Guided,
    Random,
    Exhaustive,
    Replay(VecDeque<Sample>),
}

pub struct Search {
    method: Method,
    random: ChaCha8Rng,
    seen: FxHashSet<Sample>,
    learned: FxHashSet<Sample>,
    /// Each sample's time, which is infinite if it failed.
    results: Vec<(Sample, f64)>,
    model: Option<Forest>,
    /// Where the walk through the space has come to.
    last: Option<Sample>,
}

impl Search {
    /// A search that resumes after `earlier` records draws other numbers than the first did.
    pub fn new(method: Method, seed: u64, earlier: u64) -> Search {
        let (seen, learned, results, model, last) = Default::default();
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        random.set_stream(earlier);
        Search { method, random, seen, learned, results, model, last }
    }

    /// Says whether the sample had no result before.
    pub fn learn(&mut self, sample: Sample, seconds: f64) -> bool {
        let is_new = self.learned.insert(sample.clone());
        if is_new {
            self.seen.insert(sample.clone());
            self.results.push((sample, seconds));
            // Most results are of samples that repeat a schedule, and a fit costs as much as a trial.
            self.model.take_if(|_| self.results.len().is_multiple_of(REFIT_INTERVAL));
        }
        is_new
    }

    /// A sample that it has not given before, while there is one.
    pub fn propose(&mut self, space: &Space) -> Option<Sample> {
        let found = match &mut self.method {
            Method::Replay(samples) => return samples.pop_front(),
            Method::Exhaustive => None,
            Method::Random => self.unseen(|search| space.draw(&[], &mut search.random)),
            Method::Guided => self
                .promising(space)
                .or_else(|| self.unseen(|search| space.draw(&[], &mut search.random))),
        };
        let sample = found.or_else(|| self.next_in_order(space))?;
        self.seen.insert(sample.clone());
        Some(sample)
    }

    fn next_in_order(&mut self, space: &Space) -> Option<Sample> {
        loop {
            let sample = self.last.insert(space.after(self.last.as_deref())?);
            if !self.seen.contains(sample) {
                return Some(sample.clone());
            }
        }
    }

    fn unseen(&mut self, draw: impl Fn(&mut Search) -> Option<Sample>) -> Option<Sample> {
        (0..PATIENCE).find_map(|_| draw(self).filter(|sample| !self.seen.contains(sample)))
    }

    /// The best, by the model, of many changes to good samples and some random ones.
    fn promising(&mut self, space: &Space) -> Option<Sample> {
        if let Some((own, _)) = space.origin.as_ref().filter(|own| !self.seen.contains(&own.0)) {
            return Some(own.clone());
        }
        let mut ranked = self.results.clone();
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        let is_warm = ranked.len() >= WARM_UP && ranked[0].1.is_finite();
        let draw = |search: &mut Search| {
            let random = &mut search.random;
            let parent = match &space.origin {
                _ if is_warm && random.random_bool(0.15) => None,
                _ if is_warm => Some(&ranked[(random.random::<f64>().powi(3) * 10.0) as usize].0),
                origin => origin.as_ref().map(|origin| &origin.0),
            };
            let wanted = parent.map_or(Vec::new(), |parent| mutated(space, parent, random));
            space.draw(&wanted, random)
        };
        if !is_warm || self.random.random_bool(0.08) {
            return self.unseen(draw);
        }
        let model = self.model.take().unwrap_or_else(|| {
            let latest = &self.results[self.results.len().saturating_sub(REMEMBERED)..];
            let best = ranked.iter().take(REMEMBERED).filter(|each| !latest.contains(each));
            // Speed, not time, so that the model spends itself on the good samples.
            let row = |(sample, time): &(Sample, f64)| {
                (features(space, sample), (ranked[0].1 / time).powi(2).min(1.0))
            };
            Forest::fit(&Vec::from_iter(best.chain(latest).map(row)), &mut self.random)
        });
        let candidates: Vec<_> = (0..CANDIDATES).filter_map(|_| draw(self)).collect();
        let fresh = candidates.into_iter().filter(|sample| !self.seen.contains(sample));
        let scored = fresh.map(|sample| (model.hope(&features(space, &sample)), sample));
        let best = scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|each| each.1);
        self.model = Some(model);
        best
    }
}

/// The parent with a few values moved to a neighbour, or left to chance.
fn mutated(space: &Space, parent: &[i64], random: &mut ChaCha8Rng) -> Vec<Option<i64>> {
    let mut wanted: Vec<_> = parent.iter().copied().map(Some).collect();
    for _ in 0..random.random_range(1..=3).min(parent.len()) {
        let position = random.random_range(0..parent.len());
        let values = &space.parameters[position].values;
        let place = values.iter().position(|&value| value == parent[position]).unwrap_or(0);
        let near = if random.random() { place.checked_sub(1) } else { Some(place + 1) };
        let near = near.filter(|_| parent[position] >= 0 && random.random());
        wanted[position] = near.and_then(|place| values.get(place).copied());
    }
    wanted
}

/// The logarithm of each value and of each product of two, such as a tile's area.
fn features(space: &Space, sample: &[i64]) -> Vec<f32> {
    let value = |(n, &value): (usize, &i64)| match &space.origin {
        Some((own, chosen)) if own[n] == value => chosen[n],
        _ => value,
    };
    let logs: Vec<_> =
        sample.iter().enumerate().map(value).map(|n| (n as f32).max(0.5).log2()).collect();
    let pairs = (0..logs.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
    logs.iter().copied().chain(pairs.map(|(a, b)| logs[a] + logs[b])).collect()
}
