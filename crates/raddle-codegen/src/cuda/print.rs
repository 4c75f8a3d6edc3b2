//! A thread's program as CUDA.

use std::fmt::Write;

use raddle_ir::{DType, Expr, ExprKind, Var};
use raddle_schedule::gpu::GpuIndex;

use super::low::{Cell, Function, Memory, MemoryId, Operand, Place, Stmt};
use super::operations::{combination, type_name};

pub struct Printer<'a> {
    pub function: &'a Function,
    text: String,
    depth: usize,
}

pub fn print(function: &Function) -> String {
    let mut printer = Printer { function, text: String::new(), depth: 0 };
    printer.header();
    printer.statements(&function.body);
    printer.text + "}\n"
}

pub fn name(var: Var) -> String {
    var.to_string()
}

impl Printer<'_> {
    fn line(&mut self, line: impl std::fmt::Display) {
        let indent = 2 * self.depth;
        writeln!(self.text, "{:indent$}{line}", "").expect("a string takes any text");
    }

    pub fn memory(&self, id: MemoryId) -> &Memory {
        &self.function.memories[id.0]
    }

    fn header(&mut self) {
        let Function { memories, launch, indices, .. } = self.function;
        let maps = (0..launch.maps.len()).map(|n| format!("RADDLE_MAP map{n}"));
        let buffers = memories.iter().enumerate().filter_map(|(n, memory)| {
            let Place::Global { is_written, .. } = memory.place else { return None };
            // A result may be read back by other threads, after a barrier.
            let (before, after) = if is_written { ("", "") } else { ("const ", "__restrict__ ") };
            Some(format!("{before}{} *{after}m{n}", type_name(memory.dtype)))
        });
        let parameters: Vec<_> =
            maps.chain(buffers).chain(["raddle_fault *fault".into()]).collect();
        let threads: u32 = launch.block.iter().product();
        self.line(format_args!("RADDLE_KERNEL({threads}) KERNEL({}) {{", parameters.join(", ")));
        self.depth += 1;
        for (var, index) in indices {
            let (level, dimension) = match index {
                GpuIndex::Block(dimension) => ("block", dimension),
                GpuIndex::Thread(dimension) => ("thread", dimension),
            };
            if self.function.ranges.get(*var).count() > 1 {
                self.line(format_args!("const int {} = raddle_{level}({dimension});", name(*var)));
            }
        }
        for (n, memory) in memories.iter().enumerate() {
            let (element, count) = (type_name(memory.dtype), memory.elements);
            match memory.place {
                Place::Global { .. } => {}
                Place::Shared { offset } => self.line(format_args!(
                    "{element} *const m{n} = ({element} *)(raddle_shared() + {offset});"
                )),
                Place::Registers => self.line(format_args!("alignas(16) {element} m{n}[{count}];")),
            }
        }
    }

    fn statements(&mut self, statements: &[Stmt]) {
        statements.iter().for_each(|statement| self.statement(statement));
    }

    fn nested(&mut self, opening: String, body: &[Stmt]) {
        self.line(opening + " {");
        self.depth += 1;
        self.statements(body);
        self.depth -= 1;
        self.line("}");
    }

    fn statement(&mut self, statement: &Stmt) {
        let line = match statement {
            Stmt::For { var, extent, is_unrolled, body } => {
                let (var, kind) = (name(*var), if *extent < 1 << 31 { "int" } else { "i64" });
                let unroll = if *is_unrolled { "RADDLE_UNROLL " } else { "" };
                return self.nested(
                    format!("{unroll}for ({kind} {var} = 0; {var} < {extent}; {var}++)"),
                    body,
                );
            }
            Stmt::If(conditions, body) => {
                return self.nested(format!("if ({})", self.test(conditions)), body);
            }
            Stmt::Store { to, value, .. } => {
                format!("{} = {};", self.cell(to), self.stored(to, value))
            }
            Stmt::Move { to, from, bytes, .. } => {
                format!("raddle_move<{bytes}>(&{}, &{});", self.cell(to), self.cell(from))
            }
            Stmt::Reuse(memory) if self.memory(*memory).place == Place::Registers => {
                format!("raddle_forget(m{});", memory.0)
            }
            Stmt::Reuse(_) => return,
            Stmt::Shuffle { cell, dtype, reducer, lanes } => {
                let own = self.cell(cell);
                let both = combination(
                    reducer.op(),
                    *dtype,
                    &own,
                    &format!("raddle_shuffle({own}, apart)"),
                );
                format!(
                    "RADDLE_UNROLL for (int apart = {}; apart > 0; apart /= 2) {own} = {both};",
                    lanes / 2
                )
            }
            Stmt::Barrier => "raddle_barrier();".into(),
            Stmt::ProxyFence => "raddle_proxy_fence();".into(),
            Stmt::InitBarrier(barrier) => format!("raddle_init(&{});", self.cell(barrier)),
            Stmt::Expect { barrier, bytes } => {
                format!("raddle_expect(&{}, {bytes});", self.cell(barrier))
            }
            Stmt::Wait { barrier, parity } => {
                format!("raddle_wait(&{}, {});", self.cell(barrier), self.index(parity))
            }
            Stmt::Bulk { map, tile, coordinates, barrier } => {
                let at: Vec<_> = coordinates.iter().map(|index| self.index(index)).collect();
                let (tile, at) = (self.unswizzled(tile), at.join(", "));
                match barrier {
                    Some(b) => {
                        format!("raddle_load_tile(map{map}, {tile}, &{}, {at});", self.cell(b))
                    }
                    None => format!("raddle_store_tile(map{map}, {tile}, {at});"),
                }
            }
            Stmt::FinishStores => "raddle_finish_stores();".into(),
            Stmt::Matrix { results, columns, operands: [a, b] } => format!(
                "raddle_wgmma_{columns}<{}, {}>(&{}, {}, {});",
                u8::from(a.is_transposed),
                u8::from(b.is_transposed),
                self.cell(results),
                self.descriptor(a),
                self.descriptor(b)
            ),
            Stmt::BeginMatrices(results) => format!("raddle_begin_matrices(m{});", results.0),
            Stmt::CommitMatrices => "raddle_commit_matrices();".into(),
            Stmt::FinishMatrices { results, pending } => {
                format!("raddle_finish_matrices<{pending}>(m{});", results.0)
            }
        };
        self.line(line);
    }

    /// The address that the hardware swizzles for itself.
    fn unswizzled(&self, cell: &Cell) -> String {
        format!("&m{}[{}]", cell.memory.0, self.index(&cell.address))
    }

    fn descriptor(&self, Operand { start, leading, stride, .. }: &Operand) -> String {
        let swizzle = self.memory(start.memory).swizzle;
        format!("raddle_descriptor({}, {leading}, {stride}, {swizzle})", self.unswizzled(start))
    }

    fn cell(&self, cell: &Cell) -> String {
        self.element(cell.memory, self.index(&cell.address))
    }

    pub fn element(&self, id: MemoryId, address: String) -> String {
        match self.memory(id) {
            Memory { swizzle: 0, .. } => format!("m{}[{address}]", id.0),
            Memory { swizzle, dtype, .. } => {
                format!("m{}[raddle_swizzled<{swizzle}, {}>({address})]", id.0, dtype.bytes())
            }
        }
    }

    fn stored(&self, to: &Cell, value: &Expr) -> String {
        let memory = self.memory(to.memory);
        match value.as_load() {
            Some(load) if self.memory(Cell::of(load).memory).dtype == memory.dtype => {
                self.loaded(load)
            }
            _ if memory.dtype == DType::F16 => {
                // The store rounds, so a cast need not.
                let wide = match value.kind() {
                    ExprKind::Cast(wide) if wide.dtype().is_float() => wide,
                    _ => value,
                };
                format!("raddle_narrow({})", self.value(wide))
            }
            _ => self.value(value),
        }
    }
}
