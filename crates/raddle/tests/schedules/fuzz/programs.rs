//! Draws programs: a few operators, each on a tensor that came before.

use raddle_ir::{DType, Graph};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::case::{Case, Origin, Size, Tensor};
use super::range::Range;
use super::values::Values;

const SIZES: [i64; 20] = [1, 1, 2, 2, 3, 3, 4, 5, 5, 6, 7, 7, 8, 9, 11, 13, 16, 17, 24, 35];
const MAX_ELEMENTS: i64 = 2500;
const MAX_POINTS: i64 = 40_000;
const INDICES: [&str; 6] = ["i", "j", "k", "l", "m", "n"];

pub struct Builder {
    pub case: Case,
    pub random: ChaCha8Rng,
    /// Multiplies the limits. Large programs reach the rules' full tiles.
    pub scale: i64,
}

/// An expression, and what is known of its values.
pub type Value = (String, Range);

/// A program with no tensor yet.
pub fn start(seed: u64) -> Builder {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let values = Values::draw(&mut random);
    let case = Case {
        seed,
        sizes: vec![],
        open: Default::default(),
        tensors: vec![],
        outputs: vec![],
        pinned: vec![],
        schedule: Default::default(),
        values,
    };
    let scale = if random.random_bool(0.08) { 12 } else { 1 };
    Builder { case, random, scale }
}

pub fn draw(seed: u64) -> Builder {
    let mut builder = start(seed);
    let dtype = if builder.chance(0.7) { DType::F32 } else { builder.pick(&DType::ALL) };
    let mut shape = vec![];
    while shape.is_empty() || elements(&shape) > builder.scale * MAX_ELEMENTS / 2 {
        shape = (0..builder.pick(&[1, 2, 2, 2, 3, 3, 4])).map(|_| builder.size()).collect();
    }
    if dtype == DType::F32 && builder.chance(0.06) {
        builder.scale = 12;
        shape = [&[1, 2][..], &[3, 8, 9, 16], &[5, 8, 11, 14], &[6, 9, 13, 18]]
            .map(|sizes| builder.size_among(sizes))
            .into();
    }
    let mut results = vec![builder.argument(dtype, shape, Origin::Input)];
    let wanted = builder.random.random_range(2..=6);
    while results.len() < wanted {
        let latest = results[results.len() - 1].clone();
        let x = if builder.chance(0.85) { latest } else { builder.pick(&results) };
        let before = builder.case.clone();
        match builder.operator(&x) {
            Some(result) => results.push(result),
            None => builder.case = before,
        }
    }
    for (n, result) in results.iter().enumerate().rev() {
        let is_needed = builder.case.live().iter().any(|tensor| tensor.name == result.name);
        if !is_needed || builder.chance(if n == 0 { 0.02 } else { 0.12 }) {
            builder.case.outputs.push(result.name.clone());
        }
    }
    if builder.chance(0.25) {
        builder.dynamic_sizes();
    }
    builder
}

pub fn elements(shape: &[Size]) -> i64 {
    shape.iter().map(|size| size.value).product()
}

pub fn indices(rank: usize) -> Vec<String> {
    INDICES[..rank].iter().map(|&index| index.to_owned()).collect()
}

impl Tensor {
    pub fn at(&self, subscripts: &[String]) -> Value {
        (format!("{}[{}]", self.name, subscripts.join(", ")), self.range)
    }

    pub fn here(&self) -> Value {
        self.at(&indices(self.shape.len()))
    }
}

impl Size {
    pub fn fixed(value: i64) -> Size {
        Size { text: value.to_string(), value }
    }

    pub fn with(&self, symbol: char, other: &Size) -> Size {
        let (a, b) = (self.value, other.value);
        let value = [a + b, a - b, a * b, a.div_euclid(b.max(1))]["+-*/".find(symbol).unwrap()];
        Size { text: format!("({} {symbol} {})", self.text, other.text), value }
    }
}

impl Builder {
    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).expect("there is a choice").clone()
    }

    pub fn shuffled<T>(&mut self, mut items: Vec<T>) -> Vec<T> {
        items.shuffle(&mut self.random);
        items
    }

    /// Leaves some sizes to run time, of those that the program allows to vary.
    pub fn dynamic_sizes(&mut self) {
        for n in 0..self.case.sizes.len() {
            let more = self.pick(&[1, 1, 3, 8, 40, 300]);
            for from_one in [true, false].into_iter().take(if self.chance(0.7) { 2 } else { 0 }) {
                self.case.open.insert(n, (from_one, more));
                let is_small = |graph: Graph| graph.ids().all(|id| graph[id].elements() < 1 << 20);
                if self.case.graph().is_ok_and(is_small) {
                    break;
                }
                self.case.open.remove(&n);
            }
        }
    }

    pub fn size(&mut self) -> Size {
        let is_large = self.chance(0.03 * self.scale as f64);
        self.size_among(if is_large { &[32, 48, 64, 67, 130] } else { &SIZES })
    }

    pub fn size_among(&mut self, sizes: &[i64]) -> Size {
        let value = self.pick(sizes);
        self.case.sizes.push(value);
        Size { text: format!("${}$", self.case.sizes.len() - 1), value }
    }

    pub fn argument(&mut self, dtype: DType, shape: Vec<Size>, origin: Origin) -> Tensor {
        let name = format!("x{}", self.case.tensors.len());
        let tensor = Tensor { name, shape, range: Range::input(dtype), origin };
        self.case.tensors.push(tensor.clone());
        tensor
    }

    /// An earlier tensor of this type and shape, or a new argument.
    pub fn operand(&mut self, dtype: DType, shape: Vec<Size>) -> Tensor {
        let texts = |shape: &[Size]| Vec::from_iter(shape.iter().map(|size| size.text.clone()));
        let suits =
            |tensor: &&Tensor| tensor.range.dtype == dtype && texts(&tensor.shape) == texts(&shape);
        let earlier: Vec<_> = self.case.tensors.iter().filter(suits).cloned().collect();
        if !earlier.is_empty() && self.chance(0.7) {
            return self.pick(&earlier);
        }
        let origin = self.pick(&[Origin::Input, Origin::Constant]);
        self.argument(dtype, shape, origin)
    }

    pub fn map(&mut self, shape: Vec<Size>, value: Value) -> Option<Tensor> {
        self.reduce(shape, "", &[], value)
    }

    /// The reduced indices are `r`, `s` and `u`. `None` if it is too large or too inexact.
    pub fn reduce(
        &mut self,
        shape: Vec<Size>,
        reducer: &str,
        over: &[Size],
        (body, range): Value,
    ) -> Option<Tensor> {
        let range = if reducer == "sum" { range.summed(elements(over)) } else { range };
        let is_modest = shape.len() < INDICES.len()
            && shape.iter().all(|size| size.value > 0 && size.text.len() < 200)
            && elements(&shape) <= self.scale * MAX_ELEMENTS
            && elements(&shape) * elements(over) <= self.scale * MAX_POINTS;
        let bounded = |names: &[&str], sizes: &[Size]| {
            let binders =
                names.iter().zip(sizes).map(|(name, size)| format!("{name} < {}", size.text));
            binders.collect::<Vec<_>>().join(", ")
        };
        let name = format!("t{}", self.case.tensors.len());
        let reduction = match over {
            [] => String::new(),
            _ => format!("{reducer}({}) ", bounded(&["r", "s", "u"], over)),
        };
        let origin =
            Origin::Stage(format!("{name}[{}] = {reduction}{body}", bounded(&INDICES, &shape)));
        let tensor = Tensor { name, shape, range, origin };
        self.case.tensors.push(tensor.clone());
        (is_modest && (range.is_usable() || self.case.values != Values::Whole)).then_some(tensor)
    }
}
