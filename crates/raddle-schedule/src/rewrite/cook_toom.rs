//! The matrices of Winograd's F(m, 3), from its interpolation points, and products with them.

use raddle_ir::{Condition, Expr, Index};

type Matrix = Vec<Vec<f64>>;

/// `y = result * ((weights * g) . (image * d))`.
pub struct Transforms {
    pub image: Matrix,
    pub weights: Matrix,
    pub result: Matrix,
    /// The roundings that it adds to each term of the sum, where all pixels are alike in size.
    pub roundings: f64,
    /// How many times too large each of the two passes of `result` leaves it.
    pub multiple: i64,
}

/// The coefficients, lowest first, of the product of `x - root` over `roots`.
fn with_roots(roots: impl Iterator<Item = f64>, length: usize) -> Vec<f64> {
    let mut one = vec![0.0; length];
    one[0] = 1.0;
    roots.fold(one, |old, root| {
        (0..length)
            .map(|n| n.checked_sub(1).map_or(0.0, |lower| old[lower]) - root * old[n])
            .collect()
    })
}

impl Transforms {
    /// The points are 0, pairs of opposite sign, and infinity. All their powers are exact in `f32`.
    pub fn of(tile: i64) -> Option<Transforms> {
        let (magnitudes, roundings): (&[f64], _) = match tile {
            2 => (&[1.0], 8.0),
            // Half the rounding error of the usual 1 and 2.
            4 => (&[0.75, 1.5], 32.0),
            6 => (&[1.0, 2.0, 0.5], 128.0),
            _ => return None,
        };
        Some(Transforms::through(tile, magnitudes, roundings))
    }

    /// With whole numbers only.
    pub fn exact(tile: i64) -> Option<Transforms> {
        let (magnitudes, multiple): (&[f64], _) = match tile {
            2 => (&[1.0], 2.0),
            4 => (&[1.0, 2.0], 24.0),
            _ => return None,
        };
        let mut own = Transforms::through(tile, magnitudes, 0.0);
        // The point at infinity leaves half its factor to the result, or its weights would be the largest.
        let last = own.weights.len() - 1;
        for (point, row) in own.weights.iter_mut().enumerate() {
            let factor = if point == last { multiple / 2.0 } else { multiple };
            row.iter_mut().for_each(|each| *each = (*each * factor).round());
        }
        own.result.iter_mut().for_each(|row| row[last] *= 2.0);
        Some(Transforms { multiple: multiple as i64, ..own })
    }

    fn through(tile: i64, magnitudes: &[f64], roundings: f64) -> Transforms {
        let points: Vec<_> =
            [0.0].into_iter().chain(magnitudes.iter().flat_map(|&p| [p, -p])).collect();
        let (tile, size) = (tile as i32, points.len() + 1);
        let others = |point: f64| points.iter().copied().filter(move |&other| other != point);
        let image = points
            .iter()
            .map(|&p| with_roots(others(p), size))
            .chain([with_roots(points.iter().copied(), size)]);
        let scaled = |&p: &f64| {
            (0..3)
                .map(|power| p.powi(power) / others(p).map(|other| p - other).product::<f64>())
                .collect()
        };
        let powers = |power| {
            points.iter().map(|p| p.powi(power)).chain([f64::from(power == tile - 1)]).collect()
        };
        Transforms {
            image: image.collect(),
            weights: points.iter().map(scaled).chain([vec![0.0, 0.0, 1.0]]).collect(),
            result: (0..tile).map(powers).collect(),
            roundings,
            multiple: 1,
        }
    }
}

/// The most by which two passes of `matrix` can magnify a vector's largest element.
pub fn growth(matrix: &[Vec<f64>]) -> i64 {
    let sum = |row: &Vec<f64>| row.iter().map(|own| own.abs() as i64).sum::<i64>();
    matrix.iter().map(sum).max().unwrap_or(0).pow(2)
}

/// Element `row` of `matrix` times a vector, as a choice between rows that unrolling settles. Sums
/// are spelled so that the rows or columns of opposite points share them.
pub fn product(matrix: &[Vec<f64>], row: &Index, element: impl Fn(i64) -> Expr) -> Expr {
    let has_paired_columns = matrix[0].len() > matrix.len();
    let dot = |coefficients: &Vec<f64>| {
        let term = |n: usize| (coefficients[n], element(n as i64));
        let last = coefficients.len() - 1;
        if has_paired_columns {
            let pair = |n: usize| {
                (
                    coefficients[n],
                    sum(vec![
                        (1.0, element(n as i64)),
                        (coefficients[n + 1] / coefficients[n], element(n as i64 + 1)),
                    ]),
                )
            };
            return sum([term(0), term(last)]
                .into_iter()
                .chain((1..last).step_by(2).map(pair))
                .collect());
        }
        let half = |parity: usize| {
            let terms: Vec<_> =
                (parity..=last).step_by(2).map(term).filter(|term| term.0 != 0.0).collect();
            let lead = terms.last()?.0;
            let is_whole = |term: &(f64, Expr)| term.1.dtype().is_float() || term.0 % lead == 0.0;
            let lead = if terms.iter().all(is_whole) { lead } else { terms[0].0 };
            Some((lead, sum(terms.into_iter().map(|(c, x)| (c / lead, x)).collect())))
        };
        sum([0, 1].into_iter().filter_map(half).collect())
    };
    let rows = matrix.iter().map(dot).enumerate().rev();
    let choose = |(_, later): (usize, Expr), (n, own): (usize, Expr)| {
        (n, Expr::when(vec![Condition::less(row.clone(), n as i64 + 1)], own, later))
    };
    rows.reduce(choose).expect("a matrix has rows").1
}

/// Starts from a term that needs no multiplication, so that each other is one multiply-add.
fn sum(mut terms: Vec<(f64, Expr)>) -> Expr {
    terms.retain(|term| term.0 != 0.0);
    terms.sort_by_key(|term| term.0 != 1.0);
    let (coefficient, first) = terms.remove(0);
    let first = if coefficient == 1.0 { first } else { first * coefficient };
    terms.into_iter().fold(first, |total, (coefficient, x)| match coefficient {
        1.0 => total + x,
        -1.0 => total - x,
        _ => total + x * coefficient,
    })
}
