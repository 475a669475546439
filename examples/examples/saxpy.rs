//! The smallest whole program: `y = a * x + y`, on a GPU if there is one.

use cutile_runtime::prelude::*;

/// Each block gets one tile of `y`, of `B` elements. The last is padded if `y` does not fill it.
#[tile_kernel]
pub(crate) fn saxpy<const B: usize>(y: Out<f32, S![B]>, a: f32, x: &Tensor<f32, 1>) {
    y.store(a * x.load_like(&y) + y.load());
}

fn main() -> Result<(), Error> {
    let device = Device::auto()?;
    println!("device: {device}");

    let xs: Vec<f32> = (0..1000).map(|i| i as f32).collect();
    let x = device.tensor([1000], &xs)?;
    let mut y = device.full([1000], 1.0)?;

    // A launch compiles for itself. This is only to show the result, which needs no GPU.
    let arch = device.arch().map_or("sm_90".to_owned(), |arch| arch.to_string());
    let compiled = saxpy::<256>(&mut y, 2.0, &x).compile_for(&arch)?;
    println!("symbol: {}", compiled.symbol());
    println!("cubin:  {} bytes for {arch}", compiled.cubin().len());

    saxpy::<256>(&mut y, 2.0, &x).launch(&device)?;
    let expected: Vec<f32> = xs.iter().map(|x| 2.0 * x + 1.0).collect();
    assert_eq!(y.to_vec()?, expected);
    println!("result: all {} elements are right", expected.len());
    Ok(())
}
