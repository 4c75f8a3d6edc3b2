//! Pooling, and its inverse.

use raddle_ir::{Condition, DType, Expr, Index, Reducer, Stage};

use super::reduce::{magnitude, root};
use super::reshape::reshaped;
use super::scatter::scatter_slices;
use super::window::{
    IMAGE_AXES, Slide, check_settings, image_axes, image_rank, named, pad_image, result_shape,
    settings, slides, under_window, window_axes,
};
use crate::onnx::expression::{Formula, position};
use crate::onnx::node::{Node, required};
use crate::onnx::problem::{Result, ensure};
use crate::onnx::value::{Value, check_shape, extents, product, sizes};

fn pool(node: &mut Node, x: &Value, reducer: Reducer) -> Result<(Value, Vec<Slide>)> {
    let kernel = required("kernel_shape", node.ints("kernel_shape")?)?;
    let slides = slides(node, x, kernel, node.flag("ceil_mode", false)?)?;
    let axes = image_axes("c", &result_shape(x, &x.shape[1], &slides)?);
    let image = pad_image(node, x, &slides, reducer.identity(x.dtype))?;
    let body = under_window(&image, Index::axis(1), &slides, x.rank());
    Ok((node.stage("", axes, Stage::reduce(reducer, window_axes(&slides), body))?, slides))
}

pub fn max_pool(node: &mut Node) -> Result<Vec<Value>> {
    let (x, is_column_major) = (node.number_input(0)?, node.flag("storage_order", false)?);
    let (largest, slides) = pool(node, &x, Reducer::Maximum)?;
    if !node.wants_output(1) {
        return Ok(vec![largest]);
    }
    let (kernel, rank) = (Vec::from_iter(slides.iter().map(|slide| slide.kernel)), x.rank());
    let first =
        node.reduce("tap", &largest.shape, (Reducer::Minimum, &extents(&kernel)), |at, r| {
            let image = Vec::from_iter(
                slides
                    .iter()
                    .enumerate()
                    .map(|(n, slide)| slide.index(2 + n, rank + n) - slide.before),
            );
            let inside = image
                .iter()
                .enumerate()
                .flat_map(|(n, index)| Condition::within(index, x.size(2 + n)))
                .collect();
            let (own, none) =
                (x.at(&[&at[..2], &image].concat()), Reducer::Minimum.identity(DType::I64));
            let is_largest = own.equals(largest.at(at)).or(own.differs(&own));
            Expr::when(inside, is_largest.pick(position(&Index::flatten(r, &kernel)), &none), none)
        })?;
    let places = node.then("indices", &first, |tap, at| {
        let along = |n: usize| {
            let tap = (tap.clone() / kernel[n + 1..].iter().product::<i64>() as f64)
                .rem(kernel[n] as f64);
            position(&(at[2 + n].clone() * slides[n].stride - slides[n].before))
                + tap * slides[n].dilation as f64
        };
        let axes =
            (0..slides.len()).map(|n| if is_column_major { slides.len() - 1 - n } else { n });
        axes.fold(position(&Index::flatten(&at[..2], &x.sizes())), |flat, n| {
            flat * x.size(2 + n) as f64 + along(n)
        })
    })?;
    Ok(vec![largest, places])
}

pub fn lp_pool(node: &mut Node) -> Result<Value> {
    let (x, p) = (node.float_input(0)?, node.count("p")?.unwrap_or(2));
    let powers = node.then("powers", &x, |x, _| magnitude(x, p))?;
    let sum = pool(node, &powers, Reducer::Sum)?.0;
    node.then("norm", &sum, |sum, _| root(sum, p))
}

pub fn max_unpool(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    let (rank, places) = (image_rank(&x)?, node.index_input(1)?.shaped("the indices", &x.shape)?);
    let kernel = check_settings(
        "kernel_shape",
        required("kernel_shape", node.ints("kernel_shape")?)?,
        rank,
        1,
    )?;
    let (strides, pads) =
        (settings(node, "strides", rank, 1)?, settings(node, "pads", 2 * rank, 0)?);
    let size =
        |n: usize| ((x.size(2 + n) - 1) * strides[n] + kernel[n] - pads[n] - pads[rank + n]).into();
    let shape = [x.shape[..2].to_vec(), (0..rank).map(size).collect()].concat();
    check_shape(&shape)?;
    ensure!(
        node.optional(2).is_none() || sizes(&node.extents(2)?) == sizes(&shape),
        "runtimes differ on what the indices mean with an output_shape other than {:?}",
        sizes(&shape)
    );
    let zeros = node.map("zeros", &[product(&shape)?], |_| Expr::number(x.dtype, 0.0))?;
    let places = reshaped(node, "places", &places, &[product(&x.shape)?, 1.into()])?;
    let values = reshaped(node, "values", &x, &places.shape[..1])?;
    let flat = scatter_slices(node, &zeros, &places, values, None)?;
    reshaped(node, "image", &flat, &shape)
}

pub fn average_pool(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    let (sum, slides) = pool(node, &x, Reducer::Sum)?;
    let counts_padding = node.flag("count_include_pad", false)?;
    let mut counted = Vec::new();
    for (n, slide) in slides.iter().enumerate() {
        let (start, end) = match counts_padding {
            true => (0, slide.before + x.size(2 + n) + slide.after),
            false => (slide.before, slide.before + x.size(2 + n)),
        };
        // The overhang is never counted, as in ONNX Runtime and PyTorch.
        if (start, end) != (0, slide.before + x.size(2 + n) + slide.after + slide.overhang) {
            let index = slide.index(n, slides.len() + n) - start;
            counted.extend(Condition::within(&index, end - start));
        }
    }
    if counted.is_empty() {
        let taps: f64 = slides.iter().map(|slide| slide.kernel as f64).product();
        return node.then("mean", &sum, |sum, _| sum / taps);
    }
    let [one, zero] = [1.0, 0.0].map(|value| Expr::number(x.dtype, value));
    let stage = Stage::reduce(Reducer::Sum, window_axes(&slides), Expr::when(counted, one, zero));
    let count = node.stage("count", named(&IMAGE_AXES, sum.shape[2..].iter().cloned()), stage)?;
    node.then("mean", &sum, |sum, at| sum / count.at(&at[2..]))
}
