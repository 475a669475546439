//! Each stated limit gets a clear refusal, on a thread with the default stack of 2 MiB.

use cutile_runtime::prelude::*;

#[tile_fn]
fn count_down(n: i32) -> i32 {
    if n == 0 { 0 } else { count_down(n - 1) + 1 }
}

#[tile_fn]
#[allow(unconditional_recursion)]
fn forever(n: i32) -> i32 {
    forever(n) + forever(n + 1)
}

#[tile_fn]
fn fibonacci(n: i32) -> i32 {
    if n < 2 { n } else { fibonacci(n - 1) + fibonacci(n - 2) }
}

/// Two levels of run-time control flow for each of `depth`.
#[tile_fn]
fn nest(x: &mut i32, depth: i32) {
    if depth > 0 {
        for i in 0..*x & 1 {
            if *x > i {
                *x += 2;
                nest(x, depth - 1);
            }
        }
    }
}

#[tile_kernel]
fn sized<const CASE: u8, const N: i32>(out: Out<i32, S![1]>, mut x: i32) {
    match CASE {
        0 => x = count_down(x),
        1 => x = forever(x),
        2 => x += count_down(N),
        3 => x += fibonacci(N),
        4 => nest(&mut x, N),
        5 => {
            for i in (0..N).unroll() {
                x ^= i;
            }
        }
        6 => x += (0..N).unroll().fold(0, |sum, i| sum + i),
        _ => {
            for _ in (0..N).unroll() {
                for _ in (0..N).unroll() {
                    x *= x;
                }
            }
        }
    }
    out.store(Tile::splat(x));
}

fn run<const CASE: u8, const N: i32>() -> Result<i32, String> {
    let work = || {
        let device = Device::cpu();
        let mut out = device.zeros([1])?;
        sized::<CASE, N>(&mut out, 1).ir()?;
        sized::<CASE, N>(&mut out, 1).launch(&device)?;
        Ok(out.to_vec()?[0])
    };
    let thread = std::thread::Builder::new().stack_size(2 << 20).spawn(work).unwrap();
    thread.join().unwrap().map_err(|error: Error| error.to_string())
}

#[track_caller]
fn assert_refused(outcome: Result<i32, String>, limit: &str) {
    let message = outcome.unwrap_err();
    assert!(message.contains(&format!("passes the limit of {limit}: ")), "{message}");
    assert!(message.contains("limits.rs:") && message.lines().count() < 60, "{message}");
}

#[test]
fn calls_nest_64_deep() {
    assert_eq!(run::<2, 63>(), Ok(64));
    assert_refused(run::<2, 64>(), "64 nested helper calls");
    assert_refused(run::<0, 0>(), "64 nested helper calls");
    assert_refused(run::<1, 0>(), "64 nested helper calls");
}

#[test]
fn branches_and_loops_nest_100_deep() {
    assert_eq!(run::<4, 49>(), Ok(99));
    assert_refused(run::<4, 51>(), "100 nested branches and loops");
}

#[test]
fn a_loop_unrolls_4096_times() {
    assert_eq!(run::<5, 4096>(), Ok((0..4096).fold(1, |x, i| x ^ i)));
    assert_refused(run::<5, 4097>(), "4096 iterations in an unrolled loop");
    assert_refused(run::<6, { i32::MAX }>(), "4096 iterations in an unrolled loop");
}

#[test]
fn a_kernel_has_200000_operations() {
    assert_refused(run::<7, 4096>(), "200000 operations");
    assert_refused(run::<3, 60>(), "200000 operations");
}

#[tile_fn]
fn counted(seen: &mut i32) -> impl Iterator<Item = Scalar<i32>> {
    [1, 2, 3].into_iter().inspect(move |_| *seen += 1)
}

struct Counted<'a>(&'a mut Scalar<i32>, std::array::IntoIter<Scalar<i32>, 3>);

#[tile_fn]
impl Iterator for Counted<'_> {
    type Item = Scalar<i32>;
    fn next(&mut self) -> Option<i32> {
        *self.0 += 1;
        self.1.next()
    }
}

#[tile_fn]
fn find(items: impl Iterator<Item = Scalar<i32>>, wanted: i32) {
    for item in items {
        if item == wanted {
            break;
        }
    }
}

#[tile_kernel]
fn searches<const CASE: u8>(out: Out<i32, S![1]>, x: i32) {
    let mut seen = 0;
    let (written_here, from_a_helper) = (CASE == 0, CASE == 1);
    find([1, 2, 3].into_iter().inspect(|_| seen += 1), if written_here { x } else { 2 });
    find(counted(&mut seen), if from_a_helper { x } else { 2 });
    find(Counted(&mut seen, [1, 2, 3].into_iter()), if CASE == 2 { x } else { 2 });
    out.store(Tile::splat(seen));
}

#[test]
fn what_an_iterator_assigns_cannot_depend_on_a_run_time_break() -> Result<(), Error> {
    let device = Device::cpu();
    let mut out = device.zeros([1])?;
    let refused =
        |launch: Launch<'_>| launch.ir().unwrap_err().to_string().contains("assigns variables");
    assert!(refused(searches::<0>(&mut out, 2)));
    assert!(refused(searches::<1>(&mut out, 2)));
    assert!(refused(searches::<2>(&mut out, 2)));
    searches::<3>(&mut out, 2).launch(&device)?;
    assert_eq!(out.to_vec()?, [6]);
    Ok(())
}

#[tile_kernel]
fn unfollowable<const CASE: u8>(out: Out<i32, S![1]>, x: i32) {
    let (mut items, mut found) = ([1, 2, 3], None);
    let mut rest = items.into_iter();
    for item in rest.by_ref() {
        if CASE == 0 && item == x {
            break;
        }
    }
    for item in &mut items {
        if CASE == 1 && *item == x {
            continue;
        }
        *item += 1;
    }
    if CASE == 2 && x > 0 {
        found = Some(x);
    }
    out.store(Tile::splat(rest.sum::<Scalar<i32>>() + items[0] + found.unwrap_or(0)));
}

#[test]
fn host_state_cannot_depend_on_a_run_time_condition() -> Result<(), Error> {
    let mut out = Device::cpu().zeros([1])?;
    let refusal = |launch: Launch<'_>| launch.ir().unwrap_err().to_string();
    assert!(refusal(unfollowable::<0>(&mut out, 2)).contains("a `&mut` iterator"));
    assert!(refusal(unfollowable::<1>(&mut out, 2)).contains("`&mut` items"));
    assert!(
        refusal(unfollowable::<2>(&mut out, 2)).contains("cannot depend on a run-time condition")
    );
    Ok(())
}

/// `out` takes 24 bytes, `first` 1 and then 7 of padding, and `wide` 32,712. That leaves 8.
#[tile_kernel]
fn many_arguments<const LAST: usize>(
    out: Out<f64, S![1]>,
    first: u8,
    wide: [f64; 4089],
    last: [u8; LAST],
) {
    // A check that no launch decides, so that the kernel does take the address for a failed one.
    assert!(out.load().sum::<0>().item() == 0.0);
    out.store(Tile::splat(first as f64 + wide[4088] + last[7] as f64));
}

tests::on_both_devices! {
    fn arguments_have_32764_bytes_with_their_padding_and_the_fault_address(device) {
        let mut out = device.zeros([1])?;
        many_arguments(&mut out, 1, [20.0; 4089], [3; 8]).launch(device)?;
        assert_eq!(out.to_vec()?, [24.0]);

        let refusal = many_arguments(&mut out, 1, [20.0; 4089], [3; 9]).launch(device).unwrap_err();
        assert!(refusal.to_string().contains("pass a large array as a tensor"), "{refusal}");
        assert_refused(Err(refusal.to_string()), "32764 bytes of arguments");
    }
}

#[test]
fn tileiras_takes_the_largest_arguments_that_we_do() -> Result<(), Error> {
    let mut out = Device::cpu().zeros([1])?;
    let largest = many_arguments(&mut out, 1, [0.0; 4089], [0; 8]).compile_for("sm_90")?;
    assert!(largest.cubin().starts_with(b"\x7fELF"));
    let refusal = many_arguments(&mut out, 1, [0.0; 4089], [0; 9]).compile_for("sm_90");
    assert_refused(Err(refusal.unwrap_err().to_string()), "32764 bytes of arguments");
    Ok(())
}
