//! Lets the autotuner choose tile sizes and hints. Run it twice: the second run times nothing.

use cutile_runtime::{Tuning, prelude::*};

/// `c += a × b`
#[tile_kernel]
pub(crate) fn gemm<const M: usize, const N: usize, const K: usize>(
    c: Out<f32, S![M, N]>,
    a: &Tensor<bf16, 2>,
    b: &Tensor<bf16, 2>,
) {
    let a = a.tiles::<S![M, K]>();
    let b = b.tiles::<S![K, N]>();
    let [i, j] = c.index();
    let mut sum = Tile::zeros();
    for k in 0..a.count(1) {
        sum = a.load([i, k]).mma(b.load([k, j]), sum);
    }
    c.store(c.load() + sum);
}

fn multiply_add(
    device: &Device,
    c: &mut Tensor<f32, 2>,
    [a, b]: [&Tensor<bf16, 2>; 2],
) -> Result<&'static Tuning, Error> {
    autotune!(
        device,
        for (M, N, WARPS) in [(64, 64, 4), (128, 128, 4), (128, 128, 8), (128, 256, 8)] {
            gemm::<M, N, 64>(c, a, b).hints(Hints::new().worker_warps(WARPS))
        }
    )
}

fn main() -> Result<(), Error> {
    let device = Device::auto()?;
    let n = if device.is_cpu() { 192 } else { 4096 };
    let ones = device.full([n, n], bf16::ONE)?;
    let mut c = device.full([n, n], 0.5)?;

    let tuning = multiply_add(&device, &mut c, [&ones, &ones])?;
    let source = if tuning.is_from_cache() { "an earlier run" } else { "this run" };
    println!("{n} × {n} × {n} on {device}, timed in {source}:\n{tuning}");

    // The candidates were timed on copies, so `c` was updated once.
    assert!(c.to_vec()?.iter().all(|&sum| sum == n as f32 + 0.5));
    Ok(())
}
