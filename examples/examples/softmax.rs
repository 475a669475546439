//! Reductions, broadcasting and padding: the softmax of each row.

use cutile_runtime::prelude::*;

#[tile_kernel]
pub(crate) fn softmax<const R: usize, const N: usize>(y: Out<f32, S![R, N]>, x: &Tensor<f32, 2>) {
    // The arguments decide this, so the launch checks it and the kernel pays nothing.
    assert!(x.shape()[1] <= N, "a row must fit one tile");
    // Lanes past the end of a row read as -inf, which changes neither the maximum nor the sum.
    let rows = x.tiles::<S![R, N]>().pad(Padding::NegInf).load(y.index());
    // A reduction keeps its axis, as 1, so that [R, 1] broadcasts back over [R, N].
    let e = (rows - rows.max::<1>()).exp();
    y.store(e / e.sum::<1>());
}

fn main() -> Result<(), Error> {
    let device = Device::auto()?;
    let [rows, columns] = [37, 1000];
    let xs: Vec<f32> = (0..rows * columns).map(|i| 10.0 * (i as f32).sin()).collect();
    let x = device.tensor([rows, columns], &xs)?;
    let mut y = device.zeros([rows, columns])?;
    softmax::<2, 1024>(&mut y, &x).launch(&device)?;

    for (row, found) in xs.chunks(columns).zip(y.to_vec()?.chunks(columns)) {
        let total: f64 = row.iter().map(|&x| f64::from(x).exp()).sum();
        for (&x, &y) in row.iter().zip(found) {
            assert!((f64::from(y) * total / f64::from(x).exp() - 1.0).abs() < 1e-5);
        }
    }
    println!("{rows} rows of {columns} on {device}: right");

    let refusal = softmax::<2, 512>(&mut y, &x).launch(&device).expect_err("the rows are longer");
    println!("\nwith too small a tile:\n{refusal}");
    Ok(())
}
