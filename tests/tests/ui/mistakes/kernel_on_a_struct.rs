use cutile_runtime::prelude::*;

#[tile_kernel]
pub struct Kernel;

fn main() {}
