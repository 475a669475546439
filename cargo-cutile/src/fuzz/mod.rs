//! The differential fuzzer: runs generated kernels on the GPU and on the CPU, and compares.
//!
//! A [`Case`] is a kernel with one launch of it. The right answer is what the CPU executor gives for
//! the kernel as it was lowered, provided that [`exact`] finds it to be the only right one. A
//! [`Tester`] then runs the kernel as a launch would: through the passes, `tileiras` and the GPU.
//! A case that fails is [shrunk](shrink), and filed under its [`kind`](findings::kind).

pub mod campaign;
mod case;
mod cpu;
mod exact;
mod findings;
mod gpu;
mod memory;
mod shrink;
mod tester;
#[cfg(test)]
mod tests;
pub mod worker;

pub use case::Case;
pub use findings::Findings;
pub use gpu::Gpu;
pub use tester::Tester;
