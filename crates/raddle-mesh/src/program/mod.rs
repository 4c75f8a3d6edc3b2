//! The mesh program: each processing element holds one column along z of every array.
//!
//! All elements take the same steps, and pass columns on whether or not they compute.

mod instructions;
mod memory;
mod numbers;
mod transfers;

use crate::grid::Error;
use crate::grid::sweeps::{self, Array, Region, Role, Statement, Sweep, Sweeps};
use raddle_ir::{Graph, Load, TensorId};

use crate::csl::Arch;
pub use instructions::{Instruction, Kind};
pub use memory::Memory;
pub use transfers::{Hop, Window};

pub struct Mesh {
    pub(crate) arch: Arch,
    pub(crate) sweeps: Sweeps,
    /// The x and y of the element in the north-west corner.
    pub(crate) origin: [i64; 2],
    /// Along x and y.
    pub(crate) extents: [usize; 2],
    /// Whether x runs south and y east.
    pub(crate) is_transposed: bool,
    pub(crate) steps: Vec<Step>,
    pub(crate) memory: Memory,
}

pub enum Step {
    Launch(Launch),
    Loop { counter: TensorId, trips: i64, body: Vec<Step> },
    Rotate(Vec<(TensorId, TensorId)>),
}

/// One sweep, taken along z a chunk at a time: the transfers, then the arithmetic.
pub struct Launch {
    pub region: Region,
    pub windows: Vec<Window>,
    /// The hops of one round run together, along one axis and in opposite directions.
    pub rounds: Vec<Vec<Hop>>,
    pub instructions: Vec<Instruction>,
    pub registers: usize,
    pub chunk: i64,
    /// Where its registers, and then its windows, begin in the work area.
    pub start: i64,
}

/// Where a chunk of values lies. The numbers are offsets along z.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Column(TensorId, i64),
    Window(usize, i64),
    Register(usize),
}

impl Place {
    pub fn of(load: &Load, windows: &[Window]) -> Place {
        let [x, y, z] = sweeps::offset(load);
        let found = windows.iter().position(|it| (it.array, it.offset) == (load.tensor, [x, y]));
        found.map_or(Place::Column(load.tensor, z), |window| Place::Window(window, z))
    }
}

impl Launch {
    fn new(sweep: &Sweep, sweeps: &Sweeps) -> Result<Launch, Error> {
        numbers::check(sweep, sweeps)?;
        let (windows, rounds) = transfers::plan(sweep, sweeps)?;
        let (instructions, registers) = instructions::select(sweep, &windows);
        let region = sweep.region;
        Ok(Launch { region, windows, rounds, instructions, registers, chunk: 0, start: 0 })
    }

    pub fn length(&self) -> i64 {
        self.region[2].1 - self.region[2].0
    }

    /// Where a window begins in the work area. After the last, the area is free.
    pub fn window_start(&self, window: usize) -> i64 {
        let before = self.windows[..window].iter().map(|each| each.words(self.chunk));
        self.start + self.registers as i64 * self.chunk + before.sum::<i64>()
    }
}

fn steps(body: &[Statement], sweeps: &Sweeps) -> Result<Vec<Step>, Error> {
    let step = |statement: &Statement| {
        Ok(match statement {
            Statement::Sweep(sweep) => Step::Launch(Launch::new(sweep, sweeps)?),
            &Statement::Loop { trips, .. } if i32::try_from(trips).is_err() => {
                let fault =
                    format!("a loop makes {trips} trips, and an element counts to {}", i32::MAX);
                return Err(sweeps.error(fault, "take fewer time steps in one run"));
            }
            Statement::Loop { counter, trips, body } => {
                Step::Loop { counter: *counter, trips: *trips, body: steps(body, sweeps)? }
            }
            Statement::Rotate(pairs) => Step::Rotate(pairs.clone()),
        })
    };
    body.iter().map(step).collect()
}

/// Each launch, and how many times it runs.
pub fn launches(steps: &[Step]) -> Vec<(&Launch, f64)> {
    let mut all = Vec::new();
    for step in steps {
        match step {
            Step::Launch(launch) => all.push((launch, 1.0)),
            Step::Loop { trips, body, .. } => {
                all.extend(launches(body).into_iter().map(|(it, n)| (it, n * *trips as f64)));
            }
            Step::Rotate(_) => {}
        }
    }
    all
}

impl Mesh {
    /// `graph` is simplified.
    pub fn new(graph: &Graph, arch: Arch) -> Result<Mesh, Error> {
        let sweeps = Sweeps::of(graph)?;
        numbers::check_arrays(&sweeps)?;
        let ranges = sweeps.hull();
        let [along_x, along_y] = ranges.map(|(first, end)| (end - first) as usize);
        let fits = |arch: Arch, width, height| {
            let (widest, tallest) = arch.largest_rectangle();
            width <= widest && height <= tallest
        };
        let is_transposed = !fits(arch, along_x, along_y);
        if is_transposed && !fits(arch, along_y, along_x) {
            let (widest, tallest) = arch.largest_rectangle();
            let fits_newer =
                fits(Arch::Wse3, along_x, along_y) || fits(Arch::Wse3, along_y, along_x);
            return Err(sweeps.error(
                format!(
                    "the fields need a mesh of {along_x} x {along_y} elements, and {} has at most \
                     {widest} x {tallest}, either way round",
                    arch.name()
                ),
                if fits_newer { "they fit wse3: use --target csl" } else { "shrink x or y" },
            ));
        }
        let mut steps = steps(&sweeps.body, &sweeps)?;
        let memory = Memory::plan(&sweeps, &mut steps)?;
        let (origin, extents) = (ranges.map(|range| range.0), [along_x, along_y]);
        Ok(Mesh { arch, sweeps, origin, extents, is_transposed, steps, memory })
    }

    /// The axis that runs east, and the one that runs south.
    pub(crate) fn axes(&self) -> [usize; 2] {
        if self.is_transposed { [1, 0] } else { [0, 1] }
    }

    /// Its width and height.
    pub fn size(&self) -> [usize; 2] {
        self.axes().map(|axis| self.extents[axis])
    }

    /// The arrays that the host copies in or out: each one's first port, and whether it is written.
    pub(crate) fn arguments(&self) -> Vec<(usize, &Array, bool)> {
        let used = self.sweeps.used().into_iter();
        used.filter_map(|(array, is_written)| match array.role {
            Role::Argument(position) => Some((position, array, is_written)),
            _ => None,
        })
        .collect()
    }

    /// The elements that hold an array. Along an axis that it lacks, all have a copy.
    pub(crate) fn holders(&self, array: &Array) -> crate::csl::Region {
        let [(x, width), (y, height)] = self.axes().map(|axis| match array.has_axis[axis] {
            true => {
                ((array.bounds[axis].0 - self.origin[axis]) as usize, array.extent(axis) as usize)
            }
            false => (0, self.extents[axis]),
        });
        crate::csl::Region { x, y, width, height }
    }

    /// The directions that columns travel in: an axis, and whether towards higher coordinates.
    pub(crate) fn directions(&self) -> Vec<(usize, bool)> {
        let hops =
            launches(&self.steps).into_iter().flat_map(|each| each.0.rounds.iter().flatten());
        let mut all: Vec<_> = hops.map(|hop| (hop.axis, hop.is_rising)).collect();
        all.sort();
        all.dedup();
        all
    }

    /// What it takes of the wafer, in two lines.
    pub fn summary(&self) -> String {
        let ([width, height], links) = (self.size(), self.directions().len());
        let chunks = |(it, _): (&Launch, f64)| (it.length() + it.chunk - 1) / it.chunk;
        format!(
            "mesh: {width} x {height} elements of {}{}, {} colours, {links} input and {links} output \
             queues, columns in at most {} chunk(s)\n\
             element: {} bytes of data and an estimated {} of code, of {}",
            self.arch.name(),
            if self.is_transposed { " (transposed)" } else { "" },
            2 * links,
            launches(&self.steps).into_iter().map(chunks).max().unwrap_or(1),
            self.memory.data_bytes,
            self.memory.code_bytes,
            crate::csl::MEMORY_BYTES
        )
    }
}
