//! Sums of products in Einstein's notation, two operands at a time.

use std::collections::BTreeMap;

use raddle_ir::{Extent, Index};

use crate::shape::broadcast_shape;
use crate::{Builder, Result, Value};

/// A letter's code or, for the axes of an ellipsis, how far each is from its end, negated.
type Label = i32;
type Operand = (Value, Vec<Label>);

/// The labels of a term whose ellipsis, if it has one, stands for `spread` axes.
fn labels(term: &str, spread: usize) -> Result<Vec<Label>> {
    let letters = |text: &str| match text.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        true => Ok(Vec::from_iter(text.bytes().map(Label::from))),
        false => Err(error!("`{term:.80}` is not letters with at most one ellipsis")),
    };
    let Some((before, after)) = term.split_once("...") else { return letters(term) };
    Ok([letters(before)?, (-(spread as Label)..0).collect(), letters(after)?].concat())
}

fn uses(label: &Label, operands: &[Operand]) -> usize {
    operands.iter().flat_map(|each| &each.1).filter(|each| *each == label).count()
}

pub fn einsum(b: &mut Builder, equation: &str, inputs: Vec<Value>) -> Result<Value> {
    let equation = equation.replace(char::is_whitespace, "");
    let (left, right) = equation.split_once("->").unzip();
    let terms = Vec::from_iter(left.unwrap_or(&equation).split(','));
    ensure!(terms.len() == inputs.len(), "the equation does not have a term for each input");
    let (mut operands, mut extents) = (Vec::new(), BTreeMap::<Label, Extent>::new());
    for (term, x) in terms.into_iter().zip(inputs) {
        let own = labels(term, (x.rank() + 3).saturating_sub(term.len()))?;
        ensure!(own.len() == x.rank(), "`{term:.80}` does not fit shape {:?}", x.sizes());
        for (label, extent) in own.iter().zip(&x.shape) {
            let known = extents.entry(*label).or_insert(extent.clone());
            *known = broadcast_shape([&*known, extent].map(std::slice::from_ref))?.remove(0);
        }
        operands.push((x, own));
    }
    let all = extents.keys().copied();
    let result = match right {
        Some(term) => labels(term, all.filter(|&label| label < 0).count())?,
        None => all.filter(|label| *label < 0 || uses(label, &operands) == 1).collect(),
    };
    let is_sound = |n: usize| extents.contains_key(&result[n]) && !result[..n].contains(&result[n]);
    let fault = "the result has a letter twice, or one that no input has";
    ensure!((0..result.len()).all(is_sound), "{fault}");
    let shape = |labels: &[Label]| Vec::from_iter(labels.iter().map(|each| extents[each].clone()));
    loop {
        let pair: Vec<_> = operands.drain(..operands.len().min(2)).collect();
        let mut own: Vec<Label> = Vec::new();
        for label in pair.iter().flat_map(|each| &each.1) {
            own.extend((!own.contains(label)).then_some(label));
        }
        let (kept, summed): (Vec<_>, Vec<_>) =
            own.into_iter().partition(|label| result.contains(label) || uses(label, &operands) > 0);
        let kept = if operands.is_empty() { result.clone() } else { kept };
        let order = [&kept[..], &summed].concat();
        let index = |(label, extent): (&Label, &Extent)| {
            let axis = order.iter().position(|each| each == label);
            axis.filter(|_| extent.get() != 1).map_or(0.into(), Index::axis)
        };
        let read = |(x, own): &Operand| x.at(&Vec::from_iter(own.iter().zip(&x.shape).map(index)));
        let product = pair[1..].iter().fold(read(&pair[0]), |product, next| product * read(next));
        let value = b.sum("", &shape(&kept), &shape(&summed), |_, _| product)?;
        if operands.is_empty() {
            return Ok(value);
        }
        operands.insert(0, (value, kept));
    }
}
