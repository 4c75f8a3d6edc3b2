//! Runs on tensors that are on a GPU, for the Python package.

#![allow(unsafe_code)]

use raddle_driver::Result;
use raddle_ir::Array;
use raddle_runtime::State;
use raddle_runtime::cuda::{self, Delivered, Given, Memory, Queue, Wanted};

use crate::signature::Value;
use crate::{DType, Model, Stream, Tensor};

/// Dense, in row-major order.
pub struct DeviceTensor {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub address: u64,
}

pub enum Placed<'a> {
    Host(Tensor<'a>),
    Device(DeviceTensor),
}

impl Value for Placed<'_> {
    fn kind(&self) -> (DType, &[usize]) {
        match self {
            Placed::Host(own) => own.kind(),
            Placed::Device(own) => (own.dtype, &own.shape),
        }
    }

    fn equals(&self, fixed: &Array) -> Result<bool> {
        match self {
            Placed::Host(own) => own.equals(fixed),
            Placed::Device(own) if own.shape != fixed.shape() => Ok(false),
            Placed::Device(own) => {
                let mut bytes = vec![0; fixed.bytes().len()];
                // SAFETY: `run` was promised that the tensor is there.
                unsafe { cuda::download(own.address, &mut bytes)? };
                Ok(bytes == fixed.bytes())
            }
        }
    }
}

/// Queues a run, and with `waits` lets it end. An output that is not among `destinations` gets memory
/// of its own.
///
/// # Safety
/// The model is on a GPU, the tensors are on the same one, and `queue` is a live stream of it.
pub unsafe fn run(
    (model, stream): (&Model, Option<&mut Stream>),
    inputs: &[(&str, Placed)],
    destinations: &[(&str, DeviceTensor)],
    (queue, waits): (Queue, bool),
) -> Result<Vec<(Vec<usize>, Option<Memory>)>> {
    let (compiled, mut first) = (&model.compiled, State::default());
    let state = stream.map_or(&mut first, |own| &mut own.state);
    let (sizes, inputs) = compiled.signature.bind(inputs, state)?;
    let inputs = Vec::from_iter(inputs.into_iter().map(|own| match own {
        Ok(Placed::Host(own)) => Given::Host(own.bytes()),
        Ok(Placed::Device(own)) => Given::Device(own.address),
        Err(fixed) => Given::Host(fixed.bytes()),
    }));
    let mut wanted = Vec::from_iter(model.outputs().iter().map(|_| Wanted::OnDevice));
    for (name, DeviceTensor { dtype, shape, address }) in destinations {
        wanted[compiled.signature.destination(name, *dtype)?] =
            Wanted::At { name, shape, address: *address };
    }
    // SAFETY: the caller answers for the addresses and the queue, and the shapes are checked.
    let all = unsafe {
        compiled.runner.run_on_gpu(&sizes, (&inputs, state), &mut wanted, (queue, waits))?
    };
    let output = |(shape, delivered)| match delivered {
        Delivered::OnDevice(memory) => (shape, Some(memory)),
        _ => (shape, None),
    };
    Ok(all.into_iter().map(output).collect())
}
