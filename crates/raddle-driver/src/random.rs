//! Seeded values for inputs that were given none.

use std::hint::black_box;

use raddle_ir::{
    Array, BinaryOp, DType, Expr, ExprKind, Graph, Ranges, Relation, Scalar, Subscript, Tensor,
    TensorId,
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustc_hash::FxHashMap;

use crate::error::{Error, Result};

/// The least and the greatest of a range of integers.
type Limits = (i64, i64);

/// For integers that are not indices. Sums and products of a few stay within eight bits.
const SMALL: Limits = (-8, 8);

pub struct RandomInputs {
    /// At its typical sizes.
    graph: Graph,
    /// What the elements of each tensor must lie within, for the indices made of them to be valid.
    limits: FxHashMap<TensorId, Limits>,
    /// The ends of ranges, which share out an axis if they are in order.
    ascending: Vec<TensorId>,
    seed: u64,
}

impl RandomInputs {
    pub fn new(graph: &Graph, seed: u64) -> RandomInputs {
        let graph = &graph.at_sizes(&Vec::from_iter(graph.sizes.iter().map(|size| size.typical)));
        let counts = graph.time_loops().iter().filter_map(|each| Some((each.count?, (1, SMALL.1))));
        let mut inputs = RandomInputs {
            graph: graph.clone(),
            limits: counts.collect(),
            ascending: Vec::new(),
            seed,
        };
        for id in graph.live().into_iter().rev() {
            let Some(stage) = graph[id].stage() else { continue };
            if let Some(&limits) = inputs.limits.get(&id) {
                inputs.confine(&stage.body, limits);
            }
            stage.body.visit(&mut |node| {
                if let ExprKind::Binary(BinaryOp::Within, own, most) = node.kind() {
                    let most = match most.kind() {
                        ExprKind::Index(most) => most.bounds(&Ranges::default()).max,
                        _ => most.as_constant().map_or(0, Scalar::as_i64),
                    };
                    inputs.confine(own, (0, most.min(1 << 24)));
                    inputs.ascending.extend(own.loads().iter().map(|load| load.tensor));
                }
            });
            for limit in graph[id].limits().iter().filter(|own| own.relation == Relation::Equal) {
                let positions = limit.position.bounds(&graph[id].ranges());
                inputs.confine(&limit.value, (positions.min, positions.max));
            }
            for load in stage.body.loads() {
                for (subscript, axis) in load.subscripts.iter().zip(&graph[load.tensor].axes) {
                    if let Subscript::Lookup { position, .. } = subscript {
                        inputs.confine(position, (0, axis.size() - 1));
                    }
                }
            }
        }
        inputs
    }

    /// Limits what `expr` reads, so that its value is within `low..=high`. That is exact for
    /// copies, choices and arithmetic with constants, and a guess for the rest.
    fn confine(&mut self, expr: &Expr, (low, high): Limits) {
        let constant = |operand: &Expr| operand.as_constant().map(Scalar::as_i64);
        let less = |n: i64| (low.saturating_sub(n), high.saturating_sub(n));
        match expr.kind() {
            _ if expr.dtype() == DType::Bool => {}
            ExprKind::Load(load) => {
                let known = self.limits.entry(load.tensor).or_insert((low, high));
                *known = (known.0.max(low), known.1.min(high));
            }
            ExprKind::Binary(op, a, b) => match (op, constant(a), constant(b)) {
                (BinaryOp::Add, None, Some(n)) => self.confine(a, less(n)),
                (BinaryOp::Add, Some(n), None) => self.confine(b, less(n)),
                (BinaryOp::Sub, None, Some(n)) => self.confine(a, less(n.saturating_neg())),
                (BinaryOp::Mul, None, Some(n)) | (BinaryOp::Mul, Some(n), None) if n > 0 => {
                    let least = low.div_euclid(n) + i64::from(low.rem_euclid(n) > 0);
                    self.confine_operands(expr, (least, high.div_euclid(n)));
                }
                (BinaryOp::Add, ..) => self.confine_operands(expr, (low, low.midpoint(high))),
                _ => self.confine_operands(expr, (low, high)),
            },
            _ => self.confine_operands(expr, (low, high)),
        }
    }

    fn confine_operands(&mut self, expr: &Expr, limits: Limits) {
        expr.kind().operands().into_iter().for_each(|operand| self.confine(operand, limits));
    }

    /// A value for `id`, which does not depend on what other values are asked for.
    pub fn value(&self, id: TensorId) -> Result<Array> {
        let tensor = &self.graph[id];
        let (bytes, mut trial) =
            (tensor.elements() as usize * tensor.dtype.bytes(), Vec::<u8>::new());
        black_box(&mut trial).try_reserve_exact(bytes).map_err(|_| {
            let (name, size) = (&tensor.label, bytes >> 20);
            Error::refused(format!("`{name}` needs {size} MiB, which does not fit in memory"))
        })?;
        drop(trial);
        let mut generator = ChaCha8Rng::seed_from_u64(self.seed);
        generator.set_stream(id.0.into());
        let limits = self.limits.get(&id).copied().or_else(|| usual_limits(tensor));
        let limits = limits.map(|limits| representable(tensor.dtype, limits));
        let element = |_| match limits {
            Some((low, high)) => Scalar::Int(generator.random_range(low..=high.max(low))),
            None => Scalar::Float(generator.random_range(-1.0..1.0)),
        };
        let shape = tensor.shape().into_iter().map(|size| size as usize).collect();
        let values = (0..tensor.elements()).map(element);
        if self.ascending.contains(&id) {
            let mut values = Vec::from_iter(values);
            values.sort_by_key(|value| value.as_i64());
            return Ok(Array::from_values(tensor.dtype, shape, values));
        }
        Ok(Array::from_values(tensor.dtype, shape, values))
    }
}

/// `None` for floating point, which is uniform from -1 to 1.
fn usual_limits(tensor: &Tensor) -> Option<Limits> {
    // An attention mask is multiplied by the lowest float, so other values would make NaNs.
    let is_mask = tensor.label.to_lowercase().contains("mask");
    (!tensor.dtype.is_float()).then_some(if is_mask { (0, 1) } else { SMALL })
}

fn representable(dtype: DType, (low, high): Limits) -> Limits {
    let most = if dtype == DType::U64 { i64::MAX } else { dtype.highest().as_i64() };
    (low.max(dtype.lowest().as_i64()), high.min(most))
}

#[cfg(test)]
mod tests {
    use raddle_ir::{Axis, Index, Stage};

    use super::*;

    #[test]
    fn indices_are_valid_through_views_casts_and_arithmetic() {
        let mut graph = Graph::new("lookup");
        let table = graph.add_input("table", DType::F32, vec![21.into()]).unwrap();
        let ids = graph.add_input("ids", DType::I32, vec![500.into()]).unwrap();
        let (axes, at) = (vec![Axis::new("i", 500)], Index::axes(1));
        let scaled = graph.load(ids, at.clone()).cast(DType::I64) * 3.0 + 4.0;
        let scaled = graph.add_stage("scaled", axes.clone(), Stage::map(scaled)).unwrap();
        let position = Subscript::Lookup { position: graph.load(scaled, at), wraps: false };
        let rows = graph.add_stage("rows", axes, Stage::map(graph.load(table, [position])));
        graph.add_output("rows", rows.unwrap());

        let value = |id, seed| RandomInputs::new(&graph, seed).value(id).unwrap();
        let drawn: Vec<_> = value(ids, 7).values().map(Scalar::as_i64).collect();
        assert_eq!((drawn.iter().min(), drawn.iter().max()), (Some(&-1), Some(&5)));
        assert!(value(table, 7).values().any(|value| value.as_f64() < 0.0));
        assert_eq!(value(table, 7), value(table, 7));
        assert_ne!(value(table, 7), value(table, 8));
    }
}
