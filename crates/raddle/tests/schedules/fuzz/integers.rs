//! Draws quantised products and convolutions, on values that fill their types.

use raddle_ir::{DType, Dot};
use raddle_lang::diagnostic::Source;

use super::case::{Origin, Size};
use super::programs::{self, Builder};
use super::range::Range;
use super::values::Values;

/// A tensor of integers, and how to read it as `i32`, less its zero point.
struct Operand {
    name: String,
    zero: String,
}

impl Operand {
    /// The zero point may vary along `channel`, whose extent is given.
    fn draw(
        dice: &mut Builder,
        shape: Vec<Size>,
        origin: Origin,
        channel: (&str, &Size),
    ) -> Operand {
        let dtype = dice.pick(&[DType::U8, DType::U8, DType::I8, DType::I8, DType::I16]);
        let mut name = dice.argument(dtype, shape.clone(), origin.clone()).name;
        if dice.chance(0.3) {
            let [least, most] = dice.pick(&[[-64, 64], [-65, 64], [-8, 7], [0, 127], [-128, 127]]);
            let at = programs::indices(shape.len()).join(", ");
            let body = format!("i8(clamp(i32({name}[{at}]), {least}, {most}))");
            name = stage(dice, shape, &[], body, DType::I8);
        }
        let zero = match dice.pick(&[0, 0, 1, 2, 3]) {
            0 => String::new(),
            1 => format!(" - ({})", dice.pick(&[-128, 1, 3, 128, 255])),
            2 => format!(" - i32({}[0])", dice.argument(dtype, vec![Size::fixed(1)], origin).name),
            _ => format!(
                " - i32({}[{}])",
                dice.argument(dtype, vec![channel.1.clone()], origin).name,
                channel.0
            ),
        };
        Operand { name, zero }
    }

    fn at(&self, subscripts: &str) -> String {
        format!("(i32({}[{subscripts}]){})", self.name, self.zero)
    }
}

fn stage(
    dice: &mut Builder,
    shape: Vec<Size>,
    over: &[Size],
    body: String,
    dtype: DType,
) -> String {
    dice.reduce(shape, "sum", over, (body, Range::exact(dtype, 1.0)));
    dice.case.tensors.last().unwrap().name.clone()
}

pub fn draw(seed: u64) -> Builder {
    let mut dice = Builder { scale: 1000, ..programs::start(seed) };
    dice.case.values = Values::Extremes;
    let is_scaled = dice.chance(0.3);
    let (shape, steps) = if dice.chance(0.55) {
        product(&mut dice, is_scaled)
    } else {
        convolution(&mut dice, is_scaled)
    };
    let (last, at) =
        (dice.case.tensors.last().unwrap().name.clone(), programs::indices(shape.len()).join(", "));
    if dice.chance(0.5) {
        let (dtype, zero) =
            (dice.pick(&[DType::U8, DType::I8, DType::I16]), dice.pick(&[0, 3, 128]));
        let scaled = if is_scaled {
            format!("{last}[{at}] / 37.0")
        } else {
            format!("f32({last}[{at}]) * 0.004")
        };
        let nearest =
            format!("max(i32(rint(min({scaled}, {}.0))), {}) + {zero}", 255 - zero, -zero);
        let body = format!("{dtype}(i32(u8({nearest})) - {})", dice.pick(&[0, zero, 128]));
        stage(&mut dice, shape, &[], body, dtype);
    }
    let text = format!("schedule {{\n{}\n}}", steps.join("\n"));
    dice.case.schedule = raddle_lang::read_schedule(&Source::new("steps", &text)).unwrap();
    dice.case.outputs = vec![dice.case.tensors.last().unwrap().name.clone()];
    dice
}

fn weights_origin(dice: &mut Builder) -> Origin {
    if dice.chance(0.8) { Origin::Constant } else { Origin::Input }
}

fn scaled(value: String, scale: Option<&str>) -> String {
    scale.map_or(value.clone(), |scale| format!("(f32({value}) * {scale})"))
}

fn product(dice: &mut Builder, is_scaled: bool) -> (Vec<Size>, Vec<String>) {
    let m = dice.size_among(&[1, 1, 2, 5, 6, 7, 13, 30]);
    let n = dice.size_among(&[1, 3, 8, 16, 17, 24, 40, 70]);
    let k = dice.size_among(&[2, 3, 4, 7, 8, 12, 33, 64, 70, 160]);
    for position in 0..3 {
        if dice.chance(if position == 0 { 0.25 } else { 0.05 }) {
            dice.case.open.insert(position, (true, 9));
        }
    }
    let [a, b] = [("i", &m, Origin::Input), ("j", &n, weights_origin(dice))].map(
        |(index, extent, origin)| {
            let (mut shape, mut at) = (vec![extent.clone(), k.clone()], [index, "r"]);
            if dice.chance(0.4) {
                shape.reverse();
                at.reverse();
            }
            let origin =
                if dice.case.open.keys().any(|&own| own > 0) { Origin::Input } else { origin };
            let operand = Operand::draw(dice, shape, origin, (index, extent));
            scaled(operand.at(&at.join(", ")), is_scaled.then_some("0.3"))
        },
    );
    let dtype = if is_scaled { DType::F32 } else { DType::I32 };
    let name = stage(dice, vec![m.clone(), n.clone()], &[k], format!("{a} * {b}"), dtype);
    if is_scaled || dice.chance(0.6) {
        return (vec![m, n], Vec::new());
    }
    let dot = dice.pick(&Dot::ALL);
    let (dot, terms, columns) = (dot.name(), dot.terms(), dice.pick(&[4, 8, 16, 24]));
    let order = dice.pick(&[
        "jo, io, ro, ii, ji",
        "io, jo, ro, ii, ji",
        "ro, jo, io, ii, ji",
        "jo, io, ii, ji, ro",
    ]);
    let mut steps = vec![format!("{name}.narrow({dot}, r)")];
    // Which stages exist depends on the offsets, and steps for the others are dropped.
    let sum = dice.pick(&[name.clone(), format!("{name}_sum")]);
    let packs = (0..6)
        .map(|n| format!("pack(x{n}, jo)"))
        .chain(["", "_2"].map(|n| format!("pack({name}_operand{n}, jo)")));
    let loops = format!(
        "split(i, {}) -> io, ii; split(j, {columns}) -> jo, ji; split(r, {terms}) -> ro, ri; \
         reorder({order}, ri); unroll(ii); vectorize(ji); tensorize(ri, {dot})",
        dice.pick(&[1, 3, 6])
    );
    steps.extend(
        loops.split("; ").map(str::to_owned).chain(packs).map(|own| format!("{sum}.{own}")),
    );
    (vec![m, n], steps)
}

fn convolution(dice: &mut Builder, is_scaled: bool) -> (Vec<Size>, Vec<String>) {
    let (taps, stride) = (dice.pick(&[1, 3, 3, 3]), dice.pick(&[1, 1, 1, 2]));
    let (margin, is_depthwise) = (dice.pick(&[0, taps / 2, taps / 2]), dice.chance(0.2));
    let channels = Size::fixed(dice.pick(&[1, 3, 4, 9, 16, 32]));
    let filters =
        if is_depthwise { channels.clone() } else { Size::fixed(dice.pick(&[4, 16, 24])) };
    let [rows, columns] = [[3, 4, 8], [3, 7, 12]].map(|own| dice.pick(&own));
    let image = vec![channels.clone(), Size::fixed(rows), Size::fixed(columns)];
    let image = Operand::draw(dice, image, Origin::Input, ("i", &channels));
    let padded = [rows, columns].map(|own| Size::fixed(own + 2 * margin));
    let (inside, dtype) = (
        image.at(&format!("i, j - {margin}, k - {margin}")),
        if is_scaled { DType::F32 } else { DType::I32 },
    );
    let body = format!(
        "if j >= {margin} and j < {} and k >= {margin} and k < {} then {} else {dtype}(0)",
        rows + margin,
        columns + margin,
        scaled(inside, is_scaled.then_some("0.7"))
    );
    let image = stage(dice, [&[channels.clone()][..], &padded].concat(), &[], body, dtype);
    let window = vec![
        if is_depthwise { Size::fixed(1) } else { channels },
        Size::fixed(taps),
        Size::fixed(taps),
    ];
    let (shape, origin) = ([&[filters.clone()][..], &window].concat(), weights_origin(dice));
    let weights = Operand::draw(dice, shape, origin, ("i", &filters)).at("i, r, s, u");
    let [rows, columns] = padded.map(|own| Size::fixed((own.value - taps) / stride + 1));
    let channel = if is_depthwise { "i" } else { "r" };
    let weights = scaled(weights, is_scaled.then_some("0.01"));
    let term = format!("{image}[{channel}, j * {stride} + s, k * {stride} + u] * {weights}");
    let shape = vec![filters, rows, columns];
    let name = stage(dice, shape.clone(), &window, term, dtype);
    let steps =
        [format!("{name}.narrow(dot_i16, r)"), format!("{name}.winograd({})", dice.pick(&[2, 4]))];
    (shape, if dice.chance(0.3) { steps.into() } else { Vec::new() })
}
