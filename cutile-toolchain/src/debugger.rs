//! Tells a debugger the symbols that `cargo cutile gdb --break` asked for.
//!
//! cuda-gdb stops on a kernel's symbol but not on its Rust path, and which symbols there will be
//! is known only as the program runs. So each one that matches is passed to a function on which the
//! debugger has a breakpoint, before its cubin is loaded.
//!
//! A function of ours would have no name in a stripped program, so this is one of the C library's:
//! `a64l`, which only reads a few characters, and which hardly any program calls.

use crate::{
    settings::Environment,
    symbol::{demangle, plain_path},
};
use std::{
    ffi::{CString, c_char, c_long},
    hint::black_box,
};

/// The variable that lists the wanted paths, one on each line.
pub const BREAK_VARIABLE: &str = "CUTILE_GDB_BREAK";

/// The function whose one argument is the address of an announcement.
pub const BREAK_HOOK: &str = "a64l";

/// The first word of an announcement, which tells it from any other argument of the hook.
pub const BREAK_TAG: u64 = u64::from_le_bytes(*b"cutile1\0");

unsafe extern "C" {
    fn a64l(text: *const c_char) -> c_long;
}

/// The three words that the debugger reads.
#[repr(C)]
struct Announcement {
    tag: u64,
    /// Which of the wanted paths matched, counted from 0.
    path: usize,
    symbol: *const c_char,
}

/// Calls the hook once for each wanted path that names `symbol`.
pub(crate) fn announce(symbol: &str, env: &Environment) {
    let Some(wanted) = env.get(BREAK_VARIABLE) else { return };
    let Ok(text) = CString::new(symbol) else { return };
    let wanted = wanted.to_string_lossy();
    for (index, path) in wanted.lines().enumerate() {
        if !names(path, symbol) {
            continue;
        }
        let announcement = Announcement { tag: BREAK_TAG, path: index, symbol: text.as_ptr() };
        // The compiler knows what `a64l` does, and would remove a call whose result is unused.
        let hook = black_box(a64l as unsafe extern "C" fn(_) -> _);
        // SAFETY: the tag is a C string.
        unsafe { hook((&raw const announcement).cast()) };
    }
}

/// Whether `path` is the whole Rust path of `symbol`, with all its generic arguments or with none.
fn names(path: &str, symbol: &str) -> bool {
    demangle(symbol).is_some_and(|name| {
        [plain_path(&name.path), plain_path(&name.to_string())].contains(&plain_path(path))
    })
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
