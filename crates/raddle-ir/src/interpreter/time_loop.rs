//! Runs a time loop, a whole tensor at a time.

use super::arithmetic::Lane;
use super::{Error, Held, Number, Slack, Values, arithmetic, compute, shape_of};
use crate::{Array, DType, Graph, Scalar, TensorId, TimeLoop};

/// What the loop leaves. `known` has all that it takes from before it.
pub fn run<N: Number>(
    graph: &Graph,
    each: &TimeLoop,
    mut known: Values<N>,
    slack: &Slack,
) -> Result<Vec<(TensorId, Held)>, Error> {
    let firsts = each.states.iter().map(|state| known.held[&state.first].clone());
    let (mut values, body): (Vec<_>, _) = (firsts.collect(), each.body(graph));
    let mut collected = vec![Vec::new(); each.collected.len()];
    let tested = graph.needed_until(each.condition, |id| !body.contains(&id));
    let (tested, rest): (Vec<_>, Vec<_>) = body.into_iter().partition(|id| tested.contains(id));
    let count = each.count.map(|id| known.held[&id].get(0).certain());
    let (mut taken, mut is_certain) = (0, count != Some(None));
    while is_certain && taken < count.flatten().map_or(each.steps, |own| own.0.min(each.steps)) {
        let counter = Array::from_values(DType::I64, Vec::new(), [Scalar::Int(taken)]);
        known.held.insert(each.counter, Held::Exact(counter));
        known.held.extend(each.currents().zip(values.clone()));
        for &id in &tested {
            known.held.insert(id, compute(graph, id, &known, slack)?);
        }
        let goes_on = each.condition.map_or(Some(Lane(1)), |id| known.held[&id].get(0).certain());
        is_certain = goes_on.is_some();
        if goes_on != Some(Lane(1)) {
            break;
        }
        for &id in &rest {
            known.held.insert(id, compute(graph, id, &known, slack)?);
        }
        values = each.states.iter().map(|state| known.held[&state.next].clone()).collect();
        for (all, own) in collected.iter_mut().zip(&each.collected) {
            all.extend(known.held[&own.slice].array().bytes());
        }
        taken += 1;
    }
    // Where rounding decides whether a step is taken, it decides all that follows.
    let filled = |id: TensorId, mut bytes: Vec<u8>| {
        let (tensor, start) = (&graph[id], bytes.len());
        bytes.resize(tensor.bytes() as usize * N::ENDS, 0);
        if !is_certain {
            let ends = N::anything(tensor.dtype).ends().into_iter().cycle();
            arithmetic::store(tensor.dtype, ends, &mut bytes[start..]);
        }
        Held::of::<N>(tensor.dtype, shape_of(tensor), bytes)
    };
    let last = |(state, from): (&crate::State, usize)| match is_certain {
        true => values[from].clone(),
        false => filled(state.last, Vec::new()),
    };
    let states = each.states.iter().zip(each.rotated(graph, taken)).map(last);
    let wholes = each.collected.iter().zip(collected).map(|(own, bytes)| filled(own.last, bytes));
    Ok(each.lasts().zip(states.chain(wholes)).collect())
}
