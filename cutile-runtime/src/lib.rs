//! Write GPU kernels as ordinary Rust functions.

mod settings;
mod symbol;

pub use settings::{DebugInfo, DeviceChoice, DumpStages, SettingError, Settings};
