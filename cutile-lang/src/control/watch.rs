//! What the macros call so that a debugger or a trace can show variables.
//!
//! ```text
//!                           let _block = Locals::begin();
//! let mut x = f();    =>    let mut x = f();     Seen(&x).declare("x", Binding::Local, true);
//! x += 1;                   x += 1;              Seen(&x).assigned();
//! ```
//!
//! None of it does anything unless the kernel is lowered with variables. The methods of [`Seen`] are
//! its own if the value is [`Carry`], and otherwise those of [`Unseen`], which show nothing.

use super::Carry;
use crate::trace::{Binding, Content, Part, watching, watching_here};

/// The variables of a block or a function, which end when this is dropped.
pub struct Locals(usize);

impl Locals {
    /// Begins the block.
    pub fn begin() -> Self {
        let mut outer = 0;
        watching(&mut |t| outer = t.alive_variables());
        Self(outer)
    }
}

impl Drop for Locals {
    fn drop(&mut self) {
        watching(&mut |t| t.end_variables(self.0));
    }
}

/// A variable that has just been bound, or a place that has just been assigned.
pub struct Seen<'a, T: ?Sized>(pub &'a T);

impl<T: Carry> Seen<'_, T> {
    /// Binds `name` to the value.
    #[track_caller]
    pub fn declare(self, name: &'static str, binding: Binding, is_mutable: bool) {
        declare(name, binding, is_mutable, Described::Known(self.0));
    }

    /// Gives the value to each variable that has its place.
    #[track_caller]
    pub fn assigned(self) {
        assigned(self.0);
    }
}

/// See [`Seen`].
pub trait Unseen: Sized {
    /// Binds `name` to something that is not shown. It still hides an earlier variable of that name,
    /// and is shown once it is assigned something that can be.
    #[track_caller]
    fn declare(self, name: &'static str, binding: Binding, is_mutable: bool);

    /// Does nothing.
    fn assigned(self) {}
}

impl<T: ?Sized> Unseen for Seen<'_, T> {
    fn declare(self, name: &'static str, binding: Binding, is_mutable: bool) {
        declare(name, binding, is_mutable, Described::Unknown(Part::new(self.0, Content::Unknown)));
    }
}

enum Described<'a> {
    /// Described only if the tracer asks.
    Known(&'a dyn Carry),
    Unknown(Part),
}

#[track_caller]
fn declare(name: &'static str, binding: Binding, is_mutable: bool, value: Described<'_>) {
    watching_here(&mut |t| {
        let mut content = match &value {
            Described::Known(value) => value.describe(),
            Described::Unknown(part) => part.clone(),
        };
        if !is_mutable {
            content.freeze();
        }
        t.declare_variable(name, binding, content);
    });
}

#[track_caller]
fn assigned(place: &dyn Carry) {
    watching_here(&mut |t| t.note_assignment(place.describe()));
}
