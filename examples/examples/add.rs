//! One kernel for any element type and any layout: `z = x + y` on matrices.

use cutile_runtime::prelude::*;

/// `z` is cut into tiles of 32 by 64, and each block gets one. `load_like` loads the same place.
#[tile_kernel]
pub(crate) fn add<T: Number>(z: Out<T, S![32, 64]>, x: &Tensor<T, 2>, y: &Tensor<T, 2>) {
    z.store(x.load_like(&z) + y.load_like(&z));
}

fn main() -> Result<(), Error> {
    let device = Device::auto()?;

    // A view copies nothing, and a kernel takes one as it takes a tensor.
    let x = device.tensor([3, 3], &[1, 2, 3, 4, 5, 6, 7, 8, 9])?;
    let mut z = device.zeros([3, 3])?;
    add::<i32>(&mut z, &x, &x.transpose()).launch(&device)?;
    println!("x plus its transpose:\n{z}");
    assert_eq!(z.to_vec()?, [2, 6, 10, 6, 10, 14, 10, 14, 18]);

    // Extents need not be multiples of the tile's.
    let x = device.full([100, 1000], 0.5)?;
    let row = device.full([1000], 2.0)?;
    let mut z = device.zeros([100, 1000])?;
    add::<f32>(&mut z, &x, &row.broadcast([100, 1000])?).launch(&device)?;
    assert!(z.to_vec()?.iter().all(|&sum| sum == 2.5));
    println!("a row added to 100 rows on {device}: right");
    Ok(())
}
