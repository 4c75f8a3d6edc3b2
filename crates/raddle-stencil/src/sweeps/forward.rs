//! Removes the copies that loads and stores began as, wherever nobody could tell.

use raddle_ir::{Load, TensorId};

use super::body::moved_along_z;
use super::{Array, Role, Statement, Sweep, offset};

pub fn drop_copies(body: &mut Vec<Statement>, arrays: &[Array]) {
    for statement in body.iter_mut() {
        if let Statement::Loop { body, .. } = statement {
            drop_copies(body, arrays);
        }
    }
    let mut block = Block {
        reads: body.iter().map(Statement::reads).collect(),
        writes: body.iter().map(Statement::writes).collect(),
        body,
        arrays,
    };
    (0..block.body.len()).rev().for_each(|position| block.drop_unread(position));
    (0..block.body.len()).for_each(|position| _ = block.read_the_source(position));
    (0..block.body.len()).for_each(|position| _ = block.write_the_destination(position));
    body.retain(|statement| !statement.writes().is_empty());
}

struct Block<'a> {
    body: &'a mut [Statement],
    arrays: &'a [Array],
    /// Of each statement.
    reads: Vec<Vec<TensorId>>,
    writes: Vec<Vec<TensorId>>,
}

fn redirect(statement: &mut Statement, from: TensorId, to: TensorId) {
    match statement {
        Statement::Sweep(sweep) => {
            sweep.results.iter_mut().for_each(|result| result.1 = result.1.redirect(from, to));
        }
        Statement::Loop { body, .. } => body.iter_mut().for_each(|each| redirect(each, from, to)),
        Statement::Rotate(_) => {}
    }
}

impl Block<'_> {
    fn is_temp(&self, id: TensorId) -> bool {
        self.arrays[id.position()].role == Role::Temp
    }

    fn readers(&self, id: TensorId) -> Vec<usize> {
        (0..self.body.len()).filter(|&n| self.reads[n].contains(&id)).collect()
    }

    fn change(&mut self, position: usize, change: impl FnOnce(&mut Sweep)) {
        if let Statement::Sweep(sweep) = &mut self.body[position] {
            change(sweep);
        }
        self.reads[position] = self.body[position].reads();
        self.writes[position] = self.body[position].writes();
    }

    /// The sweep, what it writes and what it reads, if it only copies between arrays of one rank.
    fn as_copy(&self, position: usize) -> Option<(&Sweep, TensorId, &Load)> {
        let Statement::Sweep(sweep) = &self.body[position] else { return None };
        let [(to, value)] = &sweep.results[..] else { return None };
        let axes = |id: TensorId| self.arrays[id.position()].has_axis;
        Some((sweep, *to, value.as_load().filter(|load| axes(load.tensor) == axes(*to))?))
    }

    fn drop_unread(&mut self, position: usize) {
        let mut unread = self.writes[position].clone();
        unread.retain(|&id| self.is_temp(id) && self.readers(id).is_empty());
        self.change(position, |sweep| sweep.results.retain(|result| !unread.contains(&result.0)));
    }

    /// A load needs no snapshot if its field stays as it is until the last read.
    fn read_the_source(&mut self, position: usize) -> Option<()> {
        let (_, temp, load) = self.as_copy(position)?;
        let (field, readers) = (load.tensor, self.readers(temp));
        let is_changed = (position..=*readers.last()?).any(|n| self.writes[n].contains(&field));
        if !self.is_temp(temp) || offset(load) != [0; 3] || is_changed {
            return None;
        }
        for reader in readers {
            redirect(&mut self.body[reader], temp, field);
            self.change(reader, |_| {});
        }
        self.change(position, |sweep| sweep.results.clear());
        Some(())
    }

    /// A result that is only stored, and whole, can be computed into its field.
    fn write_the_destination(&mut self, position: usize) -> Option<()> {
        let (store, field, load) = self.as_copy(position)?;
        let (temp, region, [x, y, z]) = (load.tensor, store.region, offset(load));
        let maker = (0..position).rfind(|&n| self.writes[n].contains(&temp))?;
        let Statement::Sweep(sweep) = &self.body[maker] else { return None };
        let is_alone = sweep.results.len() == 1;
        let is_whole = sweep.region == [region[0], region[1], (region[2].0 + z, region[2].1 + z)];
        let reads_field = |it: &Load| it.tensor == field && !(is_alone && offset(it) == [0, 0, -z]);
        let is_seen = (maker + 1..position).any(|n| self.reads[n].contains(&field))
            || (maker..position).any(|n| self.writes[n].contains(&field))
            || sweep.loads().any(reads_field);
        let is_only_stored = self.is_temp(temp) && self.readers(temp) == [position];
        if !is_only_stored || !is_whole || is_seen || [x, y] != [0; 2] || (z != 0 && !is_alone) {
            return None;
        }
        self.change(maker, |sweep| {
            sweep.region = region;
            for result in sweep.results.iter_mut().filter(|result| result.0 == temp) {
                *result = (field, moved_along_z(&result.1, z));
            }
        });
        self.change(position, |sweep| sweep.results.clear());
        Some(())
    }
}
