//! Why an operation on a tensor was refused.

/// Why a shape, range, axis or layout was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ShapeError {
    /// A shape has more bytes than can be addressed.
    #[error("shape {shape:?} is too large: its size in bytes overflows an `isize`")]
    #[non_exhaustive]
    TooLarge {
        /// The extents.
        shape: Vec<usize>,
    },

    /// A slice or a pinned buffer is not as long as the tensor.
    #[error("shape {shape:?} has {expected} elements, but the data has {found}")]
    #[non_exhaustive]
    Length {
        /// The tensor's shape.
        shape: Vec<usize>,
        /// The elements of the tensor.
        expected: usize,
        /// The elements of the data.
        found: usize,
    },

    /// The two sides of a copy differ in shape.
    #[error("cannot copy a tensor of shape {from:?} to one of shape {to:?}")]
    #[non_exhaustive]
    Mismatch {
        /// The shape of the source.
        from: Vec<usize>,
        /// The shape of the destination.
        to: Vec<usize>,
    },

    /// An axis is not below the rank.
    #[error("a tensor of rank {rank} has no axis {axis}")]
    #[non_exhaustive]
    Axis {
        /// The axis asked for.
        axis: usize,
        /// The tensor's rank.
        rank: usize,
    },

    /// A range runs backwards, or past the end of its axis.
    #[error("range {start}..{end} does not fit axis {axis}, of extent {extent}")]
    #[non_exhaustive]
    Range {
        /// The axis.
        axis: usize,
        /// The first index of the range.
        start: u128,
        /// One past its last index, which for `..=usize::MAX` is no `usize`.
        end: u128,
        /// The axis's extent.
        extent: usize,
    },

    /// An index is past the end of its axis.
    #[error("index {index} does not fit axis {axis}, of extent {extent}")]
    #[non_exhaustive]
    Index {
        /// The axis.
        axis: usize,
        /// The index asked for.
        index: usize,
        /// The axis's extent.
        extent: usize,
    },

    /// A step is 0.
    #[error("the step along axis {axis} is 0")]
    #[non_exhaustive]
    ZeroStep {
        /// The axis.
        axis: usize,
    },

    /// A list of axes does not have each one once.
    #[error("{axes:?} is not a permutation: name each axis once")]
    #[non_exhaustive]
    Permutation {
        /// The list.
        axes: Vec<usize>,
    },

    /// A new shape has another number of elements.
    #[error("cannot reshape {from:?} to {to:?}: they differ in the number of elements")]
    #[non_exhaustive]
    Reshape {
        /// The tensor's shape.
        from: Vec<usize>,
        /// The shape asked for.
        to: Vec<usize>,
    },

    /// A tensor cannot be repeated to fill a shape.
    #[error("cannot broadcast {from:?} to {to:?}: from the last axis, extents must be equal or 1")]
    #[non_exhaustive]
    Broadcast {
        /// The tensor's shape.
        from: Vec<usize>,
        /// The shape asked for.
        to: Vec<usize>,
    },

    /// An operation that makes no copy cannot work with the tensor's strides.
    #[error(
        "shape {shape:?} with strides {strides:?} does not fit this without a copy: call `contiguous` first"
    )]
    #[non_exhaustive]
    NeedsCopy {
        /// The extents.
        shape: Vec<usize>,
        /// The strides, in elements.
        strides: Vec<usize>,
    },

    /// A tensor's bytes cannot be seen as elements of another type.
    #[error("cannot view `{from}`s of shape {shape:?} and strides {strides:?} as `{to}`s: {rule}")]
    #[non_exhaustive]
    Reinterpret {
        /// The extents.
        shape: Vec<usize>,
        /// The strides, in elements.
        strides: Vec<usize>,
        /// The name of the tensor's element type.
        from: &'static str,
        /// The name of the type asked for.
        to: &'static str,
        /// The rule that this breaks.
        rule: &'static str,
    },

    /// A layout names elements that the tensor does not have.
    #[error(
        "shape {shape:?} with strides {strides:?} reaches past the {len} elements that are there"
    )]
    #[non_exhaustive]
    OutOfBounds {
        /// The extents.
        shape: Vec<usize>,
        /// The strides, in elements.
        strides: Vec<usize>,
        /// The elements of the tensor.
        len: usize,
    },

    /// Two indices of a tensor that is to be written name one element.
    #[error("cannot write to shape {shape:?} with strides {strides:?}: its elements overlap")]
    #[non_exhaustive]
    OverlappingStrides {
        /// The extents.
        shape: Vec<usize>,
        /// The strides, in elements.
        strides: Vec<usize>,
    },
}
