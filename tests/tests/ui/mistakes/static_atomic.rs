use cutile_runtime::prelude::*;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

static TRAINING: AtomicBool = AtomicBool::new(true);

#[tile_kernel]
fn kernel(y: Out<i32, S![1]>) {
    y.store(Tile::splat(if TRAINING.load(SeqCst) { 1 } else { 2 }));
}

fn main() -> Result<(), Error> {
    let device = Device::cpu();
    kernel(&mut device.zeros([1])?).launch(&device)
}
