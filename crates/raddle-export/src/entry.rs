//! What the entry functions for a processor and for a GPU have in common.

use raddle_module::{ALIGNMENT, IndexCheck, Module, Placement};

use crate::interface::{Interface, Port};
use crate::text::{Parts, list, string};
use crate::weights;

pub struct Entry<'a> {
    pub interface: &'a Interface,
    pub module: &'a Module,
    /// Inputs and outputs are left out of it: kernels use the caller's.
    pub placement: Placement,
    /// The parameter of each dynamic size.
    pub sizes: Vec<String>,
    /// The parameter of each input, and then of each output.
    pub ports: Vec<String>,
}

/// The places of what is neither an input nor an output.
pub fn placement(module: &Module) -> Placement {
    Placement::new(module, &[&module.inputs[..], &module.outputs].concat())
}

impl<'a> Entry<'a> {
    pub fn new(interface: &'a Interface, module: &'a Module) -> Entry<'a> {
        let mut sizes: Vec<_> = interface.parameters().into_iter().map(|each| each.1).collect();
        let mut ports = sizes.split_off(interface.sizes.len());
        let memory = |n: usize, is_next: bool| {
            format!("stream->{}[{n}].bytes", if is_next { "next" } else { "now" })
        };
        let (states, given) = (module.states.iter().enumerate(), interface.inputs.len());
        ports.splice(given..given, states.clone().map(|(n, _)| memory(n, false)));
        ports.extend(states.map(|(n, pair)| memory(n, pair.appends.is_none())));
        Entry { interface, module, placement: placement(module), sizes, ports }
    }

    /// The parts of templates that describe the function and its weights.
    pub fn parts(&self) -> Parts {
        vec![
            ("weights_bytes", (ALIGNMENT + self.placement.weight_bytes).to_string()),
            ("arena_bytes", self.placement.arena_bytes().to_string()),
            ("description", self.interface.description()),
            ("parameters", self.interface.declarations()),
            ("header", list(weights::header(self.module))),
        ]
    }

    /// Which of the caller's inputs and outputs a kernel uses for `buffer`. A field is changed in the
    /// output, so that no input is ever written.
    pub fn port(&self, buffer: usize) -> Option<usize> {
        let Module { inputs, outputs, .. } = self.module;
        let is_field =
            self.module.overwritten_inputs().iter().any(|&input| inputs[input] == buffer);
        let ports = inputs.iter().chain(outputs).enumerate();
        let mut ports = ports.skip(if is_field { inputs.len() } else { 0 });
        ports.find(|port| *port.1 == buffer).map(|port| port.0)
    }

    /// The address of a buffer. One of the caller's is cast to a pointer to `pointee`.
    pub fn pointer(&self, buffer: usize, pointee: &str) -> String {
        match self.placement.offsets[buffer] {
            Some(offset) if self.placement.is_weight[buffer] => {
                format!("weights + {}", ALIGNMENT + offset)
            }
            Some(offset) => format!("workspace + {}", offset - self.placement.weight_bytes),
            None => {
                let port = self.port(buffer).expect("it is the caller's");
                format!("({pointee} *){}", self.ports[port])
            }
        }
    }

    /// A statement that returns `status` if `test` holds.
    pub fn refusal(&self, test: &str, status: &str, message: &str, value: &str) -> String {
        let (upper, message) = (self.interface.name.to_ascii_uppercase(), string(message));
        format!(
            "  if ({test})\n    return refuse(context, {upper}_{status}, {message}, {value});\n"
        )
    }

    /// Each input that a shape was computed from, with its parameter and its bytes.
    pub fn fixed_inputs(&self) -> impl Iterator<Item = (&Port, &String, &[u8])> {
        let inputs = self.interface.inputs.iter().zip(&self.ports);
        let fixed =
            inputs.filter_map(|(port, name)| Some((port, name, port.fixed.as_ref()?.bytes())));
        fixed.filter(|each| !each.2.is_empty())
    }

    /// The refusal of another value for such an input.
    pub fn refuse_changed(&self, test: &str, Port { stem, .. }: &Port) -> String {
        let message = format!("a shape depends on the value of `{stem}`; build again to change it");
        self.refusal(test, "BAD_SIZE", &message, "0")
    }

    /// The refusals of the faults that a call may report.
    pub fn refuse_faults(&self, checks: &[IndexCheck]) -> String {
        let refusal = |(number, check): (usize, &IndexCheck)| {
            let test = format!("fault.check == {number}");
            self.refusal(&test, "BAD_INDEX", &check.message("an index"), "fault.value")
        };
        (1..).zip(checks).map(refusal).collect()
    }
}
