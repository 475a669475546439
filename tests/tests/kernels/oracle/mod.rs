//! rustc is the oracle: each body here is compiled both as plain Rust and as a `#[tile_fn]`, and the
//! two must agree bit for bit. Where plain Rust panics, the kernel must fault.
//!
//! This crate is built without overflow checks, so that plain Rust wraps as in a release build.

// The bodies are chosen for their forms, not their style.
#![allow(
    unused,
    unused_comparisons,
    non_snake_case,
    arithmetic_overflow,
    unconditional_panic,
    clippy::all
)]

#[macro_use]
mod harness;

mod control;
mod data;
mod functions;
mod generated;
mod idioms;
mod numbers;
