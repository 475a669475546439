//! The user's variables, for a debugger or a trace.
//!
//! Tile IR cannot describe a variable. So a kernel that is lowered *with variables* says, each time
//! that one changes, what it now holds. That is an *update*: a `print_tko` whose
//! [note](crate::Notes::update) numbers an [`Update`]. As a print, it keeps its place among the others
//! and its operands alive, and no pass needs to know of it.
//!
//! ```text
//! let mut pair = (a, b);          print a, b    update 0: leaves 0..2 of `pair`
//! pair.1 += a;             =>     c = addf b, a
//!                                 print c       update 1: leaf 1 of `pair`
//! ```
//!
//! After the passes, every update is replaced by stores to memory, such as those to a [`Log`]. Each op's
//! [location](crate::Location::scope) says which variables are visible there.
//!
//! None of this is written to bytecode, so no name of a variable reaches `tileiras` or a crash dump.

mod frames;
mod log;
mod marks;
mod store;
mod types;

pub use frames::Frames;
pub use log::{Event, Log};
pub use marks::Mark;
pub use types::{Field, Lanes, Leaf, VariableType};

use crate::{Inst, Loc};
use std::ops::Range;

/// Names a [`Variable`] of a [`Variables`] table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VariableId(pub u32);

/// Names a list of visible variables in a [`Variables`] table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ScopeId(pub u32);

impl ScopeId {
    /// No variable is visible.
    pub const EMPTY: Self = Self(0);
}

/// How a variable came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum VariableKind {
    /// A parameter of a kernel, helper or closure.
    Parameter,
    /// A name that a pattern binds in a body, or a const generic.
    Local,
    /// The tile that a line stores to the tensor of this name. It is in no scope, since the tensor
    /// keeps the name.
    Stored,
}

/// One variable. Calls of a helper and turns of an unrolled loop share theirs, but two that are alive
/// at the same time are never one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variable {
    /// Its name in the source, without any `r#`.
    pub name: String,
    /// How it came to be.
    pub kind: VariableKind,
    /// Its type.
    pub ty: VariableType,
    /// The line that declares it.
    pub line: u32,
}

/// A change to some of a variable's [leaves](VariableType::leaves).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Update {
    /// The variable.
    pub variable: VariableId,
    /// The leaves that change. The op has one operand for each, of its [stored](Lanes::stored) type.
    pub leaves: Range<usize>,
    /// Where the source changes it. For a parameter that is its function's `fn`, whereas the op
    /// lies at the call, so that the parameter is set before a debugger stops in the function.
    pub loc: Loc,
}

/// The variables of one function. It is empty unless the function was lowered with variables.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variables {
    /// Each variable, by its [`VariableId`].
    pub all: Vec<Variable>,
    /// Each list of visible variables but the empty one: see [`visible`](Self::visible).
    pub scopes: Vec<Vec<VariableId>>,
    /// Each update, by the number in its op's notes. Several ops may share one.
    pub updates: Vec<Update>,
}

impl Variables {
    /// The variable that `id` names.
    pub fn get(&self, id: VariableId) -> &Variable {
        &self.all[id.0 as usize]
    }

    /// The variables of one call that are set and in scope: its parameters, and then the locals that
    /// no other shadows, oldest first.
    pub fn visible(&self, scope: ScopeId) -> &[VariableId] {
        match scope.0.checked_sub(1) {
            Some(position) => &self.scopes[position as usize],
            None => &[],
        }
    }

    /// The update that `inst` stands for, if it stands for one.
    pub fn update_of(&self, inst: &Inst) -> Option<&Update> {
        self.updates.get(inst.attrs.notes.update? as usize)
    }
}
