//! Shares an element's memory between code, fields, temps and chunks.

use crate::grid::Error;
use crate::grid::sweeps::{Role, Statement, Sweep, Sweeps, last_reads};
use raddle_ir::TensorId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Launch, Step, launches};
use crate::csl::MEMORY_BYTES;

// Only the real compiler knows the size of code, so these are guesses on the large side.
/// The memcpy library, the stack, the links and the functions for vector arithmetic.
const FIXED_CODE_BYTES: usize = 8 << 10;
/// A call with its arguments.
const CALL_BYTES: usize = 48;
const SCALAR_OPERATION_BYTES: usize = 16;
/// The variables of the element's program and of its links.
const VARIABLE_BYTES: usize = 256;
const WORD_BYTES: usize = 4;

pub struct Memory {
    /// Where each temp begins in the work area.
    pub temps: FxHashMap<TensorId, i64>,
    pub work_words: i64,
    pub data_bytes: usize,
    pub code_bytes: usize,
}

fn code_bytes(launch: &Launch) -> usize {
    let mut operations = FxHashSet::default();
    for (position, instruction) in launch.instructions.iter().enumerate() {
        let leaves = instruction.leaves();
        let mut open = Vec::from_iter(&instruction.number);
        while let Some(value) = open.pop() {
            if operations.insert((position, value)) && !leaves.contains(value) {
                open.extend(value.kind().operands());
            }
        }
    }
    let calls = 3 + launch.rounds.len() + launch.windows.len() + launch.instructions.len();
    calls * CALL_BYTES + operations.len() * SCALAR_OPERATION_BYTES
}

struct Planner<'a> {
    sweeps: &'a Sweeps,
    memory: Memory,
    /// The temps that are still to be read, with their first words and their ends.
    live: Vec<(i64, i64, TensorId)>,
}

impl Memory {
    /// Also gives each launch the longest chunks that fit.
    pub fn plan(sweeps: &Sweeps, steps: &mut [Step]) -> Result<Memory, Error> {
        let code = launches(steps).into_iter().map(|each| code_bytes(each.0));
        let own = sweeps.used().into_iter().filter(|each| each.0.role != Role::Temp);
        let (count, words) = own.fold((0, 0), |sum, each| (sum.0 + 1, sum.1 + each.0.extent(2)));
        let memory = Memory {
            temps: FxHashMap::default(),
            work_words: 1,
            data_bytes: words as usize * WORD_BYTES + VARIABLE_BYTES,
            code_bytes: FIXED_CODE_BYTES + count * CALL_BYTES + code.sum::<usize>(),
        };
        if memory.room() < memory.work_words {
            return Err(sweeps.error(memory.shortage(0), "shorten z, or use fewer fields"));
        }
        let mut planner = Planner { sweeps, memory, live: Vec::new() };
        planner.block(&sweeps.body, steps)?;
        let mut memory = planner.memory;
        memory.data_bytes += memory.work_words as usize * WORD_BYTES;
        Ok(memory)
    }

    /// The words that are left for the work area.
    fn room(&self) -> i64 {
        (MEMORY_BYTES as i64 - (self.data_bytes + self.code_bytes) as i64) / WORD_BYTES as i64
    }

    fn shortage(&self, work_words: i64) -> String {
        let (fields, work, code) =
            (self.data_bytes, work_words as usize * WORD_BYTES, self.code_bytes);
        format!(
            "an element would need {} bytes, and has {MEMORY_BYTES}: {fields} for its columns of the \
             fields, {work} for temps and transfers, and an estimated {code} for code",
            fields + work + code
        )
    }
}

impl Planner<'_> {
    fn block(&mut self, body: &[Statement], steps: &mut [Step]) -> Result<(), Error> {
        let last_read = last_reads(body);
        let outer: Vec<_> = self.live.iter().map(|each| each.2).collect();
        for (position, pair) in body.iter().zip(steps).enumerate() {
            match pair {
                (Statement::Sweep(sweep), Step::Launch(launch)) => self.launch(sweep, launch)?,
                (Statement::Loop { body, .. }, Step::Loop { body: steps, .. }) => {
                    self.block(body, steps)?;
                }
                _ => {}
            }
            self.live.retain(|(.., id)| outer.contains(id) || last_read.get(id) > Some(&position));
        }
        Ok(())
    }

    fn launch(&mut self, sweep: &Sweep, launch: &mut Launch) -> Result<(), Error> {
        let results = sweep.results.iter().map(|result| &self.sweeps[result.0]);
        for temp in results.filter(|array| array.role == Role::Temp) {
            if self.memory.temps.contains_key(&temp.id) {
                continue;
            }
            let mut first = 0;
            for &(taken, end, _) in &self.live {
                first = if first + temp.extent(2) > taken { first.max(end) } else { first };
            }
            self.live.push((first, first + temp.extent(2), temp.id));
            self.live.sort();
            self.memory.temps.insert(temp.id, first);
        }
        launch.start = self.live.last().map_or(0, |each| each.1);
        let (length, room) = (launch.length(), self.memory.room());
        let mut end = |chunk| {
            launch.chunk = chunk;
            launch.window_start(launch.windows.len())
        };
        let longest =
            Vec::from_iter(1..=length.min(room)).partition_point(|&it| end(it) <= room) as i64;
        if longest == 0 {
            return Err(sweep.error(self.memory.shortage(end(1)), "shorten z, or use fewer fields"));
        }
        // Equal chunks take no more transfers, and less memory.
        let chunks = raddle_ir::index::ceil_div(length, longest);
        let end = end(raddle_ir::index::ceil_div(length, chunks));
        self.memory.work_words = self.memory.work_words.max(end);
        Ok(())
    }
}
