//! Runs CSL programs, with the host's side of the memcpy library as the interface.

mod access;
mod arch;
mod arithmetic;
mod builtins;
mod core;
mod dsd;
mod element;
mod eval;
mod fabric;
mod layout;
mod library;
mod memory;
mod routes;
mod value;
mod vector;

use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use rustc_hash::FxHashMap;

use self::core::Launch;
use super::error::{Result, refuse, refuse_if};
use super::syntax::Name;
pub use arch::{Arch, MEMORY_BYTES};
use element::{Element, Shared};
use fabric::{Fabric, Node, WAVELET_BYTES};
pub use layout::MAX_ELEMENTS;
use memory::Pointer;
use value::{Fields, Type, Value};

#[derive(Clone, Debug)]
pub struct Options {
    pub arch: Arch,
    /// The layout file's params, as `cslc --params` gives them.
    pub params: Vec<(String, i64)>,
    /// Memory to set aside on each element for code, whose size only the real compiler knows.
    pub code_bytes: usize,
    /// How many syntax nodes and vector items loading, or one launch, may take over all elements.
    pub max_steps: u64,
}

impl Options {
    pub fn new(arch: Arch) -> Options {
        Options { arch, params: Vec::new(), code_bytes: 0, max_steps: 100_000_000 }
    }
}

/// The elements that a copy reaches.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub x: usize,
    pub y: usize,
    pub width: usize,
    pub height: usize,
}

/// Totals since the program was loaded.
#[derive(Clone, Debug)]
pub struct Report {
    pub bytes_from_host: u64,
    pub bytes_to_host: u64,
    /// Counts a wavelet once for each link between routers that it crossed.
    pub link_bytes: u64,
    /// Wavelets that were sent and that nothing has read yet.
    pub stranded_wavelets: usize,
    /// Row by row.
    pub elements: Vec<ElementReport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ElementReport {
    /// The peak of arrays and numeric variables, plus `Options::code_bytes`.
    pub memory_bytes: usize,
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

pub struct Simulator {
    shared: Rc<Shared>,
    fabric: Fabric,
    names: FxHashMap<Name, (Type, bool)>,
    bytes_from_host: u64,
    bytes_to_host: u64,
    has_failed: bool,
}

impl Simulator {
    /// Evaluates the layout file and every element's program. `read` gives the text of a file by its path.
    pub fn load(
        layout: &str,
        read: impl Fn(&str) -> std::io::Result<String> + 'static,
        options: Options,
    ) -> Result<Simulator> {
        let field =
            |(name, n): &(String, i64)| (Some(Name::from(&**name)), Value::Integer(*n, None));
        let params = Fields::checked(options.params.iter().map(field).collect())?;
        let (parsed, steps) = Default::default();
        let shared = Rc::new(Shared { options, read: Box::new(read), parsed, steps });
        let top = Element::new(&shared, None, Vec::new());
        compile(&top, layout, params)?;
        let mut plan = top.layout.take();
        let Some((width, height)) = plan.size else {
            refuse!("{layout} never calls @set_rectangle")
        };
        refuse_if!(
            plan.memcpy_size != plan.size,
            "{layout} must import <memcpy/get_params> with the rectangle's size, {width} x {height}"
        );
        let mut nodes = Vec::new();
        for (x, y) in (0..height).flat_map(|y| (0..width).map(move |x| (x, y))) {
            let tile = plan.tiles.remove(&(x, y)).unwrap_or_default();
            let Some((file, params, place)) = tile.code else {
                refuse!("{layout} gives element ({x}, {y}) no code")
            };
            let element = Element::new(&shared, Some((x, y)), tile.routes);
            compile(&element, &file, params)
                .and_then(|()| check_exports(&element, &plan.names))
                .map_err(|error| error.at(&place).on(element.position))?;
            nodes.push(Node::new(element));
        }
        let mut fabric = Fabric { width, height, nodes, link_bytes: 0 };
        fabric.settle()?;
        let (names, bytes_from_host, bytes_to_host) = (plan.names, 0, 0);
        Ok(Simulator { shared, fabric, names, bytes_from_host, bytes_to_host, has_failed: false })
    }

    /// The whole rectangle.
    pub fn region(&self) -> Region {
        Region { x: 0, y: 0, width: self.fabric.width, height: self.fabric.height }
    }

    /// `memcpy_h2d` of 32-bit words in row-major order: `data` is `[height][width][words]`.
    pub fn copy_in(&mut self, name: &str, region: Region, data: &[f32]) -> Result<()> {
        let count = self.count(region)?;
        let is_uneven = data.is_empty() || !data.len().is_multiple_of(count);
        refuse_if!(is_uneven, "{} words cannot be shared equally by {count} elements", data.len());
        let words = data.len() / count;
        let pointers = self.pointers(name, region, words)?;
        refuse_if!(
            !self.names[name].1,
            "`{name}` is exported as immutable, so the host cannot write to it"
        );
        for (pointer, values) in pointers.iter().zip(data.chunks(words)) {
            for (index, value) in (0..).zip(values) {
                pointer.word(index)?.set(value.to_bits());
            }
        }
        self.bytes_from_host += data.len() as u64 * WAVELET_BYTES;
        Ok(())
    }

    /// `memcpy_d2h` of `words` from each element, in the order of `copy_in`.
    pub fn copy_out(&mut self, name: &str, region: Region, words: usize) -> Result<Vec<f32>> {
        self.count(region)?;
        let mut data = Vec::new();
        for pointer in self.pointers(name, region, words)? {
            for index in 0..words as i64 {
                data.push(f32::from_bits(pointer.word(index)?.get()));
            }
        }
        self.bytes_to_host += data.len() as u64 * WAVELET_BYTES;
        Ok(data)
    }

    /// Calls a function on every element, with the bits of each argument, and runs until all have finished.
    pub fn launch(&mut self, name: &str, arguments: &[u32]) -> Result<()> {
        let functions = (0..self.fabric.nodes.len()).map(|index| self.exported(name, index));
        let functions = functions.collect::<Result<Vec<_>>>()?;
        for (node, function) in self.fabric.nodes.iter_mut().zip(functions) {
            node.element.core.borrow_mut().launch = Launch::Running;
            node.start(function, arguments.to_vec());
        }
        self.shared.steps.set(0);
        let outcome = self.fabric.settle().and_then(|()| self.fabric.check_finished());
        self.has_failed = outcome.is_err();
        outcome
    }

    pub fn report(&self) -> Report {
        let elements = self.fabric.nodes.iter().map(|Node { element, .. }| {
            let core = element.core.borrow();
            ElementReport {
                memory_bytes: element.peak_bytes.get(),
                sent_bytes: core.sent_bytes,
                received_bytes: core.received_bytes,
            }
        });
        Report {
            bytes_from_host: self.bytes_from_host,
            bytes_to_host: self.bytes_to_host,
            link_bytes: self.fabric.link_bytes,
            stranded_wavelets: self.fabric.nodes.iter().map(Node::stranded_wavelets).sum(),
            elements: elements.collect(),
        }
    }

    fn count(&self, Region { x, y, width, height }: Region) -> Result<usize> {
        let (columns, rows) = (self.fabric.width, self.fabric.height);
        refuse_if!(
            !(1..=columns.saturating_sub(x)).contains(&width)
                || !(1..=rows.saturating_sub(y)).contains(&height),
            "the region {width} x {height} at ({x}, {y}) is empty or outside the {columns} x {rows} rectangle"
        );
        Ok(width * height)
    }

    fn exported(&self, name: &str, index: usize) -> Result<Value> {
        refuse_if!(self.has_failed, "an earlier launch failed; load the program again");
        let element = &self.fabric.nodes[index].element;
        let (x, y) = element.coordinates()?;
        match element.exports.borrow().get(name) {
            Some((slot, _)) => slot.load(),
            None => refuse!("element ({x}, {y}) does not export `{name}`"),
        }
    }

    /// Where `name` points on each element, once all are known to hold `words` there.
    fn pointers(&self, name: &str, region: Region, words: usize) -> Result<Vec<Pointer>> {
        let mut pointers = Vec::new();
        for y in region.y..region.y + region.height {
            for x in region.x..region.x + region.width {
                let pointer = self.exported(name, y * self.fabric.width + x)?.pointer()?.clone();
                let (bytes, held) = (pointer.buffer.scalar.bytes(), pointer.buffer.scalar.name());
                refuse_if!(bytes != 4, "copies of {held}, as in `{name}`, are not modelled");
                let last = i64::try_from(words.saturating_sub(1)).unwrap_or(i64::MAX);
                pointer.word(0).and(pointer.word(last)).map_err(|error| error.on(Some((x, y))))?;
                pointers.push(pointer);
            }
        }
        Ok(pointers)
    }
}

fn compile(element: &Element, file: &str, params: Fields) -> Result<()> {
    let Poll::Ready(outcome) = fabric::poll(pin!(element.import(file, params, 0))) else {
        unreachable!("only vector operations wait, and they are refused at compile time");
    };
    element.is_loading.set(false);
    outcome.map(drop)
}

fn check_exports(element: &Element, names: &FxHashMap<Name, (Type, bool)>) -> Result<()> {
    refuse_if!(
        !element.has_memcpy.get(),
        "a program that does not import <memcpy/memcpy> is not modelled"
    );
    for (name, (slot, place)) in element.exports.borrow().iter() {
        let Some((ty, _)) = names.get(name) else {
            refuse!("the layout has no @export_name for `{name}`")
        };
        ty.coerce(slot.load()?).map_err(|error| error.at(place))?;
    }
    Ok(())
}
