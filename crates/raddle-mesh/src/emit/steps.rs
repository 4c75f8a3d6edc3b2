//! The steps as one task, which a transfer or a jump back leaves and a later activation resumes.

use crate::grid::sweeps::Role;
use raddle_ir::Expr;

use super::links::Link;
use super::scalars::Scalars;
use super::{lines, name};
use crate::program::{Hop, Instruction, Kind, Launch, Mesh, Place, Step};

#[derive(Default)]
pub struct Text {
    pub counters: String,
    /// The arithmetic of each launch.
    pub functions: String,
    /// The body of `resume`.
    pub steps: String,
}

struct Writer<'a> {
    mesh: &'a Mesh,
    links: &'a [Link],
    text: Text,
    /// The number of the stretch of statements that is being written.
    place: usize,
    launches: usize,
}

pub fn write(mesh: &Mesh, links: &[Link]) -> Text {
    let mut writer = Writer { mesh, links, text: Text::default(), place: 0, launches: 0 };
    writer.text.steps += "  if (place == 0) {\n";
    mesh.steps.iter().for_each(|step| writer.step(step));
    writer.line("sys_mod.unblock_cmd_stream();");
    writer.text.steps += "  }\n";
    writer.text
}

pub fn plus(variable: &str, offset: i64) -> String {
    match offset {
        0 => variable.to_owned(),
        ..0 => format!("{variable} - {}", -offset),
        _ => format!("{variable} + {offset}"),
    }
}

/// The array that a place lies in, and the index at which the present chunk begins.
pub fn locate(mesh: &Mesh, launch: &Launch, place: Place) -> (String, String) {
    let start = match place {
        Place::Register(n) => launch.start + n as i64 * launch.chunk,
        Place::Window(n, z) => launch.window_start(n) + z - launch.windows[n].first(),
        Place::Column(id, z) => {
            let array = &mesh.sweeps[id];
            let base = if array.role == Role::Temp { mesh.memory.temps[&id] } else { 0 };
            let index = match array.has_axis[2] {
                true => plus("done", base + launch.region[2].0 + z - array.bounds[2].0),
                false => base.to_string(),
            };
            return (name(array), index);
        }
    };
    ("work".to_owned(), start.to_string())
}

impl Writer<'_> {
    fn line(&mut self, line: &str) {
        self.text.steps += &format!("    {line}\n");
    }

    /// Begins a stretch that can be resumed, and gives its number.
    fn mark(&mut self, waits: bool) -> usize {
        self.place += 1;
        self.line(&format!("place = {};", self.place));
        if waits {
            self.line("return;");
        }
        self.text.steps += &format!("  }}\n  if (place == {}) {{\n", self.place);
        self.place
    }

    fn jump_back(&mut self, test: &str, to: usize) {
        self.line(&format!("if ({test}) {{"));
        for line in [&format!("place = {to};"), "@activate(resume_id);", "return;"] {
            self.line(&format!("  {line}"));
        }
        self.line("}");
    }

    fn step(&mut self, step: &Step) {
        match step {
            Step::Launch(launch) => self.launch(launch),
            Step::Loop { counter, trips, body } => {
                let counter = self.mesh.name(*counter);
                self.text.counters += &format!("var {counter}: i32 = 0;\n");
                self.line(&format!("{counter} = 0;"));
                let top = self.mark(false);
                body.iter().for_each(|step| self.step(step));
                self.line(&format!("{counter} += 1;"));
                self.jump_back(&format!("{counter} < {trips}"), top);
                self.mark(false);
            }
            Step::Rotate(pairs) => {
                let names = pairs.iter().map(|pair| [pair.0, pair.1].map(|id| self.mesh.name(id)));
                let names: Vec<_> = names.collect();
                for [_, from] in &names {
                    self.line(&format!("const old_{from}: [*]f32 = {from};"));
                }
                names.iter().for_each(|[to, from]| self.line(&format!("{to} = old_{from};")));
                // The next rotation may declare the same names.
                self.mark(false);
            }
        }
    }

    fn launch(&mut self, launch: &Launch) {
        self.launches += 1;
        let (number, length) = (self.launches, launch.length());
        self.line("done = 0;");
        let top = (launch.chunk < length).then(|| self.mark(false));
        self.line(&format!("begin_chunk({length}, {});", launch.chunk));
        for round in &launch.rounds {
            round.iter().for_each(|hop| self.hop(launch, hop));
            self.mark(true);
        }
        let [x, y] = [0, 1].map(|axis| {
            let (first, end) = launch.region[axis];
            let (name, origin) = (["x", "y"][axis], self.mesh.origin[axis]);
            format!("{name} >= {} and {name} < {}", first - origin, end - origin)
        });
        self.line(&format!("if ({x} and {y}) {{"));
        self.line(&format!("  compute_{number}();"));
        self.line("}");
        if let Some(top) = top {
            self.line("done += count;");
            self.jump_back(&format!("done < {length}"), top);
        }
        let mut scalars = Scalars::new(self.mesh, launch);
        for each in &launch.instructions {
            instruction(self.mesh, launch, each, &mut scalars);
        }
        let body = lines(scalars.lines, |line| format!("  {line}"));
        self.text.functions += &format!("\nfn compute_{number}() void {{\n{body}}}\n");
    }

    fn hop(&mut self, launch: &Launch, hop: &Hop) {
        let goes = |link: &&Link| (link.axis, link.is_rising) == (hop.axis, hop.is_rising);
        let link = self.links.iter().find(goes).expect("each direction has a link").name();
        let ((from, at), window) = (locate(self.mesh, launch, hop.from), &launch.windows[hop.to]);
        let length = window.reach.map_or("1".into(), |(least, most)| plus("count", most - least));
        let (to, [x, y]) = (launch.window_start(hop.to), window.offset);
        self.line(&format!("pass_{link}({from}, {at}, {to}, {length}); // from [{x}, {y}]"));
    }
}

fn instruction(mesh: &Mesh, launch: &Launch, instruction: &Instruction, scalars: &mut Scalars) {
    let Instruction { kind, to, sources, number } = instruction;
    let places = [to].into_iter().chain(sources).map(|&place| locate(mesh, launch, place));
    match kind {
        Kind::Vector(function) => {
            let mut arguments: Vec<_> =
                places.map(|(array, at)| format!("{array}, {at}")).collect();
            arguments.extend(number.as_ref().map(|number| scalars.value(number)));
            scalars.lines.push(format!("vectors.{function}({});", arguments.join(", ")));
        }
        Kind::Map(leaves) => {
            let mut items = places.map(|(array, at)| format!("{array}[{at} + i]"));
            let target = items.next().expect("it has a destination");
            let value: &Expr = number.as_ref().expect("a map has a value");
            scalars.map(&target, value, leaves.iter().cloned().zip(items).collect());
        }
    }
}
