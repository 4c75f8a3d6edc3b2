//! The box of a tensor that the loops inside one loop touch.

use raddle_ir::index::{Facts, gcd};
use raddle_ir::{Atom, Condition, Index, Interval, Ranges, Var};

use crate::loops::Span;
use crate::nest::{Access, Dimension, Storage};

/// A span, in terms of the `outer` loops, that holds every value of `index`.
pub fn span(index: &Index, outer: &[Var], ranges: &Ranges) -> Span {
    let (moving, mut origin) = index.partition(|var| !outer.contains(&var));
    let (mixed, inner) = moving.partition(|var| outer.contains(&var));
    let bounds = inner.bounds(ranges);
    let mut count = bounds.count();
    origin = origin + bounds.min;
    for (atom, coefficient) in mixed.terms() {
        let whole = atom.bounds(ranges);
        let whole = Span { origin: whole.min.into(), count: whole.count() };
        let part = match atom {
            Atom::Div(number, divisor) => {
                let number = span(number, outer, ranges);
                let step = gcd(number.origin.step(), *divisor);
                let latest_start = divisor - step + number.origin.offset().rem_euclid(step);
                let count = (latest_start + number.count - 1) / divisor + 1;
                if count < whole.count {
                    Span { origin: number.origin / *divisor, count }
                } else {
                    whole
                }
            }
            _ => whole,
        };
        let reach = (part.count - 1) * coefficient;
        origin = origin + part.origin * *coefficient + reach.min(0);
        count += reach.abs();
    }
    Span { origin, count }
}

/// The span of `coordinate`, a function of a tensor's axes that stays below `extent`, over all of
/// `accesses`.
pub fn union(coordinate: &Index, extent: i64, accesses: &[Access], outer: &[Var]) -> Span {
    union_of(coordinate, extent, &narrowed(accesses, outer), outer)
}

/// An access, with the ranges where its conditions hold, and where those of inner loops do. What
/// the conditions say of outer loops alone would give each access its own origin.
type Narrowed<'a> = (&'a Access, Ranges, Ranges);

fn narrowed<'a>(accesses: &'a [Access], outer: &[Var]) -> Vec<Narrowed<'a>> {
    let narrow = |access: &'a Access| {
        let inner = access.conditions.iter().filter(|c| c.0.any_var(|var| !outer.contains(&var)));
        (access, access.ranges.assuming(&access.conditions), access.ranges.assuming(inner))
    };
    accesses.iter().map(narrow).collect()
}

fn union_of(coordinate: &Index, extent: i64, accesses: &[Narrowed], outer: &[Var]) -> Span {
    let (mut hull, mut strays) = (None::<(Index, Interval)>, Vec::new());
    // A read at a clamped border has an origin of its own, but lies among the others.
    let placed = accesses.iter().map(|own| (coordinate.at(&own.0.subscripts), own));
    let (fixed, moving): (Vec<_>, Vec<_>) = placed.partition(|own| own.0.as_constant().is_some());
    for (position, (access, ranges, plain)) in moving.into_iter().chain(fixed) {
        let Span { origin, count } = span(&position.simplified(plain), outer, ranges);
        let origin = origin.simplified(&access.ranges);
        let (base, range) =
            (origin.without_offset(), Interval::new(origin.offset(), origin.offset() + count - 1));
        hull = match hull {
            None => Some((base, range)),
            Some((known, hull)) if known == base => Some((known, hull.hull(range))),
            Some(_) if position.as_constant().is_none() => return Span::whole(extent),
            known => {
                strays.push(access);
                known
            }
        };
    }
    let holds = |base: &Index, range: Interval, access: &Access| {
        let facts = Facts::new(access.ranges.clone()).assuming(&access.conditions);
        let position = coordinate.at(&access.subscripts) - base.clone() - range.min;
        Condition::within(&position, range.count()).iter().all(|goal| facts.proves(goal))
    };
    match hull {
        Some((base, range))
            if range.count() < extent && strays.iter().all(|own| holds(&base, range, own)) =>
        {
            Span { origin: base + range.min, count: range.count() }
        }
        _ => Span::whole(extent),
    }
}

/// The smallest box of `layout` found that holds `accesses`. Neighbouring dimensions are merged
/// where that gives a smaller box, as it does for a tile of fused loops.
pub fn storage_for(layout: &Storage, accesses: &[Access], outer: &[Var]) -> Storage {
    let accesses = narrowed(accesses, outer);
    let boxed = |whole: &Dimension| {
        let Span { origin, count } = union_of(&whole.coordinate, whole.extent, &accesses, outer);
        Dimension { origin, extent: count, ..whole.clone() }
    };
    let mut dimensions = Vec::new();
    let mut rest = &layout.dimensions[..];
    let alone = Vec::from_iter(rest.iter().map(boxed));
    while !rest.is_empty() {
        let alone = &alone[alone.len() - rest.len()..];
        let mut best = (1, alone[0].clone());
        let (mut merged, mut apart) = (rest[0].clone(), best.1.extent);
        for (position, next) in rest.iter().enumerate().skip(1) {
            merged = Dimension::whole(
                merged.coordinate * next.extent + next.coordinate.clone(),
                merged.extent * next.extent,
            );
            apart *= alone[position].extent;
            let together = boxed(&merged);
            if together.extent < apart {
                apart = together.extent;
                best = (position + 1, together);
            }
        }
        rest = &rest[best.0..];
        dimensions.push(best.1);
    }
    Storage { dimensions }
}
