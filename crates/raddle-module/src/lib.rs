//! A program after code generation: what the back end hands to the runtime.

pub mod gpu;
mod machine_code;
mod placement;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use raddle_ir::{Constant, DType, Graph, Index, Size, StatePair, TensorId};

pub use machine_code::{CallField, Compiler, Helper, MachineCode};
pub use placement::{Phase, Placement, Slot, padded};

/// The C declarations that kernels and the thread pool share. Every source starts with them.
pub const ABI: &str = include_str!("abi.h");

/// Buffers and scratch areas start at multiples of this many bytes.
pub const ALIGNMENT: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Module {
    /// What every source needs before it: [`ABI`], then vector types and helpers.
    pub prelude: String,
    /// The distinct kernels.
    pub sources: Vec<Source>,
    /// The same from the built-in compiler, which leaves no prelude and no sources.
    pub machine_code: Vec<MachineCode>,
    pub buffers: Vec<Buffer>,
    /// Calls that depend on no input, made once when loading. They pack the weights.
    pub setup: Vec<Call>,
    /// The calls of one run, in order.
    pub calls: Vec<Call>,
    /// The buffer of each of the graph's inputs.
    pub inputs: Vec<usize>,
    /// The buffer of each of the graph's outputs. It may also be an input, a constant, a result of
    /// the setup or another output. Inputs and outputs are dense and row-major, but for a state that
    /// is appended to. That has one buffer for both.
    pub outputs: Vec<usize>,
    pub states: Vec<StatePair>,
    pub sizes: Sizes,
}

impl Module {
    /// The positions of the inputs that a run changes: fields, which are also outputs.
    pub fn overwritten_inputs(&self) -> Vec<usize> {
        let is_written = |buffer| self.calls.iter().any(|call| call.writes.contains(buffer));
        (0..self.inputs.len()).filter(|&position| is_written(&self.inputs[position])).collect()
    }

    /// For each state, the positions of its input and of its output.
    pub fn state_ports(&self) -> impl Iterator<Item = ([usize; 2], &StatePair)> {
        let firsts = [&self.inputs, &self.outputs].map(|all| all.len() - self.states.len());
        self.states.iter().enumerate().map(move |(n, pair)| (firsts.map(|own| own + n), pair))
    }

    pub fn is_appended(&self, buffer: usize) -> bool {
        self.state_ports()
            .any(|(own, pair)| pair.appends.is_some() && self.inputs[own[0]] == buffer)
    }

    pub fn input_shape(&self, position: usize, sizes: &[i64]) -> Vec<usize> {
        self.sizes.inputs[position].iter().map(|own| own.at_sizes(sizes) as usize).collect()
    }

    pub fn is_input_or_output(&self, buffer: usize) -> bool {
        self.inputs.contains(&buffer) || self.outputs.contains(&buffer)
    }

    /// The bytes of scratch memory that suit every call, those of the setup included.
    pub fn scratch_bytes(&self, sizes: &[i64]) -> usize {
        let all = self.setup.iter().chain(&self.calls);
        all.map(|call| call.scratch_bytes(sizes)).max().unwrap_or(0)
    }

    /// For each buffer that the setup uses, the position of the last call there that does.
    pub fn last_uses_in_setup(&self) -> HashMap<usize, usize> {
        let calls = self.setup.iter().enumerate();
        calls.flat_map(|(n, call)| call.arguments.iter().map(move |&each| (each, n))).collect()
    }

    /// The part of a buffer that a run with these sizes uses.
    pub fn shape(&self, buffer: usize, sizes: &[i64]) -> Vec<usize> {
        match sizes {
            [] => self.buffers[buffer].shape.iter().map(|&extent| extent as usize).collect(),
            _ => self.sizes.buffers[buffer].iter().map(|it| it.at_sizes(sizes) as usize).collect(),
        }
    }

    /// That of the first call of a kernel.
    pub fn name_of(&self, source: usize) -> &str {
        let mut calls = self.calls.iter().chain(&self.setup);
        calls.find(|call| call.source == source).map_or("kernel", |call| &call.name)
    }

    /// All the kernels as one C file, in which source `n` is `kernel_n`.
    pub fn c_source(&self) -> String {
        let kernels = self.sources.iter().enumerate();
        let kernels =
            kernels.map(|(n, source)| format!("\n{}", source.named(&format!("kernel_{n}"))));
        self.prelude.clone() + &kernels.collect::<String>()
    }

    /// All the kernels as one CUDA file, in which source `n` is `STEM_n`.
    pub fn cuda_source(&self, stem: &str) -> String {
        let kernel = |(n, Source { text }): (usize, &Source)| {
            format!("\n#define KERNEL {stem}_{n}\n{text}#undef KERNEL\n")
        };
        self.prelude.clone() + &self.sources.iter().enumerate().map(kernel).collect::<String>()
    }
}

/// The dynamic sizes, which a run is given or computes. Inputs and outputs are dense for them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sizes {
    /// In the order of `call->sizes`. Kernels trust that each is within its range.
    pub ranges: Vec<Size>,
    /// They also trust that none of these is negative.
    pub guards: Vec<Index>,
    /// The shape of each input, as functions of the sizes.
    pub inputs: Vec<Vec<Index>>,
    pub outputs: Vec<Vec<Index>>,
    /// Of each buffer, the part that a run uses.
    pub buffers: Vec<Vec<Index>>,
}

impl Sizes {
    pub fn of(graph: &Graph, buffers: &[Buffer]) -> Sizes {
        let shape = |id: TensorId| graph[id].axes.iter().map(|axis| axis.extent.index()).collect();
        Sizes {
            ranges: graph.sizes.clone(),
            guards: graph.guards.iter().map(|guard| guard.0.clone()).collect(),
            inputs: graph.inputs().iter().map(|&id| shape(id)).collect(),
            outputs: graph.outputs().iter().map(|output| shape(output.tensor)).collect(),
            buffers: buffers.iter().map(|buffer| shape(buffer.tensor)).collect(),
        }
    }

    pub fn typical(&self) -> Vec<i64> {
        self.ranges.iter().map(|size| size.typical).collect()
    }

    /// A guard as a user would write it.
    pub fn show(&self, guard: &Index) -> String {
        let name = |var: raddle_ir::Var| &self.ranges[var.as_size().expect("it is a size")].name;
        raddle_ir::Condition(guard.clone()).show(&|var| name(var).clone())
    }
}

/// C text that defines `void KERNEL(const raddle_call *call)`. Whoever compiles it defines the
/// macros `KERNEL`, the exported name, and `TASK(n)`, the names of its static functions. The text
/// holds no name from the program, so equal kernels have equal text.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Source {
    pub text: String,
}

impl Source {
    /// The C text under the name `symbol`. It follows the module's prelude.
    pub fn named(&self, symbol: &str) -> String {
        let names = format!("#define KERNEL {symbol}\n#define TASK(n) {symbol}_task##n");
        format!("{names}\n{}\n#undef KERNEL\n#undef TASK\n", self.text)
    }
}

/// The storage of a tensor that outlives a kernel, and of those that take it over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Buffer {
    pub tensor: TensorId,
    /// The tensor's label, for messages.
    pub label: String,
    pub dtype: DType,
    pub shape: Vec<i64>,
    /// Where each element lies, counted in elements, as a function of the tensor's axes and the sizes.
    pub address: Index,
    /// For the typical sizes.
    pub bytes: usize,
    /// Those of its storage, if one is dynamic.
    pub extents: Vec<Index>,
    /// The data of a constant. Other buffers are inputs, or are written by the calls.
    #[serde(skip)]
    pub constant: Option<Constant>,
}

impl Buffer {
    /// An empty axis counts as one element, which a failed check of an index may read.
    pub fn bytes_at(&self, sizes: &[i64]) -> usize {
        let extents = self.extents.iter().map(|own| own.at_sizes(sizes).max(1) as usize);
        extents
            .reduce(usize::saturating_mul)
            .map_or(self.bytes, |n| n.saturating_mul(self.dtype.bytes()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// Position in [`Module::sources`], or in [`Module::machine_code`].
    pub source: usize,
    /// The buffers that become `call->buffers`. No two that are live in one call may overlap.
    pub arguments: Vec<usize>,
    /// The arguments that it writes.
    pub writes: Vec<usize>,
    /// The buffers that hold a result afterwards, each with the tensor that it then is.
    pub results: Vec<(usize, TensorId)>,
    /// The dynamic size that it computes, and the buffer that then holds it.
    pub yields: Option<(usize, usize)>,
    /// Each thread needs the largest of these many bytes of scratch memory.
    pub scratch: Vec<Index>,
    /// The run-time index checks, by the number that `raddle_fault` reports less one.
    pub checks: Vec<IndexCheck>,
    /// The name of the stage that owns the outermost loop.
    pub name: String,
    /// The names of all its stages.
    pub stages: Vec<String>,
    /// Floating-point operations in its reductions, two for a multiply-add.
    pub flops: f64,
    /// Those of them that are in products, and those that a GPU's tensor cores do.
    pub product_flops: [f64; 2],
    /// The operations of all its stages, if that depends on the sizes.
    pub work: Option<Index>,
    /// The instruction that its products take, unless they are plain.
    pub dot: Option<raddle_ir::Dot>,
    /// Whether subnormal numbers count as zero in it.
    pub flushes: bool,
    /// Only for a GPU.
    pub launches: Vec<gpu::Launch>,
    pub repeat: Option<gpu::Repeat>,
}

impl Call {
    pub fn scratch_bytes(&self, sizes: &[i64]) -> usize {
        self.scratch.iter().map(|own| own.at_sizes(sizes).max(0) as usize).max().unwrap_or(0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, PartialEq, Eq, Hash)]
pub struct IndexCheck {
    /// The labels of the stage that reads and of the tensor that it reads. A bound has none.
    pub reader: String,
    pub tensor: Option<String>,
    pub dimension: usize,
    pub extent: i64,
    /// Whether indices from `-extent` are allowed.
    pub wraps: bool,
}

impl IndexCheck {
    /// The message for a failed check. `index` is such as `index 7` or `an index`.
    pub fn message(&self, index: &str) -> String {
        let IndexCheck { reader, tensor, dimension, extent, wraps } = self;
        // The extent is 0 where it is a dynamic size.
        let rule = match extent {
            0 => "is outside the tensor".to_owned(),
            _ => format!("must be within {}..{extent}", if *wraps { -extent } else { 0 }),
        };
        match tensor {
            Some(tensor) => format!(
                "`{reader}` reads `{tensor}` at {index} of dimension {dimension}, which {rule}"
            ),
            None => format!("`{reader}` takes {index} from data, which {rule}"),
        }
    }
}
