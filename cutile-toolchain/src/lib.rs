//! From Tile IR to a cubin: finding and running `tileiras`, the disk cache, crash dumps, symbols and
//! DWARF. This crate knows no device and no tensor.
//!
//! It serves `cutile-runtime` and `cargo-cutile`, and promises no stable API. Users name only
//! `cutile_runtime`.
//!
//! ```
//! use cutile_ir::Arch;
//! use cutile_toolchain::{Compiler, Settings, known_good};
//!
//! let compiler = Compiler::new(Settings::from_env()?);
//! let compiled = compiler.compile(&known_good(), Arch(90), None)?;
//! assert!(compiled.cubin.starts_with(b"\x7fELF"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Folders import only from those in an earlier row:
//!
//! | Folders | Job |
//! |---|---|
//! | [`settings`], [`symbol`], [`process`] | configuration, kernels' names, and child processes |
//! | [`install`], [`debug_info`] | the release that we install, and reading and extending cubins |
//! | [`tileiras`] | finding an installation, asking what it supports, and running it once |
//! | [`cache`], [`crash`], [`inspection`] | what is stored on disk, and what a program tells `cargo cutile` |
//! | `compiler` | [`Compiler`], which puts those together |

pub mod cache;
mod cautious;
mod compiler;
mod console;
pub mod crash;
pub mod debug_info;
pub mod debugger;
pub mod diagnostics;
pub mod envelope;
mod error;
pub mod inspection;
pub mod install;
pub mod output_file;
pub mod process;
pub mod settings;
pub mod stderr;
mod storage;
pub mod symbol;
pub mod sync;
#[cfg(test)]
mod tests;
pub mod tileiras;
pub mod words;

pub use cautious::CautiousForm;
pub use compiler::{
    Attempt, Compiled, Compiler, Failure, NoVariables, heavy_spill, known_good,
    shorten_paths_in_messages, spill_remedy,
};
pub use error::{CompileFailure, Error, Triage};
pub use settings::{DebugInfo, Settings};
