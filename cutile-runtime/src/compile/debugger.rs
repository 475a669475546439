//! Tells a debugger the symbols that `cargo cutile gdb --break` asked for.
//!
//! cuda-gdb stops on a kernel's symbol but not on its Rust path, and which symbols there will be
//! is known only as the program runs. So each one that matches is passed to a function on which the
//! debugger has a breakpoint, before its cubin is loaded.

use crate::{settings::Environment, symbol::demangle};
use std::ffi::{CString, c_char};

/// The variable that lists the wanted paths, one on each line.
pub const BREAK_VARIABLE: &str = "CUTILE_GDB_BREAK";

/// The name has our version in it so that one program can link two versions of this crate.
macro_rules! hook_name {
    () => {
        concat!(
            "cutile_announce_kernel_",
            env!("CARGO_PKG_VERSION_MAJOR"),
            "_",
            env!("CARGO_PKG_VERSION_MINOR")
        )
    };
}

/// The symbol of the function whose one argument is a wanted kernel's symbol, as a C string.
pub const BREAK_HOOK: &str = hook_name!();

// SAFETY: nothing else defines a symbol of this name.
#[unsafe(export_name = hook_name!())]
#[inline(never)]
extern "C" fn hook(symbol: *const c_char) {
    std::hint::black_box(symbol);
}

pub(super) fn announce(symbol: &str, env: &Environment) {
    let Some(wanted) = env.get(BREAK_VARIABLE) else { return };
    if wanted.to_string_lossy().lines().any(|path| names(path, symbol))
        && let Ok(symbol) = CString::new(symbol)
    {
        std::hint::black_box(hook as extern "C" fn(_))(symbol.as_ptr());
    }
}

/// Whether `path` is the whole Rust path of `symbol`, with all its generic arguments or with none.
fn names(path: &str, symbol: &str) -> bool {
    let plain = |text: &str| text.replace("r#", "").replace("::<", "<").replace(' ', "");
    demangle(symbol)
        .is_some_and(|name| [plain(&name.path), plain(&name.to_string())].contains(&plain(path)))
}

#[cfg(test)]
mod tests {
    use super::names;
    use crate::symbol::{GenericArg::*, mangle};

    #[test]
    fn a_path_names_every_specialization_of_exactly_that_kernel() {
        let symbol = mangle(&["app", "kernels", "gemm"], &[Type("f32"), Int(64)], "a16");
        for path in ["app::kernels::gemm", "app::kernels::gemm::<f32,64>"] {
            assert!(names(path, &symbol), "{path}");
        }
        for path in ["gemm", "app::kernels", "app::kernels::gem", "app::kernels::gemm<f32, 32>"] {
            assert!(!names(path, &symbol), "{path}");
        }
    }
}
