//! Parameters that are optional or come in arrays, extents that are computed, and helpers on their own.

mod arrays;
mod eval;
mod extents;
mod names;
mod options;
