//! Keeps a small scratch memory in registers, if every access names a fixed vector of it.

use std::collections::BTreeMap;

use crate::low::{Cells, Function, Inst, Mask, MemoryId, Op, Place, Type};

/// Past this many, the C compiler would only spill them again.
const MAX_REGISTERS: usize = 128;

/// The vectors of one memory that are used, by first element and width.
#[derive(Default)]
struct Usage {
    vectors: BTreeMap<(i64, u32), Vector>,
    /// The parallel loop in which it is used, counted from 1, or 0 outside them.
    task: Option<usize>,
    must_stay: bool,
}

#[derive(Default)]
struct Vector {
    register: usize,
    /// Whether stores fill different lanes of it, so that one must keep the lanes of another.
    is_pieced: bool,
}

pub fn promote(function: &mut Function) {
    let mut usage = BTreeMap::new();
    survey(&mut function.body, &function.types, 0, &mut 0, &mut usage);
    usage.retain(|memory, used| {
        let vectors: Vec<_> = used.vectors.keys().collect();
        let are_apart =
            vectors.windows(2).all(|pair| pair[0].0 + i64::from(pair[0].1) <= pair[1].0);
        let is_scratch = !matches!(function.memories[memory.0].place, Place::Argument(_));
        is_scratch && are_apart && !used.must_stay && vectors.len() <= MAX_REGISTERS
    });
    for (memory, used) in &mut usage {
        let memory = &function.memories[memory.0];
        for (&(_, lanes), vector) in &mut used.vectors {
            vector.register = function.registers.len();
            vector.is_pieced |= memory.holds_partial_lanes;
            function.registers.push(Type { dtype: memory.dtype, lanes });
        }
    }
    replace(&mut function.body, &function.types, &usage);
}

fn survey(
    body: &mut [Inst],
    types: &[Type],
    task: usize,
    tasks: &mut usize,
    usage: &mut BTreeMap<MemoryId, Usage>,
) {
    for instruction in body {
        if let Inst::Let(value, Op::Load { cells, .. }) | Inst::Store(cells, value) = &*instruction
        {
            let used = usage.entry(cells.memory).or_default();
            used.must_stay |= *used.task.get_or_insert(task) != task;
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
        let is_task = matches!(instruction, Inst::Parallel(..));
        *tasks += usize::from(is_task);
        let task = if is_task { *tasks } else { task };
        instruction
            .bodies_mut()
            .into_iter()
            .for_each(|inner| survey(inner, types, task, tasks, usage));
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
                    let mask = (vector.is_pieced && cells.mask != Mask::first(lanes))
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
