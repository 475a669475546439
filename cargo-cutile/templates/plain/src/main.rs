use cutile_runtime::prelude::*;

/// `y = a * x + y`. It runs once for each tile of 256 elements of `y`.
#[tile_kernel]
fn saxpy(y: Out<f32, S![256]>, a: f32, x: &Tensor<f32, 1>) {
    y.store(a * x.load_like(&y) + y.load());
}

fn main() -> Result<(), Error> {
    let device = Device::auto()?; // the first GPU, or else the CPU
    let x = device.tensor([3], &[1.0, 2.0, 3.0])?;
    let mut y = device.full([3], 10.0)?;
    saxpy(&mut y, 2.0, &x).launch(&device)?;
    println!("on {device}: {y}");
    Ok(())
}

#[test]
fn saxpy_reaches_the_last_partial_tile() -> Result<(), Error> {
    let device = Device::auto()?;
    let x = device.full([1000], 3.0)?;
    let mut y = device.full([1000], 1.0)?;
    saxpy(&mut y, 2.0, &x).launch(&device)?;
    assert_eq!(y.to_vec()?, [7.0; 1000]);
    Ok(())
}
