//! Kernels, from their source to their results. Tests that end in `::gpu` need `--include-ignored`.

mod aliases;
mod barriers;
mod cases;
mod debugger;
mod escapes;
mod hidden_methods;
mod host_state;
mod indirect_host_code;
mod items;
mod launch;
mod library;
mod limits;
mod long_code;
mod loops;
mod main_job;
mod messages;
mod miscompiled;
mod ops;
mod oracle;
mod parameters;
mod parts;
mod passes;
mod shared_outputs;
mod toolchains;
mod variables;
mod views;
