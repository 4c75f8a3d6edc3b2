//! What the caller has given a loaded module so far: sizes and inputs.

use raddle_ir::{Array, Index};
use raddle_module::{Buffer, Module, Sizes};

use crate::Error;
use crate::error::check_input;

pub(crate) fn largest_sizes(module: &Module) -> Vec<i64> {
    module.sizes.ranges.iter().map(|size| size.most).collect()
}

pub(crate) fn check_sizes(module: &Module, sizes: &[i64]) -> Result<(), Error> {
    assert_eq!(sizes.len(), module.sizes.ranges.len(), "each size needs a value");
    for (size, &given) in module.sizes.ranges.iter().zip(sizes) {
        let (least, most) = (size.least, size.most);
        if !(least..=most).contains(&given) {
            return Err(Error::WrongSize { name: size.name.clone(), given, least, most });
        }
    }
    Ok(())
}

pub(crate) struct Arguments {
    sizes: Vec<i64>,
    /// The buffers of the inputs that have no value yet.
    unset: Vec<usize>,
}

impl Arguments {
    pub fn new(module: &Module) -> Arguments {
        Arguments { sizes: largest_sizes(module), unset: module.inputs.clone() }
    }

    pub fn sizes(&self) -> &[i64] {
        &self.sizes
    }

    pub fn set_sizes(&mut self, module: &Module, sizes: &[i64]) -> Result<(), Error> {
        check_sizes(module, sizes)?;
        let changes = |shape: &Vec<Index>| {
            Sizes::evaluate(shape, sizes) != Sizes::evaluate(shape, &self.sizes)
        };
        let inputs = module.inputs.iter().zip(&module.sizes.inputs);
        let lost = inputs.filter(|(buffer, shape)| changes(shape) && !self.unset.contains(buffer));
        self.unset.extend(Vec::from_iter(lost.map(|input| *input.0)));
        self.sizes = sizes.to_vec();
        Ok(())
    }

    /// A buffer with the present sizes. An input or an output is dense for those.
    pub fn buffer(&self, module: &Module, position: usize) -> Buffer {
        let mut buffer = module.buffers[position].clone();
        if self.sizes.is_empty() {
            return buffer;
        }
        buffer.shape = Sizes::evaluate(&module.sizes.buffers[position], &self.sizes);
        if module.inputs.contains(&position) || module.outputs.contains(&position) {
            buffer.address = Index::flatten(&Index::axes(buffer.shape.len()), &buffer.shape);
            buffer.bytes = buffer.shape.iter().product::<i64>() as usize * buffer.dtype.bytes();
        }
        buffer
    }

    /// Counts the input at `position` as set, if `value` suits it.
    pub fn accept(&mut self, module: &Module, position: usize, value: &Array) -> Result<(), Error> {
        let buffer = module.inputs[position];
        check_input(&self.buffer(module, buffer), value)?;
        self.unset.retain(|&each| each != buffer);
        Ok(())
    }

    pub fn require_inputs(&self, module: &Module) -> Result<(), Error> {
        let missing = |&buffer: &usize| Error::MissingInput(module.buffers[buffer].label.clone());
        self.unset.first().map(missing).map_or(Ok(()), Err)
    }
}
