//! `tensorize`: a stage's innermost loops become one `wgmma`, whose descriptors are read off the
//! addresses of its operands.

use raddle_ir::index::Facts;
use raddle_ir::{Condition, Contraction, DType, Index, Interval, Load, TensorId, Var};
use raddle_schedule::gpu::{WARPGROUP, WGMMA_BYTES, WGMMA_ROWS};
use raddle_schedule::nest::{Block, Loop, Site, loops, sites};
use raddle_schedule::{Action, Refusal};

use super::thread::Stmt;
use super::{Lowered, Lowerer};
use crate::low::gpu::{Cell, Device, Operand};
use crate::low::{MemoryId, Place};

const LAYOUT_HELP: &str = "store it in shared memory, with `swizzle(128)` and rows of 64 elements, \
                           as in `layout(i, k)` or `layout(j / 64, k, j % 64)`";

/// The variables that number an operand's rows or columns, with their extents, outermost first.
type Digits = [(Var, i64); 3];

/// The loops that `tensorize` leaves.
pub struct Instruction<'a> {
    depth: &'a Loop,
    /// One for the warpgroup, or one for its rows and one for the four threads of each.
    threads: Vec<&'a Loop>,
    /// A thread's results: the group of eight columns, the half of the rows, and the pair.
    own: [&'a Loop; 3],
}

impl<'a> Instruction<'a> {
    pub fn around(site: &Site<'a>) -> Option<Instruction<'a>> {
        let mut loops = site.loops.iter().copied().skip_while(|each| !each.is_instruction);
        let (depth, inner) = (loops.next()?, loops.skip_while(|each| each.extent == 1));
        let digits =
            Vec::from_iter(inner.filter(|each| each.extent > 1 || each.name.ends_with("_group")));
        let (threads, own) = digits.split_last_chunk()?;
        matches!(threads.len(), 1 | 2).then(|| Instruction {
            depth,
            threads: threads.to_vec(),
            own: *own,
        })
    }

    /// `index` where a thread supplies an operand from its registers: in one of two groups of eight
    /// steps of the sum, at one of its pair.
    pub fn in_fragment(&self, index: &Index, [group, pair]: [Index; 2]) -> Index {
        let quad = Index::from(self.threads[self.threads.len() - 1].var) % 4;
        index.replace(self.depth.var, &(group * 8 + quad * 2 + pair))
    }
}

impl<'a> Lowerer<'a> {
    pub(super) fn matrix(&mut self, depth: &'a Loop) -> Lowered {
        let is_tensorize = |action: &Action| matches!(action, Action::Tensorize { .. });
        let nest = self.nest;
        self.instruction(depth)
            .map_err(|refusal| nest.gpu.blame(refusal, depth.owner, is_tensorize))
    }

    fn instruction(&mut self, depth: &'a Loop) -> Lowered {
        let (inside, inner) = (sites(&depth.body), loops(&depth.body));
        let is_plain = self.is_sequential(depth) && inner.iter().all(|each| each.locals.is_empty());
        let (site, origin) = self.site(inside[0].block);
        let Some(instruction) =
            Instruction::around(&site).filter(|_| is_plain && inside.len() == 1)
        else {
            let reason = "the instruction's loops hold other work";
            return Err(Refusal::new(reason, "place stages further out"));
        };
        let (block, threads, [group, half, pair]) =
            (site.block, &instruction.threads, instruction.own);
        let shape = &self.geometry.block[..threads.len()];
        let tile =
            self.tile_of(origin).filter(|tile| tile.reducing.iter().all(|l| self.is_sequential(l)));
        let (Some(tile), [WARPGROUP] | [4, 32]) = (tile, shape) else {
            let reason =
                "it needs a whole reduction on one warpgroup, and `thread.x` for that alone";
            let help = "leave the reduction uncut and unbound, and bind other loops to `thread.y`";
            return Err(Refusal::new(reason, help));
        };
        let block_threads = self.geometry.all_threads(self.gpu) * self.geometry.resident();
        let needed = 4 * group.extent + self.gpu.wgmma_spare_registers;
        let most = self.gpu.registers_for_each_of(block_threads);
        if needed > most {
            let reason = format!(
                "it needs {needed} registers, and each of {block_threads} threads has {most}"
            );
            let widest = (most - self.gpu.wgmma_spare_registers) / 4 * 8;
            let help = format!("use at most {widest} columns, or fewer warpgroups");
            return Err(Refusal::new(reason, help));
        }
        let in_tile = |var| [group, half, pair].iter().any(|each| each.var == var);
        let results = Cell::new(tile.slot.memory, tile.slot.address.partition(in_tile).1);
        let guards = self.undecided(&site.loops, &block.guards);
        let reducing = guards.into_iter().filter(|guard| tile.is_reducing(guard));
        let (ragged, uniform): (Vec<_>, Vec<_>) =
            reducing.partition(|guard| guard.0.uses(depth.var));

        let [warp, row, quad] = [4, 8, 4].map(|extent| self.fresh(extent));
        let thread = Index::flatten(&[warp, row, quad].map(Index::from), &[4, 8, 4]);
        let rows = [(warp, 4), (half.var, 2), (row, 8)];
        let columns = [(group.var, group.extent), (quad, 4), (pair.var, 2)];
        let mut factors = self.factors(block, depth)?;
        factors.sort_by_key(|factor| factor.1.iter().any(|index| index.uses(pair.var)));
        let operand = |n: usize, own, other| {
            let (id, subscripts) = &factors[n];
            if self.locations[id].is_private {
                let fragment = self.fragment(&instruction, *id, subscripts);
                return fragment.filter(|_| n == 0 && ragged.is_empty()).ok_or_else(|| {
                    let reason = format!("`wgmma` cannot take `{}` from registers", self.graph[*id].name);
                    let help = "use shared memory, or give the rows' 16-bit operand the loops of the results";
                    Refusal::new(reason, help)
                });
            }
            let digits = thread.unflatten(&Vec::from_iter(threads.iter().map(|each| each.extent)));
            let value =
                |var| Some(digits[threads.iter().position(|each| each.var == var)?].clone());
            let plain = |index: &Index| index.substitute(&value).simplified(&self.ranges);
            let subscripts = &Vec::from_iter(subscripts.iter().map(plain));
            let ragged = Vec::from_iter(ragged.iter().map(|guard| guard.map(plain)));
            self.check_edges(*id, subscripts, &ragged)?;
            let (cell, name) = (self.cell(*id, subscripts, &self.ranges), &self.graph[*id].name);
            self.operand(&cell, own, other, depth.var).ok_or_else(|| {
                Refusal::new(format!("`wgmma` cannot read `{name}` as it is laid out"), LAYOUT_HELP)
            })
        };
        let operands = [operand(0, &rows, &columns)?, operand(1, &columns, &rows)?];
        let matrix = Stmt::Device(Device::Matrix { results, columns: 8 * group.extent, operands });
        Ok(Stmt::when(self.guards(&site.loops, block.stage, &uniform), vec![matrix]))
    }

    /// The two tiles whose products the block sums.
    fn factors(&self, block: &Block, depth: &Loop) -> Lowered<[(TensorId, Vec<Index>); 2]> {
        let body = block.body(self.graph).at(&block.bindings);
        let is_sum = self.graph[block.stage].contraction().is_some() && body.dtype() == DType::F32;
        let operands =
            Contraction::with_term(&body).filter(|_| is_sum).and_then(Contraction::operands);
        let dtype = operands.map_or(DType::F16, |own| self.graph[own[0].tensor].dtype);
        let tile = |load: &Load| {
            let memory = &self.output.frame.memories[self.locations.get(&load.tensor)?.memory.0];
            let fits = memory.dtype == dtype && !matches!(memory.place, Place::Argument(_));
            fits.then_some((load.tensor, load.affine()?))
        };
        let tiles = operands.and_then(|[a, b]| Some([tile(a)?, tile(b)?]));
        let Some(tiles) = tiles.filter(|_| dtype.is_half() || dtype == DType::F32) else {
            let reason =
                "`wgmma` sums the products of two tiles in shared memory, both of f16, bf16 or f32";
            let help = "write `sum(k) f32(a[i, k]) * f32(b[k, j])`, and `pack` both operands";
            return Err(Refusal::new(reason, help));
        };
        let wanted = WGMMA_BYTES / dtype.bytes() as i64;
        if depth.extent != wanted {
            let reason = format!("the depth is {}, and the operands are {dtype}", depth.extent);
            return Err(Refusal::new(reason, format!("use a depth of {wanted}")));
        } else if dtype == DType::F32 && !self.graph.may_round_products {
            let help =
                raddle_ir::message!("add `{}`, or use 16-bit operands", raddle_ir::Flag::Fast);
            return Err(Refusal::new("it would round the operands to 19 bits", help));
        }
        Ok(tiles)
    }

    /// A thread's eight elements of an operand in registers, if they lie together and in order.
    fn fragment(
        &self,
        instruction: &Instruction,
        id: TensorId,
        subscripts: &[Index],
    ) -> Option<Operand> {
        let cell = |n: i64| {
            let taken = |index: &Index| {
                let index = instruction.in_fragment(index, [n / 4, n % 2].map(Index::from));
                index.replace(instruction.own[1].var, &(n / 2 % 2).into())
            };
            self.cell(id, &Vec::from_iter(subscripts.iter().map(taken)), &self.ranges)
        };
        let start = cell(0);
        let is_dense = (1..8).all(|n| cell(n).address == start.address.clone() + n);
        let is_aligned = [start.address.step(), start.address.offset()].iter().all(|n| n % 8 == 0);
        let is_steady = instruction.own.iter().all(|each| !start.address.uses(each.var));
        let fits = is_dense && is_aligned && is_steady && self.graph[id].dtype.is_half();
        fits.then_some(Operand { start, leading: 0, stride: 0, is_transposed: false })
    }

    /// The instruction has no guards. Spare rows and columns must lie within the tile, and spare
    /// depth must hold zeros.
    fn check_edges(&self, id: TensorId, subscripts: &[Index], ragged: &[Condition]) -> Lowered<()> {
        let (tensor, storage) = (&self.graph[id], self.local_storage(id));
        let within = |indices: &[Index], shape: Vec<i64>| -> Vec<_> {
            indices.iter().zip(shape).flat_map(|(index, n)| Condition::within(index, n)).collect()
        };
        let facts = Facts::new(self.ranges.clone());
        let in_tile = within(&storage.position(subscripts), storage.shape());
        if !in_tile.iter().all(|goal| facts.proves(&goal.simplified(&self.ranges))) {
            let reason = format!("the instruction would read past the tile of `{}`", tensor.name);
            return Err(Refusal::new(reason, "make the tile a whole number of instructions"));
        }
        let inside = Vec::from_iter(
            tensor.axes.iter().zip(subscripts).flat_map(|(axis, at)| axis.holds(at)),
        );
        let in_tensor = facts.assuming(&inside);
        if ragged.iter().all(|it| self.locations[&id].is_zero_outside && in_tensor.proves(it)) {
            return Ok(());
        }
        let name = &tensor.name;
        let reason = format!("the depth is ragged, and `{name}` is not known to be zero past it");
        Err(Refusal::new(
            reason,
            "load the tile with `tma()`, or use splits that divide the reduction",
        ))
    }

    /// Proposes a descriptor from a few addresses, and checks it against all of them.
    fn operand(&self, cell: &Cell, own: &Digits, other: &Digits, depth: Var) -> Option<Operand> {
        let size = self.output.frame.memories[cell.memory.0].dtype.bytes() as i64;
        let (chunk, steps) = (16 / size, WGMMA_BYTES / size);
        let is_own = |var| var == depth || own.iter().any(|digit| digit.0 == var);
        let (inner, outer) = cell.address.partition(is_own);
        if inner.any_var(|var| !is_own(var)) || other.iter().any(|digit| outer.uses(digit.0)) {
            return None;
        }
        let (vars, shape): (Vec<_>, Vec<_>) = own.iter().copied().unzip();
        let at = |n: i64, k: i64| {
            let digits = Index::from(n).unflatten(&shape);
            let digit = |var| vars.iter().position(|each| *each == var).map(|p| digits[p].offset());
            size * inner.evaluate(&|var| digit(var).unwrap_or(k))
        };
        let count = shape.iter().product::<i64>();
        let offset = |n: i64, k: i64| if n < count { at(n, k) - at(0, 0) } else { 0 };
        let swizzle = self.output.frame.memories[cell.memory.0].swizzle;
        let (row, is_transposed) = (swizzle.max(16), offset(1, 0) == size && size == 2);
        let run = row / size;
        let (leading, stride) = match (is_transposed, swizzle) {
            (false, 0) | (true, 0) => (offset(0, chunk), offset(8, 0)),
            (false, _) => (16, offset(8, 0)),
            (true, _) => (offset(run, 0), offset(0, 8)),
        };
        let described = |n: i64, k: i64| match (is_transposed, swizzle) {
            (false, 0) => n % 8 * row + n / 8 * stride + k % chunk * size + k / chunk * leading,
            (false, _) => n % 8 * row + n / 8 * stride + k * size,
            (true, 0) => n % 8 * size + n / 8 * stride + k % 8 * row + k / 8 * leading,
            (true, _) => n % run * size + n / run * leading + k % 8 * row + k / 8 * stride,
        };
        let is_described = (0..count).all(|n| (0..steps).all(|k| described(n, k) == offset(n, k)));

        // The swizzle follows the address, so eight rows must start on one repeat of its pattern.
        let (start, period) =
            (outer + at(0, 0) / size, if swizzle == 0 { 16 } else { 8 * swizzle });
        let bytes = start.clone() * size;
        let slack = if is_transposed || swizzle == 0 { 0 } else { row - WGMMA_BYTES };
        let phase = (bytes.clone() % period).simplified(&self.ranges).bounds(&self.ranges);
        let is_aligned = Interval::new(0, slack).contains(phase)
            && [bytes.step(), bytes.offset(), leading].iter().all(|n| n % 16 == 0)
            && stride % period == 0
            && (leading % period == 0 || !is_transposed);
        let fits =
            [leading, stride].iter().all(|n| (0..1 << 18).contains(n)) && count <= 4 * WGMMA_ROWS;
        let operand =
            Operand { start: Cell::new(cell.memory, start), leading, stride, is_transposed };
        (is_described && is_aligned && fits).then_some(operand)
    }
}

/// The registers of its instructions, if it is made of matrix instructions alone.
fn results(statement: &Stmt) -> Option<MemoryId> {
    match statement {
        Stmt::Device(Device::Matrix { results, .. }) => Some(results.memory),
        _ => {
            if let [only] = statement.body() {
                results(only)
            } else {
                None
            }
        }
    }
}

/// The registers that its instructions take an operand from.
fn in_registers(statement: &Stmt) -> Option<MemoryId> {
    statement.all().into_iter().find_map(|inner| match inner {
        Stmt::Device(Device::Matrix { operands: [rows, _], .. }) => {
            (rows.stride == 0).then_some(rows.start.memory)
        }
        _ => None,
    })
}

/// Whether the statements are one group of instructions, with all its operands among `memories`.
pub fn reads_only(statements: &[Stmt], memories: &[MemoryId]) -> bool {
    let is_listed = |inner: &&Stmt| match inner {
        Stmt::Device(Device::Matrix { operands, .. }) => {
            operands.iter().all(|o| memories.contains(&o.start.memory))
        }
        _ => true,
    };
    matches!(statements, [only] if results(only).is_some() && only.all().iter().all(is_listed))
}

/// Brackets each run of instructions that is not yet a group, leaving `pending` groups running.
pub fn in_groups(statements: Vec<Stmt>, pending: i64) -> Vec<Stmt> {
    let mut grouped = Vec::new();
    for statement in statements {
        match results(&statement) {
            Some(_) if matches!(grouped.last(), Some(Stmt::Device(Device::BeginMatrices(..)))) => {
                grouped.push(statement)
            }
            Some(results) => grouped.extend([
                Stmt::Device(Device::BeginMatrices(results, in_registers(&statement))),
                statement,
                Stmt::Device(Device::CommitMatrices),
                Stmt::Device(Device::FinishMatrices { results, pending }),
            ]),
            None => grouped.push(statement.map_body(|body| in_groups(body, pending))),
        }
    }
    grouped
}
