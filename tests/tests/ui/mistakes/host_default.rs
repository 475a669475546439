use cutile_runtime::prelude::*;

#[derive(Default)]
struct Settings {
    training: bool,
}

#[tile_kernel]
fn kernel(y: Out<i32, S![1]>) {
    y.store(Tile::splat(if Settings::default().training { 1 } else { 2 }));
}

fn main() -> Result<(), Error> {
    let device = Device::cpu();
    kernel(&mut device.zeros([1])?).launch(&device)
}
