//! Gathers a routine's instructions. Equal ones are made once, outside the loops that do not change them.

use std::collections::hash_map::Entry;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::code::{Bank, Inst, MACHINE_REGISTERS, Node, Reg, Register, Routine};

pub struct Builder {
    pub registers: Vec<Register>,
    /// For each register, the depth and the number of the scope that assigns it.
    origins: Vec<(usize, u32)>,
    scopes: Vec<Scope>,
    opened: u32,
    /// A load is known together with the epoch that it was made in.
    computed: FxHashMap<(Inst, u32), Reg>,
    /// Changes whenever memory may have.
    epoch: u32,
    constants: FxHashMap<(Bank, Rc<[u8]>), Reg>,
    pub frame_bytes: usize,
}

struct Scope {
    number: u32,
    is_loop: bool,
    nodes: Vec<Node>,
}

impl Builder {
    pub fn new(vector_bytes: usize) -> Builder {
        let machine = (0..MACHINE_REGISTERS as u32).map(|number| {
            let bank = Reg(number).bank();
            let bytes = if bank == Bank::Vector { vector_bytes } else { 8 };
            Register { bank, bytes, constant: None }
        });
        Builder {
            registers: machine.collect(),
            origins: vec![(0, 0); MACHINE_REGISTERS],
            scopes: vec![Scope { number: 0, is_loop: false, nodes: Vec::new() }],
            opened: 0,
            computed: FxHashMap::default(),
            epoch: 1,
            constants: FxHashMap::default(),
            frame_bytes: 0,
        }
    }

    pub fn finish(mut self, parameters: Vec<Reg>) -> Routine {
        let body = self.close();
        Routine { parameters, body, registers: self.registers, frame_bytes: self.frame_bytes }
    }

    pub fn open(&mut self, is_loop: bool) {
        (self.opened, self.epoch) = (self.opened + 1, self.epoch + 1);
        self.scopes.push(Scope { number: self.opened, is_loop, nodes: Vec::new() });
    }

    pub fn close(&mut self) -> Vec<Node> {
        self.epoch += 1;
        self.scopes.pop().expect("a scope is open").nodes
    }

    /// The number of the present scope.
    pub fn scope(&self) -> u32 {
        self.scopes[self.scopes.len() - 1].number
    }

    pub fn bank(&self, reg: Reg) -> Bank {
        self.registers[reg.index()].bank
    }

    /// How many loops lie around a register's assignment.
    pub fn loops_around(&self, reg: Reg) -> usize {
        self.scopes[..=self.origins[reg.index()].0].iter().filter(|own| own.is_loop).count()
    }

    pub fn open_loops(&self) -> usize {
        self.scopes.iter().filter(|own| own.is_loop).count()
    }

    /// One that the present scope assigns.
    pub fn fresh(&mut self, bank: Bank, bytes: usize) -> Reg {
        self.origins.push((self.scopes.len() - 1, self.scope()));
        let bytes = if bank == Bank::Vector { bytes.max(16) } else { 8 };
        self.registers.push(Register { bank, bytes, constant: None });
        Reg(self.registers.len() as u32 - 1)
    }

    pub fn constant(&mut self, bank: Bank, data: Rc<[u8]>) -> Reg {
        if let Some(&known) = self.constants.get(&(bank, data.clone())) {
            return known;
        }
        let reg = self.fresh(bank, data.len());
        self.origins[reg.index()] = (0, 0);
        self.registers[reg.index()].constant = Some(data.clone());
        self.constants.insert((bank, data), reg);
        reg
    }

    pub fn number(&mut self, value: i64) -> Reg {
        self.constant(Bank::General, value.to_le_bytes().into())
    }

    /// The result of an instruction that can neither fail nor depend on what the kernel stores.
    pub fn compute(&mut self, bank: Bank, bytes: usize, inst: Inst) -> Reg {
        let mut least = 0;
        inst.reads(&mut |reg| least = least.max(self.origins[reg.index()].0));
        let outside = (least + 1..self.scopes.len()).find(|&depth| self.scopes[depth].is_loop);
        self.shared(bank, bytes, inst, outside.unwrap_or(self.scopes.len()) - 1, 0)
    }

    /// The result of one that reads a tensor.
    pub fn load(&mut self, bank: Bank, bytes: usize, inst: Inst) -> Reg {
        self.shared(bank, bytes, inst, self.scopes.len() - 1, self.epoch)
    }

    fn shared(&mut self, bank: Bank, bytes: usize, mut inst: Inst, at: usize, epoch: u32) -> Reg {
        let (reg, view) = (Reg(self.registers.len() as u32), bytes as u8);
        inst.result = Some((bank.register(0), view));
        let is_visible = |(depth, number): (usize, u32)| {
            self.scopes.get(depth).is_some_and(|own| own.number == number)
        };
        match self.computed.entry((inst.clone(), epoch)) {
            Entry::Occupied(known) if is_visible(self.origins[known.get().index()]) => {
                return *known.get();
            }
            other => _ = other.insert_entry(reg),
        }
        self.fresh(bank, bytes);
        self.origins[reg.index()] = (at, self.scopes[at].number);
        self.scopes[at].nodes.push(Node::Inst(Inst { result: Some((reg, view)), ..inst }));
        reg
    }

    pub fn forget_loads(&mut self) {
        self.epoch += 1;
    }

    /// Adds what has an effect.
    pub fn push(&mut self, node: Node) {
        self.forget_loads();
        self.scopes.last_mut().expect("a scope is open").nodes.push(node);
    }
}
