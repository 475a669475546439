//! What a cubin says about its kernels: their names, resources and source lines.

mod elf;
mod lines;
mod subprograms;
#[cfg(test)]
mod tests;
mod variables;

use crate::symbol::{demangle, display_name};
pub(crate) use elf::{is_whole_elf, stack_bytes};
use lines::LineTable;
use std::{fmt, path::PathBuf, sync::Arc};
use subprograms::Subprograms;
pub(crate) use variables::{add_variables, variables_digest};

/// Bytes that are not a readable cubin.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a readable cubin: {reason}")]
pub struct CubinError {
    reason: String,
}

impl CubinError {
    fn new(reason: impl fmt::Display) -> Self {
        Self { reason: reason.to_string() }
    }

    pub(crate) fn reason(&self) -> &str {
        &self.reason
    }
}

/// The kernels of one cubin.
#[derive(Clone, Debug)]
pub struct Cubin {
    kernels: Vec<KernelInfo>,
}

impl Cubin {
    /// Reads a cubin, such as `Compiled::cubin` or a file of the disk cache.
    // This and the functions under it that read `.debug_info` are `#[inline]`, so that only a program
    // that calls it compiles those of gimli's generic readers.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Self, CubinError> {
        let file = elf::File::parse(bytes)?;
        let lines = Arc::new(LineTable::parse(&file, ".debug_line")?);
        let subprograms = Arc::new(Subprograms::parse(&file)?);
        let kernels = file.entries()?.into_iter().map(|entry| KernelInfo {
            subprograms: subprograms.clone(),
            lines: lines.clone(),
            entry,
        });
        Ok(Self { kernels: kernels.collect() })
    }

    /// Every kernel in it.
    pub fn kernels(&self) -> &[KernelInfo] {
        &self.kernels
    }

    /// The kernel that has this symbol.
    pub fn kernel(&self, symbol: &str) -> Option<&KernelInfo> {
        self.kernels.iter().find(|kernel| kernel.symbol() == symbol)
    }
}

/// One line of source that an instruction came from. Cubins record no columns.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceFrame {
    /// The function that the line lies in, if the compiler kept its name.
    pub function: Option<String>,
    /// The source file.
    pub file: PathBuf,
    /// Counted from 1.
    pub line: u32,
}

/// One kernel of a [`Cubin`].
#[derive(Clone)]
pub struct KernelInfo {
    entry: elf::Entry,
    subprograms: Arc<Subprograms>,
    lines: Arc<LineTable>,
}

impl KernelInfo {
    /// Its mangled name.
    pub fn symbol(&self) -> &str {
        &self.entry.symbol
    }

    /// Its Rust path with generic arguments, such as `app::gemm<f32, 128>`, if it is one of ours.
    pub fn rust_path(&self) -> Option<String> {
        Some(demangle(self.symbol())?.to_string())
    }

    /// The size of its machine code.
    pub fn code_bytes(&self) -> u64 {
        self.entry.code_bytes
    }

    /// The registers that each thread has.
    pub fn registers(&self) -> Option<u32> {
        self.entry.registers
    }

    /// The shared memory that each thread block has.
    pub fn shared_bytes(&self) -> u64 {
        self.entry.shared_bytes
    }

    /// The local memory that each thread has, which is where registers spill to.
    pub fn stack_bytes(&self) -> u32 {
        self.entry.stack_bytes
    }

    /// The subprogram whose linkage name is the symbol. Only `DebugInfo::Full` records one.
    pub fn subprogram(&self) -> Option<&SourceFrame> {
        self.subprograms.declared.get(self.symbol())
    }

    /// Where its `fn` is, unless it was compiled without line information.
    pub fn location(&self) -> Option<SourceFrame> {
        self.subprogram().cloned().or_else(|| {
            let first = self.lines.first_row(self.entry.address, self.entry.code_bytes)?;
            self.named(self.lines.frames(first)).pop()
        })
    }

    /// The source of the instruction `offset` bytes into the kernel, which is how
    /// `compute-sanitizer` and Nsight give it: its own line, then each call that inlined it.
    /// Empty where there is no line information or no such instruction.
    pub fn frames_at(&self, offset: u64) -> Vec<SourceFrame> {
        let address = self.entry.address.saturating_add(offset);
        let row = self.lines.row_at(address).filter(|_| offset < self.entry.code_bytes);
        let mut frames = row.map_or_else(Vec::new, |row| self.lines.frames(row));
        // A full debug build has its calls in `.debug_info`, and not in the line table.
        if frames.len() == 1 {
            self.subprograms.add_callers(address, &mut frames);
        }
        self.named(frames)
    }

    /// Turns linkage names into Rust paths.
    fn named(&self, mut frames: Vec<SourceFrame>) -> Vec<SourceFrame> {
        for frame in &mut frames {
            // Some versions of `tileiras` give an inlined helper the kernel's name.
            let name = frame.function.take().filter(|name| name != self.symbol());
            frame.function = name.as_deref().map(display_name);
        }
        if let Some(outermost) = frames.last_mut() {
            outermost.function = Some(display_name(self.symbol()));
        }
        frames
    }
}

impl fmt::Debug for KernelInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KernelInfo").field("symbol", &self.symbol()).finish_non_exhaustive()
    }
}
