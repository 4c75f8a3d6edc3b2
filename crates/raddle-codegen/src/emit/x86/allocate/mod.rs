//! Gives each value a register, in one pass. When none is free, the value whose next use is furthest
//! leaves (Belady's rule). It is then stored where it is assigned, unless it is a constant.

mod control;
mod moves;
mod survey;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrayvec::ArrayVec;
use iced_x86::Mnemonic;

use super::code::{
    Bank, Flag, Inst, MACHINE_REGISTERS, Node, Operand, RDX, RSP, Reg, Register, Routine,
};
use super::forms::{self, Stored};
pub use moves::transfer;
use survey::Survey;

/// What leaving a loop adds to the distance of a use.
const FAR: u64 = 1 << 20;

/// On the machine's registers.
pub enum Line {
    Inst(Inst),
    /// Stores a value that was just assigned, if it is ever read from memory.
    Keep(Reg, Reg),
    /// Whether an innermost loop starts there.
    Label(usize, bool),
    Jump(Option<Flag>, usize),
}

pub struct Allocated {
    pub lines: Vec<Line>,
    /// These follow the routine's return.
    pub rare_lines: Vec<Line>,
    pub registers: Vec<Register>,
    /// By register, where it is kept on the stack.
    pub offsets: Vec<Option<usize>>,
    pub is_stored: Vec<bool>,
    pub stack_bytes: usize,
}

/// What each of the machine's registers holds.
type Holders = [Option<Reg>; MACHINE_REGISTERS];

/// A loop's body or a side of a branch.
struct Open {
    start: u32,
    end: u32,
    /// The position of its exit.
    exit: u32,
    /// What is in registers at the start of each iteration.
    head: Option<Holders>,
}

struct Allocator {
    registers: Vec<Register>,
    survey: Survey,
    has_evex: bool,
    lines: Vec<Line>,
    rare_lines: Vec<Line>,
    labels: usize,
    position: u32,
    open: Vec<Open>,
    holders: Holders,
    /// By value: its register, the one that it had best get, and the value whose memory it shares.
    places: Vec<Option<Reg>>,
    hints: Vec<Option<Reg>>,
    homes: Vec<Reg>,
    is_stored: Vec<bool>,
    /// The registers that the present instruction needs, a bit for each.
    pinned: u64,
}

pub fn allocate(routine: Routine, has_evex: bool) -> Allocated {
    let (survey, count) = (Survey::of(&routine), routine.registers.len());
    let mut this = Allocator {
        registers: routine.registers,
        survey,
        has_evex,
        lines: Vec::new(),
        rare_lines: Vec::new(),
        labels: 0,
        position: 0,
        open: vec![Open { start: 0, end: u32::MAX, exit: u32::MAX, head: None }],
        holders: [None; MACHINE_REGISTERS],
        places: vec![None; count],
        hints: vec![None; count],
        homes: (0..count as u32).map(Reg).collect(),
        is_stored: vec![false; count],
        pinned: 0,
    };
    for (value, reg) in routine.parameters.into_iter().zip(super::code::ARGUMENTS) {
        this.lines.push(Line::Keep(value, reg));
        (reg != RDX).then(|| this.put(value, reg));
    }
    this.drop_unwanted();
    this.nodes(routine.body);
    let (offsets, stack_bytes) = this.lay_out(routine.frame_bytes);
    let Allocator { lines, rare_lines, registers, is_stored, .. } = this;
    Allocated { lines, rare_lines, registers, offsets, is_stored, stack_bytes }
}

impl Allocator {
    fn bank(&self, value: Reg) -> Bank {
        self.registers[value.index()].bank
    }

    /// Those that it may give out.
    fn usable(&self, bank: Bank) -> impl Iterator<Item = Reg> + use<> {
        let numbers = match bank {
            Bank::Vector if self.has_evex => 0..32,
            // The first stands for no mask.
            Bank::Mask => 1..8,
            _ => 0..16,
        };
        numbers.map(move |n| bank.register(n)).filter(|reg| ![RDX, RSP].contains(reg))
    }

    fn put(&mut self, value: Reg, reg: Reg) {
        (self.holders[reg.index()], self.places[value.index()]) = (Some(value), Some(reg));
    }

    fn release(&mut self, value: Reg) {
        if let Some(reg) = self.places[value.index()].take() {
            self.holders[reg.index()] = None;
        }
    }

    fn adopt(&mut self, holders: Holders) {
        self.holders.into_iter().flatten().for_each(|value| self.release(value));
        for (reg, value) in (0..).map(Reg).zip(holders) {
            value.into_iter().for_each(|value| self.put(value, reg));
        }
    }

    /// How far after `from` a value is next wanted in a register, if it ever is.
    fn distance(&self, value: Reg, mut from: u32) -> Option<u64> {
        let (uses, assigned) =
            (&self.survey.uses[value.index()], self.survey.assigned[value.index()]);
        let next = |from: u32, end: u32| {
            let found = *uses.get(uses.partition_point(|&own| own <= from))?;
            (found <= end).then(|| u64::from(found - from))
        };
        let mut passed = 0;
        for scope in self.open.iter().rev() {
            if let Some(near) = next(from, scope.end) {
                return Some(passed + near);
            }
            passed += u64::from(scope.end - from);
            if assigned > scope.start {
                return None;
            }
            if let Some(head) = &scope.head {
                let again = || passed + next(scope.start, scope.end).unwrap_or(FAR);
                return (assigned < scope.start && head.contains(&Some(value))).then(again);
            }
            from = scope.exit;
        }
        None
    }

    fn is_wanted(&self, value: Reg) -> bool {
        self.distance(value, self.position).is_some()
    }

    fn drop_unwanted(&mut self) {
        for value in self.holders.into_iter().flatten() {
            (!self.is_wanted(value)).then(|| self.release(value));
        }
    }

    fn is_free(&self, reg: Reg) -> bool {
        self.holders[reg.index()].is_none() && self.pinned >> reg.0 & 1 == 0
    }

    /// An empty register: the first of `liked` that is, or any.
    fn take(&mut self, bank: Bank, liked: impl IntoIterator<Item = Reg>) -> Reg {
        let mut all = liked.into_iter().filter(|own| own.bank() == bank).chain(self.usable(bank));
        if let Some(free) = all.find(|&own| self.is_free(own)) {
            return free;
        }
        let unpinned = self.usable(bank).filter(|reg| self.pinned >> reg.0 & 1 == 0);
        let innermost =
            self.open.iter().rev().find_map(|own| Some((own.start, own.head.as_ref()?)));
        let worth = |&value: &Reg| {
            let is_in_memory =
                self.is_stored[value.index()] || self.registers[value.index()].constant.is_some();
            // What a loop has only fetched must not push out its own values.
            let is_guest = innermost.is_some_and(|(start, head)| {
                self.survey.assigned[value.index()] < start && !head.contains(&Some(value))
            });
            let distance = self.distance(value, self.position);
            distance.map_or(u64::MAX, |own| {
                (own << u8::from(is_in_memory)) + u64::from(is_guest) * FAR / 2
            })
        };
        let furthest = unpinned.filter_map(|reg| self.holders[reg.index()]).max_by_key(worth);
        let value = furthest.expect("no instruction needs all the registers");
        let reg = self.places[value.index()].expect("it is held");
        self.release(value);
        reg
    }

    fn pin(&mut self, value: Reg) {
        self.pinned |= self.places[value.index()].map_or(0, |reg| 1 << reg.0);
    }

    /// The register that holds a value for the present instruction.
    fn fetch(&mut self, value: Reg) {
        if self.places[value.index()].is_none() {
            let reg = self.take(self.bank(value), []);
            self.load(reg, value);
            self.put(value, reg);
        }
        self.pin(value);
    }

    /// Has an instruction read an operand where it is kept, unless a register is free and pays.
    fn fold(&mut self, inst: &mut Inst) {
        for value in inst.operands.clone().into_iter().rev().filter_map(Operand::reg) {
            let Register { bank, bytes, .. } = self.registers[value.index()];
            let has_room = || self.usable(bank).filter(|&own| self.is_free(own)).nth(2).is_some();
            if self.places[value.index()].is_some() || self.is_wanted(value) && has_room() {
                continue;
            }
            let memory = (forms::home(value), Stored::Bytes(bytes));
            if forms::fold(inst, value, memory, &|own| self.bank(own), self.has_evex) {
                self.is_stored[value.index()] = true;
            }
        }
    }

    /// Puts first an operand whose register the result can have.
    fn arrange(&self, inst: &mut Inst) {
        let merit = |operand: &Operand| match operand.reg() {
            None => 0,
            Some(value) if self.places[value.index()].is_none() => 2,
            Some(value) if self.is_wanted(value) => 1,
            Some(_) => 3,
        };
        if let Some([first, second, _]) = forms::fused_order(inst.mnemonic) {
            let [addend, mut a, mut b] = [0, 1, 2].map(|n| inst.operands[n]);
            let is_tied = merit(&addend) >= merit(&a).max(merit(&b));
            if if is_tied { a.is_memory() } else { merit(&b) > merit(&a) } {
                std::mem::swap(&mut a, &mut b);
            }
            (inst.mnemonic, inst.operands) = match is_tied {
                true => (inst.mnemonic, [addend, a, b].into_iter().collect()),
                false if b.is_memory() => (first, [a, addend, b].into_iter().collect()),
                false => (second, [a, b, addend].into_iter().collect()),
            };
        } else if forms::exchangeable(inst) == Some(0)
            && merit(&inst.operands[1]) > merit(&inst.operands[0])
        {
            inst.operands.swap(0, 1);
        }
    }

    /// Brings what an instruction reads into registers, and names those. Returns the values.
    fn gather(&mut self, inst: &mut Inst) -> ArrayVec<Reg, 8> {
        let mut values = ArrayVec::new();
        inst.reads(&mut |value| values.push(value));
        values.iter().for_each(|&value| self.pin(value));
        values.iter().for_each(|&value| self.fetch(value));
        inst.rename(&|value| self.places[value.index()].expect("it was fetched"));
        values
    }

    fn instruction(&mut self, mut inst: Inst) {
        self.fold(&mut inst);
        inst.is_tied.then(|| self.arrange(&mut inst));
        let tied = inst.operands.first().and_then(|own| own.reg()).filter(|_| inst.is_tied);
        // What is not in a register is fetched into that of the result.
        let absent = tied.filter(|value| self.places[value.index()].is_none());
        let view = absent.map(|_| std::mem::replace(&mut inst.operands[0], Operand::Number(0)));
        let values = self.gather(&mut inst);
        let mut freed = ArrayVec::<_, 8>::new();
        for &value in &values {
            if !self.is_wanted(value) {
                freed.extend(self.places[value.index()]);
                self.release(value);
            }
        }
        let Some((result, bytes)) = inst.result else {
            return self.lines.push(Line::Inst(inst));
        };
        let (bank, hint) = (self.bank(result), self.hints[result.index()]);
        let reg = match (tied, inst.operands.first().and_then(|own| own.reg())) {
            (Some(_), Some(own)) if freed.contains(&own) => own,
            (Some(value), source) => {
                let reg = self.take(bank, hint);
                match source.filter(|_| view.is_none()) {
                    Some(source) => self.copy(reg, source, self.registers[result.index()].bytes),
                    None => self.load(reg, value),
                }
                reg
            }
            (None, _) => {
                self.pinned = 0;
                self.take(bank, hint.into_iter().chain(freed))
            }
        };
        inst.result = Some((reg, bytes));
        self.lines.push(Line::Inst(inst));
        self.assign(result, reg);
    }

    fn assign(&mut self, value: Reg, reg: Reg) {
        self.lines.push(Line::Keep(value, reg));
        self.is_wanted(value).then(|| self.put(value, reg));
    }

    fn nodes(&mut self, body: Vec<Node>) {
        for node in body {
            (self.position, self.pinned) = (self.position + 1, 0);
            match node {
                Node::Inst(inst) => self.instruction(inst),
                Node::Loop(each) => self.repeat(*each),
                Node::Branch(branch) => self.branch(*branch),
                Node::Call { target, arguments, result } => self.call(target, &arguments, result),
            }
        }
        (self.position, self.pinned) = (self.position + 1, 0);
    }

    fn emit(&mut self, mnemonic: Mnemonic, operands: &[Operand]) {
        self.lines.push(Line::Inst(Inst::new(mnemonic, operands)));
    }

    /// Where each stored value lies on the stack, and the bytes of all. Those that are never alive
    /// together share a place.
    fn lay_out(&self, reserved: usize) -> (Vec<Option<usize>>, usize) {
        let mut spans = vec![None; self.registers.len()];
        for (value, &[first, last]) in self.survey.lives.iter().enumerate() {
            let life = if value < MACHINE_REGISTERS { [0, u32::MAX] } else { [first, last] };
            let [from, to] = spans[self.homes[value].index()].get_or_insert(life);
            (*from, *to) = (life[0].min(*from), life[1].max(*to));
        }
        let mut is_used = vec![false; spans.len()];
        for (value, home) in self.homes.iter().enumerate() {
            is_used[home.index()] |=
                self.is_stored[value] && self.registers[value].constant.is_none();
        }
        let used = (0..spans.len()).filter(|&home| is_used[home]);
        let mut used = Vec::from_iter(used.filter_map(|home| Some((spans[home]?, home))));
        used.sort_unstable();
        let (mut offsets, mut total) = (vec![None; spans.len()], reserved);
        let mut taken: [BinaryHeap<Reverse<(u32, usize)>>; 7] = Default::default();
        for ([first, last], home) in used {
            let bytes = self.registers[home].bytes;
            let alike = &mut taken[bytes.ilog2() as usize];
            let offset = match alike.peek() {
                Some(&Reverse((end, offset))) if end < first => alike.pop().map_or(0, |_| offset),
                _ => {
                    total = total.next_multiple_of(bytes) + bytes;
                    total - bytes
                }
            };
            alike.push(Reverse((last, offset)));
            offsets[home] = Some(offset);
        }
        (self.homes.iter().map(|home| offsets[home.index()]).collect(), total)
    }
}
