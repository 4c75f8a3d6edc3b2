//! Low as text, for `show --stage low` and for tests.

use std::fmt::{self, Display, Formatter};

use raddle_ir::{Condition, Index, Scalar};

use super::{Cells, Function, Inst, Lanes, Mask, Memory, MemoryId, Op, Place, Range, Type, Value};

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

pub fn all(conditions: &[Condition]) -> String {
    Vec::from_iter(conditions.iter().map(|each| format!("{each:?}"))).join(" and ")
}

pub fn memories(f: &mut Formatter, memories: &[Memory]) -> fmt::Result {
    memories.iter().enumerate().try_for_each(|(n, Memory { dtype, place, elements, .. })| {
        let place = match place {
            Place::Argument(position) => format!("argument {position:?}"),
            Place::Caller(offset) => format!("the caller's scratch at {offset:?}"),
            Place::Private(offset) => format!("the thread's scratch at {offset:?}"),
            Place::Block(offset) => format!("shared memory at {offset}"),
            Place::Local => "registers".into(),
        };
        writeln!(f, "m{n}: {dtype}[{elements}] in {place}")
    })
}

fn places(memory: MemoryId, addresses: &[Index]) -> String {
    format!("m{}{addresses:?}", memory.0)
}

fn lanes(mask: Mask, own: Type) -> String {
    if mask == Mask::first(own.count()) { String::new() } else { format!(" in {:#b}", mask.0) }
}

fn cells(Cells { memory, address, mask }: &Cells, own: Type) -> String {
    places(*memory, std::slice::from_ref(address)) + &lanes(*mask, own)
}

fn operation(op: &Op, own: Type) -> String {
    let when = |test: &Option<Value>| test.map_or(String::new(), |test| format!(" if {test}"));
    let number = |value: &Scalar| match value {
        Scalar::Float(value) if own.dtype.bytes() < 8 => format!("{:?}", *value as f32),
        Scalar::Float(value) => format!("{value:?}"),
        Scalar::Int(value) => value.to_string(),
    };
    let name = match op {
        Op::Constant(all) if all.iter().all(|each| *each == all[0]) => return number(&all[0]),
        Op::Constant(all) => return list(all.iter().map(number)),
        Op::Index(index) => return format!("{index:?}"),
        Op::Test(conditions) => return all(conditions),
        Op::Load { cells: from, when: test } => return cells(from, own) + &when(test),
        Op::Gather { memory, addresses } => return places(*memory, addresses),
        Op::Get(register) => return format!("r{register}"),
        Op::Extract(value, first) => return format!("{value} from lane {first}"),
        Op::Shuffle(a, b, sources) => return format!("shuffle({a}, {b}, {sources:?})"),
        Op::Checked { position, check, when: test } => {
            return format!("{position} by check {check}{}", when(test));
        }
        Op::Arithmetic(op, ..) => format!("{op:?}"),
        Op::Compare(op, ..) => format!("{op:?}"),
        Op::Fold { reducer, .. } => reducer.name().into(),
        Op::Library(name, _) => (*name).into(),
        Op::Rarely { function, argument, when, usual } => {
            return format!("{function}({argument}) if {when}, else {usual}");
        }
        Op::Call(name, _) => name.clone(),
        Op::MultiplyAdd(..) => "fma".into(),
        Op::Dot(dot, ..) => dot.name().into(),
        Op::Pack(_) => "pack".into(),
        Op::Nearest(_) => "nearest".into(),
        other => format!("{other:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
    };
    format!("{}({})", name.to_lowercase(), list(op.operands()))
}

impl Function {
    fn block(&self, f: &mut Formatter, body: &[Inst], indent: &str) -> fmt::Result {
        let nested = |f: &mut Formatter, header: String, body: &[Inst]| {
            writeln!(f, "{indent}{header}:")?;
            self.block(f, body, &format!("{indent}  "))
        };
        body.iter().try_for_each(|instruction| {
            let line = match instruction {
                Inst::For(range, body) => return nested(f, format!("for {range}"), body),
                Inst::Parallel(ranges, body) if ranges.is_empty() => {
                    return nested(f, "apart".into(), body);
                }
                Inst::Parallel(ranges, body) => {
                    return nested(f, format!("parallel {}", list(ranges)), body);
                }
                Inst::If(conditions, then, otherwise) => {
                    nested(f, format!("if {}", all(conditions)), then)?;
                    return if otherwise.is_empty() {
                        Ok(())
                    } else {
                        nested(f, "else".into(), otherwise)
                    };
                }
                &Inst::Let(value, ref op) => {
                    format!(
                        "{value}: {} = {}",
                        self.type_of(value),
                        operation(op, self.type_of(value))
                    )
                }
                Inst::Store(to, value) => format!("{} = {value}", cells(to, self.type_of(*value))),
                Inst::Scatter { memory, addresses, value } => {
                    format!("{} = {value}", places(*memory, addresses))
                }
                Inst::Set(register, value, mask) => {
                    let kept = mask.map_or(String::new(), |mask| format!(" in {:#b}", mask.0));
                    format!("r{register}{kept} = {value}")
                }
                Inst::Accumulate(register, a, b) => format!("r{register} += {a} * {b}"),
                Inst::AccumulateDot(dot, register, a, b) => {
                    format!("r{register} += {}({a}, {b})", dot.name())
                }
                Inst::Prefetch { memory, address, .. } => {
                    format!("prefetch m{}[{address:?}]", memory.0)
                }
                Inst::Break => "break".into(),
                Inst::Fence => "fence".into(),
                Inst::Device(own) => format!("{own:?}"),
            };
            writeln!(f, "{indent}{line}")
        })
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        memories(f, &self.memories)?;
        if let Some(threads) = &self.threads {
            writeln!(f, "blocks {:?}, given {:?}", threads.blocks, threads.given)?;
        }
        self.block(f, &self.body, "")
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "x{}", self.0)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self.lanes {
            Lanes::Fixed(1) => write!(f, "{}", self.dtype),
            Lanes::Fixed(count) => write!(f, "{}x{count}", self.dtype),
            Lanes::Scalable { group } => write!(f, "{}m{group}", self.dtype),
        }
    }
}

impl Display for Range {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{} < {}", self.var, self.extent)?;
        self.lower.iter().try_for_each(|first| write!(f, " from {first:?}"))?;
        self.upper.iter().try_for_each(|end| write!(f, " below {end:?}"))
    }
}
