//! Checks that Low is well formed. Builds with debug assertions do so after each pass:
//! - a value is defined once, before its uses, in their function and in a body around them;
//! - an index uses only sizes, the loops around it and such values;
//! - operands, memories and registers have the types that their instruction needs;
//! - a mask has only lanes that its vector has, and a fixed address lies inside its memory.

use raddle_ir::index::StripVar;
use raddle_ir::{Condition, DType, Index, Var};
use rustc_hash::FxHashSet;

use super::{Cells, Function, Inst, Mask, MemoryId, Op, Place, Range, Type, Value};

#[track_caller]
pub fn debug_verify(function: &Function, pass: &str) {
    if cfg!(debug_assertions)
        && let Err(fault) = verify(function)
    {
        panic!("`{pass}` left Low ill-formed: {fault}");
    }
}

pub fn verify(function: &Function) -> Result<(), String> {
    let given = function.threads.iter().flat_map(|threads| threads.vars());
    let (loops, defined) = (given.collect(), FxHashSet::default());
    Verifier { function, loops, defined, visible: FxHashSet::default() }.body(&function.body)
}

struct Verifier<'a> {
    function: &'a Function,
    loops: Vec<Var>,
    defined: FxHashSet<Value>,
    visible: FxHashSet<Value>,
}

impl Verifier<'_> {
    fn body(&mut self, body: &[Inst]) -> Result<(), String> {
        body.iter().try_for_each(|instruction| self.instruction(instruction))?;
        for instruction in body {
            if let Inst::Let(value, _) = instruction {
                self.visible.remove(value);
            }
        }
        Ok(())
    }

    fn inside(&mut self, ranges: &[Range], body: &[Inst]) -> Result<(), String> {
        self.loops.extend(ranges.iter().map(|range| range.var));
        self.body(body)?;
        self.loops.truncate(self.loops.len() - ranges.len());
        Ok(())
    }

    fn instruction(&mut self, instruction: &Inst) -> Result<(), String> {
        let has_limits =
            |range: &Range| range.lower.iter().chain(&range.upper).all(|end| self.is_closed(end));
        let holds = |register: usize, value: &Value| {
            self.type_of(value)
                .is_some_and(|own| self.function.registers.get(register) == Some(&own))
        };
        let is_sound = match instruction {
            Inst::For(range, body) if has_limits(range) => {
                return self.inside(std::slice::from_ref(range), body);
            }
            Inst::Parallel(ranges, body) if ranges.iter().all(has_limits) => {
                let outside = std::mem::take(&mut self.visible);
                return self.inside(ranges, body).map(|()| self.visible = outside);
            }
            Inst::If(conditions, then, otherwise) if self.are_closed(conditions) => {
                return self.body(then).and_then(|()| self.body(otherwise));
            }
            Inst::For(..) | Inst::Parallel(..) | Inst::If(..) => {
                return Err("a limit or a test uses a variable that is not bound there".into());
            }
            Inst::Let(value, op) => {
                self.gives(op, self.function.type_of(*value))
                    && self.defined.insert(*value)
                    && self.visible.insert(*value)
            }
            Inst::Store(cells, value) => {
                self.type_of(value).is_some_and(|own| self.fits(cells, own))
            }
            Inst::Scatter { memory, addresses, value } => {
                self.type_of(value).is_some_and(|own| self.all_fit(*memory, addresses, own))
            }
            Inst::Set(register, value, _) => holds(*register, value),
            Inst::Accumulate(register, a, b) | Inst::AccumulateDot(_, register, a, b) => {
                holds(*register, a) && holds(*register, b)
            }
            Inst::Prefetch { address, .. } => self.is_closed(address),
            Inst::Fence => true,
            Inst::Break => !self.loops.is_empty(),
            Inst::Device(_) => self.function.threads.is_some(),
        };
        is_sound.then_some(()).ok_or_else(|| format!("{instruction:?}"))
    }

    fn type_of(&self, value: &Value) -> Option<Type> {
        self.visible.contains(value).then(|| self.function.type_of(*value))
    }

    fn is_closed(&self, index: &Index) -> bool {
        !index.any_var(|var| match var {
            Var::Size { .. } | Var::Strip(StripVar::Position) => false,
            Var::Value(number) => !self.visible.contains(&Value(number)),
            _ => !self.loops.contains(&var),
        })
    }

    fn are_closed(&self, conditions: &[Condition]) -> bool {
        conditions.iter().all(|condition| self.is_closed(&condition.0))
    }

    fn fits(&self, Cells { memory, address, mask }: &Cells, own: Type) -> bool {
        let memory = &self.function.memories[memory.0];
        // An argument's address may be outside it in a branch that never runs.
        let fixed = address.as_constant().filter(|_| memory.is_tile);
        let is_inside = |first: i64| {
            mask.lanes().all(|lane| (0..memory.elements).contains(&(first + i64::from(lane))))
        };
        let is_placed = !matches!(&memory.place, Place::Argument(n) if !self.is_closed(n));
        memory.dtype == own.dtype
            && mask.0 & !Mask::first(own.count()).0 == 0
            && is_placed
            && self.is_closed(address)
            && fixed.is_none_or(is_inside)
    }

    fn all_fit(&self, memory: MemoryId, addresses: &[Index], own: Type) -> bool {
        let one =
            |address: &Index| Cells { memory, address: address.clone(), mask: Mask::first(1) };
        addresses.len() == own.count() as usize
            && addresses.iter().all(|address| self.fits(&one(address), own))
    }

    /// Whether `op` gives a value of type `own`.
    fn gives(&self, op: &Op, own: Type) -> bool {
        let operands = op.operands();
        let Some(types) =
            operands.iter().map(|each| self.type_of(each)).collect::<Option<Vec<_>>>()
        else {
            return false;
        };
        let are = |wanted: Type| types.iter().all(|each| *each == wanted);
        let is_truth =
            |test: Type| test == test.bits() && (test.is_scalar() || test.lanes == own.lanes);
        match op {
            Op::Constant(values) => values.len() == own.count() as usize,
            Op::Index(index) => own == Type::scalar(DType::I64) && self.is_closed(index),
            Op::Test(conditions) => is_truth(own) && self.are_closed(conditions),
            Op::Load { cells, when: None } if own.dtype == DType::I32 => {
                let stored = self.function.memories[cells.memory.0].dtype;
                stored.is_small_integer() && self.fits(cells, own.of(stored))
            }
            Op::Load { cells, .. } => self.fits(cells, own) && types.iter().copied().all(is_truth),
            Op::Gather { memory, addresses } => self.all_fit(*memory, addresses, own),
            Op::Get(register) => self.function.registers.get(*register) == Some(&own),
            // Once a strip's test is revealed to be a vector, so is what was to be spread.
            Op::Splat(_) => are(own.element()) || own.is_scalable() && are(own),
            Op::Build(values) => are(own.element()) && values.len() == own.count() as usize,
            Op::Extract(_, first) => {
                types[0].dtype == own.dtype && first + own.count() <= types[0].count()
            }
            Op::Join(..) => are(own.with_lanes(own.count() / 2)),
            Op::Shuffle(.., sources) => {
                are(own)
                    && sources.len() == own.count() as usize
                    && sources.iter().all(|&lane| lane < 2 * own.count())
            }
            Op::Fold { .. } => types[0].is_scalable() && types[0].element() == own,
            Op::Negate(_) | Op::Arithmetic(..) => are(own),
            Op::MultiplyAdd(..) | Op::Sqrt(_) => are(own) && own.dtype.is_float(),
            Op::Dot(..) => are(own) && own.dtype == DType::I32,
            Op::Nearest(_) => are(own.of(DType::F32)) && own.dtype == DType::I32,
            Op::Compare(..) => are(types[0]) && types[0].bits() == own,
            Op::Convert(_) | Op::Pack(_) => types[0].lanes == own.lanes,
            Op::Reinterpret(_) => {
                types[0].bytes() == own.bytes() && types[0].group() == own.group()
            }
            Op::Select(..) | Op::Rarely { .. } => is_truth(types[0]) && types[1..] == [own; 2],
            Op::Library(..) => own.is_scalar() && are(own),
            Op::Call(..) => own.is_scalar() && types.iter().all(|each| each.is_scalar()),
            Op::Checked { check, .. } => {
                types.last() == Some(&own) && *check < self.function.checks.len()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::low::{Arithmetic, Memory};
    use crate::mid::Frame;

    #[test]
    fn each_kind_of_fault_is_found() {
        let (x, y, vector) = (Value(0), Value(1), Type::scalar(DType::F32).with_lanes(4));
        let at = |address: Index, lanes| Cells {
            memory: MemoryId(0),
            address,
            mask: Mask::first(lanes),
        };
        let load = Inst::Let(x, Op::Load { cells: at(0.into(), 4), when: None });
        let store = |address: Index, lanes| Inst::Store(at(address, lanes), x);
        let is_sound = |body: &[Inst]| {
            let tile =
                Memory { is_tile: true, ..Memory::new(DType::F32, Place::Caller(0.into()), 8) };
            let frame = Frame { memories: vec![tile], ..Frame::default() };
            verify(&frame.into_function(body.to_vec(), vec![vector, vector.element()])).is_ok()
        };
        assert!(is_sound(&[load.clone(), store(4.into(), 4)]));
        for second in [
            load.clone(),
            store(5.into(), 4),
            store(0.into(), 8),
            store(Var::Loop(0).into(), 4),
            Inst::Let(y, Op::Arithmetic(Arithmetic::Add, x, x)),
            Inst::Set(0, x, None),
            Inst::Parallel(Vec::new(), vec![store(4.into(), 4)]),
        ] {
            assert!(!is_sound(&[load.clone(), second.clone()]), "{second:?}");
        }
        assert!(!is_sound(&[Inst::If(Vec::new(), vec![load], Vec::new()), store(4.into(), 4)]));
    }
}
