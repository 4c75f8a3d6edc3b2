//! What the caller of an exported program sees, whatever machine it is for.

use std::collections::BTreeSet;

use raddle_ir::{Array, DType, Graph, Index, Size, SizeSource};
use raddle_module::{Module, Sizes};

use crate::text::{element_type, identifier};

pub struct Interface {
    /// An identifier, with which every exported name starts.
    pub name: String,
    /// Those that the caller gives, which come first among the module's.
    pub sizes: Vec<Size>,
    /// Neither has the state.
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Whether a run needs a processor's instructions for `f16`.
    pub uses_f16: bool,
}

/// An input or an output.
pub struct Port {
    /// Its file's name without `.npy`.
    pub stem: String,
    pub dtype: DType,
    pub shape: Vec<Index>,
    /// The only value that an input may have, if a shape was computed from it.
    pub fixed: Option<Array>,
}

impl Interface {
    /// `stems` are those of the module's inputs, and then of its outputs. `scheduled` is the graph
    /// that the module was generated from.
    pub fn new(name: &str, module: &Module, scheduled: &Graph, stems: Vec<String>) -> Interface {
        let Sizes { mut ranges, inputs, outputs, .. } = module.sizes.clone();
        ranges.retain(|size| size.source == SizeSource::Caller);

        let buffers = module.inputs.iter().chain(&module.outputs);
        let port = |((&buffer, shape), stem): ((&usize, _), _)| Port {
            stem,
            dtype: module.buffers[buffer].dtype,
            shape,
            fixed: None,
        };
        let mut inputs: Vec<_> =
            buffers.zip(inputs.into_iter().chain(outputs)).zip(stems).map(port).collect();
        let mut outputs = inputs.split_off(module.inputs.len());
        [&mut inputs, &mut outputs]
            .into_iter()
            .for_each(|all| all.truncate(all.len() - module.states.len()));
        let (stages, mut uses_f16) = (module.calls.iter().flat_map(|call| &call.stages), false);
        for stage in stages.filter_map(|name| scheduled[scheduled.find(name)?].stage()) {
            stage.body.visit(&mut |node| uses_f16 |= node.dtype() == DType::F16);
        }
        Interface { name: name.to_owned(), sizes: ranges, inputs, outputs, uses_f16 }
    }

    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.inputs.iter().chain(&self.outputs)
    }

    /// The type and the name of each parameter after the context: sizes, inputs and outputs.
    /// The prefixes keep the names clear of keywords and macros.
    pub fn parameters(&self) -> Vec<(String, String)> {
        let sizes =
            self.sizes.iter().map(|size| ("int64_t ".to_owned(), format!("size_of {}", size.name)));
        let pointer = |qualifier, prefix, Port { dtype, stem, .. }: &Port| {
            (format!("{qualifier}{} *", element_type(*dtype)), format!("{prefix} {stem}"))
        };
        let inputs = self.inputs.iter().map(|port| pointer("const ", "input", port));
        let outputs = self.outputs.iter().map(|port| pointer("", "output", port));
        let mut taken = BTreeSet::new();
        let distinct = |(declared, wish): (String, String)| {
            // It must not hide one of the program's own names, such as `input_run`.
            let hides = identifier(&wish).starts_with(&format!("{}_", self.name));
            let wish = identifier(&if hides { format!("the {wish}") } else { wish });
            let mut names = [wish.clone()].into_iter().chain((2..).map(|n| format!("{wish}_{n}")));
            (declared, names.find(|name| taken.insert(name.clone())).expect("names never run out"))
        };
        sizes.chain(inputs).chain(outputs).map(distinct).collect()
    }

    /// The parameters as C declares them, each after a comma.
    pub fn declarations(&self) -> String {
        self.parameters().iter().map(|(own, name)| format!(",\n    {own}{name}")).collect()
    }

    /// A line of a C comment for each parameter. A size whose name is no identifier goes by its
    /// parameter's.
    pub fn description(&self) -> String {
        let names: Vec<_> = self.parameters().into_iter().map(|each| each.1).collect();
        let name = |var: raddle_ir::Var| {
            let position = var.as_size().expect("it is a size");
            let own = &self.sizes[position].name;
            String::clone(if *own == identifier(own) { own } else { &names[position] })
        };
        let range =
            |size: &Size| format!("{}, from {} to {}", name(size.var), size.least, size.most);
        let sizes = self.sizes.iter().map(range);
        let ports = self.ports().map(|port| {
            let shape: Vec<_> = port.shape.iter().map(|extent| extent.show(&name)).collect();
            let note =
                if port.fixed.is_some() { ", with the value that it was built for" } else { "" };
            format!("{}[{}]{note}", port.dtype, shape.join(", "))
        });
        let width = names.iter().map(String::len).max().unwrap_or(0);
        let lines = names.iter().zip(sizes.chain(ports));
        lines.map(|(name, about)| format!("     {name:width$}  {about}\n")).collect()
    }
}
