//! How variables get into and out of run-time branches and loops.
//!
//! The tracer knows no Rust types, so a variable is flattened to a list of values, and later filled
//! from one. What exists only while lowering, such as an `Option`'s variant or a reference's address,
//! is listed as a *tag*. Two paths can be merged only if their tags agree.
//!
//! ```text
//! (x, [a, b], Some(t))    <=>    x, a, b, Tag(1), t
//! ```

use crate::{
    Element, Scalar, Shape, Tile, Value,
    trace::{Content, Handle, Part, Val},
};

/// A type that a run-time branch or loop can assign or produce.
///
/// Numbers, tiles and views are, and so are tuples, arrays, references and options of them.
/// `#[tile_struct]` makes a struct one, and nothing else can: the trait's methods are private.
#[diagnostic::on_unimplemented(
    message = "a run-time branch or loop cannot change or produce a `{Self}`",
    note = "if this is your own struct, put `#[tile_struct]` on it"
)]
pub trait Carry {
    /// Lists what this holds.
    #[doc(hidden)]
    fn save(&self, state: &mut Vec<Val>);
    /// Takes as many values as `save` lists.
    #[doc(hidden)]
    fn restore(&mut self, state: &mut Restore<'_>);
    /// What a debugger is to show of this.
    #[doc(hidden)]
    fn describe(&self) -> Part;
    /// One that holds nothing yet.
    #[doc(hidden)]
    fn unset() -> Self
    where
        Self: Sized;
    /// Tells the tracer what the structs in this derive. See `derived.rs`.
    #[doc(hidden)]
    #[track_caller]
    fn note_derives()
    where
        Self: Sized,
    {
    }
}

/// The values that [`Carry::restore`] has yet to take.
pub struct Restore<'a>(pub(crate) std::slice::Iter<'a, Val>);

impl Restore<'_> {
    pub(crate) fn next_handle(&mut self) -> Handle {
        self.0.next().map_or(Handle::Unset, |val| val.handle)
    }
}

/// The values that `values` holds.
pub(crate) fn listed(values: &dyn Carry) -> Vec<Val> {
    let mut list = Vec::new();
    values.save(&mut list);
    list
}

/// A `C` that holds the values of `list`.
pub(crate) fn filled<C: Carry>(list: &[Val]) -> C {
    let mut values = C::unset();
    values.restore(&mut Restore(list.iter()));
    values
}

macro_rules! values {
    ($([$($generics:tt)*] $ty:ty;)*) => {$(
        impl<$($generics)*> Carry for $ty {
            fn save(&self, state: &mut Vec<Val>) {
                state.push(self.val());
            }
            fn describe(&self) -> Part {
                Part::new(self, Content::Lanes(T::NAME, self.val()))
            }
            fn restore(&mut self, state: &mut Restore<'_>) {
                *self = Self::from_handle(state.next_handle());
            }
            fn unset() -> Self {
                Self::from_handle(Handle::Unset)
            }
        }
    )*};
}
values! {
    [T: Element] Scalar<T>;
    [T: Element, S: Shape] Tile<T, S>;
}

#[diagnostic::do_not_recommend]
impl Carry for () {
    fn save(&self, _: &mut Vec<Val>) {}
    fn describe(&self) -> Part {
        Part::with_fields(self, Vec::new())
    }
    fn restore(&mut self, _: &mut Restore<'_>) {}
    fn unset() {}
}

#[diagnostic::do_not_recommend]
impl<T: ?Sized> Carry for std::marker::PhantomData<T> {
    fn save(&self, _: &mut Vec<Val>) {}
    fn describe(&self) -> Part {
        Part::with_fields(self, Vec::new())
    }
    fn restore(&mut self, _: &mut Restore<'_>) {}
    fn unset() -> Self {
        Self
    }
}

macro_rules! tuples {
    ($($ty:ident $index:tt)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($ty: Carry),*> Carry for ($($ty,)*) {
            fn save(&self, state: &mut Vec<Val>) {
                $(self.$index.save(state);)*
            }
            fn describe(&self) -> Part {
                Part::with_fields(self, vec![$((stringify!($index), self.$index.describe())),*])
            }
            fn restore(&mut self, state: &mut Restore<'_>) {
                $(self.$index.restore(state);)*
            }
            fn unset() -> Self {
                ($($ty::unset(),)*)
            }
            fn note_derives() {
                $($ty::note_derives();)*
            }
        }
    };
}
crate::for_tuples!(tuples);

impl<T: Carry> Carry for [T] {
    fn save(&self, state: &mut Vec<Val>) {
        self.iter().for_each(|item| item.save(state));
    }
    fn describe(&self) -> Part {
        Part::new(self, Content::Array(self.iter().map(T::describe).collect()))
    }
    fn restore(&mut self, state: &mut Restore<'_>) {
        self.iter_mut().for_each(|item| item.restore(state));
    }
}

impl<T: Carry, const N: usize> Carry for [T; N] {
    fn save(&self, state: &mut Vec<Val>) {
        self[..].save(state);
    }
    fn describe(&self) -> Part {
        Part::new(self, Content::Array(self.iter().map(T::describe).collect()))
    }
    fn restore(&mut self, state: &mut Restore<'_>) {
        self[..].restore(state);
    }
    fn unset() -> Self {
        std::array::from_fn(|_| T::unset())
    }
    fn note_derives() {
        T::note_derives();
    }
}

impl<T: Carry> Carry for Option<T> {
    fn save(&self, state: &mut Vec<Val>) {
        state.push(Val::opaque(Handle::Tag(self.is_some().into())));
        self.as_slice().save(state);
    }
    fn describe(&self) -> Part {
        Part::with_fields(self, self.iter().map(|item| ("Some", item.describe())).collect())
    }
    fn restore(&mut self, state: &mut Restore<'_>) {
        let is_some = state.next_handle() == Handle::Tag(1);
        *self = is_some.then(|| self.take().unwrap_or_else(T::unset));
        self.as_mut_slice().restore(state);
    }
    fn unset() -> Self {
        None
    }
    fn note_derives() {
        T::note_derives();
    }
}

/// What it points to cannot change, so only the address matters.
impl<T: Carry> Carry for &T {
    fn save(&self, state: &mut Vec<Val>) {
        state.push(Val::opaque(Handle::Tag(std::ptr::from_ref::<T>(self).addr())));
    }
    fn describe(&self) -> Part {
        let mut target = T::describe(self);
        target.freeze();
        Part::new(self, Content::Reference(target.into()))
    }
    fn restore(&mut self, state: &mut Restore<'_>) {
        state.next_handle();
    }
    fn unset() -> Self {
        <&mut T>::unset()
    }
}

impl<T: Carry> Carry for &mut T {
    fn save(&self, state: &mut Vec<Val>) {
        state.push(Val::opaque(Handle::MutableTag(std::ptr::from_ref::<T>(self).addr())));
        T::save(self, state);
    }
    fn describe(&self) -> Part {
        Part::new(self, Content::Reference(T::describe(self).into()))
    }
    fn restore(&mut self, state: &mut Restore<'_>) {
        state.next_handle();
        T::restore(self, state);
    }
    fn unset() -> Self {
        // A few bytes, once for each lowering of a reference that is declared without a value.
        Box::leak(Box::new(T::unset()))
    }
}

/// The variables that a region may assign, as the list `(&mut a, (&mut b, ()))`. A jump needs only
/// to read them, and lists them as `(&a, (&b, ()))`.
pub trait Vars {
    /// Lists what they hold.
    fn save_all(&self, state: &mut Vec<Val>);
    /// Takes as many values as `save_all` lists.
    fn restore_all(&mut self, _state: &mut Restore<'_>) {}
    /// Describes those that `restore_all` changes.
    fn describe_all(&self, _parts: &mut Vec<Part>) {}
}

impl Vars for () {
    fn save_all(&self, _: &mut Vec<Val>) {}
}

impl<T: Carry + ?Sized, Rest: Vars> Vars for (&mut T, Rest) {
    fn save_all(&self, state: &mut Vec<Val>) {
        T::save(self.0, state);
        self.1.save_all(state);
    }
    fn restore_all(&mut self, state: &mut Restore<'_>) {
        T::restore(self.0, state);
        self.1.restore_all(state);
    }
    fn describe_all(&self, parts: &mut Vec<Part>) {
        parts.push(T::describe(self.0));
        self.1.describe_all(parts);
    }
}

impl<T: Carry + ?Sized, Rest: Vars> Vars for (&T, Rest) {
    fn save_all(&self, state: &mut Vec<Val>) {
        T::save(self.0, state);
        self.1.save_all(state);
    }
}

/// The user's variables, and one more that a loop of ours carries with them.
pub(crate) struct WithOwn<'a, T, V> {
    pub(crate) own: T,
    pub(crate) vars: &'a mut V,
}

impl<T: Carry, V: Vars> Vars for WithOwn<'_, T, V> {
    fn save_all(&self, state: &mut Vec<Val>) {
        self.own.save(state);
        self.vars.save_all(state);
    }
    fn restore_all(&mut self, state: &mut Restore<'_>) {
        self.own.restore(state);
        self.vars.restore_all(state);
    }
    fn describe_all(&self, parts: &mut Vec<Part>) {
        self.vars.describe_all(parts);
    }
}

/// The two halves of a long list.
impl<Front: Vars, Back: Vars> Vars for ((Front, Back),) {
    fn save_all(&self, state: &mut Vec<Val>) {
        let ((front, back),) = self;
        front.save_all(state);
        back.save_all(state);
    }
    fn restore_all(&mut self, state: &mut Restore<'_>) {
        let ((front, back),) = self;
        front.restore_all(state);
        back.restore_all(state);
    }
    fn describe_all(&self, parts: &mut Vec<Part>) {
        let ((front, back),) = self;
        front.describe_all(parts);
        back.describe_all(parts);
    }
}
