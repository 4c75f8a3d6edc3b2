//! Drops what nothing uses, and has instructions read from memory what only they need.

use iced_x86::Mnemonic;
use rustc_hash::FxHashMap;

use super::code::{Address, Inst, Node, Operand, Reg, Register, Routine};
use super::forms::{self, Stored};

pub fn tidy(routine: &mut Routine, has_evex: bool) {
    let mut uses = vec![0; routine.registers.len()];
    let mut is_needed = vec![false; uses.len()];
    // A loop's earlier instructions may feed what only its next iteration needs.
    while mark(&routine.body, &mut is_needed) {}
    sweep(&mut routine.body, &is_needed, &mut uses);
    fold_loads(&mut routine.body, &uses, &routine.registers, has_evex);
}

/// Whether a carried value was newly found to be needed.
fn mark(body: &[Node], is_needed: &mut [bool]) -> bool {
    let mut has_grown = false;
    for node in body.iter().rev() {
        match node {
            Node::Inst(inst) if inst.result.is_none_or(|own| is_needed[own.0.index()]) => {
                inst.reads(&mut |reg| is_needed[reg.index()] = true)
            }
            Node::Inst(_) => {}
            Node::Call { target, arguments, .. } => {
                arguments.iter().chain([target]).for_each(|reg| is_needed[reg.index()] = true)
            }
            Node::Branch(branch) => {
                for (result, sources) in &branch.merged {
                    let is_used = is_needed[result.index()];
                    sources.iter().for_each(|reg| is_needed[reg.index()] |= is_used);
                }
                branch.sides.iter().for_each(|side| has_grown |= mark(side, is_needed));
                for test in &branch.tests {
                    test.inst.reads(&mut |reg| is_needed[reg.index()] = true);
                }
            }
            Node::Loop(each) => {
                each.again.inst.reads(&mut |reg| is_needed[reg.index()] = true);
                for own in &each.carried {
                    if is_needed[own.current.index()] || is_needed[own.last.index()] {
                        [own.current, own.next]
                            .iter()
                            .for_each(|reg| is_needed[reg.index()] = true);
                    }
                }
                has_grown |= mark(&each.body, is_needed);
                for own in &each.carried {
                    if is_needed[own.current.index()] {
                        has_grown |= !is_needed[own.next.index()];
                        is_needed[own.first.index()] = true;
                    }
                }
            }
        }
    }
    has_grown
}

fn sweep(body: &mut Vec<Node>, is_needed: &[bool], uses: &mut [u32]) {
    body.retain_mut(|node| {
        match node {
            Node::Inst(inst) if inst.result.is_some_and(|own| !is_needed[own.0.index()]) => {
                return false;
            }
            Node::Branch(branch) => {
                branch.merged.retain(|own| is_needed[own.0.index()]);
                branch.sides.iter_mut().for_each(|side| sweep(side, is_needed, uses));
            }
            Node::Loop(each) => {
                each.carried.retain(|own| is_needed[own.current.index()]);
                sweep(&mut each.body, is_needed, uses);
            }
            _ => {}
        }
        let mut count = |reg: Reg| uses[reg.index()] += 1;
        match node {
            Node::Inst(inst) => inst.reads(&mut count),
            Node::Call { target, arguments, .. } => {
                arguments.iter().chain([&*target]).copied().for_each(count)
            }
            Node::Branch(branch) => {
                branch.tests.iter().for_each(|test| test.inst.reads(&mut count));
                branch.merged.iter().flat_map(|own| own.1).for_each(count);
            }
            Node::Loop(each) => {
                each.again.inst.reads(&mut count);
                each.carried.iter().flat_map(|own| [own.first, own.next]).for_each(count);
            }
        }
        true
    });
}

/// What an instruction reads, if that is all that it does.
fn as_load(inst: &Inst) -> Option<(Address, Stored)> {
    use Mnemonic::*;
    let (&[Operand::Memory(address, bytes)], None) = (&inst.operands[..], inst.mask) else {
        return None;
    };
    match inst.mnemonic {
        Mov | Movzx | Movsx | Vmovd | Vmovq | Vmovss | Vmovsd | Vmovups => {
            Some((address, Stored::Bytes(bytes.into())))
        }
        Vbroadcastss | Vbroadcastsd => Some((address, Stored::Element(bytes.into()))),
        _ => None,
    }
}

fn fold_loads(body: &mut Vec<Node>, uses: &[u32], registers: &[Register], has_evex: bool) {
    let (mut waiting, mut is_folded) = (FxHashMap::default(), vec![false; body.len()]);
    for (position, node) in body.iter_mut().enumerate() {
        match node {
            Node::Inst(inst @ Inst { result: Some(_), .. }) => {
                for reg in inst.operands.clone().into_iter().rev().filter_map(Operand::reg) {
                    if let Some(&(place, memory)) = waiting.get(&reg) {
                        let bank = |own: Reg| registers[own.index()].bank;
                        is_folded[place] = forms::fold(inst, reg, memory, &bank, has_evex);
                    }
                }
                let only = inst.result.filter(|own| uses[own.0.index()] == 1);
                waiting
                    .extend(only.zip(as_load(inst)).map(|(own, load)| (own.0, (position, load))));
                continue;
            }
            // Such a branch stores to no tensor.
            Node::Branch(branch) if branch.is_rare => continue,
            Node::Loop(each) => fold_loads(&mut each.body, uses, registers, has_evex),
            Node::Branch(branch) => {
                branch.sides.iter_mut().for_each(|side| fold_loads(side, uses, registers, has_evex))
            }
            _ => {}
        }
        waiting.clear();
    }
    let mut is_folded = is_folded.into_iter();
    body.retain(|_| is_folded.next() == Some(false));
}
