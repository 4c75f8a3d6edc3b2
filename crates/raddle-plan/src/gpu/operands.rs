//! Brings the operands of the tensor cores to shared memory, by bulk copies.

use raddle_ir::index::{ceil_div, gcd};
use raddle_ir::{Condition, Index, Interval, Load, Ranges, TensorId, Var};
use raddle_module::gpu::TileCopy;
use raddle_schedule::gpu::WGMMA_BYTES;
use raddle_schedule::{Action, Digit, LayoutDimension, padded_load};

use crate::planner::Planner;

/// The widest span.
pub const SWIZZLE: i64 = 128;
/// The copy engine's rows start at multiples of this many bytes.
const ROW_BYTES: i64 = 16;

/// What one bulk copy moves of a stage, or several if `inner` is longer than a `run`.
#[derive(Clone)]
pub struct Tile {
    pub id: TensorId,
    /// Along each of the stage's axes.
    pub sizes: Vec<i64>,
    /// Its axes in shared memory, but that `inner` comes last.
    pub order: Vec<usize>,
    pub inner: usize,
    /// The elements of a swizzle's span.
    pub run: i64,
}

/// The order of a tensor's axes in memory, and the gap after each row.
struct Layout(Vec<usize>, i64);

/// Stores the tensor that `load` reads with the axis `depth` of its reader innermost, unless `across`
/// already is, and with aligned rows. The same goes for what that tensor pads.
pub fn claim(planner: &mut Planner, load: &Load, depth: usize, across: Option<usize>) {
    let (id, subscripts) = (load.tensor, load.affine().expect("operands are affine"));
    let follows =
        |axis: usize| subscripts.iter().position(|own| own.stride(Var::axis(axis)) == Some(1));
    let is_aligned = |own: &usize| {
        let start = subscripts[*own].partition(|var| var.as_axis() == across).1;
        gcd(start.step(), start.offset()) % (ROW_BYTES / 2) == 0
    };
    let present = across
        .and_then(follows)
        .filter(is_aligned)
        .filter(|&own| planner.contiguous_axis(id) == Some(own));
    let Some(axis) = present.or(follows(depth)) else { return };
    let body = planner.graph()[id].stage().map(|own| own.body.clone());
    if let Some((inner, _)) =
        body.as_ref().and_then(padded_load).filter(|own| own.0.affine().is_some())
    {
        claim(planner, inner, axis, None);
    }
    if !planner.is_constant(id) && planner.claimed.insert(id) && planner.store_innermost(id, axis) {
        let gap = gap(planner, id, axis);
        (gap > 0).then(|| planner.pad_rows(id, gap));
    }
}

/// What aligns the rows along an axis. Those of a dynamic length are aligned in any case.
fn gap(planner: &Planner, id: TensorId, axis: usize) -> i64 {
    let (tensor, extent) = (&planner.graph()[id], &planner.graph()[id].axes[axis].extent);
    if extent.is_dynamic() {
        0
    } else {
        (-extent.get()).rem_euclid(ROW_BYTES / tensor.dtype.bytes() as i64)
    }
}

/// A copy gives zeros outside its tensor, so padding that only operands read needs no storage.
pub fn inline_padding(planner: &mut Planner, operands: &[TensorId]) {
    for id in planner.graph().live().into_iter().rev() {
        let stage = planner.graph()[id].stage().filter(|own| own.is_plain_map());
        let is_padding = stage
            .and_then(|own| padded_load(&own.body))
            .is_some_and(|own| !own.1.is_empty() && own.0.affine().is_some());
        if is_padding
            && planner.is_movable(id)
            && planner.readers(id).iter().all(|own| operands.contains(own))
        {
            planner.rewrite(id, Action::Inline);
        }
    }
}

impl Tile {
    /// That of an operand of `product`, whose own tiles have these sizes.
    pub fn of(
        planner: &Planner,
        (product, id): (TensorId, TensorId),
        sizes: &[i64],
        side: &[usize],
        depth: usize,
    ) -> Tile {
        let graph = planner.graph();
        let loads = graph[product].stage().expect("it is a stage").body.loads();
        let read = loads.iter().find(|load| load.tensor == id).and_then(|load| load.affine());
        let axes = Vec::from_iter(
            read.expect("it is an operand").iter().map(|own| own.as_var().and_then(Var::as_axis)),
        );
        let own = |axis: usize| axes.iter().position(|&each| each == Some(axis));
        let tiled = Vec::from_iter(side.iter().chain([&depth]).filter_map(|&axis| own(axis)));
        let order =
            (0..axes.len()).filter(|axis| !tiled.contains(axis)).chain(tiled.clone()).collect();
        let sizes = Vec::from_iter(axes.iter().map(|own| own.map_or(1, |axis| sizes[axis])));
        Tile { id, sizes, order, inner: 0, run: 0 }.along(planner, tiled[tiled.len() - 1])
    }

    /// The same with another axis innermost.
    fn along(&self, planner: &Planner, inner: usize) -> Tile {
        let widest = SWIZZLE / planner.graph()[self.id].dtype.bytes() as i64;
        Tile { inner, run: gcd(self.sizes[inner], widest), ..self.clone() }
    }

    pub fn in_shared_memory(&self, planner: &Planner) -> [Action; 2] {
        let tensor = &planner.graph()[self.id];
        let whole = |&axis: &usize| LayoutDimension::whole(&tensor.axes[axis].name);
        let digit = |digit| LayoutDimension::digit(&tensor.axes[self.inner].name, digit);
        let others = self.order.iter().filter(|&&axis| axis != self.inner).map(whole);
        let dimensions = [digit(Digit::Div(self.run))]
            .into_iter()
            .chain(others)
            .chain([digit(Digit::Mod(self.run))]);
        [
            Action::Layout { dimensions: dimensions.collect() },
            Action::Swizzle { bytes: self.run * tensor.dtype.bytes() as i64 },
        ]
    }

    /// Places the copy in a loop. It reads the operand's source if it can, or else a copy of that in
    /// a better layout, or else the operand itself, which is then stored.
    pub fn fetch(&self, planner: &mut Planner, (host, at): (TensorId, &str)) {
        let tensor = &planner.graph()[self.id];
        let body = tensor.stage().expect("it is a stage").body.clone();
        let (load, padding) = padded_load(&body).expect("`round_up` made it");
        // The instruction can transpose only 16-bit elements.
        let tiled = Vec::from_iter(self.order.iter().copied().filter(|&axis| self.sizes[axis] > 1));
        let across =
            (tensor.dtype.is_half() && tiled.len() == 2).then(|| self.along(planner, tiled[0]));
        let present = Layout::of(planner, load.tensor);
        let is_readable = |own: &Tile| own.can_move(planner, (load, &padding), &present, false);
        let direct = [self.clone()].into_iter().chain(across).find(is_readable);
        let Some(tile) = direct.or_else(|| self.rearrange_source(planner, (load, &padding))) else {
            planner.store_innermost(self.id, self.inner);
            return self.fetch_stored(planner, (host, at));
        };
        tile.place(planner, self.id, (host, at));
    }

    fn fetch_stored(&self, planner: &mut Planner, place: (TensorId, &str)) {
        let (reader, tensor) = (planner.readers(self.id)[0], planner.graph()[self.id].name.clone());
        let copy = planner.rewrite(reader, Action::Pack { tensor, at: None, name: None });
        copy.into_iter().flatten().for_each(|own| self.place(planner, own, place));
    }

    fn place(&self, planner: &mut Planner, id: TensorId, (host, at): (TensorId, &str)) {
        let actions = self.in_shared_memory(planner);
        let mut steps = planner.edit(id);
        steps.compute_at(host, at);
        actions.into_iter().chain([Action::Tma]).for_each(|action| steps.push(action));
    }

    fn rearrange_source(&self, planner: &mut Planner, read: (&Load, &[Condition])) -> Option<Tile> {
        let (source, subscripts) = (read.0.tensor, read.0.affine()?);
        let inner =
            subscripts.iter().position(|own| own.stride(Var::axis(self.inner)) == Some(1))?;
        let order = (0..subscripts.len()).filter(|&axis| axis != inner).chain([inner]).collect();
        let (gap, name) = (gap(planner, source, inner), planner.graph()[source].name.clone());
        self.can_move(planner, read, &Layout(order, gap), false).then_some(())?;
        let copy =
            planner.rewrite(self.id, Action::Pack { tensor: name, at: None, name: None })?.pop()?;
        planner.store_innermost(copy, inner);
        (gap > 0).then(|| planner.pad_rows(copy, gap));
        Some(self.clone())
    }

    /// Whether the copy engine can write such tiles of the stage itself.
    pub fn can_store(&self, planner: &Planner) -> bool {
        let own = planner.graph().load(self.id, Index::axes(self.sizes.len()));
        let load = own.as_load().expect("it is a load");
        self.run * own.dtype().bytes() as i64 >= WGMMA_BYTES
            && self.sizes[self.inner] % self.run == 0
            && self.can_move(planner, (load, &[]), &Layout::of(planner, self.id), true)
    }

    /// Asks for the tensor map of one run's tile.
    fn can_move(
        &self,
        planner: &Planner,
        (load, padding): (&Load, &[Condition]),
        layout: &Layout,
        is_store: bool,
    ) -> bool {
        let (graph, Layout(order, gap)) = (planner.graph(), layout);
        let (tensor, source) = (&graph[self.id], &graph[load.tensor]);
        let (mut ranges, mut point) = (Ranges::default(), Vec::new());
        let within = |axis: usize| Var::Loop(2 * axis as u32 + 1);
        for (axis, own) in tensor.axes.iter().enumerate() {
            let (tiles, size) = (
                Var::Loop(2 * axis as u32),
                if axis == self.inner { self.run } else { self.sizes[axis] },
            );
            ranges.set(tiles, Interval::below(ceil_div(own.size(), size)));
            ranges.set(within(axis), Interval::below(size));
            point.push((Index::from(tiles) * size + within(axis)).simplified(&ranges));
        }
        let (mut axes, mut dynamic_axes, mut stride) =
            (Vec::new(), Vec::new(), (1, Index::from(1)));
        for (n, &axis) in order.iter().rev().enumerate() {
            let extent = &source.axes[axis].extent;
            axes.insert(0, (extent.get(), stride.0));
            dynamic_axes.insert(0, (extent.index(), stride.1.clone()));
            let is_rounded = n == 0
                && extent.is_dynamic()
                && source.stage().is_some()
                && !graph.is_kept(load.tensor);
            let held = if is_rounded {
                (extent.index() + 7) / 8 * 8
            } else {
                extent.index() + if n == 0 { *gap } else { 0 }
            };
            stride = (stride.0 * held.bounds(&ranges).max, held.times(&stride.1));
        }
        let Some(subscripts) = load.affine() else { return false };
        let tile = self.order.iter().filter(|&&axis| axis != self.inner).chain([&self.inner]);
        let undecided = |all: Vec<Condition>| {
            let placed =
                all.into_iter().map(|own| own.map(|index| index.at(&point)).simplified(&ranges));
            Vec::from_iter(placed.filter(|own| own.decide(&ranges) != Some(true)))
        };
        let copy = TileCopy {
            dtype: source.dtype,
            rounds: false,
            offset: 0,
            axes,
            dynamic_axes,
            subscripts: order.iter().map(|&axis| subscripts[axis].at(&point)).collect(),
            guards: undecided(tensor.evaluates(&Index::axes(tensor.rank()))),
            padding: undecided(padding.to_vec()),
            tile: tile.filter(|&&axis| self.sizes[axis] > 1).map(|&axis| within(axis)).collect(),
            ranges: ranges.clone(),
            swizzle: self.run * source.dtype.bytes() as i64,
            is_store,
        };
        copy.infer().is_ok()
            && !graph.serves_loop(load.tensor)
            && !(is_store && graph.appended(load.tensor).is_some())
    }
}

impl Layout {
    fn of(planner: &Planner, id: TensorId) -> Layout {
        let (graph, mut order) = (planner.graph(), planner.storage_order(id));
        graph.appended(graph.holder(id)).inspect(|own| order[..=own.1].rotate_right(1));
        Layout(order, planner.row_padding.get(&id).copied().unwrap_or(0))
    }
}
