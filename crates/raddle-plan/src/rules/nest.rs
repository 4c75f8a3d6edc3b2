//! Stages that are no contraction: elementwise ones, pooling, and reductions along rows.

use raddle_ir::index::ceil_div;
use raddle_ir::{Expr, ExprKind, Index, TensorId, UnaryOp, Var};
use raddle_schedule::Action;

use super::{Region, even_block, tasks_for};
use crate::planner::{Loop, Planner, uses_axis};

/// A window of up to this many points is unrolled.
const MAX_UNROLLED_WINDOW: i64 = 49;
/// Elements of a cache line, which a transposing copy takes at once.
const TRANSPOSED_RUN: i64 = 16;
/// Independent results that keep the arithmetic units busy.
const CHAINS: i64 = 4;

/// About how many instructions the whole stage takes.
pub fn work(planner: &Planner, id: TensorId) -> i64 {
    let tensor = &planner.graph()[id];
    let mut operations = 0;
    tensor.stage().expect("only stages work").body.visit(&mut |node: &Expr| {
        operations += match node.kind() {
            ExprKind::Unary(UnaryOp::Exp | UnaryOp::Erf | UnaryOp::Tanh | UnaryOp::Log, _) => 16,
            ExprKind::Load(_) => 3,
            _ => 1,
        }
    });
    (tensor.points() / planner.lanes(id)).saturating_mul(operations + 2)
}

/// How a stage's axes move through memory.
struct Walk {
    /// Of each load, then of the result.
    addresses: Vec<Index>,
    /// The indices that the value itself depends on.
    others: Vec<Index>,
}

impl Walk {
    fn of(planner: &Planner, id: TensorId) -> Walk {
        let body = &planner.graph()[id].stage().expect("only stages have loops").body;
        let mut addresses: Vec<_> =
            body.loads().iter().map(|load| planner.load_address(id, load)).collect();
        addresses.push(planner.address(id, &Index::axes(planner.graph()[id].rank())));
        let mut others = Vec::new();
        body.visit(&mut |node| match node.kind() {
            ExprKind::If(conditions, ..) => {
                others.extend(conditions.iter().map(|each| each.0.clone()))
            }
            ExprKind::Index(index) => others.push(index.clone()),
            _ => {}
        });
        Walk { addresses, others }
    }

    fn reads_along(&self, axis: usize) -> bool {
        self.addresses[..self.addresses.len() - 1]
            .iter()
            .any(|address| address.stride(Var::axis(axis)) == Some(1))
    }

    /// Whether a step of `outer` continues where `inner`, of this extent, ends.
    fn continues(&self, outer: usize, inner: usize, extent: i64) -> bool {
        let joins = |index: &Index| {
            index
                .stride(Var::axis(inner))
                .is_some_and(|stride| index.stride(Var::axis(outer)) == Some(stride * extent))
        };
        self.addresses.iter().chain(&self.others).all(joins)
    }
}

pub fn schedule(planner: &mut Planner, region: &Region) {
    let (id, loops) = (region.id, &region.loops);
    let (tensor, lanes, walk) = (&planner.graph()[id], planner.lanes(id), Walk::of(planner, id));
    let whole: Vec<_> = tensor.all_axes().map(|axis| axis.size()).collect();
    let is_long = |axis: &usize| loops[*axis].extent > 1;
    let mut spatial: Vec<_> = planner.storage_order(id).into_iter().filter(is_long).collect();
    let mut reduced: Vec<_> = (tensor.rank()..loops.len()).filter(is_long).collect();
    let idle: Vec<_> = (0..loops.len()).filter(|axis| !is_long(axis)).collect();
    let tasks = if region.is_whole { tasks_for(work(planner, id)) } else { 1 };
    let weights: Vec<_> = tensor
        .stage()
        .expect("it is open")
        .body
        .loads()
        .into_iter()
        .filter(|load| planner.is_constant(load.tensor))
        .cloned()
        .collect();

    // A reduction takes its vectors from an axis that it reads along, a spatial one if it can.
    let across =
        spatial.iter().rposition(|&axis| walk.reads_along(axis) && 2 * loops[axis].extent >= lanes);
    let along = reduced.iter().rposition(|&axis| walk.reads_along(axis));
    let window: i64 = reduced.iter().map(|&axis| loops[axis].extent).product();
    let is_along =
        across.is_none() && along.is_some() && (window >= 2 * lanes || spatial.is_empty());
    let (moved, position) = if is_along {
        (&mut reduced, along)
    } else {
        (&mut spatial, across.filter(|_| window > 1))
    };
    if let Some(position) = position {
        moved[position..].rotate_left(1);
    }
    let vector_axis = moved.last().copied();
    let breaks = |&n: &usize| {
        !walk.continues(moved[n - 1], moved[n], whole[moved[n]])
            || loops[moved[n]].extent < whole[moved[n]]
    };
    let run = moved.split_off((1..moved.len()).rfind(breaks).unwrap_or(0));

    // The outer axis along which a source lies, if the vectors cut across that source.
    let is_across = |address: &&Index| {
        vector_axis.is_some_and(|axis| !matches!(address.stride(Var::axis(axis)), Some(0 | 1)))
    };
    let lies_along = |axis: usize| {
        walk.addresses
            .iter()
            .filter(is_across)
            .any(|address| address.stride(Var::axis(axis)) == Some(1))
    };
    let transposed = spatial.iter().position(|&axis| {
        lies_along(axis)
            && loops[axis].extent >= 4
            && tensor.stage().is_some_and(|stage| stage.body.size() <= 40)
    });
    // The window's axis that moves the same way as the innermost outer loop.
    let moves_with = |position: usize, tap: usize| {
        let strides = |address: &Index| {
            (
                address.stride(Var::axis(position)).unwrap_or(0),
                address.stride(Var::axis(tap)).unwrap_or(0),
            )
        };
        walk.addresses.iter().map(strides).any(|(step, tap_step)| {
            tap_step > 0 && step >= tap_step && step < tap_step * loops[tap].extent
        })
    };
    let sliding = spatial
        .last()
        .and_then(|&position| reduced.iter().position(|&tap| moves_with(position, tap)));
    let planner_registers = planner.target.vector_registers;

    let pick = |axes: &[usize]| axes.iter().map(|&axis| loops[axis].clone()).collect::<Vec<_>>();
    let (mut outer, mut reduced, run, idle) =
        (pick(&spatial), pick(&reduced), pick(&run), pick(&idle));
    let needs_packing = |load: &&raddle_ir::Load| {
        let stride = vector_axis
            .filter(|&axis| uses_axis(load, axis))
            .map(|axis| planner.load_address(id, load).stride(Var::axis(axis)));
        window > 1
            && !is_along
            && !planner.is_constant(id)
            && load.affine().is_some()
            && stride.is_some_and(|stride| stride != Some(1))
    };
    let packed = weights.iter().find(needs_packing).map(|load| load.tensor);
    let mut steps = planner.edit(id);
    if run.is_empty() {
        return;
    }
    let (before, after) = if is_along { (&reduced[..], &[][..]) } else { (&[][..], &reduced[..]) };
    steps.reorder(
        region.outer.iter().chain(&idle).chain(&outer).chain(before).chain(&run).chain(after),
    );
    let mut vector = steps.fuse(&run);
    let count = |loops: &[Loop]| loops.iter().map(|each| each.extent).product::<i64>();

    let mut inner = Vec::new();
    if let Some(place) = transposed.filter(|_| window == 1) {
        let [lines, line] = steps.split(&outer[place], TRANSPOSED_RUN);
        let [strips, within] = steps.split(&vector, lanes);
        outer.remove(place);
        outer.extend([lines, strips]);
        (inner, vector) = (vec![line], within);
        steps.reorder(outer.iter().chain(&inner));
    } else if !is_along && window > 1 {
        // Neighbouring results of a small window share their loads.
        let shares = window <= MAX_UNROLLED_WINDOW && sliding.is_some();
        let vectors = if shares { (planner_registers / 16).max(1) } else { CHAINS };
        let [strips, within] =
            steps.split(&vector, even_block(vector.extent, vectors * lanes, lanes));
        let positions = outer.pop_if(|_| shares).map(|last| steps.split(&last, CHAINS));
        outer.extend(positions.iter().map(|[tiles, _]| tiles.clone()).chain([strips.clone()]));
        inner.extend(positions.map(|[_, position]| position));
        vector = within;
        if let Some(place) = sliding {
            reduced[place..].rotate_left(1);
        }
        steps.reorder(outer.iter().chain(&reduced).chain(&inner).chain([&vector]));
        let unrolled = if window <= MAX_UNROLLED_WINDOW / 2 {
            &reduced[..]
        } else {
            &reduced[reduced.len() - 1..]
        };
        match count(unrolled) <= MAX_UNROLLED_WINDOW {
            true => unrolled.iter().for_each(|each| steps.unroll(each)),
            false => steps.push(Action::Unroll { of: unrolled[0].name.clone(), factor: Some(2) }),
        }
        packed.inspect(|&tensor| steps.pack(tensor, &strips));
    } else if !is_along && count(&outer) < tasks && vector.extent >= MIN_STRIP_VECTORS * 2 * lanes {
        let most =
            ceil_div(vector.extent, ceil_div(tasks, count(&outer))).max(MIN_STRIP_VECTORS * lanes);
        let [strips, within] = steps.split(&vector, even_block(vector.extent, most, 8 * lanes));
        vector = within;
        outer.push(strips);
    }
    inner.iter().for_each(|each| steps.unroll(each));
    steps.vectorize(&vector);
    for (position, each) in outer.iter().enumerate() {
        if count(&outer[..position]) < tasks {
            steps.parallel(each);
        }
    }
    if let Some((epilogue, at)) = region.epilogue.zip(outer.last().or(region.outer.last())) {
        planner.edit(epilogue).compute_at(id, &at.name);
    }
}

/// The fewest vectors that are worth a task.
const MIN_STRIP_VECTORS: i64 = 128;
