//! Runs a time loop, a whole tensor at a time.

use super::{Arrays, Error, compute};
use crate::{Array, DType, Graph, Scalar, TensorId, TimeLoop};

/// The last value of each state. `arrays` has all that the loop takes from before it.
pub fn run(
    graph: &Graph,
    each: &TimeLoop,
    mut arrays: Arrays,
) -> Result<Vec<(TensorId, Array)>, Error> {
    let mut values: Vec<_> = each.states.iter().map(|state| arrays[&state.first].clone()).collect();
    let body = each.body(graph);
    for step in 0..each.steps {
        arrays
            .insert(each.counter, Array::from_values(DType::I64, Vec::new(), [Scalar::Int(step)]));
        arrays.extend(each.states.iter().map(|state| state.current).zip(values));
        for &id in &body {
            arrays.insert(id, compute(graph, id, &arrays)?);
        }
        values = each.states.iter().map(|state| arrays[&state.next].clone()).collect();
    }
    Ok(each.states.iter().map(|state| state.last).zip(values).collect())
}
