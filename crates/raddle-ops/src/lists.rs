//! Shapes and subscripts, written as lists whose parts are single items or runs of them.

use raddle_ir::{Extent, Index, Subscript};

/// `shape![x.shape[..2], 1, height]`, of extents.
macro_rules! shape {
    ($($part:expr),* $(,)?) => { list!(raddle_ir::Extent: $($part),*) };
}

/// `indices![at[..2], 0, &at[2] + 1]`.
macro_rules! indices {
    ($($part:expr),* $(,)?) => { list!(raddle_ir::Index: $($part),*) };
}

/// `load!(x, at[0], row.looked_up(), at[2..])` is that element of the value `x`.
macro_rules! load {
    ($value:expr, $($part:expr),* $(,)?) => {
        $value.lookup(list!(raddle_ir::Subscript: $($part),*))
    };
}

macro_rules! list {
    ($item:ty: $($part:expr),*) => {{
        let mut list = Vec::<$item>::new();
        $($crate::lists::Part::append_to(&$part, &mut list);)*
        list
    }};
}

pub trait Part<T> {
    fn append_to(&self, list: &mut Vec<T>);
}

macro_rules! single_parts {
    ($($part:ty => $item:ty),*) => {$(
        impl Part<$item> for $part {
            fn append_to(&self, list: &mut Vec<$item>) {
                list.push(self.clone().into());
            }
        }
    )*};
}
single_parts!(i64 => i64, i64 => Extent, Extent => Extent, i64 => Index, Index => Index);
single_parts!(i64 => Subscript, Index => Subscript, Subscript => Subscript);

macro_rules! run_parts {
    ($($run:ty),*) => {$(
        impl<T, P: Part<T>> Part<T> for $run {
            fn append_to(&self, list: &mut Vec<T>) {
                self.iter().for_each(|part| part.append_to(list));
            }
        }
    )*};
}
run_parts!([P], Vec<P>, Option<P>);

impl<T, P: Part<T> + ?Sized> Part<T> for &P {
    fn append_to(&self, list: &mut Vec<T>) {
        P::append_to(self, list);
    }
}

pub fn inserted<T: Clone>(items: &[T], position: usize, item: impl Into<T>) -> Vec<T> {
    [&items[..position], &[item.into()], &items[position..]].concat()
}

pub fn removed<T: Clone>(items: &[T], position: usize) -> Vec<T> {
    [&items[..position], &items[position + 1..]].concat()
}

pub fn replaced<T: Clone>(items: &[T], position: usize, item: impl Into<T>) -> Vec<T> {
    [&items[..position], &[item.into()], &items[position + 1..]].concat()
}
