//! Runs a recurrence in its order, in rows along an axis on which no element depends on another.

use super::row::{Row, Storage};
use super::{Error, Number};
use crate::{Graph, Tensor, TensorId, Var};

/// The other tensors, and the elements so far.
struct Partial<'a, S: Storage> {
    others: &'a S,
    own: TensorId,
    elements: Vec<Option<S::Number>>,
}

impl<S: Storage> Storage for Partial<'_, S> {
    type Number = S::Number;

    fn read(&self, id: TensorId, at: impl Iterator<Item = usize>) -> Result<Vec<S::Number>, Error> {
        if id != self.own {
            return self.others.read(id, at);
        }
        Ok(at.map(|n| self.elements[n].expect("the order puts it first")).collect())
    }
}

pub fn run<N: Number>(
    graph: &Graph,
    tensor: &Tensor,
    others: &impl Storage<Number = N>,
) -> Result<Vec<N>, Error> {
    let (stage, shape) = (tensor.stage().expect("it is a stage"), tensor.shape());
    let recurrence = tensor.recurrence().expect("it reads itself");
    let free = (0..shape.len()).filter(|&axis| !tensor.is_ordered_along(axis));
    let along = free.max_by_key(|&axis| shape[axis]);
    let (length, stride) = along.map_or((1, 0), |n| (shape[n], shape[n + 1..].iter().product()));
    let elements = vec![None; tensor.elements() as usize];
    let (mut partial, mut point) =
        (Partial { others, own: recurrence.own, elements }, vec![0; shape.len()]);
    for mut rest in 0..tensor.elements() / length.max(1) {
        for &(axis, descends) in recurrence.order.iter().rev().filter(|own| Some(own.0) != along) {
            point[axis] =
                if descends { shape[axis] - 1 - rest % shape[axis] } else { rest % shape[axis] };
            rest /= shape[axis];
        }
        let one = Row::at(graph, tensor, &partial, &point);
        let row = Row { along: along.map_or(one.along, Var::axis), length: length as usize, ..one };
        let first = point.iter().zip(&shape).fold(0, |sum, (at, extent)| sum * extent + at);
        for (lane, value) in (0..).zip(row.evaluate(&stage.body)?) {
            partial.elements[(first + lane * stride) as usize] = Some(value);
        }
    }
    Ok(partial.elements.into_iter().flatten().collect())
}
