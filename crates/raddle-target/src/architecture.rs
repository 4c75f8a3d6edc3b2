//! The families of processors, and what building for one on another takes.

#[derive(Debug, PartialEq, Eq)]
pub struct Architecture {
    /// As Rust, clang and qemu spell it.
    pub name: &'static str,
    /// As Debian's packages spell it.
    debian_name: &'static str,
}

pub const X86_64: Architecture = Architecture { name: "x86_64", debian_name: "amd64" };
pub const AARCH64: Architecture = Architecture { name: "aarch64", debian_name: "arm64" };
pub const RISCV64: Architecture = Architecture { name: "riscv64", debian_name: "riscv64" };

impl Architecture {
    pub fn is_host(&self) -> bool {
        self.name == std::env::consts::ARCH
    }

    /// What clang calls Linux on it.
    pub fn triple(&self) -> String {
        format!("{}-linux-gnu", self.name)
    }

    /// The Debian packages of a cross compiler, its linker and its C library.
    pub fn cross_packages(&self) -> String {
        format!("clang-19 lld-19 libc6-dev-{0}-cross libgcc-12-dev-{0}-cross", self.debian_name)
    }
}
