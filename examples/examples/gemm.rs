//! Tensor cores and a loop: `c = a × b`, from `bf16` into `f32`.

use cutile_runtime::prelude::*;

/// `Dealt` starts as many blocks as the device holds at once, and deals them the tiles of `c`.
#[tile_kernel]
pub(crate) fn gemm<const M: usize, const N: usize, const K: usize>(
    c: Dealt<f32, S![M, N]>,
    a: &Tensor<bf16, 2>,
    b: &Tensor<bf16, 2>,
) {
    // Tiles at the edges are padded with zeros, which add nothing to a product.
    let a = a.tiles::<S![M, K]>();
    let b = b.tiles::<S![K, N]>();
    for out in c {
        let [i, j] = out.index();
        let mut sum = Tile::zeros();
        for k in 0..a.count(1) {
            sum = a.load([i, k]).mma(b.load([k, j]), sum);
        }
        out.store(sum);
    }
}

fn main() -> Result<(), Error> {
    let device = Device::auto()?;
    let [m, n, k] = if device.is_cpu() { [200, 300, 100] } else { [4096; 3] };
    // Small integers, so that every sum is exact.
    let value = |at: usize| (at % 11) as f32 - 5.0;
    let matrix = |len| Vec::from_iter((0..len).map(|at| bf16::from_f32(value(at))));
    let a = device.tensor([m, k], &matrix(m * k))?;
    let b = device.tensor([k, n], &matrix(k * n))?;
    let mut c = device.zeros([m, n])?;

    gemm::<128, 256, 64>(&mut c, &a, &b).launch(&device)?; // the first launch compiles
    let start = device.event()?;
    gemm::<128, 256, 64>(&mut c, &a, &b).launch(&device)?;
    let time = device.event()?.elapsed_since(&start)?;

    for (at, found) in c.to_vec()?.into_iter().enumerate().step_by(m * n / 1000 + 1) {
        let terms = (0..k).map(|l| value(at / n * k + l) * value(l * n + at % n));
        assert_eq!(found, terms.sum::<f32>());
    }
    let rate = 2.0 * (m * n * k) as f64 / time.as_secs_f64() / 1e9;
    println!("{m} × {n} × {k} on {device}: right, in {time:.1?}, {rate:.0} GFLOP/s");
    Ok(())
}
