//! Recurrent layers, as loops whose products with the input are taken beforehand.

use std::ops::Range;

use raddle_ir::builder::one_of;
use raddle_ir::{Expr, Extent, Index};

use crate::quantize::{dynamic_quantize, subtract_zero};
use crate::region::Carried;
use crate::{Builder, Result, Value};

pub type Activation = Box<dyn Fn(Expr) -> Expr>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    Plain,
    /// Its gates are update, reset and candidate. A late reset scales the state's product with the
    /// weights, and an early one the state itself.
    Gru {
        resets_late: bool,
    },
    /// Its gates are input, output, forget and candidate.
    Lstm,
}

impl Cell {
    pub fn gates(self) -> i64 {
        match self {
            Cell::Plain => 1,
            Cell::Gru { .. } => 3,
            Cell::Lstm => 4,
        }
    }
}

/// A layer over steps, a batch and features. The caller checks the shapes.
pub struct Recurrent {
    pub cell: Cell,
    /// For each direction, whether it starts at the last step.
    pub is_backward: &'static [bool],
    /// Whether the batch comes first in the input, the states and the results.
    pub is_batch_first: bool,
    /// Of shape `[directions, gates * hidden, features]`.
    pub input_weights: Value,
    /// Of shape `[directions, gates * hidden, hidden]`.
    pub state_weights: Value,
    /// If those two are integers, their scales, of shape `[directions, gates * hidden, 1]`. The input
    /// and each state are then quantised by their ranges.
    pub scales: Option<[Value; 2]>,
    /// Of shape `[directions, 2 * gates * hidden]`: the input's, and then the state's.
    pub bias: Option<Value>,
    /// Of shape `[directions, 3 * hidden]`.
    pub peepholes: Option<Value>,
    /// The number of steps for each item of the batch.
    pub lengths: Option<Value>,
    /// The first state, and an LSTM's first memory, of shape `[directions, batch, hidden]`.
    pub initial: [Option<Value>; 2],
    /// For each direction in turn: the gates', the candidate's, and that of an LSTM's memory.
    pub activations: Vec<Activation>,
    /// The bound on what the gates and the candidate are activated with.
    pub clip: Option<f64>,
}

/// One direction of a layer.
struct Pass<'a> {
    layer: &'a Recurrent,
    direction: i64,
    /// The inputs' share of the gates, for all steps.
    inputs: Value,
    activations: &'a [Activation],
}

impl Recurrent {
    /// The state after each step, of shape `[steps, directions, batch, hidden]`, then the last
    /// state, and then an LSTM's last memory.
    pub fn apply(&self, b: &mut Builder, x: &Value) -> Result<Vec<Value>> {
        let [steps, batch, _] = self.laid_out(x.extents()?);
        let (count, hidden) = (self.is_backward.len() as i64, self.state_weights.size(2));
        let (mut histories, mut finals) = (Vec::new(), Vec::new());
        let activations = self.activations.chunks(self.activations.len() / count as usize);
        for (direction, activations) in (0..count).zip(activations) {
            let shape = shape![steps, batch, self.cell.gates() * hidden];
            let inputs = self.projected(b, (0, direction), x, |b, x| {
                b.sum("inputs", &shape, &x.shape[2..], |at, r| {
                    let input = load!(x, self.laid_out([&at[0], &at[1], &r[0]])[..]);
                    input * load!(self.input_weights, direction, at[2], r)
                })
            })?;
            let pass = Pass { layer: self, direction, inputs, activations };
            let Carried { states, mut slices } = pass.run(b, &batch)?;
            histories.push(slices.remove(0));
            finals.push(states);
        }
        let (shape, order) = match self.is_batch_first {
            true => (shape![batch, steps, count, hidden], [1, 2, 0]),
            false => (shape![steps, count, batch, hidden], [0, 1, 2]),
        };
        let mut results = vec![b.map("", &shape, |at| {
            let [step, direction, item] = order.map(|axis| &at[axis]);
            let along = |(all, &is_backward): (&Value, _)| {
                let back = steps.index() - 1 - step.clone();
                load!(all, if is_backward { &back } else { step }, item, at[3])
            };
            one_of(direction, histories.iter().zip(self.is_backward).map(along))
        })?];
        let shape = shape![self.laid_out([count.into(), batch, Extent::from(hidden)])[..]];
        for state in 0..finals[0].len() {
            results.push(b.map("final", &shape, |at| {
                let [direction, item, unit] = self.laid_out([&at[0], &at[1], &at[2]]);
                one_of(direction, finals.iter().map(|states| load!(states[state], item, unit)))
            })?);
        }
        Ok(results)
    }

    /// The `product` of `x` with the input's or the state's weights of one direction.
    fn projected(
        &self,
        b: &mut Builder,
        (weights, direction): (usize, i64),
        x: &Value,
        product: impl FnOnce(&mut Builder, &Value) -> Result<Value>,
    ) -> Result<Value> {
        let Some(scales) = &self.scales else { return product(b, x) };
        let [bytes, scale, zero] = dynamic_quantize(b, x)?;
        let centred = subtract_zero(b, &bytes, Some(zero), 0)?;
        let sum = product(b, &centred)?;
        b.pointwise("rescaled", &sum, |own, at| {
            own.cast(x.dtype)
                * (scale.first() * load!(scales[weights], direction, at[at.len() - 1], 0))
        })
    }

    /// Swaps the first two if the batch comes first.
    fn laid_out<T>(&self, [first, second, third]: [T; 3]) -> [T; 3] {
        if self.is_batch_first { [second, first, third] } else { [first, second, third] }
    }
}

impl Pass<'_> {
    /// The result of each step, and the last states.
    fn run(&self, b: &mut Builder, batch: &Extent) -> Result<Carried> {
        let Pass { layer, direction, .. } = *self;
        let start = |given: &Option<Value>| {
            b.map("initial", &shape![batch, layer.state_weights.size(2)], |at| match given {
                Some(given) => {
                    load!(given, layer.laid_out([&direction.into(), &at[0], &at[1]])[..])
                }
                None => Expr::number(self.inputs.dtype, 0.0),
            })
        };
        let initial = &layer.initial[..1 + usize::from(layer.cell == Cell::Lstm)];
        let firsts = initial.iter().map(start).collect::<Result<Vec<_>>>()?;
        let steps = &self.inputs.shape[0];
        b.repeat(steps, firsts, |b, number, states| {
            let step = match layer.is_backward[direction as usize] {
                true => (steps.index() - 1).to_expr() - number.first(),
                false => number.first(),
            };
            let mut next = self.step(b, &step, states)?;
            let mut shown = next[0].clone();
            if let Some(lengths) = &layer.lengths {
                let is_live = |at: &[Index]| load!(lengths, at[0]).cast(step.dtype()).above(&step);
                shown = b.pointwise("shown", &shown, |new, at| is_live(at).pick(new, 0.0))?;
                for (new, old) in next.iter_mut().zip(states) {
                    *new = b.pointwise("kept", new, |new, at| is_live(at).pick(new, old.at(at)))?;
                }
            }
            Ok(Carried { states: next, slices: vec![shown] })
        })
    }

    /// The next states, from the last ones.
    fn step(&self, b: &mut Builder, step: &Expr, states: &[Value]) -> Result<Vec<Value>> {
        let (layer, direction, old) = (self.layer, self.direction, &states[0]);
        let (hidden, gates) = (old.size(1), self.inputs.size(2) / old.size(1).max(1));
        let number = step.checked();
        let project = |b: &mut Builder, state: &Value, gates: Range<i64>| {
            let shape = shape![old.shape[0], (gates.end - gates.start) * hidden];
            b.sum("gates", &shape, &shape![hidden], |at, r| {
                let row = &at[1] + gates.start * hidden;
                load!(state, at[0], r) * load!(layer.state_weights, direction, row, r)
            })
        };
        let unit = |at: &[Index], gate: i64| &at[1] + gate * hidden;
        let biased = |value: Expr, row: Index| {
            layer.bias.iter().fold(value, |sum, bias| sum + load!(bias, direction, row))
        };
        let from_input = |at: &[Index], gate| {
            biased(load!(self.inputs, number, at[0], unit(at, gate)), unit(at, gate))
        };
        let is_early = layer.cell == Cell::Gru { resets_late: false };
        let late = 0..gates - i64::from(is_early);
        let projected = layer.projected(b, (1, direction), old, |b, old| project(b, old, late))?;
        let from_state = |at: &[Index], gate| {
            biased(load!(projected, at[0], unit(at, gate)), unit(at, gates + gate))
        };
        let sum = |at: &[Index], gate| from_input(at, gate) + from_state(at, gate);
        let activated = |n: usize, x: Expr| {
            self.activations[n](layer.clip.iter().fold(x, |x, &most| x.clamp(-most, most)))
        };
        Ok(match layer.cell {
            Cell::Plain => vec![b.pointwise("state", old, |_, at| activated(0, sum(at, 0)))?],
            Cell::Gru { .. } => {
                let mut early = None;
                if is_early {
                    let reset =
                        b.pointwise("reset", old, |old, at| activated(0, sum(at, 1)) * old)?;
                    early = Some(project(b, &reset, 2..3)?);
                }
                vec![b.pointwise("state", old, |old, at| {
                    let recalled = match early {
                        Some(early) => biased(early.at(at), unit(at, gates + 2)),
                        None => activated(0, sum(at, 1)) * from_state(at, 2),
                    };
                    let kept = activated(0, sum(at, 0));
                    let new = activated(1, from_input(at, 2) + recalled);
                    (kept.like(1.0) - kept.clone()) * new + kept * old
                })?]
            }
            Cell::Lstm => {
                let gate = |at: &[Index], gate, memory: &Expr| {
                    let peeped = |sum, weights: &Value| {
                        sum + load!(weights, direction, unit(at, gate)) * memory.clone()
                    };
                    activated(0, layer.peepholes.iter().fold(sum(at, gate), peeped))
                };
                let memory = b.pointwise("memory", &states[1], |old, at| {
                    gate(at, 2, &old) * old.clone() + gate(at, 0, &old) * activated(1, sum(at, 3))
                })?;
                let state = b.pointwise("state", &memory, |memory, at| {
                    gate(at, 1, &memory) * self.activations[2](memory)
                })?;
                vec![state, memory]
            }
        })
    }
}
