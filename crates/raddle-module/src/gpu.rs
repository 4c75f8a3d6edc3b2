//! What the runtime must know to start a GPU kernel.

use serde::{Deserialize, Serialize};

use raddle_ir::DType;

/// The most elements of a box along one dimension.
pub const MAX_BOX: i64 = 256;

/// A kernel's parameters are its tensor maps, then its buffers, then the address of a fault record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    /// Each with the position, among the call's arguments, of the buffer that it describes.
    pub maps: Vec<(usize, TensorMap)>,
}

/// How the copy engine sees a tensor. Lists run from the innermost dimension.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorMap {
    pub dtype: DType,
    /// Bytes from the start of the buffer.
    pub offset: i64,
    pub dims: Vec<i64>,
    /// In bytes, for each dimension but the first.
    pub strides: Vec<i64>,
    pub box_dims: Vec<i64>,
    pub element_strides: Vec<i64>,
    /// The span in bytes, or 0 for none.
    pub swizzle: i64,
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
