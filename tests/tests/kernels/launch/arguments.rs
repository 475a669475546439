//! Which tensors and grids a launch takes, and what it does with them.

use super::{add, increment, iota, line_of, pick, refused, rig};
use cutile_runtime::prelude::*;
use tests::on_both_devices;

#[tile_kernel]
fn sevens(out: Out<u8, S![16384]>) {
    out.store(Tile::splat(7));
}

#[tile_kernel]
fn number_blocks(out: Out<i32, S![1]>) {
    out.store(Tile::splat(out.index()[0] as i32));
}

#[tile_kernel]
fn count_blocks(count: Atomic<i32, 1>) {
    count.fetch_add([0], 1);
}

#[tile_kernel]
fn two_outputs(first: Out<i32, S![4]>, second: Out<i32, S![8]>) {
    first.store(Tile::splat(1));
    second.store(Tile::splat(2));
}

#[tile_kernel]
fn halve(out: Out<i32, S![1]>, x: &Tensor<i32, 1>) {
    let value = x.at([0]);
    assert!(value % 2 == 0, "only even numbers");
    out.store(Tile::splat(value / 2));
}

/// The CPU without the race check, which would shadow every byte.
fn unchecked(device: &Device) -> Device {
    if device.is_cpu() { Device::cpu() } else { device.clone() }
}

on_both_devices! {
    fn a_fill_reaches_past_two_gibibytes(device) {
        let device = unchecked(device);
        let len = (1 << 31) + 1024;
        let mut bytes = device.zeros::<u8, 1>([len + 16])?;
        sevens(&mut bytes.slice_mut(..len)?).launch(&device)?;
        assert_eq!(bytes.slice(len - 2048..)?.to_vec()?, [&[7; 2048][..], &[0; 16]].concat());
        assert!(bytes.step_by(0, 1 << 20)?.to_vec()?.iter().all(|&byte| byte == 7));
    }

    fn a_grid_is_right_to_its_last_block_or_refused_with_the_limit(device) {
        let device = unchecked(device);
        let limit = (1 << 24) - 1;
        let mut out = device.zeros([limit + 2])?;
        refused(number_blocks(&mut out).launch(&device), &["16777217 blocks", "limit of 16777215"]);
        let blocks = if device.is_cpu() { 70_000 } else { limit };
        number_blocks(&mut out.slice_mut(..blocks)?).launch(&device)?;
        assert!(out.slice(..=blocks)?.to_vec()?.into_iter().eq((0..blocks as i32).chain([0])));

        let mut count = device.zeros([1])?;
        refused(count_blocks(&mut count).launch(&device), &["no output that decides its grid"]);
        for grid in [[1, 65_536, 1], [1, 1, 65_536], [usize::MAX, 1, 1]] {
            refused(count_blocks(&mut count).grid(grid).launch(&device), &["past the limit of"]);
        }
        for grid in [[0, 1, 1], [2, 3, 5], [7, 1, 1], [2, 3, 5]] {
            count_blocks(&mut count).grid(grid).launch(&device)?;
        }
        assert_eq!(count.to_vec()?, [67]);
    }

    fn work_outlives_the_tensors_that_it_reads(device) {
        let device = unchecked(device);
        let shape = [512, 512];
        let mut z = device.zeros(shape)?;
        for round in 0..4 {
            let x = device.full(shape, round)?;
            let y = device.full(shape, 10)?;
            std::mem::forget(add(&mut z, &y, &y));
            std::mem::forget(add(&mut z, &x, &y).launch(&device));
            drop((x, y));
            let other = device.new_stream()?;
            let _again = [other.full(shape, -1)?, other.full(shape, -1)?, device.full(shape, -1)?];
            assert!(z.to_vec()?.iter().all(|&sum| sum == round + 10));
        }
    }

    fn nothing_is_written_outside_a_view(device) {
        let source = iota(device, [24, 24])?;
        // Where the view starts, its shape, and whether it and the first input are transposed.
        for ([top, left], [rows, columns], transposed) in [
            ([2, 2], [0, 5], false),
            ([2, 2], [5, 0], false),
            ([3, 1], [1, 1], false),
            ([4, 8], [8, 16], false),
            ([1, 3], [7, 13], false),
            ([1, 3], [7, 13], true),
        ] {
            let mut whole = device.full([24, 24], -1)?;
            let window = (top..top + rows, left..left + columns);
            let x = if transposed { source.transpose() } else { source.view() };
            let z = if transposed { whole.transpose_mut() } else { whole.view_mut() };
            let x = x.slice(window.clone())?;
            let y = source.slice(window.clone())?;
            add(&mut z.slice_mut(window.clone())?, &x, &y).launch(device)?;
            for (at, found) in whole.to_vec()?.into_iter().enumerate() {
                let (i, j) = if transposed { (at % 24, at / 24) } else { (at / 24, at % 24) };
                let inside = window.0.contains(&i) && window.1.contains(&j);
                assert_eq!(found, if inside { (at + 24 * i + j) as i32 } else { -1 }, "{window:?} {at}");
            }
        }
    }

    fn a_refusal_names_the_argument(device) {
        let x = iota(device, [4, 8])?;
        let mut z = device.zeros([4, 8])?;
        for strides in [[0, 1], [4, 1]] {
            let launched = add(&mut z.strided_mut([4, 8], strides)?, &x, &x).launch(device);
            refused(launched, &["`add` cannot write `z`", "overlap"]);
        }
        refused(add(&mut z, &x, &x).grid([1, 1, 1]).launch(device), &["`z` needs one block for each"]);
        assert_eq!(z.to_vec()?, [0; 32]);

        let mut first = device.zeros([8])?;
        let mut second = device.zeros([8])?;
        let launched = two_outputs(&mut first, &mut second).launch(device);
        refused(launched, &["`second` has [1] tiles", "`first` has [2]"]);
        two_outputs(&mut first.slice_mut(..4)?, &mut second).launch(device)?;
        assert_eq!((first.to_vec()?, second.to_vec()?), (vec![1, 1, 1, 1, 0, 0, 0, 0], vec![2; 8]));

        if !device.is_cpu() {
            add(&mut z, &x, &x).launch(device)?;
            let stray = iota(&Device::cpu(), [4, 8])?;
            refused(add(&mut z, &x, &stray).launch(device), &["`y` belongs to cpu"]);
            refused(add(&mut z, &x, &x).launch(&Device::cpu()), &["`z` belongs to cuda:0"]);
        }
    }

    fn a_graph_replays_a_launch(device) {
        let mut x = device.zeros([100])?;
        let graph = device.capture(|device| increment::<64>(&mut x).launch(device))?;
        (0..3).try_for_each(|_| graph.launch(device))?;
        assert_eq!(x.to_vec()?, [3; 100]);
    }

    fn a_check_that_the_arguments_fail_is_refused_before_the_launch(device) {
        let x = iota(device, [10])?;
        let mut out = device.zeros([4])?;
        pick(&mut out, &x, 1).launch(device)?;
        // The second has the tile number that passed above, and a shorter tensor.
        for (x, tile) in [(x.view(), 3), (x.slice(..4)?, 1), (x.view(), (1 << 32) + 1), (x.view(), usize::MAX)] {
            let error = refused(pick(&mut out, &x, tile).launch(device), &["was not launched"]);
            let fault = error.fault().unwrap();
            let line = line_of(include_str!("mod.rs"), ".load([tile])");
            assert_eq!((fault.kernel(), fault.location().unwrap().1), (Some("pick"), line));
            assert!(!fault.is_context_lost());
        }
        assert_eq!(out.to_vec()?, [4, 5, 6, 7]);
        pick(&mut out, &x, 2).launch(device)?;
        assert_eq!(out.to_vec()?, [8, 9, 0, 0]);
    }

    fn a_failed_assert_names_the_kernel_and_the_line(device) {
        rig::in_a_child(false, |_| {
            let mut out = device.zeros([1])?;
            halve(&mut out, &device.full([1], 8)?).launch(device)?;
            assert_eq!(out.to_vec()?, [4]);
            let ran = halve(&mut out, &device.full([1], 7)?).launch(device);
            let error = refused(ran.and_then(|()| device.synchronize()), &["`halve`", "only even numbers"]);
            let fault = error.fault().unwrap();
            let line = line_of(include_str!("arguments.rs"), "only even");
            assert_eq!(fault.location().map(|(file, line, _)| (file, line)), Some((file!(), line)));
            assert!(!fault.is_context_lost());
            Ok(())
        });
    }
}

#[test]
fn two_gpus_each_get_their_own_cubin() {
    rig::in_a_child(true, |rig| {
        let gpus = [Device::cuda(0)?, Device::cuda(1)?];
        let mut tensors = [gpus[0].zeros([64])?, gpus[1].zeros([64])?];
        for gpu in [0, 1, 0, 1] {
            increment::<64>(&mut tensors[gpu]).launch(&gpus[gpu])?;
        }
        let archs = Vec::from_iter(rig.launches().iter().map(|line| line[..6].trim().to_owned()));
        assert_eq!(archs, ["sm_90", "sm_100", "sm_90", "sm_100"]);
        assert_eq!(rig.compiles(), 2);
        let launched = increment::<64>(&mut tensors[0]).launch(&gpus[1]);
        refused(launched, &["`x` belongs to cuda:0", "used with cuda:1"]);
        Ok(())
    });
}
