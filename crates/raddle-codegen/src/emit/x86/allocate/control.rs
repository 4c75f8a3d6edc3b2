//! What is in registers at the head of a loop, and where the sides of a branch meet.

use super::super::code::{Bank, Branch, Loop, MACHINE_REGISTERS, Reg, Test};
use super::moves::{Move, Place};
use super::{Allocator, Holders, Line, Open};

/// For each bank, the registers left for what a loop must fetch from memory.
const FOR_FETCHING: [usize; 3] = [1, 1, 1];
/// Those that a loop's carried values leave to its others, if not all fit.
const FOR_OTHERS: usize = 3;

impl Allocator {
    fn label(&mut self) -> usize {
        self.labels += 1;
        self.labels - 1
    }

    /// The moves that bring the values of `holders` to their registers. `source` says what each is now.
    fn moves_to(&self, holders: &Holders, source: impl Fn(Reg) -> Reg) -> Vec<Move> {
        let held = (0..).map(Reg).zip(holders).filter_map(|(reg, value)| Some((reg, (*value)?)));
        held.map(|(to, like)| Move { to: Place::Machine(to), from: self.place(source(like)), like })
            .collect()
    }

    /// Gives each value a register of `holders`: the one beside it, if that is free, or else any.
    fn seat(&self, holders: &mut Holders, values: &[(Reg, Option<Reg>)]) {
        let mut waiting = Vec::new();
        for &(value, liked) in values {
            match liked.filter(|reg| holders[reg.index()].is_none()) {
                Some(reg) => holders[reg.index()] = Some(value),
                None => waiting.push(value),
            }
        }
        for value in waiting {
            let liked = self.hints[value.index()].into_iter().chain(self.usable(self.bank(value)));
            if let Some(reg) = liked.into_iter().find(|reg| holders[reg.index()].is_none()) {
                holders[reg.index()] = Some(value);
            }
        }
    }

    /// The loop's own values come first, so that a register tile never spills. Of the rest, what it
    /// uses most has the registers that remain, and then what is needed only after it.
    fn head(&self, each: &Loop) -> Holders {
        let facts = &self.survey.loops[&self.position];
        let mut head = [None; MACHINE_REGISTERS];
        for bank in Bank::ALL {
            let (count, pressure) = (self.usable(bank).count(), facts.pressure[bank as usize]);
            let is_own = |value: &Reg| self.bank(*value) == bank;
            let place = |value: Reg| self.places[value.index()];
            let mut kept = Vec::from_iter(facts.invariants.iter().copied().filter(is_own));
            let mut room = count.saturating_sub(pressure);
            if kept.len() <= room {
                let held = self.holders.into_iter().flatten().filter(is_own);
                let later =
                    held.filter_map(|value| Some((self.distance(value, facts.end + 1)?, value)));
                let mut later = Vec::from_iter(later.filter(|own| !kept.contains(&own.1)));
                later.sort_unstable();
                room = kept.len().max(room.saturating_sub(FOR_FETCHING[bank as usize]));
                kept.extend(later.into_iter().map(|own| own.1));
            } else {
                room = room.saturating_sub(FOR_FETCHING[bank as usize]);
            }
            let carried = each.carried.iter().filter(|own| is_own(&own.current));
            let carried = carried.take(if pressure <= count { count } else { count - FOR_OTHERS });
            let kept = kept.into_iter().take(room).map(|value| (value, place(value)));
            let all =
                Vec::from_iter(kept.chain(carried.map(|own| (own.current, place(own.first)))));
            self.seat(&mut head, &all);
        }
        head
    }

    pub(super) fn repeat(&mut self, each: Loop) {
        let (start, head) = (self.position, self.head(&each));
        let (Loop { carried, body, again }, end) = (each, self.survey.loops[&start].end);
        let seat =
            |value: Reg| head.iter().position(|own| *own == Some(value)).map(|n| Reg(n as u32));
        let hand_over = |this: &mut Self, source: fn(&super::super::code::Carried) -> Reg| {
            let given =
                |value| carried.iter().find(|own| own.current == value).map_or(value, source);
            let mut moves = this.moves_to(&head, given);
            for own in carried.iter().filter(|own| seat(own.current).is_none()) {
                let to = Place::Memory(own.current);
                let is_in_place =
                    this.homes[source(own).index()] == this.homes[own.current.index()];
                let from =
                    if is_in_place { Place::Memory(source(own)) } else { this.place(source(own)) };
                moves.push(Move { to, from, like: own.current });
            }
            this.make_all(moves);
            this.adopt(head);
        };
        hand_over(self, |own| own.first);
        let label = self.label();
        let is_innermost = !self.survey.loops.keys().any(|own| (start + 1..end).contains(own));
        self.lines.push(Line::Label(label, is_innermost));
        self.open.push(Open { start, end, exit: end + 1, head: Some(head) });
        for own in &carried {
            let (next, assigned) = (own.next.index(), self.survey.assigned[own.next.index()]);
            let is_spent =
                self.survey.uses[own.current.index()].last().is_none_or(|&n| n <= assigned);
            let is_alike = self.registers[next].bytes == self.registers[own.current.index()].bytes;
            match seat(own.current) {
                Some(reg) => {
                    self.lines.push(Line::Keep(own.current, reg));
                    self.hints[next] = Some(reg);
                }
                // One that lives in memory is then updated in place.
                None if assigned > start
                    && is_spent
                    && is_alike
                    && self.homes[next] == own.next =>
                {
                    self.homes[next] = own.current
                }
                None => {}
            }
        }
        self.drop_unwanted();
        self.nodes(body);
        hand_over(self, |own| own.next);
        self.jump(again, label);
        self.open.pop();
        self.position += 1;
        for own in &carried {
            self.release(own.current);
            match seat(own.current) {
                Some(reg) => self.assign(own.last, reg),
                None => self.homes[own.last.index()] = own.current,
            }
        }
        self.drop_unwanted();
    }

    /// Changes no register that holds a value, since the head of a loop may follow.
    fn jump(&mut self, Test { mut inst, holds }: Test, label: usize) {
        let mut values = Vec::new();
        inst.reads(&mut |value| values.push(value));
        for value in values.into_iter().filter(|own| self.places[own.index()].is_none()) {
            self.is_stored[value.index()] = true;
            let position = inst.operands.iter().position(|own| own.reg() == Some(value));
            inst.operands[position.expect("it is compared")] = super::forms::home(value).holding(8);
        }
        inst.rename(&|value| self.places[value.index()].expect("the counter has a register"));
        self.lines.extend([Line::Inst(inst), Line::Jump(Some(holds), label)]);
    }

    pub(super) fn branch(
        &mut self,
        Branch { mut tests, sides: [then, otherwise], merged, is_rare }: Branch,
    ) {
        let (start, [middle, end]) = (self.position, self.survey.branches[&self.position]);
        let (second, exit) = (self.label(), self.label());
        for test in &mut tests {
            self.fold(&mut test.inst);
            self.gather(&mut test.inst);
        }
        for Test { inst, holds } in tests {
            self.lines.extend([
                Line::Inst(inst),
                Line::Jump(Some(if is_rare { holds } else { holds.opposite() }), second),
            ]);
        }
        let first_line = self.lines.len();
        let entry = self.holders;
        for (result, sources) in &merged {
            let liked = self.hints[result.index()].or(self.places[sources[1].index()]);
            self.hints[sources[0].index()] = liked;
        }
        self.open.push(Open { start, end: middle, exit: end + 1, head: None });
        self.drop_unwanted();
        self.nodes(then);
        self.open.pop();

        // The first side says where everything is to be afterwards.
        let stays =
            |value: &Reg| entry.contains(&Some(*value)) && self.distance(*value, end + 1).is_some();
        let mut after = self.holders.map(|own| own.filter(stays));
        let seated = |&(result, [first, second]): &(Reg, [Reg; 2])| {
            let usual = (0..).map(Reg).zip(entry).find(|own| own.1 == Some(second));
            let is_constant = self.registers[first.index()].constant.is_some();
            let place = self.places[first.index()];
            (place.is_some() || is_constant).then(|| {
                let usual = usual.map(|own| own.0).filter(|_| is_rare || is_constant);
                (result, usual.or(place))
            })
        };
        let results = Vec::from_iter(merged.iter().filter_map(seated));
        self.seat(&mut after, &results);
        let seat =
            |value: Reg| after.iter().position(|own| *own == Some(value)).map(|n| Reg(n as u32));
        let meet = |this: &mut Self, side: usize| {
            let given =
                |value| merged.iter().find(|own| own.0 == value).map_or(value, |own| own.1[side]);
            let mut moves = this.moves_to(&after, given);
            moves.extend(merged.iter().filter(|own| seat(own.0).is_none()).map(
                |&(like, sources)| Move {
                    to: Place::Memory(like),
                    from: this.place(sources[side]),
                    like,
                },
            ));
            this.make_all(moves);
        };
        meet(self, 0);
        self.lines.push(Line::Jump(None, exit));
        if is_rare {
            self.rare_lines.push(Line::Label(second, false));
            self.rare_lines.extend(self.lines.drain(first_line..));
        } else {
            self.lines.push(Line::Label(second, false));
        }
        let count = self.lines.len();

        self.adopt(entry);
        merged.iter().for_each(|(result, sources)| self.hints[sources[1].index()] = seat(*result));
        self.open.push(Open { start: middle, end, exit: end + 1, head: None });
        self.drop_unwanted();
        self.nodes(otherwise);
        self.open.pop();
        meet(self, 1);
        if self.lines.len() == count && !is_rare {
            self.lines.remove(count - 2);
        }
        self.lines.push(Line::Label(exit, false));
        self.position += 1;
        self.adopt(after);
        for (result, _) in &merged {
            self.lines.extend(seat(*result).map(|reg| Line::Keep(*result, reg)));
        }
    }
}
