//! Points kernels straight at the caller's inputs, and at its memory for outputs or else fresh memory.

use std::collections::{HashMap, HashSet};
use std::slice;

use raddle_ir::DType;
use raddle_module::Phase;

use super::{Destination, Destinations};
use crate::bytes::normalise;
use crate::interrupt::Interrupt;
use crate::shared::CodeAndWeights;
use crate::workspace::Workspace;
use crate::{AlignedBytes, Result};

/// A result's shape and its elements.
pub type Output = (Vec<usize>, AlignedBytes);

pub struct IoBinding {
    inputs: Vec<Passing>,
    /// For each input, the last call that reads it.
    last_uses: Vec<Option<usize>>,
    outputs: Vec<OutputBinding>,
}

struct OutputBinding {
    origin: Origin,
    /// The first that knows its shape.
    phase: usize,
    is_relied_on: bool,
    /// The first call that writes it.
    first_use: usize,
}

/// Where kernels find an output, and where the caller wants it.
struct Place {
    at: *mut u8,
    length: usize,
    wanted: Option<*mut u8>,
}

enum Passing {
    /// Read where it lies, if its elements are aligned.
    InPlace,
    /// Kernels rely on its values: that a boolean is 0 or 1, or that an index stays as checked.
    Copied,
    /// It is also this output, where kernels may change it.
    IntoOutput(usize),
    /// It is a state that stays in its own memory.
    Appended,
}

enum Origin {
    Computed,
    Weight,
    SameAs(usize),
    Appended,
}

impl IoBinding {
    pub fn of(CodeAndWeights { module, placement, .. }: &CodeAndWeights) -> IoBinding {
        let checking = module.calls.iter().filter(|call| !call.checks.is_empty());
        let checked: HashSet<_> = checking.flat_map(|call| &call.arguments).collect();
        let written: HashSet<_> = module.calls.iter().flat_map(|call| &call.writes).collect();
        // Another thread of the caller could change such values under the kernels.
        let is_relied_on = |buffer: usize| {
            let dtype = module.buffers[buffer].dtype;
            dtype == DType::Bool || dtype.is_integer() && checked.contains(&buffer)
        };
        let (mut firsts, mut uses) = (HashMap::new(), HashMap::new());
        for (position, call) in module.calls.iter().enumerate() {
            for buffer in &call.arguments {
                uses.entry(buffer).or_insert([position; 2])[1] = position;
            }
        }
        let output = |(n, &buffer): (usize, &usize)| {
            let origin = match *firsts.entry(buffer).or_insert(n) {
                _ if placement.is_weight[buffer] => Origin::Weight,
                _ if module.is_appended(buffer) => Origin::Appended,
                first if first < n => Origin::SameAs(first),
                _ => Origin::Computed,
            };
            let knows = |own: &Phase| module.buffers[buffer].extents.iter().all(|it| own.knows(it));
            let phase = placement.phases.iter().position(knows).expect("the last knows all");
            let first_use = uses.get(&buffer).map_or(0, |own| own[0]);
            OutputBinding { origin, phase, is_relied_on: is_relied_on(buffer), first_use }
        };
        let outputs = module.outputs.iter().enumerate().map(output).collect();
        let input = |&buffer: &usize| match firsts.get(&buffer) {
            _ if module.is_appended(buffer) => Passing::Appended,
            Some(&output) => Passing::IntoOutput(output),
            None if written.contains(&buffer) || is_relied_on(buffer) => Passing::Copied,
            None => Passing::InPlace,
        };
        let last_uses = module.inputs.iter().map(|own| Some(uses.get(own)?[1])).collect();
        IoBinding { inputs: module.inputs.iter().map(input).collect(), last_uses, outputs }
    }

    /// The workspace is for the module that this was made of, and has the caller's sizes. It knows
    /// where each state that is appended to lies.
    pub fn run(
        &self,
        workspace: &mut Workspace,
        inputs: &[&[u8]],
        destinations: Destinations,
        interrupt: &Interrupt,
    ) -> Result<Vec<Output>> {
        let shared = workspace.shared.clone();
        let mut outputs = Vec::from_iter(self.outputs.iter().map(|_| None));
        for (number, phase) in shared.placement.phases.iter().enumerate() {
            workspace.enter(number)?;
            for n in (0..outputs.len()).filter(|&n| self.outputs[n].phase == number) {
                let destination = destinations.get_mut(n).and_then(Option::as_mut);
                outputs[n] = Some(self.place_output(workspace, n, destination, inputs)?);
            }
            if number == 0 {
                self.place_inputs(workspace, inputs, &outputs);
            }
            for position in phase.calls.clone() {
                // SAFETY: every input and output so far has memory for these sizes, and no kernel
                // writes to an input that is read in place.
                unsafe { workspace.call(position, interrupt)? };
            }
        }
        let (outputs, places): (Vec<_>, Vec<_>) = outputs.into_iter().flatten().unzip();
        let all = self.outputs.iter().zip(&shared.module.outputs).zip(&places);
        for ((own, &buffer), &Place { at, length, wanted }) in all {
            let from = match own.origin {
                Origin::Computed | Origin::Appended => at,
                Origin::Weight => workspace.pointer(buffer).expect("a weight is placed"),
                Origin::SameAs(first) => places[first].at,
            };
            let targets = [Some(at), wanted.filter(|&to| to != at)].into_iter().flatten();
            for to in targets.filter(|&to| to != from) {
                // SAFETY: both hold the same buffer, at the same sizes.
                unsafe { to.copy_from_nonoverlapping(from, length) };
            }
        }
        Ok(outputs)
    }

    fn place_output(
        &self,
        workspace: &mut Workspace,
        position: usize,
        destination: Option<&mut Destination>,
        inputs: &[&[u8]],
    ) -> Result<(Output, Place)> {
        let (own, module) = (&self.outputs[position], &workspace.shared.module);
        let buffer = module.outputs[position];
        let (shape, element) =
            (module.shape(buffer, &workspace.sizes), module.buffers[buffer].dtype.bytes());
        destination.iter().try_for_each(|own| own.check(&shape, element))?;
        let (length, wanted) = (
            if let Origin::Appended = own.origin {
                0
            } else {
                shape.iter().product::<usize>() * element
            },
            destination.map(|own| own.memory.cast::<u8>()),
        );
        // It may take the memory of an input that is this very field, or that is read no more.
        let is_free = |at: usize| {
            let mut all = inputs.iter().zip(&module.inputs).zip(&self.last_uses);
            all.all(|((given, &input), &last_use)| match given.as_ptr().addr() {
                start if start >= at + length || at >= start + given.len() => true,
                start if input == buffer => start == at,
                _ => !module.inputs.contains(&buffer) && last_use < Some(own.first_use),
            })
        };
        let direct = wanted.filter(|at| {
            at.addr().is_multiple_of(element) && !own.is_relied_on && is_free(at.addr())
        });
        // SAFETY: it is returned only once a kernel or a copy has filled it.
        let bytes = unsafe { AlignedBytes::unwritten(if direct.is_some() { 0 } else { length })? };
        let at = direct.unwrap_or(bytes.pointer());
        if let Origin::Computed = own.origin {
            let at = if length == 0 { workspace.room_for_empty(buffer)? } else { at };
            workspace.elsewhere[buffer] = Some(at);
        }
        Ok(((shape, bytes), Place { at, length, wanted }))
    }

    fn place_inputs(
        &self,
        workspace: &mut Workspace,
        inputs: &[&[u8]],
        outputs: &[Option<(Output, Place)>],
    ) {
        assert_eq!(inputs.len(), self.inputs.len(), "each input needs a value");
        let module = &workspace.shared.module;
        for ((passing, given), &buffer) in self.inputs.iter().zip(inputs).zip(&module.inputs) {
            if let Passing::Appended = passing {
                continue;
            }
            let (dtype, shape) =
                (module.buffers[buffer].dtype, module.shape(buffer, &workspace.sizes));
            assert_eq!(given.len(), shape.iter().product::<usize>() * dtype.bytes());
            let is_usable =
                !given.is_empty() && given.as_ptr().addr().is_multiple_of(dtype.bytes());
            let (copy, elsewhere) = match *passing {
                Passing::InPlace if is_usable => (None, Some(given.as_ptr().cast_mut())),
                Passing::IntoOutput(output) => {
                    (outputs[output].as_ref().map(|own| own.1.at), workspace.elsewhere[buffer])
                }
                _ => (workspace.pointer(buffer), None),
            };
            if let Some(copy) = copy.filter(|own| own.cast_const() != given.as_ptr()) {
                // SAFETY: the place suits the sizes, and only this run uses it.
                unsafe {
                    copy.copy_from_nonoverlapping(given.as_ptr(), given.len());
                    normalise(dtype, slice::from_raw_parts_mut(copy, given.len()));
                }
            }
            workspace.elsewhere[buffer] = elsewhere;
        }
    }
}
