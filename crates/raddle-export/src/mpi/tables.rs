//! The parts of `program.h`, whose types say what each number means.

use raddle_ir::TensorId;
use raddle_module::{Call, Module};
use raddle_stencil::sweeps::{Array, Role, Statement, Sweep, Sweeps};
use rustc_hash::FxHashMap;

use super::kernels::{Kernel, Kernels};
use super::storage::Storage;
use crate::text::{Parts, list};

type Ranges = [(i64, i64); 2];

fn braces<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    format!("{{{}}}", list(items))
}

fn ranges(ranges: Ranges) -> String {
    braces([braces(ranges.map(|(first, end)| braces([first, end])))])
}

fn hull(all: impl IntoIterator<Item = Ranges>) -> Option<Ranges> {
    all.into_iter().reduce(|a, b| [0, 1].map(|n| (a[n].0.min(b[n].0), a[n].1.max(b[n].1))))
}

fn in_x_and_y(sweep: &Sweep) -> Ranges {
    [sweep.region[0], sweep.region[1]]
}

struct Tables<'a> {
    storage: Storage<'a>,
    /// For each array that is used, whether it is written.
    uses: FxHashMap<TensorId, bool>,
    module: &'a Module,
    /// The buffer of each of the graph's inputs.
    buffers: FxHashMap<TensorId, usize>,
}

pub fn parts(sweeps: &Sweeps, kernels: &Kernels, module: &Module) -> Parts {
    let inputs = kernels.graph.inputs().iter().copied();
    let tables = Tables {
        storage: Storage::plan(sweeps),
        uses: sweeps.used().into_iter().map(|(array, written)| (array.id, written)).collect(),
        module,
        buffers: inputs.zip(module.inputs.iter().copied()).collect(),
    };
    let all = Vec::from_iter(sweeps.all().into_iter().map(|each| each.0));
    let reaches = kernels.sweeps.iter().flat_map(|it| &it.windows).map(|window| window.reach);
    let describe = |(sweep, kernel): (&&Sweep, _)| tables.sweep(sweep, kernel);
    let mut steps = String::new();
    tables.steps(&sweeps.body, "  ", &mut 0, &mut steps);
    let windows = kernels.sweeps.iter().map(|it| it.windows.len()).max().unwrap_or(0);
    let computed = hull(all.iter().map(|sweep| in_x_and_y(sweep))).unwrap_or(sweeps.hull());
    vec![
        ("used", ranges(sweeps.hull())),
        ("computed", ranges(computed)),
        ("halo", ranges(hull(reaches.chain([[(0, 0); 2]])).expect("there is one"))),
        ("most_planes", kernels.graph.sizes[0].most.to_string()),
        ("most_buffers", (windows + 1).to_string()),
        ("scratch_bytes", module.scratch_bytes(&module.sizes.typical()).to_string()),
        ("array_count", tables.storage.owners.len().to_string()),
        ("arrays", tables.storage.owners.iter().map(|array| tables.array(array)).collect()),
        ("sweep_count", all.len().to_string()),
        ("sweeps", all.iter().zip(&kernels.sweeps).map(describe).collect()),
        ("steps", steps),
    ]
}

impl Tables<'_> {
    fn array(&self, array: &Array) -> String {
        let name = match array.role {
            Role::Argument(position) => format!("\"arg{position}\""),
            _ => "NULL".to_owned(),
        };
        let shape = (0..3).filter(|&axis| array.has_axis[axis]).map(|axis| array.extent(axis));
        format!(
            "  {{.whole = {{{name}, '{}', {}, {}, {}, NULL}}, .bounds = {}, .has_axis = {}, \
             .column = {}, .is_used = {}}},\n",
            array.dtype.numpy_kind(),
            array.dtype.bytes(),
            shape.clone().count(),
            braces(shape.chain([0])),
            ranges([array.bounds[0], array.bounds[1]]),
            braces([0, 1].map(|axis| u8::from(array.has_axis[axis]))),
            array.extent(2),
            u8::from(self.uses.contains_key(&array.id))
        )
    }

    fn sweep(&self, sweep: &Sweep, kernel: &Kernel) -> String {
        let windows = kernel.windows.iter().map(|window| {
            let is_exchanged = self.uses[&window.array] && window.reach != [(0, 0); 2];
            let slot = self.storage.slots[&window.array];
            format!("{{{slot}, {}, {}}}", ranges(window.reach), u8::from(is_exchanged))
        });
        let inputs = kernel.windows.iter().map(|window| window.input).chain([kernel.corner]);
        let buffers = Vec::from_iter(inputs.map(|input| self.buffers[&input]));
        let position = |buffer: &usize| buffers.iter().position(|each| each == buffer);
        let own = |buffer| position(buffer).expect("a sweep's kernel takes only its windows");
        let is_own = |call: &&Call| call.writes.iter().any(|buffer| position(buffer).is_some());
        let calls = Vec::from_iter(self.module.calls.iter().filter(is_own).map(|call| {
            let arguments = braces(call.arguments.iter().map(own));
            format!("{{{}, {}, {arguments}}}", call.source, call.arguments.len())
        }));
        format!(
            "  {{{}, {},\n   {}, (const window[]){},\n   {}, (const kernel_call[]){}}},\n",
            ranges(in_x_and_y(sweep)),
            kernel.more_rows,
            kernel.windows.len(),
            braces(windows),
            calls.len(),
            braces(&calls)
        )
    }

    /// `count` is that of the sweeps so far.
    fn steps(&self, body: &[Statement], indent: &str, count: &mut usize, text: &mut String) {
        let slot = |id: &TensorId| self.storage.slots[id];
        for statement in body {
            match statement {
                Statement::Sweep(_) => {
                    *text += &format!("{indent}run_sweep({count});\n");
                    *count += 1;
                }
                Statement::Loop { counter, trips, body } => {
                    *text += &format!("{indent}REPEAT({}, {trips}) {{\n", slot(counter));
                    self.steps(body, &format!("{indent}  "), count, text);
                    *text += &format!("{indent}}}\n");
                }
                Statement::Rotate(pairs) => {
                    let old = pairs.iter().map(|pair| format!("arrays[{}].data", slot(&pair.1)));
                    *text += &format!("{indent}{{\n{indent}  char *old[] = {};\n", braces(old));
                    for (n, (to, _)) in pairs.iter().enumerate() {
                        *text += &format!("{indent}  arrays[{}].data = old[{n}];\n", slot(to));
                    }
                    *text += &format!("{indent}}}\n");
                }
            }
        }
    }
}
