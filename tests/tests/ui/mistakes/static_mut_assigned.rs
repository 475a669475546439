use cutile_runtime::prelude::*;

pub static mut LAST: Option<()> = None;

#[tile_kernel]
fn kernel(y: Out<i32, S![1]>) {
    unsafe { LAST = Some(()) };
    y.store(y.load());
}

fn main() -> Result<(), Error> {
    let device = Device::cpu();
    kernel(&mut device.zeros([1])?).launch(&device)
}
