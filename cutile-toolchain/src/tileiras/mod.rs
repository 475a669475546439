//! One installation of `tileiras`: where it is, what it supports, and one run of it.

mod files;
mod flags;
mod invoke;
mod probe;
pub(crate) mod search;

pub use files::Files;
pub(crate) use flags::are_unoptimized;
pub use flags::{arch_of, are_ours, flags};
pub use invoke::Run;
pub(crate) use invoke::{INPUT, OUTPUT};
pub use probe::Probe;

/// A `tileiras` that is ready to run.
#[derive(Clone, Debug)]
pub struct Toolchain {
    /// Where it is.
    pub files: Files,
    /// What it supports.
    pub probe: Probe,
}
