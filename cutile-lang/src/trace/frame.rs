//! Which function, line and column the next op belongs to.

use super::Tracer;
use crate::LowerErrorKind;
use cutile_ir::{Loc, Location, Subprogram, SubprogramId};
use rustc_hash::FxHashMap;

/// The deepest chain of helper and closure calls.
const MAX_CALL_DEPTH: usize = 64;

/// Where a kernel, helper or closure is written. The macros fill it in.
#[derive(Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Source {
    pub name: &'static str,
    pub file: &'static str,
    /// What a relative `file` is relative to.
    pub directory: &'static str,
    pub line: u32,
    pub column: u32,
}

struct Call {
    source: &'static Source,
    subprogram: SubprogramId,
    caller: Loc,
}

#[derive(Default)]
pub(super) struct Calls {
    stack: Vec<Call>,
    subprograms: FxHashMap<&'static Source, SubprogramId>,
}

impl Tracer {
    /// Moves to `position`, unless it is not the user's: a method passed by name is called from
    /// `core`, and keeps the location of the call that it was passed to.
    pub(super) fn locate(&mut self, position: &std::panic::Location<'_>) {
        if self.calls.stack.last().is_some_and(|call| call.source.file == position.file()) {
            self.move_to(position.line(), position.column());
        }
    }

    fn move_to(&mut self, line: u32, column: u32) {
        if let Some(&Call { subprogram, caller, .. }) = self.calls.stack.last() {
            self.loc =
                self.function.locations.intern(Location { subprogram, line, column, caller });
        }
    }

    /// Begins a call from the current location. Returns `false` when recursion has gone on although
    /// the tracer is halted, so that only unwinding can end it.
    pub(crate) fn enter(&mut self, source: &'static Source) -> bool {
        self.step();
        if self.calls.stack.len() > MAX_CALL_DEPTH {
            let remedy = "calls are inlined, so recursion must end on a compile-time constant; write a loop instead";
            self.fail(LowerErrorKind::Limit {
                what: "nested helper calls",
                limit: MAX_CALL_DEPTH as u64,
                remedy,
            });
        }
        let locations = &mut self.function.locations;
        let subprogram = *self.calls.subprograms.entry(source).or_insert_with(|| {
            // Linkage names must differ, and must be plain enough to stand in PTX.
            let plain: String =
                source.name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').collect();
            locations.add_subprogram(Subprogram {
                name: source.name.to_owned(),
                linkage_name: format!("{plain}_{}", locations.subprograms.len()),
                file: source.file.to_owned(),
                directory: source.directory.to_owned(),
                line: source.line,
            })
        });
        self.calls.stack.push(Call { source, subprogram, caller: self.loc });
        self.move_to(source.line, source.column);
        self.calls.stack.len() <= 2 * MAX_CALL_DEPTH
    }

    /// Ends the innermost call.
    pub(crate) fn exit(&mut self) {
        if let Some(call) = self.calls.stack.pop() {
            self.loc = call.caller;
        }
    }
}
