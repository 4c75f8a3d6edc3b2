//! Reads the instruction set and the caches of this machine.

use crate::{Extension, Isa};

/// Used where the processor does not say.
pub const DEFAULT_CACHES: [i64; 3] = [32 << 10, 512 << 10, 4 << 20];
pub const DEFAULT_CORES: i64 = 4;

/// What the processor has, or the lesser set that `RADDLE_CPU` names.
pub fn isa() -> Isa {
    match (detected(), cap().unwrap_or_default()) {
        (_, Some(Isa::Baseline)) => Isa::Baseline,
        (Isa::Avx512, Some(Isa::Avx2)) => Isa::Avx2,
        (own, _) => own,
    }
}

/// The best that the processor has, unless `RADDLE_CPU` names a set.
pub fn extension() -> Extension {
    let mut all = [Extension::Vnni, Extension::I8mm, Extension::Dot].into_iter();
    all.find(|&own| has(isa(), own)).unwrap_or(Extension::None)
}

pub fn has(isa: Isa, extension: Extension) -> bool {
    match (isa, extension) {
        (_, Extension::None) => true,
        _ if cap() != Ok(None) => false,
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2, Extension::Vnni) => std::arch::is_x86_feature_detected!("avxvnni"),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512, Extension::Vnni) => std::arch::is_x86_feature_detected!("avx512vnni"),
        #[cfg(target_arch = "aarch64")]
        (Isa::Neon, Extension::Dot) => std::arch::is_aarch64_feature_detected!("dotprod"),
        #[cfg(target_arch = "aarch64")]
        (Isa::Neon, Extension::I8mm) => {
            std::arch::is_aarch64_feature_detected!("i8mm") && has(isa, Extension::Dot)
        }
        _ => false,
    }
}

/// The error is a value with no meaning.
pub fn cap() -> Result<Option<Isa>, String> {
    match &*std::env::var_os("RADDLE_CPU").unwrap_or_default().to_string_lossy() {
        "" => Ok(None),
        "baseline" => Ok(Some(Isa::Baseline)),
        "x86-64-v3" => Ok(Some(Isa::Avx2)),
        other => Err(other.to_owned()),
    }
}

/// Text that differs between processors whose instructions differ.
#[cfg(target_arch = "x86_64")]
pub fn features() -> String {
    use raw_cpuid::cpuid;
    let (first, extended) = (cpuid!(1), cpuid!(0x8000_0001_u32));
    let later = [cpuid!(7, 0), cpuid!(7, 1)].map(|leaf| [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx]);
    // The rest of those two leaves numbers the core, or is no feature.
    format!("{:x?} {later:x?}", [first.ecx, first.edx, extended.ecx, extended.edx])
}

#[cfg(not(target_arch = "x86_64"))]
pub fn features() -> String {
    let table = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let is_listing = |line: &&str| line.starts_with("Features") || line.starts_with("isa");
    table.lines().find(is_listing).unwrap_or_default().to_owned()
}

#[cfg(target_arch = "x86_64")]
fn detected() -> Isa {
    macro_rules! has {
        ($($feature:tt),*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
    }
    if !has!("avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt", "movbe") {
        Isa::Baseline
    } else if has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl") {
        Isa::Avx512
    } else {
        Isa::Avx2
    }
}

#[cfg(target_arch = "x86_64")]
pub fn caches() -> [i64; 3] {
    use raw_cpuid::{CacheType, CpuId};
    let mut caches = DEFAULT_CACHES;
    for cache in CpuId::new().get_cache_parameters().into_iter().flatten() {
        let lines = cache.associativity() * cache.physical_line_partitions() * cache.sets();
        if let (level @ 1..=3, CacheType::Data | CacheType::Unified) =
            (cache.level(), cache.cache_type())
        {
            caches[usize::from(level) - 1] = (lines * cache.coherency_line_size()) as i64;
        }
    }
    caches
}

#[cfg(not(target_arch = "x86_64"))]
fn detected() -> Isa {
    match std::env::consts::ARCH {
        "aarch64" => Isa::Neon,
        "riscv64" => Isa::Riscv,
        _ => Isa::Baseline,
    }
}

/// Linux lists them, if the firmware does.
#[cfg(not(target_arch = "x86_64"))]
pub fn caches() -> [i64; 3] {
    let field = |cache: u32, name: &str| {
        let path = format!("/sys/devices/system/cpu/cpu0/cache/index{cache}/{name}");
        std::fs::read_to_string(path).unwrap_or_default().trim().to_owned()
    };
    let bytes = |level: &str| {
        let is_wanted = |&n: &u32| field(n, "level") == level && field(n, "type") != "Instruction";
        let kibibytes: i64 =
            field((0..4).find(is_wanted)?, "size").strip_suffix('K')?.parse().ok()?;
        (kibibytes > 0).then_some(kibibytes << 10)
    };
    [0, 1, 2].map(|n| bytes(&(n + 1).to_string()).unwrap_or(DEFAULT_CACHES[n]))
}
