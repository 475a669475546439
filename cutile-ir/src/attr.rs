//! The compile-time attributes of ops and entries.

use crate::{Arch, Elem, Shape, derivative::Mark};
use smallvec::SmallVec;
use std::sync::Arc;

/// Defines an enum together with each variant's number in bytecode and its name in text.
macro_rules! coded_enum {
    ($(#[$meta:meta])* $name:ident { $($variant:ident = $code:literal $text:literal),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $(#[doc = concat!("`", $text, "`")] $variant,)*
        }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The number that stands for this in bytecode.
            pub const fn code(self) -> u8 {
                match self { $(Self::$variant => $code,)* }
            }

            /// The variant that a number in bytecode stands for.
            pub const fn from_code(code: u64) -> Option<Self> {
                match code { $($code => Some(Self::$variant),)* _ => None }
            }

            /// The name in text.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}
pub(crate) use coded_enum;

coded_enum! {
    /// How an inexact result is rounded, or how closely it is approximated.
    Rounding {
        NearestEven = 0 "nearest_even", Zero = 1 "zero", NegInf = 2 "negative_inf",
        PosInf = 3 "positive_inf", Approx = 4 "approx", Full = 5 "full",
        IntToZero = 6 "nearest_int_to_zero", NearestAway = 7 "nearest_away",
    }
}

coded_enum! {
    /// A promise that an integer op does not wrap.
    Overflow { NoSignedWrap = 1 "no_signed_wrap", NoUnsignedWrap = 2 "no_unsigned_wrap", NoWrap = 3 "no_wrap" }
}

coded_enum! {
    /// The relation that a comparison tests.
    Predicate {
        Eq = 0 "equal", Ne = 1 "not_equal", Lt = 2 "less_than", Le = 3 "less_than_or_equal",
        Gt = 4 "greater_than", Ge = 5 "greater_than_or_equal",
    }
}

impl Predicate {
    /// Whether it holds between `a` and `b`, as Rust compares them.
    #[inline]
    pub fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Self::Eq => a == b,
            Self::Ne => a != b,
            Self::Lt => a < b,
            Self::Le => a <= b,
            Self::Gt => a > b,
            Self::Ge => a >= b,
        }
    }
}

coded_enum! {
    /// How an atomic access is ordered against other blocks' accesses.
    MemoryOrder { Relaxed = 1 "relaxed", Acquire = 2 "acquire", Release = 3 "release", AcqRel = 4 "acq_rel" }
}

coded_enum! {
    /// Who an atomic access is atomic with.
    MemoryScope { Block = 0 "tl_blk", Device = 1 "device", System = 2 "sys" }
}

coded_enum! {
    /// How an atomic update combines the old value with its operand.
    AtomicMode {
        And = 0 "and", Or = 1 "or", Xor = 2 "xor", Add = 3 "add", AddF = 4 "addf", Max = 5 "max",
        Min = 6 "min", UMax = 7 "umax", UMin = 8 "umin", Swap = 9 "xchg",
    }
}

/// What an `assume` promises about its operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Assumption {
    /// Integers, or addresses in bytes, are multiples of `divisor`.
    DivBy {
        /// A power of two.
        divisor: u64,
        /// Only the first of each run of this many lanes is; the rest count up from it.
        every: Option<i64>,
        /// The axis of those runs.
        along: Option<i64>,
    },
    /// Read as signed, every lane lies within these inclusive bounds.
    Bounded {
        /// The least value.
        min: Option<i64>,
        /// The greatest value.
        max: Option<i64>,
    },
    /// Along each axis, lanes are equal within runs of this length.
    SameElements(Vec<i64>),
}

/// Advice on one load or store, for one architecture or (`arch: None`) for all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AccessHints {
    /// The architecture that this applies to.
    pub arch: Option<Arch>,
    /// Whether the tensor memory accelerator may be used.
    pub allow_tma: Option<bool>,
    /// How heavy the traffic is, from 1 to 10.
    pub latency: Option<u32>,
}

/// Advice on a whole kernel, for one architecture or (`arch: None`) for all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct EntryHints {
    /// The architecture that this applies to.
    pub arch: Option<Arch>,
    /// Thread blocks in the cluster that runs one tile block.
    pub ctas: Option<u32>,
    /// Thread blocks resident on one multiprocessor.
    pub occupancy: Option<u32>,
    /// Warps that compute, in each thread block.
    pub worker_warps: Option<u32>,
}

/// The one attribute of variable size that an op may have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Payload {
    /// Nothing.
    #[default]
    None,
    /// A constant's lanes as in [`crate::numeric`], in row-major order, or one value for all lanes.
    Constant(SmallVec<[u64; 1]>),
    /// An assertion's message, a `printf` format or a global's name.
    Text(Arc<str>),
    /// Result axis `i` is operand axis `permutation[i]`.
    Permutation(Shape),
    /// The identity of each operand of a reduction or scan.
    Identities(Vec<(Elem, u64)>),
    /// What an `assume` promises.
    Assumption(Assumption),
    /// Hints on a load or store.
    Hints(Vec<AccessHints>),
    /// The size of an `alloca`.
    Allocation {
        /// The number of elements.
        elements: u64,
        /// The alignment in bytes.
        alignment: u64,
    },
}

/// What the front end tells the passes about an op. Notes have no meaning at run time and are not
/// written to bytecode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Notes {
    /// A memory op touches only this space, and different spaces do not overlap. A memory op
    /// without one may touch any memory.
    pub space: Option<u32>,
    /// Each iteration of this loop touches its own part of this space, and nothing else does.
    pub fresh_space: Option<u32>,
    /// Over the whole grid, this `mini` gives every value from zero to its second operand.
    pub covers: bool,
    /// This integer op is meant to wrap, so the CPU's overflow check passes over it.
    pub wraps: bool,
    /// The user did not ask for the padding of this load, so no fold may count it.
    pub unasked_padding: bool,
    /// This `assert` does not apply to padded lanes. Or this `select` on such an `assert`'s
    /// condition gives its last operand to the padded lanes that fail it, and goes if none can.
    pub spares_padding: bool,
    /// This `assert` guards only loads that are safe without it, so it may wait until the next effect.
    pub deferrable: bool,
    /// This `reduce` picks lanes out, or is of a mask, so padded lanes take part in it.
    pub moves_lanes: bool,
    /// This `andi` is to give false where its first operand has padding along this axis.
    pub finds_padding: Option<u32>,
    /// This `select` is of lanes that have moved along this axis. They are padding where its
    /// condition fails, and along the other axes where the condition itself is padding.
    pub places_padding: Option<u32>,
    /// This `andi` is to give false where its first operand holds nothing but padding along one of
    /// these axes, which have a bit each.
    pub finds_data: Option<u32>,
    /// This `andi` is to give false where an op left out the padding of its left (0) or right (1)
    /// side. Its first operand compares that op's result with itself.
    pub finds_combined: Option<u32>,
    /// This `select` has equal sides, and just the padding of its condition.
    pub pads_as_condition: bool,
    /// The ops with this number are copies of one, and are to treat padding alike.
    pub original: Option<u32>,
    /// This `loop` is known to end, so it may go if nothing reads its results.
    pub ends: bool,
    /// This `assume` is a mark for derivatives, which the front end has yet to remove.
    pub mark: Option<Mark>,
    /// The number of an `assert` that a launch may prove from its arguments.
    pub check: Option<u32>,
    /// The number of a `break` or `continue` whose operands the front end has yet to fill in.
    pub jump: Option<u32>,
    /// The number of the [update](crate::variables) that this `print_tko` stands for.
    pub update: Option<u32>,
}

/// The attributes of an op. Those that its [`Field`](crate::Field)s do not name keep their defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attrs {
    /// `None` is the op's default, as its [`Field::Rounding`](crate::Field::Rounding) gives it.
    pub rounding: Option<Rounding>,
    /// `None` wraps.
    pub overflow: Option<Overflow>,
    /// Whether integer operands (for `mmai` the left one; for `ftoi` the result) are signed.
    pub signed: bool,
    /// Whether the right operand of `mmai` is signed.
    pub rhs_signed: bool,
    /// The relation of a comparison.
    pub predicate: Option<Predicate>,
    /// Whether a float comparison is false, not true, when an operand is NaN.
    pub ordered: bool,
    /// `None` is a weak, non-atomic access.
    pub order: Option<MemoryOrder>,
    /// The scope of an atomic access.
    pub scope: Option<MemoryScope>,
    /// The operation of an atomic update.
    pub mode: Option<AtomicMode>,
    /// The axis of `cat`, `reduce` or `scan`.
    pub axis: u32,
    /// Whether a scan starts from the last element.
    pub reverse: bool,
    /// Bit `i` promises that a view access stays inside its tensor along tile axis `i`.
    pub in_bounds: u32,
    /// Whether subnormal operands and results become zero.
    pub flush: bool,
    /// Whether `maxf` and `minf` give NaN when either operand is NaN.
    pub propagate_nan: bool,
    /// Whether `ftoi` clamps to the result's range.
    pub saturate: bool,
    /// Whether `for` compares its bounds as unsigned.
    pub unsigned_bounds: bool,
    /// Whether `mmaf` may accumulate at lower precision.
    pub fast_accumulate: bool,
    /// Whether other blocks may use an `alloca`'s address.
    pub shared: bool,
    /// The attribute of variable size.
    pub payload: Payload,
    /// What the front end tells the passes.
    pub notes: Notes,
}

impl Attrs {
    /// Attributes that give only a signedness.
    pub fn signed(signed: bool) -> Self {
        Self { signed, ..Self::default() }
    }

    /// The attributes of integer arithmetic that is meant to wrap.
    pub fn wrapping() -> Self {
        Notes { wraps: true, ..Notes::default() }.into()
    }

    /// The attributes of an integer comparison.
    pub fn compare(predicate: Predicate, signed: bool) -> Self {
        Self { predicate: Some(predicate), signed, ..Self::default() }
    }
}

impl From<Notes> for Attrs {
    fn from(notes: Notes) -> Self {
        Self { notes, ..Self::default() }
    }
}

impl From<Payload> for Attrs {
    fn from(payload: Payload) -> Self {
        Self { payload, ..Self::default() }
    }
}
