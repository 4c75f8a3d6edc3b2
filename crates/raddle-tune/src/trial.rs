//! A program under one schedule, as the tuner runs it: with its time loops cut short.

use raddle_driver::Machine;
use raddle_driver::check::Check;
use raddle_ir::interpreter::Slack;
use raddle_ir::{Array, Graph, TimeLoop};
use raddle_runtime::Loaded;
use raddle_schedule::Schedule;

use crate::Result;

/// A time loop is cut to about so many updates of a point.
const TRIAL_POINTS: i64 = 1 << 28;
/// But it keeps the steps of the deepest time tile.
const LEAST_STEPS: i64 = 32;

pub struct Compiled {
    pub loaded: Box<dyn Loaded>,
    pub slack: Slack,
    scheduled: Graph,
    /// For each call, how many times as many steps it takes in the whole program.
    factors: Vec<f64>,
    machine: Machine,
}

fn shortened(graph: &Graph) -> Graph {
    graph.shortened(|each: &TimeLoop| {
        let points: i64 = each.body(graph).iter().map(|&id| graph[id].points()).max().unwrap_or(1);
        (TRIAL_POINTS / points.max(1)).max(LEAST_STEPS)
    })
}

impl Compiled {
    /// The rules add to `own` what they would for the whole program.
    pub fn new(graph: &Graph, own: &Schedule, inputs: &[Array], machine: Machine) -> Result<Self> {
        let schedule = raddle_plan::plan(graph, own, &machine.target, machine.options.exact)?;
        let nest = raddle_schedule::apply(&shortened(graph), &schedule)?;
        let module = machine.generate(&nest)?;
        let mut loaded = machine.load(&module, &|_, _| {})?;
        loaded.set_inputs(inputs)?;
        let factor = |short: &TimeLoop| {
            graph
                .loop_of(short.counter)
                .map_or(1.0, |whole| whole.steps as f64 / short.steps as f64)
        };
        let calls = nest.kernels.iter().filter(|kernel| !kernel.is_setup);
        Ok(Compiled {
            loaded,
            slack: raddle_schedule::slack(graph, &schedule),
            factors: calls.map(|kernel| kernel.time_loop.as_ref().map_or(1.0, factor)).collect(),
            scheduled: nest.graph,
            machine,
        })
    }

    fn restore_fields(&mut self, inputs: &[Array]) -> Result<()> {
        let mut changed = self.loaded.module().overwritten_inputs().into_iter();
        Ok(changed.try_for_each(|n| self.loaded.set_input(n, &inputs[n]))?)
    }

    /// Runs it once, and gives the time that each call would take in the whole program.
    pub fn time_calls(&mut self, inputs: &[Array]) -> Result<Vec<f64>> {
        self.restore_fields(inputs)?;
        let time = |(call, factor): (usize, &f64)| {
            Ok(self.loaded.time(Some(call))?.as_secs_f64() * factor)
        };
        self.factors.iter().enumerate().map(time).collect()
    }

    /// Runs it once, as `run --check` does.
    pub fn check(&mut self, imported: &Graph, inputs: &[Array], is_whole: bool) -> Result<()> {
        self.restore_fields(inputs)?;
        let (scheduled, slack, machine) = (&self.scheduled, self.slack.clone(), &self.machine);
        let check = Check { imported, scheduled, slack, sizes: &[], is_whole, machine };
        check.run(inputs, &mut *self.loaded)?.verdict()
    }
}
