//! The arguments of one node. One that no one reads is refused, so that none is ignored.

use std::cell::Cell;

use raddle_ir::{DType, Expr, Extent, Scalar};
use raddle_ops::shape::{fixed, resolve_axis};
use raddle_ops::{Builder, Error, Result, Value, error};

use super::{Argument, Node, Scope};

/// They say where a result lies and what type it has, which the node's results say too.
const DESCRIPTIVE: [&str; 7] =
    ["dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit"];

/// The results of an operator that a family knows.
pub type Lowered = Result<Option<Vec<Value>>>;

pub struct Call<'a> {
    pub scope: &'a mut Scope,
    node: &'a Node,
    is_read: Vec<Cell<bool>>,
    /// Of the first result that is used.
    pub dtype: DType,
    pub shape: Vec<Extent>,
}

/// The type that arithmetic on `dtype` is done in.
pub fn working(dtype: DType) -> DType {
    match dtype {
        DType::Bool => DType::I32,
        DType::F16 | DType::BF16 => DType::F32,
        other => other,
    }
}

/// An argument's name, or its position.
pub trait Key: Copy {
    fn position(self, node: &Node) -> Option<usize>;
}

impl Key for usize {
    fn position(self, node: &Node) -> Option<usize> {
        (self < node.arguments.len()).then_some(self)
    }
}

impl Key for &str {
    fn position(self, node: &Node) -> Option<usize> {
        node.arguments.iter().position(|own| own.0 == self)
    }
}

impl<'a> Call<'a> {
    pub fn new(scope: &'a mut Scope, node: &'a Node) -> Result<Call<'a>> {
        let first = node.results.iter().flatten().next();
        let first = first.ok_or_else(|| error!(Unsupported, "it gives no tensor"))?;
        let (shape, is_read) =
            (scope.shape(&first.shape)?, vec![false.into(); node.arguments.len()]);
        Ok(Call { scope, node, is_read, dtype: first.dtype, shape })
    }

    pub fn operator(&self) -> &'a str {
        &self.node.operator
    }

    pub fn b(&mut self) -> &mut Builder {
        &mut self.scope.builder
    }

    pub fn wants(&self, result: usize) -> bool {
        self.node.results.get(result).is_some_and(Option::is_some)
    }

    pub fn check_all_read(&self) -> Result<()> {
        let is_ignored = |((name, own), is_read): &(&(String, _), &Cell<bool>)| {
            !is_read.get() && *own != Argument::None && !DESCRIPTIVE.contains(&&**name)
        };
        let ignored = self.node.arguments.iter().zip(&self.is_read).find(is_ignored);
        ignored.map_or(Ok(()), |(own, _)| Err(Error::UnsupportedAttribute { name: own.0.clone() }))
    }

    /// For those that cannot change the results, or that their shapes imply.
    pub fn skip(&self, names: &[&str]) {
        names.iter().for_each(|&name| _ = self.get(name));
    }

    /// `None` too if this overload has no such argument.
    pub fn get(&self, key: impl Key) -> &'a Argument {
        key.position(self.node).map_or(&Argument::None, |position| {
            self.is_read[position].set(true);
            &self.node.arguments[position].1
        })
    }

    pub fn has(&self, key: impl Key) -> bool {
        *self.get(key) != Argument::None
    }

    pub fn flag(&self, name: &str) -> bool {
        *self.get(name) == Argument::Int(1)
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        if let Argument::Text(text) = self.get(name) { Some(text) } else { None }
    }

    /// A single item is a list of one.
    pub fn list(&self, key: impl Key) -> &'a [Argument] {
        match self.get(key) {
            Argument::None => &[],
            Argument::List(items) => items,
            one => std::slice::from_ref(one),
        }
    }

    pub fn extent(&mut self, name: &str) -> Result<Extent> {
        self.scope.extent(self.get(name))
    }

    pub fn int(&mut self, name: &str) -> Result<i64> {
        fixed(&self.extent(name)?)
    }

    pub fn ints(&mut self, name: &str) -> Result<Vec<i64>> {
        self.scope.shape(self.list(name))?.iter().map(fixed).collect()
    }

    pub fn number(&mut self, name: &str) -> Result<Option<f64>> {
        match self.get(name) {
            Argument::None => Ok(None),
            Argument::Float(number) => Ok(Some(*number)),
            _ => Ok(Some(self.int(name)? as f64)),
        }
    }

    /// PyTorch lets a tensor of no axes have an axis 0 or -1.
    pub fn axis(&mut self, name: &str, x: &Value) -> Result<usize> {
        resolve_axis(self.int(name)?, x.rank().max(1))
    }

    /// Those that `x` really has.
    pub fn axes(&mut self, name: &str, x: &Value) -> Result<Vec<usize>> {
        self.ints(name)?.into_iter().filter(|_| x.rank() > 0).map(|own| x.axis(own)).collect()
    }

    pub fn tensor(&self, key: impl Key) -> Result<Value> {
        self.tensor_of(self.get(key))
    }

    pub fn tensor_of(&self, argument: &Argument) -> Result<Value> {
        match argument {
            Argument::Tensor(name) => self.scope.result(name, 0),
            other => Err(error!(Unsupported, "{other:?} is no tensor")),
        }
    }

    /// A tensor or a Python number, as a tensor of `dtype`.
    pub fn operand(&mut self, key: impl Key, dtype: DType) -> Result<Value> {
        match self.get(key) {
            Argument::Tensor(_) => {
                let x = self.tensor(key)?;
                self.b().cast("operand", &x, dtype)
            }
            _ => {
                let number = self.scalar(key, dtype)?;
                self.b().fill("number", &[], number)
            }
        }
    }

    pub fn optional(&mut self, name: &str, dtype: DType) -> Result<Option<Value>> {
        self.has(name).then(|| self.operand(name, dtype)).transpose()
    }

    /// A tensor in the type that its arithmetic is done in.
    pub fn wide(&mut self, key: impl Key) -> Result<Value> {
        let dtype = working(self.tensor(key)?.dtype);
        self.operand(key, dtype)
    }

    pub fn scalar(&mut self, key: impl Key, dtype: DType) -> Result<Expr> {
        let number = match self.get(key) {
            Argument::Float(number) => Scalar::Float(*number),
            Argument::Int(number) => Scalar::Int(*number),
            size => return Ok(self.scope.extent(size)?.index().to_expr().cast(dtype)),
        };
        Ok(match dtype {
            DType::Bool => Expr::number(dtype, f64::from(number.as_f64() != 0.0)),
            _ => Expr::constant(dtype, number.fitted(dtype)),
        })
    }
}
