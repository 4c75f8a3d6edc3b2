//! The operations that give numbers and columns.

use raddle_ir::{Expr, Index, Var};

use super::walk::{Held, Walker};
use crate::Result;
use crate::evaluate::constant;
use crate::operators::Operator;
use crate::syntax::{Op, Value};

/// The value that `value` has `by` further along z.
pub fn moved_along_z(value: &Expr, by: i64) -> Expr {
    value.map_indices(&|index| index.replace(Var::axis(2), &(Index::axis(2) + by)))
}

impl Walker<'_> {
    pub fn number(&self, op: &Op, value: Value) -> Result<Expr> {
        match self.get(value) {
            Held::Number(number) => Ok(number),
            _ => op.refuse("uses the reading of a timer", "remove the timing"),
        }
    }

    pub fn number_op(&mut self, op: &Op) -> Result<Held> {
        let dtype = self.values[op.results[0]].dtype();
        Ok(Held::Number(match (&*op.name, dtype) {
            ("arith.constant", _) => op.get("value").and_then(constant).expect("it is verified"),
            ("tensor.empty", Some(dtype)) => Expr::number(dtype, 0.0),
            ("linalg.fill" | "stencil.store_result", _)
                if let Some(&value) = op.operands.first() =>
            {
                self.number(op, value)?
            }
            ("stencil.access", _) => self.access(op)?,
            ("stencil.index", _) => {
                let axis = op.integer("dim")? as usize;
                Expr::index(Index::axis(axis) + op.integers("offset")?[axis])
            }
            ("tensor.extract_slice", _) => {
                moved_along_z(&self.number(op, op.operands[0])?, op.integers("static_offsets")?[0])
            }
            ("linalg.index", _) => Expr::index(Index::axis(2)),
            ("linalg.generic" | "linalg.map", _) => {
                let lanes = op.operands.iter().map(|&value| self.get(value)).collect();
                return Ok(self.region(&op.regions[0], lanes)?.remove(0));
            }
            (name, Some(dtype)) if let Some(operator) = Operator::named(name) => {
                let operands = op.operands.iter().map(|&value| self.number(op, value));
                operator.apply(op, &operands.collect::<Result<Vec<_>>>()?, dtype)?
            }
            _ => {
                return op.refuse(
                    "cannot be shared out between processors",
                    "read with `stencil.access`, and return a value at every point",
                );
            }
        }))
    }

    pub fn choose(&mut self, op: &Op) -> Result<Vec<Held>> {
        let test = self.number(op, op.operands[0])?;
        if let Some(truth) = test.as_constant() {
            return self.region(&op.regions[usize::from(truth.as_i64() == 0)], Vec::new());
        }
        let before = self.body.len();
        let [then, otherwise] = [0, 1].map(|side| self.region(&op.regions[side], Vec::new()));
        let select = |pair| match pair {
            (Held::Number(a), Held::Number(b)) => {
                Some(Held::Number(Expr::select(test.clone(), a, b)))
            }
            _ => None,
        };
        let results: Option<Vec<_>> = then?.into_iter().zip(otherwise?).map(select).collect();
        let refuse = || op.refuse("chooses whether to load or store", "choose inside the apply");
        results.filter(|_| self.body.len() == before).map_or_else(refuse, Ok)
    }
}
