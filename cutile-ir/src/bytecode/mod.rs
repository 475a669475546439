//! Tile IR bytecode, versions 13.1 to 13.5: what `tileiras` reads.
//!
//! A file is a header, then sections. The functions' code refers by number to tables of strings,
//! types and constants. A debug section gives each function and op, in order, its location.

mod format;
mod lanes;
mod read;
mod write;

pub use read::{MAX_BYTES, ReadError, read, version_numbers};
pub use write::{WriteError, write, write_function};
