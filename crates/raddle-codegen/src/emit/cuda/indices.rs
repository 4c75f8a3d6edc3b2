//! Indices in 32 bits, wherever they fit.

use raddle_ir::{Atom, Index, Interval, Ranges, Var};

/// The largest number that may come up while `index` is computed.
fn magnitude(index: &Index, ranges: &Ranges) -> i64 {
    let term = |(atom, coefficient): &(Atom, i64)| {
        let Interval { min, max } = atom.bounds(ranges);
        let own = min.abs().max(max.abs()).max(1).saturating_mul(coefficient.abs());
        match atom {
            Atom::Div(inner, by) | Atom::Mod(inner, by) => {
                own.max(magnitude(inner, ranges)).max(*by)
            }
            Atom::Product(a, b) => own.max(magnitude(a, ranges)).max(magnitude(b, ranges)),
            Atom::Var(_) => own,
        }
    };
    index.terms().iter().map(term).fold(index.offset().abs(), i64::saturating_add)
}

fn arithmetic(
    index: &Index,
    ranges: &Ranges,
    is_wide: bool,
    var: &dyn Fn(Var) -> String,
) -> String {
    let (signed, unsigned) = if is_wide { ("i64", "u64") } else { ("int", "u32") };
    let term = |(atom, coefficient): &(Atom, i64)| {
        let text = match atom {
            Atom::Var(each) if is_wide => format!("(i64){}", var(*each)),
            Atom::Var(each) => var(*each),
            Atom::Div(inner, by) | Atom::Mod(inner, by) => {
                let number = arithmetic(inner, ranges, is_wide, var);
                let (symbol, word) =
                    if let Atom::Div(..) = atom { ('/', "div") } else { ('%', "mod") };
                match inner.bounds(ranges).min >= 0 {
                    true => format!("({signed})(({unsigned})({number}) {symbol} {by})"),
                    false => format!("raddle_floor_{word}<{signed}>({number}, {by})"),
                }
            }
            Atom::Product(a, b) => {
                let [a, b] = [a, b].map(|own| arithmetic(own, ranges, is_wide, var));
                format!("({signed})({a}) * ({b})")
            }
        };
        if *coefficient == 1 { text } else { format!("{text} * {coefficient}") }
    };
    let constant =
        (index.offset() != 0 || index.terms().is_empty()).then(|| index.offset().to_string());
    index.terms().iter().map(term).chain(constant).collect::<Vec<_>>().join(" + ")
}

pub fn index(index: &Index, ranges: &Ranges, name: &dyn Fn(Var) -> String) -> String {
    arithmetic(index, ranges, magnitude(index, ranges) > i32::MAX.into(), name)
}
