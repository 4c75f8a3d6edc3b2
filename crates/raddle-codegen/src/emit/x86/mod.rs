//! Spells Low as x86-64 machine code, for AVX2 or AVX-512. It gives the same bits as the C.

mod allocate;
mod builder;
mod code;
mod encode;
mod forms;
mod select;
mod tidy;

use std::fmt::Write;

use iced_x86::{Decoder, Formatter, IntelFormatter};
use raddle_module::MachineCode;
use raddle_target::{Isa, Target};

use crate::low::Function;
pub use forms::prepare;

pub fn kernel(function: &Function, target: &Target) -> MachineCode {
    let (mut code, has_evex) = (MachineCode::default(), target.isa == Isa::Avx512);
    for mut routine in select::select(function, target) {
        tidy::tidy(&mut routine, has_evex);
        encode::encode(&allocate::allocate(routine, has_evex), &mut code, has_evex);
    }
    code
}

/// Each instruction after its offset, in Intel's notation.
pub fn disassemble(code: &MachineCode) -> String {
    let (mut text, mut formatter) = (String::new(), IntelFormatter::new());
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_rip_relative_addresses(true);
    options.set_branch_leading_zeros(false);
    options.set_space_after_operand_separator(true);
    for (number, range) in code.routines.iter().enumerate() {
        let is_kernel = number + 1 == code.routines.len();
        text += &if is_kernel { "kernel:\n".to_owned() } else { format!("task {number}:\n") };
        for instruction in Decoder::with_ip(64, &code.bytes[range.clone()], range.start as u64, 0) {
            _ = write!(text, "{:6x}  ", instruction.ip());
            formatter.format(&instruction, &mut text);
            text.push('\n');
        }
    }
    text
}
