//! What safe code can try, and must not get away with.

use super::{
    add, increment, iota, refused,
    rig::{self, on_both_drivers},
};
use crate::escapes::posing_as;
use cutile_runtime::{AsTensorMut, ViewMut, prelude::*};
use std::{cell::Cell, mem, panic, sync::Barrier, thread};
use tests::on_both_devices;

type Kept = Tile<i32, S![4]>;

thread_local!(static KEPT: Cell<Option<Kept>> = const { Cell::new(None) });

#[track_caller]
fn keep(tile: Kept) {
    posing_as!("keep", KEPT.set(Some(tile)));
}

#[track_caller]
fn kept() -> Kept {
    posing_as!("kept", KEPT.get().unwrap())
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
    let tile = KEPT.get().unwrap();
    assert!(panic::catch_unwind(|| tile + tile).is_err());
    assert_eq!(x.to_vec()?, [1; 4]);
    Ok(())
}

#[tile_kernel]
fn waits_for_itself(x: Out<i32, S![4]>) {
    launch_on_another_thread();
    x.store(Tile::zeros());
}

fn launch_on_another_thread() {
    let launch = || waits_for_itself(&mut Device::cpu().zeros([4])?).launch(&Device::cpu());
    refused(thread::spawn(launch).join().unwrap(), &["`waits_for_itself`", "has not finished"]);
}

#[test]
fn a_kernel_that_launches_itself_from_another_thread_is_refused() -> Result<(), Error> {
    let device = Device::cpu();
    let launched = waits_for_itself(&mut device.zeros([4])?).launch(&device);
    refused(launched, &["launch_on_another_thread", "#[tile_fn]", file!()]);
    Ok(())
}

/// An owned tensor over the memory of `view`, which safe code can get by trading handles.
fn past_its_borrow<const R: usize>(mut view: ViewMut<'_, i32, R>) -> Result<Tensor<i32, R>, Error> {
    let mut owned = view.device().zeros([0; R])?;
    mem::swap(view.as_tensor_mut(), owned.as_tensor_mut());
    Ok(owned)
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

        // The shapes are those that passed above.
        let mut middle = past_its_borrow(whole.slice_mut((2..6, ..))?)?;
        let x = iota(device, [4, 8])?;
        let y = whole.slice((4.., ..))?;
        refused(add(&mut middle, &x, &y).launch(device), &["cannot write `z`", "memory with `y`"]);
        assert_eq!(whole.to_vec()?, expected);
    }

    fn a_traded_handle_keeps_its_own_layout_and_cannot_read_what_is_unwritten(device) {
        let mut whole = iota(device, [4])?;
        let mut windows = past_its_borrow(whole.strided_mut([3, 2], [1, 1])?)?;
        drop(whole);
        assert_eq!(windows.to_vec()?, [0, 1, 1, 2, 2, 3]);
        refused(windows.fill(0), &["its elements overlap"]);

        let mut kept = None;
        device.warm_up(|device| kept.insert(device.zeros::<i32, 1>([4])?).fill(1))?;
        let mut half = past_its_borrow(kept.unwrap().slice_mut(..2)?)?;
        half.fill(1)?;
        refused(half.to_vec(), &["lacks its values"]);
    }
}

on_both_drivers! {
    fn two_threads_that_write_one_tensor_on_two_streams_take_turns(real) {
        rig::in_a_child(!real, |_| {
            let device = Device::cuda(0)?;
            let mut x = device.zeros::<i32, 1>([1 << 22])?;
            let mut alias = past_its_borrow(x.view_mut())?;
            let streams = [device.new_stream()?, device.new_stream()?];
            let together = Barrier::new(2);
            let mut values = vec![0; x.len()];
            for round in 0..8 {
                thread::scope(|scope| {
                    for (n, tensor) in [&mut x, &mut alias].into_iter().enumerate() {
                        let stream = &streams[n];
                        let together = &together;
                        scope.spawn(move || {
                            together.wait();
                            stream.fill(tensor, 2 * round + n as i32).unwrap();
                        });
                    }
                });
                x.copy_to_slice(&mut values)?;
                assert!(values[0] / 2 == round && values[1..] == values[..values.len() - 1]);
            }
            Ok(())
        });
    }
}

#[test]
fn the_autotuner_does_not_touch_a_tensor_of_another_device() {
    rig::in_a_child(true, |_| {
        let cpu = Device::cpu();
        let mut evaluations = 0;
        let mut tensors = [cpu.zeros([4])?, Device::cuda(0)?.zeros([4])?];
        // The first two evaluations find the bucket and plan the launch. The third is timed.
        let mut choose = || {
            evaluations += 1;
            usize::from(evaluations == 3)
        };
        let tuned = autotune!(&cpu, [increment::<4>(&mut tensors[choose()])]);
        refused(tuned, &["`x` belongs to cuda:0"]);
        Ok(())
    });
}

/// Declares a number and passes none, so the kernel would read past its arguments.
struct Silent;

impl KernelArg for Silent {
    type InKernel = Scalar<i32>;

    fn constant(&self) -> Scalar<i32> {
        0.constant()
    }

    fn declare(signature: &mut cutile_runtime::__private::Signature) -> Scalar<i32> {
        i32::declare(signature)
    }

    fn pass(&self, _: &mut impl FnMut(u64)) {}
}

#[tile_kernel]
fn stores(value: Silent, x: Out<i32, S![4]>) {
    x.store(Tile::splat(value));
}

on_both_devices! {
    fn arguments_that_are_not_what_the_kernel_declares_are_refused(device) {
        let mut x = device.full([4], 1)?;
        refused(stores(Silent, &mut x).launch(device), &["`stores`", "other arguments than it declares"]);
        assert_eq!(x.to_vec()?, [1; 4]);
    }
}
