//! Mistakes in a kernel that stable Rust cannot find before it is lowered.

use cutile_ir::{Frame, Snippet};
use std::fmt;

/// A mistake found while a kernel was lowered to Tile IR, before any compiler started.
#[derive(Clone, PartialEq, Eq)]
pub struct LowerError {
    pub(crate) kind: LowerErrorKind,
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
        // Deep recursion would bury the message under its calls.
        write!(f, "{}{}", self.kind, Snippet(&self.frames[..self.frames.len().min(8)]))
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
#[allow(missing_docs)]
pub enum LowerErrorKind {
    #[error("each extent of a tile must be a power of two, but this shape is {shape:?}")]
    #[non_exhaustive]
    Extent { shape: Vec<u32> },
    #[error("cannot {operation} a tile of shape {from:?} to {to:?}: {rule}")]
    #[non_exhaustive]
    Shape { operation: &'static str, from: Vec<u32>, to: Vec<u32>, rule: &'static str },
    #[error("the literal {value} does not fit in `{ty}`")]
    #[non_exhaustive]
    Literal { value: String, ty: &'static str },
    #[error("{what} must be known at compile time: build it from literals and constants")]
    #[non_exhaustive]
    NotConstant { what: &'static str },
    #[error("{what} is {value}, but must be {expected}")]
    #[non_exhaustive]
    OutOfRange { what: &'static str, value: String, expected: String },
    #[error("this kernel passes the limit of {limit} {what}: {remedy}")]
    #[non_exhaustive]
    Limit { what: &'static str, limit: u64, remedy: &'static str },
    #[error("a variable is read here that some path leaves unassigned")]
    Unassigned,
    #[error("a value is used outside the kernel, branch or loop that made it")]
    Escaped,
    #[error(
        "a tensor, view, reference or `Option` variant cannot depend on a run-time condition: \
         choose between the values loaded from it instead"
    )]
    RuntimeChoice,
    #[error("{what} is not supported: {remedy}")]
    #[non_exhaustive]
    Unsupported { what: &'static str, remedy: &'static str },
    #[error("{message}")]
    #[non_exhaustive]
    Invalid { message: String },
    #[error("host code panicked while the kernel was lowered: {message}")]
    #[non_exhaustive]
    Panicked { message: String },
}

impl From<cutile_ir::VerifyError> for LowerError {
    fn from(error: cutile_ir::VerifyError) -> Self {
        Self { kind: LowerErrorKind::Invalid { message: error.message }, frames: error.frames }
    }
}
