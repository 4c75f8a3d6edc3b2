//! What a machine offers: vectors, registers and caches. Rules and back ends read nothing else
//! about the hardware.

mod gpu;
mod host;

pub use gpu::Gpu;

/// The instruction set that code is generated for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// AVX2, FMA and F16C: `x86-64-v3`.
    Avx2,
    /// AVX-512 F, BW, CD, DQ and VL: `x86-64-v4`.
    Avx512,
    /// Whatever the C compiler makes of 16-byte generic vectors.
    Baseline,
    /// CUDA for Hopper.
    Cuda,
    /// The same text, run on this processor.
    CudaEmulated,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub isa: Isa,
    pub vector_bytes: i64,
    pub vector_registers: i64,
    /// Bytes of data cache at the first two levels, for one core.
    pub l1_bytes: i64,
    pub l2_bytes: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown target `{0}`; the targets are {names}", names = Target::NAMES.join(", "))]
pub struct UnknownTarget(pub String);

impl Target {
    pub const NAMES: [&str; 5] = ["native", "x86-64-v3", "x86-64-v4", "cuda", "cuda-emulated"];

    pub fn native() -> Target {
        Target::new(host::isa())
    }

    /// An instruction set, with the caches of this machine.
    pub fn new(isa: Isa) -> Target {
        let (vector_bytes, vector_registers) = match isa {
            Isa::Avx2 => (32, 16),
            Isa::Avx512 => (64, 32),
            Isa::Cuda | Isa::CudaEmulated => (16, 64),
            Isa::Baseline => (16, if cfg!(target_arch = "aarch64") { 32 } else { 16 }),
        };
        let (l1_bytes, l2_bytes) = host::caches();
        Target { isa, vector_bytes, vector_registers, l1_bytes, l2_bytes }
    }

    pub fn named(name: &str) -> Result<Target, UnknownTarget> {
        match name.to_ascii_lowercase().as_str() {
            "native" => Ok(Target::native()),
            "x86-64-v3" => Ok(Target::new(Isa::Avx2)),
            "x86-64-v4" => Ok(Target::new(Isa::Avx512)),
            "cuda" => Ok(Target::new(Isa::Cuda)),
            "cuda-emulated" => Ok(Target::new(Isa::CudaEmulated)),
            _ => Err(UnknownTarget(name.to_owned())),
        }
    }

    pub fn name(&self) -> &'static str {
        match self.isa {
            Isa::Avx2 => "x86-64-v3",
            Isa::Avx512 => "x86-64-v4",
            Isa::Baseline => "baseline",
            Isa::Cuda => "cuda",
            Isa::CudaEmulated => "cuda-emulated",
        }
    }

    pub fn gpu(&self) -> Option<&'static Gpu> {
        matches!(self.isa, Isa::Cuda | Isa::CudaEmulated).then_some(&gpu::HOPPER)
    }

    /// Whether this machine can run the target's code.
    pub fn runs_here(&self) -> bool {
        matches!(
            (self.isa, host::isa()),
            (Isa::Baseline, _) | (_, Isa::Avx512) | (Isa::Avx2, Isa::Avx2)
        )
    }

    /// The C compiler's flags that select the instruction set.
    pub fn compiler_flags(&self) -> &'static [&'static str] {
        match self.isa {
            Isa::Avx2 => &["-march=x86-64-v3"],
            Isa::Avx512 => &["-march=x86-64-v4"],
            Isa::Baseline | Isa::Cuda | Isa::CudaEmulated => &[],
        }
    }

    /// How many elements of this size one vector holds.
    pub fn lanes(&self, element_bytes: usize) -> i64 {
        self.vector_bytes / element_bytes as i64
    }
}
