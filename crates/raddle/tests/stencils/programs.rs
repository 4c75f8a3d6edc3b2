//! Random stencil programs in three dimensions, each with a plain evaluation point by point.

use std::collections::HashMap;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

type Point = [i64; 3];
/// The first corner of a box, and the one past its end.
type Corners = (Point, Point);
const TEMP: &str = "!stencil.temp<?x?x?xf32>";

/// The most that a program may have of each.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Points along each axis of the box that is stored.
    pub size: Point,
    /// Of one access.
    pub reach: i64,
    pub steps: i64,
}

/// A value in the body of an apply. Its inputs are the fields, then the earlier applies' results.
enum Term {
    Access(usize, Point),
    Index(usize, i64),
    Constant(f32),
    Scalar,
    Time,
    Binary(&'static str, Box<Term>, Box<Term>),
    /// The second if the first is negative, and else the third.
    Choice(bool, Box<[Term; 3]>),
}

struct Apply {
    results: Vec<Term>,
    /// Whether it loads the fields anew, and so sees the stores before it.
    reloads: bool,
    /// Which input goes to which field, in which box.
    stores: Vec<(usize, usize, Corners)>,
}

pub struct Case {
    applies: Vec<Apply>,
    fields: Vec<Corners>,
    /// How many of the first fields rotate.
    rotating: usize,
    pub steps: i64,
}

fn along(value: impl FnMut(usize) -> i64) -> Point {
    std::array::from_fn(value)
}

struct Terms<'a> {
    random: &'a mut ChaCha8Rng,
    inputs: usize,
    reach: i64,
    /// Whether there are only sums of accesses with weights, as in most real stencils.
    is_linear: bool,
}

impl Terms<'_> {
    fn access(&mut self) -> Term {
        let (reach, only) = (self.reach, self.random.random_range(0..6));
        let offset = along(|n| match only > 2 || only == n {
            true => self.random.random_range(-reach..=reach),
            false => 0,
        });
        Term::Access(self.random.random_range(0..self.inputs), offset)
    }

    fn draw(&mut self, depth: u32) -> Term {
        let kinds = match (depth, self.is_linear) {
            (0, true) => 0..5,
            (0, false) => 0..10,
            (_, true) => 10..19,
            (_, false) => 4..24,
        };
        let (kind, pick) = (self.random.random_range(kinds), self.random.random_range(0..4));
        let mut inner = || self.draw(depth - 1);
        let binary = |name, a: Term, b: Term| Term::Binary(name, a.into(), b.into());
        match kind {
            0..6 => self.access(),
            6 => Term::Index(pick % 3, self.random.random_range(-1..=1)),
            7 => Term::Constant(self.random.random_range(-4..=4) as f32),
            8 => Term::Scalar,
            9 => Term::Time,
            10..14 => binary("addf", inner(), inner()),
            14..16 => binary("subf", inner(), inner()),
            16 | 17 => binary("mulf", Term::Constant([0.5, -1.0, 0.25, -0.5][pick]), inner()),
            18 => binary("divf", inner(), Term::Constant(2.0)),
            19 => binary(["maximumf", "minimumf"][pick % 2], inner(), inner()),
            20 => {
                let sign = [inner(), Term::Constant(-1.0), Term::Constant(0.5)];
                binary("mulf", inner(), Term::Choice(false, sign.into()))
            }
            21 => binary("mulf", inner(), Term::Scalar),
            _ => Term::Choice(pick < 2, [inner(), inner(), inner()].into()),
        }
    }
}

impl Term {
    /// Adds its lines, and gives the name of its value.
    fn write(&self, lines: &mut Vec<String>) -> String {
        let define = |lines: &mut Vec<String>, text: String| {
            lines.push(format!("%v{} = {text}", lines.len()));
            format!("%v{}", lines.len() - 1)
        };
        let as_float = |lines: &mut Vec<String>, index: &str| {
            let whole = define(lines, format!("arith.index_cast {index} : index to i64"));
            format!("arith.sitofp {whole} : i64 to f32")
        };
        let text = match self {
            Term::Access(input, offset) => format!("stencil.access %u{input}{offset:?} : {TEMP}"),
            Term::Index(axis, by) => {
                let index = define(lines, format!("stencil.index {axis} <{:?}>", [by; 3]));
                as_float(lines, &index)
            }
            Term::Constant(value) => format!("arith.constant {value:?} : f32"),
            Term::Scalar => return "%k".to_owned(),
            Term::Time => as_float(lines, "%now"),
            Term::Binary(name, a, b) => {
                format!("arith.{name} {}, {} : f32", a.write(lines), b.write(lines))
            }
            Term::Choice(is_branch, parts) => {
                let (value, zero) = (parts[0].write(lines), Term::Constant(0.0).write(lines));
                let test = define(lines, format!("arith.cmpf olt, {value}, {zero} : f32"));
                if *is_branch {
                    let name = define(lines, format!("scf.if {test} -> (f32) {{"));
                    for (part, end) in parts[1..].iter().zip(["} else {", "}"]) {
                        let value = part.write(lines);
                        lines.push(format!("scf.yield {value} : f32\n{end}"));
                    }
                    return name;
                }
                let (then, otherwise) = (parts[1].write(lines), parts[2].write(lines));
                format!("arith.select {test}, {then}, {otherwise} : f32")
            }
        };
        define(lines, text)
    }
}

fn points((first, end): Corners) -> Vec<Point> {
    let rows = (first[0]..end[0]).flat_map(|x| (first[1]..end[1]).map(move |y| (x, y)));
    rows.flat_map(|(x, y)| (first[2]..end[2]).map(move |z| [x, y, z])).collect()
}

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(item)).join(", ")
}

impl Case {
    pub fn draw(seed: u64, limits: Limits) -> Case {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let rotating = [1, 2, 2, 3][random.random_range(0..4)];
        let fields = rotating + random.random_range(0..=1);
        let first = along(|_| random.random_range(-2..=3));
        let end = along(|n| first[n] + random.random_range(1..=limits.size[n]));
        let (count, is_linear) = (random.random_range(1..=3), random.random());
        let (mut applies, mut inputs, mut halo) = (Vec::new(), fields, 0);
        for position in 1..=count {
            let reach = random.random_range(1..=(limits.reach / count).max(1));
            let results = random.random_range(1..=2);
            let mut terms = Terms { random, inputs, reach, is_linear };
            let results = Vec::from_iter((0..results).map(|_| terms.draw(3)));
            (inputs, halo) = (inputs + results.len(), halo + reach);
            let mut stores = Vec::new();
            if position == count {
                let to = if random.random_bool(0.8) { rotating - 1 } else { 0 };
                stores.push((inputs - 1, to, (first, end)));
            }
            if random.random_bool(0.4) {
                let start = along(|n| (first[n] + random.random_range(0..=1)).min(end[n] - 1));
                let (from, to) = (random.random_range(0..inputs), random.random_range(0..fields));
                stores.push((from, to, (start, end)));
            }
            applies.push(Apply { results, reloads: position == 1 || random.random(), stores });
        }
        let mut corners = || {
            let low = along(|n| first[n] - halo - random.random_range(0..=1));
            (low, along(|n| end[n] + halo + random.random_range(0..=2)))
        };
        let mut all = vec![corners(); rotating];
        all.resize(fields, corners());
        Case { applies, fields: all, rotating, steps: random.random_range(0..=limits.steps) }
    }

    /// The shape and the values of each argument: the fields, then one scalar.
    pub fn inputs(&self) -> Vec<(Vec<usize>, Vec<f32>)> {
        let field = |(position, &(first, end)): (usize, &Corners)| {
            let shape = Vec::from_iter((0..3).map(|n| (end[n] - first[n]) as usize));
            let value = |n: usize| ((n * n + 3 * n + 5 * position) % 1009 % 17) as f32 - 8.0;
            let values = (0..shape.iter().product()).map(value).collect();
            (shape, values)
        };
        self.fields.iter().enumerate().map(field).chain([(Vec::new(), vec![-0.5])]).collect()
    }

    pub fn text(&self) -> String {
        let field = |position: usize| {
            let (first, end) = self.fields[position];
            let axes = [0, 1, 2].map(|n| format!("[{},{}]x", first[n], end[n]));
            format!("!stencil.field<{}f32>", axes.concat())
        };
        let (fields, rotating) = (self.fields.len(), self.rotating);
        let name = |n: usize| if n < rotating { format!("%f{n}") } else { format!("%a{n}") };
        let mut text = format!(
            "func.func @f({}, %s: f32) {{\n%zero = arith.constant 0 : index\n\
             %one = arith.constant 1 : index\n%steps = arith.constant {} : index\n\
             {} = scf.for %time = %zero to %steps step %one iter_args({}) -> ({}) {{\n",
            list(fields, |n| format!("%a{n}: {}", field(n))),
            self.steps,
            list(rotating, |n| format!("%last{n}")),
            list(rotating, |n| format!("%f{n} = %a{n}")),
            list(rotating, field)
        );
        let mut temps = vec![String::new(); fields];
        for (position, apply) in self.applies.iter().enumerate() {
            for n in (0..fields).filter(|_| apply.reloads) {
                temps[n] = format!("%old{position}_{n}");
                text +=
                    &format!("{} = stencil.load {} : {} -> {TEMP}\n", temps[n], name(n), field(n));
            }
            let (mut lines, count, inputs) = (Vec::new(), apply.results.len(), temps.len());
            let values: Vec<_> = apply.results.iter().map(|term| term.write(&mut lines)).collect();
            let body = lines.join("\n");
            let used = (0..inputs).filter(|n| body.contains(&format!("%u{n}[")));
            text += &format!(
                "{} = stencil.apply({}{}%k = %s : f32) -> ({}) {{\n{body}\nstencil.return {} : {}\n}}\n",
                list(count, |n| format!("%t{}", inputs + n)),
                used.map(|n| format!("%u{n} = {} : {TEMP}, ", temps[n])).collect::<String>(),
                if body.contains("%now") { "%now = %time : index, " } else { "" },
                list(count, |_| TEMP.into()),
                values.join(", "),
                list(count, |_| "f32".into())
            );
            temps.extend((0..count).map(|n| format!("%t{}", inputs + n)));
            for &(from, to, (first, end)) in &apply.stores {
                let (temp, name, field) = (&temps[from], name(to), field(to));
                text += &format!(
                    "stencil.store {temp} to {name}(<{first:?}, {end:?}>) : {TEMP} to {field}\n"
                );
            }
        }
        let next = list(rotating, |n| name((n + rotating - 1) % rotating));
        text + &format!("scf.yield {next} : {}\n}}\nfunc.return\n}}\n", list(rotating, field))
    }

    /// The fields after the run, unless some operation rounds. If none does, fusing or widening
    /// the arithmetic changes nothing, and every back end must give exactly these.
    pub fn expected(&self) -> Option<Vec<Vec<f32>>> {
        let inputs = self.inputs();
        let start = |(&corners, (_, values)): (&Corners, &(_, Vec<f32>))| {
            points(corners).into_iter().zip(values.iter().copied()).collect()
        };
        let mut fields: Vec<Values> = self.fields.iter().zip(&inputs).map(start).collect();
        for time in 0..self.steps {
            let (scalar, mut visible) = (inputs[fields.len()].1[0], vec![0; fields.len()]);
            let mut step = Step { temps: Vec::new(), scalar, time };
            for apply in &self.applies {
                for (n, field) in fields.iter().enumerate().filter(|_| apply.reloads) {
                    visible[n] = step.temps.len();
                    step.temps.push((field.clone(), None));
                }
                let operands = visible.clone();
                for term in &apply.results {
                    visible.push(step.temps.len());
                    step.temps.push((Values::new(), Some((term, operands.clone()))));
                }
                for &(from, to, corners) in &apply.stores {
                    for point in points(corners) {
                        fields[to].insert(point, step.read(visible[from], point)?);
                    }
                }
            }
            fields[..self.rotating].rotate_right(1);
        }
        fields[..self.rotating].rotate_left(self.steps as usize % self.rotating);
        let listed = |(&corners, field): (&Corners, &Values)| {
            points(corners).iter().map(|point| field[point]).collect()
        };
        Some(self.fields.iter().zip(&fields).map(listed).collect())
    }
}

type Values = HashMap<Point, f32>;
/// The term that gives a temp's values, and the temp that each of its inputs is.
type Definition<'a> = (&'a Term, Vec<usize>);

/// One time step, whose temps are computed where they are first read.
struct Step<'a> {
    temps: Vec<(Values, Option<Definition<'a>>)>,
    scalar: f32,
    time: i64,
}

impl Step<'_> {
    fn read(&mut self, temp: usize, point: Point) -> Option<f32> {
        if let Some(&known) = self.temps[temp].0.get(&point) {
            return Some(known);
        }
        let (term, operands) = self.temps[temp].1.clone().expect("the halo is wide enough");
        let value = self.value(term, &operands, point)?;
        self.temps[temp].0.insert(point, value);
        Some(value)
    }

    fn value(&mut self, term: &Term, operands: &[usize], point: Point) -> Option<f32> {
        let mut of = |term| self.value(term, operands, point).map(f64::from);
        let exact = match term {
            Term::Access(input, offset) => {
                return self.read(operands[*input], along(|n| point[n] + offset[n]));
            }
            Term::Index(axis, by) => (point[*axis] + by) as f64,
            Term::Constant(value) => f64::from(*value),
            Term::Scalar => f64::from(self.scalar),
            Term::Time => self.time as f64,
            Term::Binary("addf", a, b) => of(a)? + of(b)?,
            Term::Binary("subf", a, b) => of(a)? - of(b)?,
            Term::Binary("mulf", a, b) => of(a)? * of(b)?,
            Term::Binary("divf", a, b) => of(a)? / of(b)?,
            Term::Binary("maximumf", a, b) => of(a)?.max(of(b)?),
            Term::Binary(_, a, b) => of(a)?.min(of(b)?),
            Term::Choice(_, parts) => {
                let side = if of(&parts[0])? < 0.0 { 1 } else { 2 };
                of(&parts[side])?
            }
        };
        Some(exact as f32).filter(|&rounded| f64::from(rounded) == exact)
    }
}
