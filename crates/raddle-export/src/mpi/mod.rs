//! A stencil as a standalone program whose ranks each hold a part of x and y.
//!
//! The number of ranks is known only when it starts. So each sweep becomes stages over a box of dynamic
//! size, which are compiled like any others, and the C files here say which boxes they run on.

mod kernels;
mod storage;
mod tables;

use raddle_ir::Graph;
use raddle_module::Module;
use raddle_stencil::Error;
use raddle_stencil::sweeps::Sweeps;
use raddle_target::Target;

use crate::cpu;
use crate::text::fill;
use kernels::Kernels;

pub struct Distributed {
    sweeps: Sweeps,
    kernels: Kernels,
}

impl Distributed {
    pub fn new(sweeps: Sweeps) -> Result<Distributed, Error> {
        Ok(Distributed { kernels: Kernels::new(&sweeps)?, sweeps })
    }

    /// The stages of all the sweeps. No two sweeps share a tensor.
    pub fn graph(&self) -> &Graph {
        &self.kernels.graph
    }

    /// Each file's name and text, given what the graph was compiled to.
    pub fn sources(&self, module: &Module, target: &Target) -> Vec<(&'static str, String)> {
        // The tables name each kernel by the position of its source.
        assert!(module.setup.is_empty());
        let uses_f16 = false; // The dialect has no such type.
        let mut parts = cpu::kernels::parts("stencil", module, target, uses_f16);
        parts.extend(tables::parts(&self.sweeps, &self.kernels, module));
        let templates = [
            ("kernels.c", "@kernels@"),
            ("program.h", include_str!("program.h")),
            ("parts.h", include_str!("parts.h")),
            ("sweep.h", include_str!("sweep.h")),
            ("files.h", include_str!("files.h")),
            ("run.c", include_str!("run.c")),
            ("Makefile", include_str!("rules.mk")),
        ];
        templates.map(|(name, text)| (name, fill(text, "stencil", &parts))).into()
    }
}
