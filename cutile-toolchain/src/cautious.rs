//! The cautious forms of a kernel: the same ops, with less asked of the compiler.
//!
//! Most crashes of `tileiras` lie where it moves tiles through shared memory ahead of their use, as
//! TMA does, or fits that to the hints. A form changes only advice, never a result:
//!
//! ```text
//! entry @k(..) hints<sm_90 = {occupancy = 2}> {    entry @k(..) {
//!   %5, %6 = load_view_tko %3, %4                    %5, %6 = load_view_tko %3, %4 hints<sm_90 = {allow_tma = false}>
//! ```
//!
//! It is then legalized again. The symbol and the parameters stay, so the cubin stands in for the
//! original's in a launch and in a bundle. So does the grid. Only that of a `Dealt` output depends on
//! hints, and its blocks share out the tiles by the size of the grid that they find themselves in.

use cutile_ir::{AccessHints, Arch, Function, Opcode, Payload};
use std::fmt;

/// A form of a kernel to try when `tileiras` fails on it as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CautiousForm {
    /// Without `occupancy`, `ctas`, `worker_warps` and `latency`.
    NoHints,
    /// With every access as if it had `.tma(false)`.
    NoTma,
    /// Both of those.
    NoHintsOrTma,
    /// With optimization and line information, where a build for a debugger was asked for.
    Optimized,
}

impl CautiousForm {
    /// In the order in which they are tried: that which usually costs the least speed is first.
    pub const ALL: [Self; 4] = [Self::NoHints, Self::NoTma, Self::NoHintsOrTma, Self::Optimized];

    /// `function` in this form, unless that gives nothing which an earlier form has not.
    pub(crate) fn of(self, function: &Function, arch: Arch) -> Option<Function> {
        let mut function = function.clone();
        let is_new = match self {
            Self::NoHints => remove_hints(&mut function),
            Self::NoTma => forbid_tma(&mut function, arch),
            Self::NoHintsOrTma => remove_hints(&mut function) && forbid_tma(&mut function, arch),
            Self::Optimized => true,
        };
        is_new.then_some(function)
    }

    /// What this form costs, as a phrase that can follow "which means the same but".
    pub(crate) fn cost(self) -> &'static str {
        if self == Self::Optimized { "is harder to debug" } else { "may be slower" }
    }

    /// Its name in the disk cache.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::NoHints => "no-hints",
            Self::NoTma => "no-tma",
            Self::NoHintsOrTma => "no-hints-or-tma",
            Self::Optimized => "optimized",
        }
    }
}

impl fmt::Display for CautiousForm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoHints => "without its hints",
            Self::NoTma => "without TMA",
            Self::NoHintsOrTma => "without its hints or TMA",
            Self::Optimized => "with optimization",
        })
    }
}

/// Says whether there were any. `allow_tma` stays, since it may be there to avoid a known fault.
fn remove_hints(function: &mut Function) -> bool {
    let mut had_any = !function.hints.is_empty();
    function.hints.clear();
    function.body.walk_mut(&mut |inst| {
        let Payload::Hints(all) = &mut inst.attrs.payload else { return };
        for hints in all.iter_mut() {
            had_any |= hints.latency.take().is_some();
        }
        all.retain(|hints| hints.allow_tma.is_some());
        if all.is_empty() {
            inst.attrs.payload = Payload::None;
        }
    });
    had_any
}

/// Says whether any access was free to use TMA.
fn forbid_tma(function: &mut Function, arch: Arch) -> bool {
    let mut any_was_free = false;
    function.body.walk_mut(&mut |inst| {
        if !matches!(inst.op, Opcode::LoadView | Opcode::StoreView) {
            return;
        }
        let given = hints_for(&inst.attrs.payload, arch);
        if given.allow_tma != Some(false) {
            any_was_free = true;
            // Older bytecode has no hints for every architecture, so these name theirs.
            let plain = AccessHints { arch: Some(arch), allow_tma: Some(false), ..given };
            inst.attrs.payload = Payload::Hints(vec![plain]);
        }
    });
    any_was_free
}

/// The hints of an access that apply on `arch`.
fn hints_for(payload: &Payload, arch: Arch) -> AccessHints {
    let Payload::Hints(all) = payload else { return AccessHints::default() };
    let named = |name| all.iter().copied().find(|hints| hints.arch == name);
    named(Some(arch)).or(named(None)).unwrap_or_default()
}
