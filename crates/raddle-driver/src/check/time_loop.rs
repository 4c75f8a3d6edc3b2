//! Checks a time loop. No element of its result costs much less to interpret than all of it, and
//! bounds grow with each step. So a plain program takes one step at a time, some of those steps are
//! held against the interpreter, and the loop must end with the same bits.

use raddle_ir::{Array, DType, Graph, Scalar, TensorId, TimeLoop, interpreter};
use raddle_schedule::{Action, Schedule, Step};

use super::{Known, Walk};
use crate::Result;

impl Walk<'_> {
    /// The last value of each state. `each` is a loop of the scheduled graph.
    pub(super) fn step_through(&mut self, each: &TimeLoop) -> Result<Known> {
        let (step, check) = (self.scheduled.one_step(each), self.check);
        let module = check.machine.lower(&step, &plain_loops(&step), true)?;
        let mut loaded = check.machine.load(&module, &|_, _| {})?;
        let firsts = each.states.iter().map(|state| state.first);
        let sources = Vec::from_iter(firsts.chain(step.inputs()[1 + each.states.len()..].to_vec()));
        // A kernel has left them, or they depend on no input.
        let mut given =
            interpreter::evaluate(self.scheduled, &sources, |id| self.known.get(&id).cloned())?;
        given.insert(0, counter(0));
        let mut changed = given.len();
        for number in 0..each.steps {
            given[0] = counter(number);
            loaded.set_inputs(&given[..changed])?;
            changed = 1 + each.states.len();
            loaded.run()?;

            let mut values: Known = step.inputs().iter().copied().zip(given.clone()).collect();
            let is_sampled = [0, each.steps / 2, each.steps - 1].contains(&number);
            let before = (is_sampled || check.is_whole).then(|| {
                self.known.iter().chain(&values).map(|(id, own)| (*id, own.clone())).collect()
            });
            for (position, output) in step.outputs().iter().enumerate() {
                let found = loaded.output(position)?;
                if let Some(known) = &before {
                    self.compare(output.tensor, &found, known)?;
                }
                values.insert(output.tensor, found);
            }
            given.splice(1..changed, each.states.iter().map(|state| values[&state.next].clone()));
        }
        Ok(each.states.iter().map(|state| state.last).zip(given.split_off(1)).collect())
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
        let actions =
            [outer.map(|of| Action::Parallel { of }), inner.map(|of| Action::Vectorize { of })];
        actions.into_iter().flatten().map(|action| Step::new(&tensor.name, action))
    };
    let stages = graph.live().into_iter().filter(|&id| graph[id].stage().is_some());
    Schedule { steps: stages.flat_map(of_stage).collect() }
}
