//! Turns a sweep's expressions into operations on chunks of columns.

use crate::grid::sweeps::Sweep;
use raddle_ir::{BinaryOp, DType, Expr, ExprKind, UnaryOp, Var};
use rustc_hash::FxHashMap;

use super::{Place, Window};

pub struct Instruction {
    pub kind: Kind,
    pub to: Place,
    pub sources: Vec<Place>,
    /// A scalar operand or, for a map, the value of each item.
    pub number: Option<Expr>,
}

pub enum Kind {
    /// One instruction on DSDs, by the name of the element's function for it.
    Vector(&'static str),
    /// A loop over the items, with the part of the expression that each source holds.
    Map(Vec<Expr>),
}

impl Instruction {
    /// The parts of its number that it reads from its sources.
    pub fn leaves(&self) -> &[Expr] {
        match &self.kind {
            Kind::Vector(_) => &[],
            Kind::Map(leaves) => leaves,
        }
    }
}

/// The instructions, and how many registers they use.
pub fn select(sweep: &Sweep, windows: &[Window]) -> (Vec<Instruction>, usize) {
    let values: Vec<_> =
        sweep.results.iter().map(|result| result.1.rewrite(&mut unpinned)).collect();
    let (uses, known, instructions) = Default::default();
    let mut selector = Selector { windows, uses, known, instructions };
    values.iter().for_each(|value| selector.count_uses(value));
    for (result, value) in sweep.results.iter().zip(&values) {
        let to = Place::Column(result.0, 0);
        let found = selector.column(value, Some(to));
        if found != to {
            selector.push(Kind::Vector("copy"), Some(to), vec![found], None);
        }
    }
    let registers = share_registers(&mut selector.instructions);
    (selector.instructions, registers)
}

/// Even `@fmacs` rounds its product.
fn unpinned(value: Expr) -> Expr {
    value.as_rounded().cloned().unwrap_or(value)
}

fn varies(value: &Expr) -> bool {
    value.any_index(|index| index.uses(Var::axis(2)))
}

fn has_vector_form(value: &Expr) -> bool {
    use BinaryOp::{Add, Mul, Sub};
    use ExprKind::{Binary, Load, Unary};
    matches!(value.kind(), Load(_) | Unary(UnaryOp::Neg, _) | Binary(Add | Sub | Mul, ..))
}

struct Selector<'a> {
    windows: &'a [Window],
    uses: FxHashMap<Expr, usize>,
    known: FxHashMap<Expr, Place>,
    /// Until registers are shared, each has the number of the instruction that writes it.
    instructions: Vec<Instruction>,
}

impl Selector<'_> {
    fn count_uses(&mut self, value: &Expr) {
        if *self.uses.entry(value.clone()).and_modify(|count| *count += 1).or_insert(1) == 1 {
            value.kind().operands().into_iter().for_each(|operand| self.count_uses(operand));
        }
    }

    fn push(
        &mut self,
        kind: Kind,
        to: Option<Place>,
        sources: Vec<Place>,
        number: Option<Expr>,
    ) -> Place {
        let to = to.unwrap_or(Place::Register(self.instructions.len()));
        self.instructions.push(Instruction { kind, to, sources, number });
        to
    }

    /// A column and a scalar whose product this is, if nothing else needs the product.
    fn as_scaled<'e>(&self, value: &'e Expr) -> Option<(&'e Expr, Expr)> {
        let ExprKind::Binary(BinaryOp::Mul, a, b) = value.kind() else { return None };
        let (column, scalar) = if varies(a) { (a, b) } else { (b, a) };
        (self.uses[value] == 1 && varies(column) && !varies(scalar))
            .then(|| (column, scalar.clone()))
    }

    /// Where `value` lies, which is `to` if that is given and the value is computed now.
    fn column(&mut self, value: &Expr, to: Option<Place>) -> Place {
        use BinaryOp::{Add, Mul, Sub};
        if let Some(&place) = self.known.get(value) {
            return place;
        }
        let (name, operands, number) = match value.kind() {
            _ if !varies(value) => ("fill", vec![], Some(value.clone())),
            ExprKind::Load(load) => return Place::of(load, self.windows),
            ExprKind::Unary(UnaryOp::Neg, a) => ("negate", vec![a], None),
            ExprKind::Binary(op @ (Add | Sub | Mul), a, b) => match (op, varies(a), varies(b)) {
                (Mul, true, true) => ("multiply", vec![a, b], None),
                (Mul, true, _) => ("scale", vec![a], Some(b.clone())),
                (Mul, ..) => ("scale", vec![b], Some(a.clone())),
                (Add, _, false) => ("add_number", vec![a], Some(b.clone())),
                (Add, false, _) => ("add_number", vec![b], Some(a.clone())),
                (_, _, false) => ("add_number", vec![a], Some(-b.clone())),
                (_, false, _) => ("subtract_from", vec![b], Some(a.clone())),
                _ => match (op, self.as_scaled(a), self.as_scaled(b)) {
                    (Add, _, Some((b, by))) => ("add_scaled", vec![a, b], Some(by)),
                    (_, _, Some((b, by))) => ("add_scaled", vec![a, b], Some(-by)),
                    (Add, Some((a, by)), _) => ("add_scaled", vec![b, a], Some(by)),
                    (Add, ..) => ("add", vec![a, b], None),
                    _ => ("subtract", vec![a, b], None),
                },
            },
            _ => {
                let mut leaves = Vec::new();
                self.find_leaves(value, &mut leaves);
                let sources = leaves.iter().map(|leaf| self.column(leaf, None)).collect();
                let place = self.push(Kind::Map(leaves), to, sources, Some(value.clone()));
                return *self.known.entry(value.clone()).or_insert(place);
            }
        };
        let sources = operands.into_iter().map(|operand| self.column(operand, None)).collect();
        let place = self.push(Kind::Vector(name), to, sources, number);
        *self.known.entry(value.clone()).or_insert(place)
    }

    /// The columns below `value` that its loop reads, and does not compute itself.
    fn find_leaves(&self, value: &Expr, leaves: &mut Vec<Expr>) {
        for operand in value.kind().operands().into_iter().filter(|each| varies(each)) {
            let is_column = has_vector_form(operand) || self.uses[operand] > 1;
            if operand.dtype() != DType::F32 || !is_column {
                self.find_leaves(operand, leaves);
            } else if !leaves.contains(operand) {
                leaves.push(operand.clone());
            }
        }
    }
}

/// Gives a register to another value after its last read, and counts those that are left.
fn share_registers(instructions: &mut [Instruction]) -> usize {
    let mut last_read = vec![0; instructions.len()];
    for (position, instruction) in instructions.iter().enumerate() {
        for source in &instruction.sources {
            if let Place::Register(maker) = *source {
                last_read[maker] = position;
            }
        }
    }
    let (mut busy_until, mut given) = (Vec::new(), vec![0; instructions.len()]);
    for (position, instruction) in instructions.iter_mut().enumerate() {
        if let Place::Register(_) = instruction.to {
            let free = busy_until.iter().position(|&last| last <= position);
            given[position] = free.unwrap_or(busy_until.len());
            busy_until.resize(busy_until.len().max(given[position] + 1), 0);
            busy_until[given[position]] = last_read[position];
        }
        for place in instruction.sources.iter_mut().chain([&mut instruction.to]) {
            if let Place::Register(maker) = place {
                *maker = given[*maker];
            }
        }
    }
    busy_until.len()
}
