//! Arrays indexed by a kernel's `usize`. A run-time index selects among all of the items.
//!
//! An array exists only while the kernel is lowered: each item is a value of its own in the IR.
//!
//! ```text
//! x = v[i]      =>    x = select(i == 2, v2, select(i == 1, v1, v0))
//! v[i] = x      =>    v0 = select(i == 0, x, v0);  v1 = select(i == 1, x, v1);  ..
//! ```

use super::{Carry, Restore, indirect::unrecorded, listed};
use crate::{
    LowerErrorKind, Scalar, Value,
    trace::{Val, trace, watching_here},
};
use cutile_ir::Predicate;
use std::ops::{Index, IndexMut};

/// Checks `index`, and returns it if it is a constant within bounds.
#[track_caller]
fn checked(index: Scalar<usize>, len: usize) -> Option<usize> {
    trace(|t| {
        let inside = t.compare_to(Predicate::Lt, index.val(), len as i128);
        t.check(inside, &format!("index out of bounds: the len is {len}"));
    });
    index.val().as_int().map(|index| index as usize).filter(|&index| index < len)
}

/// Makes `item` equal to `other` where `index` is `position`.
#[track_caller]
fn replace_if(index: Scalar<usize>, position: usize, item: &mut dyn Carry, other: &dyn Carry) {
    let mut old = Vec::new();
    let mut new = Vec::new();
    item.save(&mut old);
    other.save(&mut new);
    let chosen: Vec<Val> = trace(|t| {
        let choosable = |(old, new): (&Val, &Val)| old == new || (old.is_data() && new.is_data());
        if old.len() != new.len() || !old.iter().zip(&new).all(choosable) {
            t.fail(LowerErrorKind::Unsupported {
                what: "a run-time index into an array of tensors, views, references or options",
                remedy: "make the index a constant, as in `for i in (0..N).unroll()`",
            });
        }
        let here = t.compare_to(Predicate::Eq, index.val(), position as i128);
        old.iter()
            .zip(&new)
            .map(|(&old, &new)| if old == new { old } else { t.select(here, new, old) })
            .collect()
    });
    item.restore(&mut Restore(chosen.iter()));
}

/// A copy of the item at `index`.
#[track_caller]
fn selected<T: Carry + Clone>(items: &[T], index: Scalar<usize>) -> T {
    let mut found = items.first().map_or_else(T::unset, copy_of);
    for (position, item) in items.iter().enumerate().skip(1) {
        replace_if(index, position, &mut found, item);
    }
    found
}

/// Indexing calls no `clone` in Rust, so the user's may only provide the addresses in references.
fn copy_of<T: Carry + Clone>(item: &T) -> T {
    let mut copy = unrecorded(|| item.clone());
    copy.restore(&mut Restore(listed(item).iter()));
    copy
}

impl<T: Carry + Clone> Index<Scalar<usize>> for [T] {
    type Output = T;

    #[track_caller]
    fn index(&self, index: Scalar<usize>) -> &T {
        match checked(index, self.len()) {
            Some(known) => &self[known],
            // `Index` must lend its result. This costs a few bytes, once for each lowering.
            None => Box::leak(Box::new(selected(self, index))),
        }
    }
}

impl<T: Carry + Clone> IndexMut<Scalar<usize>> for [T] {
    #[track_caller]
    fn index_mut(&mut self, index: Scalar<usize>) -> &mut T {
        if let Some(known) = checked(index, self.len()) {
            return &mut self[known];
        }
        if index.val().as_int().is_none() {
            let what = "borrowing an array's item mutably by a run-time index";
            let remedy = "assign to it instead, or use `(..).unroll()` for the loop";
            trace(|t| t.fail(LowerErrorKind::Unsupported { what, remedy }));
        }
        Box::leak(Box::new(selected(self, index)))
    }
}

/// An assignment to `items[index]`, or to a part of it.
#[track_caller]
pub fn update<T: Carry + Clone>(
    items: &mut [T],
    index: Scalar<usize>,
    assign: impl FnOnce(&mut T),
) {
    if let Some(known) = checked(index, items.len()) {
        return assign(&mut items[known]);
    }
    let mut changed = selected(items, index);
    assign(&mut changed);
    for (position, item) in items.iter_mut().enumerate() {
        replace_if(index, position, item, &changed);
    }
    watching_here(&mut |t| t.note_assignment(items.describe()));
}

/// `std::array::from_fn`, with indices that a kernel can compute with.
pub fn from_fn<T, const N: usize>(mut item: impl FnMut(Scalar<usize>) -> T) -> [T; N] {
    std::array::from_fn(|index| item(Scalar::constant(index)))
}
