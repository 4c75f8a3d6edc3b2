//! Keeps a small scratch memory in registers, if every access names a fixed vector of it.

use std::collections::BTreeMap;

use raddle_ir::DType;

use crate::low::{Cells, Function, Inst, Lanes, Mask, Memory, MemoryId, Op, Place, Type};

/// Past this many, the C compiler would only spill them again.
const MAX_REGISTERS: usize = 128;

/// The vectors of one memory that are used, by first element and width.
#[derive(Default)]
struct Usage {
    vectors: BTreeMap<(i64, Lanes), Vector>,
    /// Where it was last used.
    site: Option<Site>,
    spans_tasks: bool,
    /// Whether one task uses it both in a part that is put apart and outside that.
    spans_parts: bool,
    must_stay: bool,
    /// That of the last access. A dot product reads words of what was stored.
    dtype: Option<DType>,
}

/// A parallel loop, and the function within it. Each is counted from 1, and 0 is outside them all.
#[derive(Clone, Copy, Default, PartialEq)]
struct Site {
    task: usize,
    function: usize,
}

#[derive(Default)]
struct Vector {
    register: usize,
    /// Whether stores fill different lanes of it, so that one must keep the lanes of another.
    is_pieced: bool,
}

pub fn promote(function: &mut Function) {
    let everywhere = access_counts(&function.body);
    separate_versions(&mut function.body, &everywhere, &mut function.memories);
    let mut usage = BTreeMap::new();
    survey(&mut function.body, &function.types, Site::default(), &mut 0, &mut usage);
    usage.retain(|memory, used| {
        let vectors: Vec<_> = used.vectors.keys().collect();
        let are_apart =
            vectors.windows(2).all(|pair| pair[0].0 + i64::from(pair[0].1.count()) <= pair[1].0);
        // Nothing passes from one parallel loop to another through a thread's own scratch.
        let is_scratch = match function.memories[memory.0].place {
            Place::Argument(_) | Place::Block(_) | Place::Local => false,
            Place::Caller(_) => !used.spans_tasks,
            Place::Private(_) => !used.spans_parts,
        };
        is_scratch && are_apart && !used.must_stay && vectors.len() <= MAX_REGISTERS
    });
    let mut crowded = Vec::new();
    for (memory, used) in &mut usage {
        let memory = &function.memories[memory.0];
        for (&(_, lanes), vector) in &mut used.vectors {
            vector.register = function.registers.len();
            crowded.push(memory.is_crowded && lanes != Lanes::ONE);
            vector.is_pieced |= memory.holds_partial_lanes;
            function.registers.push(Type { dtype: memory.dtype, lanes });
        }
    }
    replace(&mut function.body, &function.types, &usage);
    accumulate_in_place(&mut function.body, &crowded);
}

/// Turns the get, multiply-add and set of a crowded tile's register into one instruction.
fn accumulate_in_place(body: &mut Vec<Inst>, crowded: &[bool]) {
    let mut held = rustc_hash::FxHashMap::default();
    for mut instruction in std::mem::take(body) {
        instruction.bodies_mut().into_iter().for_each(|inner| accumulate_in_place(inner, crowded));
        match (&instruction, body.last()) {
            (Inst::Let(value, Op::Get(register)), _) => _ = held.insert(*register, *value),
            (
                &Inst::Set(register, value, None),
                Some(&Inst::Let(sum, Op::MultiplyAdd(a, b, old))),
            ) if crowded[register] && sum == value && held.remove(&register) == Some(old) => {
                body.pop();
                instruction = Inst::Accumulate(register, a, b);
            }
            (&Inst::Set(register, value, None), Some(&Inst::Let(sum, Op::Dot(dot, a, b, old))))
                if crowded[register] && sum == value && held.remove(&register) == Some(old) =>
            {
                body.pop();
                instruction = Inst::AccumulateDot(dot, register, a, b);
            }
            _ => {}
        }
        body.push(instruction);
    }
}

fn access_counts(body: &[Inst]) -> BTreeMap<MemoryId, usize> {
    let mut counts = BTreeMap::new();
    Inst::visit(body, &mut |each| {
        each.reads()
            .or(each.writes())
            .into_iter()
            .for_each(|memory| *counts.entry(memory).or_default() += 1)
    });
    counts
}

/// Where a branch holds every use of a scratch memory, no value passes from one side to the other:
/// a read follows its writes within one iteration of the loops around both. Each side then gets a
/// memory of its own, so that an awkward tail cannot cost the full tile its registers.
fn separate_versions(
    body: &mut [Inst],
    everywhere: &BTreeMap<MemoryId, usize>,
    memories: &mut Vec<Memory>,
) {
    for instruction in body {
        let mut here = access_counts(std::slice::from_ref(instruction));
        here.retain(|memory, count| {
            everywhere.get(memory) == Some(count)
                && !matches!(memories[memory.0].place, Place::Argument(_))
                && !memories[memory.0].is_carried
        });
        if let Inst::If(_, _, otherwise) = instruction {
            for &memory in here.keys() {
                rename(otherwise, memory, MemoryId(memories.len()));
                memories.push(memories[memory.0].clone());
            }
        }
        let known =
            memories.len() - if matches!(instruction, Inst::If(..)) { here.len() } else { 0 };
        for inner in instruction.bodies_mut().into_iter().filter(|_| !here.is_empty()) {
            let mut contained = access_counts(inner);
            contained.retain(|memory, _| here.contains_key(memory) || memory.0 >= known);
            separate_versions(inner, &contained, memories);
        }
    }
}

fn rename(body: &mut [Inst], from: MemoryId, to: MemoryId) {
    for instruction in body {
        match instruction {
            Inst::Let(
                _,
                Op::Load { cells: Cells { memory, .. }, .. } | Op::Gather { memory, .. },
            )
            | Inst::Store(Cells { memory, .. }, _)
            | Inst::Scatter { memory, .. }
                if *memory == from =>
            {
                *memory = to
            }
            _ => instruction.bodies_mut().into_iter().for_each(|inner| rename(inner, from, to)),
        }
    }
}

fn survey(
    body: &mut [Inst],
    types: &[Type],
    site: Site,
    functions: &mut usize,
    usage: &mut BTreeMap<MemoryId, Usage>,
) {
    for instruction in body {
        if let Inst::Let(value, Op::Load { cells, .. }) | Inst::Store(cells, value) = &*instruction
        {
            let used = usage.entry(cells.memory).or_default();
            let dtype = types[value.0 as usize].dtype;
            used.must_stay |= used.dtype.replace(dtype).is_some_and(|other| other != dtype);
            if let Some(last) = used.site.replace(site).filter(|last| *last != site) {
                used.spans_tasks = true;
                used.spans_parts |= last.task == site.task;
            }
            match cells.address.as_constant() {
                Some(address) => {
                    let vector =
                        used.vectors.entry((address, types[value.0 as usize].lanes)).or_default();
                    vector.is_pieced |=
                        matches!(instruction, Inst::Store(..)) && !cells.mask.is_prefix();
                }
                None => used.must_stay = true,
            }
        }
        if let Inst::Let(_, Op::Gather { memory, .. }) | Inst::Scatter { memory, .. } = instruction
        {
            usage.entry(*memory).or_default().must_stay = true;
        }
        let mut site = site;
        if let Inst::Parallel(ranges, _) = instruction {
            *functions += 1;
            let task = if ranges.is_empty() { site.task } else { *functions };
            site = Site { task, function: *functions };
        }
        for inner in instruction.bodies_mut() {
            survey(inner, types, site, functions, usage);
        }
    }
}

fn replace(body: &mut [Inst], types: &[Type], usage: &BTreeMap<MemoryId, Usage>) {
    let vector = |cells: &Cells, lanes| {
        usage.get(&cells.memory).map(|used| &used.vectors[&(cells.address.offset(), lanes)])
    };
    for instruction in body {
        match instruction {
            Inst::Let(value, Op::Load { cells, .. }) => {
                if let Some(vector) = vector(cells, types[value.0 as usize].lanes) {
                    *instruction = Inst::Let(*value, Op::Get(vector.register));
                }
            }
            Inst::Store(cells, value) => {
                let lanes = types[value.0 as usize].lanes;
                if let Some(vector) = vector(cells, lanes) {
                    let mask = (vector.is_pieced && cells.mask != Mask::first(lanes.count()))
                        .then_some(cells.mask);
                    *instruction = Inst::Set(vector.register, *value, mask);
                }
            }
            _ => {
                instruction.bodies_mut().into_iter().for_each(|inner| replace(inner, types, usage))
            }
        }
    }
}
