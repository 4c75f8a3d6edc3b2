//! `raddle show`.

use raddle_import::xtc;
use raddle_toolchain::{Build, Cache, Toolchain};

use super::arguments::{Format, Show, Stage};
use super::{console, csl, gpu, session};
use crate::error::{Error, Result};
use crate::stencil::Stencil;

pub fn show(arguments: &Show) -> Result<()> {
    let Show { shared, stage, format } = arguments;
    if format.is_some() && *stage != Stage::Graph {
        return Err(Error::usage("--format goes with --stage graph only"));
    }
    if let Some(arch) = csl::chosen(shared).filter(|_| *stage == Stage::Source) {
        return csl::show(shared, arch);
    }
    let mut options = shared.options()?;
    if *stage == Stage::Tma {
        options.target.get_or_insert_with(|| "cuda".to_owned());
    }
    if *stage == Stage::Tensorized && Stencil::is_named(&shared.program) {
        return console::print(Stencil::read(&shared.program, &options)?.tensorized()?);
    }
    let pipeline = session::open(shared, &options)?;
    let module = || pipeline.generate(&session::schedule(&pipeline)?.1);
    match stage {
        Stage::Graph if *format == Some(Format::Xtc) => {
            console::print(xtc::write_graph(&pipeline.source.graph).map_err(Error::refused)?)
        }
        Stage::Graph => console::print(pipeline.simplify()),
        Stage::Schedule => console::print(session::schedule(&pipeline)?.0),
        Stage::Loops => console::print(session::schedule(&pipeline)?.1),
        Stage::Tensorized => Err(Error::usage("only a .mlir stencil can be tensorized")),
        Stage::Tma => console::print(gpu::tensor_maps(&module()?)),
        Stage::Source if pipeline.target.gpu().is_some() => {
            console::print(module()?.cuda_source("kernel"))
        }
        Stage::Asm if let Some(device) = pipeline.target.gpu() => {
            console::print(gpu::assembly(&module()?, device)?)
        }
        Stage::Source => console::print(module()?.c_source()),
        Stage::Asm => {
            let (toolchain, cache) = (Toolchain::for_target(&pipeline.target)?, Cache::find()?);
            let assembly = Build::new(&toolchain, &cache, &pipeline.target).assembly(&module()?);
            console::print(assembly?)
        }
    }
}
