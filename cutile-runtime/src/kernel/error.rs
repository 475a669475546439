//! Why a launch was refused before anything ran.

/// Why a kernel cannot run with the arguments or the grid that it was given. A tensor of another
/// device is [`Error::WrongDevice`](crate::Error::WrongDevice), as it is anywhere.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LaunchError {
    /// Two indices of an output name one element.
    #[error(
        "`{kernel}` cannot write `{argument}`: with shape {shape:?} and strides {strides:?} its elements overlap"
    )]
    #[non_exhaustive]
    OverlappingStrides {
        /// The kernel's name.
        kernel: &'static str,
        /// The name of the parameter.
        argument: &'static str,
        /// The extents.
        shape: Vec<usize>,
        /// The strides, in elements.
        strides: Vec<usize>,
    },

    /// An output shares an element with another argument.
    #[error("`{kernel}` cannot write `{argument}`, which shares memory with `{other}`")]
    #[non_exhaustive]
    Aliased {
        /// The kernel's name.
        kernel: &'static str,
        /// The name of the parameter.
        argument: &'static str,
        /// The name of the other parameter.
        other: &'static str,
    },

    /// Two outputs, which each have one block for each tile, differ in their numbers of tiles.
    #[error(
        "the outputs of `{kernel}` need different grids: `{argument}` has {tiles:?} tiles, but `{other}` has {other_tiles:?}"
    )]
    #[non_exhaustive]
    GridMismatch {
        /// The kernel's name.
        kernel: &'static str,
        /// The name of the parameter.
        argument: &'static str,
        /// Its tiles along each axis.
        tiles: Vec<u64>,
        /// The name of the other parameter.
        other: &'static str,
        /// That one's tiles along each axis.
        other_tiles: Vec<u64>,
    },

    /// Two outputs have tiles of one extent along an axis, but differ in their own extents there.
    #[error(
        "the outputs of `{kernel}` are tiled alike along axis {axis}, but `{argument}` has shape {shape:?} and `{other}` has \
         {other_shape:?}: give them one extent there, or write them in separate launches"
    )]
    #[non_exhaustive]
    ExtentMismatch {
        /// The kernel's name.
        kernel: &'static str,
        /// The axis.
        axis: usize,
        /// The name of the parameter.
        argument: &'static str,
        /// Its extents.
        shape: Vec<usize>,
        /// The name of the other parameter.
        other: &'static str,
        /// That one's extents.
        other_shape: Vec<usize>,
    },

    /// Neither an output nor [`Launch::grid`](crate::Launch::grid) gives the grid.
    #[error(
        "`{kernel}` has no output that decides its grid: give one, as in `.grid([blocks, 1, 1])`"
    )]
    #[non_exhaustive]
    NoGrid {
        /// The kernel's name.
        kernel: &'static str,
    },

    /// The grid that was given does not suit an output.
    #[error("`{kernel}` cannot run on the grid {grid:?}: `{argument}` needs {needs}")]
    #[non_exhaustive]
    WrongGrid {
        /// The kernel's name.
        kernel: &'static str,
        /// The grid that was given.
        grid: [usize; 3],
        /// The name of the parameter.
        argument: &'static str,
        /// What the output needs, in words.
        needs: &'static str,
    },

    /// A grid or a tensor is past a limit of Tile IR or of CUDA.
    #[error(
        "`{kernel}` would have {count} {what}, past the limit of {limit}: use larger tiles, or several launches"
    )]
    #[non_exhaustive]
    TooLarge {
        /// The kernel's name.
        kernel: &'static str,
        /// What was counted, in words.
        what: &'static str,
        /// How many there are.
        count: u64,
        /// How many there may be.
        limit: u64,
    },

    /// Another thread began to lower the kernel to Tile IR half a minute ago, and has not finished.
    #[error(
        "`{kernel}` cannot be launched, since another thread began to lower it and has not finished\n\
         help: a kernel's body must not call host code that waits for a launch of that kernel"
    )]
    #[non_exhaustive]
    LoweringStalled {
        /// The kernel's name.
        kernel: &'static str,
    },

    /// A parameter is one thing on the host and another in the kernel.
    #[error(
        "`{kernel}` is given other arguments than it declares: write each parameter's type by its own name, and derive `KernelArg`"
    )]
    #[non_exhaustive]
    WrongTypes {
        /// The kernel's name.
        kernel: &'static str,
    },
}
