//! Kernels, from their source to their results. Tests that end in `::gpu` need `--include-ignored`.

mod launch;
mod main_job;
