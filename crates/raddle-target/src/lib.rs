//! What a machine offers: vectors, registers and caches. Rules and back ends read nothing else
//! about the hardware.

mod architecture;
mod core;
mod dots;
mod gpu;
mod host;

pub use architecture::Architecture;
pub use core::Core;
pub use dots::{DotProduct, Extension};
pub use gpu::Gpu;
pub use host::features as host_features;

/// The instruction set that code is generated for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// AVX2, FMA and F16C: `x86-64-v3`.
    Avx2,
    /// AVX-512 F, BW, CD, DQ and VL: `x86-64-v4`.
    Avx512,
    /// AArch64 with its 16-byte vectors.
    Neon,
    /// RV64GC, which has no vectors.
    Riscv,
    /// RISC-V with vectors of any length. The number is the emulator's, and the code ignores it.
    Rvv(VectorBits),
    /// Whatever the C compiler makes of 16-byte generic vectors.
    Baseline,
    /// CUDA for Hopper, or for the GPU that the extension names.
    Cuda,
    /// The same text, run on this processor.
    CudaEmulated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum VectorBits {
    V128 = 128,
    V256 = 256,
    V512 = 512,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub isa: Isa,
    pub extension: Extension,
    /// The dot products that the rules may use, the fastest first. Any other runs as its plain model.
    pub dots: &'static [DotProduct],
    pub vector_bytes: i64,
    pub vector_registers: i64,
    /// Bytes of data cache at the first two levels, for one core.
    pub l1_bytes: i64,
    pub l2_bytes: i64,
    /// Bytes at the third level, which several cores share.
    pub l3_bytes: i64,
    /// How many threads can run at once. Nothing that changes a result may depend on it.
    pub cores: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnknownTarget {
    #[error("unknown target `{0}`; the targets are {names}", names = Target::names().collect::<Vec<_>>().join(", "))]
    Named(String),
    #[error("RADDLE_CPU is `{0}`; set it to `x86-64-v3` or `baseline`, or unset it")]
    Cap(String),
}

/// Lowering keeps a set of lanes in 32 bits.
const MAX_LANES: i64 = 32;

const NAMED: [(&str, Isa); 9] = [
    ("x86-64-v3", Isa::Avx2),
    ("x86-64-v4", Isa::Avx512),
    ("aarch64", Isa::Neon),
    ("riscv64", Isa::Riscv),
    ("riscv64-v128", Isa::Rvv(VectorBits::V128)),
    ("riscv64-v256", Isa::Rvv(VectorBits::V256)),
    ("riscv64-v512", Isa::Rvv(VectorBits::V512)),
    ("cuda", Isa::Cuda),
    ("cuda-emulated", Isa::CudaEmulated),
];

const EXTENDED: [(&str, Isa, Extension); 9] = [
    ("x86-64-v3-vnni", Isa::Avx2, Extension::Vnni),
    ("x86-64-v4-vnni", Isa::Avx512, Extension::Vnni),
    ("aarch64-dot", Isa::Neon, Extension::Dot),
    ("aarch64-i8mm", Isa::Neon, Extension::I8mm),
    ("cuda-sm80", Isa::Cuda, Extension::Sm(80)),
    ("cuda-sm89", Isa::Cuda, Extension::Sm(89)),
    ("cuda-sm100", Isa::Cuda, Extension::Sm(100)),
    ("cuda-sm110", Isa::Cuda, Extension::Sm(110)),
    ("cuda-sm120", Isa::Cuda, Extension::Sm(120)),
];

impl Target {
    pub fn names() -> impl Iterator<Item = &'static str> {
        ["native"].into_iter().chain(NAMED.map(|each| each.0)).chain(EXTENDED.map(|each| each.0))
    }

    /// The targets that name a kind of processor.
    pub fn processors() -> impl Iterator<Item = Target> {
        NAMED.into_iter().map(|each| Target::new(each.1)).filter(|each| each.gpu().is_none())
    }

    pub fn native() -> Target {
        Target::new(host::isa()).with(host::extension())
    }

    pub fn with(self, extension: Extension) -> Target {
        Target { extension, dots: dots::of(self.isa, extension), ..self }
    }

    /// An instruction set, with the caches of this machine if it is of the same family.
    pub fn new(isa: Isa) -> Target {
        let mut target = Target::typical(isa);
        if target.foreign_architecture().is_none() {
            [target.l1_bytes, target.l2_bytes, target.l3_bytes] = host::caches();
            target.cores =
                std::thread::available_parallelism().map_or(target.cores, |n| n.get() as i64);
        }
        target
    }

    /// An instruction set with the same caches and cores on every machine.
    pub fn typical(isa: Isa) -> Target {
        let (vector_bytes, vector_registers) = match isa {
            Isa::Avx2 => (32, 16),
            Isa::Avx512 => (64, 32),
            Isa::Neon => (16, 32),
            Isa::Riscv => (4, 32),
            // Groups of four registers, at the least length that the extension allows.
            Isa::Rvv(_) => (64, 8),
            Isa::Cuda | Isa::CudaEmulated => (16, 64),
            Isa::Baseline => (16, 16),
        };
        let [l1_bytes, l2_bytes, l3_bytes] = host::DEFAULT_CACHES;
        let cores = host::DEFAULT_CORES;
        let (extension, dots) = (Extension::None, dots::of(isa, Extension::None));
        Target {
            isa,
            extension,
            dots,
            vector_bytes,
            vector_registers,
            l1_bytes,
            l2_bytes,
            l3_bytes,
            cores,
        }
    }

    pub fn named(name: &str) -> Result<Target, UnknownTarget> {
        host::cap().map_err(UnknownTarget::Cap)?;
        let plain = [("baseline", Isa::Baseline)].into_iter().chain(NAMED);
        let plain = plain.map(|(name, isa)| (name, isa, Extension::None));
        let mut known = plain.chain(EXTENDED).chain([("native", host::isa(), host::extension())]);
        let found = known.find(|each| each.0.eq_ignore_ascii_case(name));
        let found = found.ok_or_else(|| UnknownTarget::Named(name.to_owned()))?;
        Ok(Target::new(found.1).with(found.2))
    }

    pub fn name(&self) -> &'static str {
        let extended = EXTENDED.iter().find(|each| (each.1, each.2) == (self.isa, self.extension));
        extended.map_or_else(|| self.family(), |each| each.0)
    }

    /// Its name without a processor's extension.
    pub fn family(&self) -> &'static str {
        if let Extension::Sm(_) = self.extension {
            return self.name();
        }
        NAMED.iter().find(|each| each.1 == self.isa).map_or("baseline", |each| each.0)
    }

    pub fn core(&self) -> &'static Core {
        &core::TYPICAL
    }

    pub fn gpu(&self) -> Option<&'static Gpu> {
        let is_named = |own: &&Gpu| {
            let (major, minor) = own.compute_capability;
            self.extension == Extension::Sm(10 * major + minor)
        };
        let is_gpu = matches!(self.isa, Isa::Cuda | Isa::CudaEmulated);
        is_gpu.then(|| gpu::OTHERS.iter().find(is_named).unwrap_or(&gpu::HOPPER))
    }

    /// The newest target whose code runs on a GPU of this compute capability.
    pub fn for_gpu(capability: (i32, i32)) -> Option<Target> {
        let all = Target::names().filter_map(|name| Target::named(name).ok());
        let runs = |own: &Target| {
            own.isa == Isa::Cuda && own.gpu().is_some_and(|it| it.runs_on(capability))
        };
        all.filter(runs).last()
    }

    /// Whether one instruction makes the nearest `i32` of an `f32`, or else the lowest.
    pub fn has_nearest(&self) -> bool {
        matches!(self.isa, Isa::Avx2 | Isa::Avx512)
    }

    /// Whether every such processor makes a vector of `f32` of 16-bit floats in an instruction or two.
    pub fn widens_halves(&self) -> bool {
        matches!(self.isa, Isa::Avx2 | Isa::Avx512 | Isa::Neon)
    }

    /// Whether the code learns how long its vectors are only when it runs.
    pub fn is_scalable(&self) -> bool {
        matches!(self.isa, Isa::Rvv(_))
    }

    /// Its family of processors, unless that is this machine's.
    pub fn foreign_architecture(&self) -> Option<&'static Architecture> {
        let own = match self.isa {
            Isa::Avx2 | Isa::Avx512 => &architecture::X86_64,
            Isa::Neon => &architecture::AARCH64,
            Isa::Riscv | Isa::Rvv(_) => &architecture::RISCV64,
            Isa::Baseline | Isa::Cuda | Isa::CudaEmulated => return None,
        };
        Some(own).filter(|own| !own.is_host())
    }

    /// Whether this machine can run the target's code.
    pub fn runs_here(&self) -> bool {
        let host = host::isa();
        let has_isa = self.isa == host
            || self.isa == Isa::Baseline
            || (self.isa, host) == (Isa::Avx2, Isa::Avx512);
        has_isa && host::has(self.isa, self.extension)
    }

    /// The qemu-user command that runs its programs, if they need one and qemu can.
    pub fn emulator(&self) -> Option<Vec<String>> {
        let (program, processor) = match self.isa {
            _ if self.runs_here() => return None,
            Isa::Neon if self.extension != Extension::None => ("qemu-aarch64", "max".to_owned()),
            _ if self.extension != Extension::None => return None,
            Isa::Avx2 if self.foreign_architecture().is_some() => ("qemu-x86_64", "max".to_owned()),
            Isa::Neon => ("qemu-aarch64", "cortex-a72".to_owned()),
            Isa::Riscv => ("qemu-riscv64", "rv64".to_owned()),
            // Lanes that the code leaves to the machine are spoilt, as real machines may spoil them.
            Isa::Rvv(bits) => (
                "qemu-riscv64",
                format!(
                    "rv64,v=true,vext_spec=v1.0,vlen={},Zfh=true,rvv_ta_all_1s=true,\
                     rvv_ma_all_1s=true",
                    bits as u32
                ),
            ),
            _ => return None,
        };
        Some(vec![program.to_owned(), "-cpu".to_owned(), processor])
    }

    /// The C compiler's flags that select the instruction set.
    pub fn compiler_flags(&self) -> &'static [&'static str] {
        match self.isa {
            Isa::Avx2 => &["-march=x86-64-v3"],
            Isa::Avx512 => &["-march=x86-64-v4"],
            Isa::Riscv => &["-march=rv64gc"],
            // Only programs with `f16` use the two extensions for it.
            Isa::Rvv(_) => &["-march=rv64gcv_zfh_zvfh", "-fno-vectorize", "-fno-slp-vectorize"],
            Isa::Neon | Isa::Baseline | Isa::Cuda | Isa::CudaEmulated => &[],
        }
    }

    /// How many elements of this size are computed at once. Scalable vectors count theirs as `f32`.
    pub fn lanes(&self, element_bytes: usize) -> i64 {
        let has_narrow_lanes =
            matches!(self.isa, Isa::Avx2 | Isa::Avx512 | Isa::Neon | Isa::Baseline);
        let bytes = if has_narrow_lanes { element_bytes } else { element_bytes.max(4) };
        (self.vector_bytes / bytes as i64).clamp(1, MAX_LANES)
    }
}
