//! Crash dumps: what is in one, how it is made safe to share, and where it goes.

mod archive;
pub(crate) mod destination;
pub(crate) mod scrub;

pub use archive::{CrashDump, DumpError};
