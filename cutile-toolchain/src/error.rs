//! Why a kernel did not compile.

use crate::{
    cautious::CautiousForm,
    install::{SETUP_COMMAND, pinned_version},
    process::Ending,
    symbol::display_name,
};
use cutile_ir::Arch;
use std::{
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

/// Why a kernel did not compile. No failure is remembered: the next call tries again.
///
/// Users get this as `cutile_runtime::CompileError`, which has the same variants.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// There is no `tileiras`.
    #[error(
        "NVIDIA's Tile IR compiler, `tileiras`, was not found. Looked for:{}\n\
         help: run `{SETUP_COMMAND}` to install it, or set CUTILE_TILEIRAS to its path",
        Lines(searched)
    )]
    NotFound {
        /// The paths that were tried, in order.
        searched: Vec<PathBuf>,
    },
    /// `tileiras` cannot be started, or cannot say what it supports.
    #[error(
        "the installation of `tileiras` is at fault: {problem}\n{files}\n\
         help: run `{SETUP_COMMAND}`, or set CUTILE_TILEIRAS to another compiler"
    )]
    Installation {
        /// What happened.
        problem: String,
        /// The paths of the toolchain's files, and its version if known.
        files: String,
    },
    /// This `tileiras` cannot compile for this GPU.
    #[error("`tileiras` {version} cannot compile for {arch}: {requirement}")]
    UnsupportedArch {
        /// The architecture that was asked for.
        arch: Arch,
        /// The version of the compiler.
        version: String,
        /// What it would take.
        requirement: String,
    },
    /// The kernel uses something that this GPU or this `tileiras` lacks.
    #[error("kernel `{kernel}` cannot be compiled: {reason}")]
    Unsupported {
        /// The kernel's Rust path.
        kernel: String,
        /// What it uses, where, and what that needs.
        reason: String,
    },
    /// The kernel's Tile IR breaks a rule of the format.
    #[error("kernel `{kernel}` is not valid Tile IR: {reason}")]
    Invalid {
        /// The kernel's Rust path.
        kernel: String,
        /// The rule, and where it is broken.
        reason: String,
    },
    /// `tileiras` reported failure, or reported success and wrote no cubin.
    #[error("`tileiras` {} on {failure}", Ending::Exited(*code))]
    Exited {
        /// Its exit status.
        code: i32,
        /// What was run, what it printed, and what further runs showed.
        failure: Box<CompileFailure>,
    },
    /// `tileiras` crashed or was killed.
    #[error("`tileiras` {} on {failure}", Ending::Signaled(*signal))]
    Signaled {
        /// The number of the signal.
        signal: i32,
        /// What was run, what it printed, and what further runs showed.
        failure: Box<CompileFailure>,
    },
    /// `tileiras` took too long, and it and its children were ended.
    #[error(
        "`tileiras` {} on {failure}\nhelp: compile time grows steeply with tile size, so try \
         smaller tiles; CUDA_TILE_COMPILER_TIMEOUT_SEC sets the limit",
        Ending::TimedOut(*limit)
    )]
    TimedOut {
        /// The time that it had.
        limit: Duration,
        /// What was run, what it printed, and what further runs showed.
        failure: Box<CompileFailure>,
    },
    /// No temporary folder could hold the compiler's input and output.
    #[error(
        "cannot write the compiler's temporary files in {}: {cause}\n\
         help: set TMPDIR to a folder with free space",
        path.display()
    )]
    TempDir {
        /// The first folder that was tried.
        path: PathBuf,
        /// Why it would not do.
        cause: Arc<io::Error>,
    },
}

impl Error {
    /// What is known of the failure, if `tileiras` ran on the kernel and failed.
    pub fn failure(&self) -> Option<&CompileFailure> {
        match self {
            Self::Exited { failure, .. }
            | Self::Signaled { failure, .. }
            | Self::TimedOut { failure, .. } => Some(failure),
            _ => None,
        }
    }

    pub(crate) fn failed(ending: Ending, failure: CompileFailure) -> Self {
        let failure = Box::new(failure);
        match ending {
            Ending::Exited(code) => Self::Exited { code, failure },
            Ending::Signaled(signal) => Self::Signaled { signal, failure },
            Ending::TimedOut(limit) => Self::TimedOut { limit, failure },
        }
    }
}

/// What further runs of the compiler showed about a failure. `None` means that a question was not
/// asked, or was not answered in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Triage {
    /// Whether a trivial kernel compiles. If not, the installation is at fault.
    pub known_good_compiles: Option<bool>,
    /// Whether the kernel compiles at `-O0`.
    pub compiles_unoptimized: Option<bool>,
    /// Whether the anonymized bytecode fails in the same way.
    pub anonymized_fails: Option<bool>,
}

impl fmt::Display for Triage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let findings = [
            match self.known_good_compiles {
                Some(true) => Some("a known-good kernel compiles"),
                Some(false) => {
                    Some("a known-good kernel fails too, so the installation is at fault")
                }
                None => Some("a known-good kernel gave no answer in the time allowed"),
            },
            self.compiles_unoptimized.map(|compiles| match compiles {
                true => "this kernel compiles at `-O0`",
                false => "this kernel fails at `-O0` too",
            }),
            self.anonymized_fails.map(|fails| match fails {
                true => "the anonymized bytecode still fails",
                false => "the anonymized bytecode does not fail in the same way",
            }),
        ];
        f.write_str(&findings.into_iter().flatten().collect::<Vec<_>>().join("; "))
    }
}

/// What became of the crash dump.
#[derive(Clone, Debug)]
pub(crate) enum DumpStatus {
    Disabled,
    Saved(PathBuf),
    Failed(String),
}

/// A line to follow a message, with the newline before it.
impl fmt::Display for DumpStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disabled => Ok(()),
            Self::Saved(path) => write!(f, "\nanonymized crash dump: {}", path.display()),
            Self::Failed(reason) => write!(f, "\nno dump was saved: {reason}"),
        }
    }
}

/// What is known of a failure of `tileiras` on a kernel: what was run, what it printed, and what
/// further runs showed.
#[derive(Clone, Debug)]
pub struct CompileFailure {
    pub(crate) symbol: String,
    pub(crate) flags: Vec<String>,
    pub(crate) compiler: PathBuf,
    pub(crate) version: String,
    /// A description of the toolchain's files if they are at fault, and else nothing.
    pub(crate) files: String,
    pub(crate) output: String,
    /// The output with source snippets, or the kernel's own snippet if it names no location.
    pub(crate) rendered: String,
    pub(crate) triage: Triage,
    pub(crate) dump: DumpStatus,
    /// The cautious forms of the kernel that failed too.
    pub(crate) forms_tried: Vec<CautiousForm>,
}

impl CompileFailure {
    /// The kernel's symbol.
    pub fn symbol(&self) -> &str {
        &self.symbol
    }

    /// The flags that the compiler was given.
    pub fn flags(&self) -> &[String] {
        &self.flags
    }

    /// The path of the compiler.
    pub fn compiler(&self) -> &Path {
        &self.compiler
    }

    /// The version of the compiler, such as `13.5.37`.
    pub fn compiler_version(&self) -> &str {
        &self.version
    }

    /// What the compiler printed, up to 256 KiB.
    pub fn output(&self) -> &str {
        &self.output
    }

    /// What further runs of the compiler showed.
    pub fn triage(&self) -> Triage {
        self.triage
    }

    /// The crash dump, if one was saved.
    pub fn dump_path(&self) -> Option<&Path> {
        match &self.dump {
            DumpStatus::Saved(path) => Some(path),
            _ => None,
        }
    }
}

impl fmt::Display for CompileFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "kernel `{}`{}", display_name(&self.symbol), self.rendered)?;
        writeln!(f, "compiler: {} (version {})", self.compiler.display(), self.version)?;
        writeln!(f, "flags: {}", self.flags.join(" "))?;
        write!(f, "triage: {}", self.triage)?;
        for form in &self.forms_tried {
            write!(f, "; it fails {form} too")?;
        }
        write!(f, "{}", self.dump)?;
        if self.triage.known_good_compiles == Some(false) {
            write!(f, "\n{}\nhelp: these must all be present and of one version; ", self.files)?;
            write!(f, "`{SETUP_COMMAND}` installs {}", pinned_version())?;
        } else if self.triage.compiles_unoptimized == Some(true) {
            write!(
                f,
                "\nhelp: CUTILE_DEBUG=full builds at `-O0`, which is slow but gets past this"
            )?;
        }
        Ok(())
    }
}

/// Shows each path on an indented line of its own.
struct Lines<'a>(&'a [PathBuf]);

impl fmt::Display for Lines<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|path| write!(f, "\n  {}", path.display()))
    }
}
