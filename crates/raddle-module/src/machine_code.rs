//! Kernels as x86-64 machine code, and what they need of their caller.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// What makes the machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Compiler {
    /// raddle's own, for x86-64 with AVX2 or AVX-512.
    Builtin,
    /// A compiler of C, or of CUDA.
    Cc,
}

impl std::str::FromStr for Compiler {
    type Err = String;
    fn from_str(text: &str) -> Result<Compiler, String> {
        match &*text.to_lowercase() {
            "builtin" => Ok(Compiler::Builtin),
            "cc" => Ok(Compiler::Cc),
            _ => Err(format!("the compiler is `{text}`; use `builtin` or `cc`")),
        }
    }
}

/// One kernel. It runs at any address that is a multiple of 64, and refers to nothing outside it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MachineCode {
    /// The routines, each after its constants.
    pub bytes: Vec<u8>,
    /// The tasks, and last the kernel itself. All follow [`crate::ABI`].
    pub routines: Vec<Range<usize>>,
}

/// The words of a `raddle_call`, and one more that only machine code reads.
#[derive(Clone, Copy)]
pub enum CallField {
    Buffers,
    Scratch,
    Fault,
    Parallel,
    Pool,
    Sizes,
    /// A table with the address of each [`Helper`].
    Helpers,
}

/// The functions that machine code calls.
#[derive(Clone, Copy)]
pub enum Helper {
    /// Takes the call, the number of a check and the index that failed it.
    Fault,
    Sin,
    Cos,
    Tan,
    Fmod,
    SinF32,
    CosF32,
    TanF32,
    FmodF32,
}

impl Helper {
    /// By C's name for the function of `f64`.
    pub fn named(name: &str, is_f32: bool) -> Option<Helper> {
        use Helper::*;
        let both = match name {
            "sin" => [Sin, SinF32],
            "cos" => [Cos, CosF32],
            "tan" => [Tan, TanF32],
            "fmod" => [Fmod, FmodF32],
            _ => return None,
        };
        Some(both[usize::from(is_f32)])
    }
}
