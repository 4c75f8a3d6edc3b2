//! Each sweep as stages over any box of x and y, in windows onto the arrays of a rank.

use raddle_ir::limits::MAX_SIZE;
use raddle_ir::{Axis, DType, Expr, ExprKind, Extent, Graph, GraphError, Index, Size};
use raddle_ir::{Stage, TensorId, Var};
use raddle_stencil::Error;
use raddle_stencil::sweeps::{Sweep, Sweeps, offset};

/// The sizes that a call is given: its box along x and y, and one more than the rows of a plane that
/// it neither writes nor reads.
const SIZES: [&str; 3] = ["planes", "rows", "gap"];

pub struct Kernels {
    pub graph: Graph,
    /// In the order of [`Sweeps::all`].
    pub sweeps: Vec<Kernel>,
}

pub struct Kernel {
    pub windows: Vec<Window>,
    /// The input that holds the x and the y at which the box begins.
    pub corner: TensorId,
    /// The most rows that a window has beyond those of the box.
    pub more_rows: i64,
}

/// An input that is the part of an array which one box needs.
pub struct Window {
    pub array: TensorId,
    pub input: TensorId,
    /// The least and the greatest offset that is used, along x and y.
    pub reach: [(i64, i64); 2],
}

impl Kernels {
    pub fn new(sweeps: &Sweeps) -> Result<Kernels, Error> {
        let [planes, rows] = sweeps.hull().map(|(first, end)| end - first);
        let column = sweeps.arrays.iter().map(|array| array.extent(2)).max().unwrap_or(1);
        if rows.max(column) >= MAX_SIZE {
            return Err(sweeps.error(
                format!("the fields span {rows} in y and {column} in z; MPI takes less than 2^24"),
                "make the longest axis the first",
            ));
        }
        let mut graph = Graph::new("sweeps");
        for (position, most) in [planes, rows, rows].into_iter().enumerate() {
            let size = Size::new(position, SIZES[position], 1, most.clamp(2, MAX_SIZE));
            graph.sizes.push(size.expect("it is within the limits"));
        }
        let add = |(sweep, _): (&Sweep, f64)| {
            Kernel::add(&mut graph, sweep, sweeps)
                .map_err(|error| sweep.error(error.to_string(), "make the fields smaller"))
        };
        let sweeps = sweeps.all().into_iter().map(add).collect::<Result<_, _>>()?;
        Ok(Kernels { graph, sweeps })
    }
}

/// Each array that a sweep writes or reads, and how far from the point.
fn reaches(sweep: &Sweep) -> Vec<(TensorId, [(i64, i64); 2])> {
    let written = sweep.results.iter().map(|result| (result.0, [0; 3]));
    let mut all = Vec::<(TensorId, [(i64, i64); 2])>::new();
    for (array, at) in written.chain(sweep.loads().map(|load| (load.tensor, offset(load)))) {
        match all.iter_mut().find(|each| each.0 == array) {
            Some((_, own)) => *own = [0, 1].map(|n| (own[n].0.min(at[n]), own[n].1.max(at[n]))),
            None => all.push((array, [0, 1].map(|n| (at[n], at[n])))),
        }
    }
    all
}

fn sum(a: &Extent, b: impl Into<Extent>) -> Extent {
    a.checked_add(&b.into()).expect("coordinates are small")
}

impl Kernel {
    fn add(graph: &mut Graph, sweep: &Sweep, sweeps: &Sweeps) -> Result<Kernel, GraphError> {
        let [planes, rows, gap] = [0, 1, 2].map(|n| Extent::of_size(&graph.sizes[n]));
        let reaches = reaches(sweep);
        let more_rows = reaches.iter().map(|(_, [_, y])| y.1 - y.0).max().unwrap_or(0);
        let plane_rows = sum(&sum(&rows, gap), more_rows - 1);
        let corner = graph.add_input("corner", DType::I64, vec![2.into()])?;
        let mut kernel = Kernel { windows: Vec::new(), corner, more_rows };
        for (id, reach) in reaches {
            let (array, x) = (&sweeps[id], reach[0]);
            let shape = [sum(&planes, x.1 - x.0), plane_rows.clone(), array.extent(2).into()];
            let own = |(extent, has_axis)| if has_axis { extent } else { Extent::from(1) };
            let shape = shape.into_iter().zip(array.has_axis).map(own).collect();
            let input = graph.add_input("window", array.dtype, shape)?;
            kernel.windows.push(Window { array: id, input, reach });
        }
        for (id, value) in &sweep.results {
            let (array, base, (first, end)) =
                (&sweeps[*id], kernel.window(*id).input, sweep.region[2]);
            let count =
                |n: usize, size: &Extent| if array.has_axis[n] { size.clone() } else { 1.into() };
            let z_origin = array.bounds[2].0;
            let region = vec![
                (0, count(0, &planes)),
                (0, count(1, &rows)),
                (first - z_origin, (end - first).into()),
            ];
            let body = value.rewrite(&mut |node| kernel.in_windows(node, z_origin, sweeps));
            let axes = Axis::lettered(graph[base].extents());
            let result = graph.add_stage("sweep", axes, Stage::update(base, region, body))?;
            graph.add_output(&graph[result].name.clone(), result);
        }
        Ok(kernel)
    }

    fn window(&self, array: TensorId) -> &Window {
        self.windows.iter().find(|each| each.array == array).expect("each array has its window")
    }

    /// One node of a result's value, for axes that count from the box's corner and from `z_origin`.
    fn in_windows(&self, node: Expr, z_origin: i64, sweeps: &Sweeps) -> Expr {
        let point = [Index::axis(0), Index::axis(1), Index::axis(2) + z_origin];
        match node.kind() {
            ExprKind::Load(load) => {
                let (array, window) = (&sweeps[load.tensor], self.window(load.tensor));
                let first = [window.reach[0].0, window.reach[1].0, array.bounds[2].0];
                let along = |n: usize| match array.has_axis[n] {
                    true => point[n].clone() + (offset(load)[n] - first[n]),
                    false => 0.into(),
                };
                Expr::load(window.input, node.dtype(), (0..3).map(along))
            }
            ExprKind::Index(index) => {
                let start = |n: usize| Expr::load(self.corner, DType::I64, [Index::from(n as i64)]);
                let used = (0..2).filter(|&n| index.uses(Var::axis(n)));
                used.fold(Expr::index(index.at(&point)), |value, n| value + start(n))
            }
            _ => node,
        }
    }
}
