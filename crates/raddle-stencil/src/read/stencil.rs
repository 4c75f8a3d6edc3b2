//! The custom syntax of the `stencil` dialect, with the spellings of 2024.

use raddle_ir::DType;

use super::{Reader, unknown};
use crate::Result;
use crate::syntax::Op;
use crate::types::{Attribute, Type};

impl Reader<'_> {
    /// Reads what follows the name, and gives the types of the results.
    pub(super) fn stencil_op(&mut self, op: &mut Op) -> Result<Vec<Type>> {
        let name = op.name.clone();
        match &name["stencil.".len()..] {
            "load" | "cast" | "external_load" | "buffer" => {
                op.operands = vec![self.value()?];
                let own = self.type_of_operand(op)?;
                let has_result = name != "stencil.buffer" || self.text.is("->");
                if has_result { self.type_after("->") } else { Ok(vec![own]) }
            }
            "store" | "external_store" => self.store(op).map(|()| Vec::new()),
            "apply" => self.apply(op),
            "access" => self.access(op),
            "dyn_access" => {
                op.operands = [vec![self.value()?], self.list("[", "]", Self::value)?].concat();
                for (before, key) in [("in", "lb"), (":", "ub")] {
                    self.text.expect(before)?;
                    op.set(key, Attribute::Index(self.text.index()?));
                }
                self.element_of_operand(op)
            }
            "index" => {
                op.set("dim", Attribute::Integer(self.text.integer()?, Type::Index));
                op.set("offset", Attribute::Index(self.text.index()?));
                Ok(vec![Type::Index])
            }
            "return" | "yield" => {
                op.operands = self.some_values()?;
                if self.text.eat_word("unroll") {
                    op.set("unroll", Attribute::Index(self.text.index()?));
                }
                self.types_of(&op.operands).map(|()| Vec::new())
            }
            "store_result" | "alloc" => {
                op.operands = self.some_values()?;
                self.type_after(":")
            }
            "combine" => self.combine(op),
            "reduce" => {
                op.operands = vec![self.value()?, self.value_after("init", Self::value)?];
                self.region(op, Vec::new())?;
                self.type_of(":", op.operands[0]).map(|_| Vec::new())
            }
            _ => unknown(op),
        }
    }

    fn type_of_operand(&mut self, op: &mut Op) -> Result<Type> {
        self.keyword_attributes(op)?;
        self.type_of(":", op.operands[0])
    }

    fn element_of_operand(&mut self, op: &mut Op) -> Result<Vec<Type>> {
        let help = "give it an argument of the apply";
        match self.type_of_operand(op)?.grid() {
            Some(grid) => Ok(vec![(*grid.element).clone()]),
            None => op.refuse("reads neither a temp nor a field", help),
        }
    }

    fn store(&mut self, op: &mut Op) -> Result<()> {
        op.operands = vec![self.value()?, self.value_after("to", Self::value)?];
        if op.name == "stencil.store" {
            self.text.expect("(")?;
            op.set("bounds", Attribute::Bounds(self.text.corners()?));
            self.text.expect(")")?;
        }
        self.type_of_operand(op)?;
        self.type_of("to", op.operands[1]).map(drop)
    }

    fn apply(&mut self, op: &mut Op) -> Result<Vec<Type>> {
        let declared = self.bindings(op, Self::typed_value)?;
        let mut results = Vec::new();
        if self.text.eat_word("outs") {
            op.operands.extend(self.list("(", ")", Self::typed_value)?);
        } else {
            results = self.text.expect("->").and_then(|()| self.text.result_types())?;
        }
        self.keyword_attributes(op)?;
        self.region(op, declared)?;
        if self.text.eat_word("to") {
            op.set("bounds", Attribute::Bounds(self.text.corners()?));
        }
        Ok(results)
    }

    fn access(&mut self, op: &mut Op) -> Result<Vec<Type>> {
        op.operands = vec![self.value()?];
        let offset =
            |reader: &mut Self| (!reader.text.eat("_")).then(|| reader.text.integer()).transpose();
        let offsets = self.list("[", "]", offset)?;
        let (axes, given): (Vec<_>, Vec<_>) =
            (0..).zip(&offsets).filter_map(|(axis, n)| Some((axis, (*n)?))).unzip();
        if given.len() < offsets.len() {
            op.set("offset_mapping", Attribute::Index(axes));
        }
        op.set("offset", Attribute::Index(given));
        self.element_of_operand(op)
    }

    fn combine(&mut self, op: &mut Op) -> Result<Vec<Type>> {
        op.set("dim", Attribute::Integer(self.text.integer()?, Type::Index));
        self.text.expect("at")?;
        op.set("index", Attribute::Integer(self.text.integer()?, Type::Index));
        let mut sizes = Vec::new();
        for side in ["lower", "upper", "lowerext", "upperext"] {
            let before = op.operands.len();
            if self.text.eat_word(side) {
                self.text.expect("=")?;
                let is_enclosed = self.text.eat("(");
                op.operands.extend(self.typed_values()?);
                is_enclosed.then(|| self.text.expect(")")).transpose()?;
            }
            sizes.push((op.operands.len() - before) as i64);
        }
        op.set("operandSegmentSizes", Attribute::Array(Type::Scalar(DType::I32), sizes));
        let mut results = self.type_after(":")?;
        while self.text.eat(",") {
            results.push(self.text.own_type()?);
        }
        Ok(results)
    }
}
