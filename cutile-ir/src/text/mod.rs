//! The text form of Tile IR.
//!
//! Every op is one line, `results = name operands attributes : result types`, and then its regions.
//! `{}` prints what bytecode would hold, less the locations. `{:#}` adds those, and what only the
//! passes and the CPU executor read, such as each op's [`Notes`](crate::Notes).
//!
//! ```text
//! entry @clear(%0: tile<ptr<f32>>) {
//!   %1 = constant 0.0 : tile<f32>
//!   %2 = store_ptr_tko %0, %1 : token
//!   return
//! }
//! ```

#[cfg(feature = "tools")]
mod parse;
mod print;
mod types;

#[cfg(feature = "tools")]
pub use parse::{ParseError, parse, parse_function};
