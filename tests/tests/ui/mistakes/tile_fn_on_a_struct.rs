use cutile_runtime::prelude::*;

#[tile_fn]
pub struct Pair(pub f32, pub f32);

fn main() {}
