//! Kernels, from their source to their results. Tests that end in `::gpu` need `--include-ignored`.

mod main_job;
