//! The variables of indices.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An integer variable. The terms of an index are sorted in the order of these kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Var {
    /// The axis at this position of the stage that the index belongs to.
    Axis(u32),
    /// A loop of a kernel.
    Loop(u32),
    /// A sum of loops that a proof takes as a whole.
    Sum(u32),
    /// The same two, for the second of two accesses that a proof compares.
    OtherLoop(u32),
    OtherSum(u32),
    Strip(StripVar),
    /// A dynamic size. It carries its largest value, so that a proof holds for all sizes unasked.
    Size {
        most: u32,
        position: u16,
        can_be_zero: bool,
    },
    /// The subscript along this axis of a load, where that depends on data.
    Lookup(u32),
    OtherLookup(u32),
    /// An integer that an instruction has computed.
    Value(u32),
}

/// The variables of a loop over scalable vectors. Such loops never nest, so one set serves all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StripVar {
    /// The first lane of the present strip.
    Start,
    /// A loop that runs once, on all the lanes that the machine has.
    Whole,
    Lane,
    /// The lane again, under a name that passes take for the same in all lanes.
    Position,
}

impl Var {
    pub fn axis(position: usize) -> Var {
        Var::Axis(position as u32)
    }

    pub fn as_axis(self) -> Option<usize> {
        if let Var::Axis(position) = self { Some(position as usize) } else { None }
    }

    /// For an index that has no variables but axes.
    pub fn expect_axis(self) -> usize {
        self.as_axis().expect("the index has only axes")
    }

    pub fn as_size(self) -> Option<usize> {
        if let Var::Size { position, .. } = self { Some(position.into()) } else { None }
    }

    pub fn is_size(self) -> bool {
        self.as_size().is_some()
    }
}

impl fmt::Display for Var {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Var::Axis(n) => write!(f, "axis{n}"),
            Var::Loop(n) => write!(f, "v{n}"),
            Var::Size { position, .. } => write!(f, "size{position}"),
            Var::Value(n) => write!(f, "x{n}"),
            Var::Strip(own) => write!(f, "{}", format!("{own:?}").to_lowercase()),
            other => write!(f, "{other:?}"),
        }
    }
}
