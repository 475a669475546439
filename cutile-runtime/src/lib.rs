//! Write GPU kernels as ordinary Rust functions.
//!
//! A function under [`#[tile_kernel]`](tile_kernel) works on whole tiles. It is lowered to NVIDIA's
//! Tile IR and compiled at its first launch. Where there is no GPU, it runs on the CPU.
//!
//! ```
//! use cutile_runtime::prelude::*;
//!
//! #[tile_kernel]
//! fn saxpy<const B: usize>(y: Out<f32, S![B]>, a: f32, x: &Tensor<f32, 1>) {
//!     y.store(a * x.load_like(&y) + y.load());
//! }
//!
//! let device = Device::auto()?;
//! let x = device.full([1000], 1.0f32)?;
//! let mut y = device.zeros::<f32, 1>([1000])?;
//! saxpy::<256>(&mut y, 2.0, &x).launch(&device)?;
//! assert_eq!(y.to_vec()?, vec![2.0; 1000]);
//! # Ok::<(), Error>(())
//! ```

// The folders are layers. Each imports only from those in the rows above it:
//
//   compile           the face of `cutile-toolchain` that users see
//   device            contexts, streams, memory, graphs and faults; knows no shape
//   tensor            shapes, views and copies over that memory
//   kernel, interop   launches, bundles and tuning; other libraries' streams and memory
//
// `gradient_check` needs only `error`, which is the exception. Every layer returns its `Error`, which names the error of each.

// The macros name this crate as its users do.
extern crate self as cutile_runtime;

mod arch;
mod compile;
pub mod debug_info;
mod device;
mod error;
mod gradient_check;
mod interop;
mod kernel;
mod settings;
mod signposts;
mod tensor;

use cutile_toolchain::{output_file, stderr, symbol, sync};

pub use arch::Arch;
pub use compile::{CompileError, Compiled, Compiler};
pub use cudarc;
pub use cutile_lang::{
    AnyFloat, ArgumentsOf, Atomic, AtomicBits, AtomicNumber, AtomicWord, Band, Bits, Carry, Dealt,
    Element, Factor, Fits, Float, Fold, In, InOut, Integer, KernelArg, Like, LowerError,
    LowerErrorKind, Meets, Mma, Mode, Number, Operand, Ordering, Out, Padding, Positions, Ptr,
    Random, Range, Scalar, ScaledMma, Scope, Segments, Signed, Steps, Tile, Tiles, Value, bf16,
    block_index, f4e2m1, f8e4m3, f8e5m2, f8e8m0, f16, grid_shape, shape, stop_gradient, tf32, vjp,
    with_pullback,
};
pub use cutile_macros::{KernelArg, S, tile_closure, tile_fn, tile_kernel, tile_struct};
pub use cutile_toolchain::{
    CompileFailure, Triage,
    settings::{DebugInfo, DumpStages, SettingError},
};
pub use device::{CpuOptions, Device, Event, Fault, FaultKind, Graph};
pub use error::Error;
pub use gradient_check::GradientCheck;
pub use interop::{CudaMut, CudaRef, InteropError, RefusedSlice, dlpack};
pub use kernel::{
    Bundle, BundleError, Comparison, Helper, HelperArg, HelperResult, Hints, Launch, LaunchError,
    Trial, Tuning,
};
pub use settings::{DeviceChoice, Settings};
pub use tensor::{
    Above, AnyTensor, AsTensor, AsTensorMut, AtMostMatrix, DType, Pinned, Ranges, ShapeError,
    Tensor, TensorMut, View, ViewMut,
};

/// What most programs need: `use cutile_runtime::prelude::*;`
pub mod prelude {
    pub use crate::{
        AnyFloat, Atomic, Band, Dealt, Device, Element, Error, Float, Fold, Hints, Integer,
        KernelArg, Launch, Mma, Mode, Number, Out, Padding, Random, S, Scalar, Signed, Tensor,
        Tile, Tiles, autotune, bf16, block_index, f4e2m1, f8e4m3, f8e5m2, f8e8m0, f16, grid_shape,
        shape::Shape, stop_gradient, tf32, tile_closure, tile_fn, tile_kernel, tile_struct, vjp,
        with_pullback,
    };
}

/// What only our own crates and macros use.
#[doc(hidden)]
pub mod __private {
    pub use crate::device::{ForeignAllocator, ForeignBlock, KeptContext, with_allocator};
    pub use crate::interop::{Lent, poll_faults};
    pub use crate::kernel::{
        Arguments, AsInput, AsOutput, Definition, Host, Instances, TensorOf, Tuner, launch, pass,
        tensor_facts,
    };
    pub use crate::tensor::wrong_dtype;
    pub use cutile_lang::__private::*;
    pub use cutile_toolchain::symbol::GenericArg;
}
