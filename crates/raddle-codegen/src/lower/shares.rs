//! Keeps each block to the share of its stage that one rank computes. It only skips, so order stays.

use raddle_ir::{Condition, Index, Interval, Ranges, Var};
use raddle_schedule::Nest;
use raddle_schedule::nest::{LoopKind, Node, Share};

/// `tile` has the unrolled and vector loops around `nodes`, and `step` is that of their time loop.
pub fn restrict(nest: &Nest, nodes: &mut [Node], tile: &[(Var, i64)], step: &Index) {
    for node in nodes {
        match node {
            Node::Loop(each) => {
                let is_tile = matches!(each.kind, LoopKind::Unrolled | LoopKind::Vector);
                let tile = Vec::from_iter(
                    tile.iter().copied().chain(is_tile.then_some((each.var, each.extent))),
                );
                restrict(nest, &mut each.body, &tile, each.time.as_ref().unwrap_or(step));
            }
            Node::Block(block) => {
                for share in nest.shares.get(&block.stage).into_iter().flatten() {
                    let [position, first, end] = [&share.position, &share.first, &share.end]
                        .map(|own| own.at(&block.bindings).replace(Share::STEP, step));
                    // A tile that touches the share is computed whole, and so needs no tails.
                    let (inner, corner) = position
                        .partition(|var| !share.is_exact && tile.iter().any(|own| own.0 == var));
                    let Interval { min, max } =
                        inner.bounds(&Ranges::from_iter(tile.iter().copied()));
                    if max.saturating_sub(min) > i32::MAX.into() {
                        continue;
                    }
                    let (ahead, length) = (corner + max - first.clone(), end - first + (max - min));
                    block.guards.extend(match share.period {
                        Some(period) => vec![Condition::less(ahead % period, length)],
                        None => vec![Condition(ahead.clone()), Condition::less(ahead, length)],
                    });
                }
            }
        }
    }
}
