//! What the executor reports.

use cutile_ir::{Frame, Loc, Locations, Snippet};
use std::fmt;

/// Why a function cannot run on the CPU.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PrepareError {
    /// It has an op that the executor lacks.
    #[error("the CPU executor cannot run `{op}`{}", Snippet(frames))]
    Unsupported {
        /// The op's name in Tile IR.
        op: &'static str,
        /// Where it is, innermost first.
        frames: Vec<Frame>,
    },
    /// It prints with a format that does not suit the operands.
    #[error("cannot print with the format {format:?}: {reason}{}", Snippet(frames))]
    Format {
        /// The `printf` format.
        format: String,
        /// What is wrong with it.
        reason: &'static str,
        /// Where it is, innermost first.
        frames: Vec<Frame>,
    },
}

/// Something that a kernel did wrong, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What happened.
    pub kind: FaultKind,
    /// The block that it happened in: the lowest, where several fail.
    pub block: [u32; 3],
    /// The position within the tile. It is empty for a scalar, or where no one lane is to blame.
    pub lane: Vec<u32>,
    /// The place in the source, then the calls that led there.
    pub frames: Vec<Frame>,
}

/// The kinds of [`Fault`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FaultKind {
    /// An assertion failed, or the kernel panicked.
    #[error("{message}")]
    #[non_exhaustive]
    Assert {
        /// The assertion's message.
        message: String,
    },
    /// An address lies outside the memory that the kernel was given.
    #[error("out-of-bounds {access} of {bytes} bytes at {address:#x}, outside the kernel's memory")]
    #[non_exhaustive]
    OutOfBounds {
        /// What was tried.
        access: AccessKind,
        /// The element's address.
        address: u64,
        /// The element's size.
        bytes: usize,
    },
    /// An address is no multiple of its element's size.
    #[error("misaligned {access} of {bytes} bytes at {address:#x}")]
    #[non_exhaustive]
    Misaligned {
        /// What was tried.
        access: AccessKind,
        /// The element's address.
        address: u64,
        /// The element's size.
        bytes: usize,
    },
    /// A write went to memory that the kernel may only read.
    #[error("write at {address:#x}, which the kernel may only read")]
    #[non_exhaustive]
    ReadOnly {
        /// The element's address.
        address: u64,
    },
    /// An index names a tile wholly outside its tensor.
    #[error("tile index {index} is out of bounds: axis {axis} has {count} tiles")]
    #[non_exhaustive]
    TileIndex {
        /// The axis of the view.
        axis: usize,
        /// The index.
        index: i64,
        /// The number of tiles along that axis.
        count: u64,
    },
    /// A tile that was promised to lie wholly inside its tensor does not.
    #[error("a tile promised to be in bounds passes the extent {extent} of axis {axis}")]
    #[non_exhaustive]
    PartialTile {
        /// The axis of the view.
        axis: usize,
        /// The tensor's extent along it.
        extent: u64,
    },
    /// An index names no slice of the tile that is extracted from or inserted into.
    #[error("slice index {index} is out of bounds: axis {axis} has {count} slices")]
    #[non_exhaustive]
    SliceIndex {
        /// The axis of the tile.
        axis: usize,
        /// The index.
        index: i64,
        /// The number of slices along that axis.
        count: u64,
    },
    /// An integer was divided by zero.
    #[error("attempt to divide by zero")]
    DivisionByZero,
    /// The least signed integer was divided by -1.
    #[error("attempt to divide with overflow")]
    DivisionOverflow,
    /// A value breaks a promise made to the compiler.
    #[error("{value} breaks the assumption that it is {promise}")]
    #[non_exhaustive]
    Assumption {
        /// The promise, in words.
        promise: String,
        /// The integer or address that breaks it.
        value: i64,
    },
    /// An integer op that was promised not to wrap did.
    #[error("`{op}` wrapped, although it was promised not to")]
    #[non_exhaustive]
    Wrapped {
        /// The op's name in Tile IR.
        op: &'static str,
    },
    /// The step of a counted loop is not positive.
    #[error("a loop's step must be positive, but is {step}")]
    #[non_exhaustive]
    LoopStep {
        /// The step.
        step: i64,
    },
    /// Something that can be observed depends on a lane that was never defined.
    #[error("{usage} depends on a value that was never defined")]
    #[non_exhaustive]
    Undefined {
        /// What depends on it.
        usage: UseKind,
        /// The op that left lanes undefined, then the calls that led there.
        origin: Vec<Frame>,
    },
    /// Two blocks touched the same memory, one of them writing, with nothing to order them.
    #[error("data race: {access} at {address:#x} conflicts with another block's {other_access}")]
    #[non_exhaustive]
    Race {
        /// The first byte that both touched.
        address: u64,
        /// What this block did.
        access: AccessKind,
        /// What the other block did.
        other_access: AccessKind,
        /// The other block.
        other_block: [u32; 3],
        /// Where the other block did it, then the calls that led there.
        other_frames: Vec<Frame>,
    },
    /// Two lanes of one plain store name one element.
    #[error("data race: two lanes of one store write to {address:#x}")]
    #[non_exhaustive]
    Collision {
        /// The element's address.
        address: u64,
    },
    /// Integer arithmetic wrapped, with the check for that on.
    #[error("attempt to compute `{expression}`, which overflows")]
    #[non_exhaustive]
    Overflow {
        /// The operation with its operands and their type, such as `200_u8 + 100_u8`.
        expression: String,
    },
    /// An op made a NaN from operands that are not NaN, with the check for that on.
    #[error("`{op}` made a NaN{}{operands}", if operands.is_empty() { "" } else { " from " })]
    #[non_exhaustive]
    Nan {
        /// The op's name in Tile IR.
        op: &'static str,
        /// Its operands in that lane, in words. It is empty for a matrix product.
        operands: String,
    },
    /// Every running block is in a loop that only another block could end.
    #[error(
        "this block would wait forever: on the CPU, a block can wait only for a lower-numbered one, \
         and in the shuffle mode for none"
    )]
    Deadlock,
    /// The launch does not suit the kernel, so nothing ran.
    #[error("invalid launch: {reason}")]
    #[non_exhaustive]
    Launch {
        /// What is wrong with it.
        reason: String,
    },
}

/// What an access does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AccessKind {
    /// A plain load.
    Read,
    /// A plain store.
    Write,
    /// An atomic load.
    AtomicRead,
    /// An atomic store or update.
    AtomicWrite,
}

impl AccessKind {
    pub(crate) const ALL: [Self; 4] =
        [Self::Write, Self::Read, Self::AtomicWrite, Self::AtomicRead];

    pub(crate) fn new(writes: bool, atomic: bool) -> Self {
        Self::ALL[usize::from(!writes) + 2 * usize::from(atomic)]
    }

    pub(crate) fn writes(self) -> bool {
        matches!(self, Self::Write | Self::AtomicWrite)
    }

    pub(crate) fn is_atomic(self) -> bool {
        matches!(self, Self::AtomicRead | Self::AtomicWrite)
    }
}

impl fmt::Display for AccessKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::AtomicRead => "atomic read",
            Self::AtomicWrite => "atomic write",
        })
    }
}

/// A use of a value that needs it to be defined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UseKind {
    /// It is written to memory.
    Store,
    /// It is the condition of an `if` or a bound of a loop.
    Branch,
    /// It is a pointer, a mask, an index, an extent or a stride.
    Address,
    /// It is the condition of an assertion.
    Assert,
}

impl fmt::Display for UseKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Store => "a store",
            Self::Branch => "a branch",
            Self::Address => "an address",
            Self::Assert => "an assertion",
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        if !matches!(self.kind, FaultKind::Launch { .. }) {
            write!(f, ", in block {:?}", self.block)?;
        }
        if !self.lane.is_empty() {
            write!(f, ", lane {:?}", self.lane)?;
        }
        write!(f, "{}", Snippet(&self.frames))?;
        match &self.kind {
            FaultKind::Race { other_access, other_block, other_frames, .. } => write!(
                f,
                "\nnote: the other {other_access} is in block {other_block:?}{}",
                Snippet(other_frames)
            ),
            FaultKind::Undefined { origin, .. } if !origin.is_empty() => {
                write!(f, "\nnote: this left lanes undefined{}", Snippet(origin))
            }
            _ => Ok(()),
        }
    }
}

impl std::error::Error for Fault {}

/// A fault that has yet to learn its block and frames. It is boxed to keep results small.
pub(crate) struct Trap(pub Box<Cause>);

pub(crate) struct Cause {
    pub kind: FaultKind,
    pub lane: Vec<u32>,
    pub loc: Loc,
    /// The second place that `kind` names, whose frames are still empty.
    pub other: Loc,
}

impl Trap {
    #[cold]
    pub fn new(kind: FaultKind, loc: Loc) -> Self {
        Self(Box::new(Cause { kind, lane: Vec::new(), loc, other: Loc::UNKNOWN }))
    }

    /// Ends a block because a lower one has failed, whose fault is the one reported.
    pub fn abandon() -> Self {
        let message = "a lower block failed".to_owned();
        Self::new(FaultKind::Assert { message }, Loc::UNKNOWN)
    }

    /// Blames the lane at this row-major position of a tile.
    pub fn at(mut self, mut lane: usize, shape: &[u32]) -> Self {
        for &extent in shape.iter().rev() {
            self.0.lane.insert(0, (lane % extent as usize) as u32);
            lane /= extent as usize;
        }
        self
    }

    pub fn with_other(mut self, other: Loc) -> Self {
        self.0.other = other;
        self
    }

    pub fn into_fault(self, block: [u32; 3], locations: &Locations) -> Fault {
        let Cause { mut kind, lane, loc, other } = *self.0;
        if let FaultKind::Race { other_frames: frames, .. }
        | FaultKind::Undefined { origin: frames, .. } = &mut kind
        {
            *frames = locations.frames(other);
        }
        Fault { kind, block, lane, frames: locations.frames(loc) }
    }
}
