//! Puts a module's kernels into this process: its machine code, or a library of its C.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use memmap2::{Mmap, MmapMut};
use raddle_module::{ALIGNMENT, Module, padded};
use raddle_toolchain::{Build, kernel_units};

use crate::pool::Kernel;
use crate::{Error, Result};

pub struct Code {
    /// They die with what holds them.
    pub kernels: Vec<Kernel>,
    _holder: Holder,
}

#[expect(dead_code, reason = "they are only kept alive")]
enum Holder {
    Pages(Mmap),
    Library(libloading::Library),
}

impl Code {
    /// With a `build`, compiles the C that is not cached. Without one, the module has machine code
    /// for this processor.
    pub fn load(module: &Module, build: Option<&Build>) -> Result<Code> {
        let Some(build) = build else { return Code::map(module) };
        if !build.target.runs_here() {
            return Err(Error::WrongProcessor(build.target.name()));
        }
        let (symbols, mut units) = kernel_units(module);
        // A linker needs something to link.
        units.extend(units.is_empty().then(|| module.prelude.clone()));
        build.with_library(&units, |path| Code::open(path, &symbols))?
    }

    fn open(path: &Path, symbols: &[String]) -> Result<Code> {
        // SAFETY: the file was built from a module's sources, which define these symbols with this
        // type and have no initialisers.
        let open = || unsafe {
            let library = libloading::Library::new(path)?;
            let kernels = symbols.iter().map(|name| library.get(name.as_str()).map(|own| *own));
            Ok(Code {
                kernels: kernels.collect::<Result<_, _>>()?,
                _holder: Holder::Library(library),
            })
        };
        open().map_err(|error: libloading::Error| {
            Error::Load(std::error::Error::source(&error).unwrap_or(&error).to_string())
        })
    }

    /// The pages are filled first, and can no longer be written once they can be run.
    fn map(module: &Module) -> Result<Code> {
        assert!(module.sources.is_empty(), "C needs a compiler");
        let bytes = module.machine_code.iter().map(|own| padded(own.bytes.len())).sum::<usize>();
        let mut pages =
            MmapMut::map_anon(bytes + ALIGNMENT).map_err(|_| Error::OutOfMemory(bytes))?;
        let (mut starts, mut end) = (Vec::new(), 0);
        for code in &module.machine_code {
            pages[end..][..code.bytes.len()].copy_from_slice(&code.bytes);
            starts.push(pages[end..].as_ptr());
            end += padded(code.bytes.len());
        }
        let pages = pages.make_exec().map_err(Error::NoExecutableMemory)?;
        if std::env::var_os("RADDLE_PERF_MAP").is_some_and(|own| !own.is_empty()) {
            _ = name_for_perf(module, &starts)
                .inspect_err(|cause| tracing::warn!(%cause, "no map"));
        }
        let kernel = |(code, start): (&raddle_module::MachineCode, *const u8)| {
            let entry = start.wrapping_add(code.routines.last().expect("it has a kernel").start);
            // SAFETY: that routine is a function of this type.
            unsafe { std::mem::transmute::<*const u8, Kernel>(entry) }
        };
        let kernels = module.machine_code.iter().zip(starts).map(kernel).collect();
        Ok(Code { kernels, _holder: Holder::Pages(pages) })
    }
}

/// Adds each kernel to the file in which `perf` looks for the names of generated code.
fn name_for_perf(module: &Module, starts: &[*const u8]) -> std::io::Result<()> {
    let mut lines = String::new();
    for (number, (code, start)) in module.machine_code.iter().zip(starts).enumerate() {
        let name = module.name_of(number).escape_default();
        lines += &format!("{:x} {:x} raddle:{name}\n", start.addr(), code.bytes.len());
    }
    let mut options = OpenOptions::new();
    options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options.open(format!("/tmp/perf-{}.map", std::process::id()))?.write_all(lines.as_bytes())
}
