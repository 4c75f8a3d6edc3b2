//! Quantisation: ONNX's operators, and those that ONNX Runtime's quantisers write.

use raddle_ir::index::ceil_div;
use raddle_ir::{DType, Extent};
use raddle_ops::formats::{self, Format};
use raddle_ops::matmul::{self, Gemm};
use raddle_ops::quantize::{self, BlockWeights, Integers, Quantization};
use raddle_ops::shape::extents;
use raddle_ops::{Result, Value, ensure, gather, reshape};

use super::images::convolve;
use super::microsoft::{self, plus, refuse_flags};
use crate::onnx::node::{Node, required};
use crate::onnx::storage;

/// An attribute that is the code of a type, or 0 for none.
fn stated_type(node: &Node, name: &str) -> Result<Option<DType>> {
    node.int(name)?.filter(|&code| code != 0).map(storage::dtype).transpose()
}

fn quantization(node: &Node) -> Result<Quantization> {
    let (axis, block) = (node.int("axis")?.unwrap_or(1), node.int("block_size")?.unwrap_or(0));
    ensure!(block <= i32::MAX.into(), Limit, "block_size is too large");
    let block = (block > 0).then_some(block);
    Ok(Quantization { scale: node.float_input(1)?, zero: node.optional(2), axis, block })
}

pub fn quantize(node: &mut Node) -> Result<Value> {
    let (x, by, saturates) =
        (node.number_input(0)?, quantization(node)?, node.flag("saturate", true)?);
    let precision = stated_type(node, "precision")?.unwrap_or(by.scale.dtype);
    let stated = node.int("output_dtype")?.and_then(storage::format);
    let format =
        by.zero.as_ref().map_or(stated, |zero| node.builder.formats.get(&zero.id).copied());
    let Some(format) = format else {
        let dtype = by.zero.as_ref().map(|zero| zero.dtype).or(stated_type(node, "output_dtype")?);
        return by.quantize(node.builder, &x, dtype.unwrap_or(DType::U8), precision);
    };
    by.quantize_to(node.builder, &x, (format, saturates), precision)
}

pub fn dequantize(node: &mut Node) -> Result<Value> {
    let (x, by) = (node.input(0)?, quantization(node)?);
    if !node.builder.formats.contains_key(&x.id) {
        node.integer_input(0)?;
    }
    node.optional_of(2, x.dtype)?;
    by.dequantize(node.builder, &x, stated_type(node, "output_dtype")?.unwrap_or(by.scale.dtype))
}

pub fn dynamic_quantize(node: &mut Node) -> Result<Vec<Value>> {
    quantize::dynamic_quantize(node.builder, &node.input_of(0, DType::F32)?).map(Vec::from)
}

/// The input at `position`, less the zero point at `zero`, which may vary along `axis`.
fn less_zero(node: &mut Node, position: usize, zero: usize, axis: i64) -> Result<Value> {
    quantize::subtract_zero(node.builder, &node.integer_input(position)?, node.optional(zero), axis)
}

/// The first operand's scale and the result's may vary along the first of `axes`.
fn requantize(node: &mut Node, sum: &Value, axes: [i64; 2]) -> Result<Value> {
    let scale = |position, axis| node.float_input(position).map(|scale| (scale, axis));
    let scales = [scale(1, axes[0])?, scale(4, axes[1])?, scale(6, axes[0])?];
    quantize::requantize(node.builder, sum, scales, &node.integer_input(7)?)
}

pub fn matmul_integer(node: &mut Node) -> Result<Value> {
    let (left, right) = (less_zero(node, 0, 2, -2)?, less_zero(node, 1, 3, -1)?);
    matmul::matmul(node.builder, &left, &right)
}

pub fn matmul(node: &mut Node) -> Result<Value> {
    let (left, right) = (less_zero(node, 0, 2, -2)?, less_zero(node, 3, 5, -1)?);
    let sum = matmul::matmul(node.builder, &left, &right)?;
    requantize(node, &sum, [-2, -1])
}

pub fn conv_integer(node: &mut Node) -> Result<Value> {
    let operands = [less_zero(node, 0, 2, 1)?, less_zero(node, 1, 3, 0)?];
    convolve(node, operands, None)
}

pub fn conv(node: &mut Node) -> Result<Value> {
    let operands = [less_zero(node, 0, 2, 1)?, less_zero(node, 3, 5, 0)?];
    let sum = convolve(node, operands, node.optional_of(8, DType::I32)?)?;
    requantize(node, &sum, [1, 1])
}

/// The scale at `position`, and the zero point after it.
fn parameters(node: &Node, position: usize) -> Result<Quantization> {
    let zero = node.optional(position + 1).map(|_| node.integer_input(position + 1)).transpose()?;
    Ok(Quantization { scale: node.float_input(position)?, zero, axis: 1, block: None })
}

/// An operator of `f32`, on the `kept` first inputs and on those at `operands`. Each of these is
/// followed by its scale and its zero point, and the result's are at `result`.
pub fn around(
    node: &mut Node,
    (kept, operands, result): (usize, &[usize], usize),
    convert: fn(&mut Node) -> Result<Value>,
) -> Result<Value> {
    refuse_flags(node, &["channels_last"])?;
    let dtype = node.integer_input(*required("an operand", operands.first())?)?.dtype;
    let (by, mut inputs) = (parameters(node, result)?, node.inputs[..kept].to_vec());
    for &position in operands {
        let x = node.input_of(position, dtype)?;
        inputs.push(Some(parameters(node, position + 1)?.dequantize(
            node.builder,
            &x,
            DType::F32,
        )?));
    }
    node.inputs = inputs;
    let y = convert(node)?;
    by.quantize(node.builder, &y, dtype, DType::F32)
}

pub fn concat(node: &mut Node) -> Result<Value> {
    let operands = Vec::from_iter((2..node.inputs.len()).step_by(3));
    around(node, (0, &operands, 0), super::shapes::concat)
}

/// The positions are those of the integers, the scale and the zero point.
fn integers(node: &Node, [x, scale, zero]: [usize; 3]) -> Result<Integers> {
    Ok(Integers {
        x: node.integer_input(x)?,
        scale: node.float_input(scale)?,
        zero: node.optional(zero),
    })
}

fn scaled_matmul(node: &mut Node, left: Integers, right: [usize; 3], bias: usize) -> Result<Value> {
    let product = left.times(node.builder, &integers(node, right)?);
    plus(node, product?, bias)
}

pub fn matmul_to_float(node: &mut Node) -> Result<Value> {
    scaled_matmul(node, integers(node, [0, 2, 4])?, [1, 3, 5], 6)
}

pub fn dynamic_matmul(node: &mut Node) -> Result<Value> {
    let [x, scale, zero] =
        quantize::dynamic_quantize(node.builder, &node.input_of(0, DType::F32)?)?;
    scaled_matmul(node, Integers { x, scale, zero: Some(zero) }, [1, 2, 3], 4)
}

pub fn attention(node: &mut Node) -> Result<Vec<Value>> {
    let product = scaled_matmul(node, integers(node, [0, 3, 6])?, [1, 4, 7], 2)?;
    microsoft::attend_projected(node, &product, 8, [5, usize::MAX])
}

pub fn gemm(node: &mut Node) -> Result<Value> {
    let is_transposed = [node.flag("transA", false)?, node.flag("transB", false)?];
    let columns = if is_transposed[1] { 0 } else { 1 };
    let (left, right) = (less_zero(node, 0, 2, 0)?, less_zero(node, 3, 5, columns)?);
    let layer =
        Gemm { is_transposed, alpha: 1.0, beta: 1.0, bias: node.optional_of(6, DType::I32)? };
    let (sum, alpha) = (layer.apply(node.builder, &left, &right)?, node.float_or("alpha", 1.0)?);
    let first = node.builder.elementwise([&node.float_input(1)?], |[scale]| scale * alpha)?;
    let scales = [(first, 0), (node.float_input(4)?, 1)];
    let Some(zero) = node.optional(8) else { return quantize::rescale(node.builder, &sum, scales) };
    let [first, second] = scales;
    quantize::requantize(node.builder, &sum, [first, second, (node.float_input(7)?, 0)], &zero)
}

fn bits(node: &Node) -> Result<i64> {
    let bits = node.int("bits")?.unwrap_or(4);
    ensure!([2, 4, 8].contains(&bits), Unsupported, "bits is {bits}, and must be 2, 4 or 8");
    Ok(bits)
}

/// `accuracy_level` is the least that a model needs. Only 4, which is 8-bit integers, lets it round.
pub fn matmul_n_bits(node: &mut Node) -> Result<Value> {
    let is_lenient = node.int("accuracy_level")? == Some(4);
    refuse_flags(node, &["weight_prepacked"])?;
    ensure!(node.optional(4).is_none(), Unsupported, "g_idx is not supported");
    let size = |name| required(name, node.count(name)?);
    let (depth, columns, block, bits) = (size("K")?, size("N")?, size("block_size")?, bits(node)?);
    ensure!(block * bits % 8 == 0, "a block of {block} does not fill whole bytes");
    let (x, blocks) = (node.float_input(0)?, ceil_div(depth, block));
    let mut shaped = |x: Value, shape: &[i64]| {
        let given = Vec::from_iter(shape.iter().map(|&own| Extent::from(own)));
        reshape::reshape(node.builder, &x, &given, true)
    };
    let is_packed = |zero: &Value| zero.dtype == DType::U8;
    let (bytes, scales, zero) = (
        node.inputs[1].clone(),
        node.inputs.get(2).cloned().flatten(),
        node.inputs.get(3).cloned().flatten(),
    );
    let weights = BlockWeights {
        bytes: shaped(
            required("B", bytes.filter(is_packed))?,
            &[columns, blocks, block * bits / 8],
        )?,
        scales: shaped(
            required("scales", scales.filter(|own| own.dtype.is_float()))?,
            &[columns, blocks],
        )?,
        zeros: zero
            .map(|own| {
                let row = if is_packed(&own) { ceil_div(blocks * bits, 8) } else { blocks };
                shaped(own, &[columns, row])
            })
            .transpose()?,
        bits,
    };
    // A product of whole bytes could overflow where it is fastest, so those round to 16 bits.
    if is_lenient && bits < 8 && !node.builder.is_for_gpu {
        let product = weights.times_rounded(node.builder, &x, depth)?;
        return plus(node, product, 5);
    }
    let weights = weights.dequantize(node.builder, depth, x.dtype)?;
    let product = matmul::matmul(node.builder, &x, &weights)?;
    node.builder.graph.lenient.extend(is_lenient.then_some(product.id));
    plus(node, product, 5)
}

/// Rows are gathered while they are still narrow.
pub fn gather_blocks(node: &mut Node) -> Result<Value> {
    let (data, rows, scale) = (node.integer_input(0)?, node.index_input(1)?, node.float_input(2)?);
    let (along, bits) = (data.axis(node.int("gather_axis")?.unwrap_or(0))?, bits(node)?);
    let axis = data.axis(node.int("quantize_axis")?.unwrap_or(1))?;
    let (block, zero) =
        (Some(node.count("block_size")?.unwrap_or(128)), node.optional_of(3, data.dtype)?);
    let (b, dtype) = (&mut *node.builder, scale.dtype);
    let is_packed = !b.formats.contains_key(&data.id);
    ensure!(scale.rank() == data.rank(), "the scales must have as many axes as the data");
    ensure!(
        !is_packed || data.dtype == DType::U8 && axis + 1 == data.rank() && along != axis,
        "bytes must be unsigned, and quantised along their last axis"
    );
    if along == axis {
        let whole =
            Quantization { scale, zero, axis: axis as i64, block }.dequantize(b, &data, dtype)?;
        return gather::gather(b, &whole, &rows, along);
    }
    ensure!(
        zero.iter().all(|own| own.rank() == data.rank()),
        "the zero points must have as many axes as the data"
    );
    let mut gathered = |x: &Value| gather::gather(b, x, &rows, along);
    let (mut data, scale, mut zero) =
        (gathered(&data)?, gathered(&scale)?, zero.as_ref().map(gathered).transpose()?);
    let axis = if axis > along { axis + rows.rank() - 1 } else { axis };
    if is_packed {
        let (format, mut shape) = (Format::Integer { bits, is_signed: false }, data.shape.clone());
        shape[axis] = (data.fixed_size(axis)? * 8 / bits).into();
        data = format.unpack(b, &data, &shape)?;
        zero = Some(match zero {
            Some(bytes) => format.unpack(b, &bytes, &scale.shape)?,
            None => b.fill("zero", &scale.shape, formats::middle(bits).cast(DType::U8))?,
        });
    }
    Quantization { scale, zero, axis: axis as i64, block }.dequantize(b, &data, dtype)
}

/// The weights of `DynamicQuantizeLSTM` at `position`, as an LSTM has them, and their scales.
pub fn recurrent_weights(node: &mut Node, position: usize) -> Result<[Value; 2]> {
    let Integers { x, scale, zero } =
        integers(node, [position, 6 + 2 * position, 7 + 2 * position])?;
    let ([count, _, units], b) = (x.extents()?, &mut *node.builder);
    let mut by_unit = |own: &Value| {
        let shape =
            if own.rank() == 1 { vec![count.clone()] } else { vec![count.clone(), units.clone()] };
        own.check_shape("a scale or a zero point", &shape)?;
        b.map("parameters", &[count.clone(), units.clone(), extents(&[1]).remove(0)], |at| {
            own.at(&at[..shape.len()])
        })
    };
    let (scale, zero) = (by_unit(&scale)?, zero.as_ref().map(by_unit).transpose()?);
    let x = reshape::transpose(b, &x, &[0, 2, 1])?;
    Ok([quantize::subtract_zero(b, &x, zero, 0)?, scale])
}
