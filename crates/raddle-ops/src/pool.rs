//! Pooling, and its inverse.

use raddle_ir::{Axis, Condition, DType, Expr, Extent, Index, Reducer, Stage};

use crate::reduce::{magnitude, root};
use crate::reshape::reshaped;
use crate::scatter::scatter_slices;
use crate::shape::{all_fixed, product};
use crate::window::{IMAGE_AXES, Window, named_axes};
use crate::window::{pad_image, result_axes, under_window, window_axes};
use crate::{Builder, Result, Value};

pub fn pool(b: &mut Builder, x: &Value, window: &Window, reducer: Reducer) -> Result<Value> {
    let slides = window.slides(b, &x.shape)?;
    let axes = result_axes(x, Axis::new("c", x.shape[1].clone()), &slides)?;
    let image = pad_image(b, x, &slides, reducer.identity(x.dtype))?;
    let body = under_window(&image, Index::axis(1), &slides, x.rank());
    b.stage("", axes, Stage::reduce(reducer, window_axes(&slides), body))
}

/// Where in all of `x` each window first has its element of `largest`, the result of [`pool`].
pub fn max_indices(
    b: &mut Builder,
    [x, largest]: [&Value; 2],
    window: &Window,
    is_column_major: bool,
) -> Result<Value> {
    all_fixed(&x.shape[1..])?;
    let (slides, kernel, rank) = (window.slides(b, &x.shape)?, &window.kernel, window.kernel.len());
    let first = b.reduce("tap", &largest.shape, (Reducer::Minimum, &shape![kernel]), |at, r| {
        let place = |n: usize| slides[n].index(2 + n, x.rank() + n) - slides[n].before.index();
        let inside = (0..rank).flat_map(|n| Condition::within(&place(n), x.size(2 + n))).collect();
        let own = load!(x, at[..2], Vec::from_iter((0..rank).map(place)));
        let is_largest = own.equals(largest.at(at)).or(own.differs(&own));
        let none = Reducer::Minimum.identity(DType::I64);
        Expr::when(inside, is_largest.pick(Index::flatten(r, kernel).to_expr(), &none), none)
    })?;
    b.pointwise("indices", &first, |tap, at| {
        let along = |n: usize| {
            let tap = &tap / kernel[n + 1..].iter().product::<i64>() as f64;
            let start = &at[2 + n] * slides[n].stride - slides[n].before.index();
            start.to_expr() + tap.remainder(kernel[n] as f64) * slides[n].dilation as f64
        };
        let axes = (0..rank).map(|n| if is_column_major { rank - 1 - n } else { n });
        let plane = Index::flatten(&at[..2], &x.sizes()).to_expr();
        axes.fold(plane, |flat, n| flat * x.size(2 + n) as f64 + along(n))
    })
}

/// Zeros of `shape`, but for the elements of `x` at their row-major `indices`.
pub fn unpool(b: &mut Builder, x: &Value, indices: &Value, shape: &[Extent]) -> Result<Value> {
    indices.check_shape("the indices", &x.shape)?;
    let zeros = b.fill("zeros", &[product(shape)?], Expr::number(x.dtype, 0.0))?;
    let places = reshaped(b, "places", indices, &shape![product(&x.shape)?, 1])?;
    let values = reshaped(b, "values", x, &places.shape[..1])?;
    let flat = scatter_slices(b, &zeros, [&places, &values], None)?;
    reshaped(b, "image", &flat, shape)
}

/// Each window's `p`-norm.
pub fn lp(b: &mut Builder, x: &Value, window: &Window, p: i64) -> Result<Value> {
    let powers = b.pointwise("powers", x, |x, _| magnitude(x, p))?;
    let sum = pool(b, &powers, window, Reducer::Sum)?;
    b.pointwise("norm", &sum, |sum, _| root(sum, p))
}

pub fn average(b: &mut Builder, x: &Value, window: &Window, counts_padding: bool) -> Result<Value> {
    let (sum, slides) = (pool(b, x, window, Reducer::Sum)?, window.slides(b, &x.shape)?);
    let mut counted = Vec::new();
    for (n, slide) in slides.iter().enumerate() {
        let (before, size) = (slide.before.index(), x.shape[2 + n].index());
        let padded = &before + &size + slide.after.index();
        let (start, length) =
            if counts_padding { (0.into(), padded.clone()) } else { (before, size) };
        // The overhang is never counted, as in ONNX Runtime and PyTorch.
        if length != padded + slide.overhang.index() {
            let index = slide.index(n, slides.len() + n) - start;
            counted.extend([Condition::less(&index, length), Condition(index)].into_iter().rev());
        }
    }
    if counted.is_empty() {
        let taps: f64 = slides.iter().map(|slide| slide.kernel as f64).product();
        return b.pointwise("mean", &sum, |sum, _| sum / taps);
    }
    let one = Expr::number(x.dtype, 1.0).only_where(counted);
    let stage = Stage::reduce(Reducer::Sum, window_axes(&slides), one);
    let count = b.stage("count", named_axes(&IMAGE_AXES, &sum.shape[2..]), stage)?;
    b.pointwise("mean", &sum, |sum, at| sum / count.at(&at[2..]))
}
