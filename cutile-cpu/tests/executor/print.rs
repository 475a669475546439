//! Printing.

use crate::builder::{Kernel, run};
use cutile_cpu::{Options, Program};
use cutile_ir::{Elem::*, *};
use std::{
    ffi::{CStr, CString, c_char, c_int},
    sync::{Arc, Mutex},
};

fn printing(format: &str, build: impl FnOnce(&mut Kernel) -> Vec<Value>) -> Kernel {
    let mut k = Kernel::new();
    let ins = build(&mut k);
    k.op(Opcode::Print, &ins, Payload::Text(format.into()).into(), Type::Token);
    k
}

fn printed(blocks: u32, format: &str, build: impl FnOnce(&mut Kernel) -> Vec<Value>) -> String {
    let text = Arc::new(Mutex::new(String::new()));
    let sink = text.clone();
    let options = Options::new().on_print(move |piece| sink.lock().unwrap().push_str(piece));
    run(&printing(format, build).program(), [blocks, 1, 1], &mut [], &options).unwrap();
    text.lock().unwrap().clone()
}

#[test]
fn tiles_print_as_nested_lists_in_block_order() {
    let text = printed(2, "%d: %d is 100%% %.1f, é %d\n", |k| {
        let (tile, halves) = (k.ints(&[2, 2], &[1, 2, 3, -4]), k.floats(BF16, &[2], &[0.5, 1.5]));
        let shifts = k.ints(&[2], &[1, 40]);
        vec![k.block_id()[0], tile, halves, k.same(Opcode::ShlI, &[shifts, shifts])]
    });
    let line = "[[1, 2], [3, -4]] is 100% [0.5, 1.5], é [2, ?]\n";
    assert_eq!(text, format!("0: {line}1: {line}"));
}

#[cfg(unix)]
#[test]
fn conversions_match_the_c_library() {
    unsafe extern "C" {
        fn snprintf(buffer: *mut c_char, len: usize, format: *const c_char, ...) -> c_int;
    }
    macro_rules! in_c {
        ($format:expr, $value:expr) => {{
            let (mut buffer, format) = ([0u8; 512], CString::new($format.as_str()).unwrap());
            // SAFETY: the format has one conversion, which suits the value, and the length is the buffer's.
            unsafe { snprintf(buffer.as_mut_ptr().cast(), buffer.len(), format.as_ptr(), $value) };
            CStr::from_bytes_until_nul(&buffer).unwrap().to_str().unwrap().to_owned()
        }};
    }
    for flags in ["", "12", "-12", "012", "+", " .3", "#", ".0", "+014.9"] {
        for letters in ["lld", "llu", "llx", "llX", "llo"] {
            for value in [0, 42, -7, i64::MIN] {
                let format = format!("<%{flags}{letters}>");
                assert_eq!(
                    printed(1, &format, |k| vec![k.constant(I64, &[], &[value as u64])]),
                    in_c!(format, value),
                    "{format}"
                );
            }
        }
        for letter in ["f", "e", "g", "E", "G"] {
            for value in
                [0.0, -0.0, 2.5, -1234.5678, 1e-5, 100000.0, 1e21, f64::NEG_INFINITY, f64::NAN]
            {
                let format = format!("<%{flags}{letter}>");
                assert_eq!(
                    printed(1, &format, |k| vec![k.floats(F64, &[], &[value])]),
                    in_c!(format, value),
                    "{format}"
                );
            }
        }
    }
}

#[test]
fn a_format_that_cannot_be_printed_is_refused() {
    for (format, reason) in [
        ("%99999999999999999999d", "limit of 4096"),
        ("%s", "not supported"),
        ("%*d", "not supported"),
    ] {
        let error = Program::new(&printing(format, |k| vec![k.int(1)]).finish()).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}
