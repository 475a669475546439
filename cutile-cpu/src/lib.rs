//! Runs Tile IR on the CPU and reports undefined behaviour.
//!
//! [`Program::new`] turns a verified function into a flat list of steps over reusable tiles (`plan`).
//! [`Program::run`] deals the blocks out to threads (`launch`), each of which interprets those steps
//! (`machine`). Only `memory` touches the caller's memory.
//!
//! This crate is an implementation detail of `cutile-runtime`, which pins its exact version.

mod assume;
mod deadlock;
mod fault;
mod fold;
mod lanewise;
mod launch;
mod machine;
mod memory;
mod mma;
mod options;
mod plan;
mod pool;
mod print;
mod shape;
mod shuffle;
mod simd;
mod tile;

pub use fault::{AccessKind, Fault, FaultKind, PrepareError, UseKind};
pub use launch::Program;
pub use memory::Region;
pub use options::Options;

#[cfg(target_endian = "big")]
compile_error!("tiles are laid out as on the GPU, which is little-endian");
