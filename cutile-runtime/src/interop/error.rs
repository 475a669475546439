//! Why something cannot be shared with another library.

use crate::Error;
use cudarc::driver::CudaSlice;
use std::fmt;

/// Why a stream or a tensor cannot pass to or from another library.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InteropError {
    /// Something of CUDA was asked of the CPU device, or of one of its tensors.
    #[error("the CPU device has no CUDA stream or CUDA memory")]
    NotCuda,

    /// A graph was replayed while another thread was passing one of its tensors to `cudarc`.
    #[error(
        "another thread has lent a tensor of this graph to `cudarc`, and the two could race\n\
         help: drop what `as_cuda` or `as_cuda_mut` gave before the replay"
    )]
    LentByAnotherThread,

    /// One GPU has no direct path to another's memory.
    #[error(
        "cuda:{peer} cannot reach the memory of cuda:{owner}\n\
         help: `nvidia-smi topo -p2p r` shows which GPUs can; `to_device` copies between any two"
    )]
    #[non_exhaustive]
    NoPeerAccess {
        /// The number of the GPU that has the memory.
        owner: usize,
        /// The number of the other.
        peer: usize,
    },

    /// Foreign memory has an address that no tensor can have.
    #[error("the address {address:#x} is null, or not aligned to its elements of {size} bytes")]
    #[non_exhaustive]
    Address {
        /// That of the first element.
        address: u64,
        /// The bytes of one element.
        size: usize,
    },

    /// The pointer to a DLPack struct, or to its shape, is null.
    #[error("the DLPack pointer is null")]
    Null,

    /// A DLPack struct is of a major version whose layout is unknown.
    #[error("the DLPack tensor has version {major}.{minor}, and only 1.x is supported")]
    #[non_exhaustive]
    Version {
        /// Its major version.
        major: u32,
        /// Its minor version.
        minor: u32,
    },

    /// A DLPack tensor has another element type than the one asked for.
    #[error(
        "expected a DLPack tensor of `{expected}`, found type code {code} with {bits} bits and {lanes} lane(s)"
    )]
    #[non_exhaustive]
    ElementType {
        /// The Rust name of the type asked for.
        expected: &'static str,
        /// The tensor's kind of number.
        code: u8,
        /// The width of one of its lanes.
        bits: u8,
        /// The lanes in one of its elements.
        lanes: u16,
    },

    /// An element type has no code in DLPack.
    #[error("DLPack has no type for `{name}`")]
    #[non_exhaustive]
    UnsupportedElement {
        /// Its Rust name.
        name: &'static str,
    },

    /// A DLPack tensor has another rank than the one asked for.
    #[error("expected a DLPack tensor of rank {expected}, found rank {found}")]
    #[non_exhaustive]
    Rank {
        /// The rank asked for.
        expected: usize,
        /// The tensor's `ndim`.
        found: i32,
    },

    /// A DLPack tensor has a negative extent or stride.
    #[error("the DLPack tensor has a negative extent or stride, {value}, on axis {axis}")]
    #[non_exhaustive]
    Negative {
        /// The axis.
        axis: usize,
        /// The extent or the stride.
        value: i64,
    },

    /// A read-only DLPack tensor was to be imported for writing.
    #[error("the DLPack tensor is read-only: import it as a `View`")]
    ReadOnly,

    /// A DLPack tensor gives each of its 4-bit values a whole byte.
    #[error("the DLPack tensor pads each value to a byte, and only packed values are supported")]
    Padded,
}

/// A buffer that [`Tensor::from_cuda_slice`](crate::Tensor::from_cuda_slice) could not take over.
///
/// `?` turns it into its [`Error`], and drops the buffer.
pub struct RefusedSlice<T> {
    pub(super) slice: Box<CudaSlice<T>>,
    pub(super) error: Error,
}

impl<T> RefusedSlice<T> {
    /// Why it was refused.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The buffer, as it was given.
    pub fn into_slice(self) -> CudaSlice<T> {
        *self.slice
    }
}

impl<T> From<RefusedSlice<T>> for Error {
    fn from(refused: RefusedSlice<T>) -> Self {
        refused.error
    }
}

impl<T> fmt::Display for RefusedSlice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<T> fmt::Debug for RefusedSlice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<T> std::error::Error for RefusedSlice<T> {}
