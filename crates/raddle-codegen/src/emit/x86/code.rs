//! Machine instructions in nested loops and branches. Each register is assigned once, until
//! allocation replaces it by one of the machine's.

use std::rc::Rc;

use arrayvec::ArrayVec;
use iced_x86::{Code, Mnemonic};

/// The first numbers are the machine's own registers, bank by bank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reg(pub u32);

pub const RAX: Reg = Reg(0);
/// Never allocated: division and the upper half of a product need it.
pub const RDX: Reg = Reg(2);
pub const RSP: Reg = Reg(4);
/// `rdi`, `rsi`, `rdx`, `rcx` and `r8`, as System V passes them.
pub const ARGUMENTS: [Reg; 5] = [Reg(7), Reg(6), RDX, Reg(1), Reg(8)];
/// `rbx`, `rbp` and `r12` to `r15`, which a function leaves as it found them.
pub const PRESERVED: [Reg; 6] = [Reg(3), Reg(5), Reg(12), Reg(13), Reg(14), Reg(15)];
pub const MACHINE_REGISTERS: usize = 56;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bank {
    General,
    Vector,
    Mask,
}

impl Bank {
    pub const ALL: [Bank; 3] = [Bank::General, Bank::Vector, Bank::Mask];

    /// The machine's register with this number in the bank.
    pub fn register(self, number: u32) -> Reg {
        Reg([0, 16, 48][self as usize] + number)
    }
}

impl Reg {
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// Of one of the machine's own.
    pub fn bank(self) -> Bank {
        Bank::ALL[usize::from(self.0 >= 16) + usize::from(self.0 >= 48)]
    }

    /// Its lowest bytes.
    pub fn low(self, bytes: usize) -> Operand {
        Operand::Reg(self, bytes as u8)
    }
}

#[derive(Clone)]
pub struct Register {
    pub bank: Bank,
    pub bytes: usize,
    /// Such a one is never assigned. It is fetched wherever it is needed.
    pub constant: Option<Rc<[u8]>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Reg(Reg),
    /// The routine's own area on the stack.
    Frame,
    /// Where a value is kept outside the registers: on the stack, or among the constants.
    Home(Reg),
    Routine(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub base: Base,
    /// With its scale.
    pub index: Option<(Reg, u8)>,
    pub offset: i32,
}

impl Address {
    pub fn new(base: Base, offset: i32) -> Address {
        Address { base, index: None, offset }
    }

    pub fn plus(self, bytes: usize) -> Address {
        Address { offset: self.offset + bytes as i32, ..self }
    }

    pub fn holding(self, bytes: usize) -> Operand {
        Operand::Memory(self, bytes as u8)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// So many of its bytes.
    Reg(Reg, u8),
    Memory(Address, u8),
    /// One element of the first size, spread over a vector of the second.
    Broadcast(Address, u8, u8),
    Number(i64),
}

impl Operand {
    pub fn reg(self) -> Option<Reg> {
        if let Operand::Reg(reg, _) = self { Some(reg) } else { None }
    }

    pub fn is_memory(self) -> bool {
        matches!(self, Operand::Memory(..) | Operand::Broadcast(..))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inst {
    pub mnemonic: Mnemonic,
    pub result: Option<(Reg, u8)>,
    pub operands: ArrayVec<Operand, 4>,
    /// Whether the result takes the register of the first operand.
    pub is_tied: bool,
    /// It zeroes the other lanes of a load, and chooses those of a blend.
    pub mask: Option<Reg>,
    /// Sets the flags that it reads.
    pub test: Option<Box<Inst>>,
}

impl Inst {
    pub fn new(mnemonic: Mnemonic, operands: &[Operand]) -> Inst {
        let operands = operands.iter().copied().collect();
        Inst { mnemonic, result: None, operands, is_tied: false, mask: None, test: None }
    }

    pub fn tied(mnemonic: Mnemonic, operands: &[Operand]) -> Inst {
        Inst { is_tied: true, ..Inst::new(mnemonic, operands) }
    }

    pub fn reads(&self, visitor: &mut impl FnMut(Reg)) {
        for operand in &self.operands {
            match operand {
                Operand::Reg(reg, _) => visitor(*reg),
                Operand::Memory(address, _) | Operand::Broadcast(address, ..) => {
                    if let Base::Reg(base) = address.base {
                        visitor(base);
                    }
                    address.index.iter().for_each(|own| visitor(own.0));
                }
                Operand::Number(_) => {}
            }
        }
        self.mask.into_iter().for_each(&mut *visitor);
        self.test.iter().for_each(|test| test.reads(visitor));
    }

    /// Replaces each register that it reads.
    pub fn rename(&mut self, name: &impl Fn(Reg) -> Reg) {
        for operand in &mut self.operands {
            match operand {
                Operand::Reg(reg, _) => *reg = name(*reg),
                Operand::Memory(address, _) | Operand::Broadcast(address, ..) => {
                    if let Base::Reg(base) = &mut address.base {
                        *base = name(*base);
                    }
                    address.index = address.index.map(|(index, scale)| (name(index), scale));
                }
                Operand::Number(_) => {}
            }
        }
        self.mask = self.mask.map(name);
        self.test.iter_mut().for_each(|test| test.rename(name));
    }
}

/// What a comparison may find. Each is followed or preceded by its opposite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flag {
    Equal,
    NotEqual,
    Less,
    NotLess,
    Greater,
    NotGreater,
    Below,
    NotBelow,
    Above,
    NotAbove,
}

/// The jump, the move and the setting of a byte that depend on each flag.
const CONDITIONALS: [(Flag, Code, Mnemonic, Mnemonic); 10] = {
    use {Code::*, Flag::*, Mnemonic::*};
    [
        (Equal, Je_rel32_64, Cmove, Sete),
        (NotEqual, Jne_rel32_64, Cmovne, Setne),
        (Less, Jl_rel32_64, Cmovl, Setl),
        (NotLess, Jge_rel32_64, Cmovge, Setge),
        (Greater, Jg_rel32_64, Cmovg, Setg),
        (NotGreater, Jle_rel32_64, Cmovle, Setle),
        (Below, Jb_rel32_64, Cmovb, Setb),
        (NotBelow, Jae_rel32_64, Cmovae, Setae),
        (Above, Ja_rel32_64, Cmova, Seta),
        (NotAbove, Jbe_rel32_64, Cmovbe, Setbe),
    ]
};

impl Flag {
    pub fn opposite(self) -> Flag {
        CONDITIONALS[self as usize ^ 1].0
    }

    pub fn jump(self) -> Code {
        CONDITIONALS[self as usize].1
    }

    pub fn conditional_move(self) -> Mnemonic {
        CONDITIONALS[self as usize].2
    }

    pub fn set(self) -> Mnemonic {
        CONDITIONALS[self as usize].3
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Test {
    pub inst: Inst,
    pub holds: Flag,
}

impl Test {
    pub fn opposite(self) -> Test {
        Test { holds: self.holds.opposite(), ..self }
    }
}

pub enum Node {
    Inst(Inst),
    Loop(Box<Loop>),
    Branch(Box<Branch>),
    Call { target: Reg, arguments: Vec<Reg>, result: Option<Reg> },
}

/// It runs at least once. The first that it carries is its counter.
pub struct Loop {
    pub carried: Vec<Carried>,
    pub body: Vec<Node>,
    /// Asked once the carried values have become the next.
    pub again: Test,
}

#[derive(Clone, Copy)]
pub struct Carried {
    pub first: Reg,
    pub current: Reg,
    pub next: Reg,
    pub last: Reg,
}

/// The first side runs if all the tests hold.
pub struct Branch {
    pub tests: Vec<Test>,
    pub sides: [Vec<Node>; 2],
    /// Each result, and what either side gives it.
    pub merged: Vec<(Reg, [Reg; 2])>,
    /// Whether the first side hardly ever runs. It then has one test.
    pub is_rare: bool,
}

/// A kernel, or the body of one of its parallel loops.
pub struct Routine {
    pub parameters: Vec<Reg>,
    pub body: Vec<Node>,
    /// By [`Reg`].
    pub registers: Vec<Register>,
    pub frame_bytes: usize,
}
