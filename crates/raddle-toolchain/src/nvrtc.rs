//! Compiles CUDA with NVRTC, which is loaded when it is first needed and needs no GPU.

use std::ffi::{CString, c_char};
use std::path::PathBuf;
use std::sync::OnceLock;

use cudarc::nvrtc::{result, sys};
use raddle_module::Module;
use raddle_target::Gpu;
use rayon::prelude::*;

use crate::cache::key;
use crate::{Cache, Error, Result};

/// The first to know Hopper's own instructions.
const OLDEST: (i32, i32) = (12, 0);

/// Where a variable says that something is installed, and the libraries' folders below that.
const INSTALLATIONS: [(&str, &str); 4] = [
    ("VIRTUAL_ENV", "lib/python*/site-packages/nvidia/*/lib"),
    ("CONDA_PREFIX", "lib/python*/site-packages/nvidia/*/lib"),
    ("CUDA_HOME", "lib64"),
    ("CUDA_PATH", "lib64"),
];

static PACKAGE_FOLDERS: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Names the `nvidia` folders of the running Python.
pub fn set_package_folders(folders: Vec<PathBuf>) {
    PACKAGE_FOLDERS.set(folders).ok();
}

/// Loads NVRTC for good from a folder that the system's loader does not search. From then on the
/// loader finds it, and the library that it needs, by their names.
fn load_from_elsewhere() -> Option<()> {
    let packages = PACKAGE_FOLDERS.get().into_iter().flatten().map(|own| (own.clone(), "*/lib"));
    let installed = |&(name, below)| Some((std::env::var_os(name)?.into(), below));
    let named = INSTALLATIONS.iter().filter_map(installed);
    let roots = packages.chain(named).chain([("/usr/local/cuda".into(), "lib64")]);
    let files = |root: &std::path::Path, pattern: &str| {
        let pattern = format!("{}/{pattern}", glob::Pattern::escape(&root.to_string_lossy()));
        glob::glob(&pattern).into_iter().flatten().flatten()
    };
    let search = |(root, below): (PathBuf, _)| files(&root, &format!("{below}/libnvrtc.so.1[23]"));
    let library = roots.filter(|(root, _)| root.is_absolute()).flat_map(search).next()?;
    let mut both = files(library.parent()?, "libnvrtc-builtins.so.*").chain([library]);
    // SAFETY: the libraries are NVIDIA's.
    both.try_for_each(|path| unsafe { libloading::Library::new(path) }.map(std::mem::forget).ok())
}

pub fn version() -> Result<(i32, i32)> {
    static FOUND: OnceLock<Option<(i32, i32)>> = OnceLock::new();
    let find = || {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the library is NVIDIA's, and the call only writes the two numbers.
        unsafe {
            let is_present = || sys::is_culib_present();
            (is_present() || (load_from_elsewhere().is_some() && is_present()))
                .then(|| sys::nvrtcVersion(&raw mut major, &raw mut minor))
        }?;
        Some((major, minor))
    };
    match *FOUND.get_or_init(find) {
        None => Err(Error::NoNvrtc("NVRTC, the CUDA compiler, was not found".into())),
        Some((major, minor)) if (major, minor) < OLDEST => {
            Err(Error::NoNvrtc(format!("NVRTC {major}.{minor} is older than 12.0")))
        }
        Some(version) => Ok(version),
    }
}

/// Machine code for each of the module's sources, whose kernel is called `kernel`.
pub fn cubins(module: &Module, gpu: &Gpu, cache: &Cache) -> Result<Vec<Vec<u8>>> {
    let (version, open) = (format!("{:?}", version()?), cache.open()?);
    let cubin = |source: &raddle_module::Source| {
        let text = format!("{}\n#define KERNEL kernel\n{}", module.prelude, source.text);
        let name = format!("{}.cubin", key([&*version, &options(gpu).join(" "), &text]));
        if let Some(cached) = open.read(&name) {
            return Ok(cached);
        }
        let cubin = compile(&text, gpu, sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)?.0;
        open.insert_bytes(&name, &cubin).map(|()| cubin)
    };
    let cubins = module.sources.par_iter().map(cubin).collect();
    drop(open);
    cache.trim();
    cubins
}

/// The PTX of all the module's kernels, once they have compiled to machine code too. Comments at its
/// start have the compiler's complaints, such as spills and `wgmma`s that it had to serialise.
pub fn assembly(module: &Module, gpu: &Gpu) -> Result<String> {
    version()?;
    let source = module.cuda_source("kernel");
    let (text, log) = compile(&source, gpu, sys::nvrtcGetPTXSize, sys::nvrtcGetPTX)?;
    let complaints = log.lines().filter(|line| line.starts_with("ptxas"));
    let comments = String::from_iter(complaints.map(|line| format!("// {line}\n")));
    Ok(comments + String::from_utf8_lossy(&text).trim_end_matches('\0'))
}

fn options(gpu: &Gpu) -> [String; 4] {
    let architecture = format!("--gpu-architecture={}", gpu.architecture);
    [&architecture, "--std=c++17", "--fmad=false", "--ptxas-options=--warn-on-spills"]
        .map(Into::into)
}

/// The result, and the log.
fn compile(
    text: &str,
    gpu: &Gpu,
    size_of: unsafe fn(sys::nvrtcProgram, *mut usize) -> sys::nvrtcResult,
    read: unsafe fn(sys::nvrtcProgram, *mut c_char) -> sys::nvrtcResult,
) -> Result<(Vec<u8>, String)> {
    let failed = |output: String| Error::CompilerFailed { compiler: "NVRTC".into(), output };
    let text = CString::new(text).expect("generated text has no NUL");
    let program = result::create_program(&text, None).map_err(|cause| failed(cause.to_string()))?;
    // SAFETY: the program lives until the last line, and the buffer has the size that NVRTC gave.
    unsafe {
        let compiled = result::compile_program(program, &options(gpu)).and_then(|()| {
            let mut size = 0;
            size_of(program, &raw mut size).result()?;
            let mut bytes = vec![0u8; size];
            read(program, bytes.as_mut_ptr().cast()).result().map(|()| bytes)
        });
        let log = result::get_program_log(program).unwrap_or_default();
        let log: Vec<_> =
            log.into_iter().map(|byte| byte as u8).take_while(|&byte| byte != 0).collect();
        let log = String::from_utf8_lossy(&log);
        tracing::debug!(%log, "NVRTC has finished");
        result::destroy_program(program).ok();
        compiled.map(|bytes| (bytes, log.to_string())).map_err(|cause| match cause.0 {
            sys::nvrtcResult::NVRTC_ERROR_BUILTIN_OPERATION_FAILURE => Error::NoNvrtc(log.into()),
            _ => failed(format!("{cause}\n{log:.4000}")),
        })
    }
}
