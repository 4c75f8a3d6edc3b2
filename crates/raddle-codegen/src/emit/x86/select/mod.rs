//! Chooses the instructions for Low. This file has its loops, branches and calls.

mod arithmetic;
mod conversions;
mod facts;
mod held;
mod indices;
mod lanes;
mod memory;
mod truths;

use std::collections::{BTreeSet, VecDeque};

use iced_x86::Mnemonic::{Div, Mov};
use raddle_ir::{Atom, Condition, DType, Index, Interval, Ranges, Var};
use raddle_module::{CallField, Helper};
use raddle_target::{Extension, Isa, Target};
use rustc_hash::FxHashMap;

use super::builder::Builder;
use super::code::{self, Address, Bank, Base, Branch, Carried, Loop, Node, Reg, Routine, Test};
use crate::low::{Arithmetic, Comparison, Function, Inst, MemoryId, Op, Range, Type, Value};
use held::{Form, Held, INDEX};

/// That `value` is within a loop's limits.
fn limits(range: &Range, value: &Index) -> Vec<Condition> {
    let lower = range.lower.iter().map(|own| Condition::at_least(value.clone(), own.clone()));
    lower.chain(range.upper.iter().map(|own| Condition::less(value.clone(), own.clone()))).collect()
}

/// The routines of the parallel loops, and then the kernel's own.
pub fn select(function: &Function, target: &Target) -> Vec<Routine> {
    let mut routines = Vec::new();
    let (mut kernel, [call]) = Selector::new(function, target, &mut routines);
    kernel.scratch = kernel.field(CallField::Scratch);
    kernel.instructions(&function.body);
    let kernel = kernel.code.finish(vec![call]);
    routines.push(kernel);
    routines
}

type Terms<'a> = &'a [(Atom, i64)];

struct Selector<'a, 'b> {
    function: &'a Function,
    target: &'a Target,
    routines: &'b mut Vec<Routine>,
    code: Builder,
    has_evex: bool,
    has_vnni: bool,
    register_bytes: usize,
    call: Reg,
    /// That of the running thread.
    scratch: Reg,
    values: FxHashMap<Value, Held>,
    /// Low's registers, and then whether the innermost loop was told to end.
    registers: FxHashMap<usize, Held>,
    loops: Vec<(Var, Held)>,
    ranges: Ranges,
    /// What the loops and branches around the present instruction assure.
    known: Vec<Condition>,
    /// The last few stores, with their scopes.
    stored: VecDeque<(u32, Address, Held)>,
    /// The integers that are another and a number.
    offsets: FxHashMap<Reg, (Reg, i64)>,
    /// By scope, memory, and the part of an address that is not constant.
    addresses: FxHashMap<(u32, MemoryId, Terms<'a>), Address>,
}

impl<'a, 'b> Selector<'a, 'b> {
    fn new<const N: usize>(
        function: &'a Function,
        target: &'a Target,
        routines: &'b mut Vec<Routine>,
    ) -> (Self, [Reg; N]) {
        let has_evex = target.isa == Isa::Avx512;
        let register_bytes = if has_evex { 64 } else { 32 };
        let mut code = Builder::new(register_bytes);
        let parameters = [(); N].map(|()| code.fresh(Bank::General, 8));
        let selector = Selector {
            function,
            target,
            routines,
            code,
            has_evex,
            has_vnni: target.extension == Extension::Vnni,
            register_bytes,
            call: parameters[0],
            scratch: parameters[0],
            values: FxHashMap::default(),
            registers: FxHashMap::default(),
            loops: Vec::new(),
            ranges: Ranges::default(),
            known: Vec::new(),
            stored: VecDeque::new(),
            offsets: FxHashMap::default(),
            addresses: FxHashMap::default(),
        };
        (selector, parameters)
    }

    fn value(&self, value: Value) -> Held {
        self.values[&value].clone()
    }

    fn has_ended(&self) -> usize {
        self.function.registers.len()
    }

    /// Each starts as zero.
    fn register(&self, number: usize) -> Held {
        let zero = || Held::number(*self.function.registers.get(number).unwrap_or(&INDEX), 0);
        self.registers.get(&number).cloned().unwrap_or_else(zero)
    }

    /// The registers that some instructions change.
    fn changed(&self, bodies: &[&[Inst]]) -> Vec<usize> {
        let mut found = BTreeSet::new();
        for body in bodies {
            Inst::visit(body, &mut |each| match each {
                Inst::Set(own, ..)
                | Inst::Accumulate(own, ..)
                | Inst::AccumulateDot(_, own, ..) => _ = found.insert(*own),
                Inst::Break => _ = found.insert(self.has_ended()),
                _ => {}
            });
        }
        found.into_iter().collect()
    }

    fn instructions(&mut self, body: &'a [Inst]) {
        for (position, instruction) in body.iter().enumerate() {
            self.instruction(instruction);
            let (ended, rest) =
                (self.registers.get(&self.has_ended()).cloned(), &body[position + 1..]);
            if let Some(ended) = ended.filter(|own| own.as_number() != Some(0) && !rest.is_empty())
            {
                let goes_on = self.flag(&ended).opposite();
                return self.choose(vec![goes_on], [rest, &[]], |this| {
                    this.registers.remove(&this.has_ended());
                    this.instructions(rest);
                    this.registers.entry(this.has_ended()).or_insert(ended);
                });
            }
        }
    }

    fn instruction(&mut self, instruction: &'a Inst) {
        match instruction {
            Inst::Let(value, op) => {
                let own = self.function.type_of(*value);
                let same = self.learn(*value, own, op).map(|operand| self.value(operand));
                let held = same.unwrap_or_else(|| self.operation(own, op));
                self.values.insert(*value, held);
            }
            Inst::Store(cells, value) => self.store(cells, &self.value(*value)),
            Inst::Scatter { memory, addresses, value } => {
                self.scatter(*memory, addresses, &self.value(*value))
            }
            Inst::Set(register, value, mask) => {
                let mut new = self.value(*value);
                if let Some(mask) = mask {
                    new =
                        self.select(&Held::lanes(new.own, *mask), &new, &self.register(*register));
                }
                self.registers.insert(*register, new);
            }
            Inst::Accumulate(register, a, b) => {
                let [a, b, sum] = [self.value(*a), self.value(*b), self.register(*register)];
                let sum = self.multiply_add(&a, &b, &sum);
                self.registers.insert(*register, sum);
            }
            Inst::AccumulateDot(dot, register, a, b) => {
                let [a, b, sum] = [self.value(*a), self.value(*b), self.register(*register)];
                let sum = self.dot(*dot, &a, &b, &sum);
                self.registers.insert(*register, sum);
            }
            Inst::Prefetch { memory, address, is_near } => {
                self.prefetch(*memory, address, *is_near)
            }
            Inst::Fence => {
                self.stored.clear();
                self.code.forget_loads()
            }
            Inst::Break => _ = self.registers.insert(self.has_ended(), Held::number(INDEX, -1)),
            Inst::For(range, body) => self.range(range, body),
            Inst::Parallel(ranges, body) => self.parallel(ranges, body),
            Inst::If(conditions, then, otherwise) => {
                let (unknown, depth) = (self.unknown(conditions), self.known.len());
                let tests = self.tests(&unknown);
                self.choose(tests, [then, otherwise], |this| {
                    this.known.extend(unknown);
                    this.instructions(then);
                    this.known.truncate(depth);
                });
            }
            Inst::Device(_) => unreachable!("only a GPU has these"),
        }
    }

    fn operation(&mut self, own: Type, op: &'a Op) -> Held {
        let all = Vec::from_iter(op.operands().into_iter().map(|each| self.value(each)));
        match op {
            Op::Constant(values) => Held::constant(own, values),
            Op::Index(index) => self.index(index),
            Op::Test(conditions) => match &self.unknown(conditions)[..] {
                [] => Held::number(own, -1),
                unknown => Held::new(own, Form::Flag(self.all_hold(unknown).into())),
            },
            Op::Load { cells, .. } => self.load(own, cells, all.first()),
            Op::Gather { memory, addresses } => self.gather(own, *memory, addresses),
            Op::Get(register) => self.register(*register),
            Op::Splat(_) => all[0].spread(own.count()),
            Op::Build(_) => self.build(&all),
            Op::Extract(_, first) => self.extract(&all[0], *first, own.count()),
            Op::Join(..) => Held::joined(all[0].clone(), all[1].clone()),
            Op::Shuffle(.., sources) => self.shuffle(&all[0], &all[1], sources),
            Op::Fold { .. } => unreachable!("only scalable vectors are folded whole"),
            Op::Negate(_) => self.negate(&all[0]),
            Op::Arithmetic(op, ..) => self.arithmetic(*op, &all[0], &all[1]),
            Op::Compare(op, ..) => self.compare(*op, &all[0], &all[1]),
            Op::MultiplyAdd(..) => self.multiply_add(&all[0], &all[1], &all[2]),
            Op::Dot(dot, ..) => self.dot(*dot, &all[0], &all[1], &all[2]),
            Op::Nearest(_) => self.nearest(&all[0]),
            Op::Sqrt(_) => self.square_root(&all[0]),
            Op::Convert(_) => self.convert(&all[0], own.dtype),
            Op::Pack(_) => self.pack(&all[0], own.dtype),
            Op::Reinterpret(_) => self.reinterpret(&all[0], own),
            Op::Select(..) => self.select(&all[0], &all[1], &all[2]),
            Op::Library(name, _) => self.library(name, &all),
            Op::Rarely { function, .. } => self.rarely(function, &all[0], &all[1], &all[2]),
            Op::Call(name, _) => self.divide(name.ends_with("quotient"), &all[0], &all[1]),
            Op::Checked { position, check, when } => {
                self.checked(&self.value(*position), *check, when.map(|own| self.value(own)))
            }
        }
    }

    /// A branch of Low. `then` writes the first of its sides.
    fn choose(&mut self, tests: Vec<Test>, sides: [&'a [Inst]; 2], then: impl FnOnce(&mut Self)) {
        if tests.is_empty() {
            return then(self);
        }
        let changed = self.changed(&sides);
        let before = Vec::from_iter(changed.iter().map(|&own| self.register(own)));
        let take = |this: &mut Self| {
            let after = changed.iter().map(|&own| this.register(own)).collect();
            this.registers.extend(changed.iter().copied().zip(before.clone()));
            after
        };
        let first = |this: &mut Self| {
            then(this);
            take(this)
        };
        let merged = self.branch((tests, false), first, |this| {
            this.instructions(sides[1]);
            take(this)
        });
        self.registers.extend(changed.iter().copied().zip(merged));
    }

    /// What the side that runs gives. A rare first side is put out of the way.
    fn branch(
        &mut self,
        (tests, is_rare): (Vec<Test>, bool),
        then: impl FnOnce(&mut Self) -> Vec<Held>,
        otherwise: impl FnOnce(&mut Self) -> Vec<Held>,
    ) -> Vec<Held> {
        self.code.open(false);
        let given = then(self);
        let (first, then) = (self.parts(&given), self.code.close());
        self.code.open(false);
        let other = otherwise(self);
        let (second, otherwise) = (self.parts(&other), self.code.close());
        let mut merged = Vec::new();
        let result = |(&(a, bytes), (b, _)): (&(Reg, usize), (Reg, usize))| {
            if a == b {
                return a;
            }
            merged.push((self.code.fresh(self.code.bank(a), bytes), [a, b]));
            merged[merged.len() - 1].0
        };
        let results = Vec::from_iter(first.iter().zip(second).map(result));
        let mut results = self.wholes(&given, &results);
        for ((result, a), b) in results.iter_mut().zip(given).zip(other) {
            if a.as_number().is_some() && a == b {
                *result = a;
            }
        }
        let branch = Branch { tests, sides: [then, otherwise], merged, is_rare };
        self.code.push(Node::Branch(branch.into()));
        results
    }

    fn end(&mut self, range: &Range) -> Held {
        range.upper.iter().fold(Held::number(INDEX, range.extent), |all, limit| {
            let limit = self.index(limit);
            self.arithmetic(Arithmetic::Lesser, &all, &limit)
        })
    }

    fn range(&mut self, range: &'a Range, body: &'a [Inst]) {
        if let Some((only, rest)) = range.single() {
            let (value, values) = (self.index(&only), only.bounds(&self.ranges));
            let limits =
                [&Condition::within(&only, range.extent)[..], &limits(&rest, &only)].concat();
            let unknown = self.unknown(&limits);
            let tests = self.tests(&unknown);
            return self
                .choose(tests, [body, &[]], |this| this.inside([(range, value)], values, body));
        }
        let end = self.end(range);
        let begin = range.lower.iter().fold(Held::number(INDEX, 0), |all, limit| {
            let limit = self.index(limit);
            self.arithmetic(Arithmetic::Greater, &all, &limit)
        });
        self.repeat(&begin, &end, body, |this, own| {
            this.inside([(range, own)], Interval::ANY, body)
        });
    }

    /// `values` hold those of each variable.
    fn inside(
        &mut self,
        bound: impl IntoIterator<Item = (&'a Range, Held)>,
        values: Interval,
        body: &'a [Inst],
    ) {
        let (depth, known) = (self.loops.len(), self.known.len());
        for (range, value) in bound {
            let all = Interval::below(range.extent);
            let values = Some(all.intersect(values)).filter(|own| own.min <= own.max);
            self.ranges.set(range.var, values.unwrap_or(all));
            self.known.extend(limits(range, &range.var.into()));
            self.loops.push((range.var, value));
        }
        self.instructions(body);
        // A loop of one iteration opens no scope, and the next may have the same variable.
        for (var, _) in self.loops.split_off(depth) {
            let uses = |term: &(Atom, i64)| term.0.any_var(&mut |own| own == var);
            self.addresses.retain(|(_, _, terms), _| !terms.iter().any(uses));
        }
        self.known.truncate(known);
    }

    /// A loop, which carries the registers that `body` changes. `fill` writes an iteration.
    fn repeat(
        &mut self,
        begin: &Held,
        end: &Held,
        body: &'a [Inst],
        fill: impl FnOnce(&mut Self, Held),
    ) {
        let run = |this: &mut Self| {
            let mut changed = this.changed(&[body]);
            changed.retain(|&own| own != this.has_ended());
            let state = |this: &Self, counter: Held| {
                Vec::from_iter(
                    [counter].into_iter().chain(changed.iter().map(|&n| this.register(n))),
                )
            };
            let shape = state(this, begin.clone());
            let assign = |this: &mut Self, parts: &[(Reg, usize)]| {
                let fresh = parts.iter().map(|own| this.code.fresh(this.code.bank(own.0), own.1));
                let fresh = Vec::from_iter(fresh);
                let mut wholes = this.wholes(&shape, &fresh).into_iter();
                let counter = wholes.next().expect("there is a counter");
                this.registers.extend(changed.iter().copied().zip(wholes));
                (fresh, counter)
            };
            let first = this.parts(&shape);
            this.code.open(true);
            let (current, counter) = assign(this, &first);
            fill(this, counter.clone());
            let mut next = this.arithmetic(Arithmetic::Add, &counter, &Held::number(INDEX, 1));
            if let Some(has_ended) = this.registers.remove(&this.has_ended()) {
                next = this.select(&has_ended, end, &next);
            }
            let next = this.parts(&state(this, next));
            let (again, body) = (this.test(Comparison::Lt, &counter, end), this.code.close());
            let (last, _) = assign(this, &first);
            let carried = (0..first.len()).map(|n| Carried {
                first: first[n].0,
                current: current[n],
                next: next[n].0,
                last: last[n],
            });
            this.code.push(Node::Loop(Loop { carried: carried.collect(), body, again }.into()));
        };
        match begin.as_number().zip(end.as_number()) {
            Some((begin, end)) if begin < end => run(self),
            _ => {
                let runs = self.test(Comparison::Lt, begin, end);
                self.choose(vec![runs], [body, &[]], run)
            }
        }
    }

    /// The iterations of a parallel loop, whose limits depend only on sizes.
    fn count(&mut self, range: &Range) -> Held {
        let end = self.end(range);
        self.arithmetic(Arithmetic::Greater, &end, &Held::number(INDEX, 0))
    }

    /// Moves the body into a routine of its own, which takes the values of the loops outside.
    fn parallel(&mut self, ranges: &'a [Range], body: &'a [Inst]) {
        let (mut task, parameters) = Selector::new(self.function, self.target, self.routines);
        let [_, outer, scratch, begin, end] = parameters;
        (task.scratch, task.ranges) = (scratch, self.ranges.clone());
        for (position, (var, _)) in self.loops.iter().enumerate() {
            let value = task.word(outer, 8 * position);
            task.loops.push((*var, Held::in_register(INDEX, value)));
        }
        let counts = Vec::from_iter(ranges.iter().map(|range| task.count(range)));
        let [begin, end] = [begin, end].map(|own| Held::in_register(INDEX, own));
        task.repeat(&begin, &end, body, |this, mut rest| {
            let mut digits = Vec::new();
            for (position, count) in counts.iter().enumerate().skip(1).rev() {
                let most = ranges[..=position].iter().map(|own| own.extent);
                let values = Interval::below(most.fold(1, i64::saturating_mul));
                let quotient = match count.as_number() {
                    Some(count) => this.quotient(&rest, count.max(1), values),
                    None => this.division(Div, true, &rest, count),
                };
                let whole = this.arithmetic(Arithmetic::Mul, &quotient, count);
                digits.push(this.arithmetic(Arithmetic::Sub, &rest, &whole));
                rest = quotient;
            }
            this.inside(
                ranges.iter().zip(digits.into_iter().chain([rest]).rev()),
                Interval::ANY,
                body,
            )
        });
        let task = task.code.finish(parameters.to_vec());
        self.routines.push(task);

        let frame = self.frame(8 * self.loops.len());
        for (position, (_, value)) in self.loops.clone().iter().enumerate() {
            self.write(frame.plus(8 * position), value);
        }
        let task = Address::new(Base::Routine(self.routines.len() as u32 - 1), 0);
        let [task, outer] = [task, frame].map(|own| self.address_of(own));
        let (target, arguments) = if ranges.is_empty() {
            (task, vec![self.call, outer, self.scratch, self.code.number(0), self.code.number(1)])
        } else {
            let count = ranges.iter().fold(Held::number(INDEX, 1), |all, range| {
                let count = self.count(range);
                self.arithmetic(Arithmetic::Mul, &all, &count)
            });
            (self.field(CallField::Parallel), vec![self.call, task, outer, self.general(&count)])
        };
        self.stored.clear();
        self.code.push(Node::Call { target, arguments, result: None });
    }

    /// Memory on the stack, until the next that asks for some.
    fn frame(&mut self, bytes: usize) -> Address {
        self.code.frame_bytes = self.code.frame_bytes.max(bytes);
        Address::new(Base::Frame, 0)
    }

    /// Of a table that does not change while the kernel runs.
    fn word(&mut self, table: Reg, offset: usize) -> Reg {
        let address = Address::new(Base::Reg(table), offset as i32);
        self.code.compute(Bank::General, 8, code::Inst::new(Mov, &[address.holding(8)]))
    }

    fn field(&mut self, field: CallField) -> Reg {
        self.word(self.call, 8 * field as usize)
    }

    fn call_helper(&mut self, helper: Helper, arguments: Vec<Reg>, result: Option<Reg>) {
        // Fetched here, so that a rare call costs the loops around it no register.
        let target =
            [CallField::Helpers as usize, helper as usize].iter().fold(self.call, |table, n| {
                let entry = Address::new(Base::Reg(table), 8 * *n as i32).holding(8);
                self.code.load(Bank::General, 8, code::Inst::new(Mov, &[entry]))
            });
        self.code.push(Node::Call { target, arguments, result });
    }

    fn library(&mut self, name: &str, arguments: &[Held]) -> Held {
        let own = arguments[0].own;
        let Some(helper) = Helper::named(name, own.dtype == DType::F32) else {
            return self.rounded(name, &arguments[0]);
        };
        let arguments = arguments.iter().map(|each| self.vector(each)).collect();
        let result = self.code.fresh(Bank::Vector, own.bytes());
        self.call_helper(helper, arguments, Some(result));
        Held::in_register(own, result)
    }

    fn rarely(&mut self, name: &str, when: &Held, argument: &Held, usual: &Held) -> Held {
        let (own, size) = (usual.own, usual.own.dtype.bytes());
        let when = if when.own.is_scalar() { when.spread(own.count()) } else { when.clone() };
        let when = self.convert(&when, own.bits().dtype);
        let by_lane = |this: &mut Self| {
            let frame = this.frame(3 * own.bytes());
            let areas = [0, 1, 2].map(|n| frame.plus(n * own.bytes()));
            areas.iter().zip([&when, argument, usual]).for_each(|(a, b)| this.write(*a, b));
            let [begin, end] = [0, own.count()].map(|n| Held::number(INDEX, n.into()));
            this.repeat(&begin, &end, &[], |this, lane| {
                let index = Some((this.general(&lane), size as u8));
                let [when, argument, result] = areas.map(|area| Address { index, ..area });
                let when = this.read(own.bits().element(), when);
                let call = |this: &mut Self| {
                    let argument = this.read(own.element(), argument);
                    let value = this.library(name, &[argument]);
                    this.write(result, &value);
                    Vec::new()
                };
                let test = this.flag(&when);
                this.branch((vec![test], false), call, |_| Vec::new());
            });
            vec![this.read(own, areas[2])]
        };
        let is_needed = self.any(&when);
        self.branch((vec![is_needed], true), by_lane, |_| vec![usual.clone()]).remove(0)
    }

    /// The position as a subscript, or 0 and a fault.
    fn checked(&mut self, position: &Held, check: usize, counts: Option<Held>) -> Held {
        let (limits, zero) = (&self.function.checks[check], Held::number(INDEX, 0));
        let (own, position) = (position.own, self.convert(position, DType::I64));
        let (extent, mut subscript) = (Held::number(INDEX, limits.extent), position.clone());
        if limits.wraps {
            let is_negative = self.compare(Comparison::Lt, &position, &zero);
            let from_end = self.arithmetic(Arithmetic::Add, &position, &extent);
            subscript = self.select(&is_negative, &from_end, &position);
        }
        let [unsigned, extent] = [&subscript, &extent].map(|each| self.convert(each, DType::U64));
        let is_outside = self.test(Comparison::Le, &extent, &unsigned);
        let report = |this: &mut Self| {
            let arguments =
                [this.call, this.code.number(check as i64 + 1), this.general(&position)];
            this.call_helper(Helper::Fault, arguments.to_vec(), None);
            Vec::new()
        };
        let outside = |this: &mut Self| {
            let tests = counts.iter().map(|own| this.flag(own)).collect();
            this.branch((tests, false), report, |_| Vec::new());
            vec![zero]
        };
        let subscript = self.branch((vec![is_outside], true), outside, |_| vec![subscript]);
        self.convert(&subscript[0], own.dtype)
    }
}
