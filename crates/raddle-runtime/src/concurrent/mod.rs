//! A module that any number of threads may run, each on its own inputs and outputs.

mod binding;
mod state;
mod workspaces;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use raddle_ir::Array;
use raddle_module::Module;
use raddle_toolchain::Build;

use crate::arguments::{as_stored, gathered, number_run};
use crate::cuda::{self, Delivered, Given, Queue, Wanted};
use crate::fork::PerProcess;
use crate::interrupt::Interrupt;
use crate::shared::CodeAndWeights;
use crate::workspace::Workspace;
use crate::{AlignedBytes, Error, Loaded, Result};
use binding::{IoBinding, Output};
pub use state::State;
pub(crate) use state::{Elements, Held};
use workspaces::Workspaces;

pub struct Concurrent(Kind);

/// The caller's memory for one output, with room for `shape` in the output's type.
pub struct Destination<'a> {
    pub name: &'a str,
    shape: Vec<usize>,
    /// Not a reference, since an input may lie there too.
    memory: *mut [u8],
}

// SAFETY: it stands for a `&mut [u8]`.
unsafe impl Send for Destination<'_> {}

/// By output. It may be shorter than they are many.
type Destinations<'a, 'b> = &'a mut [Option<Destination<'b>>];

enum Kind {
    Here {
        shared: Arc<CodeAndWeights>,
        binding: IoBinding,
        workspaces: PerProcess<Workspaces>,
        /// How many runs may go on at once.
        most: usize,
        runs: AtomicU64,
    },
    /// A forked process has `None`, since the device or the pipes are its parent's.
    Elsewhere(PerProcess<Mutex<Option<Box<dyn Loaded>>>>),
    Gpu {
        program: PerProcess<Mutex<Option<cuda::Program>>>,
        /// Not counting those of the state.
        outputs: usize,
        runs: AtomicU64,
    },
}

impl Concurrent {
    /// As many runs go on at once as have `threads` processors each. Others wait.
    pub fn load(module: &Module, build: Option<&Build>, threads: usize) -> Result<Concurrent> {
        let shared = CodeAndWeights::load(module, &module.outputs, build, threads)?;
        let workspaces =
            PerProcess::new(Workspaces::starting_with(Workspace::new(shared.clone())?));
        let most = (std::thread::available_parallelism().map_or(1, usize::from) / threads).max(1);
        let (binding, runs) = (IoBinding::of(&shared), AtomicU64::default());
        Ok(Concurrent(Kind::Here { binding, shared, workspaces, most, runs }))
    }

    /// For a module in another process, which makes one run at a time.
    pub fn one_at_a_time(loaded: Box<dyn Loaded>) -> Concurrent {
        Concurrent(Kind::Elsewhere(PerProcess::new(Mutex::new(Some(loaded)))))
    }

    pub fn on_gpu(program: cuda::Program) -> Concurrent {
        let outputs = program.module().outputs.len() - program.module().states.len();
        let program = PerProcess::new(Mutex::new(Some(program)));
        Concurrent(Kind::Gpu { program, outputs, runs: AtomicU64::default() })
    }

    /// As [`Concurrent::run`], for a module that is on a GPU.
    ///
    /// # Safety
    /// Each address is that of device memory with room for its shape, and `queue` is a live stream.
    pub unsafe fn run_on_gpu(
        &self,
        sizes: &[i64],
        inputs: (&[Given], &mut State),
        wanted: &mut [Wanted],
        queue: (Queue, bool),
    ) -> Result<Vec<(Vec<usize>, Delivered)>> {
        let Kind::Gpu { program, runs, .. } = &self.0 else { panic!("it is not on a GPU") };
        let mut program = program.get().lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let number = runs.fetch_add(1, Ordering::Relaxed);
        program.as_mut().ok_or(Error::Forked)?.run_on((sizes, number), inputs, wanted, queue)
    }

    /// `should_stop` is asked ten times a second, on this thread, while the run is in this process.
    /// Of an output that has a destination, the returned bytes mean nothing. `state` has the last
    /// inputs and takes the last outputs, if the run succeeds.
    ///
    /// # Panics
    /// If an input or a destination has not the bytes of its shape at these sizes.
    pub fn run(
        &self,
        sizes: &[i64],
        (inputs, state): (&[&[u8]], &mut State),
        destinations: Destinations,
        should_stop: Option<&dyn Fn() -> bool>,
    ) -> Result<Vec<Output>> {
        match &self.0 {
            Kind::Here { shared, binding, workspaces, most, runs } => {
                let interrupt = Interrupt::new(should_stop);
                let mut lease = workspaces.get().take(shared, *most, &interrupt)?;
                let workspace = lease.workspace();
                workspace.sizes.copy_from_slice(sizes);
                let number = runs.fetch_add(1, Ordering::Relaxed);
                number_run(&shared.module, &mut workspace.sizes, number);
                state.pass_through(&shared.module, sizes, |held| {
                    let mut inputs = inputs.to_vec();
                    for (own, &buffer) in held.iter_mut().zip(&shared.module.inputs[inputs.len()..])
                    {
                        if let Elements::Appended { memory, .. } = &mut own.elements {
                            workspace.elsewhere[buffer] = Some(memory.as_mut_ptr());
                        }
                    }
                    inputs.extend(held.iter().map(|own| own.elements.dense()));
                    binding.run(workspace, &inputs, destinations, &interrupt)
                })
            }
            Kind::Gpu { outputs, .. } => {
                let inputs = Vec::from_iter(inputs.iter().copied().map(Given::Host));
                let mut wanted = Vec::from_iter((0..*outputs).map(|_| Wanted::OnHost));
                for (own, destination) in wanted.iter_mut().zip(destinations) {
                    if let Some(destination) = destination {
                        *own = Wanted::Into(destination);
                    }
                }
                // SAFETY: there is no address, and the queue is the device's own.
                let all = unsafe {
                    self.run_on_gpu(sizes, (&inputs, state), &mut wanted, (Queue::Own, false))?
                };
                let output = |(shape, delivered)| match delivered {
                    Delivered::OnHost(bytes) => Ok((shape, bytes)),
                    _ => Ok((shape, AlignedBytes::copy_of(&[])?)),
                };
                all.into_iter().map(output).collect()
            }
            Kind::Elsewhere(loaded) => {
                let mut loaded =
                    loaded.get().lock().unwrap_or_else(|poisoned| poisoned.into_inner());
                let loaded = loaded.as_deref_mut().ok_or(Error::Forked)?;
                let module = (!loaded.module().states.is_empty()).then(|| loaded.module().clone());
                state.pass_through(&module.unwrap_or_default(), sizes, |held| {
                    run_by_copying(loaded, sizes, (inputs, held), destinations)
                })
            }
        }
    }
}

impl<'a> Destination<'a> {
    /// # Safety
    /// `memory` is writable for `'a`, and nothing else uses it but the inputs of the same run.
    pub unsafe fn new(name: &'a str, shape: Vec<usize>, memory: *mut [u8]) -> Self {
        Destination { name, shape, memory }
    }

    /// For when the inputs have been read.
    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: as `new` was promised.
        unsafe { &mut *self.memory }
    }

    pub(crate) fn check(&self, expected: &[usize], element: usize) -> Result<()> {
        if self.shape != expected {
            let (name, given) = (self.name.to_string(), self.shape.clone());
            return Err(Error::WrongDestination { name, expected: expected.to_vec(), given });
        }
        assert_eq!(self.memory.len(), expected.iter().product::<usize>() * element);
        Ok(())
    }
}

fn run_by_copying(
    loaded: &mut dyn Loaded,
    sizes: &[i64],
    (inputs, held): (&[&[u8]], &mut [state::Held]),
    destinations: Destinations,
) -> Result<Vec<Output>> {
    loaded.set_sizes(sizes)?;
    for (position, bytes) in inputs.iter().enumerate() {
        let (module, mut bytes) = (loaded.module(), bytes.to_vec());
        let buffer = module.inputs[position];
        let dtype = module.buffers[buffer].dtype;
        crate::normalise(dtype, &mut bytes);
        let value = Array::from_bytes(dtype, module.shape(buffer, sizes), bytes);
        loaded.set_input(position, &value)?;
    }
    for (position, own) in (inputs.len()..).zip(&*held) {
        let buffer = &loaded.module().buffers[loaded.module().inputs[position]];
        loaded.set_input(
            position,
            &gathered(buffer, own.shape.clone(), sizes, own.elements.stored()),
        )?;
    }
    loaded.run()?;
    let outputs = loaded.outputs()?;
    for (own, array) in destinations.iter().zip(&outputs) {
        own.iter().try_for_each(|own| own.check(array.shape(), array.dtype().bytes()))?;
    }
    for (own, ([input, output], _)) in held.iter_mut().zip(loaded.module().state_ports()) {
        if let Elements::Appended { memory, .. } = &mut own.elements {
            let bytes =
                as_stored(loaded.module(), loaded.module().inputs[input], sizes, &outputs[output]);
            memory[..bytes.len()].copy_from_slice(&bytes);
        }
    }
    let output = |(position, array): (usize, Array)| {
        let destination = destinations.get_mut(position).and_then(Option::as_mut);
        let is_delivered =
            destination.map(|own| own.bytes().copy_from_slice(array.bytes())).is_some();
        let kept = if is_delivered { &[] } else { array.bytes() };
        Ok((array.shape().to_vec(), AlignedBytes::copy_of(kept)?))
    };
    outputs.into_iter().enumerate().map(output).collect()
}
