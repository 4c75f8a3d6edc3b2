//! A random program and its steps, in a form that can be printed and made smaller.

use std::collections::BTreeMap;

use raddle_ir::Bindings;
use raddle_ir::{Array, Graph};
use raddle_lang::diagnostic::Source;
use raddle_schedule::Schedule;

use super::range::Range;
use super::values::Values;
use crate::road;

#[derive(Clone)]
pub struct Case {
    pub seed: u64,
    /// What `$0$`, `$1$`, ... stand for in the tensors' text.
    pub sizes: Vec<i64>,
    /// By position, the sizes that wait for run time: whether each may be as small as 0 or 1, and by how
    /// much the largest exceeds it.
    pub open: BTreeMap<usize, (bool, i64)>,
    pub tensors: Vec<Tensor>,
    pub outputs: Vec<String>,
    /// Stages whose readers' ranges rest on more than their own: a softmax's maximum, say.
    pub pinned: Vec<String>,
    pub schedule: Schedule,
    pub values: Values,
}

#[derive(Clone)]
pub struct Tensor {
    pub name: String,
    pub shape: Vec<Size>,
    pub range: Range,
    pub origin: Origin,
}

#[derive(Clone, PartialEq)]
pub enum Origin {
    Input,
    Constant,
    /// The whole definition.
    Stage(String),
}

/// An extent, as text over the case's sizes and as its value when it was drawn.
#[derive(Clone)]
pub struct Size {
    pub text: String,
    pub value: i64,
}

impl Case {
    pub fn tensor(&self, name: &str) -> &Tensor {
        self.tensors.iter().find(|tensor| tensor.name == name).expect("outputs are tensors")
    }

    /// The tensors that the outputs need.
    pub fn live(&self) -> Vec<&Tensor> {
        let mut needed: Vec<&str> = self.outputs.iter().map(String::as_str).collect();
        for tensor in self.tensors.iter().rev() {
            if let (true, Origin::Stage(text)) = (needed.contains(&&*tensor.name), &tensor.origin) {
                needed.extend(text.split(|c: char| !c.is_alphanumeric()));
            }
        }
        self.tensors.iter().filter(|tensor| needed.contains(&&*tensor.name)).collect()
    }

    fn kernel(&self) -> String {
        let (mut arguments, mut body) = (Vec::new(), String::new());
        for Tensor { name, shape, range, origin } in self.live() {
            let shape: Vec<_> = shape.iter().map(|size| size.text.as_str()).collect();
            let argument = format!("{name}: {}[{}]", range.dtype, shape.join(", "));
            match origin {
                Origin::Input => arguments.push(argument),
                Origin::Constant => arguments.push(format!("const {argument}")),
                Origin::Stage(text) => body += &format!("  {text}\n"),
            }
        }
        let (arguments, outputs) = (arguments.join(", "), self.outputs.join(", "));
        let text = format!("kernel fuzz({arguments}) -> {outputs} {{\n{body}}}\n");
        let fill = |(n, part): (usize, &str)| match n % 2 {
            0 => part.to_owned(),
            _ if self.open.contains_key(&part.parse().unwrap()) => format!("N{part}"),
            _ => self.sizes[part.parse::<usize>().unwrap()].to_string(),
        };
        text.split('$').enumerate().map(fill).collect()
    }

    /// A `.rad` file.
    pub fn text(&self) -> String {
        let open =
            self.bindings().ranges.into_iter().map(|(name, range)| {
                format!("# {name} is {}, of {range:?}\n", self.size_of(&name))
            });
        format!("{}{}\n{}", open.collect::<String>(), self.kernel(), self.schedule)
    }

    pub fn size_of(&self, name: &str) -> i64 {
        self.sizes[name[1..].parse::<usize>().unwrap()]
    }

    fn bindings(&self) -> Bindings {
        let range = |(&n, &(from_one, more)): (&usize, &(bool, i64))| {
            (
                format!("N{n}"),
                if from_one { (self.seed % 2) as i64 } else { self.sizes[n] }
                    ..=self.sizes[n] + more,
            )
        };
        Bindings { ranges: self.open.iter().map(range).collect(), ..Bindings::default() }
    }

    /// The graph to compile.
    pub fn graph(&self) -> Result<Graph, String> {
        self.read(&self.kernel())
    }

    /// Only a program of fixed sizes can be for tensor cores.
    pub fn read(&self, kernel: &str) -> Result<Graph, String> {
        self.read_for(kernel, self.open.is_empty())
    }

    fn read_for(&self, kernel: &str, has_tensor_cores: bool) -> Result<Graph, String> {
        let source = Source::new("fuzz.rad", kernel);
        let mut bindings = self.bindings();
        if self.values == Values::Extremes {
            let open =
                raddle_lang::read_kernel(&source, &bindings).map_err(|own| own.to_string())?;
            for name in open.unbound_constants {
                let whole =
                    road::random_value(&open.graph[open.graph.find(&name).unwrap()], self.seed);
                let value =
                    self.values.of(whole, self.seed, 100 + name[1..].parse::<usize>().unwrap());
                bindings.inputs.insert(name, value);
            }
        }
        let kernel = road::read_for(&source, bindings, self.seed, has_tensor_cores);
        kernel.map(|kernel| kernel.graph).map_err(|error| error.to_string())
    }

    /// The graph to interpret.
    pub fn fixed_graph(&self) -> Result<Graph, String> {
        let fixed = Case { open: BTreeMap::new(), ..self.clone() };
        fixed.read_for(&fixed.kernel(), self.open.is_empty())
    }

    pub fn inputs(&self, graph: &Graph) -> Vec<Array> {
        let inputs = road::random_inputs(graph, self.seed).into_iter().enumerate();
        inputs.map(|(position, whole)| self.values.of(whole, self.seed, position)).collect()
    }
}
