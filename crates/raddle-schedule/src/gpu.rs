//! What the steps for GPUs add to a nest.
//!
//! None of it changes what the nest means. A bound spatial loop is a parallel one, and a bound
//! reduction is a serial one until lowering combines its threads or refuses it.

use std::fmt;

use raddle_ir::TensorId;
use rustc_hash::FxHashMap;

use crate::{Action, Refusal, Step};

/// A dimension of the grid or of a block, from 0 for `x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuIndex {
    Block(usize),
    Thread(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// One copy for each block.
    Shared,
    /// In each thread's registers.
    Local,
}

/// The threads that issue one matrix instruction together.
pub const WARPGROUP: i64 = 128;
/// The rows of a matrix instruction, and its depth in bytes.
pub const WGMMA_ROWS: i64 = 64;
pub const WGMMA_BYTES: i64 = 32;
/// The same instruction, with the four threads of a row on `thread.x` and the rows on `thread.y`.
pub const WGMMA_XY: &str = "wgmma_xy";

impl GpuIndex {
    pub fn named(name: &str) -> Option<GpuIndex> {
        let mut all = (0..3).flat_map(|n| [GpuIndex::Block(n), GpuIndex::Thread(n)]);
        all.find(|index| index.to_string() == name)
    }
}

impl fmt::Display for GpuIndex {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (level, dimension) = match *self {
            GpuIndex::Block(dimension) => ("block", dimension),
            GpuIndex::Thread(dimension) => ("thread", dimension),
        };
        write!(f, "{level}.{}", ["x", "y", "z"][dimension])
    }
}

impl Space {
    pub fn named(name: &str) -> Option<Space> {
        [Space::Shared, Space::Local].into_iter().find(|space| space.to_string() == name)
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(["shared", "local"][*self as usize])
    }
}

/// Each stage's steps for GPUs. Of two that say the same thing, the later holds.
#[derive(Clone, Debug, Default)]
pub struct GpuSteps(pub(crate) FxHashMap<TensorId, Vec<Step>>);

pub(crate) fn space_in(steps: &[Step]) -> Option<Space> {
    steps.iter().rev().find_map(|step| match step.action {
        Action::StoreIn { space } => Some(space),
        Action::Swizzle { .. } => Some(Space::Shared),
        _ => None,
    })
}

impl GpuSteps {
    pub fn of(&self, id: TensorId) -> &[Step] {
        self.0.get(&id).map_or(&[], Vec::as_slice)
    }

    pub fn space(&self, id: TensorId) -> Option<Space> {
        space_in(self.of(id))
    }

    /// In bytes, or 0 for none.
    pub fn swizzle(&self, id: TensorId) -> i64 {
        let span = |step: &Step| match step.action {
            Action::Swizzle { bytes } => Some(bytes),
            _ => None,
        };
        self.of(id).iter().rev().find_map(span).unwrap_or(0)
    }

    pub fn is_bulk_copy(&self, id: TensorId) -> bool {
        self.of(id).iter().any(|step| step.action == Action::Tma)
    }

    /// Blames the stage's last step of a kind, if it has one.
    pub fn blame(&self, refusal: Refusal, id: TensorId, kind: impl Fn(&Action) -> bool) -> Refusal {
        self.of(id).iter().rfind(|step| kind(&step.action)).into_iter().fold(refusal, Refusal::at)
    }
}
