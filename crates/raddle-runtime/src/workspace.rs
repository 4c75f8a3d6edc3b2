//! What each run of a module needs for itself.

use std::sync::Arc;

use crate::Result;
use crate::interrupt::Interrupt;
use crate::library::Pool;
use crate::memory::{self, Region};
use crate::shared::CodeAndWeights;

/// An arena is laid out for the largest sizes, and smaller ones leave gaps all over it. It gets huge
/// pages once the product of a run's sizes is this share of the largest.
pub const DENSE_SHARE: f64 = 0.5;

/// The threads and the memory of one run at a time.
pub struct Workspace {
    /// Declared first, so that its threads stop before their memory goes.
    pool: Pool,
    arena: Region,
    is_dense: bool,
    /// For each of the module's calls. A buffer that has no place is null.
    pub arguments: Vec<Vec<*mut u8>>,
    pub shared: Arc<CodeAndWeights>,
}

// SAFETY: the pointers are into memory that it keeps, and the pool serves any one calling thread.
unsafe impl Send for Workspace {}

impl Workspace {
    pub fn new(shared: Arc<CodeAndWeights>) -> Result<Workspace> {
        let bytes = shared.memory_bytes() - shared.placement.weight_bytes;
        memory::require(bytes)?;
        let is_dense = shared.module.sizes.ranges.is_empty();
        let arena = if is_dense { Region::new(bytes) } else { Region::sparse(bytes) }?;
        let pool = shared.start_pool(&arena, shared.placement.arena_bytes())?;
        let mut workspace = Workspace { pool, arena, is_dense, arguments: Vec::new(), shared };
        let pointer = |&buffer: &usize| workspace.pointer(buffer).unwrap_or_default();
        let calls = workspace.shared.module.calls.iter();
        workspace.arguments =
            calls.map(|call| call.arguments.iter().map(pointer).collect()).collect();
        Ok(workspace)
    }

    /// The region of a buffer that has a place, and its offset there.
    pub fn place(&self, buffer: usize) -> Option<(&Region, usize)> {
        let CodeAndWeights { placement, weights, .. } = &*self.shared;
        Some(match (placement.offsets[buffer]?, placement.is_weight[buffer]) {
            (offset, true) => (weights, offset),
            (offset, false) => (&self.arena, offset - placement.weight_bytes),
        })
    }

    pub fn pointer(&self, buffer: usize) -> Option<*mut u8> {
        self.place(buffer).map(|(region, offset)| region.pointer(offset))
    }

    /// # Safety
    /// `sizes` are within the module's ranges. Any of the call's arguments that has no place here,
    /// or was changed, points at memory that suits those sizes.
    pub unsafe fn call(
        &mut self,
        position: usize,
        sizes: &[i64],
        interrupt: &Interrupt,
    ) -> Result<()> {
        let shares = self.shared.module.sizes.ranges.iter().zip(sizes);
        let shares = shares.map(|(range, &size)| size as f64 / range.most as f64);
        if !self.is_dense && shares.product::<f64>() >= DENSE_SHARE {
            self.is_dense = true;
            self.arena.advise(true);
        }
        let (call, arguments) = (&self.shared.module.calls[position], &self.arguments[position]);
        // SAFETY: the placement keeps one call's arguments apart, and the scratch suits every call.
        unsafe { self.pool.call(call, arguments, sizes, interrupt) }
    }
}
