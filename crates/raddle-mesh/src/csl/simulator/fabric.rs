//! Moves wavelets between queues and routers, and runs the elements until nothing moves.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use super::arch::COLORS;
use super::core::{Launch, Side};
use super::element::Element;
use super::eval::{Exit, Flow, Frame, check_count};
use super::routes::{Direction, Route};
use super::value::{Type, Value};
use crate::csl::error::{Result, refuse, refuse_if};

pub const WAVELET_BYTES: u64 = 4;
const LINES_IN_A_DEADLOCK_REPORT: usize = 8;

pub fn poll(future: Pin<&mut (impl Future<Output = Flow<Value>> + ?Sized)>) -> Poll<Result<Value>> {
    future.poll(&mut Context::from_waker(Waker::noop())).map_err(Exit::into_error)
}

pub struct Node {
    pub element: Rc<Element>,
    /// The task that has started and not ended.
    running: Option<Pin<Box<dyn Future<Output = Flow<Value>>>>>,
    /// A router holds one wavelet of each colour, so that no program comes to rely on its buffers.
    router: [Option<u32>; COLORS],
}

impl Node {
    pub fn new(element: Element) -> Node {
        Node { element: element.into(), running: None, router: [None; COLORS] }
    }

    /// Starts a function whose arguments come as raw words, from the host or the fabric.
    pub fn start(&mut self, callee: Value, words: Vec<u32>) {
        let element = self.element.clone();
        self.running = Some(Box::pin(async move {
            let Value::Function(function, module) = &callee else {
                return Ok(callee.mismatch("a function")?);
            };
            check_count(function, words.len())?;
            let mut arguments = Vec::new();
            for ((name, ty), word) in function.parameters.iter().zip(words) {
                match element.eval_type(ty, &mut Frame::new(*module, 0)).await? {
                    Type::Scalar(scalar) => arguments.push(scalar.decode(word)),
                    other => {
                        refuse!("passing a word as `{name}`, a {}, is not modelled", other.name())
                    }
                }
            }
            element.call(&callee, arguments, 0).await
        }));
    }

    /// Tasks go first and microthreads last, so that a program which does not wait for a transfer shows it.
    fn compute(&mut self) -> Result<bool> {
        let mut moved = false;
        loop {
            if let Some(running) = &mut self.running {
                if poll(running.as_mut())?.is_pending() {
                    break;
                }
                self.running = None;
                moved = true;
            }
            let Some((task, words)) = self.element.core.borrow_mut().next_task()? else { break };
            self.start(task, words);
        }
        Ok(self.element.core.borrow_mut().advance_operations()? || moved)
    }

    /// Moves wavelets from the output queues to the router.
    fn inject(&mut self) -> Result<bool> {
        let core = &mut *self.element.core.borrow_mut();
        let mut moved = false;
        for queue in core.outputs.iter_mut().filter(|queue| !queue.words.is_empty()) {
            let Some(color) = queue.color.filter(|color| self.router[*color].is_none()) else {
                continue;
            };
            let has_route = Route::takes(&core.routes, color, Direction::Ramp);
            refuse_if!(!has_route, "it sends on colour {color}, which has no route from RAMP here");
            self.router[color] = queue.words.pop_front();
            core.sent_bytes += WAVELET_BYTES;
            moved = true;
        }
        Ok(moved)
    }

    pub fn stranded_wavelets(&self) -> usize {
        let core = self.element.core.borrow();
        let queued: usize =
            core.inputs.iter().chain(&core.outputs).map(|queue| queue.words.len()).sum();
        queued + self.router.iter().flatten().count()
    }
}

pub struct Fabric {
    pub width: usize,
    pub height: usize,
    /// Row by row.
    pub nodes: Vec<Node>,
    pub link_bytes: u64,
}

impl Fabric {
    pub fn settle(&mut self) -> Result<()> {
        loop {
            let mut moved = false;
            for index in 0..self.nodes.len() {
                let position = self.nodes[index].element.position;
                moved |= self.step(index).map_err(|error| error.on(position))?;
            }
            if !moved {
                return Ok(());
            }
        }
    }

    fn step(&mut self, index: usize) -> Result<bool> {
        let mut moved = self.nodes[index].compute()? | self.nodes[index].inject()?;
        for color in 0..COLORS {
            if let Some(word) = self.nodes[index].router[color] {
                moved |= self.forward(index, color, word)?;
            }
        }
        Ok(moved)
    }

    fn neighbor(&self, index: usize, direction: Direction, color: usize) -> Result<usize> {
        let (east, south) = direction.step();
        let x = (index % self.width).checked_add_signed(east).filter(|&x| x < self.width);
        let y = (index / self.width).checked_add_signed(south).filter(|&y| y < self.height);
        let (Some(x), Some(y)) = (x, y) else {
            refuse!("a wavelet of colour {color} leaves the rectangle to the {}", direction.name())
        };
        Ok(y * self.width + x)
    }

    /// Copies a wavelet to all of its route's ports at once, or to none if one is full.
    fn forward(&mut self, index: usize, color: usize, word: u32) -> Result<bool> {
        let element = self.nodes[index].element.clone();
        let core = &mut *element.core.borrow_mut();
        let route = core.routes.iter().find(|route| route.color == color);
        let route = route.expect("a wavelet entered by a route");
        let mut queue =
            core.inputs.iter_mut().find(|queue| queue.color == Some(color) && queue.has_room());
        for &direction in &route.to {
            if direction == Direction::Ramp {
                if queue.is_none() {
                    return Ok(false);
                }
                continue;
            }
            let next = &self.nodes[self.neighbor(index, direction, color)?];
            let from = direction.opposite();
            if !Route::takes(&next.element.core.borrow().routes, color, from) {
                let (to, from) = (direction.name(), from.name());
                refuse!("colour {color} goes {to}, where no route takes it from the {from}");
            }
            if next.router[color].is_some() {
                return Ok(false);
            }
        }
        for &direction in &route.to {
            if let Some(queue) = queue.take_if(|_| direction == Direction::Ramp) {
                queue.words.push_back(word);
                core.received_bytes += WAVELET_BYTES;
            } else {
                let next = self.neighbor(index, direction, color)?;
                self.nodes[next].router[color] = Some(word);
                self.link_bytes += WAVELET_BYTES;
            }
        }
        self.nodes[index].router[color] = None;
        Ok(true)
    }

    /// After `settle`: says what each element that has not finished is waiting for.
    pub fn check_finished(&self) -> Result<()> {
        let mut lines = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let core = node.element.core.borrow();
            let who = format!("\n  element ({}, {})", index % self.width, index / self.width);
            for operation in &core.operations {
                let Some((side, channel)) = operation.obstacle(&core) else { continue };
                let verb = if side == Side::Input { "receive" } else { "send" };
                let queues = if side == Side::Input { &core.inputs } else { &core.outputs };
                let color = queues[channel.queue].color.expect("a queue in use has a colour");
                let (done, length, place) = (operation.done, operation.length, &operation.place);
                lines.push(format!("{who} waits to {verb} on colour {color} at {place}, after {done} of {length} wavelets"));
            }
            if core.operations.is_empty() && core.launch == Launch::Running {
                let blocked = core.tasks.iter().position(|task| task.active && task.blocked);
                let hint = blocked.map(|id| format!("; task {id} is activated but blocked"));
                let hint = hint.unwrap_or_default();
                lines.push(format!("{who} is idle and has not called unblock_cmd_stream(){hint}"));
            }
        }
        if lines.len() > LINES_IN_A_DEADLOCK_REPORT {
            let more = lines.drain(LINES_IN_A_DEADLOCK_REPORT..).count();
            lines.push(format!("\n  and {more} more"));
        }
        refuse_if!(!lines.is_empty(), "deadlock:{}", lines.concat());
        Ok(())
    }
}
