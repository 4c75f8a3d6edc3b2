//! Operators that work along whole axes.

use raddle_ir::{DType, Reducer};
use raddle_ops::normalize::{log_softmax, softmax};
use raddle_ops::reduce::Reduction;
use raddle_ops::scan::Scan;
use raddle_ops::sort::top_k;
use raddle_ops::{Result, Value};

use super::call::{Call, Lowered, working};
use super::indexing::{with_an_axis, without_added_axis};

pub fn lower(call: &mut Call) -> Lowered {
    let operator = call.operator();
    let extreme = if operator.ends_with("min") { Reducer::Minimum } else { Reducer::Maximum };
    Ok(Some(match operator {
        "sum" | "prod" | "amax" | "amin" | "any" | "mean" | "logsumexp" => {
            let x = promoted(call, if operator == "any" { DType::Bool } else { call.dtype })?;
            let (rows, b) = (rows(call, &x)?, call.b());
            vec![match operator {
                "sum" => rows.of_elements(b, "", Reducer::Sum)?,
                "prod" => rows.of_elements(b, "", Reducer::Prod)?,
                "mean" => rows.mean(b, false)?,
                "logsumexp" => rows.log_sum_exp(b)?,
                "any" => {
                    let largest = rows.of_elements(b, "", Reducer::Maximum)?;
                    b.pointwise("any", &largest, |own, _| own.above(0.0))?
                }
                _ => rows.of_elements(b, "", extreme)?,
            }]
        }
        "max" | "min" | "argmax" | "argmin" => {
            let x = call.wide(0)?;
            let (rows, mut results) = (rows(call, &x)?, Vec::new());
            if !operator.starts_with("arg") {
                results.push(rows.of_elements(call.b(), "", extreme)?);
            }
            if call.wants(results.len()) {
                results.push(rows.arg_extreme(call.b(), extreme, false)?);
            }
            results
        }
        "var" | "var_mean" => {
            let (x, correction) = (call.wide(0)?, call.number("correction")?.unwrap_or(1.0));
            rows(call, &x)?.variance_and_mean(call.b(), correction)?.into()
        }
        "_softmax" | "_log_softmax" | "cumsum" | "cumprod" | "topk" | "sort" => {
            call.skip(&["half_to_float", "sorted", "stable"]);
            let is_ordered = matches!(operator, "topk" | "sort");
            let x = if is_ordered { call.wide(0)? } else { promoted(call, call.dtype)? };
            let (x, axis) = (with_an_axis(call, x.clone())?, call.axis("dim", &x)?);
            let results = along(call, &x, axis)?.into_iter();
            results.map(|own| without_added_axis(call, own)).collect::<Result<_>>()?
        }
        _ => return Ok(None),
    }))
}

/// The operand, converted to `dtype` before any arithmetic.
fn promoted(call: &mut Call, dtype: DType) -> Result<Value> {
    let x = call.operand(0, dtype)?;
    call.b().cast("wide", &x, working(dtype))
}

/// No axes mean all, except that `any` takes an empty list at its word.
fn rows(call: &mut Call, x: &Value) -> Result<Reduction> {
    let mut axes = call.axes("dim", x)?;
    if axes.is_empty() && !(call.operator() == "any" && call.has("dim")) {
        axes.extend(0..x.rank());
    }
    Ok(Reduction::over(x, axes).keeping_axes(call.flag("keepdim")))
}

fn along(call: &mut Call, x: &Value, axis: usize) -> Result<Vec<Value>> {
    let scan = |reducer| Scan { reducer, axis, is_reversed: false, is_exclusive: false };
    Ok(match call.operator() {
        "_softmax" => vec![softmax(call.b(), x, axis..axis + 1)?],
        "_log_softmax" => vec![log_softmax(call.b(), x, axis..axis + 1)?],
        "cumsum" | "cumprod" => {
            // PyTorch keeps the running total in `f64`.
            let reducer = if call.operator() == "cumsum" { Reducer::Sum } else { Reducer::Prod };
            let x =
                call.b().cast("total", x, if x.dtype.is_float() { DType::F64 } else { x.dtype })?;
            vec![scan(reducer).apply(call.b(), &x)?]
        }
        _ => {
            let count = if call.has("k") { call.extent("k")? } else { x.shape[axis].clone() };
            let is_largest = call.flag("largest") | call.flag("descending");
            top_k(call.b(), x, axis, &count, is_largest)?.into()
        }
    })
}
