//! What safe code can try, and must not get away with.

use super::{add, increment, iota, refused};
use cutile_runtime::prelude::*;
use std::{cell::Cell, mem, panic};
use tests::on_both_devices;

type Kept = Tile<i32, S![4]>;

thread_local!(static KEPT: Cell<Option<Kept>> = const { Cell::new(None) });

fn keep(tile: Kept) {
    KEPT.set(Some(tile));
}

fn kept() -> Kept {
    KEPT.get().unwrap()
}

fn give_up(_: Kept) -> Kept {
    panic!("a helper gave up")
}

#[tile_kernel]
fn keeps(x: Out<i32, S![4]>) {
    keep(x.load());
}

#[tile_kernel]
fn uses_what_was_kept(x: Out<i32, S![4]>) {
    x.store(x.load() + kept());
}

#[tile_kernel]
fn panics(x: Out<i32, S![4]>) {
    x.store(give_up(x.load()));
}

#[test]
fn a_tile_is_of_no_use_past_its_kernel() -> Result<(), Error> {
    let device = Device::cpu();
    let mut x = device.full([4], 1)?;
    keeps(&mut x).launch(&device)?;
    refused(uses_what_was_kept(&mut x).launch(&device), &["used outside the kernel", file!()]);
    assert!(panic::catch_unwind(|| kept() + kept()).is_err());
    assert_eq!(x.to_vec()?, [1; 4]);
    Ok(())
}

on_both_devices! {
    fn a_panic_while_lowering_is_an_error_and_harms_no_other_kernel(device) {
        let mut x = device.zeros([4])?;
        for _ in 0..2 {
            refused(panics(&mut x).launch(device), &["a helper gave up", file!()]);
        }
        increment::<4>(&mut x).launch(device)?;
        assert_eq!(x.to_vec()?, [1; 4]);
    }

    fn an_output_may_share_an_allocation_but_no_element(device) {
        let mut whole = iota(device, [8, 8])?;
        let (mut top, bottom) = whole.split_mut(0, 4)?;
        add(&mut top, &bottom, &bottom).launch(device)?;
        let expected = Vec::from_iter((32..64).map(|x| 2 * x).chain(32..64));

        // This is the one way for safe code to keep a view past its borrow. The shapes are those
        // that passed above.
        let mut middle = mem::replace(&mut *whole.slice_mut((2..6, ..))?, device.zeros([0, 0])?);
        let (x, y) = (iota(device, [4, 8])?, whole.slice((4.., ..))?);
        refused(add(&mut middle, &x, &y).launch(device), &["cannot write `z`", "memory with `y`"]);
        assert_eq!(whole.to_vec()?, expected);
    }
}
