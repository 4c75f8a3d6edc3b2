//! The mesh program as CSL, with its host script and its Makefile. Only the script has names from the program.

mod links;
mod scalars;
mod steps;

use crate::grid::sweeps::{Array, Role};
use raddle_ir::TensorId;

use crate::program::Mesh;
use links::Link;

/// A template, with each `$part$` filled in. `$$` is a dollar sign.
fn fill(template: &str, parts: &[(&str, String)]) -> String {
    let piece = |(position, text)| match text {
        _ if position % 2 == 0 => text,
        "" => "$",
        key => &parts.iter().find(|part| part.0 == key).expect("each part is given").1,
    };
    template.split('$').enumerate().map(piece).collect()
}

const MAX_CHANNELS: usize = 16;

fn lines<T>(items: impl IntoIterator<Item = T>, line: impl Fn(T) -> String) -> String {
    items.into_iter().map(|item| line(item) + "\n").collect()
}

fn name(array: &Array) -> String {
    match array.role {
        Role::Argument(position) => format!("arg{position}"),
        Role::Counter => format!("trips{}", array.id.position()),
        Role::Scratch => format!("field{}", array.id.position()),
        Role::Temp => "work".to_owned(),
    }
}

impl Mesh {
    /// Each file's name and text. Its first line is a comment that says `mark`.
    /// `stems` name the files of the inputs, and then of the outputs.
    pub fn files(&self, mark: &str, stems: &[String]) -> Vec<(&'static str, String)> {
        let mut files = self.csl_files();
        files.push(("run.py", self.host_script(stems)));
        files.push(("Makefile", fill(include_str!("rules.mk"), &self.compiler_settings())));
        let comment = |name: &str| if name.ends_with(".csl") { "//" } else { "#" };
        files
            .into_iter()
            .map(|(name, text)| (name, format!("{} {mark}.\n{text}", comment(name))))
            .collect()
    }

    pub fn csl_files(&self) -> Vec<(&'static str, String)> {
        let links = Vec::from_iter(self.directions().into_iter().map(|it| Link::new(self, it)));
        vec![
            ("layout.csl", self.layout(&links)),
            ("element.csl", self.element(&links)),
            ("link.csl", include_str!("link.csl").to_owned()),
            ("vectors.csl", include_str!("vectors.csl").to_owned()),
        ]
    }

    fn compiler_settings(&self) -> [(&'static str, String); 4] {
        let [width, height] = self.size();
        [
            ("arch", self.arch.name().to_owned()),
            ("whole", self.arch.either("757,996", "762,1172").to_owned()),
            ("fabric", format!("{},{}", width + 7, height + 2)),
            // Each of the host's channels serves rows of its own.
            ("channels", height.min(MAX_CHANNELS).to_string()),
        ]
    }

    pub(crate) fn name(&self, id: TensorId) -> String {
        name(&self.sweeps[id])
    }

    fn layout(&self, links: &[Link]) -> String {
        let [width, height] = self.size();
        let export = |(_, array, _)| {
            format!("  @export_name(\"{}\", [*]{}, true);", name(array), array.dtype)
        };
        let parts = [
            ("width", width.to_string()),
            ("height", height.to_string()),
            ("colors", lines(links, Link::colors)),
            ("routes", lines(links, Link::routes)),
            ("params", lines(links, Link::given_params)),
            ("exports", lines(self.arguments(), export)),
        ];
        fill(include_str!("layout.csl"), &parts)
    }

    fn element(&self, links: &[Link]) -> String {
        let declare = |array: &Array| {
            let (name, dtype, words) = (name(array), array.dtype, array.extent(2));
            let pointer = |suffix| format!("\nvar {name}{suffix}: [*]{dtype} = &{name}_data;");
            let own = format!("var {name}_data = @zeros([{words}]{dtype});{}", pointer(""));
            if array.role == Role::Scratch { own } else { own + &pointer("_ptr") }
        };
        let stored = self.sweeps.used().into_iter().map(|each| each.0);
        let stored = stored.filter(|array| !matches!(array.role, Role::Temp | Role::Counter));
        let export = |(_, array, _)| format!("  @export_symbol({0}_ptr, \"{0}\");", name(array));
        let steps::Text { counters, functions, steps } = steps::write(self, links);
        let [x_runs, y_runs] = self.axes().map(|axis| ["x", "y"][axis].to_owned());
        let parts = [
            ("colors", lines(links, Link::declared_params)),
            ("links", lines(links, Link::import)),
            ("arrays", lines(stored, declare) + &counters),
            ("work_words", self.memory.work_words.to_string()),
            ("functions", links.iter().map(Link::function).collect::<String>() + &functions),
            ("steps", steps),
            ("x_runs", x_runs),
            ("y_runs", y_runs),
            ("exports", lines(self.arguments(), export)),
        ];
        fill(include_str!("element.csl"), &parts)
    }

    fn host_script(&self, stems: &[String]) -> String {
        let graph = &self.sweeps.graph;
        let escape = |c: char| match c.is_ascii_alphanumeric() || c == '_' {
            true => c.to_string(),
            false => format!("\\U{:08x}", u32::from(c)),
        };
        let describe = |((id, array), stem): ((TensorId, &Option<TensorId>), &String)| {
            let (tensor, array) = (&graph[id], array.map(|own| &self.sweeps[own]));
            let copy = array.map(|array| {
                let at = self.holders(array);
                let columns = [0, 1, 2].map(|axis| array.extent(axis));
                let region = [at.x, at.y, at.width, at.height];
                format!(
                    ",\n     \"symbol\": \"{}\", \"columns\": {columns:?}, \"region\": {region:?}",
                    name(array)
                )
            });
            let (stem, dtype) = (String::from_iter(stem.chars().map(escape)), tensor.dtype);
            format!(
                "    {{\"name\": \"{stem}\", \"type\": \"{}{}\", \"shape\": {:?}{}}},",
                dtype.numpy_kind(),
                dtype.bytes(),
                tensor.shape(),
                copy.unwrap_or_default()
            )
        };
        let tensors =
            graph.inputs().iter().copied().chain(graph.outputs().iter().map(|own| own.tensor));
        let mut inputs = Vec::from_iter(tensors.zip(&self.sweeps.ports).zip(stems).map(describe));
        let mut outputs = inputs.split_off(graph.inputs().len());
        for ((line, output), stem) in
            outputs.iter_mut().zip(graph.outputs()).zip(&stems[inputs.len()..])
        {
            if let Some(position) = graph.inputs().iter().position(|&id| id == output.tensor) {
                *line = format!(
                    "    {{\"name\": \"{}\", \"input\": {position}}},",
                    String::from_iter(stem.chars().map(escape))
                );
            }
        }
        let [east, south] = self.axes();
        let parts = [
            ("inputs", inputs.join("\n")),
            ("outputs", outputs.join("\n")),
            ("axes", format!("({south}, {east}, 2)")),
        ];
        fill(include_str!("run.py.in"), &[&parts[..], &self.compiler_settings()].concat())
    }
}
