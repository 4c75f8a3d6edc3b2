use raddle_ir::TensorId;

use super::Rewriter;
use crate::Refusal;

impl Rewriter {
    pub(super) fn winograd(&mut self, _: TensorId, _: i64) -> Result<(), Refusal> {
        Err(Refusal::new("no convolution has a Winograd form", "leave this step out"))
    }
}
