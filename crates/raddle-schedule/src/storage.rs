//! Where each tensor lives: `layout`, `pad`, and the innermost loop that can hold it.

use raddle_ir::limits::{MAX_DYNAMIC_ELEMENTS, MAX_ELEMENTS};
use raddle_ir::{Graph, Index, Tensor, TensorId, Var};

use crate::limits::MAX_DISTANCE;
use crate::nest::{Dimension, Loop, Node, Storage, sites};
use crate::place::Program;
use crate::region::storage_for;
use crate::verify::is_one_to_one;
use crate::{Action, Digit, LayoutDimension, Refusal, did_you_mean};

impl Program {
    /// The layout of the whole tensor, before padding.
    pub fn layout(&self, id: TensorId) -> Result<Storage, Refusal> {
        let tensor = &self.graph[id];
        let mut layout =
            self.packed.get(&id).cloned().unwrap_or_else(|| Storage::row_major(&tensor.shape()));
        let growing = self.graph.appended(id).map(|own| own.1);
        growing.inspect(|&axis| layout.dimensions[..=axis].rotate_right(1));
        for step in self.steps(id) {
            if let Action::Layout { dimensions } = &step.action {
                layout = growing
                    .map_or_else(|| self.check_private(id), |_| Ok(()))
                    .and_then(|()| chosen_layout(tensor, dimensions))
                    .map_err(|refusal| refusal.at(step))?;
                if let Some(axis) = growing.filter(|&axis| !layout.can_grow_along(axis)) {
                    let name = &tensor.axes[axis].name;
                    let reason = "the elements of the cache would move as it grows";
                    let help =
                        format!("put `{name}` first, or `{name} / N` with `{name} % N` later");
                    return Err(Refusal::new(reason, help).at(step));
                }
            }
        }
        Ok(layout)
    }

    /// `storage` with room around the innermost piece of each padded axis.
    pub fn padded(&self, id: TensorId, mut storage: Storage) -> Result<Storage, Refusal> {
        for step in self.steps(id) {
            let Action::Pad { axis, before, after } = &step.action else { continue };
            let axis = self
                .check_private(id)
                .and_then(|()| axis_named(&self.graph[id], axis))
                .map_err(|refusal| refusal.at(step))?;
            if [before, after].iter().any(|amount| !(0..=MAX_DISTANCE).contains(amount)) {
                return Err(Refusal::new(
                    "the padding is out of range",
                    format!("pad by 0 to {MAX_DISTANCE} elements"),
                )
                .at(step));
            }
            if let Some(piece) =
                storage.dimensions.iter_mut().rfind(|each| each.coordinate.uses(axis))
            {
                piece.origin = piece.origin.clone() - *before;
                piece.extent += before + after;
            }
            check_elements(&self.graph[id], &storage).map_err(|refusal| refusal.at(step))?;
        }
        self.folded(id, storage)
    }

    /// `storage` with only a window of the axis that `fold` names, or that the stage slides along.
    fn folded(&self, id: TensorId, mut storage: Storage) -> Result<Storage, Refusal> {
        let (tensor, mut fold) =
            (&self.graph[id], self.folds.get(&id).map(|own| (Var::axis(own.0), own.1)));
        for step in self.steps(id) {
            let Action::Fold { axis, length } = &step.action else { continue };
            let axis = self
                .check_private(id)
                .and_then(|()| axis_named(tensor, axis))
                .map_err(|refusal| refusal.at(step))?;
            let refuse = |reason: &str, help: &str| Err(Refusal::new(reason, help).at(step));
            if tensor.recurrence().is_none() && self.storage_place(id).is_none()
                || self.graph.is_kept(id)
            {
                return refuse(
                    "all of the stage is needed at once",
                    "fold a recurrence, or a stage with a `store_at`",
                );
            } else if *length < 1 {
                return refuse(
                    "the length is below 1",
                    "give the number of positions that are needed at once",
                );
            } else if storage.dimensions.iter().all(|each| each.coordinate != axis.into()) {
                return refuse("the layout divides that axis", "leave it whole in `layout`");
            }
            fold = Some((axis, *length));
        }
        let holds = |each: &&mut Dimension| {
            fold.is_some_and(|own| each.coordinate == own.0.into() && each.extent > own.1)
        };
        if let Some((dimension, (_, length))) = storage.dimensions.iter_mut().find(holds).zip(fold)
        {
            (dimension.extent, dimension.is_folded) = (length, true);
        }
        Ok(storage)
    }

    fn check_private(&self, id: TensorId) -> Result<(), Refusal> {
        let (graph, name) = (&self.graph, &self.graph[id].name);
        let is_passed_out = graph.outputs().iter().any(|output| graph.owner(output.tensor) == id);
        if graph.is_output(id) {
            let reason = format!("`{name}` is an output, and outputs are dense and row-major");
            let help = "compute it in a stage of its own, and copy that to the output";
            return Err(Refusal::new(reason, help));
        }
        if is_passed_out || graph[id].takes().is_some() {
            let reason =
                format!("`{name}` shares its memory with a field that is laid out already");
            return Err(Refusal::new(
                reason,
                "in a time loop, `pack` the field, and name the copy",
            ));
        }
        Ok(())
    }

    /// The storage of a tensor that has a buffer: that of the first to have its memory.
    pub fn buffer(&self, id: TensorId) -> Result<Storage, Refusal> {
        let owner = self.graph.owner(id);
        if owner != id {
            self.padded(id, self.layout(id)?)?;
        }
        self.padded(owner, self.layout(owner)?)
    }

    /// Gives `id` to the innermost loops under `nodes` that each hold all its uses in an iteration.
    /// Says whether there were such loops.
    pub fn make_local(
        &self,
        id: TensorId,
        nodes: &mut [Node],
        outer: &mut Vec<Loop>,
    ) -> Result<bool, Refusal> {
        let graph = &self.graph;
        let holders: Vec<_> = nodes.iter().map(|node| use_of(graph, id, node)).collect();
        if holders.contains(&Use::Shared) {
            return Ok(false);
        }
        for (node, _) in nodes.iter_mut().zip(holders).filter(|(_, used)| *used == Use::Contained) {
            let Node::Loop(holder) = node else { unreachable!("only a loop contains uses") };
            outer.push(holder.header());
            let is_named = |(_, host, at): (_, &str, &str)| {
                graph[holder.owner].name == host && holder.name == at
            };
            if self.storage_place(id).is_some_and(is_named)
                || !self.make_local(id, &mut holder.body, outer)?
            {
                let mut accesses: Vec<_> =
                    sites(&holder.body).iter().flat_map(|site| site.accesses(graph, id)).collect();
                for access in &mut accesses {
                    outer.iter().for_each(|each| {
                        access.ranges.set(each.var, raddle_ir::Interval::below(each.extent))
                    });
                }
                let vars: Vec<_> = outer.iter().map(|each| each.var).collect();
                holder
                    .locals
                    .push((id, self.padded(id, storage_for(&self.layout(id)?, &accesses, &vars))?));
            }
            outer.pop();
        }
        Ok(true)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    None,
    /// Each iteration finishes the elements that it reads.
    Contained,
    Shared,
}

fn use_of(graph: &Graph, id: TensorId, node: &Node) -> Use {
    let inside = sites(std::slice::from_ref(node));
    let writers: Vec<_> = inside.iter().filter(|site| site.block.stage == id).collect();
    let is_read = inside.iter().any(|site| site.block.sources(graph).contains(&id));
    let carries = |each: &Loop| {
        each.extent > 1
            && writers.iter().flat_map(|site| site.block.bindings.iter().enumerate()).any(
                |(axis, at)| {
                    at.uses(each.var)
                        && (axis >= graph[id].rank() || graph[id].is_ordered_along(axis))
                },
            )
    };
    match node {
        _ if writers.is_empty() && !is_read => Use::None,
        Node::Loop(each) if is_read && !writers.is_empty() && !carries(each) => Use::Contained,
        _ => Use::Shared,
    }
}

fn axis_named(tensor: &Tensor, name: &str) -> Result<Var, Refusal> {
    tensor.axes.iter().position(|axis| axis.name == name).map(Var::axis).ok_or_else(|| {
        let hint = did_you_mean(name, tensor.axes.iter().map(|axis| axis.name.as_str()));
        Refusal::new(format!("`{}` has no spatial axis called `{name}`", tensor.name), hint)
    })
}

fn chosen_layout(tensor: &Tensor, dimensions: &[LayoutDimension]) -> Result<Storage, Refusal> {
    let ranges = tensor.ranges();
    let dimension = |wanted: &LayoutDimension| {
        let mut coordinate = Index::from(axis_named(tensor, &wanted.axis)?);
        for digit in &wanted.digits {
            coordinate = match *digit {
                Digit::Div(n @ 1..=MAX_ELEMENTS) if wanted.digits.len() <= 8 => coordinate / n,
                Digit::Mod(n @ 1..=MAX_ELEMENTS) if wanted.digits.len() <= 8 => coordinate % n,
                _ => {
                    return Err(Refusal::new(
                        format!("`{wanted}` is not a piece of an axis"),
                        "use at most 8 divisors, each 1 or more",
                    ));
                }
            };
        }
        let extent = coordinate.bounds(&ranges).max + 1;
        Ok(Dimension::whole(coordinate, extent))
    };
    let storage =
        Storage { dimensions: dimensions.iter().map(dimension).collect::<Result<_, _>>()? };
    check_elements(tensor, &storage)?;
    if !is_one_to_one(&storage, &tensor.shape()) {
        let help =
            "name every axis, and both parts of one that is divided, as in `c / 16` and `c % 16`";
        return Err(Refusal::new("two elements could share one place", help));
    }
    Ok(storage)
}

fn check_elements(tensor: &Tensor, storage: &Storage) -> Result<(), Refusal> {
    let most = if tensor.is_dynamic() { MAX_DYNAMIC_ELEMENTS } else { MAX_ELEMENTS };
    match storage.elements() > most {
        true => Err(Refusal::new(
            "the storage would have more than 2^40 elements",
            "use less padding, and each axis once",
        )),
        false => Ok(()),
    }
}
