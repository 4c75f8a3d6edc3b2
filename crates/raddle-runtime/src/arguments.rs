//! What the caller has given a loaded module so far, and its checks.

use std::borrow::Cow;
use std::ops::Range;

use raddle_ir::{Array, Index, SizeSource, Var};
use raddle_module::{Buffer, Module, Phase};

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

/// Where each element of a part of a buffer lies, in bytes and in row-major order, unless they lie just so.
fn places(
    buffer: &Buffer,
    shape: &[usize],
    sizes: &[i64],
) -> Option<impl Iterator<Item = Range<usize>>> {
    let (size, extents) = (buffer.dtype.bytes(), Vec::from_iter(shape.iter().map(|&n| n as i64)));
    let address = buffer.address.substitute(&|var| Some(sizes[var.as_size()?].into()));
    let dense = Index::flatten(&Index::axes(shape.len()), &extents);
    let unit_axis = |var: Var| (shape[var.expect_axis()] == 1).then(|| 0.into());
    let is_dense = (dense - address.clone()).substitute(&unit_axis).as_constant() == Some(0);
    let mut point = vec![0; shape.len()];
    let next = move |_| {
        let start = address.evaluate(&|var| point[var.expect_axis()]) as usize * size;
        if let Some(axis) = (0..point.len()).rfind(|&n| point[n] + 1 < extents[n]) {
            point[axis] += 1;
            point[axis + 1..].fill(0);
        }
        start..start + size
    };
    (!is_dense).then(|| (0..shape.iter().product::<usize>()).map(next))
}

/// The part of a buffer that `sizes` use, from its bytes as they are `stored`.
pub(crate) fn row_major(module: &Module, position: usize, sizes: &[i64], stored: &[u8]) -> Array {
    gathered(&module.buffers[position], module.shape(position, sizes), sizes, stored)
}

pub(crate) fn gathered(buffer: &Buffer, shape: Vec<usize>, sizes: &[i64], stored: &[u8]) -> Array {
    let bytes = match places(buffer, &shape, sizes) {
        Some(all) => all.flat_map(|own| &stored[own]).copied().collect(),
        None => stored[..shape.iter().product::<usize>() * buffer.dtype.bytes()].to_vec(),
    };
    Array::from_bytes(buffer.dtype, shape, bytes)
}

/// The inverse, for a state that is appended to. Any other input is stored as it is.
pub(crate) fn as_stored<'a>(
    module: &Module,
    buffer: usize,
    sizes: &[i64],
    value: &'a Array,
) -> Cow<'a, [u8]> {
    let own = &module.buffers[buffer];
    let Some(all) = module.is_appended(buffer).then(|| places(own, value.shape(), sizes)).flatten()
    else {
        return value.bytes().into();
    };
    let mut stored = vec![0; own.bytes_at(sizes)];
    all.zip(value.bytes().chunks(own.dtype.bytes()))
        .for_each(|(to, from)| stored[to].copy_from_slice(from));
    stored.into()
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
        let (dtype, shape) = (module.buffers[buffer].dtype, module.input_shape(position, sizes));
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
