//! The register tile of a contraction.

use raddle_ir::TensorId;
use raddle_ir::index::ceil_div;
use raddle_target::{Core, Target};

use crate::planner::Planner;

const MAX_VECTORS: i64 = 8;
/// A tile of scalable vectors fills ones that are this many times the least length.
const MAX_SCALE: i64 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub rows: i64,
    pub columns: i64,
    /// The time for one step of the reduction over the whole result, in multiply-adds of vectors.
    pub cost: f64,
}

impl Tile {
    /// This tile, or the one that a tuner wants for the stage. Its sums fit in the registers.
    pub fn or_chosen(self, planner: &Planner, id: TensorId) -> Tile {
        let (lanes, spare) = (planner.lanes(id), planner.target.vector_registers - 2);
        let own = self.columns / lanes;
        let vectors = planner.choose(id, "tile_vectors", own, &[1, 2, 3, 4, 6]);
        let rows =
            if vectors == own { self.rows } else { (spare / vectors).min(planner.core.tile_rows) };
        let rows = planner.choose(id, "tile_rows", rows, &[2, 3, 4, 5, 6, 7, 8, 10, 12, 14]);
        let rows =
            if vectors == own && rows == self.rows { rows } else { rows.min(spare / vectors) };
        Tile { rows: rows.max(1), columns: vectors * lanes, ..self }
    }
}

/// The time of one step on a tile. Loads run beside the arithmetic, but never quite for free.
fn step(core: &Core, rows: i64, vectors: i64) -> f64 {
    let (products, loads) = ((rows * vectors) as f64, (rows + vectors) as f64);
    if products == 0.0 {
        0.0
    } else {
        products.max(loads).max(core.products_in_flight) + 0.1 * rows as f64 + 0.4 * vectors as f64
    }
}

/// The tile that covers `rows` by `columns` results soonest, its tails counted.
pub fn best_tile(
    target: &Target,
    lanes: i64,
    [rows, columns]: [i64; 2],
    suits: impl Fn([i64; 2]) -> bool,
) -> Tile {
    let (core, vectors) = (target.core(), ceil_div(columns, lanes));
    let shapes = (1..=core.tile_rows.min(rows))
        .flat_map(|m| (1..=MAX_VECTORS.min(vectors)).map(move |n| (m, n)));
    // One operand's vectors stay in registers while the other's are used one by one.
    let fitting = shapes.filter(|&(m, n)| match target.is_scalable() {
        // A row is one register however wide it is. Two more hold the operand and a mask.
        true => m + 2 <= target.vector_registers && n <= MAX_SCALE,
        false => m * n + if m == 1 { 1 } else { n + 1 } <= target.vector_registers,
    });
    let tile = |(m, n): (i64, i64)| {
        let across =
            |height| (vectors / n) as f64 * step(core, height, n) + step(core, height, vectors % n);
        Tile { rows: m, columns: n * lanes, cost: (rows / m) as f64 * across(m) + across(rows % m) }
    };
    let fitting = fitting.filter(|&(m, n)| (m, n) == (1, 1) || suits([m, n * lanes]));
    fitting.map(tile).min_by(|a, b| a.cost.total_cmp(&b.cost)).expect("one vector fits")
}
