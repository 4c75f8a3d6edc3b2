//! Sizes past which a program is refused. All lie far above real use.

/// Spatial and reduction axes of one stage, together.
pub const MAX_AXES: usize = 32;
/// Elements of one tensor, and the extent of one axis.
pub const MAX_ELEMENTS: i64 = 1 << 40;
/// Points that one stage visits: its elements times its reduction's length.
pub const MAX_POINTS: i64 = 1 << 52;
/// The same two for a tensor at the largest of its dynamic sizes, which few runs reach.
pub const MAX_DYNAMIC_ELEMENTS: i64 = 1 << 50;
pub const MAX_DYNAMIC_POINTS: i64 = 1 << 58;
/// The size of any coefficient, divisor or constant in an index.
pub const MAX_COEFFICIENT: i64 = 1 << 40;
/// Operations in one stage's expression, counting a shared one at each use.
pub const MAX_EXPRESSION_SIZE: u32 = 20_000;
/// Nesting of one stage's expression.
pub const MAX_EXPRESSION_DEPTH: u32 = 256;
/// Dimensions of one program whose sizes are known only at run time.
pub const MAX_SIZES: usize = 4096;
/// The largest value of such a size.
pub const MAX_SIZE: i64 = 1 << 24;
