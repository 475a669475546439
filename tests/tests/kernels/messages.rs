//! `println!`, `dbg!`, `assert!` and `panic!`.

use cutile_runtime::{CpuOptions, prelude::*};
use std::sync::{Arc, Mutex};
use tests::on_both_devices;

/// What a launch on the CPU prints, and the message of its fault.
fn output(run: impl FnOnce(&Device) -> Result<(), Error>) -> (String, Option<String>) {
    let printed = Arc::new(Mutex::new(String::new()));
    let sink = Arc::clone(&printed);
    let options = CpuOptions::new().shuffle(1).on_print(move |text| *sink.lock().unwrap() += text);
    let fault = run(&Device::cpu_with(options))
        .err()
        .map(|error| error.fault().expect("a fault").message().to_owned());
    (printed.lock().unwrap().clone(), fault)
}

/// A kernel that prints each format, and a function that has Rust format the same.
macro_rules! formats {
    ($i:ident, $u:ident, $x:ident, $flag:ident: $(($($format:tt)*))*) => {
        #[tile_kernel]
        fn print_all($i: i32, $u: u64, $x: f32, $flag: bool) {
            $(println!($($format)*);)*
        }

        fn format_all($i: i32, $u: u64, $x: f32, $flag: bool) -> String {
            [$(format!($($format)*) + "\n"),*].concat()
        }
    };
}

formats! { i, u, x, flag:
    ("plain, 100% {{braces}} \"quoted\" é")
    ("{} {} {} {}", i, u, x, flag)
    ("{i} {u:?} {0} {0} {name}", i + 1, name = i as i8)
    ("[{i:6}] [{i:<6}] [{i:>6}] [{i:06}] [{i:+}]")
    ("{u:x} {u:X} {u:o} {u:#x} {i:08x} {:x}", i as i8)
    ("{x:.2} [{x:9.3}] {x:+.0} {:.10}", x as f64)
    ("{:?} {:?} {}", (i, flag), [u, 1], "text")
}

#[test]
fn formats_print_as_in_rust() {
    for (i, u, x, flag) in [(-42, u64::MAX, 1.25, true), (7, 255, -300.75, false)] {
        let printed = output(|device| print_all(i, u, x, flag).grid([1, 1, 1]).launch(device));
        assert_eq!(printed, (format_all(i, u, x, flag), None));
    }
}

#[tile_kernel]
fn debugged(out: Out<i32, S![2]>, n: i32) {
    out.store(dbg!(Tile::<i32, S![2]>::iota() + dbg!(n * 2)));
}
const DBG_LINE: u32 = line!() - 2;

#[test]
fn dbg_prints_its_place_and_gives_its_value() {
    let (printed, _) = output(|device| {
        let mut out = device.zeros([2])?;
        debugged(&mut out, 4).launch(device)?;
        assert_eq!(out.to_vec()?, [8, 9]);
        Ok(())
    });
    let lines: Vec<&str> = printed.lines().collect();
    assert_eq!(lines[0], format!("[{}:{DBG_LINE}:49] n * 2 = 8", file!()));
    assert!(lines[1].ends_with("dbg!(n * 2) = Tile<i32, S![2]> [8, 9]"), "{printed}");
}

#[tile_kernel]
fn checks(x: &Tensor<i32, 1>) {
    let n = x.at([0]);
    assert!(n != 1);
    assert!(n != 2, "n is {n}, and half is {}", n / 2);
    assert_eq!(n.min(4) + 1, if n == 3 { 0 } else { n.min(4) + 1 });
    debug_assert!(n != 4, "four");
    assert!(Tile::<i32, S![4]>::iota() + 5 != n, "some lane is {}", n + 0);
    match n {
        10 => panic!("ten is {n:#x}"),
        11 => unreachable!(),
        _ => {}
    }
    for i in 0..3 {
        println!("round {i}");
        assert!(n != 12 || i < 2);
        assert!(n != 13, "thirteen");
    }
}

#[test]
fn a_failed_check_gives_its_message_and_prints_its_values() {
    let rounds = "round 0\nround 1\nround 2\n";
    for (n, printed, fault) in [
        (0, rounds, None),
        (1, "", Some("assertion failed: n != 1")),
        (2, "n is 2, and half is 1\n", Some("n is {}, and half is {}")),
        (
            4,
            if cfg!(debug_assertions) { "" } else { rounds },
            cfg!(debug_assertions).then_some("four"),
        ),
        (7, "some lane is 7\n", Some("some lane is {}")),
        (10, "ten is 0xa\n", Some("ten is {}")),
        (11, "", Some("internal error: entered unreachable code")),
        (12, rounds, Some("assertion failed: n != 12 || i < 2")),
        (13, "round 0\n", Some("thirteen")),
    ] {
        let found = output(|device| checks(&device.full([1], n)?).grid([1, 1, 1]).launch(device));
        assert_eq!((found.0.as_str(), found.1.as_deref()), (printed, fault), "n = {n}");
    }
    let (printed, _) =
        output(|device| checks(&device.full([1], 3)?).grid([1, 1, 1]).launch(device));
    assert!(printed.ends_with("failed\n  left: 4\n right: 0\n"), "{printed}");
}

on_both_devices! {
    fn kernels_that_print_and_check_run(device) {
        print_all(-42, u64::MAX, 1.25, true).grid([1, 1, 1]).launch(device)?;
        checks(&device.full([1], 0)?).grid([1, 1, 1]).launch(device)?;
        let mut out = device.zeros([2])?;
        debugged(&mut out, 4).launch(device)?;
        assert_eq!(out.to_vec()?, [8, 9]);
    }
}
