//! A module on a device, real or emulated. Its tensors stay there, in one allocation.

use std::ops::Range;
use std::time::Duration;

use raddle_ir::{Array, TensorId};
use raddle_module::gpu::Launch;
use raddle_module::{Call, Module, Placement, padded};

use crate::arguments::{Arguments, row_major};
use crate::pool::Fault;
use crate::{Error, Loaded, Result};

const FAULT_BYTES: usize = 16;

/// Addresses are offsets in the allocation.
pub trait Device: Send + 'static {
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()>;
    fn read(&self, range: Range<usize>) -> Result<Vec<u8>>;
    /// Runs some of the plan's steps to their end, and says how long the device took.
    fn launch(&mut self, steps: Range<usize>) -> Result<Duration>;
    /// Starts the steps and does not wait, so that a launch right after finds the device busy.
    fn keep_busy(&mut self, _steps: Range<usize>) -> Result<()> {
        Ok(())
    }
}

pub struct Plan {
    pub offsets: Vec<usize>,
    /// The setup, then the calls of a run.
    pub steps: Vec<Step>,
    /// A record for each step.
    pub faults: usize,
    pub bytes: usize,
}

pub struct Step {
    pub source: usize,
    pub launch: Launch,
    /// Its buffers, then its fault record.
    pub pointers: Vec<usize>,
    pub results: Vec<Range<usize>>,
}

impl Plan {
    pub fn of(module: &Module) -> Result<Plan> {
        let placement = Placement::new(module, &[]);
        let mut bytes = placement.bytes;
        let mut take = |size: usize| {
            let start = bytes;
            bytes = bytes.saturating_add(padded(size));
            start
        };
        let placed = placement.offsets.iter().zip(&module.buffers);
        let offsets: Vec<_> =
            placed.map(|(offset, buffer)| offset.unwrap_or_else(|| take(buffer.bytes))).collect();
        let faults = take(FAULT_BYTES * (module.setup.len() + module.calls.len() + 1));
        let step = |(position, call): (usize, &Call)| {
            let launch = call.launch.clone().expect("a GPU module has launches");
            if let Some(rule) = launch.maps.iter().find_map(|(_, map)| map.broken_rule()) {
                let name = &call.name;
                return Err(Error::Crashed(format!("`{name}` has an illegal tensor map: {rule}")));
            }
            let pointers = call.arguments.iter().map(|&buffer| offsets[buffer]);
            let range = |&buffer: &usize| {
                offsets[buffer]..offsets[buffer].saturating_add(module.buffers[buffer].bytes)
            };
            let is_new = |own: &&(usize, TensorId)| module.buffers[own.0].tensor == own.1;
            Ok(Step {
                source: call.source,
                launch,
                pointers: pointers.chain([faults.saturating_add(position * FAULT_BYTES)]).collect(),
                results: call.results.iter().filter(is_new).map(|own| range(&own.0)).collect(),
            })
        };
        let calls = module.setup.iter().chain(&module.calls);
        let steps = calls.enumerate().map(step).collect::<Result<_, _>>()?;
        Ok(Plan { offsets, steps, faults, bytes })
    }
}

pub struct Program<D> {
    device: D,
    module: Module,
    plan: Plan,
    arguments: Arguments,
}

impl<D: Device> Program<D> {
    /// Opens the device, copies the constants to it and runs the setup.
    pub fn start(
        module: &Module,
        open: impl FnOnce(&Plan) -> Result<D>,
    ) -> Result<Box<dyn Loaded>> {
        let plan = Plan::of(module)?;
        let mut device = open(&plan)?;
        device.write(plan.faults, &vec![0; plan.bytes - plan.faults])?;
        for (buffer, &offset) in module.buffers.iter().zip(&plan.offsets) {
            let Some(constant) = &buffer.constant else { continue };
            device.write(offset, constant.load().map_err(Error::unreadable(buffer))?.bytes())?;
        }
        let mut program =
            Program { device, module: module.clone(), plan, arguments: Arguments::new(module) };
        program.run_steps(0..module.setup.len())?;
        Ok(Box::new(program))
    }

    /// Those of one call or, with `None`, of a whole run.
    fn steps(&self, call: Option<usize>) -> Result<Range<usize>> {
        self.arguments.require_inputs(&self.module)?;
        let first = self.module.setup.len();
        Ok(call.map_or(first..self.plan.steps.len(), |n| first + n..first + n + 1))
    }

    fn run_steps(&mut self, steps: Range<usize>) -> Result<Duration> {
        if steps.is_empty() {
            return Ok(Duration::ZERO);
        }
        let time = self.device.launch(steps.clone())?;
        let calls = self.module.setup.iter().chain(&self.module.calls).enumerate();
        let mut outcome = Ok(time);
        for (position, call) in
            calls.filter(|(n, call)| steps.contains(n) && !call.checks.is_empty())
        {
            let start = self.plan.faults + position * FAULT_BYTES;
            let record = self.device.read(start..start + FAULT_BYTES)?;
            let [check, value] = [0, 1].map(|n| i64::from_le_bytes(record.as_chunks().0[n]));
            if let Err(fault) = (Fault { check, value }).check(call) {
                self.device.write(start, &[0; FAULT_BYTES])?;
                outcome = outcome.and(Err(fault));
            }
        }
        outcome
    }
}

impl<D: Device> Loaded for Program<D> {
    fn module(&self) -> &Module {
        &self.module
    }

    fn memory_bytes(&self) -> usize {
        self.plan.bytes
    }

    fn set_input(&mut self, position: usize, value: &Array) -> Result<()> {
        self.arguments.accept(&self.module, &[], position, value)?;
        self.device.write(self.plan.offsets[self.module.inputs[position]], value.bytes())
    }

    fn launch(&mut self, call: Option<usize>) -> Result<Duration> {
        self.run_steps(self.steps(call)?)
    }

    fn read_buffer(&self, position: usize) -> Result<Option<Array>> {
        let (buffer, start) = (&self.module.buffers[position], self.plan.offsets[position]);
        let stored = self.device.read(start..start + buffer.bytes)?;
        Ok(Some(row_major(&self.module, position, &[], &stored)))
    }

    fn time(&mut self, call: Option<usize>) -> Result<Duration> {
        let steps = self.steps(call)?;
        // An idle GPU would count the time that the host takes to start it.
        if call.is_none() && !steps.is_empty() {
            self.device.keep_busy(steps.clone())?;
        }
        self.run_steps(steps)
    }
}
