//! Chooses how many registers each loop over strips joins into one vector: as many as its live
//! values leave room for, and as its lanes can fill.

use raddle_ir::DType;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{STRIP, WHOLE};
use crate::low::{Arithmetic, Coverage, Function, Inst, Lanes, Mask, Op, Range, Type, Value};

const REGISTERS: u32 = 32;
/// The lanes of `f32` in the shortest register.
const LEAST_LANES: i64 = 4;
const GROUPS: [u32; 4] = [8, 4, 2, 1];

struct Loop<'a> {
    range: &'a Range,
    body: &'a mut Vec<Inst>,
    group: u32,
    registers: FxHashSet<usize>,
}

pub fn choose_groups(function: &mut Function) {
    let mut loops = Vec::new();
    collect(&mut function.body, &function.types, &mut loops);
    // Partial lanes pass from loop to loop, and keep their type.
    let mut groups = vec![GROUPS[0]; function.registers.len()];
    let mut before = Vec::new();
    while groups != before {
        before.clone_from(&groups);
        for each in &mut loops {
            each.group = each.registers.iter().map(|&n| groups[n]).fold(each.group, u32::min);
            each.registers.iter().for_each(|&n| groups[n] = each.group);
        }
    }
    let is_whole = |each: &&Loop| each.range.coverage() == Some(Coverage::Whole);
    let partial: FxHashSet<_> =
        loops.iter().filter(is_whole).flat_map(|each| each.registers.clone()).collect();
    for each in &mut loops {
        let is_whole = each.range.coverage() == Some(Coverage::Whole);
        for &register in &each.registers {
            function.registers[register].lanes = Lanes::Scalable { group: each.group };
        }
        Inst::visit(each.body, &mut |instruction| {
            let (Inst::Let(value, _) | Inst::Store(_, value)) = instruction else { return };
            let own = &mut function.types[value.0 as usize];
            if own.is_scalable() {
                let is_in_memory = instruction.reads().or(instruction.writes()).is_some();
                assert!(
                    !(is_whole && is_in_memory),
                    "only registers hold all of a machine's lanes"
                );
                own.lanes = Lanes::Scalable { group: each.group };
            }
        });
        if !is_whole {
            keep_tails(each.body, &partial, &mut function.types);
        }
    }
    hold_addends(&mut function.body, &function.types);
}

/// Keeps a polynomial's coefficients in the registers that a loop over strips leaves free. An
/// addend must be a vector, and making one costs as much as the multiply-add.
fn hold_addends(body: &mut [Inst], types: &[Type]) {
    for instruction in body {
        let Inst::For(Range { var: STRIP, extent, .. }, inner) = instruction else {
            instruction.bodies_mut().into_iter().for_each(|inner| hold_addends(inner, types));
            continue;
        };
        let (mut constants, mut addends) = (FxHashSet::default(), Vec::new());
        for each in inner.iter() {
            match each {
                Inst::Let(value, Op::Constant(all)) if all[1..].contains(&all[0]) => {
                    _ = constants.insert(*value)
                }
                Inst::Let(_, Op::MultiplyAdd(a, b, c))
                    if !constants.contains(a) && !constants.contains(b) =>
                {
                    addends.extend(constants.get(c).filter(|c| !addends.contains(*c)));
                }
                _ => {}
            }
        }
        let Some(group) = addends.first().and_then(|first| types[first.0 as usize].group()) else {
            continue;
        };
        let is_long = *extent > 2 * LEAST_LANES * i64::from(group);
        addends
            .truncate((REGISTERS.saturating_sub(pressure(inner, types, group)) / group) as usize);
        if is_long && !addends.is_empty() {
            let is_held =
                |each: &mut Inst| matches!(each, Inst::Let(value, _) if addends.contains(value));
            let mut whole: Vec<_> = inner.extract_if(.., is_held).collect();
            whole.push(instruction.clone());
            *instruction = Inst::For(Range::whole(WHOLE, Lanes::SCALABLE.count().into()), whole);
        }
    }
}

fn collect<'a>(body: &'a mut [Inst], types: &[Type], loops: &mut Vec<Loop<'a>>) {
    for instruction in body {
        if !matches!(instruction, Inst::For(range, _) if range.coverage().is_some()) {
            instruction.bodies_mut().into_iter().for_each(|inner| collect(inner, types, loops));
        } else if let Inst::For(range, body) = instruction {
            let mut registers = FxHashSet::default();
            Inst::visit(body, &mut |inner| match inner {
                Inst::Let(value, Op::Get(n))
                | Inst::Set(n, value, _)
                | Inst::Accumulate(n, value, _) => {
                    registers.extend(types[value.0 as usize].group().map(|_| *n));
                }
                _ => {}
            });
            loops.push(Loop { group: largest_group(range, body, types), range, body, registers });
        }
    }
}

/// Makes each update of partial lanes leave those beyond the strip as they were.
fn keep_tails(body: &mut Vec<Inst>, partial: &FxHashSet<usize>, types: &mut Vec<Type>) {
    let strip = Some(Mask::first(Lanes::SCALABLE.count()));
    for mut instruction in std::mem::take(body) {
        instruction.bodies_mut().into_iter().for_each(|inner| keep_tails(inner, partial, types));
        match instruction {
            Inst::Set(register, value, _) if partial.contains(&register) => {
                body.push(Inst::Set(register, value, strip));
            }
            Inst::Accumulate(register, a, b) if partial.contains(&register) => {
                let [old, sum] = [0, 1].map(|n| Value(types.len() as u32 + n));
                types.extend([types[a.0 as usize]; 2]);
                body.push(Inst::Let(old, Op::Get(register)));
                body.push(Inst::Let(sum, Op::MultiplyAdd(a, b, old)));
                body.push(Inst::Set(register, sum, strip));
            }
            other => body.push(other),
        }
    }
}

fn largest_group(range: &Range, body: &[Inst], types: &[Type]) -> u32 {
    let mut has_wide_lanes = false;
    Inst::visit(body, &mut |instruction| {
        if let Inst::Let(value, _) = instruction {
            let own = types[value.0 as usize];
            has_wide_lanes |= own.is_scalable() && own.dtype.bytes() == 8;
        }
    });
    let most_lanes =
        range.upper.iter().filter_map(|end| end.as_constant()).fold(range.extent, i64::min);
    let suits = |&group: &u32| {
        let is_filled = range.coverage() == Some(Coverage::Whole)
            || i64::from(group) * LEAST_LANES < 2 * most_lanes;
        is_filled && (group < 8 || !has_wide_lanes) && pressure(body, types, group) <= REGISTERS
    };
    GROUPS.into_iter().find(suits).unwrap_or(1)
}

/// The most registers in use at once, in the innermost loops: a spill elsewhere is rare.
fn pressure(body: &[Inst], types: &[Type], group: u32) -> u32 {
    let mut innermost = None;
    Inst::visit(body, &mut |instruction| {
        if let Inst::For(_, inner) = instruction {
            innermost = innermost.max(Some(pressure(inner, types, group)));
        }
    });
    if let Some(innermost) = innermost {
        return innermost;
    }
    let size = |dtype: DType| (group * dtype.bytes() as u32).div_ceil(4);
    // The first and the last step at which each vector is held, and its registers.
    let mut lives = Vec::<(usize, usize, u32)>::new();
    let (mut of_value, mut of_register) = (FxHashMap::default(), FxHashMap::default());
    let (mut step, mut has_mask) = (0, false);
    Inst::visit(body, &mut |instruction| {
        step += 1;
        let (operands, result) = match instruction {
            Inst::Let(value, op) => (op.operands(), *value),
            Inst::Store(_, value) | Inst::Scatter { value, .. } | Inst::Set(_, value, _) => {
                (vec![*value], *value)
            }
            Inst::Accumulate(_, a, b) => (vec![*a, *b], *a),
            _ => return,
        };
        for &life in operands.iter().filter_map(|operand| of_value.get(operand)) {
            let life: &mut (usize, usize, u32) = &mut lives[life];
            life.1 = life.1.max(step);
        }
        let own = types[result.0 as usize];
        let mut begin = |first, last| {
            lives.push((first, last, size(own.dtype)));
            lives.len() - 1
        };
        match instruction {
            _ if !own.is_scalable() => {}
            // A register that is read before it is set lives from one iteration to the next.
            Inst::Let(_, Op::Get(register)) | Inst::Accumulate(register, ..) => {
                let life = *of_register.entry(*register).or_insert_with(|| begin(0, usize::MAX));
                of_value.extend(matches!(instruction, Inst::Let(..)).then_some((result, life)));
            }
            Inst::Set(register, ..) => {
                let life = of_value.get(&result).copied().unwrap_or_else(|| begin(step, step));
                of_register.insert(*register, life);
            }
            // Instructions take a scalar in place of a vector, and a comparison gives a mask.
            Inst::Let(_, Op::Splat(_) | Op::Constant(_)) => {}
            Inst::Let(_, Op::Compare(..) | Op::Test(_)) => has_mask = true,
            Inst::Let(_, op) => {
                has_mask |= matches!(
                    op,
                    Op::Select(..) | Op::Arithmetic(Arithmetic::Greater | Arithmetic::Lesser, ..)
                );
                // A multiply-add overwrites its addend, which must be a vector even if it is uniform.
                let needs_addend =
                    matches!(op, Op::MultiplyAdd(.., c) if !of_value.contains_key(c));
                of_value.insert(result, begin(step - usize::from(needs_addend), step));
            }
            _ => {}
        }
    });
    let mut changes: Vec<_> = (lives.iter())
        .flat_map(|&(first, last, size)| [(first, i64::from(size)), (last, -i64::from(size))])
        .collect();
    changes.sort();
    let in_use = changes.iter().scan(0, |sum, change| {
        *sum += change.1;
        Some(*sum)
    });
    // A mask takes the first register, and with it the first group.
    in_use.max().unwrap_or(0) as u32 + if has_mask { group } else { 0 }
}
