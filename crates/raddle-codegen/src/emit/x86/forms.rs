//! Finds the encoding of a mnemonic that takes given operands, in iced's table of all instructions.

use std::sync::LazyLock;

use arrayvec::ArrayVec;
use iced_x86::{Code, EncodingKind, Mnemonic, OpCodeOperandKind, OpKind};

use super::code::{Address, Bank, Base, Inst, Operand, Reg};

pub struct Form {
    pub code: Code,
    pub slots: ArrayVec<Slot, 5>,
    memory_bytes: u8,
    /// Of the element that it can broadcast from memory, or 0.
    element_bytes: u8,
    is_evex: bool,
}

/// What an operand may be.
#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    Reg(Bank, u8),
    RegOrMemory(Bank, u8),
    Memory,
    /// With the bits that it has.
    Number(OpKind, u8),
}

fn slot(kind: OpCodeOperandKind) -> Option<Slot> {
    use Bank::{General, Mask, Vector};
    use OpCodeOperandKind::*;
    Some(match kind {
        mem => Slot::Memory,
        r8_or_mem => Slot::RegOrMemory(General, 1),
        r16_or_mem => Slot::RegOrMemory(General, 2),
        r32_or_mem => Slot::RegOrMemory(General, 4),
        r64_or_mem => Slot::RegOrMemory(General, 8),
        xmm_or_mem => Slot::RegOrMemory(Vector, 16),
        ymm_or_mem => Slot::RegOrMemory(Vector, 32),
        zmm_or_mem => Slot::RegOrMemory(Vector, 64),
        k_or_mem => Slot::RegOrMemory(Mask, 8),
        r8_reg => Slot::Reg(General, 1),
        r16_reg => Slot::Reg(General, 2),
        r32_reg | r32_rm | r32_vvvv | r32_opcode => Slot::Reg(General, 4),
        r64_reg | r64_rm | r64_vvvv | r64_opcode => Slot::Reg(General, 8),
        xmm_reg | xmm_rm | xmm_vvvv | xmm_is4 => Slot::Reg(Vector, 16),
        ymm_reg | ymm_rm | ymm_vvvv | ymm_is4 => Slot::Reg(Vector, 32),
        zmm_reg | zmm_rm | zmm_vvvv => Slot::Reg(Vector, 64),
        k_reg | k_rm | k_vvvv => Slot::Reg(Mask, 8),
        imm8 => Slot::Number(OpKind::Immediate8, 9),
        imm8sex32 => Slot::Number(OpKind::Immediate8to32, 8),
        imm8sex64 => Slot::Number(OpKind::Immediate8to64, 8),
        imm32 => Slot::Number(OpKind::Immediate32, 33),
        imm32sex64 => Slot::Number(OpKind::Immediate32to64, 32),
        imm64 => Slot::Number(OpKind::Immediate64, 64),
        _ => return Option::None,
    })
}

/// By mnemonic, the shortest first.
static FORMS: LazyLock<Vec<Vec<Form>>> = LazyLock::new(|| {
    use EncodingKind::{EVEX, Legacy, VEX};
    let mut all = Vec::from_iter(Mnemonic::values().map(|_| Vec::new()));
    for (code, about) in Code::values().map(|code| (code, code.op_code())) {
        let slots: Option<_> = about.op_kinds().iter().copied().map(slot).collect();
        let is_usable = about.mode64() && matches!(about.encoding(), Legacy | VEX | EVEX);
        all[code.mnemonic() as usize].extend(slots.filter(|_| is_usable).map(|slots| Form {
            code,
            slots,
            memory_bytes: about.memory_size().size() as u8,
            element_bytes: about.broadcast_memory_size().size() as u8,
            is_evex: about.encoding() == EVEX,
        }));
    }
    let bits = |slot: &Slot| if let Slot::Number(_, bits) = slot { *bits } else { 0 };
    for forms in &mut all {
        forms.sort_by_key(|form: &Form| (form.is_evex, form.slots.iter().map(bits).max()));
    }
    all
});

/// Makes the table, which takes some milliseconds.
pub fn prepare() {
    LazyLock::force(&FORMS);
}

/// The operands as they are written: the result first, in place of a tied one.
pub fn written(inst: &Inst) -> ArrayVec<Operand, 5> {
    let result = inst.result.map(|(reg, bytes)| Operand::Reg(reg, bytes));
    result.into_iter().chain(inst.operands[usize::from(inst.is_tied)..].iter().copied()).collect()
}

fn accepts(form: &Form, slot: Slot, operand: Operand, bank: &impl Fn(Reg) -> Bank) -> bool {
    match (slot, operand) {
        (Slot::Reg(own, bytes) | Slot::RegOrMemory(own, bytes), Operand::Reg(reg, given)) => {
            own == bank(reg)
                && match own {
                    Bank::General => bytes == given,
                    Bank::Vector => bytes == given.max(16),
                    Bank::Mask => true,
                }
        }
        (Slot::RegOrMemory(..) | Slot::Memory, Operand::Memory(_, bytes)) => {
            form.memory_bytes == bytes
        }
        (Slot::RegOrMemory(_, whole), Operand::Broadcast(_, element, bytes)) => {
            (form.element_bytes, whole) == (element, bytes)
        }
        (Slot::Number(_, bits), Operand::Number(number)) => matches!(number >> (bits - 1), 0 | -1),
        _ => false,
    }
}

fn candidates(inst: &Inst, has_evex: bool) -> impl Iterator<Item = &'static Form> + use<> {
    // A processor with AVX-512 VNNI need not have the shorter encoding of it.
    let is_dot = matches!(inst.mnemonic, Mnemonic::Vpdpbusd | Mnemonic::Vpdpwssd);
    let needs_evex = inst.mask.is_some() || is_dot && has_evex;
    let count = inst.operands.len() + usize::from(inst.result.is_some() && !inst.is_tied);
    FORMS[inst.mnemonic as usize].iter().filter(move |form| {
        form.slots.len() == count && if form.is_evex { has_evex } else { !needs_evex }
    })
}

/// For an instruction on the machine's registers.
pub fn find(inst: &Inst, operands: &[Operand], has_evex: bool) -> &'static Form {
    let is_high = |reg: Reg| reg.bank() == Bank::Vector && reg >= Bank::Vector.register(16);
    let needs_evex = operands.iter().filter_map(|own| own.reg()).any(is_high);
    let fits = |form: &&Form| {
        let mut pairs = form.slots.iter().zip(operands);
        (form.is_evex || !needs_evex) && pairs.all(|(&a, &b)| accepts(form, a, b, &Reg::bank))
    };
    candidates(inst, has_evex).find(fits).unwrap_or_else(|| panic!("{inst:?} has no encoding"))
}

/// What memory holds of an operand.
#[derive(Clone, Copy)]
pub enum Stored {
    /// So many of its lowest bytes.
    Bytes(usize),
    /// One element of this size, which all its lanes are.
    Element(usize),
}

/// Has the instruction read `reg` from memory, if it can do so and touch nothing else there.
pub fn fold(
    inst: &mut Inst,
    reg: Reg,
    (address, stored): (Address, Stored),
    bank: &impl Fn(Reg) -> Bank,
    has_evex: bool,
) -> bool {
    let mut count = 0;
    inst.reads(&mut |own| count += usize::from(own == reg));
    let found = inst.operands.iter().position(|own| own.reg() == Some(reg));
    let is_free = count == 1 && !inst.operands.iter().any(|own| own.is_memory());
    let Some(position) = found.filter(|_| is_free) else { return false };
    let partner = exchangeable(inst).filter(|&first| first == position).map(|first| first + 1);
    let partner = partner.filter(|&own| inst.operands[own].reg().is_some());
    // Of a fused multiply-add, any can come last.
    let last = if fused_order(inst.mnemonic).is_some() { Some(2) } else { partner };
    let place = last.unwrap_or(position);
    let mut trial = inst.clone();
    trial.operands.swap(position, place);
    let (Operand::Reg(_, view), false) = (trial.operands[place], inst.is_tied && place == 0) else {
        return false;
    };
    let (operands, written_at) =
        (written(&trial), place + usize::from(inst.result.is_some() && !inst.is_tied));
    let memory = candidates(inst, has_evex).find_map(|form| {
        let fits = |(n, (&slot, &operand)): (usize, (&Slot, &Operand))| match slot {
            Slot::Memory if n == written_at => true,
            Slot::Reg(..) if n == written_at => false,
            _ => accepts(form, slot, operand, bank),
        };
        form.slots.iter().zip(&operands).enumerate().all(fits).then_some(())?;
        match stored {
            Stored::Bytes(bytes) => (usize::from(form.memory_bytes) <= bytes)
                .then_some(Operand::Memory(address, form.memory_bytes)),
            Stored::Element(bytes) => (usize::from(form.element_bytes) == bytes)
                .then_some(Operand::Broadcast(address, bytes as u8, view.max(16))),
        }
    });
    let Some(memory) = memory else { return false };
    let place = if fused_order(inst.mnemonic).is_some() { position } else { place };
    inst.operands.swap(position, place);
    inst.operands[place] = memory;
    true
}

pub fn home(reg: Reg) -> Address {
    Address::new(Base::Home(reg), 0)
}

/// The first of two neighbouring operands that may change places.
pub fn exchangeable(inst: &Inst) -> Option<usize> {
    use Mnemonic::*;
    match inst.mnemonic {
        Add | And | Or | Xor | Vaddps | Vaddpd | Vaddss | Vaddsd | Vmulps | Vmulpd | Vmulss
        | Vmulsd | Vandps | Vorps | Vxorps | Vpaddb | Vpaddw | Vpaddd | Vpaddq | Vpmullw
        | Vpmulld | Vpmullq | Vpmuludq | Vpmulhuw | Vpmaddwd | Vpmaxsb | Vpmaxsw | Vpmaxsd
        | Vpmaxub | Vpmaxuw | Vpmaxud | Vpminsb | Vpminsw | Vpminsd | Vpminub | Vpminuw
        | Vpminud => Some(0),
        Imul if inst.is_tied => Some(0),
        Vpdpwssd => Some(1),
        _ => None,
    }
}

/// The first of the twelve mnemonics of each sign of the product and of the addend. iced lists
/// them by order of operands (132, 213, 231), and then by type (`pd`, `ps`, `sd`, `ss`).
const FUSED: [Mnemonic; 4] =
    [Mnemonic::Vfmadd132pd, Mnemonic::Vfmsub132pd, Mnemonic::Vfnmadd132pd, Mnemonic::Vfnmsub132pd];

fn after(mnemonic: Mnemonic, count: usize) -> Mnemonic {
    Mnemonic::try_from(mnemonic as usize + count).expect("it is among the twelve")
}

/// The one whose operands are the addend and the two factors.
pub fn fused(negated: [bool; 2], is_scalar: bool, is_single: bool) -> Mnemonic {
    let family = FUSED[2 * usize::from(negated[0]) + usize::from(negated[1])];
    after(family, 8 + 2 * usize::from(is_scalar) + usize::from(is_single))
}

/// For a result of [`fused`], the same operation in each order of operands.
pub fn fused_order(mnemonic: Mnemonic) -> Option<[Mnemonic; 3]> {
    FUSED.into_iter().find_map(|first| {
        let kind = (mnemonic as usize).checked_sub(first as usize + 8).filter(|&own| own < 4)?;
        Some([0, 4, 8].map(|order| after(first, order + kind)))
    })
}
