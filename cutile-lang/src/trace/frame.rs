//! Which function, line and column the next op belongs to, and whether that is kernel code.
//!
//! Helpers and closures are inlined, by being run. The tracer keeps a stack of those calls, so that
//! the location of each op also names the calls that led to it:
//!
//! ```text
//! 1  #[tile_fn]
//! 2  fn double(x: f32) -> f32 { x + x }
//! 3  #[tile_kernel]                          =>     addf x, x   at line 2, called from line 4
//! 4  fn kernel(x: f32) { double(x); }
//! ```
//!
//! The same stack tells kernel code from host code. Before a call that may be of either, the macros
//! leave an [`Awaited`] refusal here. Entering a helper withdraws it, so one that is still there when
//! the call returns shows that the callee was host code.

use super::{Entry, Expected, Owner, Tracer};
use crate::error::LowerErrorKind;
use cutile_ir::{Loc, Location, Subprogram, SubprogramId};
use rustc_hash::FxHashMap;

/// The deepest chain of helper and closure calls.
const MAX_CALL_DEPTH: usize = 64;

/// Where a kernel, helper or closure is written. The macros fill it in.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// The function's name.
    pub name: &'static str,
    /// The file that it is in.
    pub file: &'static str,
    /// What a relative `file` is relative to.
    pub directory: &'static str,
    /// The line on which it starts.
    pub line: u32,
    /// The column in which it starts.
    pub column: u32,
    /// The first and last line of all that the macro rewrote with it, unless another macro made that.
    pub lines: Option<(u32, u32)>,
}

impl Source {
    /// Whether `position` may lie in this code.
    pub(crate) fn may_cover(&self, position: &std::panic::Location<'_>) -> bool {
        self.lines.is_none_or(|(first, last)| {
            self.file == position.file() && (first..=last).contains(&position.line())
        })
    }
}

/// A call that is refused, unless it turns out to enter a helper.
pub(crate) struct Awaited {
    /// The call's number within its function.
    pub(crate) site: u32,
    /// The helper's name, if the call shows it.
    pub(crate) name: Option<&'static str>,
    pub(crate) owner: Owner,
    /// If it is a method, which may turn out to belong to the target of a `Deref`.
    pub(crate) receiver: Option<Receiver>,
    /// The mistake that it is if it enters none.
    pub(crate) refusal: LowerErrorKind,
}

/// The receiver of an [`Awaited`] method.
#[derive(Clone, Copy)]
pub(crate) struct Receiver {
    pub(crate) ty: &'static str,
    /// A position that is not before it, and is before the method's arguments.
    pub(crate) position: Position,
}

/// A position in the user's source.
pub(crate) type Position = &'static std::panic::Location<'static>;

impl Awaited {
    fn is_met_by(&self, helper: &Entry) -> bool {
        let has_name = match self.name {
            // Any helper may also be entered by one of its arguments: see `has_entered`.
            None => false,
            // `core` has an `Into` for each `From`.
            Some("into") => ["from", "into"].contains(&helper.name),
            Some(name) => name == helper.name,
        };
        has_name && self.owner.owns(helper)
    }
}

/// A kernel, helper or closure that is running.
struct Call {
    source: &'static Source,
    subprogram: SubprogramId,
    /// Where it was called from.
    caller: Loc,
    /// The calls that it has begun, innermost last, each with the number of blocks open around it.
    awaited: Vec<(Awaited, usize)>,
    /// The helpers that it is about to enter, once each, with the location of the code that does.
    due: Vec<(Expected, Loc)>,
    /// The last helper that it has entered, or all of the last ones if each is a `deref`.
    latest: Vec<Entry>,
    /// Whether it has entered a helper or a closure since one of its calls last began or ended. That
    /// tells what a call with no name has entered from what its arguments have.
    has_entered: bool,
}

impl Call {
    /// Forgets the awaited calls that were begun in more than `depth` blocks. Their block has been
    /// closed, so they were never made: one of their arguments jumped away.
    fn forget_abandoned(&mut self, depth: usize) {
        self.awaited.retain(|&(_, open_blocks)| open_blocks <= depth);
    }

    /// Crosses off what `helper` was due for, and says whether there was any. An `index` may be due
    /// both for its container and for its index.
    fn settle_due(&mut self, helper: &Entry) -> bool {
        let before = self.due.len();
        for is_for_index in [false, true] {
            let is_met = |(due, _): &(Expected, Loc)| {
                matches!(due.owner, Owner::Argument(_)) == is_for_index && due.is_met_by(helper)
            };
            if let Some(position) = self.due.iter().rposition(is_met) {
                self.due.remove(position);
            }
        }
        self.due.len() < before
    }
}

/// The calls of one lowering.
#[derive(Default)]
pub(super) struct Calls {
    /// Those in progress, with the kernel first.
    stack: Vec<Call>,
    /// The entry in the debug information of each function that has been called.
    subprograms: FxHashMap<&'static Source, SubprogramId>,
    /// The types of the functions that the kernel takes as arguments.
    function_parameters: Vec<&'static str>,
}

impl Tracer {
    /// Moves to `position`, unless it is not the user's: a method passed by name is called from
    /// `core`, and keeps the location of the call that it was passed to.
    ///
    /// A position that is the user's, but outside the function being lowered, is in host code that
    /// computes on a kernel's values, such as an operator's `impl` without `#[tile_fn]`.
    pub(super) fn locate(&mut self, position: &std::panic::Location<'_>) {
        let Some(&Call { source, .. }) = self.calls.stack.last() else { return };
        if !source.may_cover(position) && !is_built_in(position.file()) {
            let name = format!("{}:{}", position.file(), position.line());
            self.fail(LowerErrorKind::HostCode { name });
        } else if source.file == position.file() {
            self.move_to(position.line(), position.column());
        }
    }

    /// Notes a call that the current function is about to make.
    pub(crate) fn await_helper(&mut self, awaited: Awaited) {
        let depth = self.depth();
        if let Some(call) = self.calls.stack.last_mut() {
            call.awaited.push((awaited, depth));
            call.has_entered = false;
        }
    }

    /// Whether the innermost call that the current function awaits is number `site`.
    pub(crate) fn is_awaiting(&self, site: u32) -> bool {
        let innermost = self.calls.stack.last().and_then(|caller| caller.awaited.last());
        innermost.is_some_and(|(call, _)| call.site == site)
    }

    /// Notes that the current function is about to enter `helper`, with no bracket around the call.
    pub(crate) fn await_due(&mut self, helper: Expected) {
        if !self.halted()
            && let Some(call) = self.calls.stack.last_mut()
        {
            call.due.push((helper, self.loc));
        }
    }

    /// Notes that the current function enters `helper`, which withdraws the refusal of that call.
    pub(crate) fn note_helper(&mut self, helper: Entry) {
        self.expectations.entered.insert(helper);
        let depth = self.depth();
        let is_halted = self.halted();
        let Some(caller) = self.calls.stack.last_mut().filter(|_| !is_halted) else { return };
        caller.forget_abandoned(depth);
        if !caller.settle_due(&helper) {
            caller.awaited.pop_if(|(call, _)| call.is_met_by(&helper));
            caller.has_entered |= !helper.is_deref();
        }
        caller.latest.retain(|earlier| earlier.is_deref() && helper.is_deref());
        caller.latest.push(helper);
    }

    /// Takes the helpers that the current function has entered last.
    pub(crate) fn take_latest_helpers(&mut self) -> Vec<Entry> {
        let Some(caller) = self.calls.stack.last_mut() else { return Vec::new() };
        caller.has_entered = false;
        std::mem::take(&mut caller.latest)
    }

    /// Takes the awaited method whose receiver is passed to `deref`, which is called from `position`.
    pub(crate) fn take_dereferenced_call(
        &mut self,
        deref: &Entry,
        position: Position,
    ) -> Option<Awaited> {
        let caller = self.calls.stack.last_mut()?;
        // Positions say nothing in code that a macro wrote.
        let has_positions = caller.source.lines.is_some();
        let is_passed = |receiver: Receiver| {
            let is_in_an_argument = has_positions && position > receiver.position;
            Owner::Type(receiver.ty).owns(deref) && !is_in_an_argument
        };
        let is_for_another = |call: &Awaited| call.name != Some(deref.name);
        let (call, _) = caller
            .awaited
            .pop_if(|(call, _)| is_for_another(call) && call.receiver.is_some_and(is_passed))?;
        Some(call)
    }

    /// Crosses off the last `index` that is due on the type that `deref` belongs to, if there is one.
    /// Gives the type of that container as it is written.
    pub(crate) fn take_dereferenced_due(&mut self, deref: &Entry) -> Option<&'static str> {
        let due = &mut self.calls.stack.last_mut()?.due;
        let (position, written) =
            due.iter().enumerate().rev().find_map(|(position, (helper, _))| {
                let Owner::Container { written, target } = helper.owner else { return None };
                Owner::Type(target).owns(deref).then_some((position, written))
            })?;
        due.remove(position);
        Some(written)
    }

    /// Withdraws the refusal of a call of our own code: the method `name` of a type of the user's, or
    /// a closure, which has no name.
    pub(crate) fn admit_call(&mut self, name: Option<&str>) {
        let depth = self.depth();
        let Some(caller) = self.calls.stack.last_mut() else { return };
        caller.forget_abandoned(depth);
        caller.awaited.pop_if(|(call, _)| call.name == name);
    }

    /// Why call number `site`, which has just returned, is refused, if it is.
    pub(crate) fn take_refusal(&mut self, site: u32) -> Option<LowerErrorKind> {
        let depth = self.depth();
        let caller = self.calls.stack.last_mut()?;
        caller.forget_abandoned(depth);
        let has_entered = std::mem::take(&mut caller.has_entered);
        let (call, _) = caller.awaited.pop_if(|(call, _)| call.site == site)?;
        (call.name.is_some() || !has_entered).then_some(call.refusal)
    }

    pub(crate) fn note_function_parameter(&mut self, ty: &'static str) {
        self.calls.function_parameters.push(ty);
    }

    pub(crate) fn is_function_parameter(&self, ty: &str) -> bool {
        self.calls.function_parameters.contains(&ty)
    }

    /// Locates the next op at this line and column of the innermost call.
    pub(super) fn move_to(&mut self, line: u32, column: u32) {
        if let Some(&Call { subprogram, caller, .. }) = self.calls.stack.last() {
            let scope = self.visible_variables();
            let location = Location { subprogram, line, column, caller, scope };
            self.loc = self.function.locations.intern(location);
        }
    }

    /// How many calls are in progress, the kernel's included.
    pub(super) fn call_depth(&self) -> usize {
        self.calls.stack.len()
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
        let subprogram = self.subprogram(source);
        self.calls.stack.push(Call {
            source,
            subprogram,
            caller: self.loc,
            awaited: Vec::new(),
            due: Vec::new(),
            latest: Vec::new(),
            has_entered: false,
        });
        self.move_to(source.line, source.column);
        self.calls.stack.len() <= 2 * MAX_CALL_DEPTH
    }

    /// The entry of `source` in the debug information, which its first call adds.
    fn subprogram(&mut self, source: &'static Source) -> SubprogramId {
        let locations = &mut self.function.locations;
        *self.calls.subprograms.entry(source).or_insert_with(|| {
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
        })
    }

    /// Ends the innermost call.
    pub(crate) fn exit(&mut self) {
        if let Some(call) = self.calls.stack.pop() {
            self.loc = call.caller;
            self.expectations.overdue.extend(call.due);
        }
    }
}

/// Whether `file` is one of this crate's, or of the standard library's.
fn is_built_in(file: &str) -> bool {
    let ours = file!().trim_end_matches("trace/frame.rs");
    file.starts_with(ours) || file.contains("library/core/") || file.contains("library/alloc/")
}
