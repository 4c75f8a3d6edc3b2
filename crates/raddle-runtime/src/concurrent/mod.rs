//! A module that any number of threads may run, each on its own inputs and outputs.

mod binding;
mod workspaces;

use std::sync::{Arc, Mutex};

use raddle_ir::Array;
use raddle_module::Module;
use raddle_toolchain::Build;

use crate::arguments::check_sizes;
use crate::fork::PerProcess;
use crate::interrupt::Interrupt;
use crate::shared::CodeAndWeights;
use crate::workspace::Workspace;
use crate::{AlignedBytes, Error, Loaded, Result};
use binding::{IoBinding, Output};
use workspaces::Workspaces;

pub struct Concurrent(Kind);

enum Kind {
    Here {
        shared: Arc<CodeAndWeights>,
        binding: IoBinding,
        workspaces: PerProcess<Workspaces>,
        /// How many runs may go on at once.
        most: usize,
    },
    /// A forked process has `None`, since the device or the pipes are its parent's.
    Elsewhere(PerProcess<Mutex<Option<Box<dyn Loaded>>>>),
}

impl Concurrent {
    /// As many runs go on at once as have `threads` processors each. Others wait.
    pub fn load(module: &Module, build: &Build, threads: usize) -> Result<Concurrent> {
        let shared = CodeAndWeights::load(module, &module.outputs, build, threads)?;
        let workspaces =
            PerProcess::new(Workspaces::starting_with(Workspace::new(shared.clone())?));
        let most = (std::thread::available_parallelism().map_or(1, usize::from) / threads).max(1);
        Ok(Concurrent(Kind::Here { binding: IoBinding::of(&shared), shared, workspaces, most }))
    }

    /// For a module on a device or in another process, which makes one run at a time.
    pub fn one_at_a_time(loaded: Box<dyn Loaded>) -> Concurrent {
        Concurrent(Kind::Elsewhere(PerProcess::new(Mutex::new(Some(loaded)))))
    }

    /// `should_stop` is asked ten times a second, on this thread, while the run is in this process.
    ///
    /// # Panics
    /// If an input has not the bytes of its shape at these sizes.
    pub fn run(
        &self,
        sizes: &[i64],
        inputs: &[&[u8]],
        should_stop: Option<&dyn Fn() -> bool>,
    ) -> Result<Vec<Output>> {
        match &self.0 {
            Kind::Here { shared, binding, workspaces, most } => {
                check_sizes(&shared.module, sizes)?;
                let interrupt = Interrupt::new(should_stop);
                let mut lease = workspaces.get().take(shared, *most, &interrupt)?;
                binding.run(lease.workspace(), sizes, inputs, &interrupt)
            }
            Kind::Elsewhere(loaded) => {
                let mut loaded =
                    loaded.get().lock().unwrap_or_else(|poisoned| poisoned.into_inner());
                run_by_copying(loaded.as_deref_mut().ok_or(Error::Forked)?, sizes, inputs)
            }
        }
    }
}

fn run_by_copying(loaded: &mut dyn Loaded, sizes: &[i64], inputs: &[&[u8]]) -> Result<Vec<Output>> {
    loaded.set_sizes(sizes)?;
    for (position, bytes) in inputs.iter().enumerate() {
        let (module, mut bytes) = (loaded.module(), bytes.to_vec());
        let buffer = module.inputs[position];
        let dtype = module.buffers[buffer].dtype;
        crate::normalise(dtype, &mut bytes);
        let value = Array::from_bytes(dtype, module.shape(buffer, sizes), bytes);
        loaded.set_input(position, &value)?;
    }
    loaded.run()?;
    let output = |position| {
        let array = loaded.output(position)?;
        Ok((array.shape().to_vec(), AlignedBytes::copy_of(array.bytes())?))
    };
    (0..loaded.module().outputs.len()).map(output).collect()
}
