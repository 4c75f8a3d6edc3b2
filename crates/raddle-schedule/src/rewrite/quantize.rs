//! `quantize`: an `f32` product rounds its operands to 16-bit integers, with a scale for each row of
//! one and each column of the other.
//!
//! The scales bound the two Euclidean norms, and so by Cauchy and Schwarz every partial sum.

use raddle_ir::interpreter::Allowance;
use raddle_ir::{DType, Expr, Flag, Function, Reducer, Stage, TensorId, message};

use super::Rewriter;
use super::operand::{Operand, Parts, behind};
use crate::Refusal;

/// No element is larger than the norm of its row, and so none overflows 16 bits.
const NORM: f64 = 32_700.0;
/// Weights have their largest element found when loading, and so can afford a larger norm.
const WEIGHTS_NORM: f64 = 65_000.0;
/// Rounding so many elements adds at most 128 to a norm, and their product stays below 2^31.
const MAX_TERMS: i64 = 1 << 16;
const MAX_WIDENING: u32 = 40;
/// Its reciprocal is a normal number too.
const MAX_SCALE: f64 = (1u128 << 120) as f64;
/// The error, as a share of the product of both norms and the square root of the number of terms.
const ERROR: f64 = 1.0 / 32_000.0;

impl Rewriter {
    /// Adds `STAGE_sum`, and for each operand its norms, its scales and its integers.
    pub(super) fn quantize(&mut self, id: TensorId) -> Result<(), Refusal> {
        if !self.graph.may_round(id) {
            let help = message!("add `{}`, or remove the step", Flag::Fast);
            return Err(Refusal::new("it would round the operands to 16 bits", help));
        }
        let reason =
            format!("it is no sum of a fixed number of `f32` products, {MAX_TERMS} at most");
        let refusal = || Refusal::new(reason, "remove this step");
        self.redefine_by(id, quantized).ok_or_else(refusal)?;
        self.allowances.insert(id, Allowance::Norms(ERROR));
        Ok(())
    }
}

fn quantized(parts: &mut Parts) -> Option<Stage> {
    let (graph, sum) = (&*parts.graph, parts.sum);
    let (given, Stage { reduction, .. }) = parts.contraction(DType::F32)?;
    let mut lengths = reduction.iter().map(|own| own.extent.index().as_constant());
    lengths.try_fold(1i64, |all, own| all.checked_mul(own?)).filter(|&all| all <= MAX_TERMS)?;

    let weights = given.iter().rposition(|own| Operand::spread(graph, sum, own).is_constant);
    let (mut factors, mut units) = (Vec::new(), Vec::new());
    for (side, factor) in given.into_iter().enumerate() {
        let factor = factor.simplified(&sum.ranges());
        let wide = factor.clone().cast(DType::F64);
        let norm = parts.summed("norm", reduction, wide.squared())?.sqrt();
        let mut scale = norm.like(if weights == Some(side) { WEIGHTS_NORM } else { NORM }) / norm;
        if weights == Some(side) {
            let peak = Stage::reduce(Reducer::Maximum, reduction.clone(), factor.abs());
            scale = scale.min(wide.like(NORM) / parts.reduced("peak", peak)?.cast(DType::F64));
        }
        let scale = parts.stored("scale", &scale.min(MAX_SCALE).cast(DType::F32))?;
        units.push(parts.stored("unit", &scale.reciprocal())?);
        // Weights that are stored narrower can then be widened straight to their integers.
        let direct = behind(parts.graph, &factor)
            .filter(|own| weights == Some(side) && own.size() <= MAX_WIDENING);
        let factor = direct.map_or(factor, Expr::rounded);
        let nearest = (factor * scale).rounded().call(Function::Rint).cast(DType::I32);
        factors.push(parts.stored("operand", &nearest.cast(DType::I16))?.cast(DType::I32));
    }
    // The weights' unit goes first, since it is the less likely to overflow.
    units.rotate_left(weights.unwrap_or(0));
    let whole = parts.product(reduction, factors.try_into().ok()?)?;
    Some(Stage::map(
        units.into_iter().fold(whole.cast(DType::F32), |all, own| (all * own).rounded()),
    ))
}
