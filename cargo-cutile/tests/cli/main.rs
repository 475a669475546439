//! Runs `cargo cutile` as a user does, on real cubins and dumps.

mod debugging;
mod dumps;
mod front_end;
mod fuzz;
mod home;
mod machine;
mod new;
#[path = "../../../cutile-toolchain/src/tests/sample.rs"]
mod sample;
mod trace;

use cutile_toolchain::symbol;
