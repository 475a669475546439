use cutile_runtime::prelude::*;

#[tile_kernel]
fn scale<const B: usize>(y: Out<f32, S![B]>, a: f32, x: &Tensor<f32, 1>) {
    y.store(a * x.load_like(&y));
}

fn main() -> Result<(), Error> {
    let device = Device::cpu();
    let mut y = device.zeros([100])?;
    scale::<64>(&mut y, 2.0, &y).launch(&device)
}
