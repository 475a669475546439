//! After a warm-up for what varies, nothing compiles.

use super::{
    iota, refused,
    rig::{self, on_both_drivers},
};
use cutile_kernels::{self as kernels, Attention};
use cutile_runtime::{Bundle, prelude::*};

/// Each test has its own `ID`, since all CPU devices share their loaded kernels.
#[tile_kernel]
fn plus<const ID: u8>(
    y: Out<i32, S![4, 8]>,
    x: &Tensor<i32, 2>,
    bonus: &Tensor<i32, 1>,
    at: usize,
) {
    let extra = if at < 1000 { bonus.at([at]) } else { 0 };
    y.store(x.load_like(&y) + extra);
}

/// Adds `at` to the columns of a matrix from `start` on.
fn step<const ID: u8>(
    device: &Device,
    [rows, columns, start, at]: [usize; 4],
) -> Result<Tensor<i32, 2>, Error> {
    let x = iota(device, [rows, start + columns])?;
    let mut y = device.zeros([rows, columns])?;
    plus::<ID>(&mut y, &x.narrow(1, start..)?, &iota(device, [8])?, at).launch(device)?;
    Ok(y)
}

fn expected([rows, columns, start, at]: [usize; 4]) -> Vec<i32> {
    let extra = if at < 1000 { at } else { 0 };
    let row = |i| (0..columns).map(move |j| (i * (start + columns) + start + j + extra) as i32);
    (0..rows).flat_map(row).collect()
}

/// Runs `test` where it cannot keep another test from compiling.
fn alone(device: &Device, test: impl FnOnce() -> Result<(), Error>) {
    match device.is_cpu() {
        true => test().unwrap(),
        false => rig::in_a_child(false, |_| test()),
    }
}

tests::on_both_devices! {
    fn any_value_of_what_varies_is_served_and_right(device) {
        alone(device, || {
            // Both samples have every fact: whole tiles, and aligned starts and strides.
            let samples = [[4, 8, 0, 0], [64, 64, 16, 7]];
            device.warm_up_varying(samples, |device, sample| step::<0>(device, sample).map(drop))?;
            device.allow_compiling(false);
            let mut random = fastrand::Rng::with_seed(1);
            for _ in 0..200 {
                let at = [0, 5, 1000][random.usize(..3)];
                let case = [random.usize(..20), random.usize(..20), random.usize(..6), at];
                assert_eq!(step::<0>(device, case)?.to_vec()?, expected(case), "{case:?}");
            }
            Ok(())
        });
    }

    fn what_did_not_vary_is_an_error_until_compiling_is_allowed(device) {
        alone(device, || {
            let rehearse = |device: &Device, rows| step::<1>(device, [rows, 16, 0, 0]).map(drop);
            device.warm_up_varying([4, 64], rehearse)?;
            device.allow_compiling(false);
            assert_eq!(step::<1>(device, [7, 16, 0, 0])?.to_vec()?, expected([7, 16, 0, 0]));

            let ragged = [4, 13, 0, 0];
            let other_stream = device.new_stream()?;
            refused(step::<1>(&other_stream, ragged), &["plus<1>` would have to be compiled", "for `y`"]);
            refused(step::<2>(device, ragged), &["plus<2>`", "no warm-up launched it"]);
            refused(device.warm_up(|device| step::<1>(device, ragged).map(drop)), &["no longer allows"]);
            device.allow_compiling(true);
            assert_eq!(step::<1>(device, ragged)?.to_vec()?, expected(ragged));
            Ok(())
        });
    }
}

/// One layer of a small model, over some tokens.
fn prefill(device: &Device, tokens: usize) -> Result<(), Error> {
    let x = device.zeros::<bf16, 2>([tokens, 128])?;
    let mut normed = device.zeros([tokens, 128])?;
    kernels::rms_norm(device, &mut normed, &x, &device.zeros([128])?, 1e-5)?;
    let heads = normed.reshape([1, tokens, 2, 64])?.permute([0, 2, 1, 3])?;
    let mut attended = device.zeros([1, 2, tokens, 64])?;
    kernels::attention(device, &mut attended, &heads, &heads, &heads, Attention::new().causal(true))
}

on_both_drivers! {
    fn prefill_over_1_to_599_tokens_compiles_nothing(real) {
        rig::in_a_child(!real, |rig| {
            let device = Device::cuda(0)?;
            device.warm_up_varying([512, 1024], prefill)?;
            let after_warm_up = rig.compiles();
            (1..600).try_for_each(|tokens| prefill(&device, tokens))?;
            assert_eq!(rig.compiles(), after_warm_up);
            assert_eq!(rig.launches().len(), if real { 0 } else { 2 * 599 });
            Ok(())
        });
    }

    fn a_launch_like_a_sample_gets_its_own_code(real) {
        rig::in_a_child(!real, |rig| {
            let device = Device::cuda(0)?;
            let rehearse = |device: &Device, rows| step::<3>(device, [rows, 16, 0, 0]).map(drop);
            device.warm_up_varying([8, 64], rehearse)?;
            [32, 33].into_iter().try_for_each(|rows| rehearse(&device, rows))?;

            let x = device.zeros([32, 16])?;
            let own = plus::<3>(&mut device.zeros([32, 16])?, &x, &device.zeros([8])?, 0).ir()?;
            let is_own = |launch: &String| own.contains(launch.trim_start_matches("sm_90 "));
            let found = Vec::from_iter(rig.launches().iter().map(is_own));
            assert_eq!(found, if real { vec![] } else { vec![true, false] });
            Ok(())
        });
    }

    fn a_bundle_serves_where_compiling_is_not_allowed(real) {
        rig::in_a_child(!real, |rig| {
            let device = Device::cuda(0)?;
            let arch = device.arch().unwrap().to_string();
            let bundle = Bundle::compile(&[&arch], |device| step::<4>(device, [4, 8, 0, 0]).map(drop))?;
            // SAFETY: it has just been compiled.
            unsafe { bundle.install() };
            device.allow_compiling(false);
            let before = rig.compiles();
            step::<4>(&device, [4, 8, 0, 0])?;
            step::<4>(&device, [3, 5, 1, 0])?;
            refused(step::<5>(&device, [4, 8, 0, 0]), &["no warm-up launched it"]);
            assert_eq!(rig.compiles(), before);
            Ok(())
        });
    }
}
