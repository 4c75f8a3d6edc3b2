//! Gives a contraction's operands and axes their roles in a register tile.

use raddle_ir::{
    Atom, Axis, Contraction, Dot, ExprKind, Index, Load, Stage, Subscript, Tensor, TensorId, Var,
};
use raddle_schedule::verify::{Verdict, judge};

use super::integers::word_axis;
use super::is_repeatable;
use crate::planner::{Planner, uses_axis};

/// The most instructions in a term that is written out for a whole tile.
const MAX_TERM_COST: u32 = 32;

/// Axes are given by position.
pub struct TiledProduct {
    /// The operand whose elements are broadcast, one for each row of a tile.
    pub rows_operand: Load,
    /// The operand that is read in vectors.
    pub columns_operand: Load,
    /// The axis along the vectors.
    pub column: usize,
    /// How many consecutive columns share their rows' operand, as those of a group do.
    pub run: i64,
    /// The axes that only the rows' operand has.
    pub rows: Vec<usize>,
    /// The last such axis that cannot be among them, since one of those is dynamic.
    pub lines: Option<usize>,
    /// The instruction that can take several terms at once, and the summed axis that those are along.
    pub dot: Option<(Dot, usize)>,
}

impl TiledProduct {
    pub fn of(planner: &Planner, id: TensorId) -> Option<TiledProduct> {
        let tensor = &planner.graph()[id];
        let is_plain = tensor.contraction().is_some_and(|own| own.operands().is_some());
        let [a, b] = &operands(tensor)?;
        let candidates = [(b, a), (a, b)]
            .into_iter()
            .filter_map(|(rows, columns)| TiledProduct::with_roles(planner, id, rows, columns))
            .filter(|own| is_plain || !own.rows.is_empty());
        // Weights are packed for free, and so are the better operand to need in vectors.
        let merit = |each: &TiledProduct| {
            (
                each.run >= planner.lanes(id),
                planner.is_constant(each.columns_operand.tensor),
                each.column,
            )
        };
        let (found, graph) = (candidates.max_by_key(merit)?, planner.graph());
        let mut dots = planner.dots().map(|own| own.0).filter(|own| own.computes(graph, tensor));
        let dot = dots.find_map(|own| Some((own, word_axis(graph, tensor, own.terms())?)));
        Some(TiledProduct { dot, ..found })
    }

    /// The axis of the columns' operand that runs along the vectors.
    pub fn panel_axis(&self) -> Option<usize> {
        let column = Index::axis(self.column);
        self.columns_operand.subscripts.iter().position(|each| each.as_affine() == Some(&column))
    }

    /// The axis of the rows' operand whose neighbours share a word of the dot product.
    pub fn word_axis(&self) -> Option<usize> {
        let var = Var::axis(self.dot?.1);
        self.rows_operand.affine()?.iter().position(|own| own.uses(var))
    }

    /// Whether the columns' operand costs about as much to compute as to pack, as scaled keys do,
    /// and so is best computed a panel at a time.
    pub fn makes_panels(&self, planner: &Planner, id: TensorId) -> bool {
        const MAX_COST: u32 = 5;
        /// Each block of rows computes it again, and more rows make a pass of its own cheap.
        const MAX_ROWS: i64 = 256;
        let source = self.columns_operand.tensor;
        let axes = planner.graph()[id].axes.iter().enumerate();
        let rows: i64 = axes
            .filter(|each| !uses_axis(&self.columns_operand, each.0))
            .map(|each| each.1.size())
            .product();
        let is_cheap = |stage: &Stage| {
            !stage.is_reduction() && stage.body.cost() <= MAX_COST && stage.body.loads().len() == 1
        };
        let is_plain = |each: &Subscript| {
            each.as_affine()
                .is_some_and(|index| index.as_var().is_some() || index.as_constant().is_some())
        };
        planner.is_movable(source)
            && self.dot.is_none()
            && planner.only_reader(source) == Some(id)
            && source != self.rows_operand.tensor
            && !planner.is_constant(source)
            && (2..=MAX_ROWS).contains(&rows)
            && self.run == planner.graph()[id].axes[self.column].size()
            && self.columns_operand.subscripts.iter().all(is_plain)
            && planner.graph()[source].stage().is_some_and(is_cheap)
            && finished_by(planner, source).is_none()
    }

    fn with_roles(
        planner: &Planner,
        id: TensorId,
        rows_operand: &Load,
        columns_operand: &Load,
    ) -> Option<TiledProduct> {
        let tensor = &planner.graph()[id];
        let (subscripts, _) = (rows_operand.affine()?, columns_operand.affine()?);
        let long_axes = || (0..tensor.rank()).filter(|&axis| tensor.axes[axis].size() > 1);
        let run = |axis: usize| {
            let mut uses = subscripts
                .iter()
                .flat_map(Index::terms)
                .filter(|term| term.0.any_var(&mut |var| var == Var::axis(axis)));
            match (uses.next(), uses.next()) {
                (None, _) => tensor.axes[axis].size(),
                (Some((Atom::Div(number, group), _)), None) if **number == Index::axis(axis) => {
                    *group
                }
                _ => 1,
            }
        };
        let column =
            long_axes().rfind(|&axis| uses_axis(columns_operand, axis) && run(axis) > 1)?;
        let mut rows: Vec<_> =
            long_axes().filter(|&axis| !uses_axis(columns_operand, axis)).collect();
        // Rows become one loop, which only its outermost axis can end early.
        let first = rows.iter().rposition(|&axis| tensor.axes[axis].extent.is_dynamic());
        let lines = rows.drain(..first.unwrap_or(0)).next_back();
        // A matrix that is read once, along its rows, is better summed in vectors than transposed.
        let is_along_rows =
            planner.load_address(id, columns_operand).stride(Var::axis(column)) != Some(1);
        let is_transposed = is_along_rows && !planner.is_constant(columns_operand.tensor);
        // A window that one filter slides along the columns is a stencil.
        let slides = columns_operand.affine()?.iter().any(|index| {
            index.uses(Var::axis(column))
                && index.any_var(|var| var.as_axis() >= Some(tensor.rank()))
        });
        if rows.is_empty() && (is_transposed || slides) {
            return None;
        }
        Some(TiledProduct {
            rows_operand: rows_operand.clone(),
            columns_operand: columns_operand.clone(),
            column,
            run: run(column),
            rows,
            lines,
            dot: None,
        })
    }
}

/// The two reads that a reduction combines at each point of its domain, whether by a product or as
/// in a distance. Those of a distance are stored in the result's type.
pub fn operands(tensor: &Tensor) -> Option<[Load; 2]> {
    if let Some(plain) = tensor.contraction().and_then(Contraction::operands) {
        return Some(plain.map(Load::clone));
    }
    let (stage, domain) =
        (tensor.stage().filter(|own| own.is_reduction())?, tensor.reduction_domain());
    let term = domain.as_ref().map_or(&stage.body, |domain| &domain.term);
    let mut is_plain =
        domain.iter().all(|own| own.limits.is_empty()) && term.cost() <= MAX_TERM_COST;
    term.visit(&mut |node| {
        is_plain &= !matches!(node.kind(), ExprKind::If(..) | ExprKind::Index(_))
            && (node.as_load().is_none() || node.dtype() == tensor.dtype)
    });
    let is_summed = |load: &&Load| {
        load.affine().is_some()
            && (tensor.rank()..tensor.all_axes().count()).any(|axis| uses_axis(load, axis))
    };
    let loads = <[&Load; 2]>::try_from(term.loads()).ok()?;
    (is_plain && loads.iter().all(is_summed)).then(|| loads.map(Load::clone))
}

/// Whether it is a reduction over constants, which is work enough for a kernel of its own.
pub fn has_weights(planner: &Planner, id: TensorId) -> bool {
    let tensor = &planner.graph()[id];
    tensor.contraction().is_some()
        && tensor.sources().iter().any(|&source| planner.is_constant(source))
}

/// The contraction that only `id` reads, an element for an element.
pub fn finished_by(planner: &Planner, id: TensorId) -> Option<TensorId> {
    let (graph, tensor) = (planner.graph(), &planner.graph()[id]);
    let loads = tensor
        .stage()
        .filter(|stage| {
            !stage.is_reduction() && stage.recurrence.is_none() && is_repeatable(planner, id)
        })?
        .body
        .loads();
    let axes: Vec<_> = tensor
        .axes
        .iter()
        .map(Axis::size)
        .enumerate()
        .map(|(axis, size)| (Var::axis(axis), size))
        .collect();
    let is_finished = |load: &&&Load| {
        let source = load.tensor;
        planner.is_movable(source)
            && planner.only_reader(source) == Some(id)
            && planner.is_constant(source) == planner.is_constant(id)
            && loads.iter().filter(|other| other.tensor == source).count() == 1
            && (TiledProduct::of(planner, source).is_some() || has_weights(planner, source))
            && load.affine().is_some_and(|subscripts| {
                judge(&axes, &subscripts, &[], &graph[source].shape()) == Verdict::Exact
            })
    };
    loads
        .iter()
        .filter(is_finished)
        .map(|load| load.tensor)
        .max_by_key(|&source| graph[source].points())
}
