//! The helpers that a kernel must enter, because rustc or `core` makes a call for it.
//!
//! Such a call cannot be bracketed, so `control/indirect.rs` and `control/derived.rs` say which helper
//! it must enter. One that is still missing when the kernel ends was host code.
//!
//! ```text
//! items.map(f)     expected    `f` is entered at some time
//! w[0]             due         this function enters `index` once more
//! w.clone()        derivable   `clone` is entered, or is derived and those of the fields are fine
//! ```

use super::Tracer;
use crate::error::{LowerError, LowerErrorKind};
use cutile_ir::Loc;
use rustc_hash::{FxHashMap, FxHashSet};

/// A helper or closure that is entered.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Entry {
    pub(crate) name: &'static str,
    /// The `type_name` of a helper's body, such as `<app::V as core::ops::Neg>::neg::{{closure}}`.
    pub(crate) path: &'static str,
    /// The `type_name` of a helper's result.
    pub(crate) result: &'static str,
}

impl Entry {
    pub(crate) fn is_deref(&self) -> bool {
        ["deref", "deref_mut"].contains(&self.name)
    }
}

/// What tells a helper from others of its name. Each holds a `type_name`, or a path from one.
#[derive(Clone, Copy)]
pub(crate) enum Owner {
    Any,
    /// Its `impl` names this path.
    Naming(&'static str),
    /// Its `impl` is for this very type.
    Type(&'static str),
    /// Its `impl` is for a container as it is written, or for what that has been dereferenced to.
    Container {
        written: &'static str,
        target: &'static str,
    },
    /// Its trait has this argument, as `Index` has that of an index.
    Argument(&'static str),
    /// It is this very function.
    Function(&'static str),
}

impl Owner {
    pub(crate) fn owns(self, helper: &Entry) -> bool {
        let has_between = |starts: &[&str], name: &str, is_end: fn(&str) -> bool| {
            helper.path.match_indices(name).any(|(at, _)| {
                let is_start = starts.iter().any(|start| helper.path[..at].ends_with(start));
                is_start && is_end(&helper.path[at + name.len()..])
            })
        };
        match self {
            Self::Any => true,
            Self::Naming(path) => has_between(&[""], path, |rest| {
                !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_')
            }),
            // rustc writes an `impl` in one way in its type's module, and in another elsewhere.
            Self::Type(ty) => {
                let after_type = helper.path.trim_start_matches('<').strip_prefix(ty);
                after_type.is_some_and(|rest| rest.starts_with(" as ") || rest.starts_with("::"))
                    || has_between(&[" for ", "<impl "], ty, |rest| rest.starts_with(">::"))
            }
            Self::Container { written, target } => {
                Self::Type(written).owns(helper) || Self::Type(target).owns(helper)
            }
            Self::Argument(ty) => has_between(&["<"], ty, |rest| rest.starts_with('>')),
            Self::Function(function) => helper.path.strip_prefix(function) == Some("::{{closure}}"),
        }
    }
}

/// A helper that must be entered.
pub(crate) struct Expected {
    /// The names that it may have.
    pub(crate) names: Vec<&'static str>,
    pub(crate) owner: Owner,
    /// The host code that has run if it is not entered.
    pub(crate) culprit: String,
}

impl Expected {
    pub(crate) fn is_met_by(&self, helper: &Entry) -> bool {
        self.names.contains(&helper.name) && self.owner.owns(helper)
    }
}

/// A method of a trait that can be derived, on one of the user's types.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Derivable {
    pub(crate) ty: &'static str,
    pub(crate) method: &'static str,
}

/// What one lowering expects, each with the location of the code that needs it, and what it has seen.
#[derive(Default)]
pub(super) struct Expectations {
    pub(super) helpers: Vec<(Expected, Loc)>,
    /// Those that were due in a call that has ended.
    pub(super) overdue: Vec<(Expected, Loc)>,
    derivables: Vec<(Derivable, Loc)>,
    pub(super) entered: FxHashSet<Entry>,
    /// The methods that are known to be derived, each with those of the user's that it calls.
    derived: FxHashMap<Derivable, Vec<Derivable>>,
}

impl Expectations {
    /// What `method` is or calls that is neither derived nor a helper.
    fn host_code_in(&self, method: Derivable) -> Option<Derivable> {
        if let Some(callees) = self.derived.get(&method) {
            return callees.iter().find_map(|&callee| self.host_code_in(callee));
        }
        let is_it =
            |helper: &Entry| helper.name == method.method && Owner::Type(method.ty).owns(helper);
        (!self.entered.iter().any(is_it)).then_some(method)
    }

    fn first_missed(&self) -> Option<(LowerErrorKind, Loc)> {
        let was_entered =
            |helper: &Expected| self.entered.iter().any(|entry| helper.is_met_by(entry));
        let missed = self.helpers.iter().filter(|(helper, _)| !was_entered(helper));
        if let Some((helper, loc)) = self.overdue.iter().chain(missed).next() {
            return Some((LowerErrorKind::HostCode { name: helper.culprit.clone() }, *loc));
        }
        self.derivables.iter().find_map(|&(method, loc)| {
            let Derivable { ty, method } = self.host_code_in(method)?;
            Some((LowerErrorKind::NotDerived { ty, method }, loc))
        })
    }
}

impl Tracer {
    /// Notes that the code at the current location reaches `helper`, perhaps much later.
    pub(crate) fn expect_helper(&mut self, helper: Expected) {
        if !self.halted() {
            self.expectations.helpers.push((helper, self.loc));
        }
    }

    /// Notes that the code at the current location reaches `method`.
    pub(crate) fn expect_derivable(&mut self, method: Derivable) {
        if !self.halted() {
            self.expectations.derivables.push((method, self.loc));
        }
    }

    /// Notes that `method` is derived, and that of the user's code it calls only `callees`.
    pub(crate) fn note_derived(&mut self, method: Derivable, callees: Vec<Derivable>) {
        self.expectations.derived.insert(method, callees);
    }

    /// Ends the kernel's call, and gives the error for the first helper that it did not enter.
    pub(super) fn missed_helper(&mut self) -> Option<LowerError> {
        self.exit();
        let (kind, loc) = self.expectations.first_missed()?;
        Some(LowerError { kind, frames: self.function.locations.frames(loc) })
    }
}
