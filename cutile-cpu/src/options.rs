//! What the caller may choose about a run.

use std::{fmt, io::Write, sync::Arc};

type Printer = Arc<dyn Fn(&str) + Send + Sync>;

/// How the CPU runs kernels, and which of the costly checks it makes.
///
/// Asserts, bounds, division by zero, promises to the compiler and undefined lanes are always checked.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    pub(crate) threads: usize,
    pub(crate) races: Option<bool>,
    pub(crate) overflow: bool,
    pub(crate) nan: bool,
    pub(crate) seed: Option<u64>,
    printer: Option<Printer>,
}

impl Options {
    /// Every core, no optional check but that for races where there can be any, and printing to standard output.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs a launch on at most this many threads. The default, 0, stands for one on each core.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Reports two blocks that touch the same memory, one of them writing, with nothing to order
    /// them. Blocks then run on one thread.
    ///
    /// By default this is on for just the kernels that can race: those with an `unsafe` store, a
    /// pointer access, or atomics of one block's scope.
    #[must_use]
    pub fn check_races(self, races: bool) -> Self {
        Self { races: Some(races), ..self }
    }

    /// Reports integer addition, subtraction, multiplication and negation that wrap.
    #[must_use]
    pub fn check_overflow(self, overflow: bool) -> Self {
        Self { overflow, ..self }
    }

    /// Reports the first NaN that is made from operands that are not NaN.
    #[must_use]
    pub fn check_nan(self, nan: bool) -> Self {
        Self { nan, ..self }
    }

    /// Runs blocks, and memory operations that no token orders, in an order drawn from `seed`.
    /// Blocks then run on one thread, so a seed gives the same result every time.
    #[must_use]
    pub fn shuffle(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Hands the text of each print in a kernel to `printer`, in place of standard output.
    #[must_use]
    pub fn on_print(self, printer: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { printer: Some(Arc::new(printer)), ..self }
    }

    pub(crate) fn print(&self, text: &str) {
        match &self.printer {
            Some(printer) => printer(text),
            // As on the GPU, a closed standard output does not stop the kernel.
            None => drop(std::io::stdout().write_all(text.as_bytes())),
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("threads", &self.threads)
            .field("check_races", &self.races)
            .field("check_overflow", &self.overflow)
            .field("check_nan", &self.nan)
            .field("shuffle", &self.seed)
            .finish_non_exhaustive()
    }
}
