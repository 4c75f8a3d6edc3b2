//! A tensor, and the stage that computes it.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::integers::Contents;
use crate::{
    BinaryOp, Condition, Constant, DType, Expr, Extent, Index, Interval, Ranges, Recurrence,
    Scalar, Update, Var,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TensorId(pub u32);

impl TensorId {
    pub fn position(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// An identifier, distinct among the stage's axes.
    pub name: String,
    pub extent: Extent,
}

impl Axis {
    pub fn new(name: impl Into<String>, extent: impl Into<Extent>) -> Axis {
        Axis { name: name.into(), extent: extent.into() }
    }

    /// Axes named `i`, `j`, `k`, ... over `shape`.
    pub fn lettered(shape: impl IntoIterator<Item = Extent>) -> Vec<Axis> {
        let name = |n: usize| match ('i'..='z').nth(n) {
            Some(letter) => letter.to_string(),
            None => format!("z{n}"),
        };
        shape.into_iter().enumerate().map(|(n, extent)| Axis::new(name(n), extent)).collect()
    }

    /// The most values that it has. Loops and storage are made for so many.
    pub fn size(&self) -> i64 {
        self.extent.get()
    }

    /// That `index` is one of its values in the present run.
    pub fn holds(&self, index: &Index) -> [Condition; 2] {
        [Condition(index.clone()), Condition::less(index.clone(), self.extent.index())]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reducer {
    Sum,
    Prod,
    Maximum,
    Minimum,
}

impl Reducer {
    pub fn name(self) -> &'static str {
        ["sum", "prod", "maximum", "minimum"][self as usize]
    }

    pub fn op(self) -> BinaryOp {
        [BinaryOp::Add, BinaryOp::Mul, BinaryOp::Max, BinaryOp::Min][self as usize]
    }

    /// The result of reducing nothing.
    pub fn identity(self, dtype: DType) -> Expr {
        let value = [Scalar::Int(0), Scalar::Int(1), dtype.lowest(), dtype.highest()];
        Expr::constant(dtype, value[self as usize])
    }
}

/// How a tensor's elements are computed. In `body`, the tensor's axes are the first variables
/// and `reduction`'s axes follow them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stage {
    /// Empty for an elementwise stage, whose `reducer` means nothing.
    pub reduction: Vec<Axis>,
    pub reducer: Reducer,
    pub body: Expr,
    pub update: Option<Update>,
    /// [`crate::Graph::add_stage`] finds it.
    pub recurrence: Option<Recurrence>,
    /// Whether the limits of the reduction leave one point, which then needs no running result.
    pub has_one_term: bool,
}

impl Stage {
    pub fn map(body: Expr) -> Stage {
        let (reduction, update, recurrence) = Default::default();
        Stage { reduction, reducer: Reducer::Sum, body, update, recurrence, has_one_term: false }
    }

    /// Whether it has nothing but its body: no reduction, update or recurrence.
    pub fn is_plain_map(&self) -> bool {
        *self == Stage::map(self.body.clone())
    }

    pub fn update(base: TensorId, region: Vec<(i64, Extent)>, value: Expr) -> Stage {
        Stage { update: Some(Update { base, region }), ..Stage::map(value) }
    }

    pub fn reduce(reducer: Reducer, reduction: Vec<Axis>, body: Expr) -> Stage {
        if reduction.iter().any(|axis| axis.size() == 0) {
            return Stage::map(reducer.identity(body.dtype()));
        }
        Stage { reduction, reducer, ..Stage::map(body) }
    }

    pub fn is_reduction(&self) -> bool {
        !self.reduction.is_empty()
    }

    /// The reduction as one expression over `rank` axes, if it has a fixed number of at most `most` terms.
    pub fn written_out(&self, rank: usize, most: i64) -> Option<Expr> {
        let shape = self.reduction.iter().map(|axis| axis.extent.index().as_constant());
        let shape = shape.collect::<Option<Vec<_>>>()?;
        let count = shape.iter().fold(1i64, |all, &own| all.saturating_mul(own));
        let term =
            |n: i64| self.body.at(&[Index::axes(rank), Index::from(n).unflatten(&shape)].concat());
        // A sum of negative zeros starts from a positive one.
        let start =
            (self.is_reduction() && self.reducer == Reducer::Sum && self.body.dtype().is_float())
                .then(|| self.body.like(0.0));
        let terms = Vec::from_iter((0..count).take_while(|_| count <= most).map(term));
        let combine = |all: Expr, own: Expr| all.binary(self.reducer.op(), own);
        // Each row is reduced by itself, so that windows that overlap share their rows.
        let rows = terms.chunks(shape.last().map_or(1, |&row| row.max(1) as usize));
        let reduce_row = |row: &[Expr]| start.iter().chain(row).cloned().reduce(combine);
        let all = rows.filter_map(reduce_row).reduce(combine)?;
        // Its readers were told that it is no product, and so must not fuse it.
        let is_bare = self.is_reduction() && self.reducer != Reducer::Sum;
        Some(if is_bare && all.dtype().is_float() { all.rounded() } else { all })
    }
}

#[derive(Clone, Debug)]
pub enum Definition {
    Input,
    Constant(Constant),
    Stage(Stage),
    /// A counter or a state of the time loop with this number.
    Looped {
        number: usize,
        sources: Vec<TensorId>,
        takes: Option<TensorId>,
        /// Whether it is what the loop leaves.
        is_last: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Tensor {
    /// An identifier, distinct in the graph. Schedules call the tensor by it.
    pub name: String,
    /// What the source file calls the tensor, or the node that made it. Any text.
    pub label: String,
    pub dtype: DType,
    pub axes: Vec<Axis>,
    pub definition: Definition,
    /// The stage of a size that must be known before it is computed.
    pub awaits: Option<TensorId>,
    /// Of a constant, once it has been read.
    pub contents: Arc<OnceLock<Option<Contents>>>,
}

impl Tensor {
    pub fn rank(&self) -> usize {
        self.axes.len()
    }

    pub fn shape(&self) -> Vec<i64> {
        self.axes.iter().map(Axis::size).collect()
    }

    pub fn extents(&self) -> Vec<Extent> {
        self.axes.iter().map(|axis| axis.extent.clone()).collect()
    }

    pub fn elements(&self) -> i64 {
        self.axes.iter().map(Axis::size).product()
    }

    /// Its size when dense.
    pub fn bytes(&self) -> i64 {
        self.elements() * self.dtype.bytes() as i64
    }

    pub fn stage(&self) -> Option<&Stage> {
        match &self.definition {
            Definition::Stage(stage) => Some(stage),
            _ => None,
        }
    }

    pub fn is_reduction(&self) -> bool {
        self.stage().is_some_and(Stage::is_reduction)
    }

    /// The spatial axes, then the reduction's.
    pub fn all_axes(&self) -> impl Iterator<Item = &Axis> {
        self.axes.iter().chain(self.stage().into_iter().flat_map(|stage| &stage.reduction))
    }

    /// How many times the body is evaluated.
    pub fn points(&self) -> i64 {
        self.domain().iter().map(|(_, count)| count.get()).product()
    }

    /// The values that the body's variables take.
    pub fn ranges(&self) -> Ranges {
        let mut ranges = Ranges::of_axes(self.all_axes().map(Axis::size));
        for (axis, (first, count)) in self.update().iter().flat_map(|own| &own.region).enumerate() {
            ranges.set(Var::axis(axis), Interval::new(*first, first + count.get() - 1));
        }
        ranges
    }

    /// Whether an extent or a value depends on a size that is known only at run time.
    pub fn is_dynamic(&self) -> bool {
        self.any_index(Index::is_dynamic)
    }

    /// Whether the same points are computed in every run.
    pub fn has_fixed_points(&self) -> bool {
        let counts = self.domain().into_iter().map(|own| own.1);
        !counts.chain(self.axes.iter().map(|axis| &axis.extent)).any(Extent::is_dynamic)
    }

    /// Whether a dynamic extent, or an index in its value, passes `test`.
    pub fn any_index(&self, test: impl Fn(&Index) -> bool + Copy) -> bool {
        let region = self.update().into_iter().flat_map(|own| &own.region).map(|own| &own.1);
        let mut extents = self.all_axes().map(|axis| &axis.extent).chain(region);
        extents.any(|extent| extent.is_dynamic() && test(&extent.index()))
            || self.stage().is_some_and(|stage| stage.body.any_index(test))
    }

    /// The distinct other tensors that its body reads.
    pub fn loaded(&self) -> Vec<TensorId> {
        let (mut loaded, own) = (Vec::new(), self.recurrence().map(|each| each.own));
        let mut note = |node: &Expr| {
            let read = node.as_load().map(|load| load.tensor);
            loaded.extend(read.filter(|id| read != own && !loaded.contains(id)));
        };
        self.stage().into_iter().for_each(|stage| stage.body.visit(&mut note));
        loaded
    }

    /// The distinct tensors that its value depends on directly.
    pub fn sources(&self) -> Vec<TensorId> {
        if let Definition::Looped { sources, .. } = &self.definition {
            return sources.clone();
        }
        let mut sources = self.loaded();
        sources.extend(self.takes().filter(|base| !sources.contains(base)));
        sources.extend(self.awaits.filter(|size| !sources.contains(size)));
        sources
    }
}
