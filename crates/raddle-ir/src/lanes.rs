//! How wide a stage's vectors are, on which the rules and lowering must agree.

use crate::{DType, Tensor};

impl Tensor {
    /// The bytes that each element takes in a vector. That is less than an `f32`'s only if the stage
    /// computes with nothing but narrow integers.
    pub fn lane_bytes(&self) -> usize {
        let bytes =
            |dtype: DType| if dtype.is_integer() { dtype.bytes() } else { dtype.bytes().max(4) };
        let mut widest = bytes(self.dtype);
        if let Some(stage) = self.stage().filter(|_| widest < 4) {
            stage.body.visit(&mut |node| {
                // A truth is as wide as what was compared.
                if node.dtype() != DType::Bool || node.as_load().is_some() {
                    widest = widest.max(bytes(node.dtype()).min(4));
                }
            });
        }
        widest
    }
}
