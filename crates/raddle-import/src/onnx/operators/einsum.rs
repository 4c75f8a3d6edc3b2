//! Sums of products in Einstein's notation, two operands at a time.

use raddle_ir::{Extent, Index};
use rustc_hash::FxHashMap;

use crate::onnx::node::{Node, required};
use crate::onnx::problem::{Result, ensure, problem};
use crate::onnx::value::{Value, broadcast_shape};

/// A letter's code or, for the axes of an ellipsis, how far each is from its end, negated.
type Label = i32;

/// The labels of a term whose ellipsis, if it has one, stands for `spread` axes.
fn labels(term: &str, spread: usize) -> Result<Vec<Label>> {
    let letters = |text: &str| match text.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        true => Ok(Vec::from_iter(text.bytes().map(Label::from))),
        false => Err(problem!("`{term:.80}` is not letters with at most one ellipsis")),
    };
    Ok(match term.split_once("...") {
        Some((before, after)) => {
            [letters(before)?, (-(spread as Label)..0).collect(), letters(after)?].concat()
        }
        None => letters(term)?,
    })
}

pub fn einsum(node: &mut Node) -> Result<Value> {
    node.number_input(0)?;
    let equation = required("equation", node.text("equation")?)?.replace(char::is_whitespace, "");
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    ensure!(
        left.split(',').count() == node.inputs.len(),
        "the equation does not have a term for each input"
    );
    let (mut operands, mut extents) = (Vec::new(), FxHashMap::<Label, Extent>::default());
    for (term, x) in left.split(',').zip(node.all_inputs()?) {
        let own = labels(term, (x.rank() + 3).saturating_sub(term.len()))?;
        ensure!(own.len() == x.rank(), "`{term:.80}` does not fit shape {:?}", x.sizes());
        for (label, extent) in own.iter().zip(&x.shape) {
            let known = extents.entry(*label).or_insert(extent.clone());
            *known = broadcast_shape([std::slice::from_ref(known), std::slice::from_ref(extent)])?
                .remove(0);
        }
        operands.push((x, own));
    }
    let uses = |label: &Label, operands: &[(Value, Vec<Label>)]| {
        operands.iter().flat_map(|each| &each.1).filter(|each| *each == label).count()
    };
    let mut all: Vec<_> = extents.keys().copied().collect();
    all.sort();
    let result = match right {
        Some(term) => labels(term, all.iter().filter(|&&label| label < 0).count())?,
        None => {
            all.iter().copied().filter(|label| *label < 0 || uses(label, &operands) == 1).collect()
        }
    };
    ensure!(
        result
            .iter()
            .enumerate()
            .all(|(n, label)| all.contains(label) && !result[..n].contains(label)),
        "the result has a letter twice, or one that no input has"
    );
    loop {
        let pair: Vec<_> = operands.drain(..operands.len().min(2)).collect();
        let mut own: Vec<Label> = Vec::new();
        pair.iter()
            .flat_map(|each| &each.1)
            .for_each(|label| own.extend((!own.contains(label)).then_some(label)));
        let (kept, summed): (Vec<_>, Vec<_>) =
            own.into_iter().partition(|label| result.contains(label) || uses(label, &operands) > 0);
        let kept = if operands.is_empty() { result.clone() } else { kept };
        let shape =
            |labels: &[Label]| Vec::from_iter(labels.iter().map(|label| extents[label].clone()));
        let order = [&kept[..], &summed].concat();
        let read = |(x, labels): &(Value, Vec<Label>)| {
            let index = |(label, extent): (&Label, &Extent)| match order
                .iter()
                .position(|each| each == label)
            {
                Some(axis) if extent.get() != 1 => Index::axis(axis),
                _ => 0.into(),
            };
            x.at(&Vec::from_iter(labels.iter().zip(&x.shape).map(index)))
        };
        let product = pair[1..].iter().fold(read(&pair[0]), |product, next| product * read(next));
        let value = node.sum("", &shape(&kept), &shape(&summed), |_, _| product)?;
        if operands.is_empty() {
            return Ok(value);
        }
        operands.insert(0, (value, kept));
    }
}
