//! Each tile, whether or not a plan would choose it for so small a product.

use super::{Call, tiles};
use crate::Identity;
use cutile_runtime::{AsTensorMut, prelude::*};

/// Whole numbers from -3 to 3, which every type holds, and whose sums are exact.
fn numbers(len: usize, seed: usize) -> Vec<f32> {
    (0..len).map(|at| ((at * at / 5 + at * seed) % 7) as f32 - 3.0).collect()
}

fn check<T: Mma>(device: &Device, convert: fn(f32) -> T) -> Result<(), Error> {
    const BATCHES: usize = 2;
    const PIECES: usize = 2;
    const STEPS: usize = 2;
    for (number, (tile, _)) in tiles::for_type::<T, f32, f32, Identity>().iter().enumerate() {
        let [m, n, k] = [tile.rows + 3, tile.columns + 5, PIECES * STEPS * tile.depth - 1];
        let [left, right] = [numbers(BATCHES * m * k, 1), numbers(BATCHES * k * n, 2)];
        let converted = |numbers: &[f32]| Vec::from_iter(numbers.iter().copied().map(convert));
        let a = device.tensor([BATCHES, m, k], &converted(&left))?;
        let b = device.tensor([BATCHES, k, n], &converted(&right))?;
        let mut c = device.full([PIECES, BATCHES, m, n], f32::NAN)?;
        let loaded = tile.gathers_one.then_some(1);
        let call = Call::<T, f32> {
            device,
            operands: [&a, &b],
            loaded,
            steps: STEPS,
            scale: 1.0,
            bias: None,
        };
        call.run::<f32, Identity>(c.as_tensor_mut(), number)?;

        for (at, found) in c.to_vec()?.into_iter().enumerate() {
            let [piece, batch, i, j] =
                [at / n / m / BATCHES, at / n / m % BATCHES, at / n % m, at % n];
            let terms = piece * STEPS * tile.depth..k.min((piece + 1) * STEPS * tile.depth);
            let term = |t: usize| left[(batch * m + i) * k + t] * right[(batch * k + t) * n + j];
            assert_eq!(
                found,
                terms.map(term).sum::<f32>(),
                "{tile:?} at {:?}",
                [piece, batch, i, j]
            );
        }
    }
    Ok(())
}

fn check_all(device: &Device) -> Result<(), Error> {
    check(device, f32::from)?;
    check(device, bf16::from_f32)?;
    check(device, f8e4m3::from_f32)?;
    check(device, tf32::from_f32)
}

#[test]
fn every_tile_sums_its_pieces_on_the_cpu() -> Result<(), Error> {
    check_all(&Device::cpu())
}

#[test]
#[ignore = "needs a GPU"]
fn every_tile_sums_its_pieces_on_the_gpu() -> Result<(), Error> {
    check_all(&Device::cuda(0)?)
}
