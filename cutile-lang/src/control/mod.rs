//! What the macros call in place of Rust's own control flow, literals, indexing and printing.

mod call;
mod carry;
mod compound;
mod flow;
mod hidden;
mod host;
mod index;
mod literal;
mod origin;
mod pattern;
pub(crate) mod print;
mod range;

pub(crate) use call::TooDeep;
pub use call::{Call, Witness, assigns_outside, call, same};
pub use carry::{Carry, Restore, Vars};
pub use compound::Sides;
pub(crate) use flow::run_loop;
pub use flow::{
    Flow, Iterate, Jumped, Label, boolean, branch, enumerate, iterate, kernel_body, known, labeled,
    repeat, settle,
};
pub use hidden::{Takes0, Takes1, Takes2, Takes3, has_method, unhidden};
pub(crate) use host::admit_constant;
pub use host::{
    Admit, Built, defaulted, function, function_in, method, method_of, refuse_nested_lowering,
    returned,
};
pub use index::{from_fn, update};
pub use literal::{float, int, negative_int};
pub use pattern::check_patterns;
pub use range::{Range, Steps, range, range_from};
