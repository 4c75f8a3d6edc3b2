//! What the runtime must know to start a GPU kernel.

mod tile_copy;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use raddle_ir::{DType, Index};

pub use tile_copy::{Inferred, TileCopy};

/// The most elements of a box along one dimension.
pub const MAX_BOX: i64 = 256;

/// A kernel's parameters are its tensor maps, its buffers, the address of a fault record, its sizes
/// and, in a time loop, the number of the step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// Position in [`crate::Module::sources`].
    pub source: usize,
    /// Along each dimension, the iterations of the loops that share it.
    pub grid: [Vec<Index>; 3],
    /// Under `persist`, the most blocks for each multiprocessor.
    pub resident: Option<u32>,
    pub block: [u32; 3],
    pub shared_bytes: u32,
    /// For each buffer, its positions among the call's arguments in steps 0, 1, ..., in turn.
    pub arguments: Vec<Vec<usize>>,
    /// Each with the position, among those, of the buffer that it describes.
    pub maps: Vec<(usize, TensorMap<Index>)>,
    /// The positions of the sizes that it takes.
    pub sizes: Vec<usize>,
    /// Its part of the call's checks.
    pub checks: Range<usize>,
}

impl Launch {
    /// The blocks along each dimension, before `persist` limits them.
    pub fn blocks(&self, sizes: &[i64]) -> [i64; 3] {
        let count = |own: &Index| own.at_sizes(sizes).max(0);
        self.grid.each_ref().map(|all| all.iter().map(count).fold(1, i64::saturating_mul))
    }
}

/// The steps of a time loop, each of which makes all of a call's launches. Buffers are given by
/// their positions among the call's arguments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repeat {
    pub steps: i64,
    /// An integer. No more steps than that are taken.
    pub count: Option<usize>,
    /// After so many launches of a step, the loop ends unless this truth holds.
    pub condition: Option<(usize, usize)>,
}

/// How the copy engine sees a tensor. Lists run from the innermost dimension.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorMap<N = i64> {
    pub dtype: DType,
    /// Whether a load rounds `f32` to the 19 bits that the tensor cores take.
    pub rounds: bool,
    /// Bytes from the start of the buffer.
    pub offset: i64,
    pub dims: Vec<N>,
    /// In bytes, for each dimension but the first.
    pub strides: Vec<N>,
    pub box_dims: Vec<i64>,
    pub element_strides: Vec<i64>,
    /// The span in bytes, or 0 for none.
    pub swizzle: i64,
}

impl<N> TensorMap<N> {
    pub fn with<M>(&self, dims: Vec<M>, strides: Vec<M>) -> TensorMap<M> {
        let (box_dims, element_strides) = (self.box_dims.clone(), self.element_strides.clone());
        let TensorMap { dtype, rounds, offset, swizzle, .. } = *self;
        TensorMap { dtype, rounds, offset, dims, strides, box_dims, element_strides, swizzle }
    }
}

impl TensorMap<Index> {
    /// An empty tensor has no map, so it gets that of one element.
    pub fn at_sizes(&self, sizes: &[i64]) -> TensorMap {
        let each =
            |all: &[Index], least| all.iter().map(|n| n.at_sizes(sizes).max(least)).collect();
        self.with(each(&self.dims, 1), each(&self.strides, 16))
    }
}

impl TensorMap {
    /// How many elements one copy moves along each dimension.
    pub fn tile(&self) -> Vec<i64> {
        let moved = |(&length, &step): (&i64, &i64)| (length + step - 1) / step;
        self.box_dims.iter().zip(&self.element_strides).map(moved).collect()
    }

    pub fn tile_bytes(&self) -> i64 {
        self.tile().iter().product::<i64>() * self.dtype.bytes() as i64
    }

    /// The first rule of `cuTensorMapEncodeTiled` that it breaks: the driver would not say which.
    pub fn broken_rule(&self) -> Option<String> {
        let row = self.box_dims[0] * self.dtype.bytes() as i64;
        let first = |values: &[i64], is_legal: fn(i64) -> bool| {
            values.iter().copied().find(|&value| !is_legal(value))
        };
        Some(if self.dims.len() > 5 {
            format!("the map would have rank {}, and the most is 5", self.dims.len())
        } else if self.offset % 16 != 0 {
            format!("the base address is {} bytes past a multiple of 16", self.offset % 16)
        } else if let Some(n) = first(&self.dims, |n| (1..=1 << 32).contains(&n)) {
            format!("a dimension of {n} elements is outside 1 to 2^32")
        } else if let Some(n) = first(&self.strides, |n| n % 16 == 0 && (1..1 << 40).contains(&n)) {
            format!("a stride of {n} bytes is not a multiple of 16 below 2^40")
        } else if self.element_strides[0] != 1 {
            "the innermost dimension cannot have an element stride".to_owned()
        } else if let Some(n) = first(&self.element_strides, |n| (1..=8).contains(&n)) {
            format!("an element stride of {n} is above 8")
        } else if let Some(n) = first(&self.box_dims, |n| (1..=MAX_BOX).contains(&n)) {
            format!("a box of {n} elements along one dimension is above {MAX_BOX}")
        } else if row % 16 != 0 {
            format!("the box's rows have {row} bytes, which is not a multiple of 16")
        } else if self.swizzle != 0 && row != self.swizzle {
            let relation = if row > self.swizzle { "wider" } else { "narrower" };
            format!("rows of {row} bytes are {relation} than the swizzle span of {}", self.swizzle)
        } else {
            return None;
        })
    }
}

/// A launch in one run and one step. Addresses are the device's.
#[derive(Clone, Debug)]
pub struct Dispatch {
    pub source: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    /// Each with the address of its buffer.
    pub maps: Vec<(u64, TensorMap)>,
    /// Its buffers, then its fault record.
    pub pointers: Vec<u64>,
    pub numbers: Vec<i64>,
    /// The start and the length of each buffer that holds nothing before it.
    pub results: Vec<(u64, usize)>,
}

/// The loads and stores of whole warps, as the emulator counts them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Accesses {
    pub global: u64,
    /// Those that touch more than twice the 32-byte sectors that their bytes would fill.
    pub uncoalesced: u64,
    pub shared: u64,
    /// Those that need two words of one bank at once.
    pub conflicting: u64,
}
