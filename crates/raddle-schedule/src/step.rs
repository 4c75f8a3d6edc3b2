//! A schedule as data, and as text.

use std::fmt;
use std::ops::Range;

use raddle_ir::Dot;

use crate::gpu::{GpuIndex, Space};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub stage: String,
    pub action: Action,
    /// The bytes of the user's file that it came from.
    pub span: Option<Range<usize>>,
}

/// Loops are named by their axis, by the step that made them or, inside a segment of a cut, as
/// `segment.loop`. A name left as `None` gets the default given with each step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Defaults: the loop's name with `o` and `i` appended.
    Split {
        of: String,
        factor: i64,
        names: Option<(String, String)>,
    },
    /// Default: the loops' names joined.
    Fuse {
        loops: Vec<String>,
        name: Option<String>,
    },
    /// Permutes the named loops among the places that they hold.
    Reorder {
        loops: Vec<String>,
    },
    /// Defaults: `first` and `second`.
    Cut {
        of: String,
        at: i64,
        names: Option<(String, String)>,
    },
    Vectorize {
        of: String,
    },
    Unroll {
        of: String,
        factor: Option<i64>,
    },
    Parallel {
        of: String,
    },
    ComputeAt {
        host: String,
        at: String,
    },
    StoreAt {
        host: String,
        at: String,
    },
    /// Keeps only so many positions of an axis at a time.
    Fold {
        axis: String,
        length: i64,
    },
    Inline,
    Precompute,
    Factor,
    /// `along` is the axis whose terms the instruction is to take together.
    Narrow {
        dot: Dot,
        along: Option<String>,
    },
    Quantize,
    /// With a unit for each axis, spatial and then summed.
    RoundUp {
        units: Vec<i64>,
    },
    Stream {
        block: i64,
    },
    /// Default: `STAGE_acc`.
    Accumulate {
        at: String,
        name: Option<String>,
    },
    /// With no loop, the whole tensor is copied by a stage of its own. Default: `TENSOR_packed`.
    Pack {
        tensor: String,
        at: Option<String>,
        name: Option<String>,
    },
    /// Default: `STAGE_partial`.
    Rfactor {
        of: String,
        name: Option<String>,
    },
    Layout {
        dimensions: Vec<LayoutDimension>,
    },
    Pad {
        axis: String,
        before: i64,
        after: i64,
    },
    Prefetch {
        tensor: String,
        at: String,
        ahead: i64,
    },
    Winograd {
        tile: i64,
    },
    /// Default: `STAGE_merged`.
    Merge {
        others: Vec<String>,
        name: Option<String>,
    },
    /// Tiles the time loop that holds the stage. `tiles` has a width for each of the first axes.
    TimeTile {
        depth: i64,
        front: i64,
        tiles: Vec<i64>,
    },
    Bind {
        of: String,
        index: GpuIndex,
    },
    StoreIn {
        space: Space,
    },
    Swizzle {
        bytes: i64,
    },
    Tma,
    Pipeline {
        at: String,
        buffers: i64,
    },
    Specialize,
    /// With so many blocks on each multiprocessor.
    Persist {
        blocks: i64,
    },
    Tensorize {
        of: String,
        instruction: String,
    },
}

/// One dimension of a layout, such as `c / 16 % 4`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LayoutDimension {
    pub axis: String,
    pub digits: Vec<Digit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Digit {
    Div(i64),
    Mod(i64),
}

impl Action {
    /// Whether it changes the stages themselves, and so comes before any loop is built.
    pub fn rewrites_graph(&self) -> bool {
        use Action::*;
        matches!(
            self,
            Inline
                | Precompute
                | Factor
                | Narrow { .. }
                | Quantize
                | RoundUp { .. }
                | Stream { .. }
                | Rfactor { .. }
                | Winograd { .. }
                | Merge { .. }
                | Pack { at: None, .. }
        )
    }

    /// Whether it rearranges or marks the stage's own loops.
    pub fn shapes_loops(&self) -> bool {
        use Action::*;
        matches!(
            self,
            Split { .. }
                | Fuse { .. }
                | Reorder { .. }
                | Cut { .. }
                | Vectorize { .. }
                | Unroll { .. }
                | Parallel { .. }
                | Bind { .. }
                | Tensorize { .. }
        )
    }

    pub fn is_for_gpus(&self) -> bool {
        use Action::*;
        match self {
            Tensorize { .. } => self.dot().is_none(),
            _ => matches!(
                self,
                Bind { .. }
                    | StoreIn { .. }
                    | Swizzle { .. }
                    | Tma
                    | Pipeline { .. }
                    | Specialize
                    | Persist { .. }
            ),
        }
    }

    /// Whether it needs the copy engine or the tensor cores of a Hopper GPU.
    pub fn is_for_hopper(&self) -> bool {
        self.is_for_gpus()
            && matches!(self, Action::Tensorize { .. } | Action::Tma | Action::Specialize)
    }

    /// The processor's instruction that a `tensorize` names.
    pub fn dot(&self) -> Option<Dot> {
        let Action::Tensorize { instruction, .. } = self else { return None };
        Dot::named(instruction)
    }
}

impl Step {
    pub fn new(stage: impl Into<String>, action: Action) -> Step {
        Step { stage: stage.into(), action, span: None }
    }
}

impl LayoutDimension {
    pub fn whole(axis: &str) -> LayoutDimension {
        LayoutDimension { axis: axis.to_owned(), digits: Vec::new() }
    }

    pub fn digit(axis: &str, digit: Digit) -> LayoutDimension {
        LayoutDimension { axis: axis.to_owned(), digits: vec![digit] }
    }
}

impl fmt::Display for LayoutDimension {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.axis)?;
        self.digits.iter().try_for_each(|digit| match digit {
            Digit::Div(n) => write!(f, " / {n}"),
            Digit::Mod(n) => write!(f, " % {n}"),
        })
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let one =
            |name: &Option<String>| name.as_ref().map_or(String::new(), |n| format!(" -> {n}"));
        let two = |names: &Option<(String, String)>| {
            one(&names.as_ref().map(|(a, b)| format!("{a}, {b}")))
        };
        match self {
            Action::Split { of, factor, names } => write!(f, "split({of}, {factor}){}", two(names)),
            Action::Fuse { loops, name } => write!(f, "fuse({}){}", loops.join(", "), one(name)),
            Action::Reorder { loops } => write!(f, "reorder({})", loops.join(", ")),
            Action::Cut { of, at, names } => write!(f, "cut({of}, {at}){}", two(names)),
            Action::Vectorize { of } => write!(f, "vectorize({of})"),
            Action::Unroll { of, factor: None } => write!(f, "unroll({of})"),
            Action::Unroll { of, factor: Some(n) } => write!(f, "unroll({of}, {n})"),
            Action::Parallel { of } => write!(f, "parallel({of})"),
            Action::ComputeAt { host, at } => write!(f, "compute_at({host}, {at})"),
            Action::StoreAt { host, at } => write!(f, "store_at({host}, {at})"),
            Action::Fold { axis, length } => write!(f, "fold({axis}, {length})"),
            Action::Precompute => write!(f, "precompute()"),
            Action::Inline => write!(f, "inline()"),
            Action::Accumulate { at, name } => write!(f, "accumulate({at}){}", one(name)),
            Action::Pack { tensor, at: None, name } => write!(f, "pack({tensor}){}", one(name)),
            Action::Pack { tensor, at: Some(at), name } => {
                write!(f, "pack({tensor}, {at}){}", one(name))
            }
            Action::Rfactor { of, name } => write!(f, "rfactor({of}){}", one(name)),
            Action::Layout { dimensions } => {
                let shown: Vec<_> = dimensions.iter().map(ToString::to_string).collect();
                write!(f, "layout({})", shown.join(", "))
            }
            Action::Pad { axis, before, after } => write!(f, "pad({axis}, {before}, {after})"),
            Action::Prefetch { tensor, at, ahead } => {
                write!(f, "prefetch({tensor}, {at}, {ahead})")
            }
            Action::Merge { others, name } => {
                write!(f, "merge({}){}", others.join(", "), one(name))
            }
            Action::Winograd { tile } => write!(f, "winograd({tile})"),
            Action::TimeTile { depth, front, tiles } => {
                let tiles: String = tiles.iter().map(|width| format!(", {width}")).collect();
                write!(f, "time_tile({depth}, {front}{tiles})")
            }
            Action::Bind { of, index } => write!(f, "bind({of}, {index})"),
            Action::StoreIn { space } => write!(f, "store_in({space})"),
            Action::Swizzle { bytes } => write!(f, "swizzle({bytes})"),
            Action::Tma => write!(f, "tma()"),
            Action::Pipeline { at, buffers } => write!(f, "pipeline({at}, {buffers})"),
            Action::Specialize => write!(f, "specialize()"),
            Action::Persist { blocks } => write!(f, "persist({blocks})"),
            Action::RoundUp { units } => {
                write!(
                    f,
                    "round_up({})",
                    Vec::from_iter(units.iter().map(i64::to_string)).join(", ")
                )
            }
            Action::Stream { block } => write!(f, "stream({block})"),
            Action::Factor => write!(f, "factor()"),
            Action::Narrow { dot, along: None } => write!(f, "narrow({})", dot.name()),
            Action::Narrow { dot, along: Some(axis) } => {
                write!(f, "narrow({}, {axis})", dot.name())
            }
            Action::Quantize => write!(f, "quantize()"),
            Action::Tensorize { of, instruction } => write!(f, "tensorize({of}, {instruction})"),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.stage, self.action)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "schedule {{")?;
        self.steps.iter().try_for_each(|step| writeln!(f, "  {step}"))?;
        writeln!(f, "}}")
    }
}
