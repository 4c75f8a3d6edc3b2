//! Turns a thread's statements into Low.

use raddle_ir::{Interval, Ranges};

use super::thread::Stmt;
use crate::low::gpu::{Cell, Device, Threads};
use crate::low::{Function, Inst, Place, Range};
use crate::lower::expand::{Piece, Writer};
use crate::mid::{Frame, Store};

pub fn expand(statements: &[Stmt], frame: Frame, threads: Threads) -> Function {
    let mut writer = Writer::new(&frame, None);
    write(&mut writer, statements, &threads.ranges);
    let (body, types) = writer.finish();
    Function { threads: Some(threads), ..frame.into_function(body, types) }
}

fn write(writer: &mut Writer, statements: &[Stmt], ranges: &Ranges) {
    let nested = |writer: &mut Writer, body: &[Stmt], ranges: &Ranges| {
        let outer = writer.open();
        write(writer, body, ranges);
        writer.close(outer)
    };
    let store = |to: &Cell, value| Store::scalar(to.memory, to.address.clone(), value);
    for statement in statements {
        match statement {
            &Stmt::For { var, extent, ref end, is_unrolled, ref body } => {
                let mut inner = ranges.clone();
                inner.set(var, Interval::below(extent));
                let body = nested(writer, body, &inner);
                let upper = end.iter().cloned().collect();
                writer.push(Inst::For(
                    Range { is_unrolled, upper, ..Range::whole(var, extent) },
                    body,
                ));
            }
            Stmt::If(conditions, body) => {
                let body = nested(writer, body, ranges);
                writer.push(Inst::If(conditions.clone(), body, Vec::new()));
            }
            Stmt::Store { to, value, .. } => {
                writer.store(&store(to, value.clone()), &[Piece::SCALAR], ranges)
            }
            Stmt::Shuffle { cell, dtype, reducer, lanes } => {
                writer.fold_threads(&store(cell, cell.load(*dtype)), *reducer, *lanes, ranges)
            }
            Stmt::Move { to, from, bytes, .. } => {
                let (to, from, bytes) = (to.clone(), from.clone(), *bytes);
                writer.push(Inst::Device(Device::Move { to, from, bytes }))
            }
            Stmt::Reuse(memory) if writer.frame.memories[memory.0].place == Place::Local => {
                writer.push(Inst::Device(Device::Forget(*memory)))
            }
            Stmt::Reuse(_) => {}
            Stmt::Fetch(_) => unreachable!("the loading warp has taken it"),
            Stmt::Device(own) => writer.push(Inst::Device(own.clone())),
        }
    }
}
