//! Points kernels straight at the caller's inputs, and at fresh outputs.

use std::collections::HashMap;
use std::slice;

use raddle_ir::DType;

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
            let mut calls = uses[buffer].iter().map(|&(call, _)| &module.calls[call]);
            let is_relied_on = module.buffers[buffer].dtype == DType::Bool
                || calls.any(|call| {
                    call.writes.contains(&buffer)
                        || (!call.checks.is_empty() && module.buffers[buffer].dtype.is_integer())
                });
            match firsts.get(&buffer) {
                Some(&output) => (Passing::IntoOutput(output), Uses::new()),
                None if is_relied_on => (Passing::Copied, uses[buffer].clone()),
                None => (Passing::InPlace, uses[buffer].clone()),
            }
        };
        IoBinding { inputs: module.inputs.iter().map(input).collect(), outputs }
    }

    /// `sizes` have been checked, and the workspace is for the module that this was made of.
    pub fn run(
        &self,
        workspace: &mut Workspace,
        sizes: &[i64],
        inputs: &[&[u8]],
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
        let mut outputs = Vec::with_capacity(self.outputs.len());
        for ((_, uses), &buffer) in self.outputs.iter().zip(&module.outputs) {
            let shape = module.shape(buffer, sizes);
            // SAFETY: it is returned only once a kernel or a copy below has filled it.
            let bytes = unsafe { AlignedBytes::unwritten(length(buffer, &shape))? };
            point(workspace, uses, bytes.pointer());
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
                    assert_eq!(given.len(), outputs[*output].1.length());
                    Some(outputs[*output].1.pointer())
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
        let results = self.outputs.iter().zip(&module.outputs).zip(&outputs);
        for (((origin, _), &buffer), (_, bytes)) in results {
            let from = match origin {
                Origin::Computed => continue,
                Origin::Weight => workspace.pointer(buffer).expect("a weight is placed"),
                Origin::SameAs(first) => outputs[*first].1.pointer(),
            };
            // SAFETY: both hold the same buffer, at the same sizes.
            unsafe { bytes.pointer().copy_from_nonoverlapping(from, bytes.length()) };
        }
        Ok(outputs)
    }
}
