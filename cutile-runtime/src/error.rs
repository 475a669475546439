//! The one error type of this crate.

use crate::{
    BundleError, CompileError, DType, Fault, InteropError, LaunchError, LowerError, SettingError,
    ShapeError, debug_info::CubinError,
};
use std::{fmt, panic::Location};

/// Anything that can go wrong. `Debug` shows the message, so `main` can return it.
///
/// ```
/// use cutile_runtime::{Device, Error, ShapeError};
///
/// match Device::cpu().tensor([2, 3], &[1, 2]) {
///     Err(Error::Shape(cause)) => assert!(matches!(*cause, ShapeError::Length { expected: 6, .. })),
///     other => panic!("{other:?}"),
/// }
/// ```
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A GPU was asked for, and the machine has none.
    #[error(
        "there is no GPU: {reason}\n\
         help: to fall back to the CPU, use `Device::auto()` and leave `CUTILE_DEVICE` unset"
    )]
    #[non_exhaustive]
    NoGpu {
        /// What is missing.
        reason: &'static str,
    },

    /// The machine has fewer GPUs than the one asked for.
    #[error("there is no `cuda:{ordinal}`: the driver reports {count} GPU(s), counted from 0")]
    #[non_exhaustive]
    NoSuchGpu {
        /// The GPU asked for.
        ordinal: usize,
        /// How many there are.
        count: usize,
    },

    /// NVIDIA's driver is installed but does not work.
    #[error(
        "NVIDIA's driver cannot be used: {reason}\n\
         help: check it with `nvidia-smi`, or set `CUTILE_DEVICE=cpu` to run without it"
    )]
    #[non_exhaustive]
    BrokenDriver {
        /// How it failed.
        reason: String,
    },

    /// A call to the CUDA driver failed.
    #[error("the CUDA driver's `{call}` failed: {description}")]
    #[non_exhaustive]
    Driver {
        /// The function.
        call: &'static str,
        /// Its `CUresult`.
        code: u32,
        /// The driver's words for the code.
        description: Box<str>,
    },

    /// An environment variable has a value that it does not accept.
    #[error(transparent)]
    Setting(Box<SettingError>),

    /// Text that should name an [`Arch`](crate::Arch) does not.
    #[error("{name:?} is not a GPU architecture: write it as `sm_90`, `sm_100`, ...")]
    #[non_exhaustive]
    UnknownArch {
        /// The text.
        name: String,
    },

    /// A kernel has a mistake that shows only when it is lowered.
    #[error(transparent)]
    Lower(Box<LowerError>),

    /// A kernel's arguments or grid were refused, and nothing ran.
    #[error(transparent)]
    Launch(Box<LaunchError>),

    /// A kernel could not be compiled.
    #[error(transparent)]
    Compile(Box<CompileError>),

    /// A kernel stopped. The CPU reports it at the launch, and a GPU at some later call.
    #[error(transparent)]
    Fault(Box<Fault>),

    /// An allocation failed. The device stays usable.
    #[error("out of memory: cannot allocate {bytes} bytes on {device}")]
    #[non_exhaustive]
    OutOfMemory {
        /// Where.
        device: Box<str>,
        /// The size asked for.
        bytes: usize,
    },

    /// A shape, range, axis or layout does not suit an operation on a tensor.
    #[error(transparent)]
    Shape(Box<ShapeError>),

    /// A function that launches kernels refused its arguments, and nothing ran. Make one with
    /// [`Error::invalid_argument`].
    #[error("`{function}` cannot take these arguments: {problem}")]
    #[non_exhaustive]
    InvalidArgument {
        /// The function's name.
        function: &'static str,
        /// What is wrong with them.
        problem: Box<str>,
    },

    /// Something that belongs to one device was used with another.
    #[error("{what} belongs to {found}, but is used with {expected}")]
    #[non_exhaustive]
    WrongDevice {
        /// The thing that was misplaced.
        what: Box<str>,
        /// The device that was to use it.
        expected: Box<str>,
        /// The device that it belongs to.
        found: Box<str>,
    },

    /// An element type that is known only at run time is not one that the code takes.
    #[error("the elements are `{found}`, but must be {}", one_of(expected))]
    #[non_exhaustive]
    WrongDType {
        /// The type that they have.
        found: DType,
        /// The types that they may have.
        expected: Box<[DType]>,
    },

    /// Two events have no common clock.
    #[error("cannot take the time between events of different devices")]
    UnrelatedEvents,

    /// Something that a graph cannot hold was tried inside [`Device::capture`](crate::Device::capture).
    #[error("{operation} cannot be captured in a graph: do it before or after `Device::capture`")]
    #[non_exhaustive]
    NotCapturable {
        /// What was tried.
        operation: &'static str,
    },

    /// Something that needs kernels to run was tried in the closure of
    /// [`Device::warm_up`](crate::Device::warm_up) or [`Bundle::compile`](crate::Bundle::compile).
    #[error(
        "{operation} is not possible in a warm-up or while a bundle is compiled, where nothing runs: \
         do it outside the closure"
    )]
    #[non_exhaustive]
    NotRehearsable {
        /// What was tried.
        operation: &'static str,
    },

    /// A tensor was read that the closure of a warm-up, a bundle or a graph both made and wrote. That
    /// work was left out, so the tensor does not hold what the program takes it to.
    #[error(
        "{what} was made and written in the closure of `warm_up`, `Bundle::compile` or `capture`, \
         where nothing runs, so it lacks its values\n\
         help: make it before the closure, or launch its graph first; \
         if the values do not matter, `fill` all of it"
    )]
    #[non_exhaustive]
    Unwritten {
        /// The tensor, in words.
        what: Box<str>,
    },

    /// A launch needs code that is not loaded, and [compiling is not allowed](crate::Device::allow_compiling).
    /// Nothing ran.
    #[error(
        "`{kernel}` would have to be compiled, which this device no longer allows: {reason}\n\
         help: add a launch like this one to the warm-up, or a sample to `warm_up_varying`"
    )]
    #[non_exhaustive]
    NotWarmedUp {
        /// The kernel's path, with its generic arguments.
        kernel: Box<str>,
        /// Why no loaded code suits the launch.
        reason: Box<str>,
    },

    /// The candidates of an [`autotune!`](crate::autotune) give different results, so none was launched.
    #[error(
        "the candidates of `autotune!` at {caller} disagree:{report}\n\
         help: check that each one's tiles cover these arguments; if the difference is meant, \
         pass a `Comparison` with a wider tolerance, or one that ignores the output"
    )]
    #[non_exhaustive]
    CandidatesDisagree {
        /// Where the macro is called.
        caller: &'static Location<'static>,
        /// The positions of the candidates that differ from another, counted from 0.
        candidates: Box<[usize]>,
        /// A line for each difference.
        report: Box<str>,
    },

    /// A [`GradientCheck`](crate::GradientCheck) found a gradient that finite differences do not confirm.
    #[error(
        "the gradient of element {element} of input {input} is {found}, but finite differences give \
         {expected}\n\
         help: if the function has a kink or a step near this input, check it at another"
    )]
    #[non_exhaustive]
    WrongGradient {
        /// The position of the input among those of the check.
        input: usize,
        /// The position of the element in that input.
        element: usize,
        /// What the backward pass gave.
        found: f64,
        /// What the forward pass suggests.
        expected: f64,
    },

    /// A bundle cannot be read or written, or lacks a kernel that cannot be compiled here.
    #[error(transparent)]
    Bundle(Box<BundleError>),

    /// Bytes are not a readable cubin.
    #[error(transparent)]
    Cubin(Box<CubinError>),

    /// A stream or a tensor cannot pass to or from another library.
    #[error(transparent)]
    Interop(Box<InteropError>),
}

fn one_of(types: &[DType]) -> String {
    Vec::from_iter(types.iter().map(|dtype| format!("`{dtype}`"))).join(" or ")
}

impl Error {
    /// How a function of yours that launches kernels can refuse its arguments.
    ///
    /// ```
    /// let error = cutile_runtime::Error::invalid_argument("blur", "the radius must be odd");
    /// assert_eq!(error.to_string(), "`blur` cannot take these arguments: the radius must be odd");
    /// ```
    pub fn invalid_argument(function: &'static str, problem: impl Into<Box<str>>) -> Self {
        Self::InvalidArgument { function, problem: problem.into() }
    }

    /// The kernel's fault, if that is what this is.
    pub fn fault(&self) -> Option<&Fault> {
        match self {
            Self::Fault(fault) => Some(fault),
            _ => None,
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Large causes are boxed, which keeps every `Result` on the launch path small.
macro_rules! from_boxed {
    ($($variant:ident($cause:ty)),* $(,)?) => {$(
        impl From<$cause> for Error {
            fn from(cause: $cause) -> Self {
                Self::$variant(Box::new(cause))
            }
        }
    )*};
}

from_boxed! {
    Bundle(BundleError),
    Compile(CompileError),
    Cubin(CubinError),
    Fault(Fault),
    Launch(LaunchError),
    Lower(LowerError),
    Setting(SettingError),
    Shape(ShapeError),
    Interop(InteropError),
}
