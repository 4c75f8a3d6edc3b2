//! Infers a tensor map from the subscripts that a schedule's splits, fuses and reorders left.
//!
//! The steps only propose a map. It is accepted once it is proved to move the right elements.

#[cfg(test)]
mod tests;

use raddle_ir::index::{Facts, gcd};
use raddle_ir::{Atom, Condition, DType, Index, Ranges, Var};
use tracing::info;

use super::{MAX_BOX, TensorMap};

/// A copy between a view of a tensor and a dense tile. Lists run from the outermost axis.
#[derive(Clone, Debug)]
pub struct TileCopy {
    pub dtype: DType,
    pub rounds: bool,
    /// In bytes.
    pub offset: i64,
    /// Each axis's extent, and its stride in elements.
    pub axes: Vec<(i64, i64)>,
    /// The same in a run, if they may be smaller there.
    pub dynamic_axes: Vec<(Index, Index)>,
    pub subscripts: Vec<Index>,
    /// The elements that are wanted.
    pub guards: Vec<Condition>,
    /// Where one of these fails, a wanted element is zero.
    pub padding: Vec<Condition>,
    /// The loops that one instruction covers, in the order of shared memory.
    pub tile: Vec<Var>,
    pub ranges: Ranges,
    pub swizzle: i64,
    pub is_store: bool,
}

#[derive(Debug)]
pub struct Inferred {
    /// For the largest sizes.
    pub map: TensorMap,
    pub at_run: TensorMap<Index>,
    /// Of the tile's first element, innermost first.
    pub coordinates: Vec<Index>,
    /// Whether a load gives zero wherever the subscripts are outside the tensor.
    pub fills_with_zero: bool,
}

/// One dimension of the map in the making.
#[derive(Clone, Debug)]
struct Dimension {
    extent: i64,
    stride: i64,
    /// Those two in a run.
    at_run: (Index, Index),
    index: Index,
}

const ACROSS_A_GAP: &str = "the tile's fused loop would merge two axes across a gap";

/// The rule that a copy breaks.
type Outcome<T> = Result<T, String>;

impl TileCopy {
    pub fn infer(&self) -> Outcome<Inferred> {
        self.check_fuses()?;
        let dimension = |(n, &(extent, stride)): (usize, &(i64, i64))| Dimension {
            extent,
            stride,
            at_run: self.dynamic_axes.get(n).cloned().unwrap_or((extent.into(), stride.into())),
            index: self.subscripts[n].simplified(&self.ranges),
        };
        let mut all: Vec<_> = self.axes.iter().enumerate().map(dimension).collect();
        all.retain(|each| {
            each.extent > 1 || each.at_run.0.is_dynamic() || each.index != Index::default()
        });
        // An innermost axis of one element only says whether the tile is padding, at any stride.
        let is_flat = |own: &mut Dimension| {
            own.at_run.0 == 1.into() && !own.index.any_var(|var| self.tile.contains(&var))
        };
        if let Some(flat) = (all.len() > 1).then(|| all.pop_if(is_flat)).flatten() {
            all.insert(0, Dimension { stride: 16, at_run: (1.into(), 16.into()), ..flat });
        }
        info!(?all, tile = ?self.tile, "inferring a tensor map");
        self.undo_fuses(&mut all)?;
        self.guards
            .iter()
            .chain(&self.padding)
            .try_for_each(|guard| self.end_at_guard(&mut all, guard))?;
        self.find_boxes(&mut all)?;
        if !all.iter().flat_map(|each| self.steps(each)).map(|step| step.0).eq(self.tile.clone()) {
            return Err("the copy engine cannot transpose, and the tile has its axes in another \
                        order than the tensor"
                .into());
        }
        self.merge_domain(&mut all);
        let inferred = self.read_off(&all)?;
        info!(map = ?inferred.map, coordinates = ?inferred.coordinates, "the map is legal");
        Ok(inferred)
    }

    fn in_tile(&self, var: Var) -> bool {
        self.tile.contains(&var)
    }

    /// The tile's loops along a dimension with their steps, longest step first.
    fn steps(&self, dimension: &Dimension) -> Vec<(Var, i64)> {
        let step = |&var: &Var| Some((var, dimension.index.stride(var).filter(|&n| n != 0)?));
        let mut steps: Vec<_> = self.tile.iter().filter_map(step).collect();
        steps.sort_by_key(|step| -step.1);
        steps
    }

    /// How many elements the tile takes along a dimension.
    fn count(&self, dimension: &Dimension) -> i64 {
        self.steps(dimension).iter().map(|step| self.ranges.get(step.0).count()).product()
    }

    fn start(&self, dimension: &Dimension) -> Index {
        dimension.index.partition(|var| self.in_tile(var)).1
    }

    fn join(&self, all: &mut Vec<Dimension>, inner: usize) {
        let Dimension { extent, stride, at_run, index } = all.remove(inner);
        let outer = &all[inner - 1];
        let index = (outer.index.clone() * extent + index).simplified(&self.ranges);
        let at_run = (outer.at_run.0.clone() * extent, at_run.1);
        all[inner - 1] = Dimension { extent: outer.extent * extent, stride, at_run, index };
    }

    /// To split a fused loop into tiles is to reshape the tensor, which needs contiguous axes.
    fn check_fuses(&self) -> Outcome<()> {
        let has_gap = |(indices, axes): (&[Index], &[(i64, i64)])| {
            let is_fused = |atoms| matches!(atoms, (Atom::Div(a, _), Atom::Mod(b, _)) if a == b && a.any_var(|var| self.in_tile(var)));
            let atoms = indices[0].as_atom().cloned().zip(indices[1].as_atom().cloned());
            atoms.is_some_and(is_fused) && axes[0].1 != axes[1].0 * axes[1].1
        };
        let is_torn = self.subscripts.windows(2).zip(self.axes.windows(2)).any(has_gap);
        if is_torn { Err(ACROSS_A_GAP.into()) } else { Ok(()) }
    }

    /// Merges the axes of a fused loop that the tile runs along.
    fn undo_fuses(&self, all: &mut Vec<Dimension>) -> Outcome<()> {
        let is_divided =
            |each: &Dimension| self.tile.iter().any(|&v| each.index.stride(v).is_none());
        while let Some(inner) = all.iter().rposition(is_divided) {
            if inner == 0 {
                return Err("the tile is not a box of the tensor, however it is reshaped".into());
            }
            if !are_contiguous(all, inner) {
                return Err(ACROSS_A_GAP.into());
            }
            info!(axis = inner, "merged with the axis outside it, since the tile runs across both");
            self.join(all, inner);
        }
        Ok(())
    }

    /// Reshapes a dimension into two, the inner of `length` elements.
    fn divide(&self, all: &mut Vec<Dimension>, position: usize, length: i64) -> Outcome<()> {
        let Dimension { extent, stride, at_run, index } = all[position].clone();
        if extent % length != 0 || at_run.0.is_dynamic() {
            return Err(format!(
                "the tile needs an axis of {extent} elements cut into rows of {length}, which does \
                 not divide it"
            ));
        }
        info!(extent, length, "reshaped an axis into rows");
        let rows = index.terms().iter().filter(|term| term.1 % length == 0);
        let rows = rows.map(|(atom, step)| (atom.clone(), step / length));
        let row = Index::from_terms(rows, index.offset().div_euclid(length));
        let part = |extent: i64, step: i64, index: Index| Dimension {
            extent,
            stride: stride * step,
            at_run: (extent.into(), at_run.1.clone() * step),
            index,
        };
        all[position] = part(length, 1, index - row.clone() * length);
        all.insert(position, part(extent / length, length, row));
        Ok(())
    }

    /// The hardware guards only the ends of dimensions, so a ragged inner split needs one there.
    fn end_at_guard(&self, all: &mut Vec<Dimension>, guard: &Condition) -> Outcome<()> {
        let guard = guard.0.simplified(&self.ranges);
        let (part, limit) = (-guard.without_offset(), guard.offset() + 1);
        let holds_part = |each: &Dimension| {
            part.terms().iter().all(|term| each.index.terms().contains(term))
                && self.steps(each).last().is_some_and(|step| step.1 == 1 && part.uses(step.0))
        };
        let Some(position) = all.iter().position(holds_part) else { return Ok(()) };
        let rest = all[position].index.clone() - part;
        if limit < 1 || limit >= all[position].extent || all[position].at_run.0.is_dynamic() {
        } else if rest == Index::default() {
            info!(limit, "shortened an axis to its guard");
            (all[position].extent, all[position].at_run.0) = (limit, limit.into());
        } else if rest.step() % limit == 0 && rest.offset() % limit == 0 {
            self.divide(all, position, limit)?;
        }
        Ok(())
    }

    fn fits_box(&self, is_innermost: bool, count: i64) -> bool {
        let bytes = count * self.dtype.bytes() as i64;
        count <= MAX_BOX && !(is_innermost && self.swizzle != 0 && bytes > self.swizzle)
    }

    /// Leaves one evenly spaced run of elements along each dimension.
    fn find_boxes(&self, all: &mut Vec<Dimension>) -> Outcome<()> {
        for position in (0..all.len()).rev() {
            let (mut run, steps) = (1, self.steps(&all[position]));
            if steps.windows(2).any(|pair| pair[0].1 == pair[1].1) {
                return Err("two of the tile's loops run over the same elements".into());
            }
            for (n, (var, step)) in steps.into_iter().rev().enumerate() {
                let count = self.ranges.get(var).count();
                if step < 0 {
                    return Err("the copy engine cannot reverse an axis".into());
                } else if n == 0 {
                    run = if step == 1 { count } else { 0 };
                } else if step == run && self.fits_box(position + 1 == all.len(), run * count) {
                    info!(run, count, "rotated two tile axes into one box");
                    run *= count;
                } else {
                    info!(run, count, step, "two tile axes cannot be one box");
                    self.divide(all, position, step)?;
                    return self.find_boxes(all);
                }
            }
        }
        Ok(())
    }

    /// Lowers the rank: first loops with loops and whole axes with whole axes, then a loop with the
    /// whole axis inside it.
    fn merge_domain(&self, all: &mut Vec<Dimension>) {
        let is_loop = |each: &Dimension| self.count(each) == 1;
        let is_whole = |each: &Dimension| {
            self.start(each) == Index::default() && each.at_run.0 == self.count(each).into()
        };
        for is_first_pass in [true, false] {
            let mut inner = 1;
            while inner < all.len() {
                let (a, b) = (&all[inner - 1], &all[inner]);
                let fits = self.fits_box(inner + 1 == all.len(), a.extent.saturating_mul(b.extent));
                let is_wanted = match is_first_pass {
                    true => (is_loop(a) && is_loop(b)) || (is_whole(a) && is_whole(b) && fits),
                    false => is_loop(a) && is_whole(b),
                };
                let is_short = a.extent.saturating_mul(b.extent) < 1 << 31;
                // Past the end of an inner axis, a merged dimension has neighbours and not zeros.
                let is_inside =
                    raddle_ir::Interval::below(b.extent).contains(b.index.bounds(&self.ranges));
                if is_wanted
                    && is_short
                    && (is_inside || self.padding.is_empty())
                    && are_contiguous(all, inner)
                {
                    info!(outer = a.extent, inner = b.extent, "merged two dimensions");
                    self.join(all, inner);
                } else {
                    inner += 1;
                }
            }
        }
    }

    fn read_off(&self, all: &[Dimension]) -> Outcome<Inferred> {
        let bytes = self.dtype.bytes() as i64;
        if all.last().is_none_or(|innermost| innermost.stride != 1) {
            return Err("the innermost axis is not dense".into());
        }
        let each =
            |value: &dyn Fn(&Dimension) -> i64| all.iter().rev().map(value).collect::<Vec<_>>();
        let step = |dimension: &Dimension| self.steps(dimension).last().map_or(1, |step| step.1);
        let length = |dimension: &Dimension| {
            let (count, step) = (self.count(dimension), step(dimension));
            (count * step).min(MAX_BOX).max((count - 1) * step + 1)
        };
        let map = TensorMap {
            dtype: self.dtype,
            rounds: self.rounds,
            offset: self.offset,
            dims: each(&|dimension| dimension.extent),
            strides: each(&|dimension| dimension.stride * bytes).split_off(1),
            box_dims: each(&length),
            element_strides: each(&step),
            swizzle: self.swizzle,
        };
        let at_run = map.with(
            all.iter().rev().map(|own| own.at_run.0.clone()).collect(),
            all.iter().rev().skip(1).map(|own| own.at_run.1.clone() * bytes).collect(),
        );
        // What a size multiplies must keep the rules for any.
        let sure = |all: &[Index]| {
            all.iter().map(|own| own.as_constant().unwrap_or(unit_of(own))).collect()
        };
        let least = map.with(sure(&at_run.dims), sure(&at_run.strides));
        least.broken_rule().map_or(Ok(()), Err)?;
        let coordinates: Vec<_> = all.iter().rev().map(|dimension| self.start(dimension)).collect();
        self.check_coordinates(&least, &coordinates)?;
        let fills_with_zero = self.prove(all, &map, &coordinates)?;
        Ok(Inferred { map, at_run, coordinates, fills_with_zero })
    }

    /// The rules of the instruction, which the driver cannot see.
    fn check_coordinates(&self, map: &TensorMap, coordinates: &[Index]) -> Outcome<()> {
        let bytes = self.dtype.bytes() as i64;
        let start = coordinates[0].clone() * bytes;
        if start.step() % 16 != 0 || start.offset() % 16 != 0 {
            return Err("a tile's rows may start at an address that is no multiple of 16".into());
        }
        let least = if self.is_store { 0 } else { i32::MIN.into() };
        let allowed = raddle_ir::Interval::new(least, i32::MAX.into());
        if !coordinates.iter().all(|index| allowed.contains(index.bounds(&self.ranges))) {
            return Err(format!("a coordinate may lie outside {least} to 2^31 - 1"));
        }
        match map.dims[0] * bytes {
            row if self.is_store && row % 16 != 0 => Err(format!(
                "a store writes whole units of 16 bytes, and would overrun rows of {row} bytes"
            )),
            _ => Ok(()),
        }
    }

    /// Shows that each wanted element is moved to its place, and that a store moves no other.
    /// Says whether all outside the tensor is outside the map.
    fn prove(&self, all: &[Dimension], map: &TensorMap, coordinates: &[Index]) -> Outcome<bool> {
        let extents: Vec<_> = self.tile.iter().map(|&var| self.ranges.get(var).count()).collect();
        let vars: Vec<_> = self.tile.iter().map(|&var| Index::from(Atom::Var(var))).collect();
        let shape: Vec<_> = map.tile().into_iter().rev().collect();
        let slot = Index::flatten(&vars, &extents).unflatten(&shape);
        let (mut address, mut in_map) = (Index::default(), Vec::new());
        for (n, (dimension, slot)) in all.iter().zip(slot).rev().enumerate() {
            let moved = coordinates[n].clone() + slot * map.element_strides[n];
            let moved = moved.simplified(&self.ranges);
            in_map.extend(within(&moved, &dimension.at_run.0));
            address = address + moved * dimension.stride;
        }
        let (mut wanted, mut in_tensor) = (Index::default(), Vec::new());
        for (n, (&(extent, stride), index)) in self.axes.iter().zip(&self.subscripts).enumerate() {
            in_tensor.extend(within(
                index,
                &self.dynamic_axes.get(n).map_or(extent.into(), |own| own.0.clone()),
            ));
            wanted = wanted + index.clone() * stride;
        }
        let follows = |given: &[Condition], goals: &[Condition]| {
            let facts = Facts::new(self.ranges.clone()).assuming(given);
            goals.iter().all(|goal| facts.proves(goal))
        };
        let is_same = Condition::equal((address - wanted).simplified(&self.ranges), 0);
        let moved = [&self.guards[..], &self.padding].concat();
        let is_padded = follows(&[&self.guards[..], &in_map].concat(), &self.padding);
        if !follows(&moved, &is_same) || !follows(&moved, &in_map) || !is_padded {
            return Err("no tensor map was found that moves these elements".into());
        }
        let fills_with_zero = follows(&in_map, &in_tensor);
        let outer = self.guards.iter().filter(|guard| !guard.0.any_var(|var| self.in_tile(var)));
        in_map.extend(outer.cloned());
        match self.is_store && !follows(&in_map, &self.guards) {
            true => Err("a store is guarded only by the ends of the tensor, and this tile has \
                         other elements that must not be written"
                .into()),
            false => Ok(fills_with_zero),
        }
    }
}

fn are_contiguous(all: &[Dimension], inner: usize) -> bool {
    let (outer, inner) = (&all[inner - 1], &all[inner]);
    !inner.at_run.0.is_dynamic() && outer.at_run.1 == inner.at_run.1.clone() * inner.extent
}

fn within(index: &Index, extent: &Index) -> [Condition; 2] {
    [Condition(index.clone()), Condition::less(index.clone(), extent.clone())]
}

/// A number that divides all its values.
fn unit_of(index: &Index) -> i64 {
    let term = |(atom, coefficient): &(Atom, i64)| match atom {
        Atom::Product(a, b) => coefficient * unit_of(a) * unit_of(b),
        _ => *coefficient,
    };
    index.terms().iter().map(term).fold(index.offset(), gcd)
}
