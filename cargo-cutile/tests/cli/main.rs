//! Runs `cargo cutile` as a user does, on real cubins and dumps.

mod debugging;
mod dumps;
mod front_end;
mod fuzz;
mod home;
mod machine;
#[path = "../../../cutile-runtime/src/compile/tests/sample.rs"]
mod sample;

use cutile_runtime::__private::tools as symbol;
