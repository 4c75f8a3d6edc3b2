//! What CUDA spells otherwise than C.

mod indices;
mod prelude;

use raddle_ir::Index;
use raddle_schedule::gpu::GpuIndex;

pub use prelude::prelude;

use super::Printer;
use super::operations::type_name;
use crate::low::gpu::{Cell, Device, Operand, Threads};
use crate::low::{Memory, MemoryId, Place, Type};

impl Printer<'_> {
    /// Declares the thread's indices and its memories, and gives the kernel's signature.
    pub(super) fn cuda_header(&mut self, Threads { launch, indices, ranges }: &Threads) -> String {
        self.ranges = ranges.clone();
        for (var, index) in indices.iter().filter(|each| ranges.get(each.0).count() > 1) {
            let (level, dimension) = match index {
                GpuIndex::Block(dimension) => ("block", dimension),
                GpuIndex::Thread(dimension) => ("thread", dimension),
            };
            self.line(format!("const int {var} = raddle_{level}({dimension});"));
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
        let threads: u32 = launch.block.iter().product();
        format!("RADDLE_KERNEL({threads}) KERNEL({})", parameters.join(", "))
    }

    pub(super) fn cuda_index(&self, index: &Index) -> String {
        let name = |var| self.loop_names.get(&var).cloned().unwrap_or_else(|| var.to_string());
        indices::index(index, &self.ranges, &name)
    }

    pub(super) fn cuda_cell(&self, id: MemoryId, address: &Index) -> String {
        let address = self.cuda_index(address);
        match &self.function.memories[id.0] {
            Memory { swizzle: 0, .. } => format!("m{}[{address}]", id.0),
            Memory { swizzle, dtype, .. } => {
                format!("m{}[raddle_swizzled<{swizzle}, {}>({address})]", id.0, dtype.bytes())
            }
        }
    }

    pub(super) fn device(&self, instruction: &Device) -> String {
        let cell = |own: &Cell| self.cuda_cell(own.memory, &own.address);
        match instruction {
            Device::Move { to, from, bytes } => {
                format!("raddle_move<{bytes}>(&{}, &{});", cell(to), cell(from))
            }
            Device::Forget(memory) => format!("raddle_forget(m{});", memory.0),
            Device::Barrier => "raddle_barrier();".into(),
            Device::ProxyFence => "raddle_proxy_fence();".into(),
            Device::InitBarrier(barrier) => format!("raddle_init(&{});", cell(barrier)),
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
                "raddle_wgmma_{columns}<{}, {}>(&{}, {}, {});",
                u8::from(a.is_transposed),
                u8::from(b.is_transposed),
                cell(results),
                self.descriptor(a),
                self.descriptor(b)
            ),
            Device::BeginMatrices(results) => format!("raddle_begin_matrices(m{});", results.0),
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
        let swizzle = self.function.memories[start.memory.0].swizzle;
        format!("raddle_descriptor({}, {leading}, {stride}, {swizzle})", self.unswizzled(start))
    }
}
