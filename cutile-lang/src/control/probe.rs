//! Asks rustc about the result of a call into `core`, for what the name of its type does not say.
//!
//! ```text
//! items.cloned()    =>    match items.cloned() { result => { Type::of(&result).items().noted().is_cloned(); result } }
//! ```

use super::{
    Carry,
    derived::{expect, note_copy},
    indirect::{iterated_in, unrecorded},
};
use std::{
    any::type_name,
    iter::{FlatMap, Flatten},
    marker::PhantomData,
};

/// The type of a call's result. rustc takes a method of its own where it knows that the bound holds,
/// and otherwise that of [`CopiedType`], or at last that of [`AnyType`].
pub struct Type<T>(PhantomData<T>);

impl<T> Type<T> {
    /// That of `value`.
    pub fn of(_value: &T) -> Self {
        Self(PhantomData)
    }

    /// Notes that its `clone` is called.
    #[track_caller]
    pub fn is_cloned(self) {
        expect(type_name::<T>(), "clone");
    }
}

impl<T: Carry> Type<T> {
    /// Tells the tracer what is known about its `clone` and its `default`.
    #[track_caller]
    pub fn noted(self) -> Self {
        T::note_derives();
        self
    }
}

impl<T: IntoIterator> Type<T> {
    /// The type of its items.
    pub fn items(self) -> Type<T::Item> {
        Type(PhantomData)
    }
}

impl<T: Default> Type<T> {
    /// Calls `default`, so that one which is a helper is seen to be, although `core` had no need of it.
    pub fn try_default(self) {
        unrecorded(T::default);
    }
}

impl<I: Iterator<Item: IntoIterator>> Type<Flatten<I>> {
    /// Notes that `core` iterates over each item.
    #[track_caller]
    pub fn is_flattened(self) {
        iterated_in::<I::Item>(None);
    }
}

impl<I, Items: IntoIterator, F> Type<FlatMap<I, Items, F>> {
    /// Notes that `core` iterates over each result of the function.
    #[track_caller]
    pub fn is_flattened(self) {
        iterated_in::<Items>(None);
    }
}

/// See [`Type`].
pub trait CopiedType {
    /// Tells the tracer that a clone of this is a copy.
    fn noted(self) -> Self;
}

impl<T: Copy> CopiedType for Type<T> {
    fn noted(self) -> Self {
        note_copy(type_name::<T>());
        self
    }
}

/// See [`Type`]. None of its methods has anything to do.
#[doc(hidden)]
pub trait AnyType<T> {
    fn noted(&self) -> Type<T> {
        Type(PhantomData)
    }
    fn items(&self) -> Type<()> {
        Type(PhantomData)
    }
    fn try_default(&self) {}
    fn is_flattened(&self) {}
}

impl<T> AnyType<T> for Type<T> {}
