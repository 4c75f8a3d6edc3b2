//! Reductions along rows and columns, and kernels whose sizes wait for run time, against the
//! interpreter. Each group of cases is a function of the target.

#[path = "../schedules/road.rs"]
#[expect(dead_code, reason = "the other test binary uses the rest")]
mod road;
mod rows;
mod sizes;

use raddle_target::Target;

fn on(target: &Target) {
    rows::seven_shapes(target);
    rows::other_axes_and_lengths(target);
    rows::half_precision_sums(target);
    sizes::rows_of_any_size(target);
    sizes::other_kernels_of_any_size(target);
}

#[test]
#[ignore = "needs clang, lld and qemu-user"]
fn every_foreign_processor_is_right() {
    Target::processors()
        .filter(|target| target.foreign_architecture().is_some())
        .for_each(|target| on(&target));
}
