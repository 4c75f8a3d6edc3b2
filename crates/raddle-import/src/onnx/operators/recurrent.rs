//! Recurrent layers, with stages for each step.

use raddle_ir::{DType, Expr, Extent, Index};

use crate::onnx::expression::{Formula, one_of};
use crate::onnx::node::Node;
use crate::onnx::problem::{Result, ensure, problem};
use crate::onnx::proto::AttributeKind;
use crate::onnx::value::{Value, extents};

const MAX_STEPS: i64 = 2048;

type Activation = fn(&Expr) -> Expr;

#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Plain,
    Gru,
    Lstm,
}

pub fn check_steps(steps: &Extent) -> Result<()> {
    ensure!(
        (1..=MAX_STEPS).contains(&steps.get()),
        "it has {steps} steps, and must have from 1 to {MAX_STEPS}"
    );
    Ok(())
}

/// One direction of a layer.
struct Pass<'a> {
    cell: Cell,
    direction: Index,
    hidden: i64,
    recurrence: &'a Value,
    bias: Option<&'a Value>,
    peepholes: Option<&'a Value>,
    /// The inputs' share of the gates, for all steps.
    inputs: Value,
    activations: &'a [Activation],
    clip: Option<f64>,
    resets_late: bool,
}

pub fn layer(node: &mut Node, cell: Cell) -> Result<Vec<Value>> {
    let (x, is_batch_first) = (node.float_input(0)?, node.flag("layout", false)?);
    let [first, second, width] = x.extents()?;
    let (steps, batch) = if is_batch_first { (second, first) } else { (first, second) };
    check_steps(&steps)?;
    ensure!(
        cell != Cell::Lstm || !node.flag("input_forget", false)?,
        "input_forget is not supported"
    );
    let direction = node.choice("direction", &["forward", "reverse", "bidirectional"])?;
    let (count, gates) =
        (if direction == "bidirectional" { 2 } else { 1 }, [1, 3, 4][cell as usize]);
    let hidden = node.count("hidden_size")?.unwrap_or(node.input(2)?.extents::<3>()?[2].get());
    let operand = |position: usize, role: &str, shape: &[i64]| {
        node.optional_of(position, x.dtype)?
            .map(|value| value.shaped(role, &extents(shape)))
            .transpose()
    };
    let weights =
        node.input_of(1, x.dtype)?.shaped("W", &extents(&[count, gates * hidden, width.get()]))?;
    let recurrence =
        node.input_of(2, x.dtype)?.shaped("R", &extents(&[count, gates * hidden, hidden]))?;
    let (bias, peepholes) =
        (operand(3, "B", &[count, 2 * gates * hidden])?, operand(7, "P", &[count, 3 * hidden])?);
    let lengths = node
        .optional(4)
        .map(|_| node.index_input(4)?.shaped("sequence_lens", std::slice::from_ref(&batch)))
        .transpose()?;
    // The indices of a tensor with three axes, whose first two the layout may swap.
    fn laid<T>(is_swapped: bool, [a, b, c]: [T; 3]) -> [T; 3] {
        if is_swapped { [b, a, c] } else { [a, b, c] }
    }
    let state_shape = laid(is_batch_first, [count, batch.get(), hidden]);
    let initial = [operand(5, "initial_h", &state_shape)?, operand(6, "initial_c", &state_shape)?];
    let activations = activations(node, cell, count as usize)?;
    let (clip, resets_late) =
        (node.float("clip")?, cell == Cell::Gru && node.flag("linear_before_reset", false)?);

    let (mut histories, mut finals) = (Vec::new(), Vec::new());
    for (number, activations) in
        (0..count).zip(activations.chunks(activations.len() / count as usize))
    {
        let own = Index::from(number);
        let inputs = node.sum(
            "inputs",
            &extents(&[steps.get(), batch.get(), gates * hidden]),
            std::slice::from_ref(&width),
            |at, r| {
                x.at(&laid(is_batch_first, [at[0].clone(), at[1].clone(), r[0].clone()]))
                    * weights.at(&[own.clone(), at[2].clone(), r[0].clone()])
            },
        )?;
        let start = |given: &Option<Value>| {
            node.map("initial", &[batch.clone(), hidden.into()], |at| match given {
                Some(given) => {
                    given.at(&laid(is_batch_first, [own.clone(), at[0].clone(), at[1].clone()]))
                }
                None => Expr::number(x.dtype, 0.0),
            })
        };
        let mut states = initial[..1 + usize::from(cell == Cell::Lstm)]
            .iter()
            .map(start)
            .collect::<Result<Vec<_>>>()?;
        let (bias, peepholes) = (bias.as_ref(), peepholes.as_ref());
        let pass = Pass {
            cell,
            direction: own,
            hidden,
            recurrence: &recurrence,
            bias,
            peepholes,
            inputs,
            activations,
            clip,
            resets_late,
        };
        let (is_backward, mut history) = (direction == "reverse" || number == 1, Vec::new());
        for step in (0..steps.get()).map(|n| if is_backward { steps.get() - 1 - n } else { n }) {
            let mut next = pass.step(node, step, &states)?;
            let mut shown = next[0].clone();
            if let Some(lengths) = &lengths {
                let is_live = |at: &[Index]| lengths.at(&at[..1]).above(step as f64);
                shown = node.then("shown", &shown, |new, at| is_live(at).pick(new, 0.0))?;
                for (new, old) in next.iter_mut().zip(&states) {
                    *new = node.then("kept", new, |new, at| is_live(at).pick(new, old.at(at)))?;
                }
            }
            history.insert(if is_backward { 0 } else { history.len() }, shown);
            states = next;
        }
        histories.push(history);
        finals.push(states);
    }

    let order = if is_batch_first { [1, 2, 0] } else { [0, 1, 2] };
    let mut shape = vec![Extent::from(hidden); 4];
    order.iter().zip([steps, count.into(), batch]).for_each(|(&axis, extent)| shape[axis] = extent);
    let mut results = vec![node.map("", &shape, |at| {
        let [step, direction, item] = order.map(|axis| &at[axis]);
        let along = |history: &Vec<Value>| {
            one_of(step, history.iter().map(|each| each.at(&[item.clone(), at[3].clone()])))
        };
        one_of(direction, histories.iter().map(along))
    })?];
    for state in 0..finals[0].len() {
        results.push(node.map("final", &extents(&state_shape), |at| {
            let [direction, item, unit] = laid(is_batch_first, [&at[0], &at[1], &at[2]]);
            one_of(
                direction,
                finals.iter().map(|states| states[state].at(&[item.clone(), unit.clone()])),
            )
        })?);
    }
    Ok(results)
}

/// Those of each direction in turn.
fn activations(node: &Node, cell: Cell, directions: usize) -> Result<Vec<Activation>> {
    let usual = [&["Tanh"][..], &["Sigmoid", "Tanh"], &["Sigmoid", "Tanh", "Tanh"]][cell as usize]
        .repeat(directions);
    let names: Vec<String> = match node.attribute("activations", AttributeKind::Strings)? {
        Some(given) => {
            given.texts.iter().map(|name| String::from_utf8_lossy(name).into()).collect()
        }
        None => usual.iter().map(|&name| name.into()).collect(),
    };
    ensure!(names.len() >= usual.len(), "it needs {} activations", usual.len());
    let find = |name: &String| match &*name.to_lowercase() {
        "sigmoid" => Ok(Expr::sigmoid as Activation),
        "tanh" => Ok(Expr::tanh as Activation),
        "relu" => Ok((|x| x.max(0.0)) as Activation),
        _ => Err(problem!(
            "the activation `{name}` is not supported; it may be Sigmoid, Tanh or Relu"
        )),
    };
    names[..usual.len()].iter().map(find).collect()
}

impl Pass<'_> {
    /// The next states, from the last ones.
    fn step(&self, node: &mut Node, step: i64, states: &[Value]) -> Result<Vec<Value>> {
        let (old, hidden, gates) =
            (&states[0], self.hidden, self.inputs.size(2) / self.hidden.max(1));
        // With its number as data, each step has the same code, which is compiled once.
        let number = node.table("step", DType::I64, &[], [step as f64])?;
        let number = node.builder.graph.load(number.id, Index::axes(0)).looked_up();
        let project = |node: &mut Node, state: &Value, gates: std::ops::Range<i64>| {
            node.sum(
                "gates",
                &extents(&[old.size(0), (gates.end - gates.start) * hidden]),
                &[hidden.into()],
                |at, r| {
                    let row = at[1].clone() + gates.start * hidden;
                    state.at(&[at[0].clone(), r[0].clone()])
                        * self.recurrence.at(&[self.direction.clone(), row, r[0].clone()])
                },
            )
        };
        let unit = |at: &[Index], gate: i64| at[1].clone() + gate * hidden;
        let biased = |value: Expr, row: Index| {
            self.bias
                .iter()
                .fold(value, |sum, bias| sum + bias.at(&[self.direction.clone(), row.clone()]))
        };
        let from_input = |at: &[Index], gate| {
            biased(
                self.inputs.lookup(vec![
                    number.clone(),
                    at[0].clone().into(),
                    unit(at, gate).into(),
                ]),
                unit(at, gate),
            )
        };
        let is_early = self.cell == Cell::Gru && !self.resets_late;
        let projected = project(node, old, 0..gates - i64::from(is_early))?;
        let from_state = |at: &[Index], gate| {
            biased(projected.at(&[at[0].clone(), unit(at, gate)]), unit(at, gates + gate))
        };
        let sum = |at: &[Index], gate| from_input(at, gate) + from_state(at, gate);
        let activated = |n: usize, value: Expr| {
            self.activations[n](
                &self.clip.iter().fold(value, |value, &most| value.clamp(-most, most)),
            )
        };
        Ok(match self.cell {
            Cell::Plain => vec![node.then("state", old, |_, at| activated(0, sum(at, 0)))?],
            Cell::Gru => {
                let reset = is_early
                    .then(|| node.then("reset", old, |old, at| activated(0, sum(at, 1)) * old))
                    .transpose()?;
                let early = reset.map(|reset| project(node, &reset, 2..3)).transpose()?;
                vec![node.then("state", old, |old, at| {
                    let recalled = match early {
                        Some(early) => biased(early.at(at), unit(at, gates + 2)),
                        None => activated(0, sum(at, 1)) * from_state(at, 2),
                    };
                    let (kept, new) =
                        (activated(0, sum(at, 0)), activated(1, from_input(at, 2) + recalled));
                    (kept.like(1.0) - kept.clone()) * new + kept * old
                })?]
            }
            Cell::Lstm => {
                let gate = |at: &[Index], gate, memory: &Expr| {
                    let peeped = |sum, weights: &&Value| {
                        sum + weights.at(&[self.direction.clone(), unit(at, gate)]) * memory.clone()
                    };
                    activated(0, self.peepholes.iter().fold(sum(at, gate), peeped))
                };
                let memory = node.then("memory", &states[1], |old, at| {
                    gate(at, 2, &old) * old.clone() + gate(at, 0, &old) * activated(1, sum(at, 3))
                })?;
                vec![
                    node.then("state", &memory, |memory, at| {
                        gate(at, 1, &memory) * self.activations[2](&memory)
                    })?,
                    memory,
                ]
            }
        })
    }
}
