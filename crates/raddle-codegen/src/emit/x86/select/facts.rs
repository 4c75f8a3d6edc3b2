//! What is known of scalar integers and of conditions, by which tests and clamps are left out.

use raddle_ir::{Condition, DType, Index, Interval};

use super::Selector;
use crate::low::{Arithmetic, Op, Type, Value};

/// Sums of numbers within this cannot wrap.
const SMALL: Interval = Interval { min: -1 << 58, max: 1 << 58 };

impl Selector<'_, '_> {
    /// Those that might not hold.
    pub(super) fn unknown(&self, conditions: &[Condition]) -> Vec<Condition> {
        let is_known = |goal: &Condition| {
            let implies = |Condition(own): &Condition| {
                own.terms() == goal.0.terms() && own.offset() <= goal.0.offset()
            };
            self.known.iter().any(implies) || goal.decide(&self.ranges) == Some(true)
        };
        conditions.iter().filter(|own| !is_known(own)).cloned().collect()
    }

    fn values_of(&self, value: Value) -> Interval {
        Index::from(value.as_var()).bounds(&self.ranges)
    }

    /// Notes the values that an operation can give. If it is sure to give one of its operands, returns that.
    pub(super) fn learn(&mut self, value: Value, own: Type, op: &Op) -> Option<Value> {
        (own.is_scalar() && own.dtype.is_integer() && own.dtype != DType::U64).then_some(())?;
        let (all, mut same) = (if own.bytes() == 8 { SMALL } else { own.dtype.values() }, None);
        let values = match *op {
            Op::Constant(ref all) => Interval::new(all[0].as_i64(), all[0].as_i64()),
            Op::Convert(from) => self.values_of(from),
            Op::Index(ref index) => index.bounds(&self.ranges),
            Op::Select(test, a, _) if self.value(test).as_number() == Some(-1) => self.values_of(a),
            Op::Select(_, a, b) => self.values_of(a).hull(self.values_of(b)),
            Op::Arithmetic(op, a, b) => {
                let [x, y] = [a, b].map(|each| self.values_of(each));
                let [low, high] = if x.max <= y.min { [a, b] } else { [b, a] };
                let are_ordered = x.max <= y.min || y.max <= x.min;
                match op {
                    _ if !SMALL.contains(x.hull(y)) => Interval::ANY,
                    Arithmetic::Add => Interval::new(x.min + y.min, x.max + y.max),
                    Arithmetic::Sub => Interval::new(x.min - y.max, x.max - y.min),
                    Arithmetic::Greater | Arithmetic::Lesser if are_ordered => {
                        self.values_of(*same.insert(if op == Arithmetic::Greater {
                            high
                        } else {
                            low
                        }))
                    }
                    Arithmetic::Greater => Interval::new(x.min.max(y.min), x.max.max(y.max)),
                    Arithmetic::Lesser => Interval::new(x.min.min(y.min), x.max.min(y.max)),
                    _ => Interval::ANY,
                }
            }
            _ => Interval::ANY,
        };
        if all.contains(values) || own.bytes() < 8 {
            self.ranges.set(value.as_var(), if all.contains(values) { values } else { all });
        }
        same
    }
}
