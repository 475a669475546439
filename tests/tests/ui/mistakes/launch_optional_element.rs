use cutile_runtime::prelude::*;

#[tile_kernel]
fn kernel(y: Out<f32, S![64]>, bias: Option<&Tensor<f32, 1>>) {
    if let Some(bias) = bias {
        y.store(bias.load_like(&y));
    }
}

fn main() -> Result<(), Error> {
    let device = Device::cpu();
    let bias = device.zeros::<f64, 1>([64])?;
    kernel(&mut device.zeros([64])?, Some(&bias)).launch(&device)
}
