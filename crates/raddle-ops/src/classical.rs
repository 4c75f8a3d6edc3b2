//! Ensembles of decision trees, over rows of features.

use raddle_ir::{Condition, DType, Expr};

use crate::{Builder, Result, Value};

/// The outcomes of comparing a feature with a threshold, as bits.
pub const BELOW: u8 = 1;
pub const EQUAL: u8 = 2;
pub const ABOVE: u8 = 4;
pub const MISSING: u8 = 8;

/// A leaf has itself for both its children.
pub struct TreeNode {
    pub feature: i64,
    pub threshold: f64,
    /// The outcomes that lead to the second child.
    pub taken: u8,
    pub children: [usize; 2],
}

pub struct Forest {
    pub nodes: Vec<TreeNode>,
    pub roots: Vec<usize>,
    /// For each node, what it gives each of `targets`.
    pub weights: Vec<f64>,
    pub targets: i64,
}

impl Forest {
    /// The most branches between a root and a leaf.
    fn depth(&self) -> Result<i64> {
        let (mut level, mut depth) = (self.roots.clone(), 0);
        loop {
            level.retain(|&node| self.nodes[node].children != [node; 2]);
            level = level.iter().flat_map(|&node| self.nodes[node].children).collect();
            level.sort();
            level.dedup();
            if level.is_empty() {
                return Ok(depth);
            }
            depth += 1;
            ensure!(
                depth <= self.nodes.len().min(1 << 14) as i64,
                "a tree has a cycle, or is too deep"
            );
        }
    }

    /// All rows go down all trees a level at a time, so that no step waits for the one before it.
    pub fn apply(&self, b: &mut Builder, x: &Value) -> Result<Value> {
        let ([rows, _], depth, nodes) = (x.extents()?, self.depth()?, &self.nodes);
        let (count, trees, features) =
            (nodes.len() as i64, self.roots.len() as i64, x.fixed_size(1)?);
        let stray = nodes.iter().map(|node| node.feature).find(|own| !(0..features).contains(own));
        ensure!(stray.is_none(), "a tree reads feature {}, of {features}", stray.unwrap_or(0));
        let mut column = |role, dtype, value: fn(&TreeNode) -> f64| {
            b.table(role, dtype, &[count], nodes.iter().map(value))
        };
        let feature = column("features", DType::I32, |node| node.feature as f64)?;
        let threshold = column("thresholds", x.dtype, |node| node.threshold)?;
        let taken = column("taken", DType::U8, |node| node.taken.into())?;
        let children = nodes.iter().flat_map(|node| node.children.map(|child| child as f64));
        let children = b.table("children", DType::I32, &[2 * count], children)?;
        let roots =
            b.table("roots", DType::I32, &[trees], self.roots.iter().map(|&own| own as f64))?;
        let is_usual = nodes.iter().all(|node| node.taken == BELOW | EQUAL);
        let shape = shape![rows, depth + 1, trees];
        let paths = b.recurrence("path", DType::I32, &shape, |own, at| {
            let node = load!(own, at[0], &at[1] - 1, at[2]);
            let (place, bit) = (node.checked(), |own: u8| Expr::number(DType::U8, own.into()));
            let (value, limit) =
                (load!(x, at[0], load!(feature, place).checked()), load!(threshold, place));
            let unordered = value.above(&limit).pick(bit(ABOVE), bit(MISSING));
            let outcome = value
                .below(&limit)
                .pick(bit(BELOW), value.equals(&limit).pick(bit(EQUAL), unordered));
            let goes = match is_usual {
                true => value.at_most(&limit),
                false => load!(taken, place).bit_and(outcome).differs(0.0),
            };
            let child = load!(children, (node * 2.0 + goes.cast(DType::I32)).checked());
            Expr::when(vec![Condition::less(&at[1], 1)], load!(roots, at[2]), child)
        })?;
        let weights = b.table("weights", x.dtype, &[count, self.targets], self.weights.clone())?;
        b.sum("", &shape![rows, self.targets], &shape![trees], |at, r| {
            load!(weights, load!(paths, at[0], depth, r).checked(), at[1])
        })
    }
}

/// How often each row of `grams`, a table of integers, occurs along the last axis of `x`. Its
/// elements may lie up to `gaps` further apart, all alike.
pub fn count_grams(b: &mut Builder, x: &Value, grams: &Value, gaps: i64) -> Result<Value> {
    let (last, [count, length]) = (x.axis(-1)?, grams.extents()?);
    let over = shape![if length.get() > 1 { gaps + 1 } else { 1 }, x.shape[last]];
    b.sum("counts", &shape![x.shape[..last], count], &over, |at, r| {
        let place = |n: i64| &r[1] + (&r[0] + 1) * n;
        let matches = |n: i64| {
            load!(x, at[..last], place(n)).cast(DType::I64).equals(load!(grams, at[last], n))
        };
        let all = (1..length.get()).fold(matches(0), |all, n| all.and(matches(n)));
        all.cast(DType::F32).only_where([raddle_ir::Condition::less(
            place(length.get() - 1),
            x.shape[last].index(),
        )])
    })
}
