//! Checks a time loop. No element of its result costs much less to interpret than all of it, and
//! bounds grow with each step. So a plain program takes one step at a time, some of those steps are
//! held against the interpreter, and the loop must end with the same bits.

use raddle_ir::{Array, DType, Graph, Reducer, Scalar, TensorId, TimeLoop, interpreter};
use raddle_schedule::{Action, Schedule, Step};

use super::{Known, Walk};
use crate::Result;

impl Walk<'_> {
    /// What the loop leaves. `each` is a loop of the scheduled graph. Nothing, if the order of a sum
    /// decides the bits: the whole loop is then held against the interpreter.
    pub(super) fn step_through(&mut self, each: &TimeLoop) -> Result<Known> {
        let (graph, check) = (self.scheduled, self.check);
        let has_choice = |id: TensorId| {
            let stage = graph[id].stage().expect("a step has stages");
            let is_ordered = stage.reduction.len() == 1 && !graph[id].scattered_axes().is_empty();
            let is_rounded =
                graph[id].dtype.is_float() && matches!(stage.reducer, Reducer::Sum | Reducer::Prod);
            stage.is_reduction() && is_rounded && !stage.has_one_term && !is_ordered
        };
        if each.body(graph).into_iter().any(has_choice) {
            return Ok(Known::default());
        }
        let step = graph.one_step(each);
        let module = check.machine.lower(&step, &plain_loops(&step), true)?;
        let mut loaded = check.machine.load(&module, &|_, _| {})?;
        let firsts = each.states.iter().map(|state| state.first);
        let sources = Vec::from_iter(firsts.chain(each.invariants(graph)));
        // A kernel has left them, or they depend on no input.
        let mut given = interpreter::evaluate(graph, &sources, |id| self.known.get(&id).cloned())?;
        let count = sources.iter().zip(&given).rfind(|own| Some(*own.0) == each.count);
        let steps = count.map_or(each.steps, |own| own.1.get(0).as_i64().clamp(0, each.steps));
        given.insert(0, counter(0));
        let (mut changed, mut taken) = (given.len(), 0);
        let mut collected = vec![Vec::new(); each.collected.len()];
        while taken < steps {
            given[0] = counter(taken);
            let mut values: Known = step.inputs().iter().copied().zip(given.clone()).collect();
            let known =
                || self.known.iter().chain(&values).map(|(id, own)| (*id, own.clone())).collect();
            let before: Option<Known> =
                ([0, steps / 2, steps - 1].contains(&taken) || check.is_whole).then(known);
            let tested = Vec::from_iter(each.condition);
            let goes_on = interpreter::evaluate(graph, &tested, |id| values.get(&id).cloned())?;
            loaded.set_inputs(&given[..changed])?;
            changed = 1 + each.states.len();
            match loaded.run() {
                // A step that is not taken may read where it likes.
                Err(_) if goes_on.iter().any(|own| own.get(0).as_i64() == 0) => break,
                other => other?,
            }
            for (position, output) in step.outputs().iter().enumerate() {
                values.insert(output.tensor, loaded.output(position)?);
            }
            let stops = each.condition.is_some_and(|id| values[&id].get(0).as_i64() == 0);
            let judged = step.outputs().iter().take(if stops { 1 } else { usize::MAX });
            for (output, known) in judged.zip(before.iter().cycle()) {
                self.compare(output.tensor, &values[&output.tensor], known)?;
            }
            if stops {
                break;
            }
            for (all, own) in collected.iter_mut().zip(&each.collected) {
                all.extend(values[&own.slice].bytes());
            }
            given.splice(1..changed, each.states.iter().map(|state| values[&state.next].clone()));
            taken += 1;
        }
        let states = each.rotated(graph, taken).into_iter().map(|state| given[1 + state].clone());
        let wholes = each.collected.iter().zip(collected).map(|(own, mut bytes)| {
            let tensor = &graph[own.last];
            bytes.resize(tensor.bytes() as usize, 0);
            Array::from_bytes(
                tensor.dtype,
                tensor.shape().iter().map(|&n| n as usize).collect(),
                bytes,
            )
        });
        Ok(each.lasts().zip(states.chain(wholes)).collect())
    }
}

fn counter(step: i64) -> Array {
    Array::from_values(DType::I64, Vec::new(), [Scalar::Int(step)])
}

/// Each stage in a kernel of its own, so that it is rounded as it is in the loop.
fn plain_loops(graph: &Graph) -> Schedule {
    let of_stage = |id: TensorId| {
        let (tensor, name) = (&graph[id], |axis: &raddle_ir::Axis| axis.name.clone());
        let outer = tensor.axes.first().filter(|_| tensor.rank() > 1).map(name);
        let inner = tensor.axes.last().map(name);
        let mut actions =
            vec![outer.map(|of| Action::Parallel { of }), inner.map(|of| Action::Vectorize { of })];
        if tensor.is_reduction() || tensor.recurrence().is_some() {
            let scattered =
                tensor.scattered_axes().into_iter().map(|axis| name(&tensor.axes[axis]));
            let reduced = tensor.all_axes().skip(tensor.rank()).map(name);
            actions = vec![Some(Action::Reorder { loops: reduced.chain(scattered).collect() })];
        }
        actions.into_iter().flatten().map(|action| Step::new(&tensor.name, action))
    };
    let stages = graph.live().into_iter().filter(|&id| graph[id].stage().is_some());
    Schedule { steps: stages.flat_map(of_stage).collect() }
}
