//! The cost model: randomised regression trees, whose disagreement measures what is unknown.

use rand::{Rng, RngExt};

const TREES: usize = 24;
/// Random cuts that each node compares.
const CUTS: usize = 24;
/// How much a sample is favoured for being uncertain.
const CURIOSITY: f64 = 0.5;

type Row = (Vec<f32>, f64);

enum Tree {
    Leaf(f64),
    Fork { feature: usize, cut: f32, sides: Box<[Tree; 2]> },
}

pub struct Forest(Vec<Tree>);

impl Forest {
    /// There is at least one row.
    pub fn fit(rows: &[Row], random: &mut impl Rng) -> Forest {
        Forest((0..TREES).map(|_| grow(&Vec::from_iter(rows), random)).collect())
    }

    /// The mean of the trees' predictions, and some of their spread.
    pub fn hope(&self, features: &[f32]) -> f64 {
        let guesses: Vec<_> = self.0.iter().map(|tree| tree.predict(features)).collect();
        let mean = guesses.iter().sum::<f64>() / TREES as f64;
        let variance =
            guesses.iter().map(|guess| (guess - mean).powi(2)).sum::<f64>() / TREES as f64;
        mean + CURIOSITY * variance.sqrt()
    }
}

impl Tree {
    fn predict(&self, features: &[f32]) -> f64 {
        match self {
            Tree::Leaf(value) => *value,
            Tree::Fork { feature, cut, sides } => {
                sides[usize::from(features[*feature] > *cut)].predict(features)
            }
        }
    }
}

fn grow(rows: &[&Row], random: &mut impl Rng) -> Tree {
    let (total, count) = (rows.iter().map(|row| row.1).sum::<f64>(), rows.len() as f64);
    let attempts = if rows.len() > 2 && !rows[0].0.is_empty() { CUTS } else { 0 };
    let attempt = |_| {
        let feature = random.random_range(0..rows[0].0.len());
        let [a, b] = [(); 2].map(|()| rows[random.random_range(0..rows.len())].0[feature]);
        let cut = a.midpoint(b);
        let above = rows.iter().filter(|row| row.0[feature] > cut);
        let (sum, n) = above.fold((0.0, 0.0), |(sum, n), row| (sum + row.1, n + 1.0));
        (n > 0.0 && n < count)
            .then(|| (sum * sum / n + (total - sum).powi(2) / (count - n), feature, cut))
    };
    let best = (0..attempts).filter_map(attempt).max_by(|a: &(f64, _, _), b| a.0.total_cmp(&b.0));
    let Some((_, feature, cut)) = best else { return Tree::Leaf(total / count) };
    let (above, below): (Vec<&Row>, Vec<&Row>) = rows.iter().partition(|row| row.0[feature] > cut);
    Tree::Fork { feature, cut, sides: Box::new([grow(&below, random), grow(&above, random)]) }
}
