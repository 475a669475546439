//! What the macros call in place of Rust's own control flow, literals, indexing and printing.

mod built;
mod call;
mod carry;
mod compound;
mod derived;
mod flow;
mod hidden;
mod host;
mod index;
mod indirect;
mod literal;
mod methods;
mod origin;
mod pattern;
pub(crate) mod print;
mod probe;
mod range;
mod watch;

pub(crate) use built::admit_constant;
pub use built::{Admit, AdmitMade, Built, Unnoted, leaked};
pub(crate) use call::TooDeep;
pub use call::{Call, Witness, assigns_outside, call, same};
pub use carry::{Carry, Restore, Vars};
pub(crate) use carry::{WithOwn, filled, listed};
pub use compound::{Order, OtherSides, Sides};
pub use derived::derives;
pub(crate) use flow::run_loop;
pub use flow::{
    Flow, Iterate, Jumped, Label, boolean, branch, enumerate, iterate, kernel_body, known, labeled,
    repeat, settle,
};
pub use hidden::{
    Takes0, Takes1, Takes2, Takes3, TakesType, any_number, has_method, unhidden, unhidden_path,
};
pub(crate) use host::admit_method;
pub use host::{
    assigned, defaulted, function, function_in, method, method_of, operator,
    refuse_nested_lowering, returned, right_operand, right_operand_in,
};
pub use index::{from_fn, update};
pub use indirect::{
    assigned_in, converted, converting, given, given_in, indexed, indexed_in, indexing, iterated,
    iterated_in, produced, subscript,
};
pub use literal::{float, floats_like, int, ints_like, negative_int, number};
pub use pattern::check_patterns;
pub use probe::{AnyType, CopiedType, Type};
pub use range::{Range, Steps, range, range_from};
pub use watch::{Locals, Seen, Unseen};
