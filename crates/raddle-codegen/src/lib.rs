//! Lowering and C emission for raddle.
