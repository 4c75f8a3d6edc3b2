//! Turns allocated instructions into bytes, with each routine's frame and constants.

use iced_x86::Mnemonic::{And, Cqo, Div, Idiv, Mov, Mul, Mulx, Pop, Push, Sub, Vzeroupper, Xor};
use iced_x86::{Code, Encoder, Instruction, Mnemonic, OpKind, Register};
use raddle_module::MachineCode;
use rustc_hash::FxHashMap;

use super::allocate::{Allocated, Line, transfer};
use super::code::{Address, Bank, Base, Inst, Operand, PRESERVED, RAX, RDX, RSP, Reg};
use super::forms::{self, Slot};

/// The stack grows by at most this much at a time, so that no guard page is skipped.
const PAGE: usize = 4096;
/// Processors fetch instructions in aligned blocks of this size.
const FETCHED_BYTES: usize = 64;

/// The longest no-operation of each length that Intel's and AMD's manuals recommend.
const NOPS: [&[u8]; 8] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f, 0],
    &[0x0f, 0x1f, 0x40, 0],
    &[0x0f, 0x1f, 0x44, 0, 0],
    &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
    &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
    &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
];

struct Assembler<'a> {
    code: &'a mut MachineCode,
    routine: &'a Allocated,
    encoder: Encoder,
    has_evex: bool,
    /// By register, where each constant lies in the code.
    constants: Vec<usize>,
}

fn register(reg: Reg, bytes: u8) -> Register {
    let number = reg.0 - reg.bank().register(0).0;
    match (reg.bank(), bytes) {
        // iced has `ah` to `bh` after the first four.
        (Bank::General, 1) => Register::AL + (number + 4 * u32::from(number >= 4)),
        (Bank::General, 2) => Register::AX + number,
        (Bank::General, 4) => Register::EAX + number,
        (Bank::General, _) => Register::RAX + number,
        (Bank::Vector, ..=16) => Register::XMM0 + number,
        (Bank::Vector, 32) => Register::YMM0 + number,
        (Bank::Vector, _) => Register::ZMM0 + number,
        (Bank::Mask, _) => Register::K0 + number,
    }
}

/// Appends a routine: its constants, and then its instructions.
pub fn encode(routine: &Allocated, code: &mut MachineCode, has_evex: bool) {
    let constants = vec![0; routine.registers.len()];
    let mut this = Assembler { code, routine, encoder: Encoder::new(64), has_evex, constants };
    let mut is_read = routine.is_stored.clone();
    for line in routine.lines.iter().chain(&routine.rare_lines) {
        if let Line::Inst(inst) = line {
            for operand in &inst.operands {
                if let Operand::Memory(Address { base: Base::Home(value), .. }, _) = operand {
                    is_read[value.index()] = true;
                }
            }
        }
    }
    for (position, own) in routine.registers.iter().enumerate().filter(|own| is_read[own.0]) {
        if let Some(data) = &own.constant {
            let bytes = &mut this.code.bytes;
            this.constants[position] = bytes.len().next_multiple_of(data.len().min(FETCHED_BYTES));
            bytes.resize(this.constants[position], 0);
            bytes.extend_from_slice(data);
        }
    }
    let start = this.code.bytes.len().next_multiple_of(FETCHED_BYTES);
    this.code.bytes.resize(start, 0);
    this.routine();
    this.code.routines.push(start..this.code.bytes.len());
}

impl Assembler<'_> {
    /// After the values on the stack: the caller's stack pointer, and two words for a division.
    fn word(&self, number: usize) -> Operand {
        let start = self.routine.stack_bytes.next_multiple_of(8);
        Address::new(Base::Frame, 0).plus(start + 8 * number).holding(8)
    }

    fn routine(&mut self) {
        let (stack, number) = (RSP.low(8), |own: usize| Operand::Number(own as i64));
        PRESERVED.iter().for_each(|reg| self.plain(Push, &[reg.low(8)]));
        self.plain(Mov, &[RAX.low(8), stack]);
        self.plain(And, &[stack, Operand::Number(-64)]);
        let bytes = (self.routine.stack_bytes + 32).next_multiple_of(64);
        for start in (0..bytes).step_by(PAGE) {
            self.plain(Sub, &[stack, number(PAGE.min(bytes - start))]);
            self.plain(Mov, &[Address::new(Base::Frame, 0).holding(8), RAX.low(8)]);
        }
        self.plain(Mov, &[self.word(0), RAX.low(8)]);
        let (mut labels, mut forward) = Default::default();
        self.lines(&self.routine.lines, &mut labels, &mut forward);
        self.plain(Mov, &[stack, self.word(0)]);
        PRESERVED.iter().rev().for_each(|reg| self.plain(Pop, &[reg.low(8)]));
        self.plain(Vzeroupper, &[]);
        self.append(&Instruction::with(Code::Retnq));
        self.lines(&self.routine.rare_lines, &mut labels, &mut forward);
        for (end, label) in forward {
            let distance = (labels[&label] - end) as u32;
            self.code.bytes[end - 4..end].copy_from_slice(&distance.to_le_bytes());
        }
    }

    /// `forward` gets the end and the label of each jump that is yet to be aimed.
    fn lines(
        &mut self,
        lines: &[Line],
        labels: &mut FxHashMap<usize, usize>,
        forward: &mut Vec<(usize, usize)>,
    ) {
        for line in lines {
            match line {
                Line::Inst(inst) => self.expanded(inst),
                Line::Keep(value, reg) if self.routine.is_stored[value.index()] => {
                    let (mnemonic, bytes) =
                        transfer(reg.bank(), self.routine.registers[value.index()].bytes);
                    self.plain(mnemonic, &[forms::home(*value).holding(bytes), reg.low(bytes)]);
                }
                Line::Keep(..) => {}
                Line::Label(label, is_aligned) => {
                    let bytes = &mut self.code.bytes;
                    let end = bytes.len().next_multiple_of(if *is_aligned {
                        FETCHED_BYTES / 2
                    } else {
                        1
                    });
                    while bytes.len() < end {
                        bytes.extend_from_slice(NOPS[(end - bytes.len()).min(NOPS.len()) - 1]);
                    }
                    labels.insert(*label, end);
                }
                Line::Jump(flag, label) => {
                    let (here, known) = (self.code.bytes.len(), labels.get(label).copied());
                    let code = flag.map_or(Code::Jmp_rel32_64, |own| own.jump());
                    let is_near = known.is_some_and(|target| here + 2 - target <= 128);
                    let code = if is_near { code.as_short_branch() } else { code };
                    let jump = Instruction::with_branch(code, known.unwrap_or(here) as u64);
                    self.append(&jump.expect("it is a branch"));
                    forward.extend(known.is_none().then_some((self.code.bytes.len(), *label)));
                }
            }
        }
    }

    /// Spells out what needs particular registers.
    fn expanded(&mut self, inst: &Inst) {
        let (result, [low, high]) =
            (inst.result.map(|own| own.0.low(8)), [RAX, RDX].map(|own| own.low(8)));
        inst.test.iter().for_each(|test| self.instruction(test));
        match (inst.mnemonic, result, &inst.operands[..]) {
            (Mul, Some(result), &[a, b]) => {
                self.plain(Mov, &[high, a]);
                self.plain(Mulx, &[result, result, b]);
            }
            (Div | Idiv, Some(result), &[a, b, which]) => {
                for pair in [[self.word(1), low], [self.word(2), b], [low, a]] {
                    self.plain(Mov, &pair);
                }
                if inst.mnemonic == Idiv {
                    self.plain(Cqo, &[])
                } else {
                    self.plain(Xor, &[high; 2])
                }
                self.plain(inst.mnemonic, &[self.word(2)]);
                (which == Operand::Number(1)).then(|| self.plain(Mov, &[high, low]));
                self.plain(Mov, &[low, self.word(1)]);
                self.plain(Mov, &[result, high]);
            }
            _ => self.instruction(inst),
        }
    }

    fn plain(&mut self, mnemonic: Mnemonic, operands: &[Operand]) {
        self.instruction(&Inst::new(mnemonic, operands));
    }

    fn instruction(&mut self, inst: &Inst) {
        let operands = forms::written(inst);
        let form = forms::find(inst, &operands, self.has_evex);
        let mut made = Instruction::new();
        made.set_code(form.code);
        for (position, (operand, slot)) in (0..).zip(operands.into_iter().zip(&form.slots)) {
            match (operand, slot) {
                (Operand::Reg(reg, bytes), _) => {
                    made.set_op_register(position, register(reg, bytes))
                }
                (Operand::Memory(address, _) | Operand::Broadcast(address, ..), _) => {
                    made.set_op_kind(position, OpKind::Memory);
                    made.set_is_broadcast(matches!(operand, Operand::Broadcast(..)));
                    self.set_address(&mut made, address);
                }
                (Operand::Number(number), Slot::Number(kind, _)) => {
                    made.set_op_kind(position, *kind);
                    made.set_immediate_i64(position, number);
                }
                (Operand::Number(_), _) => unreachable!("its form takes it"),
            }
        }
        if let Some(mask) = inst.mask {
            made.set_op_mask(register(mask, 8));
            made.set_zeroing_masking(inst.operands.len() == 1);
        }
        self.append(&made);
    }

    fn set_address(&self, made: &mut Instruction, Address { base, index, offset }: Address) {
        let (base, start) = match base {
            Base::Reg(reg) => (register(reg, 8), 0),
            Base::Frame => (Register::RSP, 0),
            Base::Routine(number) => (Register::RIP, self.code.routines[number as usize].start),
            Base::Home(value) => match self.routine.offsets[value.index()] {
                Some(offset) => (Register::RSP, offset),
                None => (Register::RIP, self.constants[value.index()]),
            },
        };
        let displacement = start as i64 + i64::from(offset);
        made.set_memory_base(base);
        made.set_memory_displacement64(displacement as u64);
        // Asked for one byte, iced takes four where one is too few.
        made.set_memory_displ_size(u32::from(displacement != 0));
        if let Some((index, scale)) = index {
            made.set_memory_index(register(index, 8));
            made.set_memory_index_scale(scale.into());
        }
    }

    fn append(&mut self, instruction: &Instruction) {
        let here = self.code.bytes.len() as u64;
        self.encoder.set_buffer(std::mem::take(&mut self.code.bytes));
        let outcome = self.encoder.encode(instruction, here);
        outcome.unwrap_or_else(|fault| panic!("cannot encode {:?}: {fault}", instruction.code()));
        self.code.bytes = self.encoder.take_buffer();
    }
}
