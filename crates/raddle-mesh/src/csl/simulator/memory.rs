//! An element's variables. Each is a buffer of its own, so no access can stray into another.

use std::cell::Cell;
use std::rc::Rc;

use super::arch::MEMORY_BYTES;
use super::value::{Scalar, Value};
use crate::csl::error::{Result, refuse_if};
use crate::csl::syntax::Name;

#[derive(Clone)]
pub struct Buffer {
    pub name: Name,
    pub scalar: Scalar,
    /// Empty for a single number.
    pub shape: Vec<usize>,
    pub words: Vec<Cell<u32>>,
}

impl Buffer {
    pub fn filled(name: Name, scalar: Scalar, shape: &[usize], word: u32) -> Result<Rc<Buffer>> {
        let bytes = shape.iter().fold(scalar.bytes(), |bytes, size| bytes.saturating_mul(*size));
        refuse_if!(
            bytes > MEMORY_BYTES,
            "this array takes {bytes} bytes, and an element has {MEMORY_BYTES}; spread it over more elements"
        );
        let words = vec![Cell::new(word); bytes / scalar.bytes()];
        Ok(Rc::new(Buffer { name, scalar, shape: shape.to_vec(), words }))
    }

    pub fn copy(&self, name: &Name) -> Rc<Buffer> {
        Rc::new(Buffer { name: name.clone(), ..self.clone() })
    }

    pub fn bytes(&self) -> usize {
        self.words.len() * self.scalar.bytes()
    }
}

#[derive(Clone)]
pub struct Pointer {
    pub buffer: Rc<Buffer>,
    pub offset: i64,
}

impl Pointer {
    pub fn to(buffer: &Rc<Buffer>) -> Pointer {
        Pointer { buffer: buffer.clone(), offset: 0 }
    }

    pub fn moved(&self, by: i64) -> Pointer {
        Pointer { buffer: self.buffer.clone(), offset: self.offset.saturating_add(by) }
    }

    pub fn word(&self, index: i64) -> Result<&Cell<u32>> {
        let Buffer { name, words, .. } = &*self.buffer;
        let index = self.offset.saturating_add(index);
        let count = words.len();
        refuse_if!(
            !(0..count as i64).contains(&index),
            "index {index} is outside `{name}`, which holds {count} values"
        );
        Ok(&words[index as usize])
    }

    pub fn load(&self) -> Result<Value> {
        Ok(self.buffer.scalar.decode(self.word(0)?.get()))
    }

    pub fn store(&self, value: &Value) -> Result<()> {
        self.word(0)?.set(self.buffer.scalar.encode(value)?);
        Ok(())
    }
}
