//! `raddle show`.

use raddle_driver::{Compiler, Error, Result, Stencil};
use raddle_import::xtc;
use raddle_lang::diagnostic::Source as Text;
use raddle_module::Module;
use raddle_schedule::Nest;
use raddle_toolchain::{Build, Cache, Toolchain, nvrtc};
use serde_json::json;

use super::arguments::{Format, Show, Stage};
use super::console::print;
use super::{csl, shared::warn};

pub fn show(arguments: &Show) -> Result<()> {
    let Show { shared, stage, format } = arguments;
    if format.is_some() && *stage != Stage::Graph {
        return Err(Error::usage("--format goes with --stage graph only"));
    }
    if let Some(arch) = csl::chosen(shared).filter(|_| *stage == Stage::Source) {
        return csl::show(shared, arch);
    }
    let mut options =
        if *stage == Stage::Source { shared.options_for_source()? } else { shared.options()? };
    if *stage == Stage::Tma {
        options.target.get_or_insert_with(|| "cuda".to_owned());
    }
    if *stage == Stage::Tensorized && Stencil::is_named(&shared.program) {
        let stencil = Stencil::read(Text::read(&shared.program)?, options.entry.as_deref())?;
        return print(stencil.to(|program| program.tensorized())?);
    }
    let pipeline = shared.open(options)?;
    let target = &pipeline.machine.target;
    let tell = |nest: &Nest| nest.warnings.iter().for_each(warn(&pipeline));
    let schedule = || pipeline.schedule().inspect(|(_, nest)| tell(nest));
    let module = || pipeline.generate().inspect(|(_, nest, _)| tell(nest)).map(|all| all.2);
    match stage {
        Stage::Graph if *format == Some(Format::Xtc) => {
            print(xtc::write_graph(&pipeline.source.graph)?)
        }
        Stage::Graph => print(pipeline.simplify()),
        Stage::Schedule => print(schedule()?.0),
        Stage::Loops => print(schedule()?.1),
        Stage::Low => {
            let (_, nest, low) = pipeline.lower(|nest| raddle_codegen::show(nest, target, None))?;
            tell(&nest);
            print(low)
        }
        Stage::Tensorized => Err(Error::usage("only a .mlir stencil can be tensorized")),
        Stage::Tma => print(tensor_maps(&module()?)),
        Stage::Source if target.gpu().is_some() => print(module()?.cuda_source("kernel")),
        Stage::Source => print(module()?.c_source()),
        Stage::Asm if let Some(gpu) = target.gpu() => print(nvrtc::assembly(&module()?, gpu)?),
        Stage::Asm if pipeline.machine.compiler == Compiler::Builtin => print(listing(&module()?)),
        Stage::Asm => {
            let (toolchain, cache) = (Toolchain::for_target(target)?, Cache::find()?);
            print(Build::new(&toolchain, &cache, target).assembly(&module()?)?)
        }
    }
}

/// Each distinct kernel's instructions, under the name of its first call.
fn listing(module: &Module) -> String {
    let kernel = |(number, code)| {
        format!("# {}\n{}", module.name_of(number), raddle_codegen::disassemble(code))
    };
    Vec::from_iter(module.machine_code.iter().enumerate().map(kernel)).join("\n").trim_end().into()
}

fn tensor_maps(module: &Module) -> serde_json::Value {
    let launches = module.setup.iter().chain(&module.calls).flat_map(|call| &call.launches);
    let entry = |(_, map): &(usize, raddle_module::gpu::TensorMap<_>)| {
        let map = map.at_sizes(&module.sizes.typical());
        json!({
            "dims": map.dims, "strides": map.strides, "box": map.box_dims,
            "element_strides": map.element_strides, "swizzle": map.swizzle,
        })
    };
    launches.flat_map(|launch| &launch.maps).map(entry).collect()
}
