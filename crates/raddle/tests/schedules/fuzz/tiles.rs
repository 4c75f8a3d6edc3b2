//! Draws programs for a GPU's copy engine and tensor cores, with steps that mostly suit them.

use raddle_ir::DType;
use raddle_lang::diagnostic::Source;

use super::case::{Origin, Size};
use super::programs::{self, Builder, indices};
use super::range::Range;

pub fn draw(seed: u64) -> Builder {
    let mut dice = Builder { scale: 100, ..programs::start(seed) };
    let mut steps = dice.pick(&[product, copy, contraction])(&mut dice);
    let pipelined =
        steps.iter().find_map(|own| Some(own.split_once(".pipeline(")?.0.replace("tile", "t1")));
    if let Some(stage) = pipelined {
        steps.extend(dice.chance(0.4).then(|| format!("{stage}.specialize()")));
        steps.extend(dice.chance(0.4).then(|| format!("{stage}.persist({})", dice.pick(&[1, 2]))));
    }
    let text = format!("schedule {{\n{}\n}}", steps.join("\n"));
    dice.case.schedule = raddle_lang::read_schedule(&Source::new("steps", &text)).unwrap();
    dice.case.outputs = vec![dice.case.tensors.last().unwrap().name.clone()];
    dice
}

fn size(dice: &mut Builder, choices: &[i64]) -> Size {
    Size::fixed(dice.pick(choices))
}

fn of(stage: &str, steps: &str) -> Vec<String> {
    steps.split("; ").map(|step| format!("{stage}.{step}")).collect()
}

fn product(dice: &mut Builder) -> Vec<String> {
    let (m, n) = (size(dice, &[64, 72, 128, 136]), size(dice, &[32, 64, 72, 104]));
    let k = size(dice, &[64, 72, 128, 200]);
    let half = dice.pick(&[DType::F16, DType::BF16]);
    let (depth, columns) = (dice.pick(&[16, 32, 64]), dice.pick(&[8, 24, 32, 64]));
    let mut steps = of(
        "t2",
        &format!(
            "split(i, {}) -> io, ii; split(ii, 64) -> group, row; split(j, {columns}) -> jo, column; \
         split(r, {depth}) -> ro, ri; split(ri, 16) -> step, depth; \
         reorder(io, jo, ro, group, step, row, column, depth); bind(io, block.x)",
            if m.value >= 128 { dice.pick(&[64, 128]) } else { 64 }
        ),
    );
    steps.extend(of("t2", dice.pick(&["bind(group, thread.y)", "unroll(group)"])));
    steps.extend(dice.chance(0.5).then(|| "t2.bind(jo, block.y)".to_owned()));
    steps.extend(of("t2", "tensorize(row, wgmma)"));
    let mut factors = Vec::new();
    for (side, extent, width) in [("i", &m, 64), ("j", &n, columns)] {
        let is_flipped = dice.chance(0.5);
        let shape = if is_flipped {
            vec![k.clone(), extent.clone()]
        } else {
            vec![extent.clone(), k.clone()]
        };
        let origin = dice.pick(&[Origin::Input, Origin::Constant]);
        let name = dice.argument(half, shape, origin).name;
        factors.push(if is_flipped {
            format!("f32({name}[r, {side}])")
        } else {
            format!("f32({name}[{side}, r])")
        });
        let run = dice.pick(&[8, 16, 32, 64]).min(if is_flipped { width } else { depth });
        let place = if [16, 32, 64].contains(&run) {
            format!("swizzle({})", 2 * run)
        } else {
            "store_in(shared)".into()
        };
        let tile = format!("{name}_tile");
        steps.push(format!("t2.pack({name}, ro) -> {tile}"));
        steps.extend(of(&tile, &format!("layout(j / {run}, i, j % {run}); {place}")));
        steps.extend(dice.chance(0.85).then(|| format!("{tile}.tma()")));
    }
    steps.push(format!("t2.pipeline(ro, {})", dice.pick(&[1, 2, 3, 5])));
    let term = Range::input(DType::F32).times(Range::input(DType::F32));
    let sums =
        dice.reduce(vec![m.clone(), n.clone()], "sum", &[k], (factors.join(" * "), term)).unwrap();
    if dice.chance(0.5) {
        dice.map(vec![m, n], ("max(t2[i, j], 1.0)".into(), sums.range)).unwrap();
        steps.push("t3.compute_at(t2, jo)".into());
    }
    steps
}

/// For the rules: operands of 16 bits with their axes in any order, a batch that either may lack, and
/// perhaps a window. Sizes are ragged, and some wait for run time.
fn contraction(dice: &mut Builder) -> Vec<String> {
    let half = dice.pick(&[DType::F16, DType::BF16]);
    let choices: [&[i64]; 5] = [
        &[1, 2, 3],
        &[17, 40, 64, 72, 130],
        &[16, 24, 35, 72, 136],
        &[16, 21, 40, 64, 72],
        &[1, 1, 2, 3],
    ];
    let [batch, m, n, k, window] = choices.map(|own| dice.size_among(own));
    let lacks_batch = dice.pick(&[1, 1, 2]);
    let sides = [
        vec![("j + s", m.with('+', &window)), ("r", k.clone())],
        vec![("k", n.clone()), ("r", k.clone()), ("s", window.clone())],
    ];
    let factor = |(side, mut axes): (usize, Vec<_>)| {
        axes.extend((side != lacks_batch).then(|| ("i", batch.clone())));
        let (subscripts, shape): (Vec<_>, _) = dice.shuffled(axes).into_iter().unzip();
        let origin = dice.pick(&[Origin::Input, Origin::Input, Origin::Constant]);
        format!("f32({}[{}])", dice.argument(half, shape, origin).name, subscripts.join(", "))
    };
    let factors = Vec::from_iter(sides.into_iter().enumerate().map(factor));
    let (shape, term) =
        (vec![batch, m, n], Range::input(DType::F32).times(Range::input(DType::F32)));
    let sums = dice.reduce(shape.clone(), "sum", &[k, window], (factors.join(" * "), term));
    if let Some(sums) = sums.filter(|_| dice.chance(0.5)) {
        dice.map(shape, (format!("max({}, 1.0)", sums.here().0), sums.range));
    }
    if dice.chance(0.4) {
        dice.dynamic_sizes();
    }
    Vec::new()
}

/// A shifted or padded window of an input, brought in by tiles, and perhaps stored by them too.
fn copy(dice: &mut Builder) -> Vec<String> {
    let dtype = dice.pick(&[DType::F32, DType::F32, DType::F16, DType::F64, DType::I8]);
    let unit = 16 / dtype.bytes() as i64;
    let rank = dice.pick(&[1, 2, 2, 3]);
    let mut shape: Vec<_> = (1..rank).map(|_| size(dice, &[2, 5, 8, 12, 23])).collect();
    shape.push(Size::fixed(dice.pick(&[2, 3, 8, 9, 20]) * unit + dice.pick(&[0, 0, 0, 0, 0, 1])));
    let x = dice.argument(dtype, shape.clone(), Origin::Input);
    let (mut subscripts, last) = (indices(rank), &indices(rank)[rank - 1]);
    let shift = dice.pick(&[0, 0, 0, 1, unit]);
    subscripts[0] = format!("i - {shift}");
    let read = format!("if i >= {shift} then {} else {dtype}(1)", x.at(&subscripts).0);
    let first = dice.map(shape.clone(), (read, x.range)).unwrap();
    let stores = dice.chance(0.5);
    let root =
        if stores { dice.map(shape, first.here()).unwrap().name } else { first.name.clone() };

    let (mut steps, mut loops) = (Vec::new(), indices(rank));
    if rank > 1 && dice.chance(0.2) {
        steps.extend(of(&root, &format!("fuse({}) -> {last}", loops.join(", "))));
        loops = vec![last.clone()];
    }
    let (mut outer, mut inner, run) = (Vec::new(), Vec::new(), dice.pick(&[1, 2, 4, 8]));
    for name in &loops {
        let factor = if name == last { run * unit } else { dice.pick(&[1, 2, 4, 8]) };
        steps.extend(of(&root, &format!("split({name}, {factor}) -> {name}o, {name}i")));
        outer.push(format!("{name}o"));
        if dice.chance(0.25) {
            steps.extend(of(&root, &format!("split({name}o, 2) -> {name}o, {name}m")));
            inner.push(format!("{name}m"));
        }
        inner.push(format!("{name}i"));
    }
    let at = &outer[outer.len() - 1];
    steps.extend(of(&root, &format!("reorder({}, {})", outer.join(", "), inner.join(", "))));
    steps.extend(dice.chance(0.6).then(|| format!("{root}.bind({}, block.x)", outer[0])));
    let place = if run > 1 && dice.chance(0.4) {
        format!("swizzle({})", 16 * run)
    } else {
        "store_in(shared)".into()
    };
    if stores {
        steps.extend(of(
            &first.name,
            &format!("compute_at({root}, {at}); {place}; bind({last}, thread.x)"),
        ));
        steps.push(format!("{root}.tma()"));
    } else {
        steps.extend(of(&root, &format!("bind({last}i, thread.x); pack(x0, {at}) -> tile")));
        steps.extend(of(
            "tile",
            &format!("{place}; tma(); pipeline({at}, {})", dice.pick(&[1, 2, 3])),
        ));
    }
    steps
}
