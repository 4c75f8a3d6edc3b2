//! Reductions along rows and columns, and kernels whose sizes wait for run time, against the
//! interpreter. Each group of cases is a function of the target.

#[path = "../schedules/road.rs"]
#[expect(dead_code, reason = "the other test binary uses the rest")]
mod road;
mod rows;
mod sizes;

/// A module for each foreign target, with a test for each group.
macro_rules! emulated {
    ($($module:ident $target:literal),*) => {$(
        mod $module {
            emulated!($target: rows seven_shapes, rows other_axes_and_lengths,
                rows half_precision_sums, sizes rows_of_any_size, sizes other_kernels_of_any_size);
        }
    )*};
    ($target:literal: $($file:ident $group:ident),*) => {$(
        #[test]
        #[ignore = "needs clang, the cross libraries and qemu-user"]
        fn $group() {
            crate::$file::$group(&raddle_target::Target::named($target).unwrap());
        }
    )*};
}

emulated!(neon "aarch64", riscv "riscv64", rvv_128 "riscv64-v128", rvv_256 "riscv64-v256", rvv_512 "riscv64-v512");
