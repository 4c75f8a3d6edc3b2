//! A node's attributes. Each must be asked for, so that none is ignored.

use raddle_ir::Constant;
use raddle_ops::window::MAX_SETTING;
use raddle_ops::{Error, Result, Value, ensure};

use super::node::Node;
use super::proto::{Attribute, AttributeKind};

impl<'p> Node<'_, 'p> {
    fn consult(&self, name: &str) -> Option<&'p Attribute> {
        let position = self.proto.attribute.iter().position(|each| each.name == name)?;
        self.consulted[position].set(true);
        Some(&self.proto.attribute[position])
    }

    pub fn attribute(&self, name: &str, kind: AttributeKind) -> Result<Option<&'p Attribute>> {
        let found = self.consult(name);
        let fits = found.is_none_or(|attribute| attribute.kind == kind as i32);
        ensure!(fits, "attribute `{name}` must be of type {kind:?}");
        Ok(found)
    }

    /// Accepts attributes that make no difference to the types and outputs that are supported.
    pub fn ignore(&self, names: &[&str]) {
        for name in names {
            self.consult(name);
        }
    }

    /// An attribute that the conversion did not ask for would have changed its meaning.
    pub fn check_all_consulted(&self) -> Result<()> {
        let ignored = self.proto.attribute.iter().zip(&self.consulted).find(|each| !each.1.get());
        ignored
            .map_or(Ok(()), |each| Err(Error::UnsupportedAttribute { name: each.0.name.clone() }))
    }

    pub fn int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, AttributeKind::Int)?.map(|attribute| attribute.int))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, AttributeKind::Ints)?.map(|attribute| attribute.ints.clone()))
    }

    pub fn float(&self, name: &str) -> Result<Option<f64>> {
        Ok(self.attribute(name, AttributeKind::Float)?.map(|attribute| attribute.float.into()))
    }

    pub fn float_or(&self, name: &str, default: f64) -> Result<f64> {
        Ok(self.float(name)?.unwrap_or(default))
    }

    pub fn floats(&self, name: &str) -> Result<Option<Vec<f64>>> {
        let attribute = self.attribute(name, AttributeKind::Floats)?;
        Ok(attribute.map(|list| list.floats.iter().map(|&value| value.into()).collect()))
    }

    /// An attribute that is a size or a count.
    pub fn count(&self, name: &str) -> Result<Option<i64>> {
        let value = self.int(name)?;
        let fits = value.is_none_or(|n| (1..=MAX_SETTING).contains(&n));
        ensure!(fits, "`{name}` must be from 1 to {MAX_SETTING}");
        Ok(value)
    }

    /// The attribute `axis`, among those of `x`.
    pub fn axis(&self, x: &Value, default: i64) -> Result<usize> {
        x.axis(self.int("axis")?.unwrap_or(default))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let attribute = self.attribute(name, AttributeKind::String)?;
        Ok(attribute.map(|attribute| String::from_utf8_lossy(&attribute.text).into()))
    }

    /// What a string attribute means. It is one of `words`, the first by default.
    pub fn choice<T: Copy, const N: usize>(
        &self,
        name: &str,
        words: [&'static str; N],
        meanings: [T; N],
    ) -> Result<T> {
        let value = self.text(name)?.unwrap_or(words[0].to_owned());
        let found = words.iter().position(|word| *word == value).map(|n| meanings[n]);
        let (attribute, allowed) = (name.into(), words.into());
        found.ok_or(Error::UnsupportedChoice { attribute, value, allowed })
    }

    pub fn tensor(&mut self, name: &str) -> Result<Option<Constant>> {
        let attribute = self.attribute(name, AttributeKind::Tensor)?;
        let tensor = attribute.and_then(|attribute| attribute.tensor.as_deref());
        tensor.map(|tensor| self.storage.read(tensor)).transpose()
    }
}
