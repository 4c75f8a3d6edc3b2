//! Runs a time loop, a whole tensor at a time.

use super::{Error, Held, Number, Slack, Values, compute};
use crate::{Array, DType, Graph, Scalar, TensorId, TimeLoop};

/// The last value of each state. `known` has all that the loop takes from before it.
pub fn run<N: Number>(
    graph: &Graph,
    each: &TimeLoop,
    mut known: Values<N>,
    slack: &Slack,
) -> Result<Vec<(TensorId, Held)>, Error> {
    let firsts = each.states.iter().map(|state| known.held[&state.first].clone());
    let (mut values, body): (Vec<_>, _) = (firsts.collect(), each.body(graph));
    for step in 0..each.steps {
        let counter = Array::from_values(DType::I64, Vec::new(), [Scalar::Int(step)]);
        known.held.insert(each.counter, Held::Exact(counter));
        known.held.extend(each.states.iter().map(|state| state.current).zip(values));
        for &id in &body {
            known.held.insert(id, compute(graph, id, &known, slack)?);
        }
        values = each.states.iter().map(|state| known.held[&state.next].clone()).collect();
    }
    Ok(each.states.iter().map(|state| state.last).zip(values).collect())
}
