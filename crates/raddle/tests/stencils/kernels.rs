//! Random kernels with a time loop, as users write them: borders of all kinds, sources and receivers.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const AXES: [&str; 3] = ["x", "y", "z"];

struct Drawer {
    random: ChaCha8Rng,
    shape: Vec<i64>,
}

impl Drawer {
    fn at(&self, field: &str, subscript: impl Fn(usize) -> String) -> String {
        format!("{field}[{}]", Vec::from_iter((0..self.shape.len()).map(subscript)).join(", "))
    }

    fn here(&self, field: &str) -> String {
        self.at(field, |axis| AXES[axis].to_owned())
    }

    /// A weighted sum of neighbours. At the border they wrap, are clamped, or give way to `kept`.
    fn stencil(&mut self, fields: &[&str], kept: &str) -> String {
        let (border, rank) = (self.random.random_range(0..4), self.shape.len());
        let mut terms = vec![format!("0.1 * {} * {}", self.here("c"), self.here(fields[0]))];
        for _ in 0..self.random.random_range(2..5) {
            let offsets =
                [0; 3].map(|_| *[0, 0, 0, 1, -1, 2, -2].choose(&mut self.random).unwrap());
            let field = fields.choose(&mut self.random).unwrap();
            let read = self.at(field, |axis| {
                let (own, size) = (format!("{} + {}", AXES[axis], offsets[axis]), self.shape[axis]);
                match border {
                    0 => format!("({own}) % {size}"),
                    1 => format!("min(max({own}, 0), {size} - 1)"),
                    _ => own,
                }
            });
            terms.push(format!("0.2 * {read}"));
        }
        let inside =
            |axis: usize| format!("{0} >= 2 and {0} < {1}", AXES[axis], self.shape[axis] - 2);
        let (value, inside) =
            (terms.join(" + "), Vec::from_iter((0..rank).map(inside)).join(" and "));
        if border < 2 { value } else { format!("if {inside} then {value} else {kept}") }
    }
}

/// Its text, and whether it has sparse points.
pub fn draw(seed: u64) -> (String, bool) {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let (rank, is_sparse) = (random.random_range(1..=3), random.random_bool(0.5));
    let shape = Vec::from_iter((0..rank).map(|_| random.random_range(5..[60, 30, 15][rank - 1])));
    let (steps, mut own) = (random.random_range(1..8), Drawer { random, shape: shape.clone() });
    let (mut body, mut results) = (Vec::new(), "u, old, v");
    let kept =
        [own.here("old"), own.here("u"), "0.5".to_owned()].choose(&mut own.random).unwrap().clone();
    let mut value = own.stencil(&["u", "v", "u"], &kept);
    for part in ["first", "second"].into_iter().take(own.random.random_range(0..3)) {
        let (axis, same) = (own.random.random_range(0..rank), own.here(part));
        let beside = own.at(part, |n| if n == axis { "2".to_owned() } else { AXES[n].to_owned() });
        let border = [beside, "f32(t)".to_owned()].choose(&mut own.random).unwrap().clone();
        body.push(format!("{same} = {value}"));
        value = format!("if {} < 2 then {border} else {same}", AXES[axis]);
    }
    let (mut before, mut steps_text) = (String::new(), String::new());
    if is_sparse {
        for (axis, size) in shape.iter().enumerate() {
            before += &format!("at{axis}[s] = (i64(p[s]) * {} + 99) % {size}\n", 3 + axis);
        }
        // Some sources lie outside the grid.
        let hit =
            |axis: usize| format!("{} == at{axis}[s] + {}", AXES[axis], (seed as usize + axis) % 3);
        let hits = Vec::from_iter((0..rank).map(hit)).join(" and ");
        let axes = own.at("kick", |axis| format!("{} < {}", AXES[axis], shape[axis]));
        body.push(format!("{axes} = sum(s where {hits}) pulse[t, s]"));
        body.push(format!("{} = {value}", own.here("dense")));
        value = format!("{} + {}", own.here("dense"), own.here("kick"));
        let listed = ["trace.precompute()\n", "kick.precompute()\n"].into_iter();
        steps_text.extend(listed.filter(|_| rank > 1 && own.random.random_bool(0.5)));
        body.push(format!("trace[t, r] = {}", own.at("v", |axis| format!("at{axis}[r]"))));
        results = "u, old, v, trace";
    }
    let sized = own.at("new", |axis| format!("{} < {}", AXES[axis], shape[axis]));
    body.push(format!("{sized} = {value}"));
    let other = own.stencil(&["new", "u"], &own.here("v"));
    body.push(format!("next {} = {other}\nnext u = new\nnext old = u", own.here("v")));
    let tiles = [1, 2, 3].map(|_| own.random.random_range(1..9).to_string())[..rank].join(", ");
    if own.random.random_bool(0.5) {
        steps_text += &format!("new.time_tile({}, 2, {tiles})\n", own.random.random_range(2..5));
    }
    let text = format!(
        "kernel k(a: f32{shape:?}, c: f32{shape:?}, p: i32[9], pulse: f32[8, 9]) -> {results} {{\n{before}\
         loop t < {steps} with u = a, old = c, v = a {{\n{}\n}}\n}}\nschedule {{ {steps_text} }}",
        body.join("\n"),
    );
    (text, is_sparse)
}
