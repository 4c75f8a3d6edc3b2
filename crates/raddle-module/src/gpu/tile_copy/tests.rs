use raddle_ir::index::ceil_div;
use raddle_ir::{Condition, DType, Index, Interval, Var};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Inferred, TileCopy};

/// A copy under splits, fuses and reorders of its loops, which are named by position.
#[derive(Clone)]
struct Scheduled {
    copy: TileCopy,
    loops: Vec<Var>,
    vars: u32,
}

fn tensor(shape: &[i64]) -> Scheduled {
    let strides = (0..shape.len()).map(|n| shape[n + 1..].iter().product());
    let copy = TileCopy {
        dtype: DType::F32,
        rounds: false,
        dynamic_axes: Vec::new(),
        padding: Vec::new(),
        offset: 0,
        axes: shape.iter().copied().zip(strides).collect(),
        subscripts: Index::axes(shape.len()),
        guards: Vec::new(),
        tile: Vec::new(),
        ranges: raddle_ir::Ranges::of_axes(shape.iter().copied()),
        swizzle: 0,
        is_store: false,
    };
    Scheduled { copy, loops: (0..shape.len()).map(Var::axis).collect(), vars: 0 }
}

impl Scheduled {
    fn with(mut self, change: impl FnOnce(&mut TileCopy)) -> Scheduled {
        change(&mut self.copy);
        self
    }

    fn strides(self, strides: &[i64]) -> Scheduled {
        self.with(|copy| copy.axes.iter_mut().zip(strides).for_each(|(axis, &n)| axis.1 = n))
    }

    fn half(self) -> Scheduled {
        self.with(|copy| copy.dtype = DType::F16)
    }

    fn swizzled(self) -> Scheduled {
        self.with(|copy| copy.swizzle = 128)
    }

    fn extent(&self, var: Var) -> i64 {
        self.copy.ranges.get(var).count()
    }

    fn fresh(&mut self, extent: i64) -> Var {
        self.vars += 1;
        let var = Var::Loop(self.vars);
        self.copy.ranges.set(var, Interval::below(extent));
        var
    }

    fn replace(&mut self, var: Var, value: &Index) {
        let guards = self.copy.guards.iter_mut().map(|guard| &mut guard.0);
        self.copy
            .subscripts
            .iter_mut()
            .chain(guards)
            .for_each(|index| *index = index.replace(var, value));
    }

    fn split(mut self, position: usize, factor: i64) -> Scheduled {
        let (old, extent) = (self.loops[position], self.extent(self.loops[position]));
        let parts = [self.fresh(ceil_div(extent, factor)), self.fresh(factor)];
        let value = Index::from(parts[0]) * factor + parts[1];
        self.replace(old, &value);
        self.copy.guards.extend((extent % factor != 0).then(|| Condition::less(value, extent)));
        self.loops.splice(position..=position, parts);
        self
    }

    fn fuse(mut self, position: usize) -> Scheduled {
        let (outer, inner) = (self.loops[position], self.loops[position + 1]);
        let both = self.fresh(self.extent(outer) * self.extent(inner));
        self.replace(outer, &(Index::from(both) / self.extent(inner)));
        self.replace(inner, &(Index::from(both) % self.extent(inner)));
        self.loops.splice(position..position + 2, [both]);
        self
    }

    /// `positions` are in the order of shared memory.
    fn tile(mut self, positions: &[usize]) -> Scheduled {
        let vars = positions.iter().map(|&position| self.loops[position]);
        self.copy.tile = vars.filter(|&var| self.extent(var) > 1).collect();
        self
    }

    /// Compares the map with the schedule's own indexing, element by element, on the first tile,
    /// the last and some others.
    fn compare(&self, Inferred { map, coordinates, fills_with_zero, .. }: &Inferred) {
        let (copy, bytes) = (&self.copy, self.copy.dtype.bytes() as i64);
        let outer: Vec<_> =
            self.loops.iter().copied().filter(|var| !copy.tile.contains(var)).collect();
        let count = |vars: &[Var]| vars.iter().map(|&var| self.extent(var)).product::<i64>();
        let (tiles, slots) = (count(&outer), count(&copy.tile));
        assert_eq!(map.tile().iter().product::<i64>(), slots);
        let order = [outer, copy.tile.clone()].concat();
        let sampled = (0..tiles).step_by(tiles as usize / 24 + 1).chain([tiles - 1]);
        for (tile, slot) in sampled.flat_map(|tile| (0..slots).map(move |slot| (tile, slot))) {
            let value = |var: Var| {
                let position = order.iter().position(|each| *each == var).unwrap();
                (tile * slots + slot) / count(&order[position + 1..]) % self.extent(var)
            };
            let (mut rest, mut moved) = (slot, Some(0));
            for (d, (length, stride)) in
                map.tile().into_iter().zip([bytes].iter().chain(&map.strides)).enumerate()
            {
                let at = coordinates[d].evaluate(&value) + rest % length * map.element_strides[d];
                moved =
                    moved.filter(|_| (0..map.dims[d]).contains(&at)).map(|sum| sum + at * stride);
                rest /= length;
            }
            let element =
                copy.subscripts.iter().map(|index| index.evaluate(&value)).zip(&copy.axes);
            let mut failed =
                copy.guards.iter().filter(|guard| guard.0.evaluate(&value) < 0).peekable();
            if failed.peek().is_none() {
                assert_eq!(
                    moved,
                    Some(element.map(|(at, axis)| at * axis.1 * bytes).sum()),
                    "{copy:?}"
                );
                continue;
            }
            let is_issued = failed.all(|guard| guard.0.any_var(|var| copy.tile.contains(&var)));
            let is_outside = element.clone().any(|(at, axis)| at >= axis.0);
            let must_not_move = (copy.is_store && is_issued) || (*fills_with_zero && is_outside);
            assert!(!must_not_move || moved.is_none(), "{copy:?}");
        }
    }

    #[track_caller]
    fn gives(self, dims: &[i64], strides: &[i64], box_dims: &[i64]) -> Inferred {
        let inferred = self.copy.infer().unwrap();
        let map = &inferred.map;
        assert_eq!((&map.dims[..], &map.strides[..], &map.box_dims[..]), (dims, strides, box_dims));
        self.compare(&inferred);
        inferred
    }

    #[track_caller]
    fn breaks(self, phrase: &str) {
        let rule = self.copy.infer().unwrap_err();
        assert!(rule.contains(phrase), "{rule}");
    }
}

fn two_rows(flat: Scheduled) -> Scheduled {
    flat.split(0, 256).split(1, 256).split(0, 2).tile(&[1, 3])
}

#[test]
fn a_tile_of_two_by_256_stays_two_dimensional() {
    two_rows(tensor(&[1024])).gives(&[256, 4], &[1024], &[256, 2]);
    two_rows(tensor(&[4, 256]).fuse(0)).gives(&[256, 4], &[1024], &[256, 2]);
    tensor(&[4, 256]).split(1, 256).split(0, 2).tile(&[1, 3]).gives(&[256, 4], &[1024], &[256, 2]);
}

#[test]
fn rotation_stops_at_the_box_limit_and_the_swizzle_span() {
    tensor(&[1024]).split(0, 512).tile(&[1]).breaks("box of 512");
    tensor(&[1000]).split(0, 128).split(0, 2).tile(&[1, 2]).gives(&[1000], &[], &[256]);
    two_rows(tensor(&[1000])).breaks("1000 elements cut into rows of 256");
    tensor(&[4096]).half().swizzled().split(0, 64).split(0, 2).tile(&[1, 2]).gives(
        &[64, 64],
        &[128],
        &[64, 2],
    );
}

#[test]
fn splits_and_fuses_reshape_the_tensor() {
    tensor(&[1000]).split(0, 256).split(1, 32).tile(&[2]).gives(&[1000], &[], &[32]);
    tensor(&[14, 185]).fuse(0).split(0, 256).tile(&[1]).gives(&[2590], &[], &[256]);
    let edges = tensor(&[100, 72]).split(1, 32).split(0, 16).tile(&[1, 3]).gives(
        &[72, 100],
        &[288],
        &[32, 16],
    );
    assert_eq!((edges.map.tile_bytes(), edges.fills_with_zero), (2048, true));
    let apart =
        |length, rows| tensor(&[length]).split(0, 1024).split(1, 32).split(0, rows).tile(&[1, 3]);
    apart(1 << 20, 4).gives(&[1024, 1024], &[4096], &[32, 4]);
    apart(10249, 32).breaks("10249 elements cut into rows of 1024");
    let ragged = |rows| tensor(&[rows, 8]).split(0, 23).split(1, 8).tile(&[2, 3]);
    ragged(46).gives(&[8, 23, 2], &[32, 736], &[8, 8, 1]);
    ragged(47).breaks("47 elements cut into rows of 23");
}

#[test]
fn merging_stops_at_the_box_limit_and_the_swizzle_span() {
    tensor(&[1024, 2, 4, 8]).tile(&[2, 3]).gives(&[65536], &[], &[32]);
    let whole = tensor(&[2, 256, 2, 32]).tile(&[0, 1, 2, 3]);
    whole.clone().gives(&[64, 256, 2], &[256, 65536], &[64, 256, 2]);
    whole.swizzled().gives(&[32, 2, 256, 2], &[128, 256, 65536], &[32, 2, 256, 2]);
    let square = |columns| {
        tensor(&[256, 256]).half().swizzled().split(1, columns).split(0, 64).tile(&[1, 3])
    };
    square(64).gives(&[256, 256], &[512], &[64, 64]);
    square(128).breaks("wider than the swizzle span");
    let rank_six = tensor(&[2, 2, 2, 2, 2, 4]).tile(&[5]);
    rank_six.clone().gives(&[128], &[], &[4]);
    rank_six.strides(&[1024, 256, 96, 32, 8, 1]).breaks("rank 6");
}

#[test]
fn element_strides() {
    let every = |step| tensor(&[64, 64]).split(1, 32).split(0, 32).split(1, step).tile(&[1, 4]);
    let map = every(2).gives(&[64, 64], &[256], &[32, 32]).map;
    assert_eq!((map.tile_bytes(), map.element_strides), (2048, vec![1, 2]));
    // A box of 32 rows would move the same 11.
    let map = every(3).gives(&[64, 64], &[256], &[32, 33]).map;
    assert_eq!((map.tile_bytes(), map.element_strides), (1408, vec![1, 3]));
    every(3).with(|copy| copy.is_store = true).breaks("must not be written");
    every(16).breaks("element stride of 16 is above 8");
    tensor(&[128]).split(0, 32).split(1, 2).tile(&[1]).breaks("innermost dimension cannot");
}

#[test]
fn views_with_a_pitch_or_an_offset() {
    let pitched = |pitch| tensor(&[128, 128]).strides(&[pitch, 1]);
    pitched(132).split(1, 32).split(0, 8).tile(&[1, 3]).gives(&[128, 128], &[528], &[32, 8]);
    pitched(130).split(1, 32).split(0, 8).tile(&[1, 3]).breaks("stride of 520 bytes");
    pitched(132).fuse(0).split(0, 16).tile(&[1]).breaks("across a gap");
    tensor(&[128]).strides(&[2]).split(0, 16).tile(&[1]).breaks("not dense");
    tensor(&[1024]).with(|copy| copy.offset = 4).split(0, 128).tile(&[1]).breaks("base address");
    let odd_rows = tensor(&[32, 466]).strides(&[512, 1]).split(1, 128).tile(&[0, 2]);
    odd_rows.clone().gives(&[466, 32], &[2048], &[128, 32]);
    odd_rows.with(|copy| copy.is_store = true).breaks("would overrun");
}

#[test]
fn rows_are_aligned_and_in_order() {
    tensor(&[14, 185]).tile(&[1]).breaks("740 bytes");
    tensor(&[1300]).half().split(0, 130).split(1, 8).tile(&[2]).breaks("260 bytes");
    tensor(&[64, 64]).split(1, 32).split(0, 8).tile(&[3, 1]).breaks("cannot transpose");
}

#[test]
fn inferred_maps_agree_with_random_schedules() {
    let (mut accepted, mut stores) = (0, 0);
    for seed in 0..3000 {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let rank = random.random_range(1..=3);
        let mut pick = |choices: &[i64]| *choices.choose(random).unwrap();
        let shape: Vec<_> = (0..rank).map(|_| pick(&[2, 4, 8, 12, 20, 23, 32, 64, 100])).collect();
        let mut scheduled = tensor(&shape);
        let (pitch, swizzle, is_store) =
            (pick(&[0, 0, 0, 4]), pick(&[0, 0, 0, 32]), pick(&[0, 0, 1]) == 1);
        scheduled.copy.axes[..rank - 1]
            .iter_mut()
            .for_each(|axis| axis.1 += axis.1 / shape[rank - 1] * pitch);
        (scheduled.copy.swizzle, scheduled.copy.is_store) = (swizzle, is_store);
        for _ in 0..random.random_range(0..5) {
            let position = random.random_range(0..scheduled.loops.len());
            scheduled = match position + 1 < scheduled.loops.len() && random.random_bool(0.25) {
                true => scheduled.fuse(position),
                false => {
                    scheduled.split(position, *[2, 3, 4, 4, 8, 8, 12, 16].choose(random).unwrap())
                }
            };
        }
        let last = scheduled.loops.len() - 1;
        let tile: Vec<_> = (0..=last).filter(|&n| n == last || random.random_bool(0.4)).collect();
        let scheduled = scheduled.tile(&tile);
        if let Some(inferred) =
            scheduled.copy.infer().ok().filter(|found| found.map.tile_bytes() < 8192)
        {
            assert_eq!(inferred.map.broken_rule(), None);
            scheduled.compare(&inferred);
            (accepted, stores) = (accepted + 1, stores + i32::from(is_store));
        }
    }
    assert!(
        accepted > 600 && stores > 100,
        "only {accepted} maps and {stores} stores were accepted"
    );
}
