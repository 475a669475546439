//! The executor against plain Rust, on functions built by hand.

mod arithmetic;
mod builder;
mod checks;
mod control;
mod files;
mod memory;
mod order;
mod padding;
mod passes;
mod print;
mod tiles;
