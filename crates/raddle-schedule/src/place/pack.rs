//! `pack`: a copy whose layout follows the loops that read it.

use raddle_ir::{Atom, Index, Ranges, Tensor, TensorId, Var};

use super::{Builder, with_steps};
use crate::gpu::space_in;
use crate::loops::{Span, Tree, check_size};
use crate::nest::{Dimension, Site, Storage, Vars, for_each_block, loop_mut};
use crate::rewrite::add_copy;
use crate::{Action, Refusal};

/// Neighbours in the source that a transposing copy takes at once, which lowering reads as one.
const TRANSPOSED_RUN: i64 = 4;

/// One digit of an axis, as one loop steps through it.
struct Piece {
    axis: usize,
    weight: i64,
    coordinate: Index,
    /// The position of that loop, from 1.
    depth: usize,
}

impl Builder<'_> {
    pub(super) fn pack(
        &mut self,
        id: TensorId,
        source: TensorId,
        at: Var,
        name: Option<&str>,
    ) -> Result<(), Refusal> {
        let reader = self
            .sites_inside(at)
            .into_iter()
            .find(|site| site.block.stage == id)
            .expect("a loop holds its owner");
        let pieces = pieces(
            &self.graph()[source],
            &reader,
            &reader.reads(self.graph(), source)[0].subscripts,
        );
        let program = &mut *self.program;
        let ranges = Ranges::of_axes(program.graph[source].shape());
        let dimension = |piece: &Piece| {
            Dimension::whole(piece.coordinate.clone(), piece.coordinate.bounds(&ranges).max + 1)
        };
        let storage = Storage { dimensions: pieces.iter().map(dimension).collect() };
        let mut equal = program.shared_packs.get(&source).into_iter().flatten();
        if let Some(&copy) = equal.find(|copy| name.is_none() && program.packed[copy] == storage) {
            self.read_copy(id, at, source, copy);
            return Ok(());
        }
        let copy = add_copy(&mut program.graph, source, name)?;
        let is_constant =
            program.constant[source.position()] && space_in(program.steps(copy)).is_none();
        program.constant.push(is_constant);
        if let Some((step, ..)) = program.placements(copy).next() {
            return Err(Refusal::new(
                "`pack` has already placed this stage",
                "change the loop that `pack` names",
            )
            .at(step));
        }
        program.packed.insert(copy, storage);
        if is_constant && name.is_none() && program.steps(copy).is_empty() {
            program.shared_packs.entry(source).or_default().push(copy);
        }
        self.read_copy(id, at, source, copy);

        if is_constant {
            let mut setup = Builder {
                program: self.program,
                guests: &[],
                nodes: Vec::new(),
                vars: Vars::default(),
            };
            let whole: Vec<_> = setup.graph()[copy].shape().into_iter().map(Span::whole).collect();
            setup.nodes = setup.copy_loops(copy, &pieces, &whole, &Ranges::default(), true)?;
            setup.annotate(copy)?;
            let kernel = setup.finish(copy)?;
            self.program.packing.push(kernel);
            return Ok(());
        }
        if self.is_shared(copy) {
            self.place_shared_copy(id, copy, at)?;
            check_size(&self.nodes)?;
            return self.annotate(copy);
        }
        let (spans, ranges) = self.needed_inside(copy, at)?;
        let nodes = self.copy_loops(copy, &pieces, &spans, &ranges, false)?;
        self.insert_before_readers(copy, at, nodes);
        check_size(&self.nodes)?;
        self.annotate(copy)
    }

    fn read_copy(&mut self, id: TensorId, at: Var, source: TensorId, copy: TensorId) {
        for_each_block(&mut loop_mut(&mut self.nodes, at).body, &mut |block| {
            if block.stage == id {
                block.copies.push((source, copy));
            }
        });
    }

    /// The copy's loops: as its steps say or, with none, in the order of its storage.
    fn copy_loops(
        &mut self,
        copy: TensorId,
        pieces: &[Piece],
        spans: &[Span],
        outer: &Ranges,
        parallel: bool,
    ) -> Result<Vec<crate::nest::Node>, Refusal> {
        let has_named_loops = self.has_named_loops(copy);
        let tensor = &self.program.graph[copy];
        let source_layout = self.program.layout(tensor.sources()[0])?;
        let along_source = source_layout
            .dimensions
            .iter()
            .rfind(|each| each.extent > 1)
            .and_then(|each| each.coordinate.as_var());
        let mut tree = Tree::new(copy, tensor, spans, outer, &mut self.vars);
        if !has_named_loops {
            let (mut order, mut across) = (Vec::new(), None);
            for (position, axis) in tensor.axes.iter().enumerate() {
                let mut digits: Vec<_> =
                    pieces.iter().enumerate().filter(|(_, piece)| piece.axis == position).collect();
                digits.sort_by_key(|(_, piece)| -piece.weight);
                let mut rest = axis.name.clone();
                for (place, piece) in digits {
                    if piece.weight == 1 {
                        order.push((place, rest.clone()));
                        across = across
                            .or((along_source == Some(Var::axis(position))).then(|| rest.clone()));
                    } else if piece.weight < spans[position].count {
                        let names = (
                            format!("{}_by_{}", axis.name, piece.weight),
                            format!("{}_in_{}", axis.name, piece.weight),
                        );
                        tree.act(&Action::Split {
                            of: rest,
                            factor: piece.weight,
                            names: Some(names.clone()),
                        })?;
                        order.push((place, names.0));
                        rest = names.1;
                    }
                }
            }
            order.sort();
            let mut loops: Vec<_> = order.into_iter().map(|(_, name)| name).collect();
            tree.act(&Action::Reorder { loops: loops.clone() })?;
            loops.retain(|name| tree.find(name).is_ok_and(|each| each.extent > 1));
            let vector = loops.pop();
            if let Some(of) = across.filter(|name| {
                loops.contains(name)
                    && tree.find(name).is_ok_and(|each| each.extent >= TRANSPOSED_RUN)
            }) {
                let run = format!("{of}_run");
                tree.act(&Action::Split {
                    of: of.clone(),
                    factor: TRANSPOSED_RUN,
                    names: Some((of.clone(), run.clone())),
                })?;
                let later = loops.iter().skip_while(|name| **name != of).skip(1).cloned();
                tree.act(&Action::Reorder { loops: later.chain([run.clone()]).collect() })?;
                tree.act(&Action::Unroll { of: run, factor: None })?;
            }
            vector.map(|of| tree.act(&Action::Vectorize { of })).transpose()?;
            loops
                .into_iter()
                .next()
                .filter(|_| parallel)
                .map(|of| tree.act(&Action::Parallel { of }))
                .transpose()?;
        }
        with_steps(tree, self.program.steps(copy))
    }
}

/// Cuts each axis where the reader's loops cut it, and orders the pieces as those loops nest.
fn pieces(source: &Tensor, reader: &Site, subscripts: &[Index]) -> Vec<Piece> {
    let ranges = reader.ranges();
    let guarded = ranges.assuming(&reader.block.guards);
    let depth = |index: &Index| {
        reader.loops.iter().rposition(|each| index.uses(each.var)).map_or(0, |n| n + 1)
    };
    let subscripts: Vec<_> =
        subscripts.iter().map(|subscript| subscript.simplified(&ranges)).collect();
    let mut pieces = Vec::new();
    for (axis, subscript) in subscripts.iter().enumerate() {
        let mut terms = subscript.terms().to_vec();
        terms.sort_by_key(|term| -term.1);
        let sum = |terms: &[(Atom, i64)]| Index::from_terms(terms.iter().cloned(), 0);
        // A cut is of use only where other loops come between its sides, and those below it stay
        // within one digit.
        let is_cut = |n: usize| {
            let (weight, lower) = (terms[n].1, sum(&terms[n + 1..]).bounds(&guarded));
            let (above, below) =
                (depth(&sum(&terms[n..=n])), depth(&sum(&terms[n + 1..terms.len().min(n + 2)])));
            let mut all = subscripts.iter().flat_map(Index::terms);
            let are_apart = above >= below
                || matches!(terms.get(n + 1), Some((Atom::Mod(..), 1)))
                || all.any(|term| (above + 1..below).contains(&depth(&term.0.clone().into())));
            are_apart
                && weight > 1
                && weight < source.axes[axis].size()
                && n + 1 < terms.len()
                && lower.min >= 0
                && lower.max < weight
        };
        let mut cuts: Vec<_> = (0..terms.len()).filter(|&n| is_cut(n)).collect();
        // A term that the guards hold at 0 can repeat the weight above it.
        cuts.dedup_by_key(|n| terms[*n].1);
        let shift = cuts.last().map_or(0, |&n| (-subscript.offset()).rem_euclid(terms[n].1));
        let (mut rest, mut start) = (Index::axis(axis) + shift, 0);
        for n in cuts {
            let weight = terms[n].1;
            pieces.push(Piece {
                axis,
                weight,
                coordinate: rest.clone() / weight,
                depth: depth(&sum(&terms[start..=n])),
            });
            (rest, start) = (rest % weight, n + 1);
        }
        pieces.push(Piece {
            axis,
            weight: 1,
            coordinate: rest,
            depth: depth(&sum(&terms[start..])),
        });
    }
    // Of the digits of one fused loop, a remainder moves fastest.
    let is_remainder = |piece: &Piece| {
        let mut terms = subscripts[piece.axis].terms().iter();
        piece.weight == 1
            && terms.any(|term| {
                matches!(term, (Atom::Mod(..), 1)) && depth(&term.0.clone().into()) == piece.depth
            })
    };
    pieces.sort_by_key(|piece| (piece.depth, is_remainder(piece)));
    pieces
}
