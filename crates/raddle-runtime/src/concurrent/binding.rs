//! Points kernels straight at the caller's inputs, and at its memory for outputs or else fresh memory.

use std::collections::HashMap;
use std::slice;

use raddle_ir::DType;
use raddle_module::Module;

use super::Destinations;
use crate::bytes::normalise;
use crate::interrupt::Interrupt;
use crate::shared::CodeAndWeights;
use crate::workspace::Workspace;
use crate::{AlignedBytes, Result};

/// A result's shape and its elements.
pub type Output = (Vec<usize>, AlignedBytes);

/// Where an input or an output is among the arguments: the call, and the position in it.
type Uses = Vec<(usize, usize)>;

pub struct IoBinding {
    inputs: Vec<(Passing, Uses)>,
    outputs: Vec<(Origin, Uses)>,
}

enum Passing {
    /// Read where it lies, if its elements are aligned.
    InPlace,
    /// Kernels rely on its values: that a boolean is 0 or 1, or that an index stays as checked.
    Copied,
    /// It is also this output, where kernels may change it.
    IntoOutput(usize),
}

enum Origin {
    Computed,
    Weight,
    SameAs(usize),
}

/// Whether kernels rely on its values, which another thread of the caller could change.
fn is_relied_on(module: &Module, buffer: usize, uses: &Uses) -> bool {
    let dtype = module.buffers[buffer].dtype;
    let has_checks = |&(call, _): &(usize, usize)| !module.calls[call].checks.is_empty();
    dtype == DType::Bool || dtype.is_integer() && uses.iter().any(has_checks)
}

impl IoBinding {
    pub fn of(CodeAndWeights { module, placement, .. }: &CodeAndWeights) -> IoBinding {
        let (mut uses, mut firsts) = (vec![Uses::new(); module.buffers.len()], HashMap::new());
        for (position, call) in module.calls.iter().enumerate() {
            call.arguments.iter().enumerate().for_each(|(n, &each)| uses[each].push((position, n)));
        }
        let output = |(n, &buffer): (usize, &usize)| match *firsts.entry(buffer).or_insert(n) {
            _ if placement.is_weight[buffer] => (Origin::Weight, Uses::new()),
            first if first < n => (Origin::SameAs(first), Uses::new()),
            _ => (Origin::Computed, uses[buffer].clone()),
        };
        let outputs = module.outputs.iter().enumerate().map(output).collect();
        let input = |&buffer: &usize| {
            let is_written =
                |&(call, _): &(usize, usize)| module.calls[call].writes.contains(&buffer);
            let is_copied =
                uses[buffer].iter().any(is_written) || is_relied_on(module, buffer, &uses[buffer]);
            match firsts.get(&buffer) {
                Some(&output) => (Passing::IntoOutput(output), Uses::new()),
                None if is_copied => (Passing::Copied, uses[buffer].clone()),
                None => (Passing::InPlace, uses[buffer].clone()),
            }
        };
        IoBinding { inputs: module.inputs.iter().map(input).collect(), outputs }
    }

    /// `sizes` and `destinations` have been checked, and the workspace is for the module that this was made of.
    pub fn run(
        &self,
        workspace: &mut Workspace,
        sizes: &[i64],
        inputs: &[&[u8]],
        destinations: Destinations,
        interrupt: &Interrupt,
    ) -> Result<Vec<Output>> {
        let shared = workspace.shared.clone();
        let module = &shared.module;
        let length = |buffer: usize, shape: &[usize]| {
            shape.iter().product::<usize>() * module.buffers[buffer].dtype.bytes()
        };
        let point = |workspace: &mut Workspace, uses: &Uses, at: *mut u8| {
            uses.iter().for_each(|&(call, n)| workspace.arguments[call][n] = at);
        };
        // Where kernels find each output, and where the caller wants it.
        let (mut outputs, mut places) = (Vec::with_capacity(self.outputs.len()), Vec::new());
        for (position, ((_, uses), &buffer)) in self.outputs.iter().zip(&module.outputs).enumerate()
        {
            let (shape, element) =
                (module.shape(buffer, sizes), module.buffers[buffer].dtype.bytes());
            let wanted = destinations
                .get_mut(position)
                .and_then(|own| Some(own.as_mut()?.bytes.as_mut_ptr()));
            let direct = wanted.filter(|at| {
                at.addr().is_multiple_of(element) && !is_relied_on(module, buffer, uses)
            });
            let length = length(buffer, &shape);
            // SAFETY: it is returned only once a kernel or a copy below has filled it.
            let bytes =
                unsafe { AlignedBytes::unwritten(if direct.is_some() { 0 } else { length })? };
            let at = direct.unwrap_or(bytes.pointer());
            point(workspace, uses, at);
            places.push((at, length, wanted));
            outputs.push((shape, bytes));
        }
        assert_eq!(inputs.len(), self.inputs.len(), "each input needs a value");
        let inputs = self.inputs.iter().zip(inputs).zip(&module.inputs);
        for (((passing, uses), given), &buffer) in inputs {
            let dtype = module.buffers[buffer].dtype;
            assert_eq!(given.len(), length(buffer, &module.shape(buffer, sizes)));
            let copy = match passing {
                Passing::InPlace if given.as_ptr().addr().is_multiple_of(dtype.bytes()) => None,
                Passing::IntoOutput(output) => {
                    assert_eq!(given.len(), places[*output].1);
                    Some(places[*output].0)
                }
                _ => Some(workspace.pointer(buffer).expect("such an input is placed")),
            };
            if let Some(copy) = copy {
                // SAFETY: the place suits the largest sizes, and only this run uses it.
                unsafe {
                    copy.copy_from_nonoverlapping(given.as_ptr(), given.len());
                    normalise(dtype, slice::from_raw_parts_mut(copy, given.len()));
                }
            }
            point(workspace, uses, copy.unwrap_or(given.as_ptr().cast_mut()));
        }
        for position in 0..module.calls.len() {
            // SAFETY: every input and output now has memory for these sizes, and no kernel writes
            // to an input that is read in place.
            unsafe { workspace.call(position, sizes, interrupt)? };
        }
        for (((origin, _), &buffer), &(at, length, wanted)) in
            self.outputs.iter().zip(&module.outputs).zip(&places)
        {
            let from = match origin {
                Origin::Computed => at,
                Origin::Weight => workspace.pointer(buffer).expect("a weight is placed"),
                Origin::SameAs(first) => places[*first].0,
            };
            for to in [Some(at), wanted.filter(|&to| to != at)]
                .into_iter()
                .flatten()
                .filter(|&to| to != from)
            {
                // SAFETY: both hold the same buffer, at the same sizes.
                unsafe { to.copy_from_nonoverlapping(from, length) };
            }
        }
        Ok(outputs)
    }
}
