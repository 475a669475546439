//! Why a kernel did not compile, as users are told it.
//!
//! `cutile-toolchain` has the same variants, and their messages. It cannot have this type, because
//! one variant holds our [`Arch`], which parses to our [`Error`](crate::Error).

use crate::arch::Arch;
use cutile_toolchain::{CompileFailure, Error as ToolchainError};
use std::{fmt, io, path::PathBuf, sync::Arc, time::Duration};

/// Why a kernel did not compile. No failure is remembered: the next launch tries again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum CompileError {
    /// There is no `tileiras`.
    #[non_exhaustive]
    NotFound {
        /// The paths that were tried, in order.
        searched: Vec<PathBuf>,
    },
    /// `tileiras` cannot be started, or cannot say what it supports.
    #[non_exhaustive]
    Installation {
        /// What happened.
        problem: String,
        /// The paths of the toolchain's files, and its version if known.
        files: String,
    },
    /// This `tileiras` cannot compile for this GPU.
    #[non_exhaustive]
    UnsupportedArch {
        /// The architecture that was asked for.
        arch: Arch,
        /// The version of the compiler.
        version: String,
        /// What it would take.
        requirement: String,
    },
    /// The kernel uses something that this GPU or this `tileiras` lacks.
    #[non_exhaustive]
    Unsupported {
        /// The kernel's Rust path.
        kernel: String,
        /// What it uses, where, and what that needs.
        reason: String,
    },
    /// The kernel's Tile IR breaks a rule of the format.
    #[non_exhaustive]
    Invalid {
        /// The kernel's Rust path.
        kernel: String,
        /// The rule, and where it is broken.
        reason: String,
    },
    /// `tileiras` reported failure, or reported success and wrote no cubin.
    #[non_exhaustive]
    Exited {
        /// Its exit status.
        code: i32,
        /// What was run, what it printed, and what further runs showed.
        failure: Box<CompileFailure>,
    },
    /// `tileiras` crashed or was killed.
    #[non_exhaustive]
    Signaled {
        /// The number of the signal.
        signal: i32,
        /// What was run, what it printed, and what further runs showed.
        failure: Box<CompileFailure>,
    },
    /// `tileiras` took too long, and it and its children were ended.
    #[non_exhaustive]
    TimedOut {
        /// The time that it had.
        limit: Duration,
        /// What was run, what it printed, and what further runs showed.
        failure: Box<CompileFailure>,
    },
    /// No temporary folder could hold the compiler's input and output.
    #[non_exhaustive]
    TempDir {
        /// The first folder that was tried.
        path: PathBuf,
        /// Why it would not do.
        cause: Arc<io::Error>,
    },
}

/// Turns `$error`, of the enum `$From`, into the variant of `$To` that has the same name and fields.
macro_rules! convert {
    ($error:expr, $From:ident => $To:ident, $convert_arch:expr) => {
        match $error {
            $From::NotFound { searched } => $To::NotFound { searched },
            $From::Installation { problem, files } => $To::Installation { problem, files },
            $From::UnsupportedArch { arch, version, requirement } => {
                $To::UnsupportedArch { arch: $convert_arch(arch), version, requirement }
            }
            $From::Unsupported { kernel, reason } => $To::Unsupported { kernel, reason },
            $From::Invalid { kernel, reason } => $To::Invalid { kernel, reason },
            $From::Exited { code, failure } => $To::Exited { code, failure },
            $From::Signaled { signal, failure } => $To::Signaled { signal, failure },
            $From::TimedOut { limit, failure } => $To::TimedOut { limit, failure },
            $From::TempDir { path, cause } => $To::TempDir { path, cause },
        }
    };
}

impl CompileError {
    /// What is known of the failure, if `tileiras` ran on the kernel and failed.
    pub fn failure(&self) -> Option<&CompileFailure> {
        match self {
            Self::Exited { failure, .. }
            | Self::Signaled { failure, .. }
            | Self::TimedOut { failure, .. } => Some(failure),
            _ => None,
        }
    }

    pub(super) fn from_toolchain(error: ToolchainError) -> Self {
        convert!(error, ToolchainError => CompileError, Arch::from_ir)
    }
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        convert!(self.clone(), CompileError => ToolchainError, Arch::to_ir).fmt(f)
    }
}

impl std::error::Error for CompileError {}
