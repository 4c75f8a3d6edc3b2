//! The dot products of small integers that each kind of processor has.

use crate::Isa;

/// Instructions beyond those of an instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extension {
    None,
    /// AVX-VNNI or AVX-512 VNNI.
    Vnni,
    /// Arm's `sdot`.
    Dot,
    /// That and `usdot`.
    I8mm,
    /// A GPU other than Hopper, by ten times its compute capability.
    Sm(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DotProduct {
    /// As `tensorize` calls it.
    pub name: &'static str,
    /// The time of one multiply-add, in hundredths of one in `f32`.
    pub cost: i64,
    /// The registers that it needs besides its sum and its operands.
    pub temporaries: i64,
}

const fn dot(name: &'static str, cost: i64, temporaries: i64) -> DotProduct {
    DotProduct { name, cost, temporaries }
}

/// The fastest first. Those of x86 were measured, and those of Arm are their nominal rates.
pub fn of(isa: Isa, extension: Extension) -> &'static [DotProduct] {
    const PLAIN_X86: [DotProduct; 2] = [dot("dot_u8i7", 50, 1), dot("dot_i16", 59, 1)];
    const VNNI: [DotProduct; 2] = [dot("dot_u8i8", 26, 0), dot("dot_i16", 50, 0)];
    const ARM: [DotProduct; 2] = [dot("dot_u8i8", 25, 0), dot("dot_i8", 25, 0)];
    match (isa, extension) {
        (Isa::Avx2 | Isa::Avx512, Extension::None) => &PLAIN_X86,
        (_, Extension::None | Extension::Sm(_)) => &[],
        (_, Extension::Vnni) => &VNNI,
        (_, Extension::Dot) => &ARM[1..],
        (_, Extension::I8mm) => &ARM,
    }
}
