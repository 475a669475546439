//! The attention example, with scores far beyond those of its own `main`.

#![allow(dead_code, reason = "the example's own `main`")]

#[path = "../examples/attention.rs"]
mod attention;

use cutile_runtime::prelude::*;

tests::on_both_devices! {
    fn equal_scores_of_any_size_give_the_mean_of_the_values(device) {
        let shape = [100, 64];
        let positions = Vec::from_iter((0..100 * 64).map(|at| f16::from_f32((at / 64) as f32)));
        let v = device.tensor(shape, &positions)?;
        let mut out = device.zeros(shape)?;
        let means = Vec::from_iter((0..100 * 64).map(|at| f64::from(at / 64) / 2.0));
        for key in [3000.0, 6828.0, -60_000.0] {
            let q = device.full(shape, f16::from_f32(f32::abs(key)))?;
            let k = device.full(shape, f16::from_f32(key))?;
            attention::attention::<64>(&mut out, &q, &k, &v, 0.3).launch(device)?;
            tests::assert_close(&out.to_vec()?, &means, 1e-5);
        }
    }
}
