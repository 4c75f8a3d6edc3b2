//! Every operator, in the order of their names.

use raddle_ir::{BinaryOp, Function, Reducer, UnaryOp};
use raddle_ops::normalize::{hardmax, log_softmax, softmax};
use raddle_ops::recurrent::Cell;
use raddle_ops::{activation, elementwise::sign};

use super::elementwise::{
    self, binary, library, on_float, on_number, swapped, variadic, with_alpha,
};
use super::operator::{Operator, one, several};
use super::quantized::{self, around};
use super::reductions::{self, of_numbers, over_classes, over_image};
use super::{
    classical, decoders, images, indexing, microsoft, products, random, sequences, shapes,
};
use crate::onnx::node::Node;

const VARIADIC: usize = usize::MAX;
const RANDOM: &str = "the numbers depend on the seed and on the runs so far";
const UNARY: (usize, &[usize], usize) = (0, &[0], 3);
const BINARY: (usize, &[usize], usize) = (0, &[0, 3], 6);
const FOURIER: &str = "the length's prime factors are at most 4,096";

pub(super) const OPERATORS: &[Operator] = &[
    one("Abs", 1, |node| on_number(node, |x| x.unary(UnaryOp::Abs))).dynamic(),
    one("Acos", 1, |node| library(node, Function::Acos)).dynamic(),
    one("Acosh", 1, |node| library(node, Function::Acosh)).dynamic(),
    one("Add", 2, |node| binary(node, Node::number_input, BinaryOp::Add)).dynamic(),
    one("AffineGrid", 2, images::affine_grid).wide(),
    one("And", 2, |node| binary(node, Node::bool_input, BinaryOp::And)).dynamic(),
    one("ArgMax", 1, |node| reductions::arg_extreme(node, Reducer::Maximum)).dynamic(),
    one("ArgMin", 1, |node| reductions::arg_extreme(node, Reducer::Minimum)).dynamic(),
    one("Asin", 1, |node| library(node, Function::Asin)).dynamic(),
    one("Asinh", 1, |node| library(node, Function::Asinh)).dynamic(),
    one("Atan", 1, |node| library(node, Function::Atan)).dynamic(),
    one("Atanh", 1, |node| library(node, Function::Atanh)).dynamic(),
    several("Attention", 7, sequences::attention).typed_by(&[0, 1, 2]).dynamic(),
    one("AveragePool", 1, images::average_pool)
        .wide()
        .dynamic()
        .limit("what `ceil_mode` adds beyond the padding is never counted, as in ONNX Runtime"),
    one("BatchNormalization", 5, reductions::batch_norm).wide().dynamic().limit("inference only"),
    one("Bernoulli", 1, random::bernoulli).dynamic().limit(RANDOM),
    one("BitCast", 1, elementwise::bit_cast).dynamic().limit("no 16-bit floating point"),
    one("BitShift", 2, elementwise::bit_shift).dynamic().limit("unsigned integers"),
    one("BitwiseAnd", 2, |node| binary(node, Node::integer_input, BinaryOp::BitAnd)).dynamic(),
    one("BitwiseNot", 1, elementwise::bitwise_not).dynamic(),
    one("BitwiseOr", 2, |node| binary(node, Node::integer_input, BinaryOp::BitOr)).dynamic(),
    one("BitwiseXor", 2, |node| binary(node, Node::integer_input, BinaryOp::BitXor)).dynamic(),
    one("BlackmanWindow", 1, |node| sequences::window(node, &[0.42, -0.5, 0.08])),
    one("Cast", 1, elementwise::cast).dynamic(),
    one("CastLike", 2, elementwise::cast_like).dynamic(),
    several("CausalConvWithState", 4, sequences::causal_conv).wide(),
    one("Ceil", 1, |node| on_float(node, |x| x.unary(UnaryOp::Ceil))).dynamic(),
    one("Celu", 1, |node| with_alpha(node, 1.0, activation::celu)).wide().dynamic(),
    one("CenterCropPad", 2, shapes::center_crop_pad),
    one("Clip", 3, elementwise::clip).dynamic(),
    one("Col2Im", 3, images::columns_to_image).wide().dynamic_batch(),
    one("Compress", 2, indexing::compress).dynamic(),
    one("Concat", VARIADIC, shapes::concat).dynamic(),
    one("Constant", 0, shapes::constant).dynamic().limit("dense numbers only"),
    one("ConstantOfShape", 1, shapes::constant_of_shape).dynamic(),
    one("Conv", 3, images::conv).wide().dynamic(),
    one("ConvInteger", 4, quantized::conv_integer).dynamic(),
    one("ConvTranspose", 3, images::conv_transpose).wide().dynamic(),
    one("Cos", 1, |node| library(node, Function::Cos)).dynamic(),
    one("Cosh", 1, |node| library(node, Function::Cosh)).dynamic(),
    one("CumProd", 2, |node| reductions::cumulative(node, Reducer::Prod)).wide().dynamic(),
    one("CumSum", 2, |node| reductions::cumulative(node, Reducer::Sum)).wide().dynamic(),
    one("DFT", 3, sequences::dft).dynamic().limit(FOURIER),
    one("DeformConv", 5, images::deform_conv).wide(),
    one("DepthToSpace", 1, shapes::depth_to_space).dynamic(),
    one("DequantizeLinear", 3, quantized::dequantize).dynamic(),
    one("Det", 1, |node| raddle_ops::matmul::determinant(node.builder, &node.float_input(0)?))
        .wide()
        .dynamic(),
    one("Div", 2, |node| binary(node, Node::number_input, BinaryOp::Div)).dynamic(),
    several("Dropout", 3, elementwise::dropout).dynamic().limit("inference only"),
    several("DynamicQuantizeLinear", 1, quantized::dynamic_quantize).dynamic(),
    one("Einsum", VARIADIC, products::einsum)
        .wide()
        .dynamic()
        .limit("operands are multiplied from left to right"),
    one("Elu", 1, |node| with_alpha(node, 1.0, activation::elu)).wide().dynamic(),
    one("Equal", 2, |node| binary(node, Node::input, BinaryOp::Eq)).dynamic(),
    one("Erf", 1, |node| on_float(node, |x| x.unary(UnaryOp::Erf))).dynamic(),
    one("Exp", 1, |node| on_float(node, |x| x.unary(UnaryOp::Exp))).dynamic(),
    one("Expand", 2, shapes::expand).dynamic(),
    one("Expm1", 1, |node| library(node, Function::Expm1)).dynamic(),
    one("EyeLike", 1, shapes::eye_like).dynamic(),
    one("Flatten", 1, shapes::flatten).dynamic(),
    one("Floor", 1, |node| on_float(node, |x| x.unary(UnaryOp::Floor))).dynamic(),
    several("GRU", 6, sequences::gru).wide().dynamic(),
    one("Gather", 2, indexing::gather).dynamic(),
    one("GatherElements", 2, indexing::gather_elements).dynamic(),
    one("GatherND", 2, indexing::gather_nd).dynamic(),
    one("GeGLU", 2, |node| elementwise::gated(node, elementwise::gelu)).wide().dynamic(),
    one("Gelu", 1, elementwise::gelu).wide().dynamic(),
    one("Gemm", 3, products::gemm).wide().dynamic().limit("matrices only"),
    one("GlobalAveragePool", 1, |node| over_image(node)?.mean(node.builder, node.is_subtracted))
        .wide()
        .dynamic(),
    one("GlobalLpPool", 1, reductions::global_lp_pool).wide().dynamic(),
    one("GlobalMaxPool", 1, |node| {
        over_image(node)?.of_elements(node.builder, "", Reducer::Maximum)
    })
    .dynamic(),
    one("Greater", 2, |node| swapped(node, BinaryOp::Lt)).dynamic(),
    one("GreaterOrEqual", 2, |node| swapped(node, BinaryOp::Le)).dynamic(),
    one("GridSample", 2, images::grid_sample).wide().dynamic(),
    one("GroupNormalization", 3, reductions::group_norm).wide().dynamic(),
    one("HammingWindow", 1, sequences::hamming_window),
    one("HannWindow", 1, |node| sequences::window(node, &[0.5, -0.5])),
    one("HardSigmoid", 1, elementwise::hard_sigmoid).wide().dynamic(),
    one("HardSwish", 1, |node| on_float(node, activation::hard_swish)).wide().dynamic(),
    one("Hardmax", 1, |node| over_classes(node, hardmax)).dynamic(),
    one("Identity", 1, |node| node.input(0)).dynamic(),
    one("InstanceNormalization", 3, reductions::instance_norm).wide().dynamic(),
    one("IsInf", 1, elementwise::is_infinite).dynamic(),
    one("IsNaN", 1, |node| on_float(node, |x| x.unary(UnaryOp::IsNan))).dynamic(),
    one("LRN", 1, reductions::local_response).wide().dynamic(),
    several("LSTM", 8, |node| sequences::recurrent(node, Cell::Lstm)).wide().dynamic(),
    several("LayerNormalization", 3, reductions::layer_norm).dynamic(),
    one("LeakyRelu", 1, |node| with_alpha(node, 0.01, activation::leaky_relu)).wide().dynamic(),
    one("Less", 2, |node| binary(node, Node::number_input, BinaryOp::Lt)).dynamic(),
    one("LessOrEqual", 2, |node| binary(node, Node::number_input, BinaryOp::Le)).dynamic(),
    several("LinearAttention", 6, sequences::linear_attention)
        .typed_by(&[0, 3])
        .limit("no `v_num_heads`"),
    one("Log", 1, |node| on_float(node, |x| x.unary(UnaryOp::Log))).dynamic(),
    one("Log1p", 1, |node| library(node, Function::Log1p)).dynamic(),
    one("LogSoftmax", 1, |node| over_classes(node, log_softmax)).wide().dynamic(),
    one("LpNormalization", 1, reductions::lp_norm).wide().dynamic(),
    one("LpPool", 1, images::lp_pool).wide().dynamic(),
    one("MatMul", 2, products::matmul).wide().dynamic(),
    one("MatMulInteger", 4, quantized::matmul_integer).dynamic(),
    one("Max", VARIADIC, |node| variadic(node, BinaryOp::Max)).dynamic(),
    several("MaxPool", 1, images::max_pool).dynamic(),
    one("MaxUnpool", 3, images::max_unpool).limit("no `output_shape` that differs from the usual"),
    one("Mean", VARIADIC, elementwise::mean).wide().dynamic(),
    one("MeanVarianceNormalization", 1, reductions::mean_variance).wide().dynamic(),
    one("MelWeightMatrix", 5, sequences::mel_weights),
    one("Min", VARIADIC, |node| variadic(node, BinaryOp::Min)).dynamic(),
    one("Mish", 1, |node| on_float(node, activation::mish)).wide().dynamic(),
    one("Mod", 2, elementwise::remainder).dynamic(),
    one("Mul", 2, |node| binary(node, Node::number_input, BinaryOp::Mul)).dynamic(),
    one("Multinomial", 1, random::multinomial).dynamic().limit(RANDOM),
    one("Neg", 1, |node| on_number(node, |x| x.unary(UnaryOp::Neg))).dynamic(),
    one("NegativeLogLikelihoodLoss", 3, reductions::negative_log_likelihood).wide().dynamic(),
    one("NonMaxSuppression", 5, indexing::non_max_suppression)
        .dynamic()
        .limit("not inside a loop"),
    one("NonZero", 1, indexing::nonzero).dynamic(),
    one("Not", 1, elementwise::not).dynamic(),
    one("OneHot", 3, indexing::one_hot).dynamic(),
    one("Or", 2, |node| binary(node, Node::bool_input, BinaryOp::Or)).dynamic(),
    one("PRelu", 2, elementwise::prelu).dynamic(),
    one("Pad", 4, shapes::pad).dynamic(),
    one("Pow", 2, elementwise::pow).dynamic(),
    one("QLinearConv", 9, quantized::conv).dynamic(),
    one("QLinearMatMul", 8, quantized::matmul).dynamic(),
    one("QuantizeLinear", 3, quantized::quantize).dynamic(),
    one("RMSNormalization", 2, reductions::rms_norm).dynamic(),
    several("RNN", 6, |node| sequences::recurrent(node, Cell::Plain)).wide().dynamic(),
    one("RandomNormal", 0, random::normal).dynamic().limit(RANDOM),
    one("RandomNormalLike", 1, random::normal).dynamic().limit(RANDOM),
    one("RandomUniform", 0, random::uniform).dynamic().limit(RANDOM),
    one("RandomUniformLike", 1, random::uniform).dynamic().limit(RANDOM),
    one("Range", 3, shapes::range).dynamic(),
    one("Reciprocal", 1, |node| on_float(node, |x| x.reciprocal())).dynamic(),
    one("ReduceL1", 2, |node| of_numbers(node)?.norm(node.builder, 1)).wide().dynamic(),
    one("ReduceL2", 2, |node| of_numbers(node)?.norm(node.builder, 2)).wide().dynamic(),
    one("ReduceLogSum", 2, |node| of_numbers(node)?.log_sum(node.builder)).wide().dynamic(),
    one("ReduceLogSumExp", 2, reductions::log_sum_exp).wide().dynamic(),
    one("ReduceMax", 2, |node| reductions::extreme(node, Reducer::Maximum)).dynamic(),
    one("ReduceMean", 2, |node| of_numbers(node)?.mean(node.builder, node.is_subtracted))
        .wide()
        .dynamic(),
    one("ReduceMin", 2, |node| reductions::extreme(node, Reducer::Minimum)).dynamic(),
    one("ReduceProd", 2, |node| reductions::total(node, Reducer::Prod)).wide().dynamic(),
    one("ReduceSum", 2, |node| reductions::total(node, Reducer::Sum)).wide().dynamic(),
    one("ReduceSumSquare", 2, |node| of_numbers(node)?.sum_of_squares(node.builder))
        .wide()
        .dynamic(),
    one("Relu", 1, |node| on_number(node, activation::relu)).dynamic(),
    one("Reshape", 2, shapes::reshape).dynamic(),
    one("Resize", 4, images::resize).dynamic().limit(
        "integers only with `nearest`, and bytes with `linear`; aligned corners as in ONNX Runtime",
    ),
    one("ReverseSequence", 2, indexing::reverse_sequence).dynamic(),
    one("RoiAlign", 3, images::roi_align).wide().dynamic().limit("`max` needs a `sampling_ratio`"),
    one("RotaryEmbedding", 4, sequences::rotary_embedding).wide().dynamic(),
    one("Round", 1, |node| library(node, Function::Rint)).dynamic(),
    one("STFT", 4, sequences::stft).dynamic().limit(FOURIER),
    one("Scatter", 3, indexing::scatter_elements).dynamic(),
    one("ScatterElements", 3, indexing::scatter_elements).dynamic(),
    one("ScatterND", 3, indexing::scatter_nd).dynamic(),
    one("Selu", 1, elementwise::selu).wide().dynamic(),
    one("Shape", 1, shapes::shape).dynamic(),
    one("Shrink", 1, elementwise::shrink).dynamic(),
    one("Sigmoid", 1, |node| on_float(node, activation::sigmoid)).wide().dynamic(),
    one("Sign", 1, |node| on_number(node, sign)).dynamic(),
    one("SimplifiedLayerNormalization", 2, reductions::rms_norm).dynamic(),
    one("Sin", 1, |node| library(node, Function::Sin)).dynamic(),
    one("Sinh", 1, |node| library(node, Function::Sinh)).dynamic(),
    one("Size", 1, shapes::size).dynamic(),
    one("Slice", 5, shapes::slice).dynamic(),
    one("Softmax", 1, |node| over_classes(node, softmax)).wide().dynamic(),
    several("SoftmaxCrossEntropyLoss", 3, reductions::softmax_cross_entropy).wide().dynamic(),
    one("Softplus", 1, |node| on_float(node, activation::softplus)).wide().dynamic(),
    one("Softsign", 1, |node| on_float(node, |x| &x / (x.abs() + 1.0))).wide().dynamic(),
    one("SpaceToDepth", 1, shapes::space_to_depth).dynamic(),
    several("Split", 2, shapes::split).dynamic(),
    one("Sqrt", 1, |node| on_float(node, |x| x.unary(UnaryOp::Sqrt))).dynamic(),
    one("Squeeze", 2, shapes::squeeze).dynamic(),
    one("Sub", 2, |node| binary(node, Node::number_input, BinaryOp::Sub)).dynamic(),
    one("Sum", VARIADIC, |node| variadic(node, BinaryOp::Add)).dynamic(),
    one("SwiGLU", 2, |node| elementwise::gated(node, elementwise::swish)).wide().dynamic(),
    one("Swish", 1, elementwise::swish).wide().dynamic(),
    one("Tan", 1, |node| library(node, Function::Tan)).dynamic(),
    one("Tanh", 1, |node| on_float(node, |x| x.unary(UnaryOp::Tanh))).dynamic(),
    one("TensorScatter", 3, indexing::tensor_scatter).dynamic(),
    one("TfIdfVectorizer", 1, classical::tf_idf).dynamic().limit("integers only"),
    one("ThresholdedRelu", 1, |node| with_alpha(node, 1.0, activation::thresholded_relu))
        .wide()
        .dynamic(),
    one("Tile", 2, shapes::tile).dynamic(),
    several("TopK", 2, reductions::top_k).dynamic(),
    one("Transpose", 1, shapes::transpose).dynamic(),
    one("Trilu", 2, shapes::triangle).dynamic(),
    several("Unique", 1, indexing::unique).dynamic(),
    one("Unsqueeze", 2, shapes::unsqueeze).dynamic(),
    one("Upsample", 2, images::upsample).dynamic(),
    one("Where", 3, elementwise::select).dynamic(),
    one("Xor", 2, |node| binary(node, Node::bool_input, BinaryOp::Ne)).dynamic(),
    one("ai.onnx.ml.ArrayFeatureExtractor", 2, classical::extract_features).dynamic(),
    one("ai.onnx.ml.Binarizer", 1, classical::binarizer).dynamic(),
    one("ai.onnx.ml.Imputer", 1, classical::imputer).dynamic().limit("floating point"),
    several("ai.onnx.ml.LinearClassifier", 1, classical::linear_classifier)
        .dynamic_batch()
        .limit("coefficients for each class"),
    one("ai.onnx.ml.LinearRegressor", 1, classical::linear_regressor).dynamic_batch(),
    one("ai.onnx.ml.Normalizer", 1, classical::normalizer).dynamic(),
    one("ai.onnx.ml.Scaler", 1, classical::scaler).dynamic(),
    several("ai.onnx.ml.TreeEnsembleClassifier", 1, classical::tree_classifier)
        .dynamic_batch(),
    one("ai.onnx.ml.TreeEnsembleRegressor", 1, classical::tree_regressor)
        .dynamic_batch()
        .limit("sums and averages"),
    one("ai.onnx.ml.ZipMap", 1, classical::zip_map)
        .dynamic_batch()
        .limit("only a session makes the maps"),
    several("com.microsoft.Attention", 6, microsoft::attention)
        .wide()
        .dynamic()
        .limit("no rotation, and no shared buffer"),
    one("com.microsoft.BiasGelu", 2, |node| microsoft::biased(node, activation::gelu))
        .wide()
        .dynamic(),
    one("com.microsoft.DequantizeLinear", 3, quantized::dequantize).dynamic(),
    several("com.microsoft.DynamicQuantizeLSTM", 12, |node| sequences::recurrent(node, Cell::Lstm)).dynamic(),
    one("com.microsoft.DynamicQuantizeMatMul", 5, quantized::dynamic_matmul).dynamic(),
    several("com.microsoft.EmbedLayerNormalization", 9, microsoft::embed_norm).dynamic(),
    one("com.microsoft.FastGelu", 2, |node| microsoft::biased(node, activation::gelu_tanh))
        .wide()
        .dynamic(),
    one("com.microsoft.FusedConv", 4, microsoft::fused_conv).wide().dynamic(),
    one("com.microsoft.FusedGemm", 3, microsoft::fused_gemm).wide().dynamic(),
    one("com.microsoft.FusedMatMul", 2, microsoft::fused_matmul).wide().dynamic(),
    one("com.microsoft.GatherBlockQuantized", 4, quantized::gather_blocks).dynamic(),
    one("com.microsoft.Gelu", 1, |node| microsoft::biased(node, activation::gelu)).wide().dynamic(),
    several("com.microsoft.GroupQueryAttention", 17, decoders::group_query_attention).typed_by(&[0, 3, 4]).dynamic().limit("no quantised cache, sinks or norms; a windowed cache only as [state](state.md), which takes no padding"),
    one("com.microsoft.MatMulIntegerToFloat", 7, quantized::matmul_to_float).typed_by(&[2]).dynamic(),
    one("com.microsoft.MatMulNBits", 6, quantized::matmul_n_bits).dynamic().limit("no `g_idx`; accuracy level 4 rounds each block of the input to 8 bits or, beside weights of 8, allows [16-bit products](numerics.md#fast-precision); the others get `f32`"),
    several("com.microsoft.MultiHeadAttention", 8, microsoft::multi_head_attention)
        .wide()
        .dynamic()
        .limit("no packed inputs, and no shared buffer"),
    several("com.microsoft.QAttention", 9, quantized::attention).typed_by(&[2, 2]).dynamic().limit("no rotation, and no shared buffer"),
    one("com.microsoft.QGemm", 9, quantized::gemm).dynamic(),
    one("com.microsoft.QLinearAdd", 8, |node| around(node, BINARY, |own| binary(own, Node::float_input, BinaryOp::Add))).dynamic(),
    one("com.microsoft.QLinearAveragePool", 5, |node| around(node, UNARY, images::average_pool)).dynamic().limit("channels first"),
    one("com.microsoft.QLinearConcat", VARIADIC, quantized::concat).dynamic(),
    one("com.microsoft.QLinearGlobalAveragePool", 5, |node| around(node, UNARY, |own| over_image(own)?.mean(own.builder, false))).dynamic().limit("channels first"),
    one("com.microsoft.QLinearLeakyRelu", 5, |node| around(node, UNARY, |own| with_alpha(own, 0.01, activation::leaky_relu))).dynamic(),
    one("com.microsoft.QLinearMul", 8, |node| around(node, BINARY, |own| binary(own, Node::float_input, BinaryOp::Mul))).dynamic(),
    one("com.microsoft.QLinearSigmoid", 5, |node| around(node, UNARY, |own| on_float(own, activation::sigmoid))).dynamic(),
    one("com.microsoft.QLinearSoftmax", 5, |node| {
        node.opset = node.int("opset")?.unwrap_or(13);
        around(node, UNARY, |own| over_classes(own, softmax))
    }).dynamic(),
    one("com.microsoft.QLinearWhere", 9, |node| around(node, (1, &[1, 4], 7), elementwise::select)).dynamic(),
    one("com.microsoft.QuantizeLinear", 3, quantized::quantize).dynamic(),
    one("com.microsoft.QuickGelu", 1, microsoft::quick_gelu).wide().dynamic(),
    one("com.microsoft.RotaryEmbedding", 4, decoders::rotary_embedding).wide().dynamic(),
    several("com.microsoft.SkipLayerNormalization", 5, |node| microsoft::skip_norm(node, false))
        .wide()
        .dynamic(),
    several("com.microsoft.SkipSimplifiedLayerNormalization", 4, |node| {
        microsoft::skip_norm(node, true)
    })
    .wide()
    .dynamic(),
];
