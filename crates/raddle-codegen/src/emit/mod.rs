//! Spells Low as C with explicit vectors, as CUDA, or as machine code. It decides nothing.

mod addresses;
pub mod c;
pub mod cuda;
mod operations;
mod rvv;
pub mod x86;

use std::collections::BTreeSet;

use indexmap::IndexSet;
use raddle_ir::{DType, Interval, Ranges, Var};
use rustc_hash::FxHashMap;

use crate::low::{Cells, Function, Inst, Mask, MemoryId, Op, Range, Type, Value};
use addresses::Hoisted;
use operations::{name, type_name};

/// A GPU takes no time over subnormal numbers, and ignores `flushes`.
pub fn kernel(function: &Function, flushes: bool) -> String {
    let (entry, flushes) =
        ("void KERNEL(const raddle_call *call)", flushes && function.threads.is_none());
    let mut tasks = IndexSet::new();
    let mut printer = Printer::new(function, &mut tasks, "call->scratch");
    let signature = match &function.threads {
        Some(threads) => printer.cuda_header(threads),
        None if flushes => {
            "static __attribute__((noinline)) void TASK(s)(const raddle_call *call)".into()
        }
        None => entry.into(),
    };
    printer.instructions(&function.body);
    let kernel = printer.finish(&signature);
    let named = |(n, text)| format!("static __attribute__((noinline)) void TASK({n}){text}\n");
    let wrapper =
        flushes.then(|| format!("\n{entry} {{ RADDLE_CALL_FLUSHING(TASK(s), call); }}\n"));
    tasks.iter().enumerate().map(named).chain([kernel]).chain(wrapper).collect()
}

/// Prints one C function.
struct Printer<'a> {
    function: &'a Function,
    tasks: &'a mut IndexSet<String>,
    /// The running thread's scratch.
    scratch: &'static str,
    /// The function's body, then each open loop and branch.
    scopes: Vec<Scope>,
    ranges: Ranges,
    loop_names: FxHashMap<Var, String>,
    registers: BTreeSet<usize>,
    temporaries: usize,
    forms: rvv::Forms,
}

#[derive(Default)]
struct Scope {
    /// The loop variables that it binds.
    vars: Vec<Var>,
    /// Index arithmetic that depends on nothing further in, computed before the lines.
    definitions: Vec<String>,
    hoisted: FxHashMap<Hoisted, String>,
    lines: Vec<String>,
}

impl<'a> Printer<'a> {
    fn new(
        function: &'a Function,
        tasks: &'a mut IndexSet<String>,
        scratch: &'static str,
    ) -> Printer<'a> {
        let (ranges, loop_names, registers) = Default::default();
        Printer {
            function,
            tasks,
            scratch,
            scopes: vec![Scope::default()],
            ranges,
            loop_names,
            registers,
            temporaries: 0,
            forms: Default::default(),
        }
    }

    fn finish(mut self, signature: &str) -> String {
        let declare = |&register: &usize| {
            let own = self.function.registers[register];
            let start = if own.is_scalable() { "" } else { " = {0}" };
            format!("{} r{register}{start};", type_name(own))
        };
        let registers: Vec<_> = self.registers.iter().map(declare).collect();
        self.scopes[0].definitions.extend(registers);
        format!("{signature} {{\n{}\n}}\n", self.close().join("\n"))
    }

    fn line(&mut self, text: String) {
        self.scopes.last_mut().expect("a scope is open").lines.push(text);
    }

    fn open(&mut self, ranges: &[Range]) {
        for range in ranges {
            self.ranges.set(range.var, Interval::below(range.extent));
            let depth = self.scopes.iter().map(|scope| scope.vars.len()).sum::<usize>();
            let place = ranges.iter().position(|each| each.var == range.var).unwrap_or(0);
            self.loop_names.insert(range.var, format!("l{}", depth + place));
        }
        self.scopes.push(Scope {
            vars: ranges.iter().map(|range| range.var).collect(),
            ..Scope::default()
        });
    }

    fn close(&mut self) -> Vec<String> {
        let scope = self.scopes.pop().expect("a scope is open");
        scope.definitions.into_iter().chain(scope.lines).map(|line| format!("  {line}")).collect()
    }

    /// Prints `body` after a line that opens a brace, and leaves the brace open.
    fn nested(&mut self, header: String, ranges: &[Range], body: &[Inst]) {
        self.line(header);
        self.open(ranges);
        self.instructions(body);
        self.close().into_iter().for_each(|line| self.line(line));
    }

    fn instructions(&mut self, body: &[Inst]) {
        for instruction in body {
            match instruction {
                _ if self.scalable(instruction) => {}
                Inst::Let(value, Op::Load { cells, when: Some(live) })
                    if !self.type_of(*live).is_scalar() =>
                {
                    self.load_live(*value, cells, *live)
                }
                Inst::Let(value, op) => {
                    let result = self.type_of(*value);
                    let text = self.operation(result, op);
                    self.line(format!("{} {} = {text};", type_name(result), name(*value)));
                }
                Inst::Store(cells, value) => self.store(cells, *value),
                Inst::Scatter { memory, addresses, value } => {
                    for (lane, address) in addresses.iter().enumerate() {
                        let target = self.cell(*memory, address, self.type_of(*value).element());
                        self.line(format!("{target} = {}[{lane}];", name(*value)));
                    }
                }
                Inst::Set(register, value, mask) => {
                    self.registers.insert(*register);
                    let (old, own) = (format!("r{register}"), self.type_of(*value));
                    let new = mask.map_or(name(*value), |mask| {
                        operations::select(own, &operations::mask(own, mask), &name(*value), &old)
                    });
                    self.line(format!("{old} = {new};"));
                }
                Inst::Prefetch { memory, address, is_near } => {
                    let pointer = self.pointer(*memory, address);
                    self.line(format!(
                        "__builtin_prefetch({pointer}, 0, {});",
                        if *is_near { 3 } else { 2 }
                    ));
                }
                Inst::Accumulate(register, a, b) => {
                    // A tile's registers are numbered in a row, and the first four are for its operands.
                    let (own, place) = (type_name(self.type_of(*a)), 4 + register % 12);
                    let (a, b) = (name(*a), name(*b));
                    self.line(format!("accumulate_{own}({place}, r{register}, {a}, {b});"));
                }
                Inst::AccumulateDot(dot, register, a, b) => {
                    let (own, dot) = (self.type_of(*a), dot.name());
                    let place = if own.bytes() == 32 {
                        format!("RADDLE_YMM({})", 4 + register % 12)
                    } else {
                        String::new()
                    };
                    let (own, a, b) = (type_name(own), name(*a), name(*b));
                    self.line(format!(
                        "r{register} = RADDLE_DOT({dot}, {own}, {place}, r{register}, {a}, {b});"
                    ));
                }
                Inst::Device(own) => self.device(own),
                Inst::Break => self.line("break;".to_owned()),
                Inst::Fence => self.line("RADDLE_FENCE;".to_owned()),
                Inst::For(range, body) => {
                    if body.iter().any(|own| matches!(own, Inst::AccumulateDot(..))) {
                        self.line("RADDLE_VACATE;".to_owned());
                    }
                    self.repeat(range, body)
                }
                Inst::Parallel(ranges, body) => self.parallel(ranges, body),
                Inst::If(conditions, then, otherwise) => {
                    let test = self.test(conditions);
                    self.nested(format!("if ({test}) {{"), &[], then);
                    if !otherwise.is_empty() {
                        self.nested("} else {".to_owned(), &[], otherwise);
                    }
                    self.line("}".to_owned());
                }
            }
        }
    }

    /// The name of a loop that is about to open, its first value and its end.
    fn limits(&mut self, range: &Range) -> [String; 3] {
        let begin = range
            .lower
            .iter()
            .fold("0".to_owned(), |all, limit| format!("raddle_max({all}, {})", self.index(limit)));
        let end = self.end(range);
        let var = format!("l{}", self.scopes.iter().map(|scope| scope.vars.len()).sum::<usize>());
        [var, begin, end]
    }

    fn end(&mut self, range: &Range) -> String {
        range.upper.iter().fold(range.extent.to_string(), |all, limit| {
            format!("raddle_min({all}, {})", self.index(limit))
        })
    }

    /// The iterations of parallel loops, whose limits depend only on sizes.
    fn count(&mut self, ranges: &[Range]) -> String {
        let (fixed, dynamic): (Vec<_>, Vec<_>) =
            ranges.iter().partition(|range| range.upper.is_empty());
        let fixed: i64 = fixed.iter().map(|range| range.extent).product();
        dynamic.into_iter().fold(fixed.to_string(), |all, range| {
            format!("({all} * raddle_max(0, {}))", self.end(range))
        })
    }

    fn repeat(&mut self, range: &Range, body: &[Inst]) {
        let (value, rest) = range.single().unzip();
        let [var, begin, end] = self.limits(rest.as_ref().unwrap_or(range));
        let kind = if self.is_cuda() && range.extent < 1 << 31 { "int" } else { "i64" };
        let unroll = if range.is_unrolled { "RADDLE_UNROLL " } else { "" };
        let header = match value.map(|own| self.index(&own)) {
            Some(own) => {
                format!("if ({own} >= {begin} && {own} < {end}) {{ const {kind} {var} = {own};")
            }
            None if self.is_cuda() => format!(
                "{unroll}for ({kind} {var} = {begin}; {var} < {end}; {var}++) {{ RADDLE_TRIP({var})"
            ),
            None => format!("{unroll}for ({kind} {var} = {begin}; {var} < {end}; {var}++) {{"),
        };
        self.nested(header, std::slice::from_ref(range), body);
        self.line("}".to_owned());
    }

    /// Moves the body into a function of its own, which takes the values of the loops outside.
    fn parallel(&mut self, ranges: &[Range], body: &[Inst]) {
        let outer: Vec<_> = self.scopes.iter().flat_map(|scope| scope.vars.clone()).collect();
        let names: Vec<_> = outer.iter().map(|var| self.loop_names[var].clone()).collect();
        let mut task = Printer::new(self.function, self.tasks, "scratch");
        (task.ranges, task.loop_names) = (self.ranges.clone(), self.loop_names.clone());
        task.scopes[0].vars = outer;
        task.scopes[0].definitions = names
            .iter()
            .enumerate()
            .map(|(n, name)| format!("const i64 {name} = outer[{n}];"))
            .collect();
        task.line("for (i64 item = begin; item < end; item++) {".to_owned());
        task.open(ranges);
        for (position, range) in ranges.iter().enumerate().rev() {
            let (count, own) =
                (task.count(&ranges[position + 1..]), task.count(&ranges[position..=position]));
            let digit =
                if count == "1" { "item".to_owned() } else { format!("(u64)item / {count}") };
            let digit = if position == 0 { digit } else { format!("(u64){digit} % {own}") };
            let definition = format!("const i64 {} = {digit};", task.loop_names[&range.var]);
            task.scopes[1].definitions.push(definition);
        }
        task.instructions(body);
        task.close().into_iter().for_each(|line| task.line(line));
        task.line("}".to_owned());
        let text = task.finish(
            "(const raddle_call *call, const i64 *outer, char *scratch, i64 begin, i64 end)",
        );
        let number = self.tasks.insert_full(text).0;
        let values = if names.is_empty() {
            "0".to_owned()
        } else {
            format!("(const i64[]){{{}}}", names.join(", "))
        };
        let (count, scratch) = (self.count(ranges), self.scratch);
        self.line(match ranges {
            [] => format!("TASK({number})(call, {values}, {scratch}, 0, 1);"),
            _ => format!("call->parallel(call, TASK({number}), {values}, {count});"),
        });
    }

    /// A load of the lanes that are true in `live`.
    fn load_live(&mut self, value: Value, cells: &Cells, live: Value) {
        let own = self.type_of(value);
        let (result, pointer) = (type_name(own), self.pointer(cells.memory, &cells.address));
        let mask =
            format!("({} & {})", name(live), operations::mask(self.type_of(live), cells.mask));
        let text = match own.dtype {
            DType::F32 => format!("load_{result}({pointer}, {mask})"),
            _ => format!("RADDLE_EACH({result}, {}, {mask}[n] ? ({pointer})[n] : 0)", own.count()),
        };
        self.line(format!("{result} {} = {text};", name(value)));
    }

    /// A store that skips lanes is made of the widest whole runs that it has.
    fn store(&mut self, cells: &Cells, value: Value) {
        let own = self.type_of(value);
        let mut left = cells.mask;
        while let Some(first) = left.lanes().next() {
            let run = |lanes: u32| Mask(Mask::first(lanes).0 << first);
            let fits = |&lanes: &u32| first % lanes == 0 && left.0 & run(lanes).0 == run(lanes).0;
            let lanes = [32, 16, 8, 4, 2].into_iter().find(fits).unwrap_or(1);
            let part = own.with_lanes(lanes);
            let source =
                if part == own { name(value) } else { operations::extract(part, value, first) };
            let address = cells.address.clone() + i64::from(first);
            let target = match self.is_cuda() {
                true => self.watched("out", cells.memory, &address),
                false => self.cell(cells.memory, &address, part),
            };
            self.line(format!("{target} = {source};"));
            left.0 &= !run(lanes).0;
        }
    }

    fn cell(&mut self, memory: MemoryId, address: &raddle_ir::Index, held: Type) -> String {
        if self.is_cuda() {
            return self.watched("in", memory, address);
        }
        format!("*({}_any *)({})", type_name(held), self.pointer(memory, address))
    }

    fn type_of(&self, value: Value) -> Type {
        self.function.type_of(value)
    }

    fn is_cuda(&self) -> bool {
        self.function.threads.is_some()
    }
}
