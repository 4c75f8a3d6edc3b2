//! Walks the syntax tree. It is `async` so that a task can wait, at any depth, for a full or empty queue.

use std::pin::Pin;
use std::rc::Rc;

use super::arithmetic::{binary, unary};
use super::dsd::{self, Affine, Dsd, Loop, MAX_LOOPS};
use super::element::{Element, Slot};
use super::memory::{Buffer, Pointer};
use super::routes::Direction;
use super::value::{Fields, Type, Value};
use crate::csl::error::{Error, refuse};
use crate::csl::syntax::{Class, Kind, Name, Node};

/// Bounds the host's stack: calls, imports and the nesting within them all count.
const MAX_DEPTH: usize = 256;

/// The ways out of a node other than its end.
pub enum Exit {
    Error(Box<Error>),
    Return(Value),
    Break,
    Continue,
}

pub type Flow<T> = Result<T, Exit>;
type Pending<'a, T> = Pin<Box<dyn Future<Output = Flow<T>> + 'a>>;

impl From<Error> for Exit {
    fn from(error: Error) -> Exit {
        Exit::Error(error.into())
    }
}

impl Exit {
    pub fn into_error(self) -> Error {
        match self {
            Exit::Error(error) => *error,
            _ => Error::new("`break`, `continue` or `return` has nothing to leave"),
        }
    }

    pub fn returned(self) -> Flow<Value> {
        if let Exit::Return(value) = self { Ok(value) } else { Err(self.into_error().into()) }
    }
}

pub struct Frame {
    module: usize,
    pub depth: usize,
    locals: Vec<(Name, Slot)>,
}

impl Frame {
    pub fn new(module: usize, depth: usize) -> Frame {
        Frame { module, depth, locals: Vec::new() }
    }
}

impl Element {
    pub fn eval<'a>(&'a self, node: &'a Node, frame: &'a mut Frame) -> Pending<'a, Value> {
        Box::pin(async move {
            frame.depth += 1;
            let flow = self.evaluate(node, frame).await;
            frame.depth -= 1;
            flow.map_err(|exit| {
                if let Exit::Error(error) = exit { error.at(&node.place).into() } else { exit }
            })
        })
    }

    async fn eval_all(&self, nodes: &[Node], frame: &mut Frame) -> Flow<Vec<Value>> {
        let mut values = Vec::with_capacity(nodes.len());
        for node in nodes {
            values.push(self.eval(node, frame).await?);
        }
        Ok(values)
    }

    pub async fn eval_type(&self, node: &Node, frame: &mut Frame) -> Flow<Type> {
        Ok(self.eval(node, frame).await?.as_type()?.clone())
    }

    async fn evaluate(&self, node: &Node, frame: &mut Frame) -> Flow<Value> {
        self.shared.spend(1)?;
        if frame.depth > MAX_DEPTH {
            refuse!("calls, imports and expressions nest more than {MAX_DEPTH} deep");
        }
        Ok(match &node.kind {
            Kind::Integer(integer) => match i64::try_from(*integer) {
                Ok(integer) => Value::Integer(integer, None),
                Err(_) => refuse!("integers of 64 bits are not modelled"),
            },
            Kind::Float(float) => Value::ComptimeFloat(*float),
            Kind::Text(text) => Value::Text(text.clone()),
            Kind::Name(_) | Kind::Index(..) | Kind::Field(..) | Kind::Dereference(_) => {
                self.slot(node, frame).await?.load()?
            }
            Kind::Unary("&", operand) => match self.slot(operand, frame).await? {
                Slot::Number(pointer) => Value::Pointer(pointer),
                other => match other.load()? {
                    Value::Array(buffer) => Value::Pointer(Pointer::to(&buffer)),
                    value => refuse!("the address of this {} is not modelled", value.kind()),
                },
            },
            Kind::Unary(operator, operand) => unary(operator, &self.eval(operand, frame).await?)?,
            Kind::Binary(operator @ ("and" | "or"), left, right) => {
                let left = self.eval(left, frame).await?.truth()?;
                Value::Bool(if left == (*operator == "or") {
                    left
                } else {
                    self.eval(right, frame).await?.truth()?
                })
            }
            Kind::Binary(operator, left, right) => {
                binary(operator, &self.eval(left, frame).await?, &self.eval(right, frame).await?)?
            }
            Kind::Comptime(inner) => self.eval(inner, frame).await?,
            Kind::Builtin(name, arguments) => {
                let values = self.eval_all(arguments, frame).await?;
                match (&**name, &arguments[..]) {
                    ("export_symbol", [symbol, ..]) => {
                        self.export(symbol, self.slot(symbol, frame).await?, &values[1..])?
                    }
                    _ => Box::pin(self.builtin(name, &values, &node.place, frame.depth)).await?,
                }
            }
            Kind::Call(callee, arguments) => {
                let callee = self.eval(callee, frame).await?;
                let arguments = self.eval_all(arguments, frame).await?;
                Box::pin(self.call(&callee, arguments, frame.depth)).await?
            }
            Kind::Literal { ty, fields } => {
                Box::pin(self.literal(ty.as_deref(), fields, frame)).await?
            }
            Kind::TensorAccess { names, extents, access } => {
                Box::pin(self.tensor_access(names, extents, access, frame)).await?
            }
            Kind::ArrayType(shape, item) => {
                let shape = self
                    .eval_all(shape, frame)
                    .await?
                    .iter()
                    .map(Value::size)
                    .collect::<Result<_, _>>()?;
                Value::Type(Type::Array(shape, self.eval_type(item, frame).await?.into()))
            }
            Kind::PointerType(target) => {
                Value::Type(Type::Pointer(self.eval_type(target, frame).await?.into()))
            }
            Kind::FunctionType(..) => Value::Type(Type::Other("function")),
            Kind::StructType(_) => refuse!("`struct` types are not modelled"),
            Kind::EnumType(..) => refuse!("`enum` types are not modelled"),
            _ => Box::pin(self.statement(node, frame)).await?,
        })
    }

    async fn statement(&self, node: &Node, frame: &mut Frame) -> Flow<Value> {
        match &node.kind {
            Kind::Declare { name, .. } => {
                let slot = self.declare(node, None, frame).await?;
                frame.locals.push((name.clone(), slot));
            }
            Kind::Assign { target, operator, value } => {
                let slot = self.slot(target, frame).await?;
                let value = self.eval(value, frame).await?;
                slot.store(if let Some(operator) = operator {
                    binary(operator, &slot.load()?, &value)?
                } else {
                    value
                })?;
            }
            Kind::Block(statements) => {
                let outer = frame.locals.len();
                let flow = self.eval_all(statements, frame).await;
                let freed: usize = frame.locals.drain(outer..).map(|(_, slot)| slot.bytes()).sum();
                self.bytes.update(|bytes| bytes.saturating_sub(freed));
                flow?;
            }
            Kind::If { condition, then, otherwise } => {
                let taken = if self.eval(condition, frame).await?.truth()? {
                    Some(then)
                } else {
                    otherwise.as_ref()
                };
                if let Some(branch) = taken {
                    return self.eval(branch, frame).await;
                }
            }
            Kind::Switch { on, arms } => {
                let on = self.eval(on, frame).await?;
                for (cases, body) in arms {
                    for case in cases {
                        if binary("==", &on, &self.eval(case, frame).await?)?.truth()? {
                            return self.eval(body, frame).await;
                        }
                    }
                }
                let Some((_, body)) = arms.iter().find(|(cases, _)| cases.is_empty()) else {
                    refuse!("no arm of this switch matches")
                };
                return self.eval(body, frame).await;
            }
            Kind::While { condition, step, body } => {
                while self.eval(condition, frame).await?.truth()?
                    && goes_on(self.eval(body, frame).await)?
                {
                    if let Some(step) = step {
                        self.eval(step, frame).await?;
                    }
                }
            }
            Kind::For { over, names, body } => {
                let over = self.eval(over, frame).await?;
                let outer = frame.locals.len();
                for index in 0.. {
                    let Some(item) = item(&over, index)? else { break };
                    let values = [item, Value::Integer(index, None)].map(Slot::Constant);
                    frame.locals.extend(names.iter().cloned().zip(values));
                    let flow = self.eval(body, frame).await;
                    frame.locals.truncate(outer);
                    if !goes_on(flow)? {
                        break;
                    }
                }
            }
            Kind::Return(None) => return Err(Exit::Return(Value::Void)),
            Kind::Return(Some(value)) => return Err(Exit::Return(self.eval(value, frame).await?)),
            Kind::Break => return Err(Exit::Break),
            Kind::Continue => return Err(Exit::Continue),
            _ => refuse!("functions and layout blocks belong at the top level of a file"),
        }
        Ok(Value::Void)
    }

    /// `given` is the value that a param has from outside.
    pub async fn declare(
        &self,
        node: &Node,
        given: Option<Value>,
        frame: &mut Frame,
    ) -> Flow<Slot> {
        let Kind::Declare { class, name, ty, value } = &node.kind else {
            refuse!("expected a declaration")
        };
        let ty = if let Some(ty) = ty {
            self.eval_type(ty, frame).await?
        } else {
            Type::Other("anytype")
        };
        let value = match (given, value, &ty) {
            (Some(given), ..) => given,
            (_, Some(value), _) => self.eval(value, frame).await?,
            _ if *class != Class::Var => refuse!("`{name}` has no value"),
            (.., Type::Scalar(scalar)) => scalar.decode(0),
            (.., Type::Array(..)) => super::builtins::array(&ty, None)?,
            (.., Type::Other("bool")) => Value::Bool(false),
            _ => refuse!("a {} variable without a first value is not modelled", ty.name()),
        };
        let slot = Slot::new(name, ty.coerce(value)?, *class == Class::Var)?;
        self.allocate(slot.bytes())?;
        Ok(slot)
    }

    pub async fn call(&self, callee: &Value, arguments: Vec<Value>, depth: usize) -> Flow<Value> {
        let (function, module) = match callee {
            Value::Function(function, module) => (function, *module),
            Value::LibraryFunction(library, name) => {
                return Ok(self.call_library(*library, name, &arguments)?);
            }
            _ => return Ok(callee.mismatch("a function")?),
        };
        let Some(body) = &function.body else {
            refuse!("the extern function `{}` is not modelled", function.name)
        };
        if arguments.len() != function.parameters.len() {
            refuse!(
                "`{}` takes {} arguments, not {}",
                function.name,
                function.parameters.len(),
                arguments.len()
            );
        }
        let mut frame = Frame::new(module, depth);
        for ((name, ty), argument) in function.parameters.iter().zip(arguments) {
            let argument = self.eval_type(ty, &mut frame).await?.coerce(argument)?;
            frame.locals.push((name.clone(), Slot::new(name, argument, false)?));
        }
        let result = self.eval(body, &mut frame).await.or_else(Exit::returned)?;
        Ok(self.eval_type(&function.result, &mut frame).await?.coerce(result)?)
    }

    fn slot<'a>(&'a self, node: &'a Node, frame: &'a mut Frame) -> Pending<'a, Slot> {
        Box::pin(async move {
            Ok(match &node.kind {
                Kind::Name(name) => match frame.locals.iter().rfind(|(local, _)| local == name) {
                    Some((_, slot)) => slot.clone(),
                    None => match self.global(frame.module, name, frame.depth).await? {
                        Some(slot) => slot,
                        None => Slot::Constant(predefined(name)?),
                    },
                },
                Kind::Field(owner, name) => match self.eval(owner, frame).await? {
                    Value::Library(library) => {
                        Slot::Constant(Value::LibraryFunction(library, name.clone()))
                    }
                    Value::Module(module) => match self.global(module, name, frame.depth).await? {
                        Some(slot) => slot,
                        None => refuse!("this module has no `{name}`"),
                    },
                    other => Slot::Constant(other.fields()?.need(name)?.clone()),
                },
                Kind::Dereference(pointer) => {
                    Slot::Number(self.eval(pointer, frame).await?.pointer()?.clone())
                }
                Kind::Index(array, indices) => {
                    let array = self.eval(array, frame).await?;
                    match (&array, &self.eval_all(indices, frame).await?[..]) {
                        (Value::Struct(_), [index]) => match item(&array, index.integer()?)? {
                            Some(value) => Slot::Constant(value),
                            None => refuse!("index {} is out of bounds", index.integer()?),
                        },
                        (_, indices) => {
                            let (base, Affine([offset, ..])) = address(&array, indices, true)?;
                            Slot::Number(base.moved(offset))
                        }
                    }
                }
                _ => Slot::Constant(self.eval(node, frame).await?),
            })
        })
    }

    async fn literal(
        &self,
        ty: Option<&Node>,
        fields: &[(Option<Name>, Node)],
        frame: &mut Frame,
    ) -> Flow<Value> {
        let mut values = Vec::new();
        for (name, value) in fields {
            values.push((name.clone(), self.eval(value, frame).await?));
        }
        let Some(ty) = ty else { return Ok(Value::Struct(Fields::checked(values)?)) };
        let Value::Array(buffer) = super::builtins::array(&self.eval_type(ty, frame).await?, None)?
        else {
            unreachable!()
        };
        if values.len() != buffer.words.len() {
            refuse!("this array has {} items, but {} are given", buffer.words.len(), values.len());
        }
        for (word, (_, value)) in buffer.words.iter().zip(&values) {
            word.set(buffer.scalar.encode(value)?);
        }
        Ok(Value::Array(buffer))
    }

    async fn tensor_access(
        &self,
        names: &[Name],
        extents: &[Node],
        access: &Node,
        frame: &mut Frame,
    ) -> Flow<Value> {
        let Kind::Index(array, indices) = &access.kind else {
            refuse!("a tensor access must index an array")
        };
        if names.len() != extents.len() || !(1..=MAX_LOOPS).contains(&names.len()) {
            refuse!(
                "a tensor access has 1 to {MAX_LOOPS} induction variables, and an extent for each"
            );
        }
        let extents = self.eval_all(extents, frame).await?;
        let array = self.eval(array, frame).await?;
        let outer = frame.locals.len();
        let variables =
            (1..).map(|position| Slot::Constant(Value::Affine(Affine::term(position, 1).into())));
        frame.locals.extend(names.iter().cloned().zip(variables));
        let indices = self.eval_all(indices, frame).await;
        frame.locals.truncate(outer);
        let (base, Affine([offset, strides @ ..])) = address(&array, &indices?, false)?;
        let mut loops = Vec::new();
        for (extent, stride) in extents.iter().zip(strides) {
            if i16::try_from(stride).is_err() {
                refuse!("a DSD cannot hold the stride {stride}");
            }
            loops.push(Loop { extent: dsd::extent(extent)?, stride });
        }
        Ok(Value::Dsd(Rc::new(Dsd::Memory { base: base.moved(offset), loops, is_4d: true })))
    }
}

/// Whether a loop goes on after its body ended this way.
fn goes_on(flow: Flow<Value>) -> Flow<bool> {
    match flow {
        Ok(_) | Err(Exit::Continue) => Ok(true),
        Err(Exit::Break) => Ok(false),
        Err(exit) => Err(exit),
    }
}

fn item(sequence: &Value, index: i64) -> Flow<Option<Value>> {
    Ok(match sequence {
        Value::Range(scalar, [start, stop, step]) => {
            let value = start + index * step;
            ((stop - value).signum() == step.signum())
                .then_some(Value::Integer(value, Some(*scalar)))
        }
        Value::Array(buffer) => {
            buffer.words.get(index as usize).map(|word| buffer.scalar.decode(word.get()))
        }
        Value::Struct(fields) => fields.0.get(index as usize).map(|(_, value)| value.clone()),
        _ => sequence.mismatch("a range or an array")?,
    })
}

/// Flattens the indices of an array or a pointer. A single item has each index checked against its dimension.
fn address(array: &Value, indices: &[Value], is_single: bool) -> Flow<(Pointer, Affine)> {
    let base = match array {
        Value::Array(buffer) => Pointer::to(buffer),
        _ => array.pointer()?.clone(),
    };
    if let (Value::Pointer(_), [index]) = (array, indices) {
        return Ok((base, Affine::of(index)?));
    }
    let Buffer { name, shape, .. } = &*base.buffer;
    if indices.len() != shape.len() {
        refuse!("`{name}` takes {} indices, not {}", shape.len(), indices.len());
    }
    let mut flat = Affine::default();
    for (index, size) in indices.iter().zip(shape) {
        if is_single && !(0..*size as i64).contains(&index.integer()?) {
            refuse!(
                "index {} is outside `{name}`, which has {size} in that dimension",
                index.integer()?
            );
        }
        flat =
            flat.combine("*", Affine::term(0, *size as i64))?.combine("+", Affine::of(index)?)?;
    }
    Ok((base, flat))
}

fn predefined(name: &str) -> Flow<Value> {
    match Type::named(name)
        .map(Value::Type)
        .or_else(|| Direction::named(name).map(Value::Direction))
    {
        Some(value) => Ok(value),
        None => match name {
            "true" | "false" => Ok(Value::Bool(name == "true")),
            "f16" | "cb16" | "bf16" | "i64" | "u64" | "control_task_id" => {
                refuse!("the type {name} is not modelled")
            }
            _ => refuse!("`{name}` is not declared, or not modelled"),
        },
    }
}
