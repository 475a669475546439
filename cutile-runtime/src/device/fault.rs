//! Why a kernel stopped.

use super::{calls::Status, driver};
use cutile_cpu::PrepareError;
use cutile_ir::{Frame, Snippet, analysis::Site};
use std::fmt;

/// A kernel stopped: a check failed, or it did something undefined.
///
/// ```
/// use cutile_runtime::{FaultKind, prelude::*};
///
/// #[tile_kernel]
/// fn halve(out: Out<i32, S![1]>, n: i32) {
///     assert!(n % 2 == 0, "only even numbers");
///     out.store(Tile::splat(n / 2));
/// }
///
/// let device = Device::cpu();
/// let error = halve(&mut device.zeros([1])?, 7).launch(&device).unwrap_err();
/// let fault = error.fault().unwrap();
/// assert_eq!((fault.kind(), fault.kernel()), (FaultKind::FailedCheck, Some("halve")));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Fault {
    kind: FaultKind,
    kernel: Option<String>,
    message: String,
    frames: Vec<Frame>,
    block: Option<[u32; 3]>,
    /// The whole account. The CPU executor's adds the lane and any second place.
    report: String,
    context_lost: bool,
}

/// What sort of thing a [`Fault`] is. A GPU tells only `FailedCheck`, `BadAddress` and `Other`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FaultKind {
    /// An `assert!` or a `panic!`, or a check that safe code gets, as on an index or a divisor.
    FailedCheck,
    /// An access was misaligned, lay outside the launch's tensors, or wrote to an input.
    BadAddress,
    /// An index that has no check lay outside its tensor or tile.
    BadIndex,
    /// A division that has no check was by zero, or overflowed.
    Division,
    /// Something that the compiler was told to assume is false.
    BrokenPromise,
    /// A store, a branch, an address or a check depends on a lane that was never defined.
    UndefinedValue,
    /// Two blocks, or two lanes of one store, raced: see [`CpuOptions::check_races`](crate::CpuOptions::check_races).
    Race,
    /// An integer wrapped: see [`CpuOptions::check_overflow`](crate::CpuOptions::check_overflow).
    Overflow,
    /// A NaN was made: see [`CpuOptions::check_nan`](crate::CpuOptions::check_nan).
    Nan,
    /// The CPU device cannot run this kernel.
    Unsupported,
    /// Anything else. A later version may give such a fault a kind of its own.
    Other,
}

impl FaultKind {
    fn of(kind: &cutile_cpu::FaultKind) -> Self {
        use cutile_cpu::FaultKind as Cpu;
        match kind {
            Cpu::Assert { .. } => Self::FailedCheck,
            Cpu::OutOfBounds { .. } | Cpu::Misaligned { .. } | Cpu::ReadOnly { .. } => {
                Self::BadAddress
            }
            Cpu::TileIndex { .. } | Cpu::PartialTile { .. } | Cpu::SliceIndex { .. } => {
                Self::BadIndex
            }
            Cpu::DivisionByZero | Cpu::DivisionOverflow => Self::Division,
            Cpu::Assumption { .. } | Cpu::Wrapped { .. } | Cpu::LoopStep { .. } => {
                Self::BrokenPromise
            }
            Cpu::Undefined { .. } => Self::UndefinedValue,
            Cpu::Race { .. } | Cpu::Collision { .. } => Self::Race,
            Cpu::Overflow { .. } => Self::Overflow,
            Cpu::Nan { .. } => Self::Nan,
            _ => Self::Other,
        }
    }
}

impl Fault {
    /// A fault that leaves its device usable, and whose report is its message.
    fn new(kind: FaultKind, kernel: Option<&str>, message: String, frames: Vec<Frame>) -> Self {
        let kernel = kernel.map(str::to_owned);
        let report = format!("{message}{}", Snippet(&frames));
        Self { kind, kernel, message, frames, block: None, report, context_lost: false }
    }

    pub(super) fn on_cpu(kernel: &str, fault: cutile_cpu::Fault) -> Self {
        let report = fault.to_string();
        let kind = FaultKind::of(&fault.kind);
        let block = Some(fault.block);
        Self {
            block,
            report,
            ..Self::new(kind, Some(kernel), fault.kind.to_string(), fault.frames)
        }
    }

    pub(super) fn unsupported(kernel: &str, error: PrepareError) -> Self {
        let report = error.to_string();
        let frames = match error {
            PrepareError::Unsupported { frames, .. } | PrepareError::Format { frames, .. } => {
                frames
            }
            _ => Vec::new(),
        };
        let message = report.lines().take(1).collect();
        Self { report, ..Self::new(FaultKind::Unsupported, Some(kernel), message, frames) }
    }

    fn of_site(kernel: &str, site: &Site) -> Self {
        Self::new(FaultKind::FailedCheck, Some(kernel), site.message.clone(), site.frames.clone())
    }

    /// A check that failed on a GPU.
    pub(super) fn of_check(kernel: &str, site: &Site, block: [u32; 3]) -> Self {
        let report = format!("{}, in block {block:?}{}", site.message, Snippet(&site.frames));
        Self { block: Some(block), report, ..Self::of_site(kernel, site) }
    }

    /// What a GPU says of any other fault.
    pub(super) fn of_status(status: Status) -> Self {
        let kind = match status {
            Status::ILLEGAL_ADDRESS
            | Status::MISALIGNED_ADDRESS
            | Status::INVALID_ADDRESS_SPACE => FaultKind::BadAddress,
            _ => FaultKind::Other,
        };
        Self::new(kind, None, driver::describe(status), Vec::new()).with_context_lost()
    }

    pub(super) fn with_context_lost(self) -> Self {
        Self { context_lost: true, ..self }
    }

    /// A check that the host found would fail. Each of `notes` is a line of the report.
    pub(crate) fn before_launch(kernel: &str, site: &Site, notes: &[String]) -> Self {
        let mut fault = Self::of_site(kernel, site);
        fault.report.extend(notes.iter().map(|note| format!("\nnote: {note}")));
        fault.report += "\nnote: its arguments show this, so it was not launched";
        fault
    }

    /// What sort of fault it is.
    pub fn kind(&self) -> FaultKind {
        self.kind
    }

    /// The kernel's name. A GPU tells it only for a failed check.
    pub fn kernel(&self) -> Option<&str> {
        self.kernel.as_deref()
    }

    /// What went wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The file, line and column where it went wrong. A GPU tells them only for a failed check.
    pub fn location(&self) -> Option<(&str, u32, u32)> {
        self.frames.first().map(|frame| (frame.file.as_str(), frame.line, frame.column))
    }

    /// The index in the grid of the block that failed, or of one of them. A GPU tells it only for a
    /// failed check. There is none for a launch that was refused before it ran.
    pub fn block(&self) -> Option<[usize; 3]> {
        self.block.map(|index| index.map(|along| along as usize))
    }

    /// Whether the GPU is unusable for the rest of this process. Only `unsafe` code can cause that, or
    /// a check that fails under cuda-gdb.
    pub fn is_context_lost(&self) -> bool {
        self.context_lost
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kernel {
            Some(kernel) => write!(f, "kernel `{kernel}` failed")?,
            None => write!(f, "a kernel failed")?,
        }
        write!(f, ": {}", self.report)?;
        if !self.context_lost {
            return Ok(());
        }
        f.write_str("\nnote: the GPU context is lost, with its tensors, until the process ends")?;
        if self.frames.is_empty() {
            f.write_str("\nhelp: run with `CUTILE_DEVICE=cpu` to find the kernel and the line")?;
        }
        Ok(())
    }
}

impl std::error::Error for Fault {}
