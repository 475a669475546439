//! Write GPU kernels as ordinary Rust functions.

mod compile;
pub mod debug_info;
mod settings;
mod symbol;

pub use compile::{CompileError, CompileFailure, Compiled, Compiler, Triage};
pub use cutile_ir::Arch;
pub use settings::{DebugInfo, DeviceChoice, DumpStages, SettingError, Settings};

/// What only our own crates and macros use.
#[doc(hidden)]
pub mod __private {
    pub use crate::compile::tools;
}
