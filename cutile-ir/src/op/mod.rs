//! What is known about each op. The printer, the bytecode writer and reader, the verifier and the
//! passes all work from the one table in `table.rs`.

mod flags;
mod operands;
mod table;

use crate::{Rounding, Version};
pub use operands::{
    Bounds, Branch, ForLoop, LoopParts, Mma, PointerAccess, Slice, TensorParts, ViewAccess,
};
pub use table::Opcode;

/// One row of the table of ops.
#[derive(Debug)]
pub struct OpInfo {
    /// The name in text.
    pub name: &'static str,
    /// The number in bytecode.
    pub code: u16,
    /// The first version that has it.
    pub since: Version,
    /// What it does besides defining its results.
    pub effect: Effect,
    /// How its operand and result types relate.
    pub rule: Rule,
    /// What follows its number in bytecode, in order.
    pub fields: &'static [Field],
}

/// What an op does besides defining its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Nothing: it may be removed, merged with its twin, or moved.
    Pure,
    /// Nothing, but it is undefined for some operands, so it must stay behind whatever guards it.
    Partial,
    /// It reads memory.
    Read,
    /// It writes memory or prints, or is ordered by a token as if it did.
    Write,
    /// It may stop the kernel, or must for another reason stay as it is.
    Pinned,
    /// Whatever its regions do.
    Regions,
    /// It ends a block.
    Terminator,
}

/// How an op's operand and result types relate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// This many operands and one result, all one tile type of `f16`, `bf16`, `f32` or `f64`.
    Float(u8),
    /// This many operands and one result, all one tile type of integers.
    Int(u8),
    /// One operand and one result of the same shape, with element types that suit the op.
    Convert,
    /// A rule of its own.
    Special,
}

/// One part of an op's encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// The types of exactly this many results.
    Results(u8),
    /// A count, then the type of each result.
    ResultList,
    /// From this version on, one number whose bits, lowest first, are these flags.
    Flags(Version, &'static [Flag]),
    /// [`Attrs::rounding`](crate::Attrs::rounding).
    Rounding {
        /// Older versions leave it out, and have only the default.
        since: Version,
        /// What `None` stands for.
        default: Rounding,
    },
    /// From this version on, [`Attrs::overflow`](crate::Attrs::overflow), with 0 for `None`.
    Overflow(Version),
    /// [`Attrs::signed`](crate::Attrs::signed).
    Signed,
    /// [`Attrs::rhs_signed`](crate::Attrs::rhs_signed).
    RhsSigned,
    /// [`Attrs::predicate`](crate::Attrs::predicate).
    Predicate,
    /// [`Attrs::ordered`](crate::Attrs::ordered).
    Ordered,
    /// [`Attrs::order`](crate::Attrs::order), with 0 for `None`.
    Order,
    /// [`Attrs::scope`](crate::Attrs::scope): required, unless the op has [`Flag::Scope`].
    Scope,
    /// [`Attrs::mode`](crate::Attrs::mode).
    Mode,
    /// [`Attrs::axis`](crate::Attrs::axis).
    Axis,
    /// [`Attrs::reverse`](crate::Attrs::reverse).
    Reverse,
    /// From this version on, [`Attrs::in_bounds`](crate::Attrs::in_bounds), one byte for each index.
    InBounds(Version),
    /// [`Payload::Constant`](crate::Payload::Constant).
    Constant,
    /// [`Payload::Text`](crate::Payload::Text).
    Text,
    /// [`Payload::Permutation`](crate::Payload::Permutation).
    Permutation,
    /// [`Payload::Identities`](crate::Payload::Identities).
    Identities,
    /// [`Payload::Assumption`](crate::Payload::Assumption).
    Assumption,
    /// [`Payload::Hints`](crate::Payload::Hints), where [`Flag::Hints`] is set.
    Hints,
    /// [`Payload::Allocation`](crate::Payload::Allocation).
    Allocation,
    /// The next this many operands.
    Operands(u8),
    /// A count, then all remaining operands but the last this many.
    OperandList(u8),
    /// Two counted lists of operands: the result type's unknown extents, then its unknown strides.
    ExtentsAndStrides,
    /// The mask, the padding and the token: those whose flags are set.
    Optional,
    /// This many regions.
    Regions(u8),
}

impl Field {
    /// The first version whose encoding has it.
    pub(crate) fn since(self) -> Version {
        match self {
            Self::Flags(since, _)
            | Self::Rounding { since, .. }
            | Self::Overflow(since)
            | Self::InBounds(since) => since,
            _ => Version::V13_1,
        }
    }
}

/// One bit of a [`Field::Flags`]: a `bool` of [`Attrs`](crate::Attrs), or whether an optional part
/// is present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    /// [`Attrs::flush`](crate::Attrs::flush).
    Flush,
    /// [`Attrs::propagate_nan`](crate::Attrs::propagate_nan).
    PropagateNan,
    /// [`Attrs::saturate`](crate::Attrs::saturate).
    Saturate,
    /// [`Attrs::unsigned_bounds`](crate::Attrs::unsigned_bounds).
    UnsignedBounds,
    /// [`Attrs::fast_accumulate`](crate::Attrs::fast_accumulate).
    FastAccumulate,
    /// [`Attrs::shared`](crate::Attrs::shared).
    Shared,
    /// The [`Field::Scope`] is present.
    Scope,
    /// The [`Field::Hints`] are present.
    Hints,
    /// There is an [`Inst::mask`](crate::Inst::mask).
    Mask,
    /// There is an [`Inst::padding`](crate::Inst::padding).
    Padding,
    /// There is an [`Inst::token`](crate::Inst::token).
    Token,
}

impl Opcode {
    /// Whether it multiplies matrices.
    pub fn is_mma(self) -> bool {
        matches!(self, Self::MmaF | Self::MmaI | Self::MmaScaled)
    }
}
