//! Ties each [`Flag`] to the part of an instruction that it stands for.

use super::{Field, Flag, OpInfo};
use crate::{Attrs, Inst, Payload};

impl Flag {
    /// Every flag.
    pub(crate) const ALL: [Self; 11] = [
        Self::Flush,
        Self::PropagateNan,
        Self::Saturate,
        Self::UnsignedBounds,
        Self::FastAccumulate,
        Self::Shared,
        Self::Scope,
        Self::Hints,
        Self::Mask,
        Self::Padding,
        Self::Token,
    ];

    /// The name in text and messages.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Flush => "flush_to_zero",
            Self::PropagateNan => "propagate_nan",
            Self::Saturate => "saturating",
            Self::UnsignedBounds => "unsigned",
            Self::FastAccumulate => "fast_acc",
            Self::Shared => "global",
            Self::Scope => "scope",
            Self::Hints => "hints",
            Self::Mask => "mask",
            Self::Padding => "padding",
            Self::Token => "token",
        }
    }

    /// Whether it only announces a part that another field holds.
    pub(crate) fn announces(self) -> bool {
        matches!(self, Self::Scope | Self::Hints | Self::Mask | Self::Padding | Self::Token)
    }

    /// Sets the attribute that it stands for, if it does not only announce one.
    pub(crate) fn set(self, attrs: &mut Attrs) {
        match self {
            Self::Flush => attrs.flush = true,
            Self::PropagateNan => attrs.propagate_nan = true,
            Self::Saturate => attrs.saturate = true,
            Self::UnsignedBounds => attrs.unsigned_bounds = true,
            Self::FastAccumulate => attrs.fast_accumulate = true,
            Self::Shared => attrs.shared = true,
            Self::Scope | Self::Hints | Self::Mask | Self::Padding | Self::Token => {}
        }
    }

    /// Whether `inst` has it set.
    pub(crate) fn is_set(self, inst: &Inst) -> bool {
        let attrs = &inst.attrs;
        match self {
            Self::Flush => attrs.flush,
            Self::PropagateNan => attrs.propagate_nan,
            Self::Saturate => attrs.saturate,
            Self::UnsignedBounds => attrs.unsigned_bounds,
            Self::FastAccumulate => attrs.fast_accumulate,
            Self::Shared => attrs.shared,
            Self::Scope => attrs.scope.is_some(),
            Self::Hints => matches!(&attrs.payload, Payload::Hints(hints) if !hints.is_empty()),
            Self::Mask => inst.mask.is_some(),
            Self::Padding => inst.padding.is_some(),
            Self::Token => inst.token.is_some(),
        }
    }
}

impl OpInfo {
    /// The flags that the op may have.
    pub(crate) fn flags(&self) -> &'static [Flag] {
        let flags = self.fields.iter().find_map(|field| match field {
            Field::Flags(_, flags) => Some(*flags),
            _ => None,
        });
        flags.unwrap_or_default()
    }
}
