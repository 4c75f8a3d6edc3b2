//! The memory of an exported run: its arena, and then the calling thread's scratch.

use raddle_ir::{Index, Ranges};
use raddle_module::{ALIGNMENT, Module, padded};

use crate::entry::{self, Entry};
use crate::text::{Parts, buffer_bytes, extent, list};

/// The same module, with each size and each buffer as large as it can be.
fn at_most(module: &Module) -> Module {
    let most = |index: &mut Index| *index = index.bounds(&Ranges::default()).max.into();
    let mut largest = module.clone();
    largest.buffers.iter_mut().flat_map(|own| &mut own.extents).for_each(most);
    largest.calls.iter_mut().flat_map(|own| &mut own.scratch).for_each(most);
    largest
}

fn scratch_bytes(module: &Module) -> usize {
    let typical = module.sizes.typical();
    padded(module.calls.iter().map(|call| call.scratch_bytes(&typical)).max().unwrap_or(0))
}

/// The most memory that one run needs besides its weights, inputs and outputs, unless a size has no
/// declared range. Never 0, so that it can be the length of an array.
pub fn workspace_bytes(module: &Module) -> Option<usize> {
    module.sizes.ranges.iter().all(|size| size.is_declared).then_some(())?;
    let largest = at_most(module);
    let places = entry::placement(module).phases[0].lay_out(&largest, &module.sizes.typical());
    let arena = places.iter().map(|place| place.end).max().unwrap_or(0);
    Some(arena.saturating_add(scratch_bytes(&largest)).max(ALIGNMENT))
}

pub fn parts(entry: &Entry) -> Parts {
    let (module, slots) = (entry.module, &entry.placement.phases[0].slots);
    let bytes = slots.iter().map(|slot| buffer_bytes(&module.buffers[slot.buffer]));
    let beyond = slots.iter().flat_map(|slot| slot.beyond.iter().map(|&n| n as i64).chain([-1]));
    let mut scratch = Vec::from_iter(module.calls.iter().flat_map(|call| &call.scratch));
    scratch.sort();
    scratch.dedup();
    let upper = entry.interface.name.to_ascii_uppercase();
    let most = workspace_bytes(module);
    vec![
        ("slot_count", slots.len().to_string()),
        ("slot_bytes", list(bytes.chain(["0".to_owned()]))),
        ("beyond", list(beyond.chain([-1]))),
        ("scratch", list(scratch.into_iter().map(extent).chain(["0".to_owned()]))),
        (
            "workspace_macro",
            most.map_or(String::new(), |own| {
                format!("#define {upper}_WORKSPACE_BYTES ((size_t){own})\n")
            }),
        ),
        (
            "scratch_bytes",
            most.map_or_else(|| scratch_bytes(module), |_| scratch_bytes(&at_most(module)))
                .to_string(),
        ),
    ]
}
