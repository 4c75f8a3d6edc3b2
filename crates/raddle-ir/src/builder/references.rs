//! Arithmetic on borrowed expressions and indices.

use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use crate::{Expr, Index, Subscript};

macro_rules! on_reference {
    ($owned:ty: $($op:ident $method:ident),*) => {
        $(impl<T> $op<T> for &$owned where $owned: $op<T, Output = $owned> {
            type Output = $owned;
            fn $method(self, other: T) -> $owned {
                self.clone().$method(other)
            }
        })*

        impl Neg for &$owned {
            type Output = $owned;
            fn neg(self) -> $owned {
                -self.clone()
            }
        }
    };
}
on_reference!(Index: Add add, Sub sub, Mul mul, Div div, Rem rem);
on_reference!(Expr: Add add, Sub sub, Mul mul, Div div);

impl From<&Index> for Index {
    fn from(index: &Index) -> Index {
        index.clone()
    }
}

impl From<i64> for Subscript {
    fn from(constant: i64) -> Subscript {
        Index::from(constant).into()
    }
}
