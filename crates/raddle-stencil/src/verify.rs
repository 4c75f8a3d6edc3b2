//! Checks each operation's operands, results, attributes and regions, so that no later pass need.

use crate::Result;
use crate::operators::{Operator, predicate};
use crate::read::unknown;
use crate::syntax::{Op, Program, Region, SLICE, Values};
use crate::types::{Attribute, Grid, Type, list};
use raddle_ir::{DType, Flag, message};

pub fn verify(program: &Program) -> Result<()> {
    Verifier { values: &program.values, rank: None, is_in_map: false }
        .region(&program.function.regions[0], "func.return")
}

#[derive(Clone, Copy)]
struct Verifier<'a> {
    values: &'a Values,
    /// That of the apply around, if there is one.
    rank: Option<usize>,
    is_in_map: bool,
}

const TERMINATORS: [&str; 5] =
    ["func.return", "scf.yield", "linalg.yield", "stencil.return", "stencil.yield"];

/// Those that need an apply around them, as slices do.
const AT_A_POINT: [&str; 7] = [
    "stencil.access",
    "stencil.dyn_access",
    "stencil.index",
    "stencil.store_result",
    "stencil.reduce",
    "linalg.generic",
    "linalg.map",
];

/// Whether two grids can hold the same things, whatever their bounds.
fn are_alike(a: &Grid, b: &Grid) -> bool {
    a.rank == b.rank && a.element == b.element
}

impl Verifier<'_> {
    fn region(self, region: &Region, terminator: &str) -> Result<()> {
        for (position, op) in region.ops.iter().enumerate() {
            let is_last = position + 1 == region.ops.len();
            let is_bare = op.regions.is_empty() && op.results.is_empty();
            if !TERMINATORS.contains(&&*op.name) {
                self.op(op)?;
            } else if op.name != terminator || !is_last || !is_bare {
                let help = format!("end this region with one `{terminator}`");
                return op.refuse("cannot stand here", help);
            }
        }
        Ok(())
    }

    /// Whether the region takes and yields these types.
    fn maps(
        self,
        region: &Region,
        arguments: &[Type],
        terminator: &str,
        results: &[Type],
    ) -> Result<bool> {
        self.region(region, terminator)?;
        Ok(self.values.types(&region.arguments) == arguments
            && self.values.types(region.yielded(terminator)) == results)
    }

    fn op(self, op: &Op) -> Result<()> {
        let (operands, results) = (self.values.types(&op.operands), self.values.types(&op.results));
        let needs_apply = AT_A_POINT.contains(&&*op.name) || op.name.ends_with("_slice");
        let is_anywhere = !op.name.starts_with("stencil.")
            && !matches!(&*op.name, "dmp.swap" | "func.call" | "llvm.store");
        if needs_apply && self.rank.is_none() {
            return op.refuse("is outside an apply", "move it into a `stencil.apply`");
        } else if !needs_apply && !is_anywhere && self.rank.is_some() {
            return op.refuse("is inside an apply", "move it out");
        }
        let is_right = match op.name.strip_prefix("stencil.") {
            Some("apply") if op.regions.len() == 1 => self.apply(op, &results)?,
            Some("reduce")
                if let ([a, b], [body], []) = (&operands[..], &op.regions[..], &results[..]) =>
            {
                a == b && self.maps(body, &operands, "stencil.yield", &operands[..1])?
            }
            Some(name) => self.stencil_op(op, name, &operands, &results)? && op.regions.is_empty(),
            None if op.regions.is_empty() || op.name == "linalg.fill" => {
                self.plain_op(op, &operands, &results)?
            }
            None => self.nesting_op(op, &operands, &results)?,
        };
        match is_right {
            true => Ok(()),
            false => op.refuse(
                format_args!("does not fit together, from ({}) to ({})", list(operands), list(results)),
                "check the number, the ranks and the types of its operands, offsets, arguments and results",
            ),
        }
    }

    fn stencil_op(self, op: &Op, name: &str, operands: &[Type], results: &[Type]) -> Result<bool> {
        use Type::{Field, Temp};
        let rank = self.rank.unwrap_or(0);
        let is_grid = |grid: &Grid| grid.element.dtype().is_some();
        Ok(match (name, operands, results) {
            ("load", [Field(a)], [Temp(b)]) | ("buffer", [Temp(a)], [Temp(b) | Field(b)]) => {
                are_alike(a, b) && is_grid(a)
            }
            ("cast", [Field(a)], [Field(b)]) => {
                are_alike(a, b) && (a.bounds.is_none() || a.bounds == b.bounds)
            }
            ("external_load", [_], [Field(grid)]) | ("external_store", [Field(grid), _], []) => {
                is_grid(grid)
            }
            ("alloc", [], [own @ Field(_)]) => own.array().is_some(),
            ("store", [Temp(a), Field(b)], []) => {
                let (own, room) = (a.element.length(), b.element.length());
                let fits = own.is_some() == room.is_some() && own <= room;
                let has_same_lanes = a.element.lane() == b.element.lane();
                a.rank == b.rank
                    && op.bounds()?.len() == a.rank
                    && has_same_lanes
                    && fits
                    && is_grid(a)
            }
            ("access", [Temp(grid) | Field(grid)], [own]) => {
                let (offsets, is_mapped) = (op.offsets()?, op.get("offset_mapping").is_some());
                let fits =
                    offsets.iter().all(|each| each.0 < rank) && (is_mapped || grid.rank == rank);
                *grid.element == *own && offsets.len() == grid.rank && fits && is_grid(grid)
            }
            ("dyn_access", [Temp(grid) | Field(grid), at @ ..], [own]) => {
                let (lower, upper) = (op.integers("lb")?, op.integers("ub")?);
                let is_ranked = [at.len(), lower.len(), upper.len(), grid.rank] == [rank; 4];
                let are_indices = at.iter().all(|each| *each == Type::Index);
                let is_ordered = lower.iter().zip(upper).all(|(a, b)| a <= b);
                *grid.element == *own && own.is_number() && is_ranked && are_indices && is_ordered
            }
            ("index", [], [Type::Index]) => {
                op.integers("offset")?.len() == rank
                    && (0..rank as i64).contains(&op.integer("dim")?)
            }
            ("store_result", [] | [_], [Type::Result(own)]) => {
                operands.iter().all(|value| *value == **own) && own.dtype().is_some()
            }
            ("combine", ..) => {
                let [lower, upper, only_lower, only_upper] = op.sides()?;
                let (dim, at) = (op.integer("dim")?, op.integer("index")?);
                let matches = |side: &[_]| {
                    side.iter().zip(results).all(|(&value, result)| {
                        matches!((&self.values[value], result), (Temp(a), Temp(b)) if are_alike(a, b) && is_grid(a) && (0..a.rank as i64).contains(&dim))
                    })
                };
                let (all, is_near) =
                    ([lower, only_lower, only_upper].concat(), i32::try_from(at).is_ok());
                all.len() == results.len() && matches(&all) && matches(upper) && is_near
            }
            ("load" | "buffer" | "cast" | "external_load" | "external_store", ..) => false,
            ("alloc" | "store" | "apply" | "reduce", ..) => false,
            ("access" | "dyn_access" | "index" | "store_result", ..) => false,
            _ => return unknown(op),
        })
    }

    fn apply(self, op: &Op, results: &[Type]) -> Result<bool> {
        let ((inputs, destinations), body) = (op.inputs_and_destinations(), &op.regions[0]);
        let destinations = self.values.types(destinations);
        let are_targets = (results.iter().all(|own| matches!(own, Type::Temp(_)))
            && destinations.is_empty())
            || (destinations.iter().all(|own| matches!(own, Type::Field(_))) && results.is_empty());
        let grids: Vec<_> = results.iter().chain(&destinations).filter_map(Type::grid).collect();
        let Some(rank) = grids.first().map(|grid| grid.rank).filter(|_| are_targets) else {
            return Ok(false);
        };
        Verifier { rank: Some(rank), ..self }.region(body, "stencil.return")?;

        let unroll = op.unroll(rank);
        let is_ranked =
            grids.iter().all(|grid| grid.rank == rank && grid.element.dtype().is_some())
                && unroll.len() == rank
                && unroll.iter().all(|n| (1..=64).contains(n))
                && (destinations.is_empty() || op.bounds()?.len() == rank);
        let copies = if is_ranked { unroll.iter().product::<i64>() as usize } else { 0 };
        let wanted = grids.iter().flat_map(|grid| std::iter::repeat_n(&*grid.element, copies));
        let returned =
            body.yielded("stencil.return").iter().map(|&value| match &self.values[value] {
                Type::Result(own) => &**own,
                own => own,
            });
        // xDSL leaves the bounds of a body's arguments behind when it infers the operands'.
        let agrees = |(&outer, &inner)| match (&self.values[outer], &self.values[inner]) {
            (Type::Temp(a), Type::Temp(b)) => are_alike(a, b),
            (a, b) => a == b,
        };
        let has_inputs = inputs.len() == body.arguments.len();
        Ok(is_ranked
            && returned.eq(wanted)
            && has_inputs
            && inputs.iter().zip(&body.arguments).all(agrees))
    }

    fn plain_op(self, op: &Op, operands: &[Type], results: &[Type]) -> Result<bool> {
        use Type::Tensor;
        const KNOWN: [&str; 5] =
            ["scf.", "tensor.e", "tensor.insert_", "linalg.fill", "arith.constant"];
        let slice = |part: i64, whole: i64| {
            let [start, size, stride] = SLICE.map(|key| op.integers(key));
            Ok(
                matches!((start?, size?, stride?), (&[start], &[size], [1]) if size == part && (0..=whole - part).contains(&start)),
            )
        };
        Ok(match (&*op.name, operands, results) {
            ("arith.constant", [], [own]) => {
                matches!(op.get("value"), Some(Attribute::Integer(_, given) | Attribute::Float(_, given) | Attribute::Splat(_, given)) if given == own)
            }
            ("func.call", ..) if !op.symbol().starts_with("timer") => {
                let entry = Flag::Bare("entry");
                let help = message!("put the callee's body here, or run it with `{}`", entry);
                return op.refuse("calls a function that is no timer", help);
            }
            ("func.call", ..) | ("llvm.store", [_, Type::Other(_)], []) => true,
            ("builtin.unrealized_conversion_cast", [a], [b]) => {
                a.dtype().is_none() && b.dtype().is_none()
            }
            ("dmp.swap", [own], _) => {
                own.grid().is_some() && (results.is_empty() || results == operands)
            }
            ("tensor.empty", [], [own @ Tensor(..)]) => own.dtype().is_some(),
            ("tensor.extract_slice", [Tensor(whole, a)], [Tensor(part, b)]) => {
                a == b && slice(*part, *whole)?
            }
            ("tensor.insert_slice", [Tensor(part, a), into @ Tensor(whole, b)], [own]) => {
                a == b && into == own && slice(*part, *whole)?
            }
            ("linalg.fill", [value, into @ Tensor(_, element)], [own]) => {
                *value == **element && into == own
            }
            ("linalg.index", [], [Type::Index]) => self.is_in_map && op.integer("dim")? == 0,
            (name, _, [own]) if let Some(operator) = Operator::named(name) => {
                if let Operator::Compare(names, _) = operator {
                    predicate(op, names)?;
                }
                let has_test = matches!((operator, operands), (Operator::Select, [Type::BOOL, ..]));
                let mut columns = operands.iter().skip(has_test.into());
                let dtypes: Option<Vec<_>> = operands.iter().map(Type::dtype).collect();
                columns.all(|each| each.length() == own.length())
                    && dtypes.zip(own.dtype()).is_some_and(|(all, own)| operator.accepts(&all, own))
            }
            (name, ..) if Operator::named(name).is_some() => false,
            (name, ..) if KNOWN.iter().any(|start| name.starts_with(start)) => false,
            _ => return unknown(op),
        })
    }

    fn nesting_op(self, op: &Op, operands: &[Type], results: &[Type]) -> Result<bool> {
        Ok(match (&*op.name, operands, &op.regions[..]) {
            ("scf.for", [first, last, step, carried @ ..], [body]) => {
                let is_whole = first.is_number() && first.dtype().is_some_and(DType::is_integer);
                let is_counter = is_whole && [last, step] == [first; 2];
                self.maps(body, &[&operands[..1], carried].concat(), "scf.yield", results)?
                    && is_counter
                    && carried == results
            }
            ("scf.if", [test], [then, otherwise]) => {
                self.maps(then, &[], "scf.yield", results)?
                    && self.maps(otherwise, &[], "scf.yield", results)?
                    && *test == Type::BOOL
            }
            ("linalg.generic" | "linalg.map", [.., into], [body]) if !self.is_in_map => {
                let lanes: Vec<_> = operands.iter().map(|own| own.lane().clone()).collect();
                let is_identity = |map: &Attribute| {
                    let text = map.to_string().replace(' ', "");
                    let inside =
                        text.strip_prefix("affine_map<").and_then(|it| it.strip_suffix('>'));
                    let sides = inside.and_then(|text| text.split_once("->"));
                    sides.is_some_and(|(from, to)| from == to && !from.contains(','))
                };
                let is_elementwise = op.name == "linalg.map"
                    || matches!(op.get("indexing_maps"), Some(Attribute::List(maps)) if maps.iter().all(is_identity));
                let fits = |own: &Type| own.length() == into.length() && own.dtype().is_some();
                let is_even = into.length().is_some() && operands.iter().all(fits);
                let (last, inside) = (lanes.len() - 1, Verifier { is_in_map: true, ..self });
                let taken = &lanes[..body.arguments.len().clamp(last, last + 1)];
                let has_body = inside.maps(body, taken, "linalg.yield", &lanes[last..])?;
                has_body && is_elementwise && is_even && results == [into.clone()]
            }
            ("scf.for" | "scf.if" | "linalg.generic" | "linalg.map", ..) => false,
            _ => return unknown(op),
        })
    }
}
