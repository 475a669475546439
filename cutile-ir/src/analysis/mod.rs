//! Facts about a function. Nothing here changes one.

mod definitions;
mod interval;
mod launch;
mod ordered;
mod range_program;
mod ranges;
mod transfers;
mod webs;

pub use definitions::{Definitions, Extent};
pub(crate) use interval::Interval;
pub use launch::{LaunchChecks, Proven};
pub(crate) use ordered::{OrderedAccesses, reachable, token_flows};
pub(crate) use ranges::Ranges;
pub(crate) use transfers::for_each_transfer;
pub(crate) use webs::{Web, Webs};

use crate::{Block, Frame, Function, Inst, Locations, Opcode, Payload};

/// An `assert`, for messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// What it says when it fails.
    pub message: String,
    /// Where it is.
    pub frames: Vec<Frame>,
}

impl Site {
    /// Those of a function, in source order.
    pub(crate) fn all(function: &Function) -> Vec<Self> {
        let mut sites = Vec::new();
        function.body.walk(&mut |inst| {
            if inst.op == Opcode::Assert {
                sites.push(Self::of(inst, &function.locations));
            }
        });
        sites
    }

    /// That of one `assert`.
    fn of(inst: &Inst, locations: &Locations) -> Self {
        let message = match &inst.attrs.payload {
            Payload::Text(text) => text.to_string(),
            _ => String::new(),
        };
        Self { message, frames: locations.frames(inst.loc) }
    }
}

/// Whether one side of an `if` ends in a `break`, a `continue` or a `return`.
pub(crate) fn ends_in_jump(block: &Block) -> bool {
    block.insts.last().is_some_and(|last| last.op != Opcode::Yield)
}

/// Whether control may go from `inst` to somewhere other than the instruction after it.
pub(crate) fn may_jump(inst: &Inst) -> bool {
    let side_may_jump = |side: &Block| ends_in_jump(side) || side.insts.iter().any(may_jump);
    inst.op == Opcode::If && inst.regions.iter().any(side_may_jump)
}
