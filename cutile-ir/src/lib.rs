//! NVIDIA's Tile IR: types, ops, locations, verifier, passes, text and bytecode.
//!
//! This crate knows nothing of CUDA or of Rust syntax. It is an implementation detail of
//! `cutile-runtime`, which pins its exact version: its API carries no stability promise.
//!
//! A kernel is a [`Function`]: a tree of [`Inst`]s in SSA form, whose branches and loops own their
//! code as *regions*. Its values are *tiles*, which are small arrays of a fixed shape, and each
//! position in one is a *lane*. It reads and writes memory through *views* of tensors, or through
//! pointers, and *tokens* say which accesses must wait for which.
//!
//! | To | See |
//! |---|---|
//! | learn what an op takes | [`Opcode`] |
//! | make or change code | [`Builder`], [`Function::rewrite`], [`parse`] |
//! | check it | [`verify()`], [`check_support`] |
//! | optimize it | [`passes`], [`analysis`], [`fold`] |
//! | differentiate it | [`derivative`] |
//! | show the user's variables | [`variables`] |
//! | hand it to `tileiras` | [`legalize`], [`bytecode`] |
//! | report a fault of `tileiras` | [`reduce()`], [`anonymize()`] |

pub mod analysis;
mod anonymize;
mod attr;
mod builder;
pub mod bytecode;
pub mod dependent;
pub mod derivative;
pub mod fold;
mod format_string;
mod function;
pub mod legalize;
mod location;
pub mod numeric;
mod op;
pub mod passes;
#[cfg(feature = "tools")]
pub mod reduce;
mod snippet;
mod support;
mod target;
mod text;
mod types;
pub mod variables;
mod verify;

pub use anonymize::anonymize;
pub use attr::{
    AccessHints, Assumption, AtomicMode, Attrs, EntryHints, MemoryOrder, MemoryScope, Notes,
    Overflow, Payload, Predicate, Rounding,
};
pub use builder::{Builder, Signedness};
pub use function::{Block, Function, Global, Inst, Module, Value, Values};
pub use location::{Frame, Loc, Location, Locations, Subprogram, SubprogramId};
pub use op::{
    Bounds, Branch, Effect, Field, Flag, ForLoop, LoopParts, Mma, OpInfo, Opcode, PointerAccess,
    Rule, Slice, TensorParts, ViewAccess,
};
#[cfg(feature = "tools")]
pub use reduce::reduce;
pub use snippet::Snippet;
pub use support::{Requirement, Unsupported, check_support};
pub use target::{Arch, MAX_GRID, ParseArchError, Version};
#[cfg(feature = "tools")]
pub use text::{ParseError, parse, parse_function};
pub use types::{
    Elem, Lane, MAX_TILE_ELEMENTS, Padding, Shape, TensorType, TileType, Type, ViewKind, ViewType,
};
pub use verify::{MAX_CALL_DEPTH, MAX_NESTING, MAX_RANK, VerifyError, verify, verify_function};
