//! What the runtime must know to start a GPU kernel.

use serde::{Deserialize, Serialize};

use crate::DType;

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
}
