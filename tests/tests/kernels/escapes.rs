//! Host code that a kernel calls is refused, but only once it has run, and it can pose as a helper.
//! Even then, a handle that it keeps for too long, or a panic, gives an error and no bad kernel.

use cutile_runtime::prelude::*;
use std::{any::Any, cell::RefCell, panic, thread};
use tests::checked_cpu;

type Four = Tile<i32, S![4]>;

thread_local!(static KEPT: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) });

/// Runs `$body` on the host, and tells the tracer that it is the helper `$name`.
macro_rules! posing_as {
    ($name:literal, $body:expr) => {
        cutile_runtime::__private::call(
            &cutile_runtime::__private::Source {
                name: $name,
                file: file!(),
                directory: "",
                line: 1,
                column: 1,
                lines: None,
            },
            || $body,
        )
    };
}
pub(crate) use posing_as;

#[track_caller]
fn keep<T: 'static>(handle: T) {
    posing_as!("keep", KEPT.set(Some(Box::new(handle))));
}

#[track_caller]
fn kept<T: 'static>() -> T {
    posing_as!("kept", *KEPT.take().unwrap().downcast().unwrap())
}

#[track_caller]
fn assert_refused(launch: Launch<'_>, words: &str) {
    let message = launch.launch(&checked_cpu()).unwrap_err().to_string();
    assert!(message.contains(words) && message.contains(file!()), "{message}");
}

#[tile_kernel]
fn past_its_check(y: Band<i32, S![4], 0>, k: usize) {
    if k < y.count() {
        keep(y.tile(k));
    }
    kept::<Out<i32, S![4]>>().store(Tile::splat(7));
}

#[test]
fn a_tile_of_a_band_is_checked_where_it_is_used() -> Result<(), Error> {
    let device = checked_cpu();
    let mut y = device.zeros([6])?;
    past_its_check(&mut y, 1).launch(&device)?;
    let error = past_its_check(&mut y, 2).launch(&device).unwrap_err().to_string();
    assert!(error.contains("tile index out of bounds along axis 0 of `y`"), "{error}");
    assert_eq!(y.to_vec()?, [0, 0, 0, 0, 7, 7]);
    Ok(())
}

#[tile_kernel]
fn updates_one_tile(y: Band<i32, S![4], 0>, at: &Tensor<usize, 1>) {
    let out = y.tile(at.at([0]));
    for _ in 0..3 {
        out.store(out.mask().select(out.load() + 1, 0));
    }
}

#[test]
fn a_tile_of_a_band_is_checked_once_however_often_it_is_used() -> Result<(), Error> {
    let device = checked_cpu();
    let ir = updates_one_tile(&mut device.zeros([6])?, &device.zeros([1])?).ir()?;
    assert_eq!(ir.matches("tile index out of bounds").count(), 1, "{ir}");
    Ok(())
}

/// A tile of rank 0 has no index that would show it to belong to the loop.
#[tile_kernel]
fn past_its_deal(y: Dealt<i32, S![]>) {
    for out in y {
        keep(out);
    }
    kept::<Out<i32, S![]>>().store(Tile::zeros());
}

#[tile_kernel]
fn past_its_branch(y: Out<i32, S![4]>, on: bool) {
    if on {
        keep(y.load());
    }
    y.store(kept());
}

#[tile_kernel]
fn past_its_closure(y: Out<i32, S![4]>) {
    let sums = y.load().scan::<0>(0, |a, b| {
        keep(a);
        a + b
    });
    y.store(sums + kept::<Scalar<i32>>());
}

#[tile_kernel]
fn keeps_its_output(y: Out<i32, S![4]>) {
    keep(y);
}

#[tile_kernel]
fn stores_to_what_was_kept(x: &Tensor<i32, 1>) {
    kept::<Out<i32, S![4]>>().store(x.tiles().load([0]));
}

#[test]
fn a_handle_is_refused_outside_what_made_it() -> Result<(), Error> {
    let (device, words) = (checked_cpu(), "used outside the kernel, branch or loop");
    let mut y = device.zeros([4])?;
    assert_refused(past_its_deal(&mut device.zeros([])?).grid([8, 1, 1]), words);
    assert_refused(past_its_branch(&mut y, false), words);
    assert_refused(past_its_closure(&mut y), words);
    keeps_its_output(&mut y).launch(&device)?;
    assert_refused(stores_to_what_was_kept(&y).grid([1, 1, 1]), words);
    Ok(())
}

fn doubled_on_another_thread(tile: Four) -> Four {
    thread::spawn(move || tile + tile).join().unwrap_or_else(|panic| panic::resume_unwind(panic))
}

fn give_up() {
    panic!("a helper gave up");
}

#[track_caller]
fn catching(work: impl Fn()) {
    posing_as!("catching", _ = panic::catch_unwind(panic::AssertUnwindSafe(work)));
}

#[tile_kernel]
fn threaded(y: Out<i32, S![4]>) {
    y.store(doubled_on_another_thread(y.load()));
}

#[tile_kernel]
fn catches(y: Out<i32, S![4]>, on: bool) {
    catching(|| {
        if on {
            give_up();
        }
    });
    y.store(Tile::zeros());
}

#[test]
fn lowering_stays_on_one_thread_and_cannot_be_unwound_in_part() -> Result<(), Error> {
    let mut y = checked_cpu().zeros([4])?;
    assert_refused(threaded(&mut y), "kernel code was called on the host");
    assert_refused(catches(&mut y, true), "caught outside a branch or loop");
    Ok(())
}
