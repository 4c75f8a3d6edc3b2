//! What allocation must know ahead: where each value is assigned and used, and what each loop needs.
//!
//! Positions count the instructions and calls, the entry, the end and the exit of each loop, and the
//! tests, the end of each side and the exit of each branch.

use rustc_hash::{FxHashMap, FxHashSet};

use super::super::code::{Loop, Node, Reg, Register, Routine};

/// How much more a use counts for each loop around it.
const WEIGHT_OF_LOOP: u64 = 8;

pub struct Survey {
    /// By register. A constant has 0.
    pub assigned: Vec<u32>,
    pub uses: Vec<Vec<u32>>,
    /// The first and the last position at which each must be kept somewhere.
    pub lives: Vec<[u32; 2]>,
    /// By the position of their entries.
    pub loops: FxHashMap<u32, LoopFacts>,
    /// The ends of the two sides, by the position of the tests.
    pub branches: FxHashMap<u32, [u32; 2]>,
    position: u32,
    open: Vec<(u32, FxHashMap<Reg, u64>)>,
}

pub struct LoopFacts {
    pub end: u32,
    /// What it uses from outside, the most used first.
    pub invariants: Vec<Reg>,
    /// For each bank, the most of its own values that are alive at once.
    pub pressure: [usize; 3],
}

impl Survey {
    pub fn of(routine: &Routine) -> Survey {
        let count = routine.registers.len();
        let mut survey = Survey {
            assigned: vec![0; count],
            uses: vec![Vec::new(); count],
            lives: vec![[0; 2]; count],
            loops: FxHashMap::default(),
            branches: FxHashMap::default(),
            position: 0,
            open: Vec::new(),
        };
        survey.walk(&routine.body, &routine.registers);
        survey
    }

    fn step(&mut self) -> u32 {
        self.position += 1;
        self.position
    }

    fn assign(&mut self, reg: Reg) {
        (self.assigned[reg.index()], self.lives[reg.index()]) = (self.position, [self.position; 2]);
    }

    fn note(&mut self, reg: Reg) {
        self.uses[reg.index()].push(self.position);
        self.lives[reg.index()][1] = self.position;
        let mut weight = 1u64;
        for (_, used) in
            self.open.iter_mut().rev().take_while(|own| own.0 > self.assigned[reg.index()])
        {
            let total = used.entry(reg).or_default();
            (*total, weight) =
                (total.saturating_add(weight), weight.saturating_mul(WEIGHT_OF_LOOP));
        }
    }

    fn walk(&mut self, body: &[Node], registers: &[Register]) {
        for node in body {
            let start = self.step();
            match node {
                Node::Inst(inst) => {
                    inst.reads(&mut |reg| self.note(reg));
                    inst.result.iter().for_each(|own| self.assign(own.0));
                }
                Node::Call { target, arguments, result } => {
                    arguments.iter().chain([target]).for_each(|reg| self.note(*reg));
                    result.iter().for_each(|reg| self.assign(*reg));
                }
                Node::Branch(branch) => {
                    branch.tests.iter().for_each(|test| test.inst.reads(&mut |reg| self.note(reg)));
                    let ends = [0, 1].map(|side| {
                        self.walk(&branch.sides[side], registers);
                        let end = self.step();
                        branch.merged.iter().for_each(|own| self.note(own.1[side]));
                        end
                    });
                    self.branches.insert(start, ends);
                    self.step();
                    for (result, _) in &branch.merged {
                        self.assign(*result);
                        self.lives[result.index()][0] = start;
                    }
                }
                Node::Loop(each) => self.walk_loop(each, start, registers),
            }
        }
    }

    fn walk_loop(&mut self, each: &Loop, start: u32, registers: &[Register]) {
        each.carried.iter().for_each(|own| self.note(own.first));
        each.carried.iter().for_each(|own| self.assign(own.current));
        self.open.push((start, FxHashMap::default()));
        self.walk(&each.body, registers);
        let end = self.step();
        each.carried.iter().for_each(|own| self.note(own.next));
        each.again.inst.reads(&mut |reg| {
            if reg != each.carried[0].current {
                self.note(reg);
            }
        });
        let mut used = Vec::from_iter(self.open.pop().expect("it is open").1);
        used.sort_by_key(|&(reg, weight)| (std::cmp::Reverse(weight), reg));
        let invariants = Vec::from_iter(used.into_iter().map(|own| own.0));
        for reg in invariants.iter().copied().chain(each.carried.iter().map(|own| own.current)) {
            self.lives[reg.index()][1] = end;
        }
        self.step();
        each.carried.iter().for_each(|own| self.assign(own.last));

        let mut crowd =
            Crowd { survey: self, registers, start, live: Live::default(), most: [0; 3] };
        each.carried.iter().for_each(|own| crowd.add(own.next));
        crowd.walk(&each.body);
        each.carried.iter().for_each(|own| crowd.add(own.current));
        let pressure = crowd.most;
        self.loops.insert(start, LoopFacts { end, invariants, pressure });
    }
}

#[derive(Clone, Default)]
struct Live {
    all: FxHashSet<Reg>,
    counts: [usize; 3],
}

/// Counts, from a loop's end backwards, how many of its own values are alive.
struct Crowd<'a> {
    survey: &'a Survey,
    registers: &'a [Register],
    start: u32,
    live: Live,
    most: [usize; 3],
}

impl Crowd<'_> {
    fn add(&mut self, reg: Reg) {
        if self.survey.assigned[reg.index()] >= self.start && self.live.all.insert(reg) {
            let bank = self.registers[reg.index()].bank as usize;
            self.live.counts[bank] += 1;
            self.most[bank] = self.most[bank].max(self.live.counts[bank]);
        }
    }

    fn remove(&mut self, reg: Reg) {
        let bank = self.registers[reg.index()].bank as usize;
        self.live.counts[bank] -= usize::from(self.live.all.remove(&reg));
    }

    fn walk(&mut self, body: &[Node]) {
        for node in body.iter().rev() {
            match node {
                Node::Inst(inst) => {
                    inst.result.iter().for_each(|own| self.remove(own.0));
                    inst.reads(&mut |reg| self.add(reg));
                }
                Node::Call { target, arguments, result } => {
                    result.iter().for_each(|reg| self.remove(*reg));
                    arguments.iter().chain([target]).for_each(|reg| self.add(*reg));
                }
                Node::Branch(branch) => {
                    branch.merged.iter().for_each(|own| self.remove(own.0));
                    let mut other = self.live.clone();
                    for side in [0, 1] {
                        std::mem::swap(&mut self.live, &mut other);
                        branch.merged.iter().for_each(|own| self.add(own.1[side]));
                        self.walk(&branch.sides[side]);
                    }
                    other.all.into_iter().for_each(|reg| self.add(reg));
                    branch.tests.iter().for_each(|test| test.inst.reads(&mut |reg| self.add(reg)));
                }
                Node::Loop(each) => {
                    let entry = self.survey.assigned[each.carried[0].current.index()];
                    each.carried.iter().for_each(|own| self.remove(own.last));
                    self.survey.loops[&entry].invariants.iter().for_each(|reg| self.add(*reg));
                    each.carried.iter().for_each(|own| self.add(own.next));
                    self.walk(&each.body);
                    each.carried.iter().for_each(|own| self.remove(own.current));
                    each.carried.iter().for_each(|own| self.add(own.first));
                }
            }
        }
    }
}
