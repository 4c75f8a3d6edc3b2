//! Which arrays a rank sets memory aside for.

use raddle_ir::TensorId;
use raddle_stencil::sweeps::{Array, Role, Statement, Sweeps, last_reads};
use rustc_hash::FxHashMap;

/// A temp takes over the memory of one like it that is read no more.
pub struct Storage<'a> {
    sweeps: &'a Sweeps,
    /// The first array to have each piece of memory.
    pub owners: Vec<&'a Array>,
    /// Each array's position among the owners.
    pub slots: FxHashMap<TensorId, usize>,
    free: Vec<usize>,
}

impl<'a> Storage<'a> {
    pub fn plan(sweeps: &'a Sweeps) -> Storage<'a> {
        let owners = Vec::from_iter(sweeps.arrays.iter().filter(|it| it.role != Role::Temp));
        let slots = owners.iter().enumerate().map(|(slot, array)| (array.id, slot)).collect();
        let mut storage = Storage { sweeps, owners, slots, free: Vec::new() };
        storage.block(&sweeps.body);
        storage
    }

    fn block(&mut self, body: &[Statement]) {
        let (last_read, mut live) = (last_reads(body), Vec::new());
        for (position, statement) in body.iter().enumerate() {
            match statement {
                Statement::Loop { body, .. } => self.block(body),
                _ => live.extend(statement.writes().into_iter().filter(|&id| self.place(id))),
            }
            let dead = live.extract_if(.., |id| last_read.get(id) <= Some(&position));
            self.free.extend(dead.map(|id| self.slots[&id]));
        }
    }

    /// Says whether it had no memory yet.
    fn place(&mut self, id: TensorId) -> bool {
        if self.slots.contains_key(&id) {
            return false;
        }
        let (array, kind) = (&self.sweeps[id], |it: &Array| (it.dtype, it.has_axis, it.extent(2)));
        let slot = match self.free.iter().position(|&slot| kind(self.owners[slot]) == kind(array)) {
            Some(position) => self.free.remove(position),
            None => {
                self.owners.push(array);
                self.owners.len() - 1
            }
        };
        self.slots.insert(id, slot);
        true
    }
}
