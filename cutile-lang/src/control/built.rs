//! Checks each value that a kernel builds or names, for the code that rustc calls on it unasked.
//!
//! Nothing in the source shows where a value is dropped or dereferenced, so it is checked where it
//! first appears. A destructor is refused, and a `Deref` must be a helper.

use super::{
    Carry,
    indirect::{expect_method, try_out},
    origin::{Origin, users_path},
};
use crate::{LowerErrorKind, trace::trace};
use std::{
    any::type_name,
    cell::Cell,
    marker::PhantomData,
    mem::needs_drop,
    ops::{Deref, DerefMut},
};

/// A destructor would run while the kernel is lowered, whichever branch its value is in.
pub(super) const DESTRUCTOR: LowerErrorKind = LowerErrorKind::Unsupported {
    what: "a struct or enum with a destructor",
    remedy: "write a `#[tile_fn]` method, and call it",
};

/// Checks a constant that stays a host value.
#[track_caller]
pub(crate) fn admit_constant<T>() {
    let name = type_name::<T>();
    let refusal = match Origin::of_type(name) {
        Origin::HostState => LowerErrorKind::HostState { name },
        _ if needs_drop::<T>() && users_path(name).is_some() => DESTRUCTOR,
        _ => return,
    };
    trace(|t| t.fail(refusal));
}

/// A struct or variant that a kernel builds or names, whose `Drop` and `Deref` rustc calls unasked.
///
/// `Built::new(value).admit()` is the first method that applies: the inherent one for a `Drop`, and
/// then those of [`Admit`] for `Self`, `&Self` and `&mut Self`. `needs_drop` would also count a field
/// that is an array's iterator.
pub struct Built<T>(Cell<Option<T>>);

impl<T> Built<T> {
    /// Holds `value` until it is admitted.
    pub fn new(value: T) -> Self {
        Self(Cell::new(Some(value)))
    }

    fn take(&self) -> T {
        self.0.take().expect("the macros admit each value once")
    }
}

impl<T: Carry> Built<T> {
    /// Tells the tracer what the struct derives, which generic code that is given it could not.
    #[track_caller]
    pub fn noted(self) -> Self {
        <T as Carry>::note_derives();
        self
    }
}

#[allow(drop_bounds, reason = "the type's own `impl Drop` is what is asked about")]
impl<T: Drop> Built<T> {
    /// Refuses the value.
    #[track_caller]
    pub fn admit(self) -> T {
        trace(|t| t.fail(DESTRUCTOR));
        self.take()
    }
}

/// See [`Built`].
pub trait Admit<T> {
    /// Checks the value, and gives it back.
    #[track_caller]
    fn admit(self) -> T;
}

/// In place of [`Built::noted`], for a value that is no `#[tile_struct]`.
pub trait Unnoted: Sized {
    /// Does nothing.
    fn noted(self) -> Self {
        self
    }
}

impl<T> Unnoted for Built<T> {}

impl<T: DerefMut> Admit<T> for Built<T> {
    fn admit(self) -> T {
        let mut value = Admit::admit(&self);
        try_out::<T>("deref_mut", || _ = value.deref_mut());
        value
    }
}

impl<T: Deref> Admit<T> for &Built<T> {
    fn admit(self) -> T {
        let value = self.take();
        try_out::<T>("deref", || _ = value.deref());
        value
    }
}

impl<T> Admit<T> for &mut Built<T> {
    fn admit(self) -> T {
        self.take()
    }
}

/// A constructor that is named and not called, as in `items.map(Pair)`. `Fields` tells the impls apart.
pub trait Constructor<Fields> {
    /// What it builds.
    type Made;
}

macro_rules! constructors {
    ($($field:ident $index:tt)*) => {
        impl<Function: FnOnce($($field),*) -> Made, Made, $($field),*> Constructor<($($field,)*)> for Function {
            type Made = Made;
        }
    };
}
crate::for_tuples!(constructors);

/// Checks what a `Constructor` builds, since no [`Built`] will see that. As with [`Admit`], the impls
/// are tried in order. The last is for a path that names no constructor.
pub trait AdmitMade<T, Fields> {
    /// What holds the constructor until it is admitted.
    type Next;

    /// Checks the type.
    #[track_caller]
    fn admit_made(self) -> Self::Next;
}

#[allow(drop_bounds, reason = "the type's own `impl Drop` is what is asked about")]
impl<T: Constructor<Fields, Made: Drop>, Fields> AdmitMade<T, Fields> for Built<T> {
    type Next = Self;

    fn admit_made(self) -> Self {
        trace(|t| t.fail(DESTRUCTOR));
        self
    }
}

impl<T: Constructor<Fields, Made: Deref>, Fields> AdmitMade<T, Fields> for &Built<T> {
    type Next = MakesPointers<T, T::Made>;

    fn admit_made(self) -> Self::Next {
        expect_method(type_name::<T::Made>(), &["deref"]);
        MakesPointers(self.take(), PhantomData)
    }
}

impl<T> AdmitMade<T, ()> for &mut Built<T> {
    type Next = Built<T>;

    fn admit_made(self) -> Built<T> {
        Built::new(self.take())
    }
}

/// The constructor of a type `Made` that has `Deref`, and so may have `DerefMut` too.
pub struct MakesPointers<T, Made>(T, PhantomData<Made>);

impl<T, Made: DerefMut> MakesPointers<T, Made> {
    /// Checks that as well, and gives the constructor back.
    #[track_caller]
    pub fn admit(self) -> T {
        expect_method(type_name::<Made>(), &["deref_mut"]);
        self.0
    }
}

impl<T, Made> Admit<T> for MakesPointers<T, Made> {
    fn admit(self) -> T {
        self.0
    }
}

/// A temporary that a struct borrows. Rust lets that outlive its `let`, but not if a call is around
/// it, as that of [`Built`] is. This costs a few bytes, once for each lowering.
pub fn leaked<'a, T>(temporary: T) -> &'a mut T {
    Box::leak(Box::new(temporary))
}
