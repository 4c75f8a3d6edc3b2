//! Random programs in three dimensions, against a plain evaluation point by point.

use std::collections::HashMap;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{input, read, results};

type Point = [i64; 3];
const TEMP: &str = "!stencil.temp<?x?x?xf64>";

/// A value in the body of an apply. Its inputs are the two loads, then the earlier applies' results.
enum Term {
    Access(usize, Point),
    Index(usize, i64),
    Constant(f64),
    Scalar,
    Binary(&'static str, Box<Term>, Box<Term>),
    /// The second if the first is negative, and else the third.
    Choice(bool, Box<[Term; 3]>),
}

struct Case {
    /// Each apply's results.
    applies: Vec<Vec<Term>>,
    /// Which of the inputs goes to which field, and from which corner to which.
    stores: Vec<(usize, usize, Point, Point)>,
    corners: (Point, Point),
    steps: i64,
}

fn term(random: &mut ChaCha8Rng, inputs: usize, depth: u32) -> Term {
    let inner = |random: &mut ChaCha8Rng| term(random, inputs, depth - 1);
    match random.random_range(if depth == 0 { 0..9 } else { 4..20 }) {
        0..6 => Term::Access(
            random.random_range(0..inputs),
            [(); 3].map(|()| random.random_range(-1..=1)),
        ),
        6 => Term::Index(random.random_range(0..3), random.random_range(-1..=1)),
        7 => Term::Constant(random.random_range(-4..=4).into()),
        8 => Term::Scalar,
        9..18 => Term::Binary(
            ["addf", "subf", "addf", "maximumf"][random.random_range(0..4)],
            inner(random).into(),
            inner(random).into(),
        ),
        _ => Term::Choice(random.random(), [(); 3].map(|()| inner(random)).into()),
    }
}

fn draw(seed: u64) -> Case {
    let random = &mut ChaCha8Rng::seed_from_u64(seed);
    let (mut applies, mut inputs) = (Vec::new(), 2);
    for _ in 0..random.random_range(1..=3) {
        let count = random.random_range(1..=2);
        applies.push(Vec::from_iter((0..count).map(|_| term(random, inputs, 3))));
        inputs += count;
    }
    let (reach, mut point) = (applies.len() as i64, |least: i64, most: i64| {
        [(); 3].map(|()| random.random_range(least..=most))
    });
    let (first, size, low, high) =
        (point(-2, 3), point(2, 4), point(reach, reach + 1), point(reach, reach + 2));
    let along = |value: &dyn Fn(usize) -> i64| [0, 1, 2].map(value);
    let end = along(&|n| first[n] + size[n]);
    let (shrunk, choice) = (point(0, 1), point(0, 99));
    let mut stores = vec![(inputs - 1, 1, first, end)];
    stores.extend((choice[0] < 60).then(|| {
        (choice[1] as usize % inputs, choice[2] as usize % 2, along(&|n| first[n] + shrunk[n]), end)
    }));
    let corners = (along(&|n| first[n] - low[n]), along(&|n| end[n] + high[n]));
    Case { applies, stores, corners, steps: random.random_range(0..=3) }
}

impl Term {
    /// Adds its lines, and gives the name of its value.
    fn write(&self, lines: &mut Vec<String>) -> String {
        let define = |lines: &mut Vec<String>, text: String| {
            lines.push(format!("%v{} = {text}", lines.len()));
            format!("%v{}", lines.len() - 1)
        };
        let text = match self {
            Term::Access(input, offset) => format!("stencil.access %u{input}{offset:?} : {TEMP}"),
            Term::Index(axis, by) => {
                let index = define(lines, format!("stencil.index {axis} <{:?}>", [by; 3]));
                let whole = define(lines, format!("arith.index_cast {index} : index to i64"));
                format!("arith.sitofp {whole} : i64 to f64")
            }
            Term::Constant(value) => format!("arith.constant {value:?} : f64"),
            Term::Scalar => return "%k".to_owned(),
            Term::Binary(name, a, b) => {
                format!("arith.{name} {}, {} : f64", a.write(lines), b.write(lines))
            }
            Term::Choice(is_branch, parts) => {
                let (value, zero) = (parts[0].write(lines), Term::Constant(0.0).write(lines));
                let test = define(lines, format!("arith.cmpf olt, {value}, {zero} : f64"));
                if *is_branch {
                    let name = define(lines, format!("scf.if {test} -> (f64) {{"));
                    for (part, end) in parts[1..].iter().zip(["} else {", "}"]) {
                        let value = part.write(lines);
                        lines.push(format!("scf.yield {value} : f64\n{end}"));
                    }
                    return name;
                }
                format!(
                    "arith.select {test}, {}, {} : f64",
                    parts[1].write(lines),
                    parts[2].write(lines)
                )
            }
        };
        define(lines, text)
    }

    fn at(&self, point: Point, read: &mut dyn FnMut(usize, Point) -> f64) -> f64 {
        match self {
            Term::Access(input, offset) => read(*input, [0, 1, 2].map(|n| point[n] + offset[n])),
            Term::Index(axis, by) => (point[*axis] + by) as f64,
            Term::Constant(value) => *value,
            Term::Scalar => input(2, 0),
            Term::Binary("addf", a, b) => a.at(point, read) + b.at(point, read),
            Term::Binary("subf", a, b) => a.at(point, read) - b.at(point, read),
            Term::Binary(_, a, b) => a.at(point, read).max(b.at(point, read)),
            Term::Choice(_, parts) => {
                parts[if parts[0].at(point, read) < 0.0 { 1 } else { 2 }].at(point, read)
            }
        }
    }
}

fn points((first, end): (Point, Point)) -> Vec<Point> {
    let rows = (first[0]..end[0]).flat_map(|x| (first[1]..end[1]).map(move |y| (x, y)));
    rows.flat_map(|(x, y)| (first[2]..end[2]).map(move |z| [x, y, z])).collect()
}

impl Case {
    fn text(&self) -> String {
        let axes = [0, 1, 2].map(|n| format!("[{},{}]x", self.corners.0[n], self.corners.1[n]));
        let field = format!("!stencil.field<{}f64>", axes.concat());
        let mut text = format!(
            "func.func @f(%a: {field}, %b: {field}, %s: f64) {{
            %zero = arith.constant 0 : index\n%one = arith.constant 1 : index\n%steps = arith.constant {} : index
            %last:2 = scf.for %time = %zero to %steps step %one iter_args(%f0 = %a, %f1 = %b) -> ({field}, {field}) {{
            %t0 = stencil.load %f0 : {field} -> {TEMP}\n%t1 = stencil.load %f1 : {field} -> {TEMP}\n",
            self.steps
        );
        let mut inputs = 2;
        for terms in &self.applies {
            let list = |count, item: &dyn Fn(usize) -> String| {
                Vec::from_iter((0..count).map(item)).join(", ")
            };
            let mut lines = Vec::new();
            let values: Vec<_> = terms.iter().map(|term| term.write(&mut lines)).collect();
            let used =
                (0..inputs).filter(|n| lines.iter().any(|line| line.contains(&format!("%u{n}["))));
            text += &format!(
                "{} = stencil.apply({}%k = %s : f64) -> ({}) {{\n{}\nstencil.return {} : {}\n}}\n",
                list(terms.len(), &|n| format!("%t{}", inputs + n)),
                used.map(|n| format!("%u{n} = %t{n} : {TEMP}, ")).collect::<String>(),
                list(terms.len(), &|_| TEMP.into()),
                lines.join("\n"),
                values.join(", "),
                list(terms.len(), &|_| "f64".into())
            );
            inputs += terms.len();
        }
        for (temp, to, first, end) in &self.stores {
            text += &format!(
                "stencil.store %t{temp} to %f{to}(<{first:?}, {end:?}>) : {TEMP} to {field}\n"
            );
        }
        text + &format!("scf.yield %f1, %f0 : {field}, {field}\n}}\nfunc.return\n}}")
    }

    fn value(&self, loaded: &[HashMap<Point, f64>], input: usize, point: Point) -> f64 {
        match input.checked_sub(2) {
            None => loaded[input][&point],
            Some(n) => self
                .applies
                .iter()
                .flatten()
                .nth(n)
                .unwrap()
                .at(point, &mut |input, at| self.value(loaded, input, at)),
        }
    }

    fn expected(&self) -> Vec<Vec<f64>> {
        let all = points(self.corners);
        let start = |position| {
            all.iter().enumerate().map(|(n, &point)| (point, input(position, n))).collect()
        };
        let mut fields: [HashMap<_, _>; 2] = [0, 1].map(start);
        for _ in 0..self.steps {
            let loaded = fields.clone();
            for &(input, to, first, end) in &self.stores {
                fields[to].extend(
                    points((first, end)).into_iter().map(|at| (at, self.value(&loaded, input, at))),
                );
            }
            fields.reverse();
        }
        fields.rotate_left(self.steps as usize % 2);
        fields.iter().map(|field| all.iter().map(|point| field[point]).collect()).collect()
    }
}

#[test]
fn random_programs_and_their_tensorized_forms_are_right() {
    let count = std::env::var("RADDLE_FUZZ_CASES").map_or(300, |text| text.parse().unwrap());
    for case in (0..count).map(draw) {
        let (program, expected) = (read(&case.text()), case.expected());
        assert!(results(&program) == expected, "{program}");
        let tensorized = program.tensorized().unwrap_or_else(|error| panic!("{error}\n{program}"));
        assert!(results(&tensorized) == expected, "{program}{tensorized}");
    }
}
