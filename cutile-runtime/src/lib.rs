//! Write GPU kernels as ordinary Rust functions.

mod compile;
pub mod debug_info;
mod device;
mod error;
mod interop;
mod settings;
mod symbol;
mod tensor;

pub use compile::{CompileError, CompileFailure, Compiled, Compiler, Triage};
pub use cudarc;
pub use cutile_ir::Arch;
pub use cutile_lang::Element;
pub use device::{CpuOptions, Device, Event, Fault, Graph};
pub use error::{Error, InteropError, ShapeError};
pub use interop::{CudaMut, CudaRef, dlpack};
pub use tensor::{Above, Pinned, Ranges, Rank, Tensor, View, ViewMut};
pub use settings::{DebugInfo, DeviceChoice, DumpStages, SettingError, Settings};

/// What only our own crates and macros use.
#[doc(hidden)]
pub mod __private {
    pub use crate::compile::tools;
}
