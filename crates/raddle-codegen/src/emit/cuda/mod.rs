//! What CUDA spells otherwise than C.

mod indices;
mod prelude;

use raddle_ir::{Index, Var};

pub use prelude::prelude;

use super::Printer;
use super::operations::type_name;
use crate::low::gpu::{Cell, Device, Given, Operand, Threads};
use crate::low::{Memory, MemoryId, Place, Type};

impl<'a> Printer<'a> {
    /// Declares the thread's indices and its memories, and gives the kernel's signature.
    pub(super) fn cuda_header(&mut self, threads: &Threads) -> String {
        let Threads { launch, given, ranges, .. } = threads;
        self.ranges = ranges.clone();
        for (var, source) in given {
            let value = match source {
                Given::Thread(dimension) => format!("raddle_thread({dimension})"),
                Given::Warp => "raddle_warp()".into(),
                Given::Lane => "raddle_thread(0) % 32".into(),
                Given::Turns => {
                    let counts =
                        launch.grid[0].iter().map(|own| format!("(u32)({})", self.cuda_index(own)));
                    format!("raddle_turns({})", Vec::from_iter(counts).join(" * "))
                }
                Given::Computed(index) => self.cuda_index(index),
                Given::Step => continue,
            };
            self.line(format!("const int {var} = {value};"));
        }
        for dimension in (0..3).filter(|_| launch.resident.is_none()) {
            self.locate(dimension, format!("raddle_block({dimension})"));
        }
        let maps = (0..launch.maps.len()).map(|n| format!("RADDLE_MAP map{n}"));
        let mut parameters = Vec::from_iter(maps);
        for (n, memory) in self.function.memories.iter().enumerate() {
            let (element, count) = (type_name(Type::scalar(memory.dtype)), memory.elements);
            match memory.place {
                Place::Block(offset) => self.line(format!(
                    "{element} *const m{n} = ({element} *)(raddle_shared() + {offset});"
                )),
                Place::Local => self.line(format!("alignas(16) {element} m{n}[{count}];")),
                _ if memory.is_read_only => {
                    parameters.push(format!("const {element} *__restrict__ m{n}"))
                }
                // A result may be read back by other threads, after a barrier.
                _ => parameters.push(format!("{element} *m{n}")),
            }
        }
        parameters.push("raddle_fault *call".into());
        parameters.extend(launch.sizes.iter().map(|position| format!("const int size{position}")));
        let step = given.iter().find(|own| matches!(own.1, Given::Step));
        parameters.extend(step.map(|own| format!("const i64 {}", own.0)));
        let bounds = [launch.block.iter().product()].into_iter().chain(launch.resident);
        let bounds = Vec::from_iter(bounds.map(|n: u32| n.to_string())).join(", ");
        format!("RADDLE_KERNEL({bounds}) KERNEL({})", parameters.join(", "))
    }

    fn threads(&self) -> &'a Threads {
        self.function.threads.as_ref().expect("it is for a GPU")
    }

    /// Declares the loops that share a dimension of the grid, as the digits of `number`.
    fn locate(&mut self, dimension: usize, mut number: String) {
        let Threads { blocks, launch, .. } = self.threads();
        for (n, (var, count)) in
            blocks[dimension].iter().zip(&launch.grid[dimension]).enumerate().rev()
        {
            let count = format!("(u32)({})", self.cuda_index(count));
            let digit = if n == 0 { number.clone() } else { format!("{number} % {count}") };
            self.line(format!("const int {var} = {digit};"));
            number = format!("{number} / {count}");
        }
    }

    /// A cell that a thread reads (`in`) or writes (`out`). The emulator watches all but its own.
    pub(super) fn watched(&self, way: &str, id: MemoryId, address: &Index) -> String {
        let cell = self.cuda_cell(id, address);
        let is_own = self.function.memories[id.0].place == Place::Local;
        if is_own { cell } else { format!("raddle_{way}({cell})") }
    }

    pub(super) fn cuda_index(&self, index: &Index) -> String {
        let name = |var: Var| self.loop_names.get(&var).cloned().unwrap_or_else(|| var.to_string());
        indices::index(index, &self.ranges, &name)
    }

    fn cuda_cell(&self, id: MemoryId, address: &Index) -> String {
        let address = self.cuda_index(address);
        match &self.function.memories[id.0] {
            Memory { swizzle: 0, .. } => format!("m{}[{address}]", id.0),
            Memory { swizzle, dtype, .. } => {
                format!("m{}[raddle_swizzled<{swizzle}, {}>({address})]", id.0, dtype.bytes())
            }
        }
    }

    pub(super) fn device(&mut self, instruction: &Device) {
        match instruction {
            Device::Locate(turn) => {
                self.locate(0, format!("raddle_tile({})", self.loop_names[turn]))
            }
            _ => self.line(self.call(instruction)),
        }
    }

    fn call(&self, instruction: &Device) -> String {
        let cell = |own: &Cell| self.cuda_cell(own.memory, &own.address);
        match instruction {
            Device::Move { to, from, bytes } => {
                format!("raddle_move<{bytes}>(&{}, &{});", cell(to), cell(from))
            }
            Device::Forget(memory) => format!("raddle_forget(m{});", memory.0),
            Device::Locate(_) => unreachable!("it is no call"),
            Device::Barrier if let Some(count) = self.threads().workers => {
                format!("raddle_barrier_of({count});")
            }
            Device::Barrier | Device::BarrierOfAll => "raddle_barrier();".into(),
            Device::Exit => "return;".into(),
            Device::ProxyFence => "raddle_proxy_fence();".into(),
            Device::InitBarrier { barrier, arrivals } => {
                format!("raddle_init(&{}, {arrivals});", cell(barrier))
            }
            Device::Prefetch(line) => format!("raddle_prefetch(&{});", cell(line)),
            Device::Release(barrier) => format!("raddle_release(&{});", cell(barrier)),
            Device::Expect { barrier, bytes } => {
                format!("raddle_expect(&{}, {bytes});", cell(barrier))
            }
            Device::Wait { barrier, parity } => {
                format!("raddle_wait(&{}, {});", cell(barrier), self.cuda_index(parity))
            }
            Device::Bulk { map, tile, coordinates, barrier } => {
                let at: Vec<_> = coordinates.iter().map(|index| self.cuda_index(index)).collect();
                let (tile, at) = (self.unswizzled(tile), at.join(", "));
                match barrier {
                    Some(b) => {
                        format!("raddle_load_tile(map{map}, {tile}, &{}, {at});", cell(b))
                    }
                    None => format!("raddle_store_tile(map{map}, {tile}, {at});"),
                }
            }
            Device::FinishStores => "raddle_finish_stores();".into(),
            Device::Matrix { results, columns, operands: [a, b] } => format!(
                "{}<{}, {}>(&{}, {}, {});",
                prelude::Wgmma::of(self.function, *columns, a).name(),
                u8::from(a.is_transposed),
                u8::from(b.is_transposed),
                cell(results),
                self.descriptor(a),
                self.descriptor(b)
            ),
            Device::BeginMatrices(results, operand) => {
                let pin =
                    operand.map_or(String::new(), |own| format!("raddle_pin_pairs(m{}); ", own.0));
                format!("{pin}raddle_begin_matrices(m{});", results.0)
            }
            Device::CommitMatrices => "raddle_commit_matrices();".into(),
            Device::FinishMatrices { results, pending } => {
                format!("raddle_finish_matrices<{pending}>(m{});", results.0)
            }
        }
    }

    /// The address that the hardware swizzles for itself.
    fn unswizzled(&self, cell: &Cell) -> String {
        format!("&m{}[{}]", cell.memory.0, self.cuda_index(&cell.address))
    }

    fn descriptor(&self, Operand { start, leading, stride, .. }: &Operand) -> String {
        let Memory { swizzle, place, .. } = &self.function.memories[start.memory.0];
        if *place == Place::Local {
            return format!("(const u32 *){}", self.unswizzled(start));
        }
        format!("raddle_descriptor({}, {leading}, {stride}, {swizzle})", self.unswizzled(start))
    }
}
