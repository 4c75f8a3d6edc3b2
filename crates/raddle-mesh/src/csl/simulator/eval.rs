//! Walks the syntax tree. It is `async` so that a task can wait, at any depth, for a full or empty queue.

use std::pin::Pin;

use super::access::item;
use super::arithmetic::{binary, unary};
use super::element::{Element, Slot};
use super::memory::Pointer;
use super::value::{Fields, Type, Value};
use crate::csl::error::{Error, refuse, refuse_if};
use crate::csl::syntax::{Class, Function, Kind, Name, Node};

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
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = Flow<T>> + 'a>>;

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
    pub module: usize,
    pub depth: usize,
    pub locals: Vec<(Name, Slot)>,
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

    pub async fn eval_all(&self, nodes: &[Node], frame: &mut Frame) -> Flow<Vec<Value>> {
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
        refuse_if!(
            frame.depth > MAX_DEPTH,
            "calls, imports and expressions nest more than {MAX_DEPTH} deep"
        );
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
                let decides = left == (*operator == "or");
                Value::Bool(if decides { left } else { self.eval(right, frame).await?.truth()? })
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
                let sizes = self.eval_all(shape, frame).await?;
                let shape = sizes.iter().map(Value::size).collect::<Result<_, _>>()?;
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
                slot.store(match operator {
                    Some(operator) => binary(operator, &slot.load()?, &value)?,
                    None => value,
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
                let holds = self.eval(condition, frame).await?.truth()?;
                if let Some(branch) = holds.then_some(then).or(otherwise.as_ref()) {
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
        let ty = match ty {
            Some(ty) => self.eval_type(ty, frame).await?,
            None => Type::Other("anytype"),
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
        check_count(function, arguments.len())?;
        let mut frame = Frame::new(module, depth);
        for ((name, ty), argument) in function.parameters.iter().zip(arguments) {
            let argument = self.eval_type(ty, &mut frame).await?.coerce(argument)?;
            frame.locals.push((name.clone(), Slot::new(name, argument, false)?));
        }
        let result = self.eval(body, &mut frame).await.or_else(Exit::returned)?;
        Ok(self.eval_type(&function.result, &mut frame).await?.coerce(result)?)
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
        refuse_if!(
            values.len() != buffer.words.len(),
            "this array has {} items, but {} are given",
            buffer.words.len(),
            values.len()
        );
        for (word, (_, value)) in buffer.words.iter().zip(&values) {
            word.set(buffer.scalar.encode(value)?);
        }
        Ok(Value::Array(buffer))
    }
}

pub fn check_count(function: &Function, given: usize) -> Flow<()> {
    let (name, count) = (&function.name, function.parameters.len());
    refuse_if!(given != count, "`{name}` takes {count} arguments, not {given}");
    Ok(())
}

/// Whether a loop goes on after its body ended this way.
fn goes_on(flow: Flow<Value>) -> Flow<bool> {
    match flow {
        Ok(_) | Err(Exit::Continue) => Ok(true),
        Err(Exit::Break) => Ok(false),
        Err(exit) => Err(exit),
    }
}
