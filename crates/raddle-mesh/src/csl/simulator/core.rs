//! The hardware of one element that tasks and the fabric share: queues, task flags and microthreads.

use std::collections::VecDeque;

use super::arch::Arch;
use super::dsd::Channel;
use super::routes::Route;
use super::value::Value;
use super::vector::Operation;
use crate::csl::error::{Result, refuse, refuse_if};

pub struct Queue {
    pub color: Option<usize>,
    pub words: VecDeque<u32>,
    depth: usize,
}

impl Queue {
    fn new(depth: usize) -> Queue {
        Queue { color: None, words: VecDeque::new(), depth }
    }

    pub fn has_room(&self) -> bool {
        self.words.len() < self.depth
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Input,
    Output,
}

impl Side {
    pub fn name(self) -> &'static str {
        ["input", "output"][self as usize]
    }
}

#[derive(Clone, Default)]
pub struct Task {
    pub function: Option<Value>,
    /// The input queue of a data task.
    pub queue: Option<usize>,
    pub active: bool,
    pub blocked: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Launch {
    NotYet,
    Running,
    Released,
}

pub struct Core {
    pub arch: Arch,
    pub routes: Vec<Route>,
    pub inputs: Vec<Queue>,
    pub outputs: Vec<Queue>,
    pub tasks: [Task; 32],
    /// Those in microthreads, and at most one that the running task waits for.
    pub operations: Vec<Operation>,
    pub launch: Launch,
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

impl Core {
    pub fn new(arch: Arch, routes: Vec<Route>) -> Core {
        let queues = |depths: &[usize]| depths.iter().copied().map(Queue::new).collect();
        Core {
            arch,
            routes,
            inputs: queues(arch.input_depths()),
            outputs: queues(arch.output_depths()),
            tasks: Default::default(),
            operations: Vec::new(),
            launch: Launch::NotYet,
            sent_bytes: 0,
            received_bytes: 0,
        }
    }

    pub fn queues(&mut self, side: Side) -> &mut [Queue] {
        if side == Side::Input { &mut self.inputs } else { &mut self.outputs }
    }

    pub fn bind_queue(&mut self, side: Side, id: usize, color: usize) -> Result<()> {
        let name = side.name();
        let is_reserved = id == 0 || (self.arch, side, id) == (Arch::Wse3, Side::Input, 1);
        refuse_if!(is_reserved, "{name} queue {id} belongs to the memcpy library; use another");
        let queue = &self.queues(side)[id];
        if let Some(old) = queue.color.filter(|old| *old != color && !queue.words.is_empty()) {
            refuse!(
                "{name} queue {id} still holds wavelets of colour {old}, so it cannot serve colour {color}"
            );
        }
        // On WSE-2, a data task is its colour's, and takes the queue that is named for that.
        let is_first = |task: &Task| task.queue >= Some(self.arch.input_depths().len());
        if side == Side::Input && self.tasks.get(color).is_some_and(is_first) {
            let assumed = self.tasks[color].queue.replace(id).expect("it has one");
            self.inputs[assumed].color = None;
        }
        // A colour arrives in one queue, and two queues that sent it would race. WSE-2 lets go of an idle one.
        let holds = |(other, queue): &(usize, &Queue)| *other != id && queue.color == Some(color);
        if let Some((other, queue)) = self.queues(side).iter().enumerate().find(holds) {
            let is_empty = queue.words.is_empty();
            refuse_if!(
                !is_empty || self.arch == Arch::Wse3 || self.check_free(side, other).is_err(),
                "colour {color} already has another {name} queue or a data task"
            );
            self.queues(side)[other].color = None;
        }
        self.queues(side)[id].color = Some(color);
        Ok(())
    }

    fn check_free(&self, side: Side, id: usize) -> Result<()> {
        let uses = |operation: &&Operation| {
            operation.channels().any(|(other, channel)| (other, channel.queue) == (side, id))
        };
        if let Some(Operation { place, .. }) = self.operations.iter().find(uses) {
            refuse!("{} queue {id} is still in use by the operation at {place}", side.name());
        }
        let is_fed = |task: &Task| side == Side::Input && task.queue == Some(id) && !task.blocked;
        refuse_if!(
            self.tasks.iter().any(is_fed),
            "input queue {id} feeds a data task; block that task first"
        );
        Ok(())
    }

    pub fn start(&mut self, operation: Operation) -> Result<()> {
        for (side, Channel { color, queue, .. }) in operation.channels() {
            self.check_free(side, queue)?;
            let (bound, name) = (self.queues(side)[queue].color, side.name());
            match (self.arch, color) {
                (Arch::Wse2, Some(color)) => self.bind_queue(side, queue, color)?,
                (Arch::Wse2, None) if side == Side::Output => {
                    refuse!("a fabout_dsd needs `.fabric_color` on wse2")
                }
                (_, None) => refuse_if!(
                    bound.is_none(),
                    "{name} queue {queue} has no colour; use @initialize_queue"
                ),
                (_, Some(color)) => refuse_if!(
                    bound != Some(color),
                    "{name} queue {queue} is not bound to colour {color}; wse3 needs @initialize_queue"
                ),
            }
        }
        if let Some(id) = operation.microthread
            && let Some(other) = self.operations.iter().find(|other| other.microthread == Some(id))
        {
            refuse!("microthread {id} is still in use by the operation at {}", other.place);
        }
        self.operations.push(operation);
        Ok(())
    }

    pub fn bind_task(&mut self, function: &Value, id: usize, is_data: bool) -> Result<()> {
        let Value::Function(task, _) = function else { return function.mismatch("a task") };
        let fits = task.is_task && task.parameters.len() == usize::from(is_data);
        let count = if is_data { "one" } else { "no" };
        refuse_if!(!fits, "`{}` must be a task with {count} parameter", task.name);
        refuse_if!(
            matches!(id, 21..=23 | 27..) || self.arch == Arch::Wse3 && id < 2,
            "task id {id} belongs to the memcpy library or the system; use another"
        );
        let is_bound = self.tasks[id].function.replace(function.clone()).is_some();
        refuse_if!(is_bound, "task id {id} is already bound");
        if is_data && self.arch == Arch::Wse3 {
            self.tasks[id].queue = Some(id);
        } else if is_data
            && let Some(named) = self.inputs.iter().position(|own| own.color == Some(id))
        {
            self.tasks[id].queue = Some(named);
        } else if is_data {
            // The compiler picks the queue here, so assume the shallowest.
            self.tasks[id].queue = Some(self.inputs.len());
            self.inputs.push(Queue { color: Some(id), ..Queue::new(2) });
        }
        Ok(())
    }

    /// The task that `@activate`, `@block` or `@unblock` names.
    pub fn task_id(&self, value: &Value) -> Result<usize> {
        match (value, self.arch) {
            (Value::Id("local_task_id" | "data_task_id", id), _)
            | (Value::Id("color", id), Arch::Wse2)
            | (Value::Id("input_queue", id), Arch::Wse3) => Ok(*id),
            _ => value.mismatch("a task id"),
        }
    }

    /// Takes the ready task with the lowest id, and its wavelet if it is a data task.
    pub fn next_task(&mut self) -> Result<Option<(Value, Vec<u32>)>> {
        for (id, task) in self.tasks.iter_mut().enumerate().filter(|(_, task)| !task.blocked) {
            let wavelet = task.queue.and_then(|queue| self.inputs[queue].words.pop_front());
            if wavelet.is_none() && !std::mem::take(&mut task.active) {
                continue;
            }
            let Some(function) = task.function.clone() else {
                refuse!("task id {id} was activated, but no task is bound to it")
            };
            refuse_if!(
                self.launch == Launch::Released,
                "task {id} starts after unblock_cmd_stream(), racing with the host's next command"
            );
            return Ok(Some((function, wavelet.into_iter().collect())));
        }
        Ok(None)
    }

    pub fn release_host(&mut self) -> Result<()> {
        let is_stray = std::mem::replace(&mut self.launch, Launch::Released) != Launch::Running;
        refuse_if!(is_stray, "unblock_cmd_stream() is called twice, or outside a launch");
        Ok(())
    }
}
