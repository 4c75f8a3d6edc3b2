//! The values and types of a running program.

use std::rc::Rc;

use super::dsd::{Affine, Dsd};
use super::library::Library;
use super::memory::{Buffer, Pointer};
use super::routes::Direction;
use crate::csl::error::{Result, refuse, refuse_if};
use crate::csl::syntax::{Function, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scalar {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    F32,
}

impl Scalar {
    const ALL: [Scalar; 7] =
        [Self::I8, Self::U8, Self::I16, Self::U16, Self::I32, Self::U32, Self::F32];

    pub fn name(self) -> &'static str {
        ["i8", "u8", "i16", "u16", "i32", "u32", "f32"][self as usize]
    }

    pub fn bytes(self) -> usize {
        [1, 1, 2, 2, 4, 4, 4][self as usize]
    }

    pub fn decode(self, word: u32) -> Value {
        let integer = match self {
            Self::F32 => return Value::Float(f32::from_bits(word)),
            Self::I8 => (word as i8).into(),
            Self::U8 => (word as u8).into(),
            Self::I16 => (word as i16).into(),
            Self::U16 => (word as u16).into(),
            Self::I32 => (word as i32).into(),
            Self::U32 => word.into(),
        };
        Value::Integer(integer, Some(self))
    }

    /// Refuses an integer that would change.
    pub fn encode(self, value: &Value) -> Result<u32> {
        if self == Self::F32 {
            return Ok(value.float()?.to_bits());
        }
        let integer = value.integer()?;
        let changes = self.decode(integer as u32).integer()? != integer;
        refuse_if!(changes, "{integer} does not fit in {}", self.name());
        Ok(integer as u32)
    }
}

#[derive(Clone, PartialEq)]
pub enum Type {
    Scalar(Scalar),
    Array(Vec<usize>, Rc<Type>),
    Pointer(Rc<Type>),
    /// A type that never lives in a buffer, named as by `Value::kind`.
    Other(&'static str),
}

impl Type {
    pub fn named(name: &str) -> Option<Type> {
        #[rustfmt::skip]
        const OTHERS: [&str; 17] = [
            "void", "bool", "type", "anytype", "comptime_int", "comptime_float", "comptime_string",
            "direction", "color", "input_queue", "output_queue", "local_task_id", "data_task_id",
            "mem1d_dsd", "mem4d_dsd", "fabin_dsd", "fabout_dsd",
        ];
        let scalar = Scalar::ALL.into_iter().find(|scalar| scalar.name() == name);
        let other =
            || OTHERS.into_iter().chain(["ut_id", "imported_module"]).find(|other| *other == name);
        scalar.map(Type::Scalar).or_else(|| other().map(Type::Other))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Type::Scalar(scalar) => scalar.name(),
            Type::Array(..) => "array",
            Type::Pointer(_) => "pointer",
            Type::Other(name) => name,
        }
    }

    fn describes(&self, buffer: &Buffer) -> bool {
        matches!(self, Type::Array(shape, item) if *shape == buffer.shape && **item == Type::Scalar(buffer.scalar))
    }

    /// The implicit conversion of declarations, arguments and assignments.
    pub fn coerce(&self, value: Value) -> Result<Value> {
        let fits = match (self, &value) {
            (Type::Scalar(scalar), _) => return Ok(scalar.decode(scalar.encode(&value)?)),
            (Type::Other("comptime_int"), _) => return Ok(Value::Integer(value.integer()?, None)),
            (Type::Other(name), _) => *name == "anytype" || *name == value.kind(),
            (Type::Array(..), Value::Array(buffer)) => self.describes(buffer),
            (Type::Pointer(target), Value::Pointer(Pointer { buffer, .. })) => {
                **target == Type::Scalar(buffer.scalar) || target.describes(buffer)
            }
            _ => false,
        };
        if fits { Ok(value) } else { value.mismatch(&format!("the declared {}", self.name())) }
    }
}

const MAX_FIELDS: usize = 4096;

#[derive(Clone, Default)]
pub struct Fields(pub Rc<Vec<(Option<Name>, Value)>>);

impl Fields {
    /// Those of a last argument, which may be left out.
    pub fn optional(rest: &[Value]) -> Result<Fields> {
        Ok(rest.first().map(Value::fields).transpose()?.cloned().unwrap_or_default())
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(key, _)| key.as_deref() == Some(name)).map(|(_, value)| value)
    }

    pub fn need(&self, name: &str) -> Result<&Value> {
        let Some(value) = self.get(name) else { refuse!("the field `.{name}` is missing") };
        Ok(value)
    }

    /// Ignoring a setting would be a silent wrong result.
    pub fn only(&self, modelled: &[&str]) -> Result<&Self> {
        let mut names = self.0.iter().map(|(name, _)| name.as_deref().unwrap_or_default());
        let Some(name) = names.find(|name| !modelled.contains(name)) else { return Ok(self) };
        refuse!("the field `.{name}` is not modelled here; these are: {}", modelled.join(", "))
    }

    pub fn checked(fields: Vec<(Option<Name>, Value)>) -> Result<Fields> {
        refuse_if!(fields.len() > MAX_FIELDS, "a struct may have at most {MAX_FIELDS} fields");
        let mut seen = rustc_hash::FxHashSet::default();
        let mut names = fields.iter().filter_map(|(name, _)| name.as_ref());
        if let Some(name) = names.find(|name| !seen.insert(*name)) {
            refuse!("the field `.{name}` is given twice");
        }
        Ok(Fields(Rc::new(fields)))
    }
}

#[derive(Clone)]
pub enum Value {
    Void,
    Bool(bool),
    /// A `comptime_int` has no scalar type.
    Integer(i64, Option<Scalar>),
    Float(f32),
    ComptimeFloat(f64),
    Text(Name),
    Type(Type),
    Struct(Fields),
    Array(Rc<Buffer>),
    Pointer(Pointer),
    /// A colour, queue, task id or microthread id, with the name of its type.
    Id(&'static str, usize),
    Direction(Direction),
    Dsd(Rc<Dsd>),
    Affine(Rc<Affine>),
    /// Start, stop and step.
    Range(Scalar, [i64; 3]),
    /// A function and the index of its module.
    Function(Rc<Function>, usize),
    Module(usize),
    Library(Library),
    LibraryFunction(Library, Name),
}

impl Value {
    pub fn kind(&self) -> &'static str {
        match self {
            Value::Void => "void",
            Value::Bool(_) => "bool",
            Value::Integer(_, scalar) => scalar.map_or("comptime_int", Scalar::name),
            Value::Float(_) => "f32",
            Value::ComptimeFloat(_) => "comptime_float",
            Value::Text(_) => "comptime_string",
            Value::Type(_) => "type",
            Value::Struct(_) => "struct",
            Value::Array(_) => "array",
            Value::Pointer(_) => "pointer",
            Value::Id(kind, _) => kind,
            Value::Direction(_) => "direction",
            Value::Dsd(dsd) => dsd.kind(),
            Value::Affine(_) => "induction variable",
            Value::Range(..) => "range",
            Value::Function(..) | Value::LibraryFunction(..) => "function",
            Value::Module(_) | Value::Library(_) => "imported_module",
        }
    }

    pub fn ty(&self) -> Type {
        match self {
            Value::Array(buffer) => {
                Type::Array(buffer.shape.clone(), Type::Scalar(buffer.scalar).into())
            }
            Value::Pointer(pointer) => Type::Pointer(Type::Scalar(pointer.buffer.scalar).into()),
            Value::Integer(_, Some(scalar)) => Type::Scalar(*scalar),
            Value::Float(_) => Type::Scalar(Scalar::F32),
            _ => Type::Other(self.kind()),
        }
    }

    pub fn mismatch<T>(&self, wanted: &str) -> Result<T> {
        refuse!("expected {wanted}, found {}", self.kind())
    }

    pub fn integer(&self) -> Result<i64> {
        if let Value::Integer(n, _) = self { Ok(*n) } else { self.mismatch("an integer") }
    }

    pub fn size(&self) -> Result<usize> {
        let integer = self.integer()?;
        let Ok(size) = usize::try_from(integer) else { refuse!("{integer} is negative") };
        Ok(size)
    }

    pub fn float(&self) -> Result<f32> {
        match self {
            Value::Float(float) => Ok(*float),
            Value::ComptimeFloat(float) => Ok(*float as f32),
            _ => self.mismatch("f32"),
        }
    }

    pub fn truth(&self) -> Result<bool> {
        if let Value::Bool(truth) = self { Ok(*truth) } else { self.mismatch("bool") }
    }

    pub fn text(&self) -> Result<&Name> {
        if let Value::Text(text) = self { Ok(text) } else { self.mismatch("a string") }
    }

    pub fn as_type(&self) -> Result<&Type> {
        if let Value::Type(ty) = self { Ok(ty) } else { self.mismatch("a type") }
    }

    pub fn fields(&self) -> Result<&Fields> {
        if let Value::Struct(fields) = self { Ok(fields) } else { self.mismatch("a struct") }
    }

    pub fn pointer(&self) -> Result<&Pointer> {
        if let Value::Pointer(pointer) = self { Ok(pointer) } else { self.mismatch("a pointer") }
    }

    /// A pointer, or one to the first item of an array.
    pub fn start(&self) -> Result<Pointer> {
        if let Value::Array(all) = self { Ok(Pointer::to(all)) } else { self.pointer().cloned() }
    }

    pub fn id(&self, wanted: &str) -> Result<usize> {
        match self {
            Value::Id(kind, id) if *kind == wanted => Ok(*id),
            _ => self.mismatch(wanted),
        }
    }
}
