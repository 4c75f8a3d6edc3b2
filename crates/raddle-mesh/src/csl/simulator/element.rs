//! One element's program: its modules, their globals, and the memory that these take.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Options;
use super::arch::MEMORY_BYTES;
use super::core::Core;
use super::eval::{Exit, Flow, Frame};
use super::layout::Layout;
use super::memory::{Buffer, Pointer};
use super::routes::Route;
use super::value::{Fields, Type, Value};
use crate::csl::error::{Error, Place, Result, refuse, refuse_if};
use crate::csl::syntax::{Class, Kind, Name, Node, parse};

pub type Reader = Box<dyn Fn(&str) -> std::io::Result<String>>;

/// What all elements share.
pub struct Shared {
    pub options: Options,
    pub read: Reader,
    pub parsed: RefCell<FxHashMap<String, Rc<[Node]>>>,
    pub steps: Cell<u64>,
}

impl Shared {
    fn file(&self, path: &str) -> Result<Rc<[Node]>> {
        if let Some(items) = self.parsed.borrow().get(path) {
            return Ok(items.clone());
        }
        let unreadable = |error| Error::new(format!("cannot read {path}: {error}"));
        let items: Rc<[Node]> = parse(path, &(self.read)(path).map_err(unreadable)?)?.into();
        self.parsed.borrow_mut().insert(path.into(), items.clone());
        Ok(items)
    }

    pub fn spend(&self, steps: usize) -> Result<()> {
        self.steps.set(self.steps.get().saturating_add(steps as u64));
        refuse_if!(
            self.steps.get() > self.options.max_steps,
            "still running after {} steps; look for an endless loop, or raise the limit",
            self.options.max_steps
        );
        Ok(())
    }
}

/// The path of a file that is named at `place`.
pub fn beside(place: &Place, file: &str) -> String {
    Path::new(&*place.file).with_file_name(file).to_string_lossy().into_owned()
}

/// What a name stands for, or an assignment writes to.
#[derive(Clone)]
pub enum Slot {
    Constant(Value),
    Number(Pointer),
    Variable(Rc<RefCell<Value>>),
}

impl Slot {
    /// Gives a value a home. Arrays are copied, since CSL passes them by value.
    pub fn new(name: &Name, value: Value, is_variable: bool) -> Result<Slot> {
        let value =
            if let Value::Array(buffer) = value { Value::Array(buffer.copy(name)) } else { value };
        Ok(match value.ty() {
            _ if !is_variable => Slot::Constant(value),
            Type::Scalar(scalar) => {
                let buffer = Buffer::filled(name.clone(), scalar, &[], scalar.encode(&value)?)?;
                Slot::Number(Pointer::to(&buffer))
            }
            _ => Slot::Variable(Rc::new(RefCell::new(value))),
        })
    }

    pub fn load(&self) -> Result<Value> {
        match self {
            Slot::Constant(value) => Ok(value.clone()),
            Slot::Number(pointer) => pointer.load(),
            Slot::Variable(value) => Ok(value.borrow().clone()),
        }
    }

    pub fn store(&self, value: Value) -> Result<()> {
        match self {
            Slot::Constant(_) => refuse!("this is a constant; declare it with `var`"),
            Slot::Number(pointer) => pointer.store(&value)?,
            Slot::Variable(variable) => {
                let mut variable = variable.borrow_mut();
                match (&*variable, variable.ty().coerce(value)?) {
                    (Value::Array(old), Value::Array(new)) => {
                        old.words.iter().zip(&new.words).for_each(|(old, new)| old.set(new.get()));
                    }
                    (_, value) => *variable = value,
                }
            }
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        match (self, self.load()) {
            (_, Ok(Value::Array(buffer))) => buffer.bytes(),
            (Slot::Number(pointer), _) => pointer.buffer.bytes(),
            _ => 0,
        }
    }
}

enum Global {
    /// Globals may be used above their declaration, so each is evaluated when first needed.
    Waiting(usize),
    Evaluating,
    Ready(Slot),
}

struct Module {
    items: Rc<[Node]>,
    params: Fields,
    globals: FxHashMap<Name, Global>,
}

pub struct Element {
    pub shared: Rc<Shared>,
    /// `None` for the interpreter of the layout file.
    pub position: Option<(usize, usize)>,
    pub layout: RefCell<Layout>,
    pub core: RefCell<Core>,
    pub exports: RefCell<FxHashMap<Name, (Slot, Place)>>,
    pub is_loading: Cell<bool>,
    pub has_memcpy: Cell<bool>,
    pub bytes: Cell<usize>,
    pub peak_bytes: Cell<usize>,
    modules: RefCell<Vec<Module>>,
}

impl Element {
    pub fn new(shared: &Rc<Shared>, at: Option<(usize, usize)>, routes: Vec<Route>) -> Element {
        Element {
            shared: shared.clone(),
            position: at,
            layout: RefCell::default(),
            core: RefCell::new(Core::new(shared.options.arch, routes)),
            exports: RefCell::default(),
            is_loading: Cell::new(true),
            has_memcpy: Cell::new(false),
            bytes: Cell::new(shared.options.code_bytes),
            peak_bytes: Cell::new(shared.options.code_bytes),
            modules: RefCell::default(),
        }
    }

    pub fn coordinates(&self) -> Result<(usize, usize)> {
        self.position
            .ok_or_else(|| Error::new("this belongs in an element's program, not in the layout"))
    }

    pub fn allocate(&self, bytes: usize) -> Result<()> {
        let total = self.bytes.get().saturating_add(bytes);
        refuse_if!(
            total > MEMORY_BYTES && self.position.is_some(),
            "this brings the memory in use to {total} bytes, and an element has {MEMORY_BYTES}"
        );
        self.bytes.set(total);
        self.peak_bytes.set(total.max(self.peak_bytes.get()));
        Ok(())
    }

    /// Evaluates a file's globals, then its `comptime` and `layout` blocks.
    pub async fn import(&self, path: &str, params: Fields, depth: usize) -> Flow<Value> {
        let items = self.shared.file(path)?;
        let module = self.modules.borrow().len();
        let mut globals = FxHashMap::default();
        for (index, item) in items.iter().enumerate() {
            let (name, global) = match &item.kind {
                Kind::Declare { name, .. } => (name, Global::Waiting(index)),
                Kind::Function(function) => (
                    &function.name,
                    Global::Ready(Slot::Constant(Value::Function(function.clone(), module))),
                ),
                _ => continue,
            };
            if globals.insert(name.clone(), global).is_some() {
                let error = Error::new(format!("`{name}` is declared twice"));
                return Err(error.at(&item.place).into());
            }
        }
        for (name, _) in params.0.iter() {
            let name = name.as_deref().unwrap_or_default();
            let is_param =
                |n: usize| matches!(items[n].kind, Kind::Declare { class: Class::Param, .. });
            let is_known = matches!(globals.get(name), Some(&Global::Waiting(n)) if is_param(n));
            refuse_if!(!is_known, "{path} has no param `{name}`");
        }
        self.modules.borrow_mut().push(Module { items: items.clone(), params, globals });
        for item in items.iter() {
            // A param may stay unset for as long as nothing reads it.
            if let Kind::Declare { class: Class::Const | Class::Var, name, .. } = &item.kind {
                self.global(module, name, depth).await?;
            }
        }
        for item in items.iter() {
            match &item.kind {
                Kind::Layout(_) if self.position.is_some() => {
                    refuse!("{path} is an element's program, but has a layout block")
                }
                Kind::Layout(body) | Kind::Comptime(body) => {
                    self.eval(body, &mut Frame::new(module, depth))
                        .await
                        .or_else(Exit::returned)?;
                }
                _ => {}
            }
        }
        Ok(Value::Module(module))
    }

    pub async fn global(&self, module: usize, name: &Name, depth: usize) -> Flow<Option<Slot>> {
        let (items, index, given) = {
            let Module { items, params, globals } = &mut self.modules.borrow_mut()[module];
            let Some(global) = globals.get_mut(name) else { return Ok(None) };
            let index = match global {
                Global::Ready(slot) => return Ok(Some(slot.clone())),
                Global::Evaluating => refuse!("`{name}` is defined in terms of itself"),
                Global::Waiting(index) => *index,
            };
            *global = Global::Evaluating;
            (items.clone(), index, params.get(name).cloned())
        };
        let item = &items[index];
        let slot = self.declare(item, given, &mut Frame::new(module, depth)).await;
        let slot = slot.map_err(|exit| exit.into_error().at(&item.place))?;
        self.modules.borrow_mut()[module].globals.insert(name.clone(), Global::Ready(slot.clone()));
        Ok(Some(slot))
    }
}
