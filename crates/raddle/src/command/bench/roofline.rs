//! A plot of each kernel's speed against its operations per byte, under the machine's two limits.

use std::ops::RangeInclusive;

use maud::{Markup, html};

use super::profile::{Kernel, Profile};

const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 380.0;
const LEFT: f64 = 60.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 44.0;
/// The radius of a kernel that takes all the time.
const LARGEST_DOT: f64 = 22.0;

/// A logarithmic axis of whole decades.
struct Scale {
    decades: RangeInclusive<i32>,
    pixels: [f64; 2],
}

impl Scale {
    fn around(values: impl Iterator<Item = f64> + Clone, pixels: [f64; 2]) -> Scale {
        let least = (values.clone().fold(f64::MAX, f64::min) / 1.2).log10().floor();
        let most = (values.fold(f64::MIN, f64::max) * 1.5).log10().ceil();
        Scale { decades: least as i32..=most as i32, pixels }
    }

    fn least(&self) -> f64 {
        10_f64.powi(*self.decades.start())
    }

    fn place(&self, value: f64) -> f64 {
        let span = f64::from(self.decades.end() - self.decades.start());
        let share = (value / self.least()).log10() / span;
        (self.pixels[0] + share * (self.pixels[1] - self.pixels[0])).round()
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        self.decades.clone().map(|decade| {
            let value = 10_f64.powi(decade);
            (self.place(value), format!("{value:.*}", (-decade).max(0) as usize))
        })
    }
}

fn intensity(kernel: &Kernel) -> f64 {
    kernel.call.flops / kernel.bytes
}

/// `bandwidth` is in GB/s.
pub fn plot(profile: &Profile, bandwidth: f64) -> Markup {
    let is_shown = |kernel: &Kernel| kernel.gflops().is_normal() && intensity(kernel).is_normal();
    let shown = profile.kernels.iter().enumerate().filter(|(_, kernel)| is_shown(kernel));
    let (peak, total_ms) = (profile.peak_gflops, profile.total_ms());
    let ridge = peak / bandwidth;
    let intensities = shown.clone().map(|(_, kernel)| intensity(kernel));
    let x = Scale::around(intensities.chain([ridge / 4.0, ridge * 2.0]), [LEFT, RIGHT]);
    let speeds = shown.clone().map(|(_, kernel)| kernel.gflops());
    let y = Scale::around(speeds.chain([peak / 8.0, peak]), [BOTTOM, TOP]);
    let foot = x.least().max(y.least() / bandwidth);
    let [foot, corner] = [foot, ridge].map(|at| (x.place(at), y.place(at * bandwidth)));
    let slope = ((corner.1 - foot.1) / (corner.0 - foot.0)).atan().to_degrees();
    let middle = ((foot.0 + corner.0) / 2.0, (foot.1 + corner.1) / 2.0);
    html! {
        svg #roofline viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label="Roofline plot" {
            @for (at, label) in x.ticks() {
                line.grid x1=(at) x2=(at) y1=(TOP) y2=(BOTTOM) {}
                text x=(at) y=(BOTTOM + 16.0) text-anchor="middle" { (label) }
            }
            @for (at, label) in y.ticks() {
                line.grid x1=(LEFT) x2=(RIGHT) y1=(at) y2=(at) {}
                text x=(LEFT - 6.0) y=(at + 4.0) text-anchor="end" { (label) }
            }
            text x=((LEFT + RIGHT) / 2.0) y=(HEIGHT - 6.0) text-anchor="middle" { "operations per byte" }
            text transform={ "translate(14 " ((TOP + BOTTOM) / 2.0) ") rotate(-90)" } text-anchor="middle" {
                "GFLOP/s"
            }
            path.roof d=(format!("M{} {}L{} {}H{RIGHT}", foot.0, foot.1, corner.0, corner.1)) {}
            text x=(RIGHT - 4.0) y=(corner.1 - 7.0) text-anchor="end" {
                (format!("f32 peak, {peak:.1} GFLOP/s"))
            }
            text transform=(format!("translate({} {}) rotate({slope:.1})", middle.0, middle.1))
                y="-7" text-anchor="middle" { (format!("memory, {bandwidth:.1} GB/s")) }
            @for (position, kernel) in shown {
                @let radius = (LARGEST_DOT * (kernel.ms / total_ms).sqrt()).max(2.5);
                a href={ "#k" (position) } {
                    circle cx=(x.place(intensity(kernel))) cy=(y.place(kernel.gflops()))
                        r=(format!("{radius:.1}")) {
                        title { (format!("{}: {:.1} GFLOP/s", kernel.call.name, kernel.gflops())) }
                    }
                }
            }
        }
    }
}
