//! The figures that tell the wafers apart.

use std::ops::Range;

/// The memory of one element, for code and data together.
pub const MEMORY_BYTES: usize = 48 * 1024;
pub const COLORS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    Wse2,
    Wse3,
}

impl Arch {
    /// The wafer that a value of `--target` names, if it names one.
    pub fn of_target(name: &str) -> Option<Arch> {
        let known = [("csl", Arch::Wse3), ("csl-wse2", Arch::Wse2)];
        known.into_iter().find(|each| each.0.eq_ignore_ascii_case(name)).map(|each| each.1)
    }

    pub(crate) fn either<T>(self, on_wse2: T, on_wse3: T) -> T {
        if self == Arch::Wse2 { on_wse2 } else { on_wse3 }
    }

    /// As `cslc --arch` and `@is_arch` spell it.
    pub fn name(self) -> &'static str {
        self.either("wse2", "wse3")
    }

    /// The width and height left to a program beside the memcpy library's own elements.
    pub fn largest_rectangle(self) -> (usize, usize) {
        self.either((750, 994), (755, 1170))
    }

    /// In wavelets, by queue id.
    pub fn input_depths(self) -> &'static [usize] {
        self.either(&[6, 6, 4, 4, 2, 2, 2, 2], &[8, 8, 4, 4, 4, 4, 4, 4])
    }

    /// In wavelets, by queue id.
    pub fn output_depths(self) -> &'static [usize] {
        self.either(&[2, 2, 6, 6, 2, 2][..], &[8; 8])
    }

    pub fn local_task_ids(self) -> Range<usize> {
        self.either(0..31, 8..31)
    }
}
