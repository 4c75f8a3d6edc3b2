//! The instructions that multiply the small integers in two 32-bit words, and add the products to an `i32`.

use serde::{Deserialize, Serialize};

use crate::{DType, Graph, Interval, Tensor};

/// All are exact, and wrap as the plain sum does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Dot {
    I16,
    U8I8,
    /// The signed factors are from -64 to 64, so that two products fit in 16 bits.
    U8I7,
    I8,
}

impl Dot {
    pub const ALL: [Dot; 4] = [Dot::I16, Dot::U8I8, Dot::U8I7, Dot::I8];

    pub fn name(self) -> &'static str {
        ["dot_i16", "dot_u8i8", "dot_u8i7", "dot_i8"][self as usize]
    }

    pub fn named(name: &str) -> Option<Dot> {
        Dot::ALL.into_iter().find(|own| own.name() == name)
    }

    /// Of its two operands.
    pub fn types(self) -> [DType; 2] {
        use DType::{I8, I16, U8};
        [[I16, I16], [U8, I8], [U8, I8], [I8, I8]][self as usize]
    }

    /// What each operand may hold.
    pub fn values(self) -> [Interval; 2] {
        let [first, second] = self.types().map(DType::values);
        [first, if self == Dot::U8I7 { Interval::new(-64, 64) } else { second }]
    }

    pub fn terms(self) -> i64 {
        4 / self.types()[0].bytes() as i64
    }

    /// Whether the tensor sums products of `i32` casts of its operands, in either order.
    pub fn computes(self, graph: &Graph, tensor: &Tensor) -> bool {
        let product = tensor.contraction().filter(|_| tensor.dtype == DType::I32);
        let Some((product, loads)) = product.and_then(|own| Some((own, own.operands()?))) else {
            return false;
        };
        let fits = |factor: usize, operand: usize| {
            graph[loads[factor].tensor].dtype == self.types()[operand]
                && self.values()[operand].contains(graph.integer_values(product.factors[factor]))
        };
        fits(0, 0) && fits(1, 1) || fits(1, 0) && fits(0, 1)
    }
}
