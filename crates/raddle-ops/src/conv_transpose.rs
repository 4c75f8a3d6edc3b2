//! Operators that spread each element over a window of their result.

use raddle_ir::index::ceil_div;
use raddle_ir::{Array, Condition, Extent, Index};

use crate::conv::{kernel_of, sum_windows};
use crate::shape::{all_fixed, check_limits, checked, fixed};
use crate::window::{Padding, Slide, Window, spatial_rank};
use crate::{Builder, Result, Value};

/// Its weights have channels, the filters of one group, and the window's axes.
pub struct ConvTranspose {
    pub groups: i64,
    /// Its padding is cropped from the result.
    pub window: Window,
    /// Elements that are added at the end of each spatial axis.
    pub extra: Vec<i64>,
    /// The result's spatial sizes. If given, they decide the padding.
    pub sizes: Option<Vec<i64>>,
}

fn within(index: &Index, end: Index) -> [Condition; 2] {
    [Condition(index.clone()), Condition::less(index, end)]
}

/// A transposed convolution of one input.
struct Plan<'a> {
    x: &'a Value,
    weights: &'a Value,
    window: &'a Window,
    groups: i64,
    /// Of one group.
    filters: i64,
    channels: i64,
    /// Where the result starts in the full one.
    starts: Vec<i64>,
    shape: Vec<Extent>,
}

impl ConvTranspose {
    pub fn apply(&self, b: &mut Builder, x: &Value, weights: &Value) -> Result<Value> {
        let (groups, window, rank) = (self.groups, &self.window, spatial_rank(&x.shape)?);
        let kernel = kernel_of(x, weights, groups, true)?;
        let crops = (0..rank).map(|n| self.crop(n, &x.shape[2 + n]));
        let (starts, sizes): (_, Vec<_>) = crops.collect::<Result<_>>()?;
        let (filters, channels) = (weights.size(1), x.size(1) / groups);
        check_limits(&shape![groups, filters, window.strides])?;
        let shape = shape![x.shape[0], groups * filters, sizes];
        let plan = Plan { x, weights, window, groups, filters, channels, starts, shape };
        // Zeros that fill out the phases or pad the image must not meet a NaN or an infinity.
        let is_even = |n: usize| window.span(n) == kernel[n] && kernel[n] % window.strides[n] == 0;
        let is_finite = |array: Array| array.values().all(|value| value.as_f64().is_finite());
        match (0..rank).all(is_even) && b.try_evaluate(weights)?.is_some_and(is_finite) {
            true => plan.in_phases(b),
            false => plan.in_columns(b),
        }
    }

    /// Where the result starts in the full one along a spatial axis, and its size.
    fn crop(&self, axis: usize, input: &Extent) -> Result<(i64, Extent)> {
        let (stride, padding) = (self.window.strides[axis], &self.window.padding);
        let spread = checked(input.checked_mul(&stride.into()))?;
        let more = self.window.span(axis) + self.extra[axis] - stride;
        let (cropped, size) = match (&self.sizes, padding) {
            (Some(sizes), _) => (fixed(&spread)? + more - sizes[axis], sizes[axis].into()),
            (None, Padding::Explicit(margins)) => {
                let [before, after] = margins[axis];
                return Ok((before, checked(spread.checked_add(&(more - before - after).into()))?));
            }
            _ => (more, spread),
        };
        Ok(((cropped.max(0) + i64::from(*padding != Padding::SameUpper)) / 2, size))
    }
}

impl Plan<'_> {
    /// The elements of the result that lie a stride apart are an ordinary convolution, with every
    /// stride-th weight. So each filter becomes one for each such phase.
    fn in_phases(&self, b: &mut Builder) -> Result<Value> {
        let Plan { x, groups, filters, channels, window: Window { kernel, strides, .. }, .. } =
            *self;
        let (rank, phases) = (kernel.len(), strides.iter().product::<i64>());
        let taps = Vec::from_iter((0..rank).map(|n| kernel[n] / strides[n]));
        let phased = b.map("phases", &shape![phases * groups * filters, channels, taps], |at| {
            // Filters stay innermost, so that a result's channels are neighbours.
            let parts = at[0].unflatten(&[&[groups], &strides[..], &[filters]].concat());
            let tap = |n: usize| (-&at[2 + n] + (taps[n] - 1)) * strides[n] + &parts[1 + n];
            let taps = Vec::from_iter((0..rank).map(tap));
            load!(self.weights, &parts[0] * channels + &at[1], parts[rank + 1], taps)
        })?;
        let slides = (0..rank).map(|n| Slide::dense(&x.shape[2 + n], taps[n], 1, taps[n] - 1));
        let sums = sum_windows(b, x, &phased, groups, &slides.collect::<Result<Vec<_>>>()?)?;
        b.map("interleaved", &self.shape, |at| {
            let place = |n: usize| &at[2 + n] + self.starts[n];
            let (pixel, phase): (Vec<_>, Vec<_>) =
                (0..rank).map(|n| (place(n) / strides[n], place(n) % strides[n])).unzip();
            let parts = at[1].unflatten(&[groups, filters]);
            let filter =
                (&parts[0] * phases + Index::flatten(&phase, strides)) * filters + &parts[1];
            let inside = |n: usize| within(&place(n), sums.shape[2 + n].index() * strides[n]);
            load!(sums, at[0], filter, pixel).only_where((0..rank).flat_map(inside))
        })
    }

    /// Multiplies each pixel by each tap, and then adds up the products that fall on one element.
    fn in_columns(&self, b: &mut Builder) -> Result<Value> {
        let Plan { x, groups, filters, channels, .. } = *self;
        let Window { kernel, strides, dilations, .. } = self.window;
        let (rank, digits) = (kernel.len(), [&[groups], &kernel[..], &[filters]].concat());
        check_limits(&shape![digits])?;
        let count: i64 = digits.iter().product();
        let by_tap = b.map("taps", &shape![count, channels, vec![1; rank]], |at| {
            let parts = at[0].unflatten(&digits);
            load!(self.weights, &parts[0] * channels + &at[1], parts[rank + 1], parts[1..=rank])
        })?;
        let slides = (0..rank)
            .map(|n| Slide::dense(&x.shape[2 + n], 1, 1, 0))
            .collect::<Result<Vec<_>>>()?;
        let columns = sum_windows(b, x, &by_tap, groups, &slides)?;
        // Without a dilation, only every stride-th tap can fall on an element.
        let step = |n: usize| if dilations[n] == 1 { strides[n] } else { 1 };
        let taps = Vec::from_iter((0..rank).map(|n| ceil_div(kernel[n], step(n))));
        b.sum("gathered", &self.shape, &shape![taps], |at, r| {
            let mut parts = at[1].unflatten(&[groups, filters]);
            let (mut pixel, mut exists) = (Vec::new(), Vec::new());
            for n in 0..rank {
                let place = &at[2 + n] + self.starts[n];
                let tap = &place % step(n) + &r[n] * step(n);
                exists.push(Condition::less(&tap, kernel[n]));
                if dilations[n] > 1 {
                    let source = place - &tap * dilations[n];
                    exists.push(Condition::less(&source % strides[n], 1));
                    pixel.push(source / strides[n]);
                } else {
                    pixel.push(place / strides[n] - &r[n]);
                }
                exists.extend(within(&pixel[n], x.shape[2 + n].index()));
                parts.insert(1 + n, tap);
            }
            load!(columns, at[0], Index::flatten(&parts, &digits), pixel).only_where(exists)
        })
    }
}

/// Adds up windows that lie side by side as columns, into an image of these spatial sizes.
pub fn columns_to_image(
    b: &mut Builder,
    x: &Value,
    image: &[Extent],
    window: &Window,
) -> Result<Value> {
    let ([batch, rows, _], kernel) = (x.extents()?, &window.kernel);
    check_limits(&shape![kernel])?;
    let taps = kernel.iter().product::<i64>();
    let shape = shape![batch, rows.get() / taps, image];
    check_limits(&shape)?;
    all_fixed(image)?;
    let slides = window.slides(b, &shape)?;
    let counts = Vec::from_iter(slides.iter().map(|slide| slide.positions.get()));
    check_limits(&shape![counts])?;
    let columns: i64 = counts.iter().product();
    x.check_shape("the input", &shape![batch, shape[1].get() * taps, columns])?;
    b.sum("", &shape, &shape![kernel], |at, r| {
        let (mut column, mut exists) = (Vec::new(), Vec::new());
        for (n, slide) in slides.iter().enumerate() {
            let offset = &at[2 + n] + slide.before.index() - &r[n] * slide.dilation;
            exists.push(Condition::less(&offset % slide.stride, 1));
            column.push(offset / slide.stride);
            exists.extend(Condition::within(&column[n], counts[n]));
        }
        let row = &at[1] * taps + Index::flatten(r, kernel);
        load!(x, at[0], row, Index::flatten(&column, &counts)).only_where(exists)
    })
}
