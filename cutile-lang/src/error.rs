//! Mistakes in a kernel that stable Rust cannot find before it is lowered.

use cutile_ir::{Frame, Snippet};
use std::fmt;

/// The most calls that a message shows. Deep recursion would bury it under more.
const MAX_SHOWN_FRAMES: usize = 8;

/// A mistake in a kernel that rustc cannot find, such as a tile whose extent is no power of two.
///
/// It is found when the kernel is first used. The kernel is then *lowered*: its body is turned into
/// Tile IR, the language that a device compiles or runs. The message shows the line at fault.
#[derive(Clone, PartialEq, Eq)]
pub struct LowerError {
    pub(crate) kind: LowerErrorKind,
    /// Where it is, then the calls that led there.
    pub(crate) frames: Vec<Frame>,
}

impl LowerError {
    /// What is wrong.
    pub fn kind(&self) -> &LowerErrorKind {
        &self.kind
    }

    /// The file, line and column where it is.
    pub fn location(&self) -> Option<(&str, u32, u32)> {
        self.frames.first().map(|frame| (frame.file.as_str(), frame.line, frame.column))
    }
}

impl fmt::Display for LowerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self.frames[..self.frames.len().min(MAX_SHOWN_FRAMES)];
        write!(f, "{}{}", self.kind, Snippet(shown))
    }
}

impl fmt::Debug for LowerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for LowerError {}

/// The kinds of [`LowerError`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LowerErrorKind {
    /// An extent of a tile is no power of two.
    #[error("each extent of a tile must be a power of two, but this shape is {shape:?}")]
    #[non_exhaustive]
    Extent {
        /// The tile's extents.
        shape: Vec<u32>,
    },
    /// A tile cannot take the shape that is asked for.
    #[error("cannot {operation} a tile of shape {from:?} to {to:?}: {rule}")]
    #[non_exhaustive]
    Shape {
        /// What was to change it, such as `reshape`.
        operation: &'static str,
        /// The shape that it has.
        from: Vec<u32>,
        /// The shape that is asked for.
        to: Vec<u32>,
        /// The rule that this breaks.
        rule: &'static str,
    },
    /// A literal is too great for its type.
    #[error("the literal {value} does not fit in `{ty}`")]
    #[non_exhaustive]
    Literal {
        /// The literal.
        value: String,
        /// The type's name.
        ty: &'static str,
    },
    /// A run-time value stands where a constant must.
    #[error(
        "{what} must be known at compile time: build it from literals and constants, or in `const {{ .. }}`"
    )]
    #[non_exhaustive]
    NotConstant {
        /// What the value is for.
        what: &'static str,
    },
    /// A constant is not one that the operation takes.
    #[error("{what} is {value}, but must be {expected}")]
    #[non_exhaustive]
    OutOfRange {
        /// What the constant is for.
        what: &'static str,
        /// Its value.
        value: String,
        /// What it may be.
        expected: String,
    },
    /// The kernel is too large in some way.
    #[error("this kernel passes the limit of {limit} {what}: {remedy}")]
    #[non_exhaustive]
    Limit {
        /// What it has too many of.
        what: &'static str,
        /// The most that it may have.
        limit: u64,
        /// What to do about it.
        remedy: &'static str,
    },
    /// A variable is read that some path gives no value.
    #[error("a variable is read here that some path leaves unassigned")]
    Unassigned,
    /// Host code kept a value or view past the kernel, branch or loop that made it.
    #[error("a value is used outside the kernel, branch or loop that made it")]
    Escaped,
    /// Something that exists only while lowering differs between run-time paths.
    #[error(
        "a tensor, view, reference or `Option` variant cannot depend on a run-time condition: \
         choose between the values loaded from it instead"
    )]
    RuntimeChoice,
    /// The kernel calls code that is no `#[tile_fn]`.
    #[error(
        "`{name}` is host code, which would run only once, when the kernel is first used: make it a \
         `#[tile_fn]` or a `tile_closure!`, call it in `const {{ .. }}` if it gives a constant, or \
         pass its result as an argument"
    )]
    #[non_exhaustive]
    HostCode {
        /// The function, or the file and line of the code.
        name: String,
    },
    /// The kernel reaches a `clone` or a `default` that may be written by hand, and is no `#[tile_fn]`.
    #[error(
        "`{ty}::{method}` is host code, which would run only once, when the kernel is first used: \
         derive it under `#[tile_struct]`, put `#[tile_fn]` on its `impl`, or write the value out"
    )]
    #[non_exhaustive]
    NotDerived {
        /// The type that has the method.
        ty: &'static str,
        /// `clone` or `default`.
        method: &'static str,
    },
    /// The kernel uses a `Cell`, an atomic, a thread-local or other state of the host.
    #[error(
        "a kernel cannot follow what changes through `{name}`: use a `mut` variable, pass the \
         value as an argument, or write a constant in `const {{ .. }}`"
    )]
    #[non_exhaustive]
    HostState {
        /// The type or the function.
        name: &'static str,
    },
    /// A method of a kernel's numbers has the name of one that a trait in scope gives the host's.
    #[error(
        "a kernel's numbers have a method `{method}`, which would run in place of your trait's: \
         write `Scalar::{method}(..)` for the kernel's, or make yours a `#[tile_fn]` of another name"
    )]
    #[non_exhaustive]
    HiddenMethod {
        /// The name of both.
        method: &'static str,
    },
    /// The kernel does something that cannot be lowered.
    #[error("{what} is not supported: {remedy}")]
    #[non_exhaustive]
    Unsupported {
        /// What it does.
        what: &'static str,
        /// What to do instead.
        remedy: &'static str,
    },
    /// A function that [`vjp`](crate::vjp) differentiates does something that has no derivative.
    #[error("{what} has no derivative: {remedy}")]
    #[non_exhaustive]
    NoDerivative {
        /// What it does.
        what: &'static str,
        /// What to do instead.
        remedy: &'static str,
    },
    /// Tile IR has no such operation, as with a [`Mode`](crate::Mode) that a type lacks.
    #[error("{message}")]
    #[non_exhaustive]
    Invalid {
        /// The rule that it breaks.
        message: String,
    },
    /// Host code that the kernel calls panicked.
    #[error("host code panicked while the kernel was lowered: {message}")]
    #[non_exhaustive]
    Panicked {
        /// The panic's message.
        message: String,
    },
}
