//! The colours, routes, queues and tasks of each direction that columns travel in.

use crate::program::Mesh;

const DIRECTIONS: [&str; 4] = ["east", "west", "south", "north"];
/// The output and the input queue of each. A queue's number is its microthread's, so the two
/// directions of a round use four numbers. Both wafers have these, and memcpy leaves them free.
const QUEUES: [(usize, usize); 4] = [(2, 4), (3, 5), (4, 2), (5, 3)];
/// The one before it resumes the program.
const FIRST_TASK: usize = 9;

pub struct Link {
    /// Of the stencil.
    pub axis: usize,
    pub is_rising: bool,
    /// Among [`DIRECTIONS`].
    number: usize,
    /// The last coordinate along its axis.
    last: usize,
}

impl Link {
    pub fn new(mesh: &Mesh, (axis, is_rising): (usize, bool)) -> Link {
        let number = 2 * usize::from(mesh.axes()[1] == axis) + usize::from(!is_rising);
        Link { axis, is_rising, number, last: mesh.extents[axis] - 1 }
    }

    pub fn name(&self) -> &'static str {
        DIRECTIONS[self.number]
    }

    /// The tests for having a neighbour to send to, and one to receive from.
    fn neighbours(&self, coordinate: &str) -> (String, String) {
        let (above, below) = (format!("{coordinate} < {}", self.last), format!("{coordinate} > 0"));
        if self.is_rising { (above, below) } else { (below, above) }
    }

    pub fn colors(&self) -> String {
        let (name, even, odd) = (self.name(), 2 * self.number, 2 * self.number + 1);
        format!(
            "const {name}_even: color = @get_color({even});\n\
             const {name}_odd: color = @get_color({odd});"
        )
    }

    pub fn routes(&self) -> String {
        let (name, at) = (self.name(), ["column", "row"][self.number / 2]);
        let [to, from] = [self.number, self.number ^ 1].map(|n| DIRECTIONS[n].to_uppercase());
        let (sends, receives) = self.neighbours(at);
        let half = |verb, [even, odd]: [&str; 2], test, rx: &str, tx: &str| {
            format!(
                "      const {verb}_{name} = if ({at} % 2 == 0) {name}_{even} else {name}_{odd};
      if ({test}) {{
        @set_color_config(column, row, {verb}_{name}, .{{ .routes = .{{ .rx = .{{ {rx} }}, .tx = .{{ {tx} }} }} }});
      }}"
            )
        };
        let send = half("send", ["even", "odd"], sends, "RAMP", &to);
        format!("{send}\n{}", half("receive", ["odd", "even"], receives, &from, "RAMP"))
    }

    pub fn given_params(&self) -> String {
        format!("        .send_{0} = send_{0}, .receive_{0} = receive_{0},", self.name())
    }

    pub fn declared_params(&self) -> String {
        format!("param send_{0}: color;\nparam receive_{0}: color;", self.name())
    }

    pub fn import(&self) -> String {
        let (name, (output, input)) = (self.name(), QUEUES[self.number]);
        let (sent, received) = (FIRST_TASK + 2 * self.number, FIRST_TASK + 2 * self.number + 1);
        format!(
            "const {name}_link = @import_module(\"link.csl\", .{{
  .send_color = send_{name}, .receive_color = receive_{name},
  .send_queue = @get_output_queue({output}), .receive_queue = @get_input_queue({input}),
  .sent_id = @get_local_task_id({sent}), .received_id = @get_local_task_id({received}),
  .on_done = transferred
}});"
        )
    }

    pub fn function(&self) -> String {
        let (name, (sends, receives)) = (self.name(), self.neighbours(["x", "y"][self.axis]));
        format!(
            "
fn pass_{name}(from: [*]f32, from_at: i16, to_at: i16, length: i16) void {{
  pending += 2;
  {name}_link.send({sends}, from, from_at, length);
  {name}_link.receive({receives}, work, to_at, length);
}}
"
        )
    }
}
