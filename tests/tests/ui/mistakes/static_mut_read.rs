use cutile_runtime::prelude::*;

static mut SCALE: i32 = 1;

#[tile_kernel]
fn kernel(y: Out<i32, S![1]>) {
    y.store(y.load() * unsafe { SCALE });
}

fn main() -> Result<(), Error> {
    let device = Device::cpu();
    kernel(&mut device.zeros([1])?).launch(&device)
}
