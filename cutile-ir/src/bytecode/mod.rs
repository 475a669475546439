//! Tile IR bytecode, versions 13.1 to 13.5: what `tileiras` reads.
//!
//! A file is a header, then sections. The functions' code refers by number to tables of strings,
//! types and constants. A debug section gives each function and op, in order, its location.
//!
//! ```text
//! "\x7fTileIR\0", major, minor, 0, 0
//! functions     for each: its name, signature, hints and code
//! globals       if there are any
//! constants     a table: the count, an offset for each item, and the items
//! debug         the number of a record for each function and op, and a table of records
//! types         a table
//! strings       a table
//! 0
//! ```
//!
//! An op is its number, and then the [`Field`](crate::Field)s of its row in the table of ops. Most
//! numbers are *varints*: seven bits to a byte, as in LEB128.

mod format;
mod lanes;
mod read;
mod write;

pub use read::{MAX_BYTES, ReadError, read, version_numbers};
pub use write::{WriteError, write, write_function};
