//! `c * a + c * b + c * d` as `c * (a + b + d)`. That sum may overflow where the products would not,
//! so it is done only under `--precision fast`.

use indexmap::IndexMap;
use raddle_ir::{BinaryOp, Expr, ExprKind};

/// Two products are no dearer than their sum and one product.
const MIN_TERMS: usize = 3;

/// Each with whether it is subtracted.
fn terms(sum: &Expr, is_negative: bool) -> Vec<(bool, &Expr)> {
    match sum.kind() {
        ExprKind::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) => {
            [terms(a, is_negative), terms(b, is_negative != (*op == BinaryOp::Sub))].concat()
        }
        _ => vec![(is_negative, sum)],
    }
}

fn sum(terms: impl IntoIterator<Item = (bool, Expr)>) -> Expr {
    let mut terms = terms.into_iter();
    let (is_negative, first) = terms.next().expect("there is a term");
    let add = |all: Expr, (is_negative, own)| if is_negative { all - own } else { all + own };
    terms.fold(if is_negative { -first } else { first }, add)
}

/// A number or a scalar, and what it multiplies.
fn as_scaled(term: &Expr) -> Option<[&Expr; 2]> {
    let ExprKind::Binary(BinaryOp::Mul, a, b) = term.as_rounded().unwrap_or(term).kind() else {
        return None;
    };
    [[a, b], [b, a]].into_iter().find(|own| !own[0].any_index(|_| true))
}

/// It leaves alone what feeds a function or a comparison.
pub fn factored(value: &Expr) -> Expr {
    match value.kind() {
        _ if !value.dtype().is_float() => value.clone(),
        ExprKind::Binary(BinaryOp::Add | BinaryOp::Sub, ..) => {
            let mut groups = IndexMap::<_, Vec<_>>::new();
            for (position, (is_negative, term)) in terms(value, false).into_iter().enumerate() {
                let coefficient = as_scaled(term).map(|own| own[0]).ok_or(position);
                groups.entry(coefficient).or_default().push((is_negative, term));
            }
            if groups.values().all(|all| all.len() < MIN_TERMS) {
                return value.map_operands(factored);
            }
            sum(groups.into_iter().flat_map(|(coefficient, all)| match coefficient {
                Ok(coefficient) if all.len() >= MIN_TERMS => {
                    let data = |(sign, term)| Some((sign, factored(as_scaled(term)?[1])));
                    vec![(false, coefficient.clone() * sum(all.into_iter().filter_map(data)))]
                }
                _ => all.into_iter().map(|(sign, term)| (sign, factored(term))).collect(),
            }))
        }
        ExprKind::Binary(BinaryOp::Mul | BinaryOp::Div, ..)
        | ExprKind::If(..)
        | ExprKind::Select(..) => value.map_operands(factored),
        _ if value.as_rounded().is_some() => value.map_operands(factored),
        _ => value.clone(),
    }
}
