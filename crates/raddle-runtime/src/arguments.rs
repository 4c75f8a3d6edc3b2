//! What the caller has given a loaded module so far, and its checks.

use raddle_ir::{Array, Index, Var};
use raddle_module::Module;

use crate::{Error, MAX_THREADS, Result};

pub(crate) fn check_threads(count: usize) -> Result<()> {
    (1..=MAX_THREADS).contains(&count).then_some(()).ok_or(Error::Threads(count))
}

pub(crate) fn check_sizes(module: &Module, sizes: &[i64]) -> Result<()> {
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
        Arguments { sizes: module.sizes.largest(), unset: module.inputs.clone() }
    }

    pub fn sizes(&self) -> &[i64] {
        &self.sizes
    }

    pub fn set_sizes(&mut self, module: &Module, sizes: &[i64]) -> Result<()> {
        check_sizes(module, sizes)?;
        let changes =
            |buffer: usize| module.shape(buffer, sizes) != module.shape(buffer, &self.sizes);
        let lost =
            module.inputs.iter().filter(|&&each| changes(each) && !self.unset.contains(&each));
        self.unset.extend(Vec::from_iter(lost));
        self.sizes = sizes.to_vec();
        Ok(())
    }

    /// The part of a buffer that the present sizes use, from its bytes as they are `stored`.
    pub fn row_major(&self, module: &Module, position: usize, stored: &[u8]) -> Array {
        let (buffer, shape) = (&module.buffers[position], module.shape(position, &self.sizes));
        let (size, extents) =
            (buffer.dtype.bytes(), Vec::from_iter(shape.iter().map(|&n| n as i64)));
        let length = shape.iter().product::<usize>() * size;
        let dense = Index::flatten(&Index::axes(shape.len()), &extents);
        let unit_axis = |var: Var| (shape[var.expect_axis()] == 1).then(|| 0.into());
        let is_dense = module.is_input_or_output(position)
            || (dense - buffer.address.clone()).substitute(&unit_axis).as_constant() == Some(0);
        if length == 0 || is_dense {
            return Array::from_bytes(buffer.dtype, shape, stored[..length].to_vec());
        }
        let (mut bytes, mut point) = (Vec::with_capacity(length), vec![0; shape.len()]);
        while bytes.len() < length {
            let address = buffer.address.evaluate(&|var| point[var.expect_axis()]) as usize;
            bytes.extend_from_slice(&stored[address * size..][..size]);
            let moving = (0..point.len()).rfind(|&n| point[n] + 1 < extents[n]);
            let Some(axis) = moving else { break };
            point[axis] += 1;
            point[axis + 1..].fill(0);
        }
        Array::from_bytes(buffer.dtype, shape, bytes)
    }

    /// Counts the input at `position` as set, if `value` suits it.
    pub fn accept(&mut self, module: &Module, position: usize, value: &Array) -> Result<()> {
        let buffer = module.inputs[position];
        let (dtype, shape) = (module.buffers[buffer].dtype, module.shape(buffer, &self.sizes));
        if value.dtype() != dtype || value.shape() != shape {
            return Err(Error::WrongInput {
                tensor: module.buffers[buffer].label.clone(),
                expected: format!("{dtype}{shape:?}"),
                given: format!("{}{:?}", value.dtype(), value.shape()),
            });
        }
        self.unset.retain(|&each| each != buffer);
        Ok(())
    }

    pub fn require_inputs(&self, module: &Module) -> Result<()> {
        let missing = |&buffer: &usize| Error::MissingInput(module.buffers[buffer].label.clone());
        self.unset.first().map(missing).map_or(Ok(()), Err)
    }
}
