//! What the caller has given a loaded module so far, and its checks.

use raddle_ir::{Array, Index, SizeSource, Var};
use raddle_module::{Module, Phase};

use crate::{Error, MAX_THREADS, Result};

pub(crate) fn check_threads(count: usize) -> Result<()> {
    (1..=MAX_THREADS).contains(&count).then_some(()).ok_or(Error::Threads(count))
}

/// Checks the sizes that are known in a phase.
pub(crate) fn check_sizes(module: &Module, phase: &Phase, sizes: &[i64]) -> Result<()> {
    let all = &module.sizes.ranges;
    assert_eq!(sizes.len(), all.len(), "each size needs a value");
    let known = || all.iter().zip(sizes).filter(|own| phase.knows(&own.0.var.into()));
    let unsuited = |reason: String| {
        let computed = known().filter(|own| own.0.stage().is_some());
        let computed = computed.map(|(size, &value)| (size.name.clone(), value)).collect();
        Err(Error::UnsuitedSizes { reason, computed })
    };
    if let Some((size, given)) = known().find(|own| !(own.0.least..=own.0.most).contains(own.1)) {
        let (name, least, most) = (&size.name, size.least, size.most);
        return unsuited(format!(
            "`{name}` is {given}, but the program was compiled for {least} to {most}"
        ));
    }
    let mut guards = module.sizes.guards.iter().filter(|guard| phase.knows(guard));
    let Some(guard) = guards.find(|guard| guard.at_sizes(sizes) < 0) else { return Ok(()) };
    let used = known().filter(|own| guard.uses(own.0.var));
    let values = Vec::from_iter(used.map(|(size, value)| format!("`{}` is {value}", size.name)));
    unsuited(format!(
        "{}, but the program was compiled for sizes with {}",
        values.join(" and "),
        module.sizes.show(guard)
    ))
}

/// Gives a run its number, if the module asks for it.
pub(crate) fn number_run(module: &Module, sizes: &mut [i64], number: u64) {
    let all = module.sizes.ranges.iter().zip(sizes);
    for (size, value) in all.filter(|own| own.0.source == SizeSource::RunNumber) {
        *value = (number % size.most as u64) as i64;
    }
}

/// The part of a buffer that `sizes` use, from its bytes as they are `stored`.
pub(crate) fn row_major(module: &Module, position: usize, sizes: &[i64], stored: &[u8]) -> Array {
    let (buffer, shape) = (&module.buffers[position], module.shape(position, sizes));
    let (size, extents) = (buffer.dtype.bytes(), Vec::from_iter(shape.iter().map(|&n| n as i64)));
    let length = shape.iter().product::<usize>() * size;
    let address = buffer.address.substitute(&|var| Some(sizes[var.as_size()?].into()));
    let dense = Index::flatten(&Index::axes(shape.len()), &extents);
    let unit_axis = |var: Var| (shape[var.expect_axis()] == 1).then(|| 0.into());
    if length == 0 || (dense - address.clone()).substitute(&unit_axis).as_constant() == Some(0) {
        return Array::from_bytes(buffer.dtype, shape, stored[..length].to_vec());
    }
    let (mut bytes, mut point) = (Vec::with_capacity(length), vec![0; shape.len()]);
    while bytes.len() < length {
        let address = address.evaluate(&|var| point[var.expect_axis()]) as usize;
        bytes.extend_from_slice(&stored[address * size..][..size]);
        let moving = (0..point.len()).rfind(|&n| point[n] + 1 < extents[n]);
        let Some(axis) = moving else { break };
        point[axis] += 1;
        point[axis + 1..].fill(0);
    }
    Array::from_bytes(buffer.dtype, shape, bytes)
}

pub(crate) struct Arguments {
    /// The buffers of the inputs that have no value yet.
    unset: Vec<usize>,
    runs: u64,
}

impl Arguments {
    pub fn new(module: &Module) -> Arguments {
        Arguments { unset: module.inputs.clone(), runs: 0 }
    }

    /// Replaces `sizes` by those `given`. The inputs then move, and lose their values.
    pub fn set_sizes(&mut self, module: &Module, sizes: &mut Vec<i64>, given: &[i64]) {
        if sizes != given {
            (self.unset, *sizes) = (module.inputs.clone(), given.to_vec());
        }
    }

    pub fn start_run(&mut self, module: &Module, sizes: &mut [i64]) {
        number_run(module, sizes, self.runs);
        self.runs += 1;
    }

    /// Counts the input at `position` as set, if `value` suits it.
    pub fn accept(
        &mut self,
        module: &Module,
        sizes: &[i64],
        position: usize,
        value: &Array,
    ) -> Result<()> {
        let buffer = module.inputs[position];
        let (dtype, shape) = (module.buffers[buffer].dtype, module.shape(buffer, sizes));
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
