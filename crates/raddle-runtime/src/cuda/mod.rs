//! Runs CUDA modules, on a GPU or emulated.

use raddle_ir::module::Module;
use raddle_target::Target;

use crate::{Cache, Error, Loaded};

pub fn load(_: &Module, _: &Target, _: &Cache) -> Result<Box<dyn Loaded>, Error> {
    Err(Error::NoGpu("this build cannot run CUDA".into()))
}
