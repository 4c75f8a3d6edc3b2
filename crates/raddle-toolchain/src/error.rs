//! Which tool is missing or has failed, with advice.

use std::io;
use std::path::PathBuf;

use raddle_ir::{Flag, Message, message};
use raddle_target::Architecture;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "no C compiler: `{0}` was not found; install gcc or clang (`apt install gcc`, or with \
         the Python package `pip install 'raddle[cc]'`), or set CC to a compiler's path"
    )]
    NoCompiler(String),
    /// The compiler fails even on a trivial file.
    #[error(
        "the C compiler `{compiler}` does not work; set CC to gcc 11, clang 12 or later\n{output}"
    )]
    UnusableCompiler { compiler: String, output: String },
    #[error(
        "no C compiler for {}: `{compiler}` was not found; install one (`apt install {}`), or set \
         CC to clang 18 or later",
        architecture.name, architecture.cross_packages()
    )]
    NoCrossCompiler { compiler: String, architecture: &'static Architecture },
    #[error(
        "`{compiler}` cannot build a program for {}; install its linker and C library (`apt \
         install {}`)\n{output}",
        architecture.name, architecture.cross_packages()
    )]
    UnusableCrossCompiler { compiler: String, architecture: &'static Architecture, output: String },
    #[error(
        "no emulator: `{0}` was not found; install it (`apt install qemu-user`), or name a command \
         that runs the program with --runner"
    )]
    NoEmulator(String),
    /// The command that was to run a program did not.
    #[error("the runner `{command}` did not run the program: {cause}")]
    Runner { command: String, cause: String },
    /// A working compiler rejected generated code.
    #[error("`{compiler}` failed on generated code\n{output}")]
    CompilerFailed { compiler: String, output: String },
    #[error(
        "cannot use the cache in {}: {cause}; set RADDLE_CACHE to a writable folder",
        folder.display()
    )]
    Cache { folder: PathBuf, cause: io::Error },
    #[error("there is no home folder to keep the cache in; set RADDLE_CACHE to a writable folder")]
    NoCache,
    #[error(
        "{}: another user owns this folder or can write to it, so no code is loaded from there; \
         make it yours alone (`chmod go-w`), or set RADDLE_CACHE to a folder that is",
        .0.display()
    )]
    SharedCache(PathBuf),
    /// The CUDA emulator's compiler is missing or too old.
    #[error("{0}")]
    NoCxx(String),
    #[error("{}", self.message())]
    NoNvrtc(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn message(&self) -> Message {
        let Error::NoNvrtc(cause) = self else { return self.to_string().into() };
        message!(
            "{cause}; install the CUDA toolkit or `pip install nvidia-cuda-nvrtc`, or add the \
             folder of libnvrtc to LD_LIBRARY_PATH; `{}` needs neither",
            Flag::Target("cuda-emulated")
        )
    }
}
