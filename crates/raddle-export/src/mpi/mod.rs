//! A grid program as standalone C whose ranks each hold a part of x and y.
//!
//! The number of ranks is known only when it starts. So the kernels are those of one process, kept to
//! a share that each call is told, and the C files here say which, and exchange the halos.

mod tables;

use raddle_ir::{DType, Graph};
use raddle_mesh::grid::Error;
use raddle_mesh::grid::halos::Cuts;
use raddle_module::Module;
use raddle_runtime::POOL;
use raddle_target::Target;

use crate::cpu;
use crate::text::fill;

/// A nest that was cut, and then compiled with no setup.
pub struct Distributed<'a> {
    pub graph: &'a Graph,
    pub cuts: &'a Cuts,
    pub module: &'a Module,
    /// Of the files of the inputs, and then of the outputs.
    pub stems: &'a [String],
}

impl Distributed<'_> {
    /// Each file's name and text.
    pub fn sources(&self, target: &Target) -> Result<Vec<(&'static str, String)>, Error> {
        let uses_f16 = self.graph.ids().any(|id| self.graph[id].dtype == DType::F16);
        let mut parts = cpu::kernels::parts("stencil", self.module, target, uses_f16);
        parts.extend(self.tables()?);
        parts.push(("pool", POOL.join("\n")));
        let templates = [
            ("kernels.c", "@kernels@"),
            ("program.h", include_str!("program.h")),
            ("parts.h", include_str!("parts.h")),
            ("steps.h", include_str!("steps.h")),
            ("files.h", include_str!("files.h")),
            ("run.c", include_str!("run.c")),
            ("Makefile", include_str!("rules.mk")),
        ];
        Ok(templates.map(|(name, text)| (name, fill(text, "stencil", &parts))).into())
    }
}
